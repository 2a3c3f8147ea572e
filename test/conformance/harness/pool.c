/* This file implements the simplest thread pool that a caller could supply. */
#include <pthread.h>
#include <stdlib.h>

#include "harness.h"

typedef struct worker {
  pthread_t thread;
  void (*work)(void *argument, int32_t worker);
  void *argument;
  int32_t index;
} worker;

static void *run_worker(void *argument) {
  const worker *w = argument;
  w->work(w->argument, w->index);
  return NULL;
}

/* It may run on any thread, from where no check can end a case. */
void run_on_threads(void *user, int32_t workers, void (*work)(void *, int32_t), void *argument) {
  (void)user;
  worker *all = calloc((size_t)workers, sizeof *all);
  if (!all) abort();
  for (int32_t i = 0; i < workers; i++) {
    all[i] = (worker){.work = work, .argument = argument, .index = i};
    if (pthread_create(&all[i].thread, NULL, run_worker, &all[i])) abort();
  }
  while (workers--) pthread_join(all[workers].thread, NULL);
  free(all);
}
