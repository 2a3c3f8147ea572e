/* These tests check the layout operators, which move blocks of columns. */
#include "operators.h"

CASE(layout, permute_columns) {
  for (int trial = 0; next_trial(&trial);) {
    const int64_t rows = trial_size(9, 1000), unit = (int64_t[]){1, 3, 8}[random_below(3)];
    const list widths = random_list(random_below(12), 0, 9), starts = offsets_of(widths);
    const bool ordered = widths.count && !one_in(3), stacked = one_in(2);
    list order =
        ordered ? random_list(1 + random_below(14), 0, widths.count - 1) : zeros(widths.count);
    for (int64_t i = 0; !ordered && i < order.count; i++) order.at[i] = (double)i;
    const list values = random_list(rows * last_of(starts) * unit, 0, 100);
    list expected = {0};
    for (int64_t n = 0; n < rows * order.count; n++) {
      const int64_t row = stacked ? n % rows : n / order.count;
      const int64_t block = get(order, stacked ? n / rows : n % order.count);
      append_range(&expected, values, (row * last_of(starts) + get(starts, block)) * unit,
                   get(widths, block) * unit);
    }
    tote_column_order o = {sizeof o, rows, any_segments(widths), unit, .stacked = stacked};
    if (ordered) o.order = input(any_int(), order);
    const tote_buffer output = device_buffer(any_type(), expected.count);
    OK(tote_permute_columns(context(), &o, IN(input(output.type, values)), &output));
    CHECK_LIST(output, expected);
  }
}

CASE(layout, bad_orders) {
  const tote_view values = FLOATS(1, 2, 3, 4, 5, 6);
  tote_column_order o = {sizeof o, 2, {INTS(2, 1), TOTE_LENGTHS}, .order = INTS(1, 2)};
  FAILS(tote_permute_columns(context(), &o, &values, OUT(TOTE_FP32, 6)), TOTE_INVALID_DATA,
        "order.order[1] is 2");
  o.order = INTS(0, 0);
  FAILS(tote_permute_columns(context(), &o, &values, OUT(TOTE_FP32, 6)), TOTE_INVALID_DATA,
        "output must have the 4", "has 3");
  FAILS(tote_permute_columns(context(), &o, &values, OUT(TOTE_FP32, 7)), TOTE_INVALID_ARGUMENT,
        "order.rows");
  o.rows = 3;
  FAILS(tote_permute_columns(context(), &o, &values, OUT(TOTE_FP32, 12)), TOTE_INVALID_DATA,
        "order.blocks.array covers 3", "has 2");
}

enum { MOST = 4, FIELDS = 6 };

typedef struct side {
  int64_t count, widths[MOST];
} side;

/* Side 0 is the inputs of the blocks and side 1 their outputs. */
static void check_regroup(tote_regrouping r, const side sides[2], list blocks, tote_type type) {
  const int from = r.backward, to = !r.backward;
  list values[MOST], expected[MOST];
  tote_view inputs[MOST];
  tote_buffer outputs[MOST];
  for (int64_t i = 0; i < sides[from].count; i++) {
    values[i] = random_list(r.rows * sides[from].widths[i], 0, 9);
    inputs[i] = input(type, values[i]);
  }
  for (int64_t i = 0; i < sides[to].count; i++) {
    expected[i] = zeros(r.rows * sides[to].widths[i]);
    outputs[i] = device_buffer(type, expected[i].count);
  }
  for (int64_t b = 0; b < blocks.count; b += FIELDS) {
    const int64_t source = get(blocks, b + from), target = get(blocks, b + to);
    for (int64_t row = 0; row < r.rows; row++)
      for (int64_t c = 0; c < get(blocks, b + 4); c++)
        expected[target].at[row * sides[to].widths[target] + get(blocks, b + 2 + to) + c] +=
            values[source].at[row * sides[from].widths[source] + get(blocks, b + 2 + from) + c];
  }
  OK(tote_regroup(context(), &r, inputs, sides[from].count, outputs, sides[to].count));
  for (int64_t i = 0; i < sides[to].count; i++) CHECK_LIST(outputs[i], expected[i]);
}

CASE(layout, regroup) {
  for (int trial = 0; next_trial(&trial);) {
    side sides[2] = {{1 + random_below(MOST), {0}}, {1 + random_below(MOST), {0}}};
    const int64_t key_count = 1 + random_below(20), unit = one_in(2) ? 4 : 1;
    const list keys = zeros(3 * key_count);
    for (int64_t k = 0; k < key_count; k++) {
      const int64_t source = random_below(sides[0].count), width = random_below(9) * unit;
      keys.at[3 * k] = (double)source;
      keys.at[3 * k + 1] = (double)sides[0].widths[source];
      keys.at[3 * k + 2] = (double)width;
      sides[0].widths[source] += width;
    }
    list blocks = {0};
    for (int64_t n = random_below(40); n > 0; n--) {
      const int64_t key = 3 * random_below(key_count), target = random_below(sides[1].count);
      int64_t *width = sides[1].widths + target;
      *width += one_in(5) * unit;
      append_range(&blocks,
                   LIST(get(keys, key), target, get(keys, key + 1), *width, get(keys, key + 2), -n),
                   0, FIELDS);
      *width += get(keys, key + 2);
    }
    tote_regrouping r = {sizeof r, trial_size(6, 1000), input(any_int(), blocks),
                         .block_stride = FIELDS};
    check_regroup(r, sides, blocks, any_type());
    r.backward = 1;
    check_regroup(r, sides, blocks, any_real());
  }
}

CASE(layout, merge) {
  for (int trial = 0; next_trial(&trial);) {
    const bool adds = trial % 2;
    const int64_t usual = random_below(trial % 4 == 1 ? 200 : 70);
    side sides[2] = {{1 + random_below(MOST), {0}}, {1, {adds ? usual : 0}}};
    list blocks = {0};
    for (int64_t i = 0; i < sides[0].count; i++) {
      const int64_t width = sides[0].widths[i] = adds ? usual : random_below(70);
      append_range(&blocks, LIST(i, 0, 0, adds ? 0 : sides[1].widths[0], width, 0), 0, FIELDS);
      if (!adds) sides[1].widths[0] += width;
    }
    tote_regrouping r = {sizeof r, trial_size(6, 2000),
                         .merge = adds ? TOTE_MERGE_ADD : TOTE_MERGE_JOIN};
    for (; r.backward < 2; r.backward++)
      check_regroup(r, sides, blocks, adds ? any_real() : any_type());
  }
}

/* More than one launch's arguments hold. */
CASE(layout, many_parts) {
  const list values = random_list(300, 0, 1000);
  const tote_view all = input(TOTE_INT32, values);
  tote_view *parts = host_array(all.count, sizeof *parts);
  for (int64_t i = 0; i < all.count; i++)
    parts[i] = (tote_view){(const int32_t *)all.data + i, 1, TOTE_INT32};
  const tote_regrouping r = {sizeof r, 1, .merge = TOTE_MERGE_JOIN};
  const tote_buffer output = device_buffer(TOTE_INT32, all.count);
  OK(tote_regroup(context(), &r, parts, all.count, &output, 1));
  CHECK_LIST(output, values);
}

CASE(layout, bad_blocks) {
  const tote_view inputs[] = {FLOATS(1, 2, 3), FLOATS(4, 5), INTS(1, 2, 3)};
  const tote_buffer output = device_buffer(TOTE_FP32, 4);
  const struct {
    tote_view blocks;
    const char *message;
  } bad[] = {{INTS(2, 0, 0, 0, 1), "blocks[0] is 2"},
             {INTS(0, 1, 0, 0, 1), "blocks[1] is 1"},
             {INTS(0, 0, -1, 0, 1), "blocks[2] is -1"},
             {INTS(0, 0, 0, 5, 0), "blocks[3] is 5"},
             {INTS(1, 0, 1, 0, 2), "blocks[4] is 2"},
             {INTS(0, 0, 0, 2, 3), "blocks[4] is 3"},
             {INTS(0, 0, 0, 0, 3, 1, 0, 0, 2, 2), "block 1 of regrouping.blocks"},
             {INTS(0, 0, 0, 0, 3, 1, 0, 0, 0, 2), "columns of block 0"}};
  tote_regrouping r = {sizeof r, .rows = 1};
  for (int64_t i = 0; i < COUNT(bad); i++) {
    r.blocks = bad[i].blocks;
    FAILS(tote_regroup(context(), &r, inputs, 2, &output, 1), TOTE_INVALID_DATA, bad[i].message);
  }
  r.blocks = INTS(0, 0, 0, 0, 2, 0, 0, 1, 0, 2);
  FAILS(tote_regroup(context(), &r, inputs + 2, 1, OUT(TOTE_INT32, 2), 1), TOTE_INVALID_DATA,
        "floats to add");
  FAILS(tote_regroup(context(), &r, inputs, 3, &output, 1), TOTE_INVALID_ARGUMENT, "entry 2",
        "inputs.type");
  r = (tote_regrouping){sizeof r, 1, .merge = TOTE_MERGE_JOIN};
  FAILS(tote_regroup(context(), &r, inputs, 2, &output, 1), TOTE_INVALID_ARGUMENT, "4 columns",
        "ends at 5");
}
