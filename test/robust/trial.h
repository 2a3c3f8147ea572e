/* One play of a scene, for the two drivers. */
#ifndef TOTE_TEST_TRIAL_H
#define TOTE_TEST_TRIAL_H

#include "fuzz_case.h"

typedef struct trial {
  void (*fuzz_case)(void);
  uint64_t seed;
  int variant;   /* each but 0 spoils other arguments */
  int64_t sites; /* the number to choose from, as variant 0 counted them */
  tote_context *stage, *subject;
  int64_t failing_allocation; /* counted from 1; 0 for none */
} trial;

typedef struct verdict {
  tote_status status;
  int64_t sites;
  uint64_t integers, bits; /* digests of the results */
  bool struck;             /* the call reached the failing allocation */
  char message[1024];
} verdict;

/* Fails the case if the call breaks a promise that every call makes. */
verdict play(trial t);

/* A context that outlives release_all, until the next call for the same one of a few slots. */
tote_context *lasting_context(int slot, tote_context_options options);
void end_contexts(void);

/* mutate.c. The last tells what has been spoiled. */
void start_mutating(uint64_t seed, int variant, int64_t sites);
int64_t count_sites(void);
const char *mutated(void);

/* heap.c. The library's allocation number `nth` from now fails. The second says whether it did. */
void start_failing(int64_t nth);
bool stop_failing(void);

/* Bytes that the library has mapped, plus blocks that the emulated device holds. */
int64_t held_outside_heap(void);

#endif
