/* Holds one operator's arrays on the device, and the times of its calls. */
#ifndef BENCH_TRIAL_H
#define BENCH_TRIAL_H

#include "random.h"
#include "timing.h"

typedef struct bench_trial {
  const bench_machine *machine;
  tote_context *context;
  int64_t features, batch, bag, width, ranks, iters;
  bench_random random;

  double bytes; /* A call moves these. Each array counts once, unless the case says otherwise. */
  tote_buffer *arrays;
  int64_t array_count;
  double *samples, start;
  int64_t calls;
  bench_timing timing, cudnn; /* A median of 0 means that it was not timed. */
} bench_trial;

/* Each array lives until trial_free, and adds to `bytes`. Integers are INT64. */
tote_buffer trial_output(bench_trial *trial, tote_type type, int64_t count);
tote_view trial_upload(bench_trial *trial, tote_type type, int64_t count, const void *host);
tote_view trial_floats(bench_trial *trial, int64_t count); /* They go from -1 to 1. */
tote_view trial_below(bench_trial *trial, int64_t count, int64_t limit);
tote_view trial_permutation(bench_trial *trial, int64_t count);
tote_view trial_steps(bench_trial *trial, int64_t count, int64_t first, int64_t step);

/* Draws LENGTHS or OFFSETS of bags of 0 to twice `bag` rows. `rows` gets their sum. */
tote_segments trial_bags(bench_trial *trial, int64_t count, tote_form form, int64_t *rows);

void trial_free(bench_trial *trial);

/* `while (trial_next(trial, &timing)) call();` warms up, then times each call and the wait for it.
 */
bool trial_next(bench_trial *trial, bench_timing *timing);

/* Times a copy that reads and writes `bytes` in all. */
bench_timing trial_copy(bench_trial *trial);

#endif
