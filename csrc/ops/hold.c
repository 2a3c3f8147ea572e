/* Takes and drops holds. It finds the lock and the file of a call's tables from the address of
 * their rows. */
#include "ops/hold.h"

const void *tote_lock_key(const tote_plan *plan, const tote_storage *storage) {
  for (const tote_table *t = plan->tables; t < plan->tables + plan->table_count; t++)
    if (t->rows && !t->absent) return tote_rows_of(storage, t);
  return NULL;
}

tote_status tote_take_hold(tote_hold *hold, tote_context *context, const tote_embedding *embedding,
                           const tote_storage *storage, tote_use use) {
  const void *rows = tote_lock_key(&embedding->plan, storage);
  TOTE_TRY(tote_lock(&hold->lock, rows,
                     use == TOTE_USE_LOOKUP     ? TOTE_ACCESS_LOOKUP
                     : use == TOTE_USE_SNAPSHOT ? TOTE_ACCESS_SNAPSHOT
                                                : TOTE_ACCESS_CHANGE));
  if (use == TOTE_USE_SNAPSHOT || use == TOTE_USE_FILL)
    TOTE_TRY(context->backend->wait_for_device(context));
  if (use == TOTE_USE_FILL) hold->filler = context;
  if (!embedding->plan.in_file) return TOTE_OK;
  tote_open_file *file = hold->file = tote_find_open_file(rows ? rows : storage->far_weights);
  if (!file) return TOTE_OK;
  TOTE_REQUIRE(file->descriptor >= 0 || use == TOTE_USE_UPKEEP,
               "tables.file has been closed; open the file again");
  TOTE_REQUIRE(file->is_writable || use != TOTE_USE_STEP,
               "tables.file was opened for reading, so an update would be lost; open it for "
               "updating, or load the tables into memory");
  if (!file->is_writable || use == TOTE_USE_UPKEEP) return TOTE_OK;
  if (use != TOTE_USE_FILL) tote_mark_finished(file);
  if (use != TOTE_USE_FILL && use != TOTE_USE_STEP) return TOTE_OK;
  TOTE_TRY(tote_begin_file_change(file));
  hold->changes_file = true;
  return TOTE_OK;
}

void tote_drop_hold(tote_hold *hold) {
  /* A device that fails here fails the context's next call too. */
  if (hold->filler) (void)hold->filler->backend->wait_for_device(hold->filler);
  if (hold->changes_file) tote_end_file_change(hold->file);
  tote_unlock(&hold->lock);
}
