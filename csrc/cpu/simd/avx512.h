/* AVX-512 F, BW, DQ and VL. */
#ifndef TOTE_CPU_SIMD_AVX512_H
#define TOTE_CPU_SIMD_AVX512_H

#include <immintrin.h>

#include "rules/rule.h"

#define TOTE_VECTOR 16
typedef __m512 vf;
typedef uint32_t vu __attribute__((vector_size(64)));
typedef __m256i vh;

TOTE_RULE vf vf_set(float x) { return _mm512_set1_ps(x); }
TOTE_RULE vu vu_iota(void) { return (vu){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}; }
TOTE_RULE vf vf_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
TOTE_RULE vf vf_sqrt(vf x) { return _mm512_sqrt_ps(x); }
TOTE_RULE vf vf_min(vf a, vf b) { return _mm512_min_ps(a, b); }
TOTE_RULE vf vf_max(vf a, vf b) { return _mm512_max_ps(a, b); }
TOTE_RULE float vf_sum(vf x) { return _mm512_reduce_add_ps(x); }
TOTE_RULE vf vf_of_ints(vu x) { return _mm512_cvtepi32_ps((__m512i)x); }

TOTE_RULE vu vu_widen(vh x) { return (vu)_mm512_cvtepu16_epi32(x); }
TOTE_RULE vh vh_narrow(vu x) { return _mm512_cvtepi32_epi16((__m512i)x); }
TOTE_RULE vf vf_of_half(vh x) { return _mm512_cvtph_ps(x); }
TOTE_RULE vh vh_half_nearest(vf x) { return _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
TOTE_RULE vh vh_half_truncated(vf x) { return _mm512_cvtps_ph(x, _MM_FROUND_TO_ZERO); }

TOTE_RULE __mmask16 first_lanes(int count) { return (__mmask16)((1u << count) - 1); }

TOTE_RULE vf vf_load(const float *p, int count) {
  return count == TOTE_VECTOR ? _mm512_loadu_ps(p) : _mm512_maskz_loadu_ps(first_lanes(count), p);
}

TOTE_RULE void vf_store(float *p, vf x, int count) {
  if (count == TOTE_VECTOR)
    _mm512_storeu_ps(p, x);
  else
    _mm512_mask_storeu_ps(p, first_lanes(count), x);
}

TOTE_RULE vh vh_load(const uint16_t *p, int count) {
  return count == TOTE_VECTOR ? _mm256_loadu_si256((const vh *)p)
                              : _mm256_maskz_loadu_epi16(first_lanes(count), p);
}

TOTE_RULE void vh_store(uint16_t *p, vh x, int count) {
  if (count == TOTE_VECTOR)
    _mm256_storeu_si256((vh *)p, x);
  else
    _mm256_mask_storeu_epi16(p, first_lanes(count), x);
}

/* A whole, aligned vector, written past the caches. vf_stream_end orders such writes. */
TOTE_RULE void vf_stream(float *p, vf x) { _mm512_stream_ps(p, x); }
TOTE_RULE void vf_stream_end(void) { _mm_sfence(); }

#endif
