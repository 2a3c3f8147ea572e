/* These are the vector operations for any CPU, in plain C over the compiler's generic vectors. */
#ifndef TOTE_CPU_SIMD_PORTABLE_H
#define TOTE_CPU_SIMD_PORTABLE_H

#include "cpu/simd/generic.h"

TOTE_INLINE vf vf_fma(vf a, vf b, vf c) { return a * b + c; }
TOTE_INLINE vf vf_sqrt(vf x) { return (vf){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }

/* vf_fma rounds twice here. This one rounds once, for results that are the same on every CPU. */
TOTE_INLINE vf vf_fma_exact(vf a, vf b, vf c) {
  for (int i = 0; i < TOTE_VECTOR; i++) c[i] = fmaf(a[i], b[i], c[i]);
  return c;
}

/* FP16 has 13 fraction bits fewer than FP32, and an exponent bias smaller by 112. */
enum { HALF_SHIFT = 13, HALF_REBIAS = 112 << 23, HALF_INFINITY = 0x7c00 };

TOTE_INLINE vf vf_of_half(vh x) {
  const vu bits = vu_widen(x), magnitude = bits & 0x7fffu;
  const vu normal = (magnitude << HALF_SHIFT) + (uint32_t)HALF_REBIAS;
  const vu finite = choose((vi)magnitude < 0x400, (vu)(vf_of_ints(magnitude) * 0x1p-24f), normal);
  const vu all = choose((vi)magnitude >= (int)HALF_INFINITY, normal | 0x7f800000u, finite);
  return (vf)(all | (bits & 0x8000u) << 16);
}

TOTE_INLINE vf vf_of_half_pair(uint32_t x) {
  const uint16_t low = (uint16_t)x, high = (uint16_t)(x >> 16);
  return vf_of_half((vh){low, high, low, high});
}

/* Converts to FP16, rounding to nearest or toward zero. */
TOTE_INLINE vh to_half(vf x, bool nearest) {
  const vu magnitude = (vu)x & 0x7fffffffu;
  const vu nudge = nearest ? ((magnitude >> HALF_SHIFT) & 1u) + 0xfffu : vu_set(0);
  const vu normal = (magnitude - (uint32_t)HALF_REBIAS + nudge) >> HALF_SHIFT;
  /* Floats near 0.5 are spaced as FP16's subnormals are, so the addition does the rounding. */
  const vf small = vf_min((vf)magnitude, vf_set(0x1p-14f));
  const vu subnormal = nearest ? (vu)(small + 0.5f) - (vu)vf_set(0.5f)
                               : (vu) __builtin_convertvector(small * 0x1p24f, vi);
  const int32_t largest = nearest ? HALF_INFINITY : HALF_INFINITY - 1;
  vu bits = choose((vi)normal > largest, vu_set((uint32_t)largest), normal);
  bits = choose((vf)magnitude < 0x1p-14f, subnormal, bits);
  bits = choose((vi)magnitude == 0x7f800000, vu_set(HALF_INFINITY), bits);
  bits = choose((vi)magnitude > 0x7f800000, vu_set(0x7e00), bits);
  return vh_narrow(bits | ((vu)x >> 16 & 0x8000u));
}

TOTE_INLINE vh vh_half_nearest(vf x) { return to_half(x, true); }
TOTE_INLINE vh vh_half_truncated(vf x) { return to_half(x, false); }

TOTE_INLINE vu vu_load_codes(int bits, const uint8_t *p, int count) {
  const uint32_t x = (uint32_t)load_code_bytes(bits, p, count, TOTE_VECTOR);
  return (vu){x, x >> bits, x >> 2 * bits, x >> 3 * bits} & ((1u << bits) - 1);
}

TOTE_INLINE void vu_store_codes(int bits, uint8_t *p, vu x, int count) {
  store_bytes(p, x[0] | x[1] << bits | x[2] << 2 * bits | x[3] << 3 * bits,
              tote_code_bytes(bits, count));
}

#endif
