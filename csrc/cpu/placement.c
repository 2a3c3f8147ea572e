/* This file prefetches a batch. For tables on a disk, it starts all the reads together. For cached
 * tables, it keeps only the cache's directory: the CPU has no nearer memory to copy rows to, but
 * the directory counts the hits that a GPU would have. */
#include <unistd.h>

#include "core/system.h"
#include "cpu/cpu.h"
#include "cpu/sort.h"
#include "common/cache.h"
#include "common/traits.h"

/* A target says what each id is turned into: its key in the cache, or the pages of its remap, of
 * its weights or, from 0 on, of that state. */
enum { KEYS = -3, REMAP = -2, WEIGHTS = -1 };

/* This holds the sorted items of one target. */
typedef struct item_sorting {
  const tote_lookup *lookup;
  tote_sorter sorter;
  int64_t count;
  int page_bits;
  uintptr_t first_page; /* the page that an item's row counts from */
} item_sorting;

/* Returns an item whose row is the first page of some bytes, and whose source is their count of
 * pages. */
static tote_sort_item pages_at(const item_sorting *sorting, uintptr_t start, int64_t bytes) {
  const uintptr_t first = start >> sorting->page_bits,
                  last = (start + (uintptr_t)bytes - 1) >> sorting->page_bits;
  return (tote_sort_item){.row = (int64_t)first, .term.source = (uint32_t)(last - first + 1)};
}

/* Returns the page on which the remap's search for an id starts. It nearly always ends there
 * too. For a keyed table, `id` is the number of the search's first bucket. */
static tote_sort_item remap_page(const item_sorting *sorting, const tote_table *table, int64_t id) {
  if (tote_is_keyed(table))
    return pages_at(sorting,
                    (uintptr_t)(tote_dictionary_of(&sorting->lookup->storage, table).buckets + id),
                    sizeof(tote_bucket));
  const int64_t size = tote_remap_element_size(table);
  return pages_at(sorting,
                  (uintptr_t)tote_remap_of(&sorting->lookup->storage, table).data +
                      (uintptr_t)(tote_remap_start(table, id) * size),
                  size);
}

/* Returns the pages of a row's weights, or of one of its states. */
static tote_sort_item pages_of(const item_sorting *sorting, const tote_table *table, int target,
                               int64_t row) {
  const tote_storage own = tote_storage_for(&sorting->lookup->storage, table);
  const bool weights = target == WEIGHTS;
  const int64_t bytes =
      weights ? tote_row_bytes(table->type, table->width)
              : 4 * tote_state_width(sorting->lookup->plan.optimizer, target, table->width);
  const uintptr_t start =
      weights
          ? (uintptr_t)(own.weights + table->weight_offset + row * table->row_stride)
          : (uintptr_t)(own.state[target] + table->state_offset[target]) + (uintptr_t)(row * bytes);
  return pages_at(sorting, start, bytes);
}

static bool has_target(const tote_lookup *lookup, const tote_table *table, int target) {
  if (target == KEYS) return table->placement == TOTE_PLACE_CACHED;
  if (target == REMAP)
    return (tote_is_pruned(table) || tote_holds_keys(&lookup->bags, table)) &&
           (table->paged || lookup->plan.in_file);
  return table->paged &&
         (target == WEIGHTS || (lookup->storage.updates &&
                                tote_state_width(lookup->plan.optimizer, target, table->width)));
}

/* Makes an item for each id of the batch that has a target, and sorts them. */
static void sort_items(const tote_thread_pool *thread_pool, item_sorting *sorting, int target) {
  const tote_plan *plan = &sorting->lookup->plan;
  const tote_bags *bags = &sorting->lookup->bags;
  tote_sort_item *items = sorting->sorter.items;
  int64_t count = 0, least = INT64_MAX, most = 0;
  for (int64_t f = 0; f < plan->feature_count; f++) {
    const tote_table *table = &plan->tables[plan->features[f].table];
    if (!has_target(sorting->lookup, table, target)) continue;
    const int64_t end = tote_offset(bags, tote_feature_first_bag(bags, f + 1));
    for (int64_t p = tote_offset(bags, tote_feature_first_bag(bags, f)); p < end; p++) {
      int64_t bad = 0;
      int64_t id = tote_int_at(bags->ids, p);
      if (tote_holds_keys(bags, table)) {
        const tote_dictionary d = tote_dictionary_of(&sorting->lookup->storage, table);
        id = target == REMAP ? tote_home_bucket(&d, tote_key_hash(tote_key_of(id))) - d.buckets
                             : tote_find_id(&d, id);
      }
      const int64_t row = target == REMAP
                              ? tote_row_of_id(id, table->id_count, plan->bad_ids, &bad)
                              : tote_row_to_prefetch(plan, &sorting->lookup->storage, table, id);
      if (row < 0) continue;
      items[count] = target == KEYS
                         ? (tote_sort_item){.row = tote_cache_key(&plan->cache, table, row)}
                     : target == REMAP ? remap_page(sorting, table, row)
                                       : pages_of(sorting, table, target, row);
      least = tote_min(least, items[count].row);
      most = tote_max(most, items[count++].row);
    }
  }
  if (target == KEYS) least = 0;
  for (int64_t i = 0; least && i < count; i++) items[i].row -= least;
  sorting->first_page = (uintptr_t)least;
  sorting->count = count;
  if (count) tote_sort(thread_pool, &sorting->sorter, count, most - least);
}

/* Makes one request for each run of neighbouring pages. No request waits for its read. */
static int64_t request_pages(const void *argument, int64_t first, int64_t end) {
  const item_sorting *sorting = argument;
  const tote_sort_item *items = sorting->sorter.items;
  while (first < end) {
    const int64_t start = items[first].row;
    int64_t stop = start;
    for (; first < end && items[first].row <= stop; first++)
      stop = tote_max(stop, items[first].row + items[first].term.source);
    tote_prefetch_pages((sorting->first_page + (uintptr_t)start) << sorting->page_bits,
                        (stop - start) << sorting->page_bits);
  }
  return 0;
}

/* Updates the cache's directory and counters from the sorted keys. */
static void update_directory(const item_sorting *sorting) {
  char *cache = sorting->lookup->storage.cache;
  int64_t *counts = (int64_t *)cache;
  const tote_keys keys = {(const char *)sorting->sorter.items, sizeof(tote_sort_item),
                          sorting->count};
  counts[TOTE_PREFETCHES]++;
  for (int64_t at = 0; at < sorting->count;)
    at = tote_refill_set(&sorting->lookup->plan.cache, cache, keys, at, NULL, counts);
}

static int64_t lay_out(const tote_context *context, item_sorting *sorting, void *base) {
  tote_arena arena = {base, 0};
  sorting->sorter.items =
      tote_arena_alloc(&arena, sorting->lookup->bags.ids.count, sizeof(tote_sort_item));
  sorting->sorter.spare =
      tote_arena_alloc(&arena, sorting->lookup->bags.ids.count, sizeof(tote_sort_item));
  sorting->sorter.counts = tote_arena_alloc(
      &arena, (int64_t)context->thread_pool.threads * TOTE_DIGITS, sizeof(uint32_t));
  return arena.used;
}

tote_status tote_cpu_prefetch(tote_context *context, const tote_lookup *lookup) {
  enum { REQUEST_COST = 4096 }; /* in elements of a lookup */
  if (!tote_cpu_check_offsets(context, lookup)) return TOTE_OK;
  item_sorting sorting = {.lookup = lookup, .page_bits = tote_bit_count(sysconf(_SC_PAGESIZE) - 1)};
  TOTE_TRY(tote_reserve(context, lay_out(context, &sorting, NULL)));
  (void)lay_out(context, &sorting, context->scratch.data);
  if (lookup->plan.cache.sets) {
    sort_items(&context->thread_pool, &sorting, KEYS);
    update_directory(&sorting);
  }
  for (int target = REMAP; target < TOTE_MAX_STATES; target++) {
    sort_items(&context->thread_pool, &sorting, target);
    (void)tote_parallel_sum(&context->thread_pool, sorting.count, sorting.count * REQUEST_COST,
                            request_pages, &sorting);
  }
  return TOTE_OK;
}

tote_status tote_cpu_flush(tote_context *context, const tote_lookup *lookup) {
  (void)context;
  const tote_cache_plan *c = &lookup->plan.cache;
  memset(tote_cache_words(c, lookup->storage.cache, TOTE_CACHE_TAGS), 0,
         (size_t)c->sets * TOTE_WAYS * sizeof(uint32_t));
  return TOTE_OK;
}
