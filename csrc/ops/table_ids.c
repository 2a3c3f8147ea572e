/* Implements the operators that take a tote_table_ids: removing duplicate ids, lookups in tables of
 * width 1, and remaps. They sort ids by key, where a key numbers an id's row across all the
 * tables. */
#include "ops/pipeline.h"

/* This holds a validated batch, and the arguments of the map that finds each feature's keys. */
typedef struct table_ids_call {
  tote_table_ids batch;
  int64_t bags;
  int64_t rows; /* an upper bound on the rows of all the tables */
  tote_key_ranges map;
} table_ids_call;

static tote_status validate_table_ids(const tote_table_ids *batch, table_ids_call *call) {
  tote_keyed *keyed = &call->map.keyed;
  TOTE_TRY(TOTE_READ_STRUCT(call->batch, batch, tables));
  TOTE_TRY(tote_check_segments(TOTE_IN_BATCH_BAGS, &call->batch.bags, &call->bags));
  TOTE_TRY(tote_check_array("batch.ids", call->batch.ids, TOTE_INTS));
  TOTE_TRY(tote_check_array("batch.first_rows", call->batch.first_rows, TOTE_INTS));
  TOTE_TRY(tote_check_segments(TOTE_IN_TABLES, &call->batch.tables, &keyed->table_count));
  keyed->features = tote_max(call->batch.first_rows.count - 1, 0);
  call->rows = INT64_MAX;
  call->map.id_count = call->batch.ids.count;
  call->map.tail_value = -1;
  call->map.takes_any_id = false;
  return tote_check_multiple("batch.bags", call->bags, keyed->features,
                             "features of batch.first_rows", &keyed->batch);
}

/* Enqueues the checks of the batch's segments, and the map that finds each feature's range of ids
 * and range of keys. */
static void enqueue_key_ranges(tote_pipeline *pipeline, table_ids_call *call) {
  const tote_table_ids *b = &call->batch;
  tote_keyed *keyed = &call->map.keyed;
  const tote_segments first_rows = {b->first_rows, TOTE_OFFSETS};
  keyed->bags =
      tote_enqueue_csr_offsets(pipeline, TOTE_IN_BATCH_BAGS, &b->bags, TOTE_PREFIX, b->ids.count);
  keyed->first_rows =
      tote_enqueue_csr_offsets(pipeline, TOTE_IN_FIRST_ROWS, &first_rows, TOTE_WITHIN, call->rows);
  keyed->tables = keyed->table_count
                      ? tote_enqueue_csr_offsets(pipeline, TOTE_IN_TABLES, &b->tables, TOTE_COVERS,
                                                 keyed->features)
                      : NULL;
  call->map.csr_offsets = tote_pipeline_alloc(pipeline, keyed->features + 2, sizeof(int64_t));
  call->map.sources = tote_pipeline_alloc(pipeline, keyed->features + 1, sizeof(tote_source));
  TOTE_ENQUEUE_MAP(pipeline, key_ranges, &call->map, keyed->features + 1, 8);
}

/* Enqueues a copy that writes one number for each id to `to`: its key, or its remapped row, as
 * `copy_mode` says. `from` is the remap, if the mode needs one. */
static void enqueue_each_id(tote_pipeline *pipeline, table_ids_call *call, tote_copy_mode copy_mode,
                            tote_view from, tote_buffer to) {
  enqueue_key_ranges(pipeline, call);
  tote_copy_job job = {.copy_mode = copy_mode,
                       .count = call->map.keyed.features + 1,
                       .csr_offsets = call->map.csr_offsets,
                       .sources = call->map.sources,
                       .width = 1,
                       .to = to,
                       .from = from,
                       .indices = call->batch.ids,
                       .name = TOTE_IN_BATCH_IDS};
  tote_enqueue_copy(pipeline, &job);
}

/* Enqueues the stages that give each id its key and sort the keys. Ids in the spare tail get
 * `tail_key`, which must be above all other keys. */
static tote_sort_job enqueue_sorted_keys(tote_pipeline *pipeline, table_ids_call *call,
                                         tote_copy_mode copy_mode, int64_t tail_key) {
  const tote_buffer keys = tote_pipeline_alloc_int64s(pipeline, call->batch.ids.count);
  call->map.tail_value = tail_key;
  call->map.takes_any_id = copy_mode == TOTE_FILL_ANY_KEY;
  enqueue_each_id(pipeline, call, copy_mode, (tote_view){0}, keys);
  return tote_enqueue_sort(pipeline, TOTE_IN_BATCH_IDS, tote_view_of(keys), tail_key + 1);
}

/* ---- Distinct ids */

tote_status tote_unique_ids(tote_context *context, const tote_table_ids *batch,
                            const tote_distinct *distinct) {
  table_ids_call call;
  tote_distinct d;
  TOTE_TRY(tote_begin_call(context));
  TOTE_TRY(validate_table_ids(batch, &call));
  TOTE_TRY(TOTE_READ_STRUCT(d, distinct, total));
  const tote_view ids = call.batch.ids;
  TOTE_TRY(tote_check_buffer("distinct.ids", &d.ids, tote_typed_as(ids, TOTE_INTS)));
  TOTE_TRY(
      tote_check_result("distinct.inverse", &d.inverse, TOTE_INTS, ids.count, "one for each id"));
  TOTE_TRY(
      tote_check_result("distinct.lengths", &d.lengths, TOTE_INTS, call.bags, "one for each bag"));
  TOTE_TRY(tote_check_result("distinct.offsets", &d.offsets, TOTE_INTS, call.bags + 1,
                             "one for each bag, and one more"));
  TOTE_TRY(tote_check_optional("distinct.total", tote_view_of(d.total), TOTE_INTS, 1, "the total"));
  const tote_total capacity = {TOTE_IN_DISTINCT_IDS, TOTE_CAPACITY, d.ids.count};
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    const tote_sort_job keys =
        enqueue_sorted_keys(&pipeline, &call, TOTE_FILL_ANY_KEY, TOTE_LAST_KEY);
    /* Mark the first of each run of equal keys. A scan of the marks then numbers the distinct
     * ids. */
    tote_mark_distinct args = {call.map.keyed, keys.sorted, keys.order, NULL,     NULL, ids,
                               d.ids,          d.inverse,   d.lengths,  d.offsets};
    args.marks = tote_pipeline_alloc(&pipeline, ids.count, sizeof(int32_t));
    TOTE_ENQUEUE_MAP(&pipeline, mark_distinct, &args, ids.count, 1);
    args.ranks =
        tote_enqueue_lengths(&pipeline, capacity.name,
                             (tote_view){args.marks, ids.count, TOTE_INT32}, capacity, d.total);
    TOTE_ENQUEUE_MAP(&pipeline, write_distinct, &args, ids.count, 4);
    TOTE_ENQUEUE_MAP(&pipeline, share_distinct, &args, call.bags, 16);
    if (!call.bags) tote_enqueue_pad(&pipeline, d.offsets, (tote_view){0}, 0);
  }
  return pipeline.status;
}

/* ---- Tables of width 1 */

/* Checks the arguments of the lookup or of its gradient. `weights` is the array that has the
 * weights' shape, and `pooled` the one that has the output's. */
static tote_status validate_unary(const tote_table_ids *batch, int64_t tasks,
                                  const char *weights_name, tote_view weights,
                                  const char *pooled_name, tote_view pooled, table_ids_call *call) {
  TOTE_TRY(validate_table_ids(batch, call));
  TOTE_TRY(tote_check_range("tasks", tasks, 1, INT32_MAX));
  TOTE_TRY(tote_check_array(weights_name, weights, TOTE_FLOATS));
  TOTE_TRY(tote_check_multiple(weights_name, weights.count, tasks, "tasks", &call->rows));
  int64_t count = call->bags;
  TOTE_TRY(tote_check_product("tasks", &count, tasks));
  return tote_check_sized(pooled_name, pooled, tote_typed_as(weights, TOTE_FLOATS), count,
                          "one for each task and bag");
}

tote_status tote_unary_lookup(tote_context *context, const tote_table_ids *batch, int64_t tasks,
                              const tote_view *weights, const tote_buffer *output) {
  table_ids_call call;
  TOTE_TRY(tote_begin_call(context));
  TOTE_REQUIRE_POINTER(weights);
  TOTE_REQUIRE_POINTER(output);
  TOTE_TRY(
      validate_unary(batch, tasks, "weights", *weights, "output", tote_view_of(*output), &call));
  const tote_keyed *keyed = &call.map.keyed;
  const int64_t length = call.batch.ids.count / tote_max(call.bags, 1);
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    enqueue_key_ranges(&pipeline, &call);
    const tote_unary args = {keyed->bags,
                             call.map.sources,
                             tote_divisor_of((uint64_t)keyed->batch),
                             keyed->features,
                             tasks,
                             call.rows,
                             call.batch.ids,
                             *weights,
                             *output};
    TOTE_ENQUEUE_VECTOR_MAP(&pipeline, unary, &args, call.bags, 8 + 4 * length, 4 * length);
  }
  return pipeline.status;
}

tote_status tote_unary_lookup_gradient(tote_context *context, const tote_table_ids *batch,
                                       int64_t tasks, const tote_view *gradient,
                                       const tote_buffer *result) {
  table_ids_call call;
  TOTE_TRY(tote_begin_call(context));
  TOTE_REQUIRE_POINTER(gradient);
  TOTE_REQUIRE_POINTER(result);
  TOTE_TRY(
      validate_unary(batch, tasks, "result", tote_view_of(*result), "gradient", *gradient, &call));
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    const tote_sort_job keys = enqueue_sorted_keys(&pipeline, &call, TOTE_FILL_KEY, call.rows);
    if (!call.bags) {
      tote_enqueue_pad(&pipeline, *result, (tote_view){0}, 0);
      continue;
    }
    /* Find the output element of each sorted id, and then sum those elements' gradients by key. */
    const tote_keyed *keyed = &call.map.keyed;
    const tote_buffer bags = tote_pipeline_alloc_int64s(&pipeline, call.batch.ids.count);
    tote_enqueue_copy(&pipeline, &(tote_copy_job){TOTE_FILL_NUMBER, call.bags, keyed->bags,
                                                  .width = 1, .to = bags});
    const tote_find_outputs args = {keys.order, bags.data,
                                    pipeline.idle ? NULL : keyed->bags + call.bags,
                                    tote_divisor_of((uint64_t)keyed->batch), keyed->features};
    TOTE_ENQUEUE_MAP(&pipeline, find_outputs, &args, bags.count, 2);
    const int64_t used = pipeline.arena.used;
    for (int64_t task = 0; task < tasks && call.rows; task++) {
      tote_enqueue_row_sums(&pipeline, &keys, tote_subview(*gradient, task * call.bags, call.bags),
                            1, 1, tote_subbuffer(*result, task * call.rows, call.rows));
      pipeline.arena.used = used; /* The next task reuses this one's scratch memory. */
    }
  }
  return pipeline.status;
}

/* ---- Remaps */

static tote_status validate_remap(const tote_table_ids *batch, tote_remap kind, tote_view remap,
                                  tote_view rows, table_ids_call *call) {
  TOTE_TRY(validate_table_ids(batch, call));
  TOTE_REQUIRE(kind == TOTE_REMAP_ARRAY || kind == TOTE_REMAP_HASH,
               "kind is %d; use TOTE_REMAP_ARRAY or TOTE_REMAP_HASH", (int)kind);
  TOTE_TRY(tote_check_array("remap", remap, TOTE_INTS));
  TOTE_TRY(tote_check_multiple("remap", remap.count, kind == TOTE_REMAP_HASH ? 2 : 1,
                               "integers of a slot", &call->rows));
  return tote_check_sized("rows", rows, TOTE_INTS, call->batch.ids.count, "one for each id");
}

tote_status tote_remap_ids(tote_context *context, const tote_table_ids *batch, tote_remap kind,
                           const tote_view *remap, const tote_buffer *rows) {
  table_ids_call call;
  TOTE_TRY(tote_begin_call(context));
  TOTE_REQUIRE_POINTER(remap);
  TOTE_REQUIRE_POINTER(rows);
  TOTE_TRY(validate_remap(batch, kind, *remap, tote_view_of(*rows), &call));
  const tote_copy_mode copy_mode = kind == TOTE_REMAP_HASH ? TOTE_FILL_HASH : TOTE_FILL_ARRAY;
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline))
    enqueue_each_id(&pipeline, &call, copy_mode, *remap, *rows);
  return pipeline.status;
}

tote_status tote_remap_insert(tote_context *context, const tote_table_ids *batch,
                              const tote_view *rows, const tote_buffer *remap) {
  table_ids_call call;
  TOTE_TRY(tote_begin_call(context));
  TOTE_REQUIRE_POINTER(rows);
  TOTE_REQUIRE_POINTER(remap);
  TOTE_TRY(validate_remap(batch, TOTE_REMAP_HASH, tote_view_of(*remap), *rows, &call));
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    enqueue_key_ranges(&pipeline, &call);
    tote_enqueue_insert(&pipeline,
                        &(tote_insert){call.map, call.batch.ids, *rows, tote_view_of(*remap)});
  }
  return pipeline.status;
}
