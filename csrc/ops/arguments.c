/* Checks the arguments that the layout, sparse-feature and jagged operators have in common. */
#include "ops/arguments.h"

tote_status tote_validate_factor(const char *name, int64_t *factor, int64_t most) {
  TOTE_TRY(tote_check_range(name, *factor, 0, most));
  *factor = tote_max(*factor, 1);
  return TOTE_OK;
}

tote_status tote_check_input(const char *name, const tote_view *array, unsigned types) {
  TOTE_REQUIRE(array, "%s is NULL; pass a valid pointer", name);
  return tote_check_array(name, *array, types);
}

tote_status tote_check_buffer(const char *name, const tote_buffer *array, unsigned types) {
  TOTE_REQUIRE(array, "%s is NULL; pass a valid pointer", name);
  return tote_check_array(name, tote_view_of(*array), types);
}

tote_status tote_check_result(const char *name, const tote_buffer *array, unsigned types,
                              int64_t count, const char *why) {
  TOTE_REQUIRE(array, "%s is NULL; pass a valid pointer", name);
  return tote_check_sized(name, tote_view_of(*array), types, count, why);
}

tote_status tote_check_multiple(const char *name, int64_t count, int64_t each, const char *what,
                                int64_t *quotient) {
  *quotient = each > 1 ? count / each : count * each;
  TOTE_REQUIRE(*quotient * each == count,
               "%s has %" PRId64 " in all; that must be a multiple of the %" PRId64 " %s", name,
               count, each, what);
  return TOTE_OK;
}

tote_status tote_check_product(const char *name, int64_t *total, int64_t factor) {
  int64_t product = 0;
  TOTE_REQUIRE(factor >= 0 && tote_add_product(&product, *total, factor),
               "%s is %" PRId64 "; it must be 0 or more, and small enough for the result to fit in "
               "memory",
               name, factor);
  *total = product;
  return TOTE_OK;
}

tote_status tote_check_segments(tote_name name, const tote_segments *segments, int64_t *count) {
  TOTE_REQUIRE((unsigned)segments->form <= TOTE_ENDS,
               "the form of %s is %d; use TOTE_OFFSETS, TOTE_LENGTHS, TOTE_STARTS or TOTE_ENDS",
               tote_name_text(name), (int)segments->form);
  *count = tote_segment_count(segments);
  return tote_check_array(tote_name_text(name), segments->array, TOTE_INTS);
}
