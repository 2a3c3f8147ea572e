/* This file computes prefix sums of rows of integers, and validates the integers as it goes.
 *
 * It is a reduce-then-scan. A row is split into tiles of 1024 elements. If it has several,
 * `sum_tiles` adds up each, and a recursive scan of those sums gives each tile's starting value.
 * `scan_tiles` then writes the result. Neither uses shared memory. */
#include "gpu/primitives.h"
#include "gpu/warp.h"

enum { LANES = TOTE_WARP, PER_LANE = 4, ROUND = LANES * PER_LANE, TILE = 8 * ROUND };

struct scan_args {
  tote_scan_job scan; /* With no name, it is not validated, and its sums wrap around. */
  int64_t tiles;      /* in a row */
  uint64_t *sums;     /* for each tile: its sum, or in scan_tiles the sum of the tiles before it */
};

struct tile {
  int64_t row, first, end;
};

TOTE_DEVICE tile tile_at(const scan_args &s, int64_t index) {
  const int64_t row = index / s.tiles, first = (index - row * s.tiles) * TILE;
  return {row, first, tote_min(first + TILE, s.scan.length)};
}

/* Writes the sum of each tile. A warp takes a tile, and a lane every 32nd element of it. */
TOTE_KERNEL_OF(4) sum_tiles(TOTE_ARGUMENT(tote_stage<scan_args>) stage) {
  if (stage.is_cancelled(LANES)) return;
  const tote_scan_job &job = stage.job.scan;
  TOTE_EACH_ITEM (index, job.rows * stage.job.tiles, LANES) {
    const tile t = tile_at(stage.job, index);
    uint64_t sum = 0;
    for (int64_t i = t.first + tote_lane(LANES); i < t.end; i += LANES)
      sum += static_cast<uint64_t>(tote_int_at(job.from, t.row * job.from_stride + i));
    sum = tote_lanes_sum(sum, LANES);
    if (tote_lane(LANES) == 0) stage.job.sums[index] = sum;
  }
}

/* Writes each tile's inclusive prefix sums, and validates its elements. A warp takes a tile, in
 * rounds of 128 elements, and in each round a lane takes 4 consecutive ones. */
TOTE_KERNEL scan_tiles(TOTE_ARGUMENT(tote_stage<scan_args>) stage) {
  if (stage.is_cancelled(LANES)) return;
  const tote_scan_job &job = stage.job.scan;
  const int lane = tote_lane(LANES);
  TOTE_EACH_ITEM (index, job.rows * stage.job.tiles, LANES) {
    const tile t = tile_at(stage.job, index);
    const int64_t from = t.row * job.from_stride, to = t.row * (job.length + job.lead) + job.lead;
    uint64_t carry = stage.job.sums ? stage.job.sums[index] : 0;
    bool faulted = false;
    if (job.lead && t.first == 0 && lane == 0) tote_set_int(job.to, to - 1, 0);
    for (int64_t start = t.first; start < t.end; start += ROUND) {
      const int64_t first = start + lane * PER_LANE;
      uint64_t x[PER_LANE], round = 0;
      TOTE_UNROLL for (int k = 0; k < PER_LANE; k++) {
        x[k] = first + k < t.end ? tote_int_at(job.from, from + first + k) : 0;
        round += x[k];
      }
      uint64_t sum = carry + tote_sum_before(&round);
      carry += round;
      TOTE_UNROLL for (int k = 0; k < PER_LANE; k++) {
        if (first + k >= t.end) continue;
        if (job.name) faulted |= stage.faulted(tote_scan_fault(&job, from + first + k, sum, x[k]));
        sum += x[k];
        tote_set_int(job.to, to + first + k, static_cast<int64_t>(sum));
      }
    }
    if (!tote_ballot(faulted, LANES) && job.rows == 1 && t.end == job.length && lane == 0)
      stage.faulted(tote_end_scan(&job, static_cast<int64_t>(carry)));
  }
}

/* NOLINTNEXTLINE(misc-no-recursion): each level is a thousand times shorter. */
tote_status tote_gpu_running_sums(tote_pipeline *pipeline, const tote_scan_job *job) {
  scan_args s = {*job, tote_max(1, tote_divide_up(job->length, TILE)), nullptr};
  const int64_t count = job->rows * s.tiles, blocks = tote_blocks(count, LANES);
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
  return pipeline->idle ? TOTE_OK : tote_launch(pipeline, scan_tiles, blocks, s);
}
