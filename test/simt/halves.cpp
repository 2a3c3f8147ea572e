/* This file converts to and from FP16 with the CPU's own instructions. Narrowing a NaN gives the
 * one NaN that NVIDIA's GPUs give. */
#include <immintrin.h>

#include "emulator.h"

__attribute__((target("f16c"))) uint16_t simt::narrow(float x, Rounding rounding) {
  if (x != x) return 0x7fff;
  return rounding == Rounding::NEAREST ? _cvtss_sh(x, _MM_FROUND_TO_NEAREST_INT)
                                       : _cvtss_sh(x, _MM_FROUND_TO_ZERO);
}

__attribute__((target("f16c"))) float simt::widen(uint16_t bits) { return _cvtsh_ss(bits); }
