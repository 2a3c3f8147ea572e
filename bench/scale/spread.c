#include "spread.h"

#include <stdlib.h>

#include "console.h"
#include "core/threads.h"
#include "timing.h"

enum { MOST_TASKS = 1 << 14 }; /* in a step */

static struct {
  bool open;
  double opened;
} region;

/* Of the step under way. */
static struct {
  int64_t tasks;
  double in_regions, seconds[MOST_TASKS];
  bool ends_region[MOST_TASKS];
} record;

static void run_workers(void *user, int32_t workers, void (*work)(void *, int32_t),
                        void *argument) {
  (void)user;
  if (!region.open) fail("the library has a kind of parallel region that spread.c does not wrap");
  for (int32_t worker = 0; worker < workers; worker++) work(argument, worker);
}

tote_context *spread_context(void) {
  const tote_context_options options = {sizeof options, .backend = TOTE_BACKEND_CPU,
                                        .threads = SPREAD_THREADS, .run_parallel = run_workers};
  tote_context *context = NULL;
  require(tote_context_create(&options, &context));
  return context;
}

/* False for other contexts, and for a team of one, whose tasks are part of what is around them. */
static bool open_region(const tote_thread_pool *team) {
  if (team->run != run_workers || team->threads == 1) return false;
  if (region.open || team->threads != SPREAD_THREADS) fail("spread.c knows only whole teams");
  region.opened = now();
  return region.open = true;
}

static void end_task(double start) {
  if (record.tasks == MOST_TASKS) fail("a step has more tasks than spread.c can record");
  record.ends_region[record.tasks] = false;
  record.seconds[record.tasks++] = now() - start;
}

static void close_region(void) {
  if (record.tasks) record.ends_region[record.tasks - 1] = true;
  record.in_regions += now() - region.opened;
  region.open = false;
}

/* When the last imagined thread would be done with tasks [first, end). */
static double deal_out(int64_t first, int64_t end) {
  double busy[SPREAD_THREADS] = {0}, longest = 0;
  for (int64_t task = first; task < end; task++) {
    int first_free = 0;
    for (int i = 0; i < SPREAD_THREADS; i++)
      if (busy[i] < busy[first_free]) first_free = i;
    busy[first_free] += record.seconds[task];
    if (busy[first_free] > longest) longest = busy[first_free];
  }
  return longest;
}

/* Leaves each task's median in the record, and returns that of the time outside all regions. */
static double take_medians(double (*step)(void *job), void *job, int64_t steps) {
  record.tasks = 0;
  (void)step(job);
  const int64_t tasks = record.tasks;
  double *samples = allocate((tasks + 1) * steps, sizeof *samples),
         *outside = samples + tasks * steps;
  for (int64_t i = 0; i < steps; i++) {
    record.tasks = 0;
    record.in_regions = 0;
    outside[i] = step(job);
    outside[i] -= record.in_regions;
    if (record.tasks != tasks) fail("the steps were not cut into the same tasks");
    for (int64_t task = 0; task < tasks; task++) samples[task * steps + i] = record.seconds[task];
  }
  for (int64_t task = 0; task < tasks; task++)
    record.seconds[task] = timing_summarize(samples + task * steps, steps).median;
  const double median = timing_summarize(outside, steps).median;
  free(samples);
  return median;
}

spread spread_measure(double (*step)(void *job), void *job, int64_t steps) {
  double serial = take_medians(step, job, steps), on_one = serial, on_all = serial;
  int64_t regions = 0;
  for (int64_t first = 0, task = 0; task < record.tasks; task++) {
    on_one += record.seconds[task];
    if (!record.ends_region[task]) continue;
    on_all += deal_out(first, task + 1);
    if (task == first)
      serial += record.seconds[task];
    else
      regions++;
    first = task + 1;
  }
  return (spread){serial / on_one, on_one / on_all, regions};
}

typedef struct wrapped {
  tote_task *task;
  void *argument;
  tote_range_task *range_task;
  const void *range_argument;
} wrapped;

static void timed_task(void *argument, int64_t task, int32_t worker) {
  const wrapped *w = argument;
  const double start = now();
  w->task(w->argument, task, worker);
  end_task(start);
}

static int64_t timed_range(const void *argument, int64_t first, int64_t end) {
  const wrapped *w = argument;
  const double start = now();
  const int64_t result = w->range_task(w->range_argument, first, end);
  end_task(start);
  return result;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
__typeof__(tote_parallel_for) __real_tote_parallel_for, __wrap_tote_parallel_for;
__typeof__(tote_parallel_sum) __real_tote_parallel_sum, __wrap_tote_parallel_sum;

void __wrap_tote_parallel_for(const tote_thread_pool *team, int64_t count, tote_task *task,
                              void *argument) {
  if (!open_region(team)) {
    __real_tote_parallel_for(team, count, task, argument);
    return;
  }
  __real_tote_parallel_for(team, count, timed_task, &(wrapped){.task = task, .argument = argument});
  close_region();
}

int64_t __wrap_tote_parallel_sum(const tote_thread_pool *team, int64_t count, int64_t elements,
                                 tote_range_task *task, const void *argument) {
  if (!open_region(team)) return __real_tote_parallel_sum(team, count, elements, task, argument);
  const wrapped w = {.range_task = task, .range_argument = argument};
  const int64_t sum = __real_tote_parallel_sum(team, count, elements, timed_range, &w);
  close_region();
  return sum;
}
/* NOLINTEND(bugprone-reserved-identifier) */
