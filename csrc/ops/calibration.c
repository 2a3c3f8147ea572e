/* Histogram binning calibration. */
#include "ops/pipeline.h"

static tote_status check_doubles(const char *name, const double *doubles, int64_t count) {
  TOTE_REQUIRE(doubles, "%s is NULL; point it at %" PRId64 " doubles", name, count);
  TOTE_REQUIRE((uintptr_t)doubles % sizeof *doubles == 0, "%s is %p; it must be aligned to 8 bytes",
               name, (const void *)doubles);
  return TOTE_OK;
}

static tote_status read_bins(tote_calibration *c) {
  TOTE_TRY(tote_check_range("calibration.count", c->count, 1, INT32_MAX));
  TOTE_TRY(check_doubles("calibration.examples", c->examples, c->count));
  TOTE_TRY(check_doubles("calibration.positives", c->positives, c->count));
  TOTE_TRY(tote_check_range("calibration.bins", c->bins, 0, c->count));
  if (!c->bins) c->bins = c->count;
  if (c->boundaries) TOTE_TRY(check_doubles("calibration.boundaries", c->boundaries, c->bins - 1));
  TOTE_REQUIRE(
      c->range >= 0 && c->range <= DBL_MAX && (!c->boundaries || c->range == 0),
      "calibration.range is %g; it must be finite and positive, or 0 if there are boundaries",
      c->range);
  if (c->range == 0) c->range = 1;
  return tote_check_range("calibration.category_count", c->category_count, 0,
                          c->count / c->bins - 1);
}

static tote_status read_weights(tote_calibration *c) {
  TOTE_REQUIRE(c->positive_weight >= 0 && c->positive_weight <= DBL_MAX,
               "calibration.positive_weight is %g; it must be finite and positive",
               c->positive_weight);
  if (c->positive_weight == 0) c->positive_weight = 1;
  TOTE_REQUIRE(isfinite(c->weight), "calibration.weight is %g; it must be finite", c->weight);
  return tote_check_range("calibration.trusted_after", c->trusted_after, 0, INT64_MAX);
}

tote_status tote_calibrate(tote_context *context, const tote_calibration *calibration,
                           const tote_view *logits, const tote_buffer *values,
                           const tote_buffer *bins) {
  const char *why = "one for each logit";
  tote_calibrated m = {0};
  tote_calibration *c = &m.settings;
  int64_t bags = 0;
  TOTE_TRY(tote_begin_call(context));
  TOTE_TRY(TOTE_READ(m.settings, calibration, category_count));
  TOTE_TRY(read_bins(c));
  TOTE_TRY(read_weights(c));
  TOTE_TRY(tote_check_input("logits", logits, TOTE_FLOATS));
  TOTE_TRY(tote_check_segments(TOTE_IN_CALIBRATION_BAGS, &c->bags, &bags));
  TOTE_TRY(tote_check_array("calibration.categories", c->categories, TOTE_INTS));
  const bool has_bags = bags || c->categories.count;
  TOTE_REQUIRE(!has_bags || bags == logits->count,
               "calibration.bags has %" PRId64 " bags; it must have %" PRId64 ", %s", bags,
               logits->count, why);
  TOTE_TRY(tote_check_result("values", values, tote_typed_as(*logits, 0), logits->count, why));
  TOTE_TRY(tote_check_result("bins", bins, TOTE_INTS, logits->count, why));
  m.shift = log(c->positive_weight);
  m.scale = (double)c->bins / c->range;
  m.logits = *logits;
  m.values = *values;
  m.bins = *bins;
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    if (has_bags)
      m.bags = tote_enqueue_csr_offsets(&pipeline, TOTE_IN_CALIBRATION_BAGS, &c->bags, TOTE_PREFIX,
                                        c->categories.count);
    TOTE_ENQUEUE_MAP(&pipeline, calibrated, &m, logits->count, 32);
  }
  return pipeline.status;
}
