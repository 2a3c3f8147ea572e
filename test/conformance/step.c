/* These tests check the settings that steer a fused or split step: loss scales, skipping, factors
 * and frozen tables. */
#include <math.h>

#include "fixture.h"

static model *three_tables(tote_optimizer optimizer) {
  return new_model(&(model_shape){{{5, 32, TOTE_FP32}, {7, 3, TOTE_FP16}, {4, 21, TOTE_BF16}},
                                  .features = {2, 0, 1, 0},
                                  .feature_count = 4,
                                  .optimizer = optimizer});
}

static tote_batch full_bags(const model *m) {
  return random_batch(
      m, (batch_shape){.samples = 3, .min_length = 1, .max_length = 3, .weights = true});
}

/* Returns the number of steps taken, of the two. */
static int64_t fused_and_split(model *m, const tote_batch *batch, tote_view gradient,
                               const tote_step *step) {
  int64_t before = m->reference.updates;
  check_backward(m, batch, gradient, step);
  check_split_step(m, batch, gradient, step);
  return m->reference.updates - before;
}

CASE(step, the_loss_scale_is_divided_out_and_widens_the_clamp) {
  for (int o = 0; o < COUNT(OPTIMIZERS); o++) {
    note("%s", tote_optimizer_name(OPTIMIZERS[o]));
    model *m = three_tables(OPTIMIZERS[o]);
    tote_batch batch = full_bags(m);
    tote_view gradient =
        random_array(TOTE_FP16, reference_output_count(&m->reference, &batch), -1000, 1000);
    tote_step steps[] = {plain_step(m), busy_step(m), busy_step(m)};
    steps[0].loss_scale = steps[1].loss_scale = 1000;
    steps[2].device_loss_scale = ARRAY(TOTE_FP32, 1000);
    for (int i = 0; i < COUNT(steps); i++) {
      check_weight_gradient(m, &batch, gradient, &steps[i], (tote_view){0});
      check_dense_gradient(m, &batch, gradient, &steps[i]);
      CHECK_EQUAL(fused_and_split(m, &batch, gradient, &steps[i]), 2);
    }
    release_all();
  }
}

CASE(step, one_non_finite_gradient_skips_a_scaled_step) {
  const double poisons[] = {INFINITY, -INFINITY, NAN};
  for (int t = 0; t < COUNT(FLOAT_TYPES); t++) {
    for (int mix = 0; mix < 12; mix++) {
      note("%s, mix %d", tote_type_name(FLOAT_TYPES[t]), mix);
      model *m = three_tables(PICK(OPTIMIZERS));
      tote_batch batch = full_bags(m);
      tote_view clean = random_gradient(m, &batch, FLOAT_TYPES[t]);
      tote_step step = mix & 1 ? busy_step(m) : plain_step(m);
      if (mix & 2)
        step.device_loss_scale = ARRAY(TOTE_FP32, 2);
      else
        step.loss_scale = 2;
      const int64_t places[] = {0, random_below(clean.count), clean.count - 1};
      tote_view poisoned = with_element(clean, places[(mix + t) % 3], poisons[mix / 4]);
      CHECK_EQUAL(fused_and_split(m, &batch, poisoned, &step), 0);
      CHECK_EQUAL(fused_and_split(m, &batch, clean, &step), 2);
      release_all();
    }
  }
}

CASE(step, the_overflow_of_a_failed_step_does_not_skip_the_next) {
  model *m = new_model(&(model_shape){.tables = {{3, 2, TOTE_FP32}}});
  tote_step step = plain_step(m);
  step.loss_scale = 2;
  const tote_batch bad = single_id_bags(ARRAY(TOTE_INT64, 3));
  const tote_batch good = single_id_bags(ARRAY(TOTE_INT64, 2));
  inputs in = upload_inputs(&bad, ARRAY(TOTE_FP32, NAN, 1), &step);
  FAILS(tote_embedding_backward(context(), m->embedding, &m->tables, &in.batch, &in.gradient,
                                in.step),
        TOTE_INVALID_DATA, "ids[0]");
  CHECK_EQUAL(fused_and_split(m, &good, ARRAY(TOTE_FP32, 1, 1), &step), 2);
}

CASE(step, an_overflow_is_found_anywhere_in_a_long_gradient) {
  model *m = new_model(&(model_shape){.tables = {{2, 1024, TOTE_FP32}}});
  tote_step step = plain_step(m);
  step.loss_scale = 2;
  const tote_batch batch = single_id_bags(constant_array(TOTE_INT64, 37, 1));
  for (int i = 0; i < sized(60, 6); i++) {
    const tote_view clean = random_gradient(m, &batch, FLOAT_TYPES[i % COUNT(FLOAT_TYPES)]);
    const tote_view poisoned = with_element(clean, random_below(clean.count), INFINITY);
    CHECK_EQUAL(fused_and_split(m, &batch, poisoned, &step), 0);
  }
}

CASE(step, an_overflow_is_found_in_a_last_part_of_a_vector) {
  model *m = new_model(&(model_shape){.tables = {{1, 67, TOTE_FP32}}});
  tote_step step = plain_step(m);
  step.loss_scale = 2;
  tote_batch batch = single_id_bags(ARRAY(TOTE_INT64, 0));
  tote_view poisoned = with_element(constant_array(TOTE_FP32, 67, 1), 66, INFINITY);
  CHECK_EQUAL(fused_and_split(m, &batch, poisoned, &step), 0);
}

CASE(step, without_a_loss_scale_the_clamp_takes_infinity_and_keeps_nan) {
  model *m = new_model(&(model_shape){.tables = {{1, 3, TOTE_FP32}}});
  fill_weights(m, 0);
  tote_step step = default_step(m);
  step.learning_rate = 1;
  step.max_gradient = 2;
  tote_batch batch = single_id_bags(ARRAY(TOTE_INT64, 0));
  check_backward(m, &batch, ARRAY(TOTE_FP32, INFINITY, -INFINITY, NAN), &step);
  const double *row = m->reference.tables[0].weights;
  CHECK(row[0] == -2 && row[1] == 2 && isnan(row[2]));
}

CASE(step, the_skip_flag_is_obeyed) {
  model *m = three_tables(TOTE_ADAM);
  tote_batch batch = full_bags(m),
             empty = batch_of(array_of(TOTE_INT64, NULL, 0), ARRAY(TOTE_INT64, 0));
  tote_step step = plain_step(m);
  const int flags[] = {1, 0, 256, -1};
  for (int i = 0; i < COUNT(flags); i++) {
    step.skip = ARRAY(TOTE_INT32, flags[i]);
    int64_t taken = flags[i] ? 0 : 2;
    CHECK_EQUAL(fused_and_split(m, &batch, random_gradient(m, &batch, TOTE_FP32), &step), taken);
    CHECK_EQUAL(fused_and_split(m, &empty, (tote_view){0}, &step), taken);
  }
}

CASE(step, the_device_learning_rate_and_table_factors_multiply) {
  for (int o = 0; o < COUNT(OPTIMIZERS); o++) {
    note("%s", tote_optimizer_name(OPTIMIZERS[o]));
    model *m = three_tables(OPTIMIZERS[o]);
    tote_batch batch = full_bags(m);
    tote_step steps[] = {busy_step(m), busy_step(m), busy_step(m)};
    steps[0].table_factors = steps[1].table_factors = ARRAY(TOTE_FP32, 2, 0, 0.25);
    steps[1].device_learning_rate = steps[2].device_learning_rate = ARRAY(TOTE_FP32, 0.3);
    for (int i = 0; i < COUNT(steps); i++)
      fused_and_split(m, &batch, random_gradient(m, &batch, TOTE_FP32), &steps[i]);
    release_all();
  }
}

static void check_bad_setting(model *m, const tote_step *step, const char *name) {
  tote_batch batch = full_bags(m);
  tote_view gradient = random_gradient(m, &batch, TOTE_FP32);
  inputs in = upload_inputs(&batch, gradient, step);
  tote_sparse sparse = new_sparse(m, batch.ids.count);
  accumulate(m, &batch, gradient, NULL, &sparse);
  FAILS(tote_embedding_backward(context(), m->embedding, &m->tables, &in.batch, &in.gradient,
                                in.step),
        TOTE_INVALID_DATA, name);
  FAILS(tote_embedding_apply(context(), m->embedding, &m->tables, &sparse, in.step),
        TOTE_INVALID_DATA, name);
  check_unchanged(m);
}

CASE(step, a_bad_setting_on_the_device_is_named_and_changes_nothing) {
  const double values[] = {-1, NAN, INFINITY};
  model *m = three_tables(TOTE_ADAM);
  for (int i = 0; i < COUNT(values); i++) {
    note("%g", values[i]);
    tote_step rate = plain_step(m), scale = rate, factor = rate;
    rate.device_learning_rate = scale.device_loss_scale = ARRAY(TOTE_FP32, values[i]);
    factor.table_factors = ARRAY(TOTE_FP32, 1, 1, values[i]);
    check_bad_setting(m, &rate, "device_learning_rate");
    check_bad_setting(m, &scale, "device_loss_scale");
    check_bad_setting(m, &factor, "table_factors[2]");
  }
  tote_step step = plain_step(m);
  step.device_loss_scale = ARRAY(TOTE_FP32, 0);
  check_bad_setting(m, &step, "device_loss_scale");
}

CASE(step, a_frozen_table_keeps_its_bits) {
  for (int frozen = 0; frozen < 8; frozen++) {
    note("frozen mask %d", frozen);
    model *m = three_tables(OPTIMIZERS[frozen % COUNT(OPTIMIZERS)]);
    tote_batch batch = full_bags(m);
    tote_step step = busy_step(m);
    step.frozen = ARRAY(TOTE_BYTE, frozen & 1, frozen & 2, frozen & 4);
    check_every_call(m, &batch, TOTE_FP32, &step);

    /* A list made before the freeze. */
    tote_sparse sparse = new_sparse(m, batch.ids.count);
    accumulate(m, &batch, random_gradient(m, &batch, TOTE_FP32), NULL, &sparse);
    check_apply(m, &sparse, &step);
    release_all();
  }
}

CASE(step, two_forwards_may_come_before_their_backwards) {
  model *m = three_tables(TOTE_ROWWISE_ADAGRAD);
  tote_batch batches[] = {full_bags(m), full_bags(m)};
  tote_step step = plain_step(m);
  step.frozen = ARRAY(TOTE_BYTE, 0, 1, 0);
  for (int i = 0; i < 2; i++) check_forward(m, &batches[i], TOTE_FP32);
  for (int i = 0; i < 2; i++)
    check_backward(m, &batches[i], random_gradient(m, &batches[i], TOTE_FP32), &step);
}
