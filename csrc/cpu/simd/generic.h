/* This file has the operations that portable.h and neon.h share, on the compiler's generic vectors
 * of four lanes. */
#ifndef TOTE_CPU_SIMD_GENERIC_H
#define TOTE_CPU_SIMD_GENERIC_H

#include "cpu/simd/bytes.h"

#define TOTE_VECTOR 4
typedef float vf __attribute__((vector_size(16), may_alias));
typedef uint32_t vu __attribute__((vector_size(16)));
typedef int32_t vi __attribute__((vector_size(16)));
typedef uint16_t vh __attribute__((vector_size(8)));

TOTE_INLINE vu choose(vi mask, vu yes, vu no) { return ((vu)mask & yes) | (~(vu)mask & no); }
TOTE_INLINE vu vu_set(uint32_t x) { return (vu){x, x, x, x}; }

TOTE_INLINE vf vf_set(float x) { return (vf){x, x, x, x}; }
TOTE_INLINE vu vu_iota(void) { return (vu){0, 1, 2, 3}; }
TOTE_INLINE vf vf_min(vf a, vf b) { return (vf)choose(a < b, (vu)a, (vu)b); }
TOTE_INLINE vf vf_max(vf a, vf b) { return (vf)choose(a > b, (vu)a, (vu)b); }
TOTE_INLINE float vf_sum(vf x) { return (x[0] + x[2]) + (x[1] + x[3]); }
TOTE_INLINE vf vf_even(vf x) { return (vf){x[0], x[0], x[2], x[2]}; }
TOTE_INLINE vf vf_odd(vf x) { return (vf){x[1], x[1], x[3], x[3]}; }

TOTE_INLINE void vf_interleave(vf even, vf odd, vf both[2]) {
  both[0] = (vf){even[0], odd[0], even[1], odd[1]};
  both[1] = (vf){even[2], odd[2], even[3], odd[3]};
}

TOTE_INLINE float vf_largest(vf x) {
  const vf two = vf_max(vf_even(x), vf_odd(x));
  return two[0] > two[2] ? two[0] : two[2];
}

TOTE_INLINE vf vf_of_ints(vu x) { return __builtin_convertvector((vi)x, vf); }

TOTE_INLINE vu vu_widen(vh x) { return __builtin_convertvector(x, vu); }
TOTE_INLINE vh vh_narrow(vu x) { return __builtin_convertvector(x, vh); }

#define TOTE_LOAD_AND_STORE(vector, element)                                                       \
  TOTE_INLINE vector vector##_load(const element *p, int count) {                                  \
    vector x;                                                                                      \
    if (count < TOTE_VECTOR) return (vector){p[0], count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, 0}; \
    memcpy(&x, p, sizeof x);                                                                       \
    return x;                                                                                      \
  }                                                                                                \
  TOTE_INLINE void vector##_store(element p[], vector x, int count) {                              \
    if (count == TOTE_VECTOR) {                                                                    \
      memcpy(p, &x, sizeof x);                                                                     \
      return;                                                                                      \
    }                                                                                              \
    p[0] = x[0];                                                                                   \
    if (count > 1) p[1] = x[1];                                                                    \
    if (count > 2) p[2] = x[2];                                                                    \
  }
TOTE_LOAD_AND_STORE(vf, float)
TOTE_LOAD_AND_STORE(vh, uint16_t)

TOTE_INLINE void vf_stream(float *p, vf x) { vf_store(p, x, TOTE_VECTOR); }
TOTE_INLINE void vf_stream_end(void) {}

#endif
