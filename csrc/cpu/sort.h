/* Sorting items by row. The sort is stable, so its result does not depend on the threads. */
#ifndef TOTE_CPU_SORT_H
#define TOTE_CPU_SORT_H

#include "core/threads.h"
#include "cpu/kernels.h"

enum { TOTE_DIGIT_BITS = 11, TOTE_DIGITS = 1 << TOTE_DIGIT_BITS };

typedef struct tote_sorter {
  tote_item *items, *spare; /* of equal length; sorting may swap them */
  uint32_t *counts;         /* TOTE_DIGITS for each share */
  int64_t count, largest;   /* rows are from 0 to `largest` */
  int64_t first_share, shares;
  int bits, passes;
} tote_sorter;

/* The shares of `count` items, if `total` are sorted at once. At most the team's threads. */
int64_t tote_sort_shares(const tote_thread_pool *thread_pool, int64_t count, int64_t total);

/* Runs `count` sorters, `stride` bytes apart, side by side. Each has its count, largest and shares.
 */
void tote_sort_each(const tote_thread_pool *thread_pool, tote_sorter *sorters, size_t stride,
                    int64_t count);

void tote_sort(const tote_thread_pool *thread_pool, tote_sorter *sorter, int64_t count,
               int64_t largest);

/* The first of items [first, end) whose row is `row` or more. */
int64_t tote_find_row(const tote_item *items, int64_t first, int64_t end, int64_t row);

#endif
