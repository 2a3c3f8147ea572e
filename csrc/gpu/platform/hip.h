/* This file implements platform.h for HIP. The lanes of a wavefront run in lockstep, so no call
 * takes a mask. */
#ifndef TOTE_GPU_PLATFORM_HIP_H
#define TOTE_GPU_PLATFORM_HIP_H

#include <hip/hip_runtime.h>

#include <hip/hip_fp16.h>

#define TOTE_GPU(name) hip##name
#define TOTE_BOUNDS(threads, blocks) __launch_bounds__(threads)
#define TOTE_GRID_CONSTANT

using tote_current = int; /* a device */

static inline hipError_t tote_allocate_mapped(void **data, size_t bytes) {
  return hipHostMalloc(data, bytes, hipHostMallocMapped | hipHostMallocCoherent);
}

static inline void tote_free_mapped(void *data) { (void)hipHostFree(data); }

template <typename Word> TOTE_DEVICE Word tote_shuffle_word(Word x, int source, int lanes) {
  return __shfl(x, source, lanes);
}

template <typename Word> TOTE_DEVICE Word tote_shuffle_xor_word(Word x, int mask, int lanes) {
  return __shfl_xor(x, mask, lanes);
}

TOTE_DEVICE uint32_t tote_ballot(bool predicate, int lanes) {
  const unsigned start = threadIdx.x & (warpSize - lanes);
  return static_cast<uint32_t>(__ballot(predicate) >> start) & (0xffffffffu >> (32 - lanes));
}

TOTE_DEVICE void tote_sync_subwarp(int /* lanes */) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

/* The __float2half_rz of HIP 5 rounds to nearest, which would bias stochastic rounding. */
TOTE_DEVICE uint16_t tote_float_to_half_truncated(float x) {
  return static_cast<uint16_t>(__builtin_bit_cast(uint32_t, __builtin_amdgcn_cvt_pkrtz(x, 0.0f)));
}

template <typename T> TOTE_DEVICE T *tote_in_global_memory(T *pointer) {
#ifdef __HIP_DEVICE_COMPILE__
  return (T *)(__attribute__((address_space(1))) T *)pointer;
#else
  return pointer;
#endif
}

template <typename T> TOTE_DEVICE void tote_store_streaming(T *to, T x) { *to = x; }

TOTE_DEVICE void tote_prefetch(const void * /* address */) {}

#endif
