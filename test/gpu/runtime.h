/* This file lets cases written in C call CUDA or HIP themselves, as an application would. A
 * function that fails returns NULL or false. */
#ifndef TOTE_TEST_GPU_RUNTIME_H
#define TOTE_TEST_GPU_RUNTIME_H

#include <stdbool.h>

#include "tote/tote.h"

/* Returns the current device, or -1. */
TOTE_API int runtime_device(void);
/* Makes a device current. */
TOTE_API bool runtime_set_device(int device);

/* Creates a non-blocking stream on the current device. */
TOTE_API void *runtime_new_stream(void);
/* Destroys a stream. */
TOTE_API void runtime_free_stream(void *stream);

/* Begins a capture in the strictest mode, in which an allocation or a wait invalidates it. */
TOTE_API bool runtime_begin_capture(void *stream);
/* Ends a capture, and returns its graph, ready to launch. */
TOTE_API void *runtime_end_capture(void *stream);
/* Launches a graph on a stream. */
TOTE_API bool runtime_replay(void *graph, void *stream);
/* Destroys a graph. */
TOTE_API void runtime_free_graph(void *graph);

/* Counts of calls so far. Only the emulator keeps them. */
typedef struct runtime_usage {
  int64_t allocations, waits, uses_of_device_0;
  int64_t kept_on_host, mapped_for_device; /* bytes of managed memory with that advice */
} runtime_usage;
/* Returns those counts, or zeros on a real GPU. */
TOTE_API runtime_usage runtime_used(void);

#endif
