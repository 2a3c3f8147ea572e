/* These maps add up segments. The terms are also divided into blocks of a fixed length, and a first
 * map sums each block that lies within one segment. So a long segment spreads over threads, while
 * the order of its additions depends on the data alone. common/maps.h says what a map is. */
#ifndef TOTE_COMMON_SUMS_H
#define TOTE_COMMON_SUMS_H

#include "common/segments.h"
#include "common/types.h"

enum { TOTE_SUM_BLOCK = 2048, TOTE_ROW_BLOCK = 64 };

/* A CPU prefetches the row whose key comes this many later. */
enum { TOTE_ROWS_AHEAD = 8 };

/* This is a range of block numbers. */
typedef struct tote_block_range {
  int64_t first, end;
} tote_block_range;

/* Returns the blocks that lie wholly within terms [first, end). */
TOTE_INLINE tote_block_range tote_blocks_within(int64_t first, int64_t end, int64_t block) {
  const tote_block_range blocks = {(int64_t)((uint64_t)(first + block - 1) / (uint64_t)block),
                                   (int64_t)((uint64_t)end / (uint64_t)block)};
  return blocks;
}

/* This is a partial sum. That of floats is `number`. That of integers is high * 2^32 + low, which
 * cannot overflow. */
typedef struct tote_partial {
  int64_t high, low;
  int64_t negative; /* not 0 if some term was negative */
  float number;
} tote_partial;

/* Two maps share these arguments, and sum each segment to one number. */
typedef struct tote_sums {
  tote_name name;
  const int64_t *csr_offsets; /* if NULL, each segment is one row */
  int64_t count, width;
  tote_view values;
  bool of_lengths; /* The values are lengths, so none may be negative. */
  tote_partial *blocks;
  tote_buffer sums;
} tote_sums, tote_block_sums;

/* Three maps share these arguments, and sum the rows of `from` that have the same key into the row
 * of `to` that the key names. `keys` are sorted, and `order` has the row of `from` for each. */
typedef struct tote_row_sums {
  const int64_t *keys, *order;
  int64_t count, width, from_stride;
  tote_view from;
  float *blocks;
  tote_buffer to;
} tote_row_sums, tote_block_row_sums, tote_double_row_sums;

#ifdef TOTE_LANES_ARE_DEFINED

/* Returns one element of an FP32, FP16 or BF16 array. */
TOTE_DEVICE_INLINE float tote_float_element(tote_view array, int64_t index) {
  if (array.type == TOTE_FP32) return ((const float *)array.data)[index];
  return vf_first(tote_load(array.type, tote_float_at(array, index), tote_scalar_slot()));
}

/* Sets one element of an FP32, FP16 or BF16 array. */
TOTE_DEVICE_INLINE void tote_set_float(tote_buffer array, int64_t index, float x) {
  if (array.type == TOTE_FP32)
    ((float *)array.data)[index] = x;
  else
    tote_store(array.type, (uint16_t *)array.data + index, tote_scalar_slot(), vf_set(x));
}

/* Returns one element of an array of any floating-point type. */
TOTE_DEVICE_INLINE double tote_double_element(tote_view array, int64_t index) {
  if (array.type == TOTE_FP64) return ((const double *)array.data)[index];
  return tote_float_element(array, index);
}

/* Sets one element of an array of any floating-point type. */
TOTE_DEVICE_INLINE void tote_set_double(tote_buffer array, int64_t index, double x) {
  if (array.type == TOTE_FP64)
    ((double *)array.data)[index] = x;
  else
    tote_set_float(array, index, (float)x);
}

TOTE_DEVICE_INLINE int64_t tote_sum_start(const tote_sums *m, int64_t segment) {
  return (m->csr_offsets ? m->csr_offsets[segment] : segment) * m->width;
}

/* Adds this lane's share of terms [first, end), which are at most two blocks long, to its sum. */
TOTE_DEVICE_INLINE void tote_add_terms(const tote_sums *m, int64_t first, int64_t end, int lanes,
                                       tote_partial *sum) {
  const tote_view values = m->values;
  int64_t high = 0, low = 0, signs = 0;
  if (values.type == TOTE_INT32) {
    if (first < end && tote_add_small((const int32_t *)values.data + first, end - first, &sum->low))
      return;
    for (int64_t i = first + tote_lane(lanes); i < end; i += lanes) {
      low += ((const int32_t *)values.data)[i];
      signs |= ((const int32_t *)values.data)[i];
    }
  } else if (values.type == TOTE_INT64) {
    for (int64_t i = first + tote_lane(lanes); i < end; i += lanes) {
      const int64_t x = ((const int64_t *)values.data)[i];
      high += x >> 32;
      low += x & UINT32_MAX;
      signs |= x;
    }
  } else if (first < end) {
    const void *start = tote_float_at(values, first);
    if (values.type == TOTE_FP32 &&
        tote_add_few((const float *)start, end - first, values.count - first, &sum->number))
      return;
    const tote_row_fragment fragment =
        tote_row_fragment_at(end - first, lanes, (uintptr_t)start, values.type);
    vf x = vf_set(0.0f);
    TOTE_EACH_VEC_SLOT (i, fragment)
      x = x + tote_load(values.type, start, tote_vec_slot_at(fragment, i));
    sum->number += vf_row_sum(tote_row_fragment_at(1, 1, 1, TOTE_FP32), x);
  }
  sum->high += high;
  sum->low += low;
  sum->negative |= signs < 0;
}

/* Returns to every lane the sum over all lanes, with `low` from 0 to 2^32 - 1. */
TOTE_DEVICE_INLINE tote_partial tote_reduce_lanes(const tote_sums *m, tote_partial sum, int lanes) {
  if (tote_is_float(m->values.type)) {
    sum.number = tote_lanes_sum(sum.number, lanes);
    return sum;
  }
  sum.low = tote_lanes_sum(sum.low, lanes);
  sum.high = tote_lanes_sum(sum.high, lanes) + (sum.low >> 32);
  sum.low &= UINT32_MAX;
  sum.negative = tote_lanes_sum(sum.negative, lanes);
  return sum;
}

/* Sums one block, if it lies within one segment. */
TOTE_DEVICE_INLINE tote_fault tote_block_sums_at(const tote_block_sums *m, int64_t block,
                                                 int lanes) {
  const int64_t first = block * TOTE_SUM_BLOCK, end = first + TOTE_SUM_BLOCK;
  const int64_t row = first / m->width;
  const int64_t segment =
      m->csr_offsets ? tote_find_segment(m->csr_offsets, 0, m->count, row) : row;
  if (tote_sum_start(m, segment) > first || tote_sum_start(m, segment + 1) < end)
    return tote_no_fault();
  tote_partial sum = {0, 0, 0, 0};
  tote_add_terms(m, first, end, lanes, &sum);
  sum = tote_reduce_lanes(m, sum, lanes);
  if (tote_lane(lanes) == 0) m->blocks[block] = sum;
  return tote_no_fault();
}

/* Sums one segment: the terms before its whole blocks, the sums of those, and the terms after
 * them. */
TOTE_DEVICE_INLINE tote_fault tote_sums_at(const tote_sums *m, int64_t segment, int lanes) {
  int64_t first = tote_sum_start(m, segment);
  const int64_t end = tote_sum_start(m, segment + 1);
  const tote_block_range blocks = tote_blocks_within(first, end, TOTE_SUM_BLOCK);
  const bool is_long = blocks.first < blocks.end;
  tote_partial sum = {0, 0, 0, 0};
  tote_add_terms(m, first, is_long ? blocks.first * TOTE_SUM_BLOCK : end, lanes, &sum);
  if (TOTE_UNLIKELY(is_long)) {
    for (int64_t b = blocks.first + tote_lane(lanes); b < blocks.end; b += lanes) {
      sum.high += m->blocks[b].high;
      sum.low += m->blocks[b].low;
      sum.negative |= m->blocks[b].negative;
      sum.number += m->blocks[b].number;
    }
    tote_add_terms(m, blocks.end * TOTE_SUM_BLOCK, end, lanes, &sum);
  }
  sum = tote_reduce_lanes(m, sum, lanes);
  if (tote_lane(lanes)) return tote_no_fault();
  if (tote_is_float(m->sums.type)) {
    tote_set_float(m->sums, segment, sum.number);
    return tote_no_fault();
  }
  const int64_t whole = (int64_t)((uint64_t)sum.high << 32 | (uint64_t)sum.low);
  tote_set_int(m->sums, segment, whole);
  if (m->of_lengths && sum.negative) {
    while (tote_int_at(m->values, first) >= 0) first++;
    return tote_problem_in(m->name, TOTE_IS_NEGATIVE, first, tote_int_at(m->values, first), 0);
  }
  if (tote_fits(TOTE_INT32, sum.high) && tote_fits(m->sums.type, whole)) return tote_no_fault();
  return tote_problem_in(m->name, TOTE_OVERFLOWS, end - 1, 0, m->sums.type);
}

TOTE_DEVICE_INLINE tote_row_fragment tote_summed_fragment(const tote_row_sums *m, int lanes) {
  const uintptr_t stride = (uintptr_t)(m->from_stride * tote_float_size(m->to.type));
  return tote_row_fragment_at(m->width, lanes,
                              (uintptr_t)m->from.data | (uintptr_t)m->to.data | stride, m->to.type);
}

/* Adds one vector of each of the rows at sorted places [first, end) to `sum`. `type` stands in for
 * theirs, so that it can be a constant. */
TOTE_DEVICE_INLINE vf tote_add_rows(tote_type type, const tote_row_sums *m, int64_t first,
                                    int64_t end, tote_vec_slot vec_slot, vf sum) {
  const tote_view from = {m->from.data, m->from.count, type};
  for (int64_t i = first; i < end; i++)
    sum = sum + tote_load(type, tote_float_at(from, m->order[i] * m->from_stride), vec_slot);
  return sum;
}

/* Sums the rows of one block, if they all have the same key. */
TOTE_DEVICE_INLINE tote_fault tote_block_row_sums_at(const tote_block_row_sums *m, int64_t block,
                                                     int lanes) {
  const int64_t first = block * TOTE_ROW_BLOCK, end = first + TOTE_ROW_BLOCK;
  if (m->keys[first] != m->keys[end - 1]) return tote_no_fault();
  const tote_row_fragment fragment = tote_summed_fragment(m, lanes);
  TOTE_EACH_VEC_SLOT (i, fragment) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
    tote_store_floats(m->blocks + block * m->width, vec_slot,
                      tote_add_rows(m->from.type, m, first, end, vec_slot, vf_set(0.0f)));
  }
  return tote_no_fault();
}

/* Returns whether sorted key i starts a run of equal keys that name a row of the result. */
TOTE_DEVICE_INLINE bool tote_starts_run(const tote_row_sums *m, int64_t i) {
  return (!i || m->keys[i - 1] != m->keys[i]) && m->keys[i] * m->width < m->to.count;
}

/* Writes the sum of the rows at sorted places [first, end), which have one key. */
TOTE_DEVICE_INLINE void tote_sum_run(tote_type type, const tote_row_sums *m, int64_t first,
                                     int64_t end, int lanes) {
  const tote_block_range blocks = tote_blocks_within(first, end, TOTE_ROW_BLOCK);
  const bool is_long = end - first >= TOTE_ROW_BLOCK && blocks.first < blocks.end;
  char *to = (char *)m->to.data + m->keys[first] * m->width * tote_float_size(type);
  const tote_row_fragment fragment = tote_summed_fragment(m, lanes);
  TOTE_EACH_VEC_SLOT (i, fragment) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
    vf sum = tote_add_rows(type, m, first, is_long ? blocks.first * TOTE_ROW_BLOCK : end, vec_slot,
                           vf_set(0.0f));
    if (TOTE_UNLIKELY(is_long)) {
      for (int64_t b = blocks.first; b < blocks.end; b++)
        sum = sum + tote_load_floats(m->blocks + b * m->width, vec_slot);
      sum = tote_add_rows(type, m, blocks.end * TOTE_ROW_BLOCK, end, vec_slot, sum);
    }
    tote_store(type, to, vec_slot, sum);
  }
}

/* Sums the rows of the run of equal keys that starts at `first`. This map has an item for each key,
 * and those that start no run only prefetch. */
TOTE_DEVICE_INLINE tote_fault tote_row_sums_at(const tote_row_sums *m, int64_t first, int lanes) {
  if (first + TOTE_ROWS_AHEAD < m->count) {
    tote_prefetch_start(
        (uintptr_t)tote_float_at(m->from, m->order[first + TOTE_ROWS_AHEAD] * m->from_stride),
        m->width * tote_float_size(m->from.type));
    const int64_t row_bytes = m->width * tote_float_size(m->to.type);
    tote_prefetch_start((uintptr_t)m->to.data +
                            (uint64_t)m->keys[first + TOTE_ROWS_AHEAD] * (uint64_t)row_bytes,
                        row_bytes);
  }
  if (!tote_starts_run(m, first)) return tote_no_fault();
  const int64_t end = tote_find_near(m->keys, first, m->count, m->keys[first]) + 1;
  /* Most runs have one row. With that as a constant, the loop over them is gone. */
  if (m->to.type == TOTE_FP32 && end == first + 1)
    tote_sum_run(TOTE_FP32, m, first, first + 1, lanes);
  else if (m->to.type == TOTE_FP32)
    tote_sum_run(TOTE_FP32, m, first, end, lanes);
  else
    tote_sum_run(m->to.type, m, first, end, lanes);
  return tote_no_fault();
}

/* Does the same in FP64, by adding to a result that starts as zeros. FP64 is for checking
 * gradients, so this has neither vectors nor blocks. */
TOTE_DEVICE_INLINE tote_fault tote_double_row_sums_at(const tote_double_row_sums *m, int64_t first,
                                                      int lanes) {
  if (!tote_starts_run(m, first)) return tote_no_fault();
  const int64_t key = m->keys[first];
  double *to = (double *)m->to.data + key * m->width;
  for (int64_t i = first; i < m->count && m->keys[i] == key; i++) {
    const double *from = (const double *)m->from.data + m->order[i] * m->from_stride;
    for (int64_t column = tote_lane(lanes); column < m->width; column += lanes)
      to[column] += from[column];
  }
  return tote_no_fault();
}

#endif
#endif
