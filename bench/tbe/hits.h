/* Measures the cache's hit rates, which are the same on every back end. */
#ifndef BENCH_HITS_H
#define BENCH_HITS_H

#include "machine.h"

/* Warms a cache with --iters batches, and gives the counts of as many more. */
tote_cache_info count_hits(bench_options options, const bench_machine *machine, int policy);

#endif
