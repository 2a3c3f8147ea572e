/* These kernels read the rows that a range of ids names. They pool them, copy them, or take their
 * dot products with a gradient. */
#ifndef TOTE_CPU_KERNELS_FORWARD_H
#define TOTE_CPU_KERNELS_FORWARD_H

#include "cpu/kernels/codes.h"
#include "cpu/kernels/prefetch.h"
#include "common/trained_rows.h"

/* A row reader walks a range of ids, prefetching across the ends of bags. The addresses that it
 * gives are moved on by the columns before the tile, so a tile looks like a whole row, except for
 * where its scale and bias are. */
typedef struct row_reader {
  tote_view ids;
  const char *weights;
  row_stream stream;
  int64_t rows, ahead, end, bad;
  tote_bad_ids policy;
} row_reader;

/* Code outside a kernel's inner loop is not inlined, so that the kernel's many variants share one
 * copy. */
#define OUT_OF_LINE __attribute__((noinline, unused)) static

/* Returns a reader for positions [first, end), and prefetches its first rows. */
OUT_OF_LINE row_reader start_reading(tote_type type, const tote_bag_range *range, tote_tile tile,
                                     int64_t first, int64_t end) {
  const tote_table *table = range->table;
  const int64_t bytes = row_reach(type, tile.width);
  const char *weights = table->rows ? tote_rows_of(&range->lookup->storage, table) +
                                          tote_code_bytes(tote_type_bits(type), tile.column)
                                    : NULL;
  /* One tile of a wide quantized row is summed in a few nanoseconds, so the prefetches must run at
   * least this many rows ahead to hide a cache miss. */
  const int64_t fewest_ahead = tote_type_bits(type) <= 8 && tile.width < table->width ? 64 : 0;
  const row_reader reader = {.ids = range->lookup->bags.ids,
                             .weights = weights,
                             .stream = row_stream_of(weights, table->row_stride, bytes),
                             .rows = table->rows,
                             .ahead = tote_max(rows_ahead(bytes), fewest_ahead),
                             .end = end,
                             .policy = range->lookup->plan.bad_ids};
  if (range->prefetched && tile.column == 0) return reader;
  for (int64_t p = first; p < tote_min(first + reader.ahead, end); p++)
    prefetch_row(&reader.stream, tote_int_at(reader.ids, p), bytes);
  return reader;
}

/* Prefetches the first rows of positions [first, end), for a kernel that will run soon. */
static inline void prefetch_first_rows(const tote_bag_range *range, int64_t first, int64_t end) {
  (void)start_reading(range->table->type, range, (tote_tile){0, range->table->width}, first, end);
}

/* Sets `*row` to the address of the row at `position`, and prefetches a later one. Returns false if
 * the id stands for no row. */
TOTE_INLINE bool read_row(row_reader *reader, int64_t position, int64_t bytes, const char **row) {
  enum { SHORT_ROW = 4 * TOTE_LINE, SOON = 16 };
  if (position + reader->ahead < reader->end) {
    prefetch_row(&reader->stream, tote_int_at(reader->ids, position + reader->ahead), bytes);
    /* Short rows come so fast that the CPU drops some prefetches. Issuing each twice gains a
     * twentieth. */
    if (__builtin_constant_p(bytes) && bytes <= SHORT_ROW)
      prefetch_row(&reader->stream, tote_int_at(reader->ids, position + SOON), bytes);
  }
  int64_t id = tote_int_at(reader->ids, position);
  if (TOTE_UNLIKELY((uint64_t)id >= (uint64_t)reader->rows)) {
    id = tote_row_of_id(id, reader->rows, reader->policy, &reader->bad);
    if (id < 0) return false;
  }
  *row = reader->weights + (uintptr_t)id * reader->stream.stride;
  return true;
}

/* Loads one vector of a row or a tile of any type. Its codes, if it has any, end `width` columns
 * on. */
TOTE_INLINE vf load_any(tote_type type, tote_minifloat fp8, const char *row, int width,
                        tote_vec_slot vec_slot) {
  if (type == TOTE_TRAINED_INT8) return tote_decode_trained(row, row + width, vec_slot);
  return tote_load_any(type, fp8, row, vec_slot);
}

TOTE_INLINE void *element_at(const tote_buffer *buffer, int64_t index) {
  return (char *)buffer->data + index * tote_float_size(buffer->type);
}

/* Returns whether to write this range's output with non-temporal stores. */
OUT_OF_LINE bool should_stream(const tote_bag_range *range, const tote_buffer *output,
                               int64_t start, int64_t stride, int width) {
  const int64_t moved =
      range->lookup->bags.ids.count * range->table->row_stride + output->count * 4;
  return output->type == TOTE_FP32 &&
         worth_streaming(moved, element_at(output, start), (stride | width) * 4);
}

OUT_OF_LINE void store_halves(tote_type type, void *row, int width, const vf *values) {
  const tote_row_fragment fragment = tote_row_fragment_of(width);
  for (int i = 0; i < fragment.vec_slots; i++)
    tote_store(type, row, tote_vec_slot_at(fragment, i), values[i]);
}

/* Stores one tile of a bag's sum in the output's type. */
TOTE_INLINE void store_sum(tote_type type, bool stream, char *row, tote_row_fragment fragment,
                           const vf *sum) {
  if (stream) {
    TOTE_EACH_VEC_SLOT (i, fragment)
      vf_stream((float *)row + tote_vec_slot_at(fragment, i).column, sum[i]);
  } else if (type == TOTE_FP32) {
    TOTE_EACH_VEC_SLOT (i, fragment)
      tote_store(TOTE_FP32, row, tote_vec_slot_at(fragment, i), sum[i]);
  } else {
    vf copy[TOTE_MAX_TILE_VECTORS];
    TOTE_EACH_VEC_SLOT (i, fragment) copy[i] = sum[i];
    store_halves(type, row, fragment.width, copy);
  }
}

/* Pools one tile of each bag of a range, with the sum in registers. The ids are of `id_type`.
 * `plain` promises that the tile is whole vectors and that the ids have no weights. */
TOTE_INLINE int64_t pool_as(tote_type type, int vectors, bool plain, tote_type id_type,
                            const tote_bag_range *range, tote_tile tile,
                            const tote_buffer *output) {
  const tote_bags *bags = &range->lookup->bags;
  const float *weights = plain ? NULL : bags->weights;
  const tote_row_fragment fragment = {plain ? vectors * TOTE_VECTOR : tile.width, vectors};
  const int bits = tote_type_bits(type);
  const int64_t bytes = tote_row_bytes(type, (int64_t)vectors * TOTE_VECTOR);
  const int64_t before_tile = tote_code_bytes(bits, tile.column);
  const int to_end = range->table->width - tile.column;
  const tote_minifloat fp8 = range->table->fp8;
  const bool stream = should_stream(range, output, range->slice.output + tile.column,
                                    range->slice.output_stride, tile.width);
  int64_t position = tote_offset(bags, range->first);
  const row_reader start =
      start_reading(type, range, tile, position, tote_offset(bags, range->end));
  row_reader reader =
      start; /* No call has seen this copy's address, so it can live in registers. */
  reader.ids.type = id_type;

  const tote_pooling pooling = range->lookup->plan.pooling;
  const tote_view offsets = bags->offsets;
  const tote_type output_type = output->type;
  const int64_t out_stride = range->slice.output_stride * tote_float_size(output_type);
  char *out = element_at(output, tote_bag_output(&range->slice, range->first) + tile.column);

  for (int64_t bag = range->first, last = range->end; bag < last; bag++, out += out_stride) {
    const int64_t end = tote_int_at(offsets, bag + 1), length = end - position;
    vf sum[TOTE_MAX_TILE_VECTORS], scalings = vf_set(0.0f);
    TOTE_EACH_VEC_SLOT (i, fragment) sum[i] = vf_set(0.0f);
    for (const char *row = NULL; position < end; position++) {
      if (!read_row(&reader, position, bytes, &row)) continue;
      const vf weight = vf_set(weights ? weights[position] : 1.0f);
      if (tote_is_scaled(type)) {
        /* A row's bias is the same in every column, so the biases are added up separately. */
        const vf scaling = tote_load_scaling(row - before_tile) * weight;
        scalings += scaling;
        add_codes(bits, fragment, vf_even(scaling), (const uint8_t *)row + TOTE_HALF_SCALING, sum);
      } else if (type == TOTE_FP8) {
        add_minifloats(fp8, fragment, weight, row, sum);
      } else {
        TOTE_EACH_VEC_SLOT (i, fragment) {
          const vf x = load_any(type, fp8, row, to_end, tote_vec_slot_at(fragment, i));
          if (plain)
            sum[i] += x;
          else
            sum[i] = vf_fma(weight, x, sum[i]);
        }
      }
    }
    if (tote_is_scaled(type)) {
      finish_codes(bits, fragment, sum);
      TOTE_EACH_VEC_SLOT (i, fragment) sum[i] += vf_odd(scalings);
    }
    if (type == TOTE_FP8) finish_minifloats(fp8, fragment, sum);

    if (pooling == TOTE_POOL_MEAN) {
      const float factor = tote_bag_factor(pooling, bags, bag, length);
      TOTE_EACH_VEC_SLOT (i, fragment) sum[i] = sum[i] * factor;
    }
    store_sum(output_type, stream, out, fragment, sum);
  }
  if (stream) vf_stream_end();
  return reader.bad;
}

/* Pools one tile of each bag of a range, and returns the count of bad ids. The fewer instructions a
 * row takes, the more rows the CPU waits for at once, so the commonest case has a loop of its
 * own. */
TOTE_INLINE int64_t pool(tote_type type, int vectors, const tote_bag_range *range, tote_tile tile,
                         const tote_buffer *output) {
  const tote_bags *bags = &range->lookup->bags;
#ifdef TOTE_FIXED_SHAPES
  const int width = vectors * TOTE_VECTOR;
  if (tote_is_fixed_width(width) && (type == TOTE_FP32 || width >= 64) && tile.width == width &&
      !bags->weights)
    return bags->ids.type == TOTE_INT64
               ? pool_as(type, vectors, true, TOTE_INT64, range, tile, output)
               : pool_as(type, vectors, true, TOTE_INT32, range, tile, output);
#endif
  return pool_as(type, vectors, false, bags->ids.type, range, tile, output);
}

/* Pools one tile of any size from a table of TOTE_TRAINED_INT8, which has no unrolled kernels. */
static inline int64_t pool_trained(const tote_bag_range *range, tote_tile tile,
                                   const tote_buffer *output) {
  return pool(TOTE_TRAINED_INT8, tote_row_fragment_of(tile.width).vec_slots, range, tile, output);
}

/* Writes a row of output for each id, without pooling, and returns the count of bad ids. */
TOTE_INLINE int64_t gather(tote_type type, const tote_bag_range *range, const tote_buffer *output) {
  const tote_row_fragment fragment = tote_row_fragment_of(range->table->width);
  const tote_type output_type = output->type;
  const tote_minifloat fp8 = range->table->fp8;
  const bool stream = should_stream(range, output, 0, fragment.width, fragment.width);
  row_reader reader =
      start_reading(type, range, (tote_tile){0, fragment.width}, range->first, range->end);
  for (int64_t position = range->first; position < range->end; position++) {
    void *out = element_at(output, position * fragment.width);
    const char *row = NULL;
    if (!read_row(&reader, position, reader.stream.bytes, &row)) {
      memset(out, 0, (size_t)(fragment.width * tote_float_size(output_type)));
    } else if (stream) {
      TOTE_EACH_VEC_SLOT (i, fragment) {
        const tote_vec_slot whole = {i * TOTE_VECTOR, TOTE_VECTOR};
        vf_stream((float *)out + whole.column, load_any(type, fp8, row, fragment.width, whole));
      }
    } else {
      TOTE_EACH_VEC_SLOT (i, fragment) {
        const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
        tote_store(output_type, out, vec_slot, load_any(type, fp8, row, fragment.width, vec_slot));
      }
    }
  }
  if (stream) vf_stream_end();
  return reader.bad;
}

/* Writes the gradient of each id's weight, which is the dot product of its row with its bag's
 * gradient. Returns the count of bad ids. `buffer` holds one aligned, padded row. */
static inline int64_t weight_gradient(const tote_bag_range *range,
                                      const tote_weight_gradient_job *job, float *buffer) {
  const tote_bags *bags = &range->lookup->bags;
  const tote_type type = range->table->type;
  const tote_row_fragment fragment = tote_row_fragment_of(range->table->width);
  const tote_clip clip = tote_clip_of(&job->step);
  vf *g = (vf *)buffer;
  int64_t position = tote_offset(bags, range->first);
  row_reader reader = start_reading(type, range, (tote_tile){0, fragment.width}, position,
                                    tote_offset(bags, range->end));

  for (int64_t bag = range->first; bag < range->end; bag++) {
    const int64_t end = tote_offset(bags, bag + 1);
    const float factor = tote_bag_factor(range->lookup->plan.pooling, bags, bag, end - position);
    const void *incoming = tote_float_at(job->gradient, tote_bag_output(&range->slice, bag));
    TOTE_EACH_VEC_SLOT (i, fragment)
      g[i] = tote_load_gradient(job->gradient.type, incoming, tote_vec_slot_at(fragment, i), clip);
    for (const char *row = NULL; position < end; position++) {
      job->result[position] = 0.0f;
      if (!read_row(&reader, position, reader.stream.bytes, &row)) continue;
      vf dot = vf_set(0.0f);
      if (type == TOTE_TRAINED_INT8) {
        TOTE_EACH_VEC_SLOT (i, fragment)
          dot = vf_fma(g[i], tote_load_trained(row, fragment.width, tote_vec_slot_at(fragment, i)),
                       dot);
      } else {
        TOTE_EACH_VEC_SLOT (i, fragment)
          dot = vf_fma(g[i], tote_load(type, row, tote_vec_slot_at(fragment, i)), dot);
      }
      job->result[position] = factor * vf_sum(dot);
    }
  }
  return reader.bad;
}

#endif
