/* This file implements the harness's random numbers and its arrays in host memory. */
#include <stdlib.h>
#include <string.h>

#include "runner.h"

static uint64_t seed_in_use, random_state;

void reseed(uint64_t seed) {
  const char *first = getenv("TOTE_TEST_SEED");
  seed_in_use = seed + (first ? strtoull(first, NULL, 10) : 0);
  random_state = seed_in_use * UINT64_C(0xD1342543DE82EF95);
}

uint64_t current_seed(void) { return seed_in_use; }

/* Returns a number in [0, 1), from the high bits of Knuth's MMIX generator. */
static double random_fraction(void) {
  random_state = random_state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (double)(random_state >> 16) * 0x1p-48;
}

double random_between(double low, double high) { return low + (high - low) * random_fraction(); }
int64_t random_below(int64_t limit) { return (int64_t)(random_fraction() * (double)limit); }
bool one_in(int64_t n) { return random_below(n) == 0; }

tote_buffer host_buffer(tote_type type, int64_t count) {
  return (tote_buffer){host_array(count, (size_t)tote_type_size(type)), count, type};
}

tote_view array_of(tote_type type, const double *values, int64_t count) {
  tote_buffer array = host_buffer(type, count);
  for (int64_t i = 0; i < count; i++) reference_store(type, array.data, i, values[i]);
  return tote_view_of(array);
}

tote_view constant_array(tote_type type, int64_t count, double value) {
  return random_array(type, count, value, value);
}

tote_view random_array(tote_type type, int64_t count, double low, double high) {
  tote_buffer array = host_buffer(type, count);
  for (int64_t i = 0; i < count; i++)
    reference_store(type, array.data, i, random_between(low, high));
  return tote_view_of(array);
}

tote_view with_element(tote_view array, int64_t index, double value) {
  CHECK(index >= 0 && index < array.count);
  tote_buffer copy = host_buffer(array.type, array.count);
  memcpy(copy.data, array.data, (size_t)bytes_of(array));
  reference_store(copy.type, copy.data, index, value);
  return tote_view_of(copy);
}

double element(tote_view array, int64_t index) {
  CHECK(index >= 0 && index < array.count);
  return reference_load(array.type, array.data, index);
}

int64_t bytes_of(tote_view array) { return array.count * tote_type_size(array.type); }

bool same_bits(tote_view a, tote_view b) {
  return bytes_of(a) == bytes_of(b) && (!a.count || !memcmp(a.data, b.data, (size_t)bytes_of(a)));
}
