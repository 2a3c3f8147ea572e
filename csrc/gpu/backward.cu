/* This file runs the backward pass, which sums the gradient of each distinct row and hands the sum
 * to a sink: an optimizer's update, a sparse gradient, a dense gradient, or the tables' norms.
 *
 * It is a sort followed by a segmented reduction. Each lookup gets a key, which is its row's number
 * among the rows of all tables. After the sort, the lookups of one row are a run of equal keys. The
 * sorted keys are split into equal chunks, one for each warp, so a hot row spreads over many warps.
 * A run belongs to the chunk where it starts. Each later chunk
 * that the run reaches sums its own share of the run beforehand, and that partial sum is the
 * chunk's carry. With chunks of 4 keys:
 *
 *     sorted keys   | 2 2 5 5 | 5 5 5 5 | 5 7 7 9 |
 *     carries       |   none  | 5 5 5 5 | 5       |
 *     runs owned    |  2, 5   |   none  |  7, 9   |
 *
 * tote_gpu_backward queues these launches in order, on the context's stream, and waits for none.
 * The arrays are fields of tote_backward_pass (backward.h), and lie in scratch memory.
 *
 *   1. Two optional kernels prepare the batch (tote_begin_batch). If features differ in batch
 *      size, `upload` copies to the device where each one's bags start. If they have padding ids or
 *      poolings of their own, `unpad` writes a masked copy of the ids, and the divisors of means.
 *   2. `make_batch_keys` reads the ids, offsets and per-id weights, and validates them. For each id
 *      it writes a key and a value to `pairs`. The value leads to the lookup's gradient, directly
 *      or through `gradient_refs`. If the source is a sparse gradient that earlier calls collected,
 *      `make_sparse_keys` does the same for its entries, in place of 1 and 2.
 *      For an update with a loss scale, either kernel also looks through the gradient and the
 *      per-id weights, and sets `overflow` in the context's device state if one is not finite.
 *   3. A stable radix sort orders `pairs` by key (sort.cu).
 *   4. For a sparse sink only, `mark_heads` flags the first key of each run, and a scan of the
 *      flags numbers the runs. A run's number gives its entry in the output.
 *   5. `sum_carries` (carries.cu) reads the sorted pairs and the gradient, and writes `carries`. It
 *      also adds every 16 carries of one run into one, level on level. Its last warp sets
 *      step_status->proceed, unless the call has a fault or the step is skipped, and advances the
 *      step count or the sparse gradient's count.
 *   6. `reduce` (reduce.cu) does nothing unless `proceed` is set. It sums each run's gradient in
 *      the chunk that owns the run, adds the run's carries, and gives the total to the sink
 *      (sinks.h). For an update, that reads and writes the row's weights and optimizer state, once,
 *      and marks the row as changed. There is a launch for each kernel variant that the tables
 *      need, which is usually one.
 *   7. For norms only, `sum_squares` and `write_norms` (norms.cu) add up the runs' squared norms,
 *      and write a norm for each table.
 *
 * A warp has 32 lanes here on AMD's GPUs too (warp.h). A kernel that finds a fault sets `cancelled`
 * in the context's device state, which is how launch 5 learns of it. If the embedding has a cache,
 * the whole pass first waits at that cache's fence (cache_fence.cu). Python's fused tables always
 * set a loss scale, so they always look for an overflow.
 *
 * No row is written before launch 6, so a call that fails leaves the tables as they were. There are
 * no floating-point atomics, and the order of the sums depends only on the data, so results are
 * reproducible. The gradient of the per-id weights is a separate call, in weights.cu. */
#include "gpu/backward.h"

#include "gpu/primitives.h"
#include "common/rows.h"

/* Writes one lookup's key and value. `row` counts through all tables, and is negative for a lookup
 * that is to be left out. Its gradient is `scale` times the row at `offset`, in elements. */
TOTE_DEVICE void set_entry(const tote_backward_pass &pass, int64_t index, int64_t row,
                           int64_t offset, float scale) {
  if (pass.gradient_refs)
    pass.gradient_refs[index] = {static_cast<uint32_t>(offset), static_cast<uint32_t>(offset >> 32),
                                 scale};
  tote_set_pair(pass.pairs, index, row < 0 ? pass.job.lookup.plan.total_rows : row,
                pass.gradient_refs ? index : offset);
}

/* Zeroes the arrival counters and the step's status for the later kernels, a thread for each. */
TOTE_DEVICE void clear_counters(const tote_backward_pass &pass) {
  TOTE_EACH_ITEM (i, tote_carries_below(pass, TOTE_CARRY_LEVELS) - pass.chunks, 1)
    pass.arrivals[i] = 0;
  if (tote_subwarp_index(1) == 0) *pass.step_status = {};
}

/* Returns whether the pass is to look for an infinity or a NaN before it writes. */
TOTE_INLINE bool looks_for_overflow(const tote_backward_job &job) {
  return job.sink == TOTE_SINK_UPDATE && tote_has_loss_scale(&job.step);
}

/* In the search for an overflow, a thread loads this many vectors at once, and takes at most this
 * many elements in all. */
enum { CHECKED_AT_ONCE = 4, CHECKED_BY_THREAD = 64 };

/* Returns whether this thread's share of `values` is all finite. Times 0, a value is 0 if it is
 * finite and NaN if not, so one test covers them all. */
TOTE_DEVICE bool is_share_finite(tote_view values) {
  const int64_t threads = tote_subwarp_count(1);
  const int64_t whole_vectors =
      tote_holds_vectors(values.data, values.type) ? values.count / TOTE_VECTOR : 0;
  vf zeros = vf_set(0.0f);
  const auto check_vectors = [&](const auto *vectors, auto decode) {
    TOTE_ROLLED for (int64_t first = tote_subwarp_index(1); first < whole_vectors;
                     first += CHECKED_AT_ONCE * threads) {
      std::decay_t<decltype(*vectors)> loaded[CHECKED_AT_ONCE] = {};
      TOTE_UNROLL for (int u = 0; u < CHECKED_AT_ONCE; u++) {
        if (first + u * threads < whole_vectors) loaded[u] = vectors[first + u * threads];
      }
      TOTE_UNROLL for (const auto &x : loaded) zeros = vf_fma(decode(x), vf_set(0.0f), zeros);
    }
  };
  if (values.type == TOTE_FP32)
    check_vectors(static_cast<const vf *>(values.data), [](vf x) { return x; });
  else
    check_vectors(static_cast<const tote_packed<uint16_t> *>(values.data),
                  [&](auto x) { return tote_widen(values.type, tote_bit_cast<vh>(x)); });
  TOTE_ROLLED for (int64_t i = whole_vectors * TOTE_VECTOR + tote_subwarp_index(1);
                   i < values.count; i += threads) {
    zeros = vf_fma(tote_load(values.type, tote_float_at(values, i), {0, 1, false}), vf_set(0.0f),
                   zeros);
  }
  return tote_is_finite(zeros.at[0] + zeros.at[1] + zeros.at[2] + zeros.at[3]);
}

/* Looks for an infinity or a NaN in the gradient and in the per-id weights, if the pass is to. The
 * whole grid calls it. This waits on memory and the making of keys on arithmetic, so the two
 * overlap well in one kernel. */
TOTE_DEVICE void find_overflow(const tote_backward_pass &pass) {
  if (!looks_for_overflow(pass.job)) return;
  if (!is_share_finite(tote_incoming_gradient(&pass.job)) ||
      !is_share_finite(tote_id_weights(&pass.job.lookup.bags)))
    pass.reporter.state->overflow = 1;
}

/* Validates a batch, and writes a key and a value for each id. A warp takes a tile of the ids, and
 * a lane takes one id; shared memory holds only tote_finish_batch's flag. Ids with no row, and
 * those of frozen tables, get the key total_rows, which sorts last and is never summed. The grid
 * then looks for an overflow. */
TOTE_KERNEL_OF(4) make_batch_keys(TOTE_ARGUMENT(tote_backward_pass) pass) {
  const tote_lookup &lookup = pass.job.lookup;
  const tote_bags &bags = lookup.bags;
  tote_each_position(bags, [&](tote_position position) {
    const auto [active, index, bag] = position;
    if (!active) return;
    if (bag < 0) return set_entry(pass, index, -1, 0, 0.0f);
    const int64_t id = tote_int_at(bags.ids, index);
    const tote_slice slice = tote_slice_holding(lookup, bag);
    const tote_table &table = lookup.plan.tables[slice.table];
    const int64_t row = tote_checked_row(lookup, pass.reporter, table, index, id);
    float scale = bags.weights ? bags.weights[index] : 1.0f;
    if (lookup.plan.pooling == TOTE_POOL_MEAN)
      scale *= tote_bag_factor(TOTE_POOL_MEAN, &bags, bag,
                               tote_bag_start(bags, bag + 1) - tote_bag_start(bags, bag));
    const bool pools = lookup.plan.pooling != TOTE_POOL_NONE;
    const bool left_out = row < 0 || tote_is_frozen(&lookup.plan, &pass.job.step, slice.table);
    set_entry(pass, index, left_out ? -1 : table.first_row + row,
              pools ? tote_bag_output(&slice, bag) : index * lookup.plan.max_width, scale);
  });
  find_overflow(pass);
  clear_counters(pass);
  tote_finish_batch(lookup, pass.reporter);
}

/* Validates a sparse gradient, and writes a key and a value for each entry, a thread for each. Only
 * the device knows the count, so this covers the whole capacity and leaves the unused entries
 * out. */
TOTE_KERNEL make_sparse_keys(TOTE_ARGUMENT(tote_backward_pass) pass) {
  const tote_plan &plan = pass.job.lookup.plan;
  const tote_sparse_grad &sparse = pass.job.from;
  const bool has_bad_count = tote_faulted(pass.reporter, tote_sparse_count_fault(&sparse, 0));
  const int64_t count = has_bad_count ? 0 : *sparse.count;
  TOTE_EACH_ITEM (i, pass.pairs.count, 1) {
    const bool valid =
        i < count && !tote_faulted(pass.reporter, tote_sparse_row_fault(&plan, &sparse, i));
    const int64_t row = valid ? sparse.rows[i] : -1;
    const bool left_out =
        row < 0 || tote_is_frozen(&plan, &pass.job.step, tote_table_of_row(&plan, row));
    set_entry(pass, i, left_out ? -1 : row, i * plan.max_width, 1.0f);
  }
  if (!has_bad_count) find_overflow(pass);
  clear_counters(pass);
}

/* Sets tote_heads to 1 for each sorted key that starts a run, and to 0 for the others. A thread
 * takes a key. It counts in 32 bits, which the sort allows, because CUDA 12.1 never finishes
 * compiling this loop in 64. */
TOTE_KERNEL mark_heads(TOTE_ARGUMENT(tote_backward_pass) pass) {
  const uint32_t stride = gridDim.x * TOTE_BLOCK;
  for (uint32_t i = blockIdx.x * TOTE_BLOCK + threadIdx.x; i < pass.pairs.count; i += stride) {
    const int64_t key = tote_key_at(pass, i), before = tote_key_at(pass, int64_t{i} - 1);
    tote_heads(pass)[i] = key < pass.job.lookup.plan.total_rows && key != before;
  }
}

/* Queues the scan of tote_heads into tote_ranks, with scratch memory from the pipeline. */
static tote_status number_runs(tote_pipeline *pipeline, const tote_pairs &pairs) {
  if (!pairs.count) return TOTE_OK;
  tote_scan_job scan = {};
  scan.name = TOTE_NO_NAME;
  scan.from = {pairs.keys[1], pairs.count, TOTE_INT32};
  scan.to = {pairs.values[1], pairs.count, TOTE_INT32};
  scan.rows = scan.lead = 1;
  scan.length = pairs.count - 1;
  return tote_gpu_running_sums(pipeline, &scan);
}

/* Returns whether every row of the gradient can be loaded in whole vectors. */
static bool has_aligned_gradient(const tote_backward_pass &pass) {
  const tote_plan &plan = *pass.job.lookup.host_plan;
  bool aligned = tote_holds_vectors(pass.gradient.data, pass.gradient.type);
  for (int64_t t = 0; t < plan.table_count; t++) aligned &= plan.tables[t].width % TOTE_VECTOR == 0;
  return aligned;
}

/* Chooses the length of a chunk. Chunks set the order of the sums, so they depend on the call's
 * sizes alone, and not on the GPU. They have 32 keys, or 64 once there are plenty for all
 * warps; with more, the warps that run together span so many tables that their gradient leaves the
 * L2 cache. They grow further if their carries would take too much memory: a step may use 48 bytes
 * for each lookup, plus the size of the gradient. */
static void choose_chunks(tote_backward_pass *pass) {
  enum { MIN_BITS = 5, USUAL_BITS = 6, ENOUGH_CHUNKS = 1 << 15 };
  const int64_t width = pass->job.lookup.plan.max_width, count = pass->pairs.count;
  const bool wide = width > TOTE_REGISTER_WIDTH;
  pass->row_stride =
      static_cast<int>(tote_round_up(width, wide ? TOTE_REGISTER_WIDTH : TOTE_VECTOR));
  const int64_t chunk_bytes = (wide ? 9 : 5) * int64_t{pass->row_stride};
  const int64_t spare_bytes =
      (tote_key_size(pass->pairs) == 8 ? 8 : 16) * count + 2 * pass->gradient.count;
  int bits = MIN_BITS;
  while (bits < USUAL_BITS && count >> bits > ENOUGH_CHUNKS) bits++;
  while ((count >> bits) * chunk_bytes > spare_bytes) bits++;
  pass->chunk_bits = bits;
  pass->chunks = static_cast<int>(tote_divide_up(count, INT64_C(1) << bits));
}

/* Allocates the pass's arrays from the arena. */
static void lay_out(tote_backward_pass *pass, tote_arena *arena) {
  const tote_lookup &lookup = pass->job.lookup;
  const bool scales = pass->job.source == TOTE_SOURCE_BATCH &&
                      (lookup.bags.weights || lookup.plan.pooling == TOTE_POOL_MEAN);
  const int64_t carries = tote_carries_below(*pass, TOTE_CARRY_LEVELS);
  tote_place_pairs(&pass->pairs, tote_arena_alloc, arena);
  if (scales || pass->gradient.count > UINT32_MAX)
    tote_arena_array(arena, &pass->gradient_refs, pass->pairs.count);
  tote_arena_array(arena, &pass->carries, carries * pass->row_stride);
  tote_arena_array(arena, &pass->arrivals, carries - pass->chunks);
  if (lookup.plan.max_width > TOTE_REGISTER_WIDTH)
    tote_arena_array(arena, &pass->buffered_sums,
                     int64_t{pass->chunks} * pass->row_stride / TOTE_VECTOR);
  if (pass->job.sink == TOTE_SINK_NORMS)
    tote_arena_array(arena, &pass->norm_partials,
                     lookup.plan.table_count * tote_norm_partials(*pass));
  tote_arena_array(arena, &pass->step_status, 1);
}

/* Sets aside what number_runs will take from `scan`, by running that on an idle copy. */
static void lay_out_scan(tote_pipeline *scan, const tote_pairs &pairs, tote_arena *arena) {
  scan->arena.used = arena->used;
  tote_pipeline measure = *scan;
  measure.idle = true;
  (void)number_runs(&measure, pairs);
  arena->used = measure.arena.used;
}

/* Fills in `*pass`, reserves its scratch memory and that of `*scan`, and queues the kernel that
 * makes its keys. */
static tote_status begin_pass(tote_context *context, const tote_backward_job &job,
                              tote_backward_pass *pass, tote_pipeline *scan) {
  const tote_plan &plan = job.lookup.plan;
  const int64_t count =
      job.source == TOTE_SOURCE_SPARSE ? job.from.capacity : job.lookup.bags.ids.count;
  pass->job = job;
  pass->reporter = tote_gpu_of(context)->reporter;
  pass->gradient = job.gradient;
  if (job.source == TOTE_SOURCE_SPARSE)
    pass->gradient = {job.from.values, count * plan.max_width, TOTE_FP32};
  pass->gradient_is_aligned = has_aligned_gradient(*pass);
  TOTE_TRY(tote_gpu_size_pairs(count, plan.total_rows, &pass->pairs));
  choose_chunks(pass);
  const auto arrays = [&](tote_arena *arena) {
    lay_out(pass, arena);
    if (job.sink == TOTE_SINK_SPARSE) lay_out_scan(scan, pass->pairs, arena);
  };
  const int64_t checked = looks_for_overflow(job) ? pass->gradient.count : 0;
  const int64_t least_blocks = tote_blocks(checked / CHECKED_BY_THREAD + 1);
  if (job.source == TOTE_SOURCE_BATCH) {
    TOTE_TRY(tote_begin_batch(context, &pass->job.lookup, arrays, true));
    return tote_launch(context, make_batch_keys,
                       tote_max(tote_position_blocks(job.lookup.bags), least_blocks), *pass);
  }
  TOTE_TRY(tote_lay_out(context, arrays));
  TOTE_TRY(tote_gpu_begin(context));
  return tote_launch(context, make_sparse_keys, tote_max(tote_blocks(count), least_blocks), *pass);
}

/* Queues the kernels that follow the making of the keys, up to the decision to write. */
static tote_status sort_and_decide(tote_context *context, tote_backward_pass *pass,
                                   tote_pipeline *scan) {
  TOTE_TRY(tote_gpu_sort(context, &pass->pairs));
  if (pass->job.sink == TOTE_SINK_SPARSE) {
    TOTE_TRY(tote_launch(context, mark_heads, tote_blocks(pass->pairs.count), *pass));
    TOTE_TRY(number_runs(scan, pass->pairs));
  }
  return tote_gpu_sum_carries(context, *pass);
}

tote_status tote_gpu_backward(tote_context *context, const tote_backward_job *job) {
  tote_backward_pass pass = {};
  tote_pipeline scan = {};
  scan.context = context;
  if (job->cleared_count)
    TOTE_TRY(tote_gpu_zero(context, job->dense, job->cleared_count * (int64_t)sizeof(float)));
  TOTE_TRY(begin_pass(context, *job, &pass, &scan));
  if (const tote_status status = sort_and_decide(context, &pass, &scan)) {
    /* The kernel that clears this was not queued, and the next step must not be skipped for it. */
    (void)tote_gpu_zero(context, &pass.reporter.state->overflow, sizeof(int32_t));
    return status;
  }
  TOTE_TRY(tote_gpu_reduce(context, pass));
  return job->sink == TOTE_SINK_NORMS ? tote_gpu_finish_norms(context, pass) : TOTE_OK;
}
