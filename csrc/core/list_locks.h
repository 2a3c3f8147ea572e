/* Declares the mutexes of the lists that the library keeps for the whole process. A fork waits for
 * all of them, so a child gets every list whole and unlocked. No thread may hold two at once. */
#ifndef TOTE_CORE_LIST_LOCKS_H
#define TOTE_CORE_LIST_LOCKS_H

#include <stdbool.h>

typedef enum tote_list {
  TOTE_LIST_BUFFERS,
  TOTE_LIST_OPEN_FILES,
  TOTE_LIST_MAPPINGS,
  TOTE_LIST_COUNT
} tote_list;

/* Waits for a list's mutex, and takes it. */
void tote_lock_list(tote_list list);

/* Takes a list's mutex if it is free, and returns whether it was. */
bool tote_try_to_lock_list(tote_list list);

/* Releases a list's mutex. */
void tote_unlock_list(tote_list list);

#endif
