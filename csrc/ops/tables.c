#include "ops/embedding.h"

#define LEAST_TABLES TOTE_SIZE_THROUGH(tote_tables, updates)

static tote_status check_bytes(const char *name, tote_buffer buffer, int64_t least,
                               unsigned alignment) {
  TOTE_TRY(tote_check_array(name, tote_view_of(buffer), TOTE_ANY_TYPE));
  const int64_t bytes = buffer.count * tote_type_size(buffer.type);
  TOTE_REQUIRE(bytes >= least, "%s holds %" PRId64 " bytes; this embedding needs %" PRId64, name,
               bytes, least);
  TOTE_REQUIRE((uintptr_t)buffer.data % alignment == 0,
               "%s.data is %p; it must be aligned to %u bytes", name, buffer.data, alignment);
  return TOTE_OK;
}

tote_status tote_read_tables(const tote_embedding *embedding, const tote_tables *tables,
                             bool for_update, tote_storage *storage) {
  const tote_embedding_info *info = &embedding->info;
  tote_tables t;
  TOTE_TRY(tote_read_struct("tables", tables, LEAST_TABLES, &t, sizeof t));
  TOTE_TRY(check_bytes("tables.weights", t.weights, info->weight_bytes, 4));
  if (info->remap_bytes) TOTE_TRY(check_bytes("tables.remap", t.remap, info->remap_bytes, 8));
  *storage = (tote_storage){.weights = t.weights.data, .remap = t.remap.data};
  if (!for_update) return TOTE_OK;

  for (int s = 0; s < 2; s++) {
    const char *name = s ? "tables.state[1]" : "tables.state[0]";
    TOTE_TRY(tote_check_array(name, tote_view_of(t.state[s]), TOTE_ONLY(TOTE_FP32)));
    TOTE_REQUIRE(t.state[s].count >= info->state_count[s],
                 "%s.count is %" PRId64 "; %s needs %" PRId64, name, t.state[s].count,
                 tote_optimizer_name(info->optimizer), info->state_count[s]);
    storage->state[s] = t.state[s].data;
  }
  storage->updates = t.updates.data;
  return tote_check_sized("tables.updates", tote_view_of(t.updates), TOTE_ONLY(TOTE_INT64), 1,
                          "the count of steps");
}

tote_status tote_tables_alloc(tote_context *context, const tote_embedding *embedding,
                              tote_tables *tables) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  tote_tables made = {0};
  TOTE_TRY(tote_write_struct("tables", &made, sizeof made, tables, LEAST_TABLES));
  const tote_embedding_info *info = &embedding->info;
  tote_status status = tote_alloc(context, TOTE_BYTE, info->weight_bytes, &tables->weights);
  for (int s = 0; s < 2 && status == TOTE_OK; s++)
    status = tote_alloc(context, TOTE_FP32, info->state_count[s], &tables->state[s]);
  if (status == TOTE_OK) status = tote_alloc(context, TOTE_BYTE, info->remap_bytes, &tables->remap);
  if (status == TOTE_OK) status = tote_alloc(context, TOTE_INT64, 1, &tables->updates);
  if (status != TOTE_OK) tote_tables_free(context, tables);
  return status;
}

void tote_tables_free(tote_context *context, tote_tables *tables) {
  if (!tables) return;
  tote_free(context, &tables->weights);
  tote_free(context, &tables->state[0]);
  tote_free(context, &tables->state[1]);
  tote_free(context, &tables->remap);
  tote_free(context, &tables->updates);
}

tote_status tote_tables_randomize(tote_context *context, const tote_embedding *embedding,
                                  const tote_tables *tables, int64_t table, uint64_t seed,
                                  float low, float high) {
  tote_lookup lookup;
  TOTE_TRY(tote_begin_lookup(context, embedding, &lookup));
  TOTE_TRY(tote_read_tables(embedding, tables, false, &lookup.storage));
  const tote_plan *plan = &embedding->plan;
  TOTE_TRY(tote_check_range("table", table, TOTE_ALL_TABLES, plan->table_count - 1));
  TOTE_REQUIRE(low <= high && tote_is_finite(high - low),
               "low is %g and high is %g; use finite values with low at most high", low, high);
  const int64_t end = table == TOTE_ALL_TABLES ? plan->table_count : table + 1;
  for (int64_t t = tote_max(table, 0); t < end; t++)
    TOTE_REQUIRE(!tote_is_quantized(plan->tables[t].type),
                 "table %" PRId64 " is %s; fill a quantized table with tote_tables_write", t,
                 tote_type_name(plan->tables[t].type));
  for (int64_t t = tote_max(table, 0); t < end; t++) {
    const tote_randomize_job job = {plan->tables[t], lookup.storage.weights,
                                    tote_table_key(seed, 0, t), low, high};
    if (job.table.rows) TOTE_TRY(context->backend->randomize(context, &job));
  }
  return TOTE_OK;
}
