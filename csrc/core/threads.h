/* Declares the parallel loops through which all of the library's threading goes. */
#ifndef TOTE_CORE_THREADS_H
#define TOTE_CORE_THREADS_H

#include <stdint.h>

/* A thread pool is OpenMP, or the `run_parallel` callback of the context's options. */
typedef struct tote_thread_pool {
  int32_t threads;
  void (*run)(void *user, int32_t workers, void (*work)(void *argument, int32_t worker),
              void *argument); /* NULL for OpenMP */
  void *user;
} tote_thread_pool;

/* A task is one iteration of a parallel loop. `worker` is below both the pool's threads and the
 * number of tasks. No two tasks with the same worker run at once, so it can index scratch
 * memory. */
typedef void tote_task(void *argument, int64_t task, int32_t worker);

/* Runs tasks 0 to count - 1 in no particular order, and returns when all are done. */
void tote_parallel_for(const tote_thread_pool *thread_pool, int64_t count, tote_task *task,
                       void *argument);

/* Returns how many tasks to split a job into, given roughly how many elements it touches. */
int64_t tote_task_count(const tote_thread_pool *thread_pool, int64_t elements);

/* A range task processes items [first, end), and returns a number to be summed. */
typedef int64_t tote_range_task(const void *argument, int64_t first, int64_t end);

/* Splits [0, count) into as many ranges as tote_task_count gives for `elements`, runs `task` on
 * them in parallel, and returns the sum of its results. */
int64_t tote_parallel_sum(const tote_thread_pool *thread_pool, int64_t count, int64_t elements,
                          tote_range_task *task, const void *argument);

/* Returns the first item of range `index`, when `count` items are split evenly into `shares`
 * ranges. It avoids the product count * index, which could overflow. */
static inline int64_t tote_range_start(int64_t count, int64_t index, int64_t shares) {
  return count / shares * index + count % shares * index / shares;
}

/* Returns OpenMP's thread count, limited by the affinity mask and the cgroup's CPU quota. */
int32_t tote_default_threads(void);

#endif
