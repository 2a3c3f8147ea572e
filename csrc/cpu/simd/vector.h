/* This file provides the vector interface that common/rows.h describes, for the instruction set
 * that it is being compiled for. One thread holds a whole row. */

/* clang-format off */
/* Each instruction set's header defines these, besides plain arithmetic:
 *   vf_set, vu_iota            one value in every lane; each lane's number
 *   vf_load, vh_load           the first `count` elements, then zeros; the stores write only those
 *   vu_load_codes              the same for packed codes of 8, 4 or 2 bits, as is vu_store_codes
 *   vf_sum, vf_largest         the sum, or the largest, of all lanes
 *   vu_widen, vh_narrow        16-bit integers to 32 bits, and back
 *   vf_of_ints, vf_of_half     signed integers, or FP16, to FP32
 *   vh_half_nearest            FP32 to FP16; vh_half_truncated rounds toward zero
 *   vf_stream, vf_stream_end   a non-temporal store, and the fence after such stores */
/* clang-format on */
#ifndef TOTE_CPU_SIMD_VECTOR_H
#define TOTE_CPU_SIMD_VECTOR_H

#include "common/base.h"

#if defined(TOTE_SIMD_AVX512)
#include "cpu/simd/avx512.h"
#elif defined(TOTE_SIMD_AVX2)
#include "cpu/simd/avx2.h"
#elif defined(TOTE_SIMD_NEON)
#include "cpu/simd/neon.h"
#else
#include "cpu/simd/portable.h"
#endif

/* These stand in for operations that only some instruction sets have a use for; see
 * kernels/codes.h. */
#ifndef TOTE_ADDS_CODES
#define TOTE_ADDS_CODES(bits) false
#define add_small_codes(bits, sum, scale, p, count) (sum)
#endif
#ifdef TOTE_REORDERS_CODES
#define vf_interleave(even, odd, both) (void)0
#else
#define vf_in_order(bits, sum) (sum)
#endif

/* Returns the sum, or else the larger, of each two neighbouring lanes: first those of a, then those
 * of b. */
#ifndef TOTE_PAIRS_LANES
TOTE_INLINE vf vf_reduce_pairs(bool adds, vf a, vf b) {
  const vf even = {a[0], a[2], b[0], b[2]}, odd = {a[1], a[3], b[1], b[3]};
  if (adds) return even + odd;
  return vf_max(even, odd);
}
#endif

/* Returns a vector whose lane i is the sum, or else the largest, of the lanes of x[i]. This takes
 * far fewer shuffles than reducing each vector alone. */
TOTE_INLINE vf vf_reduce_each(bool adds, const vf x[TOTE_VECTOR]) {
  vf pairs[TOTE_VECTOR / 2];
  _Pragma("GCC unroll 8") for (size_t i = 0; i < TOTE_VECTOR / 2; i++) pairs[i] =
      vf_reduce_pairs(adds, x[2 * i], x[2 * i + 1]);
  _Pragma("GCC unroll 4") for (size_t count = TOTE_VECTOR / 4; count; count /= 2) {
    _Pragma("GCC unroll 4") for (size_t i = 0; i < count; i++) pairs[i] =
        vf_reduce_pairs(adds, pairs[2 * i], pairs[2 * i + 1]);
  }
  return pairs[0];
}

TOTE_INLINE vf vf_sum_of_each(const vf x[TOTE_VECTOR]) { return vf_reduce_each(true, x); }
TOTE_INLINE vf vf_largest_of_each(const vf x[TOTE_VECTOR]) { return vf_reduce_each(false, x); }

#ifndef TOTE_PACKS_FOUR
/* Stores the codes of four whole vectors. */
TOTE_INLINE void vu_store_four(int bits, uint8_t *p, const vu x[4]) {
  for (int i = 0; i < 4; i++)
    vu_store_codes(bits, p + tote_code_bytes(bits, (int64_t)i * TOTE_VECTOR), x[i], TOTE_VECTOR);
}
#endif

TOTE_INLINE vu vu_bits(vf x) { return (vu)x; }
TOTE_INLINE vf vf_of_bits(vu x) { return (vf)x; }
TOTE_INLINE vu vu_is_nan(vf x) { return (vu)(x != x); } /* NOLINT(misc-redundant-expression) */

TOTE_INLINE vf vf_of_codes(vu x) { return vf_of_ints(x); }
TOTE_INLINE float vf_first(vf x) { return x[0]; }
TOTE_INLINE uint32_t vu_first(vu x) { return x[0]; }

typedef struct tote_row_fragment {
  int width, vec_slots;
  /* If set, the last vector is whole and ends with the row, so it may repeat some columns of the
   * one before. That needs no mask, but suits only work in which columns are independent. */
  bool overlaps;
} tote_row_fragment;

typedef struct tote_vec_slot {
  int column, count;
} tote_vec_slot;

/* Returns the fragment that covers a whole row. */
TOTE_INLINE tote_row_fragment tote_row_fragment_of(int width) {
  return (tote_row_fragment){width, (width + TOTE_VECTOR - 1) / TOTE_VECTOR, false};
}

/* Returns the place of vector i. Only the last vector of a row can be short. */
TOTE_INLINE tote_vec_slot tote_vec_slot_at(tote_row_fragment fragment, int i) {
  if (fragment.overlaps && i == fragment.vec_slots - 1)
    return (tote_vec_slot){fragment.width - TOTE_VECTOR, TOTE_VECTOR};
  const int column = i * TOTE_VECTOR;
  return (tote_vec_slot){column,
                         i < fragment.vec_slots - 1 ? TOTE_VECTOR : fragment.width - column};
}

TOTE_INLINE vf tote_load_floats(const float *row, tote_vec_slot vec_slot) {
  return vf_load(row + vec_slot.column, vec_slot.count);
}

TOTE_INLINE void tote_store_floats(float *row, tote_vec_slot vec_slot, vf x) {
  vf_store(row + vec_slot.column, x, vec_slot.count);
}

TOTE_INLINE vh tote_load_halves(const uint16_t *row, tote_vec_slot vec_slot) {
  return vh_load(row + vec_slot.column, vec_slot.count);
}

TOTE_INLINE void tote_store_halves(uint16_t *row, tote_vec_slot vec_slot, vh x) {
  vh_store(row + vec_slot.column, x, vec_slot.count);
}

TOTE_INLINE vu tote_load_codes(int bits, const uint8_t *row, tote_vec_slot vec_slot) {
  return vu_load_codes(bits, row + tote_code_bytes(bits, vec_slot.column), vec_slot.count);
}

TOTE_INLINE void tote_store_codes(int bits, uint8_t *row, tote_vec_slot vec_slot, vu x) {
  vu_store_codes(bits, row + tote_code_bytes(bits, vec_slot.column), x, vec_slot.count);
}

TOTE_INLINE bool tote_row_fragment_leads(tote_row_fragment fragment) {
  (void)fragment;
  return true;
}

TOTE_INLINE float vf_row_sum(tote_row_fragment fragment, vf x) {
  (void)fragment;
  return vf_sum(x);
}

TOTE_INLINE float vf_row_max(tote_row_fragment fragment, vf x) {
  (void)fragment;
  return vf_largest(x);
}

/* Where the count of vectors is a constant, full unrolling is what keeps a row in registers. */
#ifdef TOTE_FIXED_SHAPES
#define TOTE_EACH_VEC_SLOT(i, fragment)                                                            \
  _Pragma("GCC unroll 32") for (int i = 0; (i) < (fragment).vec_slots; (i)++)
#else
#define TOTE_EACH_VEC_SLOT(i, fragment) for (int i = 0; (i) < (fragment).vec_slots; (i)++)
#endif

/* A long row takes turns among four sums, since each addition to one sum waits for the last. */
TOTE_INLINE vf vf_squares(tote_row_fragment fragment, const vf *x) {
  enum { LONG_ROW = 8 };
  vf a = vf_set(0.0f), b = a, c = a, d = a;
  if (fragment.vec_slots < LONG_ROW) {
    TOTE_EACH_VEC_SLOT (i, fragment) a = vf_fma(x[i], x[i], a);
    return a;
  }
  TOTE_EACH_VEC_SLOT (i, fragment) {
    const vf latest = vf_fma(x[i], x[i], a);
    a = b;
    b = c;
    c = d;
    d = latest;
  }
  return (a + b) + (c + d);
}

#endif
