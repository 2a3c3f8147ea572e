/* The backward pass: check everything, reserve memory, and only then write. A table that is a small
 * part of the batch goes through all its stages on one thread, so that its items and gradient stay
 * in that core's cache. The larger ones are shared by the whole team, stage by stage. */
#include "cpu/table_batch.h"

/* A table is shared if it has more than one such part of a thread's fair share of the work. So
 * there are fewer shared tables than this for each thread. */
enum { PARTS_OF_A_SHARE = 2 };

typedef struct backward {
  tote_context *context;
  const tote_backward_job *job;
  tote_progress progress;
  int64_t shared_from; /* the work from which a table is shared */
  int64_t own_work, shared_work, shared_items;
  tote_workspace_size own_needs; /* the most of any table that is not shared */

  /* In scratch memory. The threads' own workspaces and the shared ones are never used together. */
  int64_t *entries; /* for each table: its count of runs, then its first entry in job->to */
  tote_unpadded unpadded;
  tote_workspace list;          /* holds the sorted entries of job->from */
  tote_table_batch table_batch; /* of the whole team, with no tables yet */
  char *workspaces;
  int64_t own_bytes;
} backward;

/* Contents of arrays. Each check returns false after recording a fault. */

static bool check_source(tote_context *context, const tote_backward_job *job) {
  const tote_lookup *lookup = &job->lookup;
  if (job->source == TOTE_SOURCE_BATCH)
    return tote_cpu_check_offsets(context, lookup) && tote_cpu_check_ids(context, lookup);
  if (tote_cpu_faulted(context, tote_sparse_count_fault(&job->from, 0))) return false;
  for (int64_t e = 0; e < *job->from.count; e++)
    if (tote_cpu_faulted(context, tote_sparse_row_fault(&lookup->plan, &job->from, e)))
      return false;
  return true;
}

static bool check_step(tote_context *context, const tote_backward_job *job) {
  for (int64_t t = 0; t < job->lookup.plan.table_count; t++)
    if (tote_cpu_faulted(context, tote_step_fault(&job->step, t))) return false;
  return true;
}

typedef struct overflow_search {
  const tote_kernels *kernels;
  tote_view values;
} overflow_search;

static int64_t find_overflow(const void *argument, int64_t first, int64_t end) {
  const overflow_search *search = argument;
  return search->kernels->any_overflow(search->values, first, end);
}

static bool overflows(const tote_context *context, tote_view values) {
  const overflow_search search = {tote_kernels_of(context), values};
  return values.count && tote_parallel_sum(&context->thread_pool, values.count, values.count,
                                           find_overflow, &search);
}

static bool must_skip(const backward *b) {
  return tote_is_told_to_skip(&b->job->step) ||
         (tote_has_loss_scale(&b->job->step) &&
          (overflows(b->context, tote_incoming(b->job)) ||
           overflows(b->context, tote_id_weights(&b->job->lookup.bags))));
}

/* Which tables are shared, and the memory that they take. */

static int64_t list_start(const backward *b, int64_t row) {
  return tote_find_row(b->list.sorter.items, 0, *b->job->from.count, row);
}

static tote_workspace_size table_needs(const backward *b, int64_t t) {
  const tote_table *table = &b->job->lookup.plan.tables[t];
  if (tote_is_frozen(&b->job->lookup.plan, &b->job->step, t)) return (tote_workspace_size){0};
  if (b->job->source == TOTE_SOURCE_BATCH) return tote_collect_workspace_size(b->job, table);
  return (tote_workspace_size){.items = list_start(b, table->first_row + table->rows) -
                                        list_start(b, table->first_row)};
}

static int64_t table_work(const backward *b, int64_t t, tote_workspace_size needs) {
  return needs.items * tote_padded_width(b->job->lookup.plan.tables[t].width) + needs.packed;
}

/* Sharing costs several barriers and moves items between caches, so it is only for a table that
 * could leave threads idle. */
static void divide_tables(backward *b) {
  enum { LEAST_SHARED_WORK = 1 << 17 };
  const int64_t tables = b->job->lookup.plan.table_count, threads = b->context->thread_pool.threads;
  int64_t total = 0;
  for (int64_t t = 0; t < tables; t++) total += table_work(b, t, table_needs(b, t));
  b->shared_from = tote_max(total / threads / PARTS_OF_A_SHARE + 1, LEAST_SHARED_WORK);
  if (threads == 1) b->shared_from = INT64_MAX;
  for (int64_t t = 0; t < tables; t++) {
    const tote_workspace_size needs = table_needs(b, t);
    const int64_t work = table_work(b, t, needs);
    if (work >= b->shared_from) {
      b->shared_work += work;
      b->shared_items += needs.items;
    } else {
      b->own_work += work;
      b->own_needs = (tote_workspace_size){tote_max(b->own_needs.items, needs.items),
                                           tote_max(b->own_needs.packed, needs.packed)};
    }
  }
}

static tote_workspace lay_out_workspace(tote_arena *arena, tote_workspace_size most,
                                        int64_t shares) {
  tote_workspace space = {.sorter.shares = shares, .tasks = 1};
  space.sorter.items = tote_arena_alloc(arena, most.items, sizeof(tote_item));
  space.sorter.spare = tote_arena_alloc(arena, most.items, sizeof(tote_item));
  space.sorter.counts = tote_arena_alloc(arena, shares * TOTE_DIGITS, sizeof(uint32_t));
  space.packed = tote_arena_alloc(arena, most.packed, sizeof(float));
  space.group.block_sums = tote_arena_alloc(arena, most.items, sizeof(float));
  return space;
}

/* A table's part of the sorted list. */
static tote_workspace list_workspace(const backward *b, int64_t t, tote_workspace_size needs) {
  const int64_t start = list_start(b, b->job->lookup.plan.tables[t].first_row);
  return (tote_workspace){
      .group = {.items = b->list.sorter.items + start,
                .count = needs.items,
                .gradient = b->job->from.values,
                .gradient_stride = b->job->lookup.plan.max_width,
                .gradient_is_far = true,
                .block_sums = b->list.group.block_sums + (start - start % tote_padded_width(1))},
      .sorter.spare = b->list.sorter.spare + start,
      .tasks = 1};
}

static tote_workspace workspace_for(const backward *b, int64_t t, tote_workspace_size needs,
                                    tote_arena *arena, int64_t shares) {
  const tote_backward_job *job = b->job;
  tote_workspace space = job->source == TOTE_SOURCE_SPARSE
                             ? list_workspace(b, t, needs)
                             : lay_out_workspace(arena, needs, shares);
  space.group.job = job;
  space.group.table = &job->lookup.plan.tables[t];
  space.needs = needs;
  space.sorter.count = needs.items;
  space.sorter.largest = space.group.table->rows;
  return space;
}

/* Gives the crew every shared table. With no memory yet, it only measures them. */
static void enlist_shared(const backward *b, tote_arena *arena, tote_table_batch *table_batch) {
  if (!b->shared_work) return;
  const int64_t task_work =
      tote_divide_up(b->shared_work, tote_task_count(&table_batch->thread_pool, b->shared_work));
  for (int64_t t = 0; t < b->job->lookup.plan.table_count; t++) {
    const tote_workspace_size needs = table_needs(b, t);
    const int64_t work = table_work(b, t, needs);
    if (work < b->shared_from) continue;
    tote_workspace space =
        workspace_for(b, t, needs, arena,
                      tote_sort_shares(&table_batch->thread_pool, needs.items, b->shared_items));
    space.first_task = table_batch->tasks;
    space.tasks = tote_divide_up(work, task_work);
    table_batch->tasks += space.tasks;
    if (table_batch->spaces) table_batch->spaces[table_batch->space_count++] = space;
  }
}

static int64_t lay_out(backward *b, void *base) {
  const tote_thread_pool *thread_pool = &b->context->thread_pool;
  const int64_t tables = b->job->lookup.plan.table_count;
  const int64_t most_shared = tote_min(tables, (int64_t)thread_pool->threads * PARTS_OF_A_SHARE);
  tote_arena own = {0}, shared = {0}, all = {base, 0};
  b->entries = tote_arena_alloc(&all, tables, sizeof *b->entries);
  b->unpadded = tote_arena_unpadded(&all, &b->job->lookup, true);
  b->table_batch =
      (tote_table_batch){.thread_pool = *thread_pool, .kernels = tote_kernels_of(b->context)};
  b->table_batch.spaces = tote_arena_alloc(&all, most_shared, sizeof(tote_workspace));
  b->table_batch.buffers = tote_arena_alloc(
      &all, thread_pool->threads * tote_buffer_length(&b->job->lookup.plan), sizeof(float));
  b->table_batch.run_counts = tote_arena_alloc(
      &all, tote_task_count(thread_pool, INT64_MAX) + most_shared, sizeof(int64_t));
  if (b->job->source == TOTE_SOURCE_SPARSE) {
    b->list = lay_out_workspace(&all, (tote_workspace_size){.items = b->job->from.capacity},
                                thread_pool->threads);
    return all.used;
  }
  (void)lay_out_workspace(&own, b->own_needs, 1);
  enlist_shared(b, &shared, &(tote_table_batch){.thread_pool = *thread_pool});
  b->own_bytes = own.used;
  b->workspaces = tote_arena_alloc(
      &all, tote_max(shared.used, own.used * tote_min(tables, thread_pool->threads)), 1);
  return all.used;
}

static tote_status prepare(backward *b) {
  /* A list is sorted in scratch memory before its tables' sizes are known. */
  const bool from_list = b->job->source == TOTE_SOURCE_SPARSE;
  if (!from_list) divide_tables(b);
  TOTE_TRY(tote_reserve(b->context, lay_out(b, NULL)));
  (void)lay_out(b, b->context->scratch.data);
  if (from_list) {
    tote_collect_sparse(&b->context->thread_pool, &b->list.sorter, b->job);
    divide_tables(b);
  }
  return TOTE_OK;
}

/* The pass itself. */

static void run_table_batch(const backward *b, tote_table_batch *table_batch) {
  const tote_backward_job *job = b->job;
  if (job->source == TOTE_SOURCE_BATCH) tote_collect(table_batch);
  if (job->sink == TOTE_SINK_SPARSE) tote_count_runs(table_batch);
  for (int64_t i = 0; i < table_batch->space_count; i++) {
    tote_sorted_lookups *group = &table_batch->spaces[i].group;
    const int64_t t = group->table - job->lookup.plan.tables;
    if (table_batch->counting) b->entries[t] = table_batch->spaces[i].run_count;
    if (job->sink == TOTE_SINK_SPARSE) group->first_entry = b->entries[t];
    if (job->sink == TOTE_SINK_UPDATE)
      group->update = tote_update_of(job->lookup.plan.optimizer, &job->step, b->progress, t);
  }
  if (!table_batch->counting) tote_reduce(table_batch);
}

static void run_own_table(void *argument, int64_t t, int32_t worker) {
  const backward *b = argument;
  const tote_workspace_size needs = table_needs(b, t);
  const int64_t work = table_work(b, t, needs);
  if (b->table_batch.counting) b->entries[t] = 0;
  if (work == 0 || work >= b->shared_from) return;
  tote_arena arena = {b->workspaces ? b->workspaces + worker * b->own_bytes : NULL, 0};
  tote_workspace space = workspace_for(b, t, needs, &arena, 1);
  int64_t run_count = 0;
  tote_table_batch alone = b->table_batch;
  alone.thread_pool.threads = 1;
  alone.spaces = &space;
  alone.space_count = alone.tasks = 1;
  alone.buffers += worker * tote_buffer_length(&b->job->lookup.plan);
  alone.run_counts = &run_count;
  run_table_batch(b, &alone);
}

static void run_tables(backward *b) {
  tote_thread_pool thread_pool = b->context->thread_pool;
  if (tote_task_count(&thread_pool, b->own_work) == 1) thread_pool.threads = 1;
  tote_parallel_for(&thread_pool, b->job->lookup.plan.table_count, run_own_table, b);
  tote_table_batch table_batch = b->table_batch;
  enlist_shared(b, &(tote_arena){b->workspaces, 0}, &table_batch);
  if (table_batch.space_count) run_table_batch(b, &table_batch);
}

static void append_to_list(backward *b) {
  const tote_sparse_grad *list = &b->job->to;
  b->table_batch.counting = true;
  run_tables(b);
  int64_t more = 0;
  for (int64_t t = 0; t < b->job->lookup.plan.table_count; t++) more += b->entries[t];
  if (tote_cpu_faulted(b->context, tote_sparse_count_fault(list, more))) return;
  for (int64_t t = 0; t < b->job->lookup.plan.table_count; t++) {
    const int64_t count = b->entries[t];
    b->entries[t] = *list->count;
    *list->count += count;
  }
  b->table_batch.counting = false;
  run_tables(b);
}

tote_status tote_cpu_backward(tote_context *context, const tote_backward_job *given) {
  tote_backward_job plain = *given;
  const tote_backward_job *job = &plain;
  if (!check_source(context, job) || !check_step(context, job)) return TOTE_OK;
  backward b = {.context = context, .job = job};
  TOTE_TRY(prepare(&b));
  tote_cpu_unpad(context, &b.unpadded, &plain.lookup);
  for (int64_t t = 0; job->sink == TOTE_SINK_NORMS && t < job->lookup.plan.table_count; t++)
    job->norms[t] = 0.0f;
  if (job->sink == TOTE_SINK_SPARSE) {
    append_to_list(&b);
    return TOTE_OK;
  }
  if (job->sink == TOTE_SINK_UPDATE) {
    const bool skipped = must_skip(&b);
    b.progress = tote_take_step(&job->step, job->lookup.storage.updates, skipped);
    if (skipped) return TOTE_OK;
  }
  run_tables(&b);
  return TOTE_OK;
}
