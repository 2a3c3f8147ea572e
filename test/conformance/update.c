/* These tests check the fused backward step: every optimizer's kernels, and rounding. */
#include <math.h>

#include "fixture.h"

static void check_random_step(model *m, const tote_step *step, int64_t samples) {
  tote_batch batch = random_batch(
      m, (batch_shape){.samples = samples, .min_length = 1, .max_length = 3, .weights = one_in(2)});
  check_backward(m, &batch, random_gradient(m, &batch, PICK(FLOAT_TYPES)), step);
}

static void check_kernels_at(int64_t width) {
  for (int o = 0; o < COUNT(OPTIMIZERS); o++) {
    for (int t = 0; t < COUNT(ROW_TYPES); t++) {
      if (is_small() && (width + o * COUNT(ROW_TYPES) + t) % 7) continue;
      note("%s, width %d, %s", tote_optimizer_name(OPTIMIZERS[o]), (int)width,
           tote_type_name(ROW_TYPES[t]));
      model *m = new_model(&(model_shape){{{4, width, ROW_TYPES[t]}}, .optimizer = OPTIMIZERS[o]});
      tote_step plain = plain_step(m), busy = busy_step(m);
      check_random_step(m, &plain, 2);
      check_random_step(m, &busy, 2);
      release_all();
    }
  }
}

CASE(update, every_kernel_matches_the_reference) {
  for (int64_t width = 1; width; width = next_edge_width(width)) check_kernels_at(width);
}

/* One setting at a time, since a kernel may have a faster path for when the others are off. */
static void check_each_setting(model *m) {
  const tote_step plain = plain_step(m), busy = busy_step(m);
  tote_step steps[] = {plain, plain, plain, plain, plain, plain};
  steps[0].weight_decay = steps[1].weight_decay = busy.weight_decay;
  const tote_optimizer o = m->info.optimizer;
  if (o != TOTE_LAMB && o != TOTE_PARTIAL_ROWWISE_LAMB && o != TOTE_LARS)
    steps[1].decay = TOTE_DECAY_L2;
  steps[2].rounding = TOTE_ROUND_STOCHASTIC;
  steps[3].max_gradient = busy.max_gradient;
  steps[4].max_norm = busy.max_norm;
  steps[5].gradient_factors = ARRAY(TOTE_FP32, -0.375);
  for (int i = 0; i < COUNT(steps); i++) check_random_step(m, &steps[i], 6);
}

CASE(update, each_setting_works_alone) {
  const int64_t widths[] = {5, 100, TOTE_EACH_FIXED_WIDTH(LIST_ITEM)};
  for (int o = 0; o < COUNT(OPTIMIZERS); o++) {
    for (int t = 0; t < COUNT(ROW_TYPES); t++) {
      for (int w = 0; w < sized(COUNT(widths), 2); w++) {
        note("%s, width %d, %s", tote_optimizer_name(OPTIMIZERS[o]), (int)widths[w],
             tote_type_name(ROW_TYPES[t]));
        check_each_setting(
            new_model(&(model_shape){{{8, widths[w], ROW_TYPES[t]}}, .optimizer = OPTIMIZERS[o]}));
        release_all();
      }
    }
  }
}

/* A GPU updates such rows in slices, whole or through memory, as the optimizer and settings allow.
 */
CASE(update, each_setting_works_alone_on_wide_rows) {
  const int64_t widths[] = {260, 512, 516, 1024, 1028};
  for (int o = 0; o < COUNT(OPTIMIZERS); o++) {
    for (int i = 0; i < sized(COUNT(widths) * COUNT(ROW_TYPES), 1); i++) {
      const int64_t width = widths[(o + i) % COUNT(widths)];
      const tote_type type = ROW_TYPES[(o + i) % COUNT(ROW_TYPES)];
      note("%s, width %d, %s", tote_optimizer_name(OPTIMIZERS[o]), (int)width,
           tote_type_name(type));
      check_each_setting(new_model(&(model_shape){{{8, width, type}}, .optimizer = OPTIMIZERS[o]}));
      release_all();
    }
  }
}

CASE(update, the_first_steps_from_zero_state_with_the_defaults) {
  for (int o = 0; o < COUNT(OPTIMIZERS); o++) {
    note("%s", tote_optimizer_name(OPTIMIZERS[o]));
    model *m = new_model(
        &(model_shape){{{6, 20, TOTE_FP32}}, .optimizer = OPTIMIZERS[o], .untrained = true});
    tote_step step = default_step(m);
    for (int i = 0; i < 4; i++) check_random_step(m, &step, 3);
    m->reference.updates = INT64_C(5000000000);
    store_model(m);
    check_random_step(m, &step, 3);
  }
}

/* Anchors the reference too. The row is (3, 4), its gradient (6, -8), and the rate 0.5. */
CASE(update, one_step_by_hand) {
  const double rms = sqrt(50); /* of the gradient */
  const struct {
    tote_optimizer optimizer;
    double moves[2];
  } steps[] = {{TOTE_SGD, {3, -4}},
               {TOTE_ADAGRAD, {0.5, -0.5}},
               {TOTE_ROWWISE_ADAGRAD, {3 / rms, -4 / rms}},
               {TOTE_ADAM, {0.5, -0.5}},
               {TOTE_PARTIAL_ROWWISE_ADAM, {3 / rms, -4 / rms}},
               {TOTE_LAMB, {2.5 / sqrt(2), -2.5 / sqrt(2)}},
               {TOTE_PARTIAL_ROWWISE_LAMB, {1.5, -2}},
               {TOTE_LARS, {0.0015, -0.002}},
               {TOTE_MOMENTUM_SGD, {3, -4}},
               {TOTE_AMSGRAD, {0.5, -0.5}},
               {TOTE_COUNTER_ADAGRAD, {3 / rms, -4 / rms}},
               {TOTE_COWCLIP_ADAGRAD, {1.5 / rms, -2 / rms}}};
  for (int i = 0; i < COUNT(steps); i++) {
    note("%s", tote_optimizer_name(steps[i].optimizer));
    model *m = new_model(
        &(model_shape){{{1, 2, TOTE_FP32}}, .optimizer = steps[i].optimizer, .untrained = true});
    double *row = m->reference.tables[0].weights;
    row[0] = 3, row[1] = 4;
    store_model(m);
    tote_step step = default_step(m);
    step.learning_rate = 0.5F;
    tote_batch batch = single_id_bags(ARRAY(TOTE_INT64, 0, 0));
    check_backward(m, &batch, ARRAY(TOTE_FP32, 1, -2, 5, -6), &step);
    for (int d = 0; d < 2; d++) CHECK_NEAR(3 + d - row[d], steps[i].moves[d], 1e-5);
  }
}

CASE(update, repeats_are_summed_in_fp32) {
  for (int t = 0; t < COUNT(ROW_TYPES); t++) {
    model *m = new_model(&(model_shape){.tables = {{2, 8, ROW_TYPES[t]}}});
    fill_weights(m, 0);
    tote_step step = default_step(m);
    step.learning_rate = 0x1p-12F;
    tote_batch batch = single_id_bags(constant_array(TOTE_INT64, 4096, 1));
    check_backward(m, &batch, constant_array(ROW_TYPES[t], 4096 * 8, 1), &step);
    for (int d = 0; d < 8; d++) CHECK_EQUAL(m->reference.tables[0].weights[8 + d], -1);
  }
}

CASE(update, a_shared_table_gets_one_update_for_each_row) {
  model *m = new_model(&(model_shape){.tables = {{2, 1, TOTE_FP32}, {2, 1, TOTE_FP32}},
                                      .features = {0, 1, 0},
                                      .feature_count = 3,
                                      .optimizer = TOTE_ADAGRAD,
                                      .untrained = true});
  tote_step step = default_step(m);
  tote_batch batch = single_id_bags(ARRAY(TOTE_INT64, 1, 1, 1));
  check_backward(m, &batch, ARRAY(TOTE_FP32, 3, 5, 4), &step);
  CHECK_EQUAL(m->reference.tables[0].state[0][1], 49); /* two updates would leave 25 */
}

CASE(update, zero_rows_and_zero_gradients_stay_finite) {
  for (int o = 0; o < COUNT(OPTIMIZERS); o++) {
    for (int mix = 0; mix < 8; mix++) {
      bool zero_row = mix & 1, zero_gradient = mix & 2, busy = mix & 4;
      note("%s, mix %d", tote_optimizer_name(OPTIMIZERS[o]), mix);
      model *m = new_model(&(model_shape){
          {{1, 7, TOTE_FP32}, {1, 32, TOTE_FP32}}, .optimizer = OPTIMIZERS[o], .untrained = true});
      if (zero_row) fill_weights(m, 0);
      tote_step step = busy ? busy_step(m) : default_step(m);
      tote_batch batch = single_id_bags(ARRAY(TOTE_INT64, 0, 0));
      check_backward(m, &batch, constant_array(TOTE_FP32, 39, !zero_gradient), &step);
      double weight = m->reference.tables[0].weights[0];
      CHECK(isfinite(weight));
      /* With a trust ratio of 1, each optimizer's first step on a gradient of ones is the rate. */
      const bool stays =
          zero_gradient || OPTIMIZERS[o] == TOTE_COWCLIP_ADAGRAD; /* It clips them. */
      if (zero_row && !busy) CHECK_NEAR(weight, stays ? 0 : -0.01, 1e-6);
      release_all();
    }
  }
}

CASE(update, forward_calls_do_not_count_as_steps) {
  model *models[2];
  for (int i = 0; i < 2; i++) {
    reseed(0);
    model *m = models[i] =
        new_model(&(model_shape){{{6, 12, TOTE_FP16}}, .optimizer = TOTE_ADAM, .untrained = true});
    tote_step step = busy_step(m);
    tote_batch batch = single_id_bags(ARRAY(TOTE_INT64, 0, 5));
    inputs in = upload_inputs(&batch, (tote_view){0}, NULL);
    tote_buffer output = device_buffer(TOTE_FP32, 24);
    check_random_step(m, &step, 4);
    for (int n = 0; n < 10 * i; n++)
      OK(tote_embedding_forward(context(), m->embedding, &m->tables, &in.batch, &output));
    check_random_step(m, &step, 4);
  }
  CHECK(same_bits(download(models[0]->tables.weights), download(models[1]->tables.weights)));
}

/* SGD on every row of a new FP16 table that is all `start`; returns its mean. */
static double mean_after_steps(double start, float change, int64_t steps, tote_rounding rounding) {
  int64_t rows = sized(50, 5), count = rows * 400;
  model *m = new_model(&(model_shape){.tables = {{rows, 400, TOTE_FP16}}});
  fill_weights(m, start);
  double *ids = host_array(rows, sizeof *ids);
  for (int64_t r = 0; r < rows; r++) ids[r] = (double)r;
  tote_batch batch = batch_of(array_of(TOTE_INT32, ids, rows), ARRAY(TOTE_INT32, 0, (double)rows));
  tote_step step = default_step(m);
  step.learning_rate = change;
  step.rounding = rounding;
  inputs in = upload_inputs(&batch, constant_array(TOTE_FP32, 400, 1), &step);
  for (int64_t i = 0; i < steps; i++)
    OK(tote_embedding_backward(context(), m->embedding, &m->tables, &in.batch, &in.gradient,
                               in.step));
  tote_view weights = download((tote_buffer){m->tables.weights.data, count, TOTE_FP16});
  double sum = 0;
  for (int64_t i = 0; i < count; i++) sum += element(weights, i);
  return sum / (double)count;
}

CASE(update, stochastic_rounding_keeps_steps_that_nearest_loses) {
  int64_t steps = sized(10000, 500);
  CHECK_EQUAL(mean_after_steps(1, 0.1F / (float)steps, 10, TOTE_ROUND_NEAREST), 1);
  CHECK_NEAR(mean_after_steps(1, 0.1F / (float)steps, steps, TOTE_ROUND_STOCHASTIC), 0.9, 0.0005);
}

CASE(update, stochastic_rounding_is_unbiased_among_subnormals) {
  int64_t steps = sized(10000, 500);
  CHECK_NEAR(mean_after_steps(3e-5, 1e-5F / (float)steps, steps, TOTE_ROUND_STOCHASTIC), 2e-5,
             2e-7);
}

enum { COINS = 512 };

/* Moves two rows of two tables to halfway between two values, so that each weight is a coin. */
static model *toss_coins(tote_type type, uint64_t seed, int64_t updates) {
  model *m = new_model(&(model_shape){.tables = {{2, COINS, type}, {2, COINS, type}}});
  m->reference.updates = updates;
  fill_weights(m, 1.5);
  tote_step step = default_step(m);
  step.learning_rate = (float)reference_spacing(type, 1.5) / 2;
  step.rounding = TOTE_ROUND_STOCHASTIC;
  step.seed = seed;
  tote_batch batch = single_id_bags(ARRAY(TOTE_INT64, 0, 1, 0, 1));
  check_backward(m, &batch, constant_array(TOTE_FP32, 4 * COINS, 1), &step);
  return m;
}

static int agreements(const double *a, const double *b) {
  int count = 0;
  for (int i = 0; i < COINS; i++) count += a[i] == b[i];
  return count;
}

CASE(update, stochastic_rounding_is_keyed_by_seed_count_table_row_and_column) {
  for (tote_type type = TOTE_FP16; type <= TOTE_BF16; type++) {
    const reference_table *tables = toss_coins(type, 1, 0)->reference.tables;
    const double *row = tables[0].weights;
    CHECK_EQUAL(agreements(row, toss_coins(type, 1, 0)->reference.tables[0].weights), COINS);
    const double *others[] = {
        toss_coins(type, 2, 0)->reference.tables[0].weights,
        toss_coins(type, 1 + (UINT64_C(1) << 32), 0)->reference.tables[0].weights,
        toss_coins(type, 1, 1)->reference.tables[0].weights,
        tables[1].weights,
        row + COINS,
        row + 1,
        row + 2,
        row + 16};
    for (int i = 0; i < COUNT(others); i++) {
      note("%s, comparison %d", tote_type_name(type), i);
      CHECK_NEAR(agreements(row, others[i]), COINS / 2.0, 60); /* five standard deviations */
    }
  }
}

CASE(update, stochastic_rounding_leaves_exact_and_non_finite_values_alone) {
  const double values[] = {0, 1, -1.5, 0x1p-24, 57344, INFINITY, -INFINITY, NAN};
  for (tote_type type = TOTE_FP16; type <= TOTE_BF16; type++) {
    model *m = new_model(&(model_shape){.tables = {{1, COINS, type}}});
    double *row = m->reference.tables[0].weights;
    for (int d = 0; d < COINS; d++) row[d] = values[d % COUNT(values)];
    store_model(m);
    tote_step step = default_step(m);
    step.rounding = TOTE_ROUND_STOCHASTIC;
    tote_batch batch = single_id_bags(ARRAY(TOTE_INT64, 0));
    check_backward(m, &batch, constant_array(TOTE_FP32, COINS, 0), &step);
    for (int d = 0; d < COINS; d++)
      if (!isnan(values[d % COUNT(values)])) CHECK_EQUAL(row[d], values[d % COUNT(values)]);
  }
}
