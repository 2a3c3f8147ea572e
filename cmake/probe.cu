/* Compiled and linked by CMake, to learn whether a compiler works and has its libraries. */
#include "gpu/gpu.h"

__global__ void probe(float *x) { *x = tote_shuffle(*x, 0, 32); }
