/* These tests check that every run gives the same bits, whatever the number of threads. */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

/* A caller's pool. */
typedef struct pool {
  int32_t threads;
  int64_t calls;
  bool misused;
} pool;

static void run_at_once(void *user, int32_t count, void (*work)(void *, int32_t), void *argument) {
  pool *p = user;
  p->calls++;
  p->misused |= count > p->threads;
  run_on_threads(NULL, count, work, argument);
}

/* A pool need not run its workers at once, or in order. */
static void run_backwards(void *user, int32_t count, void (*work)(void *, int32_t),
                          void *argument) {
  pool *p = user;
  p->calls++;
  p->misused |= count > p->threads;
  while (count--) work(argument, count);
}

/* One embedding and batch, and all that the calls write. */
typedef struct job {
  model *m;
  inputs in;
  tote_buffer output, of_weights, dense, norms;
  tote_sparse sparse, sums;
} job;

static job new_job(model *m, const tote_batch *batch) {
  tote_step step = busy_step(m);
  tote_view gradient = random_gradient(m, batch, TOTE_FP32);
  int64_t capacity = batch->ids.count < m->info.total_rows ? batch->ids.count : m->info.total_rows;
  check_forward(m, batch, TOTE_FP32);
  check_backward(m, batch, gradient, &step);
  return (job){m,
               upload_inputs(batch, gradient, &step),
               device_buffer(TOTE_FP32, gradient.count),
               device_buffer(TOTE_FP32, batch->weights.count),
               device_buffer(TOTE_FP32, m->info.dense_count),
               device_buffer(TOTE_FP32, m->info.table_count),
               new_sparse(m, 2 * capacity),
               new_sparse(m, capacity)};
}

enum { WRITTEN = 6, RESULTS = WRITTEN + TABLE_BUFFERS };

static void run_job(job *j, tote_view results[RESULTS]) {
  tote_context *on = context();
  const tote_embedding *e = j->m->embedding;
  tote_tables *tables = &j->m->tables;
  const inputs *in = &j->in;
  for (int i = 0; i < TABLE_BUFFERS; i++) {
    tote_view image = tote_view_of(*table_buffer(&j->m->image, i));
    OK(tote_copy(on, table_buffer(tables, i)->data, image.data, bytes_of(image)));
  }
  OK(tote_zero(on, &j->dense));
  OK(tote_zero(on, &j->sparse.count));
  OK(tote_zero(on, &j->sums.count));

  OK(tote_embedding_forward(on, e, tables, &in->batch, &j->output));
  if (j->of_weights.count)
    OK(tote_embedding_weight_gradient(on, e, tables, &in->batch, &in->gradient, in->step, NULL,
                                      &j->of_weights));
  OK(tote_embedding_dense_gradient(on, e, &in->batch, &in->gradient, in->step, &j->dense));
  OK(tote_embedding_gradient_norms(on, e, &in->batch, &in->gradient, in->step, &j->norms));
  OK(tote_embedding_gradient(on, e, &in->batch, &in->gradient, in->step, &j->sparse));
  OK(tote_embedding_gradient(on, e, &in->batch, &in->gradient, NULL, &j->sparse));
  OK(tote_embedding_coalesce(on, e, &j->sparse, &j->sums));
  OK(tote_embedding_apply(on, e, tables, &j->sparse, in->step));
  OK(tote_embedding_backward(on, e, tables, &in->batch, &in->gradient, in->step));

  const tote_buffer written[WRITTEN] = {j->output, j->of_weights, j->dense,
                                        j->norms,  j->sums.rows,  j->sums.values};
  for (int i = 0; i < RESULTS; i++)
    results[i] = download(i < WRITTEN ? written[i] : *table_buffer(tables, i - WRITTEN));
}

static void check_same_bits(job *j, const tote_view first[RESULTS], tote_context_options options) {
  note("%d threads%s", options.threads, options.run_parallel ? " of a caller's pool" : "");
  tote_view again[RESULTS];
  use_context(new_context(options));
  run_job(j, again);
  use_context(NULL);
  for (int i = 0; i < RESULTS; i++)
    CHECK_THAT(same_bits(again[i], first[i]), "result %d differs", i);
}

static void check_every_thread_count(model *m, const tote_batch *batch) {
  job j = new_job(m, batch);
  tote_view first[RESULTS];
  run_job(&j, first);
  check_same_bits(&j, first, (tote_context_options){0});
  if (!on_cpu()) return;
  const int32_t counts[] = {1, 2, 3, 7, 64};
  for (int i = 0; i < COUNT(counts); i++)
    check_same_bits(&j, first, (tote_context_options){.threads = counts[i]});
  for (int i = 0; i < 2; i++) {
    pool p = {.threads = 4 + i};
    check_same_bits(&j, first,
                    (tote_context_options){.threads = p.threads,
                                           .run_parallel = i ? run_backwards : run_at_once,
                                           .user = &p});
    CHECK(!p.misused);
    CHECK(p.calls > 0 || is_small());
  }
}

CASE(threads, one_hot_row_gives_the_same_bits) {
  model *m = new_model(&(model_shape){{{3, 9, TOTE_FP32}}, .optimizer = TOTE_ADAGRAD});
  tote_batch batch = single_id_bags(constant_array(TOTE_INT32, sized(100000, 3000), 1));
  check_every_thread_count(m, &batch);
}

CASE(threads, one_skewed_table_gives_the_same_bits) {
  int64_t rows = sized(20000, 2000);
  model *m = new_model(&(model_shape){{{rows, 16, TOTE_FP16}}, .optimizer = TOTE_ROWWISE_ADAGRAD});
  tote_batch batch = random_batch(
      m, (batch_shape){.samples = sized(12000, 300), .max_length = 24, .weights = true});
  double *ids = host_array(batch.ids.count, sizeof *ids);
  for (int64_t i = 0; i < batch.ids.count; i++) /* row r comes about 1/r times as often as row 1 */
    ids[i] = (double)(rows / (1 + random_below(rows)) * 7919 % rows);
  for (int64_t i = 0; i < batch.ids.count; i += 3) ids[i] = element(batch.ids, i);
  batch.ids = array_of(TOTE_INT64, ids, batch.ids.count);
  check_every_thread_count(m, &batch);
}

/* The CPU sums a long run in blocks of 256. One thread groups this table's lookups, with the runs
 * in the order in which they first appear, and several threads sort them. */
CASE(threads, runs_of_about_whole_blocks_give_the_same_bits) {
  enum { ROWS = 20000, RUNS = 48 };
  static const int lengths[] = {255, 256, 257, 1, 127, 511, 512, 513, 129, 384, 768, 3};
  double *ids = host_array(RUNS * INT64_C(768), sizeof *ids);
  int64_t count = 0;
  for (int run = 0; run < sized(RUNS, COUNT(lengths)); run++)
    for (int i = 0; i < lengths[run % COUNT(lengths)]; i++) {
      const int64_t other = random_below(++count); /* This shuffles the ids as they come. */
      ids[count - 1] = ids[other];
      ids[other] = run == 2 ? -1 : run * 7919 % ROWS;
    }
  model *m = new_model(&(model_shape){{{ROWS, 20, TOTE_FP32}}, .optimizer = TOTE_ROWWISE_ADAGRAD});
  const tote_batch batch = single_id_bags(array_of(TOTE_INT32, ids, count));
  check_every_thread_count(m, &batch);
}

CASE(threads, many_tables_give_the_same_bits) {
  model_shape shape = {.feature_count = 30,
                       .pooling = TOTE_POOL_MEAN,
                       .bad_ids = TOTE_BAD_IDS_ROW_ZERO,
                       .optimizer = TOTE_LAMB};
  for (int t = 0; t < 12; t++) shape.tables[t] = (table_shape){1 << t, 1 + 3 * t, PICK(ROW_TYPES)};
  for (int f = 0; f < 30; f++) shape.features[f] = f < 12 ? f : 3;
  model *m = new_model(&shape);
  tote_batch batch = random_batch(m, (batch_shape){.samples = sized(600, 10),
                                                   .max_length = 8,
                                                   .ranks = 3,
                                                   .weights = true,
                                                   .missing_ids = true,
                                                   .bad_ids = true});
  check_every_thread_count(m, &batch);
}

/* The CPU scatters this table's lookups in several chunks. */
CASE(threads, a_small_table_with_many_lookups_gives_the_same_bits) {
  model *m = new_model(&(model_shape){{{700, 16, TOTE_FP32}}, .optimizer = TOTE_ROWWISE_ADAGRAD});
  tote_batch batch = random_batch(
      m, (batch_shape){
             .samples = sized(5000, 100), .max_length = 24, .weights = true, .missing_ids = true});
  check_every_thread_count(m, &batch);
}

/* Wider than a tile, and with more ids than the CPU sums a tile of at once. */
CASE(threads, wide_rows_give_the_same_bits) {
  model *m = new_model(&(model_shape){{{50, 270, TOTE_FP32}}, .bad_ids = TOTE_BAD_IDS_SKIP});
  tote_batch batch = random_batch(
      m, (batch_shape){.samples = sized(90, 4), .max_length = sized(100, 20), .bad_ids = true});
  check_every_thread_count(m, &batch);
}

CASE(threads, unpooled_lookups_give_the_same_bits) {
  model *m = new_model(&(model_shape){{{5000, 6, TOTE_BF16}, {10, 6, TOTE_FP32}},
                                      .pooling = TOTE_POOL_NONE,
                                      .optimizer = TOTE_ADAM});
  tote_batch batch = random_batch(
      m, (batch_shape){.samples = 5, .max_length = sized(20000, 500), .first_offset = 9});
  check_every_thread_count(m, &batch);
}

typedef struct reader {
  const job *j;
  tote_context *context;
  tote_buffer output;
  tote_status status;
} reader;

static void look_up(void *argument, int32_t index) {
  reader *r = (reader *)argument + index;
  const model *m = r->j->m;
  r->status =
      tote_embedding_forward(r->context, m->embedding, &m->tables, &r->j->in.batch, &r->output);
  if (r->status == TOTE_OK) r->status = tote_synchronize(r->context);
}

/* Large enough to be threaded; its output is that of one lookup. */
static job lookup_job(void) {
  model *m = new_model(&(model_shape){.tables = {{1000, 32, TOTE_FP32}}});
  tote_batch batch = random_batch(m, (batch_shape){.samples = sized(2000, 500), .max_length = 10});
  job j = new_job(m, &batch);
  OK(tote_embedding_forward(context(), m->embedding, &m->tables, &j.in.batch, &j.output));
  return j;
}

CASE(threads, contexts_on_several_threads_share_an_embedding) {
  job j = lookup_job();
  reader readers[4];
  for (int i = 0; i < COUNT(readers); i++)
    readers[i] = (reader){&j, new_context((tote_context_options){0}),
                          device_buffer(TOTE_FP32, j.output.count), TOTE_DEVICE_ERROR};
  run_at_once(&(pool){.threads = COUNT(readers)}, COUNT(readers), look_up, readers);
  for (int i = 0; i < COUNT(readers); i++) {
    OK(readers[i].status);
    CHECK(same_bits(download(readers[i].output), download(j.output)));
  }
}

CASE(threads, a_forked_child_can_look_up) {
  if (!on_cpu()) skip("GPU runtimes do not survive a fork");
  use_context(new_context((tote_context_options){.threads = 3}));
  job j = lookup_job();
  reader r = {&j, context(), device_buffer(TOTE_FP32, j.output.count), TOTE_DEVICE_ERROR};
  pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    alarm(60); /* turns a hang into a failure */
    look_up(&r, 0);
    _exit(r.status != TOTE_OK || !same_bits(tote_view_of(r.output), tote_view_of(j.output)));
  }
  int status = 0;
  CHECK(waitpid(child, &status, 0) == child);
  CHECK_THAT(status == 0, "the child %s", WIFSIGNALED(status) ? "hung or crashed" : "went wrong");
}
