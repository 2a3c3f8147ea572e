/* These tests check the calls that return a gradient: sparse, dense, and that of the ids'
 * weights. */
#include "fixture.h"

static const model_shape MIXED = {{{11, 5, TOTE_FP32}, {0, 2, TOTE_FP32}, {30, 36, TOTE_FP16}},
                                  .features = {2, 0, 2},
                                  .feature_count = 3,
                                  .optimizer = TOTE_ADAGRAD};

CASE(gradient, every_kernel_matches_the_reference) {
  for (int64_t width = 1; width; width = next_edge_width(width)) {
    for (int t = 0; t < COUNT(ROW_TYPES); t++) {
      for (int g = 0; g < COUNT(FLOAT_TYPES); g++) {
        if (is_small() && (width + t * 3 + g) % 9) continue;
        note("width %d, %s rows, %s gradient", (int)width, tote_type_name(ROW_TYPES[t]),
             tote_type_name(FLOAT_TYPES[g]));
        model *m =
            new_model(&(model_shape){{{4, width, ROW_TYPES[t]}}, .pooling = POOLINGS[t % 2]});
        tote_batch batch = random_batch(
            m, (batch_shape){.samples = 3, .min_length = 1, .max_length = 3, .weights = true});
        tote_view gradient = random_gradient(m, &batch, FLOAT_TYPES[g]);
        check_weight_gradient(m, &batch, gradient, NULL, (tote_view){0});
        if (one_in(2)) batch.weights = (tote_view){0};
        check_dense_gradient(m, &batch, gradient, NULL);
        check_norms(m, &batch, gradient, NULL);
        tote_sparse sparse = new_sparse(m, 4);
        accumulate(m, &batch, gradient, NULL, &sparse);
        check_sparse(m, &sparse, 0);
        tote_step step = plain_step(m);
        check_apply(m, &sparse, &step);
        release_all();
      }
    }
  }
}

/* The CPU sorts the lookups of the large table, and scatters those of the small ones. */
CASE(gradient, large_and_small_tables_share_every_call) {
  const int64_t widths[] = {3, 16, 32, 37, 64, 128};
  for (int i = 0; i < COUNT(widths); i++) {
    const int64_t width = widths[i];
    note("width %d", (int)width);
    model *m = new_model(
        &(model_shape){{{500, width, TOTE_FP32}, {12, width, TOTE_FP32}, {5, width, TOTE_FP16}},
                       .pooling = POOLINGS[i % 3],
                       .optimizer = TOTE_ADAM});
    tote_batch batch = random_batch(
        m, (batch_shape){.samples = 20, .min_length = 2, .max_length = 7, .weights = i % 3 < 2});
    tote_step step = plain_step(m);
    check_every_call(m, &batch, i % 2 ? TOTE_FP32 : TOTE_BF16, &step);
    release_all();
  }
}

/* The CPU scatters the first and last tables in several chunks, and sorts the middle one. */
CASE(gradient, small_tables_with_many_lookups_share_every_call) {
  model *m = new_model(&(model_shape){
      {{300, 16, TOTE_FP32}, {9000, 16, TOTE_FP32}, {100, 5, TOTE_FP32}}, .optimizer = TOTE_ADAM});
  tote_batch batch = random_batch(
      m, (batch_shape){
             .samples = sized(1200, 20), .min_length = 20, .max_length = 40, .weights = true});
  tote_step step = plain_step(m);
  check_every_call(m, &batch, TOTE_FP32, &step);
}

/* On the CPU the small tables are summed in place, and the others between them are zeroed first. */
CASE(gradient, a_written_dense_gradient_keeps_nothing_of_what_was_there) {
  model *m = new_model(&(model_shape){{{40, 21, TOTE_FP32},
                                       {9000, 20, TOTE_FP32},
                                       {7, 64, TOTE_FP32},
                                       {3, 5, TOTE_FP32},
                                       {50, 3, TOTE_FP32}},
                                      .features = {0, 1, 2, 4, 0},
                                      .feature_count = 5});
  for (int64_t longest = 0; longest <= 6; longest += 3) {
    const tote_batch batch = random_batch(m, (batch_shape){.samples = 9, .max_length = longest});
    check_dense_gradient(m, &batch, random_gradient(m, &batch, TOTE_FP32), NULL);
  }
}

/* Each term is a quarter of the spacing of floats at 1, and would vanish if it were added alone. */
CASE(gradient, small_terms_are_summed_before_they_join_a_dense_gradient) {
  enum { TERMS = 256, WIDTH = 4 };
  model *m = new_model(&(model_shape){.tables = {{1, WIDTH, TOTE_FP32}}});
  tote_batch batch = single_id_bags(constant_array(TOTE_INT32, TERMS, 0));
  inputs in =
      upload_inputs(&batch, constant_array(TOTE_FP32, (int64_t)TERMS * WIDTH, 0x1p-25), NULL);
  tote_buffer dense = upload_writable(ARRAY(TOTE_FP32, 0, 0, 0, 1));
  OK(tote_embedding_dense_gradient(context(), m->embedding, &in.batch, &in.gradient, NULL, &dense));
  CHECK_EQUAL(element(download(dense), 0), 0x1p-17);
  CHECK_EQUAL(element(download(dense), WIDTH - 1), 1 + 0x1p-17);
}

CASE(gradient, a_narrower_row_is_padded_by_any_amount) {
  const int64_t widest = 20;
  for (int64_t width = 1; width < widest; width++) {
    note("width %d", (int)width);
    model *m = new_model(&(model_shape){.tables = {{3, width, TOTE_FP32}, {3, widest, TOTE_FP32}}});
    tote_batch batch = single_id_bags(ARRAY(TOTE_INT32, 2, 0, 1, 1));
    tote_sparse sparse = new_sparse(m, 3);
    accumulate(m, &batch, random_gradient(m, &batch, TOTE_FP32), NULL, &sparse);
    check_sparse(m, &sparse, 0);
    release_all();
  }
}

/* A loss whose gradient with respect to the output is `gradient`. It is linear in each input. */
static double loss(model *m, const tote_batch *batch, tote_view gradient) {
  tote_view output = check_forward(m, batch, TOTE_FP32);
  double sum = 0;
  for (int64_t i = 0; i < output.count; i++) sum += element(output, i) * element(gradient, i);
  return sum;
}

CASE(gradient, finite_differences_agree) {
  for (int mix = 0; mix < 3; mix++) {
    note("%s", (const char *[]){"sum", "mean", "mean with divisors"}[mix]);
    model *m = new_model(
        &(model_shape){{{4, 3, TOTE_FP32}}, .pooling = mix ? TOTE_POOL_MEAN : TOTE_POOL_SUM});
    tote_batch batch =
        batch_of(ARRAY(TOTE_INT64, 2, 0, 2, -1, 3, 0), ARRAY(TOTE_INT64, 0, 4, 4, 6));
    batch.weights = random_array(TOTE_FP32, 6, -2, 2);
    if (mix == 2) batch.divisors = ARRAY(TOTE_FP32, 5, 1, 3);
    tote_view gradient = random_gradient(m, &batch, TOTE_FP32);

    tote_view of_weights = check_weight_gradient(m, &batch, gradient, NULL, (tote_view){0});
    for (int64_t p = 0; p < of_weights.count; p++) {
      tote_batch moved = batch;
      moved.weights = with_element(batch.weights, p, element(batch.weights, p) + 1);
      CHECK_NEAR(element(of_weights, p), loss(m, &moved, gradient) - loss(m, &batch, gradient),
                 1e-5);
    }

    inputs in = upload_inputs(&batch, gradient, NULL);
    tote_buffer dense = upload_writable(constant_array(TOTE_FP32, 12, 0));
    OK(tote_embedding_dense_gradient(context(), m->embedding, &in.batch, &in.gradient, NULL,
                                     &dense));
    for (int64_t i = 0; i < dense.count; i++) {
      double before = loss(m, &batch, gradient);
      m->reference.tables[0].weights[i] += 1;
      store_model(m);
      CHECK_NEAR(element(download(dense), i), loss(m, &batch, gradient) - before, 1e-5);
    }
    release_all();
  }
}

CASE(gradient, unwanted_features_get_zero_weight_gradients) {
  model *m = new_model(&MIXED);
  tote_batch batch = random_batch(
      m, (batch_shape){.samples = 5, .max_length = 4, .first_offset = 2, .weights = true});
  tote_view gradient = random_gradient(m, &batch, TOTE_FP32);
  for (int wanted = 0; wanted < 8; wanted++)
    check_weight_gradient(m, &batch, gradient, NULL,
                          ARRAY(TOTE_BYTE, wanted & 1, wanted & 2, wanted & 4));
}

CASE(gradient, four_accumulated_batches_equal_one_large_batch) {
  model_shape shape = {{{9, 10, TOTE_FP32}}, .optimizer = TOTE_ADAGRAD};
  model *whole = new_model(&shape);
  reseed(0);
  model *parts = new_model(&shape);
  tote_step step = plain_step(whole);
  tote_view ids = random_array(TOTE_INT64, 24, 0, 9),
            gradient = random_array(TOTE_FP32, 240, -1, 1);
  tote_batch batch = single_id_bags(ids);
  check_backward(whole, &batch, gradient, &step);

  tote_sparse sparse = new_sparse(parts, 24);
  for (int i = 0; i < 4; i++) {
    batch = single_id_bags((tote_view){(const int64_t *)ids.data + 6 * i, 6, TOTE_INT64});
    accumulate(parts, &batch, (tote_view){(const float *)gradient.data + 60 * i, 60, TOTE_FP32},
               &step, &sparse);
  }
  check_apply(parts, &sparse, &step);
  for (int i = 0; i < 90; i++)
    CHECK_NEAR(parts->reference.tables[0].weights[i], whole->reference.tables[0].weights[i], 1e-6);
}

static int64_t entries(const tote_sparse *sparse) {
  return (int64_t)element(download(sparse->count), 0);
}

static void accumulate_random(model *m, const tote_sparse *sparse) {
  tote_batch batch = random_batch(m, (batch_shape){.samples = 4, .min_length = 1, .max_length = 3});
  accumulate(m, &batch, random_gradient(m, &batch, TOTE_FP32), NULL, sparse);
}

CASE(gradient, lists_are_appended_to_and_coalesced) {
  model *m = new_model(&MIXED);
  tote_sparse from = new_sparse(m, 200), to = new_sparse(m, 100);
  for (int i = 0; i < 3; i++) {
    int64_t first = entries(&from);
    accumulate_random(m, &from);
    check_sparse(m, &from, first);
    reference_clear_gradient(&m->reference);
  }
  OK(tote_zero(context(), &from.count));
  for (int i = 0; i < 4; i++) accumulate_random(m, &from);
  for (int i = 0; i < 2; i++) {
    int64_t first = entries(&to);
    OK(tote_embedding_coalesce(context(), m->embedding, &from, &to));
    check_sparse(m, &to, first);
  }
  tote_step step = plain_step(m);
  check_apply(m, &from, &step);
}

/* A caller's own list of these rows, with random values; the reference's gradient gets them too. */
static tote_sparse list_of(model *m, tote_view rows, int64_t in_use) {
  int64_t max_width = m->info.max_width;
  tote_view values = random_array(TOTE_FP32, rows.count * max_width, -1, 1);
  for (int64_t e = 0; e < in_use; e++) {
    for (int64_t t = 0; t < m->info.table_count; t++) {
      const reference_table *table = &m->reference.tables[t];
      int64_t r = (int64_t)element(rows, e) - m->layout[t].first_row;
      if (r < 0 || r >= table->rows) continue;
      table->hits[r]++;
      for (int64_t d = 0; d < table->width; d++) {
        table->gradient[r * table->width + d] += element(values, e * max_width + d);
        table->mass[r * table->width + d] += 1;
      }
    }
  }
  return (tote_sparse){sizeof(tote_sparse), upload_writable(rows), upload_writable(values),
                       upload_writable(ARRAY(TOTE_INT64, (double)in_use))};
}

CASE(gradient, a_list_may_be_unsorted_with_repeats_and_gaps) {
  model *m = new_model(&MIXED);
  tote_step step = busy_step(m);
  const int64_t counts[] = {0, 1, 70, sized(40000, 1500)};
  for (int i = 0; i < COUNT(counts); i++) {
    note("%d entries", (int)counts[i]);
    tote_view rows = random_array(TOTE_INT64, counts[i] + 1, -1.99, 41);
    tote_sparse list = list_of(m, with_element(rows, counts[i], 1e12), counts[i]);
    tote_sparse sums = new_sparse(m, 41);
    OK(tote_embedding_coalesce(context(), m->embedding, &list, &sums));
    check_sparse(m, &sums, 0);
    check_apply(m, &list, &step);
  }
}

CASE(gradient, a_row_outside_the_tables_fails_under_every_policy) {
  const double bad_rows[] = {41, -2, 0x1p32 + 5};
  const char *texts[] = {"41", "-2", "4294967301"};
  for (int policy = 0; policy < 3; policy++) {
    for (int i = 0; i < COUNT(bad_rows); i++) {
      model_shape shape = MIXED;
      shape.bad_ids = (tote_bad_ids)policy;
      model *m = new_model(&shape);
      tote_step step = plain_step(m);
      tote_sparse list = list_of(m, ARRAY(TOTE_INT64, 0, 40, bad_rows[i]), 3);
      tote_sparse sums = new_sparse(m, 3);
      FAILS(tote_embedding_apply(context(), m->embedding, &m->tables, &list, &step),
            TOTE_INVALID_DATA, "rows[2]", texts[i]);
      FAILS(tote_embedding_coalesce(context(), m->embedding, &list, &sums), TOTE_INVALID_DATA,
            "rows[2]", texts[i]);
      CHECK_EQUAL(entries(&sums), 0);
      check_unchanged(m);
      release_all();
    }
  }
}

CASE(gradient, a_count_outside_the_capacity_fails) {
  model *m = new_model(&MIXED);
  tote_step step = plain_step(m);
  tote_batch batch = single_id_bags(ARRAY(TOTE_INT64, 1, 2, 3));
  inputs in = upload_inputs(&batch, random_gradient(m, &batch, TOTE_FP32), NULL);
  const double counts[] = {-1, 9, 0x1p32, 0x1p62};
  for (int i = 0; i < COUNT(counts); i++) {
    note("count %.0f", counts[i]);
    tote_sparse good = list_of(m, constant_array(TOTE_INT64, 8, 0), 1), bad = new_sparse(m, 8);
    bad.count = upload_writable(ARRAY(TOTE_INT64, counts[i]));
    FAILS(tote_embedding_apply(context(), m->embedding, &m->tables, &bad, &step), TOTE_INVALID_DATA,
          "count");
    FAILS(tote_embedding_coalesce(context(), m->embedding, &bad, &good), TOTE_INVALID_DATA,
          "count");
    FAILS(tote_embedding_coalesce(context(), m->embedding, &good, &bad), TOTE_INVALID_DATA,
          "count");
    FAILS(tote_embedding_gradient(context(), m->embedding, &in.batch, &in.gradient, NULL, &bad),
          TOTE_INVALID_DATA, "count");
    check_unchanged(m);
  }
}

CASE(gradient, a_list_that_would_overflow_is_left_unchanged) {
  model *m = new_model(&MIXED);
  tote_batch batch = single_id_bags(ARRAY(TOTE_INT64, 1, 2, 3, 3, 2, 7)); /* four distinct rows */
  tote_view gradient = random_gradient(m, &batch, TOTE_FP32);
  inputs in = upload_inputs(&batch, gradient, NULL);
  tote_sparse exact = new_sparse(m, 4), none = new_sparse(m, 0), one_short = new_sparse(m, 7);
  accumulate(m, &batch, gradient, NULL, &exact);
  check_sparse(m, &exact, 0);
  OK(tote_embedding_coalesce(context(), m->embedding, &exact, &one_short));
  const tote_sparse lists[] = {none, one_short};
  for (int i = 0; i < COUNT(lists); i++) {
    tote_view rows = download(lists[i].rows), values = download(lists[i].values);
    FAILS(
        tote_embedding_gradient(context(), m->embedding, &in.batch, &in.gradient, NULL, &lists[i]),
        TOTE_TOO_SMALL, "capacity");
    FAILS(tote_embedding_coalesce(context(), m->embedding, &exact, &lists[i]), TOTE_TOO_SMALL,
          "capacity");
    CHECK(same_bits(download(lists[i].rows), rows));
    CHECK(same_bits(download(lists[i].values), values));
    CHECK_EQUAL(entries(&lists[i]), 4 * i);
  }
}

static void free_sparse(tote_context *owner, void *object) { tote_sparse_free(owner, object); }

CASE(gradient, an_allocated_list_is_empty_and_usable) {
  model *m = new_model(&MIXED);
  tote_sparse *sparse = host_array(1, sizeof *sparse);
  sparse->struct_size = sizeof *sparse;
  OK(tote_sparse_alloc(context(), m->embedding, 50, sparse));
  defer(free_sparse, sparse);
  CHECK(sparse->rows.count == 50 && sparse->values.count == 50 * 36 && entries(sparse) == 0);
  accumulate_random(m, sparse);
  check_sparse(m, sparse, 0);
}
