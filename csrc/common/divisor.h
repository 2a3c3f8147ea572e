/* These functions divide many numbers by the same divisor, with multiplications instead of
 * divisions. */
#ifndef TOTE_COMMON_DIVISOR_H
#define TOTE_COMMON_DIVISOR_H

#include "common/base.h"

typedef struct tote_divisor {
  uint64_t value, inverse;
} tote_divisor;

typedef struct tote_division {
  uint64_t quotient, remainder;
} tote_division;

/* Returns the high 64 bits of a * b. */
TOTE_INLINE uint64_t tote_high_product(uint64_t a, uint64_t b) {
#ifdef __CUDA_ARCH__
  return __umul64hi(a, b);
#else
  return (uint64_t)((unsigned __int128)a * b >> 64);
#endif
}

/* Returns a * b, or UINT64_MAX if that overflows. */
TOTE_INLINE uint64_t tote_saturated_product(uint64_t a, uint64_t b) {
  return tote_high_product(a, b) ? UINT64_MAX : a * b;
}

/* Prepares a divisor. A divisor of 0 may be prepared, but not divided by. */
TOTE_INLINE tote_divisor tote_divisor_of(uint64_t value) {
  const tote_divisor divisor = {value, value ? UINT64_MAX / value : 0};
  return divisor;
}

/* Returns the quotient and the remainder. The first estimate of the quotient is never too large,
 * and at most one too small. */
TOTE_INLINE tote_division tote_divide(uint64_t x, tote_divisor by) {
  const uint64_t estimate = tote_high_product(x, by.inverse), rest = x - estimate * by.value;
  const uint64_t short_by = rest >= by.value;
  const tote_division division = {estimate + short_by, rest - (by.value & (0 - short_by))};
  return division;
}

#endif
