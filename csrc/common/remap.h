/* A remap takes the ids of a pruned table to its rows. Checkpoints store remaps as they lie in
 * memory, so this layout and the hash can never change.
 *
 * An array holds the row of each id, or -1. A hash holds pairs of (id + 1, row), with 0 for a free
 * pair, and uses linear probing that wraps around. A keyed table's remap is a dictionary
 * (common/dictionary.h), of which only the size is given here. */
#ifndef TOTE_COMMON_REMAP_H
#define TOTE_COMMON_REMAP_H

#include "common/dictionary.h"
#include "common/fault.h"

/* Returns the type of the elements of a table's remap. */
TOTE_INLINE tote_type tote_remap_type(const tote_table *table) {
  return table->id_count <= INT32_MAX && !tote_is_keyed(table) ? TOTE_INT32 : TOTE_INT64;
}

/* Returns the bytes of an element of a table's remap. */
TOTE_INLINE int64_t tote_remap_element_size(const tote_table *table) {
  return tote_remap_type(table) == TOTE_INT32 ? 4 : 8;
}

/* Returns the number of pairs in a table's hash. */
TOTE_INLINE int64_t tote_hash_slots(const tote_table *table) { return 2 * table->rows + 1; }

/* Returns the number of elements in a table's remap, which is 0 if it has none. */
TOTE_INLINE int64_t tote_remap_length(const tote_table *table) {
  if (tote_is_keyed(table)) return tote_dictionary_bytes(table) / 8;
  if (table->remap == TOTE_REMAP_HASH) return 2 * tote_hash_slots(table);
  return table->remap == TOTE_REMAP_ARRAY ? table->id_count : 0;
}

/* Returns a table's remap as an array. */
TOTE_INLINE tote_view tote_remap_of(const tote_storage *storage, const tote_table *table) {
  const tote_view remap = {storage->remap + table->remap_offset, tote_remap_length(table),
                           tote_remap_type(table)};
  return remap;
}

/* Returns the element at which the search for an id starts. */
TOTE_INLINE int64_t tote_remap_start(const tote_table *table, int64_t id) {
  if (table->remap == TOTE_REMAP_ARRAY) return id;
  const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15), once = (uint64_t)id * golden;
  const uint64_t hash = (once ^ (once >> 32)) * golden;
  return 2 * (int64_t)tote_high_product(hash, (uint64_t)tote_hash_slots(table));
}

/* Returns the element of the pair that holds a key, or else of the free pair where it belongs. The
 * search starts at `at`. It is bounded, since a hash may have no free pair. */
TOTE_INLINE int64_t tote_probe(tote_view pairs, int64_t at, int64_t key, int64_t free_key) {
  for (int64_t left = pairs.count; left > 0; left -= 2) {
    const int64_t found = tote_int_at(pairs, at);
    if ((found == key) | (found == free_key)) break;
    at = at + 2 == pairs.count ? 0 : at + 2;
  }
  return at;
}

/* Returns the element of the pair that holds an id, or of the free pair where it belongs. */
TOTE_INLINE int64_t tote_hash_find(tote_view remap, int64_t at, int64_t id) {
  return tote_probe(remap, at, id + 1, 0);
}

/* Returns the row of an id, or -1, given the pair at which the search for it has ended. */
TOTE_INLINE int64_t tote_row_in_pair(tote_view remap, int64_t at, int64_t id) {
  return tote_int_at(remap, at + 1) | -(int64_t)(tote_int_at(remap, at) != id + 1);
}

/* Returns the row that the remap holds for a valid id, or -1. The remap may be damaged, so check
 * the row with tote_id_is_bad. */
TOTE_INLINE int64_t tote_remapped(const tote_table *table, tote_view remap, int64_t id) {
  const int64_t start = tote_remap_start(table, id);
  if (table->remap == TOTE_REMAP_ARRAY) return tote_int_at(remap, start);
  return tote_row_in_pair(remap, tote_hash_find(remap, start, id), id);
}

/* Returns the fault for a remap that gives an id a row outside the table. */
TOTE_INLINE tote_fault tote_remap_fault(const tote_plan *plan, const tote_table *table, int64_t id,
                                        int64_t row) {
  tote_fault fault = tote_fault_of(TOTE_FAULT_REMAP, id, row, table->rows);
  fault.table = table - plan->tables;
  return fault;
}

#endif
