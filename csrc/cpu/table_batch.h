/* This header declares the stages of the backward pass: collect each table's lookups, bring them
 * together by row, and reduce each run of one row. A table batch is the tables that go through the
 * stages together, with the threads that work on them. That is either one table on one thread, or
 * several tables on all threads. The result is the same. */
#ifndef TOTE_CPU_TABLE_BATCH_H
#define TOTE_CPU_TABLE_BATCH_H

#include "cpu/cpu.h"
#include "cpu/sort.h"

/* This is what a table needs in its workspace. `packed` counts the floats of its packed gradient.
 * A table with `chunks` is scattered, one with `counters` is grouped, and any other is sorted. */
typedef struct tote_workspace_size {
  int64_t items, packed;
  int64_t sums;     /* the floats in the sums of all chunks */
  int64_t chunks;   /* of its items, each of which is scatter-added into its own sums */
  int64_t counters; /* one for each row, and one for the ids that name no row */
} tote_workspace_size;

/* Returns whether the sums of a table with this many chunks are its dense gradient itself. That
 * must start from zero, since small terms would be lost if they joined a large value one by one. */
static inline bool tote_scatters_in_place(const tote_backward_job *job, int64_t chunks) {
  return job->cleared_count && chunks == 1;
}

_Static_assert(sizeof(tote_run) == sizeof(tote_sort_item), "runs take the place of spare items");

/* A workspace holds one table's state as it goes through the stages. */
typedef struct tote_workspace {
  tote_sorted_lookups sorted;
  tote_workspace_size size;
  tote_sorter sorter;
  float *packed;
  int64_t first_task, tasks; /* its range of the table batch's tasks */
  int64_t run_count;
  tote_runs grouped_runs; /* all the runs of a table that is grouped */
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
  return tote_padded_width(plan->max_width);
}

/* Returns the number of slices that read a table. */
static inline int64_t tote_reading_slices(const tote_backward_job *job, const tote_table *table) {
  return table->reader_count * job->lookup.bags.ranks;
}

/* Returns one of the slices that read a table. */
static inline tote_slice tote_reading_slice(const tote_backward_job *job, const tote_table *table,
                                            int64_t index) {
  const tote_lookup *lookup = &job->lookup;
  const int64_t ranks = lookup->bags.ranks;
  const int64_t feature = lookup->plan.readers[table->first_reader + index / ranks];
  return tote_slice_at(&lookup->plan, &lookup->bags, feature * ranks + index % ranks);
}

/* ---- collect.c */

/* This is one task's part of one of the slices that read a table. */
typedef struct tote_slice_part {
  tote_slice slice;
  int64_t first, end;   /* bags when pooling, and otherwise positions in the ids */
  int64_t first_item;   /* among all of the table's, in the order of the batch */
  int64_t first_source; /* its first row of the table's packed gradient */
  /* These count the slices so far, this one included, and all their items and bags. */
  int64_t slices_done, items_done, bags_done;
} tote_slice_part;

/* Moves `*part`, which starts zeroed, on to one of `shares` parts of the table's next slice.
 * Returns false if there is none. */
bool tote_next_part(const tote_workspace *workspace, int64_t share, int64_t shares,
                    tote_slice_part *part);

/* Returns the workspace that a table needs, apart from any counters, when the job's source is a
 * batch. */
tote_workspace_size tote_collect_workspace_size(const tote_backward_job *job,
                                                const tote_table *table);

/* Makes and sorts, groups or scatters each table's items, and sets its `sorted` to them and to
 * their gradient. */
void tote_collect(tote_table_batch *table_batch);

/* Makes and sorts an item for each entry of job->from, for all tables together. */
void tote_collect_sparse(const tote_thread_pool *thread_pool, tote_sorter *sorter,
                         const tote_backward_job *job);

/* ---- items.c */

/* Writes the items of one task's share of a table, in the order of the batch. */
void tote_list_items(const tote_workspace *workspace, int64_t share);

/* Returns the counters with which one thread would group a table's items, or 0 if they are better
 * sorted. */
int64_t tote_counter_count(const tote_backward_job *job, const tote_table *table, int64_t items);

/* Writes the terms of all a table's items run by run, each run in the order of the batch. It sets
 * the workspace's grouped_runs, which take the place of the spare items, and its sorted.count. */
void tote_group_items(tote_workspace *workspace);

/* ---- scatter.c */

/* Returns the floats in one set of a table's sums. */
int64_t tote_sums_length(const tote_table *table);

/* Returns the number of chunks in which a table's items are scattered, each into its own set of
 * sums, or 0 if they are better sorted or grouped. The answer must not depend on the threads. */
int64_t tote_chunk_count(const tote_backward_job *job, const tote_table *table, int64_t items);

/* Sums a table's unsorted items by row, and leaves in their place sorted ones for those sums. */
void tote_scatter(const tote_table_batch *table_batch, tote_workspace *workspace);

/* ---- reduce.c */

/* Sets each workspace's run_count, and leaves in run_counts the number of its table's runs before
 * each task's. It overwrites the sorters' spare items. */
void tote_count_runs(tote_table_batch *table_batch);

/* Sums each run, and passes the sum to the job's sink. It too overwrites the spare items. */
void tote_reduce(tote_table_batch *table_batch);

#endif
