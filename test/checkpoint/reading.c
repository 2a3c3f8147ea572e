/* These tests check how checkpoints are read: their headers, damaged files, and mappings. */
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stored.h"

#define VERSION_1 STORED "version-1.safetensors"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static tote_checkpoint *never;
#define REFUSED(path, ...) FAILS(tote_checkpoint_open(path, &never), TOTE_BAD_FILE, __VA_ARGS__)

static tote_checkpoint_info describe(const tote_checkpoint *checkpoint) {
  tote_checkpoint_info info = {.struct_size = sizeof info};
  OK(tote_checkpoint_describe(checkpoint, &info));
  return info;
}

/* The cases below write ' for ". */
static char *quoted(const char *text) {
  char *copy = memcpy(host_array(1, strlen(text) + 1), text, strlen(text));
  for (char *at = copy; (at = strchr(at, '\''));) *at = '"';
  return copy;
}

static int64_t header_length(tote_view file) { return *(const int64_t *)file.data; }

/* The file with `cut` bytes of its header, from `at` on, replaced by the text. */
static const char *spliced(tote_view file, int64_t at, int64_t cut, const char *text) {
  const char *header = (const char *)file.data + 8;
  const int64_t length = header_length(file), room = length + (int64_t)strlen(text) + 1;
  char *changed = host_array(room, 1);
  snprintf(changed, (size_t)room, "%.*s%s%.*s", (int)at, header, text, (int)(length - at - cut),
           header + at + cut);
  return plain_file(changed, (tote_view){header + length, file.count - 8 - length, TOTE_BYTE});
}

static const char *edited(const char *from, const char *to) {
  const tote_view file = read_file(VERSION_1);
  const char *header = (const char *)file.data + 8;
  const char *at = memmem(header, (size_t)header_length(file), quoted(from), strlen(from));
  CHECK_THAT(at, "the header lacks %s", from);
  return spliced(file, at - header, (int64_t)strlen(from), quoted(to));
}

/* Never make this file again: it stands for those that users have. */
CASE(reading, the_stored_version_1_file_still_reads) {
  tote_checkpoint *checkpoint = open_checkpoint(VERSION_1);
  OK(tote_checkpoint_verify(checkpoint));
  const tote_checkpoint_info info = describe(checkpoint);
  CHECK(info.format == 1 && info.updates == 7 && info.table_count == 7 && !info.other_tensors);
  CHECK(!strcmp(info.names[0], "fp32") && !strcmp(info.names[6], "int2"));
  const tote_embedding_options options = saved_options(checkpoint);
  CHECK(options.pooling == TOTE_POOL_MEAN && options.bad_ids == TOTE_BAD_IDS_SKIP);
  /* Each table has the rows 0 1 2 3 and 3 -1 -1 -3. The last two gave them the ids 4 and 1. */
  const double rows[][4] = {{0, 1, 2, 3}, {3, -1, -1, -3}, {0}};
  const stored both[] = {map(checkpoint), load(checkpoint, options)};
  for (int i = 0; i < 2; i++) {
    const tote_view output = look_up(both[i], ARRAY(TOTE_INT64, 0, 1, 4));
    for (int at = 0; at < 3 * 7 * 4; at++) {
      const int sample = at / 28, table = at / 4 % 7, row = table < 5 ? sample : 2 - sample;
      CHECK_NEAR(element(output, at), rows[row][at % 4], table < 4 ? 0 : 0.003);
    }
  }
  tote_step step = {.struct_size = sizeof step};
  OK(tote_checkpoint_step(checkpoint, &step));
  CHECK(step.learning_rate == 0.01f && step.rounding == TOTE_ROUND_STOCHASTIC && step.seed == 42);
}

CASE(reading, the_stored_version_1_file_with_state_still_verifies) {
  tote_checkpoint *checkpoint = open_checkpoint(STORED "version-1-training.safetensors");
  OK(tote_checkpoint_verify(checkpoint));
  CHECK(describe(checkpoint).updates == 3 && !describe(checkpoint).other_tensors);
  check_same(map(checkpoint), load(checkpoint, saved_options(checkpoint)));
}

/* Files hold a hash as it lies in memory, so a change to both its writer and its reader would pass
 * every other case and break them. */
CASE(reading, a_saved_hash_is_probed_as_documented) {
  enum { ROWS = 3, SLOTS = 2 * ROWS + 1 };
  const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
  const stored s = zeroed_tables((tote_embedding_options){
      TABLES(TABLE(.rows = ROWS, .width = 1, .remap = TOTE_REMAP_HASH, .id_count = 3000))});
  int wraps = 0;
  for (int round = 0; round < 200; round++) {
    int64_t ids[ROWS];
    int32_t expected[SLOTS][2] = {{0}};
    for (int row = 0; row < ROWS; row++) {
      ids[row] = 1000 * row + random_below(1000);
      const uint64_t a = (uint64_t)ids[row] * golden;
      int slot = (int)((__uint128_t)((a ^ a >> 32) * golden) * SLOTS >> 64);
      for (; expected[slot][0]; slot = (slot + 1) % SLOTS) wraps += slot == SLOTS - 1;
      expected[slot][0] = (int32_t)ids[row] + 1;
      expected[slot][1] = row;
    }
    OK(tote_tables_set_ids(context(), s.embedding, s.tables, 0, ids, ROWS));
    const tote_view file = read_file(save(s, scratch_path("model")));
    CHECK(memmem(file.data, (size_t)file.count, expected, sizeof expected));
  }
  CHECK(wraps > 0);
}

CASE(reading, every_truncation_and_every_flipped_bit_is_caught) {
  const tote_view file = read_file(VERSION_1);
  const char *path = scratch_path("damaged");
  for (int64_t at = 0; at < file.count; at++) {
    note("byte %lld", (long long)at);
    write_file(path, (tote_view){file.data, at, TOTE_BYTE});
    REFUSED(path, "/damaged: it is truncated");
    const uint8_t bit = (uint8_t)(1 << random_below(8));
    ((uint8_t *)file.data)[at] ^= bit;
    write_file(path, file);
    ((uint8_t *)file.data)[at] ^= bit;
    tote_checkpoint *checkpoint = NULL;
    tote_status status = tote_checkpoint_open(path, &checkpoint);
    CHECK(status == TOTE_OK || at < 8 + header_length(file));
    if (status == TOTE_OK) status = tote_checkpoint_verify(checkpoint);
    tote_checkpoint_close(checkpoint);
    CHECK_EQUAL(status, TOTE_BAD_FILE);
  }
}

CASE(reading, a_mutated_header_is_refused_or_works) {
  static const char *const words[] = {"",
                                      "0",
                                      "1",
                                      "7",
                                      "-1",
                                      "1e99",
                                      "0.5",
                                      "4096",
                                      "1048577",
                                      "2147483648",
                                      "72057594037927936",
                                      "9223372036854775807",
                                      "18446744073709551616",
                                      "null",
                                      "[",
                                      "{}",
                                      ",",
                                      "\\",
                                      "\"",
                                      "\\ud800",
                                      "\xff",
                                      "F16",
                                      "U8",
                                      "I64",
                                      "int4",
                                      "fp8",
                                      "int32",
                                      "hash",
                                      "array",
                                      "none",
                                      "adam",
                                      "table0",
                                      "remap"};
  int opened = 0;
  for (int seed = 0; seed < 150; seed++) {
    reseed((uint64_t)seed);
    const tote_view original =
        read_file(save(random_tables(random_options()), scratch_path("original")));
    for (int round = 0; round < 40; round++) {
      tote_view file = original;
      const char *path = NULL;
      do {
        /* Mostly a whole word or number, which leaves the JSON valid. */
        const char *header = (const char *)file.data + 8;
        int64_t at = random_below(header_length(file)), cut = 0;
        const char *letters =
            one_in(2) ? "0123456789" : "0123456789_abcdefghijklmnopqrstuvwxyzBFIU";
        if (!one_in(8)) {
          while (at < header_length(file) && !strchr(letters, header[at])) at++;
          while (at + cut < header_length(file) && strchr(letters, header[at + cut])) cut++;
        }
        path = spliced(file, at, cut, words[random_below(one_in(2) ? 4 : COUNT(words))]);
        file = read_file(path);
      } while (one_in(3));
      LLVMFuzzerTestOneInput(file.data, (size_t)file.count);
      tote_checkpoint *checkpoint = NULL;
      opened += tote_checkpoint_open(path, &checkpoint) == TOTE_OK;
      tote_checkpoint_close(checkpoint);
    }
    release_all();
  }
  CHECK_THAT(opened > 300 && opened < 3000, "%d of 6000 opened, so one side goes untested", opened);
}

CASE(reading, a_newer_or_inconsistent_file_is_explained) {
  const char *cases[][3] = {
      {"'tote_format':'1'", "'tote_format':'3','x':!", "format version 3, and Tote"},
      {"'tote_format':'1'", "'tote_format':'1.0'", "which is no version"},
      {"'tote_format'", "'format'", "lacks \"tote_format\""},
      {"'tote':", "'toes':", "lacks \"tote\""},
      {"'tote':", "'tote':'','tote':", "entries once"},
      {"mean", "max", "its pooling is \"max\", which Tote " TOTE_VERSION " does not know; upgrade"},
      {"\\'type\\':\\'fp8", "\\'type\\':\\'fp4", "its type is \"fp4\""},
      {"\\'mean\\'", "1", "at \"pooling\", expected a string"},
      {"updates", "steps", "at \"steps\", expected a known field"},
      {"\\'width\\':4", "\\'width\\':4,\\'width\\':4", "given once"},
      {"\\'width\\':4", "\\'width\\':0", "tables[0].width is 0"},
      {"\\'rows\\':2", "\\'rows\\':3", "table 0 needs a tensor \"fp32\" of its own, of F32 [3, 4]"},
      {"\\'name\\':\\'fp32\\',", "", "a name for each table"},
      {"\\'bf16\\',\\'rows\\':2,\\'width\\':4,\\'type\\':\\'bf16",
       "\\'fp16\\',\\'rows\\':2,\\'width\\':4,\\'type\\':\\'fp16",
       "table 2 needs a tensor \"fp16\" of its own"},
      {"[0,1,2", "[7,1,2", "feature_tables[0] is 7"},
      {"0.01", "-1", "step.learning_rate is -1"},
      {"'int2.remap'", "'spare'", "\"int2.remap\" of its own, of I32 [5, 2]"}};
  for (int i = 0; i < COUNT(cases); i++) REFUSED(edited(cases[i][0], cases[i][1]), cases[i][2]);
}

/* `added` is the first field that the first release did not have. */
#define REFUSED_IF_SHORT(type, added, call)                                                        \
  OK(call(checkpoint, &(type){.struct_size = offsetof(type, added)}));                             \
  FAILS(call(checkpoint, &(type){.struct_size = offsetof(type, added) - 8}),                       \
        TOTE_INVALID_ARGUMENT, "struct_size is")

CASE(reading, a_result_shorter_than_the_first_releases_is_refused) {
  const tote_checkpoint *checkpoint = open_checkpoint(VERSION_1);
  REFUSED_IF_SHORT(tote_checkpoint_info, metadata, tote_checkpoint_describe);
  REFUSED_IF_SHORT(tote_embedding_options, features, tote_checkpoint_options);
  REFUSED_IF_SHORT(tote_step, gradient_factors, tote_checkpoint_step);
}

#define TENSOR(name, shape, range)                                                                 \
  "'" name "':{'dtype':'F32','shape':[" shape "],'data_offsets':[" range "]}"
#define WHOLE TENSOR("a", "1,2", "0,8")

CASE(reading, a_malformed_header_is_explained) {
  const char *cases[][2] = {
      {"[]", "not a safetensors file, or is damaged: no JSON object"},
      {"{" WHOLE ",}", "at byte 64, expected a string"},
      {"{" WHOLE "}x", "expected the end"},
      {"{'a':{'dtype':'F32','shape':[2]}}", "a tensor with"},
      {"{'a':{'dtype':'F32','dtype':'F16'}}", "fields once"},
      {"{" TENSOR("a", "2", "8,0") "}", "rising data_offsets"},
      {"{" TENSOR("a", "-2", "0,8") "}", "whole number"},
      {"{" TENSOR("a", "2.0", "0,8") "}", "whole number"},
      {"{" TENSOR("a", "18446744073709551618", "0,8") "}", "whole number"},
      {"{" TENSOR("a", "4294967296,4294967296", "0,0") "}", "do not make"},
      {"{" TENSOR("a\\n\\u001b\\u009b", "3", "0,8") "}", "tensor \"a????\" has 8 bytes"},
      {"{" TENSOR("a", "1", "4,8") "}", "what precedes it"},
      {"{" WHOLE "," TENSOR("b", "1", "4,8") "}", "tensor \"b\" starts at"},
      {"{" TENSOR("a", "1", "0,4") "}", "inconsistent: it has"},
      {"{" TENSOR("a", "1", "0,4") "," TENSOR("\\u0061", "1", "4,8") "}",
       "two tensors are named \"a\""},
      {"{'\xc0\x80':0}", "UTF-8"},
      {"{'\xed\xa0\x80':0}", "UTF-8"},
      {"{'\\ud800x':0}", "escape"},
      {"{'\\u0000':0}", "other than NUL"},
      {"{'\\", "escape"},
      {"{'a':{'x':[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", "32 levels"}};
  for (int i = 0; i < COUNT(cases); i++)
    REFUSED(plain_file(quoted(cases[i][0]), ARRAY(TOTE_FP32, 1, 2)), cases[i][1]);
  const char *path = scratch_path("other");
  write_file(path, (tote_view){"version https://git-lfs", 23, TOTE_BYTE});
  REFUSED(path, "not a safetensors file: it is a Git LFS pointer");
  write_file(path, (tote_view){"<!DOCTYPE html>", 15, TOTE_BYTE});
  REFUSED(path, "not a safetensors file: it starts with \"<!DOCTYPE\"");
  write_file(path, ARRAY(TOTE_INT64, 100000001, '{'));
  REFUSED(path, "above the limit of 100000000");
}

CASE(reading, metadata_comes_once) {
  REFUSED(plain_file(quoted("{'__metadata__':{},'__metadata__':{}}"), (tote_view){0}),
          "\"__metadata__\" once");
}

CASE(reading, what_is_no_table_is_passed_over) {
  const tote_checkpoint *checkpoint = open_checkpoint(plain_file(
      quoted(
          " {\r\n\t'__metadata__' : null, 'new':{'dtype':'F4','shape':[2,4],'data_offsets':[0,4],"
          "'more':[{'x':-1.5e+3},true,false,null,'\\u0000']}," TENSOR(
              "\\ud83d\\ude00\\u00e9\\u20ac\\/", "1, 1",
              "4,8") "," TENSOR("thin", "5,0", "8,8") "," TENSOR("wide", "0,1048577",
                                                                 "8,8") "," TENSOR("cube", "0,2,2",
                                                                                   "8,8") "} "),
      ARRAY(TOTE_FP32, 1, 2)));
  const tote_checkpoint_info info = describe(checkpoint);
  CHECK(!info.format && !info.has_step && info.table_count == 1 && info.other_tensors == 4);
  CHECK(!strcmp(info.names[0], "😀é€/"));
  FAILS(tote_checkpoint_verify(checkpoint), TOTE_BAD_FILE, "no checksum");
  FAILS(tote_checkpoint_step(checkpoint, &(tote_step){.struct_size = sizeof(tote_step)}),
        TOTE_INVALID_ARGUMENT, "no step");
}

CASE(reading, names_stay_text_or_are_refused) {
  const tote_table_options table = TABLE(.rows = 1, .width = 1);
  const stored s =
      zeroed_tables((tote_embedding_options){TABLES(table, table), .optimizer = TOTE_ADAGRAD});
  const char *path = scratch_path("named"), *names[] = {"a", "\"},\\u0041\\\n\x1b[2J %s é😀"};
  tote_save_options options = {sizeof options, names, .name_count = 2};
  OK(tote_checkpoint_save(context(), s.embedding, s.tables, path, &options));
  CHECK(!strcmp(describe(open_checkpoint(path)).names[1], names[1]));
  const char *cases[][2] = {{"a", "two tensors would be named \"a\""},
                            {"a.state0", "named \"a.state0\""},
                            {"caf\xe9", "names[1] is \"caf?\"; use UTF-8"},
                            {"__metadata__", "names[1]"},
                            {NULL, "names[1] is NULL"}};
  for (int i = 0; i < COUNT(cases); i++) {
    names[1] = cases[i][0];
    FAILS(tote_checkpoint_save(context(), s.embedding, s.tables, path, &options),
          TOTE_INVALID_ARGUMENT, cases[i][1]);
  }
  options.name_count = 1;
  FAILS(tote_checkpoint_save(context(), s.embedding, s.tables, path, &options),
        TOTE_INVALID_ARGUMENT, "name_count is 1");
}

CASE(reading, a_decimal_comma_in_the_locale_changes_nothing) {
  if (!setlocale(LC_NUMERIC, "de_DE.UTF-8")) skip("the locale de_DE.UTF-8 is not installed");
  tote_checkpoint *checkpoint = open_checkpoint(VERSION_1);
  const stored s = map(checkpoint);
  tote_step step = {.struct_size = sizeof step};
  OK(tote_checkpoint_step(checkpoint, &step));
  const tote_save_options options = {sizeof options, describe(checkpoint).names, 7, .step = &step};
  OK(tote_checkpoint_save(context(), s.embedding, s.tables, scratch_path("again"), &options));
  CHECK(!strcmp(localeconv()->decimal_point, ",") && setlocale(LC_NUMERIC, "C"));
  CHECK(memmem(read_file(scratch_path("again")).data, 1000, ":0.01,", 6));
}

CASE(reading, mapped_rows_are_as_aligned_as_their_strides_allow) {
  for (int seed = 0; seed < 50; seed++) {
    reseed((uint64_t)seed);
    const stored s =
        map(open_checkpoint(save(random_tables(random_options()), scratch_path("model"))));
    for (int64_t t = 0; t < info_of(s).table_count; t++) {
      const tote_table_info table = table_of(s, t);
      const int64_t stride = table.row_stride | 128;
      CHECK_EQUAL(((intptr_t)s.tables->weights.data + table.weight_offset) % (stride & -stride), 0);
    }
    release_all();
  }
}

CASE(reading, a_mapping_refuses_what_it_cannot_do_and_keeps_writes_to_itself) {
  const char *path = scratch_path("copy");
  write_file(path, read_file(VERSION_1));
  tote_checkpoint *checkpoint = open_checkpoint(path);
  const stored s = map(checkpoint);
  const tote_view row = ARRAY(TOTE_FP32, 9, 9, 9, 9);
  OK(tote_tables_write(context(), s.embedding, s.tables, 0, 0, NULL, &row));
  CHECK(element(rows_of(s, 0, TOTE_FP32), 0) == 9 &&
        element(rows_of(map(checkpoint), 0, TOTE_FP32), 0) == 0);
  CHECK(same_bits(read_file(path), read_file(VERSION_1)));

  stored other;
  tote_embedding_options options = saved_options(checkpoint);
  options.row_alignment = 64;
  FAILS(map_as(checkpoint, &options, &other), TOTE_INVALID_ARGUMENT, "row_alignment is 64");
  CHECK(!truncate(path, 100));
  FAILS(tote_checkpoint_verify(checkpoint), TOTE_BAD_FILE, "truncated while open");
}

CASE(reading, the_first_lookup_in_64_gigabytes_reads_next_to_nothing) {
  const int64_t rows = INT64_C(1) << 32, bytes = 16 * rows, page = sysconf(_SC_PAGESIZE);
  char header[128];
  snprintf(header, sizeof header, "%-120s",
           quoted("{" TENSOR("a", "4294967296,4", "0,68719476736") "}"));
  const char *path = plain_file(header, (tote_view){0});
  const tote_view last = ARRAY(TOTE_FP32, 1, 2, 3, 4);
  FILE *file = fopen(path, "r+b"); /* all but the last row is a hole */
  CHECK(file && !fseek(file, 128 + bytes - 16, SEEK_SET) && fwrite(last.data, 16, 1, file) &&
        !fclose(file));

  const stored s = map(open_checkpoint(path));
  CHECK(same_bits(look_up(s, ARRAY(TOTE_INT64, (double)rows - 1)), last));
  uint8_t *resident = host_array(bytes / page, 1);
  CHECK(!mincore(s.tables->weights.data, (size_t)bytes, resident));
  int64_t count = 0;
  for (int64_t i = 0; i < bytes / page; i++) count += resident[i] & 1;
  CHECK_THAT(count * page < bytes / 1000, "%lld pages were read", (long long)count);
}
