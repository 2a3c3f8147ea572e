/* These tests check table files, which hold tables while they are trained. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "chain.h"

#define IN_FILE(...) TABLE(.placement = TOTE_PLACE_FILE, __VA_ARGS__)

/* These take the place of libc's for libtote. */
static bool full_disk, broken_disk;
static struct { const char *start, *end; } requests[64];
static atomic_int request_count;

int posix_fallocate(int fd, off_t offset, off_t len) {
  int (*real)(int, off_t, off_t) = NULL;
  *(void **)&real = dlsym(RTLD_NEXT, "posix_fallocate");
  return full_disk ? ENOSPC : real(fd, offset, len);
}

int msync(void *addr, size_t len, int flags) {
  errno = EIO;
  return broken_disk ? -1 : (int)syscall(SYS_msync, addr, len, flags);
}

int madvise(void *addr, size_t len, int advice) {
  const int index = advice == MADV_WILLNEED ? request_count++ : -1;
  if (index >= 0 && index < COUNT(requests))
    requests[index].start = addr, requests[index].end = (char *)addr + len;
  return (int)syscall(SYS_madvise, addr, len, advice);
}

static stored unopened(tote_embedding_options options) {
  tote_embedding *embedding = NULL;
  tote_tables *tables = host_array(1, sizeof *tables);
  tables->struct_size = sizeof *tables;
  OK(tote_embedding_create(context(), &options, &embedding));
  return adopt(embedding, tables);
}

static tote_status open_as(stored s, const char *path, tote_file_mode mode) {
  return tote_tables_open(context(), s.embedding, path, mode, (tote_tables *)s.tables);
}

static void close_tables(stored s) { tote_tables_free(context(), (tote_tables *)s.tables); }

static tote_embedding_options small(void) {
  static const tote_table_options tables[] = {
      {.struct_size = sizeof *tables, .rows = 3, .width = 2},
      {.struct_size = sizeof *tables, .rows = 5, .width = 3, .placement = TOTE_PLACE_FILE}};
  return (tote_embedding_options){.struct_size = sizeof(tote_embedding_options),
                                  .tables = tables,
                                  .table_count = 2,
                                  .optimizer = TOTE_ROWWISE_ADAGRAD};
}

/* Takes row 4 of small()'s second table one step up, by the learning rate. */
static tote_status try_to_train(stored s) {
  const tote_batch batch = single_id_bags(ARRAY(TOTE_INT32, -1, 4));
  const tote_view gradient = constant_array(TOTE_FP32, 5, -2);
  const tote_step step = {.struct_size = sizeof step, .learning_rate = 1, .epsilon = 1e-20f};
  return tote_embedding_backward(context(), s.embedding, s.tables, &batch, &gradient, &step);
}

static void train(stored s) { OK(try_to_train(s)); }

static double last_weight(stored s) { return element(rows_of(s, 1, TOTE_FP32), 14); }

CASE(table_file, a_file_changes_no_result) {
  for (int seed = 0; seed < 20; seed++) {
    reseed(seed);
    check_random_calls(placed_options(TOTE_PLACE_FILE), context(), 30);
    release_all();
  }
}

CASE(table_file, rows_state_remaps_and_updates_come_back) {
  for (int seed = 0; seed < 20; seed++) {
    reseed(seed);
    const tote_embedding_options options = placed_options(TOTE_PLACE_FILE);
    const stored s = check_random_calls(options, context(), 10);
    const tote_checkpoint *saved = open_checkpoint(save(s, scratch_path("saved")));
    OK(tote_tables_flush(context(), s.embedding, s.tables));
    close_tables(s);
    OK(open_as(s, scratch_path("tables"), seed % 2 ? TOTE_FILE_UPDATE : TOTE_FILE_READ));
    check_same(s, load(saved, saved_options(saved)));
    release_all();
  }
}

/* The bytes of small()'s file after train(). Every later release must open those of each version.
 */
static tote_view trained_file(int version) {
  const tote_buffer file = host_buffer(TOTE_BYTE, (version == 1 ? 3 : 5) * INT64_C(4096));
  const uint64_t layout =
      version == 1 ? UINT64_C(0x7569e9a0877c0ee6) : UINT64_C(0x60411125da3db700);
  const uint64_t header[] = {0, (uint64_t)version, (uint64_t)file.count, layout, 1};
  memcpy(file.data, header, sizeof header);
  memcpy(file.data, "TOTEROWS", 8);
  for (int i = 12; i < 15; i++) ((float *)file.data)[1024 + i] = 1;
  ((float *)file.data)[2048 + 4] = 4;
  return tote_view_of(file);
}

CASE(table_file, version_2_is_as_documented) {
  const stored s = zeroed_tables(small());
  train(s);
  close_tables(s);
  CHECK(same_bits(read_file(scratch_path("tables")), trained_file(2)));
}

CASE(table_file, version_1_gains_the_tables_that_it_lacks_only_when_asked) {
  const char *path = scratch_path("old");
  const stored s = unopened(small());
  write_file(path, trained_file(1));
  FAILS(open_as(s, path, TOTE_FILE_UPDATE), TOTE_BAD_FILE, "lacks the tables", "RECOVER");
  CHECK(same_bits(read_file(path), trained_file(1)));
  OK(open_as(s, path, TOTE_FILE_RECOVER));
  CHECK_EQUAL(last_weight(s), 1);
  close_tables(s);
  CHECK(same_bits(read_file(path), trained_file(2)));
}

CASE(table_file, tables_that_are_all_in_the_file_still_have_version_1) {
  const stored s = zeroed_tables((tote_embedding_options){TABLES(IN_FILE(.rows = 1, .width = 1))});
  close_tables(s);
  CHECK_EQUAL(element(read_file(scratch_path("tables")), 8), 1);
}

/* The tables of version-1.tables. Never make that file again: it stands for those users have. */
static tote_embedding_options stored_options(void) {
#define AN(...)                                                                                    \
  { .struct_size = sizeof(tote_table_options), .rows = 2, .width = 4, __VA_ARGS__ }
  static const tote_table_options tables[] = {
      AN(.type = TOTE_BF16, .placement = TOTE_PLACE_FILE), AN(.type = TOTE_FP32),
      AN(.type = TOTE_FP8, .exponent_bits = 5, .exponent_bias = 9, .placement = TOTE_PLACE_FILE),
      AN(.type = TOTE_INT8, .remap = TOTE_REMAP_ARRAY, .id_count = 5, .placement = TOTE_PLACE_FILE),
      AN(.type = TOTE_INT4, .remap = TOTE_REMAP_HASH, .id_count = 5, .placement = TOTE_PLACE_FILE)};
  return (tote_embedding_options){.struct_size = sizeof(tote_embedding_options),
                                  .tables = tables,
                                  .table_count = COUNT(tables),
                                  .bad_ids = TOTE_BAD_IDS_SKIP,
                                  .row_alignment = 16};
}

CASE(table_file, the_stored_version_1_file_still_opens) {
  const stored s = unopened(stored_options());
  OK(open_as(s, STORED "version-1.tables", TOTE_FILE_READ));
  CHECK_EQUAL(element(tote_view_of(s.tables->updates), 0), 7);
  /* Table 1 is not in the file. The last two gave their rows the ids 4 and 1. */
  const double rows[][4] = {{0, 1, 2, 3}, {3, -1, -1, -3}, {0}};
  const tote_view output = look_up(s, ARRAY(TOTE_INT64, 0, 1, 4));
  for (int at = 0; at < 3 * 5 * 4; at++) {
    const int sample = at / 20, table = at / 4 % 5;
    const int row = table == 1 ? 2 : table < 3 ? sample : 2 - sample;
    CHECK_NEAR(element(output, at), rows[row][at % 4], table < 3 ? 0 : 0.02);
  }
}

CASE(table_file, readers_share_it_and_a_writer_has_it_alone) {
  const char *path = scratch_path("tables");
  const stored first = zeroed_tables(small()), second = unopened(small());
  FAILS(open_as(second, path, TOTE_FILE_CREATE), TOTE_IO_ERROR, path, "exists already");
  FAILS(open_as(second, path, TOTE_FILE_READ), TOTE_IO_ERROR, "in use");
  close_tables(first);
  OK(open_as(first, path, TOTE_FILE_READ));
  FAILS(open_as(second, path, TOTE_FILE_UPDATE), TOTE_IO_ERROR, "in use");
  OK(open_as(second, path, TOTE_FILE_READ));
}

CASE(table_file, a_step_on_a_file_that_is_only_read_is_refused) {
  const stored s = zeroed_tables(small());
  close_tables(s);
  OK(open_as(s, scratch_path("tables"), TOTE_FILE_READ));
  FAILS(try_to_train(s), TOTE_INVALID_ARGUMENT, "opened for reading");
  CHECK_EQUAL(last_weight(s), 0);
}

/* Creates a file in a child, which does some work on it and is then killed. */
static void kill_after(stored s, const char *path, void (*work)(stored)) {
  const pid_t child = fork();
  if (child == 0) {
    if (open_as(s, path, TOTE_FILE_CREATE) == TOTE_OK) work(s);
    raise(SIGKILL);
  }
  CHECK_EQUAL(waitpid(child, NULL, 0), child);
}

CASE(table_file, finished_steps_survive_a_kill) {
  const char *path = scratch_path("tables");
  const stored s = unopened(small());
  kill_after(s, path, train);
  OK(open_as(s, path, TOTE_FILE_UPDATE));
  CHECK(last_weight(s) == 1 && element(tote_view_of(s.tables->updates), 0) == 1);
}

static void fill_one_table(stored s) {
  OK(tote_tables_randomize(context(), s.embedding, s.tables, 0, 0, -1, 1));
}

CASE(table_file, one_that_was_killed_while_it_was_filled_counts_as_none) {
  const char *path = scratch_path("tables");
  const stored s = unopened(small());
  kill_after(s, path, fill_one_table);
  FAILS(open_as(s, path, TOTE_FILE_READ), TOTE_BAD_FILE, "stopped while filling");
  FAILS(open_as(s, path, TOTE_FILE_UPDATE), TOTE_BAD_FILE, "stopped while filling");
  OK(open_as(s, path, TOTE_FILE_CREATE));
  CHECK_EQUAL(element(rows_of(s, 0, TOTE_FP32), 0), 0);
}

static void fill_one_table_and_exit(stored s) {
  fill_one_table(s);
  exit(1); /* NOLINT(concurrency-mt-unsafe) */
}

CASE(table_file, an_exit_while_it_is_filled_does_not_make_it_whole) {
  const stored s = unopened(small());
  (void)fflush(NULL);
  kill_after(s, scratch_path("tables"), fill_one_table_and_exit);
  FAILS(open_as(s, scratch_path("tables"), TOTE_FILE_READ), TOTE_BAD_FILE, "stopped while filling");
}

CASE(table_file, tables_that_swap_their_placements_are_refused) {
  const tote_table_options plain = TABLE(.rows = 2, .width = 2),
                           placed = IN_FILE(.rows = 2, .width = 2);
  close_tables(zeroed_tables((tote_embedding_options){TABLES(plain, placed)}));
  FAILS(open_as(unopened((tote_embedding_options){TABLES(placed, plain)}), scratch_path("tables"),
                TOTE_FILE_READ),
        TOTE_INVALID_ARGUMENT, "made for other tables");
}

static void die(int signal_number) {
  (void)signal_number;
  raise(SIGKILL);
}

/* The second step dies as it reaches the rows. */
static void die_in_a_step(stored s) {
  train(s);
  (void)signal(SIGSEGV, die);
  if (!mprotect(s.tables->far_weights.data, 4096, PROT_NONE)) train(s);
}

CASE(table_file, half_a_step_is_reported_and_opens_only_when_asked) {
  const char *path = scratch_path("tables");
  const stored s = unopened(small());
  kill_after(s, path, die_in_a_step);
  FAILS(open_as(s, path, TOTE_FILE_UPDATE), TOTE_BAD_FILE, "middle of changing", "RECOVER");
  FAILS(open_as(s, path, TOTE_FILE_READ), TOTE_BAD_FILE, "middle of changing");
  OK(open_as(s, path, TOTE_FILE_RECOVER));
  CHECK_EQUAL(last_weight(s), 1);
  close_tables(s);
  OK(open_as(s, path, TOTE_FILE_UPDATE));
}

CASE(table_file, changes_that_were_not_flushed_are_reported_after_a_restart) {
  const char *path = scratch_path("tables"), *copy = scratch_path("copy");
  const stored s = zeroed_tables(small()), later = unopened(small());
  OK(tote_tables_flush(context(), s.embedding, s.tables));
  train(s);
  const tote_view bytes = read_file(path);
  CHECK((int)element(bytes, 48) % 2);
  write_file(copy, with_element(bytes, 48, element(bytes, 48) - 1)); /* another boot's */
  FAILS(open_as(later, copy, TOTE_FILE_UPDATE), TOTE_BAD_FILE, "not flushed");
  OK(tote_tables_flush(context(), s.embedding, s.tables));
  CHECK(same_bits(read_file(path), trained_file(2)));
}

CASE(table_file, closing_unlocks_it_while_its_memory_and_a_child_live) {
  const char *path = scratch_path("tables");
  const stored s = zeroed_tables(small()), later = unopened(small());
  train(s);
  const pid_t child = fork();
  if (child == 0) pause();
  const tote_status closed = tote_tables_close(context(), s.embedding, s.tables);
  const tote_status opened = open_as(later, path, TOTE_FILE_UPDATE);
  CHECK(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
  OK(closed);
  OK(opened);
  ((float *)s.tables->far_weights.data)[14] = 5;
  CHECK_EQUAL(last_weight(later), 1);
  FAILS(try_to_train(s), TOTE_INVALID_ARGUMENT, "has been closed");
}

static int64_t reserved_bytes(const char *path) {
  struct stat facts;
  CHECK(!stat(path, &facts));
  return facts.st_blocks * 512;
}

CASE(table_file, space_is_reserved_at_once) {
  const char *path = scratch_path("tables"), *copy = scratch_path("with holes");
  const stored s =
      zeroed_tables((tote_embedding_options){TABLES(IN_FILE(.rows = 1 << 16, .width = 16))});
  const int64_t bytes = s.tables->file.count;
  if (reserved_bytes(path) < bytes) {
    const int probe = open(scratch_path("probe"), O_CREAT | O_WRONLY, 0600);
    const bool can =
        !fallocate(probe, 0, 0, bytes) && reserved_bytes(scratch_path("probe")) >= bytes;
    close(probe);
    CHECK(!can);
    skip("this file system shows no reserved space");
  }
  OK(tote_tables_flush(context(), s.embedding, s.tables));
  write_file(copy, (tote_view){s.tables->file.data, 4096, TOTE_BYTE});
  CHECK(!truncate(copy, bytes));
  close_tables(s);
  OK(open_as(s, copy, TOTE_FILE_UPDATE));
  CHECK(reserved_bytes(copy) >= bytes);
}

CASE(table_file, no_room_is_an_error_that_leaves_no_file) {
  const char *path = scratch_path("tables");
  const stored s = unopened(small());
  struct rlimit before;
  CHECK(!getrlimit(RLIMIT_FSIZE, &before));
  CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){5000, before.rlim_max}));
  const tote_status status = open_as(s, path, TOTE_FILE_CREATE);
  CHECK(!setrlimit(RLIMIT_FSIZE, &before));
  FAILS(status, TOTE_IO_ERROR, "ulimit -f");
  full_disk = true;
  const tote_status full = open_as(s, path, TOTE_FILE_CREATE);
  full_disk = false;
  FAILS(full, TOTE_IO_ERROR, "reserve 20480 bytes", "free some space");
  CHECK_EQUAL(scratch_file_count(), 0);
}

CASE(table_file, a_flush_that_fails_says_so) {
  const stored s = zeroed_tables(small());
  broken_disk = true;
  const tote_status status = tote_tables_flush(context(), s.embedding, s.tables);
  broken_disk = false;
  FAILS(status, TOTE_IO_ERROR, "save a checkpoint");
}

CASE(table_file, other_files_are_refused_and_left_alone) {
  const stored s = zeroed_tables(small());
  OK(tote_tables_flush(context(), s.embedding, s.tables));
  const tote_view good = read_file(scratch_path("tables"));
  const char *path = scratch_path("other"), *checkpoint = save(s, scratch_path("saved"));
  close_tables(s);
  FAILS(open_as(s, path, TOTE_FILE_UPDATE), TOTE_NO_FILE, path, "No such file");
  FAILS(open_as(s, checkpoint, TOTE_FILE_UPDATE), TOTE_BAD_FILE, "tote_checkpoint_open");
  FAILS(open_as(s, scratch_path(""), TOTE_FILE_READ), TOTE_BAD_FILE, "no table file");
  CHECK(!mkfifo(scratch_path("pipe"), 0600));
  FAILS(open_as(s, scratch_path("pipe"), TOTE_FILE_READ), TOTE_BAD_FILE, "no table file");
  const struct {
    tote_view bytes;
    const char *message;
  } cases[] = {{{good.data, 0, TOTE_BYTE}, "no table file"},
               {{good.data, 39, TOTE_BYTE}, "no table file"},
               {{good.data, good.count - 1, TOTE_BYTE}, "has 20479 bytes"},
               {with_element(good, 8, 3), "version 3"},
               {with_element(good, 23, 128), "was made with -"},
               {with_element(good, 39, 128), "count of updates is -"},
               {with_element(good, 39, 127), "count of updates is 9"}};
  for (int i = 0; i < COUNT(cases); i++) {
    write_file(path, cases[i].bytes);
    FAILS(open_as(s, path, TOTE_FILE_UPDATE), TOTE_BAD_FILE, cases[i].message);
    CHECK(same_bits(read_file(path), cases[i].bytes));
  }
  const tote_embedding_options others[] = {
      {TABLES(IN_FILE(.rows = 3, .width = 5)), .optimizer = TOTE_ROWWISE_ADAGRAD},
      {TABLES(IN_FILE(.rows = 5, .width = 3, .type = TOTE_FP16)),
       .optimizer = TOTE_ROWWISE_ADAGRAD},
      {TABLES(IN_FILE(.rows = 5, .width = 3)), .optimizer = TOTE_ADAGRAD}};
  for (int i = 0; i < COUNT(others); i++)
    FAILS(open_as(unopened(others[i]), scratch_path("tables"), TOTE_FILE_READ),
          TOTE_INVALID_ARGUMENT, "made for other tables");
}

/* A table file has no checksum, so damage may go unnoticed, but no call may leave its tables. */
CASE(table_file, a_damaged_file_is_refused_or_safe_to_use) {
  enum { HEADER_BYTES = 64, ROUNDS = 200 };
  const tote_embedding_options options = {
      TABLES(IN_FILE(.rows = 6, .width = 3, .remap = TOTE_REMAP_KEYED, .eviction = TOTE_EVICT_LFU,
                     .when_full = TOTE_FULL_SKIP, .admit_after = 2, .hold = 1),
             KEYED(.rows = 4, .width = 2, .when_full = TOTE_FULL_SKIP)),
      .optimizer = TOTE_AMSGRAD};
  const stored made = zeroed_tables(options);
  for (int step = 0; step < 4; step++) train_step(made, 9);
  const int64_t remap_start = (char *)made.tables->remap.data - (char *)made.tables->file.data;
  const int64_t remap_bytes = made.tables->remap.count;
  close_tables(made);
  const tote_view good = read_file(scratch_path("tables"));
  const tote_buffer bytes = host_buffer(TOTE_BYTE, good.count);
  int opened = 0;
  for (int round = 0; round < ROUNDS; round++) {
    note("round %d", round);
    memcpy(bytes.data, good.data, (size_t)good.count);
    do {
      const int64_t at =
          one_in(8) ? random_below(HEADER_BYTES) : remap_start + random_below(remap_bytes - 3);
      memset((char *)bytes.data + at, (int)random_below(one_in(2) ? 8 : 256), one_in(4) ? 4 : 1);
    } while (!one_in(6));
    write_file(scratch_path("damaged"), tote_view_of(bytes));
    if (open_as(made, scratch_path("damaged"), one_in(2) ? TOTE_FILE_UPDATE : TOTE_FILE_RECOVER))
      continue;
    opened++;
    train_step(made, 9);
    close_tables(made);
  }
  CHECK_THAT(opened > ROUNDS / 4 && opened < ROUNDS, "%d opened, so one side goes untested",
             opened);
}

CASE(table_file, misuse_is_refused) {
  const stored s = unopened(small()),
               plain = unopened((tote_embedding_options){TABLES(TABLE(.rows = 1, .width = 1))});
  FAILS(tote_tables_alloc(context(), s.embedding, (tote_tables *)s.tables), TOTE_INVALID_ARGUMENT,
        "use tote_tables_open");
  FAILS(open_as(plain, scratch_path("tables"), TOTE_FILE_CREATE), TOTE_INVALID_ARGUMENT,
        "no TOTE_PLACE_FILE table");
  FAILS(open_as(s, NULL, TOTE_FILE_CREATE), TOTE_INVALID_ARGUMENT, "path");
  FAILS(open_as(s, scratch_path("tables"), (tote_file_mode)4), TOTE_INVALID_ARGUMENT, "mode is 4");
  OK(open_as(s, scratch_path("tables"), TOTE_FILE_CREATE));
  const tote_embedding_options options = small();
  stored mapped;
  FAILS(map_as(open_checkpoint(save(s, scratch_path("saved"))), &options, &mapped),
        TOTE_INVALID_ARGUMENT, "has a placement");
}

static bool was_requested(const void *start, int64_t offset, int64_t bytes) {
  for (const char *at = (const char *)start + offset; bytes > 0; at++, bytes--) {
    bool found = false;
    for (int i = 0; i < request_count; i++)
      found |= at >= requests[i].start && at < requests[i].end;
    if (!found) return false;
  }
  return true;
}

CASE(table_file, a_prefetch_requests_the_pages_of_its_rows_and_few_others) {
  use_context(new_context((tote_context_options){.threads = 1}));
  const stored made = zeroed_tables((tote_embedding_options){
      TABLES(IN_FILE(.rows = 4000, .width = 300)), .optimizer = TOTE_PARTIAL_ROWWISE_ADAM});
  const stored both[] = {made, map(open_checkpoint(save(made, scratch_path("saved"))))};
  const tote_view ids = ARRAY(TOTE_INT32, 3999, 3, 3, 4, -1, 4000, 1500);
  const tote_batch batch = single_id_bags(ids);
  for (int i = 0; i < COUNT(both); i++) {
    const tote_tables *t = both[i].tables;
    const tote_table_info table = table_of(both[i], 0);
    request_count = 0;
    OK(tote_embedding_prefetch(context(), both[i].embedding, t, &batch));
    CHECK(request_count <= 9);
    for (int64_t row = 0; row < table.rows; row++) {
      const bool named = row == 3 || row == 4 || row == 1500 || row == 3999;
      if (!named && row % 1000 != 800) continue;
      note("tables %d, row %d", i, (int)row);
      CHECK(was_requested((i ? t->weights : t->far_weights).data, table.weight_offset + row * 1200,
                          1200) == named);
      const tote_buffer *state = i ? t->state : t->far_state;
      CHECK(was_requested(state[0].data, 4 * table.state_offset[0] + row * 1200, 1200) == named);
      CHECK(!named || was_requested(state[1].data, 4 * (table.state_offset[1] + row), 4));
    }
  }
}

CASE(table_file, a_prefetch_requests_the_pages_of_a_remap_too) {
  use_context(new_context((tote_context_options){.threads = 1}));
  const stored made = zeroed_tables((tote_embedding_options){
      TABLES(IN_FILE(.rows = 4, .width = 4, .remap = TOTE_REMAP_ARRAY, .id_count = 200000))});
  const stored both[] = {made, map(open_checkpoint(save(made, scratch_path("saved"))))};
  const tote_batch batch = single_id_bags(ARRAY(TOTE_INT32, 199999, -1, 200000, 50000));
  for (int i = 0; i < COUNT(both); i++) {
    const char *remap = (char *)both[i].tables->remap.data + table_of(both[i], 0).remap_offset;
    request_count = 0;
    OK(tote_embedding_prefetch(context(), both[i].embedding, both[i].tables, &batch));
    CHECK(was_requested(remap, INT64_C(4) * 199999, 4) &&
          was_requested(remap, INT64_C(4) * 50000, 4));
    CHECK(!was_requested(remap, INT64_C(4) * 120000, 4));
  }
}

CASE(table_file, every_pass_over_rows_is_read_ahead_whole) {
  enum { WIDTH = 50000, BYTES = 2 * 4 * WIDTH };
  use_context(new_context((tote_context_options){.threads = 1}));
  const stored s =
      zeroed_tables((tote_embedding_options){TABLES(IN_FILE(.rows = 2, .width = WIDTH))});
  const tote_batch batch = single_id_bags(ARRAY(TOTE_INT32, 0, 1));
  const tote_conversion same = {.struct_size = sizeof same};
  const tote_convert_options options = {
      .struct_size = sizeof options, .tables = &same, .table_count = 1};
  const char *path = scratch_path("saved");
  const tote_buffer values = host_buffer(TOTE_FP32, BYTES / 4);
  const tote_view written = tote_view_of(values), rows = ARRAY(TOTE_INT32, 1, 0);
  for (int way = 0; way < 7; way++) {
    note("way %d", way);
    request_count = 0;
    if (way == 0) save(s, path);
    if (way == 1) OK(tote_checkpoint_load(context(), open_checkpoint(path), s.embedding, s.tables));
    if (way == 2) OK(tote_convert_and_save(context(), s.embedding, s.tables, &options, path, NULL));
    if (way == 3) OK(tote_embedding_prefetch(context(), s.embedding, s.tables, &batch));
    if (way == 4) OK(tote_tables_read(context(), s.embedding, s.tables, 0, 0, NULL, &values));
    if (way == 5) OK(tote_tables_write(context(), s.embedding, s.tables, 0, 0, &rows, &written));
    if (way == 6) OK(tote_tables_randomize(context(), s.embedding, s.tables, 0, 0, -1, 1));
    CHECK(was_requested(s.tables->far_weights.data, 0, BYTES));
    for (int i = 0; i < request_count; i++) CHECK(requests[i].end - requests[i].start <= 128 << 10);
  }
}
