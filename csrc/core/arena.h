/* Defines the arena, a bump allocator that lays arrays out in one block of memory. */
#ifndef TOTE_CORE_ARENA_H
#define TOTE_CORE_ARENA_H

#include "core/jobs.h"

/* An arena does not know its block's size, so a layout is made twice: first with a NULL base, which
 * only adds up `used`, and then in a block of that many bytes. */
typedef struct tote_arena {
  char *base;
  int64_t used;
} tote_arena;

/* Returns the address of the next `count` elements of `size` bytes, or NULL if the arena has no
 * base. Each array starts a multiple of 128 bytes from the base. */
static inline void *tote_arena_alloc(tote_arena *arena, int64_t count, size_t size) {
  const int64_t start = arena->used;
  arena->used += tote_round_up(count * (int64_t)size, 128);
  return arena->base ? arena->base + start : NULL;
}

/* Allocates the ids and divisors that the pass in common/padding.h writes when it masks a batch's
 * padding ids. */
static inline tote_unpadded tote_arena_unpadded(tote_arena *arena, const tote_lookup *lookup,
                                                bool for_gradient) {
  tote_unpadded arrays = tote_unpadded_for(&lookup->plan, &lookup->bags, for_gradient);
  arrays.ids.data =
      tote_arena_alloc(arena, arrays.ids.count, arrays.ids.type == TOTE_INT32 ? 4 : 8);
  arrays.divisors.data = tote_arena_alloc(arena, arrays.divisors.count, sizeof(float));
  return arrays;
}

#endif
