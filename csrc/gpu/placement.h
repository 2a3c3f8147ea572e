/* This file finds the address of a row, which may be in its table or in the cache. */
#ifndef TOTE_GPU_PLACEMENT_H
#define TOTE_GPU_PLACEMENT_H

#include "gpu/kernel.h"
#include "common/cache.h"

/* Returns the cache line that holds a row, or -1. */
TOTE_DEVICE int64_t tote_line_of(const tote_lookup &lookup, const tote_table &table, int64_t row) {
  if (table.placement != TOTE_PLACE_CACHED) return -1;
  const tote_cache_plan *c = &lookup.plan.cache;
  return tote_find_line(c, lookup.storage.cache, tote_slot_of(c, table.first_cached + row));
}

/* Returns the address of a row: in its cache line, or in its table if `line` is -1. */
TOTE_DEVICE char *tote_row_address(const tote_lookup &lookup, const tote_table &table, int64_t row,
                                   int64_t line) {
  if (line >= 0) return tote_cache_line(&lookup.plan.cache, lookup.storage.cache, line);
  return tote_rows_of(&lookup.storage, &table) + row * table.row_stride;
}

/* Returns where to read a row. A negative one is no row, and reads as zeros in every type. */
TOTE_DEVICE const char *tote_find_row(const tote_lookup &lookup, const tote_table &table,
                                      int64_t row) {
  if (row < 0) return lookup.plan.zero_row;
  return tote_row_address(lookup, table, row, tote_line_of(lookup, table, row));
}

#endif
