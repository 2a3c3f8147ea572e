/* This file copies strips between matrices. A strip is a range of columns, through all rows. A
 * thread takes the same word of the output in several rows, so it finds their strip once, and has
 * the loads of several rows in flight together. */
#include "gpu/primitives.h"
#include "gpu/warp.h"

enum { ROWS = 8 }; /* for each thread */

struct strip_args {
  tote_strip_job job;
  int unit;           /* the elements in 16 bytes */
  tote_divisor units; /* in a row */
  int64_t row_step;   /* from one of a thread's rows to the next */
};

/* Columns [column, end) of the output, in the rows first_row, first_row + row_step, and so on. */
struct column_range {
  int64_t first_row, column, end;
};

/* The first of a range's columns that lie in one strip. */
struct piece {
  tote_strip strip;
  int64_t index;        /* of the strip */
  int64_t first, count; /* among the strip's own columns */
};

/* Returns `count` columns of one unit, from its column `first` on. It has none past the last. */
TOTE_DEVICE column_range columns_of(const strip_args &s, int64_t unit, int first, int count) {
  const tote_division place = tote_divide(static_cast<uint64_t>(unit), s.units);
  const auto first_row = static_cast<int64_t>(place.quotient);
  const int64_t column = static_cast<int64_t>(place.remainder) * s.unit + first;
  return {first_row, column, first_row < s.row_step ? tote_min(column + count, s.job.width) : 0};
}

/* Returns the first piece of a range that is not empty. */
TOTE_DEVICE piece first_piece(const tote_strip_job &job, const column_range &own) {
  const int64_t index = tote_find_segment(job.csr_offsets, 0, job.count, own.column);
  return {job.strips[index], index, own.column - job.csr_offsets[index],
          tote_min(own.end, job.csr_offsets[index + 1]) - own.column};
}

/* Returns whether a piece is a plain copy of one aligned Word in every row, in both the source and
 * the output. */
template <typename Word> TOTE_DEVICE bool is_one_word(const tote_strip_job &job, const piece &p) {
  const int64_t offset = p.first * job.size;
  const int64_t addresses = reinterpret_cast<int64_t>(p.strip.to + offset) |
                            (reinterpret_cast<int64_t>(p.strip.from) + offset) | p.strip.to_stride |
                            p.strip.from_stride;
  constexpr int64_t WORD = sizeof(Word);
  return p.strip.addends == 1 && p.count * job.size == WORD && p.first + p.count <= p.strip.width &&
         addresses % WORD == 0;
}

/* These move one word of 4 or 16 bytes. HIP would keep a vector on the stack if it were copied as
 * a plain struct. */
TOTE_DEVICE void load_word(const char *from, uint32_t *word) {
  *word = *reinterpret_cast<const uint32_t *>(from);
}
TOTE_DEVICE void store_word(char *to, uint32_t word) { *reinterpret_cast<uint32_t *>(to) = word; }
TOTE_DEVICE void load_word(const char *from, vf *word) {
  *word = tote_load_floats(reinterpret_cast<const float *>(from), {0, TOTE_VECTOR, true});
}
TOTE_DEVICE void store_word(char *to, vf word) {
  tote_store_floats(reinterpret_cast<float *>(to), {0, TOTE_VECTOR, true}, word);
}

/* Copies such a piece in all its rows, with up to 64 bytes in flight. */
template <typename Word>
TOTE_DEVICE void copy_words(const strip_args &s, const piece &p, int64_t first_row) {
  constexpr int AT_ONCE = sizeof(Word) * ROWS > 64 ? 64 / sizeof(Word) : int{ROWS};
  const char *from = p.strip.from + p.first * s.job.size;
  char *to = p.strip.to + p.first * s.job.size;
  TOTE_ROLLED for (; first_row < s.job.rows; first_row += AT_ONCE * s.row_step) {
    Word words[AT_ONCE];
    TOTE_UNROLL for (int r = 0; r < AT_ONCE; r++) {
      const int64_t row = tote_min(first_row + r * s.row_step, s.job.rows - 1);
      load_word(tote_in_global_memory(from + row * p.strip.from_stride), &words[r]);
    }
    TOTE_UNROLL for (int r = 0; r < AT_ONCE; r++) {
      const int64_t row = first_row + r * s.row_step;
      if (row < s.job.rows)
        store_word(tote_in_global_memory(to + row * p.strip.to_stride), words[r]);
    }
  }
}

/* Writes a range of any kind, piece by piece. */
TOTE_DEVICE void write_columns(const strip_args &s, column_range own) {
  TOTE_ROLLED while (own.column < own.end) {
    const piece p = first_piece(s.job, own);
    own.column += p.count;
    if (is_one_word<uint32_t>(s.job, p)) {
      copy_words<uint32_t>(s, p, own.first_row);
      continue;
    }
    TOTE_ROLLED for (int64_t row = own.first_row; row < s.job.rows; row += s.row_step) {
      tote_write_strip(&s.job, s.job.strips + p.index, p.index, row, p.first, p.count);
    }
  }
}

/* Writes every strip of the output. A warp takes 32 consecutive units of 16 bytes, each in ROWS
 * rows that are row_step apart. If all are aligned, or if some are sums, a lane takes a unit.
 * Otherwise the warp makes four rounds, in which a lane takes 4 bytes. It uses no shared memory. */
TOTE_KERNEL_OF(4) copy_strips(TOTE_ARGUMENT(tote_stage<strip_args>) stage) {
  constexpr int QUARTERS = sizeof(vu) / sizeof(uint32_t);
  if (stage.is_cancelled(TOTE_WARP)) return;
  const strip_args &s = stage.job;
  const int lane = tote_warp_lane();
  const int64_t units = s.row_step * static_cast<int64_t>(s.units.value);
  TOTE_EACH_ITEM (warp, tote_divide_up(units, TOTE_WARP), TOTE_WARP) {
    const column_range own = columns_of(s, warp * TOTE_WARP + lane, 0, s.unit);
    const bool is_empty = own.column >= own.end;
    const piece p = is_empty ? piece{} : first_piece(s.job, own);
    if (!tote_ballot(!is_empty && !is_one_word<vf>(s.job, p), TOTE_WARP)) {
      if (!is_empty) copy_words<vf>(s, p, own.first_row);
      continue;
    }
    const int rounds =
        s.unit < QUARTERS || tote_ballot(p.strip.addends > 1, TOTE_WARP) ? 1 : QUARTERS;
    const int count = s.unit / rounds;
    TOTE_ROLLED for (int part = lane; part < rounds * TOTE_WARP; part += TOTE_WARP) {
      write_columns(s,
                    columns_of(s, warp * TOTE_WARP + part / rounds, part % rounds * count, count));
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
