/* This program, `tote_train OPTIMIZER|FILE UPDATES OUT`, starts a training run or resumes one, and
 * saves it once it has made that many updates in all. A batch depends only on the count of updates
 * before it. */
#include <stdlib.h>
#include <string.h>

#include "console.h"
#include "flags.h"

const char program_name[] = "tote_train";

enum { TABLES = 3, FEATURES = 4, IDS = 4 * FEATURES, OUTPUT = 4 * (32 + 5 + 12 + 32) };

static tote_context *context;
static tote_embedding *embedding;
static tote_tables tables = {.struct_size = sizeof tables};
static tote_step step = {.struct_size = sizeof step};

static void create(const tote_embedding_options *options) {
  require(tote_embedding_create(context, options, &embedding));
  require(tote_tables_alloc(context, embedding, &tables));
}

static void start(tote_optimizer optimizer) {
  const tote_table_options shapes[] = {
      {.struct_size = sizeof *shapes, .rows = 7, .width = 32, .type = TOTE_FP16},
      {.struct_size = sizeof *shapes, .rows = 9, .width = 5, .type = TOTE_FP32},
      {.struct_size = sizeof *shapes, .rows = 8, .width = 12, .type = TOTE_BF16}};
  create(&(tote_embedding_options){.struct_size = sizeof(tote_embedding_options),
                                   .tables = shapes,
                                   .table_count = TABLES,
                                   .feature_tables = (int32_t[]){0, 1, 2, 0},
                                   .feature_count = FEATURES,
                                   .pooling = TOTE_POOL_MEAN,
                                   .optimizer = optimizer,
                                   .row_alignment = 16});
  require(tote_tables_randomize(context, embedding, &tables, TOTE_ALL_TABLES, 1, -1, 1));
  require(tote_step_defaults(embedding, &step));
  step.learning_rate = 0.1f;
  step.rounding = TOTE_ROUND_STOCHASTIC;
  step.seed = UINT64_MAX;
}

static void resume(const char *path) {
  tote_checkpoint *checkpoint = NULL;
  tote_embedding_options options = {.struct_size = sizeof options};
  require(tote_checkpoint_open(path, &checkpoint));
  require(tote_checkpoint_options(checkpoint, &options));
  create(&options);
  require(tote_checkpoint_load(context, checkpoint, embedding, &tables));
  require(tote_checkpoint_step(checkpoint, &step));
  tote_checkpoint_close(checkpoint);
}

static void update(int64_t number) {
  struct inputs {
    int64_t ids[IDS], offsets[IDS + 1];
    float gradient[OUTPUT];
  } host, *device;
  for (int i = 0; i < IDS; i++) host.ids[i] = (i * i + number) % 7;
  for (int i = 0; i <= IDS; i++) host.offsets[i] = i;
  for (int i = 0; i < OUTPUT; i++)
    host.gradient[i] = (float)((i * 37 + number * 11) % 101 - 50) / 50;
  tote_buffer buffer;
  require(tote_alloc(context, TOTE_BYTE, sizeof host, &buffer));
  device = buffer.data;
  require(tote_copy(context, device, &host, sizeof host));
  const tote_batch batch = {.struct_size = sizeof batch,
                            .ids = {device->ids, IDS, TOTE_INT64},
                            .offsets = {device->offsets, IDS + 1, TOTE_INT64}};
  require(tote_embedding_backward(context, embedding, &tables, &batch,
                                  &(tote_view){device->gradient, OUTPUT, TOTE_FP32}, &step));
  tote_free(context, &buffer);
}

int main(int argc, char **argv) {
  if (argc != 4) refuse("usage: tote_train OPTIMIZER|FILE UPDATES OUT");
  tote_context_options options = {.struct_size = sizeof options, .backend = TOTE_BACKEND_CPU};
  const char *backend = getenv("TOTE_TEST_BACKEND");
  for (int b = 0; backend && backend_choice(b); b++)
    if (!strcmp(backend, backend_choice(b))) options.backend = (tote_backend)b;
  require(tote_context_create(&options, &context));
  for (tote_optimizer o = 0; strcmp(tote_optimizer_name(o), "unknown"); o++)
    if (!strcmp(argv[1], tote_optimizer_name(o))) start(o);
  if (!embedding) resume(argv[1]);

  int64_t updates = 0;
  require(tote_copy(context, &updates, tables.updates.data, sizeof updates));
  while (updates < strtoll(argv[2], NULL, 10)) update(updates++);
  const tote_save_options saving = {sizeof saving, (const char *[]){"user", "item", "tag"}, TABLES,
                                    .step = &step};
  require(tote_checkpoint_save(context, embedding, &tables, argv[3], &saving));
  tote_tables_free(context, &tables);
  tote_embedding_destroy(embedding);
  tote_context_destroy(context);
  return 0;
}
