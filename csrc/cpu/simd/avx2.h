/* These are the vector operations for AVX2 with FMA and F16C. cpu/simd/vector.h describes them. */
#ifndef TOTE_CPU_SIMD_AVX2_H
#define TOTE_CPU_SIMD_AVX2_H

#include <immintrin.h>

#include "cpu/simd/bytes.h"

#define TOTE_VECTOR 8
typedef __m256 vf;
typedef uint32_t vu __attribute__((vector_size(32)));
typedef __m128i vh;

TOTE_INLINE vf vf_set(float x) { return _mm256_set1_ps(x); }
TOTE_INLINE vu vu_iota(void) { return (vu){0, 1, 2, 3, 4, 5, 6, 7}; }
TOTE_INLINE vf vf_fma(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
TOTE_INLINE vf vf_fma_exact(vf a, vf b, vf c) { return vf_fma(a, b, c); }
TOTE_INLINE vf vf_sqrt(vf x) { return _mm256_sqrt_ps(x); }
TOTE_INLINE vf vf_min(vf a, vf b) { return _mm256_min_ps(a, b); }
TOTE_INLINE vf vf_max(vf a, vf b) { return _mm256_max_ps(a, b); }
TOTE_INLINE vf vf_even(vf x) { return _mm256_moveldup_ps(x); }
TOTE_INLINE vf vf_odd(vf x) { return _mm256_movehdup_ps(x); }
TOTE_INLINE vf vf_of_ints(vu x) { return _mm256_cvtepi32_ps((__m256i)x); }

TOTE_INLINE void vf_interleave(vf even, vf odd, vf both[2]) {
  const vf low = _mm256_unpacklo_ps(even, odd), high = _mm256_unpackhi_ps(even, odd);
  both[0] = _mm256_permute2f128_ps(low, high, 0x20);
  both[1] = _mm256_permute2f128_ps(low, high, 0x31);
}

TOTE_INLINE float vf_sum(vf x) {
  const __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
  const __m128 two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
}

TOTE_INLINE float vf_largest(vf x) {
  const __m128 four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
  const __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
  return _mm_max_ss(two, _mm_movehdup_ps(two))[0];
}

#define TOTE_PAIRS_LANES

TOTE_INLINE vf vf_reduce_pairs(bool adds, vf a, vf b) {
  const vf even = _mm256_shuffle_ps(a, b, 0x88), odd = _mm256_shuffle_ps(a, b, 0xdd);
  const vf mixed = adds ? _mm256_add_ps(even, odd) : _mm256_max_ps(even, odd);
  return (vf)_mm256_permute4x64_pd((__m256d)mixed, 0xd8);
}

TOTE_INLINE vu vu_widen(vh x) { return (vu)_mm256_cvtepu16_epi32(x); }

TOTE_INLINE vh vh_narrow(vu x) {
  return _mm_packus_epi32(_mm256_castsi256_si128((__m256i)x),
                          _mm256_extracti128_si256((__m256i)x, 1));
}

TOTE_INLINE vf vf_of_half(vh x) { return _mm256_cvtph_ps(x); }
TOTE_INLINE vf vf_of_half_pair(uint32_t x) { return vf_of_half(_mm_set1_epi32((int)x)); }
TOTE_INLINE vh vh_half_nearest(vf x) { return _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
TOTE_INLINE vh vh_half_truncated(vf x) { return _mm256_cvtps_ph(x, _MM_FROUND_TO_ZERO); }

/* Returns a mask of the first `count` lanes. */
TOTE_INLINE __m256i first_lanes(int count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), (__m256i)vu_iota());
}

/* Stores fewer than 16 bytes, an even number. Masked stores are very slow on AMD. */
TOTE_INLINE void store_tail(char *p, __m128i x, int bytes) {
  if (bytes & 8) {
    _mm_storeu_si64(p, x);
    x = _mm_srli_si128(x, 8);
  }
  if (bytes & 4) {
    _mm_storeu_si32(p + (bytes & 8), x);
    x = _mm_srli_si128(x, 4);
  }
  if (bytes & 2) _mm_storeu_si16(p + (bytes & 12), x);
}

TOTE_INLINE vf vf_load(const float *p, int count) {
  if (count == TOTE_VECTOR) return _mm256_loadu_ps(p);
  if (count > 4) return _mm256_maskload_ps(p, first_lanes(count));
  return _mm256_zextps128_ps256(_mm_maskload_ps(p, _mm256_castsi256_si128(first_lanes(count))));
}

TOTE_INLINE void vf_store(float *p, vf x, int count) {
  if (count == TOTE_VECTOR) {
    _mm256_storeu_ps(p, x);
    return;
  }
  __m128 rest = _mm256_castps256_ps128(x);
  if (count & 4) {
    _mm_storeu_ps(p, rest);
    rest = _mm256_extractf128_ps(x, 1);
  }
  store_tail((char *)(p + (count & 4)), (__m128i)rest, (count & 3) * 4);
}

TOTE_INLINE vh vh_load(const uint16_t *p, int count) {
  if (count == TOTE_VECTOR) return _mm_loadu_si128((const vh *)p);
  const vh pairs =
      _mm_maskload_epi32((const int *)p, _mm256_castsi256_si128(first_lanes(count / 2)));
  const vh last =
      _mm_cmpeq_epi16(_mm_set1_epi16((short)(count - 1)), _mm_setr_epi16(0, 1, 2, 3, 4, 5, 6, 7));
  return pairs | (last & _mm_set1_epi16((short)p[count - 1]));
}

TOTE_INLINE void vh_store(uint16_t *p, vh x, int count) {
  if (count == TOTE_VECTOR)
    _mm_storeu_si128((vh *)p, x);
  else
    store_tail((char *)p, x, count * 2);
}

TOTE_INLINE vu vu_load_codes(int bits, const uint8_t *p, int count) {
  if (bits == 8 && count == TOTE_VECTOR) return (vu)_mm256_cvtepu8_epi32(_mm_loadu_si64(p));
  const uint64_t bytes = load_code_bytes(bits, p, count, TOTE_VECTOR);
  if (bits == 8) return (vu)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)bytes));
  const __m256i all = bits == 4 ? _mm256_set1_epi32((int)bytes) : _mm256_set1_epi16((short)bytes);
  return ((vu)all >> vu_iota() * (uint32_t)bits) & ((1u << bits) - 1);
}

TOTE_INLINE void vu_store_codes(int bits, uint8_t *p, vu x, int count) {
  const vh halves = vh_narrow(x);
  __m128i bytes = _mm_packus_epi16(halves, halves);
  for (int held = bits; held < 8; held *= 2)
    bytes = _mm_packus_epi16(_mm_maddubs_epi16(bytes, _mm_set1_epi16((short)(1 + (256 << held)))),
                             bytes);
  if (count < TOTE_VECTOR)
    store_bytes(p, (uint64_t)_mm_cvtsi128_si64(bytes), tote_code_bytes(bits, count));
  else
    memcpy(p, &bytes, (size_t)bits);
}

/* Packing works within each half of a vector, so four vectors take few more steps than one. */
#define TOTE_PACKS_FOUR

TOTE_INLINE void vu_store_four(int bits, uint8_t *p, const vu x[4]) {
  const __m256i mixed = _mm256_packus_epi16(_mm256_packus_epi32((__m256i)x[0], (__m256i)x[1]),
                                            _mm256_packus_epi32((__m256i)x[2], (__m256i)x[3]));
  const __m256i bytes = _mm256_permutevar8x32_epi32(mixed, (__m256i)(vu){0, 4, 1, 5, 2, 6, 3, 7});
  if (bits == 8) {
    _mm256_storeu_si256((__m256i *)p, bytes);
    return;
  }
  const __m256i pairs = _mm256_maddubs_epi16(bytes, _mm256_set1_epi16((short)(1 + (256 << bits))));
  __m128i packed =
      _mm_packus_epi16(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
  if (bits == 2)
    packed = _mm_packus_epi16(_mm_maddubs_epi16(packed, _mm_set1_epi16(1 + (256 << 4))), packed);
  memcpy(p, &packed, (size_t)bits * 4);
}

/* A permute looks up scale * code in a register, and reads only the low two bits of each lane. */
#define TOTE_ADDS_CODES(bits) ((bits) == 2)

TOTE_INLINE vf add_small_codes(int bits, vf sum, vf scale, const uint8_t *p, int count) {
  const vu all = (vu)_mm256_set1_epi16((short)load_code_bytes(bits, p, count, TOTE_VECTOR));
  return sum +
         _mm256_permutevar_ps(vf_of_ints(vu_iota() & 3) * scale, (__m256i)(all >> vu_iota() * 2));
}

/* Stores a whole, aligned vector past the caches. vf_stream_end orders such stores. */
TOTE_INLINE void vf_stream(float *p, vf x) { _mm256_stream_ps(p, x); }
TOTE_INLINE void vf_stream_end(void) { _mm_sfence(); }

#endif
