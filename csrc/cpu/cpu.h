/* This header declares what the files of the CPU back end share. */
#ifndef TOTE_CPU_CPU_H
#define TOTE_CPU_CPU_H

#include <stdatomic.h>

#include "core/context.h"
#include "cpu/kernels.h"

typedef struct tote_cpu {
  const tote_kernels *kernels;
  tote_report report;
} tote_cpu;

/* Returns the kernels of the context's instruction set. */
static inline const tote_kernels *tote_kernels_of(const tote_context *context) {
  return ((const tote_cpu *)context->state)->kernels;
}

/* Records a fault for the entry point to return, unless its kind is TOTE_FAULT_NONE. Returns
 * whether it recorded one. */
static inline bool tote_cpu_faulted(tote_context *context, tote_fault fault) {
  if (fault.kind != TOTE_FAULT_NONE) context->report->fault = fault;
  return fault.kind != TOTE_FAULT_NONE;
}

/* Fills in the CPU's name, architecture, memory and largest cache. */
tote_status tote_cpu_describe(int32_t device, tote_device_info *info);

/* Allocates zeroed memory, aligned to a cache line. */
tote_status tote_cpu_allocate(int32_t device, int64_t bytes, void **data);

/* Frees a block. `bytes` must be what it was allocated with. */
void tote_cpu_release(int32_t device, void *data, int64_t bytes);

/* Checks a batch's offsets. Returns false after recording a fault. */
bool tote_cpu_check_offsets(tote_context *context, const tote_lookup *lookup);

/* Checks the ids of a batch with valid offsets. Returns false after recording a fault. */
bool tote_cpu_check_ids(tote_context *context, const tote_lookup *lookup);

/* Applies the embedding's policy to a count of bad ids: it either reports the count, or records the
 * first bad id as a fault and returns false. */
bool tote_cpu_accept_bad_ids(tote_context *context, const tote_lookup *lookup, int64_t bad);

/* Returns the bag at which share `index` starts, when bags [first, end) are divided into `shares`
 * of about equal work. */
int64_t tote_cpu_share_bags(const tote_bags *bags, int64_t first, int64_t end, int64_t index,
                            int64_t shares);

/* A unit says what the `first` and `end` of a tote_bag_range count: bags, or positions in the
 * ids. */
typedef enum tote_range_unit { TOTE_BY_BAG, TOTE_BY_POSITION } tote_range_unit;
typedef int64_t tote_range_visitor(const void *argument, const tote_bag_range *range,
                                   int32_t worker);

/* Divides a batch with valid offsets into ranges that each lie within one slice, calls `visit` on
 * them in parallel, and returns the sum of its results. `width` is the work for each id, in
 * elements. */
int64_t tote_cpu_visit_bag_ranges(const tote_context *context, const tote_lookup *lookup,
                                  tote_range_unit unit, int64_t width, tote_range_visitor *visit,
                                  const void *argument);

/* Does the same for a visitor that reads the tables' rows, and prefetches rows across the ends of
 * short ranges. */
int64_t tote_cpu_visit_rows(const tote_context *context, const tote_lookup *lookup,
                            tote_range_unit unit, tote_range_visitor *visit, const void *argument);

/* Checks a backward job's batch or sparse gradient, and the settings of its step that are in
 * arrays. Returns false after recording a fault. */
bool tote_cpu_check_backward(tote_context *context, const tote_backward_job *job);

/* Returns whether the caller has asked to skip this step, or it has a loss scale and its gradient
 * or its per-id weights hold an infinity or a NaN. */
bool tote_cpu_must_skip_step(const tote_context *context, const tote_backward_job *job);

/* A remapper stands between a batch and a visitor that needs rows in place of the ids of pruned
 * tables. */
typedef struct tote_remapper {
  tote_range_visitor *visit;
  const void *argument;
  int64_t *rows;       /* scratch memory, with an element for each id */
  float *weights;      /* the same, if the ids have weights */
  atomic_bool damaged; /* Some remap has given a row that is outside its table. */
} tote_remapper;

/* Passes a range on to a tote_remapper's visitor, and returns its count of bad ids. */
int64_t tote_cpu_visit_remapped(const void *remapper, const tote_bag_range *range, int32_t worker);

/* Returns the fault for the first id to which a remap gives a row outside its table. */
tote_fault tote_cpu_remap_fault(const tote_lookup *lookup);

/* Fills the arrays of common/padding.h from a batch with valid offsets, and points the batch at
 * them. */
void tote_cpu_unpad(const tote_context *context, const tote_unpadded *arrays, tote_lookup *lookup);

extern const struct tote_primitives tote_cpu_primitives;

/* Starts reading the pages that a batch will need from a disk, and updates the cache's
 * directory. */
tote_status tote_cpu_prefetch(tote_context *context, const tote_lookup *lookup);

/* Empties the cache's directory. On the CPU it holds no rows to write back. */
tote_status tote_cpu_flush(tote_context *context, const tote_lookup *lookup);

/* Checks or repairs a batch in place. */
tote_status tote_cpu_repair(tote_context *context, const tote_repair_job *job);

/* Runs a quantize job on all threads. */
tote_status tote_cpu_quantize(tote_context *context, const tote_quantize_job *job);

/* Looks up each bag's rows, and pools or copies them into the output. */
tote_status tote_cpu_forward(tote_context *context, const tote_forward_job *job);

/* Writes the gradient of each id's weight. */
tote_status tote_cpu_weight_gradient(tote_context *context, const tote_weight_gradient_job *job);

/* Sums the gradient of each distinct row, and passes it to the job's sink. */
tote_status tote_cpu_backward(tote_context *context, const tote_backward_job *job);

#endif
