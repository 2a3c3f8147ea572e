/* These fuzz cases cover deltas, growth, and the files of keyed tables. */
#include "chain.h"
#include "embedding.h"

/* Returns options for an ordinary table and a keyed one. */
static tote_embedding_options draw_mixed(void) {
  tote_table_options *tables = host_array(2, sizeof *tables);
  tables[0] = TABLE(.rows = few(), .width = any_width(), .type = PICK(FLOAT_TYPES));
  tables[1] = KEYED(.rows = 1 + few(), .width = any_width(), .eviction = TOTE_EVICT_LRU,
                    .when_full = TOTE_FULL_SKIP, .admit_after = (int32_t)random_below(3));
  return (tote_embedding_options){.struct_size = sizeof(tote_embedding_options),
                                  .tables = tables,
                                  .table_count = 2,
                                  .optimizer = one_in(2) ? TOTE_SGD : TOTE_ADAGRAD};
}

/* Watches tables, and returns them as an argument that may be mutated. */
static const tote_tables *tables_given(stored s, bool writes) {
  tote_tables t = *s.tables;
  watch_tables(s, writes);
  if (t.changes.count) watch(t.changes, true);
  tote_buffer *const buffers[] = {&t.weights, &t.remap, &t.updates, &t.changes};
  for (size_t i = 0; i < sizeof buffers / sizeof(void *); i++)
    *buffers[i] = buffer_struct(*buffers[i]);
  if (number(0)) t.revision.count = number(0) & 7;
  if (number(0)) t.revision.type = TOTE_FP32;
  t.revision.data = pointer(t.revision.data);
  return GIVEN(t);
}

/* Returns a trainer that has saved scratch_path("base"), and has then taken a step. */
static stored busy_trainer(void) {
  const stored s = new_trainer(draw_mixed());
  train_step(s, 3);
  save(s, scratch_path("base"));
  train_step(s, 3);
  return s;
}

FUZZ_CASE(delta_save, SAME_NOTHING) {
  const stored s = busy_trainer(), server = loaded(scratch_path("base"));
  const tote_metadata entry = {pointer("offset"), pointer("7")};
  const tote_save_options options = {.metadata = pointer(&entry), .metadata_count = list_length(1)};
  const tote_save_options *given_options = GIVEN(options);
  const tote_tables *tables = tables_given(s, false);
  const char *path = scratch_path("target");
  watch_file(path);
  TRY(tote_delta_save(pointer(tested_context()), pointer(s.embedding), tables, path_to(path),
                      given_options));
  /* However it failed, no change is lost. */
  OK(apply_to(server, succeeded() ? open_checkpoint(path) : next_delta(s)));
  check_serve_alike(server, s);
}

FUZZ_CASE(delta_apply, SAME_NOTHING) {
  const stored s = busy_trainer();
  const tote_conversion each[] = {
      CONVERSION(.type = TOTE_INT8, .remap = (tote_remap)random_below(3)),
      CONVERSION(.type = TOTE_INT4)};
  const stored server = one_in(2) ? converted(s, each) : loaded(scratch_path("base"));
  const tote_checkpoint *files[] = {next_delta(s), next_delta(s),
                                    open_checkpoint(scratch_path("base"))};
  const tote_checkpoint *delta = files[(uint64_t)number(0) % 3];
  const tote_tables *tables = tables_given(server, true);
  TRY(tote_delta_apply(pointer(tested_context()), pointer(delta), pointer(server.embedding),
                       tables));
}

FUZZ_CASE(delta_describe, SAME_NOTHING) {
  const stored s = busy_trainer();
  const tote_checkpoint *files[] = {next_delta(s), open_checkpoint(scratch_path("base"))};
  const int odd = number(0) != 0;
  const tote_checkpoint *delta = pointer(files[odd]), *whole = pointer(files[!odd]);
  const tote_tables *tables = tables_given(s, false);
  tote_delta_order order;
  switch (random_below(3)) {
  case 0: TRY(tote_delta_compare(delta, tables, pointer(&order))); break;
  case 1:
    TRY(tote_delta_describe_table(delta, number(1), GIVEN((tote_delta_table_info){0})));
    break;
  default: TRY(tote_checkpoint_describe_keys(whole, number(1), GIVEN((tote_keys_info){0})));
  }
}

FUZZ_CASE(tables_copy_revision, SAME_NOTHING) {
  const stored s = busy_trainer();
  const tote_tables copy = {.revision = host_buffer(TOTE_INT64, TOTE_REVISION_COUNT)};
  const tote_tables *tables = tables_given(s, false), *to = number(0) ? s.tables : GIVEN(copy);
  TRY(tote_tables_copy_revision(pointer(tested_context()), pointer(s.embedding), tables, to));
}

FUZZ_CASE(checkpoint_save_keyed, SAME_NOTHING) {
  const stored s = busy_trainer();
  const tote_tables *tables = tables_given(s, false);
  const char *path = scratch_path("base");
  watch_file(path);
  TRY(tote_checkpoint_save(pointer(tested_context()), pointer(s.embedding), tables, path_to(path),
                           NULL));
}

FUZZ_CASE(checkpoint_load_and_grow, SAME_NOTHING) {
  busy_trainer();
  const tote_checkpoint *file = open_checkpoint(scratch_path("base"));
  tote_embedding_options options = saved_options(file);
  tote_table_options larger[] = {options.tables[0], options.tables[1]};
  for (int t = 0; t < 2; t++) larger[t].rows = number(0) ? 1 : larger[t].rows + few();
  options.tables = larger;
  const stored s = new_trainer(options);
  const tote_tables *tables = tables_given(s, true);
  TRY(tote_checkpoint_load_and_grow(pointer(tested_context()), pointer(file), pointer(s.embedding),
                                    tables));
}

FUZZ_CASE(checkpoint_load_new, SAME_NOTHING) {
  busy_trainer();
  const tote_checkpoint *file = open_checkpoint(scratch_path("base"));
  const stored s = tracked(zeroed_tables(saved_options(file)));
  tote_tables *tables = GIVEN((tote_tables){0});
  TRY(tote_checkpoint_load_new(pointer(tested_context()), pointer(file), pointer(s.embedding),
                               one_in(2) ? NULL : &s.tables->changes, tables));
  if (succeeded()) tote_tables_free(tested_context(), tables);
}

FUZZ_CASE(checkpoint_load_table, SAME_NOTHING) {
  const char *names[] = {"table0", "table1", "", "\xff", NULL};
  const stored s = busy_trainer();
  const tote_checkpoint *file = open_checkpoint(scratch_path("base"));
  const tote_tables *tables = tables_given(s, true);
  TRY(tote_checkpoint_load_table(pointer(tested_context()), pointer(file),
                                 names[(uint64_t)number(0) % COUNT(names)], pointer(s.embedding),
                                 tables, number(0)));
}
