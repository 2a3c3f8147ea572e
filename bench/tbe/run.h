/* Runs the benchmark once, from planning the tables to the report. */
#ifndef BENCH_RUN_H
#define BENCH_RUN_H

#include "options.h"

void run_benchmark(bench_options options);

#endif
