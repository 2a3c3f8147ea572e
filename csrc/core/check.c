/* Checks the structs, arrays and numbers that callers pass to entry points. */
#include "core/check.h"

#include <stdio.h>
#include <string.h>

enum { LARGEST_STRUCT = 4096 };

static tote_status read_struct_size(const char *name, const void *given, size_t least,
                                    size_t *size) {
  TOTE_REQUIRE(given, "%s is NULL; pass a valid pointer", name);
  memcpy(size, given, sizeof *size);
  TOTE_REQUIRE(*size >= least && *size <= LARGEST_STRUCT,
               "%s.struct_size is %zu; set it to sizeof the struct", name, *size);
  return TOTE_OK;
}

tote_status tote_read_struct(const char *name, const void *from, size_t least, void *to,
                             size_t size) {
  size_t given = 0;
  TOTE_TRY(read_struct_size(name, from, least, &given));
  for (size_t i = size; i < given; i++)
    TOTE_REQUIRE(((const char *)from)[i] == 0,
                 "%s.struct_size is %zu and it sets a field that Tote " TOTE_VERSION
                 " does not have; upgrade the library",
                 name, given);
  memset(to, 0, size);
  memcpy(to, from, given < size ? given : size);
  return TOTE_OK;
}

tote_status tote_read_element(const char *name, const void *array, int64_t index, size_t least,
                              void *to, size_t size) {
  size_t stride = 0, given = 0;
  TOTE_TRY(read_struct_size(name, array, least, &stride));
  const char *element = (const char *)array + (size_t)index * stride;
  /* Compare the sizes before copying, since a larger one would lead past the array's end. */
  memcpy(&given, element, sizeof given);
  TOTE_REQUIRE(given == stride, "%s.struct_size is %zu; it must be %zu, as in the first one", name,
               given, stride);
  return tote_read_struct(name, element, least, to, size);
}

tote_status tote_write_struct(const char *name, const void *from, size_t size, void *to,
                              size_t least) {
  size_t given = 0;
  TOTE_TRY(read_struct_size(name, to, least, &given));
  memset(to, 0, given);
  memcpy(to, from, given < size ? given : size);
  memcpy(to, &given, sizeof given);
  return TOTE_OK;
}

tote_status tote_check_type(const char *name, tote_type type, unsigned types) {
  if ((unsigned)type < TOTE_TYPE_COUNT && (types & TOTE_ONLY(type))) return TOTE_OK;
  char list[128] = "";
  for (int t = 0; types >> t; t++) {
    if (!(types & TOTE_ONLY(t))) continue;
    const size_t used = strlen(list);
    const char *separator = types >> (t + 1) ? ", " : " or ";
    (void)snprintf(list + used, sizeof list - used, "%s%s", used ? separator : "",
                   tote_type_name((tote_type)t));
  }
  return tote_fail(TOTE_INVALID_ARGUMENT, "%s%stype is %s (%d); use %s", name, *name ? "." : "",
                   tote_type_name(type), (int)type, list);
}

tote_status tote_check_array(const char *name, tote_view array, unsigned types) {
  if (array.count == 0) return tote_check_type(name, array.type, TOTE_ANY_TYPE);
  TOTE_TRY(tote_check_type(name, array.type, types));
  const int64_t size = tote_type_size(array.type);
  int64_t bytes = 0;
  TOTE_REQUIRE(array.count > 0 && tote_add_product(&bytes, array.count, size),
               "%s.count is %" PRId64 "; it must be the number of elements", name, array.count);
  TOTE_REQUIRE(array.data, "%s.data is NULL but its count is %" PRId64 "; point it at the elements",
               name, array.count);
  TOTE_REQUIRE(((uintptr_t)array.data & (uintptr_t)(size - 1)) == 0,
               "%s.data is %p; it must be aligned to the %" PRId64 " bytes of %s", name, array.data,
               size, tote_type_name(array.type));
  return TOTE_OK;
}

tote_status tote_check_sized(const char *name, tote_view array, unsigned types, int64_t count,
                             const char *why) {
  TOTE_REQUIRE(array.count == count, "%s.count is %" PRId64 "; it must be %" PRId64 ", %s", name,
               array.count, count, why);
  return tote_check_array(name, array, types);
}

tote_status tote_check_optional(const char *name, tote_view array, unsigned types, int64_t count,
                                const char *why) {
  /* A pointer with no count is a forgotten count, and must not pass for an array left out. */
  return tote_check_sized(name, array, types, array.count || array.data ? count : 0, why);
}

tote_status tote_check_range(const char *name, int64_t value, int64_t low, int64_t high) {
  TOTE_REQUIRE(value >= low && value <= high,
               "%s is %" PRId64 "; it must be from %" PRId64 " to %" PRId64, name, value, low,
               high);
  return TOTE_OK;
}

bool tote_add_product(int64_t *total, int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > TOTE_MAX_BYTES - *total) return false;
  *total += product;
  return true;
}
