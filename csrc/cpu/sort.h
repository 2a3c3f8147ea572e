/* Sorting items by row. The sort is stable, so its result does not depend on the threads. */
#ifndef TOTE_CPU_SORT_H
#define TOTE_CPU_SORT_H

#include "core/threads.h"
#include "cpu/kernels.h"

enum { TOTE_DIGIT_BITS = 11, TOTE_DIGITS = 1 << TOTE_DIGIT_BITS };

typedef struct tote_sorter {
  tote_item *items, *spare; /* of equal length; sorting may swap them */
  uint32_t *counts;         /* TOTE_DIGITS for each of the team's threads */
} tote_sorter;

/* Rows are from 0 to `largest`. */
void tote_sort(const tote_team *team, tote_sorter *sorter, int64_t count, int64_t largest);

/* The first of items [first, end) whose row is `row` or more. */
int64_t tote_find_row(const tote_item *items, int64_t first, int64_t end, int64_t row);

#endif
