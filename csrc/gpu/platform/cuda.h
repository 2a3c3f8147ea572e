/* This file implements platform.h for CUDA. */
#ifndef TOTE_GPU_PLATFORM_CUDA_H
#define TOTE_GPU_PLATFORM_CUDA_H

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#define TOTE_GPU(name) cuda##name
#define TOTE_BOUNDS(threads, blocks) __launch_bounds__(threads, blocks)
#define TOTE_GRID_CONSTANT __grid_constant__

using tote_current = void *; /* a CUcontext */

static inline cudaError_t tote_allocate_mapped(void **data, size_t bytes) {
  return cudaHostAlloc(data, bytes, cudaHostAllocMapped);
}

static inline void tote_free_mapped(void *data) { (void)cudaFreeHost(data); }

/* Returns the lane of the warp at which this thread's subwarp starts. */
TOTE_DEVICE unsigned tote_subwarp_start(int lanes) { return threadIdx.x & (32 - lanes); }

/* Returns the mask of the lanes in this thread's subwarp. */
TOTE_DEVICE unsigned tote_subwarp_mask(int lanes) {
  return 0xffffffffu >> (32 - lanes) << tote_subwarp_start(lanes);
}

template <typename Word> TOTE_DEVICE Word tote_shuffle_word(Word x, int source, int lanes) {
  return __shfl_sync(tote_subwarp_mask(lanes), x, source, lanes);
}

template <typename Word> TOTE_DEVICE Word tote_shuffle_xor_word(Word x, int mask, int lanes) {
  return __shfl_xor_sync(tote_subwarp_mask(lanes), x, mask, lanes);
}

TOTE_DEVICE uint32_t tote_ballot(bool predicate, int lanes) {
  /* Another subwarp that votes at the same time can show in the result. */
  const unsigned mask = tote_subwarp_mask(lanes);
  return (__ballot_sync(mask, predicate) & mask) >> tote_subwarp_start(lanes);
}

TOTE_DEVICE void tote_sync_subwarp(int lanes) { __syncwarp(tote_subwarp_mask(lanes)); }

TOTE_DEVICE uint16_t tote_float_to_half_truncated(float x) {
  return __half_as_ushort(__float2half_rz(x));
}

template <typename T> TOTE_DEVICE T *tote_in_global_memory(T *pointer) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

template <typename T> TOTE_DEVICE void tote_store_streaming(T *to, T x) {
#ifdef __CUDA_ARCH__
  std::conditional_t<sizeof(T) == sizeof(uint4), uint4, uint2> words;
  static_assert(sizeof words == sizeof x, "a vector has 8 or 16 bytes");
  __builtin_memcpy(&words, &x, sizeof x);
  __stcs(reinterpret_cast<decltype(words) *>(to), words);
#else
  *to = x;
#endif
}

TOTE_DEVICE void tote_prefetch([[maybe_unused]] const void *address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(address)));
#endif
}

#endif
