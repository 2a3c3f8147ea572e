/* Implements the calls that find a batch's ids in keyed tables, and that admit the new ones. They
 * run the stages of common/admission.h. */
#include "ops/hold.h"
#include "ops/stages.h"

/* This holds a validated call. `rows` has no memory if the caller wants no rows. */
typedef struct admit_call {
  tote_lookup lookup;
  tote_buffer rows;
  bool admits;
} admit_call;

/* These are what the keyed tables of a plan need, taken together. */
typedef struct key_needs {
  int64_t most_rows;
  bool evicts, may_fail;
} key_needs;

static key_needs needs_of(const tote_plan *plan) {
  key_needs needs = {0};
  for (const tote_table *t = plan->tables; t < plan->tables + plan->table_count; t++) {
    if (!tote_is_keyed(t)) continue;
    needs.most_rows = tote_max(needs.most_rows, t->rows);
    needs.evicts |= t->keys.eviction != TOTE_EVICT_NONE;
    needs.may_fail |= t->keys.when_full == TOTE_FULL_FAIL;
  }
  return needs;
}

/* Enqueues a stage, whose items together touch about `work` elements. */
static void enqueue_stage(tote_pipeline *pipeline, tote_admission *a, tote_admission_stage stage,
                          int64_t items, int64_t work) {
  a->stage = stage;
  const tote_map map = tote_is_over_batch(stage) ? TOTE_MAP_key_search : TOTE_MAP_admission;
  tote_enqueue_map(pipeline, &(tote_map_job){map, a, items, 1 + work / tote_max(items, 1), 0});
}

/* Enqueues a stage that leaves a count for each item, and returns their prefix sums. */
static const int64_t *enqueue_counted(tote_pipeline *pipeline, tote_admission *a,
                                      tote_admission_stage stage, int64_t items, int64_t work) {
  enqueue_stage(pipeline, a, stage, items, work);
  return tote_enqueue_lengths(pipeline, TOTE_IN_BATCH_IDS,
                              (tote_view){a->counts, items, TOTE_INT64}, (tote_total){0},
                              (tote_buffer){0});
}

static void allocate_arrays(tote_pipeline *pipeline, key_needs needs, tote_admission *a) {
  const tote_plan *plan = &a->plan;
  const int64_t ids = a->bags.ids.count;
  /* A CPU's threads would fight over one histogram, and a GPU has too many to give each one. */
  a->histograms = pipeline->context->options.backend == TOTE_BACKEND_CPU ? a->shares : 1;
  a->failed = tote_pipeline_alloc(pipeline, 1, sizeof *a->failed);
  a->old_uses = tote_pipeline_alloc(pipeline, needs.may_fail ? ids : 0, sizeof *a->old_uses);
  a->positions = tote_pipeline_alloc(pipeline, ids + 1, sizeof *a->positions);
  a->misses = tote_pipeline_alloc(pipeline, ids, sizeof *a->misses);
  a->slots = tote_pipeline_alloc(pipeline, 2 * ids + 1, sizeof *a->slots);
  a->scores = tote_pipeline_alloc(
      pipeline, needs.evicts ? plan->keyed * a->histograms * TOTE_SCORES : 0, sizeof *a->scores);
  a->verdicts = tote_pipeline_alloc(pipeline, plan->table_count, sizeof *a->verdicts);
  a->counts = tote_pipeline_alloc(
      pipeline, tote_max(plan->table_count, plan->feature_count) * a->shares, sizeof *a->counts);
}

static void enqueue_admission(tote_pipeline *pipeline, void *argument) {
  enum { FIND_COST = 16, MISS_COST = 1, ROWS_PER_COST = 16 }; /* in elements, on average */
  const admit_call *call = argument;
  const tote_plan *plan = call->lookup.host_plan;
  const key_needs needs = needs_of(plan);
  const int64_t ids = call->lookup.bags.ids.count, tables = plan->table_count;
  tote_admission a = {.plan = call->lookup.plan,
                      .bags = tote_enqueue_bags(pipeline, &call->lookup),
                      .storage = call->lookup.storage,
                      .rows = call->rows,
                      .admits = call->admits};
  a.shares =
      tote_share_count(pipeline->context, tote_max(tables, plan->feature_count),
                       ids / tote_max(plan->feature_count, 1), call->admits ? needs.most_rows : 0);
  if (!a.rows.data) a.rows.data = tote_pipeline_alloc(pipeline, ids, tote_type_size(a.rows.type));
  if (call->admits) allocate_arrays(pipeline, needs, &a);
  const int64_t of_features = plan->feature_count * a.shares, of_tables = tables * a.shares;
  const int64_t on_misses = ids * MISS_COST, on_rows = plan->total_rows / ROWS_PER_COST;

  enqueue_stage(pipeline, &a, TOTE_CHECK_OFFSETS, a.bags.count + 1, 0);
  if (!plan->feature_count) tote_enqueue_pad(pipeline, a.rows, (tote_view){0}, -1);
  if (!call->admits) {
    enqueue_stage(pipeline, &a, TOTE_FIND_IDS, of_features, ids * FIND_COST);
    return;
  }
  if (plan->bad_ids == TOTE_BAD_IDS_FAIL && plan->keyed < tables)
    enqueue_stage(pipeline, &a, TOTE_CHECK_IDS, of_features, ids);
  a.misses_before = enqueue_counted(pipeline, &a, TOTE_FIND_IDS, of_features, ids * FIND_COST);
  enqueue_stage(pipeline, &a, TOTE_GATHER_MISSES, of_features, on_misses);
  enqueue_stage(pipeline, &a, TOTE_COUNT_MISSES, of_tables, on_misses);
  a.candidates_before = enqueue_counted(pipeline, &a, TOTE_JUDGE_MISSES, of_tables, on_misses);
  if (needs.evicts) enqueue_stage(pipeline, &a, TOTE_SCORE_ROWS, of_tables, on_rows);
  enqueue_stage(pipeline, &a, TOTE_CHOOSE_VICTIMS, tables, 0);
  if (a.shares > 1)
    a.free_before = enqueue_counted(pipeline, &a, TOTE_COUNT_FREE_ROWS, of_tables, on_rows);
  enqueue_stage(pipeline, &a, TOTE_EVICT_VICTIMS, of_tables, on_rows);
  enqueue_stage(pipeline, &a, TOTE_ASSIGN_ROWS, of_tables, on_misses);
  TOTE_ENQUEUE_VECTOR_MAP(pipeline, new_rows, &a, of_tables, 1 + on_misses * FIND_COST / of_tables,
                          plan->max_width);
  enqueue_stage(pipeline, &a, TOTE_RESOLVE_MISSES, of_features, on_misses);
  enqueue_stage(pipeline, &a, TOTE_FINISH_ADMISSION, tables, 0);
}

/* Validates the arguments that both calls have, after tote_begin_lookup. `rows` may be NULL. */
static tote_status validate_call(tote_context *context, const tote_embedding *embedding,
                                 const tote_tables *tables, const tote_batch *batch,
                                 const tote_buffer *rows, admit_call *call) {
  tote_lookup *lookup = &call->lookup;
  TOTE_TRY(tote_validate_tables(embedding, tables, call->admits, &lookup->storage));
  TOTE_TRY(tote_validate_batch(context, embedding, batch, &lookup->bags));
  TOTE_REQUIRE(lookup->bags.has_keys || !embedding->plan.keyed,
               "batch.ids_are_rows is 1, but this call turns ids into rows; pass the ids");
  const tote_view ids = lookup->bags.ids;
  call->rows = (tote_buffer){NULL, ids.count, ids.type == TOTE_INT32 ? TOTE_INT32 : TOTE_INT64};
  if (!rows) return TOTE_OK;
  TOTE_TRY(tote_check_sized("rows", tote_view_of(*rows), tote_typed_as(ids, TOTE_INTS), ids.count,
                            "one for each id"));
  const uintptr_t from = (uintptr_t)ids.data, to = (uintptr_t)rows->data;
  TOTE_REQUIRE((from > to ? from - to : to - from) >=
                   (uintptr_t)(ids.count * tote_type_size(call->rows.type)),
               "rows overlaps batch.ids; give it memory of its own");
  call->rows.data = rows->data;
  return TOTE_OK;
}

tote_status tote_embedding_admit(tote_context *context, const tote_embedding *embedding,
                                 const tote_tables *tables, const tote_batch *batch,
                                 const tote_buffer *rows) {
  admit_call call = {.admits = true};
  TOTE_TRY(tote_begin_training(context, embedding, &call.lookup));
  TOTE_TRY(validate_call(context, embedding, tables, batch, rows, &call));
  call.admits = embedding->plan.keyed > 0;
  TOTE_HOLD(context, embedding, &call.lookup.storage, TOTE_USE_STEP);
  return tote_end_call(context, tote_run_stages(context, enqueue_admission, &call));
}

tote_status tote_embedding_find(tote_context *context, const tote_embedding *embedding,
                                const tote_tables *tables, const tote_batch *batch,
                                const tote_buffer *rows) {
  admit_call call = {.admits = false};
  TOTE_TRY(tote_begin_lookup(context, embedding, &call.lookup));
  TOTE_REQUIRE_POINTER(rows);
  TOTE_TRY(validate_call(context, embedding, tables, batch, rows, &call));
  TOTE_HOLD(context, embedding, &call.lookup.storage, TOTE_USE_LOOKUP);
  return tote_end_call(context, tote_run_stages(context, enqueue_admission, &call));
}
