/* This file makes each call on the device and in the reference, and compares the two.
 *
 * A sum may be off by SUM_ERROR times the sum of its terms' magnitudes, about 32 FP32 roundings.
 * An updated row may be off by a fraction of one plus its largest magnitudes before and after.
 * That fraction is UPDATE_ERROR, plus COLUMN_ERROR for each column that its norms sum over, plus
 * its gradient's relative error. Storing in 16 bits adds half an ulp, or a whole one under
 * stochastic rounding. Everything that a step should not update, padding too, must keep its
 * bits. */
#include <math.h>
#include <string.h>

#include "fixture.h"

#define SUM_ERROR 2e-6
#define UPDATE_ERROR 2e-6
#define COLUMN_ERROR 5e-11

static bool is_near(double actual, double expected, double tolerance, tote_type type,
                    double spacings) {
  if (!isfinite(expected)) return isnan(expected) ? isnan(actual) : actual == expected;
  double error = fabs(actual - expected);
  return error <= tolerance ||
         error <= tolerance + spacings * reference_spacing(type, fabs(expected) + tolerance);
}

static void check_sums(const char *what, tote_view actual, reference_sums expected) {
  for (int64_t i = 0; i < actual.count; i++) {
    double value = element(actual, i);
    if (!isfinite(value) && !isfinite(expected.values[i])) continue; /* either skips a step */
    CHECK_THAT(is_near(value, expected.values[i], SUM_ERROR * expected.mass[i], actual.type, 0.5),
               "%s[%lld] of %lld is %.9g, not %.9g", what, (long long)i, (long long)actual.count,
               value, expected.values[i]);
  }
}

static reference_sums new_sums(int64_t count) {
  return (reference_sums){host_array(count, sizeof(double)), host_array(count, sizeof(double))};
}

tote_view check_forward(model *m, const tote_batch *batch, tote_type output_type) {
  tote_batch device = upload_batch(batch);
  int64_t count = -1, bad_before = context_info().bad_ids;
  OK(tote_embedding_output_count(m->embedding, &device, &count));
  CHECK_EQUAL(count, reference_output_count(&m->reference, batch));
  tote_buffer output = device_buffer(output_type, count);
  tote_tables no_state = {
      .struct_size = sizeof no_state, .weights = m->tables.weights, .remap = m->tables.remap};
  OK(tote_embedding_forward(context(), m->embedding, &no_state, &device, &output));

  reference_sums expected = new_sums(count);
  int64_t bad_ids = reference_forward(&m->reference, batch, expected);
  tote_view actual = download(output);
  check_sums("output", actual, expected);
  CHECK_EQUAL(context_info().bad_ids - bad_before, bad_ids);
  return actual;
}

tote_view check_weight_gradient(model *m, const tote_batch *batch, tote_view gradient,
                                const tote_step *step, tote_view wanted) {
  inputs in = upload_inputs(batch, gradient, step);
  tote_view device_wanted = upload(wanted);
  tote_buffer result = device_buffer(TOTE_FP32, batch->ids.count);
  OK(tote_embedding_weight_gradient(context(), m->embedding, &m->tables, &in.batch, &in.gradient,
                                    in.step, wanted.count ? &device_wanted : NULL, &result));
  reference_sums expected = new_sums(result.count);
  reference_weight_gradient(&m->reference, batch, &gradient, step, wanted.data, expected);
  tote_view actual = download(result);
  check_sums("weight gradient", actual, expected);
  return actual;
}

void check_dense_gradient(model *m, const tote_batch *batch, tote_view gradient,
                          const tote_step *step) {
  inputs in = upload_inputs(batch, gradient, step);
  tote_view before = random_array(TOTE_FP32, m->info.dense_count, -1, 1);
  tote_buffer dense = upload_writable(before);
  OK(tote_embedding_dense_gradient(context(), m->embedding, &in.batch, &in.gradient, in.step,
                                   &dense));
  reference_accumulate(&m->reference, batch, &gradient, step);
  reference_sums expected = new_sums(before.count), alone = new_sums(before.count);
  int64_t at = 0;
  for (int64_t t = 0; t < m->reference.table_count; t++) {
    const reference_table *table = &m->reference.tables[t];
    for (int64_t i = 0; i < table->rows * table->width; i++, at++) {
      expected.values[at] = element(before, at) + table->gradient[i];
      expected.mass[at] = table->mass[i] > 0 ? fabs(element(before, at)) + table->mass[i] : 0;
      alone.values[at] = table->gradient[i];
      alone.mass[at] = table->mass[i];
    }
  }
  check_sums("dense gradient", download(dense), expected);

  OK(tote_embedding_write_dense_gradient(context(), m->embedding, &in.batch, &in.gradient, in.step,
                                         &dense));
  check_sums("written dense gradient", download(dense), alone);
  reference_clear_gradient(&m->reference);
}

void accumulate(model *m, const tote_batch *batch, tote_view gradient, const tote_step *step,
                const tote_sparse *sparse) {
  inputs in = upload_inputs(batch, gradient, step);
  OK(tote_embedding_gradient(context(), m->embedding, &in.batch, &in.gradient, in.step, sparse));
  reference_accumulate(&m->reference, batch, &gradient, step);
}

void check_sparse(const model *m, const tote_sparse *sparse, int64_t first) {
  tote_view rows = download(sparse->rows), values = download(sparse->values);
  int64_t entry = first, number = 0, max_width = m->info.max_width;
  for (int64_t t = 0; t < m->reference.table_count; t++) {
    const reference_table *table = &m->reference.tables[t];
    for (int64_t r = 0; r < table->rows; r++, number++) {
      if (!table->hits[r]) continue;
      CHECK_EQUAL(element(rows, entry), number);
      const float *value = (const float *)values.data + entry++ * max_width;
      int64_t at = r * table->width;
      check_sums("a sparse row", (tote_view){value, table->width, TOTE_FP32},
                 (reference_sums){table->gradient + at, table->mass + at});
      for (int64_t d = table->width; d < max_width; d++) CHECK_EQUAL(value[d], 0);
    }
  }
  CHECK_EQUAL(element(download(sparse->count), 0), entry);
}

void check_unchanged(model *m) {
  const char *names[TABLE_BUFFERS] = {"weights", "state[0]", "state[1]", "updates"};
  for (int i = 0; i < TABLE_BUFFERS; i++)
    CHECK_THAT(same_bits(download(*table_buffer(&m->tables, i)),
                         tote_view_of(*table_buffer(&m->image, i))),
               "tables.%s changed where it must not", names[i]);
}

static double largest(const double *values, int64_t count) {
  double most = 0;
  for (int64_t i = 0; i < count; i++)
    if (fabs(values[i]) > most) most = fabs(values[i]);
  return most;
}

/* How often stochastic rounding took the farther neighbour, and how often it should have. */
typedef struct tally {
  double seen, expected;
} tally;

/* Checks an updated row of 8-bit codes, then takes it into the reference. The codes must span the
 * row's values, and each must be the nearest, or under stochastic rounding one of the two nearest.
 * A value that is not finite must make the whole row NaN. */
static void check_codes(model *m, int64_t t, int64_t r, const uint8_t *row, double tolerance,
                        tally *far) {
  const reference_table *table = &m->reference.tables[t];
  double *expected = table->weights + r * table->width, low = INFINITY, high = -INFINITY,
         poison = 0;
  for (int64_t d = 0; d < table->width; d++)
    low = fmin(low, expected[d]), high = fmax(high, expected[d]), poison += expected[d] * 0;
  double *actual = host_array(table->width, sizeof *actual), spacing = (high - low) / 255;
  table->hidden_mass[r] = reference_load_row(&m->layout[t], row, actual);
  for (int64_t d = 0; d < table->width; d++) {
    const double error = fabs(actual[d] - expected[d]);
    const bool is_extreme = expected[d] == low || expected[d] == high;
    const double allowed = tolerance + (far ? 1 : is_extreme ? 0 : 0.5) * spacing;
    CHECK_THAT(isnan(poison) ? isnan(actual[d]) : error <= allowed,
               "table %lld, row %lld, column %lld: %.9g, not %.9g within %.2g", (long long)t,
               (long long)r, (long long)d, actual[d], expected[d], allowed);
    if (far && spacing > 50 * tolerance) {
      far->seen += error > spacing / 2;
      far->expected += fabs(remainder(expected[d] - low, spacing)) / spacing;
    }
    expected[d] = actual[d];
  }
}

/* Checks one array of an updated row, then takes it into the image and the reference. */
static void check_row(model *m, int64_t t, int64_t r, int index, const char *buffer, tally *far) {
  const reference_table *table = &m->reference.tables[t];
  table_array a = table_array_of(m, t, index);
  if (!a.width) return;
  char *before = (char *)table_buffer(&m->image, a.buffer)->data + a.offset + r * a.stride;
  const char *after = buffer + a.offset + r * a.stride;
  double *expected = a.values + r * a.width, largest_before = 0;
  for (int64_t d = 0; a.type != TOTE_TRAINED_INT8 && d < a.width; d++)
    largest_before = fmax(largest_before, fabs(reference_load(a.type, before, d)));
  double gradient_error = SUM_ERROR * largest(table->mass + r * table->width, table->width) /
                          fmax(1, largest(table->gradient + r * table->width, table->width));
  if (isnan(gradient_error)) gradient_error = 0; /* the row holds an infinity */
  double tolerance = (UPDATE_ERROR + COLUMN_ERROR * (double)table->width + gradient_error) *
                     (1 + largest_before + largest(expected, a.width));
  if (a.type == TOTE_TRAINED_INT8) {
    check_codes(m, t, r, (const uint8_t *)after, 2 * tolerance, far);
    memcpy(before, after, (size_t)m->layout[t].row_bytes);
    return;
  }

  for (int64_t d = 0; d < a.width; d++) {
    double actual = reference_load(a.type, after, d);
    CHECK_THAT(is_near(actual, expected[d], tolerance, a.type, far ? 1 : 0.5),
               "%s of table %lld, row %lld (%lld hits), column %lld: %.9g, not %.9g within %.2g",
               a.name, (long long)t, (long long)r, (long long)table->hits[r], (long long)d, actual,
               expected[d], tolerance);
    double spacing = far ? reference_spacing(a.type, expected[d]) : 0;
    if (far && spacing > 4 * tolerance) {
      double nearest = reference_round(a.type, expected[d]);
      far->seen += actual != nearest;
      far->expected += fabs(expected[d] - nearest) / spacing;
    }
    expected[d] = actual;
  }
  memcpy(before, after, (size_t)(a.width * tote_type_size(a.type)));
}

/* The device has just run the step, on the gradient that the reference holds. */
static void check_step(model *m, const tote_step *step, tote_buffer skipped) {
  bool taken = reference_apply(&m->reference, step);
  CHECK_EQUAL(element(download(skipped), 0), !taken);
  CHECK_EQUAL(element(download(m->tables.updates), 0), m->reference.updates);
  *(int64_t *)m->image.updates.data = m->reference.updates;
  tally far = {0, 0};
  for (int i = 0; taken && m->reference.table_count && i <= m->info.states; i++) {
    const char *buffer = download(*table_buffer(&m->tables, table_array_of(m, 0, i).buffer)).data;
    for (int64_t t = 0; t < m->reference.table_count; t++) {
      if (reference_is_frozen(step, t)) continue;
      bool stochastic =
          i == 0 && step->rounding == TOTE_ROUND_STOCHASTIC && m->layout[t].type != TOTE_FP32;
      for (int64_t r = 0; r < m->reference.tables[t].rows; r++)
        if (m->reference.tables[t].hits[r]) check_row(m, t, r, i, buffer, stochastic ? &far : NULL);
    }
  }
  CHECK_NEAR(far.seen, far.expected, 5 * sqrt(far.expected) + 3);
  check_unchanged(m);
  reference_clear_gradient(&m->reference);
}

void check_backward(model *m, const tote_batch *batch, tote_view gradient, const tote_step *step) {
  inputs in = upload_inputs(batch, gradient, step);
  OK(tote_embedding_backward(context(), m->embedding, &m->tables, &in.batch, &in.gradient,
                             in.step));
  reference_accumulate(&m->reference, batch, &gradient, step);
  check_step(m, step, in.step->skipped);
}

void check_apply(model *m, const tote_sparse *sparse, const tote_step *step) {
  const tote_step *device = upload_step(step);
  const tote_buffer buffers[] = {sparse->rows, sparse->values, sparse->count};
  tote_view before[COUNT(buffers)];
  for (int i = 0; i < COUNT(buffers); i++) before[i] = download(buffers[i]);
  OK(tote_embedding_apply(context(), m->embedding, &m->tables, sparse, device));
  for (int i = 0; i < COUNT(buffers); i++) CHECK(same_bits(download(buffers[i]), before[i]));
  check_step(m, step, device->skipped);
}

void check_norms(model *m, const tote_batch *batch, tote_view gradient, const tote_step *step) {
  inputs in = upload_inputs(batch, gradient, step);
  const tote_buffer device = device_buffer(TOTE_FP32, m->reference.table_count);
  OK(tote_embedding_gradient_norms(context(), m->embedding, &in.batch, &in.gradient, in.step,
                                   &device));
  const tote_view norms = download(device);
  reference_accumulate(&m->reference, batch, &gradient, step);
  for (int64_t t = 0; t < norms.count; t++) {
    const reference_table *table = &m->reference.tables[t];
    double squares = 0, mass = 0;
    for (int64_t i = 0; i < table->rows * table->width; i++) {
      squares += table->gradient[i] * table->gradient[i];
      mass += table->mass[i] * table->mass[i];
    }
    if (isfinite((float)mass))
      CHECK_NEAR(element(norms, t), sqrt(squares),
                 (SUM_ERROR + UPDATE_ERROR + COLUMN_ERROR * (double)table->width) * sqrt(mass));
    if (!isfinite(squares)) CHECK(!isfinite(element(norms, t)));
  }
  reference_clear_gradient(&m->reference);
}

void check_split_step(model *m, const tote_batch *batch, tote_view gradient,
                      const tote_step *step) {
  int64_t ids = batch->ids.count, rows = m->info.total_rows;
  tote_sparse sparse = new_sparse(m, ids < rows ? ids : rows);
  accumulate(m, batch, gradient, step, &sparse);
  check_sparse(m, &sparse, 0);
  check_apply(m, &sparse, step);
}

void check_every_call(model *m, const tote_batch *batch, tote_type type, const tote_step *step) {
  tote_view gradient = random_gradient(m, batch, type);
  check_forward(m, batch, type);
  if (batch->weights.count) check_weight_gradient(m, batch, gradient, step, (tote_view){0});
  check_dense_gradient(m, batch, gradient, step);
  check_norms(m, batch, gradient, step);
  check_split_step(m, batch, gradient, step);
  check_backward(m, batch, gradient, step);
}
