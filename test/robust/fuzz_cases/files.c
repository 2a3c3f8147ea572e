/* These fuzz cases cover checkpoints, table files and conversions. They mutate arguments;
 * test/checkpoint damages the files themselves. */
#include <stdio.h>

#include "embedding.h"

static const tote_save_options *save_options_given(const setup *s, bool with_step) {
  const char *odd[] = {NULL, "", "__metadata__", "\xff", "name0", "name0.state0", "\"\\\n%s"};
  const int64_t count = s->options.table_count;
  const char **names = host_array(count, sizeof *names);
  for (int64_t t = 0; t < count; t++) {
    char *name = host_array(32, 1);
    snprintf(name, 32, "name%d", (int)t);
    const uint64_t choice = (uint64_t)number(0);
    names[t] = choice ? odd[choice % COUNT(odd)] : name;
  }
  const tote_save_options options = {.names = pointer(names),
                                     .name_count = list_length(count),
                                     .step = with_step ? step_given(s) : NULL};
  return GIVEN(options);
}

/* It holds an older file, or none. */
static const char *target_path(void) {
  const char *path = scratch_path("target");
  if (one_in(2)) write_file(path, numbers(TOTE_BYTE, 9));
  watch_file(path);
  return path;
}

static void check_saved(const char *path) {
  if (succeeded()) OK(tote_checkpoint_verify(open_checkpoint(path)));
}

FUZZ_CASE(checkpoint_save, SAME_INTEGERS) {
  const setup s = set_up(draw_options(FOR_ANYTHING), false);
  const tote_save_options *options = one_in(4) ? NULL : save_options_given(&s, one_in(2));
  const char *path = target_path();
  TRY(tote_checkpoint_save(pointer(tested_context()), s.embedding, s.tables, path_to(path),
                           options));
  check_saved(path);
}

/* Of other values than the setup's. */
static const char *file_for(tote_embedding_options options) {
  tote_table_options *tables = host_array(options.table_count, sizeof *tables);
  for (int64_t t = 0; t < options.table_count; t++) {
    tables[t] = options.tables[t];
    if (tables[t].placement == TOTE_PLACE_FILE) tables[t].placement = TOTE_PLACE_DEVICE;
  }
  options.tables = tables;
  return save(random_tables(options), scratch_path("source"));
}

FUZZ_CASE(checkpoint_open, SAME_NOTHING) {
  const char *path = file_for(draw_options(FOR_ANYTHING));
  tote_checkpoint *file = NULL;
  TRY(tote_checkpoint_open(path_to(path), pointer(&file)));
  CHECK(succeeded() == (file != NULL));
  tote_checkpoint_close(file);
}

/* Returns the index of a model with one shard, which has a table, another tensor and metadata. */
static const char *sharded_model(void) {
  static const char index[] = "{\"weight_map\":{\"a\":\"plain\",\"b\":\"plain\"}}";
  plain_file("{\"__metadata__\":{\"k\":\"v\",\"j\":\"w\"},"
             "\"a\":{\"dtype\":\"F32\",\"shape\":[2,2],\"data_offsets\":[0,16]},"
             "\"b\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[16,20]}}",
             numbers(TOTE_FP32, 5));
  write_file(scratch_path("index"), (tote_view){index, sizeof index - 1, TOTE_BYTE});
  return scratch_path("index");
}

FUZZ_CASE(checkpoint_open_tables, SAME_NOTHING) {
  const char *odd[] = {"a", "b", "", NULL}, *path = sharded_model();
  const char *names[] = {odd[(uint64_t)number(0) % COUNT(odd)]};
  tote_checkpoint *file = NULL;
  TRY(tote_checkpoint_open_tables(path_to(path), pointer(names), list_length(1), pointer(&file)));
  CHECK(succeeded() == (file != NULL));
  tote_checkpoint_close(file);
}

FUZZ_CASE(checkpoint_describe, SAME_NOTHING) {
  const tote_checkpoint *file = pointer(open_checkpoint(file_for(draw_options(FOR_PRUNING))));
  switch (random_below(4)) {
  case 0: TRY(tote_checkpoint_verify(file)); break;
  case 1: TRY(tote_checkpoint_describe(file, GIVEN((tote_checkpoint_info){0}))); break;
  case 2: TRY(tote_checkpoint_options(file, GIVEN((tote_embedding_options){0}))); break;
  default: TRY(tote_checkpoint_describe_table(file, number(0), GIVEN((tote_table_info){0})));
  }
}

FUZZ_CASE(checkpoint_step, SAME_NOTHING) {
  const stored s = random_tables(draw_options(FOR_TRAINING));
  tote_step step = {.struct_size = sizeof step};
  OK(tote_step_defaults(s.embedding, &step));
  const tote_save_options options = {sizeof options, .step = number(0) ? NULL : &step};
  OK(tote_checkpoint_save(context(), s.embedding, s.tables, scratch_path("source"), &options));
  const tote_checkpoint *file = pointer(open_checkpoint(scratch_path("source")));
  TRY(tote_checkpoint_step(file, GIVEN((tote_step){0})));
}

FUZZ_CASE(checkpoint_load, SAME_BITS) {
  const tote_embedding_options options = draw_options(FOR_ANYTHING);
  const tote_embedding_options other = draw_options(FOR_ANYTHING);
  const setup s = set_up(options, true);
  const tote_checkpoint *file = open_checkpoint(file_for(number(0) ? other : options));
  TRY(tote_checkpoint_load(pointer(tested_context()), pointer(file), s.embedding, s.tables));
}

/* Its one table starts at an odd byte, so it is read and not mapped. */
static const char *unaligned_file(void) {
  return plain_file("{\"a\":{\"dtype\":\"F32\",\"shape\":[2,2],\"data_offsets\":[0,16]}} ",
                    numbers(TOTE_FP32, 4));
}

FUZZ_CASE(checkpoint_map, SAME_NOTHING) {
  tote_checkpoint *file =
      open_checkpoint(one_in(3) ? unaligned_file() : file_for(draw_options(FOR_ANYTHING)));
  const tote_embedding_options *options = options_given(saved_options(file));
  tote_tables *tables = GIVEN((tote_tables){0});
  stored s = {NULL, tables};
  TRY(tote_checkpoint_map(pointer(file), options, pointer(&s.embedding), tables));
  if (succeeded() && on_cpu()) look_up(s, ARRAY(TOTE_INT64, -1));
}

FUZZ_CASE(tables_open, SAME_INTEGERS) {
  if (!on_cpu()) skip("only the CPU has table files");
  const stored s = random_tables(placed_options(TOTE_PLACE_FILE));
  const char *path = scratch_path("copy");
  const tote_file_mode mode = (tote_file_mode)random_below(TOTE_FILE_RECOVER + 1);
  OK(tote_tables_flush(context(), s.embedding, s.tables));
  if (mode != TOTE_FILE_CREATE) write_file(path, read_file(scratch_path("tables")));
  watch_file(path);
  tote_tables *tables = GIVEN((tote_tables){0});
  TRY(tote_tables_open(pointer(tested_context()), pointer(s.embedding), path_to(path), NUMBER(mode),
                       tables));
  if (succeeded()) tote_tables_free(tested_context(), tables);
}

FUZZ_CASE(tables_mark_changing, SAME_NOTHING) {
  if (!on_cpu()) skip("only the CPU has table files");
  const stored s = random_tables(placed_options(TOTE_PLACE_FILE));
  const int32_t is_changing = one_in(2);
  TRY(tote_tables_mark_changing(pointer(tested_context()), pointer(s.embedding), pointer(s.tables),
                                NUMBER(is_changing)));
}

FUZZ_CASE(tables_close, SAME_NOTHING) {
  if (!on_cpu()) skip("only the CPU has table files");
  const stored s = random_tables(placed_options(TOTE_PLACE_FILE));
  TRY(tote_tables_close(pointer(tested_context()), pointer(s.embedding), pointer(s.tables)));
}

static const tote_convert_options *conversion_given(const tote_embedding_options *from) {
  const int64_t count = from->table_count;
  tote_conversion *each = host_array(count, sizeof *each);
  for (int64_t t = 0; t < count; t++) {
    const tote_remap remap = (tote_remap)random_below(3);
    each[t].type = NUMBER(PICK(TABLE_TYPES));
    each[t].exponent_bits = NUMBER(0);
    each[t].exponent_bias = NUMBER(0);
    each[t].remap = NUMBER(remap);
    each[t].rows = number(remap ? random_below(from->tables[t].rows + 1) : 0);
    each[t].placement = NUMBER(TOTE_PLACE_DEVICE);
    each[t].reserved = NUMBER(0);
  }
  tote_convert_options o = {.tables = given(each, count, sizeof *each)};
  if (one_in(2)) o.reports = given(host_array(count, sizeof *o.reports), count, sizeof *o.reports);
  o.table_count = list_length(count);
  o.row_alignment = NUMBER(one_in(2) ? 0 : 16);
  o.min_max = number(one_in(2));
  return GIVEN(o);
}

FUZZ_CASE(convert, SAME_INTEGERS) {
  const setup s = set_up(draw_options(FOR_TRAINING), false);
  const tote_convert_options *options = conversion_given(&s.options);
  tote_embedding *converted = NULL;
  tote_tables *tables = GIVEN((tote_tables){0});
  TRY(tote_convert(pointer(tested_context()), s.embedding, s.tables, options, pointer(&converted),
                   tables));
  CHECK(succeeded() == (converted != NULL));
  if (converted) tote_tables_free(tested_context(), tables);
  tote_embedding_destroy(converted);
}

FUZZ_CASE(convert_and_save, SAME_INTEGERS) {
  const setup s = set_up(draw_options(FOR_TRAINING), false);
  const tote_convert_options *options = conversion_given(&s.options);
  const tote_save_options *names = save_options_given(&s, false);
  const char *path = target_path();
  TRY(tote_convert_and_save(pointer(tested_context()), s.embedding, s.tables, options,
                            path_to(path), names));
  check_saved(path);
}

FUZZ_CASE(convert_checkpoint, SAME_INTEGERS) {
  const tote_embedding_options from = draw_options(FOR_TRAINING);
  const tote_checkpoint *file = open_checkpoint(file_for(from));
  const tote_convert_options *options = conversion_given(&from);
  const char *path = target_path();
  TRY(tote_convert_checkpoint(pointer(tested_context()), pointer(file), options, path_to(path)));
  check_saved(path);
}

FUZZ_CASE(convert_shards, SAME_INTEGERS) {
  const tote_checkpoint *file = open_checkpoint(sharded_model());
  const char *odd[] = {"b", "a", NULL}, *path = target_path();
  const char *omitted[] = {odd[(uint64_t)number(0) % COUNT(odd)]};
  const tote_metadata entry = {pointer("k"), pointer("new")};
  const tote_conversion table = {.type = TOTE_FP8};
  tote_convert_options o = {.tables = GIVEN(table), .table_count = 1};
  o.omitted = pointer(omitted);
  o.omitted_count = list_length(random_below(2));
  o.metadata = pointer(&entry);
  o.metadata_count = list_length(1);
  const tote_convert_options *options = GIVEN(o);
  TRY(tote_convert_checkpoint(tested_context(), file, options, path));
  check_saved(path);
}
