/* Sums the runs of one table's sorted items into the job's sink. A run belongs to the task in whose
 * share of the items it starts. */
#include "cpu/group.h"

typedef struct reducing {
  const tote_workspace *space;
  const tote_group *group;
  tote_run *runs;
  int64_t tasks;
} reducing;

static reducing start_reducing(const tote_workspace *space, const tote_group *group) {
  _Static_assert(sizeof(tote_run) == sizeof(tote_item), "runs take the place of spare items");
  const int64_t elements = group->count * tote_padded_width(group->table->width);
  return (reducing){space, group, (tote_run *)space->sorter.spare,
                    tote_task_count(&space->team, elements)};
}

static tote_runs find_runs(const reducing *r, int64_t task) {
  const tote_item *items = r->group->items;
  const int64_t count = r->group->count, end = tote_share(count, task + 1, r->tasks);
  int64_t first = tote_share(count, task, r->tasks);
  if (first > 0) first = tote_find_row(items, first, end, items[first - 1].row + 1);
  if (first == end) return (tote_runs){0};

  /* No branch: on skewed ids it would be mispredicted at every other run. */
  tote_run *runs = r->runs + first;
  const int64_t base = r->group->job->from.count ? r->group->table->first_row : 0;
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
  const reducing *r = argument;
  r->space->run_counts[task] = find_runs(r, task).count;
}

/* Leaves in run_counts the number of runs before each task's. */
int64_t tote_count_runs(tote_workspace *space, const tote_group *group) {
  reducing r = start_reducing(space, group);
  tote_parallel_for(&space->team, r.tasks, count_share, &r);
  int64_t total = 0;
  for (int64_t task = 0; task < r.tasks; task++) {
    const int64_t count = space->run_counts[task];
    space->run_counts[task] = total;
    total += count;
  }
  return total;
}

static int64_t sum_blocks(const void *argument, int64_t first, int64_t end) {
  const reducing *r = argument;
  const tote_group *group = r->group;
  for (int64_t b = first; b < end; b++) {
    const int64_t start = b * group->block, stop = start + group->block;
    if (group->items[start].row == group->items[stop - 1].row)
      r->space->kernels->sum_items(group, start, stop,
                                   group->block_sums + b * tote_padded_width(group->table->width));
  }
  return 0;
}

static tote_reduce_kernel *choose_kernel(const tote_kernels *kernels, const tote_group *group) {
  if (group->job->sink == TOTE_SINK_LIST) return kernels->append;
  if (group->job->sink == TOTE_SINK_DENSE) return kernels->add_to_dense;
#define WIDTH(width) width,
  static const int fixed_widths[] = {TOTE_EACH_FIXED_WIDTH(WIDTH)};
  const tote_optimizer optimizer = group->job->lookup.plan.optimizer;
  const tote_table *table = group->table;
  for (int i = 0; i < TOTE_FIXED_WIDTH_COUNT; i++)
    if (table->width == fixed_widths[i] && kernels->fixed->update[i][optimizer][table->type])
      return kernels->fixed->update[i][optimizer][table->type];
  return kernels->update[optimizer][table->type];
}

static void reduce_share(void *argument, int64_t task, int32_t worker) {
  const reducing *r = argument;
  tote_runs runs = find_runs(r, task);
  if (runs.count == 0) return;
  runs.buffer = r->space->buffers + tote_buffer_length(&r->group->job->lookup.plan) * worker;
  if (r->group->job->sink == TOTE_SINK_LIST)
    runs.first_entry = r->group->first_entry + r->space->run_counts[task];
  choose_kernel(r->space->kernels, r->group)(r->group, &runs);
}

void tote_reduce(tote_workspace *space, tote_group *group) {
  group->block = tote_block_length(group->table);
  group->block_sums = space->block_sums;
  reducing r = start_reducing(space, group);
  if (group->job->sink == TOTE_SINK_LIST) (void)tote_count_runs(space, group);
  (void)tote_parallel_sum(&space->team, group->count / group->block,
                          group->count * group->table->width, sum_blocks, &r);
  tote_parallel_for(&space->team, r.tasks, reduce_share, &r);
}
