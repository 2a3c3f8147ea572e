/* This file copies strips between matrices. A strip is a range of columns, through all rows. A
 * thread takes the same 16 bytes of the output in several rows, so it finds their strip once, and
 * has the loads of all those rows in flight together. */
#include "gpu/primitives.h"

enum { ROWS = 4 }; /* for each thread */

struct strip_args {
  tote_strip_job job;
  int unit;           /* the elements in 16 bytes */
  tote_divisor units; /* in a row */
  int64_t row_step;   /* from one of a thread's rows to the next */
};

/* Returns whether the 16 bytes at `offset` in a strip are one aligned word in every row, in both
 * the source and the output. */
TOTE_DEVICE bool is_one_word(const tote_strip &strip, int size, int64_t offset) {
  const int64_t addresses = reinterpret_cast<int64_t>(strip.to + offset) |
                            (reinterpret_cast<int64_t>(strip.from) + offset) | strip.to_stride |
                            strip.from_stride;
  constexpr int64_t WORD = sizeof(vu);
  return strip.addends == 1 && offset + WORD <= strip.width * size && addresses % WORD == 0;
}

/* Copies the word at `offset` in rows first, first + step, ... before `end`. */
TOTE_DEVICE void copy_words(tote_strip strip, int64_t offset, int64_t first, int64_t step,
                            int64_t end) {
  const tote_vec_slot word = {0, TOTE_VECTOR, true};
  vf words[ROWS];
  TOTE_UNROLL for (int r = 0; r < ROWS; r++) {
    const char *from =
        strip.from + tote_min(first + r * step, end - 1) * strip.from_stride + offset;
    words[r] = tote_load_floats(tote_in_global_memory(reinterpret_cast<const float *>(from)), word);
  }
  TOTE_UNROLL for (int r = 0; r < ROWS; r++) {
    char *to = strip.to + tote_min(first + r * step, end - 1) * strip.to_stride + offset;
    if (first + r * step < end)
      tote_store_floats(tote_in_global_memory(reinterpret_cast<float *>(to)), word, words[r]);
  }
}

/* Writes every strip of the output. A thread takes one unit of 16 bytes in ROWS rows that are
 * row_step apart, and neighbouring threads take neighbouring units. It uses no shared memory. */
TOTE_KERNEL_OF(3) copy_strips(TOTE_ARGUMENT(tote_stage<strip_args>) stage) {
  if (stage.is_cancelled(1)) return;
  const auto &[job, unit, units, row_step] = stage.job;
  TOTE_EACH_ITEM (item, row_step * static_cast<int64_t>(units.value), 1) {
    const tote_division place = tote_divide(static_cast<uint64_t>(item), units);
    const auto first_row = static_cast<int64_t>(place.quotient);
    int64_t column = static_cast<int64_t>(place.remainder) * unit;
    for (const int64_t end = tote_min(column + unit, job.width); column < end;) {
      const int64_t index = tote_find_segment(job.csr_offsets, 0, job.count, column);
      const int64_t first = column - job.csr_offsets[index],
                    count = tote_min(end, job.csr_offsets[index + 1]) - column;
      const tote_strip strip = job.strips[index];
      const int64_t offset = first * job.size;
      column += count;
      if (count == unit && is_one_word(strip, job.size, offset)) {
        copy_words(strip, offset, first_row, row_step, job.rows);
        continue;
      }
      TOTE_ROLLED for (int64_t row = first_row; row < job.rows; row += row_step) {
        tote_write_strip(&job, &strip, index, row, first, count);
      }
    }
  }
}

tote_status tote_gpu_strips(tote_pipeline *pipeline, const tote_strip_job *job) {
  const int unit = static_cast<int>(sizeof(vu)) / job->size;
  const int64_t units = tote_divide_up(job->width, unit),
                row_step = tote_divide_up(job->rows, ROWS);
  return tote_launch(
      pipeline, copy_strips, tote_blocks(units * row_step),
      strip_args{*job, unit, tote_divisor_of(static_cast<uint64_t>(units)), row_step});
}
