/* All of the library's threading. */
#ifndef TOTE_CORE_THREADS_H
#define TOTE_CORE_THREADS_H

#include <stdint.h>

typedef struct tote_thread_pool {
  int32_t threads;
  void (*run)(void *user, int32_t workers, void (*work)(void *argument, int32_t worker),
              void *argument); /* NULL for OpenMP */
  void *user;
} tote_thread_pool;

/* `worker` is below both the team's threads and the number of tasks. No two tasks with the same
 * worker run at once, so it can index scratch memory. */
typedef void tote_task(void *argument, int64_t task, int32_t worker);

/* Runs tasks 0 to count - 1, in no set order. */
void tote_parallel_for(const tote_thread_pool *thread_pool, int64_t count, tote_task *task,
                       void *argument);

/* How many tasks to cut a job into, given roughly how many elements it touches. */
int64_t tote_task_count(const tote_thread_pool *thread_pool, int64_t elements);

/* Cuts [0, count) into that many ranges, visits them in parallel, and adds up the results. */
typedef int64_t tote_range_task(const void *argument, int64_t first, int64_t end);
int64_t tote_parallel_sum(const tote_thread_pool *thread_pool, int64_t count, int64_t elements,
                          tote_range_task *task, const void *argument);

/* Where share `index` of `shares` starts among `count` items. */
static inline int64_t tote_share(int64_t count, int64_t index, int64_t shares) {
  return count / shares * index + count % shares * index / shares;
}

int32_t tote_default_threads(void);

#endif
