/* These tests check pruned tables, whose ids go through a remap. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <unistd.h>

#include "fixture.h"

static const tote_remap REMAPS[] = {TOTE_REMAP_ARRAY, TOTE_REMAP_HASH};

/* One table, whose row r holds r + 1. */
static model *numbered(int64_t rows, tote_remap remap, int64_t id_count, tote_bad_ids policy) {
  note("remap %d, policy %d", remap, policy);
  model *m = new_model(&(model_shape){{{rows, 1, TOTE_FP32}},
                                      .serving = {{.remap = remap, .id_count = id_count}},
                                      .pooling = TOTE_POOL_MEAN,
                                      .bad_ids = policy});
  for (int64_t r = 0; r < rows; r++) m->reference.tables[0].weights[r] = (double)(r + 1);
  store_model(m);
  return m;
}

static void check_reads(model *m, tote_view ids, tote_view expected) {
  tote_batch batch = single_id_bags(ids);
  CHECK(same_bits(check_forward(m, &batch, TOTE_FP32), expected));
}

CASE(pruned, random_tables_match_the_reference) {
  for (int seed = 0; seed < sized(54, 9); seed++) {
    reseed(seed);
    place_arrays(random_below(3));
    model_shape shape = {
        .feature_count = 9, .pooling = POOLINGS[seed % 3], .bad_ids = (tote_bad_ids)(seed / 3 % 3)};
    bool int32_ids = one_in(2);
    for (int t = 0; t < 6; t++) {
      int64_t rows = one_in(6) ? 0 : random_below(40), far = int32_ids ? 1 << 30 : INT64_C(1) << 45;
      shape.tables[t] = (table_shape){rows, 1 + seed, PICK(TABLE_TYPES)};
      shape.serving[t].remap = (tote_remap)((t + seed) % 3);
      if (shape.serving[t].remap) shape.serving[t].id_count = rows + 1 + random_below(100);
      if (shape.serving[t].remap == TOTE_REMAP_HASH && one_in(2)) shape.serving[t].id_count = far;
    }
    for (int f = 0; f < 9; f++) shape.features[f] = (5 * f + 2) % 6;
    model *m = new_model(&shape);
    tote_batch batch = random_batch(m, (batch_shape){.samples = sized(seed < 3 ? 400 : 6, 3),
                                                     .max_length = 7,
                                                     .ranks = random_below(3),
                                                     .first_offset = random_below(3),
                                                     .int32_ids = int32_ids,
                                                     .int32_offsets = one_in(2),
                                                     .weights = one_in(2),
                                                     .missing_ids = true,
                                                     .bad_ids = shape.bad_ids});
    check_forward(m, &batch, PICK(FLOAT_TYPES));
    if (seed % 4 == 0) check_byte_forward(m, &batch);
    release_all();
  }
}

/* Each thread gets more bags than the CPU takes pruned ids out of at once, and the hash is large
 * enough to have runs of pairs that are longer than it searches at once. */
CASE(pruned, long_batches_and_long_searches_match_the_reference) {
  for (int i = 0; i < COUNT(REMAPS); i++) {
    model *m = new_model(&(model_shape){{{sized(3000, 300), 2, TOTE_INT8}},
                                        .serving = {{.remap = REMAPS[i], .id_count = 6000}},
                                        .pooling = TOTE_POOL_MEAN});
    const batch_shape shape = {
        .samples = sized(20000, 600), .max_length = 2, .weights = true, .missing_ids = true};
    tote_batch batch = random_batch(m, shape);
    check_forward(m, &batch, TOTE_FP32);
  }
}

CASE(pruned, a_pruned_id_adds_nothing_but_counts_in_the_mean) {
  for (int i = 0; i < COUNT(REMAPS); i++) {
    model *m = numbered(4, REMAPS[i], 10, TOTE_BAD_IDS_FAIL);
    store_ids(m, 0, (const int64_t[]){9, -1, 0, 4});
    tote_batch batch = batch_of(ARRAY(TOTE_INT32, 9, 1, 4, 3, 0, 2), ARRAY(TOTE_INT32, 0, 4, 5, 6));
    CHECK(same_bits(check_forward(m, &batch, TOTE_FP32), ARRAY(TOTE_FP32, 1.25, 3, 0)));
  }
}

CASE(pruned, new_ids_replace_all_the_old_ones) {
  for (int i = 0; i < COUNT(REMAPS); i++) {
    model *m = numbered(3, REMAPS[i], 6, TOTE_BAD_IDS_FAIL);
    store_ids(m, 0, (const int64_t[]){0, 1, 2});
    store_ids(m, 0, (const int64_t[]){5, -1, 1});
    check_reads(m, ARRAY(TOTE_INT64, 0, 1, 2, 5), ARRAY(TOTE_FP32, 0, 3, 0, 1));
  }
}

CASE(pruned, a_full_hash_finds_ids_that_share_their_low_bits) {
  int64_t rows = sized(1024, 64);
  model *m = numbered(rows, TOTE_REMAP_HASH, INT64_C(1) << 50, TOTE_BAD_IDS_FAIL);
  int64_t *ids = host_array(2 * rows, sizeof *ids);
  for (int64_t i = 0; i < 2 * rows; i++) ids[i] = (i << 31) + 5; /* half of them pruned */
  store_ids(m, 0, ids);
  tote_batch batch = single_id_bags((tote_view){ids, 2 * rows, TOTE_INT64});
  tote_view output = check_forward(m, &batch, TOTE_FP32);
  for (int64_t i = 0; i < 2 * rows; i++) CHECK_EQUAL(element(output, i), i < rows ? i + 1 : 0);
}

CASE(pruned, the_largest_ids_are_kept_apart) {
  model *m = numbered(2, TOTE_REMAP_HASH, INT64_MAX, TOTE_BAD_IDS_FAIL);
  const int64_t ids[] = {INT64_MAX - 1, INT64_MAX - 3, INT64_MAX - 2};
  store_ids(m, 0, ids);
  tote_batch host = single_id_bags((tote_view){ids, 3, TOTE_INT64}), batch = upload_batch(&host);
  tote_buffer output = device_buffer(TOTE_FP32, 3);
  OK(tote_embedding_forward(context(), m->embedding, &m->tables, &batch, &output));
  CHECK(same_bits(download(output), ARRAY(TOTE_FP32, 1, 2, 0)));
}

CASE(pruned, ids_are_checked_against_the_count_before_pruning) {
  const double bad_ids[] = {10, -2, 0x1p32 + 4};
  for (int i = 0; i < COUNT(REMAPS) * COUNT(bad_ids); i++) {
    tote_view ids = ARRAY(TOTE_INT64, 9, 5, bad_ids[i / 2]);
    for (tote_bad_ids policy = TOTE_BAD_IDS_FAIL; policy <= TOTE_BAD_IDS_ROW_ZERO; policy++) {
      model *m = numbered(3, REMAPS[i % 2], 10, policy);
      store_ids(m, 0, (const int64_t[]){4, 0, 9});
      if (policy != TOTE_BAD_IDS_FAIL) {
        check_reads(m, ids, ARRAY(TOTE_FP32, 3, 0, policy == TOTE_BAD_IDS_SKIP ? 0 : 2));
        continue;
      }
      char named[64];
      snprintf(named, sizeof named, "ids[2] is %.0f", bad_ids[i / 2]);
      tote_batch host = single_id_bags(ids), batch = upload_batch(&host);
      tote_buffer output = device_buffer(TOTE_FP32, 3);
      FAILS(tote_embedding_forward(context(), m->embedding, &m->tables, &batch, &output),
            TOTE_INVALID_DATA, named, "10");
    }
  }
}

CASE(pruned, refused_ids_leave_the_remap_as_it_was) {
  for (int i = 0; i < COUNT(REMAPS); i++) {
    model *m = numbered(3, REMAPS[i], 10, TOTE_BAD_IDS_FAIL);
    tote_view before = download(m->tables.remap);
#define SET_IDS(count, ...)                                                                        \
  tote_tables_set_ids(context(), m->embedding, &m->tables, 0, (const int64_t[]){__VA_ARGS__}, count)
    FAILS(SET_IDS(3, 1, 2, 10), TOTE_INVALID_DATA, "ids[2]", "10");
    FAILS(SET_IDS(3, 1, -2, 3), TOTE_INVALID_DATA, "ids[1]", "-2");
    FAILS(SET_IDS(3, 7, 2, 7), TOTE_INVALID_DATA, "ids[2]", "7");
    FAILS(SET_IDS(2, 1, 2), TOTE_INVALID_ARGUMENT, "count", "2", "3");
    FAILS(SET_IDS(4, 1, 2, 3, 4), TOTE_INVALID_ARGUMENT, "count", "4", "3");
    FAILS(tote_tables_set_ids(context(), m->embedding, &m->tables, 0, NULL, 3),
          TOTE_INVALID_ARGUMENT, "ids is NULL");
    CHECK(same_bits(download(m->tables.remap), before));
  }
}

/* Fills every 64-bit word of the remap with `word`, and looks up each id. */
static tote_status look_up_damaged(model *m, int64_t word) {
  int64_t words = m->tables.remap.count, *damage = host_array(words, sizeof *damage);
  for (int64_t i = 0; i < words; i++) damage[i] = word;
  OK(tote_copy(context(), m->tables.remap.data, damage, 8 * words));
  tote_batch host = single_id_bags(ARRAY(TOTE_INT64, 0, 1, 2, 3, 4, 5, 6, 7));
  tote_batch batch = upload_batch(&host);
  tote_buffer output = device_buffer(TOTE_FP32, 8);
  alarm(60); /* turns a hang into a failure */
  tote_status status = tote_embedding_forward(context(), m->embedding, &m->tables, &batch, &output);
  if (status == TOTE_OK) status = tote_synchronize(context());
  alarm(0);
  tote_view rows = download(output);
  for (int64_t i = 0; status == TOTE_OK && i < 8; i++) CHECK_NEAR(element(rows, i), 1.5, 1.5);
  return status;
}

CASE(pruned, a_damaged_remap_never_leads_outside_the_table) {
  const int64_t words[] = {0, -1, -2, 3, INT64_MAX, INT64_MIN, 0x4141414141414141, 0x300000003};
  for (int i = 0; i < 3 * COUNT(REMAPS); i++) {
    model *m = numbered(3, REMAPS[i % 2], 8, (tote_bad_ids)(i / 2));
    for (int w = 0; w < COUNT(words); w++) {
      tote_status status = look_up_damaged(m, words[w]);
      CHECK(status == TOTE_OK || status == TOTE_INVALID_DATA);
    }
    /* In either layout, this sends id 5 to row 6. */
    FAILS(look_up_damaged(m, 0x600000006), TOTE_INVALID_DATA, "remap");
    store_ids(m, 0, (const int64_t[]){4, 0, 7});
    check_reads(m, ARRAY(TOTE_INT64, 7, 6), ARRAY(TOTE_FP32, 3, 0));
  }
}
