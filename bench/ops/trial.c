/* Allocates and fills an operator's arrays, and runs its timing loop. */
#include "trial.h"

#include <stdlib.h>
#include <string.h>

#include "console.h"

enum { WARMUP_CALLS = 3 };

tote_buffer trial_output(bench_trial *trial, tote_type type, int64_t count) {
  tote_buffer *arrays = realloc(trial->arrays, (size_t)(trial->array_count + 1) * sizeof *arrays);
  if (!arrays) fail("out of host memory");
  trial->arrays = arrays;
  tote_buffer *array = &arrays[trial->array_count++];
  require(tote_alloc(trial->context, type, count, array));
  trial->bytes += (double)(count * tote_type_size(type));
  return *array;
}

tote_view trial_upload(bench_trial *trial, tote_type type, int64_t count, const void *host) {
  const tote_buffer array = trial_output(trial, type, count);
  require(tote_copy(trial->context, array.data, host, count * tote_type_size(type)));
  return tote_view_of(array);
}

static tote_view upload_and_free(bench_trial *trial, tote_type type, int64_t count, void *host) {
  const tote_view view = trial_upload(trial, type, count, host);
  free(host);
  return view;
}

tote_view trial_floats(bench_trial *trial, int64_t count) {
  float *host = allocate(count, sizeof *host);
  for (int64_t i = 0; i < count; i++) host[i] = (float)(2 * random_unit(&trial->random) - 1);
  return upload_and_free(trial, TOTE_FP32, count, host);
}

tote_view trial_below(bench_trial *trial, int64_t count, int64_t limit) {
  int64_t *host = allocate(count, sizeof *host);
  for (int64_t i = 0; i < count; i++) host[i] = random_below(&trial->random, limit);
  return upload_and_free(trial, TOTE_INT64, count, host);
}

tote_view trial_permutation(bench_trial *trial, int64_t count) {
  int64_t *host = allocate(count, sizeof *host);
  for (int64_t i = 0; i < count; i++) {
    const int64_t other = random_below(&trial->random, i + 1);
    host[i] = host[other];
    host[other] = i;
  }
  return upload_and_free(trial, TOTE_INT64, count, host);
}

tote_view trial_steps(bench_trial *trial, int64_t count, int64_t first, int64_t step) {
  int64_t *host = allocate(count, sizeof *host);
  for (int64_t i = 0; i < count; i++) host[i] = first + i * step;
  return upload_and_free(trial, TOTE_INT64, count, host);
}

tote_segments trial_bags(bench_trial *trial, int64_t count, tote_form form, int64_t *rows) {
  const bool offsets = form == TOTE_OFFSETS;
  int64_t *host = allocate(count + offsets, sizeof *host);
  *rows = 0;
  for (int64_t i = 0; i < count; i++) {
    const int64_t length = random_below(&trial->random, 2 * trial->bag + 1);
    *rows += length;
    host[i + offsets] = offsets ? *rows : length;
  }
  return (tote_segments){upload_and_free(trial, TOTE_INT64, count + offsets, host), form};
}

void trial_free(bench_trial *trial) {
  while (trial->array_count) tote_free(trial->context, &trial->arrays[--trial->array_count]);
  free(trial->arrays);
  trial->arrays = NULL;
}

bool trial_next(bench_trial *trial, bench_timing *timing) {
  require(tote_synchronize(trial->context));
  const double seconds = now() - trial->start;
  const int64_t timed = trial->calls++ - WARMUP_CALLS;
  if (!trial->samples) trial->samples = allocate(trial->iters, sizeof *trial->samples);
  if (timed > 0) trial->samples[timed - 1] = seconds;
  if (timed < trial->iters) {
    trial->start = now();
    return true;
  }
  *timing = timing_summarize(trial->samples, trial->iters);
  free(trial->samples);
  trial->samples = NULL;
  trial->calls = 0;
  return false;
}

static void copy_on_threads(char *to, const char *from, int64_t bytes, int threads) {
#pragma omp parallel for num_threads(threads) schedule(static)
  for (int thread = 0; thread < threads; thread++) {
    const int64_t first = bytes * thread / threads, end = bytes * (thread + 1) / threads;
    memcpy(to + first, from + first, (size_t)(end - first));
  }
}

bench_timing trial_copy(bench_trial *trial) {
  bench_trial copy = {.context = trial->context, .iters = trial->iters};
  const int64_t bytes = (int64_t)(trial->bytes / 2) + 1;
  const tote_buffer from = trial_output(&copy, TOTE_BYTE, bytes);
  const tote_buffer to = trial_output(&copy, TOTE_BYTE, bytes);
  /* Pages that were never written would all be one page of zeros. */
  require(tote_zero(copy.context, &from));
  bench_timing plain, threaded;
  while (trial_next(&copy, &plain)) require(tote_copy(copy.context, to.data, from.data, bytes));
  threaded = plain;
  while (trial->machine->is_cpu && trial_next(&copy, &threaded))
    copy_on_threads(to.data, from.data, bytes, trial->machine->host_threads);
  trial_free(&copy);
  return threaded.median < plain.median ? threaded : plain;
}
