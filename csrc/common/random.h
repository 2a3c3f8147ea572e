/* These counter-based random keys are a pure function of the seed and of what they are used for, so
 * neither threads nor devices can change them. Training results depend on this file, bit for
 * bit. */
#ifndef TOTE_COMMON_RANDOM_H
#define TOTE_COMMON_RANDOM_H

#include "common/base.h"

/* Derives a key from a key and a number, with the finalizer of SplitMix64. */
TOTE_INLINE uint64_t tote_random_key(uint64_t key, int64_t number) {
  uint64_t x = key + ((uint64_t)number + 1) * UINT64_C(0x9e3779b97f4a7c15);
  x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
  x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
  return x ^ (x >> 31);
}

/* Returns the key of one table in one update. Update 0 is initialisation. */
TOTE_INLINE uint64_t tote_table_key(uint64_t seed, int64_t update, int64_t table) {
  return tote_random_key(tote_random_key(tote_random_key(seed, 0), update), table);
}

#endif
