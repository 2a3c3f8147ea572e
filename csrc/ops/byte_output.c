/* Runs a lookup whose output is quantized to 8 bits. The back end leaves the FP32 output in scratch
 * memory, and each of its rows is then quantized with a scale and bias of its own. */
#include "ops/embedding.h"
#include "ops/quantize.h"

/* Quantizes the next `samples` samples of the output, each of which has a row for every feature in
 * [first, end). It advances job->values and job->bytes past them. */
static tote_status quantize_samples(tote_context *context, const tote_plan *plan, int64_t first,
                                    int64_t end, int64_t samples, tote_quantize_job *job) {
  int64_t width = 0;
  for (int64_t f = first; f < end; f++) width += tote_feature_width(plan, f);
  /* Rows of one width form a single matrix, which takes one job and not one for each feature. */
  if (width == (end - first) * plan->max_width) {
    samples *= end - first;
    end = first + 1;
    width = plan->max_width;
  }
  job->rows = samples;
  job->value_stride = width * (int64_t)sizeof(float);
  job->byte_stride = width + (end - first) * TOTE_FLOAT_SCALING;
  if (samples == 0) return TOTE_OK;
  for (int64_t f = first; f < end; f++)
    TOTE_TRY(tote_quantize_part(context, job, tote_feature_width(plan, f)));
  /* The loop has advanced both pointers by one sample. */
  job->values += (samples - 1) * job->value_stride;
  job->bytes += (samples - 1) * job->byte_stride;
  return TOTE_OK;
}

tote_status tote_forward_to_bytes(tote_context *context, tote_forward_job *job,
                                  tote_buffer output) {
  const tote_plan *plan = job->lookup.host_plan;
  const tote_bags *bags = &job->lookup.bags;
  const bool pools = plan->pooling != TOTE_POOL_NONE;
  const int64_t rows = bags->output_count == 0 ? 0 : pools ? bags->count : bags->ids.count;
  TOTE_TRY(tote_check_sized("output", tote_view_of(output), TOTE_ONLY(TOTE_BYTE),
                            bags->output_count + rows * TOTE_FLOAT_SCALING,
                            "as tote_embedding_output_count gives plus 8 for each row"));
  job->staged = true;
  job->output = (tote_buffer){NULL, bags->output_count, TOTE_FP32};
  TOTE_TRY(tote_collect_fault(context, context->backend->forward(context, job)));
  if (rows == 0) return TOTE_OK;

  tote_quantize_job quantize_job = {.scheme = TOTE_SCHEME_8BIT,
                                    .lenient = true,
                                    .values = context->scratch.data,
                                    .bytes = output.data};
  if (!bags->starts)
    return quantize_samples(context, plan, 0, pools ? plan->feature_count : 1,
                            pools ? bags->batch_size : rows, &quantize_job);
  for (int64_t rank = 0; rank < bags->ranks; rank++) {
    for (int64_t f = 0; f < plan->feature_count; f++) {
      const tote_slice slice = tote_slice_at(plan, bags, f * bags->ranks + rank);
      TOTE_TRY(quantize_samples(context, plan, f, f + 1, slice.end_bag - slice.first_bag,
                                &quantize_job));
    }
  }
  return TOTE_OK;
}
