/* Implements tote_repair_batch: it validates the arguments and hands the job to the back end. */
#include "ops/arguments.h"

tote_status tote_repair_batch(tote_context *context, const tote_batch_bounds *bounds,
                              const tote_buffer *indices, const tote_buffer *offsets,
                              const tote_buffer *faults) {
  tote_batch_bounds b;
  TOTE_TRY(tote_begin_call(context));
  TOTE_TRY(TOTE_READ_STRUCT(b, bounds, check_only));
  TOTE_TRY(tote_check_array("bounds.rows", b.rows, TOTE_INTS));
  TOTE_TRY(tote_check_optional("bounds.first_bags", b.first_bags, TOTE_INTS, b.rows.count + 1,
                               "one for each feature, and one more"));
  TOTE_TRY(tote_check_range("bounds.check_only", b.check_only, 0, 1));
  TOTE_TRY(tote_check_buffer("indices", indices, TOTE_INTS));
  TOTE_TRY(tote_check_buffer("offsets", offsets, TOTE_INTS));
  TOTE_TRY(tote_check_range("indices.count", indices->count, 0, TOTE_MAX_IDS));
  TOTE_TRY(tote_check_range("offsets.count", offsets->count, 1, TOTE_MAX_IDS + 1));
  tote_repair_job job = {*indices, *offsets, {0}, b.rows, b.first_bags, 0, b.check_only};
  if (faults) job.faults = *faults;
  TOTE_TRY(tote_check_optional("faults", tote_view_of(job.faults), TOTE_INTS, 1, "the count"));
  if (!b.first_bags.count && b.rows.count)
    TOTE_TRY(tote_check_multiple("the batch of bags", offsets->count - 1, b.rows.count, "features",
                                 &job.batch_size));
  return tote_end_call(context, context->backend->repair(context, &job));
}
