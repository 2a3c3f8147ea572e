/* This header declares the stages of the backward pass: collect each table's lookups, sort them by
 * row, and reduce each run of one row. A table batch is the tables that go through the stages
 * together, with the threads that work on them. That is either one table on one thread, or several
 * tables on all threads. The result is the same. */
#ifndef TOTE_CPU_TABLE_BATCH_H
#define TOTE_CPU_TABLE_BATCH_H

#include "cpu/cpu.h"
#include "cpu/sort.h"

/* This is what a table needs in its workspace. `packed` counts the floats of its packed gradient.
 * A small table's items are not sorted, but split into chunks and scatter-added into sums. */
typedef struct tote_workspace_size {
  int64_t items, packed;
  int64_t sums;   /* the floats in the sums of all chunks */
  int64_t chunks; /* or 0 if the items are sorted */
} tote_workspace_size;

/* Returns whether the sums of a table with this many chunks are its dense gradient itself. That
 * must start from zero, since small terms would be lost if they joined a large value one by one. */
static inline bool tote_scatters_in_place(const tote_backward_job *job, int64_t chunks) {
  return job->cleared_count && chunks == 1;
}

/* A workspace holds one table's state as it goes through the stages. */
typedef struct tote_workspace {
  tote_sorted_lookups sorted;
  tote_workspace_size size;
  tote_sorter sorter;
  float *packed;
  int64_t first_task, tasks; /* its range of the table batch's tasks */
  int64_t run_count;
} tote_workspace;

typedef struct tote_table_batch {
  tote_thread_pool thread_pool;
  const tote_kernels *kernels;
  tote_workspace *workspaces;
  int64_t table_count, tasks;
  float *buffers;      /* tote_runs.buffer for each thread */
  int64_t *run_counts; /* one for each task */
  bool counting;       /* the runs are only to be counted, so no gradient is read */
} tote_table_batch;

/* Returns the workspace of the table that a task belongs to. */
static inline tote_workspace *tote_workspace_of_task(const tote_table_batch *table_batch,
                                                     int64_t task) {
  return table_batch->workspaces + tote_find_struct(&table_batch->workspaces->first_task,
                                                    sizeof *table_batch->workspaces,
                                                    table_batch->table_count, task);
}

/* Returns the floats in one thread's tote_runs.buffer. */
static inline int64_t tote_buffer_length(const tote_plan *plan) {
  return 2 * tote_padded_width(plan->max_width);
}

/* Returns the workspace that a table needs, when the job's source is a batch. */
tote_workspace_size tote_collect_workspace_size(const tote_backward_job *job,
                                                const tote_table *table);

/* Makes and sorts or scatters each table's items, and sets its `sorted` to them and to their
 * gradient. */
void tote_collect(tote_table_batch *table_batch);

/* Makes and sorts an item for each entry of job->from, for all tables together. */
void tote_collect_sparse(const tote_thread_pool *thread_pool, tote_sorter *sorter,
                         const tote_backward_job *job);

/* Sets each workspace's run_count, and leaves in run_counts the number of its table's runs before
 * each task's. It overwrites the sorters' spare items. */
void tote_count_runs(tote_table_batch *table_batch);

/* Sums each run, and passes the sum to the job's sink. It too overwrites the spare items. */
void tote_reduce(tote_table_batch *table_batch);

#endif
