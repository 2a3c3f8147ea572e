/* Reading a batch on the device. */
#ifndef TOTE_GPU_BATCH_H
#define TOTE_GPU_BATCH_H

#include "gpu/kernel.h"

/* The scratch memory that tote_gpu_begin_batch needs. */
static inline tote_slice_start *tote_carve_starts(tote_carver *carver, const tote_lookup &lookup) {
  const int64_t count = lookup.bags.starts ? lookup.plan.feature_count * lookup.bags.ranks + 1 : 0;
  return static_cast<tote_slice_start *>(tote_carve(carver, count, sizeof(tote_slice_start)));
}

/* Clears the flag that cancels a call. */
tote_status tote_gpu_begin(tote_context *context);

/* The same; then moves the slices' starts to `starts` on the device, and checks the offsets. Later
 * kernels may trust the offsets unless the call is cancelled. */
tote_status tote_gpu_begin_batch(tote_context *context, tote_lookup *lookup,
                                 tote_slice_start *starts);

/* The row that a position names, or -1. A bad id is counted or reported if `checks`. */
TOTE_DEVICE int64_t tote_read_id(const tote_lookup &lookup, const tote_reporter &reporter,
                                 int64_t position, int64_t rows, bool checks) {
  int64_t bad = 0;
  const int64_t row =
      tote_row_of_id(tote_int_at(lookup.bags.ids, position), rows, lookup.plan.bad_ids, &bad);
  if (TOTE_UNLIKELY(bad && checks)) {
    if (lookup.plan.bad_ids == TOTE_BAD_IDS_FAIL)
      tote_faulted(reporter, tote_id_fault(&lookup.plan, &lookup.bags, position));
    else
      atomicAdd(&reporter.state->bad_ids, 1ULL);
  }
  return row;
}

TOTE_DEVICE tote_slice tote_slice_holding(const tote_lookup &lookup, int64_t bag) {
  return tote_slice_at(&lookup.plan, &lookup.bags,
                       tote_slice_of_bag(&lookup.plan, &lookup.bags, bag));
}

#endif
