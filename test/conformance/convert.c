/* These tests compare the converter with tote_tables_write and with sums that are computed
 * here. */
#include <math.h>

#include "stored.h"

#define TO(...) ((tote_conversion){.struct_size = sizeof(tote_conversion), __VA_ARGS__})

static tote_convert_options options_for(const tote_conversion *tables, int64_t count) {
  tote_conversion_report *reports = host_array(count, sizeof *reports);
  for (int64_t t = 0; t < count; t++) reports[t].struct_size = sizeof *reports;
  return (tote_convert_options){.struct_size = sizeof(tote_convert_options),
                                .tables = tables,
                                .reports = reports,
                                .table_count = count};
}

static stored convert(stored s, const tote_convert_options *options) {
  tote_embedding *embedding = NULL;
  tote_tables *tables = host_array(1, sizeof *tables);
  tables->struct_size = sizeof *tables;
  OK(tote_convert(context(), s.embedding, s.tables, options, &embedding, tables));
  return adopt(embedding, tables);
}

static stored holding(tote_view values, int64_t width, int32_t row_alignment) {
  const tote_table_options table = TABLE(.rows = values.count / width, .width = width);
  const stored s =
      zeroed_tables((tote_embedding_options){TABLES(table), .row_alignment = row_alignment});
  const tote_view bytes = upload((tote_view){values.data, bytes_of(values), TOTE_BYTE});
  OK(tote_tables_write(context(), s.embedding, s.tables, 0, 0, NULL, &bytes));
  return s;
}

static double squares_of(tote_view values, int64_t first, int64_t count) {
  double sum = 0;
  for (int64_t i = first; i < first + count; i++) sum += pow(element(values, i), 2);
  return sum;
}

/* Returns the bytes of rows with searched ranges, or the values if the table's type has none. */
static tote_view searched(tote_table_info table, tote_view values) {
  if (table.type != TOTE_INT4 && table.type != TOTE_INT2) return values;
  return quantized((tote_format){.width = table.width,
                                 .codec = TOTE_CODEC_NBIT,
                                 .bits = table.type == TOTE_INT4 ? 4 : 2,
                                 .scale_first = 1,
                                 .search = 1},
                   values);
}

/* Fills table `t` of `expected` by the plainest means, and checks the report against that. */
static void expect_table(stored source, stored expected, int64_t t, bool min_max,
                         const tote_conversion_report *report) {
  const tote_table_info from = table_of(source, t), to = table_of(expected, t);
  const tote_view values = rows_of(source, t, TOTE_FP32);
  double *norms = host_array(from.rows, sizeof *norms), gone = 0;
  for (int64_t r = 0; r < from.rows; r++) norms[r] = squares_of(values, r * from.width, from.width);
  int64_t *ids = host_array(to.rows, sizeof *ids), count = 0;
  const tote_buffer kept = host_buffer(TOTE_FP32, to.rows * to.width);
  for (int64_t r = 0; r < from.rows; r++) {
    int64_t rank = 0;
    for (int64_t i = 0; i < from.rows; i++)
      rank += i < r ? norms[i] >= norms[r] : norms[i] > norms[r];
    if (rank < to.rows)
      ids[count++] = r;
    else
      gone += norms[r];
  }
  for (int64_t i = 0; i < kept.count; i++)
    ((float *)kept.data)[i] = (float)element(values, ids[i / to.width] * to.width + i % to.width);
  const tote_view rows = upload(min_max ? tote_view_of(kept) : searched(to, tote_view_of(kept)));
  OK(tote_tables_write(context(), expected.embedding, expected.tables, t, 0, NULL, &rows));
  if (to.remap)
    OK(tote_tables_set_ids(context(), expected.embedding, expected.tables, t, ids, count));

  const tote_view decoded = rows_of(expected, t, TOTE_FP32);
  double errors = 0, largest = 0, squares = squares_of(tote_view_of(kept), 0, kept.count);
  for (int64_t i = 0; i < kept.count; i++) {
    const double error = fabs(element(decoded, i) - element(tote_view_of(kept), i));
    errors += error * error;
    largest = fmax(largest, error);
  }
  CHECK_EQUAL(report->bytes_before, from.rows * from.row_bytes);
  CHECK_EQUAL(report->bytes_after, to.rows * to.row_stride + to.remap_bytes);
  CHECK_NEAR(report->largest_error, largest, 1e-6 * largest);
  CHECK_NEAR(report->relative_error, errors ? sqrt(errors / squares) : 0,
             1e-5 * report->relative_error);
  CHECK_NEAR(report->pruned_norm, gone ? sqrt(gone / (gone + squares)) : 0, 1e-5);
}

static void follow(void *user, int64_t done, int64_t total) {
  int64_t *last = user;
  CHECK(done > last[0] && (last[0] >= 0 ? total == last[1] : done == 0));
  last[0] = done, last[1] = total;
}

/* Converts in all three ways. `to` has the tables that should come of it. */
static void check_conversion(stored source, tote_embedding_options to) {
  tote_conversion *tables = host_array(to.table_count, sizeof *tables);
  for (int64_t t = 0; t < to.table_count; t++) {
    const tote_table_options *o = &to.tables[t];
    tables[t] =
        TO(.type = o->type, .exponent_bits = o->exponent_bits, .exponent_bias = o->exponent_bias,
           .remap = o->remap, .rows = o->remap ? o->rows : 0);
    if (o->type == TOTE_FP8 && !o->exponent_bits)
      tables[t].exponent_bits = 4, tables[t].exponent_bias = 7;
  }
  int64_t last[2] = {-1, -1};
  tote_convert_options options = options_for(tables, to.table_count);
  options.row_alignment = to.row_alignment;
  options.min_max = one_in(3);
  options.progress = follow;
  options.user = last;
  const stored converted = convert(source, &options), expected = zeroed_tables(to);
  CHECK(last[0] == last[1] && (last[0] > 0) == (info_of(source).total_rows > 0));
  for (int64_t t = 0; t < to.table_count; t++)
    expect_table(source, expected, t, options.min_max, &options.reports[t]);
  OK(tote_copy(context(), expected.tables->updates.data, source.tables->updates.data, 8));
  check_same(converted, expected);

  options.progress = NULL;
  options.reports = NULL;
  const char *path = scratch_path("converted");
  const tote_view file = read_file(save(expected, path));
  OK(tote_convert_and_save(context(), source.embedding, source.tables, &options, path, NULL));
  CHECK(same_bits(file, read_file(path)));
  OK(tote_convert_checkpoint(context(), open_checkpoint(save(source, path)), &options, path));
  CHECK(same_bits(file, read_file(path)));
}

CASE(convert, any_tables_become_any_types) {
  for (int seed = 0; seed < sized(30, 6); seed++) {
    reseed((uint64_t)seed);
    const tote_embedding_options drawn = random_options();
    tote_embedding_options from = drawn, to = drawn;
    tote_table_options *before = host_array(drawn.table_count, sizeof *before),
                       *after = (tote_table_options *)drawn.tables;
    for (int64_t t = 0; t < drawn.table_count; t++) {
      if (after[t].remap) after[t].id_count %= 1 << 20;
      if (after[t].exponent_bits) after[t].exponent_bias = 12; /* so that the values fit */
      before[t] = TABLE(.rows = after[t].remap ? after[t].id_count : after[t].rows,
                        .width = after[t].width, .type = PICK(FLOAT_TYPES));
    }
    from.tables = before;
    from.row_alignment = one_in(2) ? 0 : 64;
    to.optimizer = TOTE_SGD;
    check_conversion(random_tables(from), to);
    release_all();
  }
}

CASE(convert, chunks_join_up_and_take_no_second_copy) {
  /* A stride of 4096 makes a chunk 256 rows. Pruning takes all of the second one. */
  const tote_view values = random_array(TOTE_FP32, 700 * 4, -1, 1);
  for (int i = 256 * 4; i < 512 * 4; i++) ((float *)values.data)[i] *= 1e-3f;
  const stored source = holding(values, 4, 4096);
  check_conversion(
      source, (tote_embedding_options){TABLES(TABLE(.rows = 700, .width = 4, .type = TOTE_INT8))});
  check_conversion(
      source, (tote_embedding_options){TABLES(TABLE(.rows = 300, .width = 4, .type = TOTE_INT4,
                                                    .remap = TOTE_REMAP_HASH, .id_count = 700))});

  const stored large =
      zeroed_tables((tote_embedding_options){TABLES(TABLE(.rows = 6000, .width = 1))});
  tote_convert_options options = options_for(&TO(.type = TOTE_FP8), 1);
  options.row_alignment = 4096;
  use_context(new_context((tote_context_options){0}));
  OK(tote_convert_and_save(context(), large.embedding, large.tables, &options,
                           scratch_path("large"), NULL));
  CHECK(context_info().peak_bytes < options.reports->bytes_after / 2);
}

/* The CPU measures rows a vector's worth at a time, and again if their squares are too small. */
CASE(convert, reports_count_every_row_of_any_magnitude) {
  for (int rows = 15; rows <= 33; rows += 6) {
    const tote_view values = random_array(TOTE_FP32, rows * 70, -1, 1);
    float *last = (float *)values.data + (ptrdiff_t)(rows - 1) * 70;
    for (int i = 0; i < 70; i++) last[i] *= 50, last[i - 70] *= 1e-25f;
    const stored source = holding(values, 70, 0);
    for (tote_type type = TOTE_INT8; type <= TOTE_INT2; type++) {
      const tote_embedding_options to = {TABLES(TABLE(.rows = rows, .width = 70, .type = type))};
      tote_convert_options options = options_for(&TO(.type = type), 1);
      options.min_max = true;
      const stored converted = convert(source, &options), expected = zeroed_tables(to);
      expect_table(source, expected, 0, true, options.reports);
      check_same_rows(converted, expected);
    }
  }
}

CASE(convert, pruning_keeps_the_first_of_equal_rows_and_their_ids) {
  const stored source = holding(ARRAY(TOTE_FP32, 0, 3, -4, 0, 3, 0, 0, 0, 0, -3), 2, 0);
  const tote_view ids = ARRAY(TOTE_INT64, 0, 1, 2, 3, 4);
  for (tote_remap remap = TOTE_REMAP_ARRAY; remap <= TOTE_REMAP_HASH; remap++) {
    const tote_convert_options options =
        options_for(&TO(.type = TOTE_FP16, .remap = remap, .rows = 3), 1);
    CHECK(same_bits(look_up(convert(source, &options), ids),
                    ARRAY(TOTE_FP32, 0, 3, -4, 0, 3, 0, 0, 0, 0, 0)));
    CHECK_NEAR(options.reports->pruned_norm, sqrt(9.0 / 43), 1e-9);
  }
}

CASE(convert, a_row_that_cannot_be_stored_is_named_and_nothing_is_left) {
  const double rows[][4] = {{0, 1e6, 2e6, 3e6}, {1, NAN, 2, 3}, {-INFINITY, 0, 0, 0}};
  for (int i = 0; i < 2 * COUNT(rows); i++) {
    const tote_view values = random_array(TOTE_FP32, 310 * 4, -1, 1);
    for (int c = 0; c < 4; c++) ((float *)values.data)[300 * 4 + c] = (float)rows[i / 2][c];
    const stored s = holding(values, 4, 4096);
    const tote_conversion whole = TO(.type = TOTE_INT4),
                          pruned = TO(.type = TOTE_INT4, .remap = TOTE_REMAP_ARRAY, .rows = 5);
    tote_convert_options options = options_for(i % 2 ? &pruned : &whole, 1);
    options.row_alignment = 4096;
    const char *row = "row 300 of table 0", *why = i < 2 ? "3e+06" : "NaN",
               *path = scratch_path("out");
    tote_embedding *embedding = NULL;
    tote_tables tables = {.struct_size = sizeof tables};
    FAILS(tote_convert(context(), s.embedding, s.tables, &options, &embedding, &tables),
          TOTE_INVALID_DATA, row, why);
    CHECK(!embedding && !tables.weights.data);
    FAILS(tote_convert_and_save(context(), s.embedding, s.tables, &options, path, NULL),
          TOTE_INVALID_DATA, row, why);
    FAILS(tote_convert_checkpoint(context(), open_checkpoint(save(s, scratch_path("in"))), &options,
                                  path),
          TOTE_INVALID_DATA, "/in: in \"table0\"", row, why);
    CHECK_EQUAL(scratch_file_count(), 1);
    release_all();
  }
}

static tote_view scaled(tote_view values, int64_t first, int64_t end, double factor) {
  for (int64_t i = first; i < end; i++) ((float *)values.data)[i] *= (float)factor;
  return values;
}

CASE(convert, fp8_takes_its_bias_from_the_data) {
  const double scales[] = {7e-4, 1e4, 1, 1e-20};
  for (int i = 0; i < COUNT(scales); i++) {
    const tote_view values = random_array(TOTE_FP32, 40 * 9, -scales[i], scales[i]);
    const tote_convert_options options = options_for(&TO(.type = TOTE_FP8), 1);
    const stored result = convert(holding(values, 9, 0), &options);
    const tote_view decoded = rows_of(result, 0, TOTE_FP32);
    for (int64_t at = 0; at < values.count; at++)
      CHECK_NEAR(element(decoded, at), element(values, at),
                 fabs(element(values, at)) / 16 + 1e-5 * scales[i]);
    CHECK(options.reports->relative_error < 0.03 && options.reports->exponent_bits == 4);
    CHECK_EQUAL(options.reports->exponent_bias, table_of(result, 0).exponent_bias);
  }
  /* With 5 bits and a bias of 15, the largest value is 57344. */
  const tote_convert_options wide = options_for(
      &TO(.type = TOTE_FP8, .exponent_bits = 5, .exponent_bias = TOTE_BIAS_FROM_DATA), 1);
  CHECK_EQUAL(table_of(convert(holding(ARRAY(TOTE_FP32, -57344), 1, 0), &wide), 0).exponent_bias,
              15);
  CHECK_EQUAL(table_of(convert(holding(ARRAY(TOTE_FP32, 57345), 1, 0), &wide), 0).exponent_bias,
              14);
}

static tote_status try_conversion(tote_view values, tote_conversion to) {
  const stored s = holding(values, 8, 0);
  const tote_convert_options options = options_for(&to, 1);
  return tote_convert_and_save(context(), s.embedding, s.tables, &options, scratch_path("out"),
                               NULL);
}

CASE(convert, fp8_refuses_what_is_beyond_its_range) {
  const tote_view values = ARRAY(TOTE_FP32, 240, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, -1e4);
  FAILS(try_conversion(values, TO(.type = TOTE_FP8, .exponent_bits = 4, .exponent_bias = 7)),
        TOTE_INVALID_DATA, "row 1 of table 0 reaches a magnitude of 10000");
  const stored s = zeroed_tables(
      (tote_embedding_options){TABLES(TABLE(.rows = 2, .width = 8, .type = TOTE_FP8))});
  const tote_view rows = upload(values);
  const tote_status status = tote_tables_write(context(), s.embedding, s.tables, 0, 0, NULL, &rows);
  FAILS(status ? status : tote_synchronize(context()), TOTE_INVALID_DATA, "row 1 of values");
  CHECK(element(rows_of(s, 0, TOTE_FP32), 0) == 0);
}

CASE(convert, a_table_that_underflows_as_a_whole_is_refused) {
  const int64_t count = 200 * 8;
  const tote_conversion fixed = TO(.type = TOTE_FP8, .exponent_bits = 4, .exponent_bias = 7);
  const struct {
    tote_conversion to;
    double too_small, large_enough;
  } cases[] = {{TO(.type = TOTE_INT8), 1e-6, 2e-4},
               {TO(.type = TOTE_INT4), 1e-7, 1e-5},
               {TO(.type = TOTE_INT2), 1e-8, 1e-5},
               {TO(.type = TOTE_FP16), 1e-7, 1e-5},
               {fixed, 7e-4, 0.1}};
  for (int i = 0; i < COUNT(cases); i++) {
    note("case %d", i);
    const tote_view tiny =
        scaled(random_array(TOTE_FP32, count, -1, 1), 0, count, cases[i].too_small);
    FAILS(try_conversion(tiny, cases[i].to), TOTE_INVALID_DATA, "too small for", "use fp8");
    CHECK_EQUAL(scratch_file_count(), 0);
    OK(try_conversion(tiny, TO(.type = TOTE_FP8)));
    OK(try_conversion(
        scaled(random_array(TOTE_FP32, count, -1, 1), 0, count, cases[i].large_enough),
        cases[i].to));
    OK(try_conversion(
        scaled(random_array(TOTE_FP32, count, -1, 1), 0, count / 2, cases[i].too_small),
        cases[i].to));
    release_all();
  }
  /* One huge row would leave FP8 no range for the others. */
  FAILS(try_conversion(scaled(random_array(TOTE_FP32, count, -1, 1), 0, 8, 1e8),
                       TO(.type = TOTE_FP8)),
        TOTE_INVALID_DATA, "199 of the 200 nonzero rows", "use bf16");
}

CASE(convert, pruning_keeps_the_larger_row_at_any_scale) {
  const double scales[] = {1e-42, 1e-23, 1e20, 8e37};
  for (int i = 0; i < COUNT(scales); i++) {
    const tote_view values = scaled(ARRAY(TOTE_FP32, 0, 1, 3, 0, -3, 4), 0, 6, scales[i]);
    const tote_convert_options options =
        options_for(&TO(.type = TOTE_FP32, .remap = TOTE_REMAP_ARRAY, .rows = 1), 1);
    const tote_view kept = rows_of(convert(holding(values, 2, 0), &options), 0, TOTE_FP32);
    CHECK(same_bits(kept, (tote_view){(const float *)values.data + 4, 2, TOTE_FP32}));
    CHECK_NEAR(options.reports->pruned_norm, sqrt(10.0 / 35), 1e-3);
  }
}

CASE(convert, bad_options_are_refused) {
  const stored s = holding(ARRAY(TOTE_FP32, 1, 2, 3), 1, 0);
  const tote_conversion int8 = TO(.type = TOTE_INT8), pruned = TO(.remap = TOTE_REMAP_HASH);
  tote_convert_options good = options_for(&int8, 1), pruning = options_for(&pruned, 1),
                       unsized = options_for(&int8, 1), skewed = good, unclear = good;
  unsized.reports->struct_size = 0;
  skewed.row_alignment = 3;
  unclear.min_max = 2;
  const struct {
    stored from;
    tote_convert_options options;
    const char *message;
  } cases[] = {
      {s, options_for(&int8, 2), "options.table_count is 2"},
      {s, options_for(NULL, 1), "options.tables[0] is NULL"},
      {s, options_for(&TO(.type = TOTE_INT32), 1), "options.tables[0].type is int32"},
      {s, options_for(&TO(.exponent_bits = 4), 1), "options.tables[0].exponent_bits is 4"},
      {s, options_for(&TO(.rows = 2), 1), "options.tables[0].rows is 2 but it has no remap"},
      {s, options_for(&TO(.remap = TOTE_REMAP_ARRAY, .rows = 4), 1), "options.tables[0].rows is 4"},
      {s, options_for(&TO(.remap = 4), 1), "options.tables[0].remap is 4"},
      {s, unsized, "options.reports[0].struct_size is 0"},
      {s, unclear, "options.min_max is 2"},
      {s, skewed, "options.row_alignment is 3"},
      {convert(s, &good), good, "table 0 is quantized already"},
      {convert(s, &pruning), good, "table 0 is pruned already"}};
  for (int i = 0; i < COUNT(cases); i++) {
    const stored from = cases[i].from;
    tote_embedding *embedding = NULL;
    tote_tables tables = {.struct_size = sizeof tables};
    FAILS(tote_convert(context(), from.embedding, from.tables, &cases[i].options, &embedding,
                       &tables),
          TOTE_INVALID_ARGUMENT, cases[i].message);
  }
  FAILS(tote_convert(context(), s.embedding, s.tables, &good, &(tote_embedding *){0}, NULL),
        TOTE_INVALID_ARGUMENT, "converted_tables is NULL");
  const tote_save_options unnamed = {.struct_size = sizeof unnamed, .name_count = 1};
  FAILS(
      tote_convert_and_save(context(), s.embedding, s.tables, &good, scratch_path("out"), &unnamed),
      TOTE_INVALID_ARGUMENT, "save_options.name_count is 1");
}
