/* These functions load and store up to 8 bytes as a little-endian number, and touch no other
 * bytes. */
#ifndef TOTE_CPU_SIMD_BYTES_H
#define TOTE_CPU_SIMD_BYTES_H

#include "common/types.h"

/* Loads `size` bytes. `size` must be a constant, so that this is one load. */
TOTE_INLINE uint64_t load_sized(const uint8_t *p, size_t size) {
  uint64_t x = 0;
  memcpy(&x, p, size);
  return x;
}

/* Loads from 0 to 8 bytes. */
TOTE_INLINE uint64_t load_bytes(const uint8_t *p, int64_t count) {
  if (count == 8) return load_sized(p, 8);
  uint64_t x = count & 1 ? p[count - 1] : 0;
  if (count & 2) x = x << 16 | load_sized(p + (count & 4), 2);
  if (count & 4) x = x << 32 | load_sized(p, 4);
  return x;
}

/* Stores the low `count` bytes of x, from 0 to 8. */
TOTE_INLINE void store_bytes(uint8_t *p, uint64_t x, int64_t count) {
  if (count == 8) memcpy(p, &x, 8);
  if (count & 4) {
    memcpy(p, &x, 4);
    x >>= 32;
  }
  if (count & 2) {
    memcpy(p + (count & 4), &x, 2);
    x >>= 16;
  }
  if (count & 1) p[count - 1] = (uint8_t)x;
}

/* Loads the bytes of `count` codes. The test lets the codes of a whole vector be one load. */
TOTE_INLINE uint64_t load_code_bytes(int bits, const uint8_t *p, int count, int vector) {
  return count == vector ? load_sized(p, (size_t)(vector * bits / 8))
                         : load_bytes(p, tote_code_bytes(bits, count));
}

#endif
