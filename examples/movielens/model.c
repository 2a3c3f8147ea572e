/* Implements the model. Tote holds, pools and updates the vectors, on whichever device the context
 * has. The little arithmetic between the pooled vectors is done here, on the host. */
#include "model.h"

#include <math.h>

#include "support.h"

enum { USER, MOVIE, GENRES, FEATURES };
enum { WIDTH = 32, BATCH = 256, MAX_IDS = BATCH * (2 + MAX_MOVIE_GENRES) };

static const float LEARNING_RATE = 0.2f, PENALTY = 0.02f, FIRST_WEIGHTS = 0.05f;
/* So large an epsilon keeps the first steps small, and most movies get only a few. */
static const float EPSILON = 1;

typedef float sample[FEATURES][WIDTH]; /* Tote lays out a rating's pooled vectors so. */

struct model {
  const dataset *data;
  tote_context *context;
  tote_checkpoint *file; /* If set, it owns the embedding and the tables. */
  const tote_embedding *embedding;
  tote_tables tables;
  tote_step step;
  tote_buffer ids, offsets, vectors; /* These are on the device. */
  sample pooled[BATCH], gradient[BATCH];
};

void check(tote_status status) {
  if (status != TOTE_OK) fail("%s", tote_last_error());
}

static model *without_tables(tote_context *context, const dataset *data) {
  model *m = allocate(1, sizeof *m);
  m->data = data;
  m->context = context;
  m->tables.struct_size = sizeof m->tables;
  check(tote_alloc(context, TOTE_INT64, MAX_IDS, &m->ids));
  check(tote_alloc(context, TOTE_INT64, FEATURES * BATCH + 1, &m->offsets));
  check(tote_alloc(context, TOTE_FP32, BATCH * FEATURES * WIDTH, &m->vectors));
  return m;
}

model *model_create(tote_context *context, const dataset *data, uint64_t seed) {
  model *m = without_tables(context, data);
  const tote_table_options tables[FEATURES] = {
      [USER] = {.struct_size = sizeof *tables, .rows = data->user_count, .width = WIDTH},
      [MOVIE] = {.struct_size = sizeof *tables, .rows = data->movie_count, .width = WIDTH},
      [GENRES] = {.struct_size = sizeof *tables, .rows = data->genre_count, .width = WIDTH},
  };
  const tote_embedding_options options = {.struct_size = sizeof options,
                                          .tables = tables,
                                          .table_count = FEATURES,
                                          .pooling = TOTE_POOL_MEAN,
                                          .optimizer = TOTE_ADAGRAD};
  tote_embedding *embedding = NULL;
  check(tote_embedding_create(context, &options, &embedding));
  m->embedding = embedding;

  check(tote_tables_alloc(context, m->embedding, &m->tables));
  check(tote_tables_randomize(context, m->embedding, &m->tables, TOTE_ALL_TABLES, seed,
                              -FIRST_WEIGHTS, FIRST_WEIGHTS));

  m->step.struct_size = sizeof m->step;
  check(tote_step_defaults(m->embedding, &m->step));
  m->step.learning_rate = LEARNING_RATE;
  m->step.epsilon = EPSILON;
  return m;
}

void model_destroy(model *m) {
  tote_free(m->context, &m->ids);
  tote_free(m->context, &m->offsets);
  tote_free(m->context, &m->vectors);
  if (m->file) {
    tote_checkpoint_close(m->file);
  } else {
    tote_tables_free(m->context, &m->tables);
    tote_embedding_destroy((tote_embedding *)m->embedding);
  }
  free(m);
}

void model_save(const model *m, const char *path) {
  const char *names[FEATURES] = {[USER] = "users", [MOVIE] = "movies", [GENRES] = "genres"};
  const tote_save_options options = {
      .struct_size = sizeof options, .names = names, .name_count = FEATURES, .step = &m->step};
  check(tote_checkpoint_save(m->context, m->embedding, &m->tables, path, &options));
}

void model_quantize(tote_context *context, const char *from, const char *to, tote_type type) {
  const tote_conversion each = {.struct_size = sizeof each, .type = type};
  const tote_conversion tables[FEATURES] = {each, each, each};
  const tote_convert_options options = {
      .struct_size = sizeof options, .tables = tables, .table_count = FEATURES};
  tote_checkpoint *trained = NULL;
  check(tote_checkpoint_open(from, &trained));
  check(tote_convert_checkpoint(context, trained, &options, to));
  tote_checkpoint_close(trained);
}

model *model_map(tote_context *context, const dataset *data, const char *path) {
  model *m = without_tables(context, data);
  check(tote_checkpoint_open(path, &m->file));
  check(tote_checkpoint_map(m->file, NULL, &m->embedding, &m->tables));
  return m;
}

int64_t model_file_bytes(const model *mapped) {
  tote_checkpoint_info info = {.struct_size = sizeof info};
  check(tote_checkpoint_describe(mapped->file, &info));
  return info.file_bytes;
}

/* Copies `count` elements to the start of a device buffer, and returns a view of them. */
static tote_view upload(const model *m, tote_buffer to, const void *from, int64_t count) {
  check(tote_copy(m->context, to.data, from, count * tote_type_size(to.type)));
  return (tote_view){to.data, count, to.type};
}

/* Makes a bag for each rating's user, then for each movie, then for each movie's genres. */
static tote_batch make_batch(const model *m, const rating *ratings, int64_t count) {
  int64_t ids[MAX_IDS], offsets[FEATURES * BATCH + 1] = {0}, id_count = 0, bags = 0;
  for (int feature = 0; feature < FEATURES; feature++) {
    for (int64_t i = 0; i < count; i++) {
      const movie *film = &m->data->movies[ratings[i].movie];
      if (feature == USER) ids[id_count++] = ratings[i].user;
      if (feature == MOVIE) ids[id_count++] = ratings[i].movie;
      if (feature == GENRES)
        for (int g = 0; g < film->genre_count; g++) ids[id_count++] = film->genres[g];
      offsets[++bags] = id_count;
    }
  }
  return (tote_batch){.struct_size = sizeof(tote_batch),
                      .ids = upload(m, m->ids, ids, id_count),
                      .offsets = upload(m, m->offsets, offsets, bags + 1)};
}

/* Fills m->pooled for as many of the ratings as fit in a batch, and returns how many that is. */
static int64_t look_up(model *m, const rating *ratings, int64_t count, tote_batch *batch) {
  if (count > BATCH) count = BATCH;
  *batch = make_batch(m, ratings, count);
  const tote_buffer output = {m->vectors.data, count * FEATURES * WIDTH, TOTE_FP32};
  check(tote_embedding_forward(m->context, m->embedding, &m->tables, batch, &output));
  check(tote_copy(m->context, m->pooled, output.data, count * (int64_t)sizeof(sample)));
  return count;
}

/* Column 0 of each vector is a bias. The other columns meet in dot products, pair by pair. */
static float score(sample v) {
  float sum = v[USER][0] + v[MOVIE][0] + v[GENRES][0];
  for (int c = 1; c < WIDTH; c++)
    sum += v[USER][c] * v[MOVIE][c] + v[USER][c] * v[GENRES][c] + v[MOVIE][c] * v[GENRES][c];
  return sum;
}

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

/* Returns the logistic loss of one rating, and writes its gradient plus an L2 penalty's. */
static float differentiate(sample v, float stars, sample gradient) {
  /* A soft label, which crosses a half between 3.5 and 4 stars, keeps more of the rating. */
  float label = sigmoid(2 * (stars - 3.75f)), logit = score(v), error = sigmoid(logit) - label;
  for (int f = 0; f < FEATURES; f++) {
    gradient[f][0] = error;
    for (int c = 1; c < WIDTH; c++) {
      float others = v[USER][c] + v[MOVIE][c] + v[GENRES][c] - v[f][c];
      gradient[f][c] = error * others + PENALTY * v[f][c];
    }
  }
  return log1pf(expf(logit)) - label * logit;
}

double model_train(model *m, const rating *ratings, int64_t count) {
  double loss = 0;
  for (int64_t first = 0; first < count; first += BATCH) {
    tote_batch batch;
    int64_t size = look_up(m, ratings + first, count - first, &batch);
    for (int64_t i = 0; i < size; i++)
      loss += differentiate(m->pooled[i], ratings[first + i].stars, m->gradient[i]);
    const tote_view gradient = upload(m, m->vectors, m->gradient, size * FEATURES * WIDTH);
    check(
        tote_embedding_backward(m->context, m->embedding, &m->tables, &batch, &gradient, &m->step));
  }
  check(tote_synchronize(m->context)); /* A GPU reports a fault in the last step here. */
  return loss / (double)count;
}

void model_predict(model *m, const rating *ratings, int64_t count, float *scores) {
  for (int64_t first = 0; first < count; first += BATCH) {
    tote_batch batch;
    int64_t size = look_up(m, ratings + first, count - first, &batch);
    for (int64_t i = 0; i < size; i++) scores[first + i] = score(m->pooled[i]);
  }
  check(tote_synchronize(m->context));
}
