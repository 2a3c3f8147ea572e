/* The backward pass up to its first write: keys, their order, and whether to go on. */
#include "gpu/backward.h"

#include "rules/rows.h"

/* Each of these two gives an entry's row among all tables, or -1. */

TOTE_DEVICE int64_t read_lookup(const tote_pass &pass, int64_t position, tote_source *source) {
  const tote_lookup &lookup = pass.job.lookup;
  const tote_bags &bags = lookup.bags;
  if (position < tote_offset(&bags, 0)) return -1;
  const int64_t bag = tote_bag_of_position(&bags, 0, bags.count, position);
  const tote_slice slice = tote_slice_holding(lookup, bag);
  const tote_table &table = lookup.plan.tables[slice.table];
  const int64_t length = tote_offset(&bags, bag + 1) - tote_offset(&bags, bag);
  const float scale =
      tote_bag_factor(lookup.plan.pooling, &bags, bag, length) * tote_sink_scale(&pass.job);
  *source = {
      lookup.plan.pooling == TOTE_POOL_NONE ? position * table.width : tote_bag_output(&slice, bag),
      bags.weights ? bags.weights[position] * scale : scale, static_cast<int32_t>(slice.table)};
  const int64_t row = tote_read_id(lookup, pass.reporter, position, table.rows, true);
  return row < 0 ? -1 : table.first_row + row;
}

TOTE_DEVICE int64_t read_entry(const tote_pass &pass, int64_t entry, tote_source *source) {
  const tote_plan &plan = pass.job.lookup.plan;
  const tote_list &list = pass.job.from;
  if (entry >= *list.count || tote_faulted(pass.reporter, tote_list_row_fault(&plan, &list, entry)))
    return -1;
  const int64_t row = list.rows[entry];
  *source = {entry * plan.max_width, tote_sink_scale(&pass.job),
             static_cast<int32_t>(tote_table_of_row(&plan, row))};
  return row;
}

TOTE_KERNEL check_list(TOTE_ARGUMENT(tote_pass) pass) {
  TOTE_EACH_ITEM (i, 1, 1) tote_faulted(pass.reporter, tote_list_count_fault(&pass.job.from, 0));
}

TOTE_KERNEL make_keys(TOTE_ARGUMENT(tote_pass) pass) {
  const bool cancelled = tote_is_cancelled(pass.reporter, 1);
  TOTE_EACH_ITEM (i, pass.count, 1) {
    tote_source source = {};
    int64_t key = -1;
    if (!cancelled)
      key = pass.job.from.count ? read_entry(pass, i, &source) : read_lookup(pass, i, &source);
    if (key < 0 || tote_is_frozen(&pass.job.step, source.table))
      key = pass.job.lookup.plan.total_rows;
    if (pass.long_keys)
      static_cast<int64_t *>(pass.keys)[i] = key;
    else
      static_cast<uint32_t *>(pass.keys)[i] = static_cast<uint32_t>(key);
    pass.order[i] = static_cast<uint32_t>(i);
    pass.sources[i] = source;
  }
}

TOTE_KERNEL find_overflow(TOTE_ARGUMENT(tote_pass) pass) {
  if (tote_is_cancelled(pass.reporter, 1)) return;
  const tote_view values = tote_incoming(&pass.job);
  const bool whole =
      values.count % TOTE_VECTOR == 0 && tote_holds_vectors(values.data, values.type);
  TOTE_EACH_ITEM (i, tote_divide_up(values.count, TOTE_VECTOR), 1) {
    const int count = static_cast<int>(tote_min(TOTE_VECTOR, values.count - i * TOTE_VECTOR));
    const vf x =
        tote_load(values.type, tote_float_at(values, i * TOTE_VECTOR), {0, count, whole}) * 0.0f;
    if (!tote_is_finite(x.at[0] + x.at[1] + x.at[2] + x.at[3])) pass.verdict->overflow = 1;
  }
}

/* Counts in 32 bits, which the sort allows: CUDA 12.1 never finishes compiling this loop in 64. */
TOTE_KERNEL mark_heads(TOTE_ARGUMENT(tote_pass) pass) {
  const uint32_t stride = gridDim.x * TOTE_BLOCK;
  for (uint32_t i = blockIdx.x * TOTE_BLOCK + threadIdx.x; i < pass.count; i += stride) {
    const int64_t key = tote_key_at(pass, i), before = tote_key_at(pass, int64_t{i} - 1);
    pass.heads[i] = key < pass.job.lookup.plan.total_rows && key != before;
  }
}

/* Takes the step or the room in the list. False if the pass is to write nothing. */
TOTE_DEVICE bool commit(const tote_pass &pass, tote_progress *progress) {
  const tote_backward_job &job = pass.job;
  if (job.sink == TOTE_SINK_UPDATE) {
    const bool skipped = tote_is_told_to_skip(&job.step) || pass.verdict->overflow;
    *progress = tote_take_step(&job.step, job.lookup.storage.updates, skipped);
    return !skipped;
  }
  if (job.sink == TOTE_SINK_LIST) {
    const int64_t more = pass.count ? pass.ranks[pass.count - 1] + pass.heads[pass.count - 1] : 0;
    if (tote_faulted(pass.reporter, tote_list_count_fault(&job.to, more))) return false;
    pass.verdict->first_entry = *job.to.count;
    *job.to.count += more;
  }
  return true;
}

/* One block. */
TOTE_KERNEL decide(TOTE_ARGUMENT(tote_pass) pass) {
  __shared__ tote_progress progress;
  const int64_t tables = pass.job.lookup.plan.table_count;
  TOTE_EACH_ITEM (t, tables, 1) tote_faulted(pass.reporter, tote_step_fault(&pass.job.step, t));
  __syncthreads();
  if (threadIdx.x == 0) {
    progress = {};
    tote_report_bad_id(pass.job.lookup, pass.reporter);
    /* Read as it was written: a plain load could come from a stale cache line. */
    pass.verdict->proceed =
        atomicOr(&pass.reporter.state->cancelled, 0) == 0 && commit(pass, &progress);
  }
  __syncthreads();
  TOTE_EACH_ITEM (t, tables, 1) pass.updates[t] = tote_update_of(&pass.job.step, progress, t);
}

/* The host's side of a pass. */
struct queuing {
  tote_pass pass;
  tote_pairs pairs;
  tote_slice_start *starts;
  void *workspace; /* of the sort, and then of the scan */
  int64_t workspace_bytes;
};

template <typename T> static void carve(tote_carver *carver, T **array, int64_t count) {
  *array = static_cast<T *>(tote_carve(carver, count, sizeof(T)));
}

static int64_t lay_out(queuing *q, void *base) {
  tote_pass &pass = q->pass;
  tote_carver carver = {static_cast<char *>(base), 0};
  q->starts = tote_carve_starts(&carver, pass.job.lookup);
  for (int half = 0; half < 2; half++) {
    q->pairs.keys[half] = tote_carve(&carver, pass.count, pass.long_keys ? 8 : 4);
    carve(&carver, &q->pairs.values[half], pass.count);
  }
  carve(&carver, &pass.sources, pass.count);
  const int64_t row = static_cast<int64_t>(pass.lanes) * pass.pieces;
  for (int level = 0; level < TOTE_LEVELS; level++)
    carve(&carver, &pass.carries[level], (pass.chunks >> level * TOTE_FAN_BITS) * row);
  carve(&carver, &pass.spill, pass.spill_groups * row);
  carve(&carver, &pass.updates, pass.job.lookup.plan.table_count);
  carve(&carver, &pass.verdict, 1);
  q->workspace = tote_carve(&carver, q->workspace_bytes, 1);
  return carver.used;
}

static tote_status prepare(tote_context *context, const tote_backward_job &job, queuing *q) {
  tote_pass &pass = q->pass;
  pass.job = job;
  pass.reporter = tote_gpu_of(context)->reporter;
  pass.count = job.from.count ? job.from.capacity : job.lookup.bags.ids.count;
  pass.gradient = job.gradient;
  if (job.from.count)
    pass.gradient = {job.from.values, pass.count * job.lookup.plan.max_width, TOTE_FP32};
  tote_gpu_shape_pass(&pass);
  q->pairs.count = pass.count;
  q->pairs.bits = static_cast<int>(tote_max(tote_bit_count(job.lookup.plan.total_rows), 1));
  pass.long_keys = q->pairs.bits > 32;
  if (pass.count) {
    int64_t scan_bytes = 0;
    TOTE_TRY(tote_gpu_sort_bytes(context, &q->pairs, &q->workspace_bytes));
    if (job.sink == TOTE_SINK_LIST) TOTE_TRY(tote_gpu_scan_bytes(context, pass.count, &scan_bytes));
    q->workspace_bytes = tote_max(q->workspace_bytes, scan_bytes);
  }
  TOTE_TRY(tote_core->reserve(context, lay_out(q, nullptr)));
  lay_out(q, context->scratch.data);
  return TOTE_OK;
}

static tote_status sort_keys(tote_context *context, queuing *q) {
  tote_pass &pass = q->pass;
  pass.keys = q->pairs.keys[0];
  pass.order = q->pairs.values[0];
  TOTE_TRY(tote_launch(context, make_keys, tote_blocks(pass.count), pass));
  TOTE_TRY(tote_gpu_sort(context, &q->pairs, q->workspace, q->workspace_bytes));
  pass.keys = q->pairs.keys[0];
  pass.order = q->pairs.values[0];
  if (pass.job.sink != TOTE_SINK_LIST) return TOTE_OK;
  pass.heads = static_cast<uint32_t *>(q->pairs.keys[1]);
  pass.ranks = q->pairs.values[1];
  TOTE_TRY(tote_launch(context, mark_heads, tote_blocks(pass.count), pass));
  return tote_gpu_scan(context, pass.heads, pass.ranks, pass.count, q->workspace,
                       q->workspace_bytes);
}

tote_status tote_gpu_backward(tote_context *context, const tote_backward_job *job) {
  queuing q = {};
  tote_pass &pass = q.pass;
  TOTE_TRY(prepare(context, *job, &q));
  if (job->from.count) {
    TOTE_TRY(tote_gpu_begin(context));
    TOTE_TRY(tote_launch(context, check_list, 1, pass));
  } else {
    TOTE_TRY(tote_gpu_begin_batch(context, &pass.job.lookup, q.starts));
  }
  if (pass.count) TOTE_TRY(sort_keys(context, &q));
  TOTE_TRY(tote_gpu_zero(context, pass.verdict, sizeof *pass.verdict));
  if (job->sink == TOTE_SINK_UPDATE && tote_has_loss_scale(&job->step))
    TOTE_TRY(tote_launch(context, find_overflow,
                         tote_blocks(tote_divide_up(pass.gradient.count, TOTE_VECTOR)), pass));
  TOTE_TRY(tote_launch(context, decide, 1, pass));
  return tote_gpu_reduce(context, pass);
}
