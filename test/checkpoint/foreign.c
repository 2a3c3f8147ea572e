/* These tests read files from other programs: they check how tables are chosen, and sharded
 * models. */
#include <stdio.h>
#include <string.h>

#include "stored.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define TENSOR(name, shape, range)                                                                 \
  "\"" name "\":{\"dtype\":\"F32\",\"shape\":[" shape "],\"data_offsets\":[" range "]}"
#define INDEX                                                                                      \
  "{\"metadata\":{\"total_size\":24},\"weight_map\":{\"t2\":\"one\",\"t10\":\"two\",\"bias\":"     \
  "\"one\"}}"

static const char *text_file(const char *text) {
  write_file(scratch_path("index.json"), (tote_view){text, (int64_t)strlen(text), TOTE_BYTE});
  return scratch_path("index.json");
}

/* The headers are padded to 4 bytes, unless the shards are to be read and not mapped. */
static void write_shards(bool aligned) {
  const char *headers[] = {"{" TENSOR("bias", "1", "0,4") "," TENSOR("t2", "1,2", "4,12") "}",
                           "{" TENSOR("t10", "1,3", "0,12") "}"};
  for (int i = 0; i < 2; i++) {
    char header[256];
    snprintf(header, sizeof header, "%-*s", 200 + !aligned, headers[i]);
    const tote_view data = i ? ARRAY(TOTE_FP32, 10, 11, 12) : ARRAY(TOTE_FP32, -1, 2, 3);
    write_file(scratch_path(i ? "two" : "one"), read_file(plain_file(header, data)));
  }
}

static void close_checkpoint(tote_context *owner, void *checkpoint) {
  (void)owner;
  tote_checkpoint_close(checkpoint);
}

CASE(foreign, shards_load_and_map_with_their_tables_in_any_order) {
  for (int aligned = 0; aligned < 2; aligned++) {
    write_shards(aligned);
    tote_checkpoint *by_name = open_checkpoint(text_file(INDEX)), *given = NULL;
    OK(tote_checkpoint_open_tables(text_file(INDEX), (const char *[]){"t2", "t10"}, 2, &given));
    defer(close_checkpoint, given);
    const tote_view id = ARRAY(TOTE_INT64, 0), wanted = ARRAY(TOTE_FP32, 2, 3, 10, 11, 12);
    CHECK(same_bits(look_up(map(by_name), id), ARRAY(TOTE_FP32, 10, 11, 12, 2, 3)));
    CHECK(same_bits(look_up(map(given), id), wanted));
    CHECK(same_bits(look_up(load(given, saved_options(given)), id), wanted));
    release_all();
  }
}

CASE(foreign, a_wrong_choice_of_tables_is_explained) {
  write_shards(true);
  const char *cases[][3] = {{"t2", "t3", "no tensor \"t3\""},
                            {"t2", "t2", "\"t2\" is asked for twice"},
                            {"t2", "bias", "\"bias\" is F32 [1]; a table must be 2-D"},
                            {"t2", NULL, "names[1] is NULL"}};
  tote_checkpoint *file = NULL;
  for (int i = 0; i < COUNT(cases); i++)
    FAILS(tote_checkpoint_open_tables(text_file(INDEX), cases[i], 2, &file), TOTE_INVALID_ARGUMENT,
          cases[i][2]);
  const char *own = STORED "version-1-training.safetensors";
  FAILS(tote_checkpoint_open_tables(own, cases[0], 2, &file), TOTE_INVALID_ARGUMENT,
        "it lists 3 tables of its own");
  FAILS(tote_checkpoint_open_tables(own, cases[0], 3, &file), TOTE_INVALID_ARGUMENT,
        "table 0 is \"user\", not \"t2\"");
}

CASE(foreign, a_bad_index_is_explained) {
  write_shards(true);
  write_file(scratch_path("again"), read_file(scratch_path("one")));
  write_file(scratch_path("own"), read_file(STORED "version-1.safetensors"));
#define MAP(entries) "{\"weight_map\":{" entries "}}"
  const char *cases[][2] = {
      {"{\"hidden_size\":64}", "no tensor in a \"weight_map\""},
      {MAP("\"t2\":1"), "at byte 20, expected a string"},
      {MAP("\"t2\":\"two\""), "puts tensor \"t2\" in \"two\", which has none"},
      {MAP("\"t2\":\"../one\""), "inside the index's folder"},
      {MAP("\"t2\":\"/one\""), "inside the index's folder"},
      {MAP("\"t2\":\"index.json\""), "index.json: index.json: it is not a safetensors file"},
      {MAP("\"t2\":\"one\",\"bias\":\"again\""), "two of its shards have a tensor \"bias\""},
      {MAP("\"fp32\":\"own\""), "own: it is a whole checkpoint"}};
  tote_checkpoint *file = NULL;
  for (int i = 0; i < COUNT(cases); i++)
    FAILS(tote_checkpoint_open(text_file(cases[i][0]), &file), TOTE_BAD_FILE, cases[i][1]);
  FAILS(tote_checkpoint_open(text_file(MAP("\"t2\":\"lost\"")), &file), TOTE_IO_ERROR,
        "index.json: lost: cannot open it");
}

CASE(foreign, a_mutated_index_is_refused_or_works) {
  for (int round = 0; round < 500; round++) {
    static const char letters[] = "{}[]\",:\\/. 012onetwbias\xff";
    char text[] = INDEX;
    do {
      text[random_below(sizeof text - 1)] = letters[random_below(sizeof letters - 1)];
    } while (one_in(3));
    LLVMFuzzerTestOneInput((const uint8_t *)text, sizeof text - 1);
  }
}
