/* Single passes over an array, written without early exits so that they vectorise. */
#ifndef TOTE_CPU_KERNELS_SCAN_H
#define TOTE_CPU_KERNELS_SCAN_H

#include "cpu/kernels.h"
#include "cpu/simd/vector.h"
#include "rules/rows.h"

/* Compiles a loop once for each type of a view's integers. */
#define WITH_INT_TYPE(view, loop)                                                                  \
  if ((view).type == TOTE_INT64) {                                                                 \
    loop;                                                                                          \
  } else {                                                                                         \
    loop;                                                                                          \
  } /* NOLINT(bugprone-branch-clone) */

static inline int64_t count_bad_ids(tote_view ids, int64_t first, int64_t end, int64_t rows) {
  int64_t bad = 0;
  WITH_INT_TYPE(ids, for (int64_t p = first; p < end; p++) bad +=
                     tote_id_is_bad(tote_int_at(ids, p), rows));
  return bad;
}

/* Compares each of offsets [first, end) with the next. */
static inline bool any_decrease(tote_view offsets, int64_t first, int64_t end) {
  int64_t found = 0;
  WITH_INT_TYPE(offsets, for (int64_t i = first; i < end; i++) found |=
                         tote_int_at(offsets, i + 1) < tote_int_at(offsets, i));
  return found;
}

/* Zero times a value is NaN if the value is infinite or NaN, and zero otherwise. */
static inline bool any_overflow(tote_view values, int64_t first, int64_t end) {
  vf poison = vf_set(0.0f);
  for (int64_t i = first; i < end; i += TOTE_VECTOR) {
    const tote_piece piece = {0, (int)tote_min(TOTE_VECTOR, end - i)};
    poison += tote_load(values.type, tote_float_at(values, i), piece) * 0.0f;
  }
  return vf_sum(poison) != 0.0f;
}

static inline void randomize(const tote_randomize_job *job, int64_t first, int64_t end) {
  const tote_table table = job->table;
  const tote_span span = tote_span_of(table.width);
  for (int64_t number = first; number < end; number++) {
    char *row = job->weights + table.weight_offset + number * table.row_stride;
    const uint64_t key = tote_random_key(job->key, number);
    TOTE_EACH_PIECE (i, span)
      tote_store_random(table.type, row, tote_piece_at(span, i), key, job->low, job->high);
  }
}

#endif
