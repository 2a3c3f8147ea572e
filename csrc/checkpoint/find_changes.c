/* This file finds changed rows by their checksums, for tables that others write to directly. */
#include "checkpoint/revision.h"
#include "ops/stages.h"
#include "tote/delta.h"
#include "common/changes.h"

tote_status tote_tables_find_changes(tote_context *context, const tote_embedding *embedding,
                                     const tote_tables *tables, const tote_buffer *checksums) {
  tote_lookup lookup;
  tote_revision *revision = NULL;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_TRY(tote_validate_tables(embedding, tables, false, &lookup.storage));
  TOTE_TRY(tote_find_revision("tables", tables, &revision));
  TOTE_REQUIRE_POINTER(checksums);
  const tote_plan *plan = &embedding->plan;
  TOTE_TRY(tote_check_sized("checksums", tote_view_of(*checksums), TOTE_ONLY(TOTE_INT64),
                            plan->total_rows, "one for each row"));
  /* The revision's lock keeps out a save, which would clear the marks that this call sets. */
  __attribute__((cleanup(tote_unlock))) tote_table_lock lock = {0};
  TOTE_TRY(tote_lock(&lock, revision, TOTE_ACCESS_CHANGE));
  TOTE_HOLD(context, embedding, &lookup.storage,
            plan->cache.sets ? TOTE_USE_UPKEEP : TOTE_USE_SNAPSHOT);
  TOTE_TRY(tote_empty_cache(context, embedding, &lookup.storage));
  for (const tote_table *t = plan->tables; t < plan->tables + plan->table_count; t++) {
    if (!t->rows) continue;
    const tote_row_checksums m = {
        tote_marks_of(&lookup.storage, t), tote_rows_of(&lookup.storage, t), t->row_stride,
        tote_row_bytes(t->type, t->width), (uint64_t *)checksums->data + t->first_row};
    TOTE_TRY(
        tote_run_map(context, (tote_map_job){TOTE_MAP_row_checksums, &m, t->rows, t->width, 0}));
  }
  return tote_wait_for_earlier_work(context);
}
