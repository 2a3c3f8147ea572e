/* The stages of a backward pass: collect each table's lookups, sort them by row, and reduce each
 * run. A crew takes some tables through them: one thread with one table, or the whole team with
 * several side by side. The result is the same. */
#ifndef TOTE_CPU_TABLE_BATCH_H
#define TOTE_CPU_TABLE_BATCH_H

#include "cpu/cpu.h"
#include "cpu/sort.h"

/* What a table needs of a workspace, in elements. */
typedef struct tote_workspace_size {
  int64_t items, packed;
} tote_workspace_size;

typedef struct tote_workspace {
  tote_sorted_lookups group;
  tote_workspace_size needs;
  tote_sorter sorter;
  float *packed;
  int64_t first_task, tasks; /* among the crew's */
  int64_t run_count;
} tote_workspace;

typedef struct tote_table_batch {
  tote_thread_pool thread_pool;
  const tote_kernels *kernels;
  tote_workspace *spaces;
  int64_t space_count, tasks;
  float *buffers;      /* tote_runs.buffer for each thread */
  int64_t *run_counts; /* one for each task */
  bool counting;       /* the runs are only to be counted, so no gradient is read */
} tote_table_batch;

static inline tote_workspace *tote_space_of(const tote_table_batch *table_batch, int64_t task) {
  return table_batch->spaces + tote_find_struct(&table_batch->spaces->first_task,
                                                sizeof *table_batch->spaces,
                                                table_batch->space_count, task);
}

static inline int64_t tote_buffer_length(const tote_plan *plan) {
  return 2 * tote_padded_width(plan->max_width);
}

/* collect.c */
tote_workspace_size tote_collect_workspace_size(const tote_backward_job *job,
                                                const tote_table *table);
/* Sets each group's sorted items and its gradient. */
void tote_collect(tote_table_batch *table_batch);
/* Sorts the entries of job->from, all tables together. */
void tote_collect_sparse(const tote_thread_pool *thread_pool, tote_sorter *sorter,
                         const tote_backward_job *job);

/* reduce.c. Both overwrite the sorters' spare items. */
void tote_count_runs(tote_table_batch *table_batch);
void tote_reduce(tote_table_batch *table_batch);

#endif
