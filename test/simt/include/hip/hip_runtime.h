/* This file stands in for HIP's runtime header. */
#ifndef TOTE_SIMT_HIP_RUNTIME_H
#define TOTE_SIMT_HIP_RUNTIME_H

#include <stdlib.h>

#define SIMT(name) hip##name
#define SIMT_WARP 64
#include "simt/runtime.h"

/* A glob pattern for the files that stand in for the driver's topology. */
#define TOTE_TOPOLOGY (getenv("SIMT_TOPOLOGY") ? getenv("SIMT_TOPOLOGY") : "")

using hipDeviceProp_t = simt::Properties;
constexpr int warpSize = SIMT_WARP;
enum { hipHostMallocMapped = 2, hipHostMallocCoherent = 0x40000000 };
constexpr hipError_t hipErrorNoBinaryForGpu = hipErrorNoKernelImageForDevice;
constexpr hipError_t hipErrorInvalidHandle = hipErrorInvalidResourceHandle;
#define hipStreamPerThread reinterpret_cast<hipStream_t>(2)

int hipGetStreamDeviceId(hipStream_t stream);

inline hipError_t hipHostMalloc(void **data, size_t bytes, unsigned /* flags */) {
  return simt::allocate_pinned(data, bytes);
}

inline hipError_t hipHostFree(void *data) { return simt::free_pinned(data); }

inline hipError_t hipMemAdvise(const void *data, size_t bytes, hipMemoryAdvise advice, int device) {
  return simt::advise(data, bytes, advice, device);
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */

template <typename T> T __shfl(T x, int source, int /* width */) {
  return simt::shuffle_word(x, source);
}

template <typename T> T __shfl_xor(T x, int flips, int width) {
  return __shfl(x, static_cast<int>(threadIdx.x & (width - 1)) ^ flips, width);
}

inline uint64_t __ballot(bool predicate) { return simt::vote(predicate); }
inline void __builtin_amdgcn_wave_barrier() { (void)simt::vote(false); }
inline void __builtin_amdgcn_fence(int /* order */, const char * /* scope */) {}

inline uint32_t __builtin_amdgcn_cvt_pkrtz(float low, float high) {
  const uint32_t upper = simt::narrow(high, simt::Rounding::TO_ZERO);
  return upper << 16 | simt::narrow(low, simt::Rounding::TO_ZERO);
}

/* NOLINTEND(bugprone-reserved-identifier) */

#endif
