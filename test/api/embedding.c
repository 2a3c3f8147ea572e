/* These tests check the options of an embedding, and the calls that describe one. */
#include "api.h"

typedef struct plan {
  tote_table_options tables[2];
  int32_t features[3];
  tote_embedding_options options;
} plan;

static plan *new_options(void) {
  plan *p = host_array(1, sizeof *p);
  *p = (plan){
      {{sizeof *p->tables, 10, 4, .type = TOTE_FP32}, {sizeof *p->tables, 7, 6, .type = TOTE_FP16}},
      {0, 1, 0},
      {sizeof p->options, p->tables, 2, p->features, .feature_count = 3}};
  return p;
}

static tote_status create(const tote_embedding_options *options) {
  tote_embedding *embedding = (tote_embedding *)&embedding;
  tote_status status = tote_embedding_create(context(), options, &embedding);
  CHECK((status == TOTE_OK) == (embedding != NULL));
  tote_embedding_destroy(embedding);
  return status;
}

/* Applies `change` to the valid options in p, which must then be refused. */
#define REFUSED_AFTER(change, ...)                                                                 \
  (p = new_options(), (change), REFUSED(create(&p->options), __VA_ARGS__))

CASE(embedding, bad_options_are_named) {
  plan *p = new_options();
  OK(create(&p->options));
  REFUSED_AFTER(p->options.tables = NULL, "tables is NULL");
  REFUSED_AFTER(p->options.table_count = -1, "table_count is -1");
  REFUSED_AFTER(p->options.table_count = TOTE_MAX_TABLES + 1, "table_count is 1048577");
  REFUSED_AFTER(p->options.feature_tables = NULL, "feature_tables is NULL");
  REFUSED_AFTER(p->options.feature_count = 0, "feature_count is 0");
  REFUSED_AFTER(p->options.feature_count = -1, "feature_count is -1");
  REFUSED_AFTER(p->options.feature_count = TOTE_MAX_TABLES + 1, "feature_count is 1048577");
  REFUSED_AFTER(p->features[2] = 2, "feature_tables[2] is 2");
  REFUSED_AFTER(p->features[1] = -1, "feature_tables[1] is -1");
  REFUSED_AFTER(p->options.table_count = 0, "feature_tables[0] is 0");
  REFUSED_AFTER(p->options.pooling = (tote_pooling)3, "pooling is 3");
  REFUSED_AFTER(p->options.pooling = TOTE_POOL_NONE, "tables[1].width is 6", "TOTE_POOL_NONE");
  REFUSED_AFTER(p->options.bad_ids = (tote_bad_ids)-1, "bad_ids is -1");
  REFUSED_AFTER(p->options.optimizer = (tote_optimizer)COUNT(OPTIMIZERS), "optimizer is");
  REFUSED_AFTER(p->options.optimizer = (tote_optimizer)-1, "optimizer is -1");
  REFUSED_AFTER(p->options.row_alignment = 3, "row_alignment is 3");
  REFUSED_AFTER(p->options.row_alignment = INT32_MIN, "row_alignment is -2147483648");
  REFUSED_AFTER(p->options.table_alignment = 8192, "table_alignment is 8192");
  REFUSED_AFTER(p->tables[1].rows = -1, "tables[1].rows is -1");
  REFUSED_AFTER(p->tables[1].width = 0, "tables[1].width is 0");
  REFUSED_AFTER(p->tables[0].width = TOTE_MAX_WIDTH + 1, "tables[0].width is 1048577");
  REFUSED_AFTER(p->tables[0].width = (INT64_C(1) << 32) + 4, "tables[0].width is 4294967300");
  REFUSED_AFTER(p->tables[1].type = TOTE_INT32, "tables[1].type is int32");
  REFUSED_AFTER(p->tables[1].struct_size += 8, "tables[1].struct_size");
}

CASE(embedding, sizes_that_overflow_are_refused) {
  plan *p = NULL;
  REFUSED_AFTER(p->tables[0].rows = INT64_MAX, "tables[0].rows");
  REFUSED_AFTER(p->tables[0].rows = INT64_C(1) << 60, "tables[0].rows"); /* 2^64 bytes */
  REFUSED_AFTER((p->tables[1].rows = INT64_C(1) << 52, p->options.row_alignment = 4096),
                "tables[1].rows");
}

CASE(embedding, the_largest_output_is_counted_in_64_bits) {
  enum { FEATURES = 1024 };
  plan *p = new_options();
  p->tables[0].width = TOTE_MAX_WIDTH;
  p->options.feature_tables = host_array(FEATURES, sizeof(int32_t));
  p->options.feature_count = FEATURES;
  tote_embedding *embedding = NULL;
  OK(tote_embedding_create(context(), &p->options, &embedding));
  int64_t samples = TOTE_MAX_IDS / FEATURES, count = 0;
  tote_batch batch = batch_of((tote_view){0}, (tote_view){p, samples * FEATURES + 1, TOTE_INT64});
  tote_status status = tote_embedding_output_count(embedding, &batch, &count);
  tote_embedding_destroy(embedding);
  OK(status);
  CHECK(count == samples * FEATURES * TOTE_MAX_WIDTH);
}

CASE(embedding, null_pointers_and_bad_numbers_are_named) {
  arguments a = usual_arguments();
  tote_embedding *made = NULL;
  tote_embedding_info info = {.struct_size = sizeof info};
  tote_table_info table = {.struct_size = sizeof table};
  int64_t count = 0;
  REFUSED(create(NULL), "options is NULL");
  REFUSED(tote_embedding_create(NULL, &new_options()->options, &made), "context is NULL");
  REFUSED(tote_embedding_create(a.context, &new_options()->options, NULL), "embedding is NULL");
  REFUSED(tote_embedding_describe(NULL, &info), "embedding is NULL");
  REFUSED(tote_embedding_describe(a.embedding, NULL), "info is NULL");
  REFUSED(tote_embedding_describe_table(NULL, 0, &table), "embedding is NULL");
  REFUSED(tote_embedding_describe_table(a.embedding, 0, NULL), "info is NULL");
  REFUSED(tote_embedding_describe_table(a.embedding, 2, &table), "table is 2");
  REFUSED(tote_embedding_describe_table(a.embedding, -1, &table), "table is -1");
  REFUSED(tote_embedding_output_count(NULL, a.batch, &count), "embedding is NULL");
  REFUSED(tote_embedding_output_count(a.embedding, NULL, &count), "batch is NULL");
  REFUSED(tote_embedding_output_count(a.embedding, a.batch, NULL), "count is NULL");
  REFUSED(tote_step_defaults(NULL, a.step), "embedding is NULL");
  REFUSED(tote_step_defaults(a.embedding, NULL), "step is NULL");
  REFUSED(tote_tables_alloc(NULL, a.embedding, a.tables), "context is NULL");
  REFUSED(tote_tables_alloc(a.context, NULL, a.tables), "embedding is NULL");
  REFUSED(tote_tables_alloc(a.context, a.embedding, NULL), "tables is NULL");
  REFUSED(tote_sparse_alloc(NULL, a.embedding, 1, a.sparse), "context is NULL");
  REFUSED(tote_sparse_alloc(a.context, NULL, 1, a.sparse), "embedding is NULL");
  REFUSED(tote_sparse_alloc(a.context, a.embedding, 1, NULL), "sparse is NULL");
  REFUSED(tote_sparse_alloc(a.context, a.embedding, -1, a.sparse), "capacity is -1");
  REFUSED(tote_sparse_alloc(a.context, a.embedding, INT64_MAX, a.sparse), "capacity is");
}

CASE(embedding, it_keeps_no_pointer_to_its_options_or_its_context) {
  plan *p = new_options();
  tote_context *maker = NULL;
  tote_embedding *embedding = NULL;
  p->options.pooling = TOTE_POOL_MEAN;
  p->options.optimizer = TOTE_ADAM;
  tote_context_options cpu = {.struct_size = sizeof cpu, .backend = TOTE_BACKEND_CPU};
  OK(tote_context_create(&cpu, &maker));
  OK(tote_embedding_create(maker, &p->options, &embedding));
  tote_context_destroy(maker);
  *p = (plan){0};
  model twin = *usual_arguments().model;
  twin.embedding = embedding;
  tote_batch batch = random_batch(&twin, (batch_shape){.samples = 3, .max_length = 3});
  tote_step step = plain_step(&twin);
  check_every_call(&twin, &batch, TOTE_FP32, &step);
  tote_embedding_destroy(embedding);
}
