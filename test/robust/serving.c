/* This test simulates a server, for ThreadSanitizer. Several threads create and destroy contexts
 * of their own and serve from one file, while another trains and replaces that file. */
#include <stdio.h>
#include <string.h>

#include "stored.h"

enum { SERVERS = 4, ROUNDS = 6, ROWS = 3000, WIDTH = 32, SAMPLES = 400, LENGTH = 6 };

typedef struct scenario {
  tote_context_options options;
  const char *path;
  const tote_checkpoint *file;
  stored trained, mapped, loaded[SERVERS];
  tote_convert_options conversion;
  tote_batch batch, bad_batches[SERVERS];
  tote_view gradient, expected;
  tote_buffer outputs[SERVERS];
  const char *failures[SERVERS + 1];
} scenario;

#define EXPECT(condition)                                                                          \
  if (!(condition)) return #condition

static const char *serve(const scenario *d, tote_context *own, int32_t server) {
  const stored both[] = {d->mapped, d->loaded[server]};
  const tote_buffer *output = &d->outputs[server];
  char bad_id[32];
  snprintf(bad_id, sizeof bad_id, "is %d ", ROWS + server);
  EXPECT(!tote_checkpoint_verify(d->file));
  EXPECT(!tote_checkpoint_load(own, d->file, both[1].embedding, both[1].tables));
  for (const stored *s = both; s < both + COUNT(both); s++) {
    EXPECT(tote_embedding_forward(own, s->embedding, s->tables, &d->bad_batches[server], output));
    EXPECT(!tote_embedding_prefetch(own, s->embedding, s->tables, &d->batch));
    EXPECT(!tote_embedding_forward(own, s->embedding, s->tables, &d->batch, output));
    EXPECT(same_bits(tote_view_of(*output), d->expected) && strstr(tote_last_error(), bad_id));
  }
  return NULL;
}

static const char *train(const scenario *d, tote_context *own) {
  const stored s = d->trained;
  tote_step step = {.struct_size = sizeof step};
  EXPECT(!tote_step_defaults(s.embedding, &step));
  EXPECT(!tote_embedding_backward(own, s.embedding, s.tables, &d->batch, &d->gradient, &step));
  EXPECT(!tote_convert_and_save(own, s.embedding, s.tables, &d->conversion, d->path, NULL));
  return NULL;
}

static void work(void *argument, int32_t worker) {
  scenario *d = argument;
  const char **failure = &d->failures[worker];
  for (int round = 0; round < ROUNDS && !*failure; round++) {
    tote_context *own = NULL;
    *failure = tote_context_create(&d->options, &own) ? "a context"
               : worker == SERVERS                    ? train(d, own)
                                                      : serve(d, own, worker);
    tote_context_destroy(own);
  }
}

static tote_batch draw_batch(int64_t bags) {
  const tote_buffer offsets = host_buffer(TOTE_INT32, bags + 1);
  for (int32_t b = 0; b <= bags; b++) ((int32_t *)offsets.data)[b] = b * LENGTH;
  return batch_of(random_array(TOTE_INT32, bags * LENGTH, 0, ROWS - 1), tote_view_of(offsets));
}

CASE(serving, goes_on_beside_training) {
  if (!on_cpu()) skip("only the CPU serves from a mapped file");
  const tote_table_options table = TABLE(.rows = ROWS, .width = WIDTH);
  const tote_conversion each[] = {
      {.struct_size = sizeof *each, .type = TOTE_FP16},
      {.struct_size = sizeof *each, .type = TOTE_INT8, .remap = TOTE_REMAP_ARRAY, .rows = 900},
      {.struct_size = sizeof *each, .type = TOTE_INT4, .remap = TOTE_REMAP_HASH, .rows = 900}};
  scenario d = {
      .options = {.struct_size = sizeof d.options,
                  .backend = TOTE_BACKEND_CPU,
                  .isa = context_info().isa,
                  .threads = 3,
                  .run_parallel = run_on_threads},
      .conversion = {.struct_size = sizeof d.conversion, .tables = each, .table_count = 3},
      .path = scratch_path("served")};
  d.trained = random_tables(
      (tote_embedding_options){TABLES(table, table, table), .optimizer = TOTE_ROWWISE_ADAGRAD});
  d.batch = draw_batch(3 * SAMPLES);
  d.gradient = random_array(TOTE_FP32, 3 * SAMPLES * WIDTH, -1, 1);
  CHECK(!train(&d, context()));
  tote_checkpoint *file = open_checkpoint(d.path);
  d.file = file;
  d.mapped = map(file);
  const tote_buffer expected = host_buffer(TOTE_FP32, d.gradient.count);
  OK(tote_embedding_forward(context(), d.mapped.embedding, d.mapped.tables, &d.batch, &expected));
  d.expected = tote_view_of(expected);
  for (int s = 0; s < SERVERS; s++) {
    d.loaded[s] = zeroed_tables(saved_options(file));
    d.outputs[s] = host_buffer(TOTE_FP32, expected.count);
    d.bad_batches[s] = d.batch;
    d.bad_batches[s].ids = with_element(d.batch.ids, random_below(d.batch.ids.count), ROWS + s);
  }
  run_on_threads(NULL, SERVERS + 1, work, &d);
  for (int i = 0; i <= SERVERS; i++) CHECK_THAT(!d.failures[i], "thread %d: %s", i, d.failures[i]);
}
