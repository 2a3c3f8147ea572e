/* These tests check which pointers and structs the layout, sparse-feature and jagged operators
 * refuse. */
#include "harness.h"

enum { OPERATORS = 26 };

/* Calls an operator with `c` for its context, `s` for each struct and `a` for each array. */
static tote_status call_operator(int which, tote_context *c, const void *s, const void *a) {
  const tote_segments none = {0}, *segments = s ? &none : NULL;
  switch (which) {
  case 0: return tote_select_segments(c, s, a, a, s);
  case 1: return tote_bucketize(c, s, s);
  case 2: return tote_unique_ids(c, s, s);
  case 3: return tote_select_group(c, s, a, a);
  case 4: return tote_select_group_gradient(c, s, a, a);
  /* From here on they need arrays. */
  case 5: return tote_select_segments_gradient(c, s, a, a);
  case 6: return tote_select_rows(c, s, a, a);
  case 7: return tote_select_rows_gradient(c, s, a, a);
  case 8: return tote_unary_lookup(c, s, 1, a, a);
  case 9: return tote_unary_lookup_gradient(c, s, 1, a, a);
  case 10: return tote_reorder_requests(c, s, a, a);
  case 11: return tote_combine_inputs(c, s, a, a, NULL);
  case 12: return tote_permute_columns(c, s, a, a);
  case 13: return tote_regroup(c, s, a, 1, a, 1);
  case 14: return tote_jagged_to_dense(c, s, a, a);
  case 15: return tote_dense_to_jagged(c, s, a, a);
  case 16: return tote_multiply_jagged(c, s, a);
  case 17: return tote_multiply_jagged_gradient(c, s, a, a, a);
  case 18: return tote_remap_ids(c, s, TOTE_REMAP_ARRAY, a, a);
  case 19: return tote_remap_insert(c, s, a, a);
  case 20: return tote_repair_batch(c, s, a, a, NULL);
  case 21: return tote_calibrate(c, s, a, a, a);
  /* And from here on no struct that has a size. */
  case 22: return tote_ranges(c, segments, a);
  case 23: return tote_segment_sums(c, segments, 1, a, a);
  case 24: return tote_cumsum(c, TOTE_ENDS, 1, a, a);
  default: return tote_invert_permutation(c, a, a);
  }
}

CASE(operators, bad_pointers_and_sizes_are_refused) {
  const size_t zeroed[64] = {sizeof zeroed}, unsized[64] = {0};
  const tote_buffer empty = {0};
  for (int which = 0; which < OPERATORS; which++) {
    note("operator %d", which);
    FAILS(call_operator(which, NULL, zeroed, &empty), TOTE_INVALID_ARGUMENT, "context is NULL");
    if (which <= 23)
      FAILS(call_operator(which, context(), NULL, &empty), TOTE_INVALID_ARGUMENT, "is NULL");
    if (which <= 21)
      FAILS(call_operator(which, context(), unsized, &empty), TOTE_INVALID_ARGUMENT, "struct_size");
    if (which < 5 || which == 21) continue; /* calibrating fails sooner, for want of bins */
    FAILS(call_operator(which, context(), zeroed, NULL), TOTE_INVALID_ARGUMENT, "is NULL");
    const tote_type type = which >= 18 || which == 11 ? TOTE_INT32 : TOTE_FP32;
    const tote_buffer lost = {NULL, 2, type}, negative = {NULL, -1, type};
    FAILS(call_operator(which, context(), zeroed, &lost), TOTE_INVALID_ARGUMENT, "count is 2");
    FAILS(call_operator(which, context(), zeroed, &negative), TOTE_INVALID_ARGUMENT, "count is -1");
  }
}
