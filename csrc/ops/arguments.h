/* Declares the argument checks that the layout, sparse-feature and jagged operators share. They add
 * to those of core/check.h, and likewise take the argument's `name` for their messages. */
#ifndef TOTE_OPS_ARGUMENTS_H
#define TOTE_OPS_ARGUMENTS_H

#include "core/context.h"

/* These are the widest row that an operator sums, and the most items that one sorts. */
enum { TOTE_MAX_SUMMED_WIDTH = 1 << 30, TOTE_MAX_SORTED = INT32_MAX };

/* Copies the caller's struct that `name` points to into `to`, with tote_read_struct. `last` is the
 * field that ended the struct in its first release. */
#define TOTE_READ_STRUCT(to, name, last)                                                           \
  tote_read_struct(#name, name, TOTE_SIZE_THROUGH(__typeof__(to), last), &(to), sizeof(to))

/* Checks that `*factor` is from 0 to `most`, and replaces 0, which asks for the default, with 1. */
tote_status tote_validate_factor(const char *name, int64_t *factor, int64_t most);

/* Checks that the pointer to an input is not NULL, and that the array is valid, of any length. */
tote_status tote_check_input(const char *name, const tote_view *array, unsigned types);

/* Checks that the pointer to an output is not NULL, and that the array is valid, of any length. */
tote_status tote_check_buffer(const char *name, const tote_buffer *array, unsigned types);

/* Checks an output likewise, and that it has exactly `count` elements. `why` explains that
 * count. */
tote_status tote_check_result(const char *name, const tote_buffer *array, unsigned types,
                              int64_t count, const char *why);

/* Returns the set of types for an array that must match `other`: only its type, or all of `types`
 * if it is empty. */
static inline unsigned tote_typed_as(tote_view other, unsigned types) {
  return other.count ? TOTE_ONLY(other.type) : types;
}

/* Checks that `count` is a multiple of `each`, and sets `*quotient`. The message says what there
 * are `each` of with the plural `what`. If `each` is 0, then `count` must be 0 too. */
tote_status tote_check_multiple(const char *name, int64_t count, int64_t each, const char *what,
                                int64_t *quotient);

/* Multiplies `*total` by `factor`. It fails if the factor is negative, or if the product is more
 * than any array holds. */
tote_status tote_check_product(const char *name, int64_t *total, int64_t factor);

/* Checks the form and the array of some segments, and sets `*count` to their number. The array's
 * content is checked later, on the device. */
tote_status tote_check_segments(tote_name name, const tote_segments *segments, int64_t *count);

/* Returns the number of segments, which is the array's length, less one for TOTE_OFFSETS. */
static inline int64_t tote_segment_count(const tote_segments *segments) {
  return segments->array.count - (segments->form == TOTE_OFFSETS && segments->array.count > 0);
}

#endif
