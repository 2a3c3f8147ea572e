/* These tests check calibration by histogram binning. */
#include <math.h>

#include "operators.h"

static const double *doubles(list values) {
  return upload((tote_view){values.at, values.count, TOTE_INT64}).data;
}

/* Unless p is `off`, which rounding could make it. */
static int64_t bin_of(const tote_calibration *c, list boundaries, double p, double off) {
  int64_t below = 0;
  for (int64_t i = 0; i < boundaries.count; i++) below += boundaries.at[i] < p + off;
  return c->boundaries ? below : (int64_t)fmax(ceil((p + off) * (double)c->bins / c->range) - 1, 0);
}

CASE(calibration, random) {
  for (int trial = 0; next_trial(&trial);) {
    const int64_t count = trial_size(40, 10000), bins = 2 + random_below(30), kinds = trial % 2 * 3;
    const list examples = random_list(bins * (kinds + 1), 0, 20),
               positives = random_list(examples.count, 0, 9);
    const list lengths = random_list(count, 0, 2), offsets = offsets_of(lengths);
    const list categories = random_list(last_of(offsets), -1, kinds), boundaries = zeros(bins - 1);
    for (int64_t i = 0; i < boundaries.count; i++)
      boundaries.at[i] = pow((double)(i + 1) / (double)bins, 2);
    tote_calibration c = {sizeof c, doubles(examples),      doubles(positives), examples.count,
                          bins,     .positive_weight = 0.4, .weight = 0.75,     .trusted_after = 5};
    if (one_in(2))
      c.boundaries = doubles(boundaries);
    else
      c.range = 1.25;
    if (kinds) {
      c.bags = any_segments(lengths);
      c.categories = input(any_int(), categories);
      c.category_count = kinds;
    }
    const tote_view logits = random_array(any_float(), count, -6, 6);
    const tote_buffer values = device_buffer(logits.type, count),
                      found = device_buffer(any_int(), count);
    OK(tote_calibrate(context(), &c, IN(upload(logits)), &values, &found));
    const list results = list_of(download(values)), chosen = list_of(download(found));
    for (int64_t i = 0; i < count; i++) {
      const double p = 1 / (1 + exp(-element(logits, i)) / c.positive_weight);
      const int64_t category = kinds && get(lengths, i) ? get(categories, get(offsets, i)) : -1;
      const int64_t bin = get(chosen, i), own = bin - (category < kinds ? category + 1 : 0) * bins;
      CHECK(own >= bin_of(&c, boundaries, p, -1e-6) && own <= bin_of(&c, boundaries, p, 1e-6));
      const double value =
          examples.at[bin] > 5 ? 0.75 * positives.at[bin] / examples.at[bin] + 0.25 * p : p;
      CHECK_NEAR(results.at[i], value, 2e-6 * value + reference_spacing(logits.type, value));
    }
  }
}

CASE(calibration, edges) {
  const double *none = doubles(zeros(4));
  tote_calibration c = {sizeof c, none, none, .count = 4};
  const tote_view logits = FLOATS(-INFINITY, 0, INFINITY);
  const tote_buffer values = device_buffer(TOTE_FP32, 3), bins = device_buffer(TOTE_INT64, 3);
  OK(tote_calibrate(context(), &c, &logits, &values, &bins));
  CHECK_LIST(values, list_of(ARRAY(TOTE_FP32, 0, 0.5, 1)));
  CHECK_LIST(bins, LIST(0, 1, 3));
  OK(tote_calibrate(context(), &c, IN(FLOATS(NAN, NAN, NAN)), &values, &bins));
  CHECK(isnan(element(download(values), 0)));
  CHECK_LIST(bins, LIST(0, 0, 0));
  c.range = 0.5;
  FAILS(tote_calibrate(context(), &c, &logits, &values, &bins), TOTE_INVALID_DATA,
        "logits[2] falls in bin 7");
  c.category_count = 1;
  FAILS(tote_calibrate(context(), &c, &logits, &values, &bins), TOTE_INVALID_ARGUMENT,
        "category_count is 1");
  c.positives = NULL;
  FAILS(tote_calibrate(context(), &c, &logits, &values, &bins), TOTE_INVALID_ARGUMENT,
        "calibration.positives is NULL", "4 doubles");
  c.examples = (const double *)((const char *)none + 4);
  FAILS(tote_calibrate(context(), &c, &logits, &values, &bins), TOTE_INVALID_ARGUMENT,
        "calibration.examples is 0x", "aligned");
}
