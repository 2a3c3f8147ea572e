/* This file has the operations that a whole warp does together. Tote's warp is 32 threads on every
 * platform, so an AMD wavefront of 64 holds two. A warp divides into subwarps, each of which holds
 * one row. */
#ifndef TOTE_GPU_WARP_H
#define TOTE_GPU_WARP_H

#include "gpu/kernel.h"

enum { TOTE_WARP = 32, TOTE_WARPS_IN_BLOCK = TOTE_BLOCK / TOTE_WARP };

/* Returns this thread's lane in its warp. */
TOTE_DEVICE int tote_warp_lane() { return tote_lane(TOTE_WARP); }

/* Returns this warp's own T in shared memory, which is not initialised. */
template <typename T> TOTE_DEVICE T &tote_warp_shared() {
  __shared__ T each[TOTE_WARPS_IN_BLOCK];
  return each[threadIdx.x / TOTE_WARP];
}

/* Counts the lanes before the first whose predicate is false. */
#define tote_leading_lanes(predicate) tote_count_low_ones(tote_ballot(predicate, TOTE_WARP))

/* Returns the number of set bits below the lowest clear one. */
TOTE_DEVICE int tote_count_low_ones(uint32_t bits) {
  return ~bits ? __ffs(static_cast<int>(~bits)) - 1 : TOTE_WARP;
}

/* Returns the first index in [low, high) for which is_past(index) holds, or `high`. The lanes test
 * 32 indices at once, so a million take four rounds of loads. A predicate that is not monotonic
 * still gives an index in [low, high]. */
template <typename IsPast> TOTE_DEVICE int tote_warp_search(int low, int high, IsPast is_past) {
  while (low < high) {
    const int step =
        static_cast<int>(static_cast<unsigned>(high - low + TOTE_WARP - 1) / TOTE_WARP);
    const int tested = low + (tote_warp_lane() + 1) * step - 1;
    low += tote_leading_lanes(tested < high && !is_past(tested)) * step;
    if (high - low >= step) high = low + step - 1;
  }
  return low;
}

/* Returns the sum of `*x` over the lanes before this one, and sets `*x` to the sum over all
 * lanes. */
TOTE_DEVICE uint64_t tote_sum_before(uint64_t *x) {
  uint64_t before = 0;
  for (int mask = 1; mask < TOTE_WARP; mask *= 2) {
    const uint64_t other = tote_shuffle_xor(*x, mask, TOTE_WARP);
    if (tote_warp_lane() & mask) before += other;
    *x += other;
  }
  return before;
}

/* Does the same over the threads of a block, which must all call it. They must meet at a barrier
 * before they call it again. */
TOTE_DEVICE uint64_t tote_sum_before_in_block(uint64_t *x) {
  __shared__ uint64_t totals[TOTE_WARPS_IN_BLOCK];
  uint64_t before = tote_sum_before(x);
  if (tote_warp_lane() == 0) totals[threadIdx.x / TOTE_WARP] = *x;
  __syncthreads();
  *x = 0;
  TOTE_UNROLL for (unsigned warp = 0; warp < TOTE_WARPS_IN_BLOCK; warp++) {
    if (warp < threadIdx.x / TOTE_WARP) before += totals[warp];
    *x += totals[warp];
  }
  return before;
}

/* How a warp is divided among rows of one width. */
struct tote_subwarps {
  int lanes; /* in each subwarp */
  int count;
  int own; /* the one that this thread is in */
};

/* Divides the warp into subwarps with just enough lanes for a row of `width`, if a lane holds
 * `columns` columns of it. */
TOTE_DEVICE tote_subwarps tote_subwarps_for(int width, int columns) {
  const int lanes = tote_lanes_for((width + columns - 1) / columns), bits = __popc(lanes - 1);
  return {lanes, TOTE_WARP >> bits, tote_warp_lane() >> bits};
}

/* Adds `count` arrivals to a counter, and returns true in the one warp that brings it to `total`.
 * That warp sees all that the others wrote before they arrived, and leaves the counter at zero. */
TOTE_DEVICE bool tote_arrives_last(unsigned *counter, unsigned count, unsigned total) {
  __threadfence();
  tote_sync_subwarp(TOTE_WARP);
  const bool last = tote_warp_lane() == 0 && atomicAdd(counter, count) + count == total;
  if (last) *counter = 0;
  if (!tote_ballot(last, TOTE_WARP)) return false;
  __threadfence();
  return true;
}

#endif
