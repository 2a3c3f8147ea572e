/* This file implements the vector interface that common/rows.h describes, for a subwarp that holds
 * one row. A lane's vector is four neighbouring columns, which is one 128-bit access in FP32. */
#ifndef TOTE_GPU_VECTOR_H
#define TOTE_GPU_VECTOR_H

#include "gpu/gpu.h"

#define TOTE_VECTOR 4
#define TOTE_METHOD __device__ __forceinline__

template <typename T, int COUNT = TOTE_VECTOR> struct alignas(COUNT * sizeof(T)) tote_vector {
  T at[COUNT];
};
using vf = tote_vector<float>;
using vu = tote_vector<uint32_t>;
using vh = tote_vector<uint16_t>;

/* Expands to a function body that returns a vector, whose element `k` is the given expression. */
#define TOTE_MAP(...)                                                                              \
  {                                                                                                \
    const auto element = [&](int k) { return __VA_ARGS__; };                                       \
    return {{element(0), element(1), element(2), element(3)}};                                     \
  }

/* clang-format off */
#define TOTE_OPERATOR(vector, scalar, op)                                                          \
  TOTE_DEVICE vector operator op(vector a, vector b) TOTE_MAP(a.at[k] op b.at[k])                  \
  TOTE_DEVICE vector operator op(vector a, scalar b) TOTE_MAP(a.at[k] op b)

TOTE_OPERATOR(vf, float, +)
TOTE_OPERATOR(vf, float, -)
TOTE_OPERATOR(vf, float, *)
TOTE_OPERATOR(vf, float, /)
TOTE_OPERATOR(vu, uint32_t, +)
TOTE_OPERATOR(vu, uint32_t, *)
TOTE_OPERATOR(vu, uint32_t, &)
TOTE_OPERATOR(vu, uint32_t, |)
TOTE_OPERATOR(vu, uint32_t, ^)
TOTE_OPERATOR(vu, uint32_t, <<)
TOTE_OPERATOR(vu, uint32_t, >>)
TOTE_DEVICE vu operator~(vu x) TOTE_MAP(~x.at[k])

TOTE_DEVICE vf vf_set(float x) { return {{x, x, x, x}}; }
TOTE_DEVICE vu vu_iota() { return {{0, 1, 2, 3}}; }
TOTE_DEVICE vf vf_fma(vf a, vf b, vf c) TOTE_MAP(fmaf(a.at[k], b.at[k], c.at[k]))
TOTE_DEVICE vf vf_fma_exact(vf a, vf b, vf c) { return vf_fma(a, b, c); }
TOTE_DEVICE vf vf_sqrt(vf x) TOTE_MAP(sqrtf(x.at[k]))
TOTE_DEVICE vf vf_min(vf a, vf b) TOTE_MAP(a.at[k] < b.at[k] ? a.at[k] : b.at[k])
TOTE_DEVICE vf vf_max(vf a, vf b) TOTE_MAP(a.at[k] > b.at[k] ? a.at[k] : b.at[k])
TOTE_DEVICE vf vf_of_ints(vu x) TOTE_MAP(static_cast<float>(static_cast<int32_t>(x.at[k])))
/* Converts small codes with an OR and a subtraction, which run faster than a conversion does. */
TOTE_DEVICE vf vf_of_codes(vu x) TOTE_MAP(__uint_as_float(x.at[k] | 0x4b000000u) - 8388608.0f)
TOTE_DEVICE vf vf_even(vf x) TOTE_MAP(x.at[k & 2])
TOTE_DEVICE vf vf_odd(vf x) TOTE_MAP(x.at[k | 1])
TOTE_DEVICE float vf_first(vf x) { return x.at[0]; }
TOTE_DEVICE uint32_t vu_first(vu x) { return x.at[0]; }
TOTE_DEVICE vu vu_of_word(int bits, uint32_t x) TOTE_MAP((x >> k * bits) & ((1u << bits) - 1))
TOTE_DEVICE vf vf_of_bits(vu x) TOTE_MAP(__uint_as_float(x.at[k]))
TOTE_DEVICE vu vu_bits(vf x) TOTE_MAP(__float_as_uint(x.at[k]))
TOTE_DEVICE vu vu_is_nan(vf x) TOTE_MAP(x.at[k] != x.at[k] ? ~0u : 0u)

TOTE_DEVICE vu vu_widen(vh x) TOTE_MAP(static_cast<uint32_t>(x.at[k]))
TOTE_DEVICE vh vh_narrow(vu x) TOTE_MAP(static_cast<uint16_t>(x.at[k]))
TOTE_DEVICE vf vf_of_half(vh x) TOTE_MAP(tote_half_to_float(x.at[k]))
TOTE_DEVICE vf vf_of_half_pair(uint32_t x) TOTE_MAP(tote_half_to_float(static_cast<uint16_t>(x >> k % 2 * 16)))
TOTE_DEVICE vh vh_half_nearest(vf x) TOTE_MAP(tote_float_to_half(x.at[k]))
TOTE_DEVICE vh vh_half_truncated(vf x) TOTE_MAP(tote_float_to_half_truncated(x.at[k]))

/* One lane's share of a row. Its slot i holds the row's vector number i * lanes + lane, so a
 * subwarp's accesses are contiguous. */
struct tote_row_fragment {
  int width, vec_slots;
  int lanes;
  bool whole; /* the width and every address allow whole vectors */
  /* If `converged`, every subwarp of the warp makes the same calls, so they can share the cheaper
   * shuffles of a whole warp. A subwarp that has no row is then `idle`: it makes the calls too, but
   * reads zeros and writes nothing. */
  bool converged = false, idle = false;
  bool streams = false; /* The row will not be used again soon, so its stores spare the L2 cache. */
  int first_column = 0; /* of the slice that the subwarp holds, if that is not the whole row */
};
/* clang-format on */

/* One vector of a row: its first column, and the columns from there to the row's end. */
struct tote_vec_slot {
  int column, count; /* the count is 0 or less past the row's end */
  bool whole;
  bool streams = false;
};

/* Returns this thread's lane in its subwarp. */
TOTE_DEVICE int tote_lane(int lanes) { return static_cast<int>(threadIdx.x) & (lanes - 1); }

/* Returns how many vectors each lane holds of a row. */
TOTE_INLINE int tote_vec_slot_count(int width, int lanes) {
  return (width + lanes * TOTE_VECTOR - 1) / (lanes * TOTE_VECTOR);
}

/* Returns whether an address is aligned for whole vectors of a float type. */
TOTE_INLINE bool tote_holds_vectors(const void *address, tote_type type) {
  return reinterpret_cast<uintptr_t>(address) % (type == TOTE_FP32 ? sizeof(vf) : sizeof(vh)) == 0;
}

/* Returns this lane's fragment of the row at `address`. */
TOTE_DEVICE tote_row_fragment tote_row_fragment_of(int width, int lanes, const void *address,
                                                   tote_type type) {
  return {width, tote_vec_slot_count(width, lanes), lanes,
          width % TOTE_VECTOR == 0 && tote_holds_vectors(address, type)};
}

/* Returns where this lane's i-th vector lies in the row. */
TOTE_DEVICE tote_vec_slot tote_vec_slot_at(tote_row_fragment fragment, int i) {
  const int column =
      fragment.first_column + (i * fragment.lanes + tote_lane(fragment.lanes)) * TOTE_VECTOR;
  return {column, fragment.idle ? 0 : fragment.width - column, fragment.whole, fragment.streams};
}

/* TOTE_ROLLED stops the compiler from unrolling a loop that is unrolled by hand, or seldom runs
 * twice. */
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define TOTE_ROLLED _Pragma("unroll 1")
#else
#define TOTE_ROLLED
#endif
#define TOTE_EACH_VEC_SLOT(i, fragment)                                                            \
  TOTE_UNROLL for (int i = 0; (i) < (fragment).vec_slots; (i)++)

/* A vector as raw 32-bit words. Splitting them into 16-bit elements would make the thread wait for
 * the load, so that is left until they are used. */
template <typename T>
using tote_packed = tote_vector<uint32_t, sizeof(T) * TOTE_VECTOR / sizeof(uint32_t)>;

/* clang-format off */
/* Loads a vector element by element, with zeros past the row's end. */
template <typename T>
TOTE_DEVICE tote_vector<T> tote_load_elements(const T *row, tote_vec_slot vec_slot)
    TOTE_MAP(k < vec_slot.count ? row[vec_slot.column + k] : T())

/* Loads a vector as raw words, in one access if it is aligned. */
template <typename T>
TOTE_DEVICE tote_packed<T> tote_load_packed(const T *row, tote_vec_slot vec_slot) {
  if (!vec_slot.whole) return tote_bit_cast<tote_packed<T>>(tote_load_elements(row, vec_slot));
  tote_packed<T> x = {};
  if (vec_slot.count > 0)
    x = *reinterpret_cast<const tote_packed<T> *>(row + static_cast<unsigned>(vec_slot.column));
  return x;
}
/* clang-format on */

/* Loads a vector, with zeros past the row's end. */
template <typename T>
TOTE_DEVICE tote_vector<T> tote_load_vec_slot(const T *row, tote_vec_slot vec_slot) {
  return tote_bit_cast<tote_vector<T>>(tote_load_packed(row, vec_slot));
}

/* Stores a vector, and writes nothing past the row's end. */
template <typename T>
TOTE_DEVICE void tote_store_vec_slot(T *row, tote_vec_slot vec_slot, tote_vector<T> x) {
  if (vec_slot.whole) {
    if (vec_slot.count <= 0) return;
    auto *to = reinterpret_cast<tote_packed<T> *>(row + static_cast<unsigned>(vec_slot.column));
    if (vec_slot.streams)
      tote_store_streaming(to, tote_bit_cast<tote_packed<T>>(x));
    else
      *to = tote_bit_cast<tote_packed<T>>(x);
    return;
  }
  TOTE_UNROLL for (int k = 0; k < TOTE_VECTOR; k++) {
    if (k < vec_slot.count) row[vec_slot.column + k] = x.at[k];
  }
}

#define tote_load_floats tote_load_vec_slot<float>
#define tote_store_floats tote_store_vec_slot<float>
#define tote_load_halves tote_load_vec_slot<uint16_t>
#define tote_store_halves tote_store_vec_slot<uint16_t>

/* Returns whether a vector's four codes, which take `bits` / 2 bytes, are one aligned access. */
TOTE_DEVICE bool tote_is_one_access(int bits, const uint8_t *p, int count) {
  return bits > 2 && count >= TOTE_VECTOR && reinterpret_cast<uintptr_t>(p) % (bits / 2) == 0;
}

/* Loads four codes of `bits` bits each. */
TOTE_DEVICE vu tote_load_codes(int bits, const uint8_t *row, tote_vec_slot vec_slot) {
  const uint8_t *p = row + vec_slot.column / TOTE_VECTOR * (bits / 2);
  if (tote_is_one_access(bits, p, vec_slot.count))
    return vu_of_word(bits, bits == 8 ? *reinterpret_cast<const uint32_t *>(p)
                                      : *reinterpret_cast<const uint16_t *>(p));
  uint32_t word = 0;
  TOTE_UNROLL for (int k = 0; k < bits / 2; k++) {
    if (k * 8 / bits < vec_slot.count) word |= static_cast<uint32_t>(p[k]) << 8 * k;
  }
  return vu_of_word(bits, word);
}

/* Stores four codes of `bits` bits each. */
TOTE_DEVICE void tote_store_codes(int bits, uint8_t *row, tote_vec_slot vec_slot, vu x) {
  uint8_t *p = row + vec_slot.column / TOTE_VECTOR * (bits / 2);
  const uint32_t word = x.at[0] | x.at[1] << bits | x.at[2] << 2 * bits | x.at[3] << 3 * bits;
  if (!tote_is_one_access(bits, p, vec_slot.count)) {
    TOTE_UNROLL for (int k = 0; k < bits / 2; k++) {
      if (k * 8 / bits < vec_slot.count) p[k] = static_cast<uint8_t>(word >> 8 * k);
    }
  } else if (bits == 8) {
    *reinterpret_cast<uint32_t *>(p) = word;
  } else {
    *reinterpret_cast<uint16_t *>(p) = static_cast<uint16_t>(word);
  }
}

/* Returns true in the one lane that is to write a row's scalar results. */
TOTE_DEVICE bool tote_row_fragment_leads(tote_row_fragment fragment) {
  return tote_lane(fragment.lanes) == 0 && !fragment.idle;
}

/* Returns the sum of `x` over a subwarp. Every lane gets the same bits. */
template <typename T> TOTE_DEVICE T tote_lanes_sum(T x, int lanes) {
  for (int mask = lanes / 2; mask > 0; mask /= 2) x += tote_shuffle_xor(x, mask, lanes);
  return x;
}

/* Does the same in every subwarp of a warp at once. The whole warp must call it. */
TOTE_DEVICE float tote_subwarp_sums(float x, int lanes) {
  TOTE_UNROLL for (int mask = 16; mask > 0; mask /= 2) {
    const float other = tote_shuffle_xor(x, mask, 32);
    if (mask < lanes) x += other;
  }
  return x;
}

/* Returns the sum of a vector's elements over the subwarp that holds the row. It is also a barrier:
 * what any lane read before it is ordered before what any lane writes after it. */
TOTE_DEVICE float vf_row_sum(tote_row_fragment fragment, vf x) {
  const float own = (x.at[0] + x.at[1]) + (x.at[2] + x.at[3]);
  const float sum = fragment.converged ? tote_subwarp_sums(own, fragment.lanes)
                                       : tote_lanes_sum(own, fragment.lanes);
  tote_sync_subwarp(fragment.converged ? 32 : fragment.lanes);
  return sum;
}

/* Returns the sum of the squares of this thread's vectors, element by element. */
TOTE_DEVICE vf vf_squares(tote_row_fragment fragment, const vf *x) {
  vf sum = vf_set(0.0f);
  TOTE_EACH_VEC_SLOT (i, fragment) sum = vf_fma(x[i], x[i], sum);
  return sum;
}

/* Returns the largest of a vector's elements over the subwarp. None may be NaN. */
TOTE_DEVICE float vf_row_max(tote_row_fragment fragment, vf x) {
  float most = fmaxf(fmaxf(x.at[0], x.at[1]), fmaxf(x.at[2], x.at[3]));
  for (int mask = fragment.lanes / 2; mask > 0; mask /= 2)
    most = fmaxf(most, tote_shuffle_xor(most, mask, fragment.lanes));
  return most;
}

#endif
