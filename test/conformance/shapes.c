/* These tests make every call on shapes of every kind: random, empty, wide, skewed and badly
 * aligned. */
#define _DEFAULT_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "fixture.h"

static void check_shape(const model_shape *shape, batch_shape bags, tote_type type) {
  model *m = new_model(shape);
  tote_batch batch = random_batch(m, bags);
  tote_step step = one_in(2) ? plain_step(m) : busy_step(m);
  check_every_call(m, &batch, type, &step);
  release_all();
}

static int64_t random_width(void) {
  const int64_t fixed[] = {TOTE_EACH_FIXED_WIDTH(LIST_ITEM)};
  return one_in(3) ? PICK(fixed) : 1 + random_below(one_in(4) ? 300 : 24);
}

static void check_random_shape(int seed) {
  reseed((uint64_t)seed);
  model_shape shape = {0};
  shape.pooling = PICK(POOLINGS);
  shape.bad_ids = (tote_bad_ids)random_below(3);
  shape.optimizer = PICK(OPTIMIZERS);
  shape.row_alignment = one_in(2) ? 0 : 1 << random_below(8);
  shape.table_alignment = one_in(2) ? 0 : 1 << random_below(13);
  int64_t tables = 1 + random_below(4), width = random_width();
  for (int64_t t = 0; t < tables; t++) {
    shape.tables[t].width = shape.pooling == TOTE_POOL_NONE ? width : random_width();
    shape.tables[t].rows = random_below(one_in(4) && shape.tables[t].width < 25 ? 3000 : 20);
    shape.tables[t].type = PICK(ROW_TYPES);
  }
  shape.feature_count = random_below(7);
  for (int64_t f = 0; f < shape.feature_count; f++)
    shape.features[f] = (int32_t)random_below(tables);

  batch_shape bags = {0};
  bags.samples = random_below(one_in(5) ? 70 : 8);
  bags.max_length = random_below(bags.samples < 8 && one_in(3) ? 80 : 5);
  bags.ranks = one_in(3) ? 1 + random_below(4) : 0;
  bags.first_offset = one_in(4) ? random_below(40) : 0;
  bags.int32_ids = one_in(2);
  bags.int32_offsets = one_in(2);
  bags.weights = one_in(2);
  bags.divisors = one_in(3);
  bags.missing_ids = one_in(2);
  bags.bad_ids = shape.bad_ids != TOTE_BAD_IDS_FAIL;
  check_shape(&shape, bags, PICK(FLOAT_TYPES));
}

CASE(shapes, random_ones) {
  for (int seed = 0; seed < sized(250, 40); seed++) check_random_shape(seed);
}

CASE(shapes, random_ones_in_barely_aligned_memory) {
  for (int seed = 1000; seed < sized(1060, 1020); seed++) {
    place_arrays(PLACE_SKEWED);
    check_random_shape(seed);
  }
}

/* An allocator whose blocks end at a page that cannot be touched. */
static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

static void *allocate_fenced(void *user, int64_t bytes) {
  (void)user;
  size_t page = (size_t)getpagesize(), span = round_up((size_t)bytes, page);
  char *start = mmap(NULL, span + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start + span, page, PROT_NONE)) return NULL;
  return start + span - round_up((size_t)bytes, 64);
}

static void release_fenced(void *user, void *data, int64_t bytes) {
  (void)user;
  size_t page = (size_t)getpagesize(), span = round_up((size_t)bytes, page);
  munmap((char *)data + round_up((size_t)bytes, 64) - span, span + page);
}

/* On a GPU it takes a sanitizer to notice. */
CASE(shapes, nothing_is_read_past_the_end_of_an_array) {
  for (int seed = 2000; seed < sized(2100, 2020); seed++) {
    if (on_cpu())
      use_context(new_context(
          (tote_context_options){.allocate = allocate_fenced, .release = release_fenced}));
    place_arrays(PLACE_AT_END);
    check_random_shape(seed);
  }
}

CASE(shapes, every_mix_of_id_offset_and_gradient_types) {
  for (int mix = 0; mix < 4 * 3 * 3; mix++) {
    note("mix %d", mix);
    check_shape(&(model_shape){{{9, 16, TOTE_FP32}, {40, 16, TOTE_FP16}, {5, 16, TOTE_BF16}},
                               .pooling = POOLINGS[mix / 12],
                               .optimizer = PICK(OPTIMIZERS)},
                (batch_shape){.samples = 5,
                              .max_length = 4,
                              .first_offset = mix % 5,
                              .int32_ids = mix & 1,
                              .int32_offsets = mix & 2,
                              .weights = one_in(2),
                              .missing_ids = true},
                FLOAT_TYPES[mix / 4 % 3]);
  }
}

CASE(shapes, very_different_widths_in_one_embedding) {
  const int64_t widths[] = {1, 3, 7, 130, 1028, 4100};
  for (int o = 0; o < COUNT(OPTIMIZERS); o++) {
    note("%s", tote_optimizer_name(OPTIMIZERS[o]));
    model_shape shape = {.pooling = POOLINGS[o % 2], .optimizer = OPTIMIZERS[o]};
    for (int t = 0; t < COUNT(widths); t++)
      shape.tables[t] = (table_shape){3, widths[t], ROW_TYPES[(o + t) % COUNT(ROW_TYPES)]};
    check_shape(&shape,
                (batch_shape){.samples = 2, .min_length = 1, .max_length = 3, .weights = true},
                PICK(FLOAT_TYPES));
  }
}

CASE(shapes, the_widest_row) {
  if (is_small()) skip("too slow at small sizes");
  check_shape(&(model_shape){{{1, TOTE_MAX_WIDTH, TOTE_FP32}}, .optimizer = TOTE_ROWWISE_ADAGRAD},
              (batch_shape){.samples = 1, .min_length = 1, .max_length = 1}, TOTE_FP32);
}

CASE(shapes, bags_of_every_length) {
  for (int64_t length = 0; length < 1100; length += 1 + length / sized(64, 8)) {
    note("length %d", (int)length);
    check_shape(&(model_shape){{{50, 12, TOTE_FP32}}, .pooling = POOLINGS[length % 3]},
                (batch_shape){
                    .samples = 2, .min_length = length, .max_length = length, .weights = one_in(2)},
                TOTE_FP32);
  }
}

CASE(shapes, batch_sizes_over_several_ranks) {
  const int64_t ranks[] = {1, 2, 3, 8, 200};
  for (int i = 0; i < 2 * COUNT(ranks); i++) {
    note("%d ranks", (int)ranks[i / 2]);
    check_shape(&(model_shape){{{9, 4, TOTE_FP32}, {30, 33, TOTE_FP16}},
                               .features = {1, 0, 1},
                               .feature_count = 3,
                               .pooling = POOLINGS[i % 2],
                               .optimizer = PICK(OPTIMIZERS)},
                (batch_shape){.samples = 3,
                              .max_length = 3,
                              .ranks = ranks[i / 2],
                              .weights = true,
                              .divisors = one_in(2)},
                PICK(FLOAT_TYPES));
  }
}

/* Each of these is a step, so the count rises while the tables keep their bits. */
CASE(shapes, empty_batches_bags_tables_and_embeddings) {
  model_shape shapes[] = {{.tables = {{5, 8, TOTE_FP32}, {0, 8, TOTE_FP16}}},
                          {.tables = {{0, 8, TOTE_FP32}}},
                          {{{0, 8, TOTE_FP32}, {5, 8, TOTE_FP32}}, {1}, .feature_count = 1},
                          {{{5, 8, TOTE_FP32}, {0, 8, TOTE_FP32}}, {1}, .feature_count = 1},
                          {.feature_count = 0}};
  const batch_shape batches[] = {{.samples = 0},
                                 {.samples = 3},
                                 {.samples = 0, .ranks = 2},
                                 {.samples = 3, .first_offset = 4, .weights = true},
                                 {.samples = 3, .max_length = 2}};
  for (int s = 0; s < COUNT(shapes); s++) {
    for (int b = 0; b < COUNT(batches); b++) {
      for (int p = 0; p < COUNT(POOLINGS); p++) {
        note("model %d, batch %d, pooling %d", s, b, p);
        shapes[s].pooling = POOLINGS[p];
        shapes[s].optimizer = PICK(OPTIMIZERS);
        check_shape(&shapes[s], batches[b], PICK(FLOAT_TYPES));
      }
    }
  }
}

CASE(shapes, features_with_no_ids_among_others) {
  for (int p = 0; p < COUNT(POOLINGS); p++) {
    model *m = new_model(&(model_shape){{{4, 5, TOTE_FP32}, {4, 5, TOTE_FP32}},
                                        .features = {1, 0, 1, 0, 1},
                                        .feature_count = 5,
                                        .pooling = POOLINGS[p],
                                        .optimizer = TOTE_LAMB});
    tote_step step = busy_step(m);
    tote_batch batch = batch_of(ARRAY(TOTE_INT32, 3, 0, 3), ARRAY(TOTE_INT32, 0, 0, 2, 2, 3, 3));
    check_every_call(m, &batch, TOTE_FP32, &step);
  }
}

CASE(shapes, one_big_table_and_many_small_ones) {
  model_shape shape = {.optimizer = TOTE_ROWWISE_ADAGRAD, .feature_count = MAX_SHAPES};
  for (int t = 0; t < 200; t++) shape.tables[t] = (table_shape){1 + t % 9, 4, PICK(ROW_TYPES)};
  shape.tables[77].rows = sized(300000, 70000);
  for (int f = 0; f < MAX_SHAPES; f++) shape.features[f] = f < 200 ? 199 - f : 77;
  check_shape(&shape, (batch_shape){.samples = sized(150, 4), .max_length = 8}, TOTE_FP32);
}

/* The sort reads as many bits as a table needs. */
CASE(shapes, row_counts_at_and_over_each_power_of_two) {
  for (int bits = 1; bits <= sized(18, 13); bits++) {
    note("%d bits", bits);
    int64_t rows = INT64_C(1) << bits, count = bits % 2 ? 40 : sized(6000, 600);
    model *m =
        new_model(&(model_shape){.tables = {{rows, 1, TOTE_FP32}, {rows + 1, 1, TOTE_FP32}}});
    tote_batch batch = random_batch(
        m,
        (batch_shape){.samples = count / 2, .min_length = 1, .max_length = 1, .missing_ids = true});
    batch.ids = with_element(with_element(batch.ids, 0, (double)rows - 1), count - 1, (double)rows);
    tote_step step = plain_step(m);
    check_split_step(m, &batch, random_gradient(m, &batch, TOTE_FP32), &step);
    check_backward(m, &batch, random_gradient(m, &batch, TOTE_FP32), &step);
    release_all();
  }
}
