/* Gradients as data: to read, accumulate, exchange and apply later.
 *
 * The calls that make a gradient take the `step` that will apply it, or NULL. They use its
 * max_gradient and its frozen tables. Their results still carry the loss scale. */
#ifndef TOTE_GRADIENT_H
#define TOTE_GRADIENT_H

#include "tote/update.h"

/* A list of (row, gradient) entries; entries for the same row add up. Rows are numbered through all
 * tables, from each one's tote_table_info.first_row, and -1 is no row. Zero `count` to empty it. */
typedef struct tote_sparse {
  size_t struct_size;
  tote_buffer rows;   /* INT64; its length is the capacity */
  tote_buffer values; /* FP32 [capacity][max_width]; a narrower row is padded with zeros */
  tote_buffer count;  /* one INT64: the entries in use */
} tote_sparse;

/* Allocates an empty list. A batch adds at most as many entries as it has ids. Set
 * `sparse->struct_size` first. */
TOTE_API tote_status tote_sparse_alloc(tote_context *context, const tote_embedding *embedding,
                                       int64_t capacity, tote_sparse *sparse);

/* Frees what tote_sparse_alloc gave, through the same context. */
TOTE_API void tote_sparse_free(tote_context *context, tote_sparse *sparse);

/* Appends one entry for each distinct row of the batch, in ascending order. If they do not all fit,
 * the status is TOTE_TOO_SMALL and the list is unchanged. */
TOTE_API tote_status tote_embedding_gradient(tote_context *context, const tote_embedding *embedding,
                                             const tote_batch *batch, const tote_view *gradient,
                                             const tote_step *step, const tote_sparse *sparse);

/* Appends to another list, in the same way, the sum for each distinct row of `from`. */
TOTE_API tote_status tote_embedding_coalesce(tote_context *context, const tote_embedding *embedding,
                                             const tote_sparse *from, const tote_sparse *to);

/* Takes one step: updates each distinct row of the list once, with the sum of its entries. The list
 * is left as it is. A row outside the tables fails the call under every policy. */
TOTE_API tote_status tote_embedding_apply(tote_context *context, const tote_embedding *embedding,
                                          const tote_tables *tables, const tote_sparse *sparse,
                                          const tote_step *step);

/* Adds the batch's gradient to `dense`: FP32, the tables one after another as [row][column]. */
TOTE_API tote_status tote_embedding_dense_gradient(tote_context *context,
                                                   const tote_embedding *embedding,
                                                   const tote_batch *batch,
                                                   const tote_view *gradient, const tote_step *step,
                                                   const tote_buffer *dense);

/* Writes the L2 norm of the batch's gradient for each table to `norms`, which is FP32. It sums each
 * distinct row's gradient as an update does, but stores none. To clip by a global norm, pass the
 * resulting factor to the update in step.gradient_factors. */
TOTE_API tote_status tote_embedding_gradient_norms(tote_context *context,
                                                   const tote_embedding *embedding,
                                                   const tote_batch *batch,
                                                   const tote_view *gradient, const tote_step *step,
                                                   const tote_buffer *norms);

/* Writes the gradient of batch.weights, an FP32 for each id. It reads the tables, so call it before
 * the update. `wanted` is NULL, or a BYTE for each feature: where it is 0, the ids get zeros. */
TOTE_API tote_status tote_embedding_weight_gradient(
    tote_context *context, const tote_embedding *embedding, const tote_tables *tables,
    const tote_batch *batch, const tote_view *gradient, const tote_step *step,
    const tote_view *wanted, const tote_buffer *result);

#endif
