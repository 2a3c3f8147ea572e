/* This is a parallel least-significant-digit radix sort, over only the bits that the rows can
 * have. */
#include "cpu/sort.h"

#include <stdatomic.h>
#include <string.h>

enum { FEW_ITEMS = 24, ITEMS_PER_SHARE = 2048, GROUP = 8 };
/* A share is counted in this many sub-histograms if it has few digits, and enough items for each
 * digit to repay clearing and merging them. */
enum { SUB_HISTOGRAMS = 4, FEW_DIGITS = 1024, LEAST_ITEMS_PER_DIGIT = 8 };

typedef struct sorting {
  tote_sorter *sorters;
  size_t stride;
  int64_t count;
  int pass;
} sorting;

static tote_sorter *sorter_at(const sorting *s, int64_t index) {
  return (tote_sorter *)((char *)s->sorters + (size_t)index * s->stride);
}

/* A share is the items that one task handles in one pass. It has no digits if its sorter needs
 * fewer passes. */
typedef struct share {
  const tote_sorter *sorter;
  const tote_sort_item *first, *end;
  int64_t index;
  int shift, mask, digits;
} share;

static share share_of(const sorting *s, int64_t task) {
  const tote_sorter *sorter =
      sorter_at(s, tote_find_struct(&s->sorters->first_share, s->stride, s->count, task));
  if (s->pass >= sorter->passes) return (share){0};
  const int64_t index = task - sorter->first_share;
  const int shift = sorter->bits * s->pass / sorter->passes;
  const int mask = (1 << (sorter->bits * (s->pass + 1) / sorter->passes - shift)) - 1;
  return (share){sorter,
                 sorter->items + tote_range_start(sorter->count, index, sorter->shares),
                 sorter->items + tote_range_start(sorter->count, index + 1, sorter->shares),
                 index,
                 shift,
                 mask,
                 (int)tote_min(mask, sorter->largest >> shift) + 1};
}

TOTE_INLINE int64_t digit_of(const share *s, const tote_sort_item *item) {
  return (item->row >> s->shift) & s->mask;
}

/* Adds one to the counter of each of `count` items, and sets before[] to what the counters held. It
 * reads all the digits first. A CPU that may not load past a store of unknown address, as under the
 * mitigation of speculative store bypass, then waits once for the group and not for each item. */
TOTE_INLINE void count_group(const share *s, const tote_sort_item *items, int count,
                             uint32_t *counters, uint32_t *before) {
  int64_t digits[GROUP];
#pragma GCC unroll 8
  for (int i = 0; i < count; i++) digits[i] = digit_of(s, items + i);
  atomic_signal_fence(memory_order_seq_cst); /* keeps the compiler to that order */
#pragma GCC unroll 8
  for (int i = 0; i < count; i++) before[i] = counters[digits[i]]++;
}

/* Counts a share's digits in sub-histograms, round robin, and adds those to `counts`. With one
 * histogram, each increment for a hot row would wait for the one before. Returns the first item
 * that it has not counted. */
static const tote_sort_item *count_in_sub_histograms(const share *s, uint32_t *counts) {
  uint32_t sets[SUB_HISTOGRAMS][FEW_DIGITS];
  for (int set = 0; set < SUB_HISTOGRAMS; set++)
    memset(sets[set], 0, (size_t)s->digits * sizeof *counts);
  const share own = *s; /* No store can change a copy. */
  const tote_sort_item *item = own.first;
  for (; own.end - item >= SUB_HISTOGRAMS; item += SUB_HISTOGRAMS) {
    int64_t digits[SUB_HISTOGRAMS];
#pragma GCC unroll 4
    for (int set = 0; set < SUB_HISTOGRAMS; set++) digits[set] = digit_of(&own, item + set);
    atomic_signal_fence(memory_order_seq_cst); /* as in count_group */
#pragma GCC unroll 4
    for (int set = 0; set < SUB_HISTOGRAMS; set++) sets[set][digits[set]]++;
  }
  for (int set = 0; set < SUB_HISTOGRAMS; set++)
    for (int digit = 0; digit < own.digits; digit++) counts[digit] += sets[set][digit];
  return item;
}

static void count_digits(void *argument, int64_t task, int32_t worker) {
  (void)worker;
  const share s = share_of(argument, task);
  if (!s.digits) return;
  uint32_t *counts = s.sorter->counts + s.index * TOTE_DIGITS;
  memset(counts, 0, (size_t)s.digits * sizeof *counts);
  uint32_t unused[GROUP];
  const bool uses_sub_histograms =
      s.digits <= FEW_DIGITS && (s.end - s.first) / LEAST_ITEMS_PER_DIGIT >= s.digits;
  const tote_sort_item *item = uses_sub_histograms ? count_in_sub_histograms(&s, counts) : s.first;
  for (; s.end - item >= GROUP; item += GROUP) count_group(&s, item, GROUP, counts, unused);
  for (; item < s.end; item++) count_group(&s, item, 1, counts, unused);
}

/* Adds the digit counts of shares [first, end) to `sums`. */
static void add_counts(const share *s, int64_t first, int64_t end, uint32_t *restrict sums) {
  const int digits = s->digits;
  for (int64_t other = first; other < end; other++) {
    const uint32_t *counts = s->sorter->counts + other * TOTE_DIGITS;
    for (int digit = 0; digit < digits; digit++) sums[digit] += counts[digit];
  }
}

/* Finds where a share puts its first item of each digit. Each share does this for itself, so that
 * no thread waits while one does it for all. */
static void find_places(const share *s, uint32_t *places) {
  const uint32_t *own = s->sorter->counts + s->index * TOTE_DIGITS;
  if (places != own) memcpy(places, own, (size_t)s->digits * sizeof *places);
  add_counts(s, 0, s->index, places);
  add_counts(s, s->index + 1, s->sorter->shares, places);
  uint32_t place = 0;
  for (int digit = 0; digit < s->digits; digit++) {
    const uint32_t count = places[digit];
    places[digit] = place;
    place += count;
  }
  add_counts(s, 0, s->index, places);
}

/* Moves `count` items to the next places of their digits. */
TOTE_INLINE void move_group(const share *s, const tote_sort_item *items, int count,
                            uint32_t *places, tote_sort_item *to) {
  uint32_t place[GROUP];
  count_group(s, items, count, places, place);
#pragma GCC unroll 8
  for (int i = 0; i < count; i++) to[place[i]] = items[i];
}

static void move_items(void *argument, int64_t task, int32_t worker) {
  (void)worker;
  const share s = share_of(argument, task);
  if (!s.digits) return;
  /* A lone share turns its counts into places where they are. Several need one another's counts. */
  uint32_t copy[TOTE_DIGITS], *places = s.sorter->shares == 1 ? s.sorter->counts : copy;
  find_places(&s, places);
  tote_sort_item *to = s.sorter->spare;
  const tote_sort_item *item = s.first;
  for (; s.end - item >= GROUP; item += GROUP) move_group(&s, item, GROUP, places, to);
  for (; item < s.end; item++) move_group(&s, item, 1, places, to);
}

static void insertion_sort(tote_sort_item *items, int64_t count) {
  for (int64_t i = 1; i < count; i++) {
    const tote_sort_item item = items[i];
    int64_t place = i;
    for (; place > 0 && items[place - 1].row > item.row; place--) items[place] = items[place - 1];
    items[place] = item;
  }
}

int64_t tote_sort_shares(const tote_thread_pool *thread_pool, int64_t count, int64_t total) {
  const int64_t each = tote_max(ITEMS_PER_SHARE, total / thread_pool->threads);
  return tote_max(1, tote_min(count / each, thread_pool->threads));
}

/* Chooses a sorter's number of passes. A few items are sorted on the spot, and need none. */
static void plan_passes(tote_sorter *sorter) {
  sorter->passes = 0;
  if (sorter->count <= FEW_ITEMS) {
    insertion_sort(sorter->items, sorter->count);
    return;
  }
  sorter->bits = tote_bit_count(sorter->largest);
  /* Each share reads all the counters, so too wide a digit would cost more than the pass that it
   * saves. */
  const int64_t worth = sorter->count / sorter->shares / tote_divide_up(sorter->shares, 4);
  sorter->passes =
      (int)tote_divide_up(sorter->bits, tote_min(tote_bit_count(worth + 1), TOTE_DIGIT_BITS));
}

void tote_sort_each(const tote_thread_pool *thread_pool, tote_sorter *sorters, size_t stride,
                    int64_t count) {
  sorting s = {sorters, stride, count, 0};
  int64_t shares = 0, passes = 0;
  for (int64_t i = 0; i < count; i++) {
    tote_sorter *sorter = sorter_at(&s, i);
    plan_passes(sorter);
    sorter->first_share = shares;
    shares += sorter->shares;
    passes = tote_max(passes, sorter->passes);
  }
  for (; s.pass < passes; s.pass++) {
    tote_parallel_for(thread_pool, shares, count_digits, &s);
    tote_parallel_for(thread_pool, shares, move_items, &s);
    for (int64_t i = 0; i < count; i++) {
      tote_sorter *sorter = sorter_at(&s, i);
      if (s.pass >= sorter->passes) continue;
      tote_sort_item *sorted = sorter->spare;
      sorter->spare = sorter->items;
      sorter->items = sorted;
    }
  }
}

void tote_sort(const tote_thread_pool *thread_pool, tote_sorter *sorter, int64_t count,
               int64_t largest) {
  sorter->count = count;
  sorter->largest = largest;
  sorter->shares = tote_sort_shares(thread_pool, count, count);
  tote_sort_each(thread_pool, sorter, sizeof *sorter, 1);
}

int64_t tote_find_row(const tote_sort_item *items, int64_t first, int64_t end, int64_t row) {
  if (first >= end || items[first].row >= row) return first;
  return first + 1 + tote_find_struct(&items[first].row, sizeof *items, end - first, row - 1);
}
