/* This file has the launch of a backward pass that writes: it sums each run of equal keys, and
 * gives the sum to a sink. See the top of backward.cu.
 *
 * A warp goes through its chunk table by table, and through a table's keys in windows of up to
 * 32. */
#include <algorithm>

#include "gpu/sinks.h"
#include "gpu/sums.h"
#include "variants.h"

/* Each table goes to the kernel that suits its rows, so that an odd one does not slow the rest. */
enum row_class {
  ALIGNED_ROWS,
  UNALIGNED_ROWS,
  /* The rest are wider than TOTE_REGISTER_WIDTH. */
  SLICED_ROWS,   /* aligned, and updated that many columns at a time */
  WIDE_ROWS,     /* aligned, and held whole in TOTE_WIDE_VEC_SLOTS vectors a lane */
  BUFFERED_ROWS, /* summed into scratch memory, and handed to the sink from there */
  ROW_CLASSES
};

/* Returns whether a job updates each column of a row without regard to the others. */
TOTE_INLINE bool updates_by_column(const tote_backward_job &job) {
  const tote_optimizer optimizer = job.lookup.plan.optimizer;
  return job.step.max_norm == 0.0f &&
         (optimizer == TOTE_SGD || optimizer == TOTE_MOMENTUM_SGD || optimizer == TOTE_ADAGRAD ||
          optimizer == TOTE_ADAM || optimizer == TOTE_AMSGRAD);
}

/* Returns the class of kernel that a table's rows need. The general update has no kernels for
 * aligned rows. */
TOTE_INLINE row_class class_of(const tote_backward_job &job, const tote_table &table) {
  const tote_optimizer optimizer = job.lookup.plan.optimizer;
  const bool updates = job.sink == TOTE_SINK_UPDATE;
  const bool aligned = tote_has_aligned_targets(job, table) &&
                       !(updates && tote_needs_general_update(optimizer, table.type));
  if (table.width <= TOTE_REGISTER_WIDTH) return aligned ? ALIGNED_ROWS : UNALIGNED_ROWS;
  if (!updates || !aligned) return BUFFERED_ROWS;
  if (updates_by_column(job)) return SLICED_ROWS;
  return optimizer == TOTE_ROWWISE_ADAGRAD && table.width <= TOTE_MAX_WIDE ? WIDE_ROWS
                                                                           : BUFFERED_ROWS;
}

/* A warp's shared memory: the terms of a window's keys, and the target of each run that starts
 * among them. */
struct staged_keys {
  tote_terms terms;
  tote_target targets[TOTE_WARP];
  uint8_t starts[TOTE_WARP + 1]; /* of each run among the terms, and the end of the last */
};

/* A window holds either some whole runs of one table, or one long run: a run that goes on past the
 * window's 32 keys or past the chunk. `first` is the index of its first key. */
struct window {
  int first, runs;
  bool is_long;
};

/* A lane has registers for this many vectors in flight. */
enum { FEW_VECTORS = 4, MANY_VECTORS = 8 };

/* Returns how many rows of the gradient a subwarp loads at once, if a lane has registers for this
 * many vectors of them, and holds `slots` vectors of each. */
static constexpr __host__ __device__ int rows_in_flight(int vectors, int slots) {
  return slots < vectors ? vectors / slots : 1;
}

/* Returns the first chunk from `chunk` on that the run `key` does not reach. */
TOTE_DEVICE int end_of_carries(const tote_backward_pass &pass, int64_t key, int chunk) {
  const auto is_past = [&](int c) { return tote_key_at(pass, tote_chunk_start(pass, c)) != key; };
  const int near = tote_leading_lanes(!is_past(chunk + tote_warp_lane()));
  return near < TOTE_WARP ? chunk + near : tote_warp_search(chunk + near, pass.chunks, is_past);
}

/* Adds the carries of the run `key`, from `chunk` to the run's end. At each step it takes the
 * highest carry of the tree that starts there and belongs wholly to the run. The whole warp calls
 * it. */
template <int SLOTS>
TOTE_DEVICE void add_carries(const tote_backward_pass &pass, int64_t key, int chunk,
                             tote_row_sum<SLOTS> &sum) {
  constexpr int IN_FLIGHT = rows_in_flight(FEW_VECTORS, SLOTS);
  const int end = end_of_carries(pass, key, chunk);
  TOTE_ROLLED while (chunk < end) {
    vf loaded[IN_FLIGHT][SLOTS];
    TOTE_UNROLL for (int u = 0; u < IN_FLIGHT; u++) {
      /* Past the run's end, this loads no column, and so adds zeros. */
      const bool is_past = chunk >= end;
      /* 2^bits is the largest power of two that divides `chunk` and fits before `end`. */
      const int bits = is_past ? 0 : __ffs(chunk | 1 << (31 - __clz(end - chunk))) - 1;
      const int level = bits / TOTE_FAN_IN_BITS;
      const float *carry = tote_carry(pass, level, chunk >> level * TOTE_FAN_IN_BITS);
      TOTE_UNROLL for (int i = 0; i < SLOTS; i++) {
        tote_vec_slot vec_slot = sum.vec_slot(i, true);
        if (is_past) vec_slot.count = 0;
        loaded[u][i] = tote_load_floats(carry, vec_slot);
      }
      if (!is_past) chunk += 1 << level * TOTE_FAN_IN_BITS;
    }
    TOTE_UNROLL for (int u = 0; u < IN_FLIGHT; u++) {
      TOTE_UNROLL for (int i = 0; i < SLOTS; i++) sum.vec_slots[i] =
          sum.vec_slots[i] + loaded[u][i];
    }
  }
}

/* Sums some columns of a window's long run: its terms in this chunk, and then its carries. The
 * whole warp calls it. Nothing else is loaded meanwhile, so it has more registers for terms than a
 * short run has. */
template <int SLOTS>
TOTE_DEVICE void sum_long_run(const tote_backward_pass &pass, window w, staged_keys &staged,
                              tote_subwarps subwarps, tote_row_sum<SLOTS> &sum) {
  const int64_t key = tote_key_at(pass, w.first);
  const int chunk = w.first >> pass.chunk_bits;
  tote_add_long_run<rows_in_flight(MANY_VECTORS, SLOTS)>(pass, staged.terms, subwarps, key, w.first,
                                                         tote_chunk_end(pass, chunk), sum);
  add_carries(pass, key, chunk + 1, sum);
}

/* Sums some columns of a run that lies within the window. One subwarp calls it. */
template <int SLOTS>
TOTE_DEVICE void sum_short_run(const tote_backward_pass &pass, const staged_keys &staged, int run,
                               tote_row_sum<SLOTS> &sum) {
  tote_add_terms<rows_in_flight(FEW_VECTORS, SLOTS)>(pass, staged.terms, staged.starts[run],
                                                     staged.starts[run + 1], 1, sum);
}

/* Sums a window's runs and writes them, with a subwarp for each run. The subwarps stay converged,
 * so those that have no run go through the same calls idle. Only sliced rows have a `first_column`
 * other than 0. */
template <row_class CLASS, typename Sink>
TOTE_DEVICE void reduce_runs(const tote_backward_pass &pass, const Sink &sink, int first_column,
                             int width, window w, staged_keys &staged) {
  constexpr int SLOTS = CLASS == WIDE_ROWS ? int{TOTE_WIDE_VEC_SLOTS} : int{TOTE_VEC_SLOTS};
  const tote_subwarps subwarps = tote_subwarps_for(width - first_column, SLOTS * TOTE_VECTOR);
  tote_row_sum<SLOTS> sum = {first_column, width, subwarps.lanes, {}};
  if (w.is_long) sum_long_run(pass, w, staged, subwarps, sum);
  TOTE_ROLLED for (int first = 0; first < w.runs; first += subwarps.count) {
    const int run = first + subwarps.own;
    const bool idle = run >= w.runs;
    const tote_target &target = staged.targets[idle ? 0 : run];
    constexpr bool WHOLE = CLASS != UNALIGNED_ROWS, CONVERGED = true, STREAMS = true;
    const tote_row_fragment fragment = {width,     SLOTS, subwarps.lanes, WHOLE,
                                        CONVERGED, idle,  STREAMS,        first_column};
    const auto preloaded = sink.preload(target.in_global_memory(), fragment);
    if (!w.is_long && !idle) sum_short_run(pass, staged, run, sum);
    sink.write(target.in_global_memory(), fragment, preloaded, sum.vec_slots);
    sum = {first_column, width, subwarps.lanes, {}};
  }
}

/* Does the same for rows whose sums go through memory. The whole warp takes one run at a time,
 * TOTE_REGISTER_WIDTH columns at a time, and keeps the sum in its chunk's row of buffered_sums. */
template <typename Sink>
TOTE_DEVICE void reduce_buffered_runs(const tote_backward_pass &pass, const Sink &sink,
                                      const tote_table &table, window w, staged_keys &staged) {
  const int lane_vectors = pass.row_stride / (TOTE_WARP * TOTE_VECTOR);
  vf *sums = pass.buffered_sums +
             ((w.first >> pass.chunk_bits) * int64_t{TOTE_WARP} + tote_warp_lane()) * lane_vectors;
  const tote_row_fragment fragment = {table.width, tote_vec_slot_count(table.width, TOTE_WARP),
                                      TOTE_WARP,   tote_has_aligned_targets(pass.job, table),
                                      true,        false};
  TOTE_ROLLED for (int run = 0; run < w.runs; run++) {
    sink.prefetch(staged.targets[run], fragment);
    TOTE_ROLLED for (int first = 0; first < fragment.vec_slots; first += TOTE_VEC_SLOTS) {
      tote_row_sum<TOTE_VEC_SLOTS> sum = {
          first * TOTE_WARP * TOTE_VECTOR, fragment.width, TOTE_WARP, {}};
      if (w.is_long)
        sum_long_run(pass, w, staged, {TOTE_WARP, 1, 0}, sum);
      else
        sum_short_run(pass, staged, run, sum);
      TOTE_UNROLL for (int i = 0; i < TOTE_VEC_SLOTS; i++) sums[first + i] = sum.vec_slots[i];
    }
    sink.write_unloaded(staged.targets[run], fragment, sums);
  }
}

/* Returns the first index in [at, end) whose key is `limit` or more, or `end`. */
TOTE_DEVICE int skip_keys_below(const tote_backward_pass &pass, int64_t limit, int at, int end) {
  return tote_warp_search(at, end,
                          [&](int index) { return tote_pair_key(pass.pairs, index) >= limit; });
}

/* Sums and writes the runs of table `number` that start in [at, end), unless the table is another
 * launch's. Returns the index at which that table's keys end, or `end`. */
template <row_class CLASS, typename Sink>
TOTE_DEVICE int reduce_table(const tote_backward_pass &pass, int number, int at, int end) {
  const tote_table &table = pass.job.lookup.plan.tables[number];
  const int table_end = skip_keys_below(pass, table.first_row + table.rows, at, end);
  if (class_of(pass.job, table) != CLASS || !Sink::accepts(pass.job, table)) return table_end;
  auto &staged = tote_warp_shared<staged_keys>();
  tote_sync_subwarp(TOTE_WARP); /* All lanes have finished with the last table. */
  const Sink sink(pass, number);
  const int lane = tote_warp_lane();
  while (at < table_end) {
    /* Each lane looks at one key, and `tails` marks the keys that end a run. The window stops after
     * the last of those. If there is none, the window is one long run. */
    const int index = at + lane;
    const int64_t key = tote_key_at(pass, index);
    const uint32_t tails =
        tote_ballot(index < table_end && key != tote_key_at(pass, index + 1), TOTE_WARP);
    const window w = {at, tails ? static_cast<int>(__popc(tails)) : 1, !tails};
    const int run = __popc(tails & ((1u << lane) - 1));
    tote_sync_subwarp(TOTE_WARP); /* All lanes have finished reading the last window. */
    if (tails >> lane) staged.terms[lane] = tote_term_at(pass, index);
    if (tails >> lane & 1) staged.starts[run + 1] = static_cast<uint8_t>(lane + 1);
    if (lane == 0) staged.starts[0] = 0;
    if (run < w.runs && (tails << 1 | 1) >> lane & 1)
      staged.targets[run] = sink.locate(table, key - table.first_row, index);
    tote_sync_subwarp(TOTE_WARP);
    if constexpr (CLASS == BUFFERED_ROWS) {
      reduce_buffered_runs(pass, sink, table, w, staged);
    } else if constexpr (CLASS == SLICED_ROWS) {
      TOTE_ROLLED for (int column = 0; column < table.width; column += TOTE_REGISTER_WIDTH) {
        reduce_runs<CLASS>(pass, sink, column, table.width, w, staged);
      }
    } else {
      reduce_runs<CLASS>(pass, sink, 0, table.width, w, staged);
    }
    at = w.is_long ? skip_keys_below(pass, tote_key_at(pass, at) + 1, at, table_end)
                   : at + staged.starts[w.runs];
  }
  return table_end;
}

/* Sums the gradient of each distinct row and gives it to Sink, for the tables of one row class that
 * Sink accepts. Warp w of the grid takes the runs that start in chunk w. For each window, a lane
 * stages one key in the warp's shared memory (staged_keys); then a subwarp takes a run, and a lane
 * 8 of its columns, or 32 of a wide row's. BLOCKS is how many blocks must fit on a multiprocessor.
 */
template <row_class CLASS, typename Sink, int BLOCKS>
TOTE_KERNEL_OF(BLOCKS)
reduce(TOTE_ARGUMENT(tote_backward_pass) pass) {
  const tote_plan &plan = pass.job.lookup.plan;
  const int chunk = static_cast<int>(tote_subwarp_index(TOTE_WARP));
  if (chunk >= pass.chunks || !pass.step_status->proceed) return;
  const int end = tote_chunk_end(pass, chunk);
  int at = static_cast<int>(tote_chunk_start(pass, chunk));
  if (const int64_t before = tote_key_at(pass, at - 1); before == tote_key_at(pass, at))
    at = skip_keys_below(pass, before + 1, at, end); /* Those keys are in the chunk's carry. */
  while (at < end && tote_key_at(pass, at) < plan.total_rows)
    at = reduce_table<CLASS, Sink>(pass, tote_table_of_key(plan, tote_key_at(pass, at)), at, end);
}

using reduce_kernel = void (*)(tote_backward_pass);

/* Returns Sink's kernel for a row class. The caller supplies the one for aligned rows, which is the
 * only one worth specializing further. */
template <typename Sink>
static reduce_kernel kernel_for(row_class kind, reduce_kernel for_aligned_rows) {
  if (kind == ALIGNED_ROWS) return for_aligned_rows;
  return kind == UNALIGNED_ROWS ? reduce<UNALIGNED_ROWS, Sink, 2> : reduce<BUFFERED_ROWS, Sink, 2>;
}

/* Returns how many blocks of an optimizer's kernel must fit on a multiprocessor. State for each
 * weight takes registers, so fewer blocks then fit. */
static constexpr int blocks_for(tote_optimizer optimizer) {
  return tote_has_per_weight_state(optimizer) ? 2 : 3;
}

/* Returns the kernel that updates rows of one class. Aligned rows have one for each optimizer, wide
 * rows have only one optimizer, and the other classes choose theirs at run time. */
template <typename Element>
static reduce_kernel update_kernel_for(tote_optimizer optimizer, row_class kind) {
  using any_optimizer = tote_optimizer_sink<TOTE_ANY_OPTIMIZER, Element>;
  using wide_adagrad = tote_optimizer_sink<TOTE_ROWWISE_ADAGRAD, Element, TOTE_WIDE_VEC_SLOTS>;
  if (kind == SLICED_ROWS) return reduce<SLICED_ROWS, any_optimizer, 2>;
  if (kind == WIDE_ROWS) return reduce<WIDE_ROWS, wide_adagrad, 1>;
  reduce_kernel kernels[TOTE_OPTIMIZER_COUNT] = {};
#define KERNEL(OPTIMIZER)                                                                          \
  kernels[OPTIMIZER] =                                                                             \
      reduce<ALIGNED_ROWS, tote_optimizer_sink<OPTIMIZER, Element>, blocks_for(OPTIMIZER)>;
  TOTE_EACH_SPECIALIZED_OPTIMIZER(KERNEL)
  return kernel_for<any_optimizer>(kind, kernels[optimizer]);
}

/* Returns the kernel that handles a table in this job. */
static reduce_kernel kernel_for(const tote_backward_job &job, const tote_table &table) {
  const row_class kind = class_of(job, table);
  if (job.sink == TOTE_SINK_NORMS)
    return kernel_for<tote_norm_sink>(kind, reduce<ALIGNED_ROWS, tote_norm_sink, 3>);
  if (job.sink != TOTE_SINK_UPDATE)
    return kernel_for<tote_gradient_sink>(kind, reduce<ALIGNED_ROWS, tote_gradient_sink, 3>);
  if (tote_needs_general_update(job.lookup.plan.optimizer, table.type))
    return kernel_for<tote_general_sink>(kind, nullptr);
  return table.type == TOTE_FP32 ? update_kernel_for<float>(job.lookup.plan.optimizer, kind)
                                 : update_kernel_for<uint16_t>(job.lookup.plan.optimizer, kind);
}

tote_status tote_gpu_reduce(tote_context *context, const tote_backward_pass &pass) {
  const tote_plan &plan = *pass.job.lookup.host_plan;
  reduce_kernel launched[3 * ROW_CLASSES], *end = launched;
  for (int64_t t = 0; t < plan.table_count; t++) {
    if (plan.tables[t].absent) continue;
    const reduce_kernel needed = kernel_for(pass.job, plan.tables[t]);
    if (std::find(launched, end, needed) != end) continue;
    *end++ = needed;
    TOTE_TRY(tote_launch(context, needed, tote_blocks(pass.chunks, TOTE_WARP), pass));
  }
  return TOTE_OK;
}
