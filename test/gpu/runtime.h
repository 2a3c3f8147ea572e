/* An application's own use of CUDA or HIP, for cases written in C. A failure gives NULL or false.
 */
#ifndef TOTE_TEST_GPU_RUNTIME_H
#define TOTE_TEST_GPU_RUNTIME_H

#include <stdbool.h>

#include "tote/tote.h"

TOTE_API int runtime_device(void);
TOTE_API bool runtime_set_device(int device);

TOTE_API void *runtime_new_stream(void); /* of the current device */
TOTE_API void runtime_free_stream(void *stream);

/* In the strictest mode, in which an allocation or a wait ruins the capture. */
TOTE_API bool runtime_begin_capture(void *stream);
TOTE_API void *runtime_end_capture(void *stream);
TOTE_API bool runtime_replay(void *graph, void *stream);
TOTE_API void runtime_free_graph(void *graph);

/* Counts of calls so far. Only the emulator keeps them. */
typedef struct runtime_usage {
  int64_t allocations, waits, uses_of_device_0;
  int64_t kept_on_host, mapped_for_device; /* bytes of managed memory with that advice */
} runtime_usage;
TOTE_API runtime_usage runtime_used(void);

#endif
