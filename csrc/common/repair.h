/* These functions repair a batch in place. They say what is wrong with an offset or an index, and
 * what it becomes. */
#ifndef TOTE_COMMON_REPAIR_H
#define TOTE_COMMON_REPAIR_H

#include "common/batch.h"
#include "common/problems.h"

/* These are the checked arguments of tote_repair_batch. */
typedef struct tote_repair_job {
  tote_buffer indices, offsets, faults;
  tote_view rows, first_bags;
  int64_t batch_size; /* of every feature, if there are no first_bags */
  bool check_only;
} tote_repair_job;

/* Returns an offset as it now stands in the caller's array. */
TOTE_INLINE int64_t tote_given_offset(const tote_repair_job *job, int64_t index) {
  const tote_view offsets = {job->offsets.data, job->offsets.count, job->offsets.type};
  return tote_int_at(offsets, index);
}

/* Returns an index as it now stands in the caller's array. */
TOTE_INLINE int64_t tote_given_index(const tote_repair_job *job, int64_t position) {
  const tote_view indices = {job->indices.data, job->indices.count, job->indices.type};
  return tote_int_at(indices, position);
}

/* Checks first_bags[feature], which cannot be repaired. */
TOTE_INLINE tote_fault tote_first_bag_fault(const tote_repair_job *job, int64_t feature) {
  const int64_t value = tote_int_at(job->first_bags, feature);
  const int64_t before = feature ? tote_int_at(job->first_bags, feature - 1) : 0;
  if (tote_is_outside(value, job->offsets.count))
    return tote_problem_in(TOTE_IN_FIRST_BAGS, TOTE_IS_OUTSIDE, feature, value, job->offsets.count);
  if (value < before)
    return tote_problem_in(TOTE_IN_FIRST_BAGS, TOTE_DECREASES, feature, value, before);
  return tote_no_fault();
}

/* Checks offsets[index], for a call that only checks. */
TOTE_INLINE tote_fault tote_given_offset_fault(const tote_repair_job *job, int64_t index) {
  const int64_t value = tote_given_offset(job, index), count = job->indices.count;
  const int64_t before = index ? tote_given_offset(job, index - 1) : 0;
  if (index == job->offsets.count - 1 && value != count)
    return tote_problem_in(TOTE_IN_OFFSETS, TOTE_IS_NOT, index, value, count);
  if (tote_is_outside(value, count + 1))
    return tote_problem_in(TOTE_IN_OFFSETS, TOTE_IS_OUTSIDE, index, value, count + 1);
  if (value < before) return tote_problem_in(TOTE_IN_OFFSETS, TOTE_DECREASES, index, value, before);
  return tote_no_fault();
}

/* Returns an offset clamped to the indices. The caller then raises it to the largest before it. */
TOTE_INLINE int64_t tote_clamped_offset(const tote_repair_job *job, int64_t index) {
  if (index == job->offsets.count - 1) return job->indices.count;
  return tote_min(tote_max(tote_given_offset(job, index), 0), job->indices.count);
}

/* Returns the faults that an offset counts as when it is moved. Each bag counts once, and the first
 * bag has both of the first two offsets. A wrong last offset is a fault of the batch. */
TOTE_INLINE int tote_counts_as_fault(const tote_repair_job *job, int64_t index,
                                     bool first_is_moved) {
  return index != 1 || !first_is_moved || index == job->offsets.count - 1;
}

/* Returns where a feature's indices start, once the offsets are valid. */
TOTE_INLINE int64_t tote_first_index(const tote_repair_job *job, int64_t feature) {
  return tote_given_offset(job, job->first_bags.count ? tote_int_at(job->first_bags, feature)
                                                      : feature * job->batch_size);
}

/* This is a range of neighbouring indices that must all be below `rows`. A negative `rows` lets any
 * index pass. */
typedef struct tote_index_range {
  int64_t end, rows;
} tote_index_range;

/* Returns the range that starts at a position: the rest of its feature, or of what is in no bag. */
TOTE_INLINE tote_index_range tote_range_from(const tote_repair_job *job, int64_t position) {
  int64_t low = 0, high = job->rows.count + 1;
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (tote_first_index(job, middle) <= position)
      low = middle + 1;
    else
      high = middle;
  }
  const bool is_last = low > job->rows.count;
  const tote_index_range range = {is_last ? job->indices.count : tote_first_index(job, low),
                                  low == 0 || is_last ? -1 : tote_int_at(job->rows, low - 1)};
  return range;
}

/* Returns whether an index needs repair, given the `rows` of its range. */
TOTE_INLINE bool tote_index_is_bad(int64_t index, int64_t rows) {
  return rows >= 0 && tote_id_is_bad(index, rows);
}

/* Describes the bad index at a position. */
TOTE_INLINE tote_fault tote_bad_index_fault(const tote_repair_job *job, int64_t position) {
  return tote_problem_in(TOTE_IN_BARE_INDICES, TOTE_IS_NO_ROW, position,
                         tote_given_index(job, position), tote_range_from(job, position).rows);
}

#endif
