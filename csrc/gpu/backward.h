/* This file declares the state that the kernels of a backward pass share. The top of backward.cu
 * explains the pass, launch by launch, and defines key, run, chunk, carry and sink. */
#ifndef TOTE_GPU_BACKWARD_H
#define TOTE_GPU_BACKWARD_H

#include "gpu/batch.h"
#include "gpu/sort.h"

/* Where a lookup's row of the gradient starts, in elements, and what the lookup multiplies it by.
 * The offset is split into two words so that the struct takes 12 bytes. */
struct tote_gradient_ref {
  uint32_t offset_low, offset_high;
  float scale;
};

/* What the earlier kernels of a pass find out for `reduce`, in device memory. */
struct tote_step_status {
  int32_t proceed;     /* The call has no fault and is not skipped, so it may write. */
  int64_t first_entry; /* where this call starts to append to a sparse gradient */
  tote_progress progress;
};

/* The carries of one run are added in a tree, TOTE_FAN_IN at a time, so that no warp adds many. */
enum { TOTE_FAN_IN_BITS = 4, TOTE_FAN_IN = 1 << TOTE_FAN_IN_BITS, TOTE_CARRY_LEVELS = 7 };

/* A lane holds TOTE_VEC_SLOTS vectors of a row's sum, which is 8 columns. So a warp holds two rows
 * of 128 in its registers, or one of TOTE_REGISTER_WIDTH, which is 256. */
enum { TOTE_VEC_SLOTS = 2, TOTE_REGISTER_WIDTH = TOTE_WARP * TOTE_VEC_SLOTS * TOTE_VECTOR };

/* The kernel for wide rows holds four times as many vectors, and so rows of up to 1,024. */
enum { TOTE_WIDE_VEC_SLOTS = 8, TOTE_MAX_WIDE = TOTE_WARP * TOTE_WIDE_VEC_SLOTS * TOTE_VECTOR };

/* The argument of every kernel of a backward pass. */
struct tote_backward_pass {
  tote_backward_job job;
  tote_reporter reporter;
  tote_view gradient;       /* the job's, or the values of its sparse gradient */
  bool gradient_is_aligned; /* Each of its rows starts where a whole vector can be loaded. */

  /* There is a key and a value for each lookup, or for each entry that a sparse source has room
   * for. The key total_rows stands for no row. The value is an index in `gradient_refs`. That array
   * is left out when no lookup is scaled and offsets fit 32 bits, and the value is then the offset
   * of the lookup's gradient. */
  tote_pairs pairs;
  tote_gradient_ref *gradient_refs;

  int chunk_bits, chunks; /* A chunk has 2^chunk_bits keys. */
  int row_stride;         /* of `carries` and `buffered_sums`, in elements */
  /* `carries` holds the levels of the tree one after another. Level 0 has a row for each chunk, and
   * each further level has one for every TOTE_FAN_IN rows of the level below. For each row above
   * level 0, `arrivals` counts how many of its inputs have been written. */
  float *carries;
  unsigned *arrivals;
  vf *buffered_sums;    /* a row for each chunk, if some row is wider than TOTE_REGISTER_WIDTH */
  float *norm_partials; /* for norms: tote_norm_partials sums of squares for each table */
  tote_step_status *step_status;
};

/* Returns the number of carries in all levels below `level`. */
TOTE_INLINE int tote_carries_below(const tote_backward_pass &pass, int level) {
  int count = 0;
  while (level--) count += pass.chunks >> level * TOTE_FAN_IN_BITS;
  return count;
}

/* Returns a sorted key. An index out of range gives total_rows, the key that stands for no row. */
TOTE_DEVICE int64_t tote_key_at(const tote_backward_pass &pass, int64_t index) {
  if (index < 0 || index >= pass.pairs.count) return pass.job.lookup.plan.total_rows;
  return tote_pair_key(pass.pairs, index);
}

/* Returns the flags that mark each key that starts a run. Only a sparse sink has them, in the
 * sort's spare buffer. */
TOTE_DEVICE uint32_t *tote_heads(const tote_backward_pass &pass) {
  return static_cast<uint32_t *>(pass.pairs.keys[1]);
}
/* Returns the exclusive scan of those flags: for each key, how many runs start before it. */
TOTE_DEVICE uint32_t *tote_ranks(const tote_backward_pass &pass) { return pass.pairs.values[1]; }

/* Returns the array that holds each run's squared norm, at the index of the run's first key. Only
 * the norm sink has it, in the sort's spare buffer. */
TOTE_DEVICE float *tote_squares(const tote_backward_pass &pass) {
  return static_cast<float *>(pass.pairs.keys[1]);
}

/* Returns how many warps share the adding of one table's squares. */
TOTE_INLINE int64_t tote_norm_partials(const tote_backward_pass &pass) {
  return pass.pairs.count / tote_max(pass.job.lookup.plan.table_count, 1) / 2048 + 1;
}

/* Queues the kernels that add up each table's squares and write the norms (norms.cu). */
tote_status tote_gpu_finish_norms(tote_context *context, const tote_backward_pass &pass);

/* Queues the kernel that decides whether the pass may write, and sums the carries (carries.cu). */
tote_status tote_gpu_sum_carries(tote_context *context, const tote_backward_pass &pass);

/* Queues the kernels that give each run's sum to the job's sink (reduce.cu). */
tote_status tote_gpu_reduce(tote_context *context, const tote_backward_pass &pass);

#endif
