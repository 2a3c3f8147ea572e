/* What every kernel needs: its place in the grid, and a way to report faults. */
#ifndef TOTE_GPU_KERNEL_H
#define TOTE_GPU_KERNEL_H

#include "gpu/vector.h"

/* A kernel gets the registers that let a multiprocessor hold `blocks` blocks: 64 each for 4, and
 * 128 for 2. Left to choose, nvcc spills a few to reach the next step. */
#define TOTE_KERNEL_OF(blocks) static __global__ TOTE_BOUNDS(TOTE_BLOCK, blocks) void
#define TOTE_KERNEL TOTE_KERNEL_OF(2)
#define TOTE_ARGUMENT(type) const TOTE_GRID_CONSTANT type

/* Kernels stride over their work, so a grid can stop short of every platform's limit. The least is
 * HIP's, which counts a grid's threads in 32 bits. */
static inline int64_t tote_blocks(int64_t items, int lanes = 1) {
  return tote_min(tote_divide_up(items, TOTE_BLOCK / lanes), INT64_C(1) << 22);
}

/* The lanes for a row of this many vectors. Fewer than 4 would waste most of each memory access,
 * and at most 32 makes kernels the same for warps of 32 and of 64. */
TOTE_INLINE int tote_lanes_for(int64_t vectors) {
  return vectors <= 4 ? 4 : vectors <= 8 ? 8 : vectors <= 16 ? 16 : 32;
}

TOTE_DEVICE int64_t tote_subwarp_index(int lanes) {
  return (static_cast<int64_t>(blockIdx.x) * TOTE_BLOCK + threadIdx.x) >> (__ffs(lanes) - 1);
}

TOTE_DEVICE int64_t tote_subwarp_count(int lanes) {
  return static_cast<int64_t>(gridDim.x) * TOTE_BLOCK >> (__ffs(lanes) - 1);
}

/* Shares items 0 to count - 1 among the grid's groups of `lanes` threads. */
#define TOTE_EACH_ITEM(i, count, lanes)                                                            \
  for (int64_t i = tote_subwarp_index(lanes); (i) < (count); (i) += tote_subwarp_count(lanes))

/* Records the call's first fault, unless the host has yet to read an earlier call's. True if
 * `fault` is one. */
TOTE_DEVICE bool tote_faulted(const tote_reporter &reporter, const tote_fault &fault) {
  if (fault.kind == TOTE_FAULT_NONE) return false;
  volatile tote_fault *report = &reporter.report->fault;
  if (atomicExch(&reporter.state->cancelled, 1) == 0 && report->kind == TOTE_FAULT_NONE) {
    report->number = fault.number;
    report->index = fault.index;
    report->value = fault.value;
    report->limit = fault.limit;
    report->feature = fault.feature;
    report->bag = fault.bag;
    report->table = fault.table;
    report->problem = fault.problem;
    report->name = fault.name;
    __threadfence_system();
    report->kind = fault.kind;
  }
  return true;
}

/* Keeps the complement of the least index that is noted in `*first`, so that 0 is none. */
TOTE_DEVICE void tote_note_first(unsigned *first, int64_t index) {
  atomicMax(first, ~static_cast<unsigned>(index));
}

/* The flag can rise while a kernel runs, and a group must stay or leave as one. */
TOTE_DEVICE bool tote_is_cancelled(const tote_reporter &reporter, int lanes) {
  const bool cancelled = reporter.state->cancelled;
  return lanes == 1 ? cancelled : tote_ballot(cancelled, lanes) != 0;
}

/* Has a warp of 32 start to bring some bytes into the L2 cache. */
TOTE_DEVICE void tote_prefetch_row(const void *start, int64_t bytes) {
  enum { STEP = 64, MOST = 16 << 10 };
  TOTE_ROLLED for (int at = tote_lane(32) * STEP; at < bytes && at < MOST; at += 32 * STEP) {
    tote_prefetch(static_cast<const char *>(start) + at);
  }
}

#endif
