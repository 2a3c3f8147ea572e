/* This file implements XXH64. Four accumulators consume the input in stripes of 32 bytes, and are
 * merged with the leftover bytes when the value is asked for. */
#include "checkpoint/checksum.h"

#include <string.h>

#include "common/base.h"

static const uint64_t P1 = 0x9e3779b185ebca87, P2 = 0xc2b2ae3d27d4eb4f, P3 = 0x165667b19e3779f9,
                      P4 = 0x85ebca77c2b2ae63, P5 = 0x27d4eb2f165667c5;

static uint64_t rotate(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

static uint64_t mix(uint64_t lane, uint64_t word) { return rotate(lane + word * P2, 31) * P1; }

/* Reads a little-endian integer of `size` bytes from any address. */
static uint64_t word_at(const char *bytes, size_t size) {
  uint64_t word = 0;
  memcpy(&word, bytes, size);
  return word;
}

tote_hash tote_hash_start(uint64_t seed) {
  return (tote_hash){.lanes = {seed + P1 + P2, seed + P2, seed, seed - P1}, .seed = seed};
}

static void add_stripes(tote_hash *hash, const char *bytes, int64_t stripes) {
  uint64_t a = hash->lanes[0], b = hash->lanes[1], c = hash->lanes[2], d = hash->lanes[3];
  for (; stripes > 0; stripes--, bytes += TOTE_STRIPE) {
    a = mix(a, word_at(bytes, 8));
    b = mix(b, word_at(bytes + 8, 8));
    c = mix(c, word_at(bytes + 16, 8));
    d = mix(d, word_at(bytes + 24, 8));
  }
  memcpy(hash->lanes, (uint64_t[]){a, b, c, d}, sizeof hash->lanes);
}

void tote_hash_add(tote_hash *hash, const char *bytes, int64_t count) {
  const int64_t held = hash->length % TOTE_STRIPE, head = tote_min(count, TOTE_STRIPE - held);
  hash->length += count;
  memcpy(hash->rest + held, bytes, (size_t)head);
  if (held + head < TOTE_STRIPE) return;
  const int64_t tail = hash->length % TOTE_STRIPE;
  add_stripes(hash, hash->rest, 1);
  add_stripes(hash, bytes + head, (count - head) / TOTE_STRIPE);
  memcpy(hash->rest, bytes + count - tail, (size_t)tail);
}

uint64_t tote_hash_value(const tote_hash *hash) {
  const uint64_t *lanes = hash->lanes;
  uint64_t h = hash->seed + P5;
  if (hash->length >= TOTE_STRIPE) {
    h = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
    for (int i = 0; i < 4; i++) h = (h ^ mix(0, lanes[i])) * P1 + P4;
  }
  h += (uint64_t)hash->length;
  const char *at = hash->rest, *end = at + hash->length % TOTE_STRIPE;
  for (; end - at >= 8; at += 8) h = rotate(h ^ mix(0, word_at(at, 8)), 27) * P1 + P4;
  for (; end - at >= 4; at += 4) h = rotate(h ^ word_at(at, 4) * P1, 23) * P2 + P3;
  for (; at < end; at++) h = rotate(h ^ word_at(at, 1) * P5, 11) * P1;
  h = (h ^ h >> 33) * P2;
  h = (h ^ h >> 29) * P3;
  return h ^ h >> 32;
}
