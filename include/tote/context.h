/* A context is where calls run: a device with its stream or threads, and scratch memory.
 * One thread uses it at a time, so make one for each thread or stream.
 *
 * On a GPU a call queues its work and returns. A fault in the data, such as a bad id, cancels that
 * work, and is returned once by a later call: tote_synchronize, tote_copy, or an operator that
 * starts after the device found it. That call still does its own work, so do not repeat it. */
#ifndef TOTE_CONTEXT_H
#define TOTE_CONTEXT_H

#include "tote/device.h"

/* Opaque; from tote_context_create. */
typedef struct tote_context tote_context;

/* The CPU back end's instruction set. */
typedef enum tote_isa {
  TOTE_ISA_AUTO = 0, /* the one that the variable TOTE_ISA names, else the best this CPU has */
  TOTE_ISA_PORTABLE = 1,
  TOTE_ISA_AVX2 = 2,
  TOTE_ISA_AVX512 = 3,
  TOTE_ISA_NEON = 4 /* on AArch64 */
} tote_isa;

/* "auto", "portable", "avx2", "avx512" or "neon"; "unknown" for any other value. */
TOTE_API const char *tote_isa_name(tote_isa isa);

/* The context keeps the stream, the functions and `user`, which must outlive it. The functions may
 * not call Tote with this context. */
typedef struct tote_context_options {
  size_t struct_size;
  tote_backend backend;
  int32_t device; /* among the back end's visible devices */

  /* These apply if the context lands on a GPU. With TOTE_BACKEND_CPU they are refused. */
  void *stream; /* a cudaStream_t or hipStream_t; NULL is the default stream */

  /* These apply if it lands on the CPU. With a GPU back end asked for by name they are refused. */
  tote_isa isa;
  int32_t threads; /* 0: OpenMP's count, within the affinity mask and the cgroup's quota */
  /* Replaces OpenMP. It calls work(argument, i) once for each i below `workers`, on any threads,
   * and returns when all have. `workers` never exceeds `threads`. */
  void (*run_parallel)(void *user, int32_t workers, void (*work)(void *argument, int32_t worker),
                       void *argument);

  /* Both or neither: the source of the context's device memory, scratch included. `allocate`
   * returns memory aligned to 64 bytes, or NULL. On a GPU, work queued on the context's stream may
   * still use a block when it is released, as with PyTorch's allocator. */
  void *(*allocate)(void *user, int64_t bytes);
  void (*release)(void *user, void *data, int64_t bytes);

  void *user; /* passed to the three functions above */
} tote_context_options;

/* `options` may be NULL. */
TOTE_API tote_status tote_context_create(const tote_context_options *options,
                                         tote_context **context);

/* Waits for the context's work and frees its scratch memory. Free what was allocated through it
 * first. A fault that no call has returned is printed to standard error. NULL is allowed. */
TOTE_API void tote_context_destroy(tote_context *context);

/* Frees the scratch memory, which grows again as calls need it. It keeps that which a captured
 * graph may use. NULL is allowed. */
TOTE_API void tote_context_trim(tote_context *context);

/* Waits for the context's work, and returns the first fault in it that no call has returned yet. */
TOTE_API tote_status tote_synchronize(tote_context *context);

/* What tote_context_describe gives. */
typedef struct tote_context_info {
  size_t struct_size;
  tote_backend backend; /* CPU, CUDA or HIP */
  int32_t device;
  tote_isa isa;    /* TOTE_ISA_AUTO on a GPU */
  int32_t threads; /* 0 on a GPU */
  /* Why TOTE_BACKEND_AUTO took the CPU, else "". It lives as long as the context. */
  const char *fallback_reason;
  int64_t held_bytes; /* allocated through this context and not yet freed, scratch included */
  int64_t peak_bytes;
  int64_t scratch_bytes;
  /* Bad ids that a lenient policy let through, counted by each call that read them. On a GPU it
   * counts the calls that have finished. */
  int64_t bad_ids;
} tote_context_info;

/* Says where the context landed, and what it holds. It does not wait. */
TOTE_API tote_status tote_context_describe(const tote_context *context, tote_context_info *info);

#endif
