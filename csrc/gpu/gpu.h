/* This file declares what all files of the GPU back end share: a context's state, launching,
 * scratch memory, and the operators.
 *
 * Operators run with the context's device current. They queue work on its stream and return. They
 * never wait, and once scratch memory has grown they do not allocate. To start reading, see the top
 * of forward.cu and of backward.cu. */
#ifndef TOTE_GPU_GPU_H
#define TOTE_GPU_GPU_H

#include "core/backend.h"
#include "gpu/platform/platform.h"

enum { TOTE_BLOCK = 256 }; /* threads in a block, for every kernel */

/* The most bytes in a kernel's argument. Of the limit of 4096, HIP takes up to 256 for its own. */
enum { TOTE_MAX_ARGUMENT = 4096 - 256 };

/* The faults that the kernel that reads a batch has found so far (batch.h). It is all zeros between
 * calls. Each `first_` field is the complement of an index, so that 0 means none. */
struct tote_batch_faults {
  unsigned first_bad_offset, first_bad_id, first_bad_remap;
  unsigned tolerated_ids, finished_blocks;
};

/* The counters and faults of the kernel that repairs a batch (repair.cu), kept in the same way. */
struct tote_repair_progress {
  unsigned tickets, checked_blocks, offsets_are_done, finished_blocks;
  unsigned first_bad_offset, first_bad_index, faults;
};

enum { TOTE_MAX_TILES = 1 << 16 }; /* in a forward pass */

/* A context's state in device memory. */
struct tote_device_state {
  /* tote_gpu_begin zeroes the first two fields. This one is the complement of the number of the
   * first quantization group that cannot be encoded, or 0. */
  unsigned long long first_refused;
  /* The running call has found a fault, and its later kernels must do nothing. */
  int32_t cancelled;

  int64_t bad_ids; /* the bad ids that all calls so far have tolerated */
  /* The running backward pass has found an infinity or a NaN in its gradient. It is 0 between
   * calls. */
  int32_t overflow;
  tote_batch_faults batch_faults;
  tote_repair_progress repair;
  /* For each tile of a forward pass, how many chunks of its last bag have been summed. It is all
   * zeros between calls. */
  unsigned summed_chunks[TOTE_MAX_TILES];
};

/* What a kernel needs to report a fault. */
struct tote_reporter {
  tote_device_state *state;
  tote_report *report; /* the context's, in mapped host memory */
};

/* A context's state in host memory, which tote_context.state points to. */
struct tote_gpu {
  tote_reporter reporter;
  int64_t multiprocessors;
};

/* Returns a context's state. */
static inline const tote_gpu *tote_gpu_of(const tote_context *context) {
  return static_cast<const tote_gpu *>(context->state);
}

/* The core's functions that a plug-in may call. Its `reserve` is safe under graph capture. */
extern const tote_host *tote_core;
/* Queues the clearing of the last call's faults. Calls that read a batch do not need it. */
tote_status tote_gpu_begin(tote_context *context);
/* Queues a kernel, given as an untyped address. Use tote_launch, which checks the types. */
tote_status tote_gpu_launch(tote_context *context, const void *kernel, int64_t blocks,
                            void *argument);

/* Queues the filling of device memory with one byte value. */
tote_status tote_gpu_fill(tote_context *context, void *data, int byte, int64_t bytes);
/* Queues the zeroing of device memory. */
tote_status tote_gpu_zero(tote_context *context, void *data, int64_t bytes);
/* Queues a copy of 64-bit words from the host to the device. `from` is read before this returns. */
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

/* Allocates a call's arrays in scratch memory. It runs lay_out(arena) twice: first on an empty
 * arena, to learn the size to reserve, and then on the reserved memory. */
template <typename LayOut> tote_status tote_lay_out(tote_context *context, LayOut lay_out) {
  tote_arena arena = {};
  lay_out(&arena);
  TOTE_TRY(tote_core->reserve(context, arena.used));
  arena = {static_cast<char *>(context->scratch.data), 0};
  lay_out(&arena);
  return TOTE_OK;
}

/* Allocates `count` elements from an arena, and points `*array` at them. */
template <typename T> void tote_arena_array(tote_arena *arena, T **array, int64_t count) {
  *array = static_cast<T *>(tote_arena_alloc(arena, count, sizeof(T)));
}

/* ---- The operators, which fill in tote_backend_table */

/* Returns the table of primitives (primitives.cu). */
const struct tote_primitives *tote_gpu_primitives();
/* Brings a batch's rows into the cache (placement.cu). */
tote_status tote_gpu_prefetch(tote_context *context, const tote_lookup *lookup);
/* Writes the cache's dirty rows back to their tables, and empties it (placement.cu). */
tote_status tote_gpu_flush(tote_context *context, const tote_lookup *lookup);
/* Encodes, decodes or measures rows (quantize.cu). */
tote_status tote_gpu_quantize(tote_context *context, const tote_quantize_job *job);
/* Checks a batch's offsets and indices, or repairs them in place (repair.cu). */
tote_status tote_gpu_repair(tote_context *context, const tote_repair_job *job);
/* Fills a table with random weights (tables.cu). */
tote_status tote_gpu_randomize(tote_context *context, const tote_randomize_job *job);
/* Looks up each bag's rows and pools them (forward.cu). */
tote_status tote_gpu_forward(tote_context *context, const tote_forward_job *job);
/* Sums the gradient of each distinct row, and gives it to the job's sink (backward.cu). */
tote_status tote_gpu_backward(tote_context *context, const tote_backward_job *job);
/* Computes the gradient of a batch's per-id weights (weights.cu). */
tote_status tote_gpu_weight_gradient(tote_context *context, const tote_weight_gradient_job *job);

#endif
