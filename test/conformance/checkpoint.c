/* These tests save, load and map checkpoints on each back end. test/checkpoint has the cases that
 * no back end can affect. */
#include <string.h>

#include "stored.h"

static tote_embedding_options two_tables(tote_optimizer optimizer) {
  tote_table_options *tables = host_array(2, sizeof *tables);
  tables[0] = TABLE(.rows = 9, .width = 21, .type = TOTE_FP16);
  tables[1] = TABLE(.rows = 5, .width = 32, .type = TOTE_BF16);
  return (tote_embedding_options){.struct_size = sizeof(tote_embedding_options),
                                  .tables = tables,
                                  .table_count = 2,
                                  .optimizer = optimizer};
}

static void train(stored s, const tote_step *step, uint64_t seed) {
  reseed(seed);
  const tote_batch host = single_id_bags(ARRAY(TOTE_INT64, 8, 0, 3, 3, 4, 1, 1, 2));
  const inputs in = upload_inputs(&host, random_array(TOTE_FP32, 4 * (21 + 32), -1, 1), step);
  OK(tote_embedding_backward(context(), s.embedding, s.tables, &in.batch, &in.gradient, in.step));
}

CASE(checkpoint, any_tables_come_back_as_they_were) {
  for (int seed = 0; seed < sized(40, 8); seed++) {
    reseed((uint64_t)seed);
    const stored s = random_tables(random_options());
    const char *path = save(s, scratch_path("first"));
    tote_checkpoint *checkpoint = open_checkpoint(path);
    OK(tote_checkpoint_verify(checkpoint));
    tote_embedding_options options = saved_options(checkpoint);
    const stored loaded = load(checkpoint, options), back = on_cpu() ? map(checkpoint) : loaded;
    check_same(s, loaded);
    check_same(s, back);
    tote_tables *tables = NULL;
    const stored fresh = without_tables(options, &tables);
    OK(tote_checkpoint_load_new(context(), checkpoint, fresh.embedding, NULL, tables));
    check_same(s, fresh);
    CHECK(same_bits(read_file(path), read_file(save(back, scratch_path("second")))));
    options.bad_ids = TOTE_BAD_IDS_SKIP;
    options.row_alignment = one_in(2) ? 1 : 64;
    const stored realigned = load(checkpoint, options);
    check_same_rows(s, realigned);

    if (on_cpu()) {
      stored mapped;
      options.row_alignment = 0;
      OK(map_as(checkpoint, &options, &mapped));
      tote_tables copy = *mapped.tables;
      tote_tables_free(context(), &copy); /* which must leave the checkpoint's memory alone */
      CHECK(!copy.updates.data);
      const tote_view ids = ARRAY(TOTE_INT32, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9);
      CHECK(same_bits(look_up(mapped, ids), look_up(realigned, ids)));
    }
    release_all();
  }
}

CASE(checkpoint, tables_larger_than_the_buffer_come_back) {
  const stored s = zeroed_tables((tote_embedding_options){
      TABLES(TABLE(.rows = 700, .width = 3, .type = TOTE_FP16), TABLE(.rows = 2, .width = 300001)),
      .row_alignment = 4096});
  OK(tote_tables_randomize(context(), s.embedding, s.tables, TOTE_ALL_TABLES, 1, -1, 1));
  const tote_checkpoint *checkpoint = open_checkpoint(save(s, scratch_path("large")));
  OK(tote_checkpoint_verify(checkpoint));
  CHECK(same_bits(download(s.tables->weights),
                  download(load(checkpoint, saved_options(checkpoint)).tables->weights)));
}

CASE(checkpoint, a_resumed_run_has_the_bits_of_an_unbroken_one) {
  for (int o = 0; o < COUNT(OPTIMIZERS); o++) {
    note("%s", tote_optimizer_name(OPTIMIZERS[o]));
    const stored unbroken = random_tables(two_tables(OPTIMIZERS[o]));
    tote_step step =
        busy_step(new_model(&(model_shape){{{3, 4, TOTE_FP32}}, .optimizer = OPTIMIZERS[o]}));
    step.seed = UINT64_MAX - 5;
    step.learning_rate = 1.0f / 3;
    train(unbroken, &step, 1);
    const char *path = scratch_path("step 1");
    const tote_save_options options = {.struct_size = sizeof options, .step = &step};
    OK(tote_checkpoint_save(context(), unbroken.embedding, unbroken.tables, path, &options));
    train(unbroken, &step, 2);

    use_context(new_context((tote_context_options){0}));
    tote_checkpoint *checkpoint = open_checkpoint(path);
    tote_step saved = {.struct_size = sizeof saved};
    OK(tote_checkpoint_step(checkpoint, &saved));
    for (int mapped = 0; mapped <= on_cpu(); mapped++) {
      const stored resumed = mapped ? map(checkpoint) : load(checkpoint, saved_options(checkpoint));
      CHECK(!same_bits(rows_of(resumed, 0, TOTE_BYTE), rows_of(unbroken, 0, TOTE_BYTE)));
      train(resumed, &saved, 2);
      check_same(unbroken, resumed);
    }
    OK(tote_checkpoint_verify(checkpoint)); /* the step on mapped tables left the file alone */
    release_all();
  }
}

CASE(checkpoint, the_optimizer_decides_what_is_loaded) {
  const stored adam = random_tables(two_tables(TOTE_ADAM));
  const tote_checkpoint *trained = open_checkpoint(save(adam, scratch_path("adam")));
  const stored served = zeroed_tables(two_tables(TOTE_SGD));
  const tote_tables bare = {.struct_size = sizeof bare, .weights = served.tables->weights};
  OK(tote_checkpoint_load(context(), trained, served.embedding, &bare));
  check_same_rows(adam, served);

  const stored other = random_tables(two_tables(TOTE_LAMB));
  FAILS(tote_checkpoint_load(context(), trained, other.embedding, other.tables),
        TOTE_INVALID_ARGUMENT, "state of adam", "lamb");

  const tote_checkpoint *plain =
      open_checkpoint(save(load(trained, two_tables(TOTE_SGD)), scratch_path("sgd")));
  OK(tote_checkpoint_load(context(), plain, other.embedding, other.tables));
  check_same_rows(adam, other);
  CHECK_EQUAL(element(download(other.tables->updates), 0), 0);
  for (int s = 0; s < 2; s++) {
    const tote_view state = download(other.tables->state[s]);
    CHECK(element(state, 0) == 0 && element(state, state.count - 1) == 0);
  }
}

CASE(checkpoint, other_tables_are_refused_and_left_alone) {
  const tote_table_options same = TABLE(.rows = 2, .width = 4, .type = TOTE_FP8);
  const tote_checkpoint *checkpoint = open_checkpoint(
      save(random_tables((tote_embedding_options){TABLES(same, same)}), scratch_path("fp8")));
  const struct {
    tote_table_options table;
    const char *message;
  } others[] = {
      {TABLE(.rows = 3, .width = 4, .type = TOTE_FP8), "has 3 rows"},
      {TABLE(.rows = 2, .width = 5, .type = TOTE_FP8), "of 5 fp8"},
      {TABLE(.rows = 2, .width = 4), "4 fp32"},
      {TABLE(.rows = 2, .width = 4, .type = TOTE_FP8, .exponent_bits = 4, .exponent_bias = 8),
       "bias 8"},
      {TABLE(.rows = 2, .width = 4, .type = TOTE_FP8, .remap = TOTE_REMAP_HASH, .id_count = 9),
       "hash"}};
  for (int i = 0; i < COUNT(others); i++) {
    const stored s = random_tables((tote_embedding_options){TABLES(same, others[i].table)});
    const tote_view before = download(s.tables->weights);
    FAILS(tote_checkpoint_load(context(), checkpoint, s.embedding, s.tables), TOTE_INVALID_ARGUMENT,
          "/fp8: its table 1 has 2 rows of 4 fp8", others[i].message);
    CHECK(same_bits(before, download(s.tables->weights)));
  }
  const stored fewer = zeroed_tables((tote_embedding_options){TABLES(same)});
  FAILS(tote_checkpoint_load(context(), checkpoint, fewer.embedding, fewer.tables),
        TOTE_INVALID_ARGUMENT, "it has 2 tables");
}

CASE(checkpoint, plain_tensors_load_wherever_they_start) {
  const char *header = "{\"b\":{\"dtype\":\"F32\",\"shape\":[2,1],\"data_offsets\":[0,8]},"
                       "\"bias\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[8,12]},"
                       "\"a\":{\"dtype\":\"BF16\",\"shape\":[1,2],\"data_offsets\":[12,16]}}   ";
  for (size_t cut = 0; cut < 4; cut++) {
    char *text = memcpy(host_array(1, strlen(header) + 1), header, strlen(header) - cut);
    tote_checkpoint *checkpoint =
        open_checkpoint(plain_file(text, ARRAY(TOTE_FP32, 1.5, -2, 9, 7)));
    for (int mapped = 0; mapped <= on_cpu(); mapped++) {
      const stored s = mapped ? map(checkpoint) : load(checkpoint, saved_options(checkpoint));
      CHECK(same_bits(look_up(s, ARRAY(TOTE_INT64, 0)), ARRAY(TOTE_FP32, 0, 7, 1.5)));
      CHECK(same_bits(rows_of(s, 1, TOTE_FP32), ARRAY(TOTE_FP32, 1.5, -2)));
    }
  }
}

CASE(checkpoint, a_save_reports_an_earlier_failed_step_and_still_saves) {
  if (on_cpu()) skip("only a GPU reports a fault after its call");
  const stored s = zeroed_tables((tote_embedding_options){TABLES(TABLE(.rows = 2, .width = 1))});
  const tote_batch host = single_id_bags(ARRAY(TOTE_INT64, 2));
  const tote_step step = {.struct_size = sizeof step};
  const inputs in = upload_inputs(&host, ARRAY(TOTE_FP32, 1), &step);
  const char *path = scratch_path("saved");
  CHECK_EQUAL(
      tote_embedding_backward(context(), s.embedding, s.tables, &in.batch, &in.gradient, in.step),
      TOTE_OK);
  FAILS(tote_checkpoint_save(context(), s.embedding, s.tables, path, NULL), TOTE_INVALID_DATA,
        "an earlier call failed", "batch.ids[0]");
  const tote_checkpoint *saved = open_checkpoint(path);
  check_same(s, load(saved, saved_options(saved)));
}

CASE(checkpoint, the_callers_metadata_is_kept_through_a_conversion) {
  const stored s = random_tables(two_tables(TOTE_SGD));
  tote_metadata entries[] = {{"epoch", "3"}, {"a \"note\"", "caf\xc3\xa9\n"}};
  const tote_save_options options = {
      .struct_size = sizeof options, .metadata = entries, .metadata_count = COUNT(entries)};
  const char *path = scratch_path("noted");
  OK(tote_checkpoint_save(context(), s.embedding, s.tables, path, &options));
  const tote_conversion same[] = {{.struct_size = sizeof *same}, {.struct_size = sizeof *same}};
  const tote_convert_options conversion = {sizeof conversion, same, .table_count = COUNT(same)};
  OK(tote_convert_checkpoint(context(), open_checkpoint(path), &conversion, path));
  tote_checkpoint_info info = {.struct_size = sizeof info};
  OK(tote_checkpoint_describe(open_checkpoint(path), &info));
  CHECK(info.format == 1 && info.metadata_count == COUNT(entries));
  for (int i = 0; i < COUNT(entries); i++) /* They come back in the order of their keys. */
    CHECK(!strcmp(info.metadata[i].key, entries[1 - i].key) &&
          !strcmp(info.metadata[i].value, entries[1 - i].value));

  const char *const bad[][2] = {{"epoch", "twice"}, {"tote", "Tote's own"}, {"\xff", "not UTF-8"}};
  for (int i = 0; i < COUNT(bad); i++) {
    entries[1].key = bad[i][0];
    FAILS(tote_checkpoint_save(context(), s.embedding, s.tables, path, &options),
          TOTE_INVALID_ARGUMENT, "options.metadata", bad[i][1]);
  }
}

CASE(checkpoint, a_file_has_the_earliest_format_that_holds_it) {
  const struct {
    tote_optimizer optimizer;
    float initial_accumulator;
    int format;
  } cases[] = {{TOTE_ADAGRAD, 0, 1}, {TOTE_ADAGRAD, 0.5F, 2}, {TOTE_AMSGRAD, 0, 2}};
  for (int i = 0; i < COUNT(cases); i++) {
    const stored s = random_tables(two_tables(cases[i].optimizer));
    tote_step step = {.struct_size = sizeof step}, read = step;
    OK(tote_step_defaults(s.embedding, &step));
    step.initial_accumulator = cases[i].initial_accumulator;
    const tote_save_options options = {.struct_size = sizeof options, .step = &step};
    OK(tote_checkpoint_save(context(), s.embedding, s.tables, scratch_path("new"), &options));
    const tote_checkpoint *file = open_checkpoint(scratch_path("new"));
    tote_checkpoint_info info = {.struct_size = sizeof info};
    OK(tote_checkpoint_describe(file, &info));
    OK(tote_checkpoint_step(file, &read));
    CHECK(info.format == cases[i].format && read.initial_accumulator == step.initial_accumulator);
    check_same(s, load(file, saved_options(file)));
  }
}

CASE(checkpoint, a_step_with_betas_of_zero_is_read_back) {
  const stored s = random_tables(two_tables(TOTE_ADAM));
  tote_step step = {.struct_size = sizeof step, .learning_rate = 0.5F, .epsilon = 1e-8F};
  const tote_save_options options = {.struct_size = sizeof options, .step = &step};
  OK(tote_checkpoint_save(context(), s.embedding, s.tables, scratch_path("model"), &options));
  step = (tote_step){.struct_size = sizeof step, .beta2 = 1};
  OK(tote_checkpoint_step(open_checkpoint(scratch_path("model")), &step));
  CHECK(step.learning_rate == 0.5F && step.beta2 == 0);
}
