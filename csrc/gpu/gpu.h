/* What the files of the GPU back end share. Operators run with the context's device current. They
 * queue work on its stream, and neither wait nor, once scratch memory has grown, allocate. */
#ifndef TOTE_GPU_GPU_H
#define TOTE_GPU_GPU_H

#include "core/backend.h"
#include "gpu/platform/platform.h"

enum { TOTE_BLOCK = 256 }; /* threads */

/* In one launch. HIP counts a grid's threads in 32 bits. */
enum { TOTE_MAX_BLOCKS = UINT32_MAX / TOTE_BLOCK };

/* In device memory, one for each context. Each call starts by zeroing all but `bad_ids`. */
struct tote_device_state {
  unsigned long long bad_ids;
  /* The running call has found a fault, and its later kernels must do nothing. */
  int32_t cancelled;
  unsigned long long first_bad_id;  /* the complement of its position, so that 0 is none */
  unsigned long long first_refused; /* the same, among the groups of values to encode */
};

/* What kernels need to report. */
struct tote_reporter {
  tote_device_state *state;
  tote_fault *fault; /* the context's report, in mapped host memory */
};

/* A context's `state`. */
struct tote_gpu {
  tote_reporter reporter;
  int multiprocessors;
};

static inline const tote_gpu *tote_gpu_of(const tote_context *context) {
  return static_cast<const tote_gpu *>(context->state);
}

/* runtime.cu */
extern const tote_host *tote_core;
tote_status tote_gpu_zero(tote_context *context, void *data, int64_t bytes);
tote_status tote_gpu_launch(tote_context *context, const void *kernel, int64_t blocks,
                            void *argument);

#ifndef TOTE_KERNEL_ADDRESS /* the tests' emulator needs to see the kernel's type */
#define TOTE_KERNEL_ADDRESS reinterpret_cast<const void *>
#endif

/* Queues `blocks` blocks of TOTE_BLOCK threads, or nothing if there are none. */
template <typename Argument>
tote_status tote_launch(tote_context *context, void (*kernel)(Argument), int64_t blocks,
                        Argument argument) {
  static_assert(sizeof argument <= 4096, "the limit on a kernel's arguments");
  return tote_gpu_launch(context, TOTE_KERNEL_ADDRESS(kernel), blocks, &argument);
}

/* sort.cu. Each takes scratch memory of the size that its _bytes function gives. */

/* A stable sort on the low `bits` bits of the keys, which are uint32_t if `bits` is at most 32 and
 * uint64_t if not. It swaps the two halves as needed to leave the result in keys[0] and values[0].
 */
struct tote_pairs {
  void *keys[2];
  uint32_t *values[2];
  int64_t count;
  int bits;
};
tote_status tote_gpu_sort_bytes(tote_context *context, const tote_pairs *pairs, int64_t *bytes);
tote_status tote_gpu_sort(tote_context *context, tote_pairs *pairs, void *scratch, int64_t bytes);

/* to[i] is the sum of from[0] to from[i - 1]. */
tote_status tote_gpu_scan_bytes(tote_context *context, int64_t count, int64_t *bytes);
tote_status tote_gpu_scan(tote_context *context, const uint32_t *from, uint32_t *to, int64_t count,
                          void *scratch, int64_t bytes);

/* The operators. */
const struct tote_patterns *tote_gpu_patterns();
tote_status tote_gpu_prefetch(tote_context *context, const tote_lookup *lookup);
tote_status tote_gpu_flush(tote_context *context, const tote_lookup *lookup);
tote_status tote_gpu_code(tote_context *context, const tote_coding_job *job);
tote_status tote_gpu_randomize(tote_context *context, const tote_randomize_job *job);
tote_status tote_gpu_forward(tote_context *context, const tote_forward_job *job);
tote_status tote_gpu_backward(tote_context *context, const tote_backward_job *job);
tote_status tote_gpu_weight_gradient(tote_context *context, const tote_weight_gradient_job *job);

#endif
