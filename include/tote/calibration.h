/* This header calibrates a model's predictions by histogram binning. */
#ifndef TOTE_CALIBRATION_H
#define TOTE_CALIBRATION_H

#include "tote/segments.h"

/* A calibration holds the histograms and the settings for tote_calibrate. Its arrays of doubles are
 * on the context's device.
 *
 * A logit's probability p is sigmoid(logit + ln positive_weight), and p selects a bin. If that bin
 * has more than `trusted_after` examples, the result is weight * positives / examples + (1 -
 * weight) * p. Otherwise the result is p. */
typedef struct tote_calibration {
  size_t struct_size;
  const double *examples, *positives; /* [histogram][bin] */
  int64_t count;                      /* the length of each of those two arrays */
  int64_t bins;                       /* in a histogram; 0 means `count` */
  /* Optional: bins - 1 ascending boundaries. The bin is the number of them that are below p. */
  const double *boundaries;
  /* Without boundaries, the bins divide the interval from 0 to `range` evenly, and 0 means 1. The
   * bin is ceil(p * bins / range) - 1, but at least 0. */
  double range;
  double positive_weight; /* 0 means 1 */
  double weight;
  int64_t trusted_after;
  /* Optional: a bag of categories for each logit, which chooses its histogram. If the bag's first
   * category c is from 0 to category_count - 1, it chooses histogram c + 1. Any other category, or
   * an empty bag, chooses histogram 0. */
  tote_segments bags;
  tote_view categories;
  int64_t category_count;
} tote_calibration;

/* Turns each logit into a calibrated probability, and writes those to `values`. `logits` is FP32,
 * FP16 or BF16, and `values` has the same type. `bins` is INT32 or INT64, and receives the index in
 * `examples` of each logit's bin. With even bins, a probability beyond `range` fails the call. */
TOTE_API tote_status tote_calibrate(tote_context *context, const tote_calibration *calibration,
                                    const tote_view *logits, const tote_buffer *values,
                                    const tote_buffer *bins);

#endif
