/* This header declares one run of a fuzz case, which the two drivers, fuzz.c and allocations.c,
 * are built on. */
#ifndef TOTE_TEST_FUZZ_RUN_H
#define TOTE_TEST_FUZZ_RUN_H

#include "fuzz_case.h"

/* Describes one run of a fuzz case. The seed alone decides its valid arguments. */
typedef struct fuzz_run {
  void (*fuzz_case)(void);
  uint64_t seed;
  int variant;   /* 0 mutates nothing; each other variant mutates different arguments */
  int64_t sites; /* the number of mutation sites, as variant 0 counted them */
  tote_context *setup_context, *tested_context;
  int64_t failing_allocation; /* counted from 1; 0 for none */
} fuzz_run;

/* Holds what the call under test did in one run. */
typedef struct run_outcome {
  tote_status status;
  int64_t sites;
  uint64_t integers, bits; /* digests of the results */
  bool allocation_failed;  /* the call reached the failing allocation */
  char message[1024];
} run_outcome;

/* Runs a fuzz case once. Fails the test if the call breaks one of the promises in fuzz_run.c. */
run_outcome execute_run(fuzz_run t);

/* Creates a context that outlives release_all. It lasts until the next call for the same slot, of
 * which there are four. */
tote_context *persistent_context(int slot, tote_context_options options);

/* Destroys the context in every slot. */
void destroy_persistent_contexts(void);

/* ---- mutate.c */

/* Chooses which of `sites` mutation sites this variant mutates. */
void start_mutating(uint64_t seed, int variant, int64_t sites);

/* Returns the number of sites that the run has passed so far. */
int64_t count_sites(void);

/* Returns a description of the run's mutations so far. */
const char *mutated(void);

/* ---- heap.c */

/* Makes the library's `nth` allocation from now on this thread fail, or none if `nth` is 0. */
void fail_nth_allocation(int64_t nth);

/* Cancels fail_nth_allocation, and returns whether an allocation did fail. */
bool stop_failing(void);

/* Returns the bytes that the library has mapped plus the blocks that the emulated device holds,
 * neither of which LeakSanitizer sees. */
int64_t held_outside_heap(void);

#endif
