/* Makes each operator's arrays, and times its call. */
#include "cases.h"

#include <stdlib.h>

#include "console.h"

#define TIME(trial, call)                                                                          \
  while (trial_next(trial, &(trial)->timing)) require(call)

enum { TABLE_ROWS = 100000, BINS = 5000 };

static int64_t bag_count(const bench_trial *t) { return t->features * t->batch; }

static tote_buffer floats_out(bench_trial *t, int64_t count) {
  return trial_output(t, TOTE_FP32, count);
}

static tote_buffer integers_out(bench_trial *t, int64_t count) {
  return trial_output(t, TOTE_INT64, count);
}

/* ---- segments.h */

static void cumsum(bench_trial *t) {
  const tote_view lengths = trial_below(t, bag_count(t), 2 * t->bag + 1);
  const tote_buffer offsets = integers_out(t, lengths.count + 1);
  TIME(t, tote_cumsum(t->context, TOTE_OFFSETS, 1, &lengths, &offsets));
}

static void ranges(bench_trial *t) {
  int64_t rows;
  const tote_segments bags = trial_bags(t, bag_count(t), TOTE_OFFSETS, &rows);
  const tote_buffer positions = integers_out(t, rows);
  TIME(t, tote_ranges(t->context, &bags, &positions));
}

static void invert_permutation(bench_trial *t) {
  const tote_view order = trial_permutation(t, bag_count(t) * t->bag);
  const tote_buffer inverse = integers_out(t, order.count);
  TIME(t, tote_invert_permutation(t->context, &order, &inverse));
}

static void segment_sums(bench_trial *t) {
  int64_t rows;
  const tote_segments bags = trial_bags(t, bag_count(t), TOTE_OFFSETS, &rows);
  const tote_view values = trial_floats(t, rows);
  const tote_buffer sums = floats_out(t, bag_count(t));
  TIME(t, tote_segment_sums(t->context, &bags, 1, &values, &sums));
}

static void permute_ids(bench_trial *t, int64_t groups, int64_t span) {
  int64_t rows;
  tote_selection selection = {.struct_size = sizeof selection, .groups = groups, .span = span};
  selection.segments = trial_bags(t, bag_count(t), TOTE_LENGTHS, &rows);
  selection.indices = trial_permutation(t, bag_count(t) / groups / span);
  const tote_view ids = trial_below(t, rows, TABLE_ROWS);
  tote_selected selected = {.struct_size = sizeof selected, .values = integers_out(t, rows)};
  selected.lengths = integers_out(t, bag_count(t));
  TIME(t, tote_select_segments(t->context, &selection, &ids, NULL, &selected));
}

static void permute_features(bench_trial *t) { permute_ids(t, 1, t->batch); }
static void permute_samples(bench_trial *t) { permute_ids(t, t->features, 1); }
static void permute_bags(bench_trial *t) { permute_ids(t, 1, 1); }

static void select_jagged_or_gradient(bench_trial *t, bool gradient) {
  int64_t rows;
  tote_selection selection = {.struct_size = sizeof selection, .width = t->width};
  selection.segments = trial_bags(t, t->batch, TOTE_OFFSETS, &rows);
  selection.indices = trial_permutation(t, t->batch);
  const tote_view input = trial_floats(t, rows * t->width);
  const tote_selected out = {.struct_size = sizeof out, .values = floats_out(t, input.count)};
  TIME(t, gradient ? tote_select_segments_gradient(t->context, &selection, &input, &out.values)
                   : tote_select_segments(t->context, &selection, &input, NULL, &out));
}

static void select_jagged(bench_trial *t) { select_jagged_or_gradient(t, false); }
static void select_jagged_gradient(bench_trial *t) { select_jagged_or_gradient(t, true); }

static void select_rows_with(bench_trial *t, __typeof__(tote_select_rows) *call) {
  const tote_row_selection selection = {.struct_size = sizeof selection,
                                        .indices = trial_permutation(t, t->batch * t->bag),
                                        .width = t->width};
  const tote_view input = trial_floats(t, selection.indices.count * t->width);
  const tote_buffer output = floats_out(t, input.count);
  TIME(t, call(t->context, &selection, &input, &output));
}

static void select_rows(bench_trial *t) { select_rows_with(t, tote_select_rows); }
static void select_rows_gradient(bench_trial *t) { select_rows_with(t, tote_select_rows_gradient); }

/* ---- features.h and calibration.h */

static void bucketize(bench_trial *t, bool cyclic) {
  int64_t rows;
  tote_bucketing in = {.struct_size = sizeof in, .buckets = t->ranks};
  in.bags = trial_bags(t, bag_count(t), TOTE_LENGTHS, &rows);
  in.ids = trial_below(t, rows, TABLE_ROWS);
  if (!cyclic) in.block_sizes = trial_steps(t, t->features, TABLE_ROWS / t->ranks + 1, 0);
  tote_bucketed out = {.struct_size = sizeof out, .ids = integers_out(t, rows)};
  out.lengths = integers_out(t, t->ranks * bag_count(t));
  TIME(t, tote_bucketize(t->context, &in, &out));
}

static void bucketize_blocks(bench_trial *t) { bucketize(t, false); }
static void bucketize_cyclic(bench_trial *t) { bucketize(t, true); }

/* Its tables have as many rows as a batch has ids for each. */
static tote_table_ids table_ids(bench_trial *t) {
  int64_t rows;
  tote_table_ids batch = {.struct_size = sizeof batch};
  batch.bags = trial_bags(t, bag_count(t), TOTE_OFFSETS, &rows);
  batch.ids = trial_below(t, rows, t->batch * t->bag);
  batch.first_rows = trial_steps(t, t->features + 1, 0, t->batch * t->bag);
  return batch;
}

static void unique_ids(bench_trial *t) {
  const tote_table_ids batch = table_ids(t);
  tote_distinct out = {.struct_size = sizeof out, .total = integers_out(t, 1)};
  out.ids = integers_out(t, batch.ids.count);
  out.inverse = integers_out(t, batch.ids.count);
  out.lengths = integers_out(t, bag_count(t));
  out.offsets = integers_out(t, bag_count(t) + 1);
  TIME(t, tote_unique_ids(t->context, &batch, &out));
  int64_t distinct;
  require(tote_copy(t->context, &distinct, out.total.data, sizeof distinct));
  t->bytes -= (double)(out.ids.count - distinct) * sizeof distinct;
}

static void remap_ids(bench_trial *t) {
  const tote_table_ids batch = table_ids(t);
  const tote_view remap = trial_below(t, bag_count(t) * t->bag, TABLE_ROWS);
  const tote_buffer rows = integers_out(t, batch.ids.count);
  TIME(t, tote_remap_ids(t->context, &batch, TOTE_REMAP_ARRAY, &remap, &rows));
}

static void unary_lookup(bench_trial *t) {
  const tote_table_ids batch = table_ids(t);
  const tote_view weights = trial_floats(t, bag_count(t) * t->bag);
  const tote_buffer output = floats_out(t, bag_count(t));
  TIME(t, tote_unary_lookup(t->context, &batch, 1, &weights, &output));
}

static void unary_lookup_gradient(bench_trial *t) {
  const tote_table_ids batch = table_ids(t);
  const tote_view gradient = trial_floats(t, bag_count(t));
  const tote_buffer result = floats_out(t, bag_count(t) * t->bag);
  TIME(t, tote_unary_lookup_gradient(t->context, &batch, 1, &gradient, &result));
}

static void reorder_requests(bench_trial *t) {
  int64_t rows;
  const int64_t each = (t->batch + t->ranks - 1) / t->ranks;
  tote_requests requests = {.struct_size = sizeof requests, .items = each * t->ranks};
  requests.requests.array = trial_steps(t, t->ranks + 1, 0, each);
  requests.bags = trial_bags(t, t->features * requests.items, TOTE_OFFSETS, &rows);
  const tote_view ids = trial_below(t, rows, TABLE_ROWS);
  const tote_buffer output = integers_out(t, rows);
  TIME(t, tote_reorder_requests(t->context, &requests, &ids, &output));
}

static void combine_inputs(bench_trial *t) {
  tote_view *ids = allocate(t->features, sizeof *ids);
  tote_segments *bags = allocate(t->features, sizeof *bags);
  int64_t total = 0;
  for (int64_t i = 0, rows; i < t->features; i++) {
    bags[i] = trial_bags(t, t->batch, TOTE_OFFSETS, &rows);
    ids[i] = trial_below(t, rows, TABLE_ROWS);
    total += rows;
  }
  const tote_feature_inputs inputs = {
      .struct_size = sizeof inputs, .count = t->features, .ids = ids, .bags = bags};
  const tote_buffer joined = integers_out(t, total), offsets = integers_out(t, bag_count(t) + 1);
  TIME(t, tote_combine_inputs(t->context, &inputs, &joined, &offsets, NULL));
  free(ids);
  free(bags);
}

static void calibrate(bench_trial *t) {
  static double counts[BINS];
  tote_calibration calibration = {.struct_size = sizeof calibration, .count = BINS, .weight = 0.9};
  for (int i = 0; i < BINS; i++) counts[i] = BINS;
  calibration.examples = trial_upload(t, TOTE_INT64, BINS, counts).data;
  for (int i = 0; i < BINS; i++) counts[i] = i;
  calibration.positives = trial_upload(t, TOTE_INT64, BINS, counts).data;
  const tote_view logits = trial_floats(t, bag_count(t));
  const tote_buffer values = floats_out(t, logits.count), bins = integers_out(t, logits.count);
  TIME(t, tote_calibrate(t->context, &calibration, &logits, &values, &bins));
}

/* ---- layout.h */

static int64_t rank_features(const bench_trial *t) { return (t->features - 1) / t->ranks + 1; }

static void permute_columns(bench_trial *t) {
  tote_column_order order = {.struct_size = sizeof order, .rows = t->batch};
  order.blocks.array = trial_steps(t, t->features + 1, 0, t->width);
  order.order = trial_permutation(t, t->features);
  const tote_view input = trial_floats(t, bag_count(t) * t->width);
  const tote_buffer output = floats_out(t, input.count);
  TIME(t, tote_permute_columns(t->context, &order, &input, &output));
}

/* Each rank has `step` more columns than the one before. */
static void recat(bench_trial *t, int64_t step) {
  const int64_t first = rank_features(t) * t->width - step * (t->ranks / 2);
  const int64_t columns = t->ranks * first + step * t->ranks * (t->ranks - 1) / 2;
  tote_column_order order = {.struct_size = sizeof order, .rows = t->batch, .stacked = 1};
  order.blocks = (tote_segments){trial_steps(t, t->ranks, first, step), TOTE_LENGTHS};
  const tote_view input = trial_floats(t, t->batch * columns);
  const tote_buffer output = floats_out(t, input.count);
  TIME(t, tote_permute_columns(t->context, &order, &input, &output));
#ifdef BENCH_CUDNN
  if (!step && t->machine->info.backend == TOTE_BACKEND_CUDA) time_cudnn_recat(t, input, output);
#endif
}

static void recat_uniform(bench_trial *t) { recat(t, 0); }
static void recat_mixed(bench_trial *t) { recat(t, rank_features(t) * t->width / t->ranks); }

/* One matrix from each rank goes into one output. */
static void gather_ranks(bench_trial *t, tote_regrouping *regrouping) {
  const int64_t count = t->batch * rank_features(t) * t->width;
  tote_view *inputs = allocate(t->ranks, sizeof *inputs);
  for (int64_t i = 0; i < t->ranks; i++) inputs[i] = trial_floats(t, count);
  const tote_buffer output =
      floats_out(t, regrouping->merge == TOTE_MERGE_ADD ? count : count * t->ranks);
  regrouping->struct_size = sizeof *regrouping;
  regrouping->rows = t->batch;
  TIME(t, tote_regroup(t->context, regrouping, inputs, t->ranks, &output, 1));
  free(inputs);
}

/* It deals the ranks' features out in turn. */
static void regroup(bench_trial *t) {
  const int64_t count = rank_features(t) * t->ranks;
  int64_t(*blocks)[5] = allocate(count, sizeof *blocks);
  for (int64_t i = 0; i < count; i++) {
    blocks[i][0] = i % t->ranks;
    blocks[i][2] = i / t->ranks * t->width;
    blocks[i][3] = i * t->width;
    blocks[i][4] = t->width;
  }
  gather_ranks(t, &(tote_regrouping){.blocks = trial_upload(t, TOTE_INT64, 5 * count, blocks)});
  free(blocks);
}

static void merge(bench_trial *t) { gather_ranks(t, &(tote_regrouping){.merge = TOTE_MERGE_JOIN}); }
static void add(bench_trial *t) { gather_ranks(t, &(tote_regrouping){.merge = TOTE_MERGE_ADD}); }

/* ---- jagged.h */

static void convert_jagged(bench_trial *t, bool to_dense, bool with_operand) {
  int64_t rows;
  const tote_segments level = trial_bags(t, t->batch, TOTE_OFFSETS, &rows);
  const int64_t longest = 2 * t->bag;
  const int64_t values = rows * t->width, dense = t->batch * longest * t->width;
  tote_jagged jagged = {.struct_size = sizeof jagged,
                        .levels = &level,
                        .max_lengths = &longest,
                        .level_count = 1,
                        .width = t->width,
                        .operation = to_dense || !with_operand ? TOTE_ADD : TOTE_MULTIPLY};
  const tote_view input = trial_floats(t, to_dense ? values : dense);
  const tote_buffer output = floats_out(t, to_dense ? dense : values);
  if (with_operand) jagged.operand = trial_floats(t, output.count);
  if (!to_dense)
    t->bytes -= (double)(dense - values) * sizeof(float); /* The padding is not read. */
  TIME(t, (to_dense ? tote_jagged_to_dense : tote_dense_to_jagged)(t->context, &jagged, &input,
                                                                   &output));
}

static void jagged_to_dense(bench_trial *t) { convert_jagged(t, true, false); }
static void dense_to_jagged(bench_trial *t) { convert_jagged(t, false, false); }
static void jagged_plus_dense(bench_trial *t) { convert_jagged(t, true, true); }
static void jagged_times_dense(bench_trial *t) { convert_jagged(t, false, true); }

static tote_jagged_product jagged_product(bench_trial *t) {
  int64_t rows;
  tote_jagged_product product = {
      .struct_size = sizeof product, .max_length = 2 * t->bag, .width = t->width};
  product.segments = trial_bags(t, t->batch, TOTE_OFFSETS, &rows);
  product.vectors = trial_floats(t, t->batch * product.max_length);
  product.values = trial_floats(t, rows * t->width);
  return product;
}

static void multiply_jagged(bench_trial *t) {
  const tote_jagged_product product = jagged_product(t);
  const tote_buffer output = floats_out(t, t->batch * t->width);
  TIME(t, tote_multiply_jagged(t->context, &product, &output));
}

static void multiply_jagged_gradient(bench_trial *t) {
  const tote_jagged_product product = jagged_product(t);
  const tote_view gradient = trial_floats(t, t->batch * t->width);
  const tote_buffer of_vectors = floats_out(t, product.vectors.count);
  const tote_buffer of_values = floats_out(t, product.values.count);
  TIME(t, tote_multiply_jagged_gradient(t->context, &product, &gradient, &of_vectors, &of_values));
}

/* ---- quantize.h */

static void code(bench_trial *t, tote_format format, bool back) {
  int64_t row_bytes = 0;
  format.struct_size = sizeof format;
  format.width = t->width;
  require(tote_format_row_bytes(&format, &row_bytes));
  const tote_view values = trial_floats(t, bag_count(t) * t->width);
  const tote_buffer bytes = trial_output(t, TOTE_BYTE, bag_count(t) * row_bytes);
  if (!back) {
    TIME(t, tote_quantize(t->context, &format, &values, &bytes));
    return;
  }
  require(tote_quantize(t->context, &format, &values, &bytes));
  const tote_view encoded = tote_view_of(bytes);
  const tote_buffer decoded = {(void *)values.data, values.count, values.type};
  TIME(t, tote_dequantize(t->context, &format, &encoded, &decoded));
}

static const tote_format EIGHT_BITS = {.codec = TOTE_CODEC_8BIT};
static const tote_format FOUR_BITS = {.codec = TOTE_CODEC_NBIT, .bits = 4};

static void quantize_8bit(bench_trial *t) { code(t, EIGHT_BITS, false); }
static void dequantize_8bit(bench_trial *t) { code(t, EIGHT_BITS, true); }
static void quantize_4bit(bench_trial *t) { code(t, FOUR_BITS, false); }
static void dequantize_4bit(bench_trial *t) { code(t, FOUR_BITS, true); }

#define CASE(name)                                                                                 \
  { #name, name }

const bench_case bench_cases[] = {CASE(cumsum),
                                  CASE(ranges),
                                  CASE(invert_permutation),
                                  CASE(segment_sums),
                                  CASE(permute_features),
                                  CASE(permute_samples),
                                  CASE(permute_bags),
                                  CASE(select_jagged),
                                  CASE(select_jagged_gradient),
                                  CASE(select_rows),
                                  CASE(select_rows_gradient),
                                  CASE(bucketize_blocks),
                                  CASE(bucketize_cyclic),
                                  CASE(unique_ids),
                                  CASE(remap_ids),
                                  CASE(unary_lookup),
                                  CASE(unary_lookup_gradient),
                                  CASE(reorder_requests),
                                  CASE(combine_inputs),
                                  CASE(calibrate),
                                  CASE(permute_columns),
                                  CASE(recat_uniform),
                                  CASE(recat_mixed),
                                  CASE(regroup),
                                  CASE(merge),
                                  CASE(add),
                                  CASE(jagged_to_dense),
                                  CASE(dense_to_jagged),
                                  CASE(jagged_plus_dense),
                                  CASE(jagged_times_dense),
                                  CASE(multiply_jagged),
                                  CASE(multiply_jagged_gradient),
                                  CASE(quantize_8bit),
                                  CASE(dequantize_8bit),
                                  CASE(quantize_4bit),
                                  CASE(dequantize_4bit)};
const int bench_case_count = COUNT_OF(bench_cases);
