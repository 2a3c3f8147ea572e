/* This file stands in for CUDA's FP16 header. The emulator's __half is in simt/kernel.h. */
#include <cuda_runtime.h>
