/* These are the vector operations for AArch64's NEON. The generic vectors already compile to it, so
 * this file has only the operations for which it has instructions that C lacks. */
#ifndef TOTE_CPU_SIMD_NEON_H
#define TOTE_CPU_SIMD_NEON_H

#include <arm_neon.h>

#include "cpu/simd/generic.h"

TOTE_INLINE vf vf_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
TOTE_INLINE vf vf_fma_exact(vf a, vf b, vf c) { return vf_fma(a, b, c); }
TOTE_INLINE vf vf_sqrt(vf x) { return vsqrtq_f32(x); }

TOTE_INLINE vf vf_of_half(vh x) { return vcvt_f32_f16(vreinterpret_f16_u16(x)); }
TOTE_INLINE vf vf_of_half_pair(uint32_t x) {
  return vf_of_half(vreinterpret_u16_u32(vdup_n_u32(x)));
}
TOTE_INLINE vh vh_half_nearest(vf x) { return vreinterpret_u16_f16(vcvt_f16_f32(x)); }

/* No conversion rounds toward zero, so one that went the other way takes a step back. */
TOTE_INLINE vh vh_half_truncated(vf x) {
  const vh nearest = vh_half_nearest(x);
  return vadd_u16(nearest, vmovn_u32(vcagtq_f32(vf_of_half(nearest), x)));
}

TOTE_INLINE int32x4_t code_shifts(int bits) { return (int32x4_t)vu_iota() * bits; }

TOTE_INLINE vu vu_load_codes(int bits, const uint8_t *p, int count) {
  const vu all = vu_set((uint32_t)load_code_bytes(bits, p, count, TOTE_VECTOR));
  return vshlq_u32(all, -code_shifts(bits)) & ((1u << bits) - 1);
}

TOTE_INLINE void vu_store_codes(int bits, uint8_t *p, vu x, int count) {
  store_bytes(p, vaddvq_u32(vshlq_u32(x, code_shifts(bits))), tote_code_bytes(bits, count));
}

#endif
