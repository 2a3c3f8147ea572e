/* These functions sum scale * code over quantized rows. Until it is finished, a sum is in whatever
 * form the instruction set adds fastest. */
#ifndef TOTE_CPU_KERNELS_CODES_H
#define TOTE_CPU_KERNELS_CODES_H

#include "cpu/simd/fp8.h"
#include "cpu/simd/vector.h"
#include "common/codes.h"

/* Returns how many of a fragment's vectors the compiler knows to be whole. */
TOTE_INLINE int whole_vectors(tote_row_fragment fragment) {
  const bool all_whole = __builtin_constant_p(fragment.width) && fragment.width % TOTE_VECTOR == 0;
  return fragment.vec_slots - !all_whole;
}

/* Returns whether vector i is one of a pair. If the instruction set has no permute that could look
 * 4-bit codes up, two whole vectors share one load: the first sums the low halves of its bytes, and
 * the second the whole bytes. */
TOTE_INLINE bool is_paired(int bits, tote_row_fragment fragment, int i) {
  return bits == 4 && !TOTE_ADDS_CODES(4) && (i | 1) < whole_vectors(fragment);
}

/* Adds `scale` times one row's codes to sum[]. */
TOTE_INLINE void add_codes(int bits, tote_row_fragment fragment, vf scale, const uint8_t *row,
                           vf *sum) {
  TOTE_EACH_VEC_SLOT (i, fragment) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
    if (is_paired(bits, fragment, i)) {
      const vu bytes = tote_load_codes(8, row, (tote_vec_slot){i / 2 * TOTE_VECTOR, TOTE_VECTOR});
      sum[i] = vf_fma(scale, vf_of_ints(i % 2 ? bytes : bytes & 15), sum[i]);
    } else if (TOTE_ADDS_CODES(bits)) {
      sum[i] = add_small_codes(bits, sum[i], scale, row + tote_code_bytes(bits, vec_slot.column),
                               vec_slot.count);
    } else {
      sum[i] = vf_fma(scale, vf_of_ints(tote_load_codes(bits, row, vec_slot)), sum[i]);
    }
  }
}

/* Puts the sums into the order of their columns, and separates those that were paired. */
TOTE_INLINE void finish_codes(int bits, tote_row_fragment fragment, vf *sum) {
  TOTE_EACH_VEC_SLOT (i, fragment) {
    if (!is_paired(bits, fragment, i))
      sum[i] = vf_in_order(bits, sum[i]);
    else if (i % 2)
      vf_interleave(sum[i - 1], (sum[i] - sum[i - 1]) * 0.0625f, &sum[i - 1]);
  }
}

/* Returns how many vectors at the start of a row can be summed with FP16's bias. */
TOTE_INLINE int grouped_vectors(tote_row_fragment fragment) {
  return whole_vectors(fragment) / TOTE_FP8_GROUP * TOTE_FP8_GROUP;
}

TOTE_INLINE vf load_fp8(tote_minifloat fp8, const char *row, tote_row_fragment fragment, int i) {
  return tote_load_any(TOTE_FP8, fp8, row, tote_vec_slot_at(fragment, i));
}

/* Adds `weight` times one FP8 row to sum[]. */
TOTE_INLINE void add_minifloats(tote_minifloat fp8, tote_row_fragment fragment, vf weight,
                                const char *row, vf *sum) {
  const int grouped = grouped_vectors(fragment);
  if (tote_fp8_fits_half(fp8)) {
    TOTE_EACH_VEC_SLOT (i, fragment)
      if (i < grouped) sum[i] = vf_fma(weight, tote_load_fp8_as_half(fp8, row, i), sum[i]);
  } else {
    TOTE_EACH_VEC_SLOT (i, fragment)
      if (i < grouped) sum[i] = vf_fma(weight, load_fp8(fp8, row, fragment, i), sum[i]);
  }
  TOTE_EACH_VEC_SLOT (i, fragment)
    if (i >= grouped) sum[i] = vf_fma(weight, load_fp8(fp8, row, fragment, i), sum[i]);
}

/* Gives the sums of FP8 rows the bias of their format. */
TOTE_INLINE void finish_minifloats(tote_minifloat fp8, tote_row_fragment fragment, vf *sum) {
  if (!tote_fp8_fits_half(fp8)) return;
  TOTE_EACH_VEC_SLOT (i, fragment)
    if (i < grouped_vectors(fragment)) sum[i] = sum[i] * tote_power_of_two(15 - fp8.bias);
}

#endif
