/* These kernels sum the gradients of each run of sorted items. They then update the row, or append,
 * add or square the sum. */
#ifndef TOTE_CPU_KERNELS_BACKWARD_H
#define TOTE_CPU_KERNELS_BACKWARD_H

#include "cpu/kernels/prefetch.h"
#include "common/counters.h"

/* The generated file that includes this one defines this name. */
extern const tote_fixed_kernels TOTE_FIXED_KERNELS;

/* This holds what it takes to read one fragment of each item's gradient. A kernel works it out
 * once, since that takes as long as reading a short run. */
typedef struct gradient_reader {
  tote_term *first_term;
  int64_t term_stride;
  const float *gradient;
  row_stream stream;
  int64_t prefetch_end; /* the first item that prefetches no later one */
} gradient_reader;

/* Returns how many items ahead to prefetch. The table's rows take their share of the cache. */
TOTE_INLINE int64_t items_ahead(tote_row_fragment fragment) {
  return rows_ahead(2 * fragment.vec_slots * (int64_t)sizeof(vf));
}

/* Returns a reader for the fragment that starts at `column`. */
TOTE_INLINE gradient_reader gradient_reader_of(const tote_sorted_lookups *sorted, int column,
                                               tote_row_fragment fragment) {
  const float *gradient = sorted->gradient + column;
  return (gradient_reader){.first_term = sorted->first_term,
                           .term_stride = sorted->term_stride,
                           .gradient = gradient,
                           .stream = row_stream_of(gradient, sorted->gradient_stride * 4,
                                                   row_reach(TOTE_FP32, fragment.width)),
                           .prefetch_end =
                               sorted->gradient_is_far ? sorted->count - items_ahead(fragment) : 0};
}

/* Sets sum[] to the sum of the gradients of items [first, end). */
TOTE_INLINE void sum_in_registers(const gradient_reader *reader, int64_t first, int64_t end,
                                  tote_row_fragment fragment, vf *sum) {
  const int64_t stride = reader->term_stride, bytes = fragment.vec_slots * (int64_t)sizeof(vf);
  TOTE_EACH_VEC_SLOT (i, fragment) sum[i] = vf_set(0.0f);
  for (int64_t n = first; n < end; n++) {
    tote_term *term = tote_term_at(reader->first_term, stride, n);
    if (n < reader->prefetch_end)
      prefetch_row(&reader->stream, tote_term_at(term, stride, items_ahead(fragment))->source,
                   bytes);
    const float *row =
        (const float *)((const char *)reader->gradient + term->source * reader->stream.stride);
    const vf scale = vf_set(term->scale);
    TOTE_EACH_VEC_SLOT (i, fragment)
      sum[i] = vf_fma(scale, tote_load_floats(row, tote_vec_slot_at(fragment, i)), sum[i]);
  }
}

/* Sets one tile of an aligned row to the sum of items [first, end), which it keeps in registers. */
TOTE_INLINE void sum_tile(int vectors, const tote_sorted_lookups *sorted, int64_t first,
                          int64_t end, tote_tile tile, float *to) {
  const tote_row_fragment fragment = {tile.width, vectors, false};
  vf sum[TOTE_MAX_TILE_VECTORS];
  const gradient_reader reader = gradient_reader_of(sorted, tile.column, fragment);
  sum_in_registers(&reader, first, end, fragment, sum);
  TOTE_EACH_VEC_SLOT (i, fragment) ((vf *)(to + tile.column))[i] = sum[i];
}

/* Sets an aligned, padded row to the sum of items [first, end). */
static inline void sum_items(const tote_sorted_lookups *sorted, int64_t first, int64_t end,
                             float *sum) {
  const int width = sorted->table->width, step = sorted->tile_width;
  for (int column = 0; column < width; column += step) {
    const tote_tile tile = {column, (int)tote_min(step, width - column)};
    TOTE_FIXED_KERNELS.sum[(tile.width - 1) / TOTE_VECTOR](sorted, first, end, tile, sum);
  }
}

/* Does the same for a run of a block or more. It sums the items after the run's last block, and
 * adds the blocks, which are already summed. */
OUT_OF_LINE void sum_long_run(const tote_sorted_lookups *sorted, int64_t first, int64_t end,
                              float *buffer) {
  const tote_row_fragment fragment = tote_row_fragment_of(sorted->table->width);
  const int64_t blocks = (end - first) / sorted->block, padded = tote_padded_width(fragment.width);
  const float *block_sums = sorted->block_sums + first / sorted->block * padded;
  sum_items(sorted, first + blocks * sorted->block, end, buffer);
  for (int64_t b = 0; b < blocks; b++)
    for (int i = 0; i < fragment.vec_slots; i++)
      ((vf *)buffer)[i] += ((const vf *)(block_sums + b * padded))[i];
}

/* Sets an aligned, padded row to the sum of a run. */
TOTE_INLINE void sum_run(const tote_sorted_lookups *sorted, int64_t first, int64_t end,
                         float *buffer) {
  if (TOTE_UNLIKELY(end - first >= sorted->block))
    sum_long_run(sorted, first, end, buffer);
  else
    sum_items(sorted, first, end, buffer);
}

/* An update streams through this many arrays: the weights, and then each state. */
enum { UPDATE_STREAMS = 1 + TOTE_MAX_STATES };

TOTE_INLINE void prefetch_with_state(const row_stream streams[UPDATE_STREAMS], int64_t row,
                                     int64_t weight_bytes) {
  prefetch_row(&streams[0], row, weight_bytes);
  TOTE_EACH_STATE (s)
    if (streams[1 + s].bytes) prefetch_row(&streams[1 + s], row, streams[1 + s].bytes);
}

TOTE_INLINE row_stream state_stream(tote_optimizer optimizer, const tote_row *first_row,
                                    int state) {
  const int64_t bytes = tote_state_width(optimizer, state, first_row->fragment.width) * 4;
  const bool whole = tote_traits_of(optimizer).state[state] == TOTE_PER_WEIGHT;
  return row_stream_of(first_row->state.at[state], bytes,
                       whole ? row_reach(TOTE_FP32, first_row->fragment.width) : bytes);
}

/* Sums each run and updates its row, prefetching the weights and state of later rows. `vectors` is
 * the row's count of vectors, or 0 if that is not a constant. `whole` promises that the last vector
 * is full. */
TOTE_INLINE void update_as(tote_optimizer optimizer, tote_type type, int vectors, bool whole,
                           const tote_sorted_lookups *given, const tote_runs *runs) {
  /* These are copies, so the compiler knows that no store to a table can change them. */
  tote_sorted_lookups sorted = *given;
  if (vectors) sorted.update.max_norm = 0.0f; /* Such steps never get a kernel of fixed width. */
  const tote_table table = *sorted.table;
  const tote_storage storage = tote_storage_for(&sorted.job->lookup.storage, &table);
  const tote_run *run = runs->runs;
  const int64_t count = runs->count;

  const tote_row_fragment fragment = {
      whole ? vectors * TOTE_VECTOR : table.width,
      vectors ? vectors : tote_row_fragment_of(table.width).vec_slots, false};
  const tote_row first_row = tote_row_at(optimizer, type, fragment, &storage, &table, 0);
  row_stream streams[UPDATE_STREAMS];
  streams[0] = row_stream_of(first_row.weights, table.row_stride, row_reach(type, fragment.width));
  const int64_t bytes =
      vectors ? tote_row_bytes(type, (int64_t)vectors * TOTE_VECTOR) : streams[0].bytes;
  int64_t all_bytes = bytes;
  TOTE_EACH_STATE (s) {
    streams[1 + s] = state_stream(optimizer, &first_row, s);
    all_bytes += streams[1 + s].bytes;
  }
  const int64_t ahead = rows_ahead(all_bytes);
  for (int64_t r = 0; r < tote_min(ahead, count); r++)
    prefetch_with_state(streams, run[r].row, bytes);

  /* A row-wise rate comes from a long dependency chain of sums, a root and a division. A row of
   * many vectors, or one that is rounded to 16 bits, takes so many instructions that the CPU cannot
   * start on the next row's chain meanwhile. Such rows go through each stage a few at a time, so
   * that their chains overlap. */
  enum { MOST_AT_ONCE = 4, FEW_VECTORS = 8 };
  const bool interleaves = vectors > (type == TOTE_FP32 ? FEW_VECTORS : 0) &&
                           tote_traits_of(optimizer).state[0] == TOTE_PER_ROW;
  const int at_once = interleaves ? MOST_AT_ONCE : 1;
  vf sums[TOTE_MAX_FIXED_WIDTH / TOTE_VECTOR * MOST_AT_ONCE];
  vf registers[TOTE_MAX_FIXED_WIDTH / TOTE_VECTOR];
  vf *g = interleaves ? sums : vectors ? registers : (vf *)runs->buffer;
  float rates[MOST_AT_ONCE];
  /* A row is prefetched in two halves at different stages, which keeps memory busy in both. */
  const int64_t half = bytes / TOTE_LINE / 2 * TOTE_LINE;
  const gradient_reader reader = gradient_reader_of(&sorted, 0, fragment);
  int64_t first = runs->first_item;
  for (int64_t start = 0; start < count; start += at_once, run += at_once) {
    const int rows = interleaves ? (int)tote_min(at_once, count - start) : 1;
    for (int r = 0; r < rows; first = run[r++].end) {
      if (start + r + ahead < count) prefetch_with_state(streams, run[r + ahead].row, half);
      /* Calls get `given`, since passing the address of `sorted` would keep it out of registers. */
      if (!vectors) {
        sum_run(given, first, run[r].end, runs->buffer);
      } else if (TOTE_UNLIKELY(run[r].end - first >= sorted.block)) {
        sum_long_run(given, first, run[r].end, runs->buffer);
        TOTE_EACH_VEC_SLOT (i, fragment) registers[i] = ((const vf *)runs->buffer)[i];
      } else {
        sum_in_registers(&reader, first, run[r].end, fragment, registers);
      }
      if (interleaves)
        TOTE_EACH_VEC_SLOT (i, fragment) g[r * vectors + i] = registers[i];
    }
    for (int r = 0; r < rows; r++) {
      const tote_row row = tote_row_at(optimizer, type, fragment, &storage, &table, run[r].row);
      rates[r] = tote_update_direction(optimizer, &row, &sorted.update, &g[r * vectors]);
    }
    for (int r = 0; r < rows; r++) {
      if (start + r + ahead < count) prefetch_part(&streams[0], run[r + ahead].row, half, bytes);
      const tote_row row = tote_row_at(optimizer, type, fragment, &storage, &table, run[r].row);
      tote_apply_update(optimizer, &row, run[r].row, &sorted.update, rates[r], &g[r * vectors]);
    }
  }
}

/* Updates the rows of some runs, with a loop of its own for rows of whole vectors in a fixed
 * width. */
TOTE_INLINE void update(tote_optimizer optimizer, tote_type type, int vectors,
                        const tote_sorted_lookups *sorted, const tote_runs *runs) {
  const int width = vectors * TOTE_VECTOR;
  if (tote_is_fixed_width(width) && sorted->table->width == width)
    update_as(optimizer, type, vectors, true, sorted, runs);
  else
    update_as(optimizer, type, vectors, false, sorted, runs);
}

/* Sums each run and updates its row, for any optimizer and type. It prefetches as update_as does.
 */
static inline void update_any(const tote_sorted_lookups *sorted, const tote_runs *runs) {
  const tote_optimizer optimizer = sorted->job->lookup.plan.optimizer;
  const tote_table *table = sorted->table;
  const tote_storage storage = tote_storage_for(&sorted->job->lookup.storage, table);
  const tote_row_fragment fragment = tote_row_fragment_of(table->width);
  const tote_row first_row = tote_row_at(optimizer, table->type, fragment, &storage, table, 0);
  row_stream streams[UPDATE_STREAMS];
  streams[0] =
      row_stream_of(first_row.weights, table->row_stride, row_reach(table->type, fragment.width));
  int64_t all_bytes = streams[0].bytes;
  TOTE_EACH_STATE (s) {
    streams[1 + s] = state_stream(optimizer, &first_row, s);
    all_bytes += streams[1 + s].bytes;
  }
  const int64_t ahead = rows_ahead(all_bytes);
  int64_t first = runs->first_item, prefetched = 0;
  for (int64_t r = 0; r < runs->count; first = runs->runs[r++].end) {
    while (prefetched < tote_min(r + 1 + ahead, runs->count))
      prefetch_with_state(streams, runs->runs[prefetched++].row, streams[0].bytes);
    const int64_t number = runs->runs[r].row;
    sum_run(sorted, first, runs->runs[r].end, runs->buffer);
    tote_update_any_row(optimizer,
                        tote_row_at(optimizer, table->type, fragment, &storage, table, number),
                        number, &sorted->job->step, &sorted->update, (vf *)runs->buffer);
  }
}

/* Writes each run's row and sum as an entry of the job's sparse gradient, padded with zeros to the
 * widest table. */
static inline void append(const tote_sorted_lookups *sorted, const tote_runs *runs) {
  const tote_sparse_grad *sparse_grad = &sorted->job->to;
  const tote_row_fragment fragment = tote_row_fragment_of(sorted->table->width);
  const int64_t stride = sorted->job->lookup.plan.max_width;
  int64_t first = runs->first_item;
  for (int64_t r = 0; r < runs->count; first = runs->runs[r++].end) {
    sum_run(sorted, first, runs->runs[r].end, runs->buffer);
    float *to = sparse_grad->values + (runs->first_entry + r) * stride;
    sparse_grad->rows[runs->first_entry + r] = sorted->table->first_row + runs->runs[r].row;
    TOTE_EACH_VEC_SLOT (i, fragment)
      tote_store_floats(to, tote_vec_slot_at(fragment, i), ((vf *)runs->buffer)[i]);
    if (stride > fragment.width)
      memset(to + fragment.width, 0, (size_t)(stride - fragment.width) * 4);
  }
}

/* Adds each run's sum to its row of the job's dense gradient. */
static inline void add_to_dense(const tote_sorted_lookups *sorted, const tote_runs *runs) {
  const tote_row_fragment fragment = tote_row_fragment_of(sorted->table->width);
  float *dense = sorted->job->dense + sorted->table->dense_offset;
  const int64_t bytes = fragment.width * INT64_C(4), ahead = rows_ahead(bytes);
  const row_stream stream = row_stream_of(dense, bytes, row_reach(TOTE_FP32, fragment.width));
  int64_t first = runs->first_item;
  for (int64_t r = 0; r < runs->count; first = runs->runs[r++].end) {
    if (r + ahead < runs->count) prefetch_row(&stream, runs->runs[r + ahead].row, stream.bytes);
    sum_run(sorted, first, runs->runs[r].end, runs->buffer);
    tote_add_to_row(dense + runs->runs[r].row * fragment.width, fragment, (const vf *)runs->buffer);
  }
}

/* Adds each item's gradient to its row of `sums`, in the order of the batch. It passes over the
 * items that name no row. Rows that are padded are written whole, which is faster. */
TOTE_INLINE void scatter_as(int width, const tote_sorted_lookups *unsorted, float *sums,
                            int64_t stride) {
  const tote_sorted_lookups own = *unsorted; /* No store can change a copy. */
  const int whole = width / TOTE_VECTOR, rest = width % TOTE_VECTOR;
  const bool is_padded = stride >= (whole + 1) * TOTE_VECTOR;
  const row_stream stream =
      row_stream_of(own.gradient, own.gradient_stride * 4, row_reach(TOTE_FP32, width));
  const int64_t ahead = rows_ahead(stream.bytes), rows = own.table->rows;
  for (int64_t n = 0; n < own.count; n++) {
    const tote_sort_item item = own.items[n];
    if (n + ahead < own.count &&
        own.items[n + ahead].term.source != own.items[n + ahead - 1].term.source)
      prefetch_row(&stream, own.items[n + ahead].term.source, stream.bytes);
    if (TOTE_UNLIKELY(item.row == rows)) continue;
    const float *from = own.gradient + item.term.source * own.gradient_stride;
    float *to = sums + item.row * stride;
    const vf scale = vf_set(item.term.scale);
#pragma GCC unroll 8
    for (int i = 0; i < whole; i++, from += TOTE_VECTOR, to += TOTE_VECTOR)
      vf_store(to, vf_fma(scale, vf_load(from, TOTE_VECTOR), vf_load(to, TOTE_VECTOR)),
               TOTE_VECTOR);
    if (rest && is_padded)
      vf_store(to, vf_fma(scale, vf_load(from, rest), vf_load(to, TOTE_VECTOR)), TOTE_VECTOR);
    else if (rest)
      vf_store(to, vf_fma(scale, vf_load(from, rest), vf_load(to, rest)), rest);
  }
}

/* Does the same, with a loop of its own for each fixed width. */
static inline void scatter(const tote_sorted_lookups *unsorted, float *sums, int64_t stride) {
#define SCATTER_FIXED(width)                                                                       \
  case width: scatter_as(width, unsorted, sums, stride); break;
  switch (unsorted->table->width) {
    TOTE_EACH_FIXED_WIDTH(SCATTER_FIXED)
  default: scatter_as(unsorted->table->width, unsorted, sums, stride);
  }
#undef SCATTER_FIXED
}

/* Replaces the scale of each run's first item, which is no longer needed, by the squared norm of
 * the run's sum. */
static inline void square(const tote_sorted_lookups *sorted, const tote_runs *runs) {
  const tote_row_fragment fragment = tote_row_fragment_of(sorted->table->width);
  int64_t first = runs->first_item;
  for (int64_t r = 0; r < runs->count; first = runs->runs[r++].end) {
    tote_term *term = tote_term_at(sorted->first_term, sorted->term_stride, first);
    const float *row = sorted->gradient + term->source * sorted->gradient_stride;
    float scale = term->scale;
    if (runs->runs[r].end - first > 1) { /* Most runs have one item, which needs no summing. */
      sum_run(sorted, first, runs->runs[r].end, runs->buffer);
      row = runs->buffer;
      scale = 1.0f;
    }
    vf squares = vf_set(0.0f);
    TOTE_EACH_VEC_SLOT (i, fragment) {
      const vf x = tote_load_floats(row, tote_vec_slot_at(fragment, i)) * scale;
      squares = vf_fma(x, x, squares);
    }
    term->scale = vf_row_sum(fragment, squares);
  }
}

/* Copies `rows` rows of a gradient, `stride` elements apart, to FP32 rows that are
 * tote_packed_stride apart, and clamps them. */
static inline void pack(tote_view gradient, int64_t start, int64_t stride, int64_t rows, int width,
                        tote_clip clip, float *to) {
  if (rows == 0) return;
  const tote_row_fragment fragment = tote_row_fragment_of(width);
  const int64_t size = tote_float_size(gradient.type), ahead = rows_ahead(width * size);
  const row_stream stream =
      row_stream_of(tote_float_at(gradient, start), stride * size, row_reach(gradient.type, width));
  for (int64_t r = 0; r < rows; r++, to += tote_packed_stride(width)) {
    if (r + ahead < rows) prefetch_row(&stream, r + ahead, stream.bytes);
    const void *from = tote_float_at(gradient, start + r * stride);
    TOTE_EACH_VEC_SLOT (i, fragment) {
      const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
      tote_store_floats(to, vec_slot, tote_load_gradient(gradient.type, from, vec_slot, clip));
    }
  }
}

#endif
