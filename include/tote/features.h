/* Operators on bags of ids, which go feature by feature. segments.h has the conventions. */
#ifndef TOTE_FEATURES_H
#define TOTE_FEATURES_H

#include "tote/embedding.h"
#include "tote/segments.h"

/* Sends each id to a bucket and renumbers it; docs/operators.md has the formulas. */
typedef struct tote_bucketing {
  size_t struct_size;
  int64_t buckets;
  tote_segments bags;
  tote_view ids;     /* read as unsigned; -1 gets a bucket like any other, but stays -1 */
  tote_view weights; /* optional: a row of any type and width for each id */
  int32_t keep_ids;  /* 1: do not renumber */
  /* One for each feature. Without it, ids are dealt out in turn, and the rest must be left out. */
  tote_view block_sizes;
  /* Optional, for each feature: */
  tote_view batch_sizes;  /* its bags; else all have as many */
  tote_view total_blocks; /* else as many as buckets */
  tote_view bounds;       /* buckets + 1 ascending ids from 0, for buckets of uneven size */
  tote_view keeps_ids;    /* a BYTE that overrides keep_ids */
} tote_bucketing;

/* The ids go bucket by bucket, and keep their order within one. */
typedef struct tote_bucketed {
  size_t struct_size;
  tote_buffer lengths;      /* [bucket][bag] */
  tote_buffer ids, weights; /* typed as the inputs */
  /* Optional, and typed as the ids: */
  tote_buffer positions; /* for each new id, its position in its old bag */
  tote_buffer places;    /* for each old id, its index among the new */
  tote_buffer buckets;   /* for each old id, its bucket */
} tote_bucketed;

/* Splits bags among buckets, as before an all-to-all to row-wise shards. */
TOTE_API tote_status tote_bucketize(tote_context *context, const tote_bucketing *bucketing,
                                    const tote_bucketed *bucketed);

/* A batch with its tables. Neighbouring features may share a table. All have one batch size. */
typedef struct tote_table_ids {
  size_t struct_size;
  tote_segments bags;
  tote_view ids;
  /* One for each feature and one more: the first row of its table, if the tables lay one after
   * another, and then the rows of them all. */
  tote_view first_rows;
  tote_segments tables; /* optional: cuts the features. Without it, each has its own table */
} tote_table_ids;

/* The results of tote_unique_ids. */
typedef struct tote_distinct {
  size_t struct_size;
  /* The distinct ids of each table, ascending from -1. The count is a capacity. */
  tote_buffer ids;
  tote_buffer inverse; /* for each old id, its index among them; -1 in a spare tail */
  /* New bags that share their table's ids evenly, earlier bags taking the remainder. */
  tote_buffer lengths, offsets;
  tote_buffer total; /* optional, one integer: the distinct ids */
} tote_distinct;

/* Removes the repeats among each table's ids. Ids outside their table, other than -1, are left for
 * the lookup to judge: they follow the table's own in the order given, and may keep their repeats.
 */
TOTE_API tote_status tote_unique_ids(tote_context *context, const tote_table_ids *batch,
                                     const tote_distinct *distinct);

/* Pools tables of width 1. `weights` is [task][row] and `output` is [task][sample][feature]. */
TOTE_API tote_status tote_unary_lookup(tote_context *context, const tote_table_ids *batch,
                                       int64_t tasks, const tote_view *weights,
                                       const tote_buffer *output);

/* The gradient of tote_unary_lookup. It overwrites `result`, which is shaped as the weights. */
TOTE_API tote_status tote_unary_lookup_gradient(tote_context *context, const tote_table_ids *batch,
                                                int64_t tasks, const tote_view *gradient,
                                                const tote_buffer *result);

/* Gives each id of a pruned table its row, or -1 if it has none. This is for remaps that you keep
 * yourself: an embedding looks up its own, whose hashes have another layout. `batch.first_rows`
 * counts the slots of `remap`, which in an ARRAY are rows, and in a HASH are pairs of an id and its
 * row. A table of no slots keeps its ids, and a spare tail gets -1. */
TOTE_API tote_status tote_remap_ids(tote_context *context, const tote_table_ids *batch,
                                    tote_remap kind, const tote_view *remap,
                                    const tote_buffer *rows);

/* Adds each id with its row to a HASH, which starts filled with -1. It passes over a row of -1, and
 * if an id comes twice, the last row counts. After a failure some of the ids may have been added.
 */
TOTE_API tote_status tote_remap_insert(tote_context *context, const tote_table_ids *batch,
                                       const tote_view *rows, const tote_buffer *remap);

/* What tote_repair_batch holds a batch to. Its arrays are INT32 or INT64. */
typedef struct tote_batch_bounds {
  size_t struct_size;
  tote_view
      rows; /* for each feature: the rows of its table, or -1 to leave its indices unchecked */
  /* Optional: each feature's first bag, and then the end of the last. Without it, all features have
   * as many bags. */
  tote_view first_bags;
  int64_t check_only; /* 1: change nothing, and fail with the first fault that would be repaired */
} tote_batch_bounds;

/* Makes a batch of ids valid in place, for code that does not check them; lookups need no such
 * call. Each offset is brought within the indices and raised to the largest before it, and the last
 * becomes their count. An index that is neither -1 nor a row of its table then becomes 0. `faults`
 * is NULL, or one integer that is set to the count of bags and indices that were repaired. */
TOTE_API tote_status tote_repair_batch(tote_context *context, const tote_batch_bounds *bounds,
                                       const tote_buffer *indices, const tote_buffer *offsets,
                                       const tote_buffer *faults);

/* Turns [request][feature][item] into [feature][request][item]. */
typedef struct tote_requests {
  size_t struct_size;
  tote_segments requests; /* cut the items */
  int64_t items;
  tote_segments bags; /* optional: what moves is bags of rows, not single rows */
  int64_t width;
  int32_t broadcast; /* 1: the input is [request][feature], and is copied for each item */
  int64_t padded;    /* without bags: zeros fill each feature up to this many items */
} tote_requests;

/* Reorders values of any type. `output` has exactly the rows of the result. Without `broadcast` it
 * may also be as long as the values, and then their spare tail is copied too. */
TOTE_API tote_status tote_reorder_requests(tote_context *context, const tote_requests *requests,
                                           const tote_view *values, const tote_buffer *output);

/* Joins the batches of several features into one. The lists are in HOST memory. */
typedef struct tote_feature_inputs {
  size_t struct_size;
  int64_t count;
  const tote_view *ids;
  const tote_segments *bags;
  const tote_view *weights; /* optional. FP32; an empty one stands for ones */
} tote_feature_inputs;

/* Writes the joined batch, with one more offset than there are bags. `weights` is NULL if the
 * inputs' list is. The inputs' spare tails become one at the end, of ids -1 and weights 0. */
TOTE_API tote_status tote_combine_inputs(tote_context *context, const tote_feature_inputs *inputs,
                                         const tote_buffer *ids, const tote_buffer *offsets,
                                         const tote_buffer *weights);

#endif
