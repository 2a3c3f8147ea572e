/* This is the first stage of the backward pass. It turns each lookup of a table into an item, and
 * brings the items of each row together: by sorting them, by grouping them as they are made
 * (items.c), or by scattering them (scatter.c). Each item points to a row of FP32 gradient, which
 * is either in the caller's array or in a packed copy that is made here. */
#include "cpu/table_batch.h"

enum {
  READS_WORTH_PACKING = 4,
  NEAR_BYTES = 512 << 10 /* what surely stays in a core's own cache beside the items */
};

/* Returns whether rows of a gradient lie so far apart that a copy of them would be faster to read.
 * They would otherwise fall in a few sets of the caches, and on many pages. */
static bool is_widely_strided(int64_t width, int64_t stride) {
  enum { FEW_FEATURES = 4, SHORT_STRIDE = 256 /* floats */ };
  const bool aliases = tote_packed_stride(stride) != stride;
  return stride != width && (aliases || stride > tote_max(FEW_FEATURES * width, SHORT_STRIDE));
}

tote_workspace_size tote_collect_workspace_size(const tote_backward_job *job,
                                                const tote_table *table) {
  const tote_bags *bags = &job->lookup.bags;
  const int64_t slices = tote_reading_slices(job, table);
  int64_t items = 0, bag_count = 0;
  bool strided = false;
  for (int64_t s = 0; s < slices; s++) {
    const tote_slice slice = tote_reading_slice(job, table, s);
    items += tote_offset(bags, slice.end_bag) - tote_offset(bags, slice.first_bag);
    bag_count += slice.end_bag - slice.first_bag;
    strided = is_widely_strided(table->width, slice.output_stride);
  }
  const bool pools = job->lookup.plan.pooling != TOTE_POOL_NONE;
  const int64_t copy = (pools ? bag_count : items) * tote_packed_stride(table->width);
  /* Items can point into the gradient itself only if it is one plain FP32 matrix. */
  const bool must_pack =
      job->gradient.type != TOTE_FP32 || job->step.max_gradient != 0.0f || (pools && slices > 1);
  /* A step's scratch memory is bounded by 48 bytes a lookup plus one copy of the gradient. The sums
   * may take 24 of those bytes, and the room for the copy if the gradient is not packed. */
  const int64_t room = 24 / (int64_t)sizeof(float) * items + (must_pack ? 0 : copy);
  int64_t chunks = tote_chunk_count(job, table, items);
  int64_t sums = tote_scatters_in_place(job, chunks) ? 0 : chunks * tote_sums_length(table);
  /* That bound is for training steps, so a dense gradient may always have one set of sums. */
  const bool is_exempt = job->sink == TOTE_SINK_DENSE && chunks == 1;
  if (sums > room && !is_exempt) chunks = sums = 0;
  /* Runs read a slice in no order, so one that is strided and read often is packed too. */
  const bool packs =
      must_pack || (pools && strided && !chunks && items >= READS_WORTH_PACKING * bag_count);
  return (tote_workspace_size){
      .items = items, .packed = packs ? copy : 0, .sums = sums, .chunks = chunks};
}

bool tote_next_part(const tote_workspace *workspace, int64_t share, int64_t shares,
                    tote_slice_part *part) {
  const tote_backward_job *job = workspace->sorted.job;
  const tote_bags *bags = &job->lookup.bags;
  if (part->slices_done == tote_reading_slices(job, workspace->sorted.table)) return false;
  const tote_slice slice = tote_reading_slice(job, workspace->sorted.table, part->slices_done++);
  const int64_t start = tote_offset(bags, slice.first_bag);
  const int64_t length = tote_offset(bags, slice.end_bag) - start;
  part->slice = slice;
  if (job->lookup.plan.pooling == TOTE_POOL_NONE) {
    part->first = start + tote_range_start(length, share, shares);
    part->end = start + tote_range_start(length, share + 1, shares);
    part->first_item = part->first_source = part->items_done + part->first - start;
  } else {
    part->first = tote_cpu_share_bags(bags, slice.first_bag, slice.end_bag, share, shares);
    part->end = tote_cpu_share_bags(bags, slice.first_bag, slice.end_bag, share + 1, shares);
    part->first_item = part->items_done + tote_offset(bags, part->first) - start;
    part->first_source = part->bags_done + part->first - slice.first_bag;
  }
  part->items_done += length;
  part->bags_done += slice.end_bag - slice.first_bag;
  return true;
}

/* Copies one share of a table's gradient into its workspace. */
static void pack_share(const tote_table_batch *table_batch, const tote_workspace *workspace,
                       int64_t share) {
  const tote_backward_job *job = workspace->sorted.job;
  const int width = workspace->sorted.table->width;
  const bool pools = job->lookup.plan.pooling != TOTE_POOL_NONE;
  for (tote_slice_part part = {0}; tote_next_part(workspace, share, workspace->tasks, &part);)
    table_batch->kernels->pack(
        job->gradient, pools ? tote_bag_output(&part.slice, part.first) : part.first * width,
        pools ? part.slice.output_stride : width, part.end - part.first, width,
        tote_clip_of(&job->step),
        workspace->packed + part.first_source * tote_packed_stride(width));
}

/* Writes the items, and packs the gradient, for one task's share of its table. A table that is
 * grouped has only one task. */
static void collect_share(void *argument, int64_t task, int32_t worker) {
  (void)worker;
  const tote_table_batch *table_batch = argument;
  tote_workspace *workspace = tote_workspace_of_task(table_batch, task);
  const int64_t share = task - workspace->first_task;
  if (workspace->size.counters)
    tote_group_items(workspace);
  else
    tote_list_items(workspace, share);
  if (workspace->size.packed && !table_batch->counting) pack_share(table_batch, workspace, share);
}

/* Points a table's sorted lookups at their items and their gradient, leaving out the sorted items
 * that name no row. */
static void finish_sorted_lookups(tote_workspace *workspace) {
  tote_sorted_lookups *sorted = &workspace->sorted;
  const tote_backward_job *job = sorted->job;
  const bool packs = workspace->size.packed > 0;
  if (!workspace->size.counters) { /* Grouping has set the terms and their count already. */
    tote_set_items(sorted, workspace->sorter.items);
    sorted->count = workspace->size.items;
    if (!workspace->size.chunks)
      sorted->count = tote_find_row(sorted->items, 0, sorted->count, sorted->table->rows);
  }
  sorted->gradient = packs ? workspace->packed : job->gradient.data;
  sorted->gradient_stride = packs ? tote_packed_stride(sorted->table->width) : sorted->table->width;
  if (!packs && job->lookup.plan.pooling != TOTE_POOL_NONE) {
    const tote_slice slice = tote_reading_slice(job, sorted->table, 0);
    sorted->gradient += slice.output;
    sorted->gradient_stride = slice.output_stride;
  }
  sorted->gradient_is_far =
      !packs || workspace->tasks > 1 || workspace->size.packed * 4 > NEAR_BYTES;
}

void tote_collect(tote_table_batch *table_batch) {
  tote_parallel_for(&table_batch->thread_pool, table_batch->tasks, collect_share, table_batch);
  tote_sort_each(&table_batch->thread_pool, &table_batch->workspaces->sorter,
                 sizeof *table_batch->workspaces, table_batch->table_count);
  for (int64_t i = 0; i < table_batch->table_count; i++) {
    tote_workspace *workspace = &table_batch->workspaces[i];
    finish_sorted_lookups(workspace);
    if (workspace->size.chunks) tote_scatter(table_batch, workspace);
  }
}

typedef struct sparse_items_args {
  const tote_backward_job *job;
  tote_sort_item *items;
} sparse_items_args;

/* Writes an item for each of entries [first, end) of a sparse gradient. */
static int64_t make_sparse_items(const void *argument, int64_t first, int64_t end) {
  const sparse_items_args *args = argument;
  const float scale = tote_sink_scale(args->job);
  for (int64_t e = first; e < end; e++) {
    const int64_t row = args->job->from.rows[e];
    args->items[e] =
        (tote_sort_item){row < 0 ? args->job->lookup.plan.total_rows : row, {(uint32_t)e, scale}};
  }
  return 0;
}

void tote_collect_sparse(const tote_thread_pool *thread_pool, tote_sorter *sorter,
                         const tote_backward_job *job) {
  const int64_t count = *job->from.count;
  const sparse_items_args args = {job, sorter->items};
  (void)tote_parallel_sum(thread_pool, count, count * 4, make_sparse_items, &args);
  tote_sort(thread_pool, sorter, count, job->lookup.plan.total_rows);
}
