/* What can be wrong with the content of an operator's array. */
#ifndef TOTE_COMMON_PROBLEMS_H
#define TOTE_COMMON_PROBLEMS_H

#include "common/fault.h"
#include "common/names.h"

/* Each says how it uses a fault's `limit`. Unless it says otherwise, `value` is element `index`. */
typedef enum tote_problem {
  TOTE_IS_NEGATIVE,
  TOTE_IS_OUTSIDE,      /* the first value that is too large */
  TOTE_IS_NO_ROW,       /* the rows of its table */
  TOTE_IS_NOT,          /* the only value allowed */
  TOTE_IS_NO_MULTIPLE,  /* the buckets */
  TOTE_DECREASES,       /* the element before */
  TOTE_DOES_NOT_ADD_UP, /* the rows of the data; value: the sum */
  TOTE_IS_MISSIZED,     /* its rows; value: the rows needed */
  TOTE_OVERFLOWS,       /* the type of the result */
  TOTE_DOES_NOT_FIT,    /* the capacity; value: the rows needed */
  TOTE_LACKS,           /* index: what a permutation lacks */
  TOTE_OVERLAPS,        /* index and value: two blocks */
  TOTE_HAS_NO_SLOT,     /* the slots of its table */
  TOTE_HAS_NO_BIN       /* the bins; value: the bin */
} tote_problem;

TOTE_INLINE tote_fault tote_problem_in(tote_name name, tote_problem problem, int64_t index,
                                       int64_t value, int64_t limit) {
  tote_fault fault = tote_fault_of(TOTE_FAULT_ARRAY, index, value, limit);
  fault.problem = problem;
  fault.name = name;
  return fault;
}

TOTE_INLINE bool tote_is_outside(int64_t value, int64_t limit) {
  return (uint64_t)value >= (uint64_t)limit;
}

#endif
