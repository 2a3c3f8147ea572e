/* These tests check bound embeddings, whose tables each lie at an address of their own. */
#include "stored.h"

static void destroy_bound(tote_context *owner, void *embedding) {
  tote_synchronize(owner);
  tote_embedding_destroy(embedding);
}

/* Copies each array of some tables into guarded memory of its own, the last table first. */
static tote_table_arrays *scattered(stored s) {
  const tote_embedding_info info = info_of(s);
  tote_table_arrays *arrays = host_array(info.table_count, sizeof *arrays);
  for (int64_t t = info.table_count - 1; t >= 0; t--) {
    const tote_table_info table = table_of(s, t);
    tote_view rows = rows_of(s, t, TOTE_BYTE);
    if (!reference_is_quantized(table.type))
      rows = (tote_view){rows.data, table.rows * table.width, table.type};
    tote_buffer *states = host_array(info.states, sizeof *states);
    for (int64_t i = 0; i < info.states; i++) {
      const tote_view state = state_of(s, t, i);
      states[i] = upload_writable((tote_view){state.data, bytes_of(state) / 4, TOTE_FP32});
    }
    arrays[t] = (tote_table_arrays){sizeof *arrays, upload_writable(rows), 0, states};
  }
  return arrays;
}

static tote_status try_binding(stored s, const tote_table_arrays *arrays, stored *result) {
  tote_tables *tables = host_array(1, sizeof *tables);
  *tables = *s.tables;
  tables->updates = upload_writable(download(s.tables->updates));
  tote_embedding *made = NULL;
  const tote_status status =
      tote_embedding_bind(context(), s.embedding, arrays, info_of(s).table_count, &made, tables);
  defer(destroy_bound, made);
  *result = (stored){made, tables};
  return status;
}

static stored bound_to(stored s, const tote_table_arrays *arrays) {
  stored result;
  OK(try_binding(s, arrays, &result));
  return result;
}

/* Updates rows 0 and 1 of each table. */
static tote_status try_step(stored s, tote_view frozen) {
  const tote_embedding_info info = info_of(s);
  int64_t *ids = host_array(2 * info.feature_count, sizeof *ids);
  for (int64_t f = 0; f < info.feature_count; f++) ids[2 * f] = 1;
  const tote_batch host = single_id_bags((tote_view){ids, 2 * info.feature_count, TOTE_INT64});
  const tote_batch batch = upload_batch(&host);
  const tote_view gradient = upload(constant_array(TOTE_FP32, 2 * info.total_width, 0.5));
  tote_step step = {.struct_size = sizeof step};
  OK(tote_step_defaults(s.embedding, &step));
  step.frozen = upload(frozen);
  return tote_embedding_backward(context(), s.embedding, s.tables, &batch, &gradient, &step);
}

static stored three_tables(tote_optimizer optimizer) {
  return random_tables((tote_embedding_options){
      TABLES(TABLE(.rows = 5, .width = 3, .type = TOTE_FP16), TABLE(.rows = 9, .width = 32),
             TABLE(.rows = 2, .width = 300)),
      .optimizer = optimizer});
}

CASE(bind, scattered_tables_train_to_the_same_bits) {
  for (int o = 0; o < COUNT(OPTIMIZERS); o++) {
    note("%s", tote_optimizer_name(OPTIMIZERS[o]));
    const stored flat = three_tables(OPTIMIZERS[o]), apart = bound_to(flat, scattered(flat));
    OK(try_step(flat, (tote_view){0}));
    OK(try_step(apart, (tote_view){0}));
    check_same(flat, apart);
    release_all();
  }
}

CASE(bind, any_tables_are_read_and_saved_as_before) {
  for (int round = 0; round < sized(30, 6); round++) {
    note("round %d", round);
    const stored flat = random_tables(random_options()), apart = bound_to(flat, scattered(flat));
    check_same(flat, apart);
    const tote_view first = read_file(save(flat, scratch_path("flat")));
    CHECK(same_bits(first, read_file(save(apart, scratch_path("apart")))));
    release_all();
  }
}

CASE(bind, a_table_that_is_left_out_is_frozen_and_cannot_be_read) {
  const stored flat = three_tables(TOTE_ADAM);
  tote_table_arrays *arrays = scattered(flat);
  const stored whole = bound_to(flat, arrays);
  arrays[1] = (tote_table_arrays){.struct_size = sizeof *arrays};
  const stored some = bound_to(flat, arrays);
  OK(try_step(flat, ARRAY(TOTE_BYTE, 0, 1, 0)));
  OK(try_step(some, (tote_view){0}));
  check_same_rows(flat, whole);
  const tote_buffer row = device_buffer(TOTE_FP32, 3);
  FAILS(tote_tables_read(context(), some.embedding, some.tables, 0, 0, NULL, &row),
        TOTE_INVALID_ARGUMENT, "left out");
}

CASE(bind, lookups_need_no_state_and_updates_do) {
  const stored flat = three_tables(TOTE_ADAGRAD);
  tote_table_arrays *arrays = scattered(flat);
  arrays[2].states = NULL;
  const stored apart = bound_to(flat, arrays);
  const tote_view ids = ARRAY(TOTE_INT64, 1, 0);
  CHECK(same_bits(look_up(flat, ids), look_up(apart, ids)));
  FAILS(try_step(apart, (tote_view){0}), TOTE_INVALID_ARGUMENT, "tables.state[0]");
}

CASE(bind, arrays_that_do_not_fit_are_refused) {
  const stored flat = three_tables(TOTE_ADAGRAD);
  stored unused;
  tote_table_arrays *arrays = scattered(flat);
  arrays[1].weights.count--;
  FAILS(try_binding(flat, arrays, &unused), TOTE_INVALID_ARGUMENT,
        "arrays[1].weights.count is 287");
  arrays = scattered(flat);
  arrays[0].weights.type = TOTE_BF16;
  FAILS(try_binding(flat, arrays, &unused), TOTE_INVALID_ARGUMENT, "arrays[0].weights.type");
  arrays = scattered(flat);
  arrays[1].row_stride = 124;
  FAILS(try_binding(flat, arrays, &unused), TOTE_INVALID_ARGUMENT, "arrays[1].row_stride is 124");
  arrays = scattered(flat);
  ((tote_buffer *)arrays[2].states)->count--;
  FAILS(try_binding(flat, arrays, &unused), TOTE_INVALID_ARGUMENT, "arrays[2].states[0].count");
}

CASE(bind, the_ids_of_a_pruned_table_are_read_back) {
  for (tote_remap remap = TOTE_REMAP_ARRAY; remap <= TOTE_REMAP_HASH; remap++) {
    const stored s = zeroed_tables((tote_embedding_options){
        TABLES(TABLE(.rows = 3, .width = 2, .remap = remap, .id_count = 200000))});
    const int64_t ids[] = {199999, -1, 0};
    int64_t read[COUNT(ids)];
    OK(tote_tables_set_ids(context(), s.embedding, s.tables, 0, ids, COUNT(ids)));
    OK(tote_tables_get_ids(context(), s.embedding, s.tables, 0, read, COUNT(read)));
    for (int i = 0; i < COUNT(ids); i++) CHECK_EQUAL(read[i], ids[i]);
  }
}
