/* An 8-bit minifloat with at most four exponent bits becomes an FP16 when its bits are moved, but
 * for the bias. So where the CPU converts FP16, it needs less than half of the general steps. */
#ifndef TOTE_CPU_SIMD_FP8_H
#define TOTE_CPU_SIMD_FP8_H

#include "cpu/simd/vector.h"

/* This many vectors of codes are moved at once. */
enum { TOTE_FP8_GROUP = 16 / TOTE_VECTOR };

#ifdef __AVX2__

/* Returns whether tote_load_fp8_as_half takes a format. */
TOTE_INLINE bool tote_fp8_fits_half(tote_minifloat fp8) { return fp8.fraction_bits >= 3; }

/* Returns vector i of a row's values, as they would be with FP16's bias of 15. It reads all the
 * codes of that vector's group. */
TOTE_INLINE vf tote_load_fp8_as_half(tote_minifloat fp8, const char *row, int i) {
  const int shift = 10 - fp8.fraction_bits;
  const __m256i codes =
      _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)row + i / TOTE_FP8_GROUP));
  /* This multiplication takes fewer steps than a shift by a variable count. */
  const __m256i halves = _mm256_mullo_epi16(codes, _mm256_set1_epi16((short)(1 << shift))) &
                         _mm256_set1_epi16((short)(0x8000 | 0x7f << shift));
#if TOTE_VECTOR == 16
  return vf_of_half(halves);
#else
  return vf_of_half(i % 2 ? _mm256_extracti128_si256(halves, 1) : _mm256_castsi256_si128(halves));
#endif
}

#else
#define tote_fp8_fits_half(fp8) ((void)(fp8), false)
#define tote_load_fp8_as_half(fp8, row, i) vf_set(0.0f)
#endif

#endif
