/* This map calibrates predictions by histogram binning; tote/calibration.h has the formulas. */
#ifndef TOTE_COMMON_CALIBRATION_H
#define TOTE_COMMON_CALIBRATION_H

#include "common/sums.h"

typedef struct tote_calibrated {
  tote_calibration settings; /* with the defaults filled in */
  double shift, scale;       /* shift is added to a logit; scale turns a probability into a bin */
  const int64_t *bags;       /* CSR offsets into the categories, or NULL */
  tote_view logits;
  tote_buffer values, bins;
} tote_calibrated;

#ifdef TOTE_LANES_ARE_DEFINED

/* Returns the bin of a probability, which may be past the last one. A NaN falls in bin 0. */
TOTE_DEVICE_INLINE int64_t tote_bin_of(const tote_calibration *c, double scale, double p) {
  if (!c->boundaries) {
    const double scaled = p * scale;
    if (!(scaled > 0)) return 0;
    const int64_t below = scaled < (double)TOTE_ANY_ROWS ? (int64_t)scaled : TOTE_ANY_ROWS;
    return below - ((double)below == scaled);
  }
  int64_t bin = 0;
  for (int64_t left = c->bins; left > 1; left -= left / 2)
    bin += c->boundaries[bin + left / 2 - 1] < p ? left / 2 : 0;
  return bin;
}

/* Writes the calibrated value and the bin of logit i. */
TOTE_DEVICE_INLINE tote_fault tote_calibrated_at(const tote_calibrated *m, int64_t i) {
  const tote_calibration *c = &m->settings;
  const float logit = (float)(tote_float_element(m->logits, i) + m->shift);
  const double p = 1.0 / (1.0 + expf(-logit));
  int64_t bin = tote_bin_of(c, m->scale, p);
  if (bin >= c->bins) return tote_problem_in(TOTE_IN_LOGITS, TOTE_HAS_NO_BIN, i, bin, c->bins);
  if (m->bags && m->bags[i] < m->bags[i + 1]) {
    const int64_t category = tote_int_at(c->categories, m->bags[i]);
    if (!tote_is_outside(category, c->category_count)) bin += (category + 1) * c->bins;
  }
  const double examples = c->examples[bin];
  const double mixed = c->positives[bin] / examples * c->weight + p * (1.0 - c->weight);
  /* A branch here would wait for all of the above, and would often be mispredicted. */
  const uint32_t trusted = 0u - (examples > (double)c->trusted_after);
  const uint32_t bits =
      (tote_bits_of((float)mixed) & trusted) | (tote_bits_of((float)p) & ~trusted);
  tote_set_float(m->values, i, tote_float_of(bits));
  tote_set_int(m->bins, i, bin);
  return tote_no_fault();
}

#endif
#endif
