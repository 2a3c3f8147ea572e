/* This file computes prefix sums of rows of integers, and validates the integers as it goes.
 *
 * It is a reduce-then-scan. A row is split into tiles of 1024 elements. If it has several,
 * `sum_tiles` adds up each, and a recursive scan of those sums gives each tile's starting value.
 * `scan_tiles` then writes the result. */
#include "gpu/primitives.h"
#include "gpu/warp.h"

enum { PER_THREAD = 4, TILE = TOTE_BLOCK * PER_THREAD };

struct scan_args {
  tote_scan_job scan; /* With no name, it is not validated, and its sums wrap around. */
  int64_t tiles;      /* in a row */
  uint64_t *sums;     /* for each tile: its sum, or in scan_tiles the sum of the tiles before it */
};

/* One thread's consecutive elements of a tile, which are 0 past the row's end. */
struct thread_elements {
  int64_t row, first;
  uint64_t elements[PER_THREAD], sum;
};

/* Loads this thread's share of a tile that `threads` threads take together. */
TOTE_DEVICE thread_elements load_elements(const scan_args &s, int64_t tile, int threads) {
  const int64_t row = tile / s.tiles;
  thread_elements own = {
      row, (tile - row * s.tiles) * TILE + tote_lane(threads) * PER_THREAD, {}, 0};
  TOTE_UNROLL for (int k = 0; k < PER_THREAD; k++) {
    if (own.first + k < s.scan.length)
      own.elements[k] = tote_int_at(s.scan.from, row * s.scan.from_stride + own.first + k);
    own.sum += own.elements[k];
  }
  return own;
}

/* Returns the sum of `*x` over the earlier threads of a warp or a block, and sets `*x` to the sum
 * over all of them. */
template <int THREADS> TOTE_DEVICE uint64_t sum_before(uint64_t *x) {
  if (THREADS == TOTE_WARP) return tote_sum_before(x);
  __syncthreads();
  return tote_sum_before_in_block(x);
}

/* Writes the sum of each tile. A block takes a tile. */
TOTE_KERNEL_OF(4) sum_tiles(TOTE_ARGUMENT(tote_stage<scan_args>) stage) {
  if (stage.is_cancelled_in_block()) return;
  TOTE_EACH_ITEM (tile, stage.job.scan.rows * stage.job.tiles, TOTE_BLOCK) {
    uint64_t sum = load_elements(stage.job, tile, TOTE_BLOCK).sum;
    sum_before<TOTE_BLOCK>(&sum);
    if (threadIdx.x == 0) stage.job.sums[tile] = sum;
  }
}

/* Writes each tile's inclusive prefix sums, and validates its elements. THREADS take a tile: a
 * block, or a warp if the rows are short enough for that. */
template <int THREADS> TOTE_KERNEL_OF(4) scan_tiles(TOTE_ARGUMENT(tote_stage<scan_args>) stage) {
  if (stage.is_cancelled_in_block()) return;
  const tote_scan_job &job = stage.job.scan;
  TOTE_EACH_ITEM (tile, job.rows * stage.job.tiles, THREADS) {
    const uint64_t carry = stage.job.sums ? stage.job.sums[tile] : 0;
    const thread_elements own = load_elements(stage.job, tile, THREADS);
    const int64_t from = own.row * job.from_stride + own.first,
                  to = own.row * (job.length + job.lead) + job.lead + own.first;
    uint64_t total = own.sum;
    uint64_t sum = carry + sum_before<THREADS>(&total);
    if (job.lead && own.first == 0) tote_set_int(job.to, to - 1, 0);
    int bad = -1; /* the first of the thread's elements that has a fault */
    uint64_t before_bad = 0, bad_element = 0;
    TOTE_UNROLL for (int k = 0; k < PER_THREAD; k++) {
      if (own.first + k >= job.length) continue;
      if (job.name && bad < 0 && tote_scan_fault(&job, from + k, sum, own.elements[k]).kind) {
        bad = k;
        before_bad = sum;
        bad_element = own.elements[k];
      }
      sum += own.elements[k];
      tote_set_int(job.to, to + k, static_cast<int64_t>(sum));
    }
    /* Only the tile's first fault is reported, since the sums after it mean nothing. */
    uint64_t faults = bad >= 0;
    if (sum_before<THREADS>(&faults) == 0 && bad >= 0)
      stage.faulted(tote_scan_fault(&job, from + bad, before_bad, bad_element));
    if (!faults && job.rows == 1 && tile == stage.job.tiles - 1 && tote_lane(THREADS) == 0)
      stage.faulted(tote_end_scan(&job, static_cast<int64_t>(carry + total)));
  }
}

/* NOLINTNEXTLINE(misc-no-recursion): each level is a thousand times shorter. */
tote_status tote_gpu_running_sums(tote_pipeline *pipeline, const tote_scan_job *job) {
  scan_args s = {*job, tote_max(1, tote_divide_up(job->length, TILE)), nullptr};
  const int64_t count = job->rows * s.tiles, blocks = tote_blocks(count, TOTE_BLOCK);
  if (s.tiles > 1) {
    s.sums = static_cast<uint64_t *>(tote_pipeline_alloc(pipeline, count, sizeof(uint64_t)));
    const tote_buffer starts = {tote_pipeline_alloc(pipeline, count, sizeof(uint64_t)), count,
                                TOTE_INT64};
    const tote_scan_job of_tiles = {TOTE_NO_NAME,
                                    {s.sums, count, TOTE_INT64},
                                    starts,
                                    job->rows,
                                    s.tiles - 1,
                                    s.tiles,
                                    1,
                                    false,
                                    {},
                                    {}};
    if (!pipeline->idle) TOTE_TRY(tote_launch(pipeline, sum_tiles, blocks, s));
    TOTE_TRY(tote_gpu_running_sums(pipeline, &of_tiles));
    s.sums = static_cast<uint64_t *>(starts.data);
  }
  if (pipeline->idle) return TOTE_OK;
  if (job->length > TOTE_WARP * PER_THREAD)
    return tote_launch(pipeline, scan_tiles<TOTE_BLOCK>, blocks, s);
  return tote_launch(pipeline, scan_tiles<TOTE_WARP>, tote_blocks(count, TOTE_WARP), s);
}
