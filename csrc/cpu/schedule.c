/* This file chooses the tables of a backward pass that are split across threads, and lays out the
 * workspaces of all tables in scratch memory. */
#include "cpu/schedule.h"

/* A table is split if its work exceeds total_work / threads / SPLIT_TABLES_PER_THREAD, so fewer
 * than SPLIT_TABLES_PER_THREAD * threads tables are split. */
enum { SPLIT_TABLES_PER_THREAD = 2 };

/* Returns the first sorted entry of the sparse gradient whose row is `row` or more. */
static int64_t first_sorted_entry(const tote_schedule *schedule, int64_t row) {
  return tote_find_row(schedule->sparse.sorter.items, 0, *schedule->job->from.count, row);
}

tote_workspace_size tote_workspace_size_of(const tote_schedule *schedule, int64_t t) {
  const tote_table *table = &schedule->job->lookup.plan.tables[t];
  if (tote_is_frozen(&schedule->job->lookup.plan, &schedule->job->step, t))
    return (tote_workspace_size){0};
  if (schedule->job->source == TOTE_SOURCE_BATCH)
    return tote_collect_workspace_size(schedule->job, table);
  return (tote_workspace_size){.items =
                                   first_sorted_entry(schedule, table->first_row + table->rows) -
                                   first_sorted_entry(schedule, table->first_row)};
}

static int64_t table_work(const tote_schedule *schedule, int64_t t, tote_workspace_size size) {
  return size.items * tote_padded_width(schedule->job->lookup.plan.tables[t].width) + size.packed;
}

/* Returns whether all threads share a table. One that is scattered in one chunk has a single
 * order of additions, and so a single thread. */
static bool is_split(const tote_schedule *schedule, int64_t t, tote_workspace_size size) {
  return size.chunks != 1 && table_work(schedule, t, size) >= schedule->split_threshold;
}

/* Sets the threshold for splitting, and adds up the work on each side of it. Splitting costs
 * several barriers and moves lookups between caches, so it is only for a table that could leave
 * threads idle. */
static void choose_split_tables(tote_schedule *schedule) {
  enum { LEAST_SPLIT_WORK = 1 << 17 };
  const int64_t tables = schedule->job->lookup.plan.table_count,
                threads = schedule->context->thread_pool.threads;
  int64_t total = 0;
  for (int64_t t = 0; t < tables; t++)
    total += table_work(schedule, t, tote_workspace_size_of(schedule, t));
  schedule->split_threshold =
      tote_max(total / threads / SPLIT_TABLES_PER_THREAD + 1, LEAST_SPLIT_WORK);
  if (threads == 1) schedule->split_threshold = INT64_MAX;
  for (int64_t t = 0; t < tables; t++) {
    const tote_workspace_size size = tote_workspace_size_of(schedule, t);
    const int64_t work = table_work(schedule, t, size);
    if (is_split(schedule, t, size)) {
      schedule->split_work += work;
      schedule->split_items += size.items;
    } else {
      schedule->whole_work += work;
      schedule->largest_whole =
          (tote_workspace_size){.items = tote_max(schedule->largest_whole.items, size.items),
                                .packed = tote_max(schedule->largest_whole.packed, size.packed),
                                .sums = tote_max(schedule->largest_whole.sums, size.sums)};
    }
  }
}

static tote_workspace lay_out_workspace(tote_arena *arena, tote_workspace_size most,
                                        int64_t shares) {
  tote_workspace workspace = {.sorter.shares = shares, .tasks = 1};
  workspace.sorter.items = tote_arena_alloc(arena, most.items, sizeof(tote_sort_item));
  /* A table that is scattered keeps its sums in place of the spare items. */
  const int64_t spare = tote_max(most.items * (int64_t)sizeof(tote_sort_item), most.sums * 4);
  workspace.sorter.spare = tote_arena_alloc(arena, spare, 1);
  /* The sort's counters are not needed once blocks are summed, so the two share their memory. */
  void *shared = tote_arena_alloc(arena, tote_max(shares * TOTE_DIGITS, most.items), sizeof(float));
  workspace.sorter.counts = shared;
  workspace.sorter.most_digits = tote_min(most.items, TOTE_WIDEST_DIGITS);
  workspace.sorted.block_sums = shared;
  workspace.packed = tote_arena_alloc(arena, most.packed, sizeof(float));
  return workspace;
}

/* Returns a workspace that points into one table's range of the sorted sparse gradient. */
static tote_workspace sparse_workspace(const tote_schedule *schedule, int64_t t,
                                       tote_workspace_size size) {
  const int64_t start =
      first_sorted_entry(schedule, schedule->job->lookup.plan.tables[t].first_row);
  return (tote_workspace){.sorted = {.items = schedule->sparse.sorter.items + start,
                                     .count = size.items,
                                     .gradient = schedule->job->from.values,
                                     .gradient_stride = schedule->job->lookup.plan.max_width,
                                     .gradient_is_far = true,
                                     .block_sums = schedule->sparse.sorted.block_sums +
                                                   (start - start % tote_padded_width(1))},
                          .sorter.spare = schedule->sparse.sorter.spare + start,
                          .tasks = 1};
}

static tote_workspace workspace_for(const tote_schedule *schedule, int64_t t,
                                    tote_workspace_size size, tote_arena *arena, int64_t shares) {
  const tote_backward_job *job = schedule->job;
  tote_workspace workspace = job->source == TOTE_SOURCE_SPARSE
                                 ? sparse_workspace(schedule, t, size)
                                 : lay_out_workspace(arena, size, shares);
  workspace.sorted.job = job;
  workspace.sorted.table = &job->lookup.plan.tables[t];
  workspace.size = size;
  workspace.sorter.count = size.chunks ? 0 : size.items; /* A scattered table sorts nothing. */
  workspace.sorter.largest = workspace.sorted.table->rows;
  return workspace;
}

/* Adds every split table to a table batch, with tasks in proportion to its work. If the batch has
 * no array of workspaces yet, this only measures their memory in `arena`. */
static void add_split_tables(const tote_schedule *schedule, tote_arena *arena,
                             tote_table_batch *table_batch) {
  if (!schedule->split_work) return;
  const int64_t task_work = tote_divide_up(
      schedule->split_work, tote_task_count(&table_batch->thread_pool, schedule->split_work));
  for (int64_t t = 0; t < schedule->job->lookup.plan.table_count; t++) {
    const tote_workspace_size size = tote_workspace_size_of(schedule, t);
    const int64_t work = table_work(schedule, t, size);
    if (!is_split(schedule, t, size)) continue;
    tote_workspace workspace = workspace_for(
        schedule, t, size, arena,
        tote_sort_shares(&table_batch->thread_pool, size.items, schedule->split_items));
    workspace.first_task = table_batch->tasks;
    workspace.tasks = tote_divide_up(work, task_work);
    table_batch->tasks += workspace.tasks;
    if (table_batch->workspaces) table_batch->workspaces[table_batch->table_count++] = workspace;
  }
}

/* Places all the arrays of the pass from `base` on, and returns their bytes. With a NULL base it
 * only measures them. */
static int64_t lay_out(tote_schedule *schedule, void *base) {
  const tote_thread_pool *thread_pool = &schedule->context->thread_pool;
  const int64_t tables = schedule->job->lookup.plan.table_count;
  const int64_t most_split =
      tote_min(tables, (int64_t)thread_pool->threads * SPLIT_TABLES_PER_THREAD);
  tote_arena whole = {0}, split = {0}, all = {base, 0};
  schedule->entries = tote_arena_alloc(&all, tables, sizeof *schedule->entries);
  schedule->unpadded = tote_arena_unpadded(&all, &schedule->job->lookup, true);
  schedule->table_batch = (tote_table_batch){.thread_pool = *thread_pool,
                                             .kernels = tote_kernels_of(schedule->context)};
  schedule->table_batch.workspaces = tote_arena_alloc(&all, most_split, sizeof(tote_workspace));
  schedule->table_batch.buffers = tote_arena_alloc(
      &all, thread_pool->threads * tote_buffer_length(&schedule->job->lookup.plan), sizeof(float));
  schedule->table_batch.run_counts =
      tote_arena_alloc(&all, tote_task_count(thread_pool, INT64_MAX) + most_split, sizeof(int64_t));
  if (schedule->job->source == TOTE_SOURCE_SPARSE) {
    schedule->sparse = lay_out_workspace(
        &all, (tote_workspace_size){.items = schedule->job->from.capacity}, thread_pool->threads);
    return all.used;
  }
  (void)lay_out_workspace(&whole, schedule->largest_whole, 1);
  add_split_tables(schedule, &split, &(tote_table_batch){.thread_pool = *thread_pool});
  schedule->thread_bytes = whole.used;
  schedule->workspaces = tote_arena_alloc(
      &all, tote_max(split.used, whole.used * tote_min(tables, thread_pool->threads)), 1);
  return all.used;
}

tote_status tote_make_schedule(tote_schedule *schedule) {
  /* A sparse gradient must be sorted, in scratch memory, before the work of each table is known. */
  const bool is_sparse = schedule->job->source == TOTE_SOURCE_SPARSE;
  if (!is_sparse) choose_split_tables(schedule);
  TOTE_TRY(tote_reserve(schedule->context, lay_out(schedule, NULL)));
  (void)lay_out(schedule, schedule->context->scratch.data);
  if (is_sparse) {
    tote_collect_sparse(&schedule->context->thread_pool, &schedule->sparse.sorter, schedule->job);
    choose_split_tables(schedule);
  }
  return TOTE_OK;
}

bool tote_whole_table_workspace(const tote_schedule *schedule, int64_t t, int32_t worker,
                                tote_workspace *workspace) {
  const tote_workspace_size size = tote_workspace_size_of(schedule, t);
  if (table_work(schedule, t, size) == 0 || is_split(schedule, t, size)) return false;
  tote_arena arena = {
      schedule->workspaces ? schedule->workspaces + worker * schedule->thread_bytes : NULL, 0};
  *workspace = workspace_for(schedule, t, size, &arena, 1);
  return true;
}

tote_table_batch tote_split_table_batch(const tote_schedule *schedule) {
  tote_table_batch table_batch = schedule->table_batch;
  add_split_tables(schedule, &(tote_arena){schedule->workspaces, 0}, &table_batch);
  return table_batch;
}
