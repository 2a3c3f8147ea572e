/* These tests check the layout of tables, the library's own memory, and seeded weights. */
#include <math.h>
#include <string.h>

#include "fixture.h"

static const model_shape MIXED = {
    {{5, 3, TOTE_FP16}, {700, 33, TOTE_FP32}, {0, 4, TOTE_FP32}, {900, 40, TOTE_BF16}},
    .row_alignment = 32,
    .optimizer = TOTE_PARTIAL_ROWWISE_ADAM};

static void check_layout(const model_shape *shape) {
  const model *m = new_plan(shape);
  int64_t row_unit = shape->row_alignment ? shape->row_alignment : 1;
  int64_t table_unit = shape->table_alignment ? shape->table_alignment : 128;
  int64_t weight_end = 0, state_end[2] = {0, 0}, rows = 0, elements = 0;
  for (int64_t t = 0; t < m->info.table_count; t++) {
    const tote_table_info *at = &m->layout[t];
    const table_shape *asked = &shape->tables[t];
    int64_t size = tote_type_size(asked->type);
    CHECK(at->rows == asked->rows && at->width == asked->width && at->type == asked->type);
    CHECK(at->row_stride == (at->width * size + row_unit - 1) / row_unit * row_unit);
    CHECK(at->weight_offset % table_unit == 0 && at->weight_offset % row_unit == 0);
    CHECK(at->weight_offset % size == 0 && at->weight_offset >= weight_end);
    weight_end = at->weight_offset + at->rows * at->row_stride;
    for (int s = 0; s < 2; s++) {
      CHECK_EQUAL(at->state_width[s], reference_state_width(shape->optimizer, s, at->width));
      CHECK(at->state_offset[s] * 4 % table_unit == 0 && at->state_offset[s] >= state_end[s]);
      state_end[s] = at->state_offset[s] + at->rows * at->state_width[s];
    }
    CHECK(at->first_row == rows && at->dense_offset == elements);
    rows += at->rows;
    elements += at->rows * at->width;
  }
  CHECK(m->info.total_rows == rows && m->info.dense_count == elements);
  CHECK(m->info.weight_bytes >= weight_end);
  CHECK(m->info.state_count[0] >= state_end[0] && m->info.state_count[1] >= state_end[1]);
}

CASE(tables, the_layout_keeps_every_alignment) {
  const int32_t alignments[] = {0, 1, 2, 16, 64, 4096};
  model_shape shape = MIXED;
  for (int r = 0; r < COUNT(alignments); r++) {
    for (int t = 0; t < COUNT(alignments); t++) {
      note("rows on %d bytes, tables on %d", alignments[r], alignments[t]);
      shape.row_alignment = alignments[r];
      shape.table_alignment = alignments[t];
      shape.optimizer = OPTIMIZERS[(r + t) % COUNT(OPTIMIZERS)];
      check_layout(&shape);
    }
  }
}

CASE(tables, an_alignment_of_one_leaves_no_gaps) {
  model *m = new_model(&(model_shape){{{3, 3, TOTE_FP16}, {5, 7, TOTE_FP16}, {1, 1, TOTE_FP16}},
                                      .features = {1, 0, 1, 2},
                                      .feature_count = 4,
                                      .pooling = TOTE_POOL_MEAN,
                                      .bad_ids = TOTE_BAD_IDS_SKIP,
                                      .optimizer = TOTE_PARTIAL_ROWWISE_LAMB,
                                      .row_alignment = 1,
                                      .table_alignment = 1});
  const tote_embedding_info *info = &m->info;
  CHECK(info->table_count == 3 && info->feature_count == 4);
  CHECK(info->total_width == 18 && info->max_width == 7);
  CHECK(info->pooling == TOTE_POOL_MEAN && info->bad_ids == TOTE_BAD_IDS_SKIP);
  CHECK(info->optimizer == TOTE_PARTIAL_ROWWISE_LAMB);
  CHECK(info->weight_bytes == 90 && info->state_count[0] == 45 && info->state_count[1] == 9);
  m->tables.weights = (tote_buffer){m->tables.weights.data, 45, TOTE_FP16}; /* any type will do */
  tote_batch batch = random_batch(m, (batch_shape){.samples = 6, .max_length = 3});
  tote_step step = busy_step(m);
  check_every_call(m, &batch, TOTE_FP32, &step);
}

static void free_tables(tote_context *owner, void *object) { tote_tables_free(owner, object); }

static tote_tables *allocate_tables(const tote_embedding *embedding) {
  tote_tables *tables = host_array(1, sizeof *tables);
  tables->struct_size = sizeof *tables;
  OK(tote_tables_alloc(context(), embedding, tables));
  defer(free_tables, tables);
  return tables;
}

static void check_zeros(tote_buffer device) {
  CHECK(same_bits(download(device), tote_view_of(host_buffer(device.type, device.count))));
}

CASE(tables, allocated_tables_start_at_zero_and_train) {
  model *m = new_model(&MIXED);
  m->tables = *allocate_tables(m->embedding);
  for (int i = 0; i < TABLE_BUFFERS; i++) check_zeros(*table_buffer(&m->tables, i));
  store_model(m);
  tote_batch batch = random_batch(m, (batch_shape){.samples = 9, .max_length = 5});
  tote_step step = plain_step(m);
  check_every_call(m, &batch, TOTE_FP32, &step);
}

CASE(tables, memory_is_zeroed_copied_and_accounted_for) {
  const int64_t counts[] = {0, 1, 1000, 1000, 3000001};
  for (int i = 0; i < COUNT(counts); i++) {
    int64_t held = context_info().held_bytes, bytes = 2 * counts[i];
    tote_buffer a, b = device_buffer(TOTE_FP16, counts[i]);
    tote_view values = download(b);
    int64_t before = context_info().held_bytes;
    CHECK(before >= held + bytes);
    OK(tote_alloc(context(), TOTE_FP16, counts[i], &a));
    CHECK(a.count == counts[i] && a.type == TOTE_FP16 && (uintptr_t)a.data % 64 == 0);
    CHECK(context_info().held_bytes >= before + bytes);
    check_zeros(a);
    OK(tote_copy(context(), a.data, b.data, bytes));
    CHECK(same_bits(download(a), values));
    OK(tote_zero(context(), &b));
    check_zeros(b);
    tote_free(context(), &a);
    CHECK(!a.data && !a.count);
    CHECK(context_info().held_bytes == before && context_info().peak_bytes >= before + bytes);
  }
}

/* Reads a table's weights into the reference and the image, and returns them. */
static tote_view take_weights(model *m, int64_t t) {
  const char *weights = download(m->tables.weights).data;
  table_array a = table_array_of(m, t, 0);
  for (int64_t r = 0; r < m->layout[t].rows; r++) {
    int64_t at = a.offset + r * a.stride;
    memcpy((char *)m->image.weights.data + at, weights + at,
           (size_t)(a.width * tote_type_size(a.type)));
    for (int64_t d = 0; d < a.width; d++)
      a.values[r * a.width + d] = reference_load(a.type, weights + at, d);
  }
  return array_of(TOTE_FP32, a.values, m->layout[t].rows * a.width);
}

static tote_view randomized(const model_shape *shape, int64_t table, uint64_t seed) {
  model *m = new_model(shape);
  OK(tote_tables_randomize(context(), m->embedding, &m->tables, table, seed, -1, 3));
  tote_view weights = take_weights(m, table);
  check_unchanged(m); /* the other tables, the padding and the state */
  return weights;
}

/* Of two arrays that are uniform between -1 and 3, so with a mean of 1 and a variance of 4/3. */
static double correlation(tote_view a, tote_view b, int64_t shift) {
  double sum = 0;
  int64_t count = (a.count < b.count ? a.count : b.count) - shift;
  for (int64_t i = 0; i < count; i++) sum += (element(a, i) - 1) * (element(b, i + shift) - 1);
  return sum / (double)count * 0.75;
}

CASE(tables, random_weights_are_uniform_and_independent) {
  for (int64_t table = 1; table <= 3; table += 2) {
    note("table %d", (int)table);
    tote_view weights = randomized(&MIXED, table, 7);
    double bins[8] = {0}, each = (double)weights.count / 8;
    for (int64_t i = 0; i < weights.count; i++) {
      double weight = element(weights, i);
      CHECK(weight >= -1 && weight <= 3);
      bins[(int)fmin(7, (weight + 1) * 2)]++;
    }
    for (int b = 0; b < 8; b++) CHECK_NEAR(bins[b], each, 6 * sqrt(each));
    CHECK_NEAR(correlation(weights, weights, 0), 1, 0.04);
    CHECK_NEAR(correlation(weights, weights, 1), 0, 0.04);
    CHECK_NEAR(correlation(weights, weights, MIXED.tables[table].width), 0, 0.04);
    CHECK_NEAR(correlation(weights, randomized(&MIXED, table, 8), 0), 0, 0.04);
    CHECK_NEAR(correlation(weights, randomized(&MIXED, table, 7 + (UINT64_C(1) << 32)), 0), 0,
               0.04);
  }
}

CASE(tables, a_random_weight_depends_only_on_its_seed_and_place) {
  tote_view first = randomized(&MIXED, 1, 7);
  model_shape other = {.tables = {{9, 50, TOTE_FP32}, {9, 50, TOTE_FP32}}};
  tote_view reshaped = randomized(&other, 1, 7);
  for (int r = 0; r < 9; r++)
    for (int d = 0; d < 33; d++)
      CHECK_EQUAL(element(reshaped, r * 50 + d), element(first, r * 33 + d));
  CHECK(!same_bits(randomized(&other, 0, 7), reshaped));

  model *m = new_model(&MIXED);
  OK(tote_tables_randomize(context(), m->embedding, &m->tables, TOTE_ALL_TABLES, 7, -1, 3));
  for (int t = 0; t < 4; t++) CHECK(same_bits(take_weights(m, t), randomized(&MIXED, t, 7)));
  check_unchanged(m);
}

static tote_view all_random_weights(float low, float high) {
  const model *m = new_plan(&MIXED);
  const tote_tables *tables = allocate_tables(m->embedding);
  OK(tote_tables_randomize(context(), m->embedding, tables, TOTE_ALL_TABLES, 11, low, high));
  return download(tables->weights);
}

CASE(tables, random_weights_have_the_bits_of_the_portable_cpu_path) {
  tote_context *cpu = new_context(
      (tote_context_options){.backend = TOTE_BACKEND_CPU, .isa = TOTE_ISA_PORTABLE, .threads = 1});
  const float ranges[][2] = {{-0.0137F, 0.291F}, {0.3F, 0.3F}, {-6e4F, 6e4F}};
  for (int i = 0; i < COUNT(ranges); i++) {
    tote_view here = all_random_weights(ranges[i][0], ranges[i][1]);
    use_context(cpu);
    CHECK(same_bits(all_random_weights(ranges[i][0], ranges[i][1]), here));
    use_context(NULL);
  }
}
