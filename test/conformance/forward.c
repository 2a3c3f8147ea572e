/* These tests check lookups, with every kernel, every type and every layout of the output. */
#include <math.h>

#include "fixture.h"

static void check_values(tote_view actual, tote_view expected) {
  CHECK_EQUAL(actual.count, expected.count);
  for (int64_t i = 0; i < actual.count; i++) CHECK_EQUAL(element(actual, i), element(expected, i));
}

/* Row r of table t holds 10 t + r + 1 in every column. */
static void number_rows(model *m) {
  for (int64_t t = 0; t < m->reference.table_count; t++) {
    const reference_table *table = &m->reference.tables[t];
    for (int64_t r = 0; r < table->rows; r++)
      for (int64_t d = 0; d < table->width; d++)
        table->weights[r * table->width + d] = (double)(10 * t + r + 1);
  }
  store_model(m);
}

CASE(forward, every_kernel_matches_the_reference) {
  for (int64_t width = 1; width; width = next_edge_width(width)) {
    for (int t = 0; t < COUNT(ROW_TYPES); t++) {
      for (int p = 0; p < COUNT(POOLINGS); p++) {
        note("width %d, %s, pooling %d", (int)width, tote_type_name(ROW_TYPES[t]), p);
        model *m = new_model(&(model_shape){{{9, width, ROW_TYPES[t]}}, .pooling = POOLINGS[p]});
        for (int o = 0; o < COUNT(FLOAT_TYPES); o++) {
          if (is_small() && (o + p + t) % 3) continue;
          tote_batch batch = random_batch(m, (batch_shape){.samples = 4,
                                                           .max_length = 6,
                                                           .weights = (o + width) % 2,
                                                           .missing_ids = true});
          check_forward(m, &batch, FLOAT_TYPES[o]);
        }
        release_all();
      }
    }
  }
}

/* The CPU writes an output this large past its caches. */
CASE(forward, a_streamed_output_matches_the_reference) {
  for (int i = 0; i < 2; i++) {
    const bool pools = i == 0;
    model *m = new_model(&(model_shape){{{50, 272, TOTE_FP32}, {50, 272, TOTE_INT4}},
                                        .pooling = pools ? TOTE_POOL_MEAN : TOTE_POOL_NONE});
    tote_batch batch = random_batch(
        m, (batch_shape){
               .samples = sized(12000, 3), .min_length = 1, .max_length = 1, .missing_ids = true});
    check_forward(m, &batch, TOTE_FP32);
    release_all();
  }
}

CASE(forward, sums_and_means_by_hand) {
  model_shape shape = {.tables = {{4, 1, TOTE_FP32}, {4, 2, TOTE_FP16}}};
  tote_batch batch =
      batch_of(ARRAY(TOTE_INT64, 0, 3, 3, -1, 1, 2, 0), ARRAY(TOTE_INT64, 0, 4, 4, 5, 7));
  model *sum = new_model(&shape);
  shape.pooling = TOTE_POOL_MEAN;
  model *mean = new_model(&shape);
  number_rows(sum);
  number_rows(mean);
  check_values(check_forward(sum, &batch, TOTE_FP32), ARRAY(TOTE_FP32, 9, 12, 12, 0, 24, 24));
  check_values(check_forward(mean, &batch, TOTE_FP32), ARRAY(TOTE_FP32, 2.25, 12, 12, 0, 12, 12));
  batch.weights = ARRAY(TOTE_FP32, 2, 1, -0.5, NAN, 0.5, 1, 2);
  check_values(check_forward(mean, &batch, TOTE_FP32), ARRAY(TOTE_FP32, 1, 6, 6, 0, 17.5, 17.5));
  batch.divisors = ARRAY(TOTE_FP32, 8, 5, 0, 0.5);
  check_values(check_forward(mean, &batch, TOTE_FP32), ARRAY(TOTE_FP32, 0.5, 0, 0, 0, 70, 70));
}

CASE(forward, batch_sizes_lay_the_output_out_by_rank) {
  model *m = new_model(&(model_shape){.tables = {{3, 1, TOTE_FP32}, {4, 2, TOTE_FP32}}});
  number_rows(m);
  tote_batch batch = single_id_bags(ARRAY(TOTE_INT64, 0, 1, 2, 0, 1, 2, 3));
  batch.batch_sizes = (const int64_t[]){2, 1, 1, 3};
  batch.batch_size_count = 4;
  check_values(check_forward(m, &batch, TOTE_FP32),
               ARRAY(TOTE_FP32, 1, 2, 11, 11, 3, 12, 12, 13, 13, 14, 14));
}

CASE(forward, the_shards_of_a_mean_add_up) {
  model *m = new_model(&(model_shape){{{10, 5, TOTE_FP32}}, .pooling = TOTE_POOL_MEAN});
  tote_batch bag = batch_of(ARRAY(TOTE_INT64, 1, 4, 6, 7, 9), ARRAY(TOTE_INT64, 0, 5));
  tote_batch low = batch_of(ARRAY(TOTE_INT64, 1, 4), ARRAY(TOTE_INT64, 0, 2));
  tote_batch high = batch_of(ARRAY(TOTE_INT64, 6, 7, 9), ARRAY(TOTE_INT64, 0, 3));
  low.divisors = high.divisors = ARRAY(TOTE_FP32, 5);
  tote_view whole = check_forward(m, &bag, TOTE_FP32);
  tote_view a = check_forward(m, &low, TOTE_FP32), b = check_forward(m, &high, TOTE_FP32);
  for (int d = 0; d < 5; d++) CHECK_NEAR(element(a, d) + element(b, d), element(whole, d), 1e-6);
}

CASE(forward, sums_are_made_in_fp32) {
  for (int t = 0; t < COUNT(ROW_TYPES); t++) {
    model *m = new_model(&(model_shape){.tables = {{1, 19, ROW_TYPES[t]}}});
    fill_weights(m, 1);
    tote_batch batch = batch_of(constant_array(TOTE_INT32, 4096, 0), ARRAY(TOTE_INT32, 0, 4096));
    check_values(check_forward(m, &batch, ROW_TYPES[t]), constant_array(TOTE_FP32, 19, 4096));
  }
}

/* Copies one row to the output, which must hold the nearest value of its type. */
static void check_conversion(tote_type from, tote_type to, const double *values, int64_t count) {
  model *m = new_model(&(model_shape){{{1, count, from}}, .pooling = TOTE_POOL_NONE});
  for (int64_t i = 0; i < count; i++) m->reference.tables[0].weights[i] = values[i];
  store_model(m);
  tote_batch host = single_id_bags(ARRAY(TOTE_INT64, 0)), batch = upload_batch(&host);
  tote_buffer output = device_buffer(to, count);
  OK(tote_embedding_forward(context(), m->embedding, &m->tables, &batch, &output));
  tote_view result = download(output);
  for (int64_t i = 0; i < count; i++) {
    double actual = element(result, i), expected = reference_round(to, values[i]);
    CHECK_THAT(actual == expected || (isnan(actual) && isnan(expected)), "%s %a became %s %a",
               tote_type_name(from), values[i], tote_type_name(to), actual);
  }
}

CASE(forward, every_16_bit_value_and_tie_converts_exactly) {
  for (tote_type type = TOTE_FP16; type <= TOTE_BF16; type++) {
    double *exact = host_array(1 << 16, sizeof(double));
    double *between = host_array(3 << 16, sizeof(double));
    int64_t count = 0;
    for (int64_t code = 0; code < 1 << 16; code += sized(1, 7), count++) {
      double value = exact[count] = reference_load(type, &(uint16_t){(uint16_t)code}, 0);
      float tie = (float)(value + copysign(reference_spacing(type, value) / 2, value));
      between[3 * count] = tie;
      between[3 * count + 1] = nextafterf(tie, 0);
      between[3 * count + 2] = nextafterf(tie, 2 * tie);
    }
    check_conversion(type, TOTE_FP32, exact, count);
    check_conversion(TOTE_FP32, type, exact, count);
    check_conversion(TOTE_FP32, type, between, 3 * count);
  }
}

CASE(forward, a_row_that_is_not_named_cannot_reach_the_output) {
  for (int p = 0; p < COUNT(POOLINGS); p++) {
    model *m = new_model(
        &(model_shape){{{3, 13, TOTE_FP32}}, .pooling = POOLINGS[p], .bad_ids = TOTE_BAD_IDS_SKIP});
    for (int d = 0; d < 13; d++) {
      m->reference.tables[0].weights[d] = NAN;
      m->reference.tables[0].weights[26 + d] = INFINITY;
    }
    store_model(m);
    tote_batch batch = batch_of(ARRAY(TOTE_INT64, -1, 1, 3, 1, -1), ARRAY(TOTE_INT64, 0, 3, 4, 5));
    check_forward(m, &batch, TOTE_FP32);
  }
}

/* A GPU has a loop for each type, with and without weights, for rows that allow whole loads and for
 * others, and one for bags of a single id. Alone, a table gets its type's own kernel. */
CASE(forward, each_loop_alone_and_beside_another_table) {
  const int64_t widths[] = {16, 48, 128, 272, 13};
  for (int t = 0; t < COUNT(TABLE_TYPES); t++) {
    for (int variant = 0; variant < 2 * COUNT(widths); variant++) {
      const int64_t width = widths[variant / 2];
      note("%s, width %d, variant %d", tote_type_name(TABLE_TYPES[t]), (int)width, variant);
      model_shape shape = {{{40, width, TABLE_TYPES[t]}}, .pooling = POOLINGS[t % 2]};
      if (variant % 2) shape.tables[1] = (table_shape){9, 6, TOTE_FP16};
      model *m = new_model(&shape);
      for (int kind = 0; kind < 4; kind++) {
        const tote_batch batch =
            random_batch(m, (batch_shape){sized(300, 11), .max_length = kind / 2 ? 1 : 9,
                                          .weights = kind % 2, .missing_ids = true});
        check_forward(m, &batch, PICK(FLOAT_TYPES));
      }
      release_all();
    }
  }
}
