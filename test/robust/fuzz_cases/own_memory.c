/* These fuzz cases cover the calls for those who write to the memory of tables themselves. */
#include "chain.h"
#include "embedding.h"

/* Returns a keyed table that has taken a step. */
static stored keyed_trainer(void) {
  tote_table_options *table = host_array(1, sizeof *table);
  *table = KEYED(.rows = 1 + few(), .width = any_width(), .type = PICK(FLOAT_TYPES),
                 .when_full = TOTE_FULL_SKIP, .admit_after = (int32_t)random_below(3));
  const stored s = new_trainer((tote_embedding_options){
      .struct_size = sizeof(tote_embedding_options), .tables = table, .table_count = 1});
  train_step(s, 3);
  return s;
}

FUZZ_CASE(tables_find_changes, SAME_NOTHING) {
  const stored s = keyed_trainer();
  watch_tables(s, false);
  watch(s.tables->changes, true);
  tote_tables tables = *s.tables;
  tables.weights = buffer_struct(tables.weights);
  tables.changes = buffer_struct(tables.changes);
  const tote_buffer checksums = output(TOTE_INT64, table_of(s, 0).rows);
  const tote_tables *given_tables = GIVEN(tables);
  TRY(tote_tables_find_changes(pointer(tested_context()), pointer(s.embedding), given_tables,
                               pointer(&checksums)));
}

FUZZ_CASE(keys_build, SAME_NOTHING) {
  const stored s = keyed_trainer();
  const tote_table_info at = table_of(s, 0);
  const tote_view saved =
      content(download((tote_buffer){s.tables->remap.data, at.key_bytes / 8, TOTE_INT64}));
  void *built = host_array(at.remap_bytes / 8, 8);
  TRY(tote_keys_build(pointer(s.embedding), number(0), pointer(saved.data),
                      list_length(at.key_bytes), number(at.rows), pointer(built),
                      list_length(at.remap_bytes)));
}
