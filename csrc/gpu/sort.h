/* Sorts and scans of device arrays. */
#ifndef TOTE_GPU_SORT_H
#define TOTE_GPU_SORT_H

#include "gpu/gpu.h"

/* Keys with their values. The sort works in both halves, and leaves its result in half 0. */
struct tote_pairs {
  void *keys[2];
  uint32_t *values[2];
  int64_t count;
  int bits; /* of the keys */
  void *workspace;
  int64_t workspace_bytes;
};

TOTE_INLINE int tote_key_size(const tote_pairs &pairs) { return pairs.bits > 32 ? 8 : 4; }

TOTE_DEVICE int64_t tote_pair_key(const tote_pairs &pairs, int64_t i) {
  return tote_key_size(pairs) == 8 ? static_cast<const int64_t *>(pairs.keys[0])[i]
                                   : static_cast<const uint32_t *>(pairs.keys[0])[i];
}

TOTE_DEVICE void tote_set_pair(const tote_pairs &pairs, int64_t i, int64_t key, int64_t value) {
  tote_set_int({pairs.keys[0], pairs.count, tote_key_size(pairs) == 8 ? TOTE_INT64 : TOTE_INT32}, i,
               key);
  pairs.values[0][i] = static_cast<uint32_t>(value);
}

/* Sets the sizes, for keys from 0 to `largest`. */
tote_status tote_gpu_size_pairs(tote_context *context, int64_t count, int64_t largest,
                                tote_pairs *pairs);

/* Sets the arrays, each from take(source, count, size): tote_arena_alloc or tote_pipeline_alloc. */
template <typename Source>
void tote_place_pairs(tote_pairs *pairs, void *(*take)(Source *, int64_t, size_t), Source *source) {
  for (int half = 0; half < 2; half++) {
    pairs->keys[half] = take(source, pairs->count, tote_key_size(*pairs));
    pairs->values[half] = static_cast<uint32_t *>(take(source, pairs->count, sizeof(uint32_t)));
  }
  pairs->workspace = take(source, pairs->workspace_bytes, 1);
}

/* It is stable. Before the arrays are set, it only finds the size of its workspace. */
tote_status tote_gpu_sort(tote_context *context, tote_pairs *pairs);

/* After a sort, its spare half can serve a scan: values[1][i] becomes the sum of the first i of the
 * uint32s in keys[1]. The first function makes the workspace large enough for that. */
tote_status tote_gpu_size_for_scan(tote_context *context, tote_pairs *pairs);
tote_status tote_gpu_scan(tote_context *context, const tote_pairs &pairs);

#endif
