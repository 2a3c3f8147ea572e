/* These tests check lookups in quantized tables. */
#include <pthread.h>

#include "fixture.h"

/* A table of each type. Without pooling they share one width. */
static model_shape every_type(tote_pooling pooling) {
  model_shape shape = {.pooling = pooling};
  int64_t width = 1 + random_below(70);
  for (int t = 0; t < COUNT(TABLE_TYPES); t++) {
    if (pooling != TOTE_POOL_NONE) width = 1 + random_below(70);
    shape.tables[t] = (table_shape){1 + random_below(20), width, TABLE_TYPES[t]};
  }
  return shape;
}

CASE(serving, every_kernel_matches_the_reference) {
  const int64_t few[] = {1, 2, 3, 4, 8, 15, 16, 33, 64, 128, 131, 516, 0};
  int step = 0;
  for (int64_t width = 1; width; width = is_small() ? few[step] : next_edge_width(width)) {
    step++;
    for (int t = 0; t < COUNT(QUANTIZED_TYPES); t++) {
      for (int p = 0; p < COUNT(POOLINGS); p++) {
        if (is_small() && (step + p + t) % 3) continue;
        note("width %d, %s, pooling %d", (int)width, tote_type_name(QUANTIZED_TYPES[t]), p);
        place_arrays(one_in(3) ? PLACE_SKEWED : PLACE_AT_END);
        model *m = new_model(&(model_shape){
            {{4, width, QUANTIZED_TYPES[t]}}, .pooling = POOLINGS[p], .table_alignment = 1});
        for (int weights = 0; weights < 2; weights++) {
          tote_batch batch = random_batch(
              m, (batch_shape){
                     .samples = 3, .max_length = 5, .weights = weights, .missing_ids = true});
          check_forward(m, &batch, weights == step % 2 ? TOTE_FP32 : FLOAT_TYPES[1 + one_in(2)]);
        }
        release_all();
      }
    }
  }
}

CASE(serving, rows_of_several_tiles_match_the_reference) {
  const int64_t widths[] = {1028, 4101};
  for (int i = 0; i < sized(2, 1) * COUNT(POOLINGS); i++) {
    note("width %d, pooling %d", (int)widths[i / 3], i % 3);
    model_shape shape = {.pooling = POOLINGS[i % 3]};
    for (int t = 0; t < COUNT(QUANTIZED_TYPES); t++)
      shape.tables[t] = (table_shape){3, widths[i / 3], QUANTIZED_TYPES[t]};
    model *m = new_model(&shape);
    tote_batch batch =
        random_batch(m, (batch_shape){.samples = 2, .min_length = 1, .max_length = 3});
    check_byte_forward(m, &batch);
  }
}

CASE(serving, every_type_mixes_in_one_call) {
  const int32_t alignments[] = {1, 2, 4, 16, 128};
  for (int seed = 0; seed < sized(90, 9); seed++) {
    reseed(seed);
    place_arrays(random_below(3));
    model_shape shape = every_type(POOLINGS[seed % 3]);
    shape.row_alignment = alignments[seed % COUNT(alignments)];
    shape.table_alignment = PICK(alignments);
    shape.bad_ids = (tote_bad_ids)random_below(3);
    shape.feature_count = COUNT(TABLE_TYPES) + 3;
    for (int f = 0; f < shape.feature_count; f++)
      shape.features[f] = (int32_t)((3 * f + seed) % COUNT(TABLE_TYPES));
    model *m = new_model(&shape);
    tote_batch batch = random_batch(m, (batch_shape){.samples = 1 + random_below(sized(9, 3)),
                                                     .max_length = one_in(5) ? 40 : 4,
                                                     .ranks = seed / 3 % 3,
                                                     .first_offset = random_below(3),
                                                     .int32_ids = one_in(2),
                                                     .int32_offsets = one_in(2),
                                                     .weights = one_in(2),
                                                     .divisors = one_in(2),
                                                     .missing_ids = true,
                                                     .bad_ids = shape.bad_ids});
    check_byte_forward(m, &batch);
    check_forward(m, &batch, FLOAT_TYPES[1 + seed % 2]);
    check_unchanged(m);
    release_all();
  }
}

CASE(serving, large_and_empty_batches_match_the_reference) {
  if (on_cpu()) use_context(new_context((tote_context_options){.threads = 3}));
  for (int p = 0; p < COUNT(POOLINGS); p++) {
    model_shape shape = every_type(POOLINGS[p]);
    model *m = new_model(&shape);
    const batch_shape shapes[] = {{.samples = sized(300, 12), .max_length = 6, .ranks = p % 2 * 3},
                                  {.samples = 1, .max_length = sized(2000, 150), .weights = true},
                                  {.samples = 2},
                                  {.samples = 0}};
    for (int i = 0; i < COUNT(shapes); i++) {
      note("pooling %d, shapes[%d]", p, i);
      tote_batch batch = random_batch(m, shapes[i]);
      check_byte_forward(m, &batch);
    }
  }
}

CASE(serving, rows_are_laid_out_as_fbgemm_has_them) {
  model_shape shape = {.row_alignment = 4, .table_alignment = 4};
  const int64_t row_bytes[] = {6, 10, 7, 6};
  for (int t = 0; t < COUNT(QUANTIZED_TYPES); t++)
    shape.tables[t] = (table_shape){1, 6, QUANTIZED_TYPES[t]};
  model *m = new_plan(&shape);
  for (int t = 0; t < COUNT(row_bytes); t++) CHECK_EQUAL(m->layout[t].row_bytes, row_bytes[t]);
  CHECK_EQUAL(m->layout[0].exponent_bits, 4);
  CHECK_EQUAL(m->layout[0].exponent_bias, 7);

  /* The integer rows have a scale of 2 and a bias of -1. */
  m->tables.weights =
      upload_writable(ARRAY(TOTE_BYTE, 0x38, 0xB8, 0x7F, 0xFF, 1, 0, 99, 99,  /* FP8 */
                            0, 0x40, 0, 0xBC, 0, 1, 2, 127, 128, 255, 99, 99, /* INT8 */
                            0, 0x40, 0, 0xBC, 0x10, 0x72, 0xF8, 99,           /* INT4 */
                            0, 0x40, 0, 0xBC, 0xE4, 0xF6, 99, 99));           /* INT2 */
  tote_batch host = single_id_bags(constant_array(TOTE_INT32, 4, 0)), batch = upload_batch(&host);
  tote_buffer output = device_buffer(TOTE_FP32, 24);
  OK(tote_embedding_forward(context(), m->embedding, &m->tables, &batch, &output));
  CHECK(same_bits(download(output), ARRAY(TOTE_FP32, 1, -1, 480, -480, 0x1p-9, 0, -1, 1, 3, 253,
                                          255, 509, -1, 1, 3, 13, 15, 29, -1, 1, 3, 5, 3, 1)));
}

CASE(serving, every_fp8_code_is_read_under_its_own_tables_settings) {
  const int32_t biases[] = {-32, 0, 15, 100};
  model_shape shape = {.table_alignment = 1};
  int count = 6 * COUNT(biases);
  for (int t = 0; t < count; t++) {
    shape.tables[t] = (table_shape){1, 256, TOTE_FP8};
    shape.serving[t] = (serving_shape){.exponent_bits = 1 + t / 4, .exponent_bias = biases[t % 4]};
  }
  for (int p = 0; p < COUNT(POOLINGS); p += 2) {
    shape.pooling = POOLINGS[p];
    model *m = new_model(&shape);
    uint8_t *codes = m->image.weights.data;
    for (int i = 0; i < 256 * count; i++) codes[i] = (uint8_t)i;
    OK(tote_copy(context(), m->tables.weights.data, codes, 256 * count));
    for (int t = 0; t < count; t++) {
      CHECK_EQUAL(m->layout[t].exponent_bits, shape.serving[t].exponent_bits);
      CHECK_EQUAL(m->layout[t].exponent_bias, shape.serving[t].exponent_bias);
      reference_load_row(&m->layout[t], codes, m->reference.tables[t].weights);
    }
    tote_batch batch = single_id_bags(constant_array(TOTE_INT32, count, 0));
    check_forward(m, &batch, TOTE_FP32);
  }
}

CASE(serving, a_byte_output_is_decoded_by_parts) {
  model_shape shape = every_type(TOTE_POOL_SUM);
  model *m = new_model(&shape);
  int64_t parts[COUNT(TABLE_TYPES)], samples = 3;
  for (int t = 0; t < COUNT(parts); t++) parts[t] = shape.tables[t].width;
  tote_format format = {.width = m->info.total_width, .parts = parts, .part_count = COUNT(parts)};
  tote_batch host = random_batch(m, (batch_shape){.samples = samples, .max_length = 4});
  tote_batch batch = upload_batch(&host);
  tote_buffer output = device_buffer(TOTE_BYTE, samples * reference_encoded_bytes(&format));
  OK(tote_embedding_forward(context(), m->embedding, &m->tables, &batch, &output));
  tote_view sums = check_forward(m, &host, TOTE_FP32);
  tote_view decoded = check_dequantize(format, download(output), TOTE_FP32);
  for (int64_t i = 0; i < sums.count; i++) /* half a step of a range of at most 8 */
    CHECK_NEAR(element(decoded, i), element(sums, i), 4.1 / 255);
}

typedef struct server {
  const model *m;
  tote_context *context;
  tote_batch batch;
  tote_buffer output;
  tote_status status;
} server;

static void *serve(void *argument) {
  server *s = argument;
  for (int i = 0; i < 20 && s->status == TOTE_OK; i++)
    s->status =
        tote_embedding_forward(s->context, s->m->embedding, &s->m->tables, &s->batch, &s->output);
  if (s->status == TOTE_OK) s->status = tote_synchronize(s->context);
  return NULL;
}

CASE(serving, many_threads_serve_from_one_embedding) {
  model_shape shape = every_type(TOTE_POOL_MEAN);
  shape.serving[4] = (serving_shape){.remap = TOTE_REMAP_ARRAY, .id_count = 100};
  shape.serving[5] = (serving_shape){.remap = TOTE_REMAP_HASH, .id_count = 100000};
  model *m = new_model(&shape);
  server servers[8];
  tote_view alone[COUNT(servers)];
  for (int i = 0; i < COUNT(servers); i++) {
    tote_batch batch = random_batch(m, (batch_shape){.samples = 20 + 10 * i, .max_length = 8});
    tote_view sums = check_forward(m, &batch, TOTE_FP32);
    tote_buffer output = i % 2 ? device_buffer(TOTE_FP32, sums.count)
                               : device_buffer(TOTE_BYTE, sums.count + 8 * batch.offsets.count - 8);
    servers[i] =
        (server){m, new_context((tote_context_options){0}), upload_batch(&batch), output, TOTE_OK};
    OK(tote_embedding_forward(context(), m->embedding, &m->tables, &servers[i].batch, &output));
    alone[i] = download(output);
    OK(tote_zero(context(), &output));
  }
  pthread_t threads[COUNT(servers)];
  int started = 0;
  while (started < COUNT(servers) &&
         !pthread_create(&threads[started], NULL, serve, &servers[started]))
    started++;
  for (int i = 0; i < started; i++) pthread_join(threads[i], NULL);
  CHECK_EQUAL(started, COUNT(servers));
  for (int i = 0; i < COUNT(servers); i++) {
    OK(servers[i].status);
    CHECK(same_bits(download(servers[i].output), alone[i]));
  }
}
