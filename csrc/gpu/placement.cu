/* This file fills and empties the row cache, which is set-associative; see common/cache.h.
 *
 * A prefetch has four steps. `make_cache_keys` gives each id a key, and a sort by key brings the
 * rows of each set together. `refill_sets` then decides which rows to bring in and to evict, with a
 * thread for each set. `move_rows` copies them with a whole warp for each row, since the transfers
 * to and from the host take most of the time. A flush is one launch, of `flush_sets`. */
#include "gpu/placement.h"

#include "gpu/batch.h"
#include "gpu/sort.h"

enum { LANES = 32 }; /* a whole warp */

struct prefetch_args {
  tote_lookup lookup;
  tote_reporter reporter;
  tote_pairs pairs;       /* only the keys matter; sets * rows_per_set stands for no row */
  tote_cache_move *moves; /* for each sorted key, what move_rows is to copy */
};

/* Checks the offsets, writes each id's cache key, and clears `moves`. A warp takes a tile of the
 * ids, and a lane takes one id. Shared memory holds only tote_finish_batch's flag. */
TOTE_KERNEL_OF(4) make_cache_keys(TOTE_ARGUMENT(prefetch_args) p) {
  const tote_lookup &lookup = p.lookup;
  const tote_cache_plan *c = &lookup.plan.cache;
  const auto make_key = [&](tote_position position) {
    const auto [active, index, bag] = position;
    if (!active) return;
    int64_t key = c->sets * c->rows_per_set;
    if (bag >= 0) {
      const tote_table *table = &lookup.plan.tables[tote_slice_holding(lookup, bag).table];
      const int64_t row = table->placement == TOTE_PLACE_CACHED
                              ? tote_row_to_prefetch(&lookup.plan, &lookup.storage, table,
                                                     tote_int_at(lookup.bags.ids, index))
                              : -1;
      if (row >= 0) key = tote_cache_key(c, table, row);
    }
    tote_set_pair(p.pairs, index, key, index);
    p.moves[index] = {};
  };
  if (c->sets) tote_each_position(lookup.bags, make_key);
  /* The cache counts its prefetches, but not one whose offsets are bad. */
  auto *prefetches = reinterpret_cast<int64_t *>(lookup.storage.cache);
  if (c->sets && tote_subwarp_index(1) == 0) prefetches[TOTE_PREFETCHES]++;
  if (tote_finish_batch(lookup, p.reporter) && c->sets && threadIdx.x == 0)
    prefetches[TOTE_PREFETCHES]--;
}

/* Updates the tags of each set that the batch names, and writes the copies that this needs to
 * `moves`. A thread takes a sorted key, and the one with a set's first key does that whole set.
 * Each warp then adds its hits and misses to the cache's counters. It uses no shared memory. */
TOTE_KERNEL refill_sets(TOTE_ARGUMENT(prefetch_args) p) {
  if (tote_is_cancelled(p.reporter, LANES)) return;
  const tote_cache_plan *c = &p.lookup.plan.cache;
  char *cache = p.lookup.storage.cache;
  const tote_keys keys = {static_cast<const char *>(p.pairs.keys[0]), tote_key_size(p.pairs),
                          p.pairs.count};
  int64_t counts[TOTE_COUNTERS] = {};
  TOTE_EACH_ITEM (i, p.pairs.count, 1) {
    const int64_t set = tote_key(keys, i) / c->rows_per_set;
    if (set < c->sets && (i == 0 || tote_key(keys, i - 1) < set * c->rows_per_set))
      tote_refill_set(c, cache, keys, i, p.moves, counts);
  }
  if (!tote_ballot(counts[TOTE_LOOKUPS], LANES)) return;
  TOTE_UNROLL for (int k = TOTE_LOOKUPS; k < TOTE_COUNTERS; k++) {
    const auto sum = tote_lanes_sum(static_cast<unsigned long long>(counts[k]), LANES);
    if (tote_lane(LANES) == 0 && sum)
      atomicAdd(reinterpret_cast<unsigned long long *>(cache) + k, sum);
  }
}

template <typename Word> TOTE_DEVICE void copy_words(char *to, const char *from, int64_t bytes) {
  for (int64_t i = tote_lane(LANES); i * static_cast<int64_t>(sizeof(Word)) < bytes; i += LANES)
    reinterpret_cast<Word *>(to)[i] = reinterpret_cast<const Word *>(from)[i];
}

/* Copies a row from its table to a cache line, or back if `to_table`. The whole warp calls it. */
TOTE_DEVICE void move_row(const tote_lookup &lookup, tote_cache_slot slot, int64_t line,
                          bool to_table) {
  const tote_plan &plan = lookup.plan;
  const int64_t number = tote_number_of(&plan.cache, slot);
  if (number >= plan.cache.rows) return; /* the caller's buffer was not zeroed */
  const tote_table &table = plan.tables[tote_find_struct(
      &plan.tables->first_cached, sizeof(tote_table), plan.table_count, number)];
  char *row = tote_row_address(lookup, table, number - table.first_cached, -1);
  char *cached = tote_cache_line(&plan.cache, lookup.storage.cache, line);
  char *to = to_table ? row : cached;
  const char *from = to_table ? cached : row;
  const int64_t steps = reinterpret_cast<int64_t>(row) | table.row_stride;
  const int64_t bytes = tote_row_bytes(table.type, table.width);
  if (steps % 16 == 0)
    copy_words<vu>(to, from, bytes);
  else if (steps % 4 == 0)
    copy_words<uint32_t>(to, from, bytes);
  else
    copy_words<char>(to, from, bytes);
}

/* Makes the copies in `moves`: an evicted row goes back to its table if it is dirty, and the new
 * row takes its line. A warp takes 32 sorted keys. Each lane looks at one key's move, and the whole
 * warp then copies one row at a time. It uses no shared memory. */
TOTE_KERNEL move_rows(TOTE_ARGUMENT(prefetch_args) p) {
  const int64_t rows_per_set = p.lookup.plan.cache.rows_per_set;
  TOTE_EACH_ITEM (window, tote_divide_up(p.pairs.count, LANES), LANES) {
    const int64_t first = window * LANES, own = first + tote_lane(LANES);
    for (uint32_t left = tote_ballot(own < p.pairs.count && p.moves[own].way, LANES); left;
         left &= left - 1) {
      const int64_t at = first + __ffs(static_cast<int>(left)) - 1,
                    key = tote_pair_key(p.pairs, at);
      const tote_cache_move move = p.moves[at];
      const int64_t set = key / rows_per_set, line = set * TOTE_WAYS + move.way - 1;
      if (move.written) {
        move_row(p.lookup, {set, move.written - 1}, line, true);
        tote_sync_subwarp(LANES); /* The two copies may use words of different sizes. */
      }
      move_row(p.lookup, {set, key - set * rows_per_set}, line, false);
    }
  }
}

/* Writes every dirty line back to its table, and marks all lines empty. A warp takes a set. Each
 * lane looks at one of its 32 lines, and the whole warp then copies one row at a time. It uses no
 * shared memory. */
TOTE_KERNEL flush_sets(TOTE_ARGUMENT(tote_lookup) lookup) {
  static_assert(int{LANES} == int{TOTE_WAYS}, "a lane looks at one line");
  const tote_cache_plan *c = &lookup.plan.cache;
  TOTE_EACH_ITEM (set, c->sets, LANES) {
    const int64_t first = set * TOTE_WAYS, line = first + tote_lane(LANES);
    uint32_t *tag = tote_cache_words(c, lookup.storage.cache, TOTE_CACHE_TAGS) + line;
    char *dirty = tote_cache_dirty(c, lookup.storage.cache, line);
    const uint32_t written = *dirty ? *tag : 0;
    *tag = 0;
    *dirty = 0;
    for (uint32_t left = tote_ballot(written, LANES); left; left &= left - 1) {
      const int way = __ffs(static_cast<int>(left)) - 1;
      move_row(lookup, {set, tote_shuffle(written, way, LANES) - 1}, first + way, true);
    }
  }
}

tote_status tote_gpu_prefetch(tote_context *context, const tote_lookup *lookup) {
  const tote_cache_plan &c = lookup->plan.cache;
  const int64_t count = c.sets ? lookup->bags.ids.count : 0;
  prefetch_args p = {*lookup, tote_gpu_of(context)->reporter, {}, nullptr};
  TOTE_TRY(tote_gpu_size_pairs(count, c.sets * c.rows_per_set, &p.pairs));
  TOTE_TRY(tote_begin_batch(context, &p.lookup, [&](tote_arena *arena) {
    tote_place_pairs(&p.pairs, tote_arena_alloc, arena);
    tote_arena_array(arena, &p.moves, count);
  }));
  TOTE_TRY(tote_launch(context, make_cache_keys, tote_position_blocks(lookup->bags), p));
  TOTE_TRY(tote_gpu_sort(context, &p.pairs));
  TOTE_TRY(tote_launch(context, refill_sets, tote_blocks(count), p));
  return tote_launch(context, move_rows, tote_blocks(count), p);
}

tote_status tote_gpu_flush(tote_context *context, const tote_lookup *lookup) {
  return tote_launch(context, flush_sets, tote_blocks(lookup->plan.cache.sets, LANES), *lookup);
}
