/* A radix sort from the lowest digit up, over only the bits that the rows can have. */
#include "cpu/sort.h"

#include <string.h>

enum { FEW_ITEMS = 24, ITEMS_PER_SHARE = 4096 };

typedef struct pass {
  const tote_item *from;
  tote_item *to;
  uint32_t *counts;
  int64_t count, shares;
  int shift, digits;
} pass;

static void count_digits(void *argument, int64_t share, int32_t worker) {
  (void)worker;
  const pass p = *(const pass *)argument;
  uint32_t *counts = p.counts + share * TOTE_DIGITS;
  memset(counts, 0, (size_t)p.digits * sizeof *counts);
  const int64_t end = tote_share(p.count, share + 1, p.shares);
  for (int64_t i = tote_share(p.count, share, p.shares); i < end; i++)
    counts[(p.from[i].row >> p.shift) & (p.digits - 1)]++;
}

/* Turns counts into the place where each share puts its first item of each digit. */
static void find_places(const pass *p) {
  uint32_t place = 0;
  const int64_t end = p->shares * TOTE_DIGITS;
  for (int digit = 0; digit < p->digits; digit++) {
    for (int64_t i = digit; i < end; i += TOTE_DIGITS) {
      const uint32_t count = p->counts[i];
      p->counts[i] = place;
      place += count;
    }
  }
}

static void move_items(void *argument, int64_t share, int32_t worker) {
  (void)worker;
  const pass p = *(const pass *)argument;
  uint32_t *places = p.counts + share * TOTE_DIGITS;
  const int64_t end = tote_share(p.count, share + 1, p.shares);
  for (int64_t i = tote_share(p.count, share, p.shares); i < end; i++)
    p.to[places[(p.from[i].row >> p.shift) & (p.digits - 1)]++] = p.from[i];
}

static void insertion_sort(tote_item *items, int64_t count) {
  for (int64_t i = 1; i < count; i++) {
    const tote_item item = items[i];
    int64_t place = i;
    for (; place > 0 && items[place - 1].row > item.row; place--) items[place] = items[place - 1];
    items[place] = item;
  }
}

void tote_sort(const tote_team *team, tote_sorter *sorter, int64_t count, int64_t largest) {
  if (count <= FEW_ITEMS) {
    insertion_sort(sorter->items, count);
    return;
  }
  const int64_t shares = tote_max(1, tote_min(team->threads, count / ITEMS_PER_SHARE));
  /* More counters than items would cost more than the pass they save. */
  const int64_t widest = tote_min(tote_bit_count(count / shares), TOTE_DIGIT_BITS);
  const int bits = tote_bit_count(largest);
  const int64_t passes = tote_divide_up(bits, widest);
  for (int64_t n = 0; n < passes; n++) {
    const int shift = (int)(bits * n / passes), next = (int)(bits * (n + 1) / passes);
    pass p = {sorter->items, sorter->spare, sorter->counts,     count,
              shares,        shift,         1 << (next - shift)};
    tote_parallel_for(team, shares, count_digits, &p);
    find_places(&p);
    tote_parallel_for(team, shares, move_items, &p);
    sorter->spare = sorter->items;
    sorter->items = p.to;
  }
}

int64_t tote_find_row(const tote_item *items, int64_t first, int64_t end, int64_t row) {
  while (first < end) {
    const int64_t middle = (first + end) / 2;
    if (items[middle].row < row)
      first = middle + 1;
    else
      end = middle;
  }
  return first;
}
