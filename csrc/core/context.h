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

/* An operator starts with tote_begin_call, which sets aside a fault that earlier, queued work has
 * found. It passes its last status through tote_end_call, which returns the fault that the CPU has
 * just found, or else the one that was set aside. Steps in between use tote_collect_fault, for the
 * CPU's. */
tote_status tote_begin_call(tote_context *context);
tote_status tote_collect_fault(tote_context *context, tote_status status);
tote_status tote_end_call(tote_context *context, tote_status status);

/* A call that waits for its own work starts with this. A fault that is reported later is its own.
 */
tote_status tote_wait_for_earlier_work(tote_context *context);

/* Each returns a fault once: that which the back end has reported, or that which was set aside. */
tote_status tote_reported_fault(tote_context *context);
tote_status tote_earlier_fault(tote_context *context);

/* Copies and waits, after tote_wait_for_earlier_work, and returns a fault of the running call. */
tote_status tote_transfer(tote_context *context, void *to, const void *from, int64_t bytes);

/* Device memory, not zeroed, from the caller's allocator if there is one. */
tote_status tote_allocate(tote_context *context, int64_t bytes, void **data);
void tote_release(tote_context *context, void *data, int64_t bytes);

/* Make context->scratch and context->host_scratch at least `bytes` long. */
tote_status tote_reserve(tote_context *context, int64_t bytes);
tote_status tote_reserve_host(tote_context *context, int64_t bytes);

#endif
