#include "trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "console.h"

enum { TABLES = 4, FEATURES = 5, SAMPLES = 48, BAGS = FEATURES * SAMPLES };
enum { SHORT_BAG = 12, LONG_BAG = 70, MAX_IDS = BAGS * SHORT_BAG + LONG_BAG, UNPOOLED_WIDTH = 36 };

/* Widths that fill whole vectors, leave a tail, fill none, and take a warp several passes. */
static const int64_t table_widths[TABLES] = {128, 20, 3, 264};
static const int64_t table_rows[TABLES] = {70, 300, 5, 12};
static const int32_t feature_tables[FEATURES] = {0, 1, 2, 2, 3};

static const struct format {
  int exponent_bits, fraction_bits;
} formats[] = {[TOTE_FP32] = {8, 23}, [TOTE_FP16] = {5, 10}, [TOTE_BF16] = {8, 7}};

typedef struct job {
  tote_context *context;
  const trial *trial;
  unsigned short random[3];
  tote_embedding *embedding;
  tote_embedding_info info;
  tote_tables tables;
  tote_batch batch;
  int64_t output_count;
  tote_view gradient;
  tote_step step;
  tote_buffer buffers[8]; /* to free */
  int buffer_count;
  trial_results results;
} job;

/* ---- Arrays. On the host an element is its bits, in an int64_t. */

static bool is_float(tote_type type) {
  return type == TOTE_FP32 || type == TOTE_FP16 || type == TOTE_BF16;
}

static int bias_of(struct format f) { return (1 << (f.exponent_bits - 1)) - 1; }

static double decode(tote_type type, int64_t bits) {
  if (!is_float(type)) return (double)bits;
  const struct format f = formats[type];
  const int top = (1 << f.exponent_bits) - 1, exponent = (int)(bits >> f.fraction_bits) & top;
  const double fraction = ldexp((double)(bits & ((1 << f.fraction_bits) - 1)), -f.fraction_bits);
  const double size = exponent == top ? (double)NAN
                      : exponent      ? ldexp(1 + fraction, exponent - bias_of(f))
                                      : ldexp(fraction, 1 - bias_of(f));
  return bits >> (f.exponent_bits + f.fraction_bits) & 1 ? -size : size;
}

static int64_t draw(job *j, int64_t limit) { return (nrand48(j->random) >> 8) % limit; }

static tote_buffer new_buffer(job *j, tote_type type, int64_t count) {
  tote_buffer *buffer = &j->buffers[j->buffer_count++];
  require(tote_alloc(j->context, type, count, buffer));
  return *buffer;
}

static tote_view upload(job *j, tote_type type, const int64_t *bits, int64_t count) {
  const int64_t size = tote_type_size(type);
  char *bytes = allocate(count, (size_t)size);
  for (int64_t i = 0; i < count; i++) memcpy(bytes + i * size, &bits[i], (size_t)size);
  const tote_buffer buffer = new_buffer(j, type, count);
  require(tote_copy(j->context, buffer.data, bytes, count * size));
  free(bytes);
  return tote_view_of(buffer);
}

/* Numbers of three significant bits, from 1/8 to 7/8 in size. Their sums are exact in any order,
 * which Adam and its kin need: near zero they would magnify a rounding error without limit. */
static tote_view upload_random(job *j, tote_type type, int64_t count) {
  const struct format f = formats[type];
  int64_t *bits = allocate(count, sizeof *bits);
  for (int64_t i = 0; i < count; i++) {
    const int64_t sign = draw(j, 2), exponent = bias_of(f) - 1 - draw(j, 3);
    bits[i] = ((sign << f.exponent_bits | exponent) << 2 | draw(j, 4)) << (f.fraction_bits - 2);
  }
  const tote_view view = upload(j, type, bits, count);
  free(bits);
  return view;
}

static trial_array download(job *j, const char *name, tote_buffer buffer) {
  const int64_t size = tote_type_size(buffer.type);
  char *bytes = allocate(buffer.count, (size_t)size);
  require(tote_copy(j->context, bytes, buffer.data, buffer.count * size));
  trial_array array = {name, allocate(buffer.count, sizeof(double)), buffer.count, 0};
  if (is_float(buffer.type)) array.spacing = ldexp(1, -formats[buffer.type].fraction_bits);
  for (int64_t i = 0; i < buffer.count; i++) {
    int64_t bits = 0;
    memcpy(&bits, bytes + i * size, (size_t)size);
    array.values[i] = decode(buffer.type, bits);
  }
  free(bytes);
  return array;
}

static trial_array *record(job *j, const char *name, tote_buffer buffer) {
  require(tote_synchronize(j->context));
  trial_array *array = &j->results.arrays[j->results.count++];
  *array = download(j, name, buffer);
  return array;
}

static tote_buffer weights_of(const job *j) {
  const tote_type type = j->trial->tables;
  return (tote_buffer){j->tables.weights.data, j->info.weight_bytes / tote_type_size(type), type};
}

/* ---- Inputs */

static void make_tables(job *j) {
  const trial *t = j->trial;
  tote_table_options tables[TABLES];
  for (int i = 0; i < TABLES; i++) {
    const int64_t width = t->pooling == TOTE_POOL_NONE ? UNPOOLED_WIDTH : table_widths[i];
    tables[i] = (tote_table_options){sizeof *tables, table_rows[i], width, .type = t->tables};
  }
  const tote_embedding_options options = {.struct_size = sizeof options,
                                          .tables = tables,
                                          .table_count = TABLES,
                                          .feature_tables = feature_tables,
                                          .feature_count = FEATURES,
                                          .pooling = t->pooling,
                                          .bad_ids = t->bad_ids,
                                          .optimizer = t->optimizer};
  require(tote_embedding_create(j->context, &options, &j->embedding));
  require(tote_embedding_describe(j->embedding, &j->info));
  require(tote_tables_alloc(j->context, j->embedding, &j->tables));
  require(tote_tables_randomize(j->context, j->embedding, &j->tables, TOTE_ALL_TABLES, 1, -1, 1));
}

/* It has empty bags, a long one, ids of -1, and a hot row in each table. */
static void make_batch(job *j) {
  int64_t ids[MAX_IDS], offsets[BAGS + 1] = {0}, count = 0;
  for (int bag = 0; bag < BAGS; bag++) {
    const int64_t rows = table_rows[feature_tables[bag / SAMPLES]];
    for (int64_t left = bag == 1 ? LONG_BAG : draw(j, SHORT_BAG + 1); left; left--)
      ids[count++] = draw(j, 3) ? draw(j, rows + 1) - 1 : 1;
    offsets[bag + 1] = count;
  }
  if (j->trial->action == TRIAL_BAD_ID) ids[offsets[2] - 1] = table_rows[0];

  const tote_type type = j->trial->int32_ids ? TOTE_INT32 : TOTE_INT64;
  j->batch.ids = upload(j, type, ids, count);
  j->batch.offsets = upload(j, type, offsets, BAGS + 1);
  if (j->trial->weighted) j->batch.weights = upload_random(j, TOTE_FP32, count);
  require(tote_embedding_output_count(j->embedding, &j->batch, &j->output_count));
}

/* Large steps, so that a wrong update stands far outside the tolerance. */
static void make_step(job *j) {
  require(tote_step_defaults(j->embedding, &j->step));
  j->step.learning_rate = 0.25f;
  j->step.eta *= 500;
  j->step.weight_decay = 0.125f;
  j->step.rounding = j->trial->rounding;
}

/* ---- Actions */

static tote_status backward(job *j) {
  return tote_embedding_backward(j->context, j->embedding, &j->tables, &j->batch, &j->gradient,
                                 &j->step);
}

/* A second step puts the state to use. In 16 bits it would also compound a rounding. */
static void fused(job *j) {
  require(backward(j));
  if (j->trial->tables != TOTE_FP32) return;
  j->gradient = upload_random(j, j->trial->output, j->output_count);
  require(backward(j));
}

static void split(job *j) {
  tote_sparse twice = {.struct_size = sizeof twice}, once = twice;
  require(tote_sparse_alloc(j->context, j->embedding, 2 * j->batch.ids.count, &twice));
  require(tote_sparse_alloc(j->context, j->embedding, j->batch.ids.count, &once));
  for (int i = 0; i < 2; i++)
    require(tote_embedding_gradient(j->context, j->embedding, &j->batch, &j->gradient, &j->step,
                                    &twice));
  require(tote_embedding_coalesce(j->context, j->embedding, &twice, &once));
  require(tote_embedding_apply(j->context, j->embedding, &j->tables, &twice, &j->step));

  const double used = record(j, "sparse count", once.count)->values[0];
  if (used >= 0 && used <= (double)once.rows.count) {
    const int64_t rows = (int64_t)used;
    record(j, "sparse rows", (tote_buffer){once.rows.data, rows, TOTE_INT64});
    record(j, "sparse values",
           (tote_buffer){once.values.data, rows * j->info.max_width, TOTE_FP32});
  }
  tote_sparse_free(j->context, &twice);
  tote_sparse_free(j->context, &once);
}

static int64_t bad_ids_so_far(job *j) {
  tote_context_info info = {.struct_size = sizeof info};
  require(tote_synchronize(j->context));
  require(tote_context_describe(j->context, &info));
  return info.bad_ids;
}

/* Returns whether the tables should have changed. */
static bool bad_id(job *j) {
  const int64_t before = bad_ids_so_far(j);
  tote_status status = backward(j);
  if (status == TOTE_OK) status = tote_synchronize(j->context);
  if (j->trial->bad_ids == TOTE_BAD_IDS_FAIL) {
    if (status != TOTE_INVALID_DATA) require(status);
    if (status == TOTE_OK) j->results.fault = "the bad id was not reported";
    return false;
  }
  require(status);
  if (bad_ids_so_far(j) != before + 1) j->results.fault = "the bad id was not counted once";
  return true;
}

static void train(job *j) {
  const trial_array before = download(j, NULL, weights_of(j));
  bool should_change = true;
  if (j->trial->action == TRIAL_BACKWARD) fused(j);
  if (j->trial->action == TRIAL_SPLIT) split(j);
  if (j->trial->action == TRIAL_BAD_ID) should_change = bad_id(j);

  const trial_array *after = record(j, "weights", weights_of(j));
  bool changed = false;
  for (int64_t i = 0; i < before.count; i++) changed |= before.values[i] != after->values[i];
  if (changed != should_change && !j->results.fault)
    j->results.fault = changed ? "the refused step changed a table" : "the step changed nothing";
  free(before.values);
  if (j->info.state_count[0]) record(j, "state 0", j->tables.state[0]);
  if (j->info.state_count[1]) record(j, "state 1", j->tables.state[1]);
  record(j, "updates", j->tables.updates);
}

static void act(job *j) {
  const trial *t = j->trial;
  if (t->action == TRIAL_FORWARD) {
    const tote_buffer output = new_buffer(j, t->output, j->output_count);
    require(tote_embedding_forward(j->context, j->embedding, &j->tables, &j->batch, &output));
    record(j, "output", output);
    return;
  }
  j->gradient = upload_random(j, t->output, j->output_count);
  if (t->action == TRIAL_DENSE_GRADIENT) {
    const tote_buffer dense = new_buffer(j, TOTE_FP32, j->info.dense_count);
    require(tote_embedding_dense_gradient(j->context, j->embedding, &j->batch, &j->gradient, NULL,
                                          &dense));
    record(j, "gradient", dense);
  } else if (t->action == TRIAL_WEIGHT_GRADIENT) {
    const tote_buffer result = new_buffer(j, TOTE_FP32, j->batch.ids.count);
    require(tote_embedding_weight_gradient(j->context, j->embedding, &j->tables, &j->batch,
                                           &j->gradient, NULL, NULL, &result));
    record(j, "gradient", result);
  } else {
    train(j);
  }
}

trial_results trial_run(tote_context *context, const trial *t) {
  job j = {.context = context,
           .trial = t,
           .random = {1, 2, 3},
           .info.struct_size = sizeof j.info,
           .tables.struct_size = sizeof j.tables,
           .batch.struct_size = sizeof j.batch,
           .step.struct_size = sizeof j.step};
  make_tables(&j);
  make_batch(&j);
  make_step(&j);
  act(&j);
  for (int i = 0; i < j.buffer_count; i++) tote_free(context, &j.buffers[i]);
  tote_tables_free(context, &j.tables);
  tote_embedding_destroy(j.embedding);
  return j.results;
}

void trial_results_free(trial_results *results) {
  for (int i = 0; i < results->count; i++) free(results->arrays[i].values);
}
