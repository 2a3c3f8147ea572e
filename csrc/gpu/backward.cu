/* The start of a backward pass: its scratch memory, its keys, and their order. */
#include "gpu/backward.h"

#include "common/rows.h"

/* `row` is numbered through all tables, and is negative for an entry that is to be left out. */
TOTE_DEVICE void set_entry(const tote_pass &pass, int64_t index, int64_t row, int64_t offset,
                           float scale) {
  if (pass.origins)
    pass.origins[index] = {static_cast<uint32_t>(offset), static_cast<uint32_t>(offset >> 32),
                           scale};
  tote_set_pair(pass.pairs, index, row < 0 ? pass.job.lookup.plan.total_rows : row,
                pass.origins ? index : offset);
}

/* Clears what the later kernels count in. */
TOTE_DEVICE void clear_counters(const tote_pass &pass) {
  TOTE_EACH_ITEM (i, tote_carries_below(pass, TOTE_LEVELS) - pass.chunks, 1) pass.arrivals[i] = 0;
  if (tote_subwarp_index(1) == 0) *pass.step_status = {};
}

/* Checks a batch, and makes a key for each id. A warp takes a tile of the ids. */
TOTE_KERNEL_OF(4) make_batch_keys(TOTE_ARGUMENT(tote_pass) pass) {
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
  clear_counters(pass);
  tote_finish_batch(lookup, pass.reporter);
}

/* Checks a list, and makes a key for each entry that it has room for, a thread for each. */
TOTE_KERNEL make_list_keys(TOTE_ARGUMENT(tote_pass) pass) {
  const tote_plan &plan = pass.job.lookup.plan;
  const tote_sparse_grad &list = pass.job.from;
  const int64_t count =
      tote_faulted(pass.reporter, tote_sparse_count_fault(&list, 0)) ? 0 : *list.count;
  TOTE_EACH_ITEM (i, pass.pairs.count, 1) {
    const bool named =
        i < count && !tote_faulted(pass.reporter, tote_sparse_row_fault(&plan, &list, i));
    const int64_t row = named ? list.rows[i] : -1;
    const bool left_out =
        row < 0 || tote_is_frozen(&plan, &pass.job.step, tote_table_of_row(&plan, row));
    set_entry(pass, i, left_out ? -1 : row, i * plan.max_width, 1.0f);
  }
  clear_counters(pass);
}

TOTE_DEVICE void note_overflow(const tote_pass &pass, tote_view values) {
  const bool whole =
      values.count % TOTE_VECTOR == 0 && tote_holds_vectors(values.data, values.type);
  TOTE_EACH_ITEM (i, tote_divide_up(values.count, TOTE_VECTOR), 1) {
    const int count = static_cast<int>(tote_min(TOTE_VECTOR, values.count - i * TOTE_VECTOR));
    const vf x =
        tote_load(values.type, tote_float_at(values, i * TOTE_VECTOR), {0, count, whole}) * 0.0f;
    if (!tote_is_finite(x.at[0] + x.at[1] + x.at[2] + x.at[3])) pass.step_status->overflow = 1;
  }
}

/* Looks for an infinity or a NaN in the gradient and the ids' weights, a thread for each vector. */
TOTE_KERNEL find_overflow(TOTE_ARGUMENT(tote_pass) pass) {
  if (tote_is_cancelled(pass.reporter, 1)) return;
  note_overflow(pass, tote_incoming(&pass.job));
  note_overflow(pass, tote_id_weights(&pass.job.lookup.bags));
}

/* Marks the sorted keys that start a run, a thread for each. It counts in 32 bits, which the sort
 * allows, because CUDA 12.1 never finishes compiling this loop in 64. */
TOTE_KERNEL mark_heads(TOTE_ARGUMENT(tote_pass) pass) {
  const uint32_t stride = gridDim.x * TOTE_BLOCK;
  for (uint32_t i = blockIdx.x * TOTE_BLOCK + threadIdx.x; i < pass.pairs.count; i += stride) {
    const int64_t key = tote_key_at(pass, i), before = tote_key_at(pass, int64_t{i} - 1);
    tote_heads(pass)[i] = key < pass.job.lookup.plan.total_rows && key != before;
  }
}

static bool has_aligned_gradient(const tote_pass &pass) {
  const tote_plan &plan = *pass.job.lookup.host_plan;
  bool aligned = tote_holds_vectors(pass.gradient.data, pass.gradient.type);
  for (int64_t t = 0; t < plan.table_count; t++) aligned &= plan.tables[t].width % TOTE_VECTOR == 0;
  return aligned;
}

/* Chunks set the order of the sums, so they depend on the call's sizes alone, and not on the card.
 * They are short while that gives more warps work, unless their rows would then take too much
 * memory: a step may have 48 bytes for each lookup, and a copy of the gradient. */
static void cut_into_chunks(tote_pass *pass) {
  enum { LEAST_BITS = 5, USUAL_BITS = 7, ENOUGH_CHUNKS = 1 << 15 };
  const int64_t width = pass->job.lookup.plan.max_width, count = pass->pairs.count;
  const bool wide = width > TOTE_REGISTER_WIDTH;
  pass->row_stride =
      static_cast<int>(tote_round_up(width, wide ? TOTE_REGISTER_WIDTH : TOTE_VECTOR));
  const int64_t chunk_bytes = (wide ? 9 : 5) * int64_t{pass->row_stride};
  const int64_t spare_bytes =
      (tote_key_size(pass->pairs) == 8 ? 8 : 16) * count + 2 * pass->gradient.count;
  int bits = LEAST_BITS;
  while (bits < USUAL_BITS && count >> bits > ENOUGH_CHUNKS) bits++;
  while ((count >> bits) * chunk_bytes > spare_bytes) bits++;
  pass->chunk_bits = bits;
  pass->chunks = static_cast<int>(tote_divide_up(count, INT64_C(1) << bits));
}

static void lay_out(tote_pass *pass, tote_arena *arena) {
  const tote_lookup &lookup = pass->job.lookup;
  const bool scales = pass->job.source == TOTE_SOURCE_BATCH &&
                      (lookup.bags.weights || lookup.plan.pooling == TOTE_POOL_MEAN);
  const int64_t carries = tote_carries_below(*pass, TOTE_LEVELS);
  tote_place_pairs(&pass->pairs, tote_arena_alloc, arena);
  if (scales || pass->gradient.count > UINT32_MAX)
    tote_arena_array(arena, &pass->origins, pass->pairs.count);
  tote_arena_array(arena, &pass->carries, carries * pass->row_stride);
  tote_arena_array(arena, &pass->arrivals, carries - pass->chunks);
  if (lookup.plan.max_width > TOTE_REGISTER_WIDTH)
    tote_arena_array(arena, &pass->wide_sums,
                     int64_t{pass->chunks} * pass->row_stride / TOTE_VECTOR);
  if (pass->job.sink == TOTE_SINK_NORMS)
    tote_arena_array(arena, &pass->norm_parts, lookup.plan.table_count * tote_norm_parts(*pass));
  tote_arena_array(arena, &pass->step_status, 1);
}

/* Sets the pass up, and queues the kernel that makes its keys. */
static tote_status begin_pass(tote_context *context, const tote_backward_job &job,
                              tote_pass *pass) {
  const tote_plan &plan = job.lookup.plan;
  const int64_t count =
      job.source == TOTE_SOURCE_SPARSE ? job.from.capacity : job.lookup.bags.ids.count;
  pass->job = job;
  pass->reporter = tote_gpu_of(context)->reporter;
  pass->gradient = job.gradient;
  if (job.source == TOTE_SOURCE_SPARSE)
    pass->gradient = {job.from.values, count * plan.max_width, TOTE_FP32};
  pass->gradient_is_aligned = has_aligned_gradient(*pass);
  TOTE_TRY(tote_gpu_size_pairs(context, count, plan.total_rows, &pass->pairs));
  if (job.sink == TOTE_SINK_SPARSE) TOTE_TRY(tote_gpu_size_for_scan(context, &pass->pairs));
  cut_into_chunks(pass);
  const auto arrays = [&](tote_arena *arena) { lay_out(pass, arena); };
  if (job.source == TOTE_SOURCE_BATCH) {
    TOTE_TRY(tote_begin_batch(context, &pass->job.lookup, arrays, true));
    return tote_launch(context, make_batch_keys, tote_position_blocks(job.lookup.bags), *pass);
  }
  TOTE_TRY(tote_lay_out(context, arrays));
  TOTE_TRY(tote_gpu_begin(context));
  return tote_launch(context, make_list_keys, tote_blocks(tote_max(count, 1)), *pass);
}

tote_status tote_gpu_backward(tote_context *context, const tote_backward_job *job) {
  tote_pass pass = {};
  TOTE_TRY(begin_pass(context, *job, &pass));
  TOTE_TRY(tote_gpu_sort(context, &pass.pairs));
  if (job->sink == TOTE_SINK_SPARSE) {
    TOTE_TRY(tote_launch(context, mark_heads, tote_blocks(pass.pairs.count), pass));
    TOTE_TRY(tote_gpu_scan(context, pass.pairs));
  }
  if (job->sink == TOTE_SINK_UPDATE && tote_has_loss_scale(&job->step))
    TOTE_TRY(tote_launch(context, find_overflow,
                         tote_blocks(tote_divide_up(pass.gradient.count, TOTE_VECTOR)), pass));
  TOTE_TRY(tote_gpu_sum_carries(context, pass));
  TOTE_TRY(tote_gpu_reduce(context, pass));
  return job->sink == TOTE_SINK_NORMS ? tote_gpu_finish_norms(context, pass) : TOTE_OK;
}
