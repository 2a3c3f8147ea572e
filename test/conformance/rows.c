/* These tests write and read a table's rows in place. */
#include <math.h>
#include <string.h>

#include "stored.h"

/* Table 1 is the one in use; its neighbours must keep their bits. */
static model *between_two(int64_t rows, int64_t width, tote_type type, int32_t alignment) {
  note("%s, width %d, alignment %d", tote_type_name(type), (int)width, alignment);
  return new_model(&(model_shape){{{2, 3, TOTE_INT4}, {rows, width, type}, {2, 3, TOTE_FP8}},
                                  .serving = {[1] = {.exponent_bits = type == TOTE_FP8 ? 5 : 0,
                                                     .exponent_bias = type == TOTE_FP8 ? 12 : 0}},
                                  .row_alignment = alignment,
                                  .table_alignment = 1});
}

/* Some rows: those in `list`, or if its type is not set, `count` of them from `first` on. */
typedef struct selection {
  int64_t first, count;
  tote_view list;
} selection;

static selection listed(tote_view list) { return (selection){0, list.count, list}; }

static uint8_t *image_row(const model *m, selection s, int64_t index) {
  int64_t row = s.list.type ? (int64_t)element(s.list, index) : s.first + index;
  return (uint8_t *)m->image.weights.data + m->layout[1].weight_offset +
         row * m->layout[1].row_stride;
}

static tote_status write_rows(const model *m, selection s, tote_view values) {
  tote_view list = upload(s.list), device = upload(values);
  return tote_tables_write(context(), m->embedding, &m->tables, 1, s.first,
                           s.list.type ? &list : NULL, &device);
}

static tote_status read_rows(const model *m, selection s, tote_buffer values) {
  tote_view list = upload(s.list);
  return tote_tables_read(context(), m->embedding, &m->tables, 1, s.first,
                          s.list.type ? &list : NULL, &values);
}

static void check_write(model *m, selection s, tote_view values) {
  const tote_table_info *table = &m->layout[1];
  OK(write_rows(m, s, values));
  const float *floats = floats_of(values);
  for (int64_t i = 0; i < s.count; i++) {
    if (values.type == TOTE_BYTE)
      memcpy(image_row(m, s, i), (const char *)values.data + i * table->row_bytes,
             (size_t)table->row_bytes);
    else
      reference_store_row(table, floats + i * table->width, image_row(m, s, i));
  }
  check_unchanged(m);
}

static tote_view check_read(model *m, selection s, tote_type type) {
  const tote_table_info *table = &m->layout[1];
  int64_t length = type == TOTE_BYTE ? table->row_bytes : table->width;
  tote_buffer output = device_buffer(type, s.count * length);
  OK(read_rows(m, s, output));
  tote_view actual = download(output);
  double *expected = host_array(table->width, sizeof *expected);
  for (int64_t i = 0; i < s.count; i++) {
    const uint8_t *row = image_row(m, s, i);
    if (type == TOTE_BYTE) {
      CHECK(!memcmp((const char *)actual.data + i * length, row, (size_t)length));
    } else {
      reference_load_row(table, row, expected);
      for (int64_t d = 0; d < length; d++) check_rounded(actual, i * length + d, expected[d]);
    }
  }
  return actual;
}

CASE(rows, every_type_is_written_and_read_as_every_type) {
  const int64_t widths[] = {37, 1, 16, 7, 130, 1100};
  for (int t = 0; t < COUNT(TABLE_TYPES); t++) {
    for (int w = 0; w < sized(COUNT(widths), 1); w++) {
      place_arrays(one_in(2) ? PLACE_SKEWED : PLACE_AT_END);
      model *m = between_two(6, widths[w], TABLE_TYPES[t], (t + w) % 2 ? 16 : 1);
      CHECK_EQUAL(m->layout[1].row_bytes, reference_row_bytes(&m->layout[1]));
      const selection ways[] = {{.first = 3, .count = 3},
                                listed(ARRAY(TOTE_INT32, 5, 0, 2)),
                                listed(ARRAY(TOTE_INT64, 1, 4, 3))};
      for (int f = 0; f < COUNT(FLOAT_TYPES); f++) {
        check_write(m, ways[(f + t + w) % 3], random_rows(FLOAT_TYPES[f], 3, widths[w]));
        check_read(m, PICK(ways), FLOAT_TYPES[f]);
      }
      check_write(m, ways[t % 3], check_read(m, ways[(t + 1) % 3], TOTE_BYTE));
      release_all();
    }
  }
}

CASE(rows, the_last_of_a_repeated_row_counts) {
  if (on_cpu()) use_context(new_context((tote_context_options){.threads = 3}));
  int64_t rows = sized(500, 20), count = sized(4000, 70);
  for (int t = 0; t < COUNT(TABLE_TYPES); t += 2) {
    model *m = between_two(rows, 33, TABLE_TYPES[t], 1);
    selection s = listed(random_array(INDEX_TYPES[t / 2 % 2], count, 0, (double)rows));
    check_write(m, s, random_rows(TOTE_FP32, count, 33));
    check_read(m, s, TOTE_FP32);
    check_write(m, s, random_array(TOTE_BYTE, count * m->layout[1].row_bytes, 0, 256));
  }
}

CASE(rows, a_lookup_sees_what_was_written_to_a_pruned_table) {
  model *m =
      new_model(&(model_shape){{{1, 4, TOTE_FP16}, {2, 4, TOTE_INT2}},
                               .serving = {[1] = {.remap = TOTE_REMAP_ARRAY, .id_count = 9}}});
  store_ids(m, 1, (const int64_t[]){1, 8});
  tote_view values = ARRAY(TOTE_FP32, 3, 7, 5, 1);
  check_write(m, listed(ARRAY(TOTE_INT32, 1)), values);
  tote_batch host = batch_of(ARRAY(TOTE_INT32, 8), ARRAY(TOTE_INT32, 0, 0, 1));
  tote_batch batch = upload_batch(&host);
  tote_buffer output = device_buffer(TOTE_FP32, 8);
  OK(tote_embedding_forward(context(), m->embedding, &m->tables, &batch, &output));
  CHECK(same_bits(download(part_of(output, 16, TOTE_FP32, 4)), values));
  FAILS(write_rows(m, listed(ARRAY(TOTE_INT32, 8)), values), TOTE_INVALID_DATA, "rows[0]", "8");
}

CASE(rows, no_rows_are_allowed) {
  model *m = between_two(3, 5, TOTE_INT8, 1);
  const selection ways[] = {{.first = 3}, {.list = {.type = TOTE_INT64}}};
  for (int i = 0; i < COUNT(ways); i++) {
    check_write(m, ways[i], (tote_view){.type = TOTE_FP32});
    check_read(m, ways[i], TOTE_BYTE);
  }
}

CASE(rows, a_row_outside_the_table_changes_nothing) {
  const double bad[] = {6, -1, 0x1p32 + 1};
  const char *names[] = {"6", "-1", "4294967297"};
  for (int i = 0; i < COUNT(bad); i++) {
    model *m = between_two(6, 5, TABLE_TYPES[2 * i], 1);
    tote_view values = random_rows(TOTE_FP32, 3, 5);
    selection s = listed(ARRAY(TOTE_INT64, 0, 1, bad[i]));
    FAILS(write_rows(m, s, values), TOTE_INVALID_DATA, "rows[2]", names[i]);
    FAILS(write_rows(m, s, constant_array(TOTE_BYTE, 3 * m->layout[1].row_bytes, 7)),
          TOTE_INVALID_DATA, "rows[2]", names[i]);
    FAILS(read_rows(m, s, device_buffer(TOTE_FP32, 15)), TOTE_INVALID_DATA, "rows[2]", names[i]);
    const int64_t firsts[] = {4, -1, INT64_MAX};
    s = (selection){.first = firsts[i]};
    FAILS(write_rows(m, s, values), TOTE_INVALID_ARGUMENT, "first_row");
    FAILS(read_rows(m, s, device_buffer(TOTE_FP32, 15)), TOTE_INVALID_ARGUMENT, "first_row");
    check_unchanged(m);
  }
}

CASE(rows, a_refused_value_changes_nothing) {
  if (on_cpu()) use_context(new_context((tote_context_options){.threads = 3}));
  int64_t rows = sized(20000, 40);
  tote_view good = constant_array(TOTE_FP32, 4 * rows, 1);
  const char *last = is_small() ? "row 39" : "row 19999";
  for (int t = 0; t < COUNT(QUANTIZED_TYPES); t++) {
    model *m = between_two(rows, 4, QUANTIZED_TYPES[t], 1);
    tote_view bad = with_element(good, good.count - 1, t % 2 ? NAN : INFINITY);
    FAILS(write_rows(m, (selection){0}, bad), TOTE_INVALID_DATA, last);
    if (QUANTIZED_TYPES[t] == TOTE_INT4)
      FAILS(write_rows(m, (selection){0}, ARRAY(TOTE_FP32, 1, 2, 3, 4, 0, 1e6, 2e6, 3e6)),
            TOTE_INVALID_DATA, "row 1");
    check_unchanged(m);
    check_write(m, (selection){.first = 1, .count = 1}, ARRAY(TOTE_FP32, 1, 2, 3, 4));
  }
}

CASE(rows, drawn_weights_must_fit_their_type) {
  const stored s = zeroed_tables((tote_embedding_options){
      TABLES(TABLE(.rows = 2, .width = 3), TABLE(.rows = 2, .width = 3, .type = TOTE_FP16))});
  FAILS(tote_tables_randomize(context(), s.embedding, s.tables, TOTE_ALL_TABLES, 7, -65520, 1),
        TOTE_INVALID_ARGUMENT, "low is -65520", "table 1 is fp16");
  CHECK_EQUAL(element(rows_of(s, 0, TOTE_FP32), 0), 0);
  OK(tote_tables_randomize(context(), s.embedding, s.tables, 1, 7, 65519, 65519));
  CHECK_EQUAL(element(rows_of(s, 1, TOTE_FP32), 0), 65504);
}
