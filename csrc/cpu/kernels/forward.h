/* These kernels read the rows that a range of ids names. They pool them, copy them, or take their
 * dot products with a gradient. */
#ifndef TOTE_CPU_KERNELS_FORWARD_H
#define TOTE_CPU_KERNELS_FORWARD_H

#include "cpu/kernels/codes.h"
#include "cpu/kernels/row_reader.h"
#include "common/trained_rows.h"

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

enum { BAGS_AHEAD = 8 };

/* Returns whether to prefetch the output of the bag that is BAGS_AHEAD later. That gains a tenth if
 * the output is large and its rows, of `bytes` each and `stride` apart, do not fill whole lines. */
TOTE_INLINE bool should_prefetch(const tote_buffer *output, const void *first, int64_t stride,
                                 int64_t bytes) {
  enum { LARGE_OUTPUT = 1 << 20 }; /* elements */
  return output->type == TOTE_FP32 && output->count >= LARGE_OUTPUT &&
         ((uintptr_t)first | (uintptr_t)stride | (uintptr_t)bytes) % TOTE_LINE;
}

/* Returns the place of vector i in a row of `width` outputs. It leaves off the last vector's lanes
 * that hold padding codes. */
TOTE_INLINE tote_vec_slot output_slot(tote_row_fragment fragment, int width, int i) {
  tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
  if (i == fragment.vec_slots - 1) vec_slot.count -= fragment.width - width;
  return vec_slot;
}

OUT_OF_LINE void store_halves(tote_type type, void *row, tote_row_fragment fragment, int width,
                              const vf *values) {
  for (int i = 0; i < fragment.vec_slots; i++)
    tote_store(type, row, output_slot(fragment, width, i), values[i]);
}

/* Stores one tile of a bag's sum, which has `width` columns, in the output's type. */
TOTE_INLINE void store_sum(tote_type type, bool stream, char *row, tote_row_fragment fragment,
                           int width, const vf *sum) {
  if (stream) {
    TOTE_EACH_VEC_SLOT (i, fragment) vf_stream((float *)row + i * TOTE_VECTOR, sum[i]);
  } else if (type == TOTE_FP32) {
    TOTE_EACH_VEC_SLOT (i, fragment)
      tote_store(TOTE_FP32, row, output_slot(fragment, width, i), sum[i]);
  } else {
    vf copy[TOTE_MAX_TILE_VECTORS];
    TOTE_EACH_VEC_SLOT (i, fragment) copy[i] = sum[i];
    store_halves(type, row, fragment, width, copy);
  }
}

/* Returns the fragment in which a tile is pooled. If it has several vectors, the last overlaps.
 * That must then start on a byte, so it takes in any padding of the last byte of codes. */
TOTE_INLINE tote_row_fragment pooled_fragment(tote_type type, int width, int vectors) {
  const int bits = tote_type_bits(type), per_byte = bits < 8 ? 8 / bits : 1;
  if (vectors == 1) return (tote_row_fragment){width, 1, false};
  return (tote_row_fragment){(width + per_byte - 1) & -per_byte, vectors, true};
}

/* This says what a pooling loop may take for granted. */
typedef enum pool_case {
  ANY_TILE,
  UNWEIGHTED, /* The ids have no weights. */
  PLAIN       /* The tile is also whole vectors. */
} pool_case;

/* Pools one tile of each bag of a range, with the sum in registers. */
TOTE_INLINE int64_t pool_as(tote_type type, int vectors, pool_case known,
                            const tote_bag_range *range, tote_tile tile,
                            const tote_buffer *output) {
  const tote_bags *bags = &range->lookup->bags;
  const float *weights = known == ANY_TILE ? bags->weights : NULL;
  const int width = known == PLAIN ? vectors * TOTE_VECTOR : tile.width;
  const tote_row_fragment fragment = pooled_fragment(type, width, vectors);
  const int bits = tote_type_bits(type);
  const int64_t bytes = tote_row_bytes(type, (int64_t)vectors * TOTE_VECTOR);
  const int64_t before_tile = tote_code_bytes(bits, tile.column);
  const int to_end = range->table->width - tile.column;
  const tote_minifloat fp8 = range->table->fp8;
  const bool stream = should_stream(range, output, range->slice.output + tile.column,
                                    range->slice.output_stride, tile.width);
  int64_t position = tote_offset(bags, range->first);
  row_window window;
  start_window(&window, range, tile,
               fragment.overlaps ? tote_row_bytes(type, width) : row_reach(type, width), position,
               tote_offset(bags, range->end));
  row_reader reader = reader_of_window(&window, known == PLAIN && !tote_is_scaled(type));

  const tote_pooling pooling = range->lookup->plan.pooling;
  const tote_view offsets = bags->offsets;
  const tote_type output_type = output->type;
  const int64_t out_stride = range->slice.output_stride * tote_float_size(output_type);
  char *out = element_at(output, tote_bag_output(&range->slice, range->first) + tile.column);
  const bool prefetches_output =
      should_prefetch(output, out, out_stride, range->table->width * INT64_C(4));

  for (int64_t bag = range->first, last = range->end; bag < last; bag++, out += out_stride) {
    const int64_t end = tote_int_at(offsets, bag + 1), length = end - position;
    if (prefetches_output) /* The extra byte reaches a further line that the tile may straddle. */
      prefetch_lines((uintptr_t)out + (uintptr_t)(BAGS_AHEAD * out_stride),
                     vectors * (int64_t)sizeof(vf) + 1);
    vf sum[TOTE_MAX_TILE_VECTORS], scalings = vf_set(0.0f);
    TOTE_EACH_VEC_SLOT (i, fragment) sum[i] = vf_set(0.0f);
    for (const char *row = NULL; position < end; position++) {
      if (!read_row(&reader, bytes, &row)) continue;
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
          if (known != ANY_TILE)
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
    store_sum(output_type, stream, out, fragment, width, sum);
  }
  if (stream) vf_stream_end();
  return window.bad;
}

/* Pools one tile of each bag of a range, and returns the count of bad ids. The commonest cases have
 * loops of their own. */
TOTE_INLINE int64_t pool(tote_type type, int vectors, const tote_bag_range *range, tote_tile tile,
                         const tote_buffer *output) {
#ifdef TOTE_FIXED_SHAPES
  enum { FEW_VECTORS = 8 }; /* With more, testing for weights is a small part of a row's work. */
  const int width = vectors * TOTE_VECTOR;
  if (!range->lookup->bags.weights) {
    if (tote_is_fixed_width(width) && (type == TOTE_FP32 || width >= 64) && tile.width == width)
      return pool_as(type, vectors, PLAIN, range, tile, output);
    if (vectors <= FEW_VECTORS) return pool_as(type, vectors, UNWEIGHTED, range, tile, output);
  }
#endif
  return pool_as(type, vectors, ANY_TILE, range, tile, output);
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
  const int64_t bytes = row_reach(type, fragment.width);
  row_window window;
  start_window(&window, range, (tote_tile){0, fragment.width}, bytes, range->first, range->end);
  row_reader reader = reader_of_window(&window, true);
  for (int64_t position = range->first; position < range->end; position++) {
    void *out = element_at(output, position * fragment.width);
    const char *row = NULL;
    if (!read_row(&reader, bytes, &row)) {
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
  return window.bad;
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
  const int64_t bytes = row_reach(type, fragment.width);
  row_window window;
  start_window(&window, range, (tote_tile){0, fragment.width}, bytes, position,
               tote_offset(bags, range->end));
  row_reader reader = reader_of_window(&window, true);

  for (int64_t bag = range->first; bag < range->end; bag++) {
    const int64_t end = tote_offset(bags, bag + 1);
    const float factor = tote_bag_factor(range->lookup->plan.pooling, bags, bag, end - position);
    const void *incoming = tote_float_at(job->gradient, tote_bag_output(&range->slice, bag));
    TOTE_EACH_VEC_SLOT (i, fragment)
      g[i] = tote_load_gradient(job->gradient.type, incoming, tote_vec_slot_at(fragment, i), clip);
    for (const char *row = NULL; position < end; position++) {
      job->result[position] = 0.0f;
      if (!read_row(&reader, bytes, &row)) continue;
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
  return window.bad;
}

#endif
