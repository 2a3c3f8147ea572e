/* This pass turns the ids of a pruned table into rows before the lookup. If the lookup did it, each
 * prefetch of a row would first have to wait for the remap. */
#include "common/remap.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "cpu/cpu.h"

enum { AHEAD = 64, WINDOW = 16 /* the elements of a hash that are searched at once */ };

#ifdef __SSE2__
/* Returns a mask of those among four INT32 pairs that hold `key` or are free. */
TOTE_INLINE __m128i match_pairs(const int32_t *pairs, int32_t key) {
  const __m128i keys = (__m128i)_mm_shuffle_ps(_mm_loadu_ps((const float *)pairs),
                                               _mm_loadu_ps((const float *)pairs + 4), 0x88);
  return _mm_cmpeq_epi32(keys, _mm_set1_epi32(key)) | _mm_cmpeq_epi32(keys, _mm_setzero_si128());
}
#endif

/* Does what tote_hash_find does. Searches differ in length, so the end of a loop over pairs is
 * often mispredicted. But nearly all end within one window, which is searched with no branch. */
TOTE_INLINE int64_t find_pair(tote_view hash, int64_t at, int64_t id) {
#ifdef __SSE2__
  if (hash.type == TOTE_INT32 && at + WINDOW <= hash.count) {
    const int32_t *pairs = (const int32_t *)hash.data + at, key = (int32_t)id + 1;
    /* Each pair has two bits here, as it has two elements. */
    const int found = _mm_movemask_epi8(
        _mm_packs_epi32(match_pairs(pairs, key), match_pairs(pairs + WINDOW / 2, key)));
    if (!TOTE_UNLIKELY(!found)) return at + __builtin_ctz((unsigned)found);
  }
#endif
  return tote_hash_find(hash, at, id);
}

TOTE_INLINE void prefetch_element(tote_view remap, int64_t at) {
  const uintptr_t size = remap.type == TOTE_INT32 ? 4 : 8;
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): the id has not been checked */
  __builtin_prefetch((const void *)((uintptr_t)remap.data + (uintptr_t)at * size));
}

/* Prefetches what the search for an id will read. For a hash it sets `*start` to where that begins,
 * which saves hashing the id again. */
TOTE_INLINE void prepare_search(const tote_table *table, tote_view remap, int64_t id,
                                int64_t *start) {
  const int64_t at = tote_remap_start(table, id);
  prefetch_element(remap, at);
  if (table->remap != TOTE_REMAP_HASH) return;
  prefetch_element(remap, at + (remap.type == TOTE_INT32 ? WINDOW : WINDOW / 2) - 1);
  *start = at;
}

/* Returns the row of any id, or -1. A bad id adds 1 to `*bad`. */
static int64_t row_of(const tote_lookup *lookup, const tote_table *table, int64_t id,
                      int64_t *bad) {
  id = tote_row_of_id(id, table->id_count, lookup->plan.bad_ids, bad);
  return id < 0 ? -1 : tote_remapped(table, tote_remap_of(&lookup->storage, table), id);
}

/* Writes the rows of the ids at positions [first, end) to the same positions in r->rows, and
 * returns the count of bad ids. `remap` and `type` stand in for the table's, so that they can be
 * constants. */
TOTE_INLINE int64_t remap_as(tote_remap remap, tote_type type, tote_remapper *r,
                             const tote_bag_range *range, int64_t first, int64_t end) {
  tote_table table = *range->table;
  table.remap = remap;
  tote_view map = tote_remap_of(&range->lookup->storage, &table);
  map.type = type;
  const tote_view ids = range->lookup->bags.ids;
  int64_t *rows = r->rows, bad = 0;
  for (int64_t p = first; p < tote_min(first + AHEAD, end); p++)
    prepare_search(&table, map, tote_int_at(ids, p), &rows[p]);
  for (int64_t p = first; p < end; p++) {
    if (p + AHEAD < end) prepare_search(&table, map, tote_int_at(ids, p + AHEAD), &rows[p + AHEAD]);
    const int64_t id = tote_int_at(ids, p);
    if (TOTE_UNLIKELY((uint64_t)id >= (uint64_t)table.id_count))
      rows[p] = row_of(range->lookup, range->table, id, &bad);
    else if (remap == TOTE_REMAP_HASH)
      rows[p] = tote_row_in_pair(map, find_pair(map, rows[p], id), id);
    else
      rows[p] = tote_int_at(map, id);
    if (TOTE_UNLIKELY(tote_id_is_bad(rows[p], table.rows))) atomic_store(&r->damaged, true);
  }
  return bad;
}

static int64_t remap_ids(tote_remapper *r, const tote_bag_range *range, int64_t first,
                         int64_t end) {
  const tote_remap remap = range->table->remap;
  if (tote_remap_type(range->table) == TOTE_INT64)
    return remap_as(remap, TOTE_INT64, r, range, first, end);
  return remap == TOTE_REMAP_ARRAY ? remap_as(TOTE_REMAP_ARRAY, TOTE_INT32, r, range, first, end)
                                   : remap_as(TOTE_REMAP_HASH, TOTE_INT32, r, range, first, end);
}

/* Moves the rows that are not -1 among positions [first, end), and their weights, down to position
 * `to`. Returns the position after them. */
static int64_t close_gaps(const tote_remapper *r, const float *weights, int64_t first, int64_t end,
                          int64_t to) {
  for (int64_t p = first; p < end; p++) {
    const int64_t row = r->rows[p];
    if (weights) r->weights[to] = weights[p];
    r->rows[to] = row;
    to += row >= 0;
  }
  return to;
}

/* Visits a range of bags with their pruned ids taken out, so that the kernel does not mispredict a
 * branch for each. The visitor sees some bags at a time, as a batch of their own. */
static void visit_kept_rows(const tote_remapper *r, const tote_bag_range *range, int32_t worker) {
  enum { BAGS_AT_ONCE = 512 };
  const tote_bags *bags = &range->lookup->bags;
  int64_t offsets[BAGS_AT_ONCE + 1];
  float divisors[BAGS_AT_ONCE]; /* A pruned id still counts in a mean. */
  tote_lookup kept = *range->lookup;
  kept.bags.ids = (tote_view){r->rows, bags->ids.count, TOTE_INT64};
  kept.bags.offsets = (tote_view){offsets, BAGS_AT_ONCE + 1, TOTE_INT64};
  kept.bags.divisors = divisors;
  if (bags->weights) kept.bags.weights = r->weights;
  for (int64_t first = range->first; first < range->end; first += BAGS_AT_ONCE) {
    tote_bag_range some = {&kept, range->table, range->slice,
                           .end = tote_min(BAGS_AT_ONCE, range->end - first)};
    some.slice.output = tote_bag_output(&range->slice, first);
    some.slice.first_bag = 0;
    offsets[0] = tote_offset(bags, first);
    for (int64_t i = 0; i < some.end; i++) {
      const int64_t start = tote_offset(bags, first + i), end = tote_offset(bags, first + i + 1);
      offsets[i + 1] = close_gaps(r, bags->weights, start, end, offsets[i]);
      divisors[i] = bags->divisors ? bags->divisors[first + i] : (float)(end - start);
    }
    (void)r->visit(r->argument, &some, worker);
  }
}

/* Visits a range of positions, with their rows in place of their ids. */
static void visit_all_rows(const tote_remapper *r, tote_bag_range range, int32_t worker) {
  tote_lookup of_rows = *range.lookup;
  of_rows.bags.ids = (tote_view){r->rows, of_rows.bags.ids.count, TOTE_INT64};
  range.lookup = &of_rows;
  (void)r->visit(r->argument, &range, worker);
}

int64_t tote_cpu_visit_remapped(const void *remapper, const tote_bag_range *range, int32_t worker) {
  tote_remapper *r = (tote_remapper *)remapper;
  if (!tote_is_pruned(range->table)) return r->visit(r->argument, range, worker);
  const tote_bags *bags = &range->lookup->bags;
  const bool pools = range->lookup->plan.pooling != TOTE_POOL_NONE;
  const int64_t bad = remap_ids(r, range, pools ? tote_offset(bags, range->first) : range->first,
                                pools ? tote_offset(bags, range->end) : range->end);
  if (pools)
    visit_kept_rows(r, range, worker);
  else
    visit_all_rows(r, *range, worker);
  return bad;
}

tote_fault tote_cpu_remap_fault(const tote_lookup *lookup) {
  const tote_plan *plan = &lookup->plan;
  const tote_bags *bags = &lookup->bags;
  for (int64_t f = 0; f < plan->feature_count; f++) {
    const tote_table *table = &plan->tables[plan->features[f].table];
    const int64_t end =
        tote_is_pruned(table) ? tote_offset(bags, tote_feature_first_bag(bags, f + 1)) : 0;
    for (int64_t p = tote_offset(bags, tote_feature_first_bag(bags, f)); p < end; p++) {
      const int64_t id = tote_int_at(bags->ids, p), row = row_of(lookup, table, id, &(int64_t){0});
      if (tote_id_is_bad(row, table->rows)) return tote_remap_fault(plan, table, id, row);
    }
  }
  return tote_no_fault();
}
