/* A schedule decides which threads work on each table of a backward pass, and in what memory.
 *
 * A table that is a small part of the work is processed whole: one thread takes it through every
 * stage, so that its lookups and its gradient stay in that core's cache. So are larger tables, if
 * there are enough to keep the threads busy. Otherwise those are split: all threads work on them
 * together, one stage at a time. */
#ifndef TOTE_CPU_SCHEDULE_H
#define TOTE_CPU_SCHEDULE_H

#include "cpu/table_batch.h"

/* Work is counted in gradient elements that are summed or packed. */
typedef struct tote_schedule {
  tote_context *context;
  const tote_backward_job *job;
  int64_t split_threshold;        /* the least work of a table that is split */
  int64_t whole_work, split_work; /* the totals over the tables of each kind */
  int64_t split_items;            /* the lookups of all split tables */
  int64_t thread_bytes;           /* enough for any table that is processed whole */
  int64_t whole_bytes;            /* of the workspaces of all such tables */
  bool has_own_workspaces;        /* whether each of those tables has one, and not each thread */

  /* The rest is in scratch memory. */
  int64_t
      *entries; /* for each table: its count of distinct rows, then its first entry in job->to */
  tote_unpadded unpadded;
  tote_workspace sparse;        /* the sorted entries of job->from, for TOTE_SOURCE_SPARSE */
  tote_table_batch table_batch; /* has all the threads, and no tables yet */
  int64_t *own_starts;          /* with has_own_workspaces: where each table's is in `workspaces` */
  /* This holds first the workspaces of the whole tables, and later those of the split tables. The
   * two kinds are never in use at once. */
  char *workspaces;
} tote_schedule;

/* Fills in a schedule that has only its context and job, and reserves all the scratch memory that
 * the pass will use. If the job's source is a sparse gradient, this also sorts its entries. */
tote_status tote_make_schedule(tote_schedule *schedule);

/* Returns what table `t` needs in its workspace, apart from any counters. That is nothing if it is
 * frozen. */
tote_workspace_size tote_workspace_size_of(const tote_schedule *schedule, int64_t t);

/* Sets `*workspace` to the workspace in which thread `worker` processes table `t` whole. Returns
 * false instead if the table is split or has no work. */
bool tote_whole_table_workspace(const tote_schedule *schedule, int64_t t, int32_t worker,
                                tote_workspace *workspace);

/* Returns a table batch that has all the threads and every split table, of which there may be none.
 */
tote_table_batch tote_split_table_batch(const tote_schedule *schedule);

#endif
