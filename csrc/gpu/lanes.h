/* This file gives the GPU's version of the helpers that maps and copies are written on. The top of
 * common/maps.h has their contract. */
#ifndef TOTE_GPU_LANES_H
#define TOTE_GPU_LANES_H

#include "gpu/kernel.h"
#include "common/rows.h"
#include "common/segments.h"

#define TOTE_LANES_ARE_DEFINED

/* Returns this lane's fragment of some rows. `addresses` is the OR of their addresses, so it is
 * aligned only if they all are. */
TOTE_DEVICE tote_row_fragment tote_row_fragment_at(int64_t width, int lanes, uintptr_t addresses,
                                                   tote_type type) {
  const auto *address =
      reinterpret_cast<const void *>(addresses); // NOLINT(performance-no-int-to-ptr)
  return tote_row_fragment_of(static_cast<int>(width), lanes, address, type);
}

/* Returns how many of a subwarp's `first` lanes have the flag set. */
TOTE_DEVICE int tote_lanes_count(bool flag, int first, int lanes) {
  const auto mask = static_cast<uint32_t>((uint64_t{1} << first) - 1);
  return static_cast<int>(__popc(tote_ballot(flag, lanes) & mask));
}

/* The GPU has no faster way to add up small integers. */
#define tote_add_small(ints, count, sum) false

/* Hash slots are not prefetched, because other threads hide the latency. */
#define tote_add_few(floats, count, room, sum) false
#define tote_prefetch_slot(address) ((void)0)
#define tote_prefetch_ahead(address) ((void)(address))
#define tote_prefetch_start(address, bytes) ((void)(address), (void)(bytes))
#define TOTE_PREFETCHES_IN_FLIGHT 1

/* Nor has it a faster way to search them. */
#define tote_skip_int64s(values, count, a, b) 0

/* These are the device's own atomics on integers. */
#define tote_atomic_max(address, x) ((void)atomicMax(address, x))
#define tote_atomic_increment(address)                                                             \
  ((void)atomicAdd(reinterpret_cast<unsigned long long *>(address), 1ull))

/* Returns the vector slot of a row that has one element. */
TOTE_DEVICE tote_vec_slot tote_scalar_slot() { return {0, 1, false}; }

/* The 16 bytes that one thread writes at a time. Its neighbours write what follows, so the
 * functions below ignore `room`, and never write past their end. */
using tote_long_word = tote_vector<uint64_t, 2>;

/* Calls `write` with a word of the widest type that `alignment` is a multiple of. */
template <typename Write> TOTE_DEVICE void tote_by_words(uintptr_t alignment, Write write) {
  if (alignment % 16 == 0)
    write(tote_long_word());
  else if (alignment % 8 == 0)
    write(uint64_t());
  else if (alignment % 4 == 0)
    write(uint32_t());
  else if (alignment % 2 == 0)
    write(uint16_t());
  else
    write(uint8_t());
}

/* Copies bytes in one thread, by the widest words that their alignment allows. */
TOTE_DEVICE void tote_move(char *to, const char *from, int64_t bytes, int64_t /* room */) {
  tote_by_words(reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | bytes,
                [&](auto word) {
                  using Word = decltype(word);
                  TOTE_ROLLED for (int64_t i = 0; i < bytes; i += sizeof word) {
                    *reinterpret_cast<Word *>(to + i) = *reinterpret_cast<const Word *>(from + i);
                  }
                });
}

/* Fills bytes in one thread with a repeating 64-bit pattern. */
TOTE_DEVICE void tote_fill(char *to, uint64_t pattern, int64_t bytes, int64_t /* room */) {
  tote_by_words(reinterpret_cast<uintptr_t>(to) | bytes, [&](auto word) {
    using Word = decltype(word);
    if constexpr (sizeof word > sizeof pattern)
      word = {{pattern, pattern}};
    else
      word = static_cast<Word>(pattern);
    TOTE_ROLLED for (int64_t i = 0; i < bytes; i += sizeof word) {
      *reinterpret_cast<Word *>(to + i) = word;
    }
  });
}

/* Writes start, start + 1, ... as `count` integers of `size` bytes, in one thread. */
TOTE_DEVICE void tote_count_up(char *to, int size, int64_t start, int64_t count,
                               int64_t /* room */) {
  const auto first = static_cast<uint64_t>(start);
  if (count * size != sizeof(tote_long_word) ||
      reinterpret_cast<uintptr_t>(to) % sizeof(tote_long_word)) {
    const tote_buffer array = {to, count, size == 8 ? TOTE_INT64 : TOTE_INT32};
    TOTE_ROLLED for (int64_t i = 0; i < count; i++) tote_set_int(array, i, start + i);
  } else if (size == 8) {
    *reinterpret_cast<tote_long_word *>(to) = {{first, first + 1}};
  } else {
    *reinterpret_cast<vu *>(to) = vu_iota() + static_cast<uint32_t>(first);
  }
}

#endif
