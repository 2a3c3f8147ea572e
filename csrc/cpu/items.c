/* This file turns a table's lookups into items. It either lists them in the order of the batch, to
 * be sorted or scattered, or groups them by row at once.
 *
 * Grouping is a counting sort with a counter for every row of the table. It reads the ids twice and
 * writes only each item's term, once, and the counters give the runs. That takes about half as long
 * as listing the items, sorting them and finding their runs. */
#include "cpu/table_batch.h"

#include <stdatomic.h>
#include <string.h>

/* Returns the row of the id at a position. An id that names no row gets `rows`, and so goes last.
 */
TOTE_INLINE int64_t row_at(tote_view ids, int64_t position, int64_t rows, tote_bad_ids policy) {
  const int64_t id = tote_int_at(ids, position);
  if (!TOTE_UNLIKELY((uint64_t)id >= (uint64_t)rows)) return id;
  int64_t counted_before = 0;
  const int64_t row = tote_row_of_id(id, rows, policy, &counted_before);
  return row < 0 ? rows : row;
}

/* This is where items are written. If they are being grouped, each one's term goes to its row's
 * next place in `terms`. Otherwise they go one after another, and `items` moves on. */
typedef struct item_writer {
  bool groups;
  tote_sort_item *items;
  tote_term *terms;
  uint32_t *places;
} item_writer;

/* Stores a term as one little-endian word. Assigning it would take a store for each field. */
TOTE_INLINE void store_term(tote_term *to, tote_term term) {
  const uint64_t word = term.source | (uint64_t)tote_bits_of(term.scale) << 32;
  memcpy(to, &word, sizeof word);
}

/* Writes the items for positions [first, end). */
TOTE_INLINE void write_items(const tote_bags *bags, int64_t rows, tote_bad_ids policy,
                             int64_t first, int64_t end, int64_t source, int64_t source_step,
                             float scale, item_writer *to) {
  const tote_view ids = bags->ids; /* a copy, or its type is read again after each item */
  for (int64_t p = first; p < end; p++, source += source_step) {
    const int64_t row = row_at(ids, p, rows, policy);
    const tote_term term = {(uint32_t)source, bags->weights ? bags->weights[p] * scale : scale};
    if (to->groups)
      store_term(to->terms + to->places[row]++, term);
    else
      *to->items++ = (tote_sort_item){row, term};
  }
}

/* Writes the items of one part of a slice. */
TOTE_INLINE void write_part(const tote_workspace *workspace, const tote_slice_part *part,
                            item_writer to) {
  /* These are copies, so the compiler knows that no store to an item can change them. */
  const tote_backward_job *job = workspace->sorted.job;
  const tote_bags bags = job->lookup.bags;
  const tote_pooling pooling = job->lookup.plan.pooling;
  const tote_bad_ids policy = job->lookup.plan.bad_ids;
  const int64_t rows = workspace->sorted.table->rows, first = part->first, end = part->end;
  const float scale = tote_sink_scale(job);
  int64_t source = part->first_source;
  if (pooling == TOTE_POOL_NONE) {
    write_items(&bags, rows, policy, first, end, workspace->size.packed ? source : first, 1, scale,
                &to);
    return;
  }
  for (int64_t bag = first, from = tote_offset(&bags, first); bag < end; bag++) {
    const int64_t next = tote_offset(&bags, bag + 1);
    write_items(&bags, rows, policy, from, next, source++, 0,
                tote_bag_factor(pooling, &bags, bag, next - from) * scale, &to);
    from = next;
  }
}

void tote_list_items(const tote_workspace *workspace, int64_t share) {
  for (tote_slice_part part = {0}; tote_next_part(workspace, share, workspace->tasks, &part);)
    write_part(workspace, &part, (item_writer){.items = workspace->sorter.items + part.first_item});
}

/* ---- Grouping */

/* Returns whether a table's runs must be in the order of their rows, in which a sparse gradient is
 * listed and a norm is summed. Otherwise they stay in the order in which their rows first appear,
 * which reads the gradient more nearly from start to end. */
static bool needs_ascending_runs(const tote_backward_job *job) {
  return job->sink == TOTE_SINK_SPARSE || job->sink == TOTE_SINK_NORMS;
}

int64_t tote_counter_count(const tote_backward_job *job, const tote_table *table, int64_t items) {
  enum { MOST_ROWS = 1 << 18 }; /* whose counters about fit a core's cache */
  /* With more, scanning or even zeroing the counters would take longer than a sort. */
  const int64_t most_rows_per_item = needs_ascending_runs(job) ? 2 : 8;
  return table->rows < tote_min(most_rows_per_item * items, MOST_ROWS) ? table->rows + 1 : 0;
}

enum { AT_ONCE = 8 };

/* This counts the lookups of each row, and lists a run for each row when it first appears. */
typedef struct row_counter {
  tote_view ids;
  int64_t rows;
  tote_bad_ids policy;
  uint32_t *counts;
  tote_run *runs;
  int64_t run_count;
} row_counter;

/* Counts `count` ids, with no branch on whether a row is new. It goes in stages for the reason that
 * count_group in sort.c gives. */
TOTE_INLINE void count_ids(row_counter *c, int64_t first, int count) {
  int64_t rows[AT_ONCE];
  uint32_t before[AT_ONCE];
#pragma GCC unroll 8
  for (int i = 0; i < count; i++) rows[i] = row_at(c->ids, first + i, c->rows, c->policy);
  atomic_signal_fence(memory_order_seq_cst);
#pragma GCC unroll 8
  for (int i = 0; i < count; i++) before[i] = c->counts[rows[i]]++;
#pragma GCC unroll 8
  for (int i = 0; i < count; i++) {
    c->runs[c->run_count].row = rows[i];
    c->run_count += !before[i];
  }
}

/* Counts all of a table's lookups, and returns the number of its runs. The type of the ids is an
 * argument so that it can be a constant. */
TOTE_INLINE int64_t count_rows_as(tote_type id_type, const tote_workspace *workspace,
                                  tote_run *runs) {
  const tote_backward_job *job = workspace->sorted.job;
  const tote_table *table = workspace->sorted.table;
  const tote_bags *bags = &job->lookup.bags;
  row_counter c = {{bags->ids.data, bags->ids.count, id_type},
                   table->rows,
                   job->lookup.plan.bad_ids,
                   workspace->sorter.counts,
                   runs,
                   0};
  memset(c.counts, 0, (size_t)c.rows * sizeof *c.counts);
  c.counts[c.rows] = 1; /* The ids that name no row thus never start a run. */
  for (int64_t s = 0; s < tote_reading_slices(job, table); s++) {
    const tote_slice slice = tote_reading_slice(job, table, s);
    const int64_t end = tote_offset(bags, slice.end_bag);
    int64_t p = tote_offset(bags, slice.first_bag);
    for (; end - p >= AT_ONCE; p += AT_ONCE) count_ids(&c, p, AT_ONCE);
    for (; p < end; p++) count_ids(&c, p, 1);
  }
  return c.run_count;
}

/* Lists the runs again, in the order of their rows. */
static void put_in_ascending_order(const uint32_t *counts, tote_run *runs, int64_t run_count) {
  for (int64_t row = 0, r = 0; r < run_count; row++) {
    runs[r].row = row;
    r += counts[row] != 0;
  }
}

void tote_group_items(tote_workspace *workspace) {
  const tote_backward_job *job = workspace->sorted.job;
  uint32_t *counters = workspace->sorter.counts;
  tote_run *runs = (tote_run *)workspace->sorter.spare;
  const int64_t run_count = job->lookup.bags.ids.type == TOTE_INT64
                                ? count_rows_as(TOTE_INT64, workspace, runs)
                                : count_rows_as(TOTE_INT32, workspace, runs);
  if (needs_ascending_runs(job)) put_in_ascending_order(counters, runs, run_count);

  /* Each count becomes the place of its run's first item. */
  uint32_t place = 0;
  for (tote_run *run = runs; run < runs + run_count; run++) {
    const uint32_t count = counters[run->row];
    counters[run->row] = place;
    place += count;
    run->end = place;
  }
  counters[workspace->sorted.table->rows] = place;
  workspace->sorted.count = place;
  workspace->grouped_runs = (tote_runs){.runs = runs, .count = run_count};
  for (tote_slice_part part = {0}; tote_next_part(workspace, 0, 1, &part);)
    write_part(
        workspace, &part,
        (item_writer){.groups = true, .terms = workspace->sorted.first_term, .places = counters});
}
