/* Lists the operators that are timed. Each case makes its arrays and times its call. */
#ifndef BENCH_CASES_H
#define BENCH_CASES_H

#include "trial.h"

typedef struct bench_case {
  const char *name;
  void (*run)(bench_trial *trial);
} bench_case;

extern const bench_case bench_cases[];
extern const int bench_case_count;

/* Times cuDNN's transform of [batch][ranks][columns] into [ranks][batch][columns], and fails unless
 * it gives `expected`. Only a build that found cuDNN has it. */
void time_cudnn_recat(bench_trial *trial, tote_view input, tote_buffer expected);

#endif
