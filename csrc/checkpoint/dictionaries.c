/* This file moves the dictionaries of keyed tables between memory and files.
 *
 * A dictionary starts with its saved part, which is the truth. The index after that is derived, and
 * in memory its bytes depend on the order in which threads filled it. So a file gets an index that
 * is built afresh, which only a mapping uses: a load builds its own. */
#include <stdlib.h>

#include "checkpoint/format.h"
#include "ops/dictionary.h"
#include "common/dictionary.h"

static tote_status read_saved_part(const tote_checkpoint *c, int64_t table, char *to,
                                   int64_t bytes) {
  return tote_checkpoint_read(c, c->offsets[table][TOTE_REMAP], to, bytes);
}

/* Returns `status`, but blames the file for a dictionary that is not valid. */
static tote_status in_file(const tote_checkpoint *c, int64_t table, tote_status status) {
  TOTE_REQUIRE_IN_FILE(status != TOTE_INVALID_DATA, "in the ids of \"%.100s\", %s",
                       c->contents.names[table], tote_last_error());
  return status;
}

tote_status tote_rebuild_dictionary(tote_context *context, const tote_checkpoint *file,
                                    const tote_embedding *embedding, const tote_storage *storage,
                                    int64_t table, char *to) {
  const tote_table *t = &embedding->plan.tables[table];
  const int64_t bytes = tote_saved_key_bytes(t);
  TOTE_TRY(file ? read_saved_part(file, table, to, bytes)
                : tote_transfer(context, to, storage->remap + t->remap_offset, bytes));
  const tote_status status = tote_build_dictionary(t, to, bytes, t->rows, to);
  return file ? in_file(file, table, status) : status;
}

tote_status tote_save_dictionary(tote_context *context, tote_writer *writer,
                                 const tote_embedding *embedding, const tote_storage *storage,
                                 int64_t table) {
  const int64_t bytes = tote_dictionary_bytes(&embedding->plan.tables[table]);
  char *dictionary = malloc((size_t)bytes);
  if (!dictionary) return tote_fail_to("write it");
  tote_status status =
      tote_rebuild_dictionary(context, NULL, embedding, storage, table, dictionary);
  if (status == TOTE_OK) status = tote_writer_add_bytes(writer, dictionary, bytes);
  free(dictionary);
  return status;
}

/* Returns the size of the dictionaries of a plan's first `count` tables. */
static int64_t dictionaries_bytes(const tote_plan *plan, int64_t count) {
  int64_t bytes = 0;
  for (const tote_table *t = plan->tables; t < plan->tables + count; t++)
    if (tote_is_keyed(t)) bytes += tote_dictionary_bytes(t);
  return bytes;
}

typedef struct dictionary_reader {
  const tote_checkpoint *file;
  const tote_plan *plan;
  char *to;
  bool is_packed; /* whether they lie one after another, and not each at its remap_offset */
} dictionary_reader;

/* Reads and builds the dictionaries of tables [first, end), and returns a tote_status. */
static int64_t read_some(const void *argument, int64_t first, int64_t end) {
  const dictionary_reader *r = argument;
  int64_t packed_offset = dictionaries_bytes(r->plan, first);
  for (int64_t t = first; t < end; t++) {
    const tote_table *saved = &r->file->embedding->plan.tables[t], *table = &r->plan->tables[t];
    if (!tote_is_keyed(table)) continue;
    char *to = r->to + (r->is_packed ? packed_offset : table->remap_offset);
    /* A saved part is longer than the table's only by a sketch that the table will not keep. */
    const int64_t bytes = tote_saved_key_bytes(saved);
    TOTE_TRY(read_saved_part(r->file, t, to, tote_min(bytes, tote_saved_key_bytes(table))));
    TOTE_TRY(in_file(r->file, t, tote_build_dictionary(table, to, bytes, saved->rows, to)));
    packed_offset += tote_dictionary_bytes(table);
  }
  return TOTE_OK;
}

static tote_status read_all(const tote_context *context, const dictionary_reader *r) {
  const int64_t count = r->plan->table_count;
  return tote_run_on_threads(context, count, dictionaries_bytes(r->plan, count), read_some, r);
}

tote_status tote_read_dictionaries(const tote_context *context, const tote_checkpoint *c,
                                   const tote_embedding *embedding, const tote_storage *storage) {
  return read_all(context, &(dictionary_reader){c, &embedding->plan, storage->remap, false});
}

tote_status tote_stage_dictionaries(const tote_context *context, const tote_checkpoint *c,
                                    const tote_embedding *embedding, tote_scratch *staged) {
  const tote_plan *plan = &embedding->plan;
  const int64_t bytes = dictionaries_bytes(plan, plan->table_count);
  if (!bytes) return TOTE_OK;
  TOTE_TRY(tote_cpu_backend.allocate(0, bytes, &staged->data));
  staged->bytes = bytes;
  return read_all(context, &(dictionary_reader){c, plan, staged->data, true});
}

tote_status tote_store_dictionaries(tote_context *context, const tote_embedding *embedding,
                                    const tote_scratch *staged, const tote_storage *storage) {
  const tote_plan *plan = &embedding->plan;
  const char *next = staged->data;
  for (const tote_table *t = plan->tables; t < plan->tables + plan->table_count; t++) {
    if (!tote_is_keyed(t)) continue;
    const int64_t bytes = tote_dictionary_bytes(t);
    TOTE_TRY(tote_transfer(context, storage->remap + t->remap_offset, next, bytes));
    next += bytes;
  }
  return TOTE_OK;
}

void tote_free_dictionaries(tote_scratch *staged) {
  if (staged->bytes) tote_cpu_backend.release(0, staged->data, staged->bytes);
}

bool tote_can_map_dictionaries(const tote_checkpoint *c, const tote_embedding *embedding) {
  for (int64_t t = 0; t < embedding->plan.table_count; t++) {
    const tote_table *table = &embedding->plan.tables[t];
    if (tote_is_keyed(table) &&
        (c->contents.index_version != TOTE_KEY_INDEX_VERSION ||
         tote_dictionary_bytes(table) != tote_dictionary_bytes(&c->embedding->plan.tables[t])))
      return false;
  }
  return true;
}

tote_status tote_checkpoint_describe_keys(const tote_checkpoint *checkpoint, int64_t table,
                                          tote_keys_info *info) {
  TOTE_REQUIRE_POINTER(checkpoint);
  TOTE_TRY(tote_check_range("table", table, 0, checkpoint->options.table_count - 1));
  const tote_table *t = &checkpoint->embedding->plan.tables[table];
  TOTE_REQUIRE(tote_is_keyed(t),
               "table is %" PRId64 ", which has no dictionary; use tote_checkpoint_describe_table",
               table);
  int64_t header[TOTE_KEY_HEADER_BYTES / sizeof(int64_t)];
  TOTE_TRY(tote_with_path(checkpoint->path,
                          tote_checkpoint_read(checkpoint, checkpoint->offsets[table][TOTE_REMAP],
                                               header, sizeof header)));
  tote_keys_info result = {.struct_size = sizeof result};
  tote_describe_dictionary(t, header, &result);
  return tote_write_struct("info", &result, sizeof result, info,
                           TOTE_SIZE_THROUGH(tote_keys_info, refused));
}
