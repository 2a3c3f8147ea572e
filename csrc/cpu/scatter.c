/* A small table skips the sort of the backward pass. Its items are scatter-added into partial sums
 * for each row, and replaced by one item for each such sum. */
#include "cpu/table_batch.h"

#include <string.h>

int64_t tote_sums_length(const tote_table *table) {
  return table->rows * tote_padded_width(table->width);
}

int64_t tote_chunk_count(const tote_backward_job *job, const tote_table *table, int64_t items) {
  enum {
    MOST_SUMS = 1 << 17,  /* which stay in a core's cache */
    MOST_WORK = 1 << 20,  /* in a chunk, which is too little to share among threads */
    MOST_ITEMS = 1 << 14, /* in a chunk, which can be added one by one with little error */
    SHORTEST_RUN = 2,     /* on average; with shorter runs, most of the sums would be idle */
    LONGEST_RUN = 256     /* on average; longer runs are as fast when sorted, and more exact */
  };
  if (!items || tote_sums_length(table) > MOST_SUMS) return 0;
  const int64_t chunks = tote_divide_up(items, tote_min(MOST_ITEMS, MOST_WORK / table->width));
  const int64_t each = items / chunks;
  const bool has_idle_sums =
      SHORTEST_RUN * table->rows > each && !tote_scatters_in_place(job, chunks);
  return has_idle_sums || each > LONGEST_RUN * table->rows ? 0 : chunks;
}

/* This holds what the tasks that scatter one table share. */
typedef struct scattering {
  const tote_table_batch *table_batch;
  const tote_workspace *workspace;
  float *sums;    /* a set for each chunk */
  bool *is_named; /* for each chunk, whether an item has named each row, or no row */
} scattering;

static void scatter_chunk(void *argument, int64_t chunk, int32_t worker) {
  (void)worker;
  const scattering *s = argument;
  tote_sorted_lookups own = s->workspace->sorted;
  const int64_t chunks = s->workspace->size.chunks, rows = own.table->rows + 1;
  const int64_t first = tote_range_start(own.count, chunk, chunks),
                length = tote_sums_length(own.table);
  own.items += first;
  own.count = tote_range_start(own.count, chunk + 1, chunks) - first;
  bool *is_named = memset(s->is_named + chunk * rows, 0, (size_t)rows);
  for (int64_t n = 0; n < own.count; n++) is_named[own.items[n].row] = true;
  if (s->table_batch->counting) return;
  float *sums = memset(s->sums + chunk * length, 0, (size_t)length * sizeof *sums);
  s->table_batch->kernels->scatter(&own, sums, tote_padded_width(own.table->width));
}

/* Sums each chunk of a table's unsorted items by row. It then replaces them with sorted items that
 * point to those sums. */
static void scatter_into_sums(const tote_table_batch *table_batch, tote_workspace *workspace) {
  tote_sorted_lookups *sorted = &workspace->sorted;
  const int64_t rows = sorted->table->rows, chunks = workspace->size.chunks;
  /* Nothing is sorted, and no block has been summed yet, so the memory for both is free. */
  scattering s = {table_batch, workspace, (float *)workspace->sorter.spare,
                  (bool *)sorted->block_sums};
  tote_parallel_for(&table_batch->thread_pool, chunks, scatter_chunk, &s);
  tote_sort_item *items = workspace->sorter.items;
  int64_t count = 0;
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
      items[count] = (tote_sort_item){row, {(uint32_t)(chunk * rows + row), 1.0f}};
      count += s.is_named[chunk * (rows + 1) + row];
    }
  }
  sorted->count = count;
  sorted->gradient = s.sums;
  sorted->gradient_stride = tote_padded_width(sorted->table->width);
  sorted->gradient_is_far = chunks > 1;
  workspace->sorter.spare = items + count; /* The runs go here, as the sums hold the spare. */
}

/* Zeroes a table's dense gradient, which brings it into this core's cache, and adds the unsorted
 * items straight to it. That leaves none to reduce. */
static void scatter_in_place(const tote_table_batch *table_batch, tote_sorted_lookups *sorted) {
  const tote_table *table = sorted->table;
  float *dense = sorted->job->dense + table->dense_offset;
  memset(dense, 0, (size_t)(table->rows * table->width) * sizeof *dense);
  table_batch->kernels->scatter(sorted, dense, table->width);
  sorted->count = 0;
}

void tote_scatter(const tote_table_batch *table_batch, tote_workspace *workspace) {
  if (tote_scatters_in_place(workspace->sorted.job, workspace->size.chunks))
    scatter_in_place(table_batch, &workspace->sorted);
  else
    scatter_into_sums(table_batch, workspace);
}
