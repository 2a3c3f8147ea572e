/* This file sums the gradient of sorted keys, for both carries.cu and reduce.cu. A term is one
 * lookup's contribution to its row's gradient. A warp stages up to 32 terms in shared memory, a
 * lane for each, and its subwarps then add them. */
#ifndef TOTE_GPU_SUMS_H
#define TOTE_GPU_SUMS_H

#include "gpu/backward.h"
#include "common/rows.h"

/* One term: `scale` times the row of the gradient that starts `offset` bytes in. */
struct alignas(16) tote_term {
  int64_t offset;
  float scale;
};

using tote_terms = tote_term[TOTE_WARP];

/* Returns the term of the sorted key at `index`, which must name a row. */
TOTE_DEVICE tote_term tote_term_at(const tote_backward_pass &pass, int index) {
  const uint32_t value = pass.pairs.values[0][index];
  const tote_gradient_ref ref =
      pass.gradient_refs ? pass.gradient_refs[value] : tote_gradient_ref{value, 0, 1.0f};
  const int64_t offset = int64_t{ref.offset_high} << 32 | ref.offset_low;
  return {offset * tote_float_size(pass.gradient.type), ref.scale * tote_sink_scale(&pass.job)};
}

/* One lane's share of a running sum, which is SLOTS vectors. A subwarp of `lanes` holds a row's
 * columns from first_column on. */
template <int SLOTS> struct tote_row_sum {
  int first_column, width, lanes;
  vf vec_slots[SLOTS];

  TOTE_METHOD tote_vec_slot vec_slot(int i, bool whole) const {
    const int column = first_column + (i * lanes + tote_lane(lanes)) * TOTE_VECTOR;
    return {column, width - column, whole};
  }
};

/* Adds terms first, first + step, ... before `end` to `sum`, COUNT at a time, with their loads in
 * flight together. Returns the first term that is left over. */
template <int COUNT, typename Element, typename Decode, int SLOTS>
TOTE_DEVICE int tote_add_terms_unrolled(const tote_backward_pass &pass, const tote_terms &terms,
                                        int first, int end, int step, bool whole, Decode decode,
                                        tote_row_sum<SLOTS> &sum) {
  TOTE_ROLLED for (; first + (COUNT - 1) * step < end; first += COUNT * step) {
    tote_packed<Element> loaded[COUNT][SLOTS];
    TOTE_UNROLL for (int u = 0; u < COUNT; u++) {
      const char *row =
          static_cast<const char *>(pass.gradient.data) + terms[first + u * step].offset;
      TOTE_UNROLL for (int i = 0; i < SLOTS; i++) {
        loaded[u][i] =
            tote_load_packed(reinterpret_cast<const Element *>(row), sum.vec_slot(i, whole));
      }
    }
    TOTE_UNROLL for (int u = 0; u < COUNT; u++) {
      const vf scale = vf_set(terms[first + u * step].scale);
      TOTE_UNROLL for (int i = 0; i < SLOTS; i++) {
        const vf x = decode(tote_bit_cast<tote_vector<Element>>(loaded[u][i]));
        sum.vec_slots[i] = vf_fma(scale, x, sum.vec_slots[i]);
      }
    }
  }
  return first;
}

/* Adds all those terms: IN_FLIGHT at a time, and then the rest one by one. */
template <int IN_FLIGHT, typename Element, typename Decode, int SLOTS>
TOTE_DEVICE void tote_add_terms_as(const tote_backward_pass &pass, const tote_terms &terms,
                                   int first, int end, int step, bool whole, Decode decode,
                                   tote_row_sum<SLOTS> &sum) {
  if constexpr (IN_FLIGHT > 1)
    first = tote_add_terms_unrolled<IN_FLIGHT, Element>(pass, terms, first, end, step, whole,
                                                        decode, sum);
  tote_add_terms_unrolled<1, Element>(pass, terms, first, end, step, whole, decode, sum);
}

/* Adds terms first, first + step, ... before `end` to `sum`, with the loop that suits the
 * gradient's type, alignment and clipping. It has no shuffles, so lanes may differ in their
 * arguments. */
template <int IN_FLIGHT, int SLOTS>
TOTE_DEVICE void tote_add_terms(const tote_backward_pass &pass, const tote_terms &terms, int first,
                                int end, int step, tote_row_sum<SLOTS> &sum) {
  const tote_type type = pass.gradient.type;
  const bool whole = pass.gradient_is_aligned, plain = whole && pass.job.step.max_gradient == 0.0f;
  if (plain && type == TOTE_FP32)
    return tote_add_terms_as<IN_FLIGHT, float>(
        pass, terms, first, end, step, true, [](vf x) { return x; }, sum);
  if (plain)
    return tote_add_terms_as<IN_FLIGHT, uint16_t>(
        pass, terms, first, end, step, true, [&](vh x) { return tote_widen(type, x); }, sum);
  const tote_clip clip = tote_clip_of(&pass.job.step);
  if (type == TOTE_FP32)
    return tote_add_terms_as<1, float>(
        pass, terms, first, end, step, whole, [&](vf x) { return tote_clipped(x, clip); }, sum);
  tote_add_terms_as<1, uint16_t>(
      pass, terms, first, end, step, whole,
      [&](vh x) { return tote_clipped(tote_widen(type, x), clip); }, sum);
}

/* Adds the terms of the run `key` from index `first` on, stopping at `end`. The whole warp calls
 * it. Its subwarps take alternate terms and then add their sums with shuffles, so that every
 * subwarp gets the total. */
template <int IN_FLIGHT, int SLOTS>
TOTE_DEVICE void tote_add_long_run(const tote_backward_pass &pass, tote_terms &terms,
                                   tote_subwarps subwarps, int64_t key, int first, int end,
                                   tote_row_sum<SLOTS> &sum) {
  TOTE_ROLLED for (int count = TOTE_WARP; count == TOTE_WARP && first < end; first += TOTE_WARP) {
    const int index = first + tote_warp_lane();
    const bool member = index < end && tote_key_at(pass, index) == key;
    count = tote_leading_lanes(member);
    tote_sync_subwarp(TOTE_WARP);
    if (member) terms[tote_warp_lane()] = tote_term_at(pass, index);
    tote_sync_subwarp(TOTE_WARP);
    tote_add_terms<IN_FLIGHT>(pass, terms, subwarps.own, count, subwarps.count, sum);
  }
  TOTE_ROLLED for (int mask = subwarps.lanes; mask < TOTE_WARP; mask *= 2) {
    TOTE_UNROLL for (vf &vec_slot : sum.vec_slots) {
      TOTE_UNROLL for (float &x : vec_slot.at) x += tote_shuffle_xor(x, mask, TOTE_WARP);
    }
  }
}

/* Returns the index of a chunk's first key. */
TOTE_DEVICE int64_t tote_chunk_start(const tote_backward_pass &pass, int64_t chunk) {
  return chunk << pass.chunk_bits;
}

/* Returns the index just past a chunk's last key. */
TOTE_DEVICE int tote_chunk_end(const tote_backward_pass &pass, int64_t chunk) {
  return static_cast<int>(tote_min(tote_chunk_start(pass, chunk + 1), pass.pairs.count));
}

/* Returns the row of one carry in one level of the tree. */
TOTE_DEVICE float *tote_carry(const tote_backward_pass &pass, int level, int64_t index) {
  return pass.carries + (tote_carries_below(pass, level) + index) * pass.row_stride;
}

/* Returns the table that holds a key's row. The whole warp calls it. */
TOTE_DEVICE int tote_table_of_key(const tote_plan &plan, int64_t key) {
  const auto starts_later = [&](int table) { return plan.tables[table].first_row > key; };
  return tote_warp_search(1, static_cast<int>(plan.table_count), starts_later) - 1;
}

#endif
