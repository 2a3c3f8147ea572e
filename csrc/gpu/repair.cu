/* This file checks a batch's offsets and indices, and repairs them in place, in one launch.
 *
 * An index's limit depends on its feature, and so on the repaired offsets. So each block draws a
 * ticket from an atomic counter as it starts. The blocks with the first tickets check the offsets.
 * The others wait for that, and then check the indices. A block waits only for blocks that are
 * already running, so the launch cannot deadlock. */
#include "gpu/warp.h"

enum { PER_THREAD = 8, PER_BLOCK = PER_THREAD * TOTE_BLOCK }; /* elements */

struct repair_args {
  tote_repair_job job;
  tote_reporter reporter;
  unsigned offset_blocks;
};

/* Repairs the offsets with a running maximum. That is seldom needed, so one warp does it. Returns
 * this lane's count of faults. */
TOTE_DEVICE unsigned repair_offsets(const tote_repair_job &job) {
  const bool first_is_moved = tote_given_offset(&job, 0) != tote_clamped_offset(&job, 0);
  const int lane = tote_warp_lane();
  int64_t largest = 0;
  unsigned faults = 0;
  for (int64_t first = 0; first < job.offsets.count; first += TOTE_WARP) {
    const int64_t i = first + lane;
    int64_t repaired = tote_max(largest, i < job.offsets.count ? tote_clamped_offset(&job, i) : 0);
    for (int step = 1; step < TOTE_WARP; step *= 2)
      repaired =
          tote_max(repaired, tote_shuffle(repaired, lane < step ? lane : lane - step, TOTE_WARP));
    largest = tote_shuffle(repaired, TOTE_WARP - 1, TOTE_WARP);
    if (i >= job.offsets.count || tote_given_offset(&job, i) == repaired) continue;
    faults += tote_counts_as_fault(&job, i, first_is_moved);
    tote_set_int(job.offsets, i, repaired);
  }
  return faults;
}

/* Checks one block's share of the offsets. The block that finishes last repairs all the offsets, or
 * reports their fault, and then releases the blocks that wait to check the indices. */
TOTE_DEVICE void check_offsets(const repair_args &r, unsigned share) {
  const tote_repair_job &job = r.job;
  tote_repair_progress &progress = r.reporter.state->repair;
  const int64_t end = tote_min((share + INT64_C(1)) * PER_BLOCK, job.offsets.count);
  for (int64_t i = int64_t{share} * PER_BLOCK + threadIdx.x; i < end; i += TOTE_BLOCK)
    if (tote_given_offset_fault(&job, i).kind) tote_record_first(&progress.first_bad_offset, i);
  __syncthreads();
  if (threadIdx.x >= TOTE_WARP || !tote_arrives_last(&progress.checked_blocks, 1, r.offset_blocks))
    return;

  if (threadIdx.x == 0) r.reporter.state->cancelled = 0;
  tote_sync_subwarp(TOTE_WARP);
  bool faulted = false;
  for (int64_t f = threadIdx.x; f < job.first_bags.count; f += TOTE_WARP)
    faulted |= tote_faulted(r.reporter, tote_first_bag_fault(&job, f));
  if (!tote_ballot(faulted, TOTE_WARP) && progress.first_bad_offset) {
    if (job.check_only)
      tote_faulted(r.reporter, tote_given_offset_fault(&job, ~progress.first_bad_offset));
    else
      atomicAdd(&progress.faults, repair_offsets(job));
  }
  __threadfence();
  tote_sync_subwarp(TOTE_WARP);
  if (threadIdx.x == 0) atomicExch(&progress.offsets_are_done, 1u);
}

/* Checks one block's share of the indices, and sets the bad ones to 0 unless the job only checks.
 * It loads them first, and then waits until the offsets are done. */
TOTE_DEVICE void check_indices(const repair_args &r, unsigned share) {
  const tote_repair_job &job = r.job;
  tote_repair_progress &progress = r.reporter.state->repair;
  const int64_t first = int64_t{share} * PER_BLOCK + threadIdx.x;
  int64_t indices[PER_THREAD];
  TOTE_UNROLL for (int k = 0; k < PER_THREAD; k++) {
    indices[k] = tote_given_index(&job, tote_min(first + k * TOTE_BLOCK, job.indices.count - 1));
  }
  if (threadIdx.x == 0) {
    while (!*static_cast<volatile unsigned *>(&progress.offsets_are_done)) {
    }
    __threadfence();
  }
  __syncthreads();
  if (r.reporter.state->cancelled) return;
  tote_index_range range = {};
  TOTE_UNROLL for (int k = 0; k < PER_THREAD; k++) {
    const int64_t position = first + k * TOTE_BLOCK;
    if (position >= job.indices.count) break;
    if (position >= range.end) range = tote_range_from(&job, position);
    if (!tote_index_is_bad(indices[k], range.rows)) continue;
    if (job.check_only) {
      tote_record_first(&progress.first_bad_index, position);
    } else {
      atomicAdd(&progress.faults, 1u);
      tote_set_int(job.indices, position, 0);
    }
  }
}

/* Checks or repairs a batch. A block takes PER_BLOCK offsets or PER_BLOCK indices, as its ticket
 * says, and a thread takes PER_THREAD of them. Shared memory holds only the ticket. The last block
 * to finish reports the result, and clears the counters for the next call. */
TOTE_KERNEL_OF(4) repair(TOTE_ARGUMENT(repair_args) r) {
  __shared__ unsigned ticket;
  tote_repair_progress &progress = r.reporter.state->repair;
  if (threadIdx.x == 0) ticket = atomicAdd(&progress.tickets, 1u);
  __syncthreads();
  if (ticket < r.offset_blocks)
    check_offsets(r, ticket);
  else
    check_indices(r, ticket - r.offset_blocks);
  __syncthreads();
  if (threadIdx.x >= TOTE_WARP || !tote_arrives_last(&progress.finished_blocks, 1, gridDim.x) ||
      threadIdx.x)
    return;
  if (progress.first_bad_index)
    tote_faulted(r.reporter, tote_bad_index_fault(&r.job, ~progress.first_bad_index));
  else if (r.job.faults.count && !r.reporter.state->cancelled)
    tote_set_int(r.job.faults, 0, progress.faults);
  progress = {};
}

tote_status tote_gpu_repair(tote_context *context, const tote_repair_job *job) {
  const int64_t offset_blocks = tote_divide_up(job->offsets.count, PER_BLOCK);
  return tote_launch(
      context, repair, offset_blocks + tote_divide_up(job->indices.count, PER_BLOCK),
      repair_args{*job, tote_gpu_of(context)->reporter, static_cast<unsigned>(offset_blocks)});
}
