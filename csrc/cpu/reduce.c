/* This is the last stage of the backward pass. It sums each run of a table's sorted items, and
 * passes the sum to the job's sink. A run belongs to the task in whose share of the items it
 * starts. */
#include "cpu/table_batch.h"

/* Returns the runs that belong to a task. Unless grouping has listed them, it writes them over the
 * sorter's spare items. */
static tote_runs find_runs(const tote_workspace *workspace, int64_t task) {
  if (workspace->size.counters) return workspace->grouped_runs;
  const tote_sorted_lookups *sorted = &workspace->sorted;
  const tote_sort_item *items = sorted->items;
  const int64_t count = sorted->count, share = task - workspace->first_task;
  const int64_t end = tote_range_start(count, share + 1, workspace->tasks);
  int64_t first = tote_range_start(count, share, workspace->tasks);
  if (first > 0) first = tote_find_row(items, first, end, items[first - 1].row + 1);
  if (first == end) return (tote_runs){0};

  /* The loop has no branch, which on skewed ids would be mispredicted at every other run. */
  tote_run *runs = (tote_run *)workspace->sorter.spare + first;
  const int64_t base = sorted->job->source == TOTE_SOURCE_SPARSE ? sorted->table->first_row : 0;
  int64_t last = 0, row = items[first].row;
  for (int64_t i = first; i < end; i++) {
    last += items[i].row != row;
    row = items[i].row;
    runs[last] = (tote_run){row - base, i + 1};
  }
  runs[last].end = tote_find_row(items, end, count, row + 1);
  return (tote_runs){.runs = runs, .count = last + 1, .first_item = first};
}

static void count_share(void *argument, int64_t task, int32_t worker) {
  (void)worker;
  const tote_table_batch *table_batch = argument;
  table_batch->run_counts[task] = find_runs(tote_workspace_of_task(table_batch, task), task).count;
}

void tote_count_runs(tote_table_batch *table_batch) {
  tote_parallel_for(&table_batch->thread_pool, table_batch->tasks, count_share, table_batch);
  for (int64_t task = 0; task < table_batch->tasks; task++) {
    tote_workspace *workspace = tote_workspace_of_task(table_batch, task);
    const int64_t count = table_batch->run_counts[task];
    table_batch->run_counts[task] = workspace->run_count;
    workspace->run_count += count;
  }
}

/* Returns the items in a block. Blocks grow with the width, so that their sums need at most one
 * float for each item. They also grow with the count of items, so that the one thread that finishes
 * a hot row has few sums to add. */
static int64_t block_length(const tote_sorted_lookups *sorted) {
  enum { SHORTEST = 256, MOST_BLOCKS = 512 };
  return tote_max(tote_max(SHORTEST, sorted->count / MOST_BLOCKS),
                  tote_padded_width(sorted->table->width));
}

/* A slot is a row of block_sums, and stands for `block` consecutive items. This returns the first
 * item of the block whose sum goes there, or -1 if there is none. Such a block starts among the
 * slot's items, and so holds the last of them. */
static int64_t block_of_slot(const tote_sorted_lookups *sorted, int64_t slot) {
  const tote_sort_item *items = sorted->items;
  const int64_t block = sorted->block, last = (slot + 1) * block - 1, row = items[last].row;
  /* Most runs are too short to reach half a block either way, and need no search. */
  const int64_t later = tote_min(last + block / 2, sorted->count - 1);
  if (items[last - block / 2].row != row && items[later].row != row) return -1;
  const int64_t start = last - (last - tote_find_row(items, 0, last, row)) % block;
  return start + block <= sorted->count && items[start + block - 1].row == row ? start : -1;
}

static void sum_block(const tote_table_batch *table_batch, const tote_sorted_lookups *sorted,
                      int64_t start) {
  float *sum = sorted->block_sums + start / sorted->block * tote_padded_width(sorted->table->width);
  table_batch->kernels->sum_items(sorted, start, start + sorted->block, sum);
}

/* Sums the blocks of a task's share of the slots, or all those of a table that was grouped. */
static void sum_blocks(void *argument, int64_t task, int32_t worker) {
  (void)worker;
  const tote_table_batch *table_batch = argument;
  const tote_workspace *workspace = tote_workspace_of_task(table_batch, task);
  const tote_sorted_lookups *sorted = &workspace->sorted;
  const int64_t block = sorted->block;
  if (workspace->size.counters) {
    const tote_runs all = workspace->grouped_runs;
    for (int64_t r = 0, start = 0; r < all.count; start = all.runs[r++].end)
      for (; start + block <= all.runs[r].end; start += block)
        sum_block(table_batch, sorted, start);
    return;
  }
  const int64_t slots = sorted->count / block, share = task - workspace->first_task;
  const int64_t end = tote_range_start(slots, share + 1, workspace->tasks);
  for (int64_t slot = tote_range_start(slots, share, workspace->tasks); slot < end; slot++) {
    const int64_t start = block_of_slot(sorted, slot);
    if (start >= 0) sum_block(table_batch, sorted, start);
  }
}

/* Returns the kernel for the job's sink. An update uses one of fixed width if there is one. Those
 * leave out max_norm, whose mere test would cost them a twentieth. */
static tote_reduce_kernel *choose_kernel(const tote_kernels *kernels,
                                         const tote_sorted_lookups *sorted) {
  if (sorted->job->sink == TOTE_SINK_SPARSE) return kernels->append;
  if (sorted->job->sink == TOTE_SINK_DENSE) return kernels->add_to_dense;
  if (sorted->job->sink == TOTE_SINK_NORMS) return kernels->square;
  const tote_optimizer optimizer = sorted->job->lookup.plan.optimizer;
  const tote_table *table = sorted->table;
  if (tote_needs_general_update(optimizer, table->type)) return kernels->update_any;
  const int index = (table->width - 1) / kernels->vector;
  const bool fits = table->width <= TOTE_MAX_FIXED_WIDTH && sorted->update.max_norm == 0.0f;
  tote_reduce_kernel *fixed = fits ? kernels->fixed->update[optimizer][table->type][index] : NULL;
  return fixed ? fixed : kernels->update[optimizer][table->type];
}

static void reduce_share(void *argument, int64_t task, int32_t worker) {
  const tote_table_batch *table_batch = argument;
  const tote_workspace *workspace = tote_workspace_of_task(table_batch, task);
  const tote_sorted_lookups *sorted = &workspace->sorted;
  tote_runs runs = find_runs(workspace, task);
  if (runs.count == 0) return;
  runs.buffer = table_batch->buffers + tote_buffer_length(&sorted->job->lookup.plan) * worker;
  if (sorted->job->sink == TOTE_SINK_SPARSE)
    runs.first_entry = sorted->first_entry + table_batch->run_counts[task];
  choose_kernel(table_batch->kernels, sorted)(sorted, &runs);
}

/* Writes one table's gradient norm. It adds the squares that the runs left in their first items, in
 * an order that does not depend on the threads. */
static void finish_norm(void *argument, int64_t index, int32_t worker) {
  (void)worker;
  const tote_workspace *workspace = &((const tote_table_batch *)argument)->workspaces[index];
  const tote_sorted_lookups *sorted = &workspace->sorted;
  const tote_sort_item *items = sorted->items;
  const tote_runs grouped = workspace->grouped_runs;
  double sum = 0;
  for (int64_t r = 0, first = 0; r < grouped.count; first = grouped.runs[r++].end)
    sum += sorted->first_term[first].scale;
  for (int64_t i = 0; items && i < sorted->count; i++)
    sum += i == 0 || items[i].row != items[i - 1].row ? items[i].term.scale : 0.0f;
  sorted->job->norms[sorted->table - sorted->job->lookup.plan.tables] = (float)sqrt(sum);
}

void tote_reduce(tote_table_batch *table_batch) {
  for (int64_t i = 0; i < table_batch->table_count; i++) {
    tote_sorted_lookups *sorted = &table_batch->workspaces[i].sorted;
    sorted->block = block_length(sorted);
    sorted->tile_width = tote_tile_width(sorted->table->width, table_batch->kernels->vector);
  }
  tote_parallel_for(&table_batch->thread_pool, table_batch->tasks, sum_blocks, table_batch);
  tote_parallel_for(&table_batch->thread_pool, table_batch->tasks, reduce_share, table_batch);
  if (table_batch->workspaces->sorted.job->sink == TOTE_SINK_NORMS)
    tote_parallel_for(&table_batch->thread_pool, table_batch->table_count, finish_norm,
                      table_batch);
}
