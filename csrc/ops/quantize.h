/* Setting up the jobs of common/quantize.h. */
#ifndef TOTE_OPS_QUANTIZE_H
#define TOTE_OPS_QUANTIZE_H

#include "core/context.h"

/* Within these biases, every minifloat and its rounding stay within FP32's normals. The defaults
 * are the format of a table that gives none. */
enum {
  TOTE_LEAST_FP8_BIAS = -32,
  TOTE_MOST_FP8_BIAS = 100,
  TOTE_DEFAULT_FP8_BITS = 4,
  TOTE_DEFAULT_FP8_BIAS = 7
};

/* Checks the `exponent_bits` and `exponent_bias` of the struct called `name`. */
tote_status tote_validate_fp8(const char *name, int32_t bits, int32_t bias, int32_t default_bias,
                              tote_minifloat *fp8);

/* A job on the rows of a table that start at `bytes`. The caller adds `rows` and the values. */
tote_quantize_job tote_table_quantize_job(const tote_table *table, tote_action action, void *bytes);

/* Runs an 8BIT job, whose strides are set, on the part of each row that starts at job->values and
 * job->bytes, and moves those two on to the next part. */
tote_status tote_quantize_part(tote_context *context, tote_quantize_job *job, int64_t width);

/* Fills host memory of the table's remap_bytes, given the id of each row. */
tote_status tote_build_remap(const tote_table *table, const int64_t *ids, void *remap);

#endif
