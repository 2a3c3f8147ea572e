/* The backward pass checks everything, reserves its memory, and only then writes. This file takes
 * each table through the stages in cpu/table_batch.h, on the threads that cpu/schedule.h chooses.
 */
#include "cpu/schedule.h"

typedef struct backward {
  tote_schedule schedule;
  tote_progress progress; /* for TOTE_SINK_UPDATE */
} backward;

/* Takes some tables through all the stages. While counting, it stops once it has each table's count
 * of distinct rows. */
static void run_table_batch(const backward *b, tote_table_batch *table_batch) {
  const tote_backward_job *job = b->schedule.job;
  int64_t *entries = b->schedule.entries;
  if (job->source == TOTE_SOURCE_BATCH) tote_collect(table_batch);
  if (job->sink == TOTE_SINK_SPARSE) tote_count_runs(table_batch);
  for (int64_t i = 0; i < table_batch->table_count; i++) {
    tote_sorted_lookups *sorted = &table_batch->workspaces[i].sorted;
    const int64_t t = sorted->table - job->lookup.plan.tables;
    if (table_batch->counting) entries[t] = table_batch->workspaces[i].run_count;
    if (job->sink == TOTE_SINK_SPARSE) sorted->first_entry = entries[t];
    if (job->sink == TOTE_SINK_UPDATE)
      sorted->update = tote_update_of(job->lookup.plan.optimizer, &job->step, b->progress, t);
  }
  if (!table_batch->counting) tote_reduce(table_batch);
}

/* Processes table `t` on this thread alone, unless it is split. */
static void run_whole_table(void *argument, int64_t t, int32_t worker) {
  const backward *b = argument;
  const tote_schedule *schedule = &b->schedule;
  if (schedule->table_batch.counting) schedule->entries[t] = 0;
  tote_workspace workspace;
  if (!tote_whole_table_workspace(schedule, t, worker, &workspace)) return;
  int64_t run_count = 0;
  tote_table_batch alone = schedule->table_batch;
  alone.thread_pool.threads = 1;
  alone.workspaces = &workspace;
  alone.table_count = alone.tasks = 1;
  alone.buffers += worker * tote_buffer_length(&schedule->job->lookup.plan);
  alone.run_counts = &run_count;
  run_table_batch(b, &alone);
}

/* Processes the whole tables, one to a task, and then the split tables together. */
static void run_tables(backward *b) {
  const tote_schedule *schedule = &b->schedule;
  tote_thread_pool thread_pool = schedule->context->thread_pool;
  if (tote_task_count(&thread_pool, schedule->whole_work) == 1) thread_pool.threads = 1;
  tote_parallel_for(&thread_pool, schedule->job->lookup.plan.table_count, run_whole_table, b);
  tote_table_batch table_batch = tote_split_table_batch(schedule);
  if (table_batch.table_count) run_table_batch(b, &table_batch);
}

/* Appends each distinct row's summed gradient to job->to. A first pass only counts the rows, which
 * shows whether they fit and where each table's entries start. */
static void append_to_sparse_grad(backward *b) {
  tote_schedule *schedule = &b->schedule;
  const tote_sparse_grad *sparse_grad = &schedule->job->to;
  const int64_t tables = schedule->job->lookup.plan.table_count;
  schedule->table_batch.counting = true;
  run_tables(b);
  int64_t more = 0;
  for (int64_t t = 0; t < tables; t++) more += schedule->entries[t];
  if (tote_cpu_faulted(schedule->context, tote_sparse_count_fault(sparse_grad, more))) return;
  for (int64_t t = 0; t < tables; t++) {
    const int64_t count = schedule->entries[t];
    schedule->entries[t] = *sparse_grad->count;
    *sparse_grad->count += count;
  }
  schedule->table_batch.counting = false;
  run_tables(b);
}

/* Zeroes the dense gradient, apart from that of the tables which will zero their own. */
static tote_status clear_dense_gradient(const tote_schedule *schedule) {
  const tote_backward_job *job = schedule->job;
  const tote_plan *plan = &job->lookup.plan;
  int64_t first = 0;
  for (int64_t t = 0; t < plan->table_count; t++) {
    if (!tote_scatters_in_place(job, tote_workspace_size_of(schedule, t).chunks)) continue;
    const tote_table *table = &plan->tables[t];
    TOTE_TRY(tote_cpu_backend.zero(schedule->context, job->dense + first,
                                   (table->dense_offset - first) * 4));
    first = table->dense_offset + table->rows * table->width;
  }
  return tote_cpu_backend.zero(schedule->context, job->dense + first,
                               (job->cleared_count - first) * 4);
}

tote_status tote_cpu_backward(tote_context *context, const tote_backward_job *given) {
  tote_backward_job plain = *given;
  const tote_backward_job *job = &plain;
  if (!tote_cpu_check_backward(context, job)) return TOTE_OK;
  backward b = {.schedule = {.context = context, .job = job}};
  TOTE_TRY(tote_make_schedule(&b.schedule));
  tote_cpu_unpad(context, &b.schedule.unpadded, &plain.lookup);
  for (int64_t t = 0; job->sink == TOTE_SINK_NORMS && t < job->lookup.plan.table_count; t++)
    job->norms[t] = 0.0f;
  if (job->cleared_count) TOTE_TRY(clear_dense_gradient(&b.schedule));
  if (job->sink == TOTE_SINK_SPARSE) {
    append_to_sparse_grad(&b);
    return TOTE_OK;
  }
  if (job->sink == TOTE_SINK_UPDATE) {
    const bool skipped = tote_cpu_must_skip_step(context, job);
    b.progress = tote_take_step(&job->step, job->lookup.storage.updates, skipped);
    if (skipped) return TOTE_OK;
  }
  run_tables(&b);
  return TOTE_OK;
}
