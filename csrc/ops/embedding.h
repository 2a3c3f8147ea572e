/* The embedding behind the public handle, and the checks that its operators share. */
#ifndef TOTE_OPS_EMBEDDING_H
#define TOTE_OPS_EMBEDDING_H

#include "core/context.h"

#define TOTE_LEAST_EMBEDDING_OPTIONS TOTE_SIZE_THROUGH(tote_embedding_options, cache_bytes)
#define TOTE_LEAST_TABLES TOTE_SIZE_THROUGH(tote_tables, file)
#define TOTE_LEAST_STEP TOTE_SIZE_THROUGH(tote_step, skipped)

struct tote_embedding {
  tote_plan plan, device_plan;
  tote_embedding_info info;
  const tote_backend_table *backend;
  tote_backend backend_kind;
  int32_t device;
  int32_t row_alignment, table_alignment; /* as in its options */
  void *arrays, *device_arrays; /* what the two plans point into; the CPU needs only the first */
  int64_t array_bytes;
  void *cache_fence;
  const tote_embedding *parent; /* if it is bound: the one that owns `turns` */
};

static inline int64_t tote_feature_width(const tote_plan *plan, int64_t feature) {
  return plan->tables[plan->features[feature].table].width;
}

/* Creates an embedding for the CPU, which takes no context. */
tote_status tote_embedding_plan(const tote_embedding_options *options, tote_embedding **embedding);

/* Copies an embedding for a caller to change its layout; tote_upload_plan must follow. */
tote_status tote_copy_embedding(const tote_embedding *embedding, tote_embedding **copy);

/* Gives the context's device its own copy of the plan, if it needs one. */
tote_status tote_upload_plan(tote_context *context, tote_embedding *embedding);

/* The options that made them, but for arrays, placement and the cache. */
tote_embedding_options tote_options_of(const tote_embedding *embedding);
tote_table_options tote_table_options_of(const tote_table *table);
tote_feature_options tote_feature_options_of(const tote_feature *feature);

/* tote_begin_call for an operator on an embedding; starts `lookup`. */
tote_status tote_begin_lookup(tote_context *context, const tote_embedding *embedding,
                              tote_lookup *lookup);

/* The same for one that makes or applies a gradient. */
tote_status tote_begin_training(tote_context *context, const tote_embedding *embedding,
                                tote_lookup *lookup);

/* Each checks a caller's struct and turns it into what back ends take. */
tote_status tote_validate_tables(const tote_embedding *embedding, const tote_tables *tables,
                                 bool with_state, tote_storage *storage);
tote_status tote_validate_updated_tables(const tote_embedding *embedding, const tote_tables *tables,
                                         tote_storage *storage);
tote_status tote_validate_batch(tote_context *context, const tote_embedding *embedding,
                                const tote_batch *batch, tote_bags *bags);
tote_status tote_validate_step(const tote_embedding *embedding, const tote_step *given,
                               tote_step *step);

/* placement.c */
tote_status tote_plan_placement(const tote_embedding_options *options, tote_table *tables,
                                tote_plan *plan);

/* Writes back and empties the cache, if there is one. A call that reaches the rows of tables
 * directly starts with it. If it writes them it ends with it too, since a prefetch may have come
 * between. */
tote_status tote_empty_cache(tote_context *context, const tote_embedding *embedding,
                             const tote_storage *storage);

/* Only orders: the context's stream waits for the earlier calls on a cached embedding, and later
 * ones wait for it. It goes before and after work that the back end does not order itself. */
tote_status tote_keep_order(tote_context *context, const tote_embedding *embedding,
                            const tote_storage *storage);

/* Fills in a caller's struct, as far as its struct_size. */
tote_status tote_write_tables(const tote_tables *from, tote_tables *to);

/* Checks the arguments of a call that provides tables, and clears `tables`. */
tote_status tote_begin_tables(tote_context *context, const tote_embedding *embedding,
                              tote_tables *tables);

tote_status tote_allocate_tables(tote_context *context, const tote_embedding *embedding,
                                 const char *name, tote_tables *tables);

tote_status tote_forward_to_bytes(tote_context *context, tote_forward_job *job, tote_buffer output);

/* Checks an output, or its gradient, against the batch. */
tote_status tote_check_output(const char *name, tote_view array, const tote_bags *bags);

/* Starts a job that reads a batch and its output's gradient. `step` may be NULL. */
tote_status tote_begin_backward(tote_context *context, const tote_embedding *embedding,
                                const tote_batch *batch, const tote_view *gradient,
                                const tote_step *step, tote_backward_job *job);

#endif
