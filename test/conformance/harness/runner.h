/* What a front end needs to list and run the cases. */
#ifndef TOTE_TEST_RUNNER_H
#define TOTE_TEST_RUNNER_H

#include "harness.h"

typedef struct target {
  const char *name;
  tote_backend backend;
  tote_isa isa;
} target;

#define MAX_TARGETS 8

/* Each suite has its own. It returns their number; with none, it has printed why. */
int list_targets(target targets[MAX_TARGETS]);

const test_case *first_case(void);

typedef enum outcome { PASSED, FAILED, SKIPPED } outcome;

outcome run_case(const test_case *test, const target *on, bool small);

/* Why the latest case failed or was skipped. */
const char *outcome_reason(void);

/* For run_case: the seed in use, and release_all without its checks. */
uint64_t current_seed(void);
void free_all(void);

#endif
