/* A seeded source of batches of ids, in host memory. They do not depend on the thread count. */
#ifndef BENCH_IDS_H
#define BENCH_IDS_H

#include "random.h"
#include "workload.h"

typedef struct table_ids {
  bench_random random;
  uint64_t shuffle_key;
  uint8_t *seen;    /* a bit for each row, all zero between batches */
  int64_t distinct; /* rows that the latest batch names */
} table_ids;

typedef struct id_source {
  const bench_workload *workload;
  int threads;
  table_ids *tables;
  int64_t *ids;   /* the latest batch */
  int64_t *ranks; /* the same, before rows are shuffled: 0 is the likeliest */
  bool has_drawn;
} id_source;

/* The host memory that a source takes. */
double ids_bytes(const bench_workload *workload);

id_source ids_create(const bench_workload *workload, int threads);
void ids_destroy(id_source *source);

/* Replaces the latest batch with a fresh one, unless it is a recording. */
void ids_draw(id_source *source);

#endif
