/* What inspect_kernels.py is there to refuse. */
#include "gpu/platform/platform.h"

__global__ void pool(float *data, const int *order) {
  float kept[512];
  for (int i = 0; i < 512; i++) kept[order[i]] = data[i];
  atomicAdd(data, kept[order[threadIdx.x]]);
}
