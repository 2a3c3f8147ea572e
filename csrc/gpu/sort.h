/* This file declares the radix sort of key-value pairs in device memory. */
#ifndef TOTE_GPU_SORT_H
#define TOTE_GPU_SORT_H

#include "gpu/gpu.h"

/* Keys and their values, double-buffered. The sort reads buffer 0, works in both, and swaps the
 * pointers if need be so that its result is in buffer 0. Buffer 1 is then spare. */
struct tote_pairs {
  void *keys[2];
  uint32_t *values[2];
  int64_t count;
  int bits; /* of the keys */
  void *workspace;
  int64_t workspace_bytes;
};

/* Returns the size of a key in bytes. */
TOTE_INLINE int tote_key_size(const tote_pairs &pairs) { return pairs.bits > 32 ? 8 : 4; }

/* Returns key i. */
TOTE_DEVICE int64_t tote_pair_key(const tote_pairs &pairs, int64_t i) {
  return tote_key_size(pairs) == 8 ? static_cast<const int64_t *>(pairs.keys[0])[i]
                                   : static_cast<const uint32_t *>(pairs.keys[0])[i];
}

/* Sets key i and its value, which must fit 32 bits. */
TOTE_DEVICE void tote_set_pair(const tote_pairs &pairs, int64_t i, int64_t key, int64_t value) {
  tote_set_int({pairs.keys[0], pairs.count, tote_key_size(pairs) == 8 ? TOTE_INT64 : TOTE_INT32}, i,
               key);
  pairs.values[0][i] = static_cast<uint32_t>(value);
}

/* Sets the sizes in `*pairs`, the workspace's included, for `count` keys from 0 to `largest`. */
tote_status tote_gpu_size_pairs(int64_t count, int64_t largest, tote_pairs *pairs);

/* Allocates the arrays of `*pairs`. `allocate` is tote_arena_alloc or tote_pipeline_alloc. */
template <typename Source>
void tote_place_pairs(tote_pairs *pairs, void *(*allocate)(Source *, int64_t, size_t),
                      Source *source) {
  for (int buffer = 0; buffer < 2; buffer++) {
    pairs->keys[buffer] = allocate(source, pairs->count, tote_key_size(*pairs));
    pairs->values[buffer] =
        static_cast<uint32_t *>(allocate(source, pairs->count, sizeof(uint32_t)));
  }
  pairs->workspace = allocate(source, pairs->workspace_bytes, 1);
}

/* Queues a stable sort by key. */
tote_status tote_gpu_sort(tote_context *context, tote_pairs *pairs);

#endif
