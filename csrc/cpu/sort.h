/* These functions sort items by row. The sort is stable, so its result does not depend on the
 * threads. */
#ifndef TOTE_CPU_SORT_H
#define TOTE_CPU_SORT_H

#include "core/threads.h"
#include "cpu/kernels.h"

enum { TOTE_DIGIT_BITS = 11, TOTE_DIGITS = 1 << TOTE_DIGIT_BITS };

typedef struct tote_sorter {
  tote_sort_item *items, *spare; /* of equal length; sorting may swap them */
  uint32_t *counts;              /* TOTE_DIGITS for each share */
  int64_t count, largest;        /* rows are from 0 to `largest` */
  int64_t first_share, shares;
  int bits, passes;
} tote_sorter;

/* Returns how many shares to divide `count` items into, when `total` items are being sorted at
 * once. It is at most the pool's threads. */
int64_t tote_sort_shares(const tote_thread_pool *thread_pool, int64_t count, int64_t total);

/* Runs `count` sorters, which are `stride` bytes apart, side by side. The caller sets each one's
 * count, largest and shares. The results are in their `items`. */
void tote_sort_each(const tote_thread_pool *thread_pool, tote_sorter *sorters, size_t stride,
                    int64_t count);

/* Sorts the first `count` items of one sorter, whose rows are from 0 to `largest`. */
void tote_sort(const tote_thread_pool *thread_pool, tote_sorter *sorter, int64_t count,
               int64_t largest);

/* Returns the first of sorted items [first, end) whose row is `row` or more, or `end` if none
 * is. */
int64_t tote_find_row(const tote_sort_item *items, int64_t first, int64_t end, int64_t row);

#endif
