/* This header declares the converter's checks of how well a type holds a table's values: the
 * exponent bias that FP8 needs, and whether values underflow. */
#ifndef TOTE_CHECKPOINT_PRECISION_H
#define TOTE_CHECKPOINT_PRECISION_H

#include "core/threads.h"
#include "ops/quantize.h"
#include "common/plan.h"

/* Returns the sum of the squares of a row's values. A double holds it for any FP32 row. */
double tote_squares_of(const tote_measure *row);

/* Returns the largest exponent bias with which an FP8 format reaches `magnitude`. */
int32_t tote_fp8_bias_for(tote_minifloat fp8, float magnitude);

/* Accumulates the quantization error over the rows of one table. It starts zeroed. */
typedef struct tote_table_error {
  double squares, error_squares;
  double underflow_squares; /* the share of `error_squares` from rows that underflow */
  int64_t nonzero_rows;
  int64_t lost_rows; /* rows that underflow with an error above half of their magnitude */
  float magnitude, largest_error;
} tote_table_error;

/* Adds the measurements of `count` quantized rows to `total`. */
void tote_add_row_errors(const tote_thread_pool *thread_pool, tote_table_error *total,
                         const tote_table *table, const tote_measure *rows, int64_t count);

/* Fails, and names a type that would do, if the table as a whole underflows its type. */
tote_status tote_check_underflow(const tote_table_error *sum, const tote_table *table,
                                 int64_t index);

#endif
