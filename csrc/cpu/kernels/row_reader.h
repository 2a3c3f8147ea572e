/* A row reader walks a range of ids, and prefetches their rows across the ends of bags.
 *
 * It checks the ids and turns them into addresses a window at a time, in vectors. A kernel's inner
 * loop then has no arithmetic on ids, and is the same for both their types. The fewer instructions
 * a row takes, the more rows the CPU waits for at once. */
#ifndef TOTE_CPU_KERNELS_ROW_READER_H
#define TOTE_CPU_KERNELS_ROW_READER_H

#include "cpu/kernels/prefetch.h"

/* A short row is prefetched again when its id is SOON ids ahead. */
enum { WINDOW_IDS = 256, SOON = 16 };

/* This holds the addresses of some ids' rows. They are moved on by the columns before the tile, so
 * a tile looks like a whole row, except for where its scale and bias are. */
typedef struct row_window {
  tote_view ids;
  row_stream stream;
  int64_t rows, ahead;
  int64_t next, end; /* the positions that are still to enter it */
  int64_t bad;       /* the count of bad ids so far */
  tote_bad_ids policy;
  /* After those of the window's ids come `ahead` more, which are only prefetched. An id that names
   * no row has the address of the window itself, which costs nothing to prefetch. */
  uintptr_t addresses[WINDOW_IDS + MOST_ROWS_AHEAD];
} row_window;

/* This is the part of a reader that a kernel keeps in registers. */
typedef struct row_reader {
  row_window *window;
  const uintptr_t *next;
  int64_t ahead, last_byte;
  bool straddles, prefetches_twice;
} row_reader;

/* Writes the addresses of `count` ids as if all were rows, and returns whether they are. */
TOTE_INLINE bool write_addresses(tote_type id_type, row_window *window, int64_t first,
                                 int64_t count, uintptr_t *restrict to) {
  const tote_view ids = {window->ids.data, 0, id_type};
  const uint64_t base = window->stream.base, stride = window->stream.stride,
                 last = (uint64_t)window->rows - 1;
  /* The top bit gets set by an empty table, a negative id, or an id beyond the last row. */
  uint64_t signs = last;
#pragma omp simd reduction(| : signs)
  for (int64_t i = 0; i < count; i++) {
    const uint64_t id = (uint64_t)tote_int_at(ids, first + i);
    signs |= id | (last - id);
    to[i] = base + id * stride;
  }
  return !(signs >> 63);
}

/* Fills a window with the next ids, after the `kept` addresses that it has. */
OUT_OF_LINE void fill_window(row_window *window, int64_t kept) {
  const int64_t first = window->next, left = window->end - first;
  const int64_t room = tote_min(WINDOW_IDS, kept + left) + window->ahead - kept,
                count = tote_min(room, left);
  uintptr_t *to = window->addresses + kept;
  const bool are_rows = window->ids.type == TOTE_INT64
                            ? write_addresses(TOTE_INT64, window, first, count, to)
                            : write_addresses(TOTE_INT32, window, first, count, to);
  for (int64_t i = 0; i < count && !are_rows; i++) {
    const int64_t row = tote_row_of_id(tote_int_at(window->ids, first + i), window->rows,
                                       window->policy, &window->bad);
    to[i] =
        row < 0 ? (uintptr_t)window : window->stream.base + (uintptr_t)row * window->stream.stride;
  }
#pragma omp simd
  for (int64_t i = count; i < room; i++) to[i] = (uintptr_t)window;
  window->next += count;
  /* The next ids are wanted all at once, by this range or by the one that follows it. */
  const int64_t size = window->ids.type == TOTE_INT64 ? 8 : 4;
  prefetch_lines((uintptr_t)window->ids.data + (uintptr_t)(window->next * size), count * size);
}

/* Moves a window on, once its first WINDOW_IDS addresses have been read. */
OUT_OF_LINE void slide_window(row_window *window) {
  memcpy(window->addresses, window->addresses + WINDOW_IDS,
         (size_t)window->ahead * sizeof(uintptr_t));
  fill_window(window, window->ahead);
}

/* Returns the stream of one tile of a table's rows, of which `bytes` are read. */
TOTE_INLINE row_stream tile_stream(const tote_bag_range *range, int column, int64_t bytes) {
  const tote_table *table = range->table;
  const char *weights = table->rows ? tote_rows_of(&range->lookup->storage, table) +
                                          tote_code_bytes(tote_type_bits(table->type), column)
                                    : NULL;
  return row_stream_of(weights, table->row_stride, bytes);
}

static inline void prefetch_rows(const row_stream *stream, tote_view ids, int64_t first,
                                 int64_t end) {
  for (int64_t p = first; p < end; p++) prefetch_row(stream, tote_int_at(ids, p), stream->bytes);
}

/* Prefetches the first rows of positions [first, end), for a kernel that will run soon. */
static inline void prefetch_first_rows(const tote_bag_range *range, int64_t first, int64_t end) {
  const row_stream stream =
      tile_stream(range, 0, tote_row_bytes(range->table->type, range->table->width));
  prefetch_rows(&stream, range->lookup->bags.ids, first,
                tote_min(first + rows_ahead(stream.bytes), end));
}

/* Fills a window with the first of positions [first, end), and prefetches their first rows. Of
 * each, `bytes` will be read. */
OUT_OF_LINE void start_window(row_window *window, const tote_bag_range *range, tote_tile tile,
                              int64_t bytes, int64_t first, int64_t end) {
  const tote_table *table = range->table;
  /* One tile of a wide quantized row is summed in a few nanoseconds, so the prefetches must run at
   * least this many rows ahead to hide a cache miss. */
  const int64_t fewest_ahead =
      tote_type_bits(table->type) <= 8 && tile.width < table->width ? 64 : 0;
  window->ids = range->lookup->bags.ids;
  window->stream = tile_stream(range, tile.column, bytes);
  window->rows = table->rows;
  window->ahead = tote_min(tote_max(rows_ahead(bytes), fewest_ahead), tote_max(end - first, SOON));
  window->next = first;
  window->end = end;
  window->bad = 0;
  window->policy = range->lookup->plan.bad_ids;
  if (!range->prefetched || tile.column)
    prefetch_rows(&window->stream, window->ids, first, tote_min(first + window->ahead, end));
  fill_window(window, 0);
}

/* Returns a reader of a window that has been started. Rows that are seldom aligned to lines are all
 * taken to straddle one, since a needless prefetch costs less than a branch. */
TOTE_INLINE row_reader reader_of_window(row_window *window, bool is_often_aligned) {
  enum { CACHED_BYTES = 2 << 20 };
  const row_stream stream = window->stream;
  /* Short rows come so fast that the CPU drops some prefetches. Issuing each twice gains a
   * twentieth, unless the table is small or its rows are single lines. */
  const bool is_large = (uintptr_t)window->rows * stream.stride > CACHED_BYTES;
  return (row_reader){.window = window,
                      .next = window->addresses,
                      .ahead = window->ahead,
                      .last_byte = stream.bytes - 1,
                      .straddles = stream.straddles || !is_often_aligned,
                      .prefetches_twice =
                          is_large && (stream.bytes > TOTE_LINE || stream.straddles)};
}

/* Prefetches the row of the id that is `ahead` after the reader's next. */
TOTE_INLINE void prefetch_later_row(const row_reader *reader, int64_t ahead, int64_t bytes) {
  const row_stream row = {reader->next[ahead], 0, reader->last_byte + 1, reader->straddles};
  prefetch_row(&row, 0, bytes);
}

/* Sets `*row` to the address of the next id's row, and prefetches a later one. Returns false if the
 * id names no row. */
TOTE_INLINE bool read_row(row_reader *reader, int64_t bytes, const char **row) {
  enum { SHORT_ROW = 4 * TOTE_LINE }; /* Such a row's `ahead` is at least SOON. */
  if (TOTE_UNLIKELY(reader->next == reader->window->addresses + WINDOW_IDS)) {
    slide_window(reader->window);
    reader->next = reader->window->addresses;
  }
  prefetch_later_row(reader, reader->ahead, bytes);
  if (__builtin_constant_p(bytes) && bytes <= SHORT_ROW && reader->prefetches_twice)
    prefetch_later_row(reader, SOON, bytes);
  *row = (const char *)*reader->next++; /* NOLINT(performance-no-int-to-ptr) */
  return !TOTE_UNLIKELY(*row == (const char *)reader->window);
}

#endif
