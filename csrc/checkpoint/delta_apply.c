/* This file applies deltas, in two phases. The first reads, checks and quantizes every row into
 * memory of its own, while lookups go on. The second takes the tables' lock, and only copies. */
#include <stdlib.h>

#include "checkpoint/format.h"
#include "ops/dictionary.h"
#include "ops/quantize.h"
#include "common/dictionary.h"
#include "common/remap.h"

/* Holds one table's part of a delta, ready to be copied in. */
typedef struct staged_table {
  int64_t count; /* of the rows that the table has a place for */
  int64_t *rows; /* on the device, as `bytes` is */
  char *bytes;
  /* A keyed table's rows that get another id, or none, are "reused". Staging leaves just those in
   * its part of the delta's two lists, and copies the first to the device. */
  int64_t *host_rows, *host_ids, *reused;
  int64_t reused_count;
} staged_table;

typedef struct applier {
  tote_context *context;
  const tote_checkpoint *delta;
  const tote_embedding *embedding;
  tote_storage storage;
  tote_revision *revision;
  int64_t *rows, *ids; /* the delta's two lists, on the host */
  int64_t *kept;       /* on the host: room for a number for each changed row of one table */
  staged_table *staged;
  char *device; /* one block, with the staged arrays and the two below */
  int64_t device_bytes;
  char *chunk;
  int64_t *device_kept;
} applier;

static tote_status require_delta(const tote_checkpoint *delta) {
  TOTE_REQUIRE_POINTER(delta);
  if (delta->contents.sources) return TOTE_OK;
  return tote_with_path(delta->path, tote_fail(TOTE_INVALID_ARGUMENT,
                                               "it is a whole checkpoint, not a delta; load it"));
}

tote_status tote_delta_describe_table(const tote_checkpoint *delta, int64_t table,
                                      tote_delta_table_info *info) {
  TOTE_TRY(require_delta(delta));
  TOTE_TRY(tote_check_range("table", table, 0, delta->options.table_count - 1));
  const tote_delta_table *source = &delta->contents.sources[table];
  const tote_delta_table_info result = {.rows = source->rows,
                                        .changed = delta->tables[table].rows,
                                        .freed = source->freed,
                                        .is_keyed = source->keyed != 0};
  return tote_write_struct("info", &result, sizeof result, info,
                           TOTE_SIZE_THROUGH(tote_delta_table_info, is_keyed));
}

static tote_status find_revision(const tote_checkpoint *delta, const tote_tables *tables,
                                 tote_revision **revision) {
  TOTE_TRY(require_delta(delta));
  TOTE_TRY(tote_find_revision("tables", tables, revision));
  TOTE_REQUIRE(*revision, "tables.revision is empty, but a delta needs it; see tote/delta.h");
  return TOTE_OK;
}

tote_status tote_delta_compare(const tote_checkpoint *delta, const tote_tables *tables,
                               tote_delta_order *order) {
  tote_revision *revision = NULL;
  TOTE_TRY(find_revision(delta, tables, &revision));
  TOTE_REQUIRE_POINTER(order);
  __attribute__((cleanup(tote_unlock))) tote_table_lock lock = {0};
  TOTE_TRY(tote_lock(&lock, revision, TOTE_ACCESS_LOOKUP));
  *order = tote_order_of(&delta->contents, revision);
  return TOTE_OK;
}

static tote_status check_order(const tote_contents *delta, const tote_revision *at) {
  const tote_delta_order order = tote_order_of(delta, at);
  const int64_t number = delta->revision.number;
  TOTE_REQUIRE(at->model, "the tables belong to no chain of deltas; load a checkpoint that its "
                          "trainer saved while tracking changes");
  TOTE_REQUIRE(
      order != TOTE_DELTA_OTHER_MODEL,
      "it is from another model: %016" PRIx64 ", and the tables are %016" PRIx64
      "; load the checkpoint that its trainer saved last before its first delta, or a later one",
      delta->revision.model, at->model);
  TOTE_REQUIRE(order != TOTE_DELTA_OLD,
               "it was already applied: it is delta %" PRId64 ", and the tables are at %" PRId64
               "; go on with the next",
               number, at->number);
  TOTE_REQUIRE(order != TOTE_DELTA_EARLY,
               "it is out of order: it is delta %" PRId64 ", and the tables are at %" PRId64
               "; apply those in between first, or load a later checkpoint",
               number, at->number);
  TOTE_REQUIRE(order != TOTE_DELTA_DIVERGED,
               "it is from a diverged history: it is delta %" PRId64
               ", and the tables are at %" PRId64
               ", but its trainer restarted from a state that they are not in; load the checkpoint "
               "that it restarted from, or a later one",
               number, at->number);
  return TOTE_OK;
}

static tote_status check_table(const applier *a, int64_t t) {
  const tote_table *from = &a->delta->embedding->plan.tables[t],
                   *to = &a->embedding->plan.tables[t];
  const tote_delta_table *source = &a->delta->contents.sources[t];
  const bool keyed = tote_is_keyed(to);
  TOTE_REQUIRE(from->width == to->width && source->keyed == keyed,
               "its table %" PRId64 " is %s and %d wide, but the embedding's is %s and %d wide; "
               "apply it to the tables that it was made for",
               t, source->keyed ? "keyed" : "ordinary", from->width, keyed ? "keyed" : "ordinary",
               to->width);
  const int64_t rows = tote_is_pruned(to) ? to->id_count : to->rows;
  TOTE_REQUIRE(source->rows <= rows,
               "its table %" PRId64 " has grown to %" PRId64
               " rows, but the embedding's has %" PRId64 "; load a later checkpoint",
               t, source->rows, rows);
  const tote_table_options x = tote_table_options_of(from), y = tote_table_options_of(to);
  TOTE_REQUIRE(!tote_is_quantized(x.type) ||
                   (x.type == y.type && x.exponent_bits == y.exponent_bits &&
                    x.exponent_bias == y.exponent_bias),
               "its table %" PRId64 " is quantized to %s already, and the embedding's is stored in "
               "another way; save deltas of the tables that are trained",
               t, tote_type_name(x.type));
  return TOTE_OK;
}

static tote_status check_shapes(const applier *a) {
  const int64_t count = a->delta->options.table_count;
  TOTE_REQUIRE(count == a->embedding->plan.table_count,
               "it has %" PRId64 " tables, but the embedding has %" PRId64
               "; apply it to the tables that it was made for",
               count, a->embedding->plan.table_count);
  for (int64_t t = 0; t < count; t++) TOTE_TRY(check_table(a, t));
  return TOTE_OK;
}

static tote_status read_list(const tote_checkpoint *delta, int list, int64_t **values) {
  const tote_tensor *tensor = &delta->others[list];
  *values = malloc((size_t)tensor->bytes + 1);
  if (!*values) return tote_fail_to("read it");
  return tote_checkpoint_read(delta, tensor->offset, *values, tensor->bytes);
}

/* Lays out the device's block at a->device, and returns its size. */
static int64_t lay_out(applier *a) {
  tote_arena arena = {a->device, 0};
  int64_t most_pruned = 0;
  for (int64_t t = 0; t < a->embedding->plan.table_count; t++) {
    const tote_table *to = &a->embedding->plan.tables[t];
    const int64_t count = a->delta->tables[t].rows;
    staged_table *s = &a->staged[t];
    s->count = count;
    s->rows = tote_arena_alloc(&arena, count, sizeof *s->rows);
    s->reused = tote_arena_alloc(&arena, tote_is_keyed(to) ? count : 0, sizeof *s->reused);
    s->bytes = tote_arena_alloc(&arena, count, (size_t)tote_row_bytes(to->type, to->width));
    if (tote_is_pruned(to)) most_pruned = tote_max(most_pruned, count);
  }
  a->chunk = tote_arena_alloc(&arena, TOTE_CHUNK_CAPACITY, 1);
  a->device_kept = tote_arena_alloc(&arena, most_pruned, sizeof *a->device_kept);
  return arena.used;
}

static tote_status allocate(applier *a) {
  TOTE_TRY(read_list(a->delta, TOTE_DELTA_ROWS, &a->rows));
  TOTE_TRY(read_list(a->delta, TOTE_DELTA_IDS, &a->ids));
  a->kept = malloc((size_t)a->delta->others[TOTE_DELTA_ROWS].bytes + 1);
  a->staged = calloc((size_t)a->embedding->plan.table_count + 1, sizeof *a->staged);
  if (!a->kept || !a->staged) return tote_fail_to("read it");
  void *device = NULL;
  a->device_bytes = lay_out(a);
  TOTE_TRY(tote_allocate(a->context, a->device_bytes, &device));
  a->device = device;
  (void)lay_out(a);
  return TOTE_OK;
}

/* Replaces a pruned table's changed rows, which are its ids, by the rows that store them, and drops
 * those that were pruned. a->kept receives the position that each had in the list. */
static tote_status drop_pruned_rows(applier *a, int64_t t, int64_t *rows) {
  const tote_table *table = &a->embedding->plan.tables[t];
  TOTE_HOLD(a->context, a->embedding, &a->storage, TOTE_USE_LOOKUP);
  tote_view remap = tote_remap_of(&a->storage, table);
  if (a->context->options.backend != TOTE_BACKEND_CPU) {
    const int64_t bytes = remap.count * tote_remap_element_size(table);
    TOTE_TRY(tote_reserve_host(a->context, bytes));
    TOTE_TRY(tote_transfer(a->context, a->context->host_scratch.data, remap.data, bytes));
    remap.data = a->context->host_scratch.data;
  }
  int64_t count = 0;
  for (int64_t i = 0; i < a->staged[t].count; i++) {
    const int64_t row = tote_remapped(table, remap, rows[i]);
    if (row < -1 || row >= table->rows)
      return tote_fail(TOTE_INVALID_DATA,
                       "tables.remap gives id %" PRId64 " of table %" PRId64 " the row %" PRId64
                       " of %" PRId64 "; load the tables again",
                       rows[i], t, row, table->rows);
    if (row == -1) continue;
    a->kept[count] = i;
    rows[count++] = row;
  }
  a->staged[t].count = count;
  return TOTE_OK;
}

/* Converts a table's changed rows into its staged bytes, a chunk at a time. */
static tote_status stage_values(applier *a, int64_t t) {
  const tote_table *table = &a->embedding->plan.tables[t];
  const tote_tensor_desc desc = tote_tensor_desc_of(a->delta->embedding, t, TOTE_WEIGHTS);
  const staged_table *s = &a->staged[t];
  tote_quantize_job job = tote_table_quantize_job(table, TOTE_ENCODE, NULL);
  job.byte_stride = job.group_bytes;
  job.search = !a->revision->min_max;
  job.value_type = desc.type;
  job.value_stride = desc.stride;
  if (desc.type == TOTE_BYTE) {
    job.scheme = TOTE_SCHEME_COPY;
    job.width = job.group = job.group_bytes;
  }
  const int64_t most = tote_chunk_rows(desc.stride);
  for (int64_t first = 0, done = 0; done < s->count; first += most, done += job.rows) {
    const int64_t count = job.rows = tote_min(most, desc.rows - first);
    job.values = a->chunk;
    job.first_row = first;
    job.bytes = (uint8_t *)s->bytes + done * job.byte_stride;
    if (tote_is_pruned(table)) {
      int64_t *kept = a->kept + done;
      for (job.rows = 0; done + job.rows < s->count && kept[job.rows] < first + count; job.rows++)
        kept[job.rows] -= first;
      job.value_rows = a->device_kept;
      TOTE_TRY(tote_transfer(a->context, a->device_kept, kept, job.rows * (int64_t)sizeof *kept));
    }
    if (!job.rows) continue;
    TOTE_TRY(tote_load_rows(a->context, a->delta, t, &desc, first, count, a->chunk));
    TOTE_TRY(tote_collect_fault(a->context, a->context->backend->quantize(a->context, &job)));
  }
  return TOTE_OK;
}

static tote_tensor_desc state_desc(const applier *a, int64_t t, int state) {
  return tote_tensor_desc_of(a->embedding, t, (tote_tensor_kind)(TOTE_STATE_0 + state));
}

/* Narrows a keyed table's lists to its reused rows, and leaves their present ids in a->kept. */
static tote_status find_reused_rows(applier *a, int64_t t) {
  staged_table *s = &a->staged[t];
  TOTE_HOLD(a->context, a->embedding, &a->storage, TOTE_USE_LOOKUP);
  TOTE_TRY(
      tote_read_row_ids(a->context, a->embedding, &a->storage, t, s->host_rows, s->count, a->kept));
  for (int64_t i = 0; i < s->count; i++) {
    if (a->kept[i] == s->host_ids[i]) continue;
    a->kept[s->reused_count] = a->kept[i];
    s->host_ids[s->reused_count] = s->host_ids[i];
    s->host_rows[s->reused_count++] = s->host_rows[i];
  }
  return tote_transfer(a->context, s->reused, s->host_rows,
                       s->reused_count * (int64_t)sizeof *s->reused);
}

/* Takes the page faults for the records, the buckets and the state of a mapped table's reused
 * rows. Under the lock they would take ten times as long as all the copying. */
static void prepare_reused_rows(const applier *a, int64_t t) {
  const staged_table *s = &a->staged[t];
  const tote_dictionary d = tote_dictionary_of(&a->storage, &a->embedding->plan.tables[t]);
  tote_prepare_to_write(d.records, sizeof *d.records, s->host_rows, s->reused_count);
  for (int64_t i = 0; i < 2 * s->reused_count; i++) {
    const uint64_t key = tote_key_of((i % 2 ? s->host_ids : a->kept)[i / 2]);
    const int64_t bucket = tote_home_bucket(&d, tote_key_hash(key)) - d.buckets;
    if (key) tote_prepare_to_write(d.buckets, sizeof *d.buckets, &bucket, 1);
  }
  for (int i = 0; i < a->embedding->info.states; i++) {
    const tote_tensor_desc desc = state_desc(a, t, i);
    tote_prepare_to_write(tote_tensor_data(&a->storage, &desc), desc.stride, s->host_rows,
                          s->reused_count);
  }
}

static tote_status stage_table(applier *a, int64_t t) {
  const tote_table *table = &a->embedding->plan.tables[t];
  const staged_table *s = &a->staged[t];
  int64_t *rows = s->host_rows;
  for (int64_t i = 0; i < s->count; i++)
    TOTE_REQUIRE_IN_FILE(rows[i] > (i ? rows[i - 1] : -1) &&
                             rows[i] < a->delta->contents.sources[t].rows,
                         "it is damaged: table %" PRId64 " lists row %" PRId64
                         " out of order or out of range" TOTE_RESTORE_ADVICE,
                         t, rows[i]);
  if (tote_is_pruned(table)) TOTE_TRY(drop_pruned_rows(a, t, rows));
  const int64_t list_bytes = s->count * (int64_t)sizeof *rows;
  tote_status status = stage_values(a, t);
  /* A GPU reports a value that it cannot store at the next transfer. */
  if (status == TOTE_OK) status = tote_transfer(a->context, s->rows, rows, list_bytes);
  if (status == TOTE_INVALID_DATA)
    return tote_fail(status, "among the changed rows of \"%.100s\", %s",
                     a->delta->contents.names[t], tote_last_error());
  TOTE_TRY(status);
  if (!s->count) return TOTE_OK;
  const bool is_mapped = tote_is_mapped(&a->storage, table);
  if (is_mapped)
    tote_prepare_to_write(tote_rows_of(&a->storage, table), table->row_stride, rows, s->count);
  if (!tote_is_keyed(table)) return TOTE_OK;
  TOTE_TRY(find_reused_rows(a, t));
  if (is_mapped) prepare_reused_rows(a, t);
  return TOTE_OK;
}

static tote_status stage(applier *a) {
  TOTE_TRY(allocate(a));
  int64_t *rows = a->rows, *ids = a->ids;
  for (int64_t t = 0; t < a->embedding->plan.table_count; t++) {
    a->staged[t].host_rows = rows;
    a->staged[t].host_ids = ids;
    TOTE_TRY(stage_table(a, t));
    rows += a->delta->tables[t].rows;
    ids += a->delta->contents.sources[t].keyed ? a->delta->tables[t].rows : 0;
  }
  if (!a->embedding->plan.keyed) return TOTE_OK;
  /* The second phase must not allocate: tote_write_row_ids needs this much. */
  TOTE_TRY(tote_reserve(a->context, 16 * (ids - a->ids) + 256));
  return a->context->backend->zero(a->context, a->chunk, 4 * a->embedding->plan.max_width);
}

/* Returns the tables' revision once they have the delta. They can be built on only if they could
 * before, and lose nothing of its values. */
static tote_revision next_revision(const applier *a) {
  const tote_contents *delta = &a->delta->contents;
  tote_revision next =
      tote_adopt_revision(&delta->revision, a->storage.updates ? delta->updates : -1);
  next.min_max = a->revision->min_max;
  next.is_exact = a->revision->is_exact && a->storage.changes;
  for (int64_t t = 0; t < a->embedding->plan.table_count; t++)
    next.is_exact &= a->embedding->plan.tables[t].type == a->delta->tables[t].type;
  return next;
}

static tote_status run_job(applier *a, tote_quantize_job job) {
  return tote_collect_fault(a->context, a->context->backend->quantize(a->context, &job));
}

/* Zeroes the optimizer state of the rows that go to another id, so that the id inherits nothing.
 * Each state is written as if it were a table, from the zeros in a->chunk. */
static tote_status reset_state(applier *a, int64_t t) {
  const staged_table *s = &a->staged[t];
  for (int i = 0; i < a->embedding->info.states && s->reused_count; i++) {
    const tote_tensor_desc desc = state_desc(a, t, i);
    const tote_table state = {.rows = desc.rows,
                              .row_stride = desc.stride,
                              .width = (int32_t)(desc.row_bytes / 4),
                              .type = TOTE_FP32};
    const tote_storage storage = {.weights = tote_tensor_data(&a->storage, &desc)};
    tote_quantize_job job =
        tote_row_copy_job(&state, &storage, TOTE_ENCODE, s->reused, s->reused_count, a->chunk);
    job.value_stride = 0;
    TOTE_TRY(run_job(a, job));
  }
  return TOTE_OK;
}

/* Fails if anything but deltas has changed the tables. They must be held. */
static tote_status check_untouched(const applier *a) {
  int64_t updates = -1;
  bool changed = false;
  if (a->storage.updates)
    TOTE_TRY(tote_transfer(a->context, &updates, a->storage.updates, sizeof updates));
  if (a->storage.changes)
    TOTE_TRY(tote_has_changes(a->context, a->embedding, &a->storage, &changed));
  TOTE_REQUIRE(!changed && !tote_was_trained(a->revision, updates),
               "the tables have diverged from its history, since %s without a delta; load a "
               "checkpoint, and do not train a server",
               changed ? "rows were changed" : "their count of updates has moved");
  return TOTE_OK;
}

static tote_status commit(applier *a) {
  tote_context *context = a->context;
  const tote_revision next = next_revision(a);
  TOTE_HOLD(a->context, a->embedding, &a->storage, TOTE_USE_FILL);
  TOTE_TRY(check_untouched(a));
  a->storage.changes = NULL; /* The delta's own rows are in the chain, so they get no mark. */
  TOTE_TRY(tote_empty_cache(context, a->embedding, &a->storage));
  *a->revision = (tote_revision){0}; /* in case the device fails part of the way */
  for (int64_t t = 0; t < a->embedding->plan.table_count; t++) {
    const tote_table *table = &a->embedding->plan.tables[t];
    const staged_table *s = &a->staged[t];
    if (!s->count) continue;
    TOTE_TRY(run_job(
        a, tote_row_copy_job(table, &a->storage, TOTE_ENCODE, s->rows, s->count, s->bytes)));
    TOTE_TRY(reset_state(a, t));
    if (s->reused_count)
      TOTE_TRY(tote_write_row_ids(context, a->embedding, &a->storage, t, s->host_rows,
                                  s->reused_count, s->host_ids));
  }
  TOTE_TRY(tote_empty_cache(context, a->embedding, &a->storage));
  TOTE_TRY(tote_transfer(context, a->storage.updates, &a->delta->contents.updates,
                         a->storage.updates ? sizeof(int64_t) : 0));
  TOTE_TRY(context->backend->synchronize(context));
  *a->revision = next;
  return TOTE_OK;
}

static tote_status apply(applier *a) {
  TOTE_TRY(tote_verify(a->context, a->delta));
  __attribute__((cleanup(tote_unlock))) tote_table_lock lock = {0};
  TOTE_TRY(tote_lock(&lock, a->revision, TOTE_ACCESS_CHANGE));
  TOTE_TRY(check_order(&a->delta->contents, a->revision));
  TOTE_TRY(check_shapes(a));
  TOTE_TRY(stage(a));
  TOTE_REQUIRE_IN_FILE(a->delta->has_checksum,
                       "it is damaged, or another program has saved it again, so its checksum "
                       "cannot be checked" TOTE_RESTORE_ADVICE);
  return commit(a);
}

tote_status tote_delta_apply(tote_context *context, const tote_checkpoint *delta,
                             const tote_embedding *embedding, const tote_tables *tables) {
  applier a = {.context = context, .delta = delta, .embedding = embedding};
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_TRY(find_revision(delta, tables, &a.revision));
  TOTE_TRY(tote_validate_all_tables(embedding, tables, &a.storage));
  TOTE_TRY(tote_wait_for_earlier_work(context));
  const tote_status status = tote_with_path(delta->path, apply(&a));
  if (a.device) tote_release(context, a.device, a.device_bytes);
  free(a.rows);
  free(a.ids);
  free(a.kept);
  free(a.staged);
  return status;
}
