/* Implements the lock on tables, as a fixed hash table of wait queues. */
#include "core/table_lock.h"

enum { QUEUE_BITS = 6, QUEUES = 1 << QUEUE_BITS };

/* Keys that hash alike share a queue, but never wait for each other. */
typedef struct queue {
  _Alignas(64) pthread_mutex_t mutex;
  pthread_cond_t changed;
  tote_table_lock *first;
} queue;

static queue queues[QUEUES];

/* Resets the queues. A forked child does this too, since it has none of the threads that were in
 * them. */
static void empty_queues(void) {
  for (int i = 0; i < QUEUES; i++)
    queues[i] = (queue){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL};
}

__attribute__((constructor)) static void set_up_queues(void) {
  empty_queues();
  (void)pthread_atfork(NULL, NULL, empty_queues);
}

static queue *queue_of(const void *key) {
  return &queues[(uint64_t)(uintptr_t)key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - QUEUE_BITS)];
}

static bool conflict(const tote_table_lock *a, const tote_table_lock *b) {
  return a->key == b->key && (a->access == TOTE_ACCESS_CHANGE || b->access == TOTE_ACCESS_CHANGE);
}

/* Returns whether a call must keep waiting. Calls get the lock in order of arrival, so none
 * starves. The one exception is that a lookup may overtake a change which a snapshot is holding up
 * anyway. */
static bool must_wait(const queue *q, const tote_table_lock *lock) {
  bool is_earlier = true, may_pass = false;
  for (const tote_table_lock *other = q->first; other; other = other->next) {
    if (other == lock) {
      is_earlier = false;
    } else if (conflict(lock, other)) {
      if (other->granted || (is_earlier && !may_pass)) return true;
    } else if (other->key == lock->key && other->access == TOTE_ACCESS_SNAPSHOT) {
      may_pass |= lock->access == TOTE_ACCESS_LOOKUP;
    }
  }
  return false;
}

tote_status tote_lock(tote_table_lock *lock, const void *key, tote_access access) {
  if (!key) return TOTE_OK;
  *lock = (tote_table_lock){.key = key, .access = access, .thread = pthread_self()};
  queue *q = queue_of(key);
  (void)pthread_mutex_lock(&q->mutex);
  bool is_nested = false, waits_for_itself = false;
  tote_table_lock **last = &q->first;
  for (; *last; last = &(*last)->next) {
    if ((*last)->key != key || !pthread_equal((*last)->thread, lock->thread)) continue;
    is_nested = true;
    waits_for_itself |= conflict(lock, *last) || !(*last)->granted;
  }
  if (!waits_for_itself) {
    *last = lock;
    while (!is_nested && must_wait(q, lock)) (void)pthread_cond_wait(&q->changed, &q->mutex);
    lock->granted = true;
  }
  (void)pthread_mutex_unlock(&q->mutex);
  TOTE_REQUIRE(!waits_for_itself, "tables is in use by a call that this thread has not finished; "
                                  "make this one outside callbacks and signal handlers");
  return TOTE_OK;
}

void tote_unlock(tote_table_lock *lock) {
  if (!lock->granted) return;
  queue *q = queue_of(lock->key);
  (void)pthread_mutex_lock(&q->mutex);
  for (tote_table_lock **next_pointer = &q->first; *next_pointer;
       next_pointer = &(*next_pointer)->next) {
    if (*next_pointer != lock) continue;
    *next_pointer = lock->next;
    break;
  }
  if (q->first) (void)pthread_cond_broadcast(&q->changed);
  (void)pthread_mutex_unlock(&q->mutex);
  lock->granted = false;
}
