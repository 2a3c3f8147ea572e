/* These functions quantize, dequantize or measure one group of one row, where a group is the values
 * that share a scale. They do their operations in FBGEMM's order, so that they give the same bytes
 * unless a job searches for its ranges.
 *
 * Beyond what common/codes.h needs, the vector header defines vf_fma_exact (which always rounds
 * once), vf_row_max (like vf_row_sum), and vf_first and vu_first (the first lane). */
#ifndef TOTE_COMMON_CODECS_H
#define TOTE_COMMON_CODECS_H

#include "common/codes.h"
#include "common/quantize.h"
#include "common/range_search.h"

/* Returns all ones in the lanes that lie within the row, and zeros in the others. */
TOTE_DEVICE_INLINE vu tote_within(tote_vec_slot vec_slot) {
  return ((vu_iota() + (0u - (uint32_t)vec_slot.count)) >> 31) * 0xffffffffu;
}

/* These are the least and greatest values seen so far in each lane. `poison` stays +0 until the
 * lane sees an infinity or a NaN, and is NaN from then on. */
typedef struct tote_extremes {
  vf low, high, poison;
} tote_extremes;

/* Returns the extremes of no values. */
TOTE_DEVICE_INLINE tote_extremes tote_no_extremes(void) {
  const tote_extremes none = {vf_set(INFINITY), vf_set(-INFINITY), vf_set(0.0f)};
  return none;
}

/* Widens the extremes to include one vector of values. */
TOTE_DEVICE_INLINE void tote_extend(tote_extremes *e, tote_type type, const void *values,
                                    tote_vec_slot vec_slot) {
  vf x = tote_load(type, values, vec_slot);
  e->poison = vf_fma(x, vf_set(0.0f), e->poison);
  if (vec_slot.count < TOTE_VECTOR) x = vf_of_bits(vu_bits(x) | ~tote_within(vec_slot));
  e->low = vf_min(x, e->low);
  e->high = vf_max(x, e->high);
}

/* Returns the greatest value of each lane, or infinity where the lane is poisoned. The poison is
 * NaN or +0, and adding +0 makes a zero positive, whichever zero the lane met first. */
TOTE_DEVICE_INLINE vf tote_highs(tote_extremes e) {
  return vf_min(e.high + e.poison, vf_set(INFINITY));
}

/* Combines the extremes of all lanes into one range. */
TOTE_DEVICE_INLINE tote_range tote_range_of(tote_extremes e, tote_row_fragment fragment) {
  const tote_range range = {-vf_row_max(fragment, e.low * -1.0f),
                            vf_row_max(fragment, tote_highs(e))};
  return range;
}

/* Returns the largest absolute value in a range. */
TOTE_DEVICE_INLINE float tote_magnitude(tote_range range) {
  return fabsf(range.low) > fabsf(range.high) ? fabsf(range.low) : fabsf(range.high);
}

/* Returns whether a value is the zero with its sign bit set. */
TOTE_DEVICE_INLINE bool tote_is_minus_zero(float x) { return tote_bits_of(x) == 0x80000000u; }

/* Returns whether any of a group's values is +0. */
TOTE_DEVICE_INLINE bool tote_has_plus_zero(tote_type type, const void *values,
                                           tote_row_fragment fragment) {
  vf found = vf_set(0.0f);
  TOTE_EACH_VEC_SLOT (i, fragment) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
    const vu bits = vu_bits(tote_load(type, values, vec_slot));
    /* Subtracting 1 turns the top bit from clear to set only in a word of zeros. */
    found = found + vf_of_ints((~bits & (bits + 0xffffffffu) & tote_within(vec_slot)) >> 31);
  }
  return vf_row_max(fragment, found) > 0.0f;
}

/* Returns the range of a group's values. Where +0 and -0 tie for the least, the one that a minimum
 * gives depends on the order of the lanes. This gives +0, so that all back ends store one bias. */
TOTE_DEVICE_INLINE tote_range tote_range_in(tote_type type, const void *values,
                                            tote_row_fragment fragment) {
  tote_extremes extremes = tote_no_extremes();
  TOTE_EACH_VEC_SLOT (i, fragment)
    tote_extend(&extremes, type, values, tote_vec_slot_at(fragment, i));
  tote_range range = tote_range_of(extremes, fragment);
  if (TOTE_UNLIKELY(tote_is_minus_zero(range.low)) && tote_has_plus_zero(type, values, fragment))
    range.low = 0.0f;
  return range;
}

/* A fit holds a group's quantization parameters: code = (value - bias) * factor. `words` is the
 * scale and the bias as they are stored. */
typedef struct tote_fit {
  float bias, factor;
  uint32_t words[2];
  bool overflows;
} tote_fit;

/* These are the fits of the integer codecs for several groups at once, one in each lane. */
typedef struct tote_scalings {
  vf bias, factor;
  vu words[2];
  vf extent; /* not finite where the group overflows */
} tote_scalings;

/* Returns the fits of an integer codec, given the range of the group in each lane. */
TOTE_DEVICE_INLINE tote_scalings tote_fit_integers(tote_scheme scheme, vf low, vf high) {
  const float top = (float)((1 << tote_scheme_bits(scheme)) - 1);
  if (scheme == TOTE_SCHEME_8BIT) {
    const vf extent = high - low;
    const tote_scalings fits = {
        low, vf_set(top) / (extent + 1e-8f), {vu_bits(extent / top), vu_bits(low)}, extent};
    return fits;
  }
  const vh bias_bits = vh_half_nearest(low);
  const vf bias = vf_of_half(bias_bits);
  const vu rounded = vu_widen(vh_half_nearest((high - bias) / top));
  const vu is_zero = ((rounded & 0x7fffu) + 0xffffffffu) >> 31;
  const vu scale_bits = (rounded & ~(is_zero << 15)) | is_zero * 0x3c00u; /* 1 in place of 0 */
  const vf scale = vf_of_half(vh_narrow(scale_bits));
  const vu both = scale_bits | vu_widen(bias_bits) << 16;
  const tote_scalings fits = {bias, vf_set(1.0f) / scale, {both, both}, scale + bias};
  return fits;
}

/* Returns the fit of an MX4 group, whose scale is a power of two. `number` identifies the group for
 * stochastic rounding. */
TOTE_DEVICE_INLINE tote_fit tote_fit_mx4(const tote_quantize_job *job, int64_t number,
                                         float magnitude) {
  uint32_t nudge = 0;
  if (job->rounding == TOTE_MX_EVEN) nudge = 0x1fffff;
  if (job->rounding == TOTE_MX_CEIL) nudge = 0x7fffff;
  if (job->rounding == TOTE_MX_NEAREST) nudge = 0x800000 - 0x3504f4; /* up from the root of 2 */
  if (job->rounding == TOTE_MX_STOCHASTIC)
    nudge = (uint32_t)(tote_random_key(job->key, number) >> 42);
  const int exponent = (int)((tote_bits_of(magnitude) + nudge) >> 23);
  const int byte = (int)tote_min(tote_max(exponent - 2, 0), 252);
  const tote_fit fit = {0.0f, tote_power_of_two(127 - byte), {(uint32_t)byte, 0}, false};
  return fit;
}

/* Returns a group's fit under any scheme, and whether the group overflows it. */
TOTE_DEVICE_INLINE tote_fit tote_fit_of(tote_scheme scheme, const tote_quantize_job *job,
                                        int64_t number, tote_range range) {
  const float magnitude = tote_magnitude(range);
  tote_fit fit = {0.0f, 1.0f, {0, 0}, false};
  if (scheme <= TOTE_SCHEME_INT2) {
    const tote_scalings all = tote_fit_integers(scheme, vf_set(range.low), vf_set(range.high));
    fit.bias = vf_first(all.bias);
    fit.factor = vf_first(all.factor);
    fit.words[0] = vu_first(all.words[0]);
    fit.words[1] = vu_first(all.words[1]);
    fit.overflows = !tote_is_finite(vf_first(all.extent));
  } else if (scheme == TOTE_SCHEME_FP8_ROWWISE) {
    fit.factor = job->largest / (1e-20f + magnitude);
    fit.words[0] = tote_bits_of(fit.factor);
    fit.overflows = fit.factor == 0.0f || !tote_is_finite(fit.factor);
  } else if (scheme == TOTE_SCHEME_MX4) {
    fit = tote_fit_mx4(job, number, magnitude);
  } else if (scheme == TOTE_SCHEME_MSFP) {
    fit.words[0] = tote_bits_of(magnitude) >> 23;
  } else if (scheme == TOTE_SCHEME_HFP8) {
    fit.overflows = job->refuses_clamping && magnitude > job->largest;
  } else {
    fit.overflows = magnitude >= tote_least_overflow(tote_scheme_type(scheme, job));
  }
  fit.overflows |= !tote_is_finite(magnitude);
  return fit;
}

/* Returns the fit of a searched range if that gives an INT4 or INT2 group less error than `plain`,
 * the fit of its extremes, does. Otherwise it returns `plain`. */
TOTE_DEVICE_INLINE tote_fit tote_searched_fit(tote_scheme scheme, const tote_quantize_job *job,
                                              tote_group_place place, tote_row_fragment fragment,
                                              tote_range extremes, tote_fit plain) {
  if (plain.overflows || tote_magnitude(extremes) < TOTE_LEAST_SEARCHED) return plain;
  const tote_searched_row row = {place.values, job->value_type, place.width,
                                 (float)((1 << tote_scheme_bits(scheme)) - 1)};
  const tote_fit found =
      tote_fit_of(scheme, job, place.number, tote_search_range(row, extremes, fragment));
  return tote_has_less_error(row, found.words[0], plain.words[0]) ? found : plain;
}

TOTE_INLINE tote_minifloat tote_mx4_minifloat(void) {
  const tote_minifloat e2m1 = {4, 1, 1};
  return e2m1;
}

/* Returns the codes of a vector of values, for the schemes that store codes. */
TOTE_DEVICE_INLINE vu tote_codes_of(tote_scheme scheme, const tote_quantize_job *job, tote_fit fit,
                                    vf x) {
  if (scheme == TOTE_SCHEME_HFP8) return tote_to_minifloat(job->minifloat, job->largest, x);
  if (scheme == TOTE_SCHEME_FP8_ROWWISE)
    return tote_to_minifloat(job->minifloat, job->largest, x * fit.factor);
  /* Setting the last bit sends a tie away from zero. */
  if (scheme == TOTE_SCHEME_MX4)
    return tote_to_minifloat(tote_mx4_minifloat(), 6.0f, vf_of_bits(vu_bits(x * fit.factor) | 1u));
  const uint32_t top = (1u << tote_scheme_bits(scheme)) - 1;
  vf code = (x - fit.bias) * fit.factor;
  if (scheme != TOTE_SCHEME_8BIT) code = vf_min(vf_max(code, vf_set(0.0f)), vf_set((float)top));
  return vu_bits(code + TOTE_WHOLE) & top;
}

/* Stores a vector of codes. If the row ends inside a byte, the rest of that byte becomes zero. */
TOTE_DEVICE_INLINE void tote_put_codes(int bits, uint8_t *row, tote_vec_slot vec_slot, vu codes) {
  if (bits < 8 && vec_slot.count < TOTE_VECTOR) codes = codes & tote_within(vec_slot);
  tote_store_codes(bits, row, vec_slot, codes);
}

/* Returns the values rounded to MSFP. `shared` is the group's largest exponent, with FP32's
 * bias. */
TOTE_DEVICE_INLINE vf tote_round_msfp(const tote_quantize_job *job, uint32_t shared, vf x) {
  const vf magnitude = tote_abs(x);
  const vf below_normal =
      vf_set((float)(128 - job->minifloat.bias)) - vf_of_ints(vu_bits(magnitude) >> 23);
  vf exponent =
      vf_max(below_normal, vf_set(0.0f)) + (float)((int)shared - job->minifloat.fraction_bits);
  exponent = vf_min(vf_max(exponent, vf_set(1.0f)), vf_set(254.0f));
  const vf step = vf_of_bits(vu_bits(exponent + TOTE_WHOLE) << 23);
  const vf rounded = (magnitude / step + TOTE_WHOLE - TOTE_WHOLE) * step;
  return vf_of_bits(vu_bits(vf_min(rounded, vf_set(job->largest))) | (vu_bits(x) & TOTE_SIGN));
}

/* Returns the address of the codes within a group's bytes. */
TOTE_INLINE uint8_t *tote_codes_in(tote_scheme scheme, const tote_quantize_job *job,
                                   uint8_t *bytes) {
  return scheme <= TOTE_SCHEME_INT2 && job->scale_first ? bytes + TOTE_HALF_SCALING : bytes;
}

/* Returns the address of the scale within a group's bytes. */
TOTE_INLINE uint8_t *tote_scale_in(tote_scheme scheme, const tote_quantize_job *job,
                                   uint8_t *bytes) {
  if (scheme == TOTE_SCHEME_MX4) return bytes + job->group_bytes - 1;
  if (scheme == TOTE_SCHEME_8BIT || scheme == TOTE_SCHEME_FP8_ROWWISE)
    return bytes + job->group_bytes - TOTE_FLOAT_SCALING;
  return job->scale_first ? bytes : bytes + job->group_bytes - TOTE_HALF_SCALING;
}

/* Stores a group's scale and bias, and zeros any padding between the codes and them. */
TOTE_DEVICE_INLINE void tote_store_fit(tote_scheme scheme, const tote_quantize_job *job,
                                       tote_group_place place, tote_fit fit) {
  uint8_t *scale = tote_scale_in(scheme, job, place.bytes);
  if (scheme == TOTE_SCHEME_FP8_ROWWISE || scheme == TOTE_SCHEME_MX4) {
    uint8_t *padding = place.bytes + tote_code_bytes(tote_scheme_bits(scheme), place.width);
    while (padding < scale) *padding++ = 0;
  }
  if (scheme == TOTE_SCHEME_MX4)
    *scale = (uint8_t)fit.words[0];
  else
    tote_store_word(scale, fit.words[0]);
  if (scheme == TOTE_SCHEME_8BIT || scheme == TOTE_SCHEME_FP8_ROWWISE)
    tote_store_word(scale + 4, fit.words[1]);
}

/* Quantizes one group, or for TOTE_CHECK only tests that it could. Returns 0 on success. If the
 * group cannot be encoded, returns its largest magnitude, raised by FLT_MIN so that it is never
 * 0. */
TOTE_DEVICE_INLINE float tote_encode(tote_scheme scheme, const tote_quantize_job *job,
                                     tote_group_place place, tote_row_fragment fragment) {
  const tote_type type = job->value_type;
  const tote_range range = tote_range_in(type, place.values, fragment);
  tote_fit fit = tote_fit_of(scheme, job, place.number, range);
  if (TOTE_UNLIKELY(fit.overflows) && !job->lenient) return tote_magnitude(range) + FLT_MIN;
  if (job->action == TOTE_CHECK) return 0.0f;
  if (tote_searches(scheme, job)) fit = tote_searched_fit(scheme, job, place, fragment, range, fit);

  const int bits = tote_scheme_bits(scheme);
  uint8_t *codes = tote_codes_in(scheme, job, place.bytes);
  TOTE_EACH_VEC_SLOT (i, fragment) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
    const vf x = tote_load(type, place.values, vec_slot);
    if (bits) {
      tote_put_codes(bits, codes, vec_slot, tote_codes_of(scheme, job, fit, x));
    } else if (scheme == TOTE_SCHEME_BF16) {
      tote_store_halves((uint16_t *)codes, vec_slot, vh_narrow((vu_bits(x) + 0x8000u) >> 16));
    } else {
      tote_store(tote_scheme_type(scheme, job), codes, vec_slot,
                 scheme == TOTE_SCHEME_MSFP ? tote_round_msfp(job, fit.words[0], x) : x);
    }
  }
  if (bits && scheme != TOTE_SCHEME_HFP8 && tote_row_fragment_leads(fragment))
    tote_store_fit(scheme, job, place, fit);
  return 0.0f;
}

/* A scaling holds a group's stored scale and bias in the form that tote_decode uses, so that they
 * are read only once. */
typedef struct tote_scaling {
  vf first, second;
} tote_scaling;

/* Reads the scale and bias from a group's bytes. */
TOTE_DEVICE_INLINE tote_scaling tote_scaling_of(tote_scheme scheme, const tote_quantize_job *job,
                                                uint8_t *bytes) {
  tote_scaling s = {vf_set(1.0f), vf_set(0.0f)};
  if (!tote_scheme_bits(scheme) || scheme == TOTE_SCHEME_HFP8) return s;
  const uint8_t *scale = tote_scale_in(scheme, job, bytes);
  if (scheme == TOTE_SCHEME_MX4) {
    /* In two factors, since neither end of the byte's range is a normal float. */
    s.first = vf_set(tote_power_of_two(*scale / 2 - 63));
    s.second = vf_set(tote_power_of_two(*scale - *scale / 2 - 64));
  } else if (scheme == TOTE_SCHEME_8BIT || scheme == TOTE_SCHEME_FP8_ROWWISE) {
    s.first = vf_set(tote_float_of(tote_load_word(scale)));
    s.second = vf_set(tote_float_of(tote_load_word(scale + 4)));
  } else {
    s.first = tote_load_scaling(scale);
  }
  return s;
}

/* Returns one vector of a group's values, dequantized. */
TOTE_DEVICE_INLINE vf tote_decode(tote_scheme scheme, const tote_quantize_job *job, uint8_t *bytes,
                                  tote_scaling s, tote_vec_slot vec_slot) {
  const int bits = tote_scheme_bits(scheme);
  if (!bits) return tote_load(tote_scheme_type(scheme, job), bytes, vec_slot);
  const vu codes = tote_load_codes(bits, tote_codes_in(scheme, job, bytes), vec_slot);
  if (scheme == TOTE_SCHEME_8BIT) return vf_fma_exact(vf_of_codes(codes), s.first, s.second);
  if (scheme <= TOTE_SCHEME_INT2) return tote_scale_codes(codes, s.first);
  if (scheme == TOTE_SCHEME_MX4)
    return tote_of_minifloat(tote_mx4_minifloat(), codes) * s.first * s.second;
  const vf x = tote_of_minifloat(job->minifloat, codes);
  if (scheme == TOTE_SCHEME_HFP8) return x;
  return x / s.first;
}

/* These are the parts of a tote_measure that each lane has gathered so far. */
typedef struct tote_lane_measures {
  vf magnitude, largest_error, squares, error_squares;
} tote_lane_measures;

/* Adds a vector of values and their errors to a row's measures. Both are multiplied by `scale`
 * before they are squared. */
TOTE_DEVICE_INLINE void tote_add_measures(vf x, vf error, tote_vec_slot vec_slot, float scale,
                                          tote_lane_measures *m) {
  error = vf_of_bits(vu_bits(tote_abs(error)) & tote_within(vec_slot));
  m->magnitude = vf_max(tote_abs(x), m->magnitude);
  m->largest_error = vf_max(error, m->largest_error);
  m->squares = vf_fma(x * scale, x * scale, m->squares);
  m->error_squares = vf_fma(error * scale, error * scale, m->error_squares);
}

/* Compares one vector of a row with its dequantized bytes, and adds it to the row's measures. */
TOTE_DEVICE_INLINE void tote_measure_vector(tote_scheme scheme, const tote_quantize_job *job,
                                            tote_group_place place, tote_scaling scaling,
                                            tote_vec_slot vec_slot, float scale,
                                            tote_lane_measures *m) {
  const vf x = tote_load(job->value_type, place.values, vec_slot);
  vf error = x;
  if (place.bytes) error = x - tote_decode(scheme, job, place.bytes, scaling, vec_slot);
  tote_add_measures(x, error, vec_slot, scale, m);
}

/* Compares a row's values with its dequantized bytes, and writes the row's tote_measure. */
TOTE_DEVICE_INLINE void tote_measure_row(tote_scheme scheme, const tote_quantize_job *job,
                                         tote_group_place place, tote_row_fragment fragment) {
  tote_scaling scaling = {vf_set(1.0f), vf_set(0.0f)};
  if (place.bytes) scaling = tote_scaling_of(scheme, job, place.bytes);
  const float magnitude = tote_magnitude(tote_range_in(job->value_type, place.values, fragment));
  const float scale = tote_measure_scale(magnitude);
  tote_lane_measures m = {vf_set(0.0f), vf_set(0.0f), vf_set(0.0f), vf_set(0.0f)};
  TOTE_EACH_VEC_SLOT (i, fragment)
    tote_measure_vector(scheme, job, place, scaling, tote_vec_slot_at(fragment, i), scale, &m);
  const tote_measure measure = {magnitude, vf_row_max(fragment, m.largest_error),
                                vf_row_sum(fragment, m.squares),
                                vf_row_sum(fragment, m.error_squares)};
  if (tote_row_fragment_leads(fragment)) job->measures[place.row] = measure;
}

/* Copies a row as raw bytes, in the direction that the job's action gives. */
TOTE_DEVICE_INLINE void tote_copy_row(const tote_quantize_job *job, tote_group_place place,
                                      tote_row_fragment fragment) {
  uint8_t *values = (uint8_t *)place.values;
  const bool reads = job->action == TOTE_DECODE;
  TOTE_EACH_VEC_SLOT (i, fragment) {
    const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
    tote_store_codes(8, reads ? values : place.bytes, vec_slot,
                     tote_load_codes(8, reads ? place.bytes : values, vec_slot));
  }
}

/* Does the job's action on one group. Returns 0, or what tote_encode returns for a group that it
 * refuses. `scheme` stands in for job->scheme, so that it can be a constant. */
TOTE_DEVICE_INLINE float tote_quantize_group(tote_scheme scheme, const tote_quantize_job *job,
                                             tote_group_place place, tote_row_fragment fragment) {
  if (scheme == TOTE_SCHEME_COPY) {
    if (job->action != TOTE_CHECK && place.bytes) tote_copy_row(job, place, fragment);
  } else if (job->action == TOTE_MEASURE) {
    tote_measure_row(scheme, job, place, fragment);
  } else if (job->action == TOTE_DECODE) {
    const tote_scaling scaling = tote_scaling_of(scheme, job, place.bytes);
    TOTE_EACH_VEC_SLOT (i, fragment) {
      const tote_vec_slot vec_slot = tote_vec_slot_at(fragment, i);
      tote_store(job->value_type, place.values, vec_slot,
                 tote_decode(scheme, job, place.bytes, scaling, vec_slot));
    }
  } else {
    return tote_encode(scheme, job, place, fragment);
  }
  return 0.0f;
}

#endif
