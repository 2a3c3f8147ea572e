/* The layout, sparse-feature and jagged operators are chains of a few patterns, which are all that
 * a back end provides for them. Once a pattern has found a fault, those after it do nothing, so
 * each may trust what the earlier ones have checked. */
#ifndef TOTE_CORE_PRIMITIVES_H
#define TOTE_CORE_PRIMITIVES_H

#include "core/backend.h"
#include "common/maps.h"

/* A chain takes scratch memory as it goes. If that runs out it turns idle, goes on only to count,
 * and is run again with enough. */
typedef struct tote_pipeline {
  tote_context *context;
  tote_status status;
  bool started, idle;
  int64_t used, most; /* bytes */
  int64_t entry;      /* for messages: 1 + the index in a list that is being worked on, or 0 */
} tote_pipeline;

/* NULL if the chain is idle. */
static inline void *tote_pipeline_alloc(tote_pipeline *pipeline, int64_t count, size_t size) {
  const int64_t start = pipeline->used;
  pipeline->used += (count * (int64_t)size + 127) & -128;
  pipeline->most = tote_max(pipeline->most, pipeline->used);
  pipeline->idle |= pipeline->used > pipeline->context->scratch.bytes;
  return pipeline->idle || !count ? NULL : (char *)pipeline->context->scratch.data + start;
}

typedef struct tote_map_job {
  tote_map map;
  const void *arguments; /* in host memory */
  int64_t items;
  int64_t cost;  /* about the elements that an item touches */
  int64_t width; /* for a group map: about the elements that its lanes can take at once */
} tote_map_job;

typedef struct tote_primitives {
  /* Starts a chain with at least this much scratch memory. */
  tote_status (*begin)(tote_pipeline *pipeline, int64_t bytes);

  /* These have work to do, and a chain that is not idle. */
  tote_status (*map)(tote_pipeline *pipeline, const tote_map_job *job);
  tote_status (*copy)(tote_pipeline *pipeline, const tote_copy_job *job);
  tote_status (*strips)(tote_pipeline *pipeline, const tote_strip_job *job);
  /* Does the maps `invert` and `find_gaps`, or what comes to the same. */
  tote_status (*invert)(tote_pipeline *pipeline, const tote_invert *job);

  /* These may take scratch memory, so they are called on an idle chain too. */
  tote_status (*scan)(tote_pipeline *pipeline, const tote_scan_job *job);
  tote_status (*sort)(tote_pipeline *pipeline, const tote_sort_job *job);
  tote_status (*partition)(tote_pipeline *pipeline, const tote_partition_job *job);
  /* Does the map `insert`, or what comes to the same. */
  tote_status (*insert)(tote_pipeline *pipeline, const tote_insert *job);
  /* Points `*words` at a copy of them that the device can read, if it cannot read the host's. */
  tote_status (*upload)(tote_pipeline *pipeline, const void **words, int64_t count);
} tote_primitives;

#endif
