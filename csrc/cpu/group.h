/* One table's part of a backward pass: collect its lookups, sort them by row, and reduce each run.
 * The team may be one thread, with other tables on other threads, or all of them. The result is the
 * same. */
#ifndef TOTE_CPU_GROUP_H
#define TOTE_CPU_GROUP_H

#include "cpu/cpu.h"
#include "cpu/sort.h"

/* What a table needs of a workspace, in elements. */
typedef struct tote_needs {
  int64_t items, packed;
} tote_needs;

typedef struct tote_workspace {
  tote_team team;
  const tote_kernels *kernels;
  tote_sorter sorter;
  float *packed, *block_sums;
  float *buffers;      /* tote_runs.buffer for each thread */
  int64_t *run_counts; /* one for each task */
} tote_workspace;

/* The length of a table's blocks. It grows with the width, so that their sums need at most one
 * float for each item. */
static inline int64_t tote_block_length(const tote_table *table) {
  return tote_max(256, tote_padded_width(table->width));
}

static inline int64_t tote_buffer_length(const tote_plan *plan) {
  return 2 * tote_padded_width(plan->max_width);
}

/* collect.c */
tote_needs tote_collect_needs(const tote_backward_job *job, const tote_table *table);
/* Sets the group's sorted items and its gradient. Without `values` only the rows are of use. */
void tote_collect(tote_workspace *space, tote_group *group, bool values);

/* Sorts the entries of job->from, all tables together. */
void tote_collect_list(tote_workspace *space, const tote_backward_job *job);

/* reduce.c. Both overwrite the sorter's spare items. */
int64_t tote_count_runs(tote_workspace *space, const tote_group *group);
void tote_reduce(tote_workspace *space, tote_group *group);

#endif
