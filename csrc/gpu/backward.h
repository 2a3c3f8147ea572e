/* A backward pass on the device. Each lookup gets a key, its row among all tables, and the keys are
 * sorted. The sorted order is cut into equal chunks, one for each group of lanes, so a hot row
 * costs no more than a cold one. A run of equal keys belongs to the chunk where it starts; each
 * later chunk that it reaches sums its own part first, as a carry. */
#ifndef TOTE_GPU_BACKWARD_H
#define TOTE_GPU_BACKWARD_H

#include "gpu/batch.h"

/* One lookup's share of the gradient: `scale` times the row that starts at element `offset`. */
struct alignas(16) tote_source {
  int64_t offset;
  float scale;
  int32_t table;
};

/* What the first kernels find out for the last. */
struct tote_verdict {
  int32_t overflow; /* the gradient holds an infinity or a NaN */
  int32_t proceed;
  int64_t first_entry; /* in the list that is appended to */
};

/* Carries of one run are summed TOTE_FAN at a time, level on level, so that no group adds many. */
enum { TOTE_FAN_BITS = 4, TOTE_FAN = 1 << TOTE_FAN_BITS, TOTE_LEVELS = 32 / TOTE_FAN_BITS };

struct tote_pass {
  tote_backward_job job;
  tote_reporter reporter;
  tote_view gradient; /* the job's, or its list's values */
  int64_t count;      /* of lookups, or the list's capacity */

  /* A group has `lanes` lanes of `pieces` vectors each, and a chunk has lanes * pieces keys. */
  int lanes, pieces;
  bool whole; /* as in tote_span, for every row of the pass */
  int64_t chunks;

  bool long_keys; /* 64 bits, not 32 */
  void *keys;     /* total_rows stands for no row */
  uint32_t *order;
  tote_source *sources;    /* unsorted: `order` indexes them */
  uint32_t *heads, *ranks; /* for a list: whether a key starts a run, and how many did before */
  vf *carries[TOTE_LEVELS];
  tote_update *updates; /* one for each table */
  tote_verdict *verdict;
  vf *spill;            /* where rows too wide for registers are summed */
  int64_t spill_groups; /* how many groups it has room for */
};

TOTE_DEVICE int64_t tote_key_at(const tote_pass &pass, int64_t index) {
  if (index < 0 || index >= pass.count) return pass.job.lookup.plan.total_rows;
  return pass.long_keys ? static_cast<const int64_t *>(pass.keys)[index]
                        : static_cast<const uint32_t *>(pass.keys)[index];
}

/* reduce.cu */
/* Sets lanes, pieces, whole, chunks and spill_groups. */
void tote_gpu_shape_pass(tote_pass *pass);
tote_status tote_gpu_reduce(tote_context *context, const tote_pass &pass);

#endif
