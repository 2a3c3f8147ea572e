/* These functions turn ids into keys that number the rows of all tables in one range, so that one
 * sort orders a batch by table and then by row. They are two modes of the copy primitive. */
#ifndef TOTE_COMMON_KEYS_H
#define TOTE_COMMON_KEYS_H

#include "common/copy_job.h"

#ifdef TOTE_LANES_ARE_DEFINED

/* Writes source.start + id for the ids at positions [first, end), whose table has source.rows rows.
 * Returns a fault for the first id that is outside it. */
TOTE_DEVICE_INLINE tote_fault tote_make_keys(const tote_copy_job *job, tote_source source,
                                             int64_t first, int64_t end) {
  int64_t *keys = (int64_t *)job->to.data, bad = 0;
  for (int64_t p = first; p < end; p++) {
    const int64_t id = tote_int_at(job->indices, p);
    keys[p] = (int64_t)((uint64_t)source.start + (uint64_t)id);
    bad |= tote_is_outside(id, source.rows);
  }
  if (!bad) return tote_no_fault();
  while (!tote_is_outside(tote_int_at(job->indices, first), source.rows)) first++;
  return tote_index_fault(job->name, job->indices, first, source.rows);
}

/* Does the same, but accepts any id. The table has two more keys than rows: the first for the id
 * -1, and the last for every other id that is outside it. */
TOTE_DEVICE_INLINE void tote_make_any_keys(const tote_copy_job *job, tote_source source,
                                           int64_t first, int64_t end) {
  int64_t *keys = (int64_t *)job->to.data;
  for (int64_t p = first; p < end; p++) {
    const int64_t id = tote_int_at(job->indices, p);
    keys[p] = source.start + 1 + (id < -1 ? source.rows : tote_min(id, source.rows));
  }
}

#endif
#endif
