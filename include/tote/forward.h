/* Lookups. */
#ifndef TOTE_FORWARD_H
#define TOTE_FORWARD_H

#include "tote/tables.h"

/* Bags of ids: all of feature 0's bags, then all of feature 1's, and so on. */
typedef struct tote_batch {
  size_t struct_size;
  tote_view ids; /* INT32 or INT64: rows of the feature's own table, or -1 for none */
  /* INT32 or INT64, one more than there are bags. Bag i is ids[offsets[i]] up to
   * ids[offsets[i + 1]], and the last offset is ids.count. Ids before the first are in no bag. */
  tote_view offsets;
  tote_view weights; /* optional, when pooling: an FP32 factor for each id */
  /* Optional, for TOTE_POOL_MEAN: an FP32 for each bag, to divide by in place of its length.
   * A divisor of 0 gives zeros. */
  tote_view divisors;
  /* Optional, when pooling, and in HOST memory: a batch size for each feature and rank, as
   * [feature][rank], so the count is a multiple of the features. A feature's bags go rank by rank.
   * Without it all features have one batch size, which follows from offsets.count. */
  const int64_t *batch_sizes;
  int64_t batch_size_count;
  /* Optional: one INT64, which is set to the bad ids that a lenient policy let through. */
  tote_buffer bad_id_count;
} tote_batch;

/* The number of elements in a batch's output, and in that output's gradient. They are laid out as
 *   pooled:           [sample][feature][column]
 *   with batch_sizes: [rank][feature][sample][column]
 *   TOTE_POOL_NONE:   [id][column] */
TOTE_API tote_status tote_embedding_output_count(const tote_embedding *embedding,
                                                 const tote_batch *batch, int64_t *count);

/* `output` is FP32, FP16 or BF16, of exactly that count. Sums are made in FP32 and rounded once.
 * After a failure its content is unspecified.
 *
 * A BYTE output has the row of each bag, or without pooling of each id, as TOTE_CODEC_8BIT encodes
 * it, which takes 8 more bytes for each. */
TOTE_API tote_status tote_embedding_forward(tote_context *context, const tote_embedding *embedding,
                                            const tote_tables *tables, const tote_batch *batch,
                                            const tote_buffer *output);

#endif
