/* These tests check the operators on jagged tensors. Floats are small whole numbers, so sums and
 * products are exact. */
#include "operators.h"

/* For each row of the dense form, the row of the values that it holds, or -1. */
static list dense_rows(const list *offsets, const int64_t *max_lengths, int levels) {
  list rows = zeros(offsets[0].count - 1);
  for (int64_t i = 0; i < rows.count; i++) rows.at[i] = (double)i;
  for (int level = 0; level < levels; level++) {
    list inner = {0};
    for (int64_t i = 0; i < rows.count; i++) {
      const int64_t segment = get(rows, i);
      for (int64_t k = 0; k < max_lengths[level]; k++) {
        const bool held =
            segment >= 0 && get(offsets[level], segment) + k < get(offsets[level], segment + 1);
        append(&inner, held ? offsets[level].at[segment] + (double)k : -1);
      }
    }
    rows = inner;
  }
  return rows;
}

static double operate(const tote_jagged *j, double a, double b) {
  return j->operation == TOTE_MULTIPLY ? a * b : a + b;
}

/* `sources` has the row of the input for each row of the output, or -1. */
static void check_form(tote_jagged j, bool to_dense, list sources, int64_t input_rows) {
  const bool has_operand = one_in(2), has_second = one_in(3);
  const tote_type type = has_operand || has_second ? any_float() : any_type();
  const list from = random_list(input_rows * j.width, 0, 100),
             second = random_list(from.count, -3, 3);
  const list expected = zeros(sources.count * j.width),
             operand = random_list(expected.count, -9, 9);
  j.padding = (double)(one_in(2) ? 0 : type == TOTE_BYTE ? 200 : -7);
  j.operation = one_in(2) ? TOTE_ADD : TOTE_MULTIPLY;
  if (has_operand) j.operand = input(type, operand);
  if (has_second) j.second = input(type, second);
  for (int64_t i = 0; i < expected.count; i++) {
    const int64_t row = get(sources, i / j.width), at = row * j.width + i % j.width;
    expected.at[i] = row < 0 ? j.padding : from.at[at];
    if (has_operand) expected.at[i] = operate(&j, operand.at[i], expected.at[i]);
    if (has_second && row >= 0) expected.at[i] = operate(&j, expected.at[i], second.at[at]);
  }
  const tote_buffer to = device_buffer(type, expected.count);
  OK((to_dense ? tote_jagged_to_dense : tote_dense_to_jagged)(context(), &j, IN(input(type, from)),
                                                              &to));
  CHECK_LIST(to, expected);
}

CASE(jagged, forms) {
  for (int trial = 0; next_trial(&trial);) {
    const int levels = trial % 10 == 9 ? 5 : trial % 2 ? 1 : 2 + (int)random_below(2);
    list offsets[5] = {0};
    tote_segments segments[5];
    int64_t max_lengths[5], rows = trial_size(7, levels == 1 ? 4000 : 600);
    for (int level = 0; level < levels; level++) {
      const list lengths = random_lengths(rows, levels == 1 ? 4 : 1);
      offsets[level] = offsets_of(lengths);
      segments[level] = any_segments(lengths);
      max_lengths[level] = one_in(12) ? 0 : 1 + random_below(levels == 1 ? 12 : 3);
      rows = last_of(offsets[level]);
    }
    const tote_jagged j = {sizeof j, segments, max_lengths, levels,
                           .width = one_in(3) ? 1 : 1 + random_below(20)};
    const list dense = dense_rows(offsets, max_lengths, levels), jagged = random_list(rows, -1, -1);
    for (int64_t i = 0; i < dense.count; i++)
      if (get(dense, i) >= 0) jagged.at[get(dense, i)] = (double)i;
    check_form(j, true, dense, rows);
    check_form(j, false, jagged, dense.count);
  }
}

CASE(jagged, bad_forms) {
  const tote_segments levels[] = {{INTS(1, 2), TOTE_LENGTHS}, {INTS(1, 1), TOTE_LENGTHS}};
  int64_t max_lengths[] = {2, 1};
  const tote_view values = INTS(1, 2);
  const tote_buffer dense = device_buffer(TOTE_INT32, 4);
  tote_jagged j = {sizeof j, levels, max_lengths, .level_count = 2};
  FAILS(tote_jagged_to_dense(context(), &j, &values, &dense), TOTE_INVALID_DATA,
        "jagged.levels[0].array covers 3", "has 2");
  FAILS(tote_dense_to_jagged(context(), &j, &values, &dense), TOTE_INVALID_ARGUMENT,
        "dense.count is 2");
  j.padding = 0.5;
  FAILS(tote_jagged_to_dense(context(), &j, &values, &dense), TOTE_INVALID_ARGUMENT,
        "jagged.padding is 0.5");
  j.padding = 0;
  j.second = values;
  FAILS(tote_jagged_to_dense(context(), &j, &values, &dense), TOTE_INVALID_ARGUMENT, "need floats");
  const int64_t bad_lengths[] = {-1, INT64_MAX};
  for (int64_t i = 0; i < 4; i++) {
    max_lengths[i / 2] = bad_lengths[i % 2];
    max_lengths[1 - i / 2] = 2;
    FAILS(tote_jagged_to_dense(context(), &j, &values, &dense), TOTE_INVALID_ARGUMENT,
          "max_lengths");
  }
  j.level_count = 6;
  FAILS(tote_jagged_to_dense(context(), &j, &values, &dense), TOTE_INVALID_ARGUMENT,
        "level_count is 6");
}

CASE(jagged, products) {
  for (int trial = 0; next_trial(&trial);) {
    const int64_t heads = 1 + random_below(3), most = random_below(9);
    const int64_t width =
        one_in(2) ? 4 + 4 * random_below(trial % 7 ? 9 : 40) : 1 + random_below(20);
    const list lengths = random_lengths(trial_size(9, 500), 3), offsets = offsets_of(lengths);
    const list vectors = random_list(lengths.count * heads * most, -9, 9);
    const list values = random_list(last_of(offsets) * heads * width, -9, 9);
    const list gradient = random_list(lengths.count * heads * width, -9, 9);
    const list sums[] = {zeros(gradient.count), zeros(vectors.count), zeros(values.count)};
    for (int64_t out = 0; out < gradient.count; out++) {
      const int64_t segment = out / width / heads;
      for (int64_t r = 0; r < most && r < get(lengths, segment); r++) {
        const int64_t v = out / width * most + r;
        const int64_t a = (get(offsets, segment) + r) * heads * width + out % (heads * width);
        sums[0].at[out] += vectors.at[v] * values.at[a];
        sums[1].at[v] += gradient.at[out] * values.at[a];
        sums[2].at[a] += gradient.at[out] * vectors.at[v];
      }
    }
    const tote_type type = any_float();
    const tote_jagged_product p = {
        sizeof p,           any_segments(lengths), heads, most, width, input(type, vectors),
        input(type, values)};
    tote_buffer results[3];
    for (int i = 0; i < 3; i++) results[i] = device_buffer(type, sums[i].count);
    const tote_view incoming = input(type, gradient);
    OK(tote_multiply_jagged(context(), &p, results));
    OK(tote_multiply_jagged_gradient(context(), &p, &incoming, results + 1,
                                     trial % 2 ? results + 2 : NULL));
    if (trial % 2 == 0)
      OK(tote_multiply_jagged_gradient(context(), &p, &incoming, NULL, results + 2));
    for (int i = 0; i < 3; i++) CHECK_LIST(results[i], sums[i]);
  }
  const tote_jagged_product p = {sizeof p,    {INTS(3), TOTE_LENGTHS}, 1, 2, 1, FLOATS(1, 2),
                                 FLOATS(1, 2)};
  FAILS(tote_multiply_jagged(context(), &p, OUT(TOTE_FP32, 1)), TOTE_INVALID_DATA, "covers 3");
  FAILS(tote_multiply_jagged(context(), &p, OUT(TOTE_FP16, 1)), TOTE_INVALID_ARGUMENT,
        "output.type");
}
