/* Allocates a workload's tables and batches on the device, and queues Tote's calls on them. */
#include "model.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "console.h"
#include "reference.h"

#define SCRATCH_BYTES_PER_LOOKUP 48 /* A step also takes one copy of the gradient. */

static double bytes_of(const tote_buffer *buffer) {
  return (double)buffer->count * (double)tote_type_size(buffer->type);
}

static tote_type output_type(const bench_options *options) {
  return options->output_dtype == TOTE_INT8 ? TOTE_BYTE : (tote_type)options->output_dtype;
}

static void require_memory(const bench_model *model, const bench_machine *machine) {
  const bench_workload *workload = model->workload;
  const bench_options *options = &workload->options;
  const tote_embedding_info *info = &model->info;
  const double lookups = (double)workload->lookups, outputs = (double)workload->output_count;
  const double output = outputs * (double)tote_type_size(output_type(options));
  const double state = 4 * ((double)info->state_count[0] + (double)info->state_count[1]);
  const double aids = (double)info->remap_bytes + (double)info->cache_bytes;
  const double far = options->placement == TOTE_PLACE_FILE
                         ? 0
                         : (double)info->far_weight_bytes + 4 * ((double)info->far_state_count[0] +
                                                                 (double)info->far_state_count[1]);
  const double far_here = options->enforce_hbm ? far : 0;
  const double dense = options->dense ? 4 * (double)info->dense_count : 0;
  const double weights = options->weighted ? 4 * lookups : 0, offsets = 8 * (double)workload->bags;
  const double batches =
      8 * lookups * fmin(TIMING_SLOTS, (double)options->iters) + offsets + 2 * weights + 2 * output;
  const double scratch = SCRATCH_BYTES_PER_LOOKUP * lookups + 4 * outputs;
  const double flush = 0x1p20 * (double)options->flush_gpu_cache_size_mb;
  machine_require_memory(machine,
                         (double)info->weight_bytes + state + aids + far_here + dense + batches +
                             scratch + flush,
                         far - far_here + ids_bytes(workload) + weights + output);
}

static tote_table_options table_options(const bench_options *options, const bench_table *table) {
  tote_table_options made = {.struct_size = sizeof made,
                             .rows = options->task > INPLACE_UPDATE ? 0 : table->kept,
                             .remap = options->remap,
                             .id_count = options->remap ? table->rows : 0,
                             .width = table->width,
                             .type = (tote_type)options->weights_precision,
                             .placement = table->placement};
  if (made.type == TOTE_FP8) {
    made.exponent_bits = (int32_t)options->fp8_exponent_bits;
    made.exponent_bias = (int32_t)options->fp8_exponent_bias;
  }
  return made;
}

bench_model model_plan(const bench_workload *workload, const bench_machine *machine) {
  const bench_options *options = &workload->options;
  FREED tote_table_options *tables = allocate(workload->table_count, sizeof *tables);
  for (int64_t i = 0; i < workload->table_count; i++)
    tables[i] = table_options(options, &workload->tables[i]);
  tote_embedding_options plan = {.struct_size = sizeof plan,
                                 .tables = tables,
                                 .table_count = workload->table_count,
                                 .pooling = (tote_pooling)options->pooling,
                                 .bad_ids = options->bad_ids,
                                 .optimizer = (tote_optimizer)options->optimizer};
  if (options->placement == TOTE_PLACE_CACHED) {
    plan.cache_policy = (tote_cache_policy)options->cache_algorithm;
    plan.cache_load_factor = options->cache_load_factor;
  }
  bench_model model = {.workload = workload,
                       .context = machine->context,
                       .info.struct_size = sizeof model.info,
                       .tables.struct_size = sizeof model.tables,
                       .step.struct_size = sizeof model.step};
  require(tote_embedding_create(model.context, &plan, &model.embedding));
  require(tote_embedding_describe(model.embedding, &model.info));
  require(tote_step_defaults(model.embedding, &model.step));
  model.step.rounding = TOTE_ROUND_NEAREST;
  if (options->stoc) {
    model.step.rounding = TOTE_ROUND_STOCHASTIC;
    model.step.seed = (uint64_t)options->seed;
  }
  require_memory(&model, machine);
  return model;
}

tote_buffer model_upload(bench_model *model, tote_type type, int64_t count, void *values) {
  tote_buffer *buffer = &model->owned[model->owned_count++];
  require(tote_alloc(model->context, type, count, buffer));
  if (values)
    require(tote_copy(model->context, buffer->data, values, count * tote_type_size(type)));
  free(values);
  return *buffer;
}

/* Each column keeps one sign, so that a row's sum never cancels. Near zero, an Adagrad or Adam
 * update turns on the order of summation, and could not be checked. */
static void make_gradient(bench_model *model, bench_random *random) {
  const bench_workload *workload = model->workload;
  const tote_type type = (tote_type)workload->options.output_dtype;
  const int64_t count = workload->output_count;
  void *values = allocate(count, (size_t)tote_type_size(type));
  for (const bench_table *t = workload->tables; t < workload->tables + workload->table_count; t++)
    for (int64_t row = 0; row < t->output_rows; row++)
      for (int64_t column = 0; column < t->width; column++)
        reference_store(type, values, t->first_output + row * t->output_stride + column,
                        (column % 2 ? -1 : 1) * (0.1 + 0.9 * random_unit(random)));
  model->gradient = model_upload(model, type, count, values);
}

static void make_weights(bench_model *model, bench_random *random) {
  const bench_workload *workload = model->workload;
  float *values = allocate(workload->lookups, sizeof(float));
  for (int64_t i = 0; i < workload->lookups; i++) values[i] = (float)(0.5 + random_unit(random));
  model->weights = model_upload(model, TOTE_FP32, workload->lookups, values);
  if (!workload->options.weighted_num_requires_grad) return;

  uint8_t *wanted = allocate(workload->table_count, 1);
  for (int64_t i = 0; i < workload->options.weighted_num_requires_grad; i++) wanted[i] = 1;
  model->wanted = model_upload(model, TOTE_BYTE, workload->table_count, wanted);
  model->weight_gradient = model_upload(model, TOTE_FP32, workload->lookups, NULL);
}

/* Puts the far tables in the device's own memory, for --enforce-hbm. */
static void allocate_all_on_device(bench_model *model) {
  tote_tables *t = &model->tables;
  const tote_embedding_info *info = &model->info;
  t->weights = model_upload(model, TOTE_BYTE, info->weight_bytes, NULL);
  t->far_weights = model_upload(model, TOTE_BYTE, info->far_weight_bytes, NULL);
  for (int s = 0; s < 2; s++) {
    t->state[s] = model_upload(model, TOTE_FP32, info->state_count[s], NULL);
    t->far_state[s] = model_upload(model, TOTE_FP32, info->far_state_count[s], NULL);
  }
  t->remap = model_upload(model, TOTE_BYTE, info->remap_bytes, NULL);
  t->cache = model_upload(model, TOTE_BYTE, info->cache_bytes, NULL);
  t->updates = model_upload(model, TOTE_INT64, 1, NULL);
}

void model_allocate(bench_model *model, const bench_machine *machine) {
  const bench_workload *workload = model->workload;
  const bench_options *options = &workload->options;
  if (options->placement == TOTE_PLACE_FILE)
    table_file_create(model);
  else if (options->enforce_hbm)
    allocate_all_on_device(model);
  else
    require(tote_tables_alloc(model->context, model->embedding, &model->tables));
  if (options->task <= INPLACE_UPDATE) fill_tables(model);
  /* The state is zero already, but its pages would first be touched inside the timed calls. */
  for (int i = 0; i < 2; i++) {
    require(tote_zero(model->context, &model->tables.state[i]));
    require(tote_zero(model->context, &model->tables.far_state[i]));
  }

  model->source = ids_create(workload, machine->host_threads);
  for (int slot = 0; slot < TIMING_SLOTS && slot < options->iters; slot++)
    model->ids[slot] = model_upload(model, TOTE_INT64, workload->lookups, NULL);
  bench_random random = random_stream(options->seed, STREAM_VALUES);
  model->offsets = model_upload(model, TOTE_INT64, workload->bags + 1, NULL);
  require(
      tote_copy(model->context, model->offsets.data, workload->offsets, 8 * model->offsets.count));
  model->output = model_upload(model, output_type(options), workload->output_count, NULL);
  if (!options->serving) make_gradient(model, &random);
  if (options->weighted) make_weights(model, &random);
  if (options->dense)
    model->dense_gradient = model_upload(model, TOTE_FP32, model->info.dense_count, NULL);
}

void model_destroy(bench_model *model) {
  while (model->owned_count) tote_free(model->context, &model->owned[--model->owned_count]);
  if (model->tables.file.data) (void)close(model->file);
  if (!model->workload->options.enforce_hbm) tote_tables_free(model->context, &model->tables);
  tote_embedding_destroy(model->embedding);
  ids_destroy(&model->source);
}

tote_table_info model_table(const bench_model *model, int64_t table) {
  tote_table_info info = {.struct_size = sizeof info};
  require(tote_embedding_describe_table(model->embedding, table, &info));
  return info;
}

void *model_fetch(const bench_model *model, const tote_buffer *buffer, int64_t first,
                  int64_t count) {
  void *bytes = allocate(count, 1);
  if (count) require(tote_copy(model->context, bytes, (char *)buffer->data + first, count));
  return bytes;
}

void *model_fetch_row(const bench_model *model, const tote_table_info *table, int64_t row) {
  return model_fetch(model, table->placement ? &model->tables.far_weights : &model->tables.weights,
                     table->weight_offset + row * table->row_stride, table->row_bytes);
}

void model_draw(bench_model *model, int slot) {
  ids_draw(&model->source);
  require(tote_copy(model->context, model->ids[slot].data, model->source.ids,
                    model->workload->lookups * (int64_t)sizeof(int64_t)));
}

static tote_batch batch_in(const bench_model *model, int slot) {
  const bool variable = model->workload->options.lists[BATCH_SIZES];
  return (tote_batch){.struct_size = sizeof(tote_batch),
                      .ids = tote_view_of(model->ids[slot]),
                      .offsets = tote_view_of(model->offsets),
                      .weights = tote_view_of(model->weights),
                      .batch_sizes = variable ? model->workload->batch_sizes : NULL,
                      .batch_size_count = variable ? model->workload->table_count : 0};
}

void model_prefetch(const bench_model *model, int slot) {
  const tote_batch batch = batch_in(model, slot);
  require(tote_embedding_prefetch(model->context, model->embedding, &model->tables, &batch));
}

void model_forward(const bench_model *model, int slot) {
  const tote_batch batch = batch_in(model, slot);
  require(tote_embedding_forward(model->context, model->embedding, &model->tables, &batch,
                                 &model->output));
}

void model_backward(const bench_model *model, int slot) {
  const tote_batch batch = batch_in(model, slot);
  const tote_view gradient = tote_view_of(model->gradient), wanted = tote_view_of(model->wanted);
  if (model->weight_gradient.count)
    require(tote_embedding_weight_gradient(model->context, model->embedding, &model->tables, &batch,
                                           &gradient, NULL, &wanted, &model->weight_gradient));
  if (model->workload->options.dense) {
    require(tote_embedding_write_dense_gradient(model->context, model->embedding, &batch, &gradient,
                                                NULL, &model->dense_gradient));
  } else {
    require(tote_embedding_backward(model->context, model->embedding, &model->tables, &batch,
                                    &gradient, &model->step));
  }
}

/* Counts the bytes of the ids, offsets, per-sample weights, and the output or its gradient. */
static double batch_bytes(const bench_model *model) {
  return bytes_of(&model->ids[0]) + bytes_of(&model->offsets) + bytes_of(&model->weights) +
         bytes_of(&model->output);
}

/* Counts the bytes of the distinct rows that the batch names in the first `tables` tables. */
static double row_bytes(const bench_model *model, int64_t tables, bool with_state) {
  double bytes = 0;
  for (int64_t i = 0; i < tables; i++) {
    const tote_table_info table = model_table(model, i);
    const int64_t state = with_state && table.rows ? table.state_bytes / table.rows : 0;
    const int64_t slots = table.remap == TOTE_REMAP_HASH ? 2 * table.rows : table.id_count;
    const int64_t remap = table.remap ? table.remap_bytes / slots : 0;
    const double row = model->workload->options.kept_share * (double)(table.row_bytes + state);
    bytes += (double)model->source.tables[i].distinct * (row + (double)remap);
  }
  return bytes;
}

double model_forward_bytes(const bench_model *model) {
  return batch_bytes(model) + row_bytes(model, model->workload->table_count, false);
}

double model_backward_bytes(const bench_model *model) {
  const bench_options *options = &model->workload->options;
  const double bytes = batch_bytes(model) + bytes_of(&model->weight_gradient);
  if (options->dense)
    return bytes + bytes_of(&model->dense_gradient) +
           row_bytes(model, options->weighted_num_requires_grad, false);
  return bytes + 2 * row_bytes(model, model->workload->table_count, true);
}
