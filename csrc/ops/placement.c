/* Sizes the cache of offloaded tables, and implements the calls that prefetch, flush and describe
 * it, and those that mark and close a table file. */
#include "ops/hold.h"
#include "common/cache.h"

#define DEFAULT_LOAD_FACTOR 0.2
/* Also the most rows that share a set, so that both fit 32 bits. */
#define MOST_SETS (INT64_C(1) << 31)

enum { DEFAULT_BATCHES = 2, MOST_BATCHES = 1 << 20 };

static tote_status check_cache_options(const tote_embedding_options *options, bool cached) {
  TOTE_REQUIRE(cached || !(options->cache_policy || options->cache_batches ||
                           options->cache_load_factor != 0 || options->cache_bytes),
               "options.cache_policy, cache_batches, cache_load_factor or cache_bytes is set, but "
               "no table is TOTE_PLACE_CACHED; leave them 0");
  TOTE_TRY(tote_check_range("options.cache_policy", (int)options->cache_policy, 0, TOTE_CACHE_LFU));
  TOTE_TRY(tote_check_range("options.cache_batches", options->cache_batches, 0, MOST_BATCHES));
  TOTE_TRY(tote_check_range("options.cache_bytes", options->cache_bytes, 0, TOTE_MAX_BYTES));
  TOTE_REQUIRE(options->cache_load_factor >= 0 && options->cache_load_factor <= 1,
               "options.cache_load_factor is %g; it must be from 0 to 1",
               options->cache_load_factor);
  TOTE_REQUIRE(options->cache_load_factor == 0 || !options->cache_bytes,
               "options.cache_load_factor is %g and options.cache_bytes is %" PRId64
               "; give one of them",
               options->cache_load_factor, options->cache_bytes);
  return TOTE_OK;
}

/* Chooses the number of sets, each of TOTE_WAYS rows, from the cache's size in bytes or its load
 * factor. */
static tote_status size_cache(const tote_embedding_options *options, tote_cache_plan *cache) {
  const int64_t set_bytes = (int64_t)TOTE_WAYS * cache->line_bytes;
  TOTE_REQUIRE(!options->cache_bytes || options->cache_bytes >= set_bytes,
               "options.cache_bytes is %" PRId64 "; the smallest cache, of %d rows, takes %" PRId64,
               options->cache_bytes, TOTE_WAYS, set_bytes);
  const double share =
      options->cache_load_factor == 0 ? DEFAULT_LOAD_FACTOR : options->cache_load_factor;
  const int64_t wanted = options->cache_bytes
                             ? options->cache_bytes / set_bytes
                             : tote_divide_up((int64_t)((double)cache->rows * share), TOTE_WAYS);
  cache->sets = tote_max(tote_min(wanted, tote_divide_up(cache->rows, TOTE_WAYS)), 1);
  cache->rows_per_set = tote_max(tote_divide_up(cache->rows, cache->sets), 1);
  TOTE_REQUIRE(
      cache->sets <= MOST_SETS && cache->rows_per_set <= MOST_SETS,
      "the cache would hold %" PRId64 " of %" PRId64
      " rows; set options.cache_load_factor so that it holds at most 2^36, and at least 1 in 2^26",
      cache->sets * TOTE_WAYS, cache->rows);
  cache->policy = options->cache_policy;
  cache->batches = options->cache_batches ? options->cache_batches : DEFAULT_BATCHES;
  return TOTE_OK;
}

tote_status tote_plan_placement(const tote_embedding_options *options, tote_table *tables,
                                tote_plan *plan) {
  tote_cache_plan *cache = &plan->cache;
  bool managed = false;
  for (tote_table *t = tables; t < tables + plan->table_count; t++) {
    plan->in_file |= t->placement == TOTE_PLACE_FILE;
    managed |= t->placement == TOTE_PLACE_MANAGED || t->placement == TOTE_PLACE_CACHED;
    TOTE_REQUIRE(!managed || !plan->in_file,
                 "options.tables[%td].placement is %d, but an embedding cannot have tables both in "
                 "a file and in managed memory; use one of the two",
                 t - tables, (int)t->placement);
    t->first_cached = cache->rows;
    if (t->placement != TOTE_PLACE_CACHED) continue;
    cache->rows += t->rows;
    cache->line_bytes =
        (int32_t)tote_max(cache->line_bytes, tote_round_up(tote_row_bytes(t->type, t->width), 16));
  }
  plan->far = managed || plan->in_file;
  TOTE_TRY(check_cache_options(options, cache->line_bytes));
  return cache->line_bytes ? size_cache(options, cache) : TOTE_OK;
}

tote_status tote_embedding_prefetch(tote_context *context, const tote_embedding *embedding,
                                    const tote_tables *tables, const tote_batch *batch) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_TRY(tote_validate_tables(embedding, tables, false, &lookup.storage));
  /* The optimizer state is prefetched too, if the caller's tables have it. */
  if (tables->updates.count)
    TOTE_TRY(tote_validate_tables(embedding, tables, true, &lookup.storage));
  TOTE_TRY(tote_validate_batch(context, embedding, batch, &lookup.bags));
  TOTE_HOLD(context, embedding, &lookup.storage,
            lookup.plan.cache.sets ? TOTE_USE_UPKEEP : TOTE_USE_LOOKUP);
  return tote_end_call(context, context->backend->prefetch(context, &lookup));
}

tote_status tote_empty_cache(tote_context *context, const tote_embedding *embedding,
                             const tote_storage *storage) {
  if (!embedding->plan.cache.sets) return TOTE_OK;
  const tote_lookup lookup = {.plan = embedding->device_plan,
                              .host_plan = &embedding->plan,
                              .storage = *storage,
                              .cache_fence = embedding->cache_fence};
  return context->backend->flush(context, &lookup);
}

tote_status tote_order_with_cache(tote_context *context, const tote_embedding *embedding,
                                  const tote_storage *storage) {
  if (!embedding->cache_fence) return TOTE_OK;
  /* Flushing with an empty plan moves no rows, but still passes through the cache's fence. */
  const tote_lookup no_sets = {.storage = *storage, .cache_fence = embedding->cache_fence};
  return context->backend->flush(context, &no_sets);
}

tote_status tote_tables_flush(tote_context *context, const tote_embedding *embedding,
                              const tote_tables *tables) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_TRY(tote_validate_tables(embedding, tables, false, &lookup.storage));
  TOTE_HOLD(context, embedding, &lookup.storage, TOTE_USE_UPKEEP);
  if (hold.file) TOTE_TRY(tote_flush_file(hold.file));
  return tote_empty_cache(context, embedding, &lookup.storage);
}

/* Starts a call on a table file, and holds its tables. It fails if they are not in one. */
static tote_status hold_file(tote_context *context, const tote_embedding *embedding,
                             const tote_tables *tables, tote_hold *hold) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_TRY(tote_validate_tables(embedding, tables, false, &lookup.storage));
  TOTE_TRY(tote_take_hold(hold, context, embedding, &lookup.storage, TOTE_USE_UPKEEP));
  TOTE_REQUIRE(hold->file, "tables lie in no table file; pass those that tote_tables_open gave");
  return TOTE_OK;
}

tote_status tote_tables_mark_changing(tote_context *context, const tote_embedding *embedding,
                                      const tote_tables *tables, int32_t is_changing) {
  TOTE_TRY(tote_check_range("is_changing", is_changing, 0, 1));
  TOTE_DECLARE_HOLD(hold);
  TOTE_TRY(hold_file(context, embedding, tables, &hold));
  tote_open_file *file = hold.file;
  TOTE_REQUIRE(file->is_writable, "tables.file is closed or was opened for reading, so a change "
                                  "would be lost; open it for updating");
  if (is_changing && !file->is_marked_by_caller) TOTE_TRY(tote_begin_file_change(file));
  if (!is_changing && file->is_marked_by_caller) tote_end_file_change(file);
  if (!is_changing) tote_mark_finished(file);
  file->is_marked_by_caller = is_changing;
  return TOTE_OK;
}

tote_status tote_tables_close(tote_context *context, const tote_embedding *embedding,
                              const tote_tables *tables) {
  TOTE_DECLARE_HOLD(hold);
  TOTE_TRY(hold_file(context, embedding, tables, &hold));
  return tote_close_file(hold.file);
}

tote_status tote_cache_describe(tote_context *context, const tote_embedding *embedding,
                                const tote_tables *tables, tote_cache_info *info) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_TRY(tote_validate_tables(embedding, tables, false, &lookup.storage));
  TOTE_REQUIRE(lookup.plan.cache.sets, "embedding has no cache; make a table TOTE_PLACE_CACHED");
  int64_t counters[TOTE_COUNTERS];
  TOTE_TRY(tote_order_with_cache(context, embedding, &lookup.storage));
  TOTE_TRY(tote_wait_for_earlier_work(context));
  TOTE_HOLD(context, embedding, &lookup.storage, TOTE_USE_LOOKUP);
  TOTE_TRY(tote_transfer(context, counters, lookup.storage.cache, sizeof counters));
  const tote_cache_info result = {.capacity = lookup.plan.cache.sets * TOTE_WAYS,
                                  .prefetches = counters[TOTE_PREFETCHES],
                                  .lookups = counters[TOTE_LOOKUPS],
                                  .lookup_hits = counters[TOTE_LOOKUP_HITS],
                                  .hits = counters[TOTE_HITS],
                                  .misses = counters[TOTE_MISSES],
                                  .conflicts = counters[TOTE_CONFLICTS],
                                  .evictions = counters[TOTE_EVICTIONS]};
  return tote_write_struct("info", &result, sizeof result, info,
                           TOTE_SIZE_THROUGH(tote_cache_info, evictions));
}
