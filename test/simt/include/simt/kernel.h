/* This file gives kernels the emulator's built-ins, under the names that CUDA and HIP share. */
#ifndef TOTE_SIMT_KERNEL_H
#define TOTE_SIMT_KERNEL_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include <type_traits>

/* NOLINTBEGIN(bugprone-reserved-identifier): the vendors chose the names. */

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static /* Blocks run one at a time. */

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1)
      : x(width), y(height), z(depth) {}
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

#define SIMT_TEXT(x) #x
#define SIMT_LINE(line) SIMT_TEXT(line)
#define SIMT_HERE __FILE__ ":" SIMT_LINE(__LINE__)

namespace simt {

/* The shuffle, vote or sync that the running thread is making: its line, and its subwarp's size. */
struct Call {
  const char *site;
  int lanes;
};
extern Call call;

/* Returns lane `source`'s x, once all lanes of the caller's subwarp have reached `call.site`. */
uint64_t shuffle(uint64_t x, int source);
/* Waits likewise, and returns the votes as a warp's mask. Other subwarps' bits are arbitrary. */
uint64_t vote(bool predicate);

/* Waits until all threads of the block have reached `site`. */
void sync_block(const char *site);
/* Stops the program unless `mask` names exactly the caller's subwarp. */
void check_mask(unsigned mask);

enum class Rounding { NEAREST, TO_ZERO };
/* Converts FP32 to FP16. */
uint16_t narrow(float x, Rounding rounding);
/* Converts FP16 to FP32. */
float widen(uint16_t bits);

template <typename T> T shuffle_word(T x, int source) {
  static_assert(std::is_integral_v<T>, "the platform header shuffles bits");
  return static_cast<T>(shuffle(x, source));
}

/* Stores a value, and returns the old one. Threads switch only at barriers, shuffles and votes, so
 * an atomic is a plain update. */
template <typename T> T exchange(T *address, T value) {
  static_assert(std::is_integral_v<T>, "floating-point atomics would make results vary");
  const T old = *address;
  *address = value;
  return old;
}

/* Returns the larger value. A GPU puts -0 below +0, where the C library may give either. */
inline float larger(float a, float b) {
  return a == b && signbit(a) ? b : a == b ? a : fmaxf(a, b);
}

template <typename T> using same = std::remove_cv_t<T>; /* keeps an argument out of deduction */

} // namespace simt

#define fmaxf simt::larger
#define __syncthreads() simt::sync_block(SIMT_HERE)
inline void __threadfence() {}
inline void __threadfence_system() {}

#define SIMT_ATOMIC(name, result)                                                                  \
  template <typename T> T atomic##name(T *address, simt::same<T> x) {                              \
    const T old = *address;                                                                        \
    return simt::exchange<T>(address, result);                                                     \
  }
SIMT_ATOMIC(Add, (old + x))
SIMT_ATOMIC(Or, (old | x))
SIMT_ATOMIC(Max, (x > old ? x : old))
SIMT_ATOMIC(Min, (x < old ? x : old))
template <typename T> T atomicCAS(T *address, simt::same<T> expected, simt::same<T> x) {
  return simt::exchange<T>(address, *address == expected ? x : *address);
}
template <typename T> T atomicExch(T *address, simt::same<T> x) {
  return simt::exchange(address, x);
}

inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(static_cast<unsigned>(x)) : 32; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }

struct __half {
  uint16_t bits;
};
inline __half __ushort_as_half(uint16_t bits) { return {bits}; }
inline uint16_t __half_as_ushort(__half x) { return x.bits; }
inline float __half2float(__half x) { return simt::widen(x.bits); }
inline __half __float2half_rn(float x) { return {simt::narrow(x, simt::Rounding::NEAREST)}; }

/* NOLINTEND(bugprone-reserved-identifier) */

#endif
