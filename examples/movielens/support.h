/* Reports errors and allocates memory. The example stops at its first error. */
#ifndef MOVIELENS_SUPPORT_H
#define MOVIELENS_SUPPORT_H

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((format(printf, 1, 2))) static inline _Noreturn void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("movielens: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  exit(1);
}

/* Returns `count` zeroed elements. */
static inline void *allocate(int64_t count, size_t size) {
  void *data = calloc(count > 0 ? (size_t)count : 1, size);
  if (!data) fail("out of memory for %lld elements of %zu bytes", (long long)count, size);
  return data;
}

#endif
