/* The writes of a backward pass: each run of equal keys is summed, and its sum given to a sink. */
#include <algorithm>

#include "gpu/sinks.h"
#include "gpu/sums.h"
#include "variants.h"

/* Each table goes to the kernel that suits its rows, so that an odd one does not slow the rest. */
enum row_class { ALIGNED_ROWS, UNALIGNED_ROWS, WIDE_ROWS, ROW_CLASSES };

TOTE_INLINE row_class class_of(const tote_backward_job &job, const tote_table &table) {
  if (table.width > TOTE_REGISTER_WIDTH) return WIDE_ROWS;
  return tote_has_aligned_targets(job, table) ? ALIGNED_ROWS : UNALIGNED_ROWS;
}

/* A warp's shared memory: the terms of up to 32 sorted keys, and the runs that start among them. */
struct staged_keys {
  tote_terms terms;
  tote_target targets[TOTE_WARP];
  uint8_t starts[TOTE_WARP + 1]; /* of each run among the terms, and the end of the last */
};

/* Some whole runs of one table, or else one long run: one that goes on past the window's 32 keys or
 * past the chunk. */
struct window {
  int first, runs;
  bool is_long;
};

enum { IN_FLIGHT = 2 }; /* rows of the gradient, for each subwarp */

/* Adds the carries of the run `key` from a chunk on, the largest that there is at each step. */
TOTE_DEVICE void add_carries(const tote_pass &pass, int64_t key, int chunk, tote_row_sum &sum) {
  const auto reaches = [&](int c) { return tote_key_at(pass, tote_chunk_start(pass, c)) == key; };
  TOTE_ROLLED while (reaches(chunk)) {
    int level = 0;
    TOTE_ROLLED for (int size = TOTE_FAN; (chunk & (size - 1)) == 0 && reaches(chunk + size - 1);
                     size *= TOTE_FAN) level++;
    const float *carry = tote_carry(pass, level, chunk >> level * TOTE_FAN_BITS);
    TOTE_UNROLL for (int i = 0; i < TOTE_VEC_SLOTS; i++) {
      sum.vec_slots[i] = sum.vec_slots[i] + tote_load_floats(carry, sum.vec_slot(i, true));
    }
    chunk += 1 << level * TOTE_FAN_BITS;
  }
}

/* Sums some columns of a window's long run. */
TOTE_DEVICE void sum_long_run(const tote_pass &pass, window w, staged_keys &staged,
                              tote_subwarps subwarps, tote_row_sum &sum) {
  const int64_t key = tote_key_at(pass, w.first);
  const int chunk = w.first >> pass.chunk_bits;
  tote_add_long_run<IN_FLIGHT>(pass, staged.terms, subwarps, key, w.first,
                               tote_chunk_end(pass, chunk), sum);
  add_carries(pass, key, chunk + 1, sum);
}

/* Sums some columns of a run that lies within the window. */
TOTE_DEVICE void sum_short_run(const tote_pass &pass, const staged_keys &staged, int run,
                               tote_row_sum &sum) {
  tote_add_terms<IN_FLIGHT>(pass, staged.terms, staged.starts[run], staged.starts[run + 1], 1, sum);
}

/* The subwarps take the window's runs side by side, and stay in step. */
template <row_class CLASS, typename Sink>
TOTE_DEVICE void take_runs(const tote_pass &pass, const Sink &sink, int width, window w,
                           staged_keys &staged) {
  const tote_subwarps subwarps = tote_subwarps_for(width, TOTE_VEC_SLOTS * TOTE_VECTOR);
  tote_row_sum sum = {0, width, subwarps.lanes, {}};
  if (w.is_long) sum_long_run(pass, w, staged, subwarps, sum);
  TOTE_ROLLED for (int first = 0; first < w.runs; first += subwarps.count) {
    const int run = first + subwarps.own;
    const bool idle = run >= w.runs;
    const tote_target &target = staged.targets[idle ? 0 : run];
    const tote_row_fragment fragment = {
        width, TOTE_VEC_SLOTS, subwarps.lanes, CLASS == ALIGNED_ROWS, true, idle};
    const auto preloaded = sink.preload(target.in_global_memory(), fragment);
    if (!w.is_long && !idle) sum_short_run(pass, staged, run, sum);
    sink.take(target.in_global_memory(), fragment, preloaded, sum.vec_slots);
    sum = {0, width, subwarps.lanes, {}};
  }
}

/* The whole warp takes one run at a time, and keeps its sum in memory. */
template <typename Sink>
TOTE_DEVICE void take_wide_runs(const tote_pass &pass, const Sink &sink, const tote_table &table,
                                window w, staged_keys &staged) {
  const int lane_vectors = pass.row_stride / (TOTE_WARP * TOTE_VECTOR);
  vf *sums = pass.wide_sums +
             ((w.first >> pass.chunk_bits) * int64_t{TOTE_WARP} + tote_warp_lane()) * lane_vectors;
  const tote_row_fragment fragment = {table.width, tote_vec_slot_count(table.width, TOTE_WARP),
                                      TOTE_WARP,   tote_has_aligned_targets(pass.job, table),
                                      true,        false};
  TOTE_ROLLED for (int run = 0; run < w.runs; run++) {
    sink.prefetch(staged.targets[run], fragment);
    TOTE_ROLLED for (int first = 0; first < fragment.vec_slots; first += TOTE_VEC_SLOTS) {
      tote_row_sum sum = {first * TOTE_WARP * TOTE_VECTOR, fragment.width, TOTE_WARP, {}};
      if (w.is_long)
        sum_long_run(pass, w, staged, {TOTE_WARP, 1, 0}, sum);
      else
        sum_short_run(pass, staged, run, sum);
      TOTE_UNROLL for (int i = 0; i < TOTE_VEC_SLOTS; i++) sums[first + i] = sum.vec_slots[i];
    }
    sink.take_wide(staged.targets[run], fragment, sums);
  }
}

/* Returns the first index in [at, end) whose key is `limit` or more, or `end`. */
TOTE_DEVICE int skip_keys_below(const tote_pass &pass, int64_t limit, int at, int end) {
  return tote_warp_search(at, end,
                          [&](int index) { return tote_pair_key(pass.pairs, index) >= limit; });
}

/* Takes the runs of one table that start in [at, end), and returns where the next table's start. */
template <row_class CLASS, typename Sink>
TOTE_DEVICE int take_table(const tote_pass &pass, int number, int at, int end) {
  const tote_table &table = pass.job.lookup.plan.tables[number];
  const int table_end = skip_keys_below(pass, table.first_row + table.rows, at, end);
  if (class_of(pass.job, table) != CLASS || !Sink::takes(table)) return table_end;
  auto &staged = tote_warp_shared<staged_keys>();
  tote_sync_subwarp(TOTE_WARP); /* The table before is done. */
  const Sink sink(pass, number);
  const int lane = tote_warp_lane();
  while (at < table_end) {
    /* Each lane looks at one key. The window is cut after the last run that ends in it. */
    const int index = at + lane;
    const int64_t key = tote_key_at(pass, index);
    const uint32_t tails =
        tote_ballot(index < table_end && key != tote_key_at(pass, index + 1), TOTE_WARP);
    const window w = {at, tails ? static_cast<int>(__popc(tails)) : 1, !tails};
    const int run = __popc(tails & ((1u << lane) - 1));
    tote_sync_subwarp(TOTE_WARP); /* The window before has been read. */
    if (tails >> lane) staged.terms[lane] = tote_term_at(pass, index);
    if (tails >> lane & 1) staged.starts[run + 1] = static_cast<uint8_t>(lane + 1);
    if (lane == 0) staged.starts[0] = 0;
    if (run < w.runs && (tails << 1 | 1) >> lane & 1)
      staged.targets[run] = sink.locate(table, key - table.first_row, index);
    tote_sync_subwarp(TOTE_WARP);
    if constexpr (CLASS == WIDE_ROWS)
      take_wide_runs(pass, sink, table, w, staged);
    else
      take_runs<CLASS>(pass, sink, table.width, w, staged);
    at = w.is_long ? skip_keys_below(pass, tote_key_at(pass, at) + 1, at, table_end)
                   : at + staged.starts[w.runs];
  }
  return table_end;
}

/* Warp w of the grid takes the runs that start in chunk w and belong to tables of one class. */
template <row_class CLASS, typename Sink, int BLOCKS>
TOTE_KERNEL_OF(BLOCKS)
reduce(TOTE_ARGUMENT(tote_pass) pass) {
  const tote_plan &plan = pass.job.lookup.plan;
  const int chunk = static_cast<int>(tote_subwarp_index(TOTE_WARP));
  if (chunk >= pass.chunks || !pass.step_status->proceed) return;
  const int end = tote_chunk_end(pass, chunk);
  int at = static_cast<int>(tote_chunk_start(pass, chunk));
  if (const int64_t before = tote_key_at(pass, at - 1); before == tote_key_at(pass, at))
    at = skip_keys_below(pass, before + 1, at, end); /* Those are in the chunk's carry. */
  while (at < end && tote_key_at(pass, at) < plan.total_rows)
    at = take_table<CLASS, Sink>(pass, tote_table_of_key(plan, tote_key_at(pass, at)), at, end);
}

using kernel = void (*)(tote_pass);

template <typename Sink> static kernel kernel_for(row_class kind, kernel for_aligned_rows) {
  if (kind == ALIGNED_ROWS) return for_aligned_rows;
  return kind == UNALIGNED_ROWS ? reduce<UNALIGNED_ROWS, Sink, 2> : reduce<WIDE_ROWS, Sink, 2>;
}

/* State for each weight takes registers, so fewer blocks then fit a multiprocessor. */
static constexpr int blocks_for(tote_optimizer optimizer) {
  return tote_has_per_weight_state(optimizer) ? 2 : 3;
}

template <typename Element>
static kernel update_kernel_for(tote_optimizer optimizer, row_class kind) {
#define KERNEL(OPTIMIZER)                                                                          \
  reduce<ALIGNED_ROWS, tote_optimizer_sink<OPTIMIZER, Element>, blocks_for(OPTIMIZER)>,
  static const kernel kernels[] = {TOTE_EACH_OPTIMIZER(KERNEL)};
  return kernel_for<tote_optimizer_sink<TOTE_ANY_OPTIMIZER, Element>>(kind, kernels[optimizer]);
}

static kernel kernel_for(const tote_backward_job &job, const tote_table &table) {
  const row_class kind = class_of(job, table);
  if (job.sink == TOTE_SINK_NORMS)
    return kernel_for<tote_norm_sink>(kind, reduce<ALIGNED_ROWS, tote_norm_sink, 3>);
  if (job.sink != TOTE_SINK_UPDATE)
    return kernel_for<tote_gradient_sink>(kind, reduce<ALIGNED_ROWS, tote_gradient_sink, 3>);
  return table.type == TOTE_FP32 ? update_kernel_for<float>(job.lookup.plan.optimizer, kind)
                                 : update_kernel_for<uint16_t>(job.lookup.plan.optimizer, kind);
}

tote_status tote_gpu_reduce(tote_context *context, const tote_pass &pass) {
  const tote_plan &plan = *pass.job.lookup.host_plan;
  kernel launched[2 * ROW_CLASSES], *end = launched;
  for (int64_t t = 0; t < plan.table_count; t++) {
    if (plan.tables[t].absent) continue;
    const kernel needed = kernel_for(pass.job, plan.tables[t]);
    if (std::find(launched, end, needed) != end) continue;
    *end++ = needed;
    TOTE_TRY(tote_launch(context, needed, tote_blocks(pass.chunks, TOTE_WARP), pass));
  }
  return TOTE_OK;
}
