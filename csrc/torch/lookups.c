/* This file has the kernels that work on tables. The functions of the same names in
 * tote/torch/_ops.py describe them. Each runs on the device of its ids. */
#include <stdio.h>

#include "bindings.h"
#include "held.h"
#include "settings.h"
#include "torch_kernels.h"

enum { SCALE_AND_BIAS = 8 }; /* the bytes that follow each row of an output of bytes */

static tote_view integers(call *c, tensor *t) {
  REQUIRE(c, t->dtype == torch.int64 || t->dtype == torch.int32,
          "%s is %s; convert it to int32 or int64", t->name, dtype_name(t->dtype));
  return view(c, t);
}

/* Returns the batch of these ids and offsets, and moves the call to their device. */
static tote_batch batch_of(call *c, tensor *ids, tensor *offsets, tensor *weights, ints batch_sizes,
                           tensor *divisors) {
  c->device = ids->device;
  return (tote_batch){.struct_size = sizeof(tote_batch),
                      .ids = integers(c, ids),
                      .offsets = integers(c, offsets),
                      .weights = view(c, weights),
                      .divisors = view(c, divisors),
                      .batch_sizes = batch_sizes.at,
                      .batch_size_count = batch_sizes.count};
}

#define BATCH_OF(c, a) batch_of(c, (a).ids, (a).offsets, (a).weights, (a).batch_sizes, (a).divisors)

static tensor *new_output(call *c, const binding *bound, const tote_batch *batch, int32_t dtype) {
  const int type = type_of(dtype);
  REQUIRE(c, type == TOTE_FP32 || type == TOTE_FP16 || type == TOTE_BF16 || dtype == torch.uint8,
          "dtype is %s; use float32, float16 or bfloat16", dtype_name(dtype));
  const tote_embedding_info *info = bound->info;
  const int64_t extra = type == TOTE_BYTE ? SCALE_AND_BIAS : 0, features = info->feature_count;
  const int64_t bags = batch->offsets.count ? batch->offsets.count - 1 : 0;
  if (info->pooling == TOTE_POOL_NONE)
    return pooled_empty(c, dtype, INTS(batch->ids.count, info->max_width + extra));
  if (!features) return empty(c, dtype, INTS(0, 0));
  if (!batch->batch_sizes)
    return pooled_empty(c, dtype, INTS(bags / features, info->total_width + extra * features));
  int64_t count = 0;
  check(c, tote_embedding_output_count(bound->embedding, batch, &count));
  return pooled_empty(c, dtype, INTS(count + extra * bags));
}

static tensor *look_up(call *c, text json, tensors tables, const tote_batch *batch, int64_t dtype) {
  const binding *bound = bind_tables(c, json, tables);
  tensor *output = new_output(c, bound, batch, (int32_t)dtype);
  check(c, tote_embedding_forward(context(c), bound->embedding, &bound->tables, batch,
                                  BUFFER(c, output)));
  return output;
}

tensor *op_lookup(call *c, lookup_args a) {
  const tote_batch batch = BATCH_OF(c, a);
  return look_up(c, a.plan, a.tables, &batch, a.dtype);
}

tensor *op_held_lookup(call *c, held_lookup_args a) {
  const tote_batch batch = BATCH_OF(c, a);
  return look_up(c, a.plan, held_by(c, a.holder), &batch, a.dtype);
}

tensor *op_lookup_and_count(call *c, lookup_and_count_args a) {
  tote_batch batch = BATCH_OF(c, a);
  batch.bad_id_count = in_place(c, a.bad_id_count);
  return look_up(c, a.plan, a.tables, &batch, a.dtype);
}

/* This kernel serves programs with no Python. tote/torch/_bad_ids.py has another, which also
 * reports the bad ids of a GPU. A GPU's count is not read, since that would wait for the device. */
tensor *op_counted_lookup(call *c, counted_lookup_args a) {
  tote_batch batch = BATCH_OF(c, a);
  const tote_buffer shared = batch.bad_id_count = in_place(c, a.bad_id_count);
  if (c->device.type != torch.cpu || shared.type != TOTE_INT64 || shared.count != 1)
    return look_up(c, a.plan, a.tables, &batch, a.dtype);
  int64_t count = 0; /* Other threads may be writing theirs to the tensor. */
  batch.bad_id_count.data = &count;
  tensor *output = look_up(c, a.plan, a.tables, &batch, a.dtype);
  __atomic_store_n((int64_t *)shared.data, count, __ATOMIC_RELAXED);
  if (count) {
    char message[160];
    snprintf(message, sizeof message,
             "a batch had %" PRId64 " ids outside their tables, which read row 0; use "
             "BoundsCheckMode.FATAL to find them",
             count);
    warn(c, TOTE_INVALID_DATA, message);
  }
  return output;
}

tensor *op_weight_gradient(call *c, weight_gradient_args a) {
  const tote_batch batch = BATCH_OF(c, a);
  const binding *bound = bind_tables(c, a.plan, a.tables);
  tensor *result = empty(c, torch.float32, INTS(batch.ids.count));
  check(c, tote_embedding_weight_gradient(context(c), bound->embedding, &bound->tables, &batch,
                                          VIEW(c, a.gradient), step_of(c, a.settings),
                                          a.wanted ? VIEW(c, a.wanted) : NULL, BUFFER(c, result)));
  return result;
}

tensor *op_dense_gradient(call *c, dense_gradient_args a) {
  const tote_batch batch = BATCH_OF(c, a);
  const plan *own = plan_of(c, a.plan);
  tensor *result = pooled_empty(c, torch.float32, INTS(own->info.dense_count));
  check(c, tote_embedding_write_dense_gradient(context(c), own->entry.embedding, &batch,
                                               VIEW(c, a.gradient), NULL, BUFFER(c, result)));
  return result;
}

void op_apply_gradient(call *c, apply_gradient_args a) {
  const tote_batch batch = BATCH_OF(c, a);
  const binding *bound = bind_changed_tables(c, a.plan, a.holder ? held_by(c, a.holder) : a.tables);
  tote_step *step = step_of(c, a.settings);
  step->table_factors = view(c, a.factors);
  step->frozen = view(c, a.frozen);
  step->device_loss_scale = view(c, a.loss_scale);
  step->device_learning_rate = view(c, a.rate);
  step->skipped = in_place(c, a.skipped);
  if (a.skipped) step->loss_scale = 1; /* Any scale makes libtote look for an overflow. */
  tote_tables tables = bound->tables;
  if (a.updates) tables.updates = in_place(c, a.updates);
  tables.changes = in_place(c, a.changes);
  check(c, tote_embedding_backward(context(c), bound->embedding, &tables, &batch,
                                   VIEW(c, a.gradient), step));
}

void op_prefetch(call *c, prefetch_args a) {
  const tote_batch batch = batch_of(c, a.ids, a.offsets, NULL, a.batch_sizes, NULL);
  const binding *bound = bind_changed_tables(c, a.plan, a.tables);
  check(c, tote_embedding_prefetch(context(c), bound->embedding, &bound->tables, &batch));
}

void op_flush(call *c, flush_args a) {
  const binding *bound = bind_changed_tables(c, a.plan, a.tables);
  check(c, tote_tables_flush(context(c), bound->embedding, &bound->tables));
}
