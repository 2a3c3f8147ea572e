/* These checks read a backward job's arrays before anything is written, so that a step that fails
 * or is skipped leaves the tables as they were. */
#include "cpu/cpu.h"

static bool check_source(tote_context *context, const tote_backward_job *job) {
  const tote_lookup *lookup = &job->lookup;
  if (job->source == TOTE_SOURCE_BATCH)
    return tote_cpu_check_offsets(context, lookup) && tote_cpu_check_ids(context, lookup);
  if (tote_cpu_faulted(context, tote_sparse_count_fault(&job->from, 0))) return false;
  for (int64_t e = 0; e < *job->from.count; e++)
    if (tote_cpu_faulted(context, tote_sparse_row_fault(&lookup->plan, &job->from, e)))
      return false;
  return true;
}

static bool check_step(tote_context *context, const tote_backward_job *job) {
  for (int64_t t = 0; t < job->lookup.plan.table_count; t++)
    if (tote_cpu_faulted(context, tote_step_fault(&job->step, t))) return false;
  return true;
}

bool tote_cpu_check_backward(tote_context *context, const tote_backward_job *job) {
  return check_source(context, job) && check_step(context, job);
}

typedef struct overflow_search {
  const tote_kernels *kernels;
  tote_view values;
} overflow_search;

static int64_t find_overflow(const void *argument, int64_t first, int64_t end) {
  const overflow_search *search = argument;
  return search->kernels->any_overflow(search->values, first, end);
}

static bool overflows(const tote_context *context, tote_view values) {
  const overflow_search search = {tote_kernels_of(context), values};
  return values.count && tote_parallel_sum(&context->thread_pool, values.count, values.count,
                                           find_overflow, &search);
}

bool tote_cpu_must_skip_step(const tote_context *context, const tote_backward_job *job) {
  return tote_is_told_to_skip(&job->step) ||
         (tote_has_loss_scale(&job->step) &&
          (overflows(context, tote_incoming_gradient(job)) ||
           overflows(context, tote_id_weights(&job->lookup.bags))));
}
