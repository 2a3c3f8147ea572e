/* These tests save deltas and apply them to servers, on each back end. */
#include <string.h>

#include "chain.h"

/* Returns options for an ordinary table and a keyed one that evicts. */
static tote_embedding_options mixed_tables(tote_optimizer optimizer) {
  tote_table_options *tables = host_array(2, sizeof *tables);
  tables[0] = TABLE(.rows = 300, .width = 6);
  tables[1] = KEYED(.rows = 24, .width = 9, .type = TOTE_FP16, .eviction = TOTE_EVICT_LRU,
                    .when_full = TOTE_FULL_SKIP, .seed = 5);
  return (tote_embedding_options){.struct_size = sizeof(tote_embedding_options),
                                  .tables = tables,
                                  .table_count = 2,
                                  .optimizer = optimizer};
}

static tote_delta_table_info changes_of(const tote_checkpoint *delta, int64_t table) {
  tote_delta_table_info info = {.struct_size = sizeof info};
  OK(tote_delta_describe_table(delta, table, &info));
  return info;
}

static void erase_id(stored s, int64_t table, int64_t id) {
  const tote_view ids = upload((tote_view){&id, 1, TOTE_INT64});
  OK(tote_tables_erase(context(), s.embedding, s.tables, table, &ids));
}

static void write_row(stored s, int64_t table, int64_t row, double value) {
  const tote_view values = upload(constant_array(TOTE_FP32, table_of(s, table).width, value));
  OK(tote_tables_write(context(), s.embedding, s.tables, table, row, NULL, &values));
}

/* Checks that a delta has this order, and that applying it fails with `words` and no change. */
static void check_refused(stored s, const tote_checkpoint *delta, tote_delta_order expected,
                          const char *words) {
  tote_delta_order order;
  OK(tote_delta_compare(delta, s.tables, &order));
  CHECK_EQUAL(order, expected);
  const tote_view before = read_file(save(s, scratch_path("before")));
  FAILS(apply_to(s, delta), TOTE_INVALID_ARGUMENT, words);
  CHECK(same_bits(before, read_file(save(s, scratch_path("after")))));
}

static void change_somehow(stored s) {
  switch (random_below(8)) {
  case 0: erase_id(s, 1, hashed_id(random_below(48))); break;
  case 1: OK(tote_tables_expire(context(), s.embedding, s.tables, 1, 3)); break;
  case 2: write_row(s, 0, random_below(300), random_between(-1, 1)); break;
  default: train_step(s, 1 + random_below(12));
  }
}

/* Servers of every kind join at random moments, and the trainer at times restarts from a file that
 * it saved just after a delta. */
CASE(delta, replicas_equal_a_fresh_load_after_any_history) {
  for (int seed = 0; seed < sized(6, 1); seed++) {
    reseed((uint64_t)seed);
    tote_conversion each[2];
    for (int t = 0; t < 2; t++) {
      each[t] = CONVERSION(.type = PICK(TABLE_TYPES));
      if (each[t].type == TOTE_FP8) each[t].exponent_bits = 4, each[t].exponent_bias = 7;
    }
    const tote_convert_options to = {sizeof to, each, .table_count = 2};
    stored trainer = new_trainer(mixed_tables(PICK(OPTIMIZERS))), exact[16], lossy[16];
    const char *full = scratch_path("full"), *small = scratch_path("small");
    int exacts = 0, lossies = 0;
    exact[exacts++] = loaded(save(trainer, full));
    lossy[lossies++] = converted(trainer, each);
    for (int round = 0; round < sized(10, 4); round++) {
      note("seed %d, round %d", seed, round);
      for (int64_t left = random_below(4); left > 0; left--) change_somehow(trainer);
      switch ((round + seed) % 5) {
      case 0: exact[exacts++] = loaded(save(trainer, full)); break;
      case 1: lossy[lossies++] = converted(one_in(2) ? trainer : exact[0], each); break;
      case 2:
        OK(tote_convert_checkpoint(context(), open_checkpoint(save(trainer, full)), &to, small));
        lossy[lossies++] = on_cpu() ? map(open_checkpoint(small)) : loaded(small);
        if (on_cpu()) exact[exacts++] = map(open_checkpoint(full));
        break;
      case 3:
        OK(tote_convert_and_save(context(), trainer.embedding, trainer.tables, &to, small, NULL));
        lossy[lossies++] = loaded(small);
        break;
      default: break; /* No server joins. */
      }
      for (int64_t left = random_below(4); left > 0; left--) change_somehow(trainer);
      const tote_checkpoint *delta = next_delta(trainer);
      CHECK_EQUAL(about(delta).delta_number, round + 1);
      const stored fresh = loaded(save(trainer, full)), fresh_lossy = converted(fresh, each);
      for (int i = 0; i < exacts + lossies; i++) {
        const stored server = i < exacts ? exact[i] : lossy[i - exacts];
        OK(apply_to(server, delta));
        check_serve_alike(server, i < exacts ? fresh : fresh_lossy);
        CHECK(same_bits(download(server.tables->updates), download(fresh.tables->updates)));
      }
      if (one_in(3)) trainer = restarted(full);
    }
    release_all();
  }
}

CASE(delta, holds_only_what_changed_and_the_callers_metadata) {
  const stored s = new_trainer(mixed_tables(TOTE_ADAM));
  save(s, scratch_path("first"));
  train_step(s, 12);
  const stored server = loaded(save(s, scratch_path("second")));
  write_row(s, 0, 299, 0.5);
  write_row(s, 0, 7, 0.25);
  erase_id(s, 1, *(const int64_t *)row_ids(s, 1).data);
  const tote_metadata entry = {"offset", "1234"};
  const tote_save_options options = {sizeof options, .metadata = &entry, .metadata_count = 1};
  FAILS(tote_delta_save(context(), s.embedding, s.tables, scratch_path("none/delta"), &options),
        TOTE_IO_ERROR, "none/delta");
  FAILS(tote_delta_save(context(), s.embedding, s.tables, scratch_path("first"), &options),
        TOTE_IO_ERROR, "whole checkpoint");
  OK(tote_delta_save(context(), s.embedding, s.tables, scratch_path("delta"), &options));

  tote_checkpoint *delta = open_checkpoint(scratch_path("delta"));
  const tote_checkpoint_info info = about(delta);
  CHECK(info.is_delta && info.delta_number == 1 && info.format == 2 && info.updates == 1);
  CHECK(info.metadata_count == 1 && !strcmp(info.metadata->value, "1234"));
  const tote_delta_table_info plain = changes_of(delta, 0), keyed = changes_of(delta, 1);
  CHECK(plain.rows == 300 && plain.changed == 2 && !plain.freed && !plain.is_keyed);
  CHECK(keyed.rows == 24 && keyed.changed == 1 && keyed.freed == 1 && keyed.is_keyed);
  const tote_view bytes = read_file(scratch_path("delta"));
  CHECK_EQUAL(bytes.count - 8 - *(const int64_t *)bytes.data, 2 * (24 + 8) + 18 + 16);
  OK(apply_to(server, delta));
  check_serve_alike(server, s);

  const tote_checkpoint *empty = next_delta(s);
  CHECK(!changes_of(empty, 0).changed && !changes_of(empty, 1).changed);
  OK(apply_to(server, empty));

  stored mapped;
  const tote_convert_options to = {sizeof to, .table_count = 2};
  FAILS(tote_checkpoint_load(context(), delta, s.embedding, s.tables), TOTE_INVALID_ARGUMENT,
        "is a delta");
  FAILS(map_as(delta, NULL, &mapped), TOTE_INVALID_ARGUMENT, "is a delta");
  FAILS(tote_convert_checkpoint(context(), delta, &to, scratch_path("out")), TOTE_INVALID_ARGUMENT,
        "is a delta");
  FAILS(apply_to(server, open_checkpoint(scratch_path("second"))), TOTE_INVALID_ARGUMENT,
        "not a delta");
}

CASE(delta, one_out_of_its_place_changes_nothing_and_says_why) {
  const stored s = new_trainer(mixed_tables(TOTE_SGD)), other = new_trainer(mixed_tables(TOTE_SGD));
  const char *base = save(s, scratch_path("base"));
  const stored server = loaded(base);
  enum { DELTAS = 3 };
  const tote_checkpoint *deltas[DELTAS];
  for (int i = 0; i < DELTAS; i++) train_step(s, 5), deltas[i] = next_delta(s);
  check_refused(server, deltas[1], TOTE_DELTA_EARLY, "out of order: it is delta 2");
  for (int i = 0; i < 2; i++) OK(apply_to(server, deltas[i]));
  for (int i = 0; i < 2; i++) check_refused(server, deltas[i], TOTE_DELTA_OLD, "already applied");

  save(other, scratch_path("other"));
  check_refused(server, next_delta(other), TOTE_DELTA_OTHER_MODEL, "another model");
  check_refused(zeroed_tables(mixed_tables(TOTE_SGD)), deltas[0], TOTE_DELTA_OTHER_MODEL,
                "no chain");

  const stored second = restarted(base);
  for (int i = 0; i <= DELTAS; i++) {
    train_step(second, 5);
    check_refused(server, next_delta(second), TOTE_DELTA_DIVERGED, "diverged");
  }
  OK(apply_to(server, deltas[2]));
  check_serve_alike(server, s);

  /* A restart from the latest state is no divergence, and what came before it is merely old. */
  const stored third = restarted(save(s, scratch_path("latest")));
  const tote_checkpoint *fourth = next_delta(third), *fifth = next_delta(third);
  check_refused(server, fifth, TOTE_DELTA_EARLY, "out of order");
  OK(apply_to(server, fourth));
  check_refused(server, deltas[0], TOTE_DELTA_OLD, "already applied");
  train_step(server, 1);
  check_refused(server, fifth, TOTE_DELTA_NEXT, "do not train a server");
}

/* A file that is saved between two deltas has changes that another history lacks, and the reverse.
 */
CASE(delta, a_save_between_deltas_fits_only_its_own_histories) {
  const stored s = new_trainer(mixed_tables(TOTE_SGD));
  const stored running = loaded(save(s, scratch_path("base")));
  OK(apply_to(running, next_delta(s)));
  const char *clean = save(s, scratch_path("clean"));
  train_step(s, 5);
  const char *between = save(s, scratch_path("between"));
  const stored from_clean = restarted(clean), from_between = restarted(between);
  train_step(from_between, 5);
  const tote_checkpoint *resumed = next_delta(from_between);
  const stored joined = loaded(between);
  check_refused(joined, next_delta(from_clean), TOTE_DELTA_DIVERGED, "diverged");
  check_refused(running, resumed, TOTE_DELTA_DIVERGED, "diverged");
  OK(apply_to(joined, resumed));
  check_serve_alike(joined, from_between);
}

CASE(delta, needs_a_checkpoint_that_changes_were_tracked_from) {
  const stored plain =
      random_tables((tote_embedding_options){TABLES(TABLE(.rows = 9, .width = 4))});
  const char *path = scratch_path("delta"), *full = scratch_path("full");
  FAILS(tote_delta_save(context(), plain.embedding, plain.tables, path, NULL),
        TOTE_INVALID_ARGUMENT, "tables.changes");
  CHECK_EQUAL(about(open_checkpoint(save(plain, full))).format, 1);
  const stored s = tracked(plain);
  FAILS(tote_delta_save(context(), s.embedding, s.tables, path, NULL), TOTE_INVALID_ARGUMENT,
        "in full first");

  /* These tables were changed before tracking began, so they are not what the chain has. */
  const stored server = loaded(save(s, full)), edited = loaded(full);
  write_row(edited, 0, 3, 1);
  const stored late = tracked(edited), reloaded = restarted(save(edited, scratch_path("edited")));
  for (const stored *t = &late; t; t = t == &late ? &reloaded : NULL) {
    FAILS(tote_delta_save(context(), t->embedding, t->tables, path, NULL), TOTE_INVALID_ARGUMENT,
          "in full first");
    save(*t, scratch_path("new start"));
    check_refused(server, next_delta(*t), TOTE_DELTA_OTHER_MODEL, "another model");
  }
  train_step(server, 1);
  CHECK(!about(open_checkpoint(save(server, full))).model);
}

CASE(delta, tracking_leaves_a_save_repeatable_and_of_version_1) {
  const tote_metadata entries[] = {{"z", "last"}, {"a", "first"}};
  const tote_save_options options = {sizeof options, .metadata = entries, .metadata_count = 2};
  tote_view files[2];
  for (int run = 0; run < 2; run++) {
    reseed(0);
    stored s = new_trainer((tote_embedding_options){TABLES(TABLE(.rows = 9, .width = 4))});
    if (run) s = restarted(save(s, scratch_path("earlier")));
    train_step(s, 3);
    OK(tote_checkpoint_save(context(), s.embedding, s.tables, scratch_path("model"), &options));
    files[run] = read_file(scratch_path("model"));
    const tote_checkpoint_info info = about(open_checkpoint(scratch_path("model")));
    CHECK(info.format == 1 && info.has_checksum && info.model && info.metadata_count == 2);
  }
  CHECK(same_bits(files[0], files[1]));
}

CASE(delta, a_tracked_server_can_take_over_unless_it_was_changed) {
  const stored s = new_trainer(mixed_tables(TOTE_SGD));
  const char *base = save(s, scratch_path("base"));
  const stored standby = restarted(base), edited = restarted(base), server = loaded(base);
  train_step(s, 5);
  const tote_checkpoint *first = next_delta(s);
  write_row(edited, 0, 0, 1);
  FAILS(apply_to(edited, first), TOTE_INVALID_ARGUMENT, "diverged", "rows were changed");
  train_step(s, 5);
  const tote_checkpoint *deltas[] = {first, next_delta(s)};
  for (int i = 0; i < 2; i++) {
    OK(apply_to(standby, deltas[i]));
    OK(apply_to(server, deltas[i]));
  }
  train_step(standby, 5);
  OK(apply_to(server, next_delta(standby)));
  check_serve_alike(server, standby);
}

CASE(delta, new_tables_go_on_with_the_chain_only_if_their_changes_are_tracked) {
  const stored s = new_trainer(mixed_tables(TOTE_SGD));
  train_step(s, 5);
  const char *base = save(s, scratch_path("base"));
  const tote_checkpoint *file = open_checkpoint(base);
  const stored server = loaded(base);
  tote_tables *tables = NULL;
  const stored resumed = without_tables(saved_options(file), &tables);
  OK(tote_checkpoint_load_new(context(), file, resumed.embedding, &tracked(s).tables->changes,
                              tables));
  train_step(resumed, 5);
  OK(apply_to(server, next_delta(resumed)));
  check_serve_alike(server, resumed);

  const stored untracked = without_tables(saved_options(file), &tables);
  OK(tote_checkpoint_load_new(context(), file, untracked.embedding, NULL, tables));
  FAILS(tote_delta_save(context(), untracked.embedding, tracked(untracked).tables,
                        scratch_path("delta"), NULL),
        TOTE_INVALID_ARGUMENT, "no checkpoint for a delta to build on");
}

CASE(delta, a_copy_made_by_the_caller_can_follow) {
  const stored s = new_trainer(mixed_tables(TOTE_SGD)),
               copy = zeroed_tables(mixed_tables(TOTE_SGD));
  train_step(s, 5);
  OK(tote_tables_copy(context(), s.embedding, s.tables, copy.embedding, copy.tables));
  OK(tote_tables_copy_revision(context(), s.embedding, s.tables, copy.tables));
  train_step(s, 5);
  OK(apply_to(copy, next_delta(s)));
  check_serve_alike(copy, s);
}

/* The tables are large enough for the delta to be staged in several chunks. */
CASE(delta, a_pruned_server_takes_the_rows_that_it_has) {
  const tote_table_options table = TABLE(.rows = 40, .width = 9000);
  const stored s = new_trainer((tote_embedding_options){TABLES(table, table)});
  const tote_conversion pruned[] = {
      CONVERSION(.type = TOTE_INT8, .remap = TOTE_REMAP_ARRAY, .rows = 17),
      CONVERSION(.type = TOTE_INT4, .remap = TOTE_REMAP_HASH, .rows = 3)};
  const stored server = converted(s, pruned);
  train_step(s, 90);
  const tote_checkpoint *delta = next_delta(s);
  CHECK(changes_of(delta, 0).changed * 4 * table.width > 1 << 20);
  OK(apply_to(server, delta));
  const stored whole = converted(
      s, (tote_conversion[]){CONVERSION(.type = TOTE_INT8), CONVERSION(.type = TOTE_INT4)});
  for (int64_t t = 0; t < 2; t++) {
    const int64_t *ids = row_ids(server, t).data, bytes = table_of(whole, t).row_bytes;
    const char *rows = rows_of(server, t, TOTE_BYTE).data, *all = rows_of(whole, t, TOTE_BYTE).data;
    for (int64_t r = 0; r < pruned[t].rows; r++)
      CHECK(!memcmp(rows + r * bytes, all + ids[r] * bytes, (size_t)bytes));
  }
}

CASE(delta, a_row_that_cannot_be_quantized_changes_nothing) {
  const stored s = new_trainer(mixed_tables(TOTE_SGD));
  const stored server = converted(
      s, (tote_conversion[]){CONVERSION(.type = TOTE_INT8), CONVERSION(.type = TOTE_FP8)});
  const tote_view before = read_file(save(server, scratch_path("before")));
  train_step(s, 5);
  write_row(s, 1, 2, 1000);
  FAILS(apply_to(server, next_delta(s)), TOTE_INVALID_DATA, "changed rows of \"table1\"");
  CHECK(same_bits(before, read_file(save(server, scratch_path("after")))));
}

CASE(delta, a_row_that_goes_to_another_id_loses_its_state) {
  const stored s = new_trainer(mixed_tables(TOTE_PARTIAL_ROWWISE_ADAM));
  train_step(s, 12);
  const stored server = loaded(save(s, scratch_path("base")));
  const tote_view before[] = {state_of(server, 1, 0), state_of(server, 1, 1)};
  erase_id(s, 1, ((const int64_t *)row_ids(s, 1).data)[1]);
  write_row(s, 1, 0, 1);
  OK(apply_to(server, next_delta(s)));
  for (int i = 0; i < 2; i++) {
    const tote_view after = state_of(server, 1, i);
    const int64_t width = after.count / 24;
    CHECK(element(before[i], 0) != 0 && element(before[i], width) != 0);
    for (int64_t k = 0; k < after.count; k++)
      CHECK_EQUAL(element(after, k), k / width == 1 ? 0 : element(before[i], k));
  }
}

CASE(delta, a_trainer_that_grew_needs_servers_that_grew) {
  const stored s = new_trainer(mixed_tables(TOTE_SGD));
  train_step(s, 9);
  const tote_checkpoint *base = open_checkpoint(save(s, scratch_path("base")));
  const tote_embedding_options larger = mixed_tables(TOTE_SGD);
  for (int t = 0; t < 2; t++) ((tote_table_options *)larger.tables)[t].rows += 10;
  const stored trainer = new_trainer(larger), server = zeroed_tables(larger);
  OK(tote_checkpoint_load_and_grow(context(), base, trainer.embedding, trainer.tables));
  OK(tote_checkpoint_load_and_grow(context(), base, server.embedding, server.tables));
  const tote_checkpoint *delta = next_delta(trainer);
  check_refused(load(base, saved_options(base)), delta, TOTE_DELTA_NEXT, "grown to 310 rows");
  OK(apply_to(server, delta));
  CHECK(same_bits(rows_of(server, 0, TOTE_BYTE), rows_of(trainer, 0, TOTE_BYTE)));
}

CASE(delta, offloaded_tables_save_and_take_deltas) {
  const tote_placement placements[] = {TOTE_PLACE_MANAGED, TOTE_PLACE_CACHED, TOTE_PLACE_FILE};
  for (int p = 0; p < COUNT(placements) - !on_cpu(); p++) {
    for (int serves = 0; serves < 2; serves++) {
      note("placement %d, serves %d", placements[p], serves);
      const tote_embedding_options placed = mixed_tables(TOTE_ADAGRAD),
                                   plain = mixed_tables(TOTE_ADAGRAD);
      for (int t = 0; t < (placements[p] == TOTE_PLACE_CACHED ? 1 : 2); t++)
        ((tote_table_options *)placed.tables)[t].placement = placements[p];
      const stored s = new_trainer(serves ? plain : placed);
      const stored server =
          load(open_checkpoint(save(s, scratch_path("base"))), serves ? placed : plain);
      const tote_batch host = single_id_bags(ARRAY(TOTE_INT64, 3, -1)), batch = upload_batch(&host);
      write_row(s, 0, 3, 0.5);
      OK(tote_embedding_prefetch(context(), server.embedding, server.tables, &batch));
      train_step(s, 12);
      OK(apply_to(server, next_delta(s)));
      CHECK(same_bits(look_up(server, ARRAY(TOTE_INT64, 3)), look_up(s, ARRAY(TOTE_INT64, 3))));
      check_serve_alike(server, s);
      release_all();
    }
  }
}

CASE(delta, checksums_find_every_byte_that_was_changed_directly) {
  const stored s = new_trainer(mixed_tables(TOTE_SGD));
  const tote_buffer checksums = upload_writable(constant_array(TOTE_INT64, 300 + 24, 0));
  OK(tote_tables_find_changes(context(), s.embedding, s.tables, &checksums));
  save(s, scratch_path("base"));
  for (int64_t t = 0; t < 2; t++) {
    /* Row i has its byte i changed. The second table's rows end within a word. */
    const tote_table_info at = table_of(s, t);
    char *rows = (char *)s.tables->weights.data + at.weight_offset, byte = 0;
    for (int64_t i = 0; i < at.row_bytes; i++) {
      OK(tote_copy(context(), &byte, rows + i * at.row_stride + i, 1));
      byte ^= 1;
      OK(tote_copy(context(), rows + i * at.row_stride + i, &byte, 1));
    }
  }
  for (int is_first = 1; is_first >= 0; is_first--) {
    OK(tote_tables_find_changes(context(), s.embedding, s.tables, &checksums));
    const tote_checkpoint *delta = next_delta(s);
    for (int64_t t = 0; t < 2; t++)
      CHECK_EQUAL(changes_of(delta, t).changed, is_first * table_of(s, t).row_bytes);
  }
  const tote_buffer too_few = {checksums.data, 300, TOTE_INT64};
  FAILS(tote_tables_find_changes(context(), s.embedding, s.tables, &too_few), TOTE_INVALID_ARGUMENT,
        "checksums", "324");
}
