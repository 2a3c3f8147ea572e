/* Reads, writes and randomizes the rows of a table, and sets and gets the ids of a pruned or
 * keyed one. */
#include "core/system.h"
#include "ops/changes.h"
#include "ops/dictionary.h"
#include "ops/hold.h"
#include "ops/quantize.h"
#include "common/remap.h"

static tote_scheme scheme_of(tote_type type) {
  switch (type) {
  case TOTE_FP8: return TOTE_SCHEME_HFP8;
  case TOTE_INT8: return TOTE_SCHEME_INT8;
  case TOTE_INT4: return TOTE_SCHEME_INT4;
  case TOTE_INT2: return TOTE_SCHEME_INT2;
  case TOTE_TRAINED_INT8: return TOTE_SCHEME_8BIT;
  default: return TOTE_SCHEME_PLAIN;
  }
}

tote_quantize_job tote_table_quantize_job(const tote_table *table, tote_action action,
                                          void *bytes) {
  return (tote_quantize_job){
      .action = action,
      .scheme = scheme_of(table->type),
      .scale_first = tote_is_scaled(table->type),
      .refuses_clamping = true,
      .search = true,
      .plain_type = table->type,
      .minifloat = table->fp8,
      .largest = table->type == TOTE_FP8 ? tote_minifloat_limit(table->fp8, 1) : 0.0f,
      .width = table->width,
      .groups = 1,
      .group = table->width,
      .group_bytes = (int32_t)tote_row_bytes(table->type, table->width),
      .bytes = bytes,
      .byte_stride = table->row_stride,
      .table = -1};
}

/* Starts a call on one table, and validates the table's index and the buffers. */
static tote_status begin_table(tote_context *context, const tote_embedding *embedding,
                               const tote_tables *tables, int64_t table, tote_storage *storage) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_TRY(tote_check_range("table", table, 0, embedding->plan.table_count - 1));
  return tote_validate_tables(embedding, tables, false, storage);
}

/* Orders direct access to rows with the other calls on the cache. Call it before and after the
 * access. Emptying the cache is costly, so `empty` is set only if the cache may hold those rows. */
static tote_status sync_with_cache(tote_context *context, const tote_embedding *embedding,
                                   const tote_storage *storage, bool empty) {
  return (empty ? tote_empty_cache : tote_order_with_cache)(context, embedding, storage);
}

/* Starts reading the pages of a job's rows, since the mapping of a table file has no read-ahead.
 * Asking for all of them at once is safe: they take about as much memory as the caller's values. */
static void prefetch_file_rows(const tote_quantize_job *job) {
  if (!job->byte_rows.count)
    tote_prefetch_pages((uintptr_t)job->bytes, job->rows * job->byte_stride);
  for (int64_t i = 0; i < job->byte_rows.count; i++) {
    const int64_t row = tote_int_at(job->byte_rows, i);
    if (row >= 0 && row < job->byte_row_count)
      tote_prefetch_pages((uintptr_t)(job->bytes + row * job->byte_stride), job->group_bytes);
  }
}

/* Validates the arguments of a write (TOTE_ENCODE) or a read (TOTE_DECODE), as one quantize job. */
static tote_status plan_transfer(const tote_table *table, const tote_storage *storage,
                                 int64_t first_row, const tote_view *rows, tote_view values,
                                 tote_action action, tote_quantize_job *job) {
  TOTE_TRY(tote_check_array("values", values, TOTE_FLOATS | TOTE_ONLY(TOTE_BYTE)));
  *job = tote_table_quantize_job(table, action, NULL);
  job->search = false; /* Lookups wait for a write, and its bytes are to be FBGEMM's. */
  if (values.type == TOTE_BYTE) {
    job->scheme = TOTE_SCHEME_COPY;
    job->width = job->group = job->group_bytes;
  }
  TOTE_REQUIRE(values.count % job->width == 0,
               "values.count is %" PRId64 "; it must be a multiple of the %" PRId64 " in a row",
               values.count, job->width);
  job->rows = values.count / job->width;
  if (rows) {
    TOTE_REQUIRE(first_row == 0, "first_row is %" PRId64 " but rows is set; leave it 0", first_row);
    TOTE_TRY(tote_check_range("rows.count", rows->count, 0, TOTE_MAX_IDS));
    TOTE_TRY(tote_check_sized("rows", *rows, TOTE_INTS, job->rows, "one for each row of values"));
    job->byte_rows = *rows;
    job->byte_row_count = table->rows;
  } else {
    TOTE_REQUIRE(first_row >= 0 && first_row <= table->rows - job->rows,
                 "first_row is %" PRId64 " and values has %" PRId64
                 " rows; they must lie within the table's %" PRId64,
                 first_row, job->rows, table->rows);
  }
  if (job->rows == 0) return TOTE_OK;
  if (table->rows)
    job->bytes = (uint8_t *)tote_rows_of(storage, table) + first_row * table->row_stride;
  job->all_or_nothing = action == TOTE_ENCODE;
  job->values = (char *)values.data;
  job->value_type = values.type;
  job->value_stride = job->width * tote_type_size(values.type);
  if (table->placement == TOTE_PLACE_FILE) prefetch_file_rows(job);
  return TOTE_OK;
}

/* Runs a job from plan_transfer on tables that are held, and marks the rows that it writes. */
static tote_status run_transfer(tote_context *context, const tote_embedding *embedding,
                                const tote_storage *storage, int64_t table, int64_t first_row,
                                const tote_quantize_job *job) {
  const bool cached = embedding->plan.tables[table].placement == TOTE_PLACE_CACHED;
  const bool writes = job->action == TOTE_ENCODE;
  TOTE_TRY(sync_with_cache(context, embedding, storage, cached));
  TOTE_TRY(tote_collect_fault(context, context->backend->quantize(context, job)));
  if (writes)
    TOTE_TRY(job->byte_rows.count
                 ? tote_mark_rows(context, embedding, storage, table, job->byte_rows)
                 : tote_mark_range(context, embedding, storage, table, first_row, job->rows));
  return sync_with_cache(context, embedding, storage, cached && writes);
}

tote_status tote_transfer_held_rows(tote_context *context, const tote_embedding *embedding,
                                    const tote_storage *storage, int64_t table, int64_t first_row,
                                    const tote_view *rows, tote_view values, tote_action action) {
  tote_quantize_job job;
  TOTE_TRY(plan_transfer(&embedding->plan.tables[table], storage, first_row, rows, values, action,
                         &job));
  return job.rows ? run_transfer(context, embedding, storage, table, first_row, &job) : TOTE_OK;
}

/* Writes rows of a table or reads them, with the tables held. */
static tote_status transfer_rows(tote_context *context, const tote_embedding *embedding,
                                 const tote_tables *tables, int64_t index, int64_t first_row,
                                 const tote_view *rows, tote_view values, tote_action action) {
  tote_storage storage;
  TOTE_TRY(begin_table(context, embedding, tables, index, &storage));
  const tote_table *table = &embedding->plan.tables[index];
  tote_quantize_job job;
  TOTE_TRY(plan_transfer(table, &storage, first_row, rows, values, action, &job));
  if (job.rows == 0) return TOTE_OK;
  TOTE_HOLD(context, embedding, &storage,
            action == TOTE_ENCODE                   ? TOTE_USE_FILL
            : table->placement == TOTE_PLACE_CACHED ? TOTE_USE_UPKEEP
                                                    : TOTE_USE_LOOKUP);
  TOTE_TRY(run_transfer(context, embedding, &storage, index, first_row, &job));
  return tote_end_call(context, TOTE_OK);
}

tote_status tote_tables_write(tote_context *context, const tote_embedding *embedding,
                              const tote_tables *tables, int64_t table, int64_t first_row,
                              const tote_view *rows, const tote_view *values) {
  TOTE_REQUIRE_POINTER(values);
  return transfer_rows(context, embedding, tables, table, first_row, rows, *values, TOTE_ENCODE);
}

tote_status tote_tables_read(tote_context *context, const tote_embedding *embedding,
                             const tote_tables *tables, int64_t table, int64_t first_row,
                             const tote_view *rows, const tote_buffer *values) {
  TOTE_REQUIRE_POINTER(values);
  return transfer_rows(context, embedding, tables, table, first_row, rows, tote_view_of(*values),
                       TOTE_DECODE);
}

/* Checks that a table can hold random weights from `low` to `high`. */
static tote_status check_random_range(const tote_table *table, int64_t index, float low,
                                      float high) {
  TOTE_REQUIRE(tote_is_trainable(table->type),
               "table %" PRId64 " is %s; fill a quantized table with tote_tables_write", index,
               tote_type_name(table->type));
  TOTE_REQUIRE(fmaxf(-low, high) < tote_least_overflow(table->type),
               "low is %g and high is %g, but table %" PRId64 " is %s; use values that it can hold",
               low, high, index, tote_type_name(table->type));
  return TOTE_OK;
}

tote_status tote_tables_randomize(tote_context *context, const tote_embedding *embedding,
                                  const tote_tables *tables, int64_t table, uint64_t seed,
                                  float low, float high) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_TRY(tote_validate_tables(embedding, tables, false, &lookup.storage));
  const tote_plan *plan = &embedding->plan;
  TOTE_TRY(tote_check_range("table", table, TOTE_ALL_TABLES, plan->table_count - 1));
  TOTE_REQUIRE(low <= high && tote_is_finite(high - low),
               "low is %g and high is %g; use finite values with low at most high", low, high);
  const int64_t end = table == TOTE_ALL_TABLES ? plan->table_count : table + 1;
  bool cached = false;
  for (int64_t t = tote_max(table, 0); t < end; t++) {
    TOTE_TRY(check_random_range(&plan->tables[t], t, low, high));
    cached |= plan->tables[t].placement == TOTE_PLACE_CACHED;
  }
  TOTE_HOLD(context, embedding, &lookup.storage, TOTE_USE_FILL);
  TOTE_TRY(sync_with_cache(context, embedding, &lookup.storage, cached));
  for (int64_t t = tote_max(table, 0); t < end; t++) {
    const tote_randomize_job job = {plan->tables[t],
                                    tote_storage_for(&lookup.storage, &plan->tables[t]).weights,
                                    tote_table_key(seed, 0, t), low, high};
    if (job.table.rows) TOTE_TRY(context->backend->randomize(context, &job));
    TOTE_TRY(tote_mark_range(context, embedding, &lookup.storage, t, 0, job.table.rows));
  }
  return sync_with_cache(context, embedding, &lookup.storage, cached);
}

tote_status tote_build_remap(const tote_table *table, const int64_t *ids, void *memory) {
  if (tote_is_keyed(table)) return tote_build_keys(table, ids, memory);
  const tote_buffer built = {memory, tote_remap_length(table), tote_remap_type(table)};
  const tote_view remap = tote_view_of(built);
  const bool hashed = table->remap == TOTE_REMAP_HASH;
  /* A hash table stores pairs of id + 1 and row, so that zeros are free slots. An array stores -1
   * for an id that has no row. */
  memset(memory, hashed ? 0 : 0xff, (size_t)(remap.count * tote_remap_element_size(table)));
  for (int64_t row = 0; row < table->rows; row++) {
    const int64_t id = ids[row];
    if (id == -1) continue;
    if (id < 0 || id >= table->id_count)
      return tote_fail(TOTE_INVALID_DATA,
                       "ids[%" PRId64 "] is %" PRId64 "; it must be -1 or below the table's "
                       "id_count, %" PRId64,
                       row, id, table->id_count);
    const int64_t earlier = tote_remapped(table, remap, id);
    if (earlier != -1)
      return tote_fail(TOTE_INVALID_DATA,
                       "ids[%" PRId64 "] is %" PRId64 ", as ids[%" PRId64
                       "] is; an id can have only one row",
                       row, id, earlier);
    int64_t at = tote_remap_start(table, id);
    if (hashed) {
      at = tote_hash_find(remap, at, id);
      tote_set_int(built, at++, id + 1);
    }
    tote_set_int(built, at, row);
  }
  return TOTE_OK;
}

/* Starts a call that sets or gets a table's ids, and waits for earlier work. */
static tote_status begin_ids(tote_context *context, const tote_embedding *embedding,
                             const tote_tables *tables, int64_t table, const int64_t *ids,
                             int64_t count, tote_storage *storage) {
  TOTE_TRY(begin_table(context, embedding, tables, table, storage));
  const tote_table *t = &embedding->plan.tables[table];
  TOTE_REQUIRE(t->remap != TOTE_REMAP_NONE,
               "table is %" PRId64 ", which is not pruned or keyed; give it a remap in its options",
               table);
  TOTE_REQUIRE(count == t->rows,
               "count is %" PRId64 "; it must be %" PRId64 ", one id for each row", count, t->rows);
  TOTE_REQUIRE(ids || count == 0, "ids is NULL; point it at the id of each row");
  TOTE_TRY(tote_order_with_cache(context, embedding, storage));
  return tote_wait_for_earlier_work(context);
}

tote_status tote_tables_set_ids(tote_context *context, const tote_embedding *embedding,
                                const tote_tables *tables, int64_t table, const int64_t *ids,
                                int64_t count) {
  tote_storage storage;
  TOTE_TRY(begin_ids(context, embedding, tables, table, ids, count, &storage));
  const tote_table *t = &embedding->plan.tables[table];
  const int64_t bytes = tote_remap_length(t) * tote_remap_element_size(t);
  if (bytes == 0) return TOTE_OK;
  TOTE_HOLD(context, embedding, &storage, TOTE_USE_FILL);
  /* The remap is built in a temporary block, so that a bad id leaves the old one intact. */
  void *remap = NULL;
  TOTE_TRY(tote_cpu_backend.allocate(0, bytes, &remap));
  tote_status status = tote_build_remap(t, ids, remap);
  if (status == TOTE_OK) status = tote_mark_range(context, embedding, &storage, table, 0, t->rows);
  if (status == TOTE_OK)
    status = tote_transfer(context, storage.remap + t->remap_offset, remap, bytes);
  tote_cpu_backend.release(0, remap, bytes);
  return status;
}

/* Sets ids[row] for each row that a chunk of a remap names. `first` is the index of the chunk's
 * first element in the remap. */
static tote_status invert_remap_chunk(const tote_table *table, tote_view elements, int64_t first,
                                      int64_t *ids) {
  if (tote_is_keyed(table)) { /* The elements are those of its records. */
    const tote_key_record *records = elements.data;
    for (int64_t i = 0; i < elements.count / 2; i++)
      ids[first / 2 + i] = tote_id_of(records[i].key);
    return TOTE_OK;
  }
  const bool hashed = table->remap == TOTE_REMAP_HASH;
  for (int64_t i = 0; i < elements.count; i += 1 + hashed) {
    const int64_t id = hashed ? (int64_t)((uint64_t)tote_int_at(elements, i) - 1) : first + i;
    const int64_t row = tote_int_at(elements, i + hashed);
    if (id == -1 || row == -1) continue;
    if (row < 0 || row >= table->rows)
      return tote_fail(TOTE_INVALID_DATA,
                       "tables.remap gives id %" PRId64 " the row %" PRId64 " of %" PRId64
                       "; fill it with tote_tables_set_ids, or load it again",
                       id, row, table->rows);
    ids[row] = id;
  }
  return TOTE_OK;
}

tote_status tote_tables_get_ids(tote_context *context, const tote_embedding *embedding,
                                const tote_tables *tables, int64_t table, int64_t *ids,
                                int64_t count) {
  enum { CHUNK = 1 << 16 }; /* elements, in whole pairs */
  tote_storage storage;
  TOTE_TRY(begin_ids(context, embedding, tables, table, ids, count, &storage));
  if (count == 0) return TOTE_OK;
  const tote_table *t = &embedding->plan.tables[table];
  const tote_view remap =
      tote_is_keyed(t) ? (tote_view){tote_dictionary_of(&storage, t).records, 2 * count, TOTE_INT64}
                       : tote_remap_of(&storage, t);
  const int64_t size = tote_remap_element_size(t);
  TOTE_HOLD(context, embedding, &storage, TOTE_USE_SNAPSHOT);
  TOTE_TRY(tote_reserve_host(context, CHUNK * size));
  for (int64_t row = 0; row < count; row++) ids[row] = -1;
  for (int64_t first = 0; first < remap.count; first += CHUNK) {
    void *chunk = context->host_scratch.data;
    const int64_t length = tote_min(CHUNK, remap.count - first);
    TOTE_TRY(tote_transfer(context, chunk, (const char *)remap.data + first * size, length * size));
    TOTE_TRY(invert_remap_chunk(t, (tote_view){chunk, length, remap.type}, first, ids));
  }
  return TOTE_OK;
}
