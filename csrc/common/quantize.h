/* A quantize job converts rows between floats and their stored bytes. The quantize operators, the
 * reads and writes of a table's rows, and the converter are all such jobs. */
#ifndef TOTE_COMMON_QUANTIZE_H
#define TOTE_COMMON_QUANTIZE_H

#include "common/fault.h"
#include "common/types.h"

/* A scheme is a codec as the kernels see it, with one member for each inner loop. PLAIN is for the
 * rows of a float table, and COPY for rows that are bytes on both sides. The order matters: the
 * integer schemes end with INT2, and those with 8-bit codes come no later than FP8_ROWWISE. */
#define TOTE_EACH_SCHEME(X)                                                                        \
  X(8BIT) X(INT8) X(INT4) X(INT2) X(HFP8) X(FP8_ROWWISE) X(BF16) X(MSFP) X(MX4) X(PLAIN) X(COPY)
#define TOTE_SCHEME_MEMBER(name) TOTE_SCHEME_##name,
typedef enum tote_scheme { TOTE_EACH_SCHEME(TOTE_SCHEME_MEMBER) TOTE_SCHEME_COUNT } tote_scheme;

typedef enum tote_action {
  TOTE_ENCODE,
  TOTE_DECODE,
  TOTE_CHECK,  /* finds the faults of TOTE_ENCODE and writes nothing; for back ends' own use */
  TOTE_MEASURE /* only for the schemes of tables */
} tote_action;

/* A measure compares a row's values with its decoded bytes. FP32 cannot hold the square of every
 * FP32 number, so values and errors are multiplied by tote_measure_scale(magnitude) before they are
 * squared. */
typedef struct tote_measure {
  float magnitude, largest_error; /* the largest absolute value and error, not scaled */
  float squares, error_squares;
} tote_measure;

/* Returns a power of two that brings a magnitude near 1. */
TOTE_INLINE float tote_measure_scale(float magnitude) {
  return tote_power_of_two((int)tote_max(127 - (int)(tote_bits_of(magnitude) >> 23), -126));
}

/* This is the interval that a group's values lie in, or that they are quantized to. */
typedef struct tote_range {
  float low, high; /* `high` is infinite if any value is infinite or NaN */
} tote_range;

/* A row whose magnitude is below this keeps its extremes as its range. FP16 has few bits left for
 * the scale of such a row, and every INT4 or INT2 row that underflows is among them. */
#define TOTE_LEAST_SEARCHED 0x1p-16f

typedef struct tote_quantize_job {
  tote_action action;
  tote_scheme scheme;
  bool lenient, scale_first;
  bool refuses_clamping; /* HFP8 fails on a magnitude above `largest` */
  bool all_or_nothing;   /* a fault must leave the bytes as they were */
  bool search;           /* INT4 and INT2 take their ranges from common/range_search.h */
  tote_type plain_type;
  tote_minifloat minifloat; /* MSFP uses its fraction_bits and bias */
  float largest;
  tote_mx_rounding rounding;
  uint64_t key;

  /* A row is divided into `groups` groups of `group` values, each with its own scale. The last may
   * be short. For COPY, widths are in bytes. */
  int64_t rows, width, groups;
  int32_t group, group_bytes;

  /* Row r of the job is row value_rows[r] of the values and row byte_rows[r] of the bytes, or just
   * r without them. Of rows written to the same bytes, the last wins. Strides are in bytes. */
  char *values;
  tote_type value_type;
  int64_t value_stride;
  const int64_t *value_rows; /* not checked */
  uint8_t *bytes;            /* TOTE_MEASURE takes NULL for rows of zeros */
  int64_t byte_stride;
  tote_view byte_rows; /* to be checked against byte_row_count */
  int64_t byte_row_count;
  bool has_distinct_rows; /* byte_rows has no repeats, so the job needs no scratch memory */

  tote_measure *measures; /* one for each row; TOTE_ENCODE fills in any that it is given */
  int64_t table;          /* the table that the values come from, for messages; or -1 */
  int64_t first_row;      /* what messages call row 0 of the values */
} tote_quantize_job;

/* Returns the bits of a code, or 0 for the schemes that store floats or raw bytes. */
TOTE_INLINE int tote_scheme_bits(tote_scheme scheme) {
  if (scheme == TOTE_SCHEME_INT4 || scheme == TOTE_SCHEME_MX4) return 4;
  if (scheme == TOTE_SCHEME_INT2) return 2;
  return scheme <= TOTE_SCHEME_FP8_ROWWISE ? 8 : 0;
}

/* Returns whether a job searches for each row's range, in place of taking its extremes. */
TOTE_INLINE bool tote_searches(tote_scheme scheme, const tote_quantize_job *job) {
  return (scheme == TOTE_SCHEME_INT4 || scheme == TOTE_SCHEME_INT2) && job->search &&
         job->action == TOTE_ENCODE;
}

/* Returns the type of the floats that BF16, MSFP and PLAIN store. */
TOTE_INLINE tote_type tote_scheme_type(tote_scheme scheme, const tote_quantize_job *job) {
  return scheme == TOTE_SCHEME_PLAIN  ? job->plain_type
         : scheme == TOTE_SCHEME_BF16 ? TOTE_BF16
                                      : TOTE_FP32;
}

/* Returns the bytes that store a group of `width` values, with its scale. */
TOTE_INLINE int64_t tote_group_bytes(const tote_quantize_job *job, int64_t width) {
  const int64_t codes = tote_code_bytes(tote_scheme_bits(job->scheme), width);
  switch (job->scheme) {
  case TOTE_SCHEME_8BIT: return codes + TOTE_FLOAT_SCALING;
  case TOTE_SCHEME_INT8:
  case TOTE_SCHEME_INT4:
  case TOTE_SCHEME_INT2: return codes + TOTE_HALF_SCALING;
  case TOTE_SCHEME_FP8_ROWWISE: return tote_round_up(codes, 4) + TOTE_FLOAT_SCALING;
  case TOTE_SCHEME_MX4: return job->group / 2 + 1;
  case TOTE_SCHEME_HFP8:
  case TOTE_SCHEME_COPY: return width;
  default: return width * tote_float_size(tote_scheme_type(job->scheme, job));
  }
}

/* Returns the row of the values that a row of the job stands for. */
TOTE_INLINE int64_t tote_value_row(const tote_quantize_job *job, int64_t row) {
  return job->value_rows ? job->value_rows[row] : row;
}

/* Returns the row of the bytes that a row of the job stands for. */
TOTE_INLINE int64_t tote_byte_row(const tote_quantize_job *job, int64_t row) {
  return job->byte_rows.count ? tote_int_at(job->byte_rows, row) : row;
}

/* This locates one group of one row. */
typedef struct tote_group_place {
  char *values;
  uint8_t *bytes;
  int64_t row, number; /* among the job's rows, and among its groups */
  int width;
} tote_group_place;

/* Returns the addresses and the width of one group of a row of the job. */
TOTE_INLINE tote_group_place tote_place_of(const tote_quantize_job *job, int64_t row,
                                           int64_t group) {
  const int64_t column = group * job->group;
  const int64_t size = job->scheme == TOTE_SCHEME_COPY ? 1 : tote_float_size(job->value_type);
  tote_group_place place;
  place.values = job->values + tote_value_row(job, row) * job->value_stride + column * size;
  place.bytes = job->bytes ? job->bytes + tote_byte_row(job, row) * job->byte_stride +
                                 group * job->group_bytes
                           : NULL;
  place.row = row;
  place.number = row * job->groups + group;
  place.width = (int)tote_min(job->group, job->width - column);
  return place;
}

/* Checks that byte_rows[row] is a row of the bytes. */
TOTE_INLINE tote_fault tote_byte_row_fault(const tote_quantize_job *job, int64_t row) {
  const int64_t value = tote_int_at(job->byte_rows, row);
  return (uint64_t)value < (uint64_t)job->byte_row_count
             ? tote_no_fault()
             : tote_fault_of(TOTE_FAULT_TABLE_ROW, row, value, job->byte_row_count);
}

/* Returns the fault for a row that cannot be encoded, whose largest magnitude is given. */
TOTE_INLINE tote_fault tote_value_fault(const tote_quantize_job *job, int64_t row,
                                        float magnitude) {
  tote_fault fault =
      tote_fault_of(TOTE_FAULT_VALUE, job->first_row + tote_value_row(job, row), 0, 0);
  fault.number = magnitude;
  fault.table = job->table;
  return fault;
}

#endif
