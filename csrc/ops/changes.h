/* Declares the calls that mark, list and clear the changed rows in tote_tables.changes, whose
 * layout is in common/changes.h. They take no lock: the caller holds the tables. */
#ifndef TOTE_OPS_CHANGES_H
#define TOTE_OPS_CHANGES_H

#include "ops/embedding.h"

/* Marks the listed rows of a table, which are in device memory. Rows outside the table are ignored.
 * Like the other calls that mark, it does nothing if changes are not tracked. */
tote_status tote_mark_rows(tote_context *context, const tote_embedding *embedding,
                           const tote_storage *storage, int64_t table, tote_view rows);

/* Marks `count` consecutive rows of a table. */
tote_status tote_mark_range(tote_context *context, const tote_embedding *embedding,
                            const tote_storage *storage, int64_t table, int64_t first_row,
                            int64_t count);

/* Marks the rows that an update is about to change on the CPU. A GPU's update marks each row as it
 * writes it. */
tote_status tote_mark_update(tote_context *context, const tote_backward_job *job);

/* Lists a table's marked rows in ascending order, in host memory that the caller must free. It
 * waits for the device, so the caller must have called tote_wait_for_earlier_work. */
tote_status tote_list_changes(tote_context *context, const tote_embedding *embedding,
                              const tote_storage *storage, int64_t table, int64_t **rows,
                              int64_t *count);

/* Clears the marks of all tables. It waits as tote_list_changes does. A hold for a snapshot is
 * enough, since lookups read no marks. */
tote_status tote_clear_changes(tote_context *context, const tote_embedding *embedding,
                               const tote_storage *storage);

#endif
