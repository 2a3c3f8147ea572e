/* Reads the bytes of a file in memory, and fails with the file's name on a read beyond them. */
#ifndef BENCH_SPAN_H
#define BENCH_SPAN_H

#include <stdint.h>

#include "console.h"

typedef struct file_span {
  const char *path;
  const unsigned char *data;
  uint64_t size;
} file_span;

static inline file_span span_part(file_span span, uint64_t start, uint64_t size) {
  if (start > span.size || size > span.size - start)
    fail("%s is cut short or damaged; write it again with torch.save", span.path);
  return (file_span){span.path, span.data + start, size};
}

/* Takes bytes off the front. */
static inline file_span span_take(file_span *span, uint64_t size) {
  const file_span front = span_part(*span, 0, size);
  *span = span_part(*span, size, span->size - size);
  return front;
}

/* Takes a little-endian number off the front. */
static inline uint64_t span_take_number(file_span *span, uint64_t size) {
  const file_span field = span_take(span, size);
  uint64_t number = 0;
  while (size--) number = number << 8 | field.data[size];
  return number;
}

#endif
