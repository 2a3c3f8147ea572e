/* Declares the stages from which the layout, sparse-feature and jagged operators are built. After
 * checking its arguments, each operator runs this loop:
 *
 *   tote_pipeline pipeline = {.context = context};
 *   while (tote_pipeline_next_pass(&pipeline)) { ...tote_enqueue_ calls... }
 *   return pipeline.status;
 *
 * The CPU runs each stage at once, and a GPU queues it. After a failure the stages do nothing, so
 * the loop's body needs no checks of status. The arrays that stages return are on the device. */
#ifndef TOTE_OPS_PIPELINE_H
#define TOTE_OPS_PIPELINE_H

#include "core/primitives.h"
#include "ops/arguments.h"

/* Returns true if the operator should enqueue its stages: on the first call, and again if scratch
 * memory was too small and has now grown. Otherwise it ends the call, and leaves the result in
 * pipeline->status. */
bool tote_pipeline_next_pass(tote_pipeline *pipeline);

/* Enqueues a map, which calls a function for each item. */
void tote_enqueue_map(tote_pipeline *pipeline, const tote_map_job *job);

/* Enqueues the map `name`, in which several lanes share an item. The compiler checks that
 * `arguments` points to that map's struct. tote_map_job explains the other parameters. */
#define TOTE_ENQUEUE_VECTOR_MAP(pipeline, name, arguments, items, cost, width)                     \
  tote_enqueue_map(pipeline, &(tote_map_job){TOTE_MAP_##name, (const tote_##name *){arguments},    \
                                             items, cost, width})

/* Enqueues the map `name`, in which one thread takes an item. */
#define TOTE_ENQUEUE_MAP(pipeline, name, arguments, items, cost)                                   \
  TOTE_ENQUEUE_VECTOR_MAP(pipeline, name, arguments, items, cost, 0)

/* Enqueues a copy that writes an output segment by segment. It sets job->size itself. */
void tote_enqueue_copy(tote_pipeline *pipeline, tote_copy_job *job);

/* Enqueues a copy of strips of columns between matrices. */
void tote_enqueue_strips(tote_pipeline *pipeline, const tote_strip_job *job);

/* Enqueues the inversion of a permutation. */
void tote_enqueue_invert(tote_pipeline *pipeline, const tote_invert *job);

/* Enqueues a prefix sum. */
void tote_enqueue_scan(tote_pipeline *pipeline, const tote_scan_job *job);

/* Enqueues a stable partition of ids among buckets. */
void tote_enqueue_partition(tote_pipeline *pipeline, const tote_partition_job *job);

/* Enqueues the insertion of ids and their rows into hash tables. */
void tote_enqueue_insert(tote_pipeline *pipeline, const tote_insert *job);

/* Returns an address at which the device can read `count` 8-byte words of host memory. */
const void *tote_enqueue_upload(tote_pipeline *pipeline, const void *words, int64_t count);

/* Enqueues a copy of `from` to the start of `to`, with `padding` in the rest. */
void tote_enqueue_pad(tote_pipeline *pipeline, tote_buffer to, tote_view from, double padding);

/* Enqueues a stable sort of keys from 0 to limit - 1. The job that it returns has the sorted keys,
 * and the position that each came from. */
tote_sort_job tote_enqueue_sort(tote_pipeline *pipeline, tote_name name, tote_view keys,
                                int64_t limit);

/* Enqueues the prefix sum of `lengths`, which messages call `name`, and returns the CSR offsets.
 * Their sum is checked against `total`, and is also written to `sum` unless that is empty. */
int64_t *tote_enqueue_lengths(tote_pipeline *pipeline, tote_name name, tote_view lengths,
                              tote_total total, tote_buffer sum);

/* Returns segments of any form as INT64 CSR offsets, and enqueues their conversion and their
 * checks. `fit` says how they must compare with the data's `rows`. Messages call their array
 * `name`. */
const int64_t *tote_enqueue_csr_offsets(tote_pipeline *pipeline, tote_name name,
                                        const tote_segments *segments, tote_extent fit,
                                        int64_t rows);

/* Returns a copy of CSR offsets with one more segment, which holds the rest of the `rows`. */
const int64_t *tote_enqueue_tail(tote_pipeline *pipeline, const int64_t *csr_offsets,
                                 int64_t segments, int64_t rows);

/* Enqueues a scatter-add: each row of `to` becomes the sum of the rows of `from` whose key names
 * it, or zero if there are none. A key past the end of `to` is ignored. */
void tote_enqueue_row_sums(tote_pipeline *pipeline, const tote_sort_job *keys, tote_view from,
                           int64_t from_stride, int64_t width, tote_buffer to);

/* Allocates an INT64 buffer from scratch memory, as tote_pipeline_alloc does. */
static inline tote_buffer tote_pipeline_alloc_int64s(tote_pipeline *pipeline, int64_t count) {
  return (tote_buffer){tote_pipeline_alloc(pipeline, count, sizeof(int64_t)), count, TOTE_INT64};
}

/* Returns the `count` elements of a view that start at element `first`. */
static inline tote_view tote_subview(tote_view array, int64_t first, int64_t count) {
  const char *data = count ? (const char *)array.data + first * tote_type_size(array.type) : NULL;
  return (tote_view){data, count, array.type};
}

/* Returns the `count` elements of a buffer that start at element `first`. */
static inline tote_buffer tote_subbuffer(tote_buffer array, int64_t first, int64_t count) {
  return (tote_buffer){(void *)tote_subview(tote_view_of(array), first, count).data, count,
                       array.type};
}

#endif
