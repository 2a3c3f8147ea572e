/* Rules are the arithmetic and the checks that every back end shares. They compile as C for the
 * CPU and as device code for GPUs, and are always inlined so that constant arguments fold. They
 * copy bytes with __builtin_memcpy, as HIP has no memcpy on the device yet when they are read. */
#ifndef TOTE_RULES_RULE_H
#define TOTE_RULES_RULE_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "tote/tote.h"

#if defined(__CUDACC__)
#define TOTE_RULE static __host__ __device__ __forceinline__
#define TOTE_VECTOR_RULE static __device__ __forceinline__
#elif defined(__HIPCC__) /* which has those names only after its runtime's header */
#define TOTE_RULE static inline __attribute__((always_inline, host, device))
#define TOTE_VECTOR_RULE static inline __attribute__((always_inline, device))
#else
#define TOTE_RULE static inline __attribute__((always_inline))
#define TOTE_VECTOR_RULE TOTE_RULE
#endif

#define TOTE_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

TOTE_RULE int64_t tote_min(int64_t a, int64_t b) { return a < b ? a : b; }
TOTE_RULE int64_t tote_max(int64_t a, int64_t b) { return a > b ? a : b; }
TOTE_RULE int64_t tote_divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
TOTE_RULE int64_t tote_round_up(int64_t a, int64_t b) { return tote_divide_up(a, b) * b; }

/* The number of bits needed to write `value`. */
TOTE_RULE int tote_bit_count(int64_t value) {
  int bits = 0;
  while (value >> bits) bits++;
  return bits;
}

TOTE_RULE bool tote_is_finite(float x) { return x * 0.0f == 0.0f; }

TOTE_RULE int64_t tote_float_size(tote_type type) { return type == TOTE_FP32 ? 4 : 2; }

/* The address of an element of an FP32, FP16 or BF16 array. */
TOTE_RULE const void *tote_float_at(tote_view array, int64_t index) {
  return (const char *)array.data + index * tote_float_size(array.type);
}

/* An element of an INT32 or INT64 array. */
TOTE_RULE int64_t tote_int_at(tote_view array, int64_t index) {
  return array.type == TOTE_INT64 ? ((const int64_t *)array.data)[index]
                                  : ((const int32_t *)array.data)[index];
}

#endif
