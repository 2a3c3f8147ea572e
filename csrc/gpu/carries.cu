/* This file has the launch of a backward pass between the sort and the first write. It sums the
 * carries, and decides whether the pass may write. See the top of backward.cu. */
#include "gpu/sums.h"

/* Advances the step count, or reserves the new entries of a sparse gradient. Returns false if the
 * pass is to write nothing, because the step is skipped or the entries do not fit. */
TOTE_DEVICE bool commit(const tote_backward_pass &pass, bool overflow) {
  const tote_backward_job &job = pass.job;
  if (job.sink == TOTE_SINK_UPDATE) {
    const bool skipped = tote_is_told_to_skip(&job.step) || overflow;
    pass.step_status->progress = tote_take_step(&job.step, job.lookup.storage.updates, skipped);
    return !skipped;
  }
  if (job.sink == TOTE_SINK_SPARSE) {
    const int64_t last = pass.pairs.count - 1;
    const int64_t more = last < 0 ? 0 : tote_ranks(pass)[last] + tote_heads(pass)[last];
    if (tote_faulted(pass.reporter, tote_sparse_count_fault(&job.to, more))) return false;
    pass.step_status->first_entry = *job.to.count;
    *job.to.count += more;
  }
  return true;
}

/* Validates the step's settings that lie in device memory, sets step_status->proceed, and clears
 * `overflow` for the next call. One warp calls it, with a lane for each table. */
TOTE_DEVICE void decide_to_proceed(const tote_backward_pass &pass) {
  bool faulted = pass.reporter.state->cancelled;
  for (int64_t t = tote_warp_lane(); t < pass.job.lookup.plan.table_count; t += TOTE_WARP)
    faulted |= tote_faulted(pass.reporter, tote_step_fault(&pass.job.step, t));
  faulted = tote_ballot(faulted, TOTE_WARP);
  if (tote_warp_lane() > 0) return;
  pass.step_status->proceed = !faulted && commit(pass, pass.reporter.state->overflow);
  pass.reporter.state->overflow = 0;
}

/* Returns the key of the run that starts before chunk `first` and reaches chunk `last`, or -1 if
 * there is none. The carries of chunks [first, last] then all belong to that run. */
TOTE_DEVICE int64_t carried_key(const tote_backward_pass &pass, int64_t first, int64_t last) {
  const int64_t key = tote_key_at(pass, tote_chunk_start(pass, last));
  const int64_t before = tote_key_at(pass, tote_chunk_start(pass, first) - 1);
  return key < pass.job.lookup.plan.total_rows && key == before ? key : -1;
}

/* Climbs the tree of carries from chunk `index`, whose carry has been written. Where TOTE_FAN_IN
 * carries all belong to one run, the warp that writes the last of them adds them, in a fixed order,
 * into one carry of the next level. A lane takes a vector of columns. */
TOTE_DEVICE void combine_carries(const tote_backward_pass &pass, int64_t index, int width) {
  TOTE_ROLLED for (int level = 1; level < TOTE_CARRY_LEVELS; level++) {
    index >>= TOTE_FAN_IN_BITS;
    const int bits = level * TOTE_FAN_IN_BITS;
    if (carried_key(pass, index << bits, ((index + 1) << bits) - 1) < 0) return;
    unsigned *arrivals = pass.arrivals + (tote_carries_below(pass, level) - pass.chunks) + index;
    if (!tote_arrives_last(arrivals, 1, TOTE_FAN_IN)) return;
    const float *below = tote_carry(pass, level - 1, index * TOTE_FAN_IN);
    TOTE_ROLLED for (int column = tote_warp_lane() * TOTE_VECTOR; column < width;
                     column += TOTE_WARP * TOTE_VECTOR) {
      const tote_vec_slot vec_slot = {column, TOTE_VECTOR, true};
      vf sum = vf_set(0.0f);
      TOTE_UNROLL for (int k = 0; k < TOTE_FAN_IN; k++) {
        sum = sum + tote_load_floats(below + int64_t{k} * pass.row_stride, vec_slot);
      }
      tote_store_floats(tote_carry(pass, level, index), vec_slot, sum);
    }
  }
}

/* Sums the carry of a chunk whose first keys continue a run. The warp's lanes stage 32
 * terms at a time in shared memory, its subwarps take alternate terms, and a lane takes 8
 * columns. */
TOTE_DEVICE void sum_carry(const tote_backward_pass &pass, int chunk) {
  enum { IN_FLIGHT = 4 };
  const tote_plan &plan = pass.job.lookup.plan;
  const int64_t key = tote_key_at(pass, tote_chunk_start(pass, chunk));
  const int width = plan.tables[tote_table_of_key(plan, key)].width;
  const tote_subwarps subwarps = tote_subwarps_for(width, TOTE_VEC_SLOTS * TOTE_VECTOR);
  TOTE_ROLLED for (int column = 0; column < width; column += TOTE_REGISTER_WIDTH) {
    tote_row_sum<TOTE_VEC_SLOTS> sum = {column, width, subwarps.lanes, {}};
    tote_add_long_run<IN_FLIGHT>(pass, tote_warp_shared<tote_terms>(), subwarps, key,
                                 static_cast<int>(tote_chunk_start(pass, chunk)),
                                 tote_chunk_end(pass, chunk), sum);
    TOTE_UNROLL for (int i = 0; i < TOTE_VEC_SLOTS; i++) {
      if (subwarps.own == 0)
        tote_store_floats(tote_carry(pass, 0, chunk), sum.vec_slot(i, true), sum.vec_slots[i]);
    }
  }
  combine_carries(pass, chunk, width);
}

enum { RESIDENT_BLOCKS = 3 }; /* on a multiprocessor */

/* Sums each chunk's carry: the gradient of its first keys, if they continue a run from the chunk
 * before. The grid's warps take the chunks in turn. Most chunks have no carry, so a warp tests all
 * its own at once, a lane for each. The last warp, which has the fewest, also decides whether the
 * pass may write. */
TOTE_KERNEL_OF(RESIDENT_BLOCKS) sum_carries(TOTE_ARGUMENT(tote_backward_pass) pass) {
  const auto warp = static_cast<int>(tote_subwarp_index(TOTE_WARP));
  const auto warps = static_cast<int>(tote_subwarp_count(TOTE_WARP));
  if (warp == warps - 1) decide_to_proceed(pass);
  if (tote_is_cancelled(pass.reporter, TOTE_WARP)) return;
  const int own = warp + tote_warp_lane() * warps;
  uint32_t left = tote_ballot(carried_key(pass, own, own) >= 0, TOTE_WARP);
  TOTE_ROLLED for (; left; left &= left - 1) {
    sum_carry(pass, warp + (__ffs(static_cast<int>(left)) - 1) * warps);
  }
}

tote_status tote_gpu_sum_carries(tote_context *context, const tote_backward_pass &pass) {
  enum { WAVES = 8 }; /* With fewer, the chunks of hot rows fall unevenly on the warps. */
  const int64_t enough = tote_gpu_of(context)->multiprocessors * RESIDENT_BLOCKS * WAVES;
  const int64_t wanted = tote_min(tote_blocks(pass.chunks + 1, TOTE_WARP), enough);
  return tote_launch(context, sum_carries, tote_max(wanted, tote_blocks(pass.chunks)), pass);
}
