/* Reads the batch in a --requests_data_file, cut down to the tables that --tables names. */
#ifndef BENCH_RECORDING_H
#define BENCH_RECORDING_H

#include "options.h"

typedef struct bench_recording {
  int64_t table_count;
  int64_t *offsets; /* They start at 0, and there is one more than there are bags. */
  int64_t *ids;
} bench_recording;

/* Fails unless the file holds a batch that fits the options. */
bench_recording recording_read(const bench_options *options);

void recording_destroy(bench_recording *recording);

#endif
