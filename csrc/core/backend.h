/* Declares the interface between the core and a back end: the table of functions that each back end
 * fills in, and the services that the core offers a plug-in.
 *
 * Arguments reach a back end already validated, so it checks only the content of arrays. GPU back
 * ends are plug-ins that export tote_plugin, and call the core only through tote_host. Including
 * this header also gives a back end the context's struct, the jobs, the arena and TOTE_TRY. */
#ifndef TOTE_CORE_BACKEND_H
#define TOTE_CORE_BACKEND_H

#include "core/arena.h"
#include "core/context_state.h"
#include "core/jobs.h"
#include "core/try.h"

struct tote_backend_table {
  /* A plug-in works with only one build of libtote. The loader compares these two fields before it
   * reads the others. */
  const char *version; /* TOTE_BUILD_ID */
  size_t size;

  /* Counts the visible devices. With none, it fails with TOTE_UNAVAILABLE and gives the reason. */
  tote_status (*count)(int32_t *count);
  tote_status (*describe)(int32_t device, tote_device_info *info);

  /* Prepares a context, and sets its `state` and `report`. It fails with TOTE_UNAVAILABLE if the
   * device cannot run this build. */
  tote_status (*open)(tote_context *context);
  void (*close)(tote_context *context);
  /* Waits for the context's work, and brings report->bad_ids up to date. */
  tote_status (*synchronize)(tote_context *context);

  /* Allocates a positive number of bytes on the device, aligned to 64 bytes or more. */
  tote_status (*allocate)(int32_t device, int64_t bytes, void **data);
  /* Frees a block, after waiting for the work that uses it. */
  void (*release)(int32_t device, void *data, int64_t bytes);
  bool allocates_zeros; /* New blocks are already zeroed. */
  /* Copies between any mix of host and device memory, and waits for the copy. */
  tote_status (*copy)(tote_context *context, void *to, const void *from, int64_t bytes);
  tote_status (*zero)(tote_context *context, void *data, int64_t bytes);

  /* Allocates managed memory: host memory that the device uses in place. `release` frees it. */
  tote_status (*allocate_managed)(int32_t device, int64_t bytes, void **data);
  /* Creates the fence that orders the calls on one embedding's cache across streams. It is NULL in
   * a back end whose calls are synchronous. */
  tote_status (*create_cache_fence)(int32_t device, void **cache_fence);
  void (*destroy_cache_fence)(int32_t device, void *cache_fence);
  /* Brings a batch's rows into the cache, or starts reading them from a file. */
  tote_status (*prefetch)(tote_context *context, const tote_lookup *lookup);
  /* Writes the cache back to the tables and empties it. The lookup has no bags. */
  tote_status (*flush)(tote_context *context, const tote_lookup *lookup);

  /* Each of these runs one job, or on a GPU queues it. */
  tote_status (*randomize)(tote_context *context, const tote_randomize_job *job);
  tote_status (*forward)(tote_context *context, const tote_forward_job *job);
  tote_status (*backward)(tote_context *context, const tote_backward_job *job);
  tote_status (*weight_gradient)(tote_context *context, const tote_weight_gradient_job *job);
  tote_status (*quantize)(tote_context *context, const tote_quantize_job *job);
  tote_status (*repair)(tote_context *context, const tote_repair_job *job);
  const struct tote_primitives *primitives; /* for the other operators; see core/primitives.h */
  /* Waits for the work of every stream on the context's device. ops/hold.h says which calls do. */
  tote_status (*wait_for_device)(tote_context *context);
};

/* The core passes these functions to a plug-in, which cannot link to libtote's internals. */
typedef struct tote_host {
  /* Sets the calling thread's error message, and returns `status`. */
  tote_status (*fail)(tote_status status, const char *format, ...)
      __attribute__((format(printf, 2, 3)));
  /* Makes context->scratch at least `bytes` long. Its content does not survive growth. */
  tote_status (*reserve)(tote_context *context, int64_t bytes);
} tote_host;

/* Returns a plug-in's table of functions. The loader calls it once. */
TOTE_API const tote_backend_table *tote_plugin(const tote_host *host);

#endif
