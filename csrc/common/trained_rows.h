/* These functions read and write the rows of TOTE_TRAINED_INT8 tables. Such a row is a byte for
 * each column, and then an FP32 scale and an FP32 bias, at any alignment. */
#ifndef TOTE_COMMON_TRAINED_ROWS_H
#define TOTE_COMMON_TRAINED_ROWS_H

#include "common/codecs.h"

#define TOTE_TOP_CODE 255.0f

/* Returns the values of one vector of `codes`, given the address of their scale and bias. Lanes
 * past the row's end hold the bias. */
TOTE_DEVICE_INLINE vf tote_decode_trained(const void *codes, const char *scaling,
                                          tote_vec_slot vec_slot) {
  return vf_fma(vf_of_codes(tote_load_codes(8, (const uint8_t *)codes, vec_slot)),
                vf_set(tote_float_of(tote_load_word(scaling))),
                vf_set(tote_float_of(tote_load_word(scaling + 4))));
}

/* Loads one vector of a row, with zeros past its end. */
TOTE_DEVICE_INLINE vf tote_load_trained(const void *row, int width, tote_vec_slot vec_slot) {
  const vf x = tote_decode_trained(row, (const char *)row + width, vec_slot);
  return vf_of_bits(vu_bits(x) & tote_within(vec_slot));
}

/* Stores a row's scale and bias, from one of the threads that hold it. */
TOTE_DEVICE_INLINE void tote_store_trained_scaling(void *row, tote_row_fragment fragment,
                                                   float scale, float bias) {
  if (!tote_row_fragment_leads(fragment)) return;
  tote_store_word((char *)row + fragment.width, tote_bits_of(scale));
  tote_store_word((char *)row + fragment.width + 4, tote_bits_of(bias));
}

/* Stores x[] as a row, whose codes span its least to its greatest value. With `stochastic`, a value
 * takes each of its two nearest codes with odds that keep its mean; `key` is then the row's, from
 * tote_random_key. An infinity or a NaN makes the whole row NaN, so that it cannot go unseen. */
TOTE_DEVICE_INLINE void tote_store_trained(void *row, tote_row_fragment fragment, const vf *x,
                                           bool stochastic, uint64_t key) {
  tote_extremes e = tote_no_extremes();
  TOTE_EACH_VEC_SLOT (i, fragment) {
    const vu within = tote_within(tote_vec_slot_at(fragment, i));
    const vf or_nan = vf_of_bits(vu_bits(x[i]) | ~within); /* vf_min and vf_max pass over a NaN. */
    e.poison = vf_fma(vf_of_bits(vu_bits(x[i]) & within), vf_set(0.0f), e.poison);
    e.low = vf_min(or_nan, e.low);
    e.high = vf_max(or_nan, e.high);
  }
  /* Every thread has read the old scale and bias before they meet in this sum. */
  const float poison = vf_row_sum(fragment, e.poison);
  const tote_range range = tote_range_of(e, fragment);
  const float extent = range.high - range.low, factor = TOTE_TOP_CODE / fmaxf(extent, 1e-35f);
  TOTE_EACH_VEC_SLOT (i, fragment) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
    vf code = (x[i] - range.low) * factor;
    /* The noise has 14 bits and a mean of zero, and stays short of a half. */
    if (stochastic)
      code = code + (vf_of_ints(tote_rounding_bits(key, vec_slot) >> 18) - 8191.5f) * 0x1p-14f;
    code = vf_min(vf_max(code, vf_set(0.0f)), vf_set(TOTE_TOP_CODE));
    tote_store_codes(8, (uint8_t *)row, vec_slot, vu_bits(code + TOTE_WHOLE) & 255u);
  }
  /* Adding +0 settles a tie between +0 and -0, which would depend on the order of the lanes. */
  tote_store_trained_scaling(row, fragment, extent / TOTE_TOP_CODE + poison, range.low + 0.0f);
}

/* Fills a row of any type that can be trained with values that are uniform between `low` and
 * `high`. `key` is the row's, from tote_random_key. */
TOTE_DEVICE_INLINE void tote_randomize_row(tote_type type, void *row, tote_row_fragment fragment,
                                           uint64_t key, float low, float high) {
  TOTE_EACH_VEC_SLOT (i, fragment) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
    if (type == TOTE_TRAINED_INT8)
      tote_store_codes(8, (uint8_t *)row, vec_slot, tote_random_bits(key, vec_slot) >> 24);
    else
      tote_store_random(type, row, vec_slot, key, low, high);
  }
  /* Each code stands for the middle of its share of the range, so rounding cannot leave that. */
  const float scale = (high - low) / 256;
  if (type == TOTE_TRAINED_INT8) tote_store_trained_scaling(row, fragment, scale, low + scale / 2);
}

#endif
