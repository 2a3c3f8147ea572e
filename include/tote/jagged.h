/* Jagged tensors and their padded, dense form. segments.h has the conventions. */
#ifndef TOTE_JAGGED_H
#define TOTE_JAGGED_H

#include "tote/segments.h"

/* The OP of tote_jagged. */
typedef enum tote_operation { TOTE_ADD = 0, TOTE_MULTIPLY = 1 } tote_operation;

/* Each level cuts the segments of the next, and the last cuts the rows of the values. The dense
 * form is [segments of level 0][max_lengths[0]][max_lengths[1]]...[width]. */
typedef struct tote_jagged {
  size_t struct_size;
  const tote_segments *levels; /* these two lists are in HOST memory, outermost first */
  const int64_t *max_lengths;
  int32_t level_count; /* from 1 to 5 */
  int64_t width;
  double padding; /* stands for the input where only the output has an element */

  /* Optional, for floats: the output is (operand OP input) OP second, in FP32 and rounded once.
   * Where the input is padding, `second` is left out. */
  tote_operation operation;
  tote_view operand; /* shaped as the output */
  tote_view second;  /* shaped as the input */
} tote_jagged;

/* Pads values of any type, and leaves out what lies beyond max_lengths. */
TOTE_API tote_status tote_jagged_to_dense(tote_context *context, const tote_jagged *jagged,
                                          const tote_view *values, const tote_buffer *dense);

/* The reverse, which pads any spare tail. Each of the two is the other's gradient. */
TOTE_API tote_status tote_dense_to_jagged(tote_context *context, const tote_jagged *jagged,
                                          const tote_view *dense, const tote_buffer *values);

/* For each segment and head, a vector times the segment's rows, up to max_length of them. */
typedef struct tote_jagged_product {
  size_t struct_size;
  tote_segments segments;
  int64_t heads; /* 0 means 1 */
  int64_t max_length, width;
  tote_view vectors; /* [segment][head][max_length] */
  tote_view values;  /* [row][head][width], of the same floating-point type */
} tote_jagged_product;

/* Makes the products. `output` is [segment][head][width]. */
TOTE_API tote_status tote_multiply_jagged(tote_context *context, const tote_jagged_product *product,
                                          const tote_buffer *output);

/* The gradients of tote_multiply_jagged. Either result may be NULL. */
TOTE_API tote_status tote_multiply_jagged_gradient(tote_context *context,
                                                   const tote_jagged_product *product,
                                                   const tote_view *gradient,
                                                   const tote_buffer *of_vectors,
                                                   const tote_buffer *of_values);

#endif
