/* This header declares one instruction set's kernels for core/primitives.h. Each does a range of a
 * job, and stops at its first fault. */
#ifndef TOTE_CPU_PRIMITIVES_H
#define TOTE_CPU_PRIMITIVES_H

#include "core/primitives.h"

typedef tote_fault tote_range_kernel(const void *job, int64_t first, int64_t end);

/* Processes bags [first, end) of a partition, with a counter for each bucket. */
typedef void tote_partition_kernel(const tote_partition_job *job, int64_t first, int64_t end,
                                   int64_t *counters);

typedef struct tote_primitive_kernels {
  tote_range_kernel *map[TOTE_MAP_COUNT];        /* The range counts items. */
  tote_range_kernel *copy[TOTE_COPY_MODE_COUNT]; /* It counts output elements, at most 2^30. */
  tote_range_kernel *strips;                     /* It counts them too. */
  tote_range_kernel *scan_rows;
  /* These two scan one long row in shares. Sums wrap around, and scan_range returns false if a term
   * or a sum was negative. */
  uint64_t (*sum_range)(tote_view values, int64_t first, int64_t end);
  bool (*scan_range)(const tote_scan_job *job, int64_t row, int64_t first, int64_t end,
                     uint64_t sum);
  bool (*invert_range)(const tote_invert *job, int64_t first,
                       int64_t end);    /* false if it leaves a gap */
  tote_partition_kernel *count_buckets; /* writes the lengths, and their sums to the counters */
  tote_partition_kernel *deliver;       /* the counters are the next place in each bucket */
} tote_primitive_kernels;

#endif
