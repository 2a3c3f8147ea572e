/* Implements tote_tables_copy, which copies tables into others that may have more rows. */
#include "ops/changes.h"
#include "ops/dictionary.h"
#include "ops/hold.h"
#include "ops/quantize.h"
#include "common/remap.h"

/* This is the source or the destination of a copy. */
typedef struct side {
  const tote_embedding *embedding;
  tote_storage storage;
} side;

static tote_status check_table(const tote_table *from, const tote_table *to, int64_t t) {
  const tote_table_options a = tote_table_options_of(from), b = tote_table_options_of(to);
  TOTE_REQUIRE(
      a.width == b.width && a.type == b.type && a.exponent_bits == b.exponent_bits &&
          a.exponent_bias == b.exponent_bias && a.remap == b.remap && a.id_count == b.id_count,
      "table %" PRId64 " of to_embedding differs from that of from_embedding in its width, "
      "type, remap or id_count; change only its rows",
      t);
  TOTE_REQUIRE(tote_is_pruned(from) ? b.rows == a.rows : b.rows >= a.rows,
               "table %" PRId64 " has %" PRId64 " rows in to_embedding; it needs %s the %" PRId64
               " that it has in from_embedding",
               t, b.rows, tote_is_pruned(from) ? "exactly" : "at least", a.rows);
  return TOTE_OK;
}

static tote_status check_plans(const tote_plan *from, const tote_plan *to, bool with_state) {
  TOTE_REQUIRE(from->table_count == to->table_count,
               "to_embedding has %" PRId64 " tables; it needs the %" PRId64 " of from_embedding",
               to->table_count, from->table_count);
  TOTE_REQUIRE(!with_state || from->optimizer == to->optimizer,
               "to_embedding has the optimizer %s and from_embedding %s; make them the same, or "
               "leave to.updates zeroed to copy no state",
               tote_optimizer_name(to->optimizer), tote_optimizer_name(from->optimizer));
  for (int64_t t = 0; t < from->table_count; t++)
    TOTE_TRY(check_table(&from->tables[t], &to->tables[t], t));
  return TOTE_OK;
}

/* Returns the size of a table's dictionary, or 0 if it is not keyed. */
static int64_t dictionary_bytes(const tote_table *table) {
  return tote_is_keyed(table) ? tote_dictionary_bytes(table) : 0;
}

/* Builds the destination's dictionaries in host memory, one after another from `built` on. */
static tote_status build_dictionaries(tote_context *context, const side *from, const side *to,
                                      char *built) {
  for (int64_t t = 0; t < from->embedding->plan.table_count; t++) {
    const tote_table *source = &from->embedding->plan.tables[t];
    const tote_table *target = &to->embedding->plan.tables[t];
    if (!tote_is_keyed(source)) continue;
    const int64_t bytes = tote_saved_key_bytes(source);
    TOTE_TRY(tote_transfer(context, built, from->storage.remap + source->remap_offset,
                           tote_min(bytes, tote_saved_key_bytes(target))));
    TOTE_TRY(tote_build_dictionary(target, built, bytes, source->rows, built));
    built += tote_dictionary_bytes(target);
  }
  return TOTE_OK;
}

/* Copies the remap of a pruned table, or the dictionary that was built for a keyed one. */
static tote_status copy_remap(tote_context *context, const side *from, const side *to, int64_t t,
                              const char *dictionary) {
  const tote_table *target = &to->embedding->plan.tables[t];
  const int64_t bytes = tote_remap_length(target) * tote_remap_element_size(target);
  if (!bytes) return TOTE_OK;
  char *remap = to->storage.remap + target->remap_offset;
  if (tote_is_pruned(target))
    return tote_transfer(context, remap,
                         from->storage.remap + from->embedding->plan.tables[t].remap_offset, bytes);
  TOTE_TRY(tote_mark_range(context, to->embedding, &to->storage, t, 0, target->rows));
  return tote_transfer(context, remap, dictionary, bytes);
}

/* Copies a table's weights, and its optimizer state if the destination has any. */
static tote_status copy_rows(tote_context *context, const side *from, const side *to, int64_t t) {
  const tote_table *source = &from->embedding->plan.tables[t];
  const tote_table *target = &to->embedding->plan.tables[t];
  if (!source->rows) return TOTE_OK;
  TOTE_TRY(tote_mark_range(context, to->embedding, &to->storage, t, 0, source->rows));
  tote_quantize_job job =
      tote_table_quantize_job(target, TOTE_ENCODE, tote_rows_of(&to->storage, target));
  job.scheme = TOTE_SCHEME_COPY;
  job.width = job.group = job.group_bytes;
  job.rows = source->rows;
  job.values = tote_rows_of(&from->storage, source);
  job.value_type = TOTE_BYTE;
  job.value_stride = source->row_stride;
  TOTE_TRY(tote_collect_fault(context, context->backend->quantize(context, &job)));
  const tote_storage a = tote_storage_for(&from->storage, source);
  const tote_storage b = tote_storage_for(&to->storage, target);
  for (int s = 0; to->storage.updates && s < to->embedding->info.states; s++) {
    const int64_t width = tote_state_width(to->embedding->plan.optimizer, s, source->width);
    TOTE_TRY(tote_transfer(context, b.state[s] + target->state_offset[s],
                           a.state[s] + source->state_offset[s], 4 * source->rows * width));
  }
  return TOTE_OK;
}

/* Copies everything. The dictionaries are built first, in `built`, so that a damaged one changes
 * nothing. */
static tote_status copy_tables(tote_context *context, const side *from, const side *to,
                               char *built) {
  const int64_t count = from->embedding->plan.table_count;
  TOTE_TRY(build_dictionaries(context, from, to, built));
  TOTE_TRY(tote_empty_cache(context, from->embedding, &from->storage));
  TOTE_TRY(tote_empty_cache(context, to->embedding, &to->storage));
  for (int64_t t = 0; t < count; t++) {
    TOTE_TRY(copy_remap(context, from, to, t, built));
    built += dictionary_bytes(&to->embedding->plan.tables[t]);
    TOTE_TRY(copy_rows(context, from, to, t));
  }
  if (to->storage.updates)
    TOTE_TRY(tote_transfer(context, to->storage.updates, from->storage.updates, sizeof(int64_t)));
  TOTE_TRY(tote_empty_cache(context, to->embedding, &to->storage));
  return context->backend->synchronize(context);
}

tote_status tote_tables_copy(tote_context *context, const tote_embedding *from_embedding,
                             const tote_tables *from, const tote_embedding *to_embedding,
                             const tote_tables *to) {
  tote_lookup lookup;
  TOTE_REQUIRE_POINTER(from_embedding);
  TOTE_REQUIRE_POINTER(to_embedding);
  TOTE_TRY(tote_begin_lookup(context, from_embedding, &lookup));
  TOTE_TRY(tote_begin_lookup(context, to_embedding, &lookup));
  tote_tables given;
  TOTE_TRY(tote_read_struct("from", from, TOTE_LEAST_TABLES, &given, sizeof given));
  TOTE_TRY(tote_read_struct("to", to, TOTE_LEAST_TABLES, &given, sizeof given));
  const bool with_state = given.updates.count != 0;
  TOTE_TRY(check_plans(&from_embedding->plan, &to_embedding->plan, with_state));
  side source = {.embedding = from_embedding}, target = {.embedding = to_embedding};
  TOTE_TRY(tote_validate_tables(from_embedding, from, with_state, &source.storage));
  TOTE_TRY(tote_validate_tables(to_embedding, to, with_state, &target.storage));
  const uintptr_t a = (uintptr_t)tote_lock_key(&from_embedding->plan, &source.storage);
  const uintptr_t b = (uintptr_t)tote_lock_key(&to_embedding->plan, &target.storage);
  TOTE_REQUIRE(a != b || !a, "from and to are the same tables; allocate new ones for to");
  TOTE_TRY(tote_wait_for_earlier_work(context));
  /* The locks are taken in order of address, so that opposite copies cannot wait for each other. */
  const tote_use reading = from_embedding->plan.cache.sets ? TOTE_USE_UPKEEP : TOTE_USE_SNAPSHOT;
  TOTE_DECLARE_HOLD(source_hold);
  if (a < b)
    TOTE_TRY(tote_take_hold(&source_hold, context, from_embedding, &source.storage, reading));
  TOTE_HOLD(context, to_embedding, &target.storage, TOTE_USE_FILL);
  if (a >= b)
    TOTE_TRY(tote_take_hold(&source_hold, context, from_embedding, &source.storage, reading));
  int64_t bytes = 1;
  for (int64_t t = 0; t < to_embedding->plan.table_count; t++)
    bytes += dictionary_bytes(&to_embedding->plan.tables[t]);
  void *built = NULL;
  TOTE_TRY(tote_cpu_backend.allocate(0, bytes, &built));
  const tote_status status = copy_tables(context, &source, &target, built);
  tote_cpu_backend.release(0, built, bytes);
  return status;
}
