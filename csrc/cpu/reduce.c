/* Sums the runs of one table's sorted items into the job's sink. A run belongs to the task in whose
 * share of the items it starts. */
#include "cpu/group.h"

static tote_runs find_runs(const tote_workspace *space, int64_t task) {
  _Static_assert(sizeof(tote_run) == sizeof(tote_item), "runs take the place of spare items");
  const tote_group *group = &space->group;
  const tote_item *items = group->items;
  const int64_t count = group->count, share = task - space->first_task;
  const int64_t end = tote_share(count, share + 1, space->tasks);
  int64_t first = tote_share(count, share, space->tasks);
  if (first > 0) first = tote_find_row(items, first, end, items[first - 1].row + 1);
  if (first == end) return (tote_runs){0};

  /* No branch: on skewed ids it would be mispredicted at every other run. */
  tote_run *runs = (tote_run *)space->sorter.spare + first;
  const int64_t base = group->job->from.count ? group->table->first_row : 0;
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
  const tote_crew *crew = argument;
  crew->run_counts[task] = find_runs(tote_space_of(crew, task), task).count;
}

/* Leaves in run_counts the number of its table's runs before each task's. */
void tote_count_runs(tote_crew *crew) {
  tote_parallel_for(&crew->team, crew->tasks, count_share, crew);
  for (int64_t task = 0; task < crew->tasks; task++) {
    tote_workspace *space = tote_space_of(crew, task);
    const int64_t count = crew->run_counts[task];
    crew->run_counts[task] = space->run_count;
    space->run_count += count;
  }
}

/* Blocks grow with the width, so that their sums need at most one float for each item, and with the
 * items, so that the one thread that ends a hot row has few sums to add. */
static int64_t block_length(const tote_group *group) {
  enum { SHORTEST = 256, MOST_BLOCKS = 512 };
  return tote_max(tote_max(SHORTEST, group->count / MOST_BLOCKS),
                  tote_padded_width(group->table->width));
}

static void sum_blocks(void *argument, int64_t task, int32_t worker) {
  (void)worker;
  const tote_crew *crew = argument;
  const tote_workspace *space = tote_space_of(crew, task);
  const tote_group *group = &space->group;
  const int64_t blocks = group->count / group->block, share = task - space->first_task;
  const int64_t end = tote_share(blocks, share + 1, space->tasks);
  for (int64_t b = tote_share(blocks, share, space->tasks); b < end; b++) {
    const int64_t start = b * group->block, stop = start + group->block;
    if (group->items[start].row == group->items[stop - 1].row)
      crew->kernels->sum_items(group, start, stop,
                               group->block_sums + b * tote_padded_width(group->table->width));
  }
}

static tote_reduce_kernel *choose_kernel(const tote_kernels *kernels, const tote_group *group) {
  if (group->job->sink == TOTE_SINK_LIST) return kernels->append;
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
  const tote_crew *crew = argument;
  const tote_workspace *space = tote_space_of(crew, task);
  const tote_group *group = &space->group;
  tote_runs runs = find_runs(space, task);
  if (runs.count == 0) return;
  runs.buffer = crew->buffers + tote_buffer_length(&group->job->lookup.plan) * worker;
  if (group->job->sink == TOTE_SINK_LIST)
    runs.first_entry = group->first_entry + crew->run_counts[task];
  choose_kernel(crew->kernels, group)(group, &runs);
}

/* Adds the squares that the runs left in their first items, in an order that no thread changes. */
static void finish_norm(void *argument, int64_t space, int32_t worker) {
  (void)worker;
  const tote_group *group = &((const tote_crew *)argument)->spaces[space].group;
  const tote_item *items = group->items;
  double sum = group->count ? items[0].scale : 0.0;
  for (int64_t i = 1; i < group->count; i++)
    sum += items[i].row != items[i - 1].row ? items[i].scale : 0.0f;
  group->job->norms[group->table - group->job->lookup.plan.tables] = (float)sqrt(sum);
}

void tote_reduce(tote_crew *crew) {
  for (int64_t i = 0; i < crew->space_count; i++)
    crew->spaces[i].group.block = block_length(&crew->spaces[i].group);
  tote_parallel_for(&crew->team, crew->tasks, sum_blocks, crew);
  tote_parallel_for(&crew->team, crew->tasks, reduce_share, crew);
  if (crew->spaces->group.job->sink == TOTE_SINK_NORMS)
    tote_parallel_for(&crew->team, crew->space_count, finish_norm, crew);
}
