/* This file hides the differences between CUDA and HIP.
 *
 * Kernels work in subwarps of `lanes` consecutive threads. That is a power of two from 1 to 32, so
 * a subwarp lies within a hardware warp of 32 or of 64. All lanes of a subwarp must make the same
 * call. Subwarps may diverge from each other, and whole subwarps may exit.
 *
 * Each platform's header defines these:
 *   - TOTE_GPU(Name) expands to cudaName or hipName.
 *   - TOTE_BOUNDS(threads, blocks) gives a kernel's launch bounds.
 *   - TOTE_GRID_CONSTANT lets a kernel take the address of its argument without a copy.
 *   - tote_shuffle_word and tote_shuffle_xor_word shuffle one integer within a subwarp.
 *   - tote_ballot(predicate, lanes) returns a mask whose bit i is the predicate of lane i.
 *   - tote_sync_subwarp(lanes) orders memory accesses among a subwarp's lanes.
 *   - tote_float_to_half_truncated(x) converts to FP16, rounding toward zero.
 *   - tote_in_global_memory(pointer) tells the compiler that a pointer is to global memory, which
 *     it cannot know of one that was kept in shared memory.
 *   - tote_store_streaming(to, x) stores a vector with an evict-first hint, if the platform has
 * one.
 *   - tote_prefetch(address) prefetches into L2, where there is an instruction for that.
 *   - tote_allocate_mapped and tote_free_mapped manage host memory that kernels can write. */
#ifndef TOTE_GPU_PLATFORM_PLATFORM_H
#define TOTE_GPU_PLATFORM_PLATFORM_H

#include <stdint.h>
#include <string.h>

#include <type_traits>

#define TOTE_DEVICE static __device__ __forceinline__

#ifdef TOTE_PLATFORM_HIP
#include "gpu/platform/hip.h"
#else
#include "gpu/platform/cuda.h"
#endif

/* Returns the bits of `from` as another type of the same size. */
template <typename To, typename From> TOTE_DEVICE To tote_bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From), "both must have one size");
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

template <typename T>
using tote_word = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;

/* Returns the `x` of the subwarp's lane `source`. */
template <typename T> TOTE_DEVICE T tote_shuffle(T x, int source, int lanes) {
  struct words {
    tote_word<T> at[(sizeof(T) + 7) / 8];
  };
  auto bits = tote_bit_cast<words>(x);
  for (auto &word : bits.at) word = tote_shuffle_word(word, source, lanes);
  return tote_bit_cast<T>(bits);
}

/* Returns the `x` of the lane whose number differs from this one's in the bits of `mask`. */
template <typename T> TOTE_DEVICE T tote_shuffle_xor(T x, int mask, int lanes) {
  return tote_bit_cast<T>(tote_shuffle_xor_word(tote_bit_cast<tote_word<T>>(x), mask, lanes));
}

TOTE_DEVICE float tote_half_to_float(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
TOTE_DEVICE uint16_t tote_float_to_half(float x) { return __half_as_ushort(__float2half_rn(x)); }

#endif
