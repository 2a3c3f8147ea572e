/* Repairs a batch in place, in one launch.
 *
 * An index's limit depends on the repaired offsets. So blocks draw tickets as they start. The first
 * tickets check the offsets, and the later ones wait for that and then take the indices. A block
 * waits only for blocks that are already running, so the launch cannot stall. */
#include "gpu/warp.h"

enum { EACH = 8, SHARE = EACH * TOTE_BLOCK }; /* elements for a thread, and for a block */

struct repairing {
  tote_repair_job job;
  tote_reporter reporter;
  unsigned offset_blocks;
};

/* Repairs the offsets, which seldom need it, in one warp. Returns this lane's count of faults. */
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

/* Checks a block's share of the offsets. The block that ends last repairs them, or reports why they
 * stay as they are, and lets the others go on. */
TOTE_DEVICE void take_offsets(const repairing &r, unsigned share) {
  const tote_repair_job &job = r.job;
  tote_repair_progress &progress = r.reporter.state->repair;
  const int64_t end = tote_min((share + INT64_C(1)) * SHARE, job.offsets.count);
  for (int64_t i = int64_t{share} * SHARE + threadIdx.x; i < end; i += TOTE_BLOCK)
    if (tote_given_offset_fault(&job, i).kind) tote_note_first(&progress.first_bad_offset, i);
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

TOTE_DEVICE void take_indices(const repairing &r, unsigned share) {
  const tote_repair_job &job = r.job;
  tote_repair_progress &progress = r.reporter.state->repair;
  const int64_t first = int64_t{share} * SHARE + threadIdx.x;
  int64_t indices[EACH];
  TOTE_UNROLL for (int k = 0; k < EACH; k++) {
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
  TOTE_UNROLL for (int k = 0; k < EACH; k++) {
    const int64_t position = first + k * TOTE_BLOCK;
    if (position >= job.indices.count) break;
    if (position >= range.end) range = tote_range_from(&job, position);
    if (!tote_index_is_bad(indices[k], range.rows)) continue;
    if (job.check_only) {
      tote_note_first(&progress.first_bad_index, position);
    } else {
      atomicAdd(&progress.faults, 1u);
      tote_set_int(job.indices, position, 0);
    }
  }
}

/* The grid has a block for each share of the offsets, and one for each share of the indices. */
TOTE_KERNEL_OF(4) repair(TOTE_ARGUMENT(repairing) r) {
  __shared__ unsigned ticket;
  tote_repair_progress &progress = r.reporter.state->repair;
  if (threadIdx.x == 0) ticket = atomicAdd(&progress.tickets, 1u);
  __syncthreads();
  if (ticket < r.offset_blocks)
    take_offsets(r, ticket);
  else
    take_indices(r, ticket - r.offset_blocks);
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
  const int64_t offset_blocks = tote_divide_up(job->offsets.count, SHARE);
  return tote_launch(
      context, repair, offset_blocks + tote_divide_up(job->indices.count, SHARE),
      repairing{*job, tote_gpu_of(context)->reporter, static_cast<unsigned>(offset_blocks)});
}
