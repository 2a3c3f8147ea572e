/* Builds, restores and describes the dictionaries of keyed tables, and edits the ids in them. */
#include "ops/dictionary.h"

#include "ops/changes.h"
#include "ops/hold.h"
#include "ops/stages.h"

/* ---- Building, on the host */

/* Makes the index of a dictionary that has only its saved part, and counts its ids. */
static tote_status index_records(const tote_dictionary *d, const char *name) {
  d->header->size = 0;
  for (int64_t row = 0; row < d->rows; row++) {
    const uint64_t later = d->records[tote_min(row + TOTE_KEYS_AHEAD, d->rows - 1)].key;
    tote_prefetch_key(tote_home_bucket(d, tote_key_hash(later)));
    const uint64_t key = d->records[row].key;
    if (!key) continue;
    const int64_t earlier = tote_locate_key(d, key, -1).row;
    if (earlier >= 0)
      return tote_fail(TOTE_INVALID_DATA,
                       "%s gives the id %" PRId64 " to rows %" PRId64 " and %" PRId64
                       "; an id can have only one row",
                       name, tote_id_of(key), earlier, row);
    tote_link_key(d, key, row, false);
    d->header->size++;
  }
  return TOTE_OK;
}

tote_status tote_build_keys(const tote_table *table, const int64_t *ids, void *memory) {
  const tote_dictionary d = tote_dictionary_at(memory, table);
  memset(memory, 0, (size_t)tote_dictionary_bytes(table));
  for (int64_t row = 0; row < d.rows; row++) d.records[row].key = tote_key_of(ids[row]);
  TOTE_TRY(index_records(&d, "ids"));
  d.header->admitted = d.header->size;
  return TOTE_OK;
}

/* Checks that no time in a dictionary is in the future, where it would hold a row for ever. */
static tote_status check_times(const tote_dictionary *d, int64_t rows) {
  bool is_sound = d->header->clock <= TOTE_LAST_TIME;
  for (int64_t row = 0; row < rows; row++)
    is_sound &= tote_last_used(d->records[row].use) <= (int64_t)d->header->clock;
  return is_sound ? TOTE_OK
                  : tote_fail(TOTE_INVALID_DATA, "the saved dictionary is damaged: it has a time "
                                                 "that is later than its clock; use another copy");
}

tote_status tote_build_dictionary(const tote_table *table, const void *saved, int64_t bytes,
                                  int64_t rows, void *memory) {
  if (rows < 0 || rows > table->rows)
    return tote_fail(TOTE_INVALID_DATA,
                     "the saved dictionary has %" PRId64 " rows, but the table has %" PRId64
                     "; use a table that is at least as large",
                     rows, table->rows);
  const tote_table with_sketch = {.rows = rows, .keys.admit_after = 2};
  int64_t kept = tote_sketch_offset(rows);
  if (bytes != kept && bytes != tote_saved_key_bytes(&with_sketch))
    return tote_fail(TOTE_INVALID_DATA,
                     "the saved dictionary has %" PRId64 " bytes, which is not that of %" PRId64
                     " rows; pass its table's key_bytes and rows",
                     bytes, rows);
  /* A sketch cannot change its size, so that of a table that grows starts empty. */
  const bool keeps_sketch = rows == table->rows && bytes == tote_saved_key_bytes(table);
  if (keeps_sketch) kept = bytes;
  if (saved != memory) memcpy(memory, saved, (size_t)kept);
  memset((char *)memory + kept, 0, (size_t)(tote_dictionary_bytes(table) - kept));
  const tote_dictionary d = tote_dictionary_at(memory, table);
  if (!keeps_sketch) d.header->sightings = 0;
  TOTE_TRY(check_times(&d, rows));
  return index_records(&d, "the saved dictionary");
}

static void release_built(const tote_table *table, void *built) {
  tote_cpu_backend.release(0, built, tote_dictionary_bytes(table));
}

/* Builds a dictionary in a new block of host memory, so that damage leaves the table's own intact.
 * After a success, the caller passes the block to release_built. */
static tote_status build_aside(const tote_table *table, const void *saved, int64_t bytes,
                               int64_t rows, void **built) {
  TOTE_TRY(tote_cpu_backend.allocate(0, tote_dictionary_bytes(table), built));
  const tote_status status = tote_build_dictionary(table, saved, bytes, rows, *built);
  if (status != TOTE_OK) release_built(table, *built);
  return status;
}

tote_status tote_restore_dictionary(tote_context *context, const tote_embedding *embedding,
                                    const tote_storage *storage, int64_t table, const void *saved,
                                    int64_t bytes, int64_t rows) {
  const tote_table *t = &embedding->plan.tables[table];
  void *built = NULL;
  TOTE_TRY(build_aside(t, saved, bytes, rows, &built));
  tote_status status = tote_mark_range(context, embedding, storage, table, 0, t->rows);
  if (status == TOTE_OK)
    status =
        tote_transfer(context, storage->remap + t->remap_offset, built, tote_dictionary_bytes(t));
  release_built(t, built);
  return status;
}

void tote_describe_dictionary(const tote_table *table, const void *header, tote_keys_info *info) {
  tote_key_header h;
  memcpy(&h, header, sizeof h);
  *info = (tote_keys_info){.struct_size = sizeof *info,
                           .capacity = table->rows,
                           .size = tote_key_count(&(tote_dictionary){&h, .rows = table->rows}),
                           .admitted = (int64_t)h.admitted,
                           .evicted = (int64_t)h.evicted,
                           .erased = (int64_t)h.erased,
                           .refused = (int64_t)h.refused};
}

/* ---- Edits, on the device */

enum { EDIT_COST = 32 }; /* of an id, in elements */

static tote_key_edit edit_of(tote_key_edit_kind kind, const tote_storage *storage,
                             const tote_table *table) {
  return (tote_key_edit){kind, tote_dictionary_of(storage, table),
                         .marks = tote_marks_of(storage, table)};
}

/* This reads or writes the ids of some rows. Its arrays are in host memory. */
typedef struct listed_edit {
  tote_key_edit edit;
  const int64_t *rows;
  int64_t *ids;
  int64_t count;
} listed_edit;

/* Copies `count` INT64s between the host and the device, as a stage. */
static void enqueue_transfer(tote_pipeline *pipeline, void *to, const void *from, int64_t count) {
  if (pipeline->idle) return;
  pipeline->status = tote_transfer(pipeline->context, to, from, count * (int64_t)sizeof(int64_t));
  pipeline->idle = pipeline->status != TOTE_OK;
}

static void enqueue_listed_edit(tote_pipeline *pipeline, void *argument) {
  const listed_edit *listed = argument;
  const int64_t count = listed->count;
  tote_key_edit edit = listed->edit;
  int64_t *rows = tote_pipeline_alloc(pipeline, count, sizeof *rows);
  edit.rows = rows;
  edit.row_ids = tote_pipeline_alloc(pipeline, count, sizeof *edit.row_ids);
  enqueue_transfer(pipeline, rows, listed->rows, count);
  if (edit.kind == TOTE_READ_IDS) {
    TOTE_ENQUEUE_MAP(pipeline, key_edit, &edit, count, EDIT_COST);
    enqueue_transfer(pipeline, listed->ids, edit.row_ids, count);
    return;
  }
  enqueue_transfer(pipeline, edit.row_ids, listed->ids, count);
  TOTE_ENQUEUE_MAP(pipeline, key_edit, &edit, count, EDIT_COST);
  edit.kind = TOTE_LINK_IDS;
  TOTE_ENQUEUE_MAP(pipeline, key_edit, &edit, count, EDIT_COST);
}

tote_status tote_read_row_ids(tote_context *context, const tote_embedding *embedding,
                              const tote_storage *storage, int64_t table, const int64_t *rows,
                              int64_t count, int64_t *ids) {
  listed_edit listed = {edit_of(TOTE_READ_IDS, storage, &embedding->plan.tables[table]), rows, NULL,
                        count};
  listed.ids = ids;
  return count ? tote_run_stages(context, enqueue_listed_edit, &listed) : TOTE_OK;
}

tote_status tote_write_row_ids(tote_context *context, const tote_embedding *embedding,
                               const tote_storage *storage, int64_t table, const int64_t *rows,
                               int64_t count, const int64_t *ids) {
  listed_edit listed = {edit_of(TOTE_UNLINK_IDS, storage, &embedding->plan.tables[table]), rows,
                        (int64_t *)ids, count};
  if (count) TOTE_TRY(tote_run_stages(context, enqueue_listed_edit, &listed));
  return context->backend->synchronize(context);
}

/* ---- The public calls */

static tote_status check_keyed(const tote_embedding *embedding, int64_t table) {
  TOTE_TRY(tote_check_range("table", table, 0, embedding->plan.table_count - 1));
  TOTE_REQUIRE(tote_is_keyed(&embedding->plan.tables[table]),
               "table is %" PRId64 ", which is not keyed; give it TOTE_REMAP_KEYED in its options",
               table);
  return TOTE_OK;
}

/* Starts a call on one keyed table, which needs no optimizer state. */
static tote_status begin_keyed(tote_context *context, const tote_embedding *embedding,
                               const tote_tables *tables, int64_t table, tote_storage *storage) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_TRY(check_keyed(embedding, table));
  return tote_validate_tables(embedding, tables, false, storage);
}

tote_status tote_tables_erase(tote_context *context, const tote_embedding *embedding,
                              const tote_tables *tables, int64_t table, const tote_view *ids) {
  tote_storage storage;
  TOTE_TRY(begin_keyed(context, embedding, tables, table, &storage));
  TOTE_REQUIRE_POINTER(ids);
  TOTE_TRY(tote_check_array("ids", *ids, TOTE_INTS));
  tote_key_edit edit = edit_of(TOTE_ERASE_IDS, &storage, &embedding->plan.tables[table]);
  edit.ids = *ids;
  TOTE_HOLD(context, embedding, &storage, TOTE_USE_STEP);
  return tote_end_call(context, tote_run_map(context, (tote_map_job){TOTE_MAP_key_edit, &edit,
                                                                     ids->count, EDIT_COST, 0}));
}

tote_status tote_tables_expire(tote_context *context, const tote_embedding *embedding,
                               const tote_tables *tables, int64_t table, int64_t age) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  if (table != TOTE_ALL_TABLES) TOTE_TRY(check_keyed(embedding, table));
  TOTE_TRY(tote_validate_tables(embedding, tables, true, &lookup.storage));
  TOTE_TRY(tote_check_range("age", age, 0, INT64_MAX));
  TOTE_HOLD(context, embedding, &lookup.storage, TOTE_USE_STEP);
  const int64_t end = table == TOTE_ALL_TABLES ? embedding->plan.table_count : table + 1;
  for (int64_t number = tote_max(table, 0); number < end; number++) {
    const tote_table *t = &embedding->plan.tables[number];
    if (!tote_is_keyed(t)) continue;
    tote_key_edit edit = edit_of(TOTE_EXPIRE_IDS, &lookup.storage, t);
    edit.updates = lookup.storage.updates;
    edit.age = tote_max(age, t->keys.hold);
    edit.shares = tote_share_count(context, 1, 0, t->rows);
    TOTE_TRY(tote_run_map(
        context, (tote_map_job){TOTE_MAP_key_edit, &edit, edit.shares, t->rows / edit.shares, 0}));
  }
  return tote_end_call(context, TOTE_OK);
}

tote_status tote_keys_describe(tote_context *context, const tote_embedding *embedding,
                               const tote_tables *tables, int64_t table, tote_keys_info *info) {
  tote_storage storage;
  TOTE_TRY(begin_keyed(context, embedding, tables, table, &storage));
  TOTE_TRY(tote_wait_for_earlier_work(context));
  const tote_table *t = &embedding->plan.tables[table];
  TOTE_HOLD(context, embedding, &storage, TOTE_USE_LOOKUP);
  tote_key_header header;
  TOTE_TRY(tote_transfer(context, &header, storage.remap + t->remap_offset, sizeof header));
  tote_keys_info result;
  tote_describe_dictionary(t, &header, &result);
  return tote_write_struct("info", &result, sizeof result, info,
                           TOTE_SIZE_THROUGH(tote_keys_info, refused));
}

tote_status tote_keys_restore(tote_context *context, const tote_embedding *embedding,
                              const tote_tables *tables, int64_t table, const void *saved,
                              int64_t bytes, int64_t rows) {
  tote_storage storage;
  TOTE_TRY(begin_keyed(context, embedding, tables, table, &storage));
  TOTE_REQUIRE_POINTER(saved);
  TOTE_TRY(tote_wait_for_earlier_work(context));
  TOTE_HOLD(context, embedding, &storage, TOTE_USE_FILL);
  return tote_restore_dictionary(context, embedding, &storage, table, saved, bytes, rows);
}

tote_status tote_keys_check(const tote_embedding *embedding, int64_t table, const void *saved,
                            int64_t bytes, int64_t rows) {
  TOTE_REQUIRE_POINTER(embedding);
  TOTE_TRY(check_keyed(embedding, table));
  TOTE_REQUIRE_POINTER(saved);
  const tote_table *t = &embedding->plan.tables[table];
  void *built = NULL;
  TOTE_TRY(build_aside(t, saved, bytes, rows, &built));
  release_built(t, built);
  return TOTE_OK;
}

tote_status tote_keys_build(const tote_embedding *embedding, int64_t table, const void *saved,
                            int64_t bytes, int64_t rows, void *built, int64_t built_bytes) {
  TOTE_REQUIRE_POINTER(embedding);
  TOTE_TRY(check_keyed(embedding, table));
  TOTE_REQUIRE_POINTER(saved);
  TOTE_REQUIRE_POINTER(built);
  const tote_table *t = &embedding->plan.tables[table];
  TOTE_REQUIRE(built_bytes == tote_dictionary_bytes(t) && (uintptr_t)built % 8 == 0,
               "built has %" PRId64 " bytes at %p; give it %" PRId64 ", aligned to 8", built_bytes,
               built, tote_dictionary_bytes(t));
  return tote_build_dictionary(t, saved, bytes, rows, built);
}
