/* The sizes and parameters of the ways to store a row. */
#ifndef TOTE_COMMON_TYPES_H
#define TOTE_COMMON_TYPES_H

#include "common/base.h"

enum {
  TOTE_TYPE_COUNT = TOTE_INT2 + 1,
  TOTE_HALF_SCALING = 4, /* the bytes of an FP16 scale and bias */
  TOTE_FLOAT_SCALING = 8
};

TOTE_INLINE bool tote_is_quantized(tote_type type) { return type >= TOTE_FP8; }

/* Whether rows start with a scale and a bias. */
TOTE_INLINE bool tote_is_scaled(tote_type type) { return type >= TOTE_INT8; }

/* The bits of one column of a table. */
TOTE_INLINE int tote_type_bits(tote_type type) {
  if (!tote_is_quantized(type)) return 8 * (int)tote_float_size(type);
  return type == TOTE_INT4 ? 4 : type == TOTE_INT2 ? 2 : 8;
}

TOTE_INLINE int64_t tote_code_bytes(int bits, int64_t columns) {
  return (int64_t)(((uint64_t)columns * (unsigned)bits + 7) / 8);
}

TOTE_INLINE int tote_header_bytes(tote_type type) {
  return tote_is_scaled(type) ? TOTE_HALF_SCALING : 0;
}

TOTE_INLINE int64_t tote_row_bytes(tote_type type, int64_t width) {
  return tote_header_bytes(type) + tote_code_bytes(tote_type_bits(type), width);
}

TOTE_INLINE uint32_t tote_bits_of(float x) {
  uint32_t bits = 0;
  __builtin_memcpy(&bits, &x, sizeof bits);
  return bits;
}

TOTE_INLINE float tote_float_of(uint32_t bits) {
  float x = 0;
  __builtin_memcpy(&x, &bits, sizeof x);
  return x;
}

/* The least magnitude that FP32, FP16 or BF16 rounds to infinity. */
TOTE_INLINE float tote_least_overflow(tote_type type) {
  return type == TOTE_FP16 ? 65520.0f : tote_float_of(type == TOTE_BF16 ? 0x7f7f8000 : 0x7f800000);
}

/* For exponents from -126 to 127. */
TOTE_INLINE float tote_power_of_two(int exponent) {
  return tote_float_of((uint32_t)(exponent + 127) << 23);
}

/* A float of 8 or 4 bits: a sign, an exponent and a fraction. It has subnormals, but no infinity
 * and no NaN. */
typedef struct tote_minifloat {
  int8_t bits, fraction_bits, bias;
} tote_minifloat;

/* The largest value whose exponent is `spare` below the top one. */
TOTE_INLINE float tote_minifloat_limit(tote_minifloat m, int spare) {
  const int top = (1 << (m.bits - 1 - m.fraction_bits)) - 1;
  if (top == spare)
    return tote_power_of_two(1 - m.bias) * (1 - tote_power_of_two(-m.fraction_bits));
  return tote_power_of_two(top - spare - m.bias) * (2 - tote_power_of_two(-m.fraction_bits));
}

#endif
