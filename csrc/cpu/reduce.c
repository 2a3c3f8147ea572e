/* Sums the runs of one table's sorted items into the job's sink. A run belongs to the task in whose
 * share of the items it starts. */
#include "cpu/table_batch.h"

static tote_runs find_runs(const tote_workspace *space, int64_t task) {
  _Static_assert(sizeof(tote_run) == sizeof(tote_item), "runs take the place of spare items");
  const tote_sorted_lookups *group = &space->group;
  const tote_item *items = group->items;
  const int64_t count = group->count, share = task - space->first_task;
  const int64_t end = tote_share(count, share + 1, space->tasks);
  int64_t first = tote_share(count, share, space->tasks);
  if (first > 0) first = tote_find_row(items, first, end, items[first - 1].row + 1);
  if (first == end) return (tote_runs){0};

  /* No branch: on skewed ids it would be mispredicted at every other run. */
  tote_run *runs = (tote_run *)space->sorter.spare + first;
  const int64_t base = group->job->source == TOTE_SOURCE_SPARSE ? group->table->first_row : 0;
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
  table_batch->run_counts[task] = find_runs(tote_space_of(table_batch, task), task).count;
}

/* Leaves in run_counts the number of its table's runs before each task's. */
void tote_count_runs(tote_table_batch *table_batch) {
  tote_parallel_for(&table_batch->thread_pool, table_batch->tasks, count_share, table_batch);
  for (int64_t task = 0; task < table_batch->tasks; task++) {
    tote_workspace *space = tote_space_of(table_batch, task);
    const int64_t count = table_batch->run_counts[task];
    table_batch->run_counts[task] = space->run_count;
    space->run_count += count;
  }
}

/* Blocks grow with the width, so that their sums need at most one float for each item, and with the
 * items, so that the one thread that ends a hot row has few sums to add. */
static int64_t block_length(const tote_sorted_lookups *group) {
  enum { SHORTEST = 256, MOST_BLOCKS = 512 };
  return tote_max(tote_max(SHORTEST, group->count / MOST_BLOCKS),
                  tote_padded_width(group->table->width));
}

static void sum_blocks(void *argument, int64_t task, int32_t worker) {
  (void)worker;
  const tote_table_batch *table_batch = argument;
  const tote_workspace *space = tote_space_of(table_batch, task);
  const tote_sorted_lookups *group = &space->group;
  const int64_t blocks = group->count / group->block, share = task - space->first_task;
  const int64_t end = tote_share(blocks, share + 1, space->tasks);
  for (int64_t b = tote_share(blocks, share, space->tasks); b < end; b++) {
    const int64_t start = b * group->block, stop = start + group->block;
    if (group->items[start].row == group->items[stop - 1].row)
      table_batch->kernels->sum_items(
          group, start, stop, group->block_sums + b * tote_padded_width(group->table->width));
  }
}

static tote_reduce_kernel *choose_kernel(const tote_kernels *kernels,
                                         const tote_sorted_lookups *group) {
  if (group->job->sink == TOTE_SINK_SPARSE) return kernels->append;
  if (group->job->sink == TOTE_SINK_DENSE) return kernels->add_to_dense;
  if (group->job->sink == TOTE_SINK_NORMS) return kernels->square;
  const tote_optimizer optimizer = group->job->lookup.plan.optimizer;
  const tote_table *table = group->table;
  const int index = (table->width - 1) / kernels->vector;
  const bool fits = table->width <= TOTE_MAX_FIXED_WIDTH &&
                    (tote_updates_tails(table->type) || table->width % kernels->vector == 0);
  tote_reduce_kernel *fixed = fits ? kernels->fixed->update[optimizer][table->type][index] : NULL;
  return fixed ? fixed : kernels->update[optimizer][table->type];
}

static void reduce_share(void *argument, int64_t task, int32_t worker) {
  const tote_table_batch *table_batch = argument;
  const tote_workspace *space = tote_space_of(table_batch, task);
  const tote_sorted_lookups *group = &space->group;
  tote_runs runs = find_runs(space, task);
  if (runs.count == 0) return;
  runs.buffer = table_batch->buffers + tote_buffer_length(&group->job->lookup.plan) * worker;
  if (group->job->sink == TOTE_SINK_SPARSE)
    runs.first_entry = group->first_entry + table_batch->run_counts[task];
  choose_kernel(table_batch->kernels, group)(group, &runs);
}

/* Adds the squares that the runs left in their first items, in an order that no thread changes. */
static void finish_norm(void *argument, int64_t space, int32_t worker) {
  (void)worker;
  const tote_sorted_lookups *group = &((const tote_table_batch *)argument)->spaces[space].group;
  const tote_item *items = group->items;
  double sum = group->count ? items[0].scale : 0.0;
  for (int64_t i = 1; i < group->count; i++)
    sum += items[i].row != items[i - 1].row ? items[i].scale : 0.0f;
  group->job->norms[group->table - group->job->lookup.plan.tables] = (float)sqrt(sum);
}

void tote_reduce(tote_table_batch *table_batch) {
  for (int64_t i = 0; i < table_batch->space_count; i++)
    table_batch->spaces[i].group.block = block_length(&table_batch->spaces[i].group);
  tote_parallel_for(&table_batch->thread_pool, table_batch->tasks, sum_blocks, table_batch);
  tote_parallel_for(&table_batch->thread_pool, table_batch->tasks, reduce_share, table_batch);
  if (table_batch->spaces->group.job->sink == TOTE_SINK_NORMS)
    tote_parallel_for(&table_batch->thread_pool, table_batch->space_count, finish_norm,
                      table_batch);
}
