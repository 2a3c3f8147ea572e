/* Checks that the scratch memory of a step on the CPU stays within 48 bytes a lookup and one copy
 * of the gradient, and that it grows only with the batch. Narrow tables leave the least room. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "tote/tote.h"

#define REQUIRE(condition) require(condition, #condition, __LINE__)

enum { WIDTH = 16, MAX_TABLES = 512, BYTES_PER_LOOKUP = 48, SHORT_BAG = 64 };

typedef struct shape {
  int64_t tables, rows, batch_size, bag_size;
  int64_t distinct_ids; /* Ids are drawn from below this. */
  /* If this is set, the tables after the first are this wide, and have bags of SHORT_BAG. */
  int64_t other_width;
} shape;

static void require(bool holds, const char *text, int line) {
  if (holds) return;
  fprintf(stderr, "bounds.c:%d: failed: %s; %s\n", line, text, tote_last_error());
  exit(1);
}

static tote_buffer zeros(tote_context *context, tote_type type, int64_t count) {
  tote_buffer buffer;
  REQUIRE(!tote_alloc(context, type, count, &buffer) && !tote_zero(context, &buffer));
  return buffer;
}

static tote_embedding *create_embedding(tote_context *context, shape s) {
  static tote_table_options tables[MAX_TABLES];
  for (int64_t i = 0; i < s.tables; i++)
    tables[i] = (tote_table_options){sizeof *tables, .rows = s.rows,
                                     .width = i && s.other_width ? s.other_width : WIDTH};
  const tote_embedding_options options = {sizeof options, .tables = tables, .table_count = s.tables,
                                          .optimizer = TOTE_ROWWISE_ADAGRAD};
  tote_embedding *embedding = NULL;
  REQUIRE(!tote_embedding_create(context, &options, &embedding));
  return embedding;
}

/* Takes a step on a new context, checks the allowance, and returns the scratch memory's size. */
static int64_t scratch_of_step(shape s, int32_t threads) {
  const tote_context_options options = {sizeof options, .backend = TOTE_BACKEND_CPU,
                                        .threads = threads};
  tote_context *context = NULL;
  REQUIRE(!tote_context_create(&options, &context));
  tote_embedding *embedding = create_embedding(context, s);
  tote_tables tables = {.struct_size = sizeof tables};
  tote_step step = {.struct_size = sizeof step};
  REQUIRE(!tote_tables_alloc(context, embedding, &tables) && !tote_step_defaults(embedding, &step));

  const int64_t bags = s.tables * s.batch_size, long_bags = s.other_width ? s.batch_size : bags;
  const int64_t lookups = long_bags * (s.bag_size - SHORT_BAG) + bags * SHORT_BAG;
  tote_buffer ids = zeros(context, TOTE_INT64, lookups);
  tote_buffer offsets = zeros(context, TOTE_INT64, bags + 1);
  tote_buffer output =
      zeros(context, TOTE_FP32, long_bags * WIDTH + (bags - long_bags) * s.other_width);
  uint64_t random = 1;
  for (int64_t i = 0; i < lookups; i++) {
    random = random * 6364136223846793005u + 1442695040888963407u;
    ((int64_t *)ids.data)[i] = (int64_t)(random >> 32) % s.distinct_ids;
  }
  for (int64_t i = 0; i <= bags; i++)
    ((int64_t *)offsets.data)[i] =
        (i < long_bags ? i : long_bags) * (s.bag_size - SHORT_BAG) + i * SHORT_BAG;
  const tote_batch batch = {sizeof batch, .ids = tote_view_of(ids),
                            .offsets = tote_view_of(offsets)};
  const tote_view gradient = tote_view_of(output);
  REQUIRE(!tote_embedding_forward(context, embedding, &tables, &batch, &output));
  REQUIRE(!tote_embedding_backward(context, embedding, &tables, &batch, &gradient, &step));

  tote_context_info info = {.struct_size = sizeof info};
  REQUIRE(!tote_context_describe(context, &info));
  printf("%lld tables of %lld rows, %lld lookups, %d threads: %lld bytes\n", (long long)s.tables,
         (long long)s.rows, (long long)lookups, threads, (long long)info.scratch_bytes);
  REQUIRE(info.scratch_bytes > 0);
  REQUIRE(info.scratch_bytes <= BYTES_PER_LOOKUP * lookups + 4 * output.count);
  tote_free(context, &ids);
  tote_free(context, &offsets);
  tote_free(context, &output);
  tote_tables_free(context, &tables);
  tote_embedding_destroy(embedding);
  tote_context_destroy(context);
  return info.scratch_bytes;
}

int main(void) {
  /* All but the last have the same count of lookups. */
  enum { DEFAULT, ONE_TABLE, ONE_ID, MANY_TABLES, ONE_ID_A_BAG, SHAPES };
  static const shape shapes[SHAPES] = {{32, 100000, 512, 20, 100000, 0},
                                       {1, 100000, 16384, 20, 100000, 0},
                                       {1, 100000, 16384, 20, 1, 0},
                                       {MAX_TABLES, 6250, 32, 20, 6250, 0},
                                       {26, 100000, 2048, 1, 1000, 0}};
  int64_t scratch[SHAPES];
  for (int i = 0; i < SHAPES; i++) {
    scratch[i] = scratch_of_step(shapes[i], 4);
    (void)scratch_of_step(shapes[i], 64);
    shape larger_batch = shapes[i], more_rows = shapes[i];
    larger_batch.batch_size *= 10;
    more_rows.rows *= 4;
    /* The last shape's larger batch is grouped, and so also has a counter for each row. */
    const int64_t growth = i == ONE_ID_A_BAG ? 12 : 10;
    if (i != MANY_TABLES) REQUIRE(scratch_of_step(larger_batch, 4) <= growth * scratch[i]);
    if (i <= ONE_TABLE) REQUIRE(scratch_of_step(more_rows, 4) <= scratch[i]);
  }
  /* A small table is scattered into sums, for as long as those fit the allowance. */
  for (int64_t rows = 1024; rows <= 8192; rows += 512)
    for (int64_t batch_size = 256; batch_size <= 2048; batch_size *= 8)
      (void)scratch_of_step((shape){1, rows, batch_size, 64, rows, 0}, 1);
  /* The first table has most of the lookups but little of the work. */
  for (int32_t threads = 1; threads <= 8; threads *= 2)
    (void)scratch_of_step((shape){33, 1000, 8, 12800, 1000, .other_width = 1024}, threads);
  /* The same holds for a table that is never split, since it is scattered or has too little work.
   */
  for (int64_t rows = 1000; rows <= 100000; rows *= 100)
    (void)scratch_of_step((shape){8, rows, 2, 4000, rows, .other_width = WIDTH}, 8);
  /* Each table may have a thread to itself, and as many counters as still fit. */
  for (int64_t rows = 5000; rows <= 160000; rows *= 2)
    for (int64_t tables = 1; tables <= 5; tables++)
      (void)scratch_of_step((shape){tables, rows, 512, 40, rows, 0}, tables == 1 ? 1 : 3);
  REQUIRE(scratch[DEFAULT] <= scratch[ONE_TABLE] && scratch[MANY_TABLES] <= scratch[ONE_TABLE]);
  return 0;
}
