/* This fuzz target takes any bytes as a file, uses whatever opens, and aborts if the library
 * breaks a promise. libFuzzer drives it in `test/run fuzz`, and seeded mutations do in reading.c,
 * foreign.c and version_2.c. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tote/tote.h"

#define PROMISE(condition) ((condition) ? (void)0 : broken(#condition))

static void broken(const char *promise) {
  fprintf(stderr, "not true: %s; the last error: %s\n", promise, tote_last_error());
  abort();
}

static void check_status(tote_status status, tote_status allowed) {
  PROMISE(status == TOTE_OK || status == allowed);
  for (const char *at = tote_last_error(); status && *at; at++) PROMISE((unsigned char)*at >= ' ');
}

/* The input lies in a folder of its own, beside two shards that an index may name. */
static char folder[2048];

/* The result is valid until the next call. */
static const char *path_of(const char *name) {
  static char path[4096];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  return path;
}

static void put_file(const char *name, const void *data, size_t size) {
  remove(path_of(name)); /* ext4 syncs a file that was truncated and written again */
  FILE *file = fopen(path_of(name), "wb");
  PROMISE(file && fwrite(data, 1, size, file) == size && !fclose(file));
}

static void remove_folder(void) {
  const char *names[] = {"in", "out", "one", "two", ""};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) remove(path_of(names[i]));
}

static void make_folder(void) {
  /* The converter syncs each file, which takes no time in memory. */
  const char *parent = access("/dev/shm", W_OK) ? getenv("TMPDIR") : "/dev/shm";
  snprintf(folder, sizeof folder, "%s/tote fuzz XXXXXX", parent && *parent ? parent : "/tmp");
  PROMISE(mkdtemp(folder) && !atexit(remove_folder));
  const char *headers[] = {"{\"t2\":{\"dtype\":\"F16\",\"shape\":[1,2],\"data_offsets\":[0,4]},"
                           "\"bias\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[4,8]}}",
                           "{\"t10\":{\"dtype\":\"F32\",\"shape\":[2,1],\"data_offsets\":[0,8]}}"};
  for (int i = 0; i < 2; i++) {
    char shard[8 + 120 + 8 + 1] = {120};
    snprintf(shard + 8, sizeof shard - 8, "%-120s12345678", headers[i]);
    put_file(i ? "two" : "one", shard, sizeof shard - 1);
  }
}

/* Looks up the first and the last id of each table. A keyed table is given a stored id and a new
 * one, which it then admits. A damaged remap may fail the calls. */
static void look_up(tote_context *context, const tote_embedding_options *options,
                    const tote_embedding *embedding, const tote_tables *tables) {
  enum { MOST = 8 };
  const int64_t features = options->feature_tables ? options->feature_count : options->table_count;
  int64_t ids[2 * MOST], offsets[MOST + 1] = {0}, count = 0;
  if (features > MOST) return;
  for (int64_t f = 0; f < features; f++) {
    tote_table_info table = {.struct_size = sizeof table};
    PROMISE(!tote_embedding_describe_table(
        embedding, options->feature_tables ? options->feature_tables[f] : f, &table));
    ids[2 * f] = table.id_count ? 0 : -1;
    ids[2 * f + 1] = table.id_count - 1;
    if (table.remap == TOTE_REMAP_KEYED) ids[2 * f] = 1000, ids[2 * f + 1] = 77 + f;
    offsets[f + 1] = 2 * f + 2;
  }
  const tote_batch batch = {.struct_size = sizeof batch,
                            .ids = {ids, 2 * features, TOTE_INT64},
                            .offsets = {offsets, features + 1, TOTE_INT64}};
  tote_buffer output;
  PROMISE(!tote_embedding_output_count(embedding, &batch, &count));
  PROMISE(!tote_alloc(context, TOTE_FP32, count, &output));
  check_status(tote_embedding_forward(context, embedding, tables, &batch, &output),
               TOTE_INVALID_DATA);
  tote_free(context, &output);
  PROMISE(tote_embedding_admit(context, embedding, tables, &batch, NULL) != TOTE_IO_ERROR);
}

/* Whatever the converter writes, the tensors that it passes through included, must verify. */
static void convert(tote_context *context, const tote_checkpoint *checkpoint, int64_t tables) {
  enum { MOST = 8 };
  tote_conversion each[MOST];
  if (tables > MOST) return;
  for (int t = 0; t < MOST; t++)
    each[t] = (tote_conversion){.struct_size = sizeof *each, .type = t % 2 ? TOTE_INT4 : TOTE_FP8};
  const tote_convert_options options = {sizeof options, each, .table_count = tables};
  const tote_status status = tote_convert_checkpoint(context, checkpoint, &options, path_of("out"));
  PROMISE(status != TOTE_IO_ERROR);
  if (status != TOTE_OK) return;
  tote_checkpoint *result = NULL;
  PROMISE(!tote_checkpoint_open(path_of("out"), &result) && !tote_checkpoint_verify(result));
  tote_checkpoint_close(result);
}

/* Applies a delta to a mapping of a checkpoint, of which either may be the input. */
static void apply(tote_context *context, tote_checkpoint *base, const tote_checkpoint *delta) {
  const tote_embedding *embedding = NULL;
  tote_tables tables = {.struct_size = sizeof tables};
  tote_embedding_options options = {.struct_size = sizeof options};
  if (tote_checkpoint_map(base, NULL, &embedding, &tables) != TOTE_OK) return;
  tote_delta_order order;
  PROMISE(!tote_checkpoint_options(base, &options) && !tote_delta_compare(delta, &tables, &order));
  if (tote_delta_apply(context, delta, embedding, &tables) == TOTE_OK)
    PROMISE(order == TOTE_DELTA_NEXT && !tote_checkpoint_verify(delta));
  look_up(context, &options, embedding, &tables);
}

/* Pairs the input with the stored checkpoint or the stored delta, whichever it is not. */
static void use_in_chain(tote_context *context, tote_checkpoint *input, bool is_delta) {
  tote_checkpoint *other = NULL;
  PROMISE(!tote_checkpoint_open(is_delta ? STORED "version-2-keyed.safetensors"
                                         : STORED "version-2-delta.safetensors",
                                &other));
  apply(context, is_delta ? other : input, is_delta ? input : other);
  tote_checkpoint_close(other);
}

/* Returns whether the file has a keyed table, and describes each. */
static bool describe_keys(const tote_checkpoint *checkpoint, int64_t tables) {
  bool found = false;
  for (int64_t t = 0; t < tables; t++)
    found |= !tote_checkpoint_describe_keys(
        checkpoint, t, &(tote_keys_info){.struct_size = sizeof(tote_keys_info)});
  return found;
}

/* Opens the input again, with the names of its tables. */
static void open_by_names(const tote_checkpoint_info *info) {
  tote_checkpoint *named = NULL;
  PROMISE(!tote_checkpoint_open_tables(path_of("in"), info->names, info->table_count, &named));
  tote_checkpoint_close(named);
}

static void describe_delta(const tote_checkpoint *delta, int64_t tables) {
  for (int64_t t = 0; t < tables; t++) {
    tote_delta_table_info info = {.struct_size = sizeof info};
    PROMISE(!tote_delta_describe_table(delta, t, &info));
  }
}

/* Loads the file into new tables, in which each one that is not pruned has `more_rows` more rows,
 * and then loads its first table again by name. Returns the status of the first load. */
static tote_status load(tote_context *context, const tote_checkpoint *checkpoint,
                        tote_embedding_options options, const char *first_name, int64_t more_rows) {
  tote_table_options *larger = calloc((size_t)options.table_count + 1, sizeof *larger);
  PROMISE(larger);
  for (int64_t t = 0; t < options.table_count; t++) {
    larger[t] = options.tables[t];
    if (!larger[t].remap || larger[t].remap == TOTE_REMAP_KEYED) larger[t].rows += more_rows;
  }
  options.tables = larger;
  tote_embedding *embedding = NULL;
  tote_tables tables = {.struct_size = sizeof tables};
  PROMISE(!tote_embedding_create(context, &options, &embedding));
  if (more_rows) PROMISE(!tote_tables_alloc(context, embedding, &tables));
  const tote_status status =
      more_rows ? tote_checkpoint_load_and_grow(context, checkpoint, embedding, &tables)
                : tote_checkpoint_load_new(context, checkpoint, embedding, NULL, &tables);
  if (!status && first_name && !more_rows && larger->remap != TOTE_REMAP_KEYED)
    PROMISE(!tote_checkpoint_load_table(context, checkpoint, first_name, embedding, &tables, 0));
  if (more_rows || !status) look_up(context, &options, embedding, &tables);
  tote_tables_free(context, &tables);
  tote_embedding_destroy(embedding);
  free(larger);
  return status;
}

static void use(tote_context *context, tote_checkpoint *checkpoint) {
  tote_embedding_options options = {.struct_size = sizeof options};
  PROMISE(!tote_checkpoint_options(checkpoint, &options));
  tote_checkpoint_info info = {.struct_size = sizeof info};
  PROMISE(!tote_checkpoint_describe(checkpoint, &info));
  const tote_status verified = tote_checkpoint_verify(checkpoint);
  check_status(verified, TOTE_BAD_FILE);
  if (!info.has_checksum) convert(context, checkpoint, info.table_count);
  if (info.model) use_in_chain(context, checkpoint, info.is_delta);
  if (info.table_count) open_by_names(&info);
  if (info.is_delta) {
    describe_delta(checkpoint, info.table_count);
    return;
  }
  /* A dictionary is checked when it is loaded, and so when a mapping has to rebuild it. */
  const tote_status if_keyed =
      describe_keys(checkpoint, info.table_count) ? TOTE_BAD_FILE : TOTE_OK;

  const tote_embedding *mapped = NULL;
  tote_tables mapped_tables = {.struct_size = sizeof mapped_tables};
  check_status(tote_checkpoint_map(checkpoint, NULL, &mapped, &mapped_tables), if_keyed);
  if (mapped) look_up(context, &options, mapped, &mapped_tables);

  for (int64_t more_rows = 0; more_rows < 2; more_rows++) {
    const tote_status loaded =
        load(context, checkpoint, options, info.table_count ? *info.names : NULL, more_rows);
    PROMISE(loaded == (info.has_checksum ? verified : TOTE_OK) || (loaded && loaded == if_keyed));
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static tote_context *context;
  const tote_context_options options = {.struct_size = sizeof options,
                                        .backend = TOTE_BACKEND_CPU,
                                        .isa = TOTE_ISA_PORTABLE,
                                        .threads = 1};
  if (!context) PROMISE(!tote_context_create(&options, &context));
  if (access(folder, F_OK)) make_folder(); /* A forked test removes it when it exits. */
  put_file("in", data, size);
  tote_checkpoint *checkpoint = NULL;
  const tote_status status = tote_checkpoint_open(path_of("in"), &checkpoint);
  const bool may_name_shards = size >= 8 && !memchr(data, 0, 8);
  check_status(status, may_name_shards && status == TOTE_IO_ERROR ? status : TOTE_BAD_FILE);
  if (checkpoint) use(context, checkpoint);
  tote_checkpoint_close(checkpoint);
  return 0;
}
