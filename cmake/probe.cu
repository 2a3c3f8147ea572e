/* Compiled and linked by CMake, to learn whether a compiler works and has its libraries. */
#include "gpu/gpu.h"

#ifdef TOTE_PLATFORM_HIP
#include <rocprim/types.hpp>
#else
#include <cub/util_type.cuh>
#endif

__global__ void probe(float *x) { *x = tote_shuffle(*x, 0, 32); }
