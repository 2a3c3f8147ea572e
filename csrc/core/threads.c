/* Runs parallel loops on OpenMP or on the caller's thread pool, with work stealing. */
#include "core/threads.h"

#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "core/system.h"
#include "common/base.h"

enum {
  ELEMENTS_PER_TASK = 16384, /* a few microseconds: about the cost of waking a thread */
  TASKS_PER_THREAD = 8,      /* lets a thread that was held up leave work to the others */
  MOST_RANGES = 16
};

/* GNU OpenMP hangs in a forked child if the parent ever used it, so children run serially. */
static bool forked;

static void note_fork(void) { forked = true; }

__attribute__((constructor)) static void watch_forks(void) {
  (void)pthread_atfork(NULL, NULL, note_fork);
}

/* The tasks are split into ranges. Each worker starts on its own range, so that from call to call
 * it meets data that is still in its caches. It then steals from the other ranges. */
typedef struct task_queue {
  tote_task *task;
  void *argument;
  int64_t count, range_count;
  struct {
    _Alignas(64) atomic_int_fast64_t next;
    int64_t end;
  } ranges[MOST_RANGES];
} task_queue;

static void run_worker(void *argument, int32_t worker) {
  task_queue *queue = argument;
  if (worker >= queue->count) return;
  for (int64_t i = 0; i < queue->range_count; i++) {
    const int64_t r = (worker + i) % queue->range_count, end = queue->ranges[r].end;
    atomic_int_fast64_t *next = &queue->ranges[r].next;
    while (atomic_load_explicit(next, memory_order_relaxed) < end) {
      const int64_t task = atomic_fetch_add_explicit(next, 1, memory_order_relaxed);
      if (task < end) queue->task(queue->argument, task, worker);
    }
  }
}

void tote_parallel_for(const tote_thread_pool *thread_pool, int64_t count, tote_task *task,
                       void *argument) {
  if (thread_pool->threads == 1 || count <= 1 || (forked && !thread_pool->run)) {
    for (int64_t i = 0; i < count; i++) task(argument, i, 0);
    return;
  }
  task_queue queue;
  queue.task = task;
  queue.argument = argument;
  queue.count = count;
  queue.range_count = tote_min(tote_min(thread_pool->threads, count), MOST_RANGES);
  for (int64_t r = 0; r < queue.range_count; r++) {
    atomic_init(&queue.ranges[r].next, tote_range_start(count, r, queue.range_count));
    queue.ranges[r].end = tote_range_start(count, r + 1, queue.range_count);
  }
  if (thread_pool->run) {
    thread_pool->run(thread_pool->user, (int32_t)tote_min(thread_pool->threads, count), run_worker,
                     &queue);
    return;
  }
  /* Always ask for all the threads, since GNU OpenMP ends and restarts threads when the number
   * changes. */
#pragma omp parallel num_threads(thread_pool->threads)
  run_worker(&queue, omp_get_thread_num());
}

int64_t tote_task_count(const tote_thread_pool *thread_pool, int64_t elements) {
  if (thread_pool->threads == 1) return 1;
  const int64_t most = (int64_t)thread_pool->threads * TASKS_PER_THREAD;
  const int64_t tasks = tote_max(1, tote_min(elements / ELEMENTS_PER_TASK, most));
  return tasks > thread_pool->threads ? tasks - tasks % thread_pool->threads : tasks;
}

typedef struct range_sum {
  tote_range_task *task;
  const void *argument;
  int64_t count, shares;
  atomic_int_fast64_t total;
} range_sum;

static void add_range(void *argument, int64_t share, int32_t worker) {
  (void)worker;
  range_sum *sum = argument;
  const int64_t result = sum->task(sum->argument, tote_range_start(sum->count, share, sum->shares),
                                   tote_range_start(sum->count, share + 1, sum->shares));
  if (result) atomic_fetch_add_explicit(&sum->total, result, memory_order_relaxed);
}

int64_t tote_parallel_sum(const tote_thread_pool *thread_pool, int64_t count, int64_t elements,
                          tote_range_task *task, const void *argument) {
  range_sum sum = {task, argument, count, tote_min(count, tote_task_count(thread_pool, elements)),
                   0};
  tote_parallel_for(thread_pool, sum.shares, add_range, &sum);
  return sum.total;
}

/* Returns the number of cores that the process may run on. It reads the affinity mask itself, since
 * LLVM's OpenMP reads that only once. But if OpenMP binds threads to cores, this thread's mask says
 * nothing about the process, and OpenMP's count is used. */
static int usable_cores(void) {
  cpu_set_t mask;
  if (omp_get_proc_bind() != omp_proc_bind_false || sched_getaffinity(0, sizeof mask, &mask))
    return omp_get_num_procs();
  return CPU_COUNT(&mask);
}

int32_t tote_default_threads(void) {
  const int64_t allowed = tote_min(usable_cores(), tote_cgroup_limits().cores);
  return (int32_t)tote_max(1, tote_min(omp_get_max_threads(), allowed));
}
