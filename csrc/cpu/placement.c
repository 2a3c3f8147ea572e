/* Prefetching: reads from a disk are started together, and the cache is kept as a directory alone.
 * All memory is as near as any other here, but the directory counts the hits that a GPU would have.
 */
#include <unistd.h>

#include "core/system.h"
#include "cpu/cpu.h"
#include "cpu/sort.h"
#include "common/cache.h"
#include "common/traits.h"

/* What the ids are turned into: keys of the cache, or pages of a remap, the weights or a state. */
enum { KEYS = -3, REMAP = -2, WEIGHTS = -1 };

typedef struct listing {
  const tote_lookup *lookup;
  tote_sorter sorter;
  int64_t count;
  int page_bits;
  uintptr_t first_page; /* which an item's row counts from */
} listing;

/* An item's row is its first page, and its source the count of them. */
static tote_item pages_at(const listing *l, uintptr_t start, int64_t bytes) {
  const uintptr_t first = start >> l->page_bits,
                  last = (start + (uintptr_t)bytes - 1) >> l->page_bits;
  return (tote_item){.row = (int64_t)first, .source = (uint32_t)(last - first + 1)};
}

/* Where the search for an id starts, which is nearly always the page on which it ends. */
static tote_item remap_page(const listing *l, const tote_table *table, int64_t id) {
  const int64_t size = tote_remap_element_size(table);
  return pages_at(l,
                  (uintptr_t)tote_remap_of(&l->lookup->storage, table).data +
                      (uintptr_t)(tote_remap_start(table, id) * size),
                  size);
}

static tote_item pages_of(const listing *l, const tote_table *table, int part, int64_t row) {
  const tote_storage own = tote_storage_for(&l->lookup->storage, table);
  const bool weights = part == WEIGHTS;
  const int64_t bytes = weights
                            ? tote_row_bytes(table->type, table->width)
                            : 4 * tote_state_width(l->lookup->plan.optimizer, part, table->width);
  const uintptr_t start =
      weights ? (uintptr_t)(own.weights + table->weight_offset + row * table->row_stride)
              : (uintptr_t)(own.state[part] + table->state_offset[part]) + (uintptr_t)(row * bytes);
  return pages_at(l, start, bytes);
}

static bool has_part(const tote_lookup *lookup, const tote_table *table, int part) {
  if (part == KEYS) return table->placement == TOTE_PLACE_CACHED;
  if (part == REMAP) return table->remap && (table->paged || lookup->plan.in_file);
  return table->paged &&
         (part == WEIGHTS || (lookup->storage.updates &&
                              tote_state_width(lookup->plan.optimizer, part, table->width)));
}

/* Lists the batch's items for one part, in order. */
static void list(const tote_thread_pool *thread_pool, listing *l, int part) {
  const tote_plan *plan = &l->lookup->plan;
  const tote_bags *bags = &l->lookup->bags;
  tote_item *items = l->sorter.items;
  int64_t count = 0, least = INT64_MAX, most = 0;
  for (int64_t f = 0; f < plan->feature_count; f++) {
    const tote_table *table = &plan->tables[plan->features[f].table];
    if (!has_part(l->lookup, table, part)) continue;
    const int64_t end = tote_offset(bags, tote_feature_first_bag(bags, f + 1));
    for (int64_t p = tote_offset(bags, tote_feature_first_bag(bags, f)); p < end; p++) {
      int64_t bad = 0;
      const int64_t id = tote_int_at(bags->ids, p);
      const int64_t row = part == REMAP
                              ? tote_row_of_id(id, table->id_count, plan->bad_ids, &bad)
                              : tote_row_to_prefetch(plan, &l->lookup->storage, table, id);
      if (row < 0) continue;
      items[count] = part == KEYS    ? (tote_item){.row = tote_cache_key(&plan->cache, table, row)}
                     : part == REMAP ? remap_page(l, table, row)
                                     : pages_of(l, table, part, row);
      least = tote_min(least, items[count].row);
      most = tote_max(most, items[count++].row);
    }
  }
  if (part == KEYS) least = 0;
  for (int64_t i = 0; least && i < count; i++) items[i].row -= least;
  l->first_page = (uintptr_t)least;
  l->count = count;
  if (count) tote_sort(thread_pool, &l->sorter, count, most - least);
}

/* One request for each run of neighbouring pages. None waits for its read. */
static int64_t request_pages(const void *argument, int64_t first, int64_t end) {
  const listing *l = argument;
  const tote_item *items = l->sorter.items;
  while (first < end) {
    const int64_t start = items[first].row;
    int64_t stop = start;
    for (; first < end && items[first].row <= stop; first++)
      stop = tote_max(stop, items[first].row + items[first].source);
    tote_request_pages((l->first_page + (uintptr_t)start) << l->page_bits, (stop - start)
                                                                               << l->page_bits);
  }
  return 0;
}

static void refill(const listing *l) {
  char *cache = l->lookup->storage.cache;
  int64_t *counts = (int64_t *)cache;
  const tote_keys keys = {(const char *)l->sorter.items, sizeof(tote_item), l->count};
  counts[TOTE_PREFETCHES]++;
  for (int64_t at = 0; at < l->count;)
    at = tote_refill_set(&l->lookup->plan.cache, cache, keys, at, NULL, counts);
}

static int64_t lay_out(const tote_context *context, listing *l, void *base) {
  tote_arena arena = {base, 0};
  l->sorter.items = tote_arena_alloc(&arena, l->lookup->bags.ids.count, sizeof(tote_item));
  l->sorter.spare = tote_arena_alloc(&arena, l->lookup->bags.ids.count, sizeof(tote_item));
  l->sorter.counts = tote_arena_alloc(&arena, (int64_t)context->thread_pool.threads * TOTE_DIGITS,
                                      sizeof(uint32_t));
  return arena.used;
}

tote_status tote_cpu_prefetch(tote_context *context, const tote_lookup *lookup) {
  enum { REQUEST_COST = 4096 }; /* in elements of a lookup */
  if (!tote_cpu_check_offsets(context, lookup)) return TOTE_OK;
  listing l = {.lookup = lookup, .page_bits = tote_bit_count(sysconf(_SC_PAGESIZE) - 1)};
  TOTE_TRY(tote_reserve(context, lay_out(context, &l, NULL)));
  (void)lay_out(context, &l, context->scratch.data);
  if (lookup->plan.cache.sets) {
    list(&context->thread_pool, &l, KEYS);
    refill(&l);
  }
  for (int part = REMAP; part < TOTE_MAX_STATES; part++) {
    list(&context->thread_pool, &l, part);
    (void)tote_parallel_sum(&context->thread_pool, l.count, l.count * REQUEST_COST, request_pages,
                            &l);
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
