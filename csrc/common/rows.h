/* These functions load and store the vectors of a row in FP32, FP16 or BF16, with rounding to
 * nearest or stochastic rounding.
 *
 * Code that works on rows is written once, over a vector header that each back end provides:
 * cpu/simd/vector.h or gpu/vector.h. Include that header first. */

/* clang-format off */
/* The vector header defines:
 *
 * vf, vu, vh
 *     Vectors of TOTE_VECTOR floats, uint32s and uint16s. vf and vu have C's operators.
 * tote_row_fragment
 *     The row's `width`, and the `vec_slots` vectors of it that this thread holds. On the CPU one
 *     thread holds the whole row. On a GPU the lanes of a subwarp share it.
 * tote_vec_slot
 *     The first `column` of one of those vectors, and the `count` of its lanes within the row.
 *     tote_vec_slot_at(fragment, i) returns it, and TOTE_EACH_VEC_SLOT(i, fragment) loops over i.
 * tote_load_floats, tote_load_halves, tote_store_floats, tote_store_halves
 *     Loads give zeros past `count`, and stores write nothing past it.
 * vf_row_sum(fragment, x)
 *     Returns the sum of all lanes of x, over all the threads that hold the row.
 * vf_squares(fragment, x)
 *     Returns the sum of x[i] * x[i] over this thread's vectors, lane by lane.
 * tote_row_fragment_leads(fragment)
 *     Returns true in just one of those threads.
 * The other vf_, vu_ and vh_ functions below
 *     They work lane by lane. vf_min and vf_max give their second argument if either is NaN. */
/* clang-format on */
#ifndef TOTE_COMMON_ROWS_H
#define TOTE_COMMON_ROWS_H

#include "common/step.h"

/* Adds x[] to this thread's fragment of an FP32 row. */
TOTE_DEVICE_INLINE void tote_add_to_row(float *row, tote_row_fragment fragment, const vf *x) {
  TOTE_EACH_VEC_SLOT (i, fragment) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
    tote_store_floats(row, vec_slot, tote_load_floats(row, vec_slot) + x[i]);
  }
}

/* Converts FP16 or BF16 to FP32. */
TOTE_DEVICE_INLINE vf tote_widen(tote_type type, vh bits) {
  return type == TOTE_FP16 ? vf_of_half(bits) : vf_of_bits(vu_widen(bits) << 16);
}

/* Loads one vector of an FP32, FP16 or BF16 row. */
TOTE_DEVICE_INLINE vf tote_load(tote_type type, const void *row, tote_vec_slot vec_slot) {
  if (type == TOTE_FP32) return tote_load_floats((const float *)row, vec_slot);
  return tote_widen(type, tote_load_halves((const uint16_t *)row, vec_slot));
}

/* Converts to BF16 by adding `nudge` to the 16 bits that are dropped. A NaN would carry into its
 * sign, so it is only made quiet. */
TOTE_DEVICE_INLINE vh tote_to_bf16(vf x, vu nudge) {
  const vu bits = vu_bits(x), nan = vu_is_nan(x);
  return vh_narrow(((bits + (nudge & ~nan)) | (nan & 0x400000u)) >> 16);
}

/* Converts FP32 to FP16 or BF16, rounding to nearest with ties to even. */
TOTE_DEVICE_INLINE vh tote_narrow(tote_type type, vf x) {
  if (type == TOTE_FP16) return vh_half_nearest(x);
  return tote_to_bf16(x, ((vu_bits(x) >> 16) & 1u) + 0x7fffu);
}

/* Stores one vector of an FP32, FP16 or BF16 row, rounding to nearest. */
TOTE_DEVICE_INLINE void tote_store(tote_type type, void *row, tote_vec_slot vec_slot, vf x) {
  if (type == TOTE_FP32)
    tote_store_floats((float *)row, vec_slot, x);
  else
    tote_store_halves((uint16_t *)row, vec_slot, tote_narrow(type, x));
}

/* Returns a counter for each column of a vector. `key` is the row's, from tote_random_key. */
TOTE_DEVICE_INLINE vu tote_counters(uint64_t key, tote_vec_slot vec_slot) {
  const uint32_t golden = 0x9e3779b9u;
  return (vu_iota() * golden + (uint32_t)key) + (uint32_t)vec_slot.column * golden;
}

/* Returns random bits for stochastic rounding; use the high ones. They are a quadratic permutation
 * of the counters: uniform, and independent in pairs of columns, which is all that rounding
 * needs. */
TOTE_DEVICE_INLINE vu tote_rounding_bits(uint64_t key, tote_vec_slot vec_slot) {
  const vu x = tote_counters(key, vec_slot);
  return x * (x + x + ((uint32_t)(key >> 32) | 1u));
}

/* Returns better mixed random bits, for initial weights; use the high ones. */
TOTE_DEVICE_INLINE vu tote_random_bits(uint64_t key, tote_vec_slot vec_slot) {
  vu x = tote_counters(key, vec_slot);
  x = (x ^ (x >> 16)) * 0x85ebca6bu + (uint32_t)(key >> 32);
  return (x ^ (x >> 15)) * 0xc2b2ae35u;
}

/* Stores one vector of an FP16 or BF16 row with stochastic rounding. It adds a random fraction of
 * the type's spacing to each magnitude, and then truncates. */
TOTE_DEVICE_INLINE void tote_store_stochastic(tote_type type, void *row, tote_vec_slot vec_slot,
                                              vf x, uint64_t key) {
  const vu random = tote_rounding_bits(key, vec_slot);
  vh bits;
  if (type == TOTE_FP16) {
    /* FP16's spacing stops shrinking at 2^-14; ignoring that would bias subnormals to zero. */
    const vf power = vf_max(vf_of_bits(vu_bits(x) & 0x7f800000u), vf_set(1.0f / 16384));
    const vu unit = vu_bits(power) + (0u - (23u << 23)); /* 2^-13 of the spacing, and finite */
    const vf away = vf_of_bits(unit | (vu_bits(x) & 0x80000000u));
    bits = vh_half_truncated(vf_fma(vf_of_ints(random >> 19), away, x));
  } else {
    bits = tote_to_bf16(x, random >> 16);
  }
  tote_store_halves((uint16_t *)row, vec_slot, bits);
}

/* Fills one vector of a row with values that are uniform between `low` and `high`. The multiply and
 * the add are not fused, so that back ends with and without FMA agree. */
TOTE_DEVICE_INLINE void tote_store_random(tote_type type, void *row, tote_vec_slot vec_slot,
                                          uint64_t key, float low, float high) {
  const vf unit = vf_of_ints(tote_random_bits(key, vec_slot) >> 8) * (1.0f / 16777216);
  tote_store(type, row, vec_slot, unit * (high - low) + low);
}

/* Clamps one vector of the output's gradient. NaN passes through. With a loss scale an infinity
 * becomes NaN, so that the overflow still skips the step. */
TOTE_DEVICE_INLINE vf tote_clipped(vf x, tote_clip clip) {
  if (clip.limit == 0.0f) return x;
  const vf clamped = vf_min(vf_set(clip.limit), vf_max(vf_set(-clip.limit), x));
  if (clip.keep_overflow) return clamped + x * 0.0f;
  return clamped;
}

/* Loads one vector of the output's gradient, and clamps it. */
TOTE_DEVICE_INLINE vf tote_load_gradient(tote_type type, const void *row, tote_vec_slot vec_slot,
                                         tote_clip clip) {
  return tote_clipped(tote_load(type, row, vec_slot), clip);
}

#endif
