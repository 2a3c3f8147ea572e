/* A backward pass on the device. Each lookup gets a key, its row among all tables, and the keys are
 * sorted. The sorted order is cut into equal chunks, one for each warp, so a hot row costs no more
 * than a cold one. A run of equal keys belongs to the chunk where it starts. Each later chunk that
 * the run reaches sums its own part beforehand, as a carry.
 *
 * backward.cu makes and sorts the keys, carries.cu sums the carries, and reduce.cu writes. */
#ifndef TOTE_GPU_BACKWARD_H
#define TOTE_GPU_BACKWARD_H

#include "gpu/batch.h"
#include "gpu/sort.h"

/* Where a lookup's gradient starts, in elements, and what the lookup multiplies it by. The offset
 * is in halves so that the struct takes 12 bytes. */
struct tote_origin {
  uint32_t offset_low, offset_high;
  float scale;
};

/* What the earlier kernels find out for the last. */
struct tote_step_status {
  int32_t overflow; /* The gradient holds an infinity or a NaN. */
  int32_t proceed;
  int64_t first_entry; /* in the list that is appended to */
  tote_progress progress;
};

/* The carries of one run are summed TOTE_FAN at a time, level on level, so that no warp adds many.
 */
enum { TOTE_FAN_BITS = 4, TOTE_FAN = 1 << TOTE_FAN_BITS, TOTE_LEVELS = 7 };

/* A subwarp holds this many vectors of a row in each lane, so a warp holds two rows of 128. */
enum { TOTE_VEC_SLOTS = 2, TOTE_REGISTER_WIDTH = TOTE_WARP * TOTE_VEC_SLOTS * TOTE_VECTOR };

struct tote_pass {
  tote_backward_job job;
  tote_reporter reporter;
  tote_view gradient;       /* the job's, or its list's values */
  bool gradient_is_aligned; /* Each of its rows starts where a whole vector can be loaded. */

  /* There is a pair for each lookup, or for each entry that the list has room for. The key
   * total_rows stands for no row. The value indexes `origins`. In a plain sum there are none, and
   * the value is the offset of the lookup's gradient. */
  tote_pairs pairs;
  tote_origin *origins;

  int chunk_bits, chunks; /* A chunk has 2 to this power keys. */
  int row_stride;         /* of `carries` and `wide_sums`, in elements */
  /* Level 0 has a carry for each chunk, and each further level one for TOTE_FAN of the level below.
   * `arrivals` counts how many of those are summed. */
  float *carries;
  unsigned *arrivals;
  vf *wide_sums;     /* a row for each chunk, if some row is wider than TOTE_REGISTER_WIDTH */
  float *norm_parts; /* for TOTE_SINK_NORMS: tote_norm_parts sums of squares for each table */
  tote_step_status *step_status;
};

/* Counts the carries of the levels below one. */
TOTE_INLINE int tote_carries_below(const tote_pass &pass, int level) {
  int count = 0;
  while (level--) count += pass.chunks >> level * TOTE_FAN_BITS;
  return count;
}

TOTE_DEVICE int64_t tote_key_at(const tote_pass &pass, int64_t index) {
  if (index < 0 || index >= pass.pairs.count) return pass.job.lookup.plan.total_rows;
  return tote_pair_key(pass.pairs, index);
}

/* For a list, in the sort's spare half: whether a key starts a run, and how many did before. */
TOTE_DEVICE uint32_t *tote_heads(const tote_pass &pass) {
  return static_cast<uint32_t *>(pass.pairs.keys[1]);
}
TOTE_DEVICE uint32_t *tote_ranks(const tote_pass &pass) { return pass.pairs.values[1]; }

/* For norms, in the sort's spare half: the squared norm of the run that starts at a key. */
TOTE_DEVICE float *tote_squares(const tote_pass &pass) {
  return static_cast<float *>(pass.pairs.keys[1]);
}

/* Returns how many warps share the adding of one table's squares. */
TOTE_INLINE int64_t tote_norm_parts(const tote_pass &pass) {
  return pass.pairs.count / tote_max(pass.job.lookup.plan.table_count, 1) / 2048 + 1;
}

/* Adds up each table's squares, and writes the norms. */
tote_status tote_gpu_finish_norms(tote_context *context, const tote_pass &pass);

/* Decides whether the pass may write, and sums the carries. */
tote_status tote_gpu_sum_carries(tote_context *context, const tote_pass &pass);

/* Gives each run's sum to the job's sink, if the pass may write. */
tote_status tote_gpu_reduce(tote_context *context, const tote_pass &pass);

#endif
