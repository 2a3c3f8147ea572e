/* This file repairs a batch in place: first the offsets in order, and then the indices on all
 * threads. */
#include "cpu/cpu.h"

/* Repairs the offsets, and returns the count of faults. */
static int64_t repair_offsets(const tote_repair_job *job) {
  const bool first_is_moved = tote_given_offset(job, 0) != tote_clamped_offset(job, 0);
  int64_t faults = 0, repaired = 0;
  for (int64_t i = 0; i < job->offsets.count; i++) {
    const int64_t given = tote_given_offset(job, i);
    repaired = tote_max(repaired, tote_clamped_offset(job, i));
    if (given == repaired) continue;
    faults += tote_counts_as_fault(job, i, first_is_moved);
    tote_set_int(job->offsets, i, repaired);
  }
  return faults;
}

/* Counts the bad indices among positions [first, end), and repairs them unless it is only to check.
 */
static int64_t repair_indices(const void *argument, int64_t first, int64_t end) {
  const tote_repair_job job = *(const tote_repair_job *)argument;
  int64_t faults = 0;
  while (first < end) {
    const tote_index_range range = tote_range_from(&job, first);
    for (const int64_t last = tote_min(range.end, end); first < last; first++) {
      if (!TOTE_UNLIKELY(tote_index_is_bad(tote_given_index(&job, first), range.rows))) continue;
      faults++;
      if (!job.check_only) tote_set_int(job.indices, first, 0);
    }
  }
  return faults;
}

/* Returns the fault for the first bad index, found by bisection. The job must only be checking. */
static tote_fault first_bad_index(const tote_repair_job *job) {
  int64_t low = 0, high = job->indices.count;
  while (high - low > 1) {
    const int64_t middle = low + (high - low) / 2;
    *(repair_indices(job, low, middle) ? &high : &low) = middle;
  }
  return tote_bad_index_fault(job, low);
}

tote_status tote_cpu_repair(tote_context *context, const tote_repair_job *job) {
  for (int64_t f = 0; f < job->first_bags.count; f++)
    if (tote_cpu_faulted(context, tote_first_bag_fault(job, f))) return TOTE_OK;
  for (int64_t i = 0; job->check_only && i < job->offsets.count; i++)
    if (tote_cpu_faulted(context, tote_given_offset_fault(job, i))) return TOTE_OK;
  int64_t faults = job->check_only ? 0 : repair_offsets(job);
  const int64_t count = job->indices.count;
  faults += tote_parallel_sum(&context->thread_pool, count, count, repair_indices, job);
  if (job->check_only && faults)
    (void)tote_cpu_faulted(context, first_bad_index(job));
  else if (job->faults.count)
    tote_set_int(job->faults, 0, faults);
  return TOTE_OK;
}
