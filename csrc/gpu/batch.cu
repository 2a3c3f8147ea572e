#include "gpu/batch.h"

/* Host data travels as a kernel's argument: unlike a copy, that needs no pinned memory and no wait,
 * and a captured graph keeps it. */
struct upload {
  enum { MOST = 250 };
  tote_slice_start *to;
  int64_t count;
  tote_slice_start starts[MOST];
};

TOTE_KERNEL upload_starts(TOTE_ARGUMENT(upload) u) {
  TOTE_EACH_ITEM (i, u.count, 1) u.to[i] = u.starts[i];
}

struct checking {
  tote_lookup lookup;
  tote_reporter reporter;
};

TOTE_KERNEL check_offsets(TOTE_ARGUMENT(checking) c) {
  TOTE_EACH_ITEM (i, c.lookup.bags.count + 1, 1)
    tote_faulted(c.reporter, tote_offset_fault(&c.lookup.plan, &c.lookup.bags, i));
}

TOTE_KERNEL report_bad_id(TOTE_ARGUMENT(checking) c) {
  if (threadIdx.x == 0) tote_report_bad_id(c.lookup, c.reporter);
}

tote_status tote_gpu_begin(tote_context *context) {
  return tote_gpu_zero(context, &tote_gpu_of(context)->reporter.state->cancelled,
                       sizeof(tote_device_state) - offsetof(tote_device_state, cancelled));
}

tote_status tote_gpu_begin_batch(tote_context *context, tote_lookup *lookup,
                                 tote_slice_start *starts) {
  TOTE_TRY(tote_gpu_begin(context));
  tote_bags &bags = lookup->bags;
  if (bags.starts) {
    const int64_t count = lookup->plan.feature_count * bags.ranks + 1;
    for (int64_t first = 0; first < count; first += upload::MOST) {
      upload u = {starts + first, tote_min(upload::MOST, count - first), {}};
      for (int64_t i = 0; i < u.count; i++) u.starts[i] = bags.starts[first + i];
      TOTE_TRY(tote_launch(context, upload_starts, 1, u));
    }
    bags.starts = starts;
  }
  return tote_launch(context, check_offsets, tote_blocks(bags.count + 1),
                     checking{*lookup, tote_gpu_of(context)->reporter});
}

tote_status tote_gpu_end_batch(tote_context *context, const tote_lookup &lookup) {
  if (lookup.plan.bad_ids != TOTE_BAD_IDS_FAIL) return TOTE_OK;
  return tote_launch(context, report_bad_id, 1, checking{lookup, tote_gpu_of(context)->reporter});
}
