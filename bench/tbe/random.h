/* Generates seeded random numbers with SplitMix64. */
#ifndef BENCH_RANDOM_H
#define BENCH_RANDOM_H

#include <stdint.h>

typedef struct bench_random {
  uint64_t state;
} bench_random;

/* Each use of the seed has its own stream. Table i's ids take STREAM_IDS + i. */
enum { STREAM_WIDTHS, STREAM_VALUES, STREAM_CHECK, STREAM_ROWS, STREAM_IDS };

static inline uint64_t random_bits(bench_random *random) {
  uint64_t x = random->state += UINT64_C(0x9e3779b97f4a7c15);
  x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
  return x ^ x >> 31;
}

static inline bench_random random_stream(int64_t seed, int64_t stream) {
  bench_random random = {(uint64_t)seed};
  random.state = random_bits(&random) + (uint64_t)stream;
  random.state = random_bits(&random);
  return random;
}

/* Returns a number from 0 up to, but not including, 1. */
static inline double random_unit(bench_random *random) {
  return (double)(random_bits(random) >> 11) * 0x1p-53;
}

static inline int64_t random_below(bench_random *random, int64_t limit) {
  return (int64_t)(random_bits(random) % (uint64_t)limit);
}

#endif
