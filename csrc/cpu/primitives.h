/* The kernels of one instruction set for core/primitives.h. Each does a range of a job, and stops
 * at its first fault. */
#ifndef TOTE_CPU_PRIMITIVES_H
#define TOTE_CPU_PRIMITIVES_H

#include "core/primitives.h"

typedef tote_fault tote_range_kernel(const void *job, int64_t first, int64_t end);

/* Bags [first, end) of a partition, and a counter for each bucket. */
typedef void tote_partition_kernel(const tote_partition_job *job, int64_t first, int64_t end,
                                   int64_t *counters);

typedef struct tote_primitive_kernels {
  tote_range_kernel *map[TOTE_MAP_COUNT];        /* items */
  tote_range_kernel *copy[TOTE_COPY_MODE_COUNT]; /* elements of the output, at most 2^30 */
  tote_range_kernel *strips;                     /* the same */
  tote_range_kernel *scan_rows;
  /* For one long row. Sums wrap round; scan_part is false if a term or a sum was negative. */
  uint64_t (*sum_part)(tote_view values, int64_t first, int64_t end);
  bool (*scan_part)(const tote_scan_job *job, int64_t row, int64_t first, int64_t end,
                    uint64_t sum);
  bool (*invert_part)(const tote_invert *job, int64_t first, int64_t end); /* false: a gap */
  tote_partition_kernel *count_buckets; /* writes the lengths, and their sums to the counters */
  tote_partition_kernel *deliver;       /* the counters are the next place in each bucket */
} tote_primitive_kernels;

#endif
