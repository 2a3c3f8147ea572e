/* These fuzz cases cover the calls of tote/segments.h. */
#include "fuzz_case.h"

FUZZ_CASE(cumsum, SAME_BITS) {
  const tote_form forms[] = {TOTE_OFFSETS, TOTE_STARTS, TOTE_ENDS}, form = PICK(forms);
  const int64_t rows = few(), count = rows * many() * (1 + few());
  const bool floats = one_in(3);
  const tote_type type = !floats ? PICK(INDEX_TYPES) : one_in(4) ? TOTE_FP64 : PICK(FLOAT_TYPES);
  const tote_view values = input(numbers(type, count));
  const tote_buffer sums =
      output(floats ? type : PICK(INDEX_TYPES), count + (form == TOTE_OFFSETS) * rows);
  TRY(tote_cumsum(pointer(tested_context()), NUMBER(form), number(rows), pointer(&values),
                  pointer(&sums)));
}

FUZZ_CASE(ranges, SAME_BITS) {
  const segmentation c = random_segmentation(many());
  const tote_segments segments = segments_of(c);
  const tote_buffer positions = output(PICK(INDEX_TYPES), c.total);
  TRY(tote_ranges(pointer(tested_context()), pointer(&segments), pointer(&positions)));
}

FUZZ_CASE(invert_permutation, SAME_BITS) {
  const int64_t count = many() * (1 + few());
  int64_t *order = host_array(count, sizeof *order);
  for (int64_t i = 0; i < count; i++) {
    const int64_t other = random_below(i + 1);
    order[i] = order[other];
    order[other] = i;
  }
  const tote_view permutation = input(indices_of(order, count));
  const tote_buffer inverse = output(PICK(INDEX_TYPES), count);
  TRY(tote_invert_permutation(pointer(tested_context()), pointer(&permutation), pointer(&inverse)));
}

FUZZ_CASE(segment_sums, SAME_INTEGERS) {
  const segmentation c = random_segmentation(many());
  const tote_type type = (tote_type)random_below(TOTE_BYTE);
  const int64_t width = any_width(), given_width = factor(width);
  const tote_segments segments = segments_of(c);
  const tote_view values = input(numbers(type, (c.total + (c.count ? few() : 0)) * width));
  const tote_buffer sums = output(type, c.count);
  TRY(tote_segment_sums(pointer(tested_context()), pointer(&segments), given_width,
                        pointer(&values), pointer(&sums)));
}

typedef struct selecting {
  tote_selection selection;
  int64_t width, rows, picked_segments, picked_rows;
  tote_type length_type;
  tote_form form;
} selecting;

static selecting draw_selection(void) {
  const int64_t groups = 1 + random_below(3), span = 1 + random_below(3), choices = many();
  const int64_t count = choices ? many() : 0, *indices = draw_below(choices, count);
  const segmentation c = random_segmentation(groups * choices * span);
  selecting s = {.width = one_in(2) ? 1 : any_width(), .rows = c.total};
  s.form = (tote_form)random_below(4);
  s.picked_segments = groups * count * span;
  for (int64_t i = 0; i < s.picked_segments; i++)
    s.picked_rows +=
        c.lengths[(i / span / count * choices + indices[i / span % count]) * span + i % span];
  s.selection.segments = segments_as(c, s.form);
  s.length_type = s.selection.segments.array.type == TOTE_INT32 ? TOTE_INT32 : TOTE_INT64;
  s.selection.indices = input(indices_of(indices, count));
  s.selection.groups = factor(groups);
  s.selection.span = factor(span);
  s.selection.width = factor(s.width);
  return s;
}

FUZZ_CASE(select_segments, SAME_BITS) {
  const selecting s = draw_selection();
  const tote_type type = any_type(), weight_type = any_type();
  const int64_t room = s.picked_rows + few() / 3, weight_width = 1 + few();
  const bool has_values = s.form == TOTE_STARTS || !one_in(4), weighted = has_values && one_in(2);
  tote_view values = {0}, weights = {0};
  tote_selected selected = {0};
  if (has_values) values = input(numbers(type, s.rows * s.width));
  if (has_values) selected.values = output(type, room * s.width);
  if (weighted) weights = input(numbers(weight_type, s.rows * weight_width));
  if (weighted) selected.weights = output(weight_type, room * weight_width);
  if (one_in(2)) selected.rows = output(PICK(INDEX_TYPES), room);
  if (one_in(2)) selected.total = output(PICK(INDEX_TYPES), 1);
  if (s.form == TOTE_LENGTHS) selected.lengths = output(s.length_type, s.picked_segments);
  selected.exact = number(has_values && room == s.picked_rows && one_in(2));
  TRY(tote_select_segments(pointer(tested_context()), GIVEN(s.selection),
                           has_values ? pointer(&values) : NULL,
                           weighted ? pointer(&weights) : NULL, GIVEN(selected)));
}

FUZZ_CASE(select_segments_gradient, SAME_INTEGERS) {
  const selecting s = draw_selection();
  const tote_type type = PICK(FLOAT_TYPES);
  const tote_view gradient = input(numbers(type, s.picked_rows * s.width));
  const tote_buffer result = output(type, s.rows * s.width);
  TRY(tote_select_segments_gradient(pointer(tested_context()), GIVEN(s.selection),
                                    pointer(&gradient), pointer(&result)));
}

static const int64_t *host_list(const int64_t *values, int64_t count) {
  return pointer(content((tote_view){values, count, TOTE_INT64}).data);
}

/* Adds the elements of the matrices and of the selection to the two counts. */
static tote_row_selection draw_rows(int64_t *elements, int64_t *selected) {
  const int64_t listed_count = few(), matrices = listed_count ? listed_count : 1, most = many();
  const bool side_by_side = listed_count && one_in(2);
  int64_t *rows = host_array(matrices, 8), *widths = host_array(matrices, 8);
  int64_t *counts = host_array(matrices, 8), *indices = host_array(matrices * most, 8), count = 0;
  for (int64_t m = 0; m < matrices; m++) {
    counts[m] = side_by_side ? most : random_below(most + 1);
    rows[m] = (counts[m] > 0) + many();
    widths[m] = any_width();
    for (int64_t i = 0; i < counts[m]; i++) indices[count++] = random_below(rows[m]);
    *elements += rows[m] * widths[m];
    *selected += counts[m] * widths[m];
  }
  tote_row_selection s = {.indices = input(indices_of(indices, count))};
  s.width = listed_count ? number(0) : factor(*widths);
  s.side_by_side = NUMBER(side_by_side);
  s.matrix_count = list_length(listed_count);
  s.rows = host_list(rows, matrices);
  s.widths = host_list(widths, matrices);
  s.counts = host_list(counts, matrices);
  return s;
}

FUZZ_CASE(select_rows, SAME_BITS) {
  int64_t elements = 0, selected = 0;
  const tote_row_selection selection = draw_rows(&elements, &selected);
  const tote_type type = any_type();
  const tote_view values = input(numbers(type, elements));
  const tote_buffer result = output(type, selected);
  TRY(tote_select_rows(pointer(tested_context()), GIVEN(selection), pointer(&values),
                       pointer(&result)));
}

FUZZ_CASE(select_rows_gradient, SAME_INTEGERS) {
  int64_t elements = 0, selected = 0;
  const tote_row_selection selection = draw_rows(&elements, &selected);
  const tote_type type = PICK(FLOAT_TYPES);
  const tote_view gradient = input(numbers(type, selected));
  const tote_buffer result = output(type, elements);
  TRY(tote_select_rows_gradient(pointer(tested_context()), GIVEN(selection), pointer(&gradient),
                                pointer(&result)));
}

static void group_case(bool backward) {
  const int64_t count = few();
  int64_t *widths = host_array(count, 8);
  tote_view *indices = host_array(count, sizeof *indices);
  tote_view *sources = host_array(count, sizeof *sources);
  tote_buffer *outputs = host_array(count, sizeof *outputs);
  for (int64_t m = 0; m < count; m++) {
    const int64_t picks = many(), rows = (picks > 0) + many();
    const tote_type type = backward ? PICK(FLOAT_TYPES) : any_type();
    widths[m] = any_width();
    indices[m] = input(indices_of(draw_below(rows, picks), picks));
    sources[m] = input(numbers(type, (backward ? picks : rows) * widths[m]));
    outputs[m] = output(type, (backward ? rows : picks) * widths[m]);
  }
  tote_row_group group = {.count = list_length(count)};
  group.indices = pointer(indices);
  group.widths = host_list(widths, count);
  TRY((backward ? tote_select_group_gradient : tote_select_group)(
      pointer(tested_context()), GIVEN(group), pointer(sources), pointer(outputs)));
}

FUZZ_CASE(select_group, SAME_BITS) { group_case(false); }
FUZZ_CASE(select_group_gradient, SAME_INTEGERS) { group_case(true); }
