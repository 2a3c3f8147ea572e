/* This file builds the valid arguments that the API tests start from, and makes calls with
 * them. */
#include "api.h"

#include <string.h>

#include "runner.h"

int list_targets(target targets[MAX_TARGETS]) {
  targets[0] = (target){"cpu", TOTE_BACKEND_CPU, TOTE_ISA_AUTO};
  return 1;
}

void *copy_of(const void *object, size_t size) { return memcpy(host_array(1, size), object, size); }

static tote_buffer *new_buffer(int64_t count) {
  tote_buffer buffer = device_buffer(TOTE_FP32, count);
  return COPY_OF(&buffer);
}

static tote_sparse *new_sparse_grad(const model *m, int64_t capacity) {
  tote_sparse sparse = new_sparse(m, capacity);
  return COPY_OF(&sparse);
}

arguments arguments_for(const model_shape *shape, batch_shape bags) {
  model *m = new_model(shape);
  bags.weights = bags.divisors = true;
  tote_batch batch = random_batch(m, bags);
  tote_step step = plain_step(m);
  step.table_factors = constant_array(TOTE_FP32, m->info.table_count, 1);
  step.frozen = constant_array(TOTE_BYTE, m->info.table_count, 0);
  step.device_learning_rate = step.device_loss_scale = ARRAY(TOTE_FP32, 0.5);
  step.skip = ARRAY(TOTE_INT32, 0);
  inputs in = upload_inputs(&batch, random_gradient(m, &batch, TOTE_FP32), &step);
  tote_view wanted = constant_array(TOTE_BYTE, m->info.feature_count, 1);
  int64_t rows = batch.ids.count < m->info.total_rows ? batch.ids.count : m->info.total_rows;
  arguments a = {.model = m,
                 .context = context(),
                 .embedding = m->embedding,
                 .tables = COPY_OF(&m->tables),
                 .batch = COPY_OF(&in.batch),
                 .step = COPY_OF(in.step),
                 .sparse = new_sparse_grad(m, 3 * rows),
                 .to = new_sparse_grad(m, 3 * rows),
                 .gradient = COPY_OF(&in.gradient),
                 .wanted = COPY_OF(&wanted),
                 .output = new_buffer(in.gradient.count),
                 .dense = new_buffer(m->info.dense_count),
                 .result = new_buffer(batch.ids.count)};
  a.from = COPY_OF(a.sparse);
  OK(invoke(GRADIENT, &a));
  return a;
}

arguments usual_arguments(void) {
  return arguments_for(&(model_shape){{{10, 4, TOTE_FP32}, {7, 6, TOTE_FP16}},
                                      .features = {0, 1, 0},
                                      .feature_count = 3,
                                      .pooling = TOTE_POOL_MEAN,
                                      .optimizer = TOTE_ADAM},
                       (batch_shape){.samples = 4, .min_length = 2, .max_length = 2});
}

tote_status invoke(call which, const arguments *a) {
  tote_context *on = a->context;
  const tote_embedding *e = a->embedding;
  switch (which) {
  case FORWARD: return tote_embedding_forward(on, e, a->tables, a->batch, a->output);
  case BACKWARD: return tote_embedding_backward(on, e, a->tables, a->batch, a->gradient, a->step);
  case GRADIENT: return tote_embedding_gradient(on, e, a->batch, a->gradient, a->step, a->sparse);
  case COALESCE: return tote_embedding_coalesce(on, e, a->from, a->to);
  case APPLY: return tote_embedding_apply(on, e, a->tables, a->sparse, a->step);
  case DENSE_GRADIENT:
    return tote_embedding_dense_gradient(on, e, a->batch, a->gradient, a->step, a->dense);
  case WEIGHT_GRADIENT:
    return tote_embedding_weight_gradient(on, e, a->tables, a->batch, a->gradient, a->step,
                                          a->wanted, a->result);
  default: return tote_tables_randomize(on, e, a->tables, TOTE_ALL_TABLES, 1, -1, 1);
  }
}

void check_refused(unsigned calls, const arguments *a, const char *name, const char *detail) {
  for (call which = 0; which < CALL_COUNT; which++) {
    if (!(calls & IN(which))) continue;
    note("call %d, expecting \"%s\" and \"%s\"", which, name, detail ? detail : "");
    REFUSED(invoke(which, a), name, detail);
  }
  check_unchanged(a->model);
}
