/* This file sends small arrays from the host to the device as a kernel's argument. Unlike a copy,
 * that needs no pinned memory and no wait, and a captured graph keeps the data. */
#include "gpu/kernel.h"

struct upload_args {
  enum { MAX_WORDS = TOTE_MAX_ARGUMENT / sizeof(int64_t) - 2 };
  int64_t *to;
  int64_t count;
  int64_t words[MAX_WORDS];
};

/* Copies the words in its argument to device memory. The grid is one block, and a thread takes a
 * word at a time. */
TOTE_KERNEL upload(TOTE_ARGUMENT(upload_args) u) {
  TOTE_EACH_ITEM (i, u.count, 1) u.to[i] = u.words[i];
}

tote_status tote_gpu_upload(tote_context *context, void *to, const void *from, int64_t words) {
  for (int64_t first = 0; first < words; first += upload_args::MAX_WORDS) {
    upload_args u = {
        static_cast<int64_t *>(to) + first, tote_min(upload_args::MAX_WORDS, words - first), {}};
    memcpy(u.words, static_cast<const int64_t *>(from) + first, u.count * sizeof(int64_t));
    TOTE_TRY(tote_launch(context, upload, 1, u));
  }
  return TOTE_OK;
}
