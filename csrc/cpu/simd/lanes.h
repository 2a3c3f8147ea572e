/* This file gives the CPU's side of the contract in common/maps.h. One thread takes a whole
 * item. */
#ifndef TOTE_CPU_SIMD_LANES_H
#define TOTE_CPU_SIMD_LANES_H

#include "cpu/simd/search.h"
#include "cpu/simd/vector.h"
#include "common/rows.h"

/* A loop that walks through memory prefetches this many bytes ahead. */
enum { PREFETCH_AHEAD = 1024 };

#define TOTE_LANES_ARE_DEFINED
#define tote_lane(lanes) ((void)(lanes), 0)
#define tote_lanes_sum(x, lanes) ((void)(lanes), (x))
#define tote_lanes_count(flag, first, lanes) ((void)(lanes), (int)((flag) && (first)))
#define tote_row_fragment_at(width, lanes, addresses, type)                                        \
  ((void)(lanes), (void)(addresses), tote_row_fragment_of((int)(width)))
#define tote_prefetch_slot(address) __builtin_prefetch(address)
#define tote_prefetch_ahead(address) __builtin_prefetch((const char *)(address) + PREFETCH_AHEAD)
#define TOTE_PREFETCHES_IN_FLIGHT 256
#define tote_scalar_slot() ((tote_vec_slot){0, 1})

#define tote_atomic_increment(address) ((void)__atomic_fetch_add(address, 1, __ATOMIC_RELAXED))

/* Prefetches the first lines of a row. The CPU's own prefetcher takes over in a longer one. */
TOTE_INLINE void tote_prefetch_start(uintptr_t address, int64_t bytes) {
  enum { LINE = 64, MOST = 12 * LINE };
#pragma GCC unroll 12
  for (int at = 0; at < MOST; at += LINE) {
    if (at >= bytes) return;
    __builtin_prefetch((const void *)(address + at)); /* NOLINT(performance-no-int-to-ptr) */
  }
}

/* Raises an integer to at least x. One that is high enough already is not written. */
/* NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes it. */
TOTE_INLINE void tote_atomic_max(int32_t *address, int32_t x) {
  int32_t old = __atomic_load_n(address, __ATOMIC_RELAXED);
  while (old < x &&
         !__atomic_compare_exchange_n(address, &old, x, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

/* Adds the terms to `*sum` if all are from 0 to 2^19 - 1, and returns whether it did. Lengths and
 * counts are usually that small, and 4096 such terms add up in 32 bits. */
TOTE_INLINE bool tote_add_small(const int32_t *terms, int64_t count, int64_t *sum) {
  const float *words = (const float *)terms;
  vu sums = {0}, bits = {0};
  for (; count > TOTE_VECTOR; count -= TOTE_VECTOR, words += TOTE_VECTOR) {
    const vu x = vu_bits(vf_load(words, TOTE_VECTOR));
    sums += x;
    bits |= x;
  }
  const vu last = vu_bits(vf_load(words, (int)count));
  sums += last;
  bits |= last;
  uint32_t total = 0, all = 0;
  for (int i = 0; i < TOTE_VECTOR; i++) total += sums[i];
  for (int i = 0; i < TOTE_VECTOR; i++) all |= bits[i];
  if (all >> 19) return false;
  *sum += total;
  return true;
}

/* Adds a few floats to `*sum` if it may read well past them, and returns whether it did. It reads a
 * fixed number and masks the rest, since lengths that vary would make a loop's end mispredicted. */
TOTE_INLINE bool tote_add_few(const float *terms, int64_t count, int64_t room, float *sum) {
  enum { FEW = 48 };
  if (count > FEW || room < FEW) return false;
  vf sums = vf_set(0.0f);
  for (uint32_t i = 0; i < FEW; i += TOTE_VECTOR) {
    const vu wanted = (vu)(vu_iota() + i < (uint32_t)count);
    sums = sums + vf_of_bits(vu_bits(vf_load(terms + i, TOTE_VECTOR)) & wanted);
  }
  *sum += vf_sum(sums);
  return true;
}

/* Where lengths vary, mispredicting a loop's end costs more than writing too much. So short
 * stretches are written a whole burst at a time if there is room. Long ones take another path. */
enum { CHUNK = TOTE_VECTOR > 4 ? 32 : 16, BURST = 128, LONG_STRETCH = 1024 };

typedef uint64_t longs __attribute__((vector_size(CHUNK), aligned(1), may_alias));
typedef uint32_t ints __attribute__((vector_size(CHUNK), aligned(1), may_alias));

/* Writes from `size` to 2 * size bytes, as two stores that may overlap. */
TOTE_INLINE void write_ends(char *to, const char *from, int64_t step, int64_t bytes, int size) {
  memcpy(to, from, (size_t)size);
  memcpy(to + bytes - size, from + (bytes - size) * step, (size_t)size);
}

/* Copies `bytes` bytes if `step` is 1. With a `step` of 0, `from` is one chunk that is written over
 * and over. */
TOTE_INLINE void write_bytes(char *to, const char *from, int64_t step, int64_t bytes,
                             int64_t room) {
  if (room >= bytes + BURST) {
    int64_t done = 0;
    do {
      for (int i = 0; i < BURST; i += CHUNK)
        *(longs *)(to + done + i) = *(const longs *)(from + (done + i) * step);
      done += BURST;
    } while (done < bytes);
  } else if (bytes >= CHUNK) {
    for (int64_t i = 0; i < bytes - CHUNK; i += CHUNK)
      *(longs *)(to + i) = *(const longs *)(from + i * step);
    *(longs *)(to + bytes - CHUNK) = *(const longs *)(from + (bytes - CHUNK) * step);
  } else if (bytes >= 16) {
    write_ends(to, from, step, bytes, 16);
  } else if (bytes >= 8) {
    write_ends(to, from, step, bytes, 8);
  } else if (bytes >= 4) {
    write_ends(to, from, step, bytes, 4);
  } else if (bytes >= 2) {
    write_ends(to, from, step, bytes, 2);
  } else if (bytes) {
    *to = *from;
  }
}

/* Does what write_bytes does for a long stretch. This is faster than memcpy and memset for data
 * that is not in this core's cache, as it prefetches both sides. It misses no line, since the
 * stretch that follows counts on that. */
TOTE_INLINE void write_long(char *to, const char *from, int64_t step, int64_t bytes) {
  enum { LINE = 64 };
  write_bytes(to, from, step, LINE, 0);
  int64_t done = (int64_t)(-(uintptr_t)to % LINE);
  for (int64_t next = 0;; next += LINE, done += LINE) {
    if (step) tote_prefetch_ahead(from + next);
    tote_prefetch_ahead(to + next);
    if (done + LINE > bytes) break;
    for (int i = 0; i < LINE; i += CHUNK)
      *(longs *)(to + done + i) = *(const longs *)(from + (done + i) * step);
  }
  if (step) tote_prefetch_ahead(from + bytes);
  tote_prefetch_ahead(to + bytes);
  write_bytes(to + bytes - LINE, from + (bytes - LINE) * step, step, LINE, 0);
}

/* Returns whether the C library writes a stretch faster. CPUs with AVX-512 have string moves that
 * skip fetching the output, which gains a tenth on a page or more. */
TOTE_INLINE bool suits_string_moves(int64_t bytes) { return TOTE_VECTOR == 16 && bytes >= 4096; }

static __attribute__((noinline, unused)) void move_long(char *to, const char *from, int64_t bytes) {
  if (suits_string_moves(bytes))
    memcpy(to, from, (size_t)bytes);
  else
    write_long(to, from, 1, bytes);
}

static __attribute__((noinline, unused)) void clear_long(char *to, int64_t bytes) {
  const longs zeros = {0};
  if (suits_string_moves(bytes))
    memset(to, 0, (size_t)bytes);
  else
    write_long(to, (const char *)&zeros, 0, bytes);
}

TOTE_INLINE void tote_move(char *to, const char *from, int64_t bytes, int64_t room) {
  if (TOTE_UNLIKELY(bytes >= LONG_STRETCH))
    move_long(to, from, bytes);
  else
    write_bytes(to, from, 1, bytes, room);
}

TOTE_INLINE void tote_fill(char *to, uint64_t pattern, int64_t bytes, int64_t room) {
  const longs chunk = (longs){0} + pattern;
  if (TOTE_UNLIKELY(bytes >= LONG_STRETCH && pattern == 0))
    clear_long(to, bytes);
  else
    write_bytes(to, (const char *)&chunk, 0, bytes, room);
}

#define COUNT_UP(vector, element)                                                                  \
  do {                                                                                             \
    static const element steps[] = {0, 1, 2, 3, 4, 5, 6, 7};                                       \
    vector x = *(const vector *)steps + (element)start;                                            \
    int64_t done = 0;                                                                              \
    while (done + BURST / (int)sizeof(element) <= room) {                                          \
      for (int i = 0; i < BURST / CHUNK; i++, x += CHUNK / (int)sizeof(element))                   \
        *(vector *)(to + done * (int)sizeof(element) + i * CHUNK) = x;                             \
      done += BURST / (int)sizeof(element);                                                        \
      if (done >= count) return;                                                                   \
    }                                                                                              \
    for (; done < count; done++) ((element *)to)[done] = (element)(start + done);                  \
  } while (0)

TOTE_INLINE void tote_count_up(char *to, int size, int64_t start, int64_t count, int64_t room) {
  if (size == 4)
    COUNT_UP(ints, uint32_t);
  else
    COUNT_UP(longs, uint64_t);
}

#endif
