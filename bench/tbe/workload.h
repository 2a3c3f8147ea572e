/* The tables and bags that the options describe. Feature i reads table i. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include "recording.h"

typedef struct bench_table {
  int64_t rows, width;
  tote_placement placement;
  int64_t bag_size;           /* of bags that are drawn */
  int64_t first_id, id_count; /* in a batch */
  int64_t first_column;       /* in a pooled sample */
  int64_t output_width;       /* with INT8 output, the scale and bias count too */
} bench_table;

typedef struct bench_workload {
  bench_options options;
  bench_recording recording; /* zeroed unless a file is replayed */
  bench_table *tables;
  int64_t table_count;
  int64_t lookups; /* in a batch */
  int64_t bags;
  int64_t total_width;
  int64_t output_width; /* of a pooled sample */
  int64_t output_count;
  bool capped; /* a published table was cut to options.num_embeddings rows */
} bench_workload;

/* Refuses options that describe no batch that can be drawn. */
bench_workload workload_create(const bench_options *options);

void workload_destroy(bench_workload *workload);

/* Element `bag` of the batch's offsets. */
int64_t workload_offset(const bench_workload *workload, int64_t bag);

/* The bag that holds the id at `position`. */
int64_t workload_bag_at(const bench_workload *workload, int64_t position);

/* Where in the output, or its gradient, the row begins that the table's id at `position` feeds. */
int64_t workload_output_offset(const bench_workload *workload, const bench_table *table,
                               int64_t position);

#endif
