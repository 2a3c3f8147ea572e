/* Implements histogram binning calibration, as one map over the logits. */
#include "ops/pipeline.h"

static tote_status check_doubles(const char *name, const double *doubles, int64_t count) {
  TOTE_REQUIRE(doubles, "%s is NULL; point it at %" PRId64 " doubles", name, count);
  TOTE_REQUIRE((uintptr_t)doubles % sizeof *doubles == 0, "%s is %p; it must be aligned to 8 bytes",
               name, (const void *)doubles);
  return TOTE_OK;
}

/* Checks the histograms and their bins, and fills in their defaults. */
static tote_status validate_bins(tote_calibration *settings) {
  TOTE_TRY(tote_check_range("calibration.count", settings->count, 1, INT32_MAX));
  TOTE_TRY(check_doubles("calibration.examples", settings->examples, settings->count));
  TOTE_TRY(check_doubles("calibration.positives", settings->positives, settings->count));
  TOTE_TRY(tote_check_range("calibration.bins", settings->bins, 0, settings->count));
  if (!settings->bins) settings->bins = settings->count;
  if (settings->boundaries)
    TOTE_TRY(check_doubles("calibration.boundaries", settings->boundaries, settings->bins - 1));
  TOTE_REQUIRE(
      settings->range >= 0 && settings->range <= DBL_MAX &&
          (!settings->boundaries || settings->range == 0),
      "calibration.range is %g; it must be finite and positive, or 0 if there are boundaries",
      settings->range);
  if (settings->range == 0) settings->range = 1;
  return tote_check_range("calibration.category_count", settings->category_count, 0,
                          settings->count / settings->bins - 1);
}

/* Checks the settings that blend a bin's rate with the prediction, and fills in their defaults. */
static tote_status validate_weights(tote_calibration *settings) {
  TOTE_REQUIRE(settings->positive_weight >= 0 && settings->positive_weight <= DBL_MAX,
               "calibration.positive_weight is %g; it must be finite and positive",
               settings->positive_weight);
  if (settings->positive_weight == 0) settings->positive_weight = 1;
  TOTE_REQUIRE(isfinite(settings->weight), "calibration.weight is %g; it must be finite",
               settings->weight);
  return tote_check_range("calibration.trusted_after", settings->trusted_after, 0, INT64_MAX);
}

tote_status tote_calibrate(tote_context *context, const tote_calibration *calibration,
                           const tote_view *logits, const tote_buffer *values,
                           const tote_buffer *bins) {
  const char *why = "one for each logit";
  tote_calibrated args = {0};
  tote_calibration *settings = &args.settings;
  int64_t bags = 0;
  TOTE_TRY(tote_begin_call(context));
  TOTE_TRY(TOTE_READ_STRUCT(args.settings, calibration, category_count));
  TOTE_TRY(validate_bins(settings));
  TOTE_TRY(validate_weights(settings));
  TOTE_TRY(tote_check_input("logits", logits, TOTE_FLOATS));
  TOTE_TRY(tote_check_segments(TOTE_IN_CALIBRATION_BAGS, &settings->bags, &bags));
  TOTE_TRY(tote_check_array("calibration.categories", settings->categories, TOTE_INTS));
  const bool has_bags = bags || settings->categories.count;
  TOTE_REQUIRE(!has_bags || bags == logits->count,
               "calibration.bags has %" PRId64 " bags; it must have %" PRId64 ", %s", bags,
               logits->count, why);
  TOTE_TRY(tote_check_result("values", values, tote_typed_as(*logits, 0), logits->count, why));
  TOTE_TRY(tote_check_result("bins", bins, TOTE_INTS, logits->count, why));
  args.shift = log(settings->positive_weight);
  args.scale = (double)settings->bins / settings->range;
  args.logits = *logits;
  args.values = *values;
  args.bins = *bins;
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    if (has_bags)
      args.bags = tote_enqueue_csr_offsets(&pipeline, TOTE_IN_CALIBRATION_BAGS, &settings->bags,
                                           TOTE_PREFIX, settings->categories.count);
    TOTE_ENQUEUE_MAP(&pipeline, calibrated, &args, logits->count, 32);
  }
  return pipeline.status;
}
