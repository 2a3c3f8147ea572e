/* Lookups wait on memory, so every kernel asks for rows well before it reads them. */
#ifndef TOTE_CPU_KERNELS_PREFETCH_H
#define TOTE_CPU_KERNELS_PREFETCH_H

#include "cpu/kernels.h"
#include "cpu/simd/vector.h"

/* How many rows ahead to ask for, when each takes `bytes`. */
TOTE_RULE int64_t rows_ahead(int64_t bytes) {
  enum { BYTES_AHEAD = 8192, FEWEST = 2, MOST = 32 };
  return tote_max(FEWEST, tote_min(BYTES_AHEAD / bytes, MOST));
}

/* Rows in memory. Addresses are integers, because an id is prefetched before it is checked. */
typedef struct row_stream {
  uintptr_t base, stride;
  int64_t bytes;
  bool straddles; /* a row can reach into one more line than its size calls for */
} row_stream;

TOTE_RULE row_stream row_stream_of(const void *base, int64_t stride, int64_t bytes) {
  const uintptr_t steps = (uintptr_t)base | (uintptr_t)stride | TOTE_LINE;
  const int64_t latest_start = TOTE_LINE - (int64_t)(steps & -steps);
  return (row_stream){(uintptr_t)base, (uintptr_t)stride, bytes,
                      latest_start + bytes > tote_round_up(bytes, TOTE_LINE)};
}

/* To the second-level cache, which can wait for more lines at once than the first. */
TOTE_RULE void prefetch_line(uintptr_t address) {
  __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

/* `bytes` stands in for rows->bytes, so that a constant can unroll the loop. */
TOTE_RULE void prefetch_row(const row_stream *rows, int64_t row, int64_t bytes) {
  const uintptr_t start = rows->base + (uintptr_t)row * rows->stride;
  const tote_span lines = {0, (int)((bytes + TOTE_LINE - 1) / TOTE_LINE)};
  TOTE_EACH_PIECE (i, lines) prefetch_line(start + (uintptr_t)i * TOTE_LINE);
  if (rows->straddles) prefetch_line(start + (uintptr_t)rows->bytes - 1);
}

/* For a pass over a large array that now reads these bytes. It asks for as many later ones, from
 * four pages in turn: memory delivers four streams faster than one. */
TOTE_RULE void prefetch_pages(const void *here, uintptr_t bytes) {
  enum { PAGE = 4096, PAGES = 4, ROUND = PAGE * PAGES, STEP = 2 * TOTE_LINE };
  for (uintptr_t done = 0; done < bytes; done += STEP) {
    const uintptr_t later = (uintptr_t)here + done + ROUND, step = later % ROUND / STEP;
    const uintptr_t address = later - later % ROUND + step % PAGES * PAGE + step / PAGES * STEP;
    prefetch_line(address);
    prefetch_line(address + TOTE_LINE);
  }
}

/* Whether rows of floats should be written past the caches, which saves fetching each line first:
 * they fill whole lines, and the call moves too many bytes for them to stay cached. */
TOTE_RULE bool worth_streaming(int64_t moved, const void *first, int64_t stride) {
  return moved >= 24 << 20 && ((uintptr_t)first | (uintptr_t)stride) % TOTE_LINE == 0;
}

#endif
