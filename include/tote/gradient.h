/* This header splits the backward pass from the update, so that a gradient can be read, accumulated
 * or exchanged before it is applied. update.h does both in one call.
 *
 * In the calls that compute a gradient, `batch` and `gradient` are as in tote_embedding_backward.
 * `step` is the step that will apply the result, or NULL. They use its `max_gradient` and its
 * `frozen` tables. They do not divide the loss scale out of their results. */
#ifndef TOTE_GRADIENT_H
#define TOTE_GRADIENT_H

#include "tote/update.h"

/* A sparse gradient is a list of entries, each a row number and that row's gradient. Entries for
 * the same row add up. Rows are numbered across all the tables, each table starting at its
 * tote_table_info.first_row, and -1 means no row. To empty the list, zero `count` with
 * tote_zero. */
typedef struct tote_sparse {
  size_t struct_size;
  tote_buffer rows;   /* INT64; its length is the capacity */
  tote_buffer values; /* FP32 [capacity][max_width]; a narrower row is padded with zeros */
  tote_buffer count;  /* one INT64: the entries in use */
} tote_sparse;

/* Allocates an empty sparse gradient with room for `capacity` entries. A batch adds at most as many
 * entries as it has ids. Set `sparse->struct_size` first. */
TOTE_API tote_status tote_sparse_alloc(tote_context *context, const tote_embedding *embedding,
                                       int64_t capacity, tote_sparse *sparse);

/* Frees a sparse gradient from tote_sparse_alloc. Pass the same context. */
TOTE_API void tote_sparse_free(tote_context *context, tote_sparse *sparse);

/* Computes a batch's gradient and appends it to `sparse`, as one entry for each distinct row, in
 * ascending order of row. If the entries do not all fit, the status is TOTE_TOO_SMALL and `sparse`
 * is unchanged. */
TOTE_API tote_status tote_embedding_gradient(tote_context *context, const tote_embedding *embedding,
                                             const tote_batch *batch, const tote_view *gradient,
                                             const tote_step *step, const tote_sparse *sparse);

/* Sums the entries of `from` that have the same row, and appends the sums to `to` as
 * tote_embedding_gradient would. The two must be different sparse gradients. */
TOTE_API tote_status tote_embedding_coalesce(tote_context *context, const tote_embedding *embedding,
                                             const tote_sparse *from, const tote_sparse *to);

/* Takes one training step with a sparse gradient: it updates each distinct row once, with the sum
 * of that row's entries. It does not empty `sparse`. A row outside the tables fails the call,
 * whatever the policy for bad ids. */
TOTE_API tote_status tote_embedding_apply(tote_context *context, const tote_embedding *embedding,
                                          const tote_tables *tables, const tote_sparse *sparse,
                                          const tote_step *step);

/* Computes a batch's gradient and adds it to `dense`. That is an FP32 array of
 * tote_embedding_info.dense_count elements, which holds the tables one after another, each as
 * [row][column]. */
TOTE_API tote_status tote_embedding_dense_gradient(tote_context *context,
                                                   const tote_embedding *embedding,
                                                   const tote_batch *batch,
                                                   const tote_view *gradient, const tote_step *step,
                                                   const tote_buffer *dense);

/* Computes a batch's gradient as tote_embedding_dense_gradient does, but writes it over all of
 * `dense`, whatever that held. On a CPU this is faster than zeroing it first. After a failure,
 * `dense` is either as it was or zero. */
TOTE_API tote_status tote_embedding_write_dense_gradient(
    tote_context *context, const tote_embedding *embedding, const tote_batch *batch,
    const tote_view *gradient, const tote_step *step, const tote_buffer *dense);

/* Computes the L2 norm of a batch's gradient for each table, and writes them to the FP32 array
 * `norms`. It sums each distinct row's gradient as an update does, but does not store the sums. To
 * clip by a global norm, derive a factor from the norms and pass it to the update in
 * step.gradient_factors. */
TOTE_API tote_status tote_embedding_gradient_norms(tote_context *context,
                                                   const tote_embedding *embedding,
                                                   const tote_batch *batch,
                                                   const tote_view *gradient, const tote_step *step,
                                                   const tote_buffer *norms);

/* Computes the gradient of batch.weights (the per-sample weights), and writes an FP32 for each id
 * to `result`. It reads the tables, so call it before the update. `wanted` is NULL for all
 * features, or has a BYTE for each feature: where that is 0, the feature's ids get zeros. */
TOTE_API tote_status tote_embedding_weight_gradient(
    tote_context *context, const tote_embedding *embedding, const tote_tables *tables,
    const tote_batch *batch, const tote_view *gradient, const tote_step *step,
    const tote_view *wanted, const tote_buffer *result);

#endif
