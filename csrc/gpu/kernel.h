/* This file gives every kernel its declaration, its place in the grid, and a way to report faults.
 *
 * Grids have one dimension, and every block has TOTE_BLOCK threads. A subwarp is `lanes`
 * consecutive threads that work on one item together, where `lanes` is a power of two from 1 to
 * 32. The functions below that take `lanes` also take TOTE_BLOCK, for a block on each item. */
#ifndef TOTE_GPU_KERNEL_H
#define TOTE_GPU_KERNEL_H

#include "gpu/vector.h"

/* Declares a kernel, with as many registers as let a multiprocessor hold `blocks` blocks: 64 a
 * thread for 4 blocks, and 128 for 2. Left to choose, nvcc spills a few to fit one more block. */
#define TOTE_KERNEL_OF(blocks) static __global__ TOTE_BOUNDS(TOTE_BLOCK, blocks) void
#define TOTE_KERNEL TOTE_KERNEL_OF(2)
#define TOTE_ARGUMENT(type) const TOTE_GRID_CONSTANT type

/* Returns the grid size that gives each item a subwarp of `lanes`. Kernels use grid-stride loops,
 * so the grid is capped below every platform's limit. The lowest is HIP's, which counts a grid's
 * threads in 32 bits. */
static inline int64_t tote_blocks(int64_t items, int lanes = 1) {
  return tote_min(tote_divide_up(items, TOTE_BLOCK / lanes), INT64_C(1) << 22);
}

/* Returns the size of the subwarp for a row of this many vectors. Fewer than 4 lanes would waste
 * most of each memory access, and at most 32 makes kernels the same for warps of 32 and of 64. */
TOTE_INLINE int tote_lanes_for(int64_t vectors) {
  return vectors <= 4 ? 4 : vectors <= 8 ? 8 : vectors <= 16 ? 16 : 32;
}

/* Returns the number of this thread's subwarp in the grid. */
TOTE_DEVICE int64_t tote_subwarp_index(int lanes) {
  return (static_cast<int64_t>(blockIdx.x) * TOTE_BLOCK + threadIdx.x) >> (__ffs(lanes) - 1);
}

/* Returns the number of subwarps in the grid. */
TOTE_DEVICE int64_t tote_subwarp_count(int lanes) {
  return static_cast<int64_t>(gridDim.x) * TOTE_BLOCK >> (__ffs(lanes) - 1);
}

/* Loops over items 0 to count - 1 with a grid stride. A subwarp of `lanes` takes each item. */
#define TOTE_EACH_ITEM(i, count, lanes)                                                            \
  for (int64_t i = tote_subwarp_index(lanes); (i) < (count); (i) += tote_subwarp_count(lanes))

/* Returns whether `fault` is a fault. If it is, this cancels the call's later kernels, and reports
 * the fault to the host, unless the call has reported one already or the host has yet to read an
 * earlier call's. */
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

/* Records an index in `*first`, which keeps the least one as its complement, so that 0 means
 * none. */
TOTE_DEVICE void tote_record_first(unsigned *first, int64_t index) {
  atomicMax(first, ~static_cast<unsigned>(index));
}

/* Returns whether the call has found a fault. The flag can be set while a kernel runs, so a subwarp
 * votes, and all its lanes get the same answer. */
TOTE_DEVICE bool tote_is_cancelled(const tote_reporter &reporter, int lanes) {
  const bool cancelled = reporter.state->cancelled;
  return lanes == 1 ? cancelled : tote_ballot(cancelled, lanes) != 0;
}

/* Starts to bring a row, or its first 16 KiB, into the L2 cache. The whole warp calls it. */
TOTE_DEVICE void tote_prefetch_row(const void *start, int64_t bytes) {
  enum { STEP = 64, MAX_BYTES = 16 << 10 };
  TOTE_ROLLED for (int at = tote_lane(32) * STEP; at < bytes && at < MAX_BYTES; at += 32 * STEP) {
    tote_prefetch(static_cast<const char *>(start) + at);
  }
}

#endif
