/* This file copies a checkpoint's tables into a device's memory. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/format.h"
#include "ops/changes.h"
#include "common/remap.h"

/* Formats a table's shape, type and remap. Two tables match if their descriptions are equal. */
static const char *describe(tote_table_options o, char text[160]) {
  int used = snprintf(text, 160, "%" PRId64 " rows of %" PRId64 " %s", o.rows, o.width,
                      tote_type_name(o.type));
  if (o.type == TOTE_FP8)
    used +=
        snprintf(text + used, 40, " (%d exponent bits, bias %d)", o.exponent_bits, o.exponent_bias);
  if (o.remap == TOTE_REMAP_KEYED)
    (void)snprintf(text + used, 60, ", keyed");
  else if (o.remap)
    (void)snprintf(text + used, 60, " and %s remap of %" PRId64 " ids",
                   o.remap == TOTE_REMAP_HASH ? "a hash" : "an array", o.id_count);
  return text;
}

tote_status tote_check_whole(const tote_checkpoint *c) {
  TOTE_REQUIRE(!c->contents.sources, "it is a delta, which has only the rows that changed; use a "
                                     "whole checkpoint, and then apply the delta");
  return TOTE_OK;
}

tote_status tote_check_match(const tote_checkpoint *c, const tote_embedding *embedding,
                             bool may_grow) {
  TOTE_TRY(tote_check_whole(c));
  const tote_plan *saved = &c->embedding->plan, *given = &embedding->plan;
  TOTE_REQUIRE(saved->table_count == given->table_count,
               "it has %" PRId64 " tables, but the embedding has %" PRId64
               "; start from tote_checkpoint_options",
               saved->table_count, given->table_count);
  for (int64_t t = 0; t < saved->table_count; t++) {
    char has[160], wants[160], grown[160];
    tote_table_options o = tote_table_options_of(&saved->tables[t]);
    if (!strcmp(describe(o, has), describe(tote_table_options_of(&given->tables[t]), wants)))
      continue;
    if (!tote_is_pruned(&saved->tables[t])) o.rows = tote_max(o.rows, given->tables[t].rows);
    const bool has_grown = !strcmp(describe(o, grown), wants);
    TOTE_REQUIRE(has_grown && may_grow,
                 "its table %" PRId64 " has %s, but the embedding's has %s; start from "
                 "tote_checkpoint_options%s",
                 t, has, wants, has_grown ? ", or use tote_checkpoint_load_and_grow" : "");
  }
  return TOTE_OK;
}

tote_status tote_check_optimizer(const tote_checkpoint *c, tote_optimizer given) {
  TOTE_REQUIRE(given == c->options.optimizer || given == TOTE_SGD,
               "it has the state of %s, but the embedding's optimizer is %s; use the saved one, or "
               "TOTE_SGD for the weights alone",
               tote_optimizer_name(c->options.optimizer), tote_optimizer_name(given));
  return TOTE_OK;
}

/* Describes one read, which threads share. */
typedef struct shared_read {
  const tote_checkpoint *file;
  int64_t offset;
  char *to;
} shared_read;

static int64_t read_share(const void *argument, int64_t first, int64_t end) {
  const shared_read *r = argument;
  return tote_checkpoint_read(r->file, r->offset + first, r->to + first, end - first);
}

tote_status tote_run_on_threads(const tote_context *context, int64_t count, int64_t bytes,
                                tote_range_task *task, const void *argument) {
  const tote_thread_pool thread_pool = tote_host_threads(context);
  const bool failed = tote_parallel_sum(&thread_pool, count, bytes / 4, task, argument);
  return failed ? (tote_status)task(argument, 0, count) : TOTE_OK;
}

/* Returns whether a tensor can be read straight into its place, with no buffer in between. */
static bool is_read_in_place(const tote_context *context, const tote_tensor_desc *saved,
                             const tote_tensor_desc *desc) {
  return context->options.backend == TOTE_BACKEND_CPU && saved->file_stride == desc->stride &&
         desc->table->placement != TOTE_PLACE_FILE;
}

tote_status tote_load_rows(tote_context *context, const tote_checkpoint *c, int64_t table,
                           const tote_tensor_desc *desc, int64_t first, int64_t rows, char *to) {
  if (!rows) return TOTE_OK; /* State that the file lacks has no rows, and needs no buffer. */
  const tote_tensor_desc saved = tote_tensor_desc_of(c->embedding, table, desc->kind);
  const int64_t stride = saved.file_stride, offset = c->offsets[table][desc->kind] + first * stride;
  if (is_read_in_place(context, &saved, desc))
    return tote_run_on_threads(context, rows * stride, rows * stride, read_share,
                               &(shared_read){c, offset, to});
  TOTE_TRY(tote_reserve_host(context, TOTE_CHUNK_CAPACITY));
  char *buffer = context->host_scratch.data;
  const int64_t most = tote_chunk_rows(tote_max(stride, desc->stride));
  for (int64_t done = 0; done < rows; done += most) {
    const int64_t count = tote_min(most, rows - done);
    tote_prefetch_file_rows(desc, to + done * desc->stride, count);
    TOTE_TRY(tote_checkpoint_read(c, offset + done * stride, buffer, count * stride));
    tote_restride(buffer, count, desc->row_bytes, stride, desc->stride);
    TOTE_TRY(tote_transfer(context, to + done * desc->stride, buffer, count * desc->stride));
  }
  return TOTE_OK;
}

/* Returns a tensor's place in the file and in the tables if it is read in place, and otherwise an
 * empty range. A remap never is, since that of a keyed table is built from what the file has. */
static tote_read_range range_in_place(const tote_context *context, const tote_checkpoint *c,
                                      const tote_storage *storage, int64_t table,
                                      const tote_tensor_desc *desc) {
  const tote_tensor_desc saved = tote_tensor_desc_of(c->embedding, table, desc->kind);
  if (desc->kind == TOTE_REMAP || !desc->rank || !saved.rank || !saved.rows ||
      !is_read_in_place(context, &saved, desc))
    return (tote_read_range){0};
  return (tote_read_range){c->offsets[table][desc->kind], saved.rows * desc->stride,
                           tote_tensor_data(storage, desc)};
}

/* Lists all the tensors that are read in place. Threads share them as if they were one range of
 * bytes: if they shared each small table, they would wait for one another and for its new pages. */
typedef struct direct_reads {
  const tote_checkpoint *file;
  tote_read_range *ranges;
  int64_t count, bytes;
  bool needs_buffer; /* whether some other tensor passes through the context's host_scratch */
} direct_reads;

/* Fills in `reads`, which has only its file. The caller frees its ranges. */
static tote_status list_direct_reads(const tote_context *context, const tote_embedding *embedding,
                                     const tote_storage *storage, direct_reads *reads) {
  const int64_t tables = embedding->plan.table_count;
  reads->ranges = calloc((size_t)tables * TOTE_TENSOR_KINDS + 1, sizeof *reads->ranges);
  if (!reads->ranges) return tote_fail_to("read it");
  for (int64_t t = 0; t < tables; t++)
    for (tote_tensor_kind kind = 0; kind < TOTE_TENSOR_KINDS; kind++) {
      const tote_tensor_desc desc = tote_tensor_desc_of(embedding, t, kind);
      const tote_read_range range = range_in_place(context, reads->file, storage, t, &desc);
      if (range.bytes) reads->ranges[reads->count++] = range;
      reads->bytes += range.bytes;
      const tote_tensor_desc saved = tote_tensor_desc_of(reads->file->embedding, t, kind);
      reads->needs_buffer |= desc.rank && saved.rank && !is_read_in_place(context, &saved, &desc);
    }
  return TOTE_OK;
}

/* Reads bytes [first, end) of the listed tensors, and returns a tote_status. */
static int64_t read_direct_share(const void *argument, int64_t first, int64_t end) {
  const direct_reads *reads = argument;
  const tote_read_range *range = reads->ranges;
  for (int64_t start = 0; start < end; start += range++->bytes) {
    const int64_t skipped = tote_max(first - start, 0);
    if (skipped < range->bytes)
      TOTE_TRY(tote_checkpoint_read(reads->file, range->offset + skipped, range->to + skipped,
                                    tote_min(range->bytes, end - start) - skipped));
  }
  return TOTE_OK;
}

static tote_status read_directly(const tote_context *context, const direct_reads *reads) {
  return tote_run_on_threads(context, reads->bytes, reads->bytes, read_direct_share, reads);
}

/* Loads those of one table's tensors that are not read in place, except for a dictionary. State
 * that the file does not give becomes zero. */
static tote_status load_table(tote_context *context, const tote_checkpoint *c,
                              const tote_embedding *embedding, const tote_storage *storage,
                              int64_t table) {
  for (tote_tensor_kind kind = 0; kind < TOTE_TENSOR_KINDS; kind++) {
    const tote_tensor_desc desc = tote_tensor_desc_of(embedding, table, kind);
    const tote_tensor_desc saved = tote_tensor_desc_of(c->embedding, table, kind);
    if (!desc.rank || !desc.rows || (kind == TOTE_REMAP && tote_is_keyed(desc.table))) continue;
    char *to = tote_tensor_data(storage, &desc);
    const int64_t rows = saved.rank ? saved.rows : 0;
    if (!range_in_place(context, c, storage, table, &desc).bytes)
      TOTE_TRY(tote_load_rows(context, c, table, &desc, 0, rows, to));
    if (kind != TOTE_WEIGHTS && rows < desc.rows)
      TOTE_TRY(context->backend->zero(context, to + rows * desc.stride,
                                      (desc.rows - rows) * desc.stride));
  }
  return TOTE_OK;
}

/* Marks the rows in which loaded tables may differ from what their revision stands for. */
static tote_status reset_changes(tote_context *context, const tote_checkpoint *c,
                                 const tote_embedding *embedding, const tote_storage *storage,
                                 bool has_revision) {
  TOTE_TRY(context->backend->zero(context, storage->changes, embedding->info.change_bytes));
  for (int64_t t = 0; t < embedding->plan.table_count; t++) {
    const tote_table *table = &embedding->plan.tables[t];
    const int64_t same = !has_revision ? 0 : table->remap ? table->rows : c->tables[t].rows;
    if (same < table->rows)
      TOTE_TRY(tote_mark_range(context, embedding, storage, t, same, table->rows - same));
  }
  return TOTE_OK;
}

/* Reads the listed tensors and the dictionaries into new tables on a CPU, as it verifies the file.
 * It writes before it has verified the file, so the caller discards the tables after a failure. */
static tote_status fill_new_tables(const tote_context *context, const direct_reads *reads,
                                   const tote_embedding *embedding, const tote_storage *storage) {
  const tote_checkpoint *c = reads->file;
  TOTE_TRY(c->has_checksum ? tote_read_and_verify(context, c, reads->ranges, reads->count)
                           : read_directly(context, reads));
  return tote_read_dictionaries(context, c, embedding, storage);
}

static tote_status load_tables(tote_context *context, const direct_reads *reads,
                               const tote_embedding *embedding, const tote_storage *storage,
                               tote_revision *revision, bool are_new) {
  const tote_checkpoint *c = reads->file;
  const bool resets_state =
      c->options.optimizer == TOTE_SGD && embedding->plan.optimizer != TOTE_SGD;
  if (!resets_state) TOTE_TRY(tote_check_optimizer(c, embedding->plan.optimizer));
  /* All memory is found before the first write, so that a lack of it changes no table. */
  if (reads->needs_buffer) TOTE_TRY(tote_reserve_host(context, TOTE_CHUNK_CAPACITY));
  __attribute__((cleanup(tote_free_dictionaries))) tote_scratch dictionaries = {0};
  const bool reads_once = are_new && context->options.backend == TOTE_BACKEND_CPU;
  if (!reads_once) {
    TOTE_TRY(tote_verify(context, c));
    TOTE_TRY(tote_stage_dictionaries(context, c, embedding, &dictionaries));
  }
  __attribute__((cleanup(tote_unlock))) tote_table_lock lock = {0};
  TOTE_TRY(tote_lock(&lock, revision, TOTE_ACCESS_CHANGE));
  TOTE_HOLD(context, embedding, storage, TOTE_USE_FILL);
  TOTE_TRY(tote_empty_cache(context, embedding, storage));
  TOTE_TRY(tote_wait_for_earlier_work(context));
  if (revision) *revision = (tote_revision){0}; /* in case a read fails part of the way */
  if (reads_once) {
    TOTE_TRY(fill_new_tables(context, reads, embedding, storage));
  } else {
    TOTE_TRY(read_directly(context, reads));
    TOTE_TRY(tote_store_dictionaries(context, embedding, &dictionaries, storage));
  }
  for (int64_t t = 0; t < embedding->plan.table_count; t++)
    TOTE_TRY(load_table(context, c, embedding, storage, t));
  TOTE_TRY(tote_empty_cache(context, embedding, storage));
  if (storage->changes && embedding->info.change_bytes)
    TOTE_TRY(reset_changes(context, c, embedding, storage, revision));
  const int64_t updates = resets_state ? 0 : c->contents.updates;
  TOTE_TRY(
      tote_transfer(context, storage->updates, &updates, storage->updates ? sizeof updates : 0));
  if (!revision) return TOTE_OK;
  *revision = tote_adopt_revision(&c->contents.revision, storage->updates ? updates : -1);
  revision->is_exact = revision->is_exact && storage->changes;
  return TOTE_OK;
}

tote_status tote_load_tables(tote_context *context, const tote_checkpoint *c,
                             const tote_embedding *embedding, const tote_storage *storage,
                             tote_revision *revision, bool are_new) {
  direct_reads reads = {.file = c};
  tote_status status = list_direct_reads(context, embedding, storage, &reads);
  if (status == TOTE_OK)
    status = load_tables(context, &reads, embedding, storage, revision, are_new);
  free(reads.ranges);
  return status;
}

/* This says what tables a public call takes. */
typedef enum load_target { SAME_TABLES, LARGER_TABLES, NEW_TABLES } load_target;

static tote_status load(tote_context *context, const tote_checkpoint *checkpoint,
                        const tote_embedding *embedding, const tote_tables *tables,
                        load_target target) {
  tote_lookup lookup;
  tote_revision *revision = NULL;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_REQUIRE_POINTER(checkpoint);
  TOTE_TRY(tote_validate_all_tables(embedding, tables, &lookup.storage));
  TOTE_TRY(tote_find_revision("tables", tables, &revision));
  TOTE_TRY(tote_with_path(checkpoint->path,
                          tote_check_match(checkpoint, embedding, target == LARGER_TABLES)));
  return tote_with_path(checkpoint->path,
                        tote_load_tables(context, checkpoint, embedding, &lookup.storage, revision,
                                         target == NEW_TABLES));
}

tote_status tote_checkpoint_load(tote_context *context, const tote_checkpoint *checkpoint,
                                 const tote_embedding *embedding, const tote_tables *tables) {
  return load(context, checkpoint, embedding, tables, SAME_TABLES);
}

/* Allocates an embedding's tables, but only once it is known that the file fits them. */
static tote_status allocate_for(tote_context *context, const tote_checkpoint *checkpoint,
                                const tote_embedding *embedding, tote_tables *tables) {
  TOTE_REQUIRE_POINTER(checkpoint);
  TOTE_TRY(tote_with_path(checkpoint->path, tote_check_match(checkpoint, embedding, false)));
  return tote_tables_alloc(context, embedding, tables);
}

tote_status tote_checkpoint_load_new(tote_context *context, const tote_checkpoint *checkpoint,
                                     const tote_embedding *embedding, const tote_buffer *changes,
                                     tote_tables *tables) {
  const tote_buffer marks = changes ? *changes : (tote_buffer){0}; /* It may be in `tables`. */
  TOTE_TRY(tote_begin_tables(context, embedding, tables));
  TOTE_REQUIRE(!changes || tables->struct_size >= TOTE_SIZE_THROUGH(tote_tables, changes),
               "tables.struct_size is %zu, which leaves no room for changes; set it to %zu",
               tables->struct_size, sizeof *tables);
  tote_status status = allocate_for(context, checkpoint, embedding, tables);
  if (changes) tables->changes = marks;
  if (status == TOTE_OK) status = load(context, checkpoint, embedding, tables, NEW_TABLES);
  if (status != TOTE_OK) tote_tables_free(context, tables);
  return status;
}

tote_status tote_checkpoint_load_and_grow(tote_context *context, const tote_checkpoint *checkpoint,
                                          const tote_embedding *embedding,
                                          const tote_tables *tables) {
  return load(context, checkpoint, embedding, tables, LARGER_TABLES);
}

/* Finds the file's table of this name, and checks that it can be loaded into `into`. */
static tote_status find_table(const tote_checkpoint *c, const char *name, const tote_table *into,
                              int64_t *found) {
  TOTE_TRY(tote_check_whole(c));
  const tote_plan *saved = &c->embedding->plan;
  int64_t t = 0;
  while (t < saved->table_count && strcmp(c->contents.names[t], name) != 0) t++;
  TOTE_REQUIRE(t < saved->table_count,
               "name is \"%.100s\", but it has no such table; tote_checkpoint_describe lists them",
               name);
  char has[160], wants[160];
  TOTE_REQUIRE(!strcmp(describe(tote_table_options_of(&saved->tables[t]), has),
                       describe(tote_table_options_of(into), wants)),
               "its table \"%.100s\" has %s, but the embedding's has %s; make them the same", name,
               has, wants);
  TOTE_REQUIRE(!tote_is_keyed(into),
               "its table \"%.100s\" is keyed, and the ages of its ids count the whole file's "
               "updates; use tote_checkpoint_load",
               name);
  *found = t;
  return TOTE_OK;
}

/* Replaces one table's weights and remap with those of the file's table `name`, and zeroes its
 * optimizer state. */
static tote_status load_named_table(tote_context *context, const tote_checkpoint *c,
                                    const char *name, const tote_embedding *embedding,
                                    const tote_storage *storage, tote_revision *revision,
                                    int64_t table) {
  int64_t source = 0;
  TOTE_TRY(find_table(c, name, &embedding->plan.tables[table], &source));
  TOTE_TRY(tote_verify(context, c));
  __attribute__((cleanup(tote_unlock))) tote_table_lock lock = {0};
  TOTE_TRY(tote_lock(&lock, revision, TOTE_ACCESS_CHANGE));
  TOTE_HOLD(context, embedding, storage, TOTE_USE_FILL);
  TOTE_TRY(tote_empty_cache(context, embedding, storage));
  TOTE_TRY(tote_wait_for_earlier_work(context));
  /* A delta cannot carry a new remap, so the tables leave their chain of deltas. */
  if (revision) *revision = (tote_revision){0};
  for (tote_tensor_kind kind = 0; kind < TOTE_TENSOR_KINDS; kind++) {
    const tote_tensor_desc desc = tote_tensor_desc_of(embedding, table, kind);
    if (!desc.rank || !desc.rows) continue;
    char *to = tote_tensor_data(storage, &desc);
    TOTE_TRY(kind == TOTE_WEIGHTS || kind == TOTE_REMAP
                 ? tote_load_rows(context, c, source, &desc, 0, desc.rows, to)
                 : context->backend->zero(context, to, desc.rows * desc.stride));
  }
  return tote_empty_cache(context, embedding, storage);
}

tote_status tote_checkpoint_load_table(tote_context *context, const tote_checkpoint *checkpoint,
                                       const char *name, const tote_embedding *embedding,
                                       const tote_tables *tables, int64_t table) {
  tote_lookup lookup;
  tote_revision *revision = NULL;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_REQUIRE_POINTER(checkpoint);
  TOTE_REQUIRE_POINTER(name);
  TOTE_TRY(tote_check_range("table", table, 0, embedding->plan.table_count - 1));
  TOTE_TRY(tote_validate_all_tables(embedding, tables, &lookup.storage));
  TOTE_TRY(tote_find_revision("tables", tables, &revision));
  return tote_with_path(checkpoint->path, load_named_table(context, checkpoint, name, embedding,
                                                           &lookup.storage, revision, table));
}
