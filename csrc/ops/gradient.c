/* Implements the operators that compute a gradient and apply it in separate calls. All but the
 * gradient of the per-sample weights are the backward job with another source or sink. */
#include "ops/changes.h"
#include "ops/hold.h"

#define LEAST_SPARSE TOTE_SIZE_THROUGH(tote_sparse, count)

/* These are the names that messages give a tote_sparse argument and its fields. They are joined at
 * compile time, so that a valid call formats no string. */
typedef struct sparse_names {
  const char *argument, *rows, *capacity, *values, *count;
} sparse_names;

#define NAMED(name)                                                                                \
  (&(sparse_names){name, name ".rows", name ".rows.count", name ".values", name ".count"})

/* Checks a caller's sparse gradient, and converts it to the form that back ends take. */
static tote_status validate_sparse(const sparse_names *names, const tote_embedding *embedding,
                                   const tote_sparse *given, tote_sparse_grad *sparse_grad) {
  tote_sparse s;
  TOTE_TRY(tote_read_struct(names->argument, given, LEAST_SPARSE, &s, sizeof s));
  TOTE_TRY(tote_check_range(names->capacity, s.rows.count, 0, TOTE_MAX_IDS));
  TOTE_TRY(tote_check_array(names->rows, tote_view_of(s.rows), TOTE_ONLY(TOTE_INT64)));
  TOTE_TRY(tote_check_sized(names->values, tote_view_of(s.values), TOTE_ONLY(TOTE_FP32),
                            s.rows.count * embedding->plan.max_width,
                            "the capacity times the widest table's width"));
  *sparse_grad = (tote_sparse_grad){s.rows.data, s.values.data, s.count.data, s.rows.count};
  return tote_check_sized(names->count, tote_view_of(s.count), TOTE_ONLY(TOTE_INT64), 1,
                          "the number of entries");
}

tote_status tote_sparse_alloc(tote_context *context, const tote_embedding *embedding,
                              int64_t capacity, tote_sparse *sparse) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_training(context, embedding, &lookup));
  tote_sparse made = {0};
  TOTE_TRY(tote_write_struct("sparse", &made, sizeof made, sparse, LEAST_SPARSE));
  TOTE_TRY(tote_check_range("capacity", capacity, 0, TOTE_MAX_IDS));
  tote_status status = tote_alloc(context, TOTE_INT64, capacity, &sparse->rows);
  if (status == TOTE_OK)
    status = tote_alloc(context, TOTE_FP32, capacity * lookup.plan.max_width, &sparse->values);
  if (status == TOTE_OK) status = tote_alloc(context, TOTE_INT64, 1, &sparse->count);
  if (status != TOTE_OK) tote_sparse_free(context, sparse);
  return status;
}

void tote_sparse_free(tote_context *context, tote_sparse *sparse) {
  if (!sparse) return;
  tote_free(context, &sparse->rows);
  tote_free(context, &sparse->values);
  tote_free(context, &sparse->count);
}

/* Starts a call that computes a gradient with no tables, and so cannot find the ids of keyed
 * ones. */
static tote_status begin_without_tables(tote_context *context, const tote_embedding *embedding,
                                        const tote_batch *batch, const tote_view *gradient,
                                        const tote_step *step, tote_backward_job *job) {
  TOTE_TRY(tote_begin_backward(context, embedding, batch, gradient, step, job));
  TOTE_REQUIRE(!job->lookup.bags.has_keys,
               "batch.ids_are_rows is 0, but this call has no tables to find a keyed table's ids "
               "in; pass the rows that tote_embedding_admit gave, and set it to 1");
  return TOTE_OK;
}

tote_status tote_embedding_gradient(tote_context *context, const tote_embedding *embedding,
                                    const tote_batch *batch, const tote_view *gradient,
                                    const tote_step *step, const tote_sparse *sparse) {
  tote_backward_job job;
  TOTE_TRY(begin_without_tables(context, embedding, batch, gradient, step, &job));
  TOTE_TRY(validate_sparse(NAMED("sparse"), embedding, sparse, &job.to));
  job.sink = TOTE_SINK_SPARSE;
  return tote_end_call(context, context->backend->backward(context, &job));
}

tote_status tote_embedding_coalesce(tote_context *context, const tote_embedding *embedding,
                                    const tote_sparse *from, const tote_sparse *to) {
  tote_backward_job job = {.sink = TOTE_SINK_SPARSE};
  TOTE_TRY(tote_begin_training(context, embedding, &job.lookup));
  job.source = TOTE_SOURCE_SPARSE;
  TOTE_TRY(validate_sparse(NAMED("from"), embedding, from, &job.from));
  TOTE_TRY(validate_sparse(NAMED("to"), embedding, to, &job.to));
  TOTE_REQUIRE(
      job.from.count != job.to.count &&
          (!job.to.values || (job.from.rows != job.to.rows && job.from.values != job.to.values)),
      "from and to are the same list; coalesce into another one");
  return tote_end_call(context, context->backend->backward(context, &job));
}

tote_status tote_embedding_apply(tote_context *context, const tote_embedding *embedding,
                                 const tote_tables *tables, const tote_sparse *sparse,
                                 const tote_step *step) {
  tote_backward_job job = {.sink = TOTE_SINK_UPDATE};
  TOTE_TRY(tote_begin_training(context, embedding, &job.lookup));
  TOTE_TRY(tote_validate_updated_tables(embedding, tables, &job.lookup.storage));
  job.source = TOTE_SOURCE_SPARSE;
  TOTE_TRY(validate_sparse(NAMED("sparse"), embedding, sparse, &job.from));
  TOTE_TRY(tote_validate_step(embedding, step, &job.step));
  job.step.max_gradient = 0.0f; /* It was already applied when the sparse gradient was computed. */
  TOTE_HOLD(context, embedding, &job.lookup.storage, TOTE_USE_STEP);
  TOTE_TRY(tote_mark_update(context, &job));
  return tote_end_call(context, context->backend->backward(context, &job));
}

static tote_status dense_gradient(tote_context *context, const tote_embedding *embedding,
                                  const tote_batch *batch, const tote_view *gradient,
                                  const tote_step *step, const tote_buffer *dense, bool clears) {
  tote_backward_job job;
  TOTE_TRY(begin_without_tables(context, embedding, batch, gradient, step, &job));
  TOTE_REQUIRE_POINTER(dense);
  TOTE_TRY(tote_check_sized("dense", tote_view_of(*dense), TOTE_ONLY(TOTE_FP32),
                            embedding->info.dense_count, "one for each weight"));
  job.sink = TOTE_SINK_DENSE;
  job.dense = dense->data;
  job.cleared_count = clears ? embedding->info.dense_count : 0;
  return tote_end_call(context, context->backend->backward(context, &job));
}

tote_status tote_embedding_dense_gradient(tote_context *context, const tote_embedding *embedding,
                                          const tote_batch *batch, const tote_view *gradient,
                                          const tote_step *step, const tote_buffer *dense) {
  return dense_gradient(context, embedding, batch, gradient, step, dense, false);
}

tote_status tote_embedding_write_dense_gradient(tote_context *context,
                                                const tote_embedding *embedding,
                                                const tote_batch *batch, const tote_view *gradient,
                                                const tote_step *step, const tote_buffer *dense) {
  return dense_gradient(context, embedding, batch, gradient, step, dense, true);
}

tote_status tote_embedding_gradient_norms(tote_context *context, const tote_embedding *embedding,
                                          const tote_batch *batch, const tote_view *gradient,
                                          const tote_step *step, const tote_buffer *norms) {
  tote_backward_job job;
  TOTE_TRY(begin_without_tables(context, embedding, batch, gradient, step, &job));
  TOTE_REQUIRE_POINTER(norms);
  TOTE_TRY(tote_check_sized("norms", tote_view_of(*norms), TOTE_ONLY(TOTE_FP32),
                            embedding->plan.table_count, "one for each table"));
  job.sink = TOTE_SINK_NORMS;
  job.norms = norms->data;
  return tote_end_call(context, context->backend->backward(context, &job));
}

tote_status tote_embedding_weight_gradient(tote_context *context, const tote_embedding *embedding,
                                           const tote_tables *tables, const tote_batch *batch,
                                           const tote_view *gradient, const tote_step *step,
                                           const tote_view *wanted, const tote_buffer *result) {
  tote_backward_job checked;
  TOTE_TRY(tote_begin_backward(context, embedding, batch, gradient, step, &checked));
  tote_weight_gradient_job job = {checked.lookup, checked.gradient, checked.step, NULL, NULL};
  TOTE_REQUIRE(embedding->plan.pooling != TOTE_POOL_NONE,
               "embedding has TOTE_POOL_NONE, which takes no weights; use a pooling mode");
  TOTE_TRY(tote_validate_tables(embedding, tables, false, &job.lookup.storage));
  if (wanted) {
    TOTE_TRY(tote_check_optional("wanted", *wanted, TOTE_ONLY(TOTE_BYTE),
                                 embedding->plan.feature_count, "one for each feature"));
    job.wanted = wanted->data;
  }
  TOTE_REQUIRE_POINTER(result);
  TOTE_TRY(tote_check_sized("result", tote_view_of(*result), TOTE_ONLY(TOTE_FP32),
                            job.lookup.bags.ids.count, "one for each id"));
  job.result = result->data;
  TOTE_HOLD(context, embedding, &job.lookup.storage, TOTE_USE_LOOKUP);
  return tote_end_call(context, context->backend->weight_gradient(context, &job));
}
