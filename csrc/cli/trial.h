/* This header declares the trials of `tote self-test`. A trial is a small, fixed workload that
 * gives the same results on every healthy device. */
#ifndef CLI_TRIAL_H
#define CLI_TRIAL_H

#include <stdbool.h>

#include "tote/tote.h"

typedef enum trial_action {
  TRIAL_FORWARD,
  TRIAL_BACKWARD,
  TRIAL_SPLIT, /* gradient, coalesce and apply */
  TRIAL_DENSE_GRADIENT,
  TRIAL_WEIGHT_GRADIENT,
  TRIAL_BAD_ID /* backward, with one id past the end of its table */
} trial_action;

typedef struct trial {
  const char *name;
  trial_action action;
  tote_type tables, output; /* the gradient has the output's type */
  tote_pooling pooling;
  tote_optimizer optimizer;
  tote_rounding rounding;
  tote_bad_ids bad_ids;
  bool weighted, int32_ids;
} trial;

typedef struct trial_array {
  const char *name;
  double *values;
  int64_t count;
  double spacing; /* the type's machine epsilon; 0 for integers */
} trial_array;

typedef struct trial_results {
  trial_array arrays[8];
  int count;
  const char *fault; /* a failure that needs no comparison to see, or NULL */
} trial_results;

/* Runs a trial on a context, and returns its results in host memory. Any call that fails
 * unexpectedly ends the program. */
trial_results trial_run(tote_context *context, const trial *t);

/* Frees the arrays that trial_run returned. */
void trial_results_free(trial_results *results);

#endif
