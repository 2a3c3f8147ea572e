/* Copies of segments. The output is cut into aligned units of 16 bytes, one for each
 * thread at a time, so a long segment costs no more than many short ones. */
#include "gpu/primitives.h"

enum { LANES = 32, MOST_ROUNDS = 8, RESIDENT_BLOCKS = 4 };

template <typename Job> struct tiled {
  Job job;
  int unit, lead; /* elements: in a unit, and in the first one before the output */
  int rounds;     /* a tile is this many units for each of its lanes */
};

/* Shares `total` elements among the threads. write(at, end) writes the next stretch of a unit, and
 * returns its length; a thread's calls come in ascending order. */
template <typename Job, typename Write>
TOTE_DEVICE void each_stretch(const tiled<Job> &t, int64_t total, Write write) {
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

template <tote_copy_mode COPY_MODE>
TOTE_KERNEL_OF(RESIDENT_BLOCKS)
copy(TOTE_ARGUMENT(tote_stage<tiled<tote_copy_job>>) link) {
  if (link.is_cancelled(1)) return;
  const tote_copy_job *job = &link.job.job;
  const uint64_t padding = COPY_MODE == TOTE_FILL_PAD ? tote_padding_of(job) : 0;
  int64_t segment = 0;
  each_stretch(link.job, tote_copied_before(job, job->count), [&](int64_t at, int64_t end) {
    segment = tote_segment_holding(job, segment, at);
    const tote_stretch s = {segment, at, at - tote_copied_before(job, segment),
                            tote_min(end, tote_copied_before(job, segment + 1)) - at, 0};
    link.faulted(tote_write_stretch(COPY_MODE, job, padding, s));
    return s.count;
  });
}

/* Longer tiles search less, once there are enough of them to fill the card. */
template <typename Job>
static tote_status launch(tote_pipeline *pipeline, void (*kernel)(tote_stage<tiled<Job>>),
                          const Job &job, const void *output, int64_t most_elements) {
  const int unit = static_cast<int>(sizeof(tote_long_word)) / job.size;
  const int lead =
      static_cast<int>(reinterpret_cast<uintptr_t>(output) % sizeof(tote_long_word)) / job.size;
  const int64_t units = tote_divide_up(lead + most_elements, unit);
  const int64_t threads =
      tote_gpu_of(pipeline->context)->multiprocessors * RESIDENT_BLOCKS * TOTE_BLOCK;
  const int rounds = static_cast<int>(tote_min(tote_divide_up(units, threads), MOST_ROUNDS));
  return tote_launch(pipeline, kernel, tote_blocks(tote_divide_up(units, rounds * LANES), LANES),
                     tiled<Job>{job, unit, lead, rounds});
}

tote_status tote_gpu_copy(tote_pipeline *pipeline, const tote_copy_job *job) {
#define KERNEL(copy_mode) copy<copy_mode>,
  static void (*const kernels[])(tote_stage<tiled<tote_copy_job>>) = {TOTE_EACH_COPY_MODE(KERNEL)};
  return launch(pipeline, kernels[job->copy_mode], *job, job->to.data, job->to.count);
}
