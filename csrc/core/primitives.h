/* Declares the primitives (map, copy, scan, sort and a few more) that a back end provides for the
 * layout, sparse-feature and jagged operators. Each such operator is a pipeline of stages, and each
 * stage runs one primitive. Once a stage has found a fault, the later ones do nothing, so each may
 * trust what the earlier ones have checked. */
#ifndef TOTE_CORE_PRIMITIVES_H
#define TOTE_CORE_PRIMITIVES_H

#include "core/backend.h"
#include "common/maps.h"

/* A pipeline is the state of one call of such an operator. Its stages allocate from the context's
 * scratch memory. If that is too small, the later stages skip their kernels and only add up their
 * sizes. Scratch memory then grows, and the operator runs again. */
typedef struct tote_pipeline {
  tote_context *context;
  tote_status status;
  bool started;     /* The first pass has begun. */
  bool idle;        /* Stages skip their kernels: one has failed, or scratch memory has run out. */
  tote_arena arena; /* Lower `arena.used` to reuse the memory of stages that are finished. */
  int64_t peak_bytes; /* the most that the arena has handed out, in any pass */
  /* For messages, when the operator takes a list of inputs: 1 + the current index. Otherwise 0. */
  int64_t entry;
} tote_pipeline;

/* Allocates `count` elements of `size` bytes from scratch memory. Returns NULL if `count` is 0 or
 * the pipeline is idle, which it becomes if the elements do not fit. */
static inline void *tote_pipeline_alloc(tote_pipeline *pipeline, int64_t count, size_t size) {
  const tote_scratch *scratch = &pipeline->context->scratch;
  const int64_t start = pipeline->arena.used;
  (void)tote_arena_alloc(&pipeline->arena, count, size); /* It has no base, so it only counts. */
  pipeline->peak_bytes = tote_max(pipeline->peak_bytes, pipeline->arena.used);
  pipeline->idle |= pipeline->arena.used > scratch->bytes;
  return pipeline->idle || !count ? NULL : (char *)scratch->data + start;
}

/* A map calls one of the functions that common/maps.h lists, once for each item. */
typedef struct tote_map_job {
  tote_map map;
  const void *arguments; /* the map's struct of arguments, in host memory */
  int64_t items;
  int64_t cost;  /* roughly how many elements an item touches */
  int64_t width; /* for a vector map: roughly how many elements its lanes can share */
} tote_map_job;

/* This is the table of primitives that a back end fills in. ops/pipeline.h says what each does. */
typedef struct tote_primitives {
  /* Starts a pass of a pipeline, with at least `bytes` of scratch memory. */
  tote_status (*begin)(tote_pipeline *pipeline, int64_t bytes);

  /* These are called only if there is work to do and the pipeline is not idle. */
  tote_status (*map)(tote_pipeline *pipeline, const tote_map_job *job);
  tote_status (*copy)(tote_pipeline *pipeline, const tote_copy_job *job);
  tote_status (*strips)(tote_pipeline *pipeline, const tote_strip_job *job);
  /* Inverts a permutation, with the same effect as the maps `invert` and `find_gaps`. */
  tote_status (*invert)(tote_pipeline *pipeline, const tote_invert *job);

  /* These may allocate scratch memory, so an idle pipeline calls them too, to learn their sizes. */
  tote_status (*scan)(tote_pipeline *pipeline, const tote_scan_job *job);
  tote_status (*sort)(tote_pipeline *pipeline, const tote_sort_job *job);
  tote_status (*partition)(tote_pipeline *pipeline, const tote_partition_job *job);
  /* Inserts ids into hash tables, with the same effect as the map `insert`. */
  tote_status (*insert)(tote_pipeline *pipeline, const tote_insert *job);
  /* Makes `count` 8-byte words of host memory readable by the device. If that takes a copy, it
   * points `*words` at the copy. */
  tote_status (*upload)(tote_pipeline *pipeline, const void **words, int64_t count);
} tote_primitives;

#endif
