/* This is the first stage of the backward pass. It turns each lookup of a table into an item, and
 * sorts the items by row. Each item points to a row of FP32 gradient, which is either in the
 * caller's array or in a packed copy that is made here. A small table skips the sort. Its items
 * are scatter-added into partial sums for each row, and replaced by one item for each such sum. */
#include "cpu/table_batch.h"

#include <string.h>

enum {
  READS_WORTH_PACKING = 4,
  NEAR_BYTES = 512 << 10 /* what surely stays in a core's own cache beside the items */
};

/* Returns the number of slices that read a table. */
static int64_t slice_count(const tote_backward_job *job, const tote_table *table) {
  return table->reader_count * job->lookup.bags.ranks;
}

/* Returns one of the slices that read a table. */
static tote_slice slice_of(const tote_backward_job *job, const tote_table *table, int64_t index) {
  const tote_lookup *lookup = &job->lookup;
  const int64_t ranks = lookup->bags.ranks;
  const int64_t feature = lookup->plan.readers[table->first_reader + index / ranks];
  return tote_slice_at(&lookup->plan, &lookup->bags, feature * ranks + index % ranks);
}

/* Returns the floats in one set of a table's sums. */
static int64_t sums_length(const tote_table *table) {
  return table->rows * tote_padded_width(table->width);
}

/* Returns the number of chunks in which a table's items are scattered, each into its own set of
 * sums, or 0 if they are better sorted. The answer must not depend on the threads. */
static int64_t chunk_count(const tote_backward_job *job, const tote_table *table, int64_t items) {
  enum {
    MOST_SUMS = 1 << 17,  /* which stay in a core's cache */
    MOST_WORK = 1 << 20,  /* in a chunk, which is too little to share among threads */
    MOST_ITEMS = 1 << 14, /* in a chunk, which can be added one by one with little error */
    SHORTEST_RUN = 2,     /* on average; with shorter runs, most of the sums would be idle */
    LONGEST_RUN = 256     /* on average; longer runs are as fast when sorted, and more exact */
  };
  if (!items || sums_length(table) > MOST_SUMS) return 0;
  const int64_t chunks = tote_divide_up(items, tote_min(MOST_ITEMS, MOST_WORK / table->width));
  const int64_t each = items / chunks;
  const bool has_idle_sums =
      SHORTEST_RUN * table->rows > each && !tote_scatters_in_place(job, chunks);
  return has_idle_sums || each > LONGEST_RUN * table->rows ? 0 : chunks;
}

tote_workspace_size tote_collect_workspace_size(const tote_backward_job *job,
                                                const tote_table *table) {
  const tote_bags *bags = &job->lookup.bags;
  const int64_t slices = slice_count(job, table);
  int64_t items = 0, bag_count = 0;
  bool strided = false;
  for (int64_t s = 0; s < slices; s++) {
    const tote_slice slice = slice_of(job, table, s);
    items += tote_offset(bags, slice.end_bag) - tote_offset(bags, slice.first_bag);
    bag_count += slice.end_bag - slice.first_bag;
    strided = slice.output_stride != table->width;
  }
  const bool pools = job->lookup.plan.pooling != TOTE_POOL_NONE;
  const int64_t copy = (pools ? bag_count : items) * tote_packed_stride(table->width);
  /* Items can point into the gradient itself only if it is one plain FP32 matrix. */
  const bool must_pack =
      job->gradient.type != TOTE_FP32 || job->step.max_gradient != 0.0f || (pools && slices > 1);
  /* A step's scratch memory is bounded by 48 bytes a lookup plus one copy of the gradient. The sums
   * may take 24 of those bytes, and the room for the copy if the gradient is not packed. */
  const int64_t room = 24 / (int64_t)sizeof(float) * items + (must_pack ? 0 : copy);
  int64_t chunks = chunk_count(job, table, items);
  int64_t sums = tote_scatters_in_place(job, chunks) ? 0 : chunks * sums_length(table);
  /* That bound is for training steps, so a dense gradient may always have one set of sums. */
  const bool is_exempt = job->sink == TOTE_SINK_DENSE && chunks == 1;
  if (sums > room && !is_exempt) chunks = sums = 0;
  /* Sorted items read a slice in no order, and its stride would map it to a few sets of the cache.
   * So one that is read often is packed too. */
  const bool packs =
      must_pack || (pools && strided && !chunks && items >= READS_WORTH_PACKING * bag_count);
  return (tote_workspace_size){items, packs ? copy : 0, sums, chunks};
}

/* Writes the items for positions [first, end). A position that names no row gets an item that sorts
 * last. */
TOTE_INLINE void add_items(const tote_bags *bags, int64_t rows, tote_bad_ids policy, int64_t first,
                           int64_t end, int64_t source, int64_t source_step, float scale,
                           tote_sort_item *item) {
  const tote_view ids = bags->ids; /* a copy, or its type is read again after each item */
  int64_t counted_before = 0;
  for (int64_t p = first; p < end; p++, source += source_step) {
    const int64_t row = tote_row_of_id(tote_int_at(ids, p), rows, policy, &counted_before);
    *item++ = (tote_sort_item){row < 0 ? rows : row, (uint32_t)source,
                               bags->weights ? bags->weights[p] * scale : scale};
  }
}

/* Writes the items for bags [first, end), whose gradients are the rows from `source` on. */
__attribute__((noinline)) static void add_bags(const tote_sorted_lookups *sorted, int64_t first,
                                               int64_t end, int64_t source, tote_sort_item *item) {
  /* These are copies, so the compiler knows that no store to an item can change them. */
  const tote_bags bags = sorted->job->lookup.bags;
  const tote_plan plan = sorted->job->lookup.plan;
  const int64_t rows = sorted->table->rows;
  const float scale = tote_sink_scale(sorted->job);
  for (int64_t bag = first, from = tote_offset(&bags, first); bag < end; bag++) {
    const int64_t to = tote_offset(&bags, bag + 1);
    add_items(&bags, rows, plan.bad_ids, from, to, source++, 0,
              tote_bag_factor(plan.pooling, &bags, bag, to - from) * scale, item);
    item += to - from;
    from = to;
  }
}

/* Copies some rows of the gradient into the workspace, if this table's gradient is packed. */
static void pack_rows(const tote_table_batch *table_batch, const tote_workspace *workspace,
                      int64_t start, int64_t stride, int64_t rows, int64_t to_row) {
  const tote_backward_job *job = workspace->sorted.job;
  const int width = workspace->sorted.table->width;
  if (workspace->size.packed && !table_batch->counting)
    table_batch->kernels->pack(job->gradient, start, stride, rows, width, tote_clip_of(&job->step),
                               workspace->packed + to_row * tote_packed_stride(width));
}

/* Writes the items, and packs the gradient, for one task's share of every slice of its table. */
static void collect_share(void *argument, int64_t task, int32_t worker) {
  (void)worker;
  const tote_table_batch *table_batch = argument;
  const tote_workspace *workspace = tote_workspace_of_task(table_batch, task);
  const tote_backward_job *job = workspace->sorted.job;
  const int64_t share = task - workspace->first_task, shares = workspace->tasks;
  const tote_table *table = workspace->sorted.table;
  const tote_bags *bags = &job->lookup.bags;
  const tote_pooling pooling = job->lookup.plan.pooling;
  tote_sort_item *items = workspace->sorter.items;
  int64_t items_before = 0, bags_before = 0;

  for (int64_t s = 0; s < slice_count(job, table); s++) {
    const tote_slice slice = slice_of(job, table, s);
    const int64_t start = tote_offset(bags, slice.first_bag);
    const int64_t length = tote_offset(bags, slice.end_bag) - start;
    if (pooling == TOTE_POOL_NONE) {
      const int64_t first = tote_range_start(length, share, shares), slot = items_before + first;
      const int64_t end = tote_range_start(length, share + 1, shares);
      add_items(bags, table->rows, job->lookup.plan.bad_ids, start + first, start + end,
                workspace->size.packed ? slot : start + first, 1, tote_sink_scale(job),
                items + slot);
      pack_rows(table_batch, workspace, (start + first) * table->width, table->width, end - first,
                slot);
    } else {
      const int64_t first =
          tote_cpu_share_bags(bags, slice.first_bag, slice.end_bag, share, shares);
      const int64_t end =
          tote_cpu_share_bags(bags, slice.first_bag, slice.end_bag, share + 1, shares);
      const int64_t source = bags_before + first - slice.first_bag;
      add_bags(&workspace->sorted, first, end, source,
               items + (items_before + tote_offset(bags, first) - start));
      pack_rows(table_batch, workspace, tote_bag_output(&slice, first), slice.output_stride,
                end - first, source);
    }
    items_before += length;
    bags_before += slice.end_bag - slice.first_bag;
  }
}

/* Points a table's sorted lookups at their items and their gradient, leaving out the sorted items
 * that name no row. */
static void finish_sorted_lookups(tote_workspace *workspace) {
  tote_sorted_lookups *sorted = &workspace->sorted;
  const tote_backward_job *job = sorted->job;
  const bool packs = workspace->size.packed > 0;
  sorted->items = workspace->sorter.items;
  sorted->count = workspace->size.items;
  if (!workspace->size.chunks)
    sorted->count = tote_find_row(sorted->items, 0, sorted->count, sorted->table->rows);
  sorted->gradient = packs ? workspace->packed : job->gradient.data;
  sorted->gradient_stride = packs ? tote_packed_stride(sorted->table->width) : sorted->table->width;
  if (!packs && job->lookup.plan.pooling != TOTE_POOL_NONE) {
    const tote_slice slice = slice_of(job, sorted->table, 0);
    sorted->gradient += slice.output;
    sorted->gradient_stride = slice.output_stride;
  }
  sorted->gradient_is_far =
      !packs || workspace->tasks > 1 || workspace->size.packed * 4 > NEAR_BYTES;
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
  const int64_t first = tote_range_start(own.count, chunk, chunks), length = sums_length(own.table);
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
static void scatter(const tote_table_batch *table_batch, tote_workspace *workspace) {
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
      items[count] = (tote_sort_item){row, (uint32_t)(chunk * rows + row), 1.0f};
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

void tote_collect(tote_table_batch *table_batch) {
  tote_parallel_for(&table_batch->thread_pool, table_batch->tasks, collect_share, table_batch);
  tote_sort_each(&table_batch->thread_pool, &table_batch->workspaces->sorter,
                 sizeof *table_batch->workspaces, table_batch->table_count);
  for (int64_t i = 0; i < table_batch->table_count; i++) {
    tote_workspace *workspace = &table_batch->workspaces[i];
    finish_sorted_lookups(workspace);
    if (tote_scatters_in_place(workspace->sorted.job, workspace->size.chunks))
      scatter_in_place(table_batch, &workspace->sorted);
    else if (workspace->size.chunks)
      scatter(table_batch, workspace);
  }
}

typedef struct sparse_items_args {
  const tote_backward_job *job;
  tote_sort_item *items;
} sparse_items_args;

/* Writes an item for each of entries [first, end) of a sparse gradient. */
static int64_t make_sparse_items(const void *argument, int64_t first, int64_t end) {
  const sparse_items_args *args = argument;
  const float scale = tote_sink_scale(args->job);
  for (int64_t e = first; e < end; e++) {
    const int64_t row = args->job->from.rows[e];
    args->items[e] =
        (tote_sort_item){row < 0 ? args->job->lookup.plan.total_rows : row, (uint32_t)e, scale};
  }
  return 0;
}

void tote_collect_sparse(const tote_thread_pool *thread_pool, tote_sorter *sorter,
                         const tote_backward_job *job) {
  const int64_t count = *job->from.count;
  const sparse_items_args args = {job, sorter->items};
  (void)tote_parallel_sum(thread_pool, count, count * 4, make_sparse_items, &args);
  tote_sort(thread_pool, sorter, count, job->lookup.plan.total_rows);
}
