/* These cases test keyed tables in a captured graph, and the calls that save or replace rows and
 * ids beside a second stream. */
#include "chain.h"
#include "streams.h"

/* Each step has four ids, two of them new, and the table holds just four. */
CASE(keyed, a_captured_step_admits_and_evicts_in_each_replay) {
  void *stream = runtime_new_stream(), *graph = NULL;
  use_context(context_on(stream));
  const stored s = new_trainer(
      (tote_embedding_options){TABLES(KEYED(.rows = 4, .width = 1, .eviction = TOTE_EVICT_LRU,
                                            .hold = 1, .initializer = TOTE_INIT_UNIFORM))});
  const tote_batch host = single_id_bags(ARRAY(TOTE_INT64, 0, 1, 2, 3));
  tote_batch batch = upload_batch(&host), of_rows = batch;
  const tote_buffer ids = upload_writable(host.ids), rows = device_buffer(TOTE_INT64, 4);
  batch.ids = tote_view_of(ids);
  of_rows.ids = tote_view_of(rows);
  of_rows.ids_are_rows = 1;
  const tote_view gradient = upload(constant_array(TOTE_FP32, 4, -1));
  const tote_step step = {.struct_size = sizeof step, .learning_rate = 1};
  for (int captures = 0; captures < 2; captures++) {
    if (captures) CHECK(runtime_begin_capture(stream));
    CHECK(!tote_embedding_admit(context(), s.embedding, s.tables, &batch, &rows));
    CHECK(!tote_embedding_backward(context(), s.embedding, s.tables, &of_rows, &gradient, &step));
    if (captures) graph = end_capture(stream);
  }
  for (int64_t first = 2; first <= 4; first += 2) {
    const int64_t next[] = {first, first + 1, first + 2, first + 3};
    OK(tote_copy(context(), ids.data, next, sizeof next));
    CHECK(runtime_replay(graph, stream));
  }
  CHECK(same_bits(look_up(s, ARRAY(TOTE_INT64, 2, 3, 4, 5, 6, 7)),
                  ARRAY(TOTE_FP32, 0, 0, 2, 2, 1, 1)));
}

/* The emulator runs a stream only when it must, so without a wait the lookup would come last. */
CASE(keyed, a_delta_waits_for_the_lookups_that_other_streams_have_queued) {
  tote_context *reader = context_on(runtime_new_stream());
  use_context(context_on(runtime_new_stream()));
  const stored s = new_trainer((tote_embedding_options){TABLES(KEYED(.rows = 4, .width = 3))});
  const stored server = loaded(save(s, scratch_path("base")));
  const tote_view id = {&(int64_t){hashed_id(5)}, 1, TOTE_INT64};
  const tote_batch host = single_id_bags(id), batch = upload_batch(&host);
  OK(tote_embedding_admit(context(), s.embedding, s.tables, &batch, NULL));
  const tote_checkpoint *delta = next_delta(s);
  const tote_buffer output = device_buffer(TOTE_FP32, 3);
  CHECK(!tote_embedding_forward(reader, server.embedding, server.tables, &batch, &output));
  OK(apply_to(server, delta));
  CHECK(!tote_synchronize(reader));
  CHECK(same_bits(download(output), ARRAY(TOTE_FP32, 0, 0, 0)));
  CHECK(same_bits(look_up(server, id), look_up(s, id)));
}

CASE(keyed, a_write_comes_between_the_lookups_of_another_stream) {
  tote_context *reader = context_on(runtime_new_stream());
  use_context(context_on(runtime_new_stream()));
  const stored s = zeroed_tables((tote_embedding_options){TABLES(TABLE(.rows = 1, .width = 3))});
  const tote_batch host = single_id_bags(ARRAY(TOTE_INT64, 0)), batch = upload_batch(&host);
  const tote_view values = upload(ARRAY(TOTE_FP32, 1, 2, 3));
  const tote_buffer before = device_buffer(TOTE_FP32, 3), after = device_buffer(TOTE_FP32, 3);
  OK(tote_synchronize(context()));
  CHECK(!tote_embedding_forward(reader, s.embedding, s.tables, &batch, &before));
  CHECK(!tote_tables_write(context(), s.embedding, s.tables, 0, 0, NULL, &values));
  CHECK(!tote_embedding_forward(reader, s.embedding, s.tables, &batch, &after));
  CHECK(!tote_synchronize(reader));
  CHECK(same_bits(download(before), ARRAY(TOTE_FP32, 0, 0, 0)));
  CHECK(same_bits(download(after), ARRAY(TOTE_FP32, 1, 2, 3)));
}

CASE(keyed, each_call_that_replaces_rows_or_ids_comes_between_the_lookups_of_another_stream) {
  enum { LOAD, RANDOMIZE, SET_IDS, RESTORE_KEYS, COPY, CALLS };
  tote_context *reader = context_on(runtime_new_stream());
  use_context(context_on(runtime_new_stream()));
  const tote_embedding_options options = {TABLES(KEYED(.rows = 2, .width = 3))};
  const int64_t ids[] = {7, 8}, swapped[] = {8, 7};
  const tote_view id = {ids, 1, TOTE_INT64};
  const tote_batch host = single_id_bags(id), batch = upload_batch(&host);
  const stored other = new_trainer(options);
  OK(tote_tables_set_ids(context(), other.embedding, other.tables, 0, swapped, 2));
  const tote_checkpoint *file = open_checkpoint(save(other, scratch_path("other")));
  const void *keys = download(other.tables->remap).data;
  const int64_t key_bytes = table_of(other, 0).key_bytes;
  for (int call = 0; call < CALLS; call++) {
    const stored s = new_trainer(options);
    OK(tote_tables_set_ids(context(), s.embedding, s.tables, 0, ids, 2));
    const tote_view old = look_up(s, id);
    const tote_buffer before = device_buffer(TOTE_FP32, 3), after = device_buffer(TOTE_FP32, 3);
    OK(tote_synchronize(context()));
    CHECK(!tote_embedding_forward(reader, s.embedding, s.tables, &batch, &before));
    if (call == LOAD) CHECK(!tote_checkpoint_load(context(), file, s.embedding, s.tables));
    if (call == RANDOMIZE)
      CHECK(!tote_tables_randomize(context(), s.embedding, s.tables, 0, 1, 2, 3));
    if (call == SET_IDS)
      CHECK(!tote_tables_set_ids(context(), s.embedding, s.tables, 0, swapped, 2));
    if (call == RESTORE_KEYS)
      CHECK(!tote_keys_restore(context(), s.embedding, s.tables, 0, keys, key_bytes, 2));
    if (call == COPY)
      CHECK(!tote_tables_copy(context(), other.embedding, other.tables, s.embedding, s.tables));
    CHECK(!tote_embedding_forward(reader, s.embedding, s.tables, &batch, &after));
    CHECK(!tote_synchronize(reader));
    CHECK_THAT(same_bits(download(before), old), "call %d overtook an earlier lookup", call);
    CHECK_THAT(!same_bits(download(after), old), "a later lookup overtook call %d", call);
    CHECK(same_bits(download(after), look_up(s, id)));
  }
}

CASE(keyed, a_save_has_the_steps_that_other_streams_have_queued) {
  tote_context *trainer = context_on(runtime_new_stream());
  use_context(context_on(runtime_new_stream()));
  const stored s = zeroed_tables((tote_embedding_options){TABLES(TABLE(.rows = 1, .width = 3))});
  const tote_view id = ARRAY(TOTE_INT64, 0), gradient = upload(ARRAY(TOTE_FP32, -1, -2, -3));
  const tote_batch host = single_id_bags(id), batch = upload_batch(&host);
  const tote_step step = {.struct_size = sizeof step, .learning_rate = 1};
  OK(tote_synchronize(context()));
  CHECK(!tote_embedding_backward(trainer, s.embedding, s.tables, &batch, &gradient, &step));
  const stored saved = loaded(save(s, scratch_path("saved")));
  CHECK(same_bits(look_up(saved, id), ARRAY(TOTE_FP32, 1, 2, 3)));
}
