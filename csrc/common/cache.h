/* The row cache: where a row may lie in it, and which rows a prefetch replaces.
 *
 * The rows of the cached tables are numbered through, and dealt to the sets in rounds. Each round
 * starts at a hashed set, so that every set has the same `span` of rows and no stride of ids lands
 * in one set. A row's key is set * span + round, so sorting by key brings a set's rows together. */
#ifndef TOTE_COMMON_CACHE_H
#define TOTE_COMMON_CACHE_H

#include "common/batch.h"
#include "common/remap.h"

enum { TOTE_WAYS = 32 }; /* lines in a set */

typedef enum tote_counter {
  TOTE_PREFETCHES,
  TOTE_LOOKUPS,
  TOTE_LOOKUP_HITS,
  TOTE_HITS,
  TOTE_MISSES,
  TOTE_CONFLICTS,
  TOTE_EVICTIONS,
  TOTE_COUNTERS
} tote_counter;

/* The parts of the cache's buffer, in which all zeros is an empty cache. */
typedef enum tote_cache_section {
  TOTE_CACHE_TAGS,   /* for each line: 1 + its row's round, or 0 */
  TOTE_CACHE_STAMPS, /* for each line: the latest prefetch that named its row */
  TOTE_CACHE_DIRTY,  /* for each line: a byte, set if the line is newer than the table */
  TOTE_CACHE_USES,   /* LFU only, for each key: how often it was named */
  TOTE_CACHE_LINES   /* GPUs only */
} tote_cache_section;

/* The counters come first. */
TOTE_INLINE int64_t tote_cache_offset(const tote_cache_plan *c, tote_cache_section part) {
  const int64_t lines = c->sets * TOTE_WAYS,
                uses = c->policy == TOTE_CACHE_LFU ? c->sets * c->span : 0;
  const int64_t offset = 128 + (part <= TOTE_CACHE_DIRTY ? 4 * (int)part : 9) * lines;
  return part == TOTE_CACHE_LINES ? (offset + 4 * uses + 127) & -128 : offset;
}

TOTE_INLINE uint32_t *tote_cache_words(const tote_cache_plan *c, char *cache,
                                       tote_cache_section part) {
  return (uint32_t *)(cache + tote_cache_offset(c, part));
}

TOTE_INLINE char *tote_cache_dirty(const tote_cache_plan *c, char *cache, int64_t line) {
  return cache + tote_cache_offset(c, TOTE_CACHE_DIRTY) + line;
}

TOTE_INLINE char *tote_cache_line(const tote_cache_plan *c, char *cache, int64_t line) {
  return cache + tote_cache_offset(c, TOTE_CACHE_LINES) + line * c->line_bytes;
}

typedef struct tote_slot {
  int64_t set, round;
} tote_slot;

TOTE_INLINE int64_t tote_round_start(const tote_cache_plan *c, int64_t round) {
  const uint32_t once = (uint32_t)round * 0x9e3779b9u, hash = (once ^ (once >> 16)) * 0x85ebca6bu;
  return (int64_t)((uint64_t)hash * (uint64_t)c->sets >> 32);
}

TOTE_INLINE tote_slot tote_slot_of(const tote_cache_plan *c, int64_t number) {
  const int64_t round = number / c->sets;
  const int64_t set = number - round * c->sets + tote_round_start(c, round);
  const tote_slot slot = {set < c->sets ? set : set - c->sets, round};
  return slot;
}

/* The reverse. */
TOTE_INLINE int64_t tote_number_of(const tote_cache_plan *c, tote_slot slot) {
  const int64_t place = slot.set - tote_round_start(c, slot.round);
  return slot.round * c->sets + (place < 0 ? place + c->sets : place);
}

typedef struct __attribute__((aligned(16), may_alias)) tote_four_tags {
  uint32_t at[4];
} tote_four_tags;

/* -1 if the row is not cached. It has no early exit, so that all its loads start at once. */
TOTE_INLINE int64_t tote_find_line(const tote_cache_plan *c, char *cache, tote_slot slot) {
  const uint32_t *tags = tote_cache_words(c, cache, TOTE_CACHE_TAGS) + slot.set * TOTE_WAYS;
  int found = -1;
  for (int way = 0; way < TOTE_WAYS; way += 4) {
    const tote_four_tags four = *(const tote_four_tags *)(tags + way);
    for (int k = 0; k < 4; k++)
      if (four.at[k] == (uint32_t)slot.round + 1) found = way + k;
  }
  return found < 0 ? -1 : slot.set * TOTE_WAYS + found;
}

/* The stored row that an id names, or -1. A prefetch leaves the reporting to the lookup. */
TOTE_INLINE int64_t tote_row_to_prefetch(const tote_plan *plan, const tote_storage *storage,
                                         const tote_table *table, int64_t id) {
  int64_t bad = 0, row = tote_row_of_id(id, table->id_count, plan->bad_ids, &bad);
  if (row >= 0 && table->remap) row = tote_remapped(table, tote_remap_of(storage, table), row);
  return tote_id_is_bad(row, table->rows) ? -1 : row;
}

TOTE_INLINE int64_t tote_cache_key(const tote_cache_plan *c, const tote_table *table, int64_t row) {
  const tote_slot slot = tote_slot_of(c, table->first_cached + row);
  return slot.set * c->span + slot.round;
}

/* A batch's keys in ascending order: uint32s, or int64s that are `stride` bytes apart. */
typedef struct tote_keys {
  const char *data;
  int64_t stride, count;
} tote_keys;

TOTE_INLINE int64_t tote_key(tote_keys keys, int64_t index) {
  const char *at = keys.data + index * keys.stride;
  return keys.stride == 4 ? (int64_t)(*(const uint32_t *)at) : *(const int64_t *)at;
}

/* Where the keys equal to that at `first` end. It gallops, as a hot row's run is long. */
TOTE_INLINE int64_t tote_run_end(tote_keys keys, int64_t first) {
  const int64_t key = tote_key(keys, first);
  int64_t step = 1;
  for (; first + step < keys.count && tote_key(keys, first + step) == key; step *= 2) first += step;
  while (step /= 2)
    if (first + step < keys.count && tote_key(keys, first + step) == key) first += step;
  return first + 1;
}

/* What a prefetch has to copy for one key. */
typedef struct tote_move {
  uint32_t way;     /* 1 + the way that the key's row goes to, or 0 for no move */
  uint32_t written; /* the tag of a dirty row that must first go back to its table, or 0 */
} tote_move;

/* The way that a missing row takes, or -1. `uses` are the set's. */
TOTE_INLINE int tote_choose_way(const tote_cache_plan *c, const uint32_t *tags,
                                const uint32_t *stamps, const uint32_t *uses, uint32_t now,
                                int64_t round) {
  const bool lfu = c->policy == TOTE_CACHE_LFU;
  int chosen = -1;
  int64_t least = lfu ? (int64_t)uses[round] + 1 : 0;
  for (int way = 0; way < TOTE_WAYS; way++) {
    if (tags[way] == 0 || tags[way] > c->span) return way;
    const int64_t age = (uint32_t)(now - stamps[way]),
                  worth = lfu ? (int64_t)uses[tags[way] - 1] : -age;
    if (age >= c->batches && worth < least) {
      chosen = way;
      least = worth;
    }
  }
  return chosen;
}

/* Updates the set whose keys start at `first`, adds to `counts`, and returns where they end. The
 * prefetch has been counted already. `moves` is NULL, or has a zeroed element for each key. */
TOTE_INLINE int64_t tote_refill_set(const tote_cache_plan *c, char *cache, tote_keys keys,
                                    int64_t first, tote_move *moves, int64_t *counts) {
  const int64_t set = tote_key(keys, first) / c->span, base = set * c->span, line = set * TOTE_WAYS;
  const uint32_t now = (uint32_t)((const int64_t *)cache)[TOTE_PREFETCHES];
  uint32_t *tags = tote_cache_words(c, cache, TOTE_CACHE_TAGS) + line;
  uint32_t *stamps = tote_cache_words(c, cache, TOTE_CACHE_STAMPS) + line;
  uint32_t *uses =
      c->policy == TOTE_CACHE_LFU ? tote_cache_words(c, cache, TOTE_CACHE_USES) + base : NULL;

  /* Hits first, so that no miss takes the line of a row that this batch names. */
  int64_t end = first;
  while (end < keys.count && tote_key(keys, end) < base + c->span) {
    const tote_slot slot = {set, tote_key(keys, end) - base};
    const int64_t length = tote_run_end(keys, end) - end, found = tote_find_line(c, cache, slot);
    if (uses) uses[slot.round] = (uint32_t)tote_min(uses[slot.round] + length, UINT32_MAX);
    if (found >= 0) stamps[found - line] = now;
    counts[TOTE_LOOKUPS] += length;
    counts[TOTE_LOOKUP_HITS] += found >= 0 ? length : 0;
    counts[TOTE_HITS] += found >= 0;
    end += length;
  }
  for (int64_t at = first; at < end; at = tote_run_end(keys, at)) {
    const tote_slot slot = {set, tote_key(keys, at) - base};
    if (tote_find_line(c, cache, slot) >= 0) continue;
    const int way = tote_choose_way(c, tags, stamps, uses, now, slot.round);
    counts[TOTE_MISSES]++;
    counts[TOTE_CONFLICTS] += way < 0;
    if (way < 0) continue;
    counts[TOTE_EVICTIONS] += tags[way] != 0;
    char *dirty = tote_cache_dirty(c, cache, line + way);
    const tote_move move = {(uint32_t)way + 1, *dirty ? tags[way] : 0};
    if (moves) moves[at] = move;
    *dirty = 0;
    tags[way] = (uint32_t)slot.round + 1;
    stamps[way] = now;
  }
  return end;
}

#endif
