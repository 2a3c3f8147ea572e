/* This test checks threads that share one set of tables, each through a context of its own. */
#include <stdatomic.h>

#include "stored.h"

enum { TRAINERS = 2, STEPS = 40, ROWS = 2000, WIDTH = 32 };

typedef struct shared {
  stored tables;
  tote_context *contexts[TRAINERS + 1];
  tote_batch batch;
  tote_view gradient;
  tote_buffer output;
  const char *path;
  atomic_int training;
  atomic_bool failed, saw_half_a_step;
} shared;

static bool is_constant(const float *values) {
  for (int i = 1; i < ROWS * WIDTH; i++)
    if (values[i] != values[0]) return false;
  return true;
}

/* Each step raises every weight by 1. */
static void train(shared *s, tote_context *own) {
  const tote_step step = {.struct_size = sizeof step, .learning_rate = 1};
  for (int i = 0; i < STEPS; i++)
    if (tote_embedding_backward(own, s->tables.embedding, s->tables.tables, &s->batch, &s->gradient,
                                &step))
      s->failed = true;
  s->training--;
}

static void observe(shared *s, tote_context *own) {
  do {
    if (tote_embedding_forward(own, s->tables.embedding, s->tables.tables, &s->batch, &s->output))
      s->failed = true;
    if (!is_constant(s->output.data)) s->saw_half_a_step = true;
    tote_checkpoint *saved = NULL;
    const tote_embedding *mapped = NULL;
    tote_tables tables = {.struct_size = sizeof tables};
    if (tote_checkpoint_save(own, s->tables.embedding, s->tables.tables, s->path, NULL) ||
        tote_checkpoint_open(s->path, &saved) ||
        tote_checkpoint_map(saved, NULL, &mapped, &tables) ||
        tote_embedding_forward(own, mapped, &tables, &s->batch, &s->output))
      s->failed = true;
    else if (!is_constant(s->output.data) ||
             *(float *)s->output.data != (float)*(int64_t *)tables.updates.data)
      s->saw_half_a_step = true;
    tote_checkpoint_close(saved);
  } while (s->training);
}

static void work(void *argument, int32_t worker) {
  shared *s = argument;
  (worker < TRAINERS ? train : observe)(s, s->contexts[worker]);
}

CASE(sharing, no_update_is_lost_and_no_lookup_or_checkpoint_sees_half_of_one) {
  if (!on_cpu()) skip("on a GPU the order of streams is the caller's");
  const tote_buffer ids = host_buffer(TOTE_INT32, ROWS);
  for (int32_t row = 0; row < ROWS; row++) ((int32_t *)ids.data)[row] = row;
  shared s = {.tables = zeroed_tables(
                  (tote_embedding_options){TABLES(TABLE(.rows = ROWS, .width = WIDTH))}),
              .batch = single_id_bags(tote_view_of(ids)),
              .gradient = constant_array(TOTE_FP32, ROWS * WIDTH, -1),
              .output = host_buffer(TOTE_FP32, ROWS * WIDTH),
              .path = scratch_path("saved"),
              .training = TRAINERS};
  for (int i = 0; i <= TRAINERS; i++)
    s.contexts[i] = new_context((tote_context_options){.threads = 1});
  run_on_threads(NULL, TRAINERS + 1, work, &s);
  CHECK(!s.failed && !s.saw_half_a_step);
  CHECK(same_bits(rows_of(s.tables, 0, TOTE_FP32),
                  constant_array(TOTE_FP32, ROWS * WIDTH, TRAINERS * STEPS)));
}
