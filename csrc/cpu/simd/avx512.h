/* These are the vector operations for AVX-512 F, BW, DQ and VL. cpu/simd/vector.h describes
 * them. */
#ifndef TOTE_CPU_SIMD_AVX512_H
#define TOTE_CPU_SIMD_AVX512_H

#include <immintrin.h>

#include "cpu/simd/bytes.h"

#define TOTE_VECTOR 16
typedef __m512 vf;
typedef uint32_t vu __attribute__((vector_size(64)));
typedef __m256i vh;

TOTE_INLINE vf vf_set(float x) { return _mm512_set1_ps(x); }
TOTE_INLINE vu vu_iota(void) { return (vu){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}; }
TOTE_INLINE vf vf_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
TOTE_INLINE vf vf_fma_exact(vf a, vf b, vf c) { return vf_fma(a, b, c); }
TOTE_INLINE vf vf_sqrt(vf x) { return _mm512_sqrt_ps(x); }
TOTE_INLINE vf vf_min(vf a, vf b) { return _mm512_min_ps(a, b); }
TOTE_INLINE vf vf_max(vf a, vf b) { return _mm512_max_ps(a, b); }
TOTE_INLINE float vf_sum(vf x) { return _mm512_reduce_add_ps(x); }
TOTE_INLINE float vf_largest(vf x) { return _mm512_reduce_max_ps(x); }
TOTE_INLINE vf vf_even(vf x) { return _mm512_moveldup_ps(x); }
TOTE_INLINE vf vf_odd(vf x) { return _mm512_movehdup_ps(x); }
TOTE_INLINE vf vf_of_ints(vu x) { return _mm512_cvtepi32_ps((__m512i)x); }

#define TOTE_PAIRS_LANES

TOTE_INLINE vf vf_reduce_pairs(bool adds, vf a, vf b) {
  const vf even = _mm512_permutex2var_ps(a, (__m512i)(vu_iota() * 2), b);
  const vf odd = _mm512_permutex2var_ps(a, (__m512i)(vu_iota() * 2 + 1), b);
  return adds ? _mm512_add_ps(even, odd) : _mm512_max_ps(even, odd);
}

TOTE_INLINE vu vu_widen(vh x) { return (vu)_mm512_cvtepu16_epi32(x); }
TOTE_INLINE vh vh_narrow(vu x) { return _mm512_cvtepi32_epi16((__m512i)x); }
TOTE_INLINE vf vf_of_half(vh x) { return _mm512_cvtph_ps(x); }
TOTE_INLINE vf vf_of_half_pair(uint32_t x) { return vf_of_half(_mm256_set1_epi32((int)x)); }
TOTE_INLINE vh vh_half_nearest(vf x) { return _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
TOTE_INLINE vh vh_half_truncated(vf x) { return _mm512_cvtps_ph(x, _MM_FROUND_TO_ZERO); }

TOTE_INLINE __mmask16 first_lanes(int count) { return (__mmask16)((1u << count) - 1); }

/* Loads `count` floats with the narrowest vector that will do; row_reach in kernels/prefetch.h says
 * why. */
TOTE_INLINE vf vf_load(const float *p, int count) {
  if (count == TOTE_VECTOR) return _mm512_loadu_ps(p);
  if (count > 8) return _mm512_maskz_loadu_ps(first_lanes(count), p);
  if (count > 4)
    return _mm512_zextps256_ps512(_mm256_maskz_loadu_ps((__mmask8)first_lanes(count), p));
  return _mm512_zextps128_ps512(_mm_maskz_loadu_ps((__mmask8)first_lanes(count), p));
}

TOTE_INLINE void vf_store(float *p, vf x, int count) {
  if (count == TOTE_VECTOR) {
    _mm512_storeu_ps(p, x);
  } else if (count > 8) {
    _mm512_mask_storeu_ps(p, first_lanes(count), x);
  } else if (count > 4) {
    /* Left alone, GCC makes these stores masked extracts, which fault on their masked lanes. */
    __m256 half = _mm512_castps512_ps256(x);
    __asm__("" : "+v"(half));
    _mm256_mask_storeu_ps(p, (__mmask8)first_lanes(count), half);
  } else {
    __m128 quarter = _mm512_castps512_ps128(x);
    __asm__("" : "+v"(quarter));
    _mm_mask_storeu_ps(p, (__mmask8)first_lanes(count), quarter);
  }
}

TOTE_INLINE vh vh_load(const uint16_t *p, int count) {
  return count == TOTE_VECTOR ? _mm256_loadu_si256((const vh *)p)
                              : _mm256_maskz_loadu_epi16(first_lanes(count), p);
}

TOTE_INLINE void vh_store(uint16_t *p, vh x, int count) {
  if (count == TOTE_VECTOR)
    _mm256_storeu_si256((vh *)p, x);
  else
    _mm256_mask_storeu_epi16(p, first_lanes(count), x);
}

TOTE_INLINE vu vu_load_codes(int bits, const uint8_t *p, int count) {
  if (bits == 8)
    return (vu)_mm512_cvtepu8_epi32(count == TOTE_VECTOR
                                        ? _mm_loadu_si128((const __m128i *)p)
                                        : _mm_maskz_loadu_epi8(first_lanes(count), p));
  const uint64_t bytes = load_code_bytes(bits, p, count, TOTE_VECTOR);
  if (bits == 2) return ((vu)_mm512_set1_epi32((int)bytes) >> vu_iota() * 2) & 3;
  const __m512i pairs = _mm512_cvtepu8_epi64(_mm_cvtsi64_si128((int64_t)bytes));
  return (vu)(pairs | _mm512_slli_epi64(pairs, 28)) & 15;
}

TOTE_INLINE void vu_store_codes(int bits, uint8_t *p, vu x, int count) {
  __m128i bytes = _mm512_cvtepi32_epi8((__m512i)x);
  for (int held = bits; held < 8; held *= 2)
    bytes = _mm_packus_epi16(_mm_maddubs_epi16(bytes, _mm_set1_epi16((short)(1 + (256 << held)))),
                             bytes);
  if (count < TOTE_VECTOR)
    _mm_mask_storeu_epi8(p, first_lanes((int)tote_code_bytes(bits, count)), bytes);
  else
    memcpy(p, &bytes, (size_t)bits * 2);
}

/* Packing works within each quarter of a vector, so four vectors take few more steps than one. */
#define TOTE_PACKS_FOUR

TOTE_INLINE void vu_store_four(int bits, uint8_t *p, const vu x[4]) {
  const __m512i mixed = _mm512_packus_epi16(_mm512_packus_epi32((__m512i)x[0], (__m512i)x[1]),
                                            _mm512_packus_epi32((__m512i)x[2], (__m512i)x[3]));
  const __m512i bytes =
      _mm512_permutexvar_epi32((__m512i)(vu_iota() % 4 * 4 + vu_iota() / 4), mixed);
  const __m512i pairs =
      _mm512_maddubs_epi16(bytes, _mm512_set1_epi16((short)(1 + (256 << bits % 8))));
  if (bits == 8)
    _mm512_storeu_si512(p, bytes);
  else if (bits == 4)
    _mm256_storeu_si256((__m256i *)p, _mm512_cvtepi16_epi8(pairs));
  else
    _mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8(_mm512_madd_epi16(
                                       pairs, _mm512_set1_epi32(1 + (16 << 16)))));
}

/* A permute looks up scale * code in a register. It reads only the low four bits of each lane, so
 * one shift unpacks the codes; at 4 bits that interleaves the vector's two halves. */
#define TOTE_ADDS_CODES(bits) ((bits) < 8)
#define TOTE_REORDERS_CODES

TOTE_INLINE vf add_small_codes(int bits, vf sum, vf scale, const uint8_t *p, int count) {
  const uint64_t bytes = load_code_bytes(bits, p, count, TOTE_VECTOR);
  const vf table = vf_of_ints(vu_iota() & ((1u << bits) - 1)) * scale;
  const vu codes = bits == 2 ? (vu)_mm512_set1_epi32((int)bytes) >> vu_iota() * 2
                             : (vu)_mm512_set1_epi64((int64_t)bytes) >> vu_iota() / 2 * 4;
  return sum + _mm512_permutexvar_ps((__m512i)codes, table);
}

TOTE_INLINE vf vf_in_order(int bits, vf sum) {
  return bits == 4 ? _mm512_permutexvar_ps((__m512i)(vu_iota() % 8 * 2 + vu_iota() / 8), sum) : sum;
}

/* Stores a whole, aligned vector past the caches. vf_stream_end orders such stores. */
TOTE_INLINE void vf_stream(float *p, vf x) { _mm512_stream_ps(p, x); }
TOTE_INLINE void vf_stream_end(void) { _mm_sfence(); }

#endif
