/* This file has the maps and the jobs that read and check segments, in whatever form the caller
 * gives them. Later stages see segments as CSR offsets: INT64s that start at 0, never decrease, and
 * end with the data. common/maps.h says what a map is. */
#ifndef TOTE_COMMON_SEGMENTS_H
#define TOTE_COMMON_SEGMENTS_H

#include "common/divisor.h"
#include "common/problems.h"

/* This limit is far above any machine's memory, and low enough that sums of a few cannot
 * overflow. */
#define TOTE_ANY_ROWS (INT64_C(1) << 60)

/* Returns whether INT32 or INT64 can hold a value. */
TOTE_INLINE bool tote_fits(tote_type type, int64_t value) {
  return type == TOTE_INT64 || value == (int32_t)value;
}

/* Returns the last segment in [first, end) whose offset is at most `row`. That of `first` must
 * be. */
TOTE_INLINE int64_t tote_find_segment(const int64_t *csr_offsets, int64_t first, int64_t end,
                                      int64_t row) {
  const tote_view starts = {csr_offsets, end, TOTE_INT64};
  return tote_find_start(starts, 1, first, end, row);
}

/* Does the same with an exponential search, which is quicker if the answer is near `first`. */
TOTE_INLINE int64_t tote_find_near(const int64_t *csr_offsets, int64_t first, int64_t end,
                                   int64_t row) {
  int64_t step = 1;
  for (; step < end - first && csr_offsets[first + step] <= row; step *= 2) first += step;
  return tote_find_segment(csr_offsets, first, tote_min(first + step, end), row);
}

/* An extent says what the lengths of some segments must add up to. */
typedef enum tote_extent {
  TOTE_COVERS,  /* all the rows of the data */
  TOTE_PREFIX,  /* at most those, which leaves a spare tail */
  TOTE_WITHIN,  /* the same, and they may start after 0 */
  TOTE_FILLS,   /* all the rows of a result */
  TOTE_CAPACITY /* at most those */
} tote_extent;

/* This is a requirement on the total length of some segments. */
typedef struct tote_total {
  tote_name name; /* the array that a fault blames. With no name, any total will do. */
  tote_extent fit;
  int64_t rows;
} tote_total;

/* Checks that segments of `rows` rows in all meet a requirement. */
TOTE_INLINE tote_fault tote_total_fault(tote_total total, int64_t rows) {
  const bool exact = total.fit == TOTE_COVERS || total.fit == TOTE_FILLS;
  if (!total.name || (exact ? rows == total.rows : rows <= total.rows)) return tote_no_fault();
  const tote_problem problem = total.fit == TOTE_CAPACITY ? TOTE_DOES_NOT_FIT
                               : total.fit == TOTE_FILLS  ? TOTE_IS_MISSIZED
                                                          : TOTE_DOES_NOT_ADD_UP;
  return tote_problem_in(total.name, problem, 0, rows, total.rows);
}

/* A scan writes the running sums of the first `length` elements of each row. */
typedef struct tote_scan_job {
  tote_name name;
  tote_view from;
  tote_buffer to;
  int64_t rows, length, from_stride;
  int lead;         /* 1: each row of sums begins with a zero */
  bool of_lengths;  /* The elements are lengths, so none may be negative. */
  tote_total total; /* This and `result`, which gets the total, are for a scan of one row. */
  tote_buffer result;
} tote_scan_job;

/* Checks one term of a scan. Element `index` is x, and `before` is the correct sum before it. */
TOTE_INLINE tote_fault tote_scan_fault(const tote_scan_job *job, int64_t index, int64_t before,
                                       int64_t x) {
  if (job->of_lengths && x < 0) return tote_problem_in(job->name, TOTE_IS_NEGATIVE, index, x, 0);
  const int64_t after = (int64_t)((uint64_t)before + (uint64_t)x);
  if (((before ^ after) & (x ^ after)) >= 0 && tote_fits(job->to.type, after))
    return tote_no_fault();
  return tote_problem_in(job->name, TOTE_OVERFLOWS, index, x, job->to.type);
}

/* Writes the total of a scan of one row to its `result`, and checks that total. */
TOTE_INLINE tote_fault tote_end_scan(const tote_scan_job *job, int64_t sum) {
  if (job->result.count) tote_set_int(job->result, 0, sum);
  if (job->result.count && !tote_fits(job->result.type, sum))
    return tote_problem_in(job->name, TOTE_OVERFLOWS, job->length - 1, sum, job->result.type);
  return tote_total_fault(job->total, sum);
}

/* This job is a stable sort of fewer than 2^31 keys, each from 0 to limit - 1. */
typedef struct tote_sort_job {
  tote_name name;
  tote_view keys;
  int64_t limit;
  int64_t *sorted, *order; /* the keys, and where each came from */
} tote_sort_job;

/* Checks that indices[i] is in [0, limit). */
TOTE_INLINE tote_fault tote_index_fault(tote_name name, tote_view indices, int64_t i,
                                        int64_t limit) {
  const int64_t index = tote_int_at(indices, i);
  if (!tote_is_outside(index, limit)) return tote_no_fault();
  return tote_problem_in(name, TOTE_IS_OUTSIDE, i, index, limit);
}

/* Two maps share these arguments. They check the caller's offsets, starts or ends, and convert them
 * to CSR offsets. `csr_offsets` is NULL if the array will serve as it is. */
typedef struct tote_offsets {
  tote_view array;
  int shift; /* 1 if the array lacks the first offset */
  bool lacks_last;
  tote_total total;
  int64_t *csr_offsets;
} tote_offsets, tote_offset_ends;

/* Checks the two ends of the array, and writes the offsets that it lacks. This map has a single
 * item. */
TOTE_INLINE tote_fault tote_offset_ends_at(const tote_offset_ends *m, int64_t i) {
  const int64_t count = m->array.count;
  const int64_t first = count ? tote_int_at(m->array, i) : 0;
  const int64_t last = count ? tote_int_at(m->array, count - 1) : 0;
  tote_name name = m->total.name;
  if (m->csr_offsets) {
    m->csr_offsets[0] = 0;
    if (count) m->csr_offsets[m->shift] = first;
    if (count && m->lacks_last) m->csr_offsets[count] = m->total.rows;
  }
  if (first < 0) return tote_problem_in(name, TOTE_IS_NEGATIVE, 0, first, 0);
  if (first && !m->shift && (m->total.fit == TOTE_COVERS || m->total.fit == TOTE_PREFIX))
    return tote_problem_in(name, TOTE_IS_NOT, 0, first, 0);
  return tote_total_fault(m->total, count && m->lacks_last ? tote_max(last, m->total.rows) : last);
}

/* Copies element i + 1, and checks that it is not below element i. This map has an item for each
 * element but the first. */
TOTE_INLINE tote_fault tote_offsets_at(const tote_offsets *m, int64_t i) {
  const int64_t before = tote_int_at(m->array, i), offset = tote_int_at(m->array, i + 1);
  if (m->csr_offsets) m->csr_offsets[i + 1 + m->shift] = offset;
  if (offset >= before) return tote_no_fault();
  return tote_problem_in(m->total.name, TOTE_DECREASES, i + 1, offset, before);
}

/* This map copies CSR offsets, and adds a segment for the spare tail: the rows after the last
 * segment. It has an item for each new offset. */
typedef struct tote_add_tail {
  const int64_t *csr_offsets;
  int64_t segments, rows;
  int64_t *extended;
} tote_add_tail;

TOTE_INLINE tote_fault tote_add_tail_at(const tote_add_tail *m, int64_t i) {
  m->extended[i] = i <= m->segments ? m->csr_offsets[i] : m->rows;
  return tote_no_fault();
}

/* A source is the range of input rows that an output segment comes from. */
typedef struct tote_source {
  int64_t start, rows;
} tote_source;

/* This map finds the sources of a selection. It has an item for each of the selection's `groups`
 * and each index. */
typedef struct tote_pick {
  tote_name name;
  tote_view indices;  /* if empty, every choice in turn */
  tote_divisor count; /* of the indices */
  int64_t choices;
  const int64_t *csr_offsets; /* a choice is `step` segments of these; if NULL, it is a row */
  int64_t step;
  tote_source *sources;
  tote_buffer lengths; /* with offsets only; INT32 only if each choice has an INT32 length */
} tote_pick;

TOTE_INLINE tote_fault tote_pick_at(const tote_pick *m, int64_t i) {
  const tote_division place = tote_divide((uint64_t)i, m->count);
  const int64_t group = (int64_t)place.quotient, at = (int64_t)place.remainder;
  const int64_t index = m->indices.count ? tote_int_at(m->indices, at) : at;
  if (tote_is_outside(index, m->choices))
    return tote_problem_in(m->name, TOTE_IS_OUTSIDE, at, index, m->choices);
  tote_source source = {group * m->choices + index, 1};
  if (m->csr_offsets) {
    const int64_t *offset = m->csr_offsets + source.start * m->step;
    source.start = offset[0];
    source.rows = offset[m->step] - offset[0];
    tote_set_int(m->lengths, i, source.rows);
  }
  m->sources[i] = source;
  return tote_no_fault();
}

/* Two maps share these arguments. The first inverts a permutation, and the second finds any value
 * that the permutation lacks. Each has an item for each element. */
typedef struct tote_invert {
  tote_view permutation;
  tote_buffer inverse; /* starts as -1, so that a gap shows */
} tote_invert, tote_find_gaps;

TOTE_INLINE tote_fault tote_invert_at(const tote_invert *m, int64_t i) {
  const int64_t index = tote_int_at(m->permutation, i);
  if (tote_is_outside(index, m->inverse.count))
    return tote_problem_in(TOTE_IN_PERMUTATION, TOTE_IS_OUTSIDE, i, index, m->inverse.count);
  tote_set_int(m->inverse, index, i);
  return tote_no_fault();
}

TOTE_INLINE tote_fault tote_find_gaps_at(const tote_find_gaps *m, int64_t i) {
  const tote_view inverse = {m->inverse.data, m->inverse.count, m->inverse.type};
  if (tote_int_at(inverse, i) >= 0) return tote_no_fault();
  return tote_problem_in(TOTE_IN_PERMUTATION, TOTE_LACKS, i, 0, 0);
}

#endif
