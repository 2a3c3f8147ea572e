/* This file stands in for CUDA's runtime header. */
#ifndef TOTE_SIMT_CUDA_RUNTIME_H
#define TOTE_SIMT_CUDA_RUNTIME_H

#define SIMT(name) cuda##name
#define SIMT_WARP 32
#define CUDART_VERSION 13000
#include "simt/runtime.h"

#define TOTE_DRIVER "libtote_cuda.so" /* which holds the emulator */

using cudaDeviceProp = simt::Properties;
enum { cudaHostAllocMapped = 2 };

cudaError_t cudaDriverGetVersion(int *version);

inline cudaError_t cudaHostAlloc(void **data, size_t bytes, unsigned /* flags */) {
  return simt::allocate_pinned(data, bytes);
}

inline cudaError_t cudaFreeHost(void *data) { return simt::free_pinned(data); }

enum cudaMemLocationType { cudaMemLocationTypeDevice = 1, cudaMemLocationTypeHost };
struct cudaMemLocation {
  cudaMemLocationType type;
  int id;
};

inline cudaError_t cudaMemAdvise(const void *data, size_t bytes, cudaMemoryAdvise advice,
                                 cudaMemLocation where) {
  return simt::advise(data, bytes, advice,
                      where.type == cudaMemLocationTypeHost ? cudaCpuDeviceId : where.id);
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */

template <typename T> T __shfl_sync(unsigned mask, T x, int source, int /* width */) {
  simt::check_mask(mask);
  return simt::shuffle_word(x, source);
}

template <typename T> T __shfl_xor_sync(unsigned mask, T x, int flips, int width) {
  return __shfl_sync(mask, x, static_cast<int>(threadIdx.x & (width - 1)) ^ flips, width);
}

inline unsigned __ballot_sync(unsigned mask, bool predicate) {
  simt::check_mask(mask);
  return static_cast<unsigned>(simt::vote(predicate));
}

inline void __syncwarp(unsigned mask) { (void)__ballot_sync(mask, false); }

inline __half __float2half_rz(float x) { return {simt::narrow(x, simt::Rounding::TO_ZERO)}; }

/* NOLINTEND(bugprone-reserved-identifier) */

#endif
