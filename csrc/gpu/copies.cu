/* This file copies, pads and fills segments; see common/copies.h. The work is divided by the
 * output, in aligned units of 16 bytes, so a long segment costs no more than many short ones. */
#include "gpu/primitives.h"

enum { LANES = 32, MAX_ROUNDS = 8, RESIDENT_BLOCKS = 4 };

/* A job, and how its output is divided into units and tiles. */
template <typename Job> struct copy_args {
  Job job;
  int unit, lead; /* the elements in a unit, and those of the first before the output */
  int rounds;     /* a tile is this many units for each of its lanes */
};

/* Divides `total` elements of output among the grid's threads. A stretch is the elements of one
 * unit that lie in one segment. write(at, end) writes the stretch that starts at `at`, in the unit
 * that ends at `end`, and returns its length. A thread's calls come in ascending order. */
template <typename Job, typename Write>
TOTE_DEVICE void each_stretch(const copy_args<Job> &t, int64_t total, Write write) {
  const int round = LANES * t.unit, tile = round * t.rounds;
  for (int64_t first = tote_subwarp_index(LANES) * tile - t.lead; first < total;
       first += tote_subwarp_count(LANES) * tile) {
    const int64_t last = tote_min(first + tile, total);
    for (int64_t start = first + tote_lane(LANES) * t.unit; start < last; start += round) {
      const int64_t end = tote_min(start + t.unit, total);
      for (int64_t at = tote_max(start, 0); at < end;) at += write(at, end);
    }
  }
}

/* Writes every segment of the output, as COPY_MODE says. A warp takes a tile of 32 * rounds units,
 * and in each round a lane takes one unit and searches for its segment. It uses no shared
 * memory. */
template <tote_copy_mode COPY_MODE>
TOTE_KERNEL_OF(RESIDENT_BLOCKS)
copy(TOTE_ARGUMENT(tote_stage<copy_args<tote_copy_job>>) stage) {
  if (stage.is_cancelled(1)) return;
  const tote_copy_job *job = &stage.job.job;
  const uint64_t padding = COPY_MODE == TOTE_FILL_PAD ? tote_padding_of(job) : 0;
  int64_t segment = 0;
  each_stretch(stage.job, tote_copied_before(job, job->count), [&](int64_t at, int64_t end) {
    segment = tote_segment_holding(job, segment, at);
    const tote_segment_chunk s = {segment, at, at - tote_copied_before(job, segment),
                                  tote_min(end, tote_copied_before(job, segment + 1)) - at, 0};
    stage.faulted(tote_write_chunk(COPY_MODE, job, padding, s));
    return s.count;
  });
}

/* Queues a copy. Longer tiles need fewer searches, so they grow once there are enough of them to
 * fill the GPU. */
template <typename Job>
static tote_status launch(tote_pipeline *pipeline, void (*kernel)(tote_stage<copy_args<Job>>),
                          const Job &job, const void *output, int64_t max_elements) {
  const int unit = static_cast<int>(sizeof(tote_long_word)) / job.size;
  const int lead =
      static_cast<int>(reinterpret_cast<uintptr_t>(output) % sizeof(tote_long_word)) / job.size;
  const int64_t units = tote_divide_up(lead + max_elements, unit);
  const int64_t threads =
      tote_gpu_of(pipeline->context)->multiprocessors * RESIDENT_BLOCKS * TOTE_BLOCK;
  const int rounds = static_cast<int>(tote_min(tote_divide_up(units, threads), MAX_ROUNDS));
  return tote_launch(pipeline, kernel, tote_blocks(tote_divide_up(units, rounds * LANES), LANES),
                     copy_args<Job>{job, unit, lead, rounds});
}

tote_status tote_gpu_copy(tote_pipeline *pipeline, const tote_copy_job *job) {
#define KERNEL(copy_mode) copy<copy_mode>,
  static void (*const kernels[])(tote_stage<copy_args<tote_copy_job>>) = {
      TOTE_EACH_COPY_MODE(KERNEL)};
  return launch(pipeline, kernels[job->copy_mode], *job, job->to.data, job->to.count);
}
