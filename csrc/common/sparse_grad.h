/* This file describes a sparse gradient to the back ends, and checks its content. */
#ifndef TOTE_COMMON_SPARSE_GRAD_H
#define TOTE_COMMON_SPARSE_GRAD_H

#include "common/batch.h"

/* Entry e gives row rows[e], numbered through all tables, the gradient at values + e * max_width. A
 * row of -1 is skipped. */
typedef struct tote_sparse_grad {
  int64_t *rows;
  float *values;
  int64_t *count;
  int64_t capacity;
} tote_sparse_grad;

/* Checks a sparse gradient's count, and that `more` entries fit behind it. */
TOTE_INLINE tote_fault tote_sparse_count_fault(const tote_sparse_grad *sparse_grad, int64_t more) {
  const int64_t count = *sparse_grad->count;
  if (count < 0 || count > sparse_grad->capacity)
    return tote_fault_of(TOTE_FAULT_SPARSE_COUNT, 0, count, sparse_grad->capacity);
  if (more > sparse_grad->capacity - count)
    return tote_fault_of(TOTE_FAULT_SPARSE_FULL, 0, count + more, sparse_grad->capacity);
  return tote_no_fault();
}

/* Checks that an entry's row is -1 or a row of some table. */
TOTE_INLINE tote_fault tote_sparse_row_fault(const tote_plan *plan,
                                             const tote_sparse_grad *sparse_grad, int64_t entry) {
  const int64_t row = sparse_grad->rows[entry];
  if (!tote_id_is_bad(row, plan->total_rows)) return tote_no_fault();
  return tote_fault_of(TOTE_FAULT_SPARSE_ROW, entry, row, plan->total_rows);
}

#endif
