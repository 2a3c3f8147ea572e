/* Reading quantized rows, and the small floats that some of them hold.
 *
 * Beyond what common/rows.h needs, the vector header defines:
 *   tote_load_codes, tote_store_codes   a piece's codes of 8, 4 or 2 bits, lowest bits first
 *   vf_of_codes                         those as floats
 *   vf_of_half_pair                     the two FP16s of a word, in the even and the odd lanes
 *   vf_even, vf_odd                     the even, or the odd, lanes in both places */
#ifndef TOTE_COMMON_CODES_H
#define TOTE_COMMON_CODES_H

#include "common/rows.h"
#include "common/types.h"

#define TOTE_SIGN 0x80000000u

/* At any alignment. */
TOTE_INLINE uint32_t tote_load_word(const void *from) {
  uint32_t word = 0;
  __builtin_memcpy(&word, from, sizeof word);
  return word;
}

TOTE_INLINE void tote_store_word(void *to, uint32_t word) {
  __builtin_memcpy(to, &word, sizeof word);
}

TOTE_DEVICE_INLINE vf tote_abs(vf x) { return vf_of_bits(vu_bits(x) & ~TOTE_SIGN); }

TOTE_DEVICE_INLINE vf tote_of_minifloat(tote_minifloat m, vu codes) {
  const vu magnitude = codes & ((1u << (m.bits - 1)) - 1);
  const vf normal = vf_of_bits((magnitude << (uint32_t)(23 - m.fraction_bits)) +
                               tote_bits_of(tote_power_of_two(-m.bias)));
  /* This is the smaller only where the exponent is 0, and there it is the subnormal's value. */
  const vf subnormal = vf_fma(normal, vf_set(2.0f), vf_set(-tote_power_of_two(1 - m.bias)));
  return vf_of_bits(vu_bits(vf_min(normal, subnormal)) |
                    ((codes << (uint32_t)(32 - m.bits)) & TOTE_SIGN));
}

/* Rounds to nearest, ties to even. NaN, like all beyond `largest`, becomes `largest`. */
TOTE_DEVICE_INLINE vu tote_to_minifloat(tote_minifloat m, float largest, vf x) {
  const uint32_t dropped = (uint32_t)(23 - m.fraction_bits);
  const float least_normal = tote_power_of_two(1 - m.bias);
  const vf magnitude = vf_min(tote_abs(x), vf_set(largest));
  const vu power = vu_bits(vf_max(magnitude, vf_set(least_normal))) & 0x7f800000u;
  /* Floats near `shelf` are spaced as the minifloats near x are, so the addition rounds. */
  const vu shelf = power + (dropped << 23);
  const vu steps = vu_bits(magnitude + vf_of_bits(shelf)) & 0x7fffffu;
  const vu exponent = (power + (0u - tote_bits_of(least_normal))) >> dropped;
  return (steps + exponent) | ((vu_bits(x) & TOTE_SIGN) >> (uint32_t)(32 - m.bits));
}

/* The scale of a table's row in the even lanes, and its bias in the odd ones. */
TOTE_DEVICE_INLINE vf tote_load_scaling(const void *row) {
  return vf_of_half_pair(tote_load_word(row));
}

TOTE_DEVICE_INLINE vf tote_scale_codes(vu codes, vf scaling) {
  return vf_fma(vf_of_codes(codes), vf_even(scaling), vf_odd(scaling));
}

/* A piece of a table's row, of any type. */
TOTE_DEVICE_INLINE vf tote_load_any(tote_type type, tote_minifloat fp8, const void *row,
                                    tote_vec_slot vec_slot) {
  if (!tote_is_quantized(type)) return tote_load(type, row, vec_slot);
  const vu codes = tote_load_codes(tote_type_bits(type),
                                   (const uint8_t *)row + tote_header_bytes(type), vec_slot);
  if (type == TOTE_FP8) return tote_of_minifloat(fp8, codes);
  return tote_scale_codes(codes, tote_load_scaling(row));
}

#endif
