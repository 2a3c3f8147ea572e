/* Implements the mutexes of the process's lists, and holds them across a fork. */
#include "core/list_locks.h"

#include <pthread.h>

static pthread_mutex_t mutexes[TOTE_LIST_COUNT] = {
    [TOTE_LIST_BUFFERS] = PTHREAD_MUTEX_INITIALIZER,
    [TOTE_LIST_OPEN_FILES] = PTHREAD_MUTEX_INITIALIZER,
    [TOTE_LIST_MAPPINGS] = PTHREAD_MUTEX_INITIALIZER};

void tote_lock_list(tote_list list) { (void)pthread_mutex_lock(&mutexes[list]); }

bool tote_try_to_lock_list(tote_list list) { return !pthread_mutex_trylock(&mutexes[list]); }

void tote_unlock_list(tote_list list) { (void)pthread_mutex_unlock(&mutexes[list]); }

static void lock_all(void) {
  for (tote_list list = 0; list < TOTE_LIST_COUNT; list++) tote_lock_list(list);
}

static void unlock_all(void) {
  for (tote_list list = 0; list < TOTE_LIST_COUNT; list++) tote_unlock_list(list);
}

__attribute__((constructor)) static void guard_forks(void) {
  (void)pthread_atfork(lock_all, unlock_all, unlock_all);
}
