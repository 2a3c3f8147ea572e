/* Declares the readers-writer lock that lets several threads make calls on the same tables.
 *
 * Tables may be the caller's own memory, with no room for a lock. So a lock is identified by a key,
 * which is the address of their first row. Its state is a queue of the calls that hold it or are
 * waiting for it. */
#ifndef TOTE_CORE_TABLE_LOCK_H
#define TOTE_CORE_TABLE_LOCK_H

#include <pthread.h>

#include "core/error.h"

/* The kind of access decides which calls may run at the same time. */
typedef enum tote_access {
  TOTE_ACCESS_LOOKUP,   /* reads some rows, briefly */
  TOTE_ACCESS_SNAPSHOT, /* reads all rows; lookups may run beside it, even while a change waits */
  TOTE_ACCESS_CHANGE    /* runs alone */
} tote_access;

/* This is one call's entry in a queue. It lives on that call's stack, and must start zeroed. */
typedef struct tote_table_lock {
  const void *key;
  tote_access access;
  bool granted;
  pthread_t thread;
  struct tote_table_lock *next;
} tote_table_lock;

/* Waits until the access is safe, and takes the lock. It fails only if this thread would be waiting
 * for itself. A NULL key takes no lock. */
tote_status tote_lock(tote_table_lock *lock, const void *key, tote_access access);

/* Releases a lock, or does nothing if it was never granted. */
void tote_unlock(tote_table_lock *lock);

#endif
