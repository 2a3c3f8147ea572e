/* This file stands in for HIP's FP16 header. The emulator's __half is in simt/kernel.h. */
#include <hip/hip_runtime.h>
