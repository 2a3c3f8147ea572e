/* Running sums that are checked as they are made. A group of lanes takes a tile of a row; where
 * there are several, a scan of their sums says where each starts. */
#include "gpu/primitives.h"

enum { LANES = 32, EACH = 4, ROUND = LANES * EACH, TILE = 8 * ROUND };

struct scanning {
  tote_scan_job scan; /* with no name, it is not checked, and sums wrap round */
  int64_t tiles;      /* in a row */
  uint64_t *sums;     /* for each tile: its own, or that of those before it */
};

struct tile {
  int64_t row, first, end;
};

TOTE_DEVICE tile tile_at(const scanning &s, int64_t index) {
  const int64_t row = index / s.tiles, first = (index - row * s.tiles) * TILE;
  return {row, first, tote_min(first + TILE, s.scan.length)};
}

TOTE_KERNEL_OF(4) sum_tiles(TOTE_ARGUMENT(tote_stage<scanning>) link) {
  if (link.is_cancelled(LANES)) return;
  const tote_scan_job &job = link.job.scan;
  TOTE_EACH_ITEM (index, job.rows * link.job.tiles, LANES) {
    const tile t = tile_at(link.job, index);
    uint64_t sum = 0;
    for (int64_t i = t.first + tote_lane(LANES); i < t.end; i += LANES)
      sum += static_cast<uint64_t>(tote_int_at(job.from, t.row * job.from_stride + i));
    sum = tote_lanes_sum(sum, LANES);
    if (tote_lane(LANES) == 0) link.job.sums[index] = sum;
  }
}

/* The sum over the lanes before this one. `*x` becomes the sum over all. */
TOTE_DEVICE uint64_t sum_before(uint64_t *x) {
  uint64_t before = 0;
  for (int mask = 1; mask < LANES; mask *= 2) {
    const uint64_t other = tote_shuffle_xor(*x, mask, LANES);
    if (tote_lane(LANES) & mask) before += other;
    *x += other;
  }
  return before;
}

TOTE_KERNEL scan_tiles(TOTE_ARGUMENT(tote_stage<scanning>) link) {
  if (link.is_cancelled(LANES)) return;
  const tote_scan_job &job = link.job.scan;
  const int lane = tote_lane(LANES);
  TOTE_EACH_ITEM (index, job.rows * link.job.tiles, LANES) {
    const tile t = tile_at(link.job, index);
    const int64_t from = t.row * job.from_stride, to = t.row * (job.length + job.lead) + job.lead;
    uint64_t carry = link.job.sums ? link.job.sums[index] : 0;
    bool faulted = false;
    if (job.lead && t.first == 0 && lane == 0) tote_set_int(job.to, to - 1, 0);
    for (int64_t start = t.first; start < t.end; start += ROUND) {
      const int64_t first = start + lane * EACH;
      uint64_t x[EACH], round = 0;
      TOTE_UNROLL for (int k = 0; k < EACH; k++) {
        x[k] = first + k < t.end ? tote_int_at(job.from, from + first + k) : 0;
        round += x[k];
      }
      uint64_t sum = carry + sum_before(&round);
      carry += round;
      TOTE_UNROLL for (int k = 0; k < EACH; k++) {
        if (first + k >= t.end) continue;
        if (job.name) faulted |= link.faulted(tote_scan_fault(&job, from + first + k, sum, x[k]));
        sum += x[k];
        tote_set_int(job.to, to + first + k, static_cast<int64_t>(sum));
      }
    }
    if (!tote_ballot(faulted, LANES) && job.rows == 1 && t.end == job.length && lane == 0)
      link.faulted(tote_end_scan(&job, static_cast<int64_t>(carry)));
  }
}

/* NOLINTNEXTLINE(misc-no-recursion): each level is a thousand times shorter. */
tote_status tote_gpu_running_sums(tote_pipeline *pipeline, const tote_scan_job *job) {
  scanning s = {*job, tote_max(1, tote_divide_up(job->length, TILE)), nullptr};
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
