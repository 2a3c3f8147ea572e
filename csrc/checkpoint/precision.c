/* This file chooses FP8 exponent biases, and detects tables whose values are too small for their
 * new type. */
#include "checkpoint/precision.h"

/* Returns a sum of squares at its true size. Back ends scale each row before squaring it, so that
 * the sum stays within the range of FP32. */
static double unscaled(const tote_measure *row, float squares) {
  const double scale = tote_measure_scale(row->magnitude);
  return squares * (1 / (scale * scale)); /* This is exact, and two calls share the division. */
}

double tote_squares_of(const tote_measure *row) { return unscaled(row, row->squares); }

int32_t tote_fp8_bias_for(tote_minifloat fp8, float magnitude) {
  if (magnitude == 0) return TOTE_DEFAULT_FP8_BIAS;
  fp8.bias = TOTE_MOST_FP8_BIAS;
  while (fp8.bias > TOTE_LEAST_FP8_BIAS && tote_minifloat_limit(fp8, 1) < magnitude) fp8.bias--;
  return fp8.bias;
}

/* Returns the share of a row's magnitude that an error must pass for the row to count as one that
 * underflows. It is twice what rounding can cost a row within the type's normal range, or 5%. */
static double tolerance_of(const tote_table *table) {
  double rounding = 0;
  if (table->type == TOTE_FP8) rounding = tote_power_of_two(-1 - table->fp8.fraction_bits);
  if (tote_is_scaled(table->type)) rounding = 1.0 / ((1 << tote_type_bits(table->type)) - 1);
  return fmax(2 * rounding, 0.05);
}

static tote_table_error sum_row_errors(const tote_table *table, const tote_measure *rows,
                                       int64_t count) {
  const double tolerance = tolerance_of(table);
  /* A searched range clips a row's extremes on purpose, and such a row is too large to underflow.
   */
  const bool may_clip = table->type == TOTE_INT4 || table->type == TOTE_INT2;
  tote_table_error sum = {0};
  for (const tote_measure *row = rows; row < rows + count; row++) {
    const double error_squares = unscaled(row, row->error_squares);
    sum.squares += tote_squares_of(row);
    sum.error_squares += error_squares;
    sum.nonzero_rows += row->magnitude > 0;
    if (row->magnitude > sum.magnitude) sum.magnitude = row->magnitude;
    if (row->largest_error > sum.largest_error) sum.largest_error = row->largest_error;
    if (may_clip && row->magnitude >= TOTE_LEAST_SEARCHED) continue;
    if (row->largest_error > tolerance * row->magnitude) {
      sum.lost_rows += row->largest_error > row->magnitude / 2;
      sum.underflow_squares += error_squares;
    }
  }
  return sum;
}

/* Rows are summed in shares whose number depends only on that of the rows, so that the threads
 * cannot change the total. */
enum { ROWS_PER_SHARE = 2048, MOST_SHARES = 16 };

typedef struct error_sums {
  const tote_table *table;
  const tote_measure *rows;
  int64_t count, shares;
  tote_table_error sums[MOST_SHARES];
} error_sums;

static void sum_share(void *argument, int64_t share, int32_t worker) {
  (void)worker;
  error_sums *s = argument;
  const int64_t first = tote_range_start(s->count, share, s->shares);
  s->sums[share] = sum_row_errors(s->table, s->rows + first,
                                  tote_range_start(s->count, share + 1, s->shares) - first);
}

void tote_add_row_errors(const tote_thread_pool *thread_pool, tote_table_error *total,
                         const tote_table *table, const tote_measure *rows, int64_t count) {
  error_sums s = {.table = table,
                  .rows = rows,
                  .count = count,
                  .shares = tote_min(tote_divide_up(count, ROWS_PER_SHARE), MOST_SHARES)};
  tote_parallel_for(thread_pool, s.shares, sum_share, &s);
  for (const tote_table_error *sum = s.sums; sum < s.sums + s.shares; sum++) {
    total->squares += sum->squares;
    total->error_squares += sum->error_squares;
    total->underflow_squares += sum->underflow_squares;
    total->nonzero_rows += sum->nonzero_rows;
    total->lost_rows += sum->lost_rows;
    total->magnitude = fmaxf(total->magnitude, sum->magnitude);
    total->largest_error = fmaxf(total->largest_error, sum->largest_error);
  }
}

/* Returns the advice on which type can hold a table whose largest value is `magnitude`. */
static const char *type_for_small_values(const tote_table *table, float magnitude) {
  if (magnitude < FLT_MIN) return "fp32";
  const tote_minifloat usual = {8, 3, 0};
  const tote_minifloat fp8 = table->type == TOTE_FP8 ? table->fp8 : usual;
  const int32_t bias = tote_fp8_bias_for(fp8, magnitude);
  if (bias == TOTE_MOST_FP8_BIAS || (table->type == TOTE_FP8 && bias == fp8.bias)) return "bf16";
  return "fp8 with its exponent bias taken from the data, or bf16";
}

tote_status tote_check_underflow(const tote_table_error *sum, const tote_table *table,
                                 int64_t index) {
  const char *type = tote_type_name(table->type);
  if (sqrt(sum->underflow_squares) > tolerance_of(table) / 2 * sqrt(sum->squares))
    return tote_fail(TOTE_INVALID_DATA,
                     "the values of table %" PRId64 ", which reach %g, are too small for %s, and "
                     "would have an error of %.0f%%; use %s",
                     index, sum->magnitude, type, 100 * sqrt(sum->error_squares / sum->squares),
                     type_for_small_values(table, sum->magnitude));
  /* A few huge rows can make up nearly all of the norm, and so hide the loss of the others. */
  if ((double)sum->lost_rows > 0.99 * (double)sum->nonzero_rows)
    return tote_fail(TOTE_INVALID_DATA,
                     "%" PRId64 " of the %" PRId64 " nonzero rows of table %" PRId64
                     " are too small for %s, while others reach %g; use bf16, or prune them",
                     sum->lost_rows, sum->nonzero_rows, index, type, sum->magnitude);
  return TOTE_OK;
}
