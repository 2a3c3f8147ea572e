/* Prints the results on standard output: for people, or with --json for scripts. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "timing.h"
#include "workload.h"

typedef struct bench_report {
  const bench_machine *machine;
  const bench_workload *workload;
  int64_t weight_bytes;
  int64_t checked_values;
  const bench_timing *timings;
  int timing_count;
  const tote_cache_info *hits; /* It is NULL, or has an entry for each tote_cache_policy. */
} bench_report;

void report_print(const bench_report *report);

#endif
