/* Kernels that sum each run of sorted items and pass the sum on. */
#ifndef TOTE_CPU_KERNELS_BACKWARD_H
#define TOTE_CPU_KERNELS_BACKWARD_H

#include "cpu/kernels/prefetch.h"
#include "common/optimizers.h"

/* Defined by the generated file that includes this one. */
extern const tote_fixed_kernels TOTE_FIXED_KERNELS;

/* Adds items [first, end) to sum[], which holds `span` from `column` on. */
TOTE_INLINE void add_items(const tote_sorted_lookups *group, int64_t first, int64_t end, int column,
                           tote_row_fragment fragment, vf *sum) {
  const tote_item *items = group->items;
  const float *gradient = group->gradient + column;
  const int64_t stride = group->gradient_stride, bytes = fragment.vec_slots * (int64_t)sizeof(vf);
  const row_stream stream =
      row_stream_of(gradient, stride * 4, row_reach(TOTE_FP32, fragment.width));
  const int64_t ahead = rows_ahead(bytes);
  const int64_t prefetch_end = group->gradient_is_far ? group->count - ahead : 0;
  for (int64_t n = first; n < end; n++) {
    if (n < prefetch_end) prefetch_row(&stream, items[n + ahead].source, bytes);
    const float *row = gradient + items[n].source * stride;
    const vf scale = vf_set(items[n].scale);
    TOTE_EACH_VEC_SLOT (i, fragment)
      sum[i] = vf_fma(scale, tote_load_floats(row, tote_vec_slot_at(fragment, i)), sum[i]);
  }
}

TOTE_INLINE void sum_tile(int vectors, const tote_sorted_lookups *group, int64_t first, int64_t end,
                          tote_tile tile, float *to) {
  const tote_row_fragment fragment = {tile.width, vectors};
  vf sum[TOTE_MAX_TILE_VECTORS];
  TOTE_EACH_VEC_SLOT (i, fragment) sum[i] = vf_set(0.0f);
  add_items(group, first, end, tile.column, fragment, sum);
  TOTE_EACH_VEC_SLOT (i, fragment) ((vf *)(to + tile.column))[i] = sum[i];
}

/* Sets an aligned, padded row to the sum of items [first, end). */
static inline void sum_items(const tote_sorted_lookups *group, int64_t first, int64_t end,
                             float *sum) {
  const int width = group->table->width, step = tote_tile_width(width, TOTE_VECTOR);
  for (int column = 0; column < width; column += step) {
    const tote_tile tile = {column, (int)tote_min(step, width - column)};
    TOTE_FIXED_KERNELS.sum[(tile.width - 1) / TOTE_VECTOR](group, first, end, tile, sum);
  }
}

/* The same for a run of a block or more: its head, the blocks already summed, then its tail. */
__attribute__((noinline, unused)) static void
sum_long_run(const tote_sorted_lookups *group, int64_t first, int64_t end, float *buffer) {
  const tote_row_fragment fragment = tote_row_fragment_of(group->table->width);
  const int64_t first_block = tote_divide_up(first, group->block), end_block = end / group->block;
  const int64_t padded = tote_padded_width(fragment.width);
  vf *sum = (vf *)buffer, *tail = (vf *)(buffer + padded);
  sum_items(group, first, first_block * group->block, buffer);
  for (int64_t b = first_block; b < end_block; b++)
    for (int i = 0; i < fragment.vec_slots; i++)
      sum[i] += ((const vf *)(group->block_sums + b * padded))[i];
  sum_items(group, end_block * group->block, end, (float *)tail);
  for (int i = 0; i < fragment.vec_slots; i++) sum[i] += tail[i];
}

/* Puts a run's sum in g[], which is `buffer` unless the width is fixed and g[] is in registers. */
TOTE_INLINE void sum_run(const tote_sorted_lookups *group, int64_t first, int64_t end, bool fixed,
                         tote_row_fragment fragment, float *buffer, vf *g) {
  if (TOTE_UNLIKELY(end - first >= group->block)) {
    sum_long_run(group, first, end, buffer);
    if (fixed)
      TOTE_EACH_VEC_SLOT (i, fragment) g[i] = ((const vf *)buffer)[i];
  } else if (fixed) {
    TOTE_EACH_VEC_SLOT (i, fragment) g[i] = vf_set(0.0f);
    add_items(group, first, end, 0, fragment, g);
  } else {
    sum_items(group, first, end, buffer);
  }
}

/* The arrays that an update streams through: the weights, and then each state. */
enum { UPDATE_STREAMS = 1 + TOTE_MAX_STATES };

TOTE_INLINE void prefetch_with_state(const row_stream streams[UPDATE_STREAMS], int64_t row,
                                     int64_t weight_bytes) {
  prefetch_row(&streams[0], row, weight_bytes);
  TOTE_EACH_STATE (s)
    if (streams[1 + s].bytes) prefetch_row(&streams[1 + s], row, streams[1 + s].bytes);
}

TOTE_INLINE row_stream state_stream(tote_optimizer optimizer, const tote_row *top, int state) {
  const int64_t bytes = tote_state_width(optimizer, state, top->fragment.width) * 4;
  const bool whole = tote_traits_of(optimizer).state[state] == TOTE_PER_WEIGHT;
  return row_stream_of(top->state.at[state], bytes,
                       whole ? row_reach(TOTE_FP32, top->fragment.width) : bytes);
}

/* `vectors` is the row's count of them, or 0 for any. `whole` promises that the last is full. */
TOTE_INLINE void update_as(tote_optimizer optimizer, tote_type type, int vectors, bool whole,
                           const tote_sorted_lookups *shared, const tote_runs *runs) {
  /* Copies, which the compiler knows that no store to a table can change. */
  const tote_sorted_lookups group = *shared;
  const tote_table table = *group.table;
  const tote_storage storage = tote_storage_for(&group.job->lookup.storage, &table);
  const tote_run *run = runs->runs;
  const int64_t count = runs->count;

  const tote_row_fragment fragment = {whole ? vectors * TOTE_VECTOR : table.width,
                                      vectors ? vectors
                                              : tote_row_fragment_of(table.width).vec_slots};
  const tote_row top = tote_row_at(optimizer, type, fragment, &storage, &table, 0);
  row_stream streams[UPDATE_STREAMS];
  streams[0] = row_stream_of(top.weights, table.row_stride, row_reach(type, fragment.width));
  const int64_t bytes =
      vectors ? tote_row_bytes(type, (int64_t)vectors * TOTE_VECTOR) : streams[0].bytes;
  int64_t all_bytes = bytes;
  TOTE_EACH_STATE (s) {
    streams[1 + s] = state_stream(optimizer, &top, s);
    all_bytes += streams[1 + s].bytes;
  }
  const int64_t ahead = rows_ahead(all_bytes);
  vf registers[TOTE_MAX_FIXED_WIDTH / TOTE_VECTOR];
  vf *g = vectors ? registers : (vf *)runs->buffer;

  for (int64_t r = 0; r < tote_min(ahead, count); r++)
    prefetch_with_state(streams, run[r].row, bytes);
  /* A row-wise rate ends a long chain of sums, a root and a division. If registers allow, the row
   * before is rounded meanwhile. That saves up to a fifth on 16-bit rows, and nothing on FP32. */
  enum { MOST_LAGGING = 8 };
  const bool lags = type != TOTE_FP32 && vectors && vectors <= MOST_LAGGING &&
                    tote_traits_of(optimizer).state[0] == TOTE_PER_ROW;
  vf earlier[TOTE_MAX_FIXED_WIDTH / TOTE_VECTOR];
  if (lags)
    TOTE_EACH_VEC_SLOT (i, fragment) earlier[i] = g[i] = vf_set(0.0f);
  float rate = 0.0f, earlier_rate = 0.0f;
  int64_t first = runs->first_item;
  for (int64_t r = 0; r < count + lags; r++) {
    if (r + ahead < count) prefetch_with_state(streams, run[r + ahead].row, bytes);
    if (r < count) {
      const int64_t end = run[r].end;
      /* A call that saw the copy's address would push it out of registers. */
      if (vectors && end - first < group.block)
        sum_run(&group, first, end, true, fragment, runs->buffer, g);
      else
        sum_run(shared, first, end, vectors, fragment, runs->buffer, g);
      const tote_row row = tote_row_at(optimizer, type, fragment, &storage, &table, run[r].row);
      rate = tote_update_direction(optimizer, &row, &group.update, g);
      first = end;
    }
    if (r >= lags) {
      const int64_t number = run[r - lags].row;
      const tote_row row = tote_row_at(optimizer, type, fragment, &storage, &table, number);
      tote_apply_update(optimizer, &row, number, &group.update, lags ? earlier_rate : rate,
                        lags ? earlier : g);
    }
    if (lags)
      TOTE_EACH_VEC_SLOT (i, fragment) earlier[i] = g[i];
    earlier_rate = rate;
  }
}

TOTE_INLINE void update(tote_optimizer optimizer, tote_type type, int vectors,
                        const tote_sorted_lookups *group, const tote_runs *runs) {
  const int width = vectors * TOTE_VECTOR;
  if (tote_is_fixed_width(width) && (!tote_updates_tails(type) || group->table->width == width))
    update_as(optimizer, type, vectors, true, group, runs);
  else
    update_as(optimizer, type, vectors, false, group, runs);
}

static inline void append(const tote_sorted_lookups *group, const tote_runs *runs) {
  const tote_sparse_grad *list = &group->job->to;
  const tote_row_fragment fragment = tote_row_fragment_of(group->table->width);
  const int64_t stride = group->job->lookup.plan.max_width;
  int64_t first = runs->first_item;
  for (int64_t r = 0; r < runs->count; first = runs->runs[r++].end) {
    sum_run(group, first, runs->runs[r].end, false, fragment, runs->buffer, NULL);
    float *to = list->values + (runs->first_entry + r) * stride;
    list->rows[runs->first_entry + r] = group->table->first_row + runs->runs[r].row;
    TOTE_EACH_VEC_SLOT (i, fragment)
      tote_store_floats(to, tote_vec_slot_at(fragment, i), ((vf *)runs->buffer)[i]);
    if (stride > fragment.width)
      memset(to + fragment.width, 0, (size_t)(stride - fragment.width) * 4);
  }
}

static inline void add_to_dense(const tote_sorted_lookups *group, const tote_runs *runs) {
  const tote_row_fragment fragment = tote_row_fragment_of(group->table->width);
  float *dense = group->job->dense + group->table->dense_offset;
  const int64_t bytes = fragment.width * INT64_C(4), ahead = rows_ahead(bytes);
  const row_stream stream = row_stream_of(dense, bytes, row_reach(TOTE_FP32, fragment.width));
  int64_t first = runs->first_item;
  for (int64_t r = 0; r < runs->count; first = runs->runs[r++].end) {
    if (r + ahead < runs->count) prefetch_row(&stream, runs->runs[r + ahead].row, stream.bytes);
    sum_run(group, first, runs->runs[r].end, false, fragment, runs->buffer, NULL);
    tote_add_to_row(dense + runs->runs[r].row * fragment.width, fragment, (const vf *)runs->buffer);
  }
}

/* Replaces the scale of each run's first item, which is then spent, by its sum's squared norm. */
static inline void square(const tote_sorted_lookups *group, const tote_runs *runs) {
  const tote_row_fragment fragment = tote_row_fragment_of(group->table->width);
  tote_item *items = (tote_item *)group->items;
  int64_t first = runs->first_item;
  for (int64_t r = 0; r < runs->count; first = runs->runs[r++].end) {
    const float *row = group->gradient + items[first].source * group->gradient_stride;
    float scale = items[first].scale;
    if (runs->runs[r].end - first > 1) { /* Most runs have one item, which needs no summing. */
      sum_run(group, first, runs->runs[r].end, false, fragment, runs->buffer, NULL);
      row = runs->buffer;
      scale = 1.0f;
    }
    vf squares = vf_set(0.0f);
    TOTE_EACH_VEC_SLOT (i, fragment) {
      const vf x = tote_load_floats(row, tote_vec_slot_at(fragment, i)) * scale;
      squares = vf_fma(x, x, squares);
    }
    items[first].scale = vf_row_sum(fragment, squares);
  }
}

static inline void pack(tote_view gradient, int64_t start, int64_t stride, int64_t rows, int width,
                        tote_clip clip, float *to) {
  if (rows == 0) return;
  const tote_row_fragment fragment = tote_row_fragment_of(width);
  const int64_t size = tote_float_size(gradient.type), ahead = rows_ahead(width * size);
  const row_stream stream =
      row_stream_of(tote_float_at(gradient, start), stride * size, row_reach(gradient.type, width));
  for (int64_t r = 0; r < rows; r++, to += width) {
    if (r + ahead < rows) prefetch_row(&stream, r + ahead, stream.bytes);
    const void *from = tote_float_at(gradient, start + r * stride);
    TOTE_EACH_VEC_SLOT (i, fragment) {
      const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
      tote_store_floats(to, vec_slot, tote_load_gradient(gradient.type, from, vec_slot, clip));
    }
  }
}

#endif
