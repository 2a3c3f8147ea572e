#include "archive.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "console.h"

/* The fixed part of each kind of record, in bytes. Field positions are those of the ZIP format. */
enum { END_SIZE = 22, LOCATOR_SIZE = 20, ENTRY_SIZE = 46, HEADER_SIZE = 30 };

static _Noreturn void damaged(file_span span) {
  fail("%s is cut short or damaged; write it again with torch.save", span.path);
}

file_span span_part(file_span span, uint64_t start, uint64_t size) {
  if (start > span.size || size > span.size - start) damaged(span);
  return (file_span){span.path, span.data + start, size};
}

file_span span_take(file_span *span, uint64_t size) {
  const file_span front = span_part(*span, 0, size);
  *span = span_part(*span, size, span->size - size);
  return front;
}

static uint64_t number_at(file_span span, uint64_t start, uint64_t size) {
  const file_span field = span_part(span, start, size);
  uint64_t number = 0;
  while (size--) number = number << 8 | field.data[size];
  return number;
}

uint64_t span_take_number(file_span *span, uint64_t size) {
  return number_at(span_take(span, size), 0, size);
}

static bool has_mark(file_span span, uint64_t start, const char *mark) {
  return start < span.size && strlen(mark) <= span.size - start &&
         !memcmp(span.data + start, mark, strlen(mark));
}

file_span archive_open(const char *path) {
  const int file = open(path, O_RDONLY | O_NONBLOCK);
  struct stat status;
  if (file < 0 || fstat(file, &status) != 0) fail("cannot open %s: %s", path, strerror(errno));
  if (!S_ISREG(status.st_mode)) fail("%s is not a regular file", path);
  if (!status.st_size) fail("%s is empty", path);
  const void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  if (data == MAP_FAILED) fail("cannot read %s: %s", path, strerror(errno));
  close(file);
  const file_span archive = {path, data, (uint64_t)status.st_size};
  if (has_mark(archive, 0, "\x1f\x8b")) fail("%s is compressed; unpack it with gunzip", path);
  if (!has_mark(archive, 0, "PK\3\4"))
    fail("%s is not in the format that torch.save has written since PyTorch 1.6", path);
  return archive;
}

void archive_close(file_span archive) { munmap((void *)archive.data, archive.size); }

static file_span directory_of(file_span archive) {
  const uint64_t end = archive.size - END_SIZE, locator = end - LOCATOR_SIZE;
  if (!has_mark(archive, end, "PK\5\6")) damaged(archive);
  if (!has_mark(archive, locator, "PK\6\7"))
    return span_part(archive, number_at(archive, end + 16, 4), number_at(archive, end + 12, 4));
  const file_span wide_end = span_part(archive, number_at(archive, locator + 8, 8), 56);
  return span_part(archive, number_at(wide_end, 48, 8), number_at(wide_end, 40, 8));
}

/* A 32-bit field that is full has its value next in the entry's ZIP64 block. */
static uint64_t widen(uint64_t field, file_span *block) {
  return field == UINT32_MAX ? span_take_number(block, 8) : field;
}

static file_span content_of(file_span archive, file_span entry, file_span extra) {
  if (number_at(entry, 10, 2) != 0)
    fail("%s has compressed members; write it again with torch.save", archive.path);
  file_span block = span_part(extra, 0, 0);
  while (extra.size) {
    const uint64_t kind = span_take_number(&extra, 2);
    const file_span body = span_take(&extra, span_take_number(&extra, 2));
    if (kind == 1) block = body;
  }
  const uint64_t size = widen(number_at(entry, 24, 4), &block);
  widen(number_at(entry, 20, 4), &block); /* the compressed size */
  const uint64_t start = widen(number_at(entry, 42, 4), &block);
  const file_span header = span_part(archive, start, HEADER_SIZE);
  return span_part(archive,
                   start + HEADER_SIZE + number_at(header, 26, 2) + number_at(header, 28, 2), size);
}

file_span archive_member(file_span archive, const char *name) {
  for (file_span directory = directory_of(archive); directory.size;) {
    const file_span entry = span_take(&directory, ENTRY_SIZE);
    file_span path = span_take(&directory, number_at(entry, 28, 2));
    const file_span extra = span_take(&directory, number_at(entry, 30, 2));
    span_take(&directory, number_at(entry, 32, 2)); /* a comment */
    while (path.size && span_take_number(&path, 1) != '/') continue;
    if (path.size == strlen(name) && has_mark(path, 0, name))
      return content_of(archive, entry, extra);
  }
  fail("%s has no member %s; write it again with torch.save", archive.path, name);
}
