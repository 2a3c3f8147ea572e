/* Sums, ranges and selections over segments. */
#include "ops/pipeline.h"

tote_status tote_cumsum(tote_context *context, tote_form form, int64_t rows,
                        const tote_view *values, const tote_buffer *sums) {
  int64_t length = 0;
  TOTE_TRY(tote_begin_call(context));
  TOTE_REQUIRE(form == TOTE_OFFSETS || form == TOTE_STARTS || form == TOTE_ENDS,
               "form is %d; use TOTE_OFFSETS, TOTE_STARTS or TOTE_ENDS", (int)form);
  TOTE_TRY(tote_check_range("rows", rows, 0, TOTE_MAX_BYTES));
  TOTE_TRY(tote_check_input("values", values, TOTE_INTS));
  TOTE_TRY(tote_check_multiple("values", values->count, rows, "rows", &length));
  TOTE_TRY(tote_check_result("sums", sums, TOTE_INTS, values->count + (form == TOTE_OFFSETS) * rows,
                             "one for each value, and for TOTE_OFFSETS one more in each row"));
  const tote_scan_job job = {.name = TOTE_IN_VALUES,
                             .from = *values,
                             .to = *sums,
                             .rows = rows,
                             .length = length - (form == TOTE_STARTS),
                             .from_stride = length,
                             .lead = form != TOTE_ENDS};
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) tote_enqueue_scan(&pipeline, &job);
  return pipeline.status;
}

tote_status tote_ranges(tote_context *context, const tote_segments *segments,
                        const tote_buffer *positions) {
  const tote_name name = TOTE_IN_SEGMENTS;
  tote_copy_job job = {.copy_mode = TOTE_FILL_COUNT, .width = 1, .name = TOTE_IN_POSITIONS};
  TOTE_TRY(tote_begin_call(context));
  TOTE_REQUIRE_POINTER(segments);
  TOTE_TRY(tote_check_segments(name, segments, &job.count));
  TOTE_TRY(tote_check_buffer("positions", positions, TOTE_INTS));
  job.to = *positions;
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    job.csr_offsets =
        tote_enqueue_csr_offsets(&pipeline, name, segments, TOTE_COVERS, positions->count);
    tote_enqueue_copy(&pipeline, &job);
  }
  return pipeline.status;
}

tote_status tote_invert_permutation(tote_context *context, const tote_view *permutation,
                                    const tote_buffer *inverse) {
  TOTE_TRY(tote_begin_call(context));
  TOTE_TRY(tote_check_input("permutation", permutation, TOTE_INTS));
  const int64_t count = permutation->count;
  const unsigned types = count > INT32_MAX ? TOTE_ONLY(TOTE_INT64) : TOTE_INTS;
  TOTE_TRY(tote_check_array("permutation", *permutation, types));
  TOTE_TRY(tote_check_result("inverse", inverse, types, count, "as many as the permutation"));
  const tote_invert m = {*permutation, *inverse};
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) tote_enqueue_invert(&pipeline, &m);
  return pipeline.status;
}

/* ---- Sums */

static void enqueue_sums(tote_pipeline *pipeline, tote_sums m) {
  if (!m.count) return;
  const int64_t blocks = m.values.count / TOTE_SUM_BLOCK;
  m.blocks = tote_pipeline_alloc(pipeline, blocks, sizeof(tote_partial));
  if (m.csr_offsets || m.width >= TOTE_SUM_BLOCK)
    TOTE_ENQUEUE_VECTOR_MAP(pipeline, block_sums, &m, blocks, TOTE_SUM_BLOCK / 4, TOTE_SUM_BLOCK);
  const int64_t length = tote_min(m.values.count / m.count, TOTE_SUM_BLOCK);
  TOTE_ENQUEUE_VECTOR_MAP(pipeline, sums, &m, m.count, 8 + length / 4, length);
}

tote_status tote_segment_sums(tote_context *context, const tote_segments *segments, int64_t width,
                              const tote_view *values, const tote_buffer *sums) {
  const tote_name name = TOTE_IN_SEGMENTS;
  tote_sums m = {.name = TOTE_IN_VALUES, .width = width};
  TOTE_TRY(tote_begin_call(context));
  TOTE_REQUIRE_POINTER(segments);
  TOTE_TRY(tote_check_segments(name, segments, &m.count));
  TOTE_TRY(tote_validate_factor("width", &m.width, TOTE_MAX_BYTES));
  TOTE_TRY(tote_check_input("values", values, TOTE_FLOATS | TOTE_INTS));
  const unsigned types = values->count && !tote_is_float(values->type)
                             ? TOTE_INTS
                             : tote_typed_as(*values, TOTE_FLOATS | TOTE_INTS);
  TOTE_TRY(tote_check_result("sums", sums, types, m.count, "one for each segment"));
  m.values = values->count ? *values : (tote_view){.type = sums->type};
  m.sums = *sums;
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    m.csr_offsets =
        tote_enqueue_csr_offsets(&pipeline, name, segments, TOTE_WITHIN, values->count / m.width);
    enqueue_sums(&pipeline, m);
  }
  return pipeline.status;
}

/* ---- Selecting segments */

typedef struct selecting {
  tote_selection s;
  int64_t choices, picks; /* in one group, and in all */
  int64_t rows;           /* of the values; negative if there are none to count */
} selecting;

static tote_status read_selection(const tote_selection *selection, selecting *c) {
  int64_t count = 0, spans = 0;
  TOTE_TRY(TOTE_READ(c->s, selection, width));
  TOTE_TRY(tote_check_segments(TOTE_IN_SELECTION_SEGMENTS, &c->s.segments, &count));
  TOTE_TRY(tote_check_array("selection.indices", c->s.indices, TOTE_INTS));
  TOTE_TRY(tote_validate_factor("selection.groups", &c->s.groups, TOTE_MAX_BYTES));
  TOTE_TRY(tote_validate_factor("selection.span", &c->s.span, TOTE_MAX_BYTES));
  TOTE_TRY(tote_validate_factor("selection.width", &c->s.width, TOTE_MAX_SUMMED_WIDTH));
  TOTE_TRY(
      tote_check_multiple("selection.segments", count, c->s.span, "of selection.span", &spans));
  TOTE_TRY(tote_check_multiple("selection.segments, counted in spans,", spans, c->s.groups,
                               "of selection.groups", &c->choices));
  c->picks = c->s.indices.count;
  c->rows = -1;
  return tote_check_product("selection.groups", &c->picks, c->s.groups);
}

static tote_pick pick_of(tote_pipeline *pipeline, const selecting *c) {
  return (tote_pick){.name = TOTE_IN_INDICES,
                     .indices = c->s.indices,
                     .count = tote_divisor_of((uint64_t)c->s.indices.count),
                     .choices = c->choices,
                     .step = c->s.span,
                     .sources = tote_pipeline_alloc(pipeline, c->picks, sizeof(tote_source))};
}

/* A job that has the cuts and the sources of the result. `lengths` and `sum` are optional. */
static tote_copy_job enqueue_selection(tote_pipeline *pipeline, const selecting *c,
                                       tote_total total, tote_buffer lengths, tote_buffer sum) {
  const tote_extent fit = c->rows < 0 ? TOTE_WITHIN : TOTE_PREFIX;
  tote_segments segments = c->s.segments;
  tote_pick pick = pick_of(pipeline, c);
  if (segments.form == TOTE_LENGTHS && c->s.span > 1) { /* a sum costs less than a running sum */
    const tote_buffer spans = tote_pipeline_alloc_int64s(pipeline, c->s.groups * c->choices);
    enqueue_sums(pipeline, (tote_sums){TOTE_IN_SELECTION_SEGMENTS, NULL, spans.count, c->s.span,
                                       segments.array, true, NULL, spans});
    segments.array = tote_view_of(spans);
    pick.step = 1;
  }
  pick.csr_offsets = tote_enqueue_csr_offsets(pipeline, TOTE_IN_SELECTION_SEGMENTS, &segments, fit,
                                              c->rows < 0 ? TOTE_ANY_ROWS : c->rows);
  pick.lengths =
      lengths.count && c->s.span == 1 ? lengths : tote_pipeline_alloc_int64s(pipeline, c->picks);
  TOTE_ENQUEUE_MAP(pipeline, pick, &pick, c->picks, 4);
  return (tote_copy_job){.count = c->picks,
                         .csr_offsets = tote_enqueue_lengths(
                             pipeline, TOTE_IN_SELECTION, tote_view_of(pick.lengths), total, sum),
                         .sources = pick.sources,
                         .name = TOTE_IN_SELECTED_ROWS};
}

static void enqueue_span_lengths(tote_pipeline *pipeline, const selecting *c, tote_buffer lengths) {
  const tote_pick pick = pick_of(pipeline, c);
  TOTE_ENQUEUE_MAP(pipeline, pick, &pick, c->picks, 4);
  tote_enqueue_copy(pipeline, &(tote_copy_job){.count = c->picks,
                                               .length = 1,
                                               .sources = pick.sources,
                                               .width = c->s.span,
                                               .to = lengths,
                                               .from = c->s.segments.array});
}

static void enqueue_padded_copy(tote_pipeline *pipeline, tote_copy_job *job,
                                tote_copy_mode copy_mode, int64_t width, tote_view from,
                                tote_buffer to) {
  job->copy_mode = copy_mode;
  job->width = width;
  job->from = from;
  job->to = to;
  tote_enqueue_copy(pipeline, job);
}

/* Brings `total` down to the rows of one more result. Exact results must all have as many. */
static tote_status limit_to(tote_total *total, tote_name name, int64_t rows) {
  TOTE_REQUIRE(!total->name || total->fit != TOTE_FILLS || rows == total->rows,
               "%s has %" PRId64 " rows; with selected.exact it must have the %" PRId64 " of %s",
               tote_name_text(name), rows, total->rows, tote_name_text(total->name));
  if (!total->name || rows < total->rows) *total = (tote_total){name, total->fit, rows};
  return TOTE_OK;
}

static tote_status check_selected(const selecting *c, const tote_selected *out, tote_view values,
                                  tote_view weights) {
  const tote_segments *segments = &c->s.segments;
  int64_t lengths = c->picks;
  TOTE_TRY(tote_check_product("selection.span", &lengths, c->s.span));
  TOTE_REQUIRE(
      segments->form == TOTE_LENGTHS || !out->lengths.count,
      "selected.lengths needs selection.segments as TOTE_LENGTHS; pass those, or leave it out");
  TOTE_REQUIRE(segments->form != TOTE_STARTS || c->rows >= 0,
               "values is NULL, so TOTE_STARTS has no end; pass the values, or another form");
  TOTE_REQUIRE(c->rows >= 0 || !(out->values.count || out->weights.count || weights.count),
               "values is NULL, but selected.values or weights are given; pass the values");
  TOTE_REQUIRE(weights.count || !out->weights.count || !values.count,
               "weights is empty, but selected.weights is not; pass both or neither");
  TOTE_TRY(
      tote_check_buffer("selected.values", &out->values, tote_typed_as(values, TOTE_ANY_TYPE)));
  TOTE_TRY(
      tote_check_buffer("selected.weights", &out->weights, tote_typed_as(weights, TOTE_ANY_TYPE)));
  TOTE_TRY(tote_check_buffer("selected.rows", &out->rows, TOTE_INTS));
  TOTE_TRY(tote_check_optional("selected.lengths", tote_view_of(out->lengths),
                               tote_typed_as(segments->array, TOTE_INTS), lengths,
                               "one for each selected segment"));
  return tote_check_optional("selected.total", tote_view_of(out->total), TOTE_INTS, 1, "the total");
}

tote_status tote_select_segments(tote_context *context, const tote_selection *selection,
                                 const tote_view *values, const tote_view *weights,
                                 const tote_selected *selected) {
  const tote_view none = {0}, from = values ? *values : none, weighted = weights ? *weights : none;
  selecting c;
  tote_selected out;
  int64_t weight_width = 0;
  TOTE_TRY(tote_begin_call(context));
  TOTE_TRY(read_selection(selection, &c));
  TOTE_TRY(TOTE_READ(out, selected, total));
  TOTE_TRY(tote_check_range("selected.exact", out.exact, 0, 1));
  TOTE_TRY(tote_check_array("values", from, TOTE_ANY_TYPE));
  TOTE_TRY(tote_check_array("weights", weighted, TOTE_ANY_TYPE));
  if (values)
    TOTE_TRY(tote_check_multiple("values", from.count, c.s.width, "of selection.width", &c.rows));
  TOTE_TRY(check_selected(&c, &out, from, weighted));
  if (weighted.count)
    TOTE_TRY(
        tote_check_multiple("weights", weighted.count, c.rows, "rows of values", &weight_width));

  /* An empty result that has a pointer is too small; one that has none is left out. */
  tote_total total = {.fit = out.exact ? TOTE_FILLS : TOTE_CAPACITY};
  if (out.values.data)
    TOTE_TRY(limit_to(&total, TOTE_IN_SELECTED_VALUES, out.values.count / c.s.width));
  if (out.weights.data && weight_width)
    TOTE_TRY(limit_to(&total, TOTE_IN_SELECTED_WEIGHTS, out.weights.count / weight_width));
  if (out.rows.data) TOTE_TRY(limit_to(&total, TOTE_IN_SELECTED_ROWS, out.rows.count));
  if (out.exact && !total.name)
    total.name = values ? TOTE_IN_SELECTED_VALUES : TOTE_IN_SELECTED_ROWS;

  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    tote_copy_job job = enqueue_selection(&pipeline, &c, total, out.lengths, out.total);
    if (out.lengths.count && c.s.span > 1) enqueue_span_lengths(&pipeline, &c, out.lengths);
    enqueue_padded_copy(&pipeline, &job, TOTE_FILL_COPY, c.s.width, from, out.values);
    enqueue_padded_copy(&pipeline, &job, TOTE_FILL_COPY, weight_width, weighted, out.weights);
    enqueue_padded_copy(&pipeline, &job, TOTE_FILL_COUNT, 1, none, out.rows);
  }
  return pipeline.status;
}

tote_status tote_select_segments_gradient(tote_context *context, const tote_selection *selection,
                                          const tote_view *gradient, const tote_buffer *result) {
  const tote_buffer none = {0};
  selecting c;
  tote_total total = {TOTE_IN_GRADIENT, TOTE_FILLS, 0};
  TOTE_TRY(tote_begin_call(context));
  TOTE_TRY(read_selection(selection, &c));
  TOTE_TRY(tote_check_input("gradient", gradient, TOTE_FLOATS));
  TOTE_TRY(tote_check_buffer("result", result, tote_typed_as(*gradient, TOTE_FLOATS)));
  const int64_t width = c.s.width;
  TOTE_TRY(
      tote_check_multiple("gradient", gradient->count, width, "of selection.width", &total.rows));
  TOTE_TRY(tote_check_multiple("result", result->count, width, "of selection.width", &c.rows));
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    tote_copy_job job = enqueue_selection(&pipeline, &c, total, none, none);
    const tote_buffer rows = tote_pipeline_alloc_int64s(&pipeline, total.rows);
    enqueue_padded_copy(&pipeline, &job, TOTE_FILL_COUNT, 1, tote_view_of(none), rows);
    const tote_sort_job keys =
        tote_enqueue_sort(&pipeline, TOTE_IN_GRADIENT, tote_view_of(rows), c.rows);
    tote_enqueue_row_sums(&pipeline, &keys, *gradient, width, width, *result);
  }
  return pipeline.status;
}
