/* Implements the forward pass: it validates the arguments, locks the tables, and hands the lookup
 * to the back end. */
#include "ops/hold.h"

tote_status tote_embedding_forward(tote_context *context, const tote_embedding *embedding,
                                   const tote_tables *tables, const tote_batch *batch,
                                   const tote_buffer *output) {
  tote_forward_job job;
  job.staged = false;
  TOTE_TRY(tote_begin_lookup(context, embedding, &job.lookup));
  TOTE_TRY(tote_validate_tables(embedding, tables, false, &job.lookup.storage));
  TOTE_TRY(tote_validate_batch(context, embedding, batch, &job.lookup.bags));
  TOTE_REQUIRE_POINTER(output);
  TOTE_HOLD(context, embedding, &job.lookup.storage, TOTE_USE_LOOKUP);
  if (output->type == TOTE_BYTE)
    return tote_end_call(context, tote_forward_to_bytes(context, &job, *output));
  TOTE_TRY(tote_check_output("output", tote_view_of(*output), &job.lookup.bags));
  job.output = *output;
  return tote_end_call(context, context->backend->forward(context, &job));
}
