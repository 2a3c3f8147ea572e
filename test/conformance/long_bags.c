/* These tests check bags long enough for a GPU to split them into chunks, of 128 ids or more, and
 * combine their sums. */
#include "fixture.h"

/* One feature's bags, between these offsets. */
static tote_batch bags_between(tote_view offsets, int64_t rows) {
  const int64_t count = (int64_t)element(offsets, offsets.count - 1);
  double *ids = host_array(count, sizeof *ids);
  for (int64_t i = 0; i < count; i++) ids[i] = (double)random_below(rows);
  return batch_of(array_of(TOTE_INT32, ids, count), offsets);
}

CASE(long_bags, of_every_type_and_at_any_place) {
  const int64_t widths[] = {5, 24, 600};
  for (int t = 0; t < COUNT(TABLE_TYPES); t++) {
    const tote_type type = TABLE_TYPES[t];
    const int64_t width = widths[t % COUNT(widths)];
    note("%s, width %d", tote_type_name(type), (int)width);
    model *m = new_model(&(model_shape){{{30, width, type}}, .pooling = POOLINGS[t % 2]});
    tote_batch batch = bags_between(ARRAY(TOTE_INT64, 130, 130, 256, 513, 516, 644, 1050), 30);
    batch.weights = random_array(TOTE_FP32, batch.ids.count, -2, 2);
    check_forward(m, &batch, PICK(FLOAT_TYPES));
    release_all();
  }
}

CASE(long_bags, alone_at_under_and_over_a_chunk) {
  model *m = new_model(&(model_shape){{{30, 3, TOTE_FP32}}, .pooling = TOTE_POOL_MEAN});
  const tote_step step = plain_step(m);
  for (int chunks = 1; chunks <= 2; chunks++) {
    for (int length = 128 * chunks - 1; length <= 128 * chunks + 1; length++) {
      note("length %d", length);
      tote_batch batch = bags_between(ARRAY(TOTE_INT32, 0, length), 30);
      batch.weights = random_array(TOTE_FP32, length, -2, 2);
      check_every_call(m, &batch, TOTE_FP32, &step);
    }
  }
}

CASE(long_bags, with_more_chunks_than_the_card_takes_at_once) {
  model *m = new_model(&(model_shape){.tables = {{30, 68, TOTE_FP32}}});
  const tote_batch batch = random_batch(m, (batch_shape){sized(1000, 9), 1000, .max_length = 1100});
  check_forward(m, &batch, TOTE_FP32);
}

CASE(long_bags, count_each_bad_id_once) {
  model *m = new_model(&(model_shape){{{30, 3, TOTE_FP32}}, .bad_ids = TOTE_BAD_IDS_SKIP});
  const tote_batch batch =
      batch_of(constant_array(TOTE_INT32, 700, 30), ARRAY(TOTE_INT32, 0, 256, 300, 700));
  const int64_t before = context_info().bad_ids;
  check_forward(m, &batch, TOTE_FP32);
  CHECK_EQUAL(context_info().bad_ids - before, 700);
}

/* A warp holds the ends of 32 bags at a time, and must search on when those are all empty. */
CASE(long_bags, between_long_stretches_of_empty_ones) {
  enum { BAGS = 1500 };
  double offsets[BAGS + 1] = {3};
  for (int bag = 0; bag < BAGS; bag++)
    offsets[bag + 1] = offsets[bag] + (bag % 333 == 100 ? 260 : bag % 97 == 0);
  for (int p = 0; p < COUNT(POOLINGS); p++) {
    model *m = new_model(&(model_shape){{{30, 8, TOTE_FP32}}, .pooling = POOLINGS[p]});
    const tote_batch batch = bags_between(array_of(TOTE_INT64, offsets, BAGS + 1), 30);
    const tote_step step = plain_step(m);
    check_every_call(m, &batch, TOTE_FP32, &step);
  }
}
