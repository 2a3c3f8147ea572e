/* These tests check that a long training run takes no more memory at its end than after its first
 * steps, and that scratch memory can be given back. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "stored.h"

enum { BATCHES = 8, PERIOD = 1000 };

#ifdef TOTE_SANITIZED
enum { STEPS = 3 * PERIOD };
#else
enum { STEPS = 100 * PERIOD };
#endif

typedef struct footprint {
  int64_t held, heap, mapped, resident;
} footprint;

static footprint measure(void) {
  char text[128] = "", *end = NULL;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(file && fgets(text, sizeof text, file) && !fclose(file));
  const int64_t page = sysconf(_SC_PAGESIZE), mapped = strtoll(text, &end, 10) * page;
  const struct mallinfo2 heap = mallinfo2();
  return (footprint){context_info().held_bytes, (int64_t)(heap.uordblks + heap.hblkhd), mapped,
                     strtoll(end, NULL, 10) * page};
}

typedef struct run {
  stored s;
  inputs in[BATCHES], bad;
  tote_buffer output;
  tote_step step;
  tote_sparse sparse;
} run;

static inputs draw_inputs(stored s, int64_t samples, double most_id) {
  const tote_batch batch = single_id_bags(random_array(TOTE_INT32, 2 * samples, 0, most_id));
  return upload_inputs(&batch, random_array(TOTE_FP32, samples * info_of(s).total_width, -1, 1),
                       NULL);
}

/* Each period has one batch that is large enough for threads, and some that are refused. */
static void take_step(run *r, int64_t n) {
  tote_context *on = context();
  const tote_embedding *e = r->s.embedding;
  const tote_tables *t = r->s.tables;
  const inputs *in = &r->in[n % PERIOD ? 1 + n % (BATCHES - 1) : 0];
  r->output.count = in->gradient.count;
  OK(tote_embedding_prefetch(on, e, t, &in->batch));
  OK(tote_embedding_forward(on, e, t, &in->batch, &r->output));
  if (n % 10 == 1)
    FAILS(tote_embedding_backward(on, e, t, &r->bad.batch, &r->bad.gradient, &r->step),
          TOTE_INVALID_DATA, "ids[");
  if (n % 4) {
    OK(tote_embedding_backward(on, e, t, &in->batch, &in->gradient, &r->step));
    return;
  }
  OK(tote_zero(on, &r->sparse.count));
  OK(tote_embedding_gradient(on, e, &in->batch, &in->gradient, &r->step, &r->sparse));
  OK(tote_embedding_apply(on, e, t, &r->sparse, &r->step));
}

CASE(steady, memory_is_flat_over_many_steps) {
  if (on_emulator()) skip("the emulator would take hours");
  run r = {.step.struct_size = sizeof r.step, .sparse.struct_size = sizeof r.sparse};
  r.s = random_tables((tote_embedding_options){
      TABLES(TABLE(.rows = 500, .width = 16),
             TABLE(.rows = 500, .width = 8, .type = TOTE_BF16, .placement = TOTE_PLACE_CACHED)),
      .optimizer = TOTE_ADAM});
  OK(tote_zero(context(), &r.s.tables->updates));
  for (int i = 0; i < BATCHES; i++) r.in[i] = draw_inputs(r.s, i ? i : 4000, 499);
  r.bad = draw_inputs(r.s, 20, 1e6);
  r.output = device_buffer(TOTE_FP32, r.in[0].gradient.count);
  r.sparse.rows = device_buffer(TOTE_INT64, 1000);
  r.sparse.values = device_buffer(TOTE_FP32, 1000 * 16);
  r.sparse.count = device_buffer(TOTE_INT64, 1);
  OK(tote_step_defaults(r.s.embedding, &r.step));

  for (int64_t n = 0; n < PERIOD; n++) take_step(&r, n);
  (void)measure(); /* which has a first use of its own */
  const footprint before = measure();
  for (int64_t n = PERIOD; n < PERIOD + STEPS; n++) take_step(&r, n);
  const footprint after = measure();
  CHECK_EQUAL(element(download(r.s.tables->updates), 0), PERIOD + STEPS);
  CHECK_EQUAL(after.held, before.held);
  CHECK(after.heap - before.heap < STEPS); /* less than a byte for each step */
  /* Linux may gather pages into a huge one at any time. */
  CHECK(after.mapped - before.mapped < 1 << 20 && after.resident - before.resident < 8 << 20);
  printf("%d steps changed the heap by %lld bytes and resident memory by %lld: ", STEPS,
         (long long)(after.heap - before.heap), (long long)(after.resident - before.resident));
}

CASE(steady, trimming_frees_scratch_memory_and_changes_no_result) {
  use_context(new_context((tote_context_options){0}));
  const tote_table_options table = TABLE(.rows = 500, .width = 16);
  const stored twins[] = {zeroed_tables((tote_embedding_options){TABLES(table, table)}),
                          zeroed_tables((tote_embedding_options){TABLES(table, table)})};
  const inputs in = draw_inputs(twins[0], 4000, 499);
  const tote_step step = {.struct_size = sizeof step, .learning_rate = 1};
  tote_context_trim(context());
  const int64_t without_scratch = context_info().held_bytes;
  for (const stored *s = twins; s < twins + COUNT(twins); s++) {
    OK(tote_embedding_backward(context(), s->embedding, s->tables, &in.batch, &in.gradient, &step));
    CHECK(context_info().held_bytes > without_scratch);
    tote_context_trim(context());
    CHECK_EQUAL(context_info().held_bytes, without_scratch);
  }
  check_same(twins[0], twins[1]);
}
