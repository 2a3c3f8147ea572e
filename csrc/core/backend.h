/* The table of functions that each back end fills in. Arguments reach it already checked; only the
 * content of arrays is the back end's to check. GPU back ends are plug-ins that export
 * tote_plugin, and reach the core only through tote_host. */
#ifndef TOTE_CORE_BACKEND_H
#define TOTE_CORE_BACKEND_H

#include "core/jobs.h"
#include "core/threads.h"

typedef struct tote_backend_table tote_backend_table;

/* What a back end has to tell the core. The host can read it at any time: a GPU writes the fault
 * through mapped memory, `kind` last, and only while `kind` is TOTE_FAULT_NONE. */
typedef struct tote_report {
  tote_fault fault;
  int64_t bad_ids;
} tote_report;

/* Memory that grows on demand and is reused by later calls. */
typedef struct tote_scratch {
  void *data;
  int64_t bytes;
} tote_scratch;

struct tote_context {
  const tote_backend_table *backend;
  tote_context_options options; /* with backend, isa and threads resolved */
  tote_thread_pool thread_pool; /* the CPU back end's */
  void *state;                  /* the back end's own */
  tote_report *report;
  tote_scratch scratch;      /* on the device, for the back end */
  tote_scratch host_scratch; /* for the entry points */
  bool scratch_is_captured;  /* A graph has its address, so it must last as long as the context. */
  int64_t held_bytes, peak_bytes;
  tote_fault earlier_fault; /* found by queued work, and yet to be returned */
  char *fallback_reason;
};

struct tote_backend_table {
  /* A plug-in works with one build of libtote: these two are checked before the rest is read. */
  const char *version; /* TOTE_BUILD_ID */
  size_t size;

  /* TOTE_UNAVAILABLE, with the reason, instead of a count of 0. */
  tote_status (*count)(int32_t *count);
  tote_status (*describe)(int32_t device, tote_device_info *info);

  /* Sets `state` and `report`. TOTE_UNAVAILABLE if the device cannot run this build. */
  tote_status (*open)(tote_context *context);
  void (*close)(tote_context *context);
  /* Also brings report->bad_ids up to date. */
  tote_status (*synchronize)(tote_context *context);

  /* Aligned to 64 bytes or more; `bytes` is positive. Release waits for work that uses the block.
   */
  tote_status (*allocate)(int32_t device, int64_t bytes, void **data);
  void (*release)(int32_t device, void *data, int64_t bytes);
  bool allocates_zeros;
  tote_status (*copy)(tote_context *context, void *to, const void *from, int64_t bytes);
  tote_status (*zero)(tote_context *context, void *data, int64_t bytes);

  /* The host's memory, for the device to use in place. `release` frees it. */
  tote_status (*allocate_managed)(int32_t device, int64_t bytes, void **data);
  /* What keeps the calls on one cache in order, across streams. NULL if calls are synchronous. */
  tote_status (*create_cache_fence)(int32_t device, void **cache_fence);
  void (*destroy_cache_fence)(int32_t device, void *cache_fence);
  tote_status (*prefetch)(tote_context *context, const tote_lookup *lookup);
  tote_status (*flush)(tote_context *context, const tote_lookup *lookup); /* with no bags */

  tote_status (*randomize)(tote_context *context, const tote_randomize_job *job);
  tote_status (*forward)(tote_context *context, const tote_forward_job *job);
  tote_status (*backward)(tote_context *context, const tote_backward_job *job);
  tote_status (*weight_gradient)(tote_context *context, const tote_weight_gradient_job *job);
  tote_status (*quantize)(tote_context *context, const tote_quantize_job *job);
  tote_status (*repair)(tote_context *context, const tote_repair_job *job);
  const struct tote_primitives *primitives; /* core/primitives.h */
};

typedef struct tote_host {
  /* Sets the thread's message and returns `status`. */
  tote_status (*fail)(tote_status status, const char *format, ...)
      __attribute__((format(printf, 2, 3)));
  /* Makes context->scratch at least `bytes` long. Its content does not survive growth. */
  tote_status (*reserve)(tote_context *context, int64_t bytes);
} tote_host;

TOTE_API const tote_backend_table *tote_plugin(const tote_host *host);

#define TOTE_TRY(call)                                                                             \
  do {                                                                                             \
    const tote_status tote_tried = (call);                                                         \
    if (tote_tried != TOTE_OK) return tote_tried;                                                  \
  } while (0)

/* Lays arrays out in scratch memory: take them once from a NULL base to learn the size, reserve
 * that, and take them again. */
typedef struct tote_arena {
  char *base;
  int64_t used;
} tote_arena;

static inline void *tote_arena_alloc(tote_arena *arena, int64_t count, size_t size) {
  const int64_t start = arena->used;
  arena->used += tote_round_up(count * (int64_t)size, 128);
  return arena->base ? arena->base + start : NULL;
}

/* Carves the arrays that turn a padded batch into a plain one. */
static inline tote_unpadded tote_arena_unpadded(tote_arena *arena, const tote_lookup *lookup,
                                                bool for_gradient) {
  tote_unpadded arrays = tote_unpadded_for(&lookup->plan, &lookup->bags, for_gradient);
  arrays.ids.data =
      tote_arena_alloc(arena, arrays.ids.count, arrays.ids.type == TOTE_INT32 ? 4 : 8);
  arrays.divisors.data = tote_arena_alloc(arena, arrays.divisors.count, sizeof(float));
  return arrays;
}

#endif
