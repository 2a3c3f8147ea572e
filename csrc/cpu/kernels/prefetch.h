/* These functions prefetch rows. Lookups wait on memory, so every kernel prefetches a row well
 * before it reads it. */
#ifndef TOTE_CPU_KERNELS_PREFETCH_H
#define TOTE_CPU_KERNELS_PREFETCH_H

#include "cpu/kernels.h"
#include "cpu/simd/vector.h"

/* Code outside a kernel's inner loop is not inlined, so that the kernel's many variants share one
 * copy. */
#define OUT_OF_LINE __attribute__((noinline, unused)) static

enum { MOST_ROWS_AHEAD = 128 };

/* Returns how many rows ahead to prefetch, when each takes `bytes`. */
TOTE_INLINE int64_t rows_ahead(int64_t bytes) {
  enum { BYTES_AHEAD = 8192, FEWEST = 2 };
  return tote_max(FEWEST, tote_min(BYTES_AHEAD / bytes, MOST_ROWS_AHEAD));
}

/* Returns the bytes that reading a row waits for. A masked load waits even for a line that lies
 * wholly in its masked lanes, so that line must be prefetched too. */
TOTE_INLINE int64_t row_reach(tote_type type, int width) {
  const int tail = width % TOTE_VECTOR;
  const int vector = type != TOTE_FP32 || tail > 8 ? TOTE_VECTOR : tail > 4 ? 8 : 4;
  const int padded = (width + vector - 1) & -vector; /* A division would cost more than a row. */
  return tote_row_bytes(type, tote_type_bits(type) < 8 ? width : padded);
}

/* A row stream says where rows lie in memory. Addresses are integers, because an id's row is
 * prefetched before the id is checked. */
typedef struct row_stream {
  uintptr_t base, stride;
  int64_t bytes;
  bool straddles; /* a row can reach into one more line than its size calls for */
} row_stream;

/* Returns a stream of rows that are `stride` bytes apart, of which `bytes` are read. */
TOTE_INLINE row_stream row_stream_of(const void *base, int64_t stride, int64_t bytes) {
  const uintptr_t steps = (uintptr_t)base | (uintptr_t)stride | TOTE_LINE;
  const int64_t latest_start = TOTE_LINE - (int64_t)(steps & -steps);
  return (row_stream){(uintptr_t)base, (uintptr_t)stride, bytes,
                      latest_start + bytes > tote_round_up(bytes, TOTE_LINE)};
}

/* Prefetches a line into the first-level cache. Stopping at the second is about a tenth slower, on
 * AMD and Intel. */
TOTE_INLINE void prefetch_line(uintptr_t address) {
  __builtin_prefetch((const void *)address, 0, 3); /* NOLINT(performance-no-int-to-ptr) */
}

/* Prefetches consecutive lines. The loop is unrolled, because one instruction that steps through a
 * row's lines sets off the CPU's own prefetcher, which then wastes a third of the memory's time
 * beyond the row's end. */
TOTE_INLINE void prefetch_lines(uintptr_t start, int64_t bytes) {
#pragma GCC unroll 16
  for (int64_t i = 0; i < bytes; i += TOTE_LINE) prefetch_line(start + (uintptr_t)i);
}

OUT_OF_LINE void prefetch_any_lines(uintptr_t start, int64_t bytes) {
  prefetch_lines(start, bytes);
  __asm__ volatile(""); /* or GCC finds that the function does nothing, and drops its calls */
}

/* Prefetches bytes [first, end) of one row, but not a further line that they straddle. */
TOTE_INLINE void prefetch_part(const row_stream *rows, int64_t row, int64_t first, int64_t end) {
  const uintptr_t start = rows->base + (uintptr_t)row * rows->stride + (uintptr_t)first;
  if (__builtin_constant_p(end - first))
    prefetch_lines(start, end - first);
  else
    prefetch_any_lines(start, end - first);
}

/* Prefetches one row. `bytes` stands in for rows->bytes, so that it can be a constant. If it is
 * less, the lines between it and a straddled last line are left for prefetch_part. */
TOTE_INLINE void prefetch_row(const row_stream *rows, int64_t row, int64_t bytes) {
  prefetch_part(rows, row, 0, bytes);
  if (rows->straddles)
    prefetch_line(rows->base + (uintptr_t)row * rows->stride + (uintptr_t)rows->bytes - 1);
}

/* A call that moves this many bytes leaves none of its first results in the caches. */
enum { STREAMING_FROM = 24 << 20 };

/* Returns whether to write rows of floats with non-temporal stores, which saves fetching each line
 * first. They must fill whole lines, and the call must move too many bytes for them to stay
 * cached. */
TOTE_INLINE bool worth_streaming(int64_t moved, const void *first, int64_t stride) {
  return moved >= STREAMING_FROM && ((uintptr_t)first | (uintptr_t)stride) % TOTE_LINE == 0;
}

#endif
