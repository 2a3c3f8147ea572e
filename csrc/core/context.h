/* The core's services to entry points and to the CPU back end. */
#ifndef TOTE_CORE_CONTEXT_H
#define TOTE_CORE_CONTEXT_H

#include "core/check.h"

extern const tote_backend_table tote_cpu_backend;

/* The table of the CPU, CUDA or HIP back end, or TOTE_UNAVAILABLE with the reason. */
tote_status tote_load_backend(tote_backend backend, const tote_backend_table **table);

/* Calls `attempt` on each back end that `choice` allows, best first, until one is not
 * TOTE_UNAVAILABLE. `reasons`, of TOTE_MESSAGE_SIZE, collects why the earlier ones were. */
typedef tote_status tote_attempt(tote_backend backend, const tote_backend_table *table, void *user);
tote_status tote_try_backends(tote_backend choice, tote_attempt *attempt, void *user,
                              char *reasons);

/* Checks that a back end has the device. */
tote_status tote_check_device(tote_backend backend, const tote_backend_table *table,
                              int32_t device);

/* An entry point starts with tote_begin, which returns a fault left by queued work, and passes its
 * back end's status through tote_end, which returns one that the CPU has just found. */
tote_status tote_begin(tote_context *context);
tote_status tote_end(tote_context *context, tote_status status);

/* Device memory, not zeroed, from the caller's allocator if there is one. */
tote_status tote_allocate(tote_context *context, int64_t bytes, void **data);
void tote_release(tote_context *context, void *data, int64_t bytes);

/* Make context->scratch and context->host_scratch at least `bytes` long. */
tote_status tote_reserve(tote_context *context, int64_t bytes);
tote_status tote_reserve_host(tote_context *context, int64_t bytes);

#endif
