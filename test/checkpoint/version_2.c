/* These tests read the stored files of format version 2, both whole and damaged: a checkpoint that
 * has keyed tables, a delta that follows it, and a checkpoint with the other new fields. Never make
 * those files again: they stand for those that users have. */
#include <math.h>
#include <string.h>

#include "chain.h"

#define BASE STORED "version-2-keyed.safetensors"
#define DELTA STORED "version-2-delta.safetensors"
#define TRAINING STORED "version-2-training.safetensors"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Returns a copy of a file's bytes that can be changed. */
static tote_buffer editable(const char *path) {
  const tote_view bytes = read_file(path);
  return (tote_buffer){(void *)bytes.data, bytes.count, TOTE_BYTE};
}

static const char *written(tote_buffer bytes) {
  write_file(scratch_path("edited"), tote_view_of(bytes));
  return scratch_path("edited");
}

/* Replaces some text in a file's header by other text of the same length. */
static void replace(tote_buffer bytes, const char *from, const char *to) {
  char *at = memmem(bytes.data, (size_t)bytes.count, from, strlen(from));
  CHECK_THAT(at, "the file lacks %s", from);
  memcpy(at, to, strlen(from));
}

static void check_first_values(stored s, tote_view ids, tote_view expected) {
  const tote_view output = look_up(s, ids);
  for (int64_t i = 0; i < ids.count; i++)
    CHECK_EQUAL(element(output, i * info_of(s).total_width), element(expected, i));
}

/* The one feature reads the keyed table "users", where the row of an id holds that id plus a half.
 * The delta erases -7, adds 9, and gives row 1 of the ordinary table "items" the value 3. */
CASE(version_2, the_stored_files_still_read) {
  tote_checkpoint *base = open_checkpoint(BASE);
  const tote_view ids = ARRAY(TOTE_INT64, -7, 0, 9, 1000);
  for (int mapped = 0; mapped < 2; mapped++) {
    const stored s = mapped ? map(base) : load(base, saved_options(base));
    check_first_values(s, ids, ARRAY(TOTE_FP32, -6.5, 0.5, 0, 1000.5));
    OK(apply_to(s, open_checkpoint(DELTA)));
    check_first_values(s, ids, ARRAY(TOTE_FP32, 0, 0.5, 9.5, 1000.5));
    CHECK(same_bits(rows_of(s, 1, TOTE_FP32), ARRAY(TOTE_FP32, 0, 0, 3, 3, 0, 0)));
  }
}

/* The file has an 8-bit table under TOTE_COUNTER_ADAGRAD, after two steps that both moved its row 1
 * up. Its one feature takes a mean, and pads with the id 2. */
CASE(version_2, the_stored_file_with_counters_still_reads) {
  tote_checkpoint *file = open_checkpoint(TRAINING);
  const tote_checkpoint_info info = about(file);
  CHECK(info.format == 2 && info.updates == 2 && !strcmp(info.metadata->value, "7"));
  tote_step step = {.struct_size = sizeof step};
  OK(tote_checkpoint_step(file, &step));
  CHECK(step.initial_accumulator == 3 && step.counter_rate == TOTE_COUNTER_RATE_ROOT);
  const stored s = loaded(TRAINING);
  check_same(map(file), s);
  /* The gradient was -1 and the rate 1, so each step added the root of its count over 3 more. */
  const tote_view output = look_up(s, ARRAY(TOTE_INT64, 1, 2));
  CHECK_NEAR(element(output, 0), sqrt(1.0 / 4) + sqrt(2.0 / 5), 1e-5);
  CHECK_EQUAL(element(output, 4), 0);
  CHECK_EQUAL(element(rows_of(s, 0, TOTE_FP32), 8), 9);
}

CASE(version_2, an_index_of_another_version_is_not_used) {
  const tote_buffer bytes = editable(BASE);
  tote_table_info t = {.struct_size = sizeof t};
  OK(tote_checkpoint_describe_table(open_checkpoint(BASE), 0, &t));
  memset((char *)bytes.data + t.remap_offset + t.key_bytes, 0,
         (size_t)(t.remap_bytes - t.key_bytes));
  replace(bytes, "index_version\\\":1", "index_version\\\":9");
  stored s;
  FAILS(map_as(open_checkpoint(written(bytes)), NULL, &s), TOTE_BAD_FILE, "checksum");
  const int64_t length = *(const int64_t *)bytes.data;
  char *header = host_array(length + 2, 1);
  *header = ' '; /* A header that has moved has no checksum. */
  memcpy(header + 1, (char *)bytes.data + 8, (size_t)length - 1);
  const tote_view data = {(char *)bytes.data + 8 + length, bytes.count - 8 - length, TOTE_BYTE};
  check_serve_alike(map(open_checkpoint(plain_file(header, data))), loaded(BASE));
}

CASE(version_2, no_changed_byte_of_a_delta_is_applied) {
  const stored s = loaded(BASE);
  const tote_buffer bytes = editable(DELTA);
  for (int64_t at = 0; at < bytes.count; at++) {
    note("byte %lld", (long long)at);
    const char bit = (char)(1 << random_below(7));
    ((char *)bytes.data)[at] ^= bit;
    tote_checkpoint *delta = NULL;
    tote_status status = tote_checkpoint_open(written(bytes), &delta);
    if (status == TOTE_OK) status = apply_to(s, delta);
    tote_checkpoint_close(delta);
    CHECK(status != TOTE_OK);
    ((char *)bytes.data)[at] ^= bit;
  }
  ((char *)bytes.data)[bytes.count - 1] ^= 1;
  FAILS(apply_to(s, open_checkpoint(written(bytes))), TOTE_BAD_FILE, "damaged");
  CHECK(same_bits(read_file(save(s, scratch_path("after"))),
                  read_file(save(loaded(BASE), scratch_path("before")))));
  OK(apply_to(s, open_checkpoint(DELTA)));
}

/* Half of the rounds shift the header by a space, so that the checksum no longer stops a reader. */
CASE(version_2, damaged_files_break_no_promise) {
  const char *const files[] = {BASE, DELTA, TRAINING};
  for (int round = 0; round < 2000; round++) {
    reseed((uint64_t)round);
    const tote_buffer bytes = editable(PICK(files));
    char *header = (char *)bytes.data + 8;
    const int64_t length = *(const int64_t *)bytes.data, data_bytes = bytes.count - 8 - length;
    if (one_in(2)) memmove(header + 1, header, (size_t)length - 1), *header = ' ';
    do {
      int64_t at = random_below(length);
      while (at < length && (header[at] < '0' || header[at] > '9')) at++;
      if (at < length && one_in(4))
        header[at] = (char)('0' + random_below(10));
      else
        memset(header + length + random_below(data_bytes - 3),
               one_in(2) ? (int)random_below(9) - 1 : (int)random_below(256), one_in(4) ? 4 : 1);
    } while (!one_in(4));
    LLVMFuzzerTestOneInput(bytes.data, (size_t)bytes.count);
    release_all();
  }
}
