/* These tests pass bad ids and offsets through every call that reads a batch. */
#include <stdio.h>

#include "fixture.h"

static model *two_tables(tote_pooling pooling, tote_bad_ids policy) {
  return new_model(&(model_shape){{{200, 6, TOTE_FP32}, {100, 6, TOTE_FP16}},
                                  .pooling = pooling,
                                  .bad_ids = policy,
                                  .optimizer = TOTE_ADAM});
}

/* `good` is the batch before the fault was put in. The message must hold all three pieces. */
static void check_every_call_fails(model *m, const tote_batch *good, tote_batch bad,
                                   tote_status status, const char *a, const char *b,
                                   const char *c) {
  tote_step step = plain_step(m);
  tote_view gradient = random_gradient(m, good, TOTE_FP32);
  bool pooled = m->info.pooling != TOTE_POOL_NONE;
  if (pooled) bad.weights = constant_array(TOTE_FP32, bad.ids.count, 1);
  inputs in = upload_inputs(&bad, gradient, &step);
  tote_buffer output = device_buffer(TOTE_FP32, gradient.count);
  tote_buffer result = device_buffer(TOTE_FP32, bad.ids.count);
  tote_view zeros = constant_array(TOTE_FP32, m->info.dense_count, 0);
  tote_buffer dense = upload_writable(zeros);
  tote_sparse sparse = new_sparse(m, m->info.total_rows);
  tote_context *on = context();
  const tote_embedding *e = m->embedding;

  FAILS(tote_embedding_forward(on, e, &m->tables, &in.batch, &output), status, a, b, c);
  FAILS(tote_embedding_backward(on, e, &m->tables, &in.batch, &in.gradient, in.step), status, a, b,
        c);
  FAILS(tote_embedding_gradient(on, e, &in.batch, &in.gradient, NULL, &sparse), status, a, b, c);
  FAILS(tote_embedding_dense_gradient(on, e, &in.batch, &in.gradient, NULL, &dense), status, a, b,
        c);
  if (pooled)
    FAILS(tote_embedding_weight_gradient(on, e, &m->tables, &in.batch, &in.gradient, NULL, NULL,
                                         &result),
          status, a, b, c);
  check_unchanged(m);
  CHECK_EQUAL(element(download(sparse.count), 0), 0);
  CHECK(same_bits(download(dense), zeros));

  check_backward(m, good, gradient, &step); /* the context has recovered */
}

/* Two features of four bags. ids[7] is in the last bag of feature 1. */
static tote_batch small_batch(tote_type id_type, tote_type offset_type) {
  return batch_of(ARRAY(id_type, 199, 0, 150, 5, 99, -1, 0, 7),
                  ARRAY(offset_type, 0, 1, 1, 3, 4, 6, 6, 6, 8));
}

CASE(bad_data, a_bad_id_is_named_and_changes_nothing) {
  const double ids[] = {100, -2, 0x1p31 - 1, -0x1p31, 0x1p32 + 5, 0x1p32 - 1, -0x1p63};
  for (int i = 0; i < COUNT(ids); i++) {
    for (int t = i < 4 ? 0 : 1; t < COUNT(INDEX_TYPES); t++) {
      char named[64];
      snprintf(named, sizeof named, "ids[7] is %.0f", ids[i]);
      note("%s, %s", named, tote_type_name(INDEX_TYPES[t]));
      model *m = two_tables(POOLINGS[(i + t) % 3], TOTE_BAD_IDS_FAIL);
      tote_batch good = small_batch(INDEX_TYPES[t], PICK(INDEX_TYPES)), bad = good;
      bad.ids = with_element(good.ids, 7, ids[i]);
      check_every_call_fails(m, &good, bad, TOTE_INVALID_DATA, named, "feature 1", "bag 3");
      CHECK_EQUAL(context_info().bad_ids, 0);
      release_all();
    }
  }
}

CASE(bad_data, the_first_of_many_bad_ids_in_a_large_batch_is_named) {
  int64_t samples = sized(12000, 300), first = 4 * samples + 41;
  model *m = two_tables(TOTE_POOL_SUM, TOTE_BAD_IDS_FAIL);
  tote_batch good =
      random_batch(m, (batch_shape){.samples = samples, .min_length = 4, .max_length = 4});
  tote_batch bad = good;
  bad.ids = with_element(good.ids, good.ids.count - 1, 100);
  check_every_call_fails(m, &good, bad, TOTE_INVALID_DATA, "is 100", "feature 1", NULL);
  bad.ids = with_element(with_element(bad.ids, first + samples, 101), first, 102);
  check_every_call_fails(m, &good, bad, TOTE_INVALID_DATA, "is 102", "feature 1", "bag 10");
}

CASE(bad_data, any_id_is_bad_in_an_empty_table) {
  model *m = new_model(&(model_shape){.tables = {{3, 4, TOTE_FP32}, {0, 4, TOTE_FP32}}});
  tote_batch good = single_id_bags(ARRAY(TOTE_INT64, 2, -1));
  check_every_call_fails(m, &good, single_id_bags(ARRAY(TOTE_INT64, 2, 0)), TOTE_INVALID_DATA,
                         "ids[1] is 0", "feature 1", "bag 0");
}

static void check_counted(model *m, const tote_batch *batch, int64_t bad_ids) {
  tote_step step = plain_step(m);
  int64_t before = context_info().bad_ids, calls = batch->weights.count ? 7 : 6;
  check_every_call(m, batch, TOTE_FP32, &step);
  CHECK_EQUAL(context_info().bad_ids - before, calls * bad_ids);
}

CASE(bad_data, lenient_policies_count_bad_ids_in_every_call) {
  for (tote_bad_ids policy = TOTE_BAD_IDS_SKIP; policy <= TOTE_BAD_IDS_ROW_ZERO; policy++) {
    for (int p = 0; p < COUNT(POOLINGS); p++) {
      note("policy %d, pooling %d", policy, p);
      model *m = new_model(&(model_shape){{{8, 6, TOTE_FP32}, {0, 6, TOTE_FP32}, {8, 6, TOTE_BF16}},
                                          .pooling = POOLINGS[p],
                                          .bad_ids = policy,
                                          .optimizer = TOTE_ROWWISE_ADAGRAD});
      tote_batch batch = batch_of(ARRAY(TOTE_INT64, 8, 1, -2, 0, -1, 0x1p32 + 5, -1, 2),
                                  ARRAY(TOTE_INT64, 0, 3, 5, 8));
      check_counted(m, &batch, 4);

      batch = random_batch(m, (batch_shape){.samples = sized(3000, 100),
                                            .max_length = 9,
                                            .int32_ids = p % 2,
                                            .weights = true,
                                            .bad_ids = true});
      int64_t before = context_info().bad_ids;
      check_forward(m, &batch, TOTE_FP32);
      check_counted(m, &batch, context_info().bad_ids - before);
      release_all();
    }
  }
}

/* The CPU checks 256 ids at a time, and looks at up to 128 more in order to prefetch their rows. */
CASE(bad_data, a_bad_id_at_any_place_in_a_long_bag_is_counted_once) {
  static const int lengths[] = {255, 256, 257, 384, 385, 512, 513, 700};
  for (int i = 0; i < COUNT(lengths); i++) {
    note("%d ids", lengths[i]);
    const int length = lengths[i], places[] = {0, 254, 255, 256, 383, 384, 511, 512, 699};
    const tote_bad_ids policy = i % 4 < 2 ? TOTE_BAD_IDS_SKIP : TOTE_BAD_IDS_ROW_ZERO;
    model *m = new_model(&(model_shape){{{50, 20, TOTE_FP32}}, .bad_ids = policy});
    double *ids = host_array(length, sizeof *ids);
    for (int p = 0; p < length; p++) ids[p] = (double)random_below(50);
    int bad = 0;
    for (; bad < COUNT(places) && places[bad] < length; bad++) ids[places[bad]] = bad % 2 ? 50 : -2;
    const tote_type type = i % 2 ? TOTE_INT32 : TOTE_INT64;
    tote_batch batch = batch_of(array_of(type, ids, length), ARRAY(type, 0, 3, length));
    check_counted(m, &batch, bad);
    release_all();
  }
}

CASE(bad_data, bad_offsets_are_named_under_every_policy) {
  const struct {
    int at;
    double value;
    const char *reason;
  } faults[] = {{8, 7, "last offset"},       {8, 9, NULL},          {3, 9, "past the"},
                {3, 0, "less than"},         {0, -1, "negative"},   {1, -5, "negative"},
                {5, 3, "less than"},         {4, 2e9, "past the"},  {0, 9, "past the"},
                {3, 0x1p32 + 3, "past the"}, {8, 0x1p32 + 8, NULL}, {2, -0x1p63, "negative"}};
  for (int i = 0; i < COUNT(faults); i++) {
    for (int t = i < 9 ? 0 : 1; t < COUNT(INDEX_TYPES); t++) {
      char named[64];
      snprintf(named, sizeof named, "offsets[%d] is %.0f", faults[i].at, faults[i].value);
      note("%s, %s", named, tote_type_name(INDEX_TYPES[t]));
      model *m = two_tables(PICK(POOLINGS), (tote_bad_ids)((i + t) % 3));
      tote_batch good = small_batch(PICK(INDEX_TYPES), INDEX_TYPES[t]), bad = good;
      good.ids = bad.ids = constant_array(good.ids.type, 8, 3); /* good for either feature */
      bad.offsets = with_element(good.offsets, faults[i].at, faults[i].value);
      check_every_call_fails(m, &good, bad, TOTE_INVALID_DATA, named, faults[i].reason, NULL);
      release_all();
    }
  }
}

CASE(bad_data, ids_with_no_bags_fail) {
  model *m = two_tables(TOTE_POOL_SUM, TOTE_BAD_IDS_SKIP);
  tote_batch good = batch_of(ARRAY(TOTE_INT64, 1, 2), ARRAY(TOTE_INT64, 2)), bad = good;
  bad.offsets = ARRAY(TOTE_INT64, 0);
  check_every_call_fails(m, &good, bad, TOTE_INVALID_DATA, "offsets[0] is 0", "last offset", NULL);
}

CASE(bad_data, offsets_of_the_wrong_length_are_refused) {
  for (int t = 0; t < COUNT(INDEX_TYPES); t++) {
    model *m = two_tables(TOTE_POOL_SUM, TOTE_BAD_IDS_SKIP);
    tote_batch good = small_batch(INDEX_TYPES[t], INDEX_TYPES[t]), bad = good;
    bad.offsets.count--;
    check_every_call_fails(m, &good, bad, TOTE_INVALID_ARGUMENT, "offsets.count", NULL, NULL);
  }
}

CASE(bad_data, scrambled_offsets_touch_no_memory_that_they_should_not) {
  for (int seed = 0; seed < sized(12, 4); seed++) {
    reseed((uint64_t)seed);
    model *m = two_tables(POOLINGS[seed % 3], TOTE_BAD_IDS_SKIP);
    tote_batch good = random_batch(
        m, (batch_shape){.samples = seed % 4 ? 40 : sized(8000, 400), .max_length = 8});
    tote_batch bad = good;
    double reach = (double)good.ids.count * (seed % 2 ? 1 : 1000);
    bad.offsets = random_array(TOTE_INT64, good.offsets.count, seed % 2 ? 0 : -reach, reach);
    bad.offsets = with_element(with_element(bad.offsets, 0, 0), good.offsets.count - 1,
                               (double)good.ids.count);
    check_every_call_fails(m, &good, bad, TOTE_INVALID_DATA, "offsets[", NULL, NULL);
    release_all();
  }
}

CASE(bad_data, a_fault_is_returned_once_and_the_next_call_still_runs) {
  model *m = two_tables(TOTE_POOL_SUM, TOTE_BAD_IDS_FAIL);
  tote_step step = plain_step(m);
  tote_batch host = small_batch(TOTE_INT64, TOTE_INT64);
  inputs good = upload_inputs(&host, random_gradient(m, &host, TOTE_FP32), &step);
  host.ids = with_element(host.ids, 7, 100);
  tote_batch bad = upload_batch(&host);
  tote_context *on = context();
  tote_status statuses[3];
  statuses[0] = tote_embedding_backward(on, m->embedding, &m->tables, &bad, &good.gradient, &step);
  statuses[1] =
      tote_embedding_backward(on, m->embedding, &m->tables, &good.batch, &good.gradient, &step);
  statuses[2] = tote_synchronize(on);
  int faults = 0;
  for (int i = 0; i < 3; i++) {
    CHECK(statuses[i] == TOTE_OK || statuses[i] == TOTE_INVALID_DATA);
    faults += statuses[i] != TOTE_OK;
  }
  CHECK_EQUAL(faults, 1);
  if (on_cpu()) CHECK(statuses[0] == TOTE_INVALID_DATA);
  CHECK_EQUAL(element(download(m->tables.updates), 0), m->reference.updates + 1);
}

CASE(bad_data, a_call_tells_how_many_bad_ids_it_let_through) {
  const model *m = new_model(&(model_shape){{{9, 4, TOTE_FP32}}, .bad_ids = TOTE_BAD_IDS_SKIP});
  const tote_buffer count = device_buffer(TOTE_INT64, 1), output = device_buffer(TOTE_FP32, 16);
  for (int bad = 2; bad >= 0; bad--) {
    const tote_batch host = single_id_bags(ARRAY(TOTE_INT32, -1, 8, bad ? 9 : 0, bad > 1 ? -2 : 0));
    tote_batch batch = upload_batch(&host);
    batch.bad_id_count = count;
    OK(tote_embedding_forward(context(), m->embedding, &m->tables, &batch, &output));
    CHECK_EQUAL(element(download(count), 0), bad);
  }
}

CASE(bad_data, a_good_call_runs_even_if_the_device_has_already_found_an_earlier_fault) {
  if (on_cpu()) skip("only a GPU reports a fault after its call");
  model *m = new_model(&(model_shape){{{9, 1, TOTE_FP32}}, .pooling = TOTE_POOL_SUM});
  fill_weights(m, 5);
  const tote_batch host[] = {single_id_bags(ARRAY(TOTE_INT32, 77)),
                             single_id_bags(ARRAY(TOTE_INT32, 1))};
  const tote_batch bad = upload_batch(&host[0]), good = upload_batch(&host[1]);
  const tote_buffer output = device_buffer(TOTE_FP32, 1);
  /* Both use the default stream, so one can wait for the other's work and not take its fault. */
  tote_context *own = new_context((tote_context_options){0});
  tote_context *waiter = new_context((tote_context_options){0});
  CHECK(!tote_embedding_forward(own, m->embedding, &m->tables, &bad, &output));
  CHECK(!tote_synchronize(waiter));
  CHECK(tote_embedding_forward(own, m->embedding, &m->tables, &good, &output) == TOTE_INVALID_DATA);
  CHECK(!tote_synchronize(own));
  CHECK_EQUAL(element(download(output), 0), 5);
}
