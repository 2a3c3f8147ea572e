/* This file implements pool.h. A block is a mapping that starts with its own size. */
#include "pool.h"

#include <stdbool.h>
#include <sys/mman.h>

#include "lock.h"

enum { SPARES = 4, HUGE_PAGE = 2 << 20, HEADER = 4096, LARGEST_HELD = 64 << 20 };

typedef struct block {
  char *start;
  size_t size;
} block;

static block spares[SPARES]; /* the latest first, and zeroed where there is none */

static void unmap(block b) {
  if (b.start) munmap(b.start, b.size);
}

void *tote_torch_take(int64_t bytes) {
  const size_t needed = (size_t)bytes + HEADER;
  const size_t roomy = (needed + needed / 8 + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
  block found = {0};
  lock_lists();
  for (int i = 0; i < SPARES; i++) {
    if (!found.start && needed <= spares[i].size && spares[i].size <= 2 * roomy) found = spares[i];
    if (found.start) spares[i] = i + 1 < SPARES ? spares[i + 1] : (block){0};
  }
  unlock_lists();
  if (!found.start) { /* A new block has room for a larger batch. */
    found = (block){mmap(NULL, roomy, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                    roomy};
    if (found.start == MAP_FAILED) return NULL;
    madvise(found.start, found.size, MADV_HUGEPAGE);
  }
  *(size_t *)found.start = found.size;
  return found.start + HEADER;
}

void tote_torch_give_back(void *data) {
  char *start = (char *)data - HEADER;
  block leaving = {start, *(size_t *)start};
  /* A block larger than LARGEST_HELD is kept only if the system may reclaim its pages when it runs
   * short. Smaller ones are kept as they are: madvise interrupts the other threads, and would add a
   * twentieth to a step of a few milliseconds. */
  if (leaving.size <= LARGEST_HELD || !madvise(start, leaving.size, MADV_FREE)) {
    lock_lists();
    for (int i = 0; i < SPARES; i++) {
      const block older = spares[i];
      spares[i] = leaving;
      leaving = older;
    }
    unlock_lists();
  }
  unmap(leaving);
}

void tote_torch_drop_spares(void) {
  for (int i = SPARES - 1; i >= 0; i--) {
    lock_lists();
    const block leaving = spares[i];
    spares[i] = (block){0};
    unlock_lists();
    unmap(leaving);
  }
}
