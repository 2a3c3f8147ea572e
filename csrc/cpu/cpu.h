/* What the files of the CPU back end share. */
#ifndef TOTE_CPU_CPU_H
#define TOTE_CPU_CPU_H

#include "core/context.h"
#include "cpu/kernels.h"

typedef struct tote_cpu {
  const tote_kernels *kernels;
  tote_report report;
} tote_cpu;

static inline const tote_kernels *tote_kernels_of(const tote_context *context) {
  return ((const tote_cpu *)context->state)->kernels;
}

/* Records a fault, if it is one, for the entry point to return. True if it was. */
static inline bool tote_cpu_faulted(tote_context *context, tote_fault fault) {
  if (fault.kind != TOTE_FAULT_NONE) context->report->fault = fault;
  return fault.kind != TOTE_FAULT_NONE;
}

/* memory.c */
tote_status tote_cpu_describe(int32_t device, tote_device_info *info);
tote_status tote_cpu_allocate(int32_t device, int64_t bytes, void **data);
void tote_cpu_release(int32_t device, void *data, int64_t bytes);

/* batch.c. The checks return false after recording a fault. */
bool tote_cpu_check_offsets(tote_context *context, const tote_lookup *lookup);
bool tote_cpu_check_ids(tote_context *context, const tote_lookup *lookup);
/* Applies the embedding's policy to a count of bad ids. */
bool tote_cpu_accept_bad_ids(tote_context *context, const tote_lookup *lookup, int64_t bad);

/* Where share `index` of bags [first, end) starts, if shares are to have equal work. */
int64_t tote_cpu_share_bags(const tote_bags *bags, int64_t first, int64_t end, int64_t index,
                            int64_t shares);

/* Cuts a batch with valid offsets into parts, visits them in parallel and adds up the results.
 * `width` is the work for each id, in elements. */
typedef enum tote_unit { TOTE_BY_BAG, TOTE_BY_POSITION } tote_unit;
typedef int64_t tote_visit(const void *argument, const tote_bag_range *part, int32_t worker);
int64_t tote_cpu_visit_bag_ranges(const tote_context *context, const tote_lookup *lookup,
                                  tote_unit unit, int64_t width, tote_visit *visit,
                                  const void *argument);
/* The same for a visitor that reads the rows, which are then prefetched across the ends of parts.
 */
int64_t tote_cpu_visit_rows(const tote_context *context, const tote_lookup *lookup, tote_unit unit,
                            tote_visit *visit, const void *argument);

/* Checks a backward job's batch or sparse gradient, and the settings of its step that are in
 * arrays. Returns false after recording a fault. */
bool tote_cpu_check_backward(tote_context *context, const tote_backward_job *job);

/* Returns whether the caller has asked to skip this step, or it has a loss scale and its gradient
 * or its per-id weights hold an infinity or a NaN. */
bool tote_cpu_must_skip_step(const tote_context *context, const tote_backward_job *job);

/* remap.c. Writes the rows of positions [first, end) of a part to the same places in `rows`. */
typedef struct tote_remapping {
  int64_t bad;  /* ids */
  bool damaged; /* some row is outside the table */
} tote_remapping;
tote_remapping tote_cpu_remap(const tote_bag_range *part, int64_t first, int64_t end,
                              int64_t *rows);
tote_fault tote_cpu_remap_fault(const tote_lookup *lookup, const int64_t *rows);

/* padding.c. Fills the arrays from a batch with valid offsets, and points the batch at them. */
void tote_cpu_unpad(const tote_context *context, const tote_unpadded *arrays, tote_lookup *lookup);

/* primitives.c */
extern const struct tote_primitives tote_cpu_primitives;

/* placement.c */
tote_status tote_cpu_prefetch(tote_context *context, const tote_lookup *lookup);
tote_status tote_cpu_flush(tote_context *context, const tote_lookup *lookup);

/* quantize.c, repair.c, forward.c and backward.c */
tote_status tote_cpu_repair(tote_context *context, const tote_repair_job *job);
tote_status tote_cpu_quantize(tote_context *context, const tote_quantize_job *job);
tote_status tote_cpu_forward(tote_context *context, const tote_forward_job *job);
tote_status tote_cpu_weight_gradient(tote_context *context, const tote_weight_gradient_job *job);
tote_status tote_cpu_backward(tote_context *context, const tote_backward_job *job);

#endif
