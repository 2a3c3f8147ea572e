/* These tests check keyed tables and the tracking of changes, one rule at a time. keyed_histories.c
 * checks the rules of admission and eviction together. */
#include <stdatomic.h>
#include <string.h>

#include "chain.h"

#define IDS(...) ids_of((int64_t[]){__VA_ARGS__}, COUNT(((int64_t[]){__VA_ARGS__})))

static tote_view ids_of(const int64_t *ids, int64_t count) {
  return (tote_view){ids, count, TOTE_INT64};
}

/* Returns `count` ids, from `first` on in steps of `stride`. */
static tote_view id_range(int64_t first, int64_t stride, int64_t count) {
  int64_t *ids = host_array(count, sizeof *ids);
  for (int64_t i = 0; i < count; i++) ids[i] = first + i * stride;
  return ids_of(ids, count);
}

static stored one_table(tote_table_options table) {
  return zeroed_tables((tote_embedding_options){TABLES(table)});
}

static tote_batch bags_of(tote_view ids) {
  const tote_batch batch = single_id_bags(ids);
  return upload_batch(&batch);
}

static tote_status try_admit(stored s, tote_view ids) {
  const tote_batch batch = bags_of(ids);
  return tote_embedding_admit(context(), s.embedding, s.tables, &batch, NULL);
}

static tote_view find(stored s, tote_view ids) {
  const tote_batch batch = bags_of(ids);
  const tote_buffer rows = device_buffer(ids.type, ids.count);
  OK(tote_embedding_find(context(), s.embedding, s.tables, &batch, &rows));
  return download(rows);
}

static void set_updates(stored s, int64_t updates) {
  OK(tote_copy(context(), s.tables->updates.data, &updates, sizeof updates));
}

/* Takes a step that lowers the weights of each id by 1. */
static void train(stored s, tote_view ids) {
  const tote_batch batch = bags_of(ids);
  const tote_view gradient = upload(constant_array(TOTE_FP32, ids.count * info_of(s).max_width, 1));
  const tote_step step = {.struct_size = sizeof step, .learning_rate = 1};
  OK(tote_embedding_backward(context(), s.embedding, s.tables, &batch, &gradient, &step));
}

CASE(keyed, any_id_but_minus_one_gets_a_row_until_the_table_is_exactly_full) {
  const stored s = one_table(KEYED(.rows = 5, .width = 2));
  const tote_view ids = IDS(INT64_MAX, -1, INT64_MIN, 0, -2, INT64_MAX, INT64_C(1) << 32);
  CHECK(same_bits(find(s, ids), IDS(-1, -1, -1, -1, -1, -1, -1)));
  OK(try_admit(s, ids));
  CHECK(same_bits(find(s, ids), IDS(0, -1, 1, 2, 3, 0, 4)));
  FAILS(try_admit(s, IDS(0, 7, 7)), TOTE_TOO_SMALL, "table 0 is full", "1 new ids", "5 rows",
        "eviction policy");
  CHECK(keys_of(s, 0).size == 5 && keys_of(s, 0).capacity == 5);
  CHECK(same_bits(look_up(s, IDS(7)), ARRAY(TOTE_FP32, 0, 0)));
}

CASE(keyed, a_new_row_depends_only_on_the_seed_the_table_and_the_id) {
  enum { WIDTH = 100, COUNT_OF_IDS = 40 };
  const tote_view ids = id_range(-999, 1 << 20, COUNT_OF_IDS);
  const stored a = one_table(KEYED(.rows = COUNT_OF_IDS, .width = WIDTH, .seed = 3));
  const stored b = one_table(KEYED(.rows = 99, .width = WIDTH, .seed = 3));
  const stored c = one_table(KEYED(.rows = 99, .width = WIDTH, .seed = 4));
  OK(try_admit(b, IDS(1, 2, 3)));
  const stored all[] = {a, b, c};
  for (int i = 0; i < COUNT(all); i++) OK(try_admit(all[i], ids));
  const tote_view weights = look_up(a, ids);
  CHECK(same_bits(weights, look_up(b, ids)) && !same_bits(weights, look_up(c, ids)));
  double sum = 0, squares = 0;
  for (int64_t i = 0; i < weights.count; i++) {
    const double x = element(weights, i);
    CHECK(x >= -0.1000001 && x <= 0.1000001);
    sum += x, squares += x * x;
  }
  CHECK_NEAR(sum / (double)weights.count, 0, 0.004);
  CHECK_NEAR(squares / (double)weights.count, 0.01 / 3, 0.0003);

  const stored two = zeroed_tables(
      (tote_embedding_options){TABLES(KEYED(.rows = 1, .width = 4), KEYED(.rows = 1, .width = 4))});
  OK(try_admit(two, IDS(5, 5)));
  CHECK(!same_bits(rows_of(two, 0, TOTE_FP32), rows_of(two, 1, TOTE_FP32)));
}

CASE(keyed, the_gradient_of_an_evicted_id_does_not_reach_its_successor) {
  const stored s = one_table(
      KEYED(.rows = 1, .width = 1, .eviction = TOTE_EVICT_LRU, .initializer = TOTE_INIT_UNIFORM));
  OK(try_admit(s, IDS(10)));
  train(s, IDS(10));
  FAILS(try_admit(s, IDS(20)), TOTE_TOO_SMALL, "held");
  train(s, IDS(10));
  CHECK(same_bits(look_up(s, IDS(10)), ARRAY(TOTE_FP32, -2)));
  OK(try_admit(s, IDS(20)));
  train(s, IDS(10));
  CHECK(same_bits(look_up(s, IDS(10, 20)), ARRAY(TOTE_FP32, 0, 0)));
}

CASE(keyed, time_goes_on_when_the_count_of_updates_is_set_back) {
  const stored s = one_table(KEYED(.rows = 2, .width = 1, .eviction = TOTE_EVICT_LRU));
  set_updates(s, 1000);
  OK(try_admit(s, IDS(10, 20)));
  set_updates(s, 0);
  OK(try_admit(s, IDS(20)));
  set_updates(s, 1);
  OK(try_admit(s, IDS(30)));
  CHECK(same_bits(find(s, IDS(10, 20, 30)), IDS(-1, 1, 0)));
}

/* The index follows the saved part and one more word, in buckets of 64 bytes. The fourth 32-bit
 * word of each counts the ids that found it full. */
CASE(keyed, regular_ids_crowd_the_index_no_more_than_random_ones) {
  const int64_t rows = sized(30000, 600),
                strides[] = {1, 1 << 12, INT64_C(1) << 32, INT64_C(1) << 48};
  for (int i = 0; i < COUNT(strides); i++) {
    const stored s = one_table(KEYED(.rows = rows, .width = 1));
    const tote_view ids = id_range(0, strides[i], rows);
    OK(try_admit(s, ids));
    CHECK(same_bits(find(s, ids), id_range(0, 1, rows)));
    const uint32_t *index = (const uint32_t *)download(s.tables->remap).data +
                            (table_of(s, 0).key_bytes + 8 + 63) / 64 * 16;
    int64_t passers = 0;
    for (int64_t bucket = 0; bucket <= rows / 6; bucket++) passers += index[16 * bucket + 3];
    CHECK_THAT(passers <= 8 + rows / 200, "%d ids overflowed", (int)passers);
  }
}

CASE(keyed, a_row_costs_at_most_40_more_bytes) {
  enum { ROWS = 100000 };
  const tote_embedding_info info = info_of(
      one_table(KEYED(.rows = ROWS, .width = 1, .eviction = TOTE_EVICT_LFU, .admit_after = 2)));
  CHECK(info.remap_bytes + info.change_bytes <= 40 * ROWS);
}

CASE(keyed, quantized_and_pruned_tables_serve_beside_it) {
  const stored s = zeroed_tables((tote_embedding_options){
      TABLES(KEYED(.rows = 3, .width = 2, .type = TOTE_INT8),
             TABLE(.rows = 3, .width = 2, .remap = TOTE_REMAP_ARRAY, .id_count = 10))});
  const tote_view values = upload(ARRAY(TOTE_FP32, 0, 255, 1, 256, 2, 257));
  const int64_t ids[2][3] = {{INT64_MIN, -1, 4}, {9, 4, -1}};
  for (int t = 0; t < 2; t++) {
    OK(tote_tables_write(context(), s.embedding, s.tables, t, 0, NULL, &values));
    OK(tote_tables_set_ids(context(), s.embedding, s.tables, t, ids[t], 3));
  }
  CHECK(same_bits(look_up(s, IDS(4, 9)), ARRAY(TOTE_FP32, 2, 257, 1, 256, 0, 0, 0, 255)));
  CHECK(same_bits(find(s, IDS(INT64_MIN, 4, 9, 4)), IDS(0, 2, 9, 4)));
  FAILS(try_admit(s, IDS(1, 1)), TOTE_INVALID_ARGUMENT, "quantized");
  FAILS(tote_tables_set_ids(context(), s.embedding, s.tables, 0, (int64_t[]){8, -1, 8}, 3),
        TOTE_INVALID_DATA, "id 8", "rows 0 and 2");
  CHECK(same_bits(find(s, IDS(4, 0)), IDS(2, 0)));
}

/* Returns the same tables with their weights and state in allocations of their own. */
static stored bound_apart(stored s) {
  const tote_table_info at = table_of(s, 0);
  const tote_buffer state = device_buffer(TOTE_FP32, at.rows * at.width);
  const tote_table_arrays arrays = {sizeof arrays, device_buffer(TOTE_FP32, at.rows * 8), 32,
                                    &state};
  tote_tables *tables = memcpy(host_array(1, sizeof *tables), s.tables, sizeof *tables);
  tote_embedding *bound = NULL;
  OK(tote_embedding_bind(context(), s.embedding, &arrays, 1, &bound, tables));
  defer(destroy_embedding, bound);
  return (stored){bound, tables};
}

CASE(keyed, trains_alike_when_bound_managed_or_in_a_file) {
  const tote_placement places[] = {TOTE_PLACE_DEVICE, TOTE_PLACE_DEVICE, TOTE_PLACE_MANAGED,
                                   TOTE_PLACE_FILE};
  tote_view expected = {0};
  for (int i = 0; i < COUNT(places) - !on_cpu(); i++) {
    note("way %d", i);
    stored s = zeroed_tables(
        (tote_embedding_options){TABLES(KEYED(.rows = 12, .width = 4, .eviction = TOTE_EVICT_LRU,
                                              .hold = 1, .placement = places[i])),
                                 .optimizer = TOTE_ADAGRAD});
    if (i == 1) s = bound_apart(s);
    tote_step step = {.struct_size = sizeof step};
    OK(tote_step_defaults(s.embedding, &step));
    const tote_view gradient = upload(constant_array(TOTE_FP32, 32, 1));
    for (int64_t first = 0; first < 20; first += 5) {
      const tote_batch batch = bags_of(id_range(first * 1000, 1000, 8));
      OK(tote_embedding_admit(context(), s.embedding, s.tables, &batch, NULL));
      OK(tote_embedding_prefetch(context(), s.embedding, s.tables, &batch));
      OK(tote_embedding_backward(context(), s.embedding, s.tables, &batch, &gradient, &step));
    }
    const tote_view actual = look_up(s, id_range(0, 1000, 25));
    if (i == 0) expected = actual;
    CHECK(same_bits(actual, expected) && keys_of(s, 0).evicted == 11);
  }
}

CASE(keyed, tables_of_8_bits_get_new_rows_too) {
  const stored s =
      one_table(KEYED(.rows = 2, .width = 9, .type = TOTE_TRAINED_INT8,
                      .initializer = TOTE_INIT_UNIFORM, .init_low = 5, .init_high = 6));
  OK(try_admit(s, IDS(-7)));
  train(s, IDS(-7));
  const tote_view row = look_up(s, IDS(-7));
  for (int64_t i = 0; i < row.count; i++) CHECK_NEAR(element(row, i), 4.5, 0.51);
}

CASE(keyed, a_saved_dictionary_goes_on_as_the_original_does) {
  const tote_table_options table =
      KEYED(.rows = 40, .width = 1, .eviction = TOTE_EVICT_LFU, .admit_after = 2, .hold = 1);
  const stored a = one_table(table), b = one_table(table);
  const int64_t bytes = table_of(a, 0).key_bytes;
  for (int64_t step = 0; step < 12; step++) {
    if (step == 6)
      OK(tote_keys_restore(context(), b.embedding, b.tables, 0, download(a.tables->remap).data,
                           bytes, 40));
    for (int i = 0; i < 1 + (step >= 6); i++) {
      set_updates(i ? b : a, step);
      OK(try_admit(i ? b : a, id_range(7 * step, 1, 20)));
    }
  }
  const tote_view saved = download(a.tables->remap), before = download(b.tables->remap);
  CHECK(keys_of(a, 0).evicted > 0 && !memcmp(saved.data, before.data, (size_t)bytes));

  const int64_t size = table_of(a, 0).remap_bytes;
  char *built = host_array(size, 1);
  OK(tote_keys_restore(context(), a.embedding, a.tables, 0, saved.data, bytes, 40));
  OK(tote_keys_build(a.embedding, 0, saved.data, bytes, 40, built, size));
  CHECK(!memcmp(built, download(a.tables->remap).data, (size_t)size));
  FAILS(tote_keys_build(a.embedding, 0, saved.data, bytes, 40, built, bytes), TOTE_INVALID_ARGUMENT,
        "built has");

#define RESTORE(...) tote_keys_restore(context(), b.embedding, b.tables, 0, __VA_ARGS__)
  FAILS(RESTORE(saved.data, bytes - 8, 40), TOTE_INVALID_DATA, "key_bytes");
  FAILS(RESTORE(saved.data, bytes, 41), TOTE_INVALID_DATA, "41 rows", "has 40");
  int64_t *words = (int64_t *)saved.data, *records = words + 16;
  records[0] = records[2] = 99;
  FAILS(RESTORE(saved.data, bytes, 40), TOTE_INVALID_DATA, "only one row");
  words[0] = 0;
  FAILS(RESTORE(saved.data, bytes, 40), TOTE_INVALID_DATA, "damaged", "clock");
  CHECK(same_bits(before, download(b.tables->remap)));
}

/* The sanitizers and the harness's guards find a stray access here, and a hang ends the suite. */
CASE(keyed, a_damaged_dictionary_never_gives_one_row_to_two_ids) {
  enum { ROWS = 50, ASKED = 120 };
  for (int64_t seed = 0; seed < sized(150, 6); seed++) {
    reseed((uint64_t)seed);
    stored s = one_table(KEYED(.rows = ROWS, .width = 3, .eviction = (tote_eviction)(seed % 3),
                               .when_full = TOTE_FULL_SKIP, .admit_after = 1 + one_in(3)));
    tote_tables tables = *s.tables;
    OK(try_admit(s, id_range(0, 1, 40)));
    const tote_view copy = download(tables.remap);
    uint32_t *words = (uint32_t *)copy.data;
    const int64_t count = copy.count / 4, first = one_in(3) ? 0 : random_below(count);
    const int64_t odds = one_in(2) ? 1 : 8, limit = one_in(2) ? ROWS : INT64_C(1) << 32;
    const uint32_t fills[] = {0, 1, 0x01010101, UINT32_MAX}, fill = PICK(fills);
    for (int64_t i = first; i < count; i++)
      if (one_in(odds)) words[i] = seed % 2 ? fill : (uint32_t)random_below(limit);
    tables.remap = upload_writable((tote_view){words, count / 2, TOTE_INT64});
    s.tables = &tables;
    for (int64_t round = 0; round < 3; round++) {
      const tote_view ids = id_range(20 * round, 1, 40), erased = upload(id_range(round, 3, 20));
      OK(try_admit(s, ids));
      train(s, ids);
      OK(tote_tables_erase(context(), s.embedding, s.tables, 0, &erased));
      if (one_in(3)) OK(tote_tables_expire(context(), s.embedding, s.tables, 0, 0));
      int64_t owners[ROWS];
      OK(tote_tables_get_ids(context(), s.embedding, s.tables, 0, owners, ROWS));
      const int64_t *rows = find(s, id_range(0, 1, ASKED)).data;
      for (int64_t id = 0; id < ASKED; id++)
        CHECK(rows[id] == -1 || (rows[id] >= 0 && rows[id] < ROWS && owners[rows[id]] == id));
      CHECK(keys_of(s, 0).size <= ROWS);
    }
    release_all();
  }
}

CASE(keyed, bad_options_are_named) {
  const struct {
    tote_table_options table;
    const char *message;
  } bad[] = {
      {TABLE(.eviction = TOTE_EVICT_LRU), "set its remap to TOTE_REMAP_KEYED"},
      {KEYED(.rows = TOTE_MAX_KEYED_ROWS + 1), "tables[0].rows is 2000000001"},
      {KEYED(.id_count = 5), "id_count is 5"},
      {KEYED(.placement = TOTE_PLACE_CACHED), "TOTE_PLACE_MANAGED"},
      {KEYED(.eviction = 3), "eviction is 3"},
      {KEYED(.when_full = 2), "when_full is 2"},
      {KEYED(.admit_after = 256), "admit_after is 256"},
      {KEYED(.hold = -1), "hold is -1"},
      {KEYED(.half_life = 9), "half_life is 9"},
      {KEYED(.init_high = 1), "TOTE_INIT_UNIFORM"},
      {KEYED(.initializer = TOTE_INIT_UNIFORM, .init_low = 1), "init_low is 1"},
      {KEYED(.type = TOTE_FP16, .initializer = TOTE_INIT_UNIFORM, .init_high = 1e5F), "fp16"}};
  for (int i = 0; i < COUNT(bad); i++) {
    tote_table_options table = bad[i].table;
    table.width = 4;
    tote_embedding *embedding = NULL;
    FAILS(tote_embedding_create(context(), &(tote_embedding_options){TABLES(table)}, &embedding),
          TOTE_INVALID_ARGUMENT, bad[i].message);
  }
}

CASE(keyed, bad_calls_are_named_and_change_nothing) {
  const stored s = zeroed_tables(
      (tote_embedding_options){TABLES(KEYED(.rows = 4, .width = 1), TABLE(.rows = 4, .width = 1))});
  tote_context *on = context();
  OK(try_admit(s, IDS(1000, 0)));
  const tote_view before = download(s.tables->remap), ids = upload(IDS(7, 8));
  const tote_view gradient = upload(ARRAY(TOTE_FP32, 1, 1));
  tote_batch batch = bags_of(IDS(1000, 4));
  const tote_buffer two = device_buffer(TOTE_FP32, 2), narrow = device_buffer(TOTE_INT32, 2);
  const tote_buffer same = {(void *)batch.ids.data, 2, TOTE_INT64};
  const tote_step step = {.struct_size = sizeof step};
  const tote_status refused = TOTE_INVALID_ARGUMENT;
  FAILS(tote_embedding_admit(on, s.embedding, s.tables, &batch, &narrow), refused, "rows", "int64");
  FAILS(tote_embedding_admit(on, s.embedding, s.tables, &batch, &same), refused, "overlaps");
  FAILS(tote_embedding_gradient_norms(on, s.embedding, &batch, &gradient, NULL, &two), refused,
        "ids_are_rows is 0", "tote_embedding_admit");
  FAILS(tote_tables_erase(on, s.embedding, s.tables, 1, &ids), refused, "not keyed");
  FAILS(tote_tables_expire(on, s.embedding, s.tables, 0, -1), refused, "age is -1");
  /* Only the ordinary table has bad ids, unless the batch holds rows. */
  FAILS(tote_embedding_forward(on, s.embedding, s.tables, &batch, &two), TOTE_INVALID_DATA,
        "ids[1] is 4");
  FAILS(tote_embedding_backward(on, s.embedding, s.tables, &batch, &gradient, &step),
        TOTE_INVALID_DATA, "ids[1] is 4");
  FAILS(try_admit(s, IDS(2000, 4)), TOTE_INVALID_DATA, "ids[1] is 4");
  batch.ids_are_rows = 1;
  FAILS(tote_embedding_forward(on, s.embedding, s.tables, &batch, &two), TOTE_INVALID_DATA,
        "ids[0] is 1000");
  FAILS(tote_embedding_admit(on, s.embedding, s.tables, &batch, NULL), refused,
        "ids_are_rows is 1");
  batch = batch_of(ids, upload(IDS(0, 1, 1)));
  FAILS(tote_embedding_admit(on, s.embedding, s.tables, &batch, NULL), TOTE_INVALID_DATA,
        "offsets[2] is 1", "feature 1");
  CHECK(same_bits(before, download(s.tables->remap)));
}

/* ---- Growth */

CASE(growth, copies_any_type_to_another_layout_and_keeps_the_extra_rows) {
  for (int64_t seed = 0; seed < sized(30, 4); seed++) {
    reseed((uint64_t)seed);
    tote_embedding_options options =
        one_in(4) ? placed_options(TOTE_PLACE_CACHED) : random_options();
    const stored from = random_tables(options);
    tote_table_options *tables = (tote_table_options *)options.tables;
    for (int64_t t = 0; t < options.table_count; t++) tables[t].rows += tables[t].remap ? 0 : 3;
    options.row_alignment = one_in(2) ? 0 : 32;
    const stored to = random_tables(options);
    tote_view before[4];
    for (int64_t t = 0; t < options.table_count; t++) before[t] = rows_of(to, t, TOTE_BYTE);
    OK(tote_tables_copy(context(), from.embedding, from.tables, to.embedding, to.tables));
    CHECK(same_bits(download(from.tables->updates), download(to.tables->updates)));
    for (int64_t t = 0; t < options.table_count; t++) {
      const tote_view old = rows_of(from, t, TOTE_BYTE);
      if (old.count) memcpy((void *)before[t].data, old.data, (size_t)old.count);
      CHECK(same_bits(rows_of(to, t, TOTE_BYTE), before[t]));
      for (int64_t i = 0; old.count && i < info_of(from).states; i++) {
        const tote_view state = state_of(from, t, i);
        CHECK(!memcmp(state.data, state_of(to, t, i).data, (size_t)bytes_of(state)));
      }
    }
    release_all();
  }
}

CASE(growth, refuses_tables_that_differ_in_more_than_rows) {
  const stored s = one_table(KEYED(.rows = 4, .width = 2));
  const struct {
    stored to;
    const char *message;
  } bad[] = {{s, "same tables"},
             {one_table(KEYED(.rows = 3, .width = 2)), "at least the 4"},
             {one_table(KEYED(.rows = 4, .width = 3)), "width"},
             {one_table(TABLE(.rows = 4, .width = 2)), "remap"},
             {zeroed_tables((tote_embedding_options){TABLES(KEYED(.rows = 4, .width = 2)),
                                                     .optimizer = TOTE_ADAM}),
              "adam"}};
  for (int i = 0; i < COUNT(bad); i++)
    FAILS(tote_tables_copy(context(), s.embedding, s.tables, bad[i].to.embedding, bad[i].to.tables),
          TOTE_INVALID_ARGUMENT, bad[i].message);
}

/* ---- Changes */

enum { TRACKED_ROWS = 600, BLOCK_MARKS = 64, TABLE_MARKS = BLOCK_MARKS + 640 };

/* Checks that the marked rows of two tables of TRACKED_ROWS rows are these, numbered through both,
 * and clears the marks. */
static void check_marks(const tote_tables *tables, tote_view rows) {
  const tote_buffer expected = host_buffer(TOTE_BYTE, 2 * TABLE_MARKS);
  for (int64_t i = 0; i < rows.count; i++) {
    const int64_t number = (int64_t)element(rows, i), row = number % TRACKED_ROWS;
    uint8_t *marks = (uint8_t *)expected.data + number / TRACKED_ROWS * TABLE_MARKS;
    marks[row / 256] = marks[BLOCK_MARKS + row] = 1;
  }
  check_bytes("marks", download(tables->changes), tote_view_of(expected), TABLE_MARKS);
  OK(tote_zero(context(), &tables->changes));
}

CASE(changes, each_call_marks_just_the_rows_that_it_changes) {
  const tote_embedding_options options = {
      TABLES(TABLE(.rows = TRACKED_ROWS, .width = 1), TABLE(.rows = TRACKED_ROWS, .width = 1)),
      .bad_ids = TOTE_BAD_IDS_ROW_ZERO};
  const stored s = zeroed_tables(options), other = zeroed_tables(options);
  tote_context *on = context();
  const tote_embedding *e = s.embedding;
  tote_tables tables = *s.tables;
  tables.changes = upload_writable(constant_array(TOTE_BYTE, info_of(s).change_bytes, 0));
  const tote_view values = upload(ARRAY(TOTE_FP32, 1, 2, 3)), rows = upload(IDS(599, 0, 599));
  OK(tote_tables_write(on, e, &tables, 1, 0, &rows, &values));
  check_marks(&tables, IDS(600, 1199));
  OK(tote_tables_write(on, e, &tables, 0, 255, NULL, &values));
  check_marks(&tables, IDS(255, 256, 257));
  OK(tote_tables_randomize(on, e, &tables, 1, 0, 0, 1));
  check_marks(&tables, id_range(TRACKED_ROWS, 1, TRACKED_ROWS));
  OK(tote_tables_copy(on, other.embedding, other.tables, e, &tables));
  check_marks(&tables, id_range(0, 1, 2 * TRACKED_ROWS));
  const tote_view wild = upload(IDS(-1, 600, 3, INT64_MIN));
  OK(tote_tables_mark_changed(on, e, &tables, 0, &wild));
  check_marks(&tables, IDS(3));
  OK(tote_tables_mark_changed(on, e, &tables, TOTE_ALL_TABLES, NULL));
  check_marks(&tables, id_range(0, 1, 2 * TRACKED_ROWS));

  const tote_batch batch = bags_of(IDS(300, -1, 9999, 7));
  const tote_view gradient = upload(constant_array(TOTE_FP32, 4, 1));
  const tote_buffer output = device_buffer(TOTE_FP32, 4);
  tote_step step = {.struct_size = sizeof step, .learning_rate = 1};
  OK(tote_embedding_forward(on, e, &tables, &batch, &output));
  OK(tote_embedding_backward(on, e, &tables, &batch, &gradient, &step));
  check_marks(&tables, IDS(300, 600, 607));
  step.frozen = upload(ARRAY(TOTE_BYTE, 1, 0));
  OK(tote_embedding_backward(on, e, &tables, &batch, &gradient, &step));
  check_marks(&tables, IDS(600, 607));
  const tote_sparse sparse = {sizeof sparse, upload_writable(IDS(5, -1, 900, 901)),
                              upload_writable(constant_array(TOTE_FP32, 4, 1)),
                              upload_writable(IDS(3))};
  OK(tote_embedding_apply(on, e, &tables, &sparse, &step));
  check_marks(&tables, IDS(900));
  tables.changes.count--;
  FAILS(tote_embedding_apply(on, e, &tables, &sparse, &step), TOTE_INVALID_ARGUMENT,
        "tables.changes");
}

/* ---- Threads */

enum { SHARED_ROWS = 256, SHARED_IDS = 4 * SHARED_ROWS, SHARED_WIDTH = 64, ROUNDS = 200 };

/* One thread gives the rows of table 0 to ever new ids, and another overwrites table 1. */
typedef struct sharing {
  stored tables;
  tote_context *contexts[3];
  tote_batch all, quarters[4];
  const float *own_rows; /* of each id */
  tote_view fills[2];
  tote_buffer output;
  atomic_int writers;
  atomic_bool failed, saw_a_wrong_row;
} sharing;

static void look_beside(sharing *s, tote_context *own) {
  static const float zeros[SHARED_WIDTH];
  do {
    if (tote_embedding_forward(own, s->tables.embedding, s->tables.tables, &s->all, &s->output))
      s->failed = true;
    const float *row = s->output.data, written = row[SHARED_WIDTH];
    for (int64_t id = 0; id < SHARED_IDS; id++, row += 2 * SHARED_WIDTH) {
      const float *expected = row[0] == 0 ? zeros : s->own_rows + id * SHARED_WIDTH;
      for (int c = 0; c < SHARED_WIDTH; c++)
        if (row[c] != expected[c] || row[SHARED_WIDTH + c] != written) s->saw_a_wrong_row = true;
    }
  } while (s->writers);
}

static void share_tables(void *argument, int32_t worker) {
  sharing *s = argument;
  tote_context *own = s->contexts[worker];
  const tote_embedding *e = s->tables.embedding;
  const tote_tables *tables = s->tables.tables;
  if (worker == 2) {
    look_beside(s, own);
    return;
  }
  for (int i = 0; i < ROUNDS; i++) {
    if (worker == 0) ++*(int64_t *)tables->updates.data;
    if (worker == 0 ? tote_embedding_admit(own, e, tables, &s->quarters[i % 4], NULL)
                    : tote_tables_write(own, e, tables, 1, 0, NULL, &s->fills[i % 2]))
      s->failed = true;
  }
  s->writers--;
}

CASE(keyed, a_lookup_beside_admit_and_write_sees_only_whole_rows_of_its_own_ids) {
  if (!on_cpu()) skip("on a GPU the order of streams is the caller's");
  tote_table_options keyed =
      KEYED(.rows = SHARED_IDS, .width = SHARED_WIDTH, .eviction = TOTE_EVICT_LRU, .hold = 1,
            .initializer = TOTE_INIT_UNIFORM, .init_low = 1, .init_high = 2);
  const stored roomy = one_table(keyed);
  OK(try_admit(roomy, id_range(0, 1, SHARED_IDS)));
  keyed.rows = SHARED_ROWS;
  int64_t *ids = host_array(2 * SHARED_IDS, sizeof *ids);
  for (int64_t i = 0; i < SHARED_IDS; i++) ids[i] = i, ids[SHARED_IDS + i] = i % SHARED_ROWS;
  sharing s = {.tables = zeroed_tables((tote_embedding_options){
                   TABLES(keyed, TABLE(.rows = SHARED_ROWS, .width = SHARED_WIDTH))}),
               .all = single_id_bags(ids_of(ids, 2 * SHARED_IDS)),
               .own_rows = rows_of(roomy, 0, TOTE_FP32).data,
               .output = host_buffer(TOTE_FP32, 2 * SHARED_IDS * SHARED_WIDTH),
               .writers = 2};
  for (int i = 0; i < 4; i++) {
    const tote_view quarter = id_range(i * SHARED_ROWS, 1, 2 * SHARED_ROWS);
    memset((int64_t *)quarter.data + SHARED_ROWS, -1, sizeof(int64_t[SHARED_ROWS])); /* table 1's */
    s.quarters[i] = single_id_bags(quarter);
  }
  for (int i = 0; i < 2; i++)
    s.fills[i] = constant_array(TOTE_FP32, SHARED_ROWS * SHARED_WIDTH, i + 1);
  for (int i = 0; i < 3; i++) s.contexts[i] = new_context((tote_context_options){.threads = 1});
  run_on_threads(NULL, 3, share_tables, &s);
  CHECK(!s.failed && !s.saw_a_wrong_row);
  CHECK_EQUAL(keys_of(s.tables, 0).admitted, ROUNDS * SHARED_ROWS);
}
