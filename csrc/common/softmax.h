/* These maps compute a softmax over the rows of each segment, and its gradient. They take the
 * arguments of a product with one head, and have an item for each segment and one for the spare
 * tail. common/maps.h says what a map is. */
#ifndef TOTE_COMMON_SOFTMAX_H
#define TOTE_COMMON_SOFTMAX_H

#include "common/jagged.h"

typedef tote_product tote_softmax, tote_softmax_gradient;

#ifdef TOTE_LANES_ARE_DEFINED

/* Returns e^x for an x that is at most 0, or NaN. It is 2^n * e^r for the whole number n that is
 * nearest to x / ln 2, and the rest r is small enough for a Taylor series. At -88 and below, n is
 * -127 and the bits of 2^n are those of 0. */
TOTE_DEVICE_INLINE vf tote_exp_of_negative(vf x) {
  const float rounder = 12582912.0f; /* Adding 1.5 * 2^23 leaves a whole number in the low bits. */
  x = vf_max(vf_set(-88.0f), x);
  const vf rounded = vf_fma(x, vf_set(1.44269504f), vf_set(rounder)), n = rounded - rounder;
  /* ln 2 is split so that n times its first part is exact. */
  const vf r = vf_fma(n, vf_set(2.12194440e-4f), vf_fma(n, vf_set(-0.693359375f), x));
  vf series = vf_fma(r, vf_set(1.0f / 5040), vf_set(1.0f / 720));
  series = vf_fma(r, series, vf_set(1.0f / 120));
  series = vf_fma(r, series, vf_set(1.0f / 24));
  series = vf_fma(r, series, vf_set(1.0f / 6));
  series = vf_fma(r, series, vf_set(0.5f));
  series = vf_fma(r, series, vf_set(1.0f));
  return vf_fma(r, series, vf_set(1.0f)) * vf_of_bits((vu_bits(rounded) + 127u) << 23);
}

/* Writes zeros to one vector of each row that is past max_length, or in the spare tail. */
TOTE_DEVICE_INLINE void tote_zero_unused(const tote_softmax *m, const tote_head *head,
                                         tote_vec_slot vec_slot) {
  for (int64_t r = head->used; r < head->rows; r++)
    tote_store_at(m->to, head->start + r * head->stride, vec_slot, vf_set(0.0f));
}

/* Writes the softmax of each column of one segment. It subtracts the column's largest value first,
 * so that nothing overflows. */
TOTE_DEVICE_INLINE tote_fault tote_softmax_of(const tote_softmax *m, int64_t i, int lanes) {
  const tote_head head = tote_head_at(m, i, lanes);
  tote_prefetch_head(m, &head, m->values.data);
  tote_prefetch_head(m, &head, m->to.data);
  const int64_t end = head.start + head.used * head.stride;
  const tote_view output = {m->to.data, m->to.count, m->to.type};
  const bool keeps_powers = output.type == TOTE_FP32; /* A narrower one would round them twice. */
  TOTE_EACH_VEC_SLOT (k, head.fragment) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(head.fragment, k);
    vf most = vf_set(-FLT_MAX), sum = vf_set(0.0f);
    for (int64_t at = head.start; at < end; at += head.stride)
      most = vf_max(tote_load_at(m->values, at, vec_slot), most);
    for (int64_t at = head.start; at < end; at += head.stride) {
      const vf power = tote_exp_of_negative(tote_load_at(m->values, at, vec_slot) - most);
      if (keeps_powers) tote_store_at(m->to, at, vec_slot, power);
      sum = sum + power;
    }
    for (int64_t at = head.start; at < end; at += head.stride) {
      const vf power = keeps_powers
                           ? tote_load_at(output, at, vec_slot)
                           : tote_exp_of_negative(tote_load_at(m->values, at, vec_slot) - most);
      tote_store_at(m->to, at, vec_slot, power / sum);
    }
    tote_zero_unused(m, &head, vec_slot);
  }
  return tote_no_fault();
}
TOTE_DEFINE_PRODUCT_MAP(softmax)

/* Writes the gradient of one segment. `values` is the softmax's output y, and with its gradient g
 * the result is y * (g - the sum of y * g). */
TOTE_DEVICE_INLINE tote_fault tote_softmax_gradient_of(const tote_softmax_gradient *m, int64_t i,
                                                       int lanes) {
  const tote_head head = tote_head_at(m, i, lanes);
  tote_prefetch_head(m, &head, m->values.data);
  tote_prefetch_head(m, &head, m->gradient.data);
  tote_prefetch_head(m, &head, m->to.data);
  const int64_t end = head.start + head.used * head.stride;
  TOTE_EACH_VEC_SLOT (k, head.fragment) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(head.fragment, k);
    vf dot = vf_set(0.0f);
    for (int64_t at = head.start; at < end; at += head.stride)
      dot = vf_fma(tote_load_at(m->values, at, vec_slot), tote_load_at(m->gradient, at, vec_slot),
                   dot);
    for (int64_t at = head.start; at < end; at += head.stride)
      tote_store_at(m->to, at, vec_slot,
                    tote_load_at(m->values, at, vec_slot) *
                        (tote_load_at(m->gradient, at, vec_slot) - dot));
    tote_zero_unused(m, &head, vec_slot);
  }
  return tote_no_fault();
}
TOTE_DEFINE_PRODUCT_MAP(softmax_gradient)

#endif
#endif
