/* A sparse gradient as back ends see it, and the checks on its content. */
#ifndef TOTE_COMMON_SPARSE_GRAD_H
#define TOTE_COMMON_SPARSE_GRAD_H

#include "common/batch.h"

typedef struct tote_sparse_grad {
  int64_t *rows;
  float *values;
  int64_t *count;
  int64_t capacity;
} tote_sparse_grad;

/* Checks a list's count, and that `more` entries fit behind it. */
TOTE_INLINE tote_fault tote_sparse_count_fault(const tote_sparse_grad *list, int64_t more) {
  const int64_t count = *list->count;
  if (count < 0 || count > list->capacity)
    return tote_fault_of(TOTE_FAULT_SPARSE_COUNT, 0, count, list->capacity);
  if (more > list->capacity - count)
    return tote_fault_of(TOTE_FAULT_SPARSE_FULL, 0, count + more, list->capacity);
  return tote_no_fault();
}

TOTE_INLINE tote_fault tote_sparse_row_fault(const tote_plan *plan, const tote_sparse_grad *list,
                                             int64_t entry) {
  const int64_t row = list->rows[entry];
  if (!tote_id_is_bad(row, plan->total_rows)) return tote_no_fault();
  return tote_fault_of(TOTE_FAULT_SPARSE_ROW, entry, row, plan->total_rows);
}

#endif
