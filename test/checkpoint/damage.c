/* These tests check that every call that reads all of a file verifies its checksum. */
#include <stdio.h>
#include <unistd.h>

#include "stored.h"

#define MISMATCH "/model: it does not match its checksum"

static const tote_conversion TO_FP16 = {.struct_size = sizeof TO_FP16, .type = TOTE_FP16};

static void flip_bit(const char *path, int64_t at) {
  FILE *file = fopen(path, "r+b");
  CHECK(file && !fseek(file, at, at < 0 ? SEEK_END : SEEK_SET));
  const int byte = fgetc(file);
  CHECK(!fseek(file, -1, SEEK_CUR) && fputc(byte ^ 1, file) != EOF && !fclose(file));
}

static tote_embedding_options one_table(void) {
  static const tote_table_options table = {.struct_size = sizeof table, .rows = 9, .width = 4};
  return (tote_embedding_options){
      .struct_size = sizeof(tote_embedding_options), .tables = &table, .table_count = 1};
}

static const char *damaged_file(void) {
  const char *path = save(random_tables(one_table()), scratch_path("model"));
  flip_bit(path, -4);
  return path;
}

CASE(damage, a_load_fails_with_the_tables_unchanged) {
  const tote_checkpoint *file = open_checkpoint(damaged_file());
  const stored s = random_tables(one_table());
  const tote_view before = read_file(save(s, scratch_path("before")));
  FAILS(tote_checkpoint_load(context(), file, s.embedding, s.tables), TOTE_BAD_FILE, MISMATCH);
  CHECK(same_bits(before, read_file(save(s, scratch_path("after")))));
}

CASE(damage, a_load_into_new_tables_leaves_nothing_to_free) {
  const tote_checkpoint *file = open_checkpoint(damaged_file());
  tote_tables *tables = NULL;
  const stored s = without_tables(one_table(), &tables);
  FAILS(tote_checkpoint_load_new(context(), file, s.embedding, NULL, tables), TOTE_BAD_FILE,
        MISMATCH);
  CHECK(!tables->weights.data && !tables->updates.data && !tables->revision.data);
}

CASE(damage, a_mapping_serves_but_nothing_gets_a_fresh_checksum) {
  tote_checkpoint *file = open_checkpoint(damaged_file());
  const stored s = map(file);
  look_up(s, ARRAY(TOTE_INT64, 0));
  const char *out = scratch_path("out");
  const tote_convert_options options = {sizeof options, &TO_FP16, .table_count = 1};
  tote_embedding *converted = NULL;
  FAILS(tote_checkpoint_save(context(), s.embedding, s.tables, out, NULL), TOTE_BAD_FILE, MISMATCH);
  FAILS(tote_convert_and_save(context(), s.embedding, s.tables, &options, out, NULL), TOTE_BAD_FILE,
        MISMATCH);
  FAILS(tote_convert(context(), s.embedding, s.tables, &options, &converted,
                     &(tote_tables){.struct_size = sizeof(tote_tables)}),
        TOTE_BAD_FILE, MISMATCH);
  FAILS(tote_convert_checkpoint(context(), file, &options, out), TOTE_BAD_FILE, MISMATCH);
  CHECK_EQUAL(scratch_file_count(), 1);
}

/* Damage may hide that a file is as Tote wrote it, but then it must have changed no value. */
CASE(damage, no_changed_byte_loads) {
  const stored s = random_tables(one_table());
  tote_tables fresh = {.struct_size = sizeof fresh};
  const char *path = save(s, scratch_path("model"));
  for (int64_t at = 0, bytes = read_file(path).count; at < bytes; at++) {
    note("byte %lld", (long long)at);
    flip_bit(path, at);
    tote_checkpoint *file = NULL;
    tote_status status = tote_checkpoint_open(path, &file);
    if (status == TOTE_OK) status = tote_checkpoint_load(context(), file, s.embedding, s.tables);
    CHECK(status != TOTE_OK);
    if (file)
      CHECK(tote_checkpoint_load_new(context(), file, s.embedding, NULL, &fresh) != TOTE_OK);
    tote_checkpoint_close(file);
    flip_bit(path, at);
  }
}

static void run_backwards(void *user, int32_t workers, void (*work)(void *, int32_t), void *job) {
  ++*(int *)user;
  while (workers--) work(job, workers);
}

/* The first table has several blocks of 512 KiB, which threads must hash in order. */
CASE(damage, any_threads_find_the_same_sum) {
  const tote_embedding_options options = {TABLES(TABLE(.rows = 9001, .width = 77),
                                                 TABLE(.rows = 0, .width = 1),
                                                 TABLE(.rows = 3, .width = 1))};
  const stored s = random_tables(options);
  const char *path = save(s, scratch_path("model"));
  const tote_checkpoint *file = open_checkpoint(path);
  int runs = 0;
  const tote_context_options teams[] = {
      {.threads = 1}, {.threads = 5}, {.threads = 3, .run_parallel = run_backwards, .user = &runs}};
  for (int i = 0; i < COUNT(teams); i++) {
    tote_context *team = new_context(teams[i]);
    OK(tote_checkpoint_load(team, file, s.embedding, s.tables));
    tote_tables *tables = NULL, refused = {.struct_size = sizeof refused};
    const stored fresh = without_tables(options, &tables);
    OK(tote_checkpoint_load_new(team, file, fresh.embedding, NULL, tables));
    check_same(s, fresh);
    flip_bit(path, 2000000);
    FAILS(tote_checkpoint_load_new(team, file, s.embedding, NULL, &refused), TOTE_BAD_FILE,
          MISMATCH);
    runs = 0;
    FAILS(tote_checkpoint_load(team, file, s.embedding, s.tables), TOTE_BAD_FILE, MISMATCH);
    flip_bit(path, 2000000);
  }
  CHECK_EQUAL(runs, 1);
  CHECK(!truncate(path, 1500000));
  FAILS(tote_checkpoint_load(new_context(teams[1]), file, s.embedding, s.tables), TOTE_BAD_FILE,
        "truncated while open");
}
