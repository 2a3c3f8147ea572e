/* The backward pass: check everything, reserve memory, and only then write. A table that is a small
 * part of the batch goes through all its stages on one thread, so that its items and gradient stay
 * in that core's cache. A larger one is shared by the whole team, stage by stage. */
#include "cpu/group.h"

typedef struct backward {
  tote_context *context;
  const tote_backward_job *job;
  tote_progress progress;
  bool counting;       /* a first pass, which finds how long an appended list will be */
  int64_t shared_from; /* the work from which a table is shared */
  int64_t own_work;    /* in all other tables */
  tote_needs own_needs, shared_needs;

  /* In scratch memory. The threads' own workspaces and the shared one are never used together. */
  int64_t *entries;    /* for each table: its count of runs, then its first entry in job->to */
  tote_workspace list; /* holds the sorted entries of job->from */
  char *workspaces;
  int64_t own_bytes;
} backward;

/* Contents of arrays. Each check returns false after recording a fault. */

static bool check_source(tote_context *context, const tote_backward_job *job) {
  const tote_lookup *lookup = &job->lookup;
  if (!job->from.count)
    return tote_cpu_check_offsets(context, lookup) && tote_cpu_check_ids(context, lookup);
  if (tote_cpu_faulted(context, tote_list_count_fault(&job->from, 0))) return false;
  for (int64_t e = 0; e < *job->from.count; e++)
    if (tote_cpu_faulted(context, tote_list_row_fault(&lookup->plan, &job->from, e))) return false;
  return true;
}

static bool check_step(tote_context *context, const tote_backward_job *job) {
  for (int64_t t = 0; t < job->lookup.plan.table_count; t++)
    if (tote_cpu_faulted(context, tote_step_fault(&job->step, t))) return false;
  return true;
}

static int64_t find_overflow(const void *argument, int64_t first, int64_t end) {
  const backward *b = argument;
  return tote_kernels_of(b->context)->any_overflow(tote_incoming(b->job), first, end);
}

static bool must_skip(const backward *b) {
  const int64_t count = tote_incoming(b->job).count;
  return tote_is_told_to_skip(&b->job->step) ||
         (tote_has_loss_scale(&b->job->step) &&
          tote_parallel_sum(&b->context->team, count, count, find_overflow, b));
}

/* Which tables are shared, and the memory that they take. */

static int64_t list_start(const backward *b, int64_t row) {
  return tote_find_row(b->list.sorter.items, 0, *b->job->from.count, row);
}

static tote_needs table_needs(const backward *b, int64_t t) {
  const tote_table *table = &b->job->lookup.plan.tables[t];
  if (tote_is_frozen(&b->job->step, t)) return (tote_needs){0};
  if (!b->job->from.count) return tote_collect_needs(b->job, table);
  return (tote_needs){.items = list_start(b, table->first_row + table->rows) -
                               list_start(b, table->first_row)};
}

static int64_t table_work(const backward *b, int64_t t) {
  const tote_needs needs = table_needs(b, t);
  return needs.items * tote_padded_width(b->job->lookup.plan.tables[t].width) + needs.packed;
}

/* Sharing costs several barriers and moves items between caches, so it is only for a table that
 * could leave threads idle. */
static void divide_tables(backward *b) {
  enum { TABLES_FOR_BALANCE = 2, LEAST_SHARED_WORK = 1 << 17 };
  const int64_t tables = b->job->lookup.plan.table_count, threads = b->context->team.threads;
  int64_t total = 0;
  for (int64_t t = 0; t < tables; t++) total += table_work(b, t);
  b->shared_from = tote_max(total / threads / TABLES_FOR_BALANCE + 1, LEAST_SHARED_WORK);
  for (int64_t t = 0; t < tables; t++) {
    const int64_t work = table_work(b, t);
    if (work < b->shared_from) b->own_work += work;
    if (b->job->from.count) continue;
    tote_needs *most = work < b->shared_from ? &b->own_needs : &b->shared_needs;
    const tote_needs needs = table_needs(b, t);
    *most = (tote_needs){tote_max(most->items, needs.items), tote_max(most->packed, needs.packed)};
  }
}

static tote_workspace carve_workspace(const backward *b, tote_carver *carver, bool shared,
                                      tote_needs needs) {
  tote_workspace space = {.team = b->context->team, .kernels = tote_kernels_of(b->context)};
  if (!shared) space.team.threads = 1;
  const int64_t threads = space.team.threads;
  space.sorter.items = tote_carve(carver, needs.items, sizeof(tote_item));
  space.sorter.spare = tote_carve(carver, needs.items, sizeof(tote_item));
  space.sorter.counts = tote_carve(carver, threads * TOTE_DIGITS, sizeof(uint32_t));
  space.packed = tote_carve(carver, needs.packed, sizeof(float));
  space.block_sums = tote_carve(carver, needs.items, sizeof(float));
  space.buffers =
      tote_carve(carver, threads * tote_buffer_length(&b->job->lookup.plan), sizeof(float));
  space.run_counts = tote_carve(carver, tote_task_count(&space.team, INT64_MAX), sizeof(int64_t));
  return space;
}

static int64_t lay_out(backward *b, void *base) {
  tote_carver own = {0}, shared = {0}, all = {base, 0};
  (void)carve_workspace(b, &own, false, b->own_needs);
  (void)carve_workspace(b, &shared, true, b->shared_needs);
  const int64_t tables = b->job->lookup.plan.table_count;
  b->entries = tote_carve(&all, tables, sizeof *b->entries);
  if (b->job->from.count)
    b->list = carve_workspace(b, &all, true, (tote_needs){.items = b->job->from.capacity});
  b->own_bytes = own.used;
  b->workspaces = tote_carve(
      &all, tote_max(shared.used, own.used * tote_min(tables, b->context->team.threads)), 1);
  return all.used;
}

static tote_status prepare(backward *b) {
  /* A list is sorted in scratch memory before its tables' sizes are known. */
  const bool from_list = b->job->from.count;
  if (!from_list) divide_tables(b);
  TOTE_TRY(tote_reserve(b->context, lay_out(b, NULL)));
  (void)lay_out(b, b->context->scratch.data);
  if (from_list) {
    tote_collect_list(&b->list, b->job);
    divide_tables(b);
  }
  return TOTE_OK;
}

/* The pass itself. */

static void run_table(const backward *b, int64_t t, bool shared, int32_t worker) {
  const tote_backward_job *job = b->job;
  const int64_t work = table_work(b, t);
  if ((work >= b->shared_from) != shared) return;
  if (b->counting) b->entries[t] = 0;
  if (work == 0) return;

  tote_carver carver = {b->workspaces + worker * b->own_bytes, 0};
  tote_workspace space =
      carve_workspace(b, &carver, shared, shared ? b->shared_needs : b->own_needs);
  tote_group group = {.job = job, .table = &job->lookup.plan.tables[t]};
  if (job->from.count) {
    const int64_t start = list_start(b, group.table->first_row);
    group.items = b->list.sorter.items + start;
    group.count = table_needs(b, t).items;
    group.gradient = job->from.values;
    group.gradient_stride = job->lookup.plan.max_width;
    group.gradient_is_far = true;
    space.sorter.spare = b->list.sorter.spare + start;
    space.block_sums = b->list.block_sums + (start - start % tote_padded_width(1));
  } else {
    tote_collect(&space, &group, !b->counting);
  }

  if (b->counting) {
    b->entries[t] = tote_count_runs(&space, &group);
    return;
  }
  if (job->sink == TOTE_SINK_LIST) group.first_entry = b->entries[t];
  if (job->sink == TOTE_SINK_UPDATE) group.update = tote_update_of(&job->step, b->progress, t);
  tote_reduce(&space, &group);
}

static void run_own_table(void *argument, int64_t t, int32_t worker) {
  run_table(argument, t, false, worker);
}

static void run_tables(backward *b) {
  const int64_t tables = b->job->lookup.plan.table_count;
  tote_team team = b->context->team;
  if (tote_task_count(&team, b->own_work) == 1) team.threads = 1;
  tote_parallel_for(&team, tables, run_own_table, b);
  for (int64_t t = 0; t < tables; t++) run_table(b, t, true, 0);
}

static void append_to_list(backward *b) {
  const tote_list *list = &b->job->to;
  b->counting = true;
  run_tables(b);
  int64_t more = 0;
  for (int64_t t = 0; t < b->job->lookup.plan.table_count; t++) more += b->entries[t];
  if (tote_cpu_faulted(b->context, tote_list_count_fault(list, more))) return;
  for (int64_t t = 0; t < b->job->lookup.plan.table_count; t++) {
    const int64_t count = b->entries[t];
    b->entries[t] = *list->count;
    *list->count += count;
  }
  b->counting = false;
  run_tables(b);
}

tote_status tote_cpu_backward(tote_context *context, const tote_backward_job *job) {
  if (!check_source(context, job) || !check_step(context, job)) return TOTE_OK;
  backward b = {.context = context, .job = job};
  TOTE_TRY(prepare(&b));
  if (job->sink == TOTE_SINK_LIST) {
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
