/* This file is a test of inspect_kernels.py, which must refuse its kernel. */
#include "gpu/platform/platform.h"

/* Keeps an array in local memory and uses a floating-point atomic. It is never launched. */
__global__ void pool(float *data, const int *order) {
  float kept[512];
  for (int i = 0; i < 512; i++) kept[order[i]] = data[i];
  atomicAdd(data, kept[order[threadIdx.x]]);
}
