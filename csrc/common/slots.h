/* These functions search and fill remaps that the caller keeps apart from any tables, laid out as
 * FBGEMM's operators have them. In an array a slot is a row. In a hash it is a pair of an id and
 * its row, and a free pair has the id -1. */
#ifndef TOTE_COMMON_SLOTS_H
#define TOTE_COMMON_SLOTS_H

#include "common/remap.h"
#include "common/segments.h"

/* Returns the elements of a remap that belong to one table, given that table's range of slots. */
TOTE_INLINE tote_view tote_slots_of(tote_remap kind, tote_view remap, tote_source table) {
  const int64_t each = kind == TOTE_REMAP_HASH ? 2 : 1, size = remap.type == TOTE_INT64 ? 8 : 4;
  const tote_view own = {table.rows ? (const char *)remap.data + table.start * each * size : NULL,
                         table.rows * each, remap.type};
  return own;
}

/* Hashes an id with MurmurHash3's 32-bit or 64-bit finalizer. */
TOTE_INLINE uint64_t tote_mix(tote_type type, int64_t id) {
  if (type == TOTE_INT32) {
    uint32_t x = (uint32_t)id;
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return x ^ (x >> 16);
  }
  uint64_t x = (uint64_t)id;
  x = (x ^ (x >> 33)) * UINT64_C(0xff51afd7ed558ccd);
  x = (x ^ (x >> 33)) * UINT64_C(0xc4ceb9fe1a85ec53);
  return x ^ (x >> 33);
}

/* Returns an id's row, or -1. The search starts at element `start`. */
TOTE_INLINE int64_t tote_slot_row(tote_remap kind, tote_view slots, int64_t start, int64_t id) {
  if (kind == TOTE_REMAP_ARRAY) return tote_int_at(slots, start) | -(int64_t)(start != id);
  const int64_t at = tote_probe(slots, start, id, -1);
  return tote_int_at(slots, at + 1) | -(int64_t)((tote_int_at(slots, at) != id) | (id == -1));
}

TOTE_INLINE bool tote_is_storable(tote_type type, int64_t x) {
  return x >= 0 && tote_fits(type, x);
}

TOTE_INLINE tote_fault tote_unstorable(tote_name name, int64_t index, int64_t x) {
  return tote_problem_in(name, x < 0 ? TOTE_IS_NEGATIVE : TOTE_IS_OUTSIDE, index, x,
                         INT64_C(1) << 31);
}

/* Checks that a hash of this type can hold the id and the row at a position. */
TOTE_INLINE tote_fault tote_entry_fault(tote_type type, int64_t position, int64_t id, int64_t row) {
  if (!tote_is_storable(type, id)) return tote_unstorable(TOTE_IN_BATCH_IDS, position, id);
  if (!tote_is_storable(type, row)) return tote_unstorable(TOTE_IN_ROWS, position, row);
  return tote_no_fault();
}

#ifdef TOTE_LANES_ARE_DEFINED

/* Returns the result of an inlined call, which is compiled three times. Most often the three arrays
 * have the same type, and in the first two copies the compiler knows it. */
#define TOTE_RETURN_BY_TYPES(a, b, c, call)                                                        \
  do {                                                                                             \
    if ((a).type == TOTE_INT32 && (b).type == TOTE_INT32 && (c).type == TOTE_INT32) return call;   \
    if ((a).type == TOTE_INT64 && (b).type == TOTE_INT64 && (c).type == TOTE_INT64) return call;   \
    return call;                                                                                   \
  } while (0)

/* Finds the element at which the search for each of `count` ids starts, and prefetches them all. */
TOTE_DEVICE_INLINE void tote_start_searches(tote_remap kind, tote_view slots, tote_view ids,
                                            int64_t first, int count, int64_t *starts) {
  const tote_divisor pairs =
      tote_divisor_of(kind == TOTE_REMAP_HASH ? (uint64_t)slots.count / 2 : 0);
  for (int i = 0; i < count; i++) {
    const int64_t id = tote_int_at(ids, first + i);
    if (kind == TOTE_REMAP_HASH)
      starts[i] = 2 * (int64_t)tote_divide(tote_mix(slots.type, id), pairs).remainder;
    else
      starts[i] = tote_is_outside(id, slots.count) ? 0 : id;
    tote_prefetch_slot((const char *)slots.data + starts[i] * (slots.type == TOTE_INT64 ? 8 : 4));
  }
}

/* Writes the rows of the ids at positions [first, end), which all belong to one table. A table with
 * no slots keeps its ids. */
TOTE_DEVICE_INLINE tote_fault tote_look_up_rows(tote_remap kind, tote_view slots, tote_view ids,
                                                int64_t first, int64_t end, tote_buffer rows) {
  for (; first < end; first += TOTE_PREFETCHES_IN_FLIGHT) {
    int64_t starts[TOTE_PREFETCHES_IN_FLIGHT];
    const int count = (int)tote_min(end - first, TOTE_PREFETCHES_IN_FLIGHT);
    if (slots.count) tote_start_searches(kind, slots, ids, first, count, starts);
    for (int i = 0; i < count; i++) {
      const int64_t id = tote_int_at(ids, first + i);
      const int64_t row = slots.count ? tote_slot_row(kind, slots, starts[i], id) : id;
      if (TOTE_UNLIKELY(!tote_fits(rows.type, row)))
        return tote_problem_in(TOTE_IN_ROWS, TOTE_OVERFLOWS, first + i, row, rows.type);
      tote_set_int(rows, first + i, row);
    }
  }
  return tote_no_fault();
}

/* Inserts the ids at positions [first, end), in order, into the hash of their one table. The hash
 * must have slots. */
TOTE_DEVICE_INLINE tote_fault tote_insert_rows(tote_view slots, tote_view ids, int64_t first,
                                               int64_t end, tote_view rows) {
  const tote_buffer to = {(void *)slots.data, slots.count, slots.type};
  for (; first < end; first += TOTE_PREFETCHES_IN_FLIGHT) {
    int64_t starts[TOTE_PREFETCHES_IN_FLIGHT];
    const int count = (int)tote_min(end - first, TOTE_PREFETCHES_IN_FLIGHT);
    tote_start_searches(TOTE_REMAP_HASH, slots, ids, first, count, starts);
    for (int64_t i = 0, p = first; i < count; i++, p++) {
      const int64_t id = tote_int_at(ids, p), row = tote_int_at(rows, p);
      if (row == -1) continue;
      const tote_fault fault = tote_entry_fault(to.type, p, id, row);
      if (TOTE_UNLIKELY(fault.kind)) return fault;
      const int64_t at = tote_probe(slots, starts[i], id, -1), found = tote_int_at(slots, at);
      if (TOTE_UNLIKELY((found != id) & (found != -1)))
        return tote_problem_in(TOTE_IN_BATCH_IDS, TOTE_HAS_NO_SLOT, p, id, slots.count / 2);
      tote_set_int(to, at, id);
      tote_set_int(to, at + 1, row);
    }
  }
  return tote_no_fault();
}

#endif
#endif
