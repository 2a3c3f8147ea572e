/* Keeps the calls that different threads make on the same tables from overlapping wrongly.
 *
 * Tables may be the caller's own memory, with no room for a lock. So a lock is found by the address
 * of their first row, and its state is a queue of the calls that hold it or wait for it. */
#ifndef TOTE_CORE_TABLE_LOCK_H
#define TOTE_CORE_TABLE_LOCK_H

#include <pthread.h>

#include "core/error.h"

typedef enum tote_access {
  TOTE_ACCESS_LOOKUP,   /* reads some rows, briefly */
  TOTE_ACCESS_SNAPSHOT, /* reads all rows; lookups go on beside it even while a change waits */
  TOTE_ACCESS_CHANGE    /* runs alone */
} tote_access;

/* One call's place in a queue. It lives on that call's stack, and starts zeroed. */
typedef struct tote_table_lock {
  const void *key;
  tote_access access;
  bool granted;
  pthread_t thread;
  struct tote_table_lock *next;
} tote_table_lock;

/* Waits until the access is safe. It fails only if this thread would wait for itself. A NULL key
 * takes no lock. */
tote_status tote_lock(tote_table_lock *lock, const void *key, tote_access access);

/* Releases a lock, or does nothing if it was never granted. */
void tote_unlock(tote_table_lock *lock);

#endif
