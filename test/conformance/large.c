/* These tests check sizes and ids past 32 bits. On the CPU the tables are mappings that are barely
 * touched. */
#include <math.h>

#include "fixture.h"

static void check_all(tote_buffer device, double expected) {
  tote_view values = download(device);
  for (int64_t i = 0; i < values.count; i++) CHECK_NEAR(element(values, i), expected, 1e-6);
}

/* Trains the last row of a large table and the first of a small one that lies after it. */
static void check_last_row(table_shape large, tote_optimizer optimizer, bool with_dense) {
  int64_t width = large.width, last = large.rows - 1;
  model *m = new_plan(&(model_shape){{large, {2, width, large.type}}, .optimizer = optimizer});
  tote_tables *tables = &m->tables;
  tables->weights = large_buffer(TOTE_BYTE, m->info.weight_bytes, false);
  tables->state[0] = large_buffer(TOTE_FP32, m->info.state_count[0], false);
  tables->updates = upload_writable(ARRAY(TOTE_INT64, 0));

  /* Row `twin` has the last row's low 32 bits, and must be kept apart from it. */
  int64_t twin = last > UINT32_MAX ? last & UINT32_MAX : 5;
  tote_batch batch = batch_of(ARRAY(TOTE_INT64, (double)last, (double)twin, (double)last, 0, 0),
                              ARRAY(TOTE_INT64, 0, 3, 5));
  tote_step step = default_step(m);
  step.learning_rate = 0.25F;
  inputs in = upload_inputs(&batch, constant_array(TOTE_FP32, 2 * width, -1), &step);
  tote_context *on = context();
  OK(tote_embedding_backward(on, m->embedding, tables, &in.batch, &in.gradient, in.step));
  bool sgd = optimizer == TOTE_SGD;
  double twice = sgd ? 0.5 : 0.25, once = 0.25; /* Adagrad's first step is the rate */
  tote_buffer last_row =
      part_of(tables->weights, last * m->layout[0].row_stride, large.type, width);
  check_all(last_row, twice);
  if (!sgd) check_all(part_of(tables->state[0], 4 * last * width, TOTE_FP32, width), 4);

  tote_buffer output = device_buffer(TOTE_FP32, 2 * width);
  OK(tote_embedding_forward(on, m->embedding, tables, &in.batch, &output));
  check_all(part_of(output, 0, TOTE_FP32, width), 2 * twice + once);
  check_all(part_of(output, 4 * width, TOTE_FP32, width), 2 * twice);

  tote_sparse sparse = new_sparse(m, 3);
  OK(tote_embedding_gradient(on, m->embedding, &in.batch, &in.gradient, NULL, &sparse));
  CHECK(same_bits(download(sparse.rows),
                  ARRAY(TOTE_INT64, (double)twin, (double)last, (double)large.rows)));
  OK(tote_embedding_apply(on, m->embedding, tables, &sparse, in.step));
  check_all(last_row, twice + (sgd ? 0.5 : 0.25 / sqrt(2)));

  tote_buffer of_weights = device_buffer(TOTE_FP32, 5);
  in.batch.weights = upload(constant_array(TOTE_FP32, 5, 1));
  OK(tote_embedding_weight_gradient(on, m->embedding, tables, &in.batch, &in.gradient, NULL, NULL,
                                    &of_weights));
  CHECK_NEAR(element(download(of_weights), 0) / (double)width, -element(download(last_row), 0),
             1e-5);

  if (!with_dense) return;
  tote_buffer dense = large_buffer(TOTE_FP32, m->info.dense_count, false);
  OK(tote_embedding_dense_gradient(on, m->embedding, &in.batch, &in.gradient, NULL, &dense));
  check_all(part_of(dense, 4 * last * width, TOTE_FP32, 2 * width), -2);
}

CASE(large, a_table_and_its_state_past_2_to_the_31_elements) {
  check_last_row((table_shape){(INT64_C(1) << 24) + 9, 128, TOTE_FP32}, TOTE_ADAGRAD, true);
}

CASE(large, ids_past_2_to_the_31) {
  check_last_row((table_shape){(INT64_C(1) << 31) + 9, 1, TOTE_FP16}, TOTE_SGD, true);
}

CASE(large, ids_past_2_to_the_32) {
  check_last_row((table_shape){(INT64_C(1) << 32) + 9, 1, TOTE_BF16}, TOTE_SGD, on_cpu());
}

/* It needs no table, so even the emulator gets to sort 64-bit keys. */
CASE(large, a_sparse_gradient_of_ids_past_2_to_the_32) {
  const double high = 0x1p32;
  model *m = new_plan(&(model_shape){.tables = {{(INT64_C(1) << 33) + 9, 1, TOTE_FP32}}});
  tote_batch batch =
      batch_of(ARRAY(TOTE_INT64, high + 7, 7, 2 * high, -1, high + 7), ARRAY(TOTE_INT64, 0, 2, 5));
  tote_step step = default_step(m);
  inputs in = upload_inputs(&batch, ARRAY(TOTE_FP32, 1, 10), &step);
  tote_sparse sparse = new_sparse(m, 3);
  OK(tote_embedding_gradient(context(), m->embedding, &in.batch, &in.gradient, NULL, &sparse));
  CHECK(same_bits(download(sparse.rows), ARRAY(TOTE_INT64, 7, high + 7, 2 * high)));
  CHECK(same_bits(download(sparse.values), ARRAY(TOTE_FP32, 1, 11, 10)));
}

CASE(large, an_output_and_a_gradient_past_2_to_the_31_bytes) {
  int64_t width = 4096, bags = (INT64_C(1) << 17) + 3;
  tote_buffer output = large_buffer(TOTE_FP32, bags * width, true);
  model *m = new_model(&(model_shape){.tables = {{2, width, TOTE_FP32}}});
  fill_weights(m, 3);
  tote_batch host = batch_of(ARRAY(TOTE_INT32, 1, 1),
                             with_element(constant_array(TOTE_INT32, bags + 1, 0), bags, 2));
  tote_batch batch = upload_batch(&host);
  OK(tote_embedding_forward(context(), m->embedding, &m->tables, &batch, &output));
  check_all(part_of(output, 0, TOTE_FP32, 4 * width), 0);
  check_all(part_of(output, 4 * (bags - 1) * width, TOTE_FP32, width), 6);

  tote_step step = default_step(m);
  step.learning_rate = 1;
  tote_view gradient = tote_view_of(output);
  OK(tote_embedding_backward(context(), m->embedding, &m->tables, &batch, &gradient, &step));
  check_all(part_of(m->tables.weights, m->layout[0].row_stride, TOTE_FP32, width), 3 - 12);
}
