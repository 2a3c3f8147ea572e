/* Sums, ranges and selections over segments. docs/operators.md has examples.
 *
 * In this header, layout.h, jagged.h and features.h: an index, length or offset is INT32 or INT64,
 * whatever the others are. An index or id out of range, which here -1 is, fails a call that does
 * not say otherwise. A `width` counts the elements of a row, and 0 means 1. After a failure the
 * outputs are unspecified. */
#ifndef TOTE_SEGMENTS_H
#define TOTE_SEGMENTS_H

#include "tote/context.h"

/* The ways to say that five rows are cut into two and three. */
typedef enum tote_form {
  TOTE_OFFSETS = 0, /* 0, 2, 5 */
  TOTE_LENGTHS = 1, /* 2, 3 */
  TOTE_STARTS = 2,  /* 0, 2 */
  TOTE_ENDS = 3     /* 2, 5 */
} tote_form;

/* Consecutive segments of the rows of some data, from its first. A zeroed struct has none.
 *
 * Values and ids may go on past the last segment, as in a buffer that was sized for the largest
 * batch. Such a spare tail has no effect on a result, and its gradient is zero. Only tote_bucketize
 * refuses one. Segments of anything else, such as columns or other segments, must cover it. */
typedef struct tote_segments {
  tote_view array;
  tote_form form;
} tote_segments;

/* The running sums along each of `rows` rows of integers, as OFFSETS, STARTS or ENDS. */
TOTE_API tote_status tote_cumsum(tote_context *context, tote_form form, int64_t rows,
                                 const tote_view *values, const tote_buffer *sums);

/* Gives each row its position in its segment: 0, 1, 0, 1, 2. */
TOTE_API tote_status tote_ranges(tote_context *context, const tote_segments *segments,
                                 const tote_buffer *positions);

/* inverse[permutation[i]] = i. */
TOTE_API tote_status tote_invert_permutation(tote_context *context, const tote_view *permutation,
                                             const tote_buffer *inverse);

/* Adds up all the elements of each segment of rows of `width`. These segments need not reach
 * either end of the values. Floats are summed in FP32 and rounded once; integers are exact. */
TOTE_API tote_status tote_segment_sums(tote_context *context, const tote_segments *segments,
                                       int64_t width, const tote_view *values,
                                       const tote_buffer *sums);

/* Sees the segments as [groups][choices][span], and takes [group][indices[i]][k] for each group, i
 * and k. Indices may repeat and omit. For [feature][sample] bags, `span` = batch size selects
 * features, and `groups` = features selects samples. */
typedef struct tote_selection {
  size_t struct_size;
  tote_segments segments;
  tote_view indices;
  int64_t groups, span; /* 0 means 1 */
  int64_t width;        /* of the values */
} tote_selection;

/* The results of tote_select_segments. Each is optional. The counts of the first three are
 * capacities: what is not needed is not written. With only `total` and `lengths`, a call measures
 * the result. */
typedef struct tote_selected {
  size_t struct_size;
  tote_buffer values, weights;
  tote_buffer rows;    /* where each selected row came from; asking for it needs no values */
  tote_buffer lengths; /* of the selected segments, if the selection's are TOTE_LENGTHS */
  tote_buffer total;   /* one integer: the rows selected */
  /* 1: the first three are no capacities, and the call fails unless the selected rows fill them.
   * This checks a size that the caller has guessed, without waiting for the device. */
  int64_t exact;
} tote_selected;

/* Copies the chosen segments. `values` and `weights` are of any type. `weights` has a width of its
 * own. Either may be NULL, but TOTE_STARTS needs `values` to tell where it ends. */
TOTE_API tote_status tote_select_segments(tote_context *context, const tote_selection *selection,
                                          const tote_view *values, const tote_view *weights,
                                          const tote_selected *selected);

/* `gradient` has exactly the selected rows. `result` is shaped as the values, and is overwritten:
 * repeats add up in FP32, and rows that were not selected get zeros. */
TOTE_API tote_status tote_select_segments_gradient(tote_context *context,
                                                   const tote_selection *selection,
                                                   const tote_view *gradient,
                                                   const tote_buffer *result);

/* Takes rows of one matrix, or of several that lie one after another. */
typedef struct tote_row_selection {
  size_t struct_size;
  tote_view indices;
  int64_t width; /* for one matrix */
  /* For several, in HOST memory: the rows, the width and the number of indices of each. */
  const int64_t *rows, *widths, *counts;
  int64_t matrix_count;
  /* 0: the selections follow each other. 1: they have equal counts, and their rows are joined. */
  int32_t side_by_side;
} tote_row_selection;

/* Copies the rows that the indices name. `values` is of any type. */
TOTE_API tote_status tote_select_rows(tote_context *context, const tote_row_selection *selection,
                                      const tote_view *values, const tote_buffer *output);

/* Overwrites `result`, as tote_select_segments_gradient does. */
TOTE_API tote_status tote_select_rows_gradient(tote_context *context,
                                               const tote_row_selection *selection,
                                               const tote_view *gradient,
                                               const tote_buffer *result);

/* Takes rows of several matrices that lie apart. The lists are in HOST memory. */
typedef struct tote_row_group {
  size_t struct_size;
  int64_t count;
  const tote_view *indices;
  const int64_t *widths; /* 1 or more */
} tote_row_group;

/* tote_select_rows for each matrix of a HOST list. They may differ in type. */
TOTE_API tote_status tote_select_group(tote_context *context, const tote_row_group *group,
                                       const tote_view *values, const tote_buffer *outputs);

/* tote_select_rows_gradient for each of them. */
TOTE_API tote_status tote_select_group_gradient(tote_context *context, const tote_row_group *group,
                                                const tote_view *gradients,
                                                const tote_buffer *results);

#endif
