/* These tests check features that have a pooling and a padding id of their own. */
#include "stored.h"

#define FEATURE(...)                                                                               \
  { .struct_size = sizeof(tote_feature_options), __VA_ARGS__ }
#define PADDED(mode, id) FEATURE(.pooling = (mode), .has_padding = 1, .padding_id = (id))

CASE(padding, a_mean_of_one_id_and_three_paddings_is_the_row) {
  const tote_feature_options mean[] = {PADDED(TOTE_POOL_MEAN, 0)};
  model *m = new_model(&(model_shape){{{3, 2, TOTE_FP32}}, .feature_options = mean});
  const tote_batch batch = batch_of(ARRAY(TOTE_INT64, 0, 2, -1, 0, 0), ARRAY(TOTE_INT64, 0, 4, 5));
  const tote_view output = check_forward(m, &batch, TOTE_FP32);
  const double *rows = m->reference.tables[0].weights, padding = rows[0], named = rows[4];
  CHECK(element(output, 0) == named && element(output, 2) == 0);
  tote_step step = default_step(m);
  step.learning_rate = 1;
  check_backward(m, &batch, constant_array(TOTE_FP32, 4, 1), &step);
  CHECK_EQUAL(rows[0], padding);
  CHECK_NEAR(rows[4], named - 1, 1e-6);
}

CASE(padding, without_pooling_its_row_is_read_and_never_trained) {
  const tote_feature_options none[] = {PADDED(TOTE_POOL_NONE, 1)};
  for (int p = 0; p < COUNT(POOLINGS); p++) {
    model *m = new_model(
        &(model_shape){{{3, 2, TOTE_FP32}}, .pooling = POOLINGS[p], .feature_options = none});
    const tote_batch batch = single_id_bags(ARRAY(TOTE_INT32, 1, 2));
    const double padding = m->reference.tables[0].weights[2];
    CHECK_EQUAL(element(check_forward(m, &batch, TOTE_FP32), 0), padding);
    const tote_step step = busy_step(m);
    check_every_call(m, &batch, TOTE_FP32, &step);
    CHECK_EQUAL(m->reference.tables[0].weights[2], padding);
  }
}

static const tote_feature_options MIXED[] = {PADDED(TOTE_POOL_SUM, 0), PADDED(TOTE_POOL_MEAN, 3),
                                             FEATURE(.pooling = TOTE_POOL_MEAN),
                                             PADDED(TOTE_POOL_NONE, 1)};

CASE(padding, mixed_features_match_the_reference) {
  for (int round = 0; round < sized(40, 8); round++) {
    note("round %d", round);
    model *m = new_model(&(model_shape){{{4, 5, TOTE_FP32}, {6, 32, TOTE_FP16}},
                                        .features = {1, 0, 1, 0},
                                        .feature_count = COUNT(MIXED),
                                        .optimizer = TOTE_ADAGRAD,
                                        .feature_options = MIXED});
    CHECK_EQUAL(m->info.pooling, TOTE_POOL_MEAN);
    m->reference.pooling = m->info.pooling;
    const tote_batch batch = random_batch(m, (batch_shape){.samples = round ? 9 : sized(9000, 99),
                                                           .max_length = 6,
                                                           .ranks = round % 3,
                                                           .first_offset = round % 4,
                                                           .int32_ids = one_in(2),
                                                           .weights = one_in(2),
                                                           .divisors = one_in(3),
                                                           .missing_ids = true});
    const tote_step step = plain_step(m);
    check_every_call(m, &batch, TOTE_FP32, &step);
    release_all();
  }
}

static tote_embedding_options padded_options(const tote_feature_options *features) {
  static const int32_t readers[] = {0, 0, 0, 0};
  tote_table_options *table = host_array(1, sizeof *table);
  *table = TABLE(.rows = 4, .width = 8);
  return (tote_embedding_options){.struct_size = sizeof(tote_embedding_options),
                                  .tables = table,
                                  .table_count = 1,
                                  .feature_tables = readers,
                                  .feature_count = COUNT(readers),
                                  .features = features};
}

CASE(padding, a_checkpoint_and_a_conversion_keep_it) {
  const stored trained = random_tables(padded_options(MIXED));
  const tote_view ids = ARRAY(TOTE_INT64, 0, 1, 2, 3), expected = look_up(trained, ids);
  const tote_checkpoint *file = open_checkpoint(save(trained, scratch_path("padded")));
  tote_checkpoint_info info = {.struct_size = sizeof info};
  OK(tote_checkpoint_describe(file, &info));
  CHECK_EQUAL(info.format, 2);
  CHECK(same_bits(look_up(load(file, saved_options(file)), ids), expected));

  const tote_conversion same = {.struct_size = sizeof same};
  const tote_convert_options options = {sizeof options, &same, .table_count = 1};
  OK(tote_convert_checkpoint(context(), file, &options, scratch_path("converted")));
  file = open_checkpoint(scratch_path("converted"));
  CHECK(same_bits(look_up(load(file, saved_options(file)), ids), expected));
}

CASE(padding, bad_options_are_refused) {
  const struct {
    tote_feature_options feature;
    const char *message;
  } bad[] = {{PADDED(TOTE_POOL_SUM, 4), "features[2].padding_id is 4"},
             {PADDED(TOTE_POOL_SUM, -1), "features[2].padding_id is -1"},
             {FEATURE(.padding_id = 1), "features[2].has_padding is 0"},
             {FEATURE(.pooling = (tote_pooling)3), "features[2].pooling is 3"}};
  tote_embedding *made = NULL;
  for (int i = 0; i < COUNT(bad); i++) {
    const tote_feature_options features[] = {MIXED[0], MIXED[1], bad[i].feature, MIXED[3]};
    const tote_embedding_options options = padded_options(features);
    FAILS(tote_embedding_create(context(), &options, &made), TOTE_INVALID_ARGUMENT, bad[i].message);
  }
  tote_embedding_options unpooled = padded_options(MIXED);
  unpooled.pooling = TOTE_POOL_NONE;
  FAILS(tote_embedding_create(context(), &unpooled, &made), TOTE_INVALID_ARGUMENT,
        "features[0].pooling is 0");
}
