/* Turns the lookups of one table into sorted items, and finds or makes the FP32 rows that they
 * point at. */
#include "cpu/table_batch.h"

enum {
  READS_WORTH_PACKING = 4,
  NEAR_BYTES = 512 << 10 /* what surely stays in a core's own cache beside the items */
};

static int64_t slice_count(const tote_backward_job *job, const tote_table *table) {
  return table->reader_count * job->lookup.bags.ranks;
}

static tote_slice slice_of(const tote_backward_job *job, const tote_table *table, int64_t index) {
  const tote_lookup *lookup = &job->lookup;
  const int64_t ranks = lookup->bags.ranks;
  const int64_t feature = lookup->plan.readers[table->first_reader + index / ranks];
  return tote_slice_at(&lookup->plan, &lookup->bags, feature * ranks + index % ranks);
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
  /* Items can point into the gradient itself only if it is one plain FP32 matrix. Even then a slice
   * that is read often is packed: its stride would map it to a few sets of the cache. */
  const bool pools = job->lookup.plan.pooling != TOTE_POOL_NONE;
  const bool packs =
      job->gradient.type != TOTE_FP32 || job->step.max_gradient != 0.0f ||
      (pools && (slices > 1 || (strided && items >= READS_WORTH_PACKING * bag_count)));
  return (tote_workspace_size){.items = items,
                               .packed = packs ? (pools ? bag_count : items) * table->width : 0};
}

/* Items for positions [first, end). A position that names no row gets one that sorts last. */
TOTE_INLINE void add_items(const tote_bags *bags, int64_t rows, tote_bad_ids policy, int64_t first,
                           int64_t end, int64_t source, int64_t source_step, float scale,
                           tote_item *item) {
  const tote_view ids = bags->ids; /* or its type is read again after each item */
  int64_t counted_before = 0;
  for (int64_t p = first; p < end; p++, source += source_step) {
    const int64_t row = tote_row_of_id(tote_int_at(ids, p), rows, policy, &counted_before);
    *item++ = (tote_item){row < 0 ? rows : row, (uint32_t)source,
                          bags->weights ? bags->weights[p] * scale : scale};
  }
}

/* The same for bags [first, end), whose gradients are the rows from `source` on. */
__attribute__((noinline)) static void add_bags(const tote_sorted_lookups *group, int64_t first,
                                               int64_t end, int64_t source, tote_item *item) {
  /* Copies, which the compiler knows that no item can change. */
  const tote_bags bags = group->job->lookup.bags;
  const tote_plan plan = group->job->lookup.plan;
  const int64_t rows = group->table->rows;
  const float scale = tote_sink_scale(group->job);
  for (int64_t bag = first, from = tote_offset(&bags, first); bag < end; bag++) {
    const int64_t to = tote_offset(&bags, bag + 1);
    add_items(&bags, rows, plan.bad_ids, from, to, source++, 0,
              tote_bag_factor(plan.pooling, &bags, bag, to - from) * scale, item);
    item += to - from;
    from = to;
  }
}

static void pack_rows(const tote_table_batch *table_batch, const tote_workspace *space,
                      int64_t start, int64_t stride, int64_t rows, int64_t to_row) {
  const tote_backward_job *job = space->group.job;
  const int width = space->group.table->width;
  if (space->needs.packed && !table_batch->counting)
    table_batch->kernels->pack(job->gradient, start, stride, rows, width, tote_clip_of(&job->step),
                               space->packed + to_row * width);
}

/* Each task takes its share of every slice. */
static void collect_share(void *argument, int64_t task, int32_t worker) {
  (void)worker;
  const tote_table_batch *table_batch = argument;
  const tote_workspace *space = tote_space_of(table_batch, task);
  const tote_backward_job *job = space->group.job;
  const int64_t share = task - space->first_task, shares = space->tasks;
  const tote_table *table = space->group.table;
  const tote_bags *bags = &job->lookup.bags;
  const tote_pooling pooling = job->lookup.plan.pooling;
  tote_item *items = space->sorter.items;
  int64_t items_before = 0, bags_before = 0;

  for (int64_t s = 0; s < slice_count(job, table); s++) {
    const tote_slice slice = slice_of(job, table, s);
    const int64_t start = tote_offset(bags, slice.first_bag);
    const int64_t length = tote_offset(bags, slice.end_bag) - start;
    if (pooling == TOTE_POOL_NONE) {
      const int64_t first = tote_share(length, share, shares), slot = items_before + first;
      const int64_t end = tote_share(length, share + 1, shares);
      add_items(bags, table->rows, job->lookup.plan.bad_ids, start + first, start + end,
                space->needs.packed ? slot : start + first, 1, tote_sink_scale(job), items + slot);
      pack_rows(table_batch, space, (start + first) * table->width, table->width, end - first,
                slot);
    } else {
      const int64_t first =
          tote_cpu_share_bags(bags, slice.first_bag, slice.end_bag, share, shares);
      const int64_t end =
          tote_cpu_share_bags(bags, slice.first_bag, slice.end_bag, share + 1, shares);
      const int64_t source = bags_before + first - slice.first_bag;
      add_bags(&space->group, first, end, source,
               items + (items_before + tote_offset(bags, first) - start));
      pack_rows(table_batch, space, tote_bag_output(&slice, first), slice.output_stride,
                end - first, source);
    }
    items_before += length;
    bags_before += slice.end_bag - slice.first_bag;
  }
}

static void finish_group(tote_workspace *space) {
  tote_sorted_lookups *group = &space->group;
  const tote_backward_job *job = group->job;
  const bool packs = space->needs.packed > 0;
  group->items = space->sorter.items;
  group->count = tote_find_row(group->items, 0, space->needs.items, group->table->rows);
  group->gradient = packs ? space->packed : job->gradient.data;
  group->gradient_stride = group->table->width;
  if (!packs && job->lookup.plan.pooling != TOTE_POOL_NONE) {
    const tote_slice slice = slice_of(job, group->table, 0);
    group->gradient += slice.output;
    group->gradient_stride = slice.output_stride;
  }
  group->gradient_is_far = !packs || space->tasks > 1 || space->needs.packed * 4 > NEAR_BYTES;
}

void tote_collect(tote_table_batch *table_batch) {
  tote_parallel_for(&table_batch->thread_pool, table_batch->tasks, collect_share, table_batch);
  tote_sort_each(&table_batch->thread_pool, &table_batch->spaces->sorter,
                 sizeof *table_batch->spaces, table_batch->space_count);
  for (int64_t i = 0; i < table_batch->space_count; i++) finish_group(&table_batch->spaces[i]);
}

typedef struct listing {
  const tote_backward_job *job;
  tote_item *items;
} listing;

static int64_t list_entries(const void *argument, int64_t first, int64_t end) {
  const listing *l = argument;
  const float scale = tote_sink_scale(l->job);
  for (int64_t e = first; e < end; e++) {
    const int64_t row = l->job->from.rows[e];
    l->items[e] = (tote_item){row < 0 ? l->job->lookup.plan.total_rows : row, (uint32_t)e, scale};
  }
  return 0;
}

void tote_collect_sparse(const tote_thread_pool *thread_pool, tote_sorter *sorter,
                         const tote_backward_job *job) {
  const int64_t count = *job->from.count;
  const listing l = {job, sorter->items};
  (void)tote_parallel_sum(thread_pool, count, count * 4, list_entries, &l);
  tote_sort(thread_pool, sorter, count, job->lookup.plan.total_rows);
}
