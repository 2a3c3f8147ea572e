/* These tests check rows that a batch names many times, whose gradients are summed in chunks and
 * then combined. */
#include "fixture.h"

/* Shuffled bags of one id, in which row r comes runs[r] times. */
static tote_batch batch_of_runs(const int64_t *runs, int64_t rows) {
  int64_t total = 0, count = 0;
  for (int64_t r = 0; r < rows; r++) total += runs[r];
  double *ids = host_array(total, sizeof *ids);
  for (int64_t r = 0; r < rows; r++) {
    for (int64_t i = 0; i < runs[r]; i++, count++) {
      int64_t other = random_below(count + 1);
      ids[count] = ids[other];
      ids[other] = (double)r;
    }
  }
  return single_id_bags(array_of(TOTE_INT32, ids, total));
}

/* With a gradient of ones, SGD counts each row's ids exactly, so none can be lost or doubled. */
static void check_counts(const int64_t *runs, int64_t rows, int64_t table_rows) {
  model *m = new_model(&(model_shape){.tables = {{table_rows, 1, TOTE_FP32}}});
  fill_weights(m, 0);
  tote_batch batch = batch_of_runs(runs, rows);
  tote_step step = default_step(m);
  step.learning_rate = 1;
  check_backward(m, &batch, constant_array(TOTE_FP32, batch.ids.count, -1), &step);
  for (int64_t r = 0; r < rows; r++) CHECK_EQUAL(m->reference.tables[0].weights[r], runs[r]);
  release_all();
}

CASE(hot_rows, runs_of_every_short_length) {
  int64_t runs[600];
  int64_t rows = sized(COUNT(runs), 140);
  for (int64_t r = 0; r < rows; r++) runs[r] = r;
  check_counts(runs, rows, rows);
}

CASE(hot_rows, runs_at_under_and_over_each_power_of_two) {
  for (int64_t run = 4; run <= sized(65536, 2048); run *= 2) {
    note("runs of about %d", (int)run);
    const int64_t runs[] = {run, run, 1, run - 1, 0, run + 1, 2};
    check_counts(runs, 1, 1);
    check_counts(runs, COUNT(runs), run % 3 == 1 ? COUNT(runs) : 70000);
  }
}

CASE(hot_rows, one_row_a_hundred_thousand_times) {
  int64_t run = sized(100000, 10000);
  check_counts(&run, 1, 1);
  model *m = new_model(&(model_shape){{{1, 5, TOTE_FP32}}, .optimizer = TOTE_ADAGRAD});
  tote_batch batch = batch_of_runs(&run, 1);
  tote_step step = plain_step(m);
  check_every_call(m, &batch, TOTE_FP32, &step);
}

CASE(hot_rows, several_among_cold_ones_with_every_optimizer) {
  const int64_t widths[] = {3, 16, 33, 64, 128, 140, 300, 530};
  for (int o = 0; o < COUNT(OPTIMIZERS); o++) {
    int64_t width = widths[o % COUNT(widths)], runs[60];
    note("%s, width %d", tote_optimizer_name(OPTIMIZERS[o]), (int)width);
    for (int r = 0; r < COUNT(runs); r++) runs[r] = random_below(4);
    for (int r = 0; r < COUNT(runs); r += 20)
      runs[r] = runs[r + 19] = 70 + random_below(sized(200000, 10000) / (width + 16));
    model *m = new_model(&(model_shape){{{COUNT(runs), width, PICK(ROW_TYPES)}},
                                        .pooling = PICK(POOLINGS),
                                        .optimizer = OPTIMIZERS[o]});
    tote_batch batch = batch_of_runs(runs, COUNT(runs));
    if (m->info.pooling != TOTE_POOL_NONE)
      batch.weights = random_array(TOTE_FP32, batch.ids.count, -2, 2);
    tote_step step = busy_step(m);
    tote_view gradient = random_gradient(m, &batch, TOTE_FP32);
    check_backward(m, &batch, gradient, &step);
    check_split_step(m, &batch, gradient, &step);
    release_all();
  }
}

/* The CPU adds up a small table's gradient with no sort, and a GPU holds a wide row whole or in
 * slices. Either way the hot row's terms take another path than those of the rest. */
CASE(hot_rows, one_among_rows_that_are_each_named_a_few_times) {
  const int64_t widths[] = {16, 64, 640};
  for (int i = 0; i < 2 * COUNT(widths); i++) {
    int64_t width = widths[i / 2], runs[200];
    note("width %d", (int)width);
    for (int r = 0; r < COUNT(runs); r++) runs[r] = 3;
    runs[77] = sized(1000000, 100000) / (width + 48);
    model *m = new_model(&(model_shape){{{COUNT(runs), width, TOTE_FP32}},
                                        .optimizer = i % 2 ? TOTE_ROWWISE_ADAGRAD : TOTE_SGD});
    const tote_batch batch = batch_of_runs(runs, COUNT(runs));
    const tote_step step = plain_step(m);
    check_backward(m, &batch, random_gradient(m, &batch, TOTE_FP32), &step);
    release_all();
  }
}

/* On the CPU, a thread that has a table to itself sorts it in one pass if it has few enough rows,
 * and fewer than its ids. The ids of -1 take the last counter. */
CASE(hot_rows, in_tables_around_the_most_rows_that_one_pass_sorts) {
  const int64_t sizes[] = {2047, 2048, 5000, 32767, 32768};
  for (int i = 0; i < sized(COUNT(sizes), 2); i++) {
    for (int64_t more = 0; more < 2; more++) {
      const int64_t rows = sizes[i], samples = rows + more;
      note("%d rows, %d samples", (int)rows, (int)samples);
      if (on_cpu()) use_context(new_context((tote_context_options){.threads = 1}));
      model *m = new_model(&(model_shape){.tables = {{rows, 1, TOTE_FP32}}});
      tote_view ids = random_array(TOTE_INT32, samples, -1, (double)rows - 1);
      for (int64_t p = 0; p < samples; p += 5)
        ((int32_t *)ids.data)[p] = p % 2 ? -1 : (int32_t)rows - 1;
      const tote_batch batch = single_id_bags(ids);
      const tote_step step = plain_step(m);
      check_backward(m, &batch, random_gradient(m, &batch, TOTE_FP32), &step);
      release_all();
    }
  }
}

CASE(hot_rows, in_several_tables_and_through_several_features) {
  model *m = new_model(&(model_shape){{{2, 7, TOTE_FP32}, {1, 16, TOTE_BF16}, {3, 20, TOTE_FP16}},
                                      .features = {2, 0, 1, 2, 0},
                                      .feature_count = 5,
                                      .pooling = TOTE_POOL_MEAN,
                                      .optimizer = TOTE_PARTIAL_ROWWISE_ADAM});
  tote_batch batch = random_batch(
      m, (batch_shape){.samples = sized(2000, 200), .max_length = 12, .missing_ids = true});
  tote_step step = plain_step(m);
  check_every_call(m, &batch, TOTE_FP16, &step);
}

/* A GPU has a kernel for rows of whole vectors, one for other rows, and some for wide rows.
 * All take part here, and some chunks hold keys of several tables. */
CASE(hot_rows, in_narrow_odd_and_wide_tables_side_by_side) {
  for (int o = 0; o < COUNT(OPTIMIZERS); o++) {
    note("%s", tote_optimizer_name(OPTIMIZERS[o]));
    model *m = new_model(&(model_shape){{{2, 16, PICK(ROW_TYPES)},
                                         {40, o % 2 ? 6 : 8, TOTE_FP32},
                                         {3, 260 + o % 3, PICK(ROW_TYPES)},
                                         {50, 128, PICK(ROW_TYPES)},
                                         {9, 131, TOTE_FP32}},
                                        .optimizer = OPTIMIZERS[o]});
    const tote_batch batch =
        random_batch(m, (batch_shape){.samples = sized(900, 30), .max_length = 7});
    const tote_step step = busy_step(m);
    check_every_call(m, &batch, PICK(FLOAT_TYPES), &step);
    release_all();
  }
}
