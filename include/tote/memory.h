/* Memory on a context's device, so that one program runs on every back end. */
#ifndef TOTE_MEMORY_H
#define TOTE_MEMORY_H

#include "tote/context.h"

/* Allocates `count` zeroed elements. Large CPU buffers are put on huge pages. */
TOTE_API tote_status tote_alloc(tote_context *context, tote_type type, int64_t count,
                                tote_buffer *buffer);

/* Frees a buffer as tote_alloc filled it in, through the same context, and zeroes the struct.
 * A zeroed struct is allowed. */
TOTE_API void tote_free(tote_context *context, tote_buffer *buffer);

/* Copies between any mix of host and device memory, after the context's earlier work, and waits
 * for the copy. The two ranges must not overlap. */
TOTE_API tote_status tote_copy(tote_context *context, void *to, const void *from, int64_t bytes);

/* Sets every byte of a buffer to zero. It does not wait. */
TOTE_API tote_status tote_zero(tote_context *context, const tote_buffer *buffer);

#endif
