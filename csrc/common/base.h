/* The headers in this folder hold the arithmetic and the checks that every back end shares, and
 * this one has the macros and small helpers that they all use. They compile as C for the CPU and as
 * device code for GPUs, and their functions are always inlined so that constant arguments fold.
 * They copy bytes with __builtin_memcpy, because HIP has not yet declared a device memcpy where
 * they are included. */
#ifndef TOTE_COMMON_BASE_H
#define TOTE_COMMON_BASE_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "tote/tote.h"

/* TOTE_INLINE functions run on the host or on a device. TOTE_DEVICE_INLINE functions use a back
 * end's vector operations, so in a GPU build they run only on the device. */
#if defined(__CUDACC__)
#define TOTE_INLINE static __host__ __device__ __forceinline__
#define TOTE_DEVICE_INLINE static __device__ __forceinline__
#elif defined(__HIPCC__) /* which has those names only after its runtime's header */
#define TOTE_INLINE static inline __attribute__((always_inline, host, device))
#define TOTE_DEVICE_INLINE static inline __attribute__((always_inline, device))
#else
#define TOTE_INLINE static inline __attribute__((always_inline))
#define TOTE_DEVICE_INLINE TOTE_INLINE
#endif

/* Lets C++ call a function in a template argument or an `if constexpr`. */
#ifdef __cplusplus
#define TOTE_CONSTEXPR constexpr
#else
#define TOTE_CONSTEXPR
#endif

/* Asks a GPU's compiler to unroll the loop that follows. A CPU's does so by itself. */
#if defined(__CUDA_ARCH__)
#define TOTE_UNROLL _Pragma("unroll")
#elif defined(__HIP_DEVICE_COMPILE__)
/* With a plain `unroll`, Clang gives up on a loop before inlining has made its count a constant. */
#define TOTE_UNROLL _Pragma("clang loop unroll(full)")
#else
#define TOTE_UNROLL
#endif

#define TOTE_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

TOTE_INLINE int64_t tote_min(int64_t a, int64_t b) { return a < b ? a : b; }
TOTE_INLINE int64_t tote_max(int64_t a, int64_t b) { return a > b ? a : b; }

/* Returns a / b, rounded up. */
TOTE_INLINE int64_t tote_divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* Returns `a` rounded up to a multiple of b. */
TOTE_INLINE int64_t tote_round_up(int64_t a, int64_t b) { return tote_divide_up(a, b) * b; }

/* Returns the number of bits needed to write `value`. */
TOTE_INLINE int tote_bit_count(int64_t value) {
  int bits = 0;
  while (value >> bits) bits++;
  return bits;
}

/* Returns false for an infinity or a NaN. */
TOTE_INLINE bool tote_is_finite(float x) { return x * 0.0f == 0.0f; }

/* Returns the bytes of an FP32, FP16 or BF16 element. */
TOTE_INLINE int64_t tote_float_size(tote_type type) { return type == TOTE_FP32 ? 4 : 2; }

/* Returns the address of an element of an FP32, FP16 or BF16 array. */
TOTE_INLINE const void *tote_float_at(tote_view array, int64_t index) {
  return (const char *)array.data + index * tote_float_size(array.type);
}

/* Returns the address of an element of an INT32 or INT64 array. */
TOTE_INLINE const void *tote_int_address(tote_view array, int64_t index) {
  return (const char *)array.data + index * (array.type == TOTE_INT64 ? 8 : 4);
}

/* Returns an element of an INT32 or INT64 array. */
TOTE_INLINE int64_t tote_int_at(tote_view array, int64_t index) {
  return array.type == TOTE_INT64 ? ((const int64_t *)array.data)[index]
                                  : ((const int32_t *)array.data)[index];
}

/* Sets an element of an INT32 or INT64 array. A value that does not fit is truncated. */
TOTE_INLINE void tote_set_int(tote_buffer array, int64_t index, int64_t value) {
  if (array.type == TOTE_INT64)
    ((int64_t *)array.data)[index] = value;
  else
    ((int32_t *)array.data)[index] = (int32_t)value;
}

/* Returns the last i in [first, end) for which starts[i * step] <= value, by a branch-free binary
 * search. The starts should ascend, and the first must be at most `value`. If they do not ascend,
 * the answer is still in that range. */
TOTE_INLINE int64_t tote_find_start(tote_view starts, int64_t step, int64_t first, int64_t end,
                                    int64_t value) {
  for (int64_t left = end - first; left > 1; left -= left / 2)
    first += tote_int_at(starts, (first + left / 2) * step) <= value ? left / 2 : 0;
  return first;
}

/* Does the same search over one field of `count` structs of `size` bytes. `start` points to that
 * field in the first struct. */
TOTE_INLINE int64_t tote_find_struct(const int64_t *start, size_t size, int64_t count,
                                     int64_t value) {
  const tote_view starts = {start, 0, TOTE_INT64};
  return tote_find_start(starts, (int64_t)(size / sizeof *start), 0, count, value);
}

#endif
