/* This header declares what a test program's main function needs to list and run the cases. */
#ifndef TOTE_TEST_RUNNER_H
#define TOTE_TEST_RUNNER_H

#include "harness.h"

typedef struct target {
  const char *name;
  tote_backend backend;
  tote_isa isa;
} target;

#define MAX_TARGETS 8

/* Lists the targets of a suite, each of which defines this function. Returns their number; if that
 * is 0, it has printed why. */
int list_targets(target targets[MAX_TARGETS]);

/* Returns the head of the list of registered cases. */
const test_case *first_case(void);

typedef enum outcome { PASSED, FAILED, SKIPPED } outcome;

/* Runs one case on one target, and checks that it leaked no device memory. */
outcome run_case(const test_case *test, const target *on, bool small);

/* Returns why the latest case failed or was skipped. */
const char *outcome_reason(void);

/* Returns the seed in use, for failure messages. */
uint64_t current_seed(void);

/* Does what release_all does, without its checks. */
void free_all(void);

#endif
