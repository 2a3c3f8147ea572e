/* What the files of the GPU back end share. Operators run with the context's device current. They
 * queue work on its stream, and neither wait nor, once scratch memory has grown, allocate. */
#ifndef TOTE_GPU_GPU_H
#define TOTE_GPU_GPU_H

#include "core/backend.h"
#include "gpu/platform/platform.h"

enum { TOTE_BLOCK = 256 }; /* threads */

/* Of 4096 bytes, HIP takes up to 256 for arguments of its own. */
enum { TOTE_MAX_ARGUMENT = 4096 - 256 };

/* What the kernel that reads a batch has found so far. It is all zeros between calls. Each `first`
 * is the complement of an index, so that 0 is none. */
struct tote_batch_findings {
  unsigned first_bad_offset, first_bad_id, first_bad_remap;
  unsigned tolerated_ids, finished_blocks;
};

/* The same for the kernel that repairs a batch. */
struct tote_repair_progress {
  unsigned tickets, checked_blocks, offsets_are_done, finished_blocks;
  unsigned first_bad_offset, first_bad_index, faults;
};

enum { TOTE_MOST_TILES = 1 << 16 }; /* in a forward pass */

/* In device memory, one for each context. */
struct tote_device_state {
  /* tote_gpu_begin zeroes these two. */
  unsigned long long first_refused; /* the complement of the first group that cannot be encoded */
  int32_t
      cancelled; /* The running call has found a fault, and its later kernels must do nothing. */

  int64_t bad_ids;
  tote_batch_findings findings;
  tote_repair_progress repair;
  /* For each tile of a forward pass, how many chunks of its last bag are summed; 0 between calls.
   */
  unsigned summed_chunks[TOTE_MOST_TILES];
};

/* What kernels need to report. */
struct tote_reporter {
  tote_device_state *state;
  tote_report *report; /* the context's, in mapped host memory */
};

/* A context's `state`. */
struct tote_gpu {
  tote_reporter reporter;
  int64_t multiprocessors;
};

static inline const tote_gpu *tote_gpu_of(const tote_context *context) {
  return static_cast<const tote_gpu *>(context->state);
}

/* runtime.cu */
extern const tote_host *tote_core;
tote_status tote_gpu_begin(tote_context *context); /* forgets the faults of the call before */
tote_status tote_gpu_launch(tote_context *context, const void *kernel, int64_t blocks,
                            void *argument);

/* memory.cu and upload.cu */
tote_status tote_gpu_fill(tote_context *context, void *data, int byte, int64_t bytes);
tote_status tote_gpu_zero(tote_context *context, void *data, int64_t bytes);
tote_status tote_gpu_upload(tote_context *context, void *to, const void *from, int64_t words);

#ifndef TOTE_KERNEL_ADDRESS /* the tests' emulator needs to see the kernel's type */
#define TOTE_KERNEL_ADDRESS reinterpret_cast<const void *>
#endif

/* Queues `blocks` blocks of TOTE_BLOCK threads, or nothing if there are none. */
template <typename Argument>
tote_status tote_launch(tote_context *context, void (*kernel)(Argument), int64_t blocks,
                        Argument argument) {
  static_assert(sizeof argument <= TOTE_MAX_ARGUMENT, "the limit on a kernel's arguments");
  return tote_gpu_launch(context, TOTE_KERNEL_ADDRESS(kernel), blocks, &argument);
}

/* Reserves the scratch memory that lay_out(carver) carves, and has it carve that. */
template <typename LayOut> tote_status tote_lay_out(tote_context *context, LayOut lay_out) {
  tote_arena arena = {};
  lay_out(&arena);
  TOTE_TRY(tote_core->reserve(context, arena.used));
  arena = {static_cast<char *>(context->scratch.data), 0};
  lay_out(&arena);
  return TOTE_OK;
}

template <typename T> void tote_arena_array(tote_arena *arena, T **array, int64_t count) {
  *array = static_cast<T *>(tote_arena_alloc(arena, count, sizeof(T)));
}

/* The operators. */
const struct tote_primitives *tote_gpu_primitives();
tote_status tote_gpu_prefetch(tote_context *context, const tote_lookup *lookup);
tote_status tote_gpu_flush(tote_context *context, const tote_lookup *lookup);
tote_status tote_gpu_quantize(tote_context *context, const tote_quantize_job *job);
tote_status tote_gpu_repair(tote_context *context, const tote_repair_job *job);
tote_status tote_gpu_randomize(tote_context *context, const tote_randomize_job *job);
tote_status tote_gpu_forward(tote_context *context, const tote_forward_job *job);
tote_status tote_gpu_backward(tote_context *context, const tote_backward_job *job);
tote_status tote_gpu_weight_gradient(tote_context *context, const tote_weight_gradient_job *job);

#endif
