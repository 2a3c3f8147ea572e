/* This header has the operators that move blocks of columns, as between a pooled lookup and an
 * all-to-all. Matrices are row-major and may have any one type. Their widths follow from their
 * counts and the number of rows. The conventions of segments.h apply. */
#ifndef TOTE_LAYOUT_H
#define TOTE_LAYOUT_H

#include "tote/segments.h"

/* This struct splits a matrix's columns into blocks, and gives the blocks' new order. */
typedef struct tote_column_order {
  size_t struct_size;
  int64_t rows;
  tote_segments blocks; /* split the input's columns */
  int64_t unit;         /* the blocks' lengths count this many columns each; 0 means 1 */
  /* Optional: output block i is input block order[i]. Blocks may be repeated or omitted. */
  tote_view order;
  /* If this is 0, the output is [row][block][column]. If it is 1, the output is
   * [block][row][column], so that each block is contiguous and ready to be sent. */
  int32_t stacked;
} tote_column_order;

/* Copies the blocks of columns of `input` to `output`, in their new order. If the order is a true
 * permutation, the gradient is the same call with the inverse permutation. */
TOTE_API tote_status tote_permute_columns(tote_context *context, const tote_column_order *order,
                                          const tote_view *input, const tote_buffer *output);

/* A merge is a regrouping into one output that needs no list of blocks. */
typedef enum tote_merge {
  TOTE_MERGE_NONE = 0,
  TOTE_MERGE_JOIN = 1, /* concatenates the inputs along their columns */
  TOTE_MERGE_ADD = 2   /* sums the inputs */
} tote_merge;

/* A regrouping says which blocks of columns of several inputs go where in several outputs. */
typedef struct tote_regrouping {
  size_t struct_size;
  int64_t rows;
  /* Five integers for each block: the input's index, the output's index, the block's first column
   * in the input and in the output, and its width. Blocks with the same destination are added, in
   * FP32. Columns that no block writes become zero. */
  tote_view blocks;
  int32_t block_stride; /* the integers from one block to the next; 0 means 5 */
  tote_merge merge;     /* in place of `blocks`, for one output */
  /* If this is 1, the inputs and outputs of `blocks` or `merge` swap roles, which gives the
   * gradient. */
  int32_t backward;
} tote_regrouping;

/* Copies blocks of columns from several input matrices to several output matrices, which all have
 * regrouping.rows rows. `inputs` and `outputs` are HOST arrays that describe device memory. */
TOTE_API tote_status tote_regroup(tote_context *context, const tote_regrouping *regrouping,
                                  const tote_view *inputs, int64_t input_count,
                                  const tote_buffer *outputs, int64_t output_count);

#endif
