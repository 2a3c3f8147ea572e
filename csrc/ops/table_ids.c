/* Operators on a batch of ids with their tables. */
#include "ops/pipeline.h"

typedef struct keying {
  tote_table_ids batch;
  int64_t bags;
  int64_t rows; /* of all the tables, at most */
  tote_key_ranges map;
} keying;

static tote_status read_batch(const tote_table_ids *batch, keying *k) {
  tote_keyed *keyed = &k->map.keyed;
  TOTE_TRY(TOTE_READ(k->batch, batch, tables));
  TOTE_TRY(tote_check_segments(TOTE_IN_BATCH_BAGS, &k->batch.bags, &k->bags));
  TOTE_TRY(tote_check_array("batch.ids", k->batch.ids, TOTE_INTS));
  TOTE_TRY(tote_check_array("batch.first_rows", k->batch.first_rows, TOTE_INTS));
  TOTE_TRY(tote_check_segments(TOTE_IN_TABLES, &k->batch.tables, &keyed->table_count));
  keyed->features = tote_max(k->batch.first_rows.count - 1, 0);
  k->rows = INT64_MAX;
  k->map.id_count = k->batch.ids.count;
  k->map.tail_value = -1;
  k->map.takes_any_id = false;
  return tote_check_multiple("batch.bags", k->bags, keyed->features, "features of batch.first_rows",
                             &keyed->batch);
}

static void enqueue_key_ranges(tote_pipeline *pipeline, keying *k) {
  const tote_table_ids *b = &k->batch;
  tote_keyed *keyed = &k->map.keyed;
  const tote_segments first_rows = {b->first_rows, TOTE_OFFSETS};
  keyed->bags =
      tote_enqueue_csr_offsets(pipeline, TOTE_IN_BATCH_BAGS, &b->bags, TOTE_PREFIX, b->ids.count);
  keyed->first_rows =
      tote_enqueue_csr_offsets(pipeline, TOTE_IN_FIRST_ROWS, &first_rows, TOTE_WITHIN, k->rows);
  keyed->tables = keyed->table_count
                      ? tote_enqueue_csr_offsets(pipeline, TOTE_IN_TABLES, &b->tables, TOTE_COVERS,
                                                 keyed->features)
                      : NULL;
  k->map.csr_offsets = tote_pipeline_alloc(pipeline, keyed->features + 2, sizeof(int64_t));
  k->map.sources = tote_pipeline_alloc(pipeline, keyed->features + 1, sizeof(tote_source));
  TOTE_ENQUEUE_MAP(pipeline, key_ranges, &k->map, keyed->features + 1, 8);
}

/* Writes a number for each id. `from` is what the filling needs of the tables. */
static void enqueue_each_id(tote_pipeline *pipeline, keying *k, tote_copy_mode copy_mode,
                            tote_view from, tote_buffer to) {
  enqueue_key_ranges(pipeline, k);
  tote_copy_job job = {.copy_mode = copy_mode,
                       .count = k->map.keyed.features + 1,
                       .csr_offsets = k->map.csr_offsets,
                       .sources = k->map.sources,
                       .width = 1,
                       .to = to,
                       .from = from,
                       .indices = k->batch.ids,
                       .name = TOTE_IN_BATCH_IDS};
  tote_enqueue_copy(pipeline, &job);
}

/* The spare tail gets `tail_key`, which is above all the others. */
static tote_sort_job enqueue_sorted_keys(tote_pipeline *pipeline, keying *k,
                                         tote_copy_mode copy_mode, int64_t tail_key) {
  const tote_buffer keys = tote_pipeline_alloc_int64s(pipeline, k->batch.ids.count);
  k->map.tail_value = tail_key;
  k->map.takes_any_id = copy_mode == TOTE_FILL_ANY_KEY;
  enqueue_each_id(pipeline, k, copy_mode, (tote_view){0}, keys);
  return tote_enqueue_sort(pipeline, TOTE_IN_BATCH_IDS, tote_view_of(keys), tail_key + 1);
}

/* ---- Distinct ids */

tote_status tote_unique_ids(tote_context *context, const tote_table_ids *batch,
                            const tote_distinct *distinct) {
  keying k;
  tote_distinct d;
  TOTE_TRY(tote_begin_call(context));
  TOTE_TRY(read_batch(batch, &k));
  TOTE_TRY(TOTE_READ(d, distinct, total));
  const tote_view ids = k.batch.ids;
  TOTE_TRY(tote_check_buffer("distinct.ids", &d.ids, tote_typed_as(ids, TOTE_INTS)));
  TOTE_TRY(
      tote_check_result("distinct.inverse", &d.inverse, TOTE_INTS, ids.count, "one for each id"));
  TOTE_TRY(
      tote_check_result("distinct.lengths", &d.lengths, TOTE_INTS, k.bags, "one for each bag"));
  TOTE_TRY(tote_check_result("distinct.offsets", &d.offsets, TOTE_INTS, k.bags + 1,
                             "one for each bag, and one more"));
  TOTE_TRY(tote_check_optional("distinct.total", tote_view_of(d.total), TOTE_INTS, 1, "the total"));
  const tote_total room = {TOTE_IN_DISTINCT_IDS, TOTE_CAPACITY, d.ids.count};
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    const tote_sort_job keys = enqueue_sorted_keys(&pipeline, &k, TOTE_FILL_ANY_KEY, TOTE_LAST_KEY);
    tote_mark_distinct m = {k.map.keyed, keys.sorted, keys.order, NULL,      NULL,
                            ids,         d.ids,       d.inverse,  d.lengths, d.offsets};
    m.marks = tote_pipeline_alloc(&pipeline, ids.count, sizeof(int32_t));
    TOTE_ENQUEUE_MAP(&pipeline, mark_distinct, &m, ids.count, 1);
    m.ranks = tote_enqueue_lengths(&pipeline, room.name,
                                   (tote_view){m.marks, ids.count, TOTE_INT32}, room, d.total);
    TOTE_ENQUEUE_MAP(&pipeline, list_distinct, &m, ids.count, 4);
    TOTE_ENQUEUE_MAP(&pipeline, share_distinct, &m, k.bags, 16);
    if (!k.bags) tote_enqueue_pad(&pipeline, d.offsets, (tote_view){0}, 0);
  }
  return pipeline.status;
}

/* ---- Tables of width 1 */

/* `weights` is the array that is shaped as them, and `pooled` the one shaped as the output. */
static tote_status read_unary(const tote_table_ids *batch, int64_t tasks, const char *weights_name,
                              tote_view weights, const char *pooled_name, tote_view pooled,
                              keying *k) {
  TOTE_TRY(read_batch(batch, k));
  TOTE_TRY(tote_check_range("tasks", tasks, 1, INT32_MAX));
  TOTE_TRY(tote_check_array(weights_name, weights, TOTE_FLOATS));
  TOTE_TRY(tote_check_multiple(weights_name, weights.count, tasks, "tasks", &k->rows));
  int64_t count = k->bags;
  TOTE_TRY(tote_check_product("tasks", &count, tasks));
  return tote_check_sized(pooled_name, pooled, tote_typed_as(weights, TOTE_FLOATS), count,
                          "one for each task and bag");
}

tote_status tote_unary_lookup(tote_context *context, const tote_table_ids *batch, int64_t tasks,
                              const tote_view *weights, const tote_buffer *output) {
  keying k;
  TOTE_TRY(tote_begin_call(context));
  TOTE_REQUIRE_POINTER(weights);
  TOTE_REQUIRE_POINTER(output);
  TOTE_TRY(read_unary(batch, tasks, "weights", *weights, "output", tote_view_of(*output), &k));
  const tote_keyed *keyed = &k.map.keyed;
  const int64_t length = k.batch.ids.count / tote_max(k.bags, 1);
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    enqueue_key_ranges(&pipeline, &k);
    const tote_unary m = {keyed->bags,     k.map.sources, tote_divisor_of((uint64_t)keyed->batch),
                          keyed->features, tasks,         k.rows,
                          k.batch.ids,     *weights,      *output};
    TOTE_ENQUEUE_VECTOR_MAP(&pipeline, unary, &m, k.bags, 8 + 4 * length, 4 * length);
  }
  return pipeline.status;
}

tote_status tote_unary_lookup_gradient(tote_context *context, const tote_table_ids *batch,
                                       int64_t tasks, const tote_view *gradient,
                                       const tote_buffer *result) {
  keying k;
  TOTE_TRY(tote_begin_call(context));
  TOTE_REQUIRE_POINTER(gradient);
  TOTE_REQUIRE_POINTER(result);
  TOTE_TRY(read_unary(batch, tasks, "result", tote_view_of(*result), "gradient", *gradient, &k));
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    const tote_sort_job keys = enqueue_sorted_keys(&pipeline, &k, TOTE_FILL_KEY, k.rows);
    if (!k.bags) {
      tote_enqueue_pad(&pipeline, *result, (tote_view){0}, 0);
      continue;
    }
    const tote_keyed *keyed = &k.map.keyed;
    const tote_buffer bags = tote_pipeline_alloc_int64s(&pipeline, k.batch.ids.count);
    tote_enqueue_copy(
        &pipeline, &(tote_copy_job){TOTE_FILL_NUMBER, k.bags, keyed->bags, .width = 1, .to = bags});
    const tote_find_outputs m = {keys.order, bags.data, pipeline.idle ? NULL : keyed->bags + k.bags,
                                 tote_divisor_of((uint64_t)keyed->batch), keyed->features};
    TOTE_ENQUEUE_MAP(&pipeline, find_outputs, &m, bags.count, 2);
    const int64_t used = pipeline.arena.used;
    for (int64_t task = 0; task < tasks && k.rows; task++) {
      tote_enqueue_row_sums(&pipeline, &keys, tote_subview(*gradient, task * k.bags, k.bags), 1, 1,
                            tote_subbuffer(*result, task * k.rows, k.rows));
      pipeline.arena.used = used; /* The next task reuses this one's scratch memory. */
    }
  }
  return pipeline.status;
}

/* ---- Remaps */

static tote_status read_remap(const tote_table_ids *batch, tote_remap kind, tote_view remap,
                              tote_view rows, keying *k) {
  TOTE_TRY(read_batch(batch, k));
  TOTE_REQUIRE(kind == TOTE_REMAP_ARRAY || kind == TOTE_REMAP_HASH,
               "kind is %d; use TOTE_REMAP_ARRAY or TOTE_REMAP_HASH", (int)kind);
  TOTE_TRY(tote_check_array("remap", remap, TOTE_INTS));
  TOTE_TRY(tote_check_multiple("remap", remap.count, kind == TOTE_REMAP_HASH ? 2 : 1,
                               "integers of a slot", &k->rows));
  return tote_check_sized("rows", rows, TOTE_INTS, k->batch.ids.count, "one for each id");
}

tote_status tote_remap_ids(tote_context *context, const tote_table_ids *batch, tote_remap kind,
                           const tote_view *remap, const tote_buffer *rows) {
  keying k;
  TOTE_TRY(tote_begin_call(context));
  TOTE_REQUIRE_POINTER(remap);
  TOTE_REQUIRE_POINTER(rows);
  TOTE_TRY(read_remap(batch, kind, *remap, tote_view_of(*rows), &k));
  const tote_copy_mode copy_mode = kind == TOTE_REMAP_HASH ? TOTE_FILL_HASH : TOTE_FILL_ARRAY;
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline))
    enqueue_each_id(&pipeline, &k, copy_mode, *remap, *rows);
  return pipeline.status;
}

tote_status tote_remap_insert(tote_context *context, const tote_table_ids *batch,
                              const tote_view *rows, const tote_buffer *remap) {
  keying k;
  TOTE_TRY(tote_begin_call(context));
  TOTE_REQUIRE_POINTER(rows);
  TOTE_REQUIRE_POINTER(remap);
  TOTE_TRY(read_remap(batch, TOTE_REMAP_HASH, tote_view_of(*remap), *rows, &k));
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    enqueue_key_ranges(&pipeline, &k);
    tote_enqueue_insert(&pipeline, &(tote_insert){k.map, k.batch.ids, *rows, tote_view_of(*remap)});
  }
  return pipeline.status;
}
