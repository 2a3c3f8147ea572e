/* Declares the hold, a scope guard that a call keeps on its tables until it returns. A hold takes
 * the tables' lock and, if the call changes a table file, marks that file as being changed.
 *
 * On a GPU the lock orders calls, but their work may still be queued on other streams. So a hold
 * for a snapshot or a fill also waits for the whole device, and that for a fill waits again before
 * it lets other calls in. Lookups and steps never wait. */
#ifndef TOTE_OPS_HOLD_H
#define TOTE_OPS_HOLD_H

#include "core/open_files.h"
#include "core/table_lock.h"
#include "ops/embedding.h"

/* The use says what a call does with its tables, which decides the kind of lock and the marks. */
typedef enum tote_use {
  TOTE_USE_LOOKUP,   /* reads some rows */
  TOTE_USE_SNAPSHOT, /* reads all rows */
  TOTE_USE_UPKEEP,   /* changes the cache or flushes the file, but changes no value */
  TOTE_USE_FILL,     /* replaces rows */
  TOTE_USE_STEP      /* trains rows */
} tote_use;

typedef struct tote_hold {
  tote_table_lock lock;
  tote_open_file *file; /* if the tables are in one */
  bool changes_file;
  tote_context *filler; /* the context of a fill, whose work must finish before the lock goes */
} tote_hold;

/* Returns the key of some tables' lock: the rows of the first that has any, or NULL. */
const void *tote_lock_key(const tote_plan *plan, const tote_storage *storage);

/* Waits for the tables' lock, and marks their file. It fails if the file is closed, or is read-only
 * and the use is a step. The hold must be dropped even after a failure. */
tote_status tote_take_hold(tote_hold *hold, tote_context *context, const tote_embedding *embedding,
                           const tote_storage *storage, tote_use use);

/* Undoes whatever tote_take_hold did. It does nothing to a zeroed hold. */
void tote_drop_hold(tote_hold *hold);

/* Declares a hold that is dropped at the end of the enclosing block. */
#define TOTE_DECLARE_HOLD(name) __attribute__((cleanup(tote_drop_hold))) tote_hold name = {0}

/* Declares a variable called `hold` and takes it, or returns the failure from the enclosing
 * function. */
#define TOTE_HOLD(context, embedding, storage, use)                                                \
  TOTE_DECLARE_HOLD(hold);                                                                         \
  TOTE_TRY(tote_take_hold(&hold, context, embedding, storage, use))

#endif
