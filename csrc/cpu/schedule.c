/* This file chooses the tables of a backward pass that are split across threads, and lays out the
 * workspaces of all tables in scratch memory. */
#include "cpu/schedule.h"

enum {
  /* A table is large if its work exceeds total_work / threads / LARGE_TABLES_PER_THREAD, so fewer
   * than LARGE_TABLES_PER_THREAD * threads tables are large. */
  LARGE_TABLES_PER_THREAD = 2,
  LEAST_SPLIT_WORK = 1 << 17,
  /* Threads reuse their workspaces if those then take at most this many bytes for each lookup, and
   * one copy of the gradient. Of a step's 48 bytes, that leaves 8 for padded or keyed ids. */
  BYTES_PER_LOOKUP = 40
};

static tote_workspace lay_out_workspace(tote_arena *arena, tote_workspace_size size,
                                        int64_t shares) {
  tote_workspace workspace = {.sorter.shares = shares, .tasks = 1};
  if (size.counters) {
    workspace.sorted.term_stride = sizeof(tote_term);
    workspace.sorted.first_term = tote_arena_alloc(arena, size.items, sizeof(tote_term));
  } else {
    workspace.sorter.items = tote_arena_alloc(arena, size.items, sizeof(tote_sort_item));
  }
  /* In place of the spare items, a grouped table keeps its runs and a scattered one its sums. */
  const int64_t spare = tote_max(size.items * (int64_t)sizeof(tote_sort_item), size.sums * 4);
  workspace.sorter.spare = tote_arena_alloc(arena, spare, 1);
  /* Counters are not needed once blocks are summed, so the two share their memory. */
  const int64_t counters = tote_max(shares * TOTE_DIGITS, size.counters);
  void *shared = tote_arena_alloc(arena, tote_max(counters, size.items), sizeof(float));
  workspace.sorter.counts = shared;
  workspace.sorted.block_sums = shared;
  workspace.packed = tote_arena_alloc(arena, size.packed, sizeof(float));
  return workspace;
}

/* Returns the bytes in the workspace of a table that is processed whole. */
static int64_t workspace_bytes(tote_workspace_size size) {
  tote_arena arena = {0};
  (void)lay_out_workspace(&arena, size, 1);
  return arena.used;
}

/* Returns how many threads may be processing whole tables at once. */
static int64_t whole_workers(const tote_schedule *schedule) {
  return tote_min(schedule->job->lookup.plan.table_count, schedule->context->thread_pool.threads);
}

/* Returns whether each of those threads can have a workspace of this many bytes. */
static bool fits_each_thread(const tote_schedule *schedule, int64_t bytes) {
  const tote_backward_job *job = schedule->job;
  return bytes * whole_workers(schedule) <=
         BYTES_PER_LOOKUP * job->lookup.bags.ids.count + job->gradient.count * 4;
}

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

/* Returns the size of a table that is processed whole, which has counters if its items are better
 * grouped than sorted. The sums are the same either way, so this may depend on the threads. */
static tote_workspace_size as_whole(const tote_schedule *schedule, int64_t t,
                                    tote_workspace_size size) {
  const tote_backward_job *job = schedule->job;
  tote_workspace_size grouped = size;
  if (job->source == TOTE_SOURCE_BATCH && !size.chunks)
    grouped.counters = tote_counter_count(job, &job->lookup.plan.tables[t], size.items);
  if (!grouped.counters) return size;
  const int64_t bytes = workspace_bytes(grouped);
  const bool fits = bytes <= workspace_bytes(size) ||
                    (!schedule->has_own_workspaces && fits_each_thread(schedule, bytes));
  return fits ? grouped : size;
}

/* Returns whether all threads share a table. One that is scattered in one chunk has a single
 * order of additions, and so a single thread. */
static bool is_split(const tote_schedule *schedule, int64_t t, tote_workspace_size size) {
  return size.chunks != 1 && table_work(schedule, t, size) >= schedule->split_threshold;
}

/* Returns the bytes in a table's workspace, or 0 if it is split or has no work. */
static int64_t bytes_if_whole(const tote_schedule *schedule, int64_t t) {
  const tote_workspace_size size = tote_workspace_size_of(schedule, t);
  if (table_work(schedule, t, size) == 0 || is_split(schedule, t, size)) return 0;
  return workspace_bytes(as_whole(schedule, t, size));
}

/* Returns the work from which a table is split. Splitting costs several barriers and moves lookups
 * between caches, which makes the work about half as much again. So the large tables are split only
 * if threads would otherwise be idle for longer than that. */
static int64_t find_split_threshold(const tote_schedule *schedule) {
  const int64_t tables = schedule->job->lookup.plan.table_count;
  const int64_t threads = schedule->context->thread_pool.threads;
  int64_t total = 0, largest = 0;
  for (int64_t t = 0; t < tables; t++) {
    const int64_t work = table_work(schedule, t, tote_workspace_size_of(schedule, t));
    total += work;
    largest = tote_max(largest, work);
  }
  const int64_t threshold = total / threads / LARGE_TABLES_PER_THREAD + 1;
  int64_t large_count = 0, large_work = 0;
  for (int64_t t = 0; t < tables && largest >= threshold; t++) {
    const int64_t work = table_work(schedule, t, tote_workspace_size_of(schedule, t));
    large_count += work >= threshold;
    large_work += work >= threshold ? work : 0;
  }
  const int64_t time_if_whole = tote_divide_up(large_count, threads) * largest;
  const int64_t time_if_split = (large_work + large_work / 2) / threads;
  return time_if_split < time_if_whole && threads > 1 ? tote_max(threshold, LEAST_SPLIT_WORK)
                                                      : INT64_MAX;
}

/* Chooses the tables to split, and adds up the work of each kind. */
static void choose_split_tables(tote_schedule *schedule) {
  schedule->split_threshold = find_split_threshold(schedule);
  for (int64_t t = 0; t < schedule->job->lookup.plan.table_count; t++) {
    const tote_workspace_size size = tote_workspace_size_of(schedule, t);
    const int64_t work = table_work(schedule, t, size);
    if (is_split(schedule, t, size)) {
      schedule->split_work += work;
      schedule->split_items += size.items;
    } else {
      schedule->whole_work += work;
      schedule->thread_bytes =
          tote_max(schedule->thread_bytes, work ? workspace_bytes(as_whole(schedule, t, size)) : 0);
    }
  }
}

/* Sets whole_bytes. If one table has most of the lookups, a workspace of its size for each thread
 * would take too much memory. Each table then gets its own, if that takes less. */
static void size_whole_workspaces(tote_schedule *schedule) {
  schedule->whole_bytes = schedule->thread_bytes * whole_workers(schedule);
  if (fits_each_thread(schedule, schedule->thread_bytes)) return;
  schedule->has_own_workspaces = true; /* This makes as_whole size the tables for that case. */
  int64_t sum = 0;
  for (int64_t t = 0; t < schedule->job->lookup.plan.table_count; t++)
    sum += bytes_if_whole(schedule, t);
  schedule->has_own_workspaces = sum < schedule->whole_bytes;
  schedule->whole_bytes = tote_min(sum, schedule->whole_bytes);
}

/* Returns a workspace that points into one table's range of the sorted sparse gradient. */
static tote_workspace sparse_workspace(const tote_schedule *schedule, int64_t t,
                                       tote_workspace_size size) {
  const int64_t start =
      first_sorted_entry(schedule, schedule->job->lookup.plan.tables[t].first_row);
  tote_workspace workspace = {.sorted = {.count = size.items,
                                         .gradient = schedule->job->from.values,
                                         .gradient_stride = schedule->job->lookup.plan.max_width,
                                         .gradient_is_far = true,
                                         .block_sums = schedule->sparse.sorted.block_sums +
                                                       (start - start % tote_padded_width(1))},
                              .sorter.spare = schedule->sparse.sorter.spare + start,
                              .tasks = 1};
  tote_set_items(&workspace.sorted, schedule->sparse.sorter.items + start);
  return workspace;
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
  workspace.sorter.count = size.chunks || size.counters ? 0 : size.items;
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
      tote_min(tables, (int64_t)thread_pool->threads * LARGE_TABLES_PER_THREAD);
  tote_arena split = {0}, all = {base, 0};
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
  add_split_tables(schedule, &split, &(tote_table_batch){.thread_pool = *thread_pool});
  schedule->own_starts =
      tote_arena_alloc(&all, schedule->has_own_workspaces ? tables : 0, sizeof(int64_t));
  schedule->workspaces = tote_arena_alloc(&all, tote_max(split.used, schedule->whole_bytes), 1);
  return all.used;
}

/* Fills in own_starts, with the whole tables' workspaces one after another. */
static void place_own_workspaces(tote_schedule *schedule) {
  for (int64_t t = 0, start = 0; t < schedule->job->lookup.plan.table_count; t++) {
    schedule->own_starts[t] = start;
    start += bytes_if_whole(schedule, t);
  }
}

tote_status tote_make_schedule(tote_schedule *schedule) {
  /* A sparse gradient must be sorted, in scratch memory, before the work of each table is known. */
  const bool is_sparse = schedule->job->source == TOTE_SOURCE_SPARSE;
  if (!is_sparse) {
    choose_split_tables(schedule);
    size_whole_workspaces(schedule);
  }
  TOTE_TRY(tote_reserve(schedule->context, lay_out(schedule, NULL)));
  (void)lay_out(schedule, schedule->context->scratch.data);
  if (schedule->has_own_workspaces) place_own_workspaces(schedule);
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
  const int64_t start =
      schedule->has_own_workspaces ? schedule->own_starts[t] : worker * schedule->thread_bytes;
  tote_arena arena = {schedule->workspaces ? schedule->workspaces + start : NULL, 0};
  *workspace = workspace_for(schedule, t, as_whole(schedule, t, size), &arena, 1);
  return true;
}

tote_table_batch tote_split_table_batch(const tote_schedule *schedule) {
  tote_table_batch table_batch = schedule->table_batch;
  add_split_tables(schedule, &(tote_arena){schedule->workspaces, 0}, &table_batch);
  return table_batch;
}
