/* This file implements the scratch files and the saved and loaded tables that stored.h
 * declares. */
#define _GNU_SOURCE
#include "stored.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PATH_SIZE = 4096 };
static char folder[PATH_SIZE / 2];

static int visit_files(bool remove_them) {
  DIR *listing = opendir(folder);
  int count = 0;
  for (struct dirent *entry; listing && (entry = readdir(listing));) {
    if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
    count++;
    if (remove_them) unlinkat(dirfd(listing), entry->d_name, 0);
  }
  if (listing) closedir(listing);
  return count;
}

static void remove_folder(tote_context *owner, void *object) {
  (void)owner, (void)object;
  visit_files(true);
  rmdir(folder);
  *folder = 0;
}

const char *scratch_path(const char *name) {
  if (!*folder) {
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/tote test XXXXXX", parent && *parent ? parent : "/tmp");
    CHECK(mkdtemp(folder));
    defer(remove_folder, NULL);
  }
  char *path = host_array(PATH_SIZE, 1);
  snprintf(path, PATH_SIZE, "%s/%s", folder, name);
  return path;
}

int scratch_file_count(void) { return visit_files(false); }

tote_view read_file(const char *path) {
  FILE *file = fopen(path, "rb");
  CHECK_THAT(file && !fseek(file, 0, SEEK_END), "cannot read %s", path);
  tote_buffer bytes = host_buffer(TOTE_BYTE, ftell(file));
  CHECK(!fseek(file, 0, SEEK_SET));
  CHECK_EQUAL(fread(bytes.data, 1, (size_t)bytes.count, file), bytes.count);
  fclose(file);
  return tote_view_of(bytes);
}

void write_file(const char *path, tote_view bytes) {
  remove(path); /* ext4 syncs a file that was truncated and written again */
  FILE *file = fopen(path, "wb");
  CHECK(file);
  CHECK_EQUAL(fwrite(bytes.data, 1, (size_t)bytes_of(bytes), file), bytes_of(bytes));
  CHECK(!fclose(file));
}

const char *plain_file(const char *header, tote_view data) {
  const size_t length = strlen(header);
  const tote_buffer bytes = host_buffer(TOTE_BYTE, 8 + (int64_t)length + bytes_of(data));
  memcpy(bytes.data, &length, 8);
  memcpy((char *)bytes.data + 8, header, length);
  if (data.count) memcpy((char *)bytes.data + 8 + length, data.data, (size_t)bytes_of(data));
  const char *path = scratch_path("plain");
  write_file(path, tote_view_of(bytes));
  return path;
}

static void free_stored(tote_context *owner, void *object) {
  const stored *s = object;
  tote_tables_free(owner, (tote_tables *)s->tables);
  tote_embedding_destroy((tote_embedding *)s->embedding);
}

stored adopt(tote_embedding *embedding, tote_tables *tables) {
  stored *s = host_array(1, sizeof *s);
  *s = (stored){embedding, tables};
  defer(free_stored, s);
  return *s;
}

static bool is_in_file(tote_embedding_options options) {
  for (int64_t t = 0; t < options.table_count; t++)
    if (options.tables[t].placement == TOTE_PLACE_FILE) return true;
  return false;
}

stored without_tables(tote_embedding_options options, tote_tables **tables) {
  tote_embedding *embedding = NULL;
  *tables = host_array(1, sizeof **tables);
  (*tables)->struct_size = sizeof **tables;
  OK(tote_embedding_create(context(), &options, &embedding));
  return adopt(embedding, *tables);
}

stored zeroed_tables(tote_embedding_options options) {
  tote_tables *tables = NULL;
  const stored s = without_tables(options, &tables);
  if (is_in_file(options))
    OK(tote_tables_open(context(), s.embedding, scratch_path("tables"), TOTE_FILE_CREATE, tables));
  else
    OK(tote_tables_alloc(context(), s.embedding, tables));
  return s;
}

tote_embedding_info info_of(stored s) {
  tote_embedding_info info = {.struct_size = sizeof info};
  OK(tote_embedding_describe(s.embedding, &info));
  return info;
}

tote_table_info table_of(stored s, int64_t table) {
  tote_table_info info = {.struct_size = sizeof info};
  OK(tote_embedding_describe_table(s.embedding, table, &info));
  return info;
}

static void fill(tote_buffer buffer, double low, double high) {
  const tote_view values = random_array(buffer.type, buffer.count, low, high);
  OK(tote_copy(context(), buffer.data, values.data, bytes_of(values)));
}

stored random_tables(tote_embedding_options options) {
  const stored s = zeroed_tables(options);
  for (int64_t t = 0; t < options.table_count; t++) {
    const tote_table_info table = table_of(s, t);
    const tote_view values = upload(random_array(TOTE_FP32, table.rows * table.width, -1, 1));
    OK(tote_tables_write(context(), s.embedding, s.tables, t, 0, NULL, &values));
    if (!table.remap) continue;
    int64_t *ids = host_array(table.rows, sizeof *ids);
    for (int64_t r = 0; r < table.rows; r++)
      ids[r] = (table.rows - 1 - r) * (table.id_count / table.rows);
    OK(tote_tables_set_ids(context(), s.embedding, s.tables, t, ids, table.rows));
  }
  for (int i = 0; i < 2; i++) fill(s.tables->state[i], 0.25, 1);
  const int64_t updates = 1 + random_below(INT64_C(1) << 40);
  OK(tote_copy(context(), s.tables->updates.data, &updates, sizeof updates));
  return s;
}

tote_embedding_options random_options(void) {
  const tote_type types[] = {TOTE_FP32, TOTE_FP16, TOTE_BF16, TOTE_FP8,
                             TOTE_INT8, TOTE_INT4, TOTE_INT2};
  const int32_t alignments[] = {0, 0, 1, 4, 16, 256};
  const bool serving = one_in(2);
  tote_table_options *tables = host_array(4, sizeof *tables);
  int32_t *features = host_array(5, sizeof *features);
  tote_embedding_options o = {
      .struct_size = sizeof o, .tables = tables, .feature_tables = features};
  o.table_count = 1 + random_below(4);
  o.feature_count = 1 + random_below(5);
  o.pooling = PICK(POOLINGS);
  o.bad_ids = (tote_bad_ids)random_below(3);
  o.optimizer = serving ? TOTE_SGD : PICK(OPTIMIZERS);
  o.row_alignment = PICK(alignments);
  o.table_alignment = PICK(alignments);
  for (tote_table_options *t = tables; t < tables + o.table_count; t++) {
    *t = TABLE(.rows = random_below(9));
    t->width = one_in(4) ? 32 : 1 + random_below(40);
    if (o.pooling == TOTE_POOL_NONE) t->width = tables->width;
    t->type = types[random_below(serving ? COUNT(types) : 3)];
    if (t->type == TOTE_FP8 && one_in(2)) t->exponent_bits = 5, t->exponent_bias = -2;
    t->remap = serving ? (tote_remap)random_below(3) : TOTE_REMAP_NONE;
    if (t->remap) t->id_count = t->rows + random_below(20);
    if (t->remap == TOTE_REMAP_HASH && one_in(2)) t->id_count += INT64_C(1) << 40;
  }
  for (int f = 0; f < o.feature_count; f++) features[f] = (int32_t)random_below(o.table_count);
  return o;
}

const char *save(stored s, const char *path) {
  OK(tote_checkpoint_save(context(), s.embedding, s.tables, path, NULL));
  return path;
}

static void close_checkpoint(tote_context *owner, void *object) {
  (void)owner;
  tote_checkpoint_close(object);
}

tote_checkpoint *open_checkpoint(const char *path) {
  tote_checkpoint *checkpoint = NULL;
  OK(tote_checkpoint_open(path, &checkpoint));
  defer(close_checkpoint, checkpoint);
  return checkpoint;
}

tote_embedding_options saved_options(const tote_checkpoint *checkpoint) {
  tote_embedding_options options = {.struct_size = sizeof options};
  OK(tote_checkpoint_options(checkpoint, &options));
  return options;
}

stored load(const tote_checkpoint *checkpoint, tote_embedding_options options) {
  const stored s = zeroed_tables(options);
  OK(tote_checkpoint_load(context(), checkpoint, s.embedding, s.tables));
  return s;
}

tote_status map_as(tote_checkpoint *checkpoint, const tote_embedding_options *options, stored *s) {
  tote_tables *tables = host_array(1, sizeof *tables);
  tables->struct_size = sizeof *tables;
  s->tables = tables;
  return tote_checkpoint_map(checkpoint, options, &s->embedding, tables);
}

stored map(tote_checkpoint *checkpoint) {
  stored s;
  OK(map_as(checkpoint, NULL, &s));
  return s;
}

tote_view rows_of(stored s, int64_t table, tote_type type) {
  const tote_table_info t = table_of(s, table);
  const tote_buffer rows =
      device_buffer(type, t.rows * (type == TOTE_BYTE ? t.row_bytes : t.width));
  OK(tote_tables_read(context(), s.embedding, s.tables, table, 0, NULL, &rows));
  return download(rows);
}

tote_view look_up(stored s, tote_view ids) {
  const tote_buffer all = host_buffer(ids.type, ids.count * info_of(s).feature_count);
  for (int64_t i = 0; i < all.count; i++)
    reference_store(all.type, all.data, i, element(ids, i % ids.count));
  const tote_batch host = single_id_bags(tote_view_of(all)), batch = upload_batch(&host);
  int64_t count = 0;
  OK(tote_embedding_output_count(s.embedding, &batch, &count));
  const tote_buffer output = device_buffer(TOTE_FP32, count);
  OK(tote_embedding_forward(context(), s.embedding, s.tables, &batch, &output));
  return download(output);
}

static tote_view bytes_at(tote_buffer buffer, int64_t offset, int64_t count) {
  return download((tote_buffer){count ? (char *)buffer.data + offset : NULL, count, TOTE_BYTE});
}

void check_same_rows(stored a, stored b) {
  CHECK_EQUAL(info_of(a).table_count, info_of(b).table_count);
  for (int64_t t = 0; t < info_of(a).table_count; t++) {
    const tote_table_info x = table_of(a, t), y = table_of(b, t);
    CHECK(x.type == y.type && x.width == y.width && x.remap == y.remap && x.id_count == y.id_count);
    CHECK(x.exponent_bits == y.exponent_bits && x.exponent_bias == y.exponent_bias);
    CHECK(same_bits(rows_of(a, t, TOTE_BYTE), rows_of(b, t, TOTE_BYTE)));
    CHECK(same_bits(bytes_at(a.tables->remap, x.remap_offset, x.remap_bytes),
                    bytes_at(b.tables->remap, y.remap_offset, y.remap_bytes)));
  }
}

tote_view state_of(stored s, int64_t table, int64_t index) {
  tote_state_info at = {.struct_size = sizeof at};
  OK(tote_embedding_describe_state(s.embedding, table, index, &at));
  const tote_buffer buffer = (at.is_far ? s.tables->far_state : s.tables->state)[at.buffer];
  return bytes_at(buffer, 4 * at.offset, 4 * table_of(s, table).rows * at.width);
}

void check_same(stored a, stored b) {
  const tote_embedding_info p = info_of(a), q = info_of(b);
  CHECK(p.optimizer == q.optimizer && p.pooling == q.pooling && p.bad_ids == q.bad_ids);
  CHECK(p.feature_count == q.feature_count && p.total_width == q.total_width);
  check_same_rows(a, b);
  CHECK(same_bits(download(a.tables->updates), download(b.tables->updates)));
  for (int64_t t = 0; t < p.table_count; t++)
    for (int64_t s = 0; s < p.states; s++) CHECK(same_bits(state_of(a, t, s), state_of(b, t, s)));
}
