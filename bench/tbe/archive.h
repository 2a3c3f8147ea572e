/* Reads the uncompressed ZIP archives that torch.save writes, in place. */
#ifndef BENCH_ARCHIVE_H
#define BENCH_ARCHIVE_H

#include <stdint.h>

/* Some of a file's bytes. Reading beyond them fails with a message that names the file. */
typedef struct file_span {
  const char *path;
  const unsigned char *data;
  uint64_t size;
} file_span;

file_span span_part(file_span span, uint64_t start, uint64_t size);

/* Takes bytes, or a little-endian number, off the front. */
file_span span_take(file_span *span, uint64_t size);
uint64_t span_take_number(file_span *span, uint64_t size);

file_span archive_open(const char *path);
void archive_close(file_span archive);

/* The content of the member with this name, below the archive's one top folder. */
file_span archive_member(file_span archive, const char *name);

#endif
