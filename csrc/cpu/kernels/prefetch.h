/* Lookups wait on memory, so every kernel asks for rows well before it reads them. */
#ifndef TOTE_CPU_KERNELS_PREFETCH_H
#define TOTE_CPU_KERNELS_PREFETCH_H

#include "cpu/kernels.h"
#include "cpu/simd/vector.h"

/* How many rows ahead to ask for, when each takes `bytes`. */
TOTE_RULE int64_t rows_ahead(int64_t bytes) {
  enum { BYTES_AHEAD = 8192, FEWEST = 2, MOST = 64 };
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

/* `bytes` stands in for rows->bytes, so that a constant can unroll the loop. */
TOTE_RULE void prefetch_row(const row_stream *rows, int64_t row, int64_t bytes) {
  const uintptr_t start = rows->base + (uintptr_t)row * rows->stride;
  const tote_span lines = {0, (int)((bytes + TOTE_LINE - 1) / TOTE_LINE)};
  /* NOLINTBEGIN(performance-no-int-to-ptr) */
  TOTE_EACH_PIECE (i, lines) __builtin_prefetch((const void *)(start + (uintptr_t)i * TOTE_LINE));
  if (rows->straddles) __builtin_prefetch((const void *)(start + (uintptr_t)rows->bytes - 1));
  /* NOLINTEND(performance-no-int-to-ptr) */
}

#endif
