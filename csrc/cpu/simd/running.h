/* These functions write running sums with vector instructions. Each handles the whole vectors at
 * the start of `count` integers, and returns how many integers that was. Sums wrap around. */
#ifndef TOTE_CPU_SIMD_RUNNING_H
#define TOTE_CPU_SIMD_RUNNING_H

#include "cpu/simd/vector.h"

typedef struct tote_running_sum {
  uint64_t sum;
  bool negative; /* Some term or sum was negative. */
} tote_running_sum;

#ifdef __AVX2__

/* Scans INT32s into INT32s. */
TOTE_INLINE int64_t scan_int32s(const int32_t *from, int32_t *to, int64_t count,
                                tote_running_sum *r) {
  __m256i sum = _mm256_set1_epi32((int32_t)r->sum), signs = _mm256_setzero_si256();
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m256i terms = _mm256_loadu_si256((const __m256i *)(from + i));
    __m256i x = _mm256_add_epi32(terms, _mm256_slli_si256(terms, 4));
    x = _mm256_add_epi32(x, _mm256_slli_si256(x, 8));
    const __m256i own = _mm256_shuffle_epi32(x, 0xff);
    const __m256i other = _mm256_permute2x128_si256(own, own, 1);
    x = _mm256_add_epi32(_mm256_add_epi32(x, sum),
                         _mm256_blend_epi32(other, _mm256_setzero_si256(), 0x0f));
    sum = _mm256_add_epi32(sum, _mm256_add_epi32(own, other));
    signs |= terms | x;
    _mm256_storeu_si256((__m256i *)(to + i), x);
  }
  r->sum = (uint32_t)_mm256_extract_epi32(sum, 0);
  r->negative |= _mm256_movemask_ps((__m256)signs) != 0;
  return i;
}

/* Scans INT32s or INT64s into INT64s. */
TOTE_INLINE int64_t scan_int64s(tote_type type, const void *from, int64_t *to, int64_t count,
                                tote_running_sum *r) {
  __m256i sum = _mm256_set1_epi64x((int64_t)r->sum), signs = _mm256_setzero_si256();
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    const __m256i terms =
        type == TOTE_INT64
            ? _mm256_loadu_si256((const __m256i *)((const int64_t *)from + i))
            : _mm256_cvtepi32_epi64(_mm_loadu_si128((const __m128i *)((const int32_t *)from + i)));
    __m256i x = _mm256_add_epi64(terms, _mm256_slli_si256(terms, 8));
    const __m256i own = _mm256_shuffle_epi32(x, 0xee);
    const __m256i other = _mm256_permute2x128_si256(own, own, 1);
    x = _mm256_add_epi64(_mm256_add_epi64(x, sum),
                         _mm256_blend_epi32(other, _mm256_setzero_si256(), 0x0f));
    sum = _mm256_add_epi64(sum, _mm256_add_epi64(own, other));
    signs |= terms | x;
    _mm256_storeu_si256((__m256i *)(to + i), x);
  }
  r->sum = (uint64_t)_mm256_extract_epi64(sum, 0);
  r->negative |= _mm256_movemask_pd((__m256d)signs) != 0;
  return i;
}

#else /* two lanes are no faster than one */
#define scan_int32s(from, to, count, r) 0
#define scan_int64s(type, from, to, count, r) 0
#endif

#endif
