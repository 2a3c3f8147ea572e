/* Jagged tensors and their dense form. */
#include "ops/pipeline.h"

typedef struct shape {
  tote_jagged j;
  tote_dense_sources map;
  int64_t rows;           /* of the values */
  int64_t dense_segments; /* the innermost ones */
} shape;

static tote_status read_shape(const tote_jagged *jagged, tote_view values, tote_view dense,
                              shape *s) {
  const char *lengths = "an entry of jagged.max_lengths";
  TOTE_TRY(TOTE_READ(s->j, jagged, second));
  TOTE_TRY(tote_check_range("jagged.level_count", s->j.level_count, 1, TOTE_MAX_LEVELS));
  TOTE_REQUIRE(s->j.levels && s->j.max_lengths,
               "jagged.levels or jagged.max_lengths is NULL; give each an entry for each level");
  TOTE_TRY(tote_validate_factor("jagged.width", &s->j.width, TOTE_MAX_BYTES));
  TOTE_TRY(tote_check_multiple("values", values.count, s->j.width, "of jagged.width", &s->rows));
  const int last = s->j.level_count - 1;
  s->map.levels = s->j.level_count;
  s->dense_segments = 1;
  for (int level = last; level >= 0; level--) {
    TOTE_TRY(
        tote_check_segments(TOTE_IN_LEVEL_0 + level, s->j.levels + level, s->map.counts + level));
    s->map.max_lengths[level] = s->j.max_lengths[level];
    if (level < last)
      TOTE_TRY(tote_check_product(lengths, &s->dense_segments, s->j.max_lengths[level]));
    s->map.strides[level] = s->dense_segments;
  }
  TOTE_TRY(
      tote_check_product("the count of jagged.levels[0]", &s->dense_segments, s->map.counts[0]));
  int64_t row = s->j.width, count = s->dense_segments;
  TOTE_TRY(tote_check_product(lengths, &row, s->j.max_lengths[last]));
  TOTE_TRY(tote_check_product("jagged.width times the last of max_lengths", &count, row));
  return tote_check_sized("dense", dense, TOTE_ANY_TYPE, count,
                          "the outer segments times max_lengths and the width");
}

static tote_status check_padding(double padding, tote_buffer to) {
  if (!to.count || tote_is_float(to.type)) return TOTE_OK;
  const double limit = to.type == TOTE_INT64 ? 0x1p63 : to.type == TOTE_INT32 ? 0x1p31 : 256;
  TOTE_REQUIRE(padding >= (to.type == TOTE_BYTE ? 0 : -limit) && padding < limit &&
                   padding == (double)(int64_t)padding,
               "jagged.padding is %g; it must be a whole number that %s can hold", padding,
               tote_type_name(to.type));
  return TOTE_OK;
}

static tote_status validate_copy_mode(const tote_jagged *j, tote_view from, tote_buffer to,
                                      tote_copy_job *job) {
  const bool combines = j->operand.count || j->second.count;
  const unsigned types = tote_typed_as(tote_view_of(to), TOTE_FLOATS) & TOTE_FLOATS;
  TOTE_TRY(check_padding(j->padding, to));
  TOTE_TRY(tote_check_range("jagged.operation", (int)j->operation, TOTE_ADD, TOTE_MULTIPLY));
  TOTE_REQUIRE(!combines || types,
               "jagged.operand and jagged.second need floats, not %s; leave them out",
               tote_type_name(to.type));
  TOTE_TRY(tote_check_optional("jagged.operand", j->operand, types, to.count, "as in the output"));
  TOTE_TRY(tote_check_optional("jagged.second", j->second, types, from.count, "as in the input"));
  *job = (tote_copy_job){.copy_mode = combines ? TOTE_FILL_COMBINE : TOTE_FILL_PAD,
                         .width = j->width,
                         .to = to,
                         .from = from,
                         .padding = j->padding,
                         .multiplies = j->operation == TOTE_MULTIPLY,
                         .operand = j->operand.data,
                         .second = j->second.data};
  return TOTE_OK;
}

static tote_status change_form(tote_context *context, const tote_jagged *jagged, bool to_dense,
                               const tote_view *from, const tote_buffer *to) {
  shape s;
  tote_copy_job job;
  TOTE_TRY(tote_begin_call(context));
  TOTE_TRY(tote_check_input(to_dense ? "values" : "dense", from, TOTE_ANY_TYPE));
  TOTE_TRY(
      tote_check_buffer(to_dense ? "dense" : "values", to, tote_typed_as(*from, TOTE_ANY_TYPE)));
  const tote_view output = tote_view_of(*to);
  TOTE_TRY(read_shape(jagged, to_dense ? *from : output, to_dense ? output : *from, &s));
  TOTE_TRY(validate_copy_mode(&s.j, *from, *to, &job));
  const int last = s.map.levels - 1;
  job.count = !to->count ? 0 : to_dense ? s.dense_segments : s.map.counts[last] + 1;
  job.length = s.map.max_lengths[last];
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    for (int level = 0; level < last; level++)
      s.map.csr_offsets[level] =
          tote_enqueue_csr_offsets(&pipeline, TOTE_IN_LEVEL_0 + level, s.j.levels + level,
                                   TOTE_COVERS, s.map.counts[level + 1]);
    s.map.csr_offsets[last] = tote_enqueue_csr_offsets(&pipeline, TOTE_IN_LEVEL_0 + last,
                                                       s.j.levels + last, TOTE_PREFIX, s.rows);
    job.sources = s.map.sources = tote_pipeline_alloc(&pipeline, job.count, sizeof(tote_source));
    job.csr_offsets = to_dense ? NULL
                               : tote_enqueue_tail(&pipeline, s.map.csr_offsets[last],
                                                   s.map.counts[last], s.rows);
    const tote_map map = to_dense ? TOTE_MAP_dense_sources : TOTE_MAP_jagged_sources;
    tote_enqueue_map(&pipeline, &(tote_map_job){map, &s.map, job.count, 1 + 8 * last, 0});
    tote_enqueue_copy(&pipeline, &job);
  }
  return pipeline.status;
}

tote_status tote_jagged_to_dense(tote_context *context, const tote_jagged *jagged,
                                 const tote_view *values, const tote_buffer *dense) {
  return change_form(context, jagged, true, values, dense);
}

tote_status tote_dense_to_jagged(tote_context *context, const tote_jagged *jagged,
                                 const tote_view *dense, const tote_buffer *values) {
  return change_form(context, jagged, false, dense, values);
}

/* ---- Products */

typedef struct multiplying {
  tote_jagged_product p;
  tote_product map;
  int64_t segments, rows, items, outputs;
  unsigned types;
} multiplying;

static tote_status read_product(const tote_jagged_product *product, multiplying *m) {
  tote_jagged_product *p = &m->p;
  TOTE_TRY(TOTE_READ(m->p, product, values));
  TOTE_TRY(tote_check_segments(TOTE_IN_PRODUCT_SEGMENTS, &p->segments, &m->segments));
  TOTE_TRY(tote_validate_factor("product.heads", &p->heads, TOTE_MAX_SUMMED_WIDTH));
  TOTE_TRY(tote_validate_factor("product.width", &p->width, TOTE_MAX_SUMMED_WIDTH));
  m->items = m->segments;
  TOTE_TRY(tote_check_product("product.heads", &m->items, p->heads));
  int64_t vectors = m->outputs = m->items;
  TOTE_TRY(tote_check_product("product.width", &m->outputs, p->width));
  TOTE_TRY(tote_check_product("product.max_length", &vectors, p->max_length));
  TOTE_TRY(tote_check_sized("product.vectors", p->vectors, TOTE_FLOATS, vectors,
                            "max_length for each segment and head"));
  m->types = tote_typed_as(p->vectors, TOTE_FLOATS);
  TOTE_TRY(tote_check_array("product.values", p->values, m->types));
  m->types = tote_typed_as(p->values, m->types);
  m->map = (tote_product){.segments = m->segments,
                          .heads = p->heads,
                          .max_length = p->max_length,
                          .width = p->width,
                          .vectors = p->vectors,
                          .values = p->values};
  return tote_check_multiple("product.values", p->values.count, p->heads * p->width,
                             "of heads times width", &m->rows);
}

static void enqueue_product(tote_pipeline *pipeline, multiplying *m, tote_map map,
                            const tote_buffer *to) {
  if (!to || !to->count) return;
  const bool has_tail = map == TOTE_MAP_values_gradient;
  if (has_tail)
    m->map.csr_offsets = tote_enqueue_tail(pipeline, m->map.csr_offsets, m->segments, m->rows);
  m->map.to = *to;
  const int64_t items = m->items + has_tail * m->p.heads;
  const int64_t cost = (1 + m->rows / tote_max(m->segments, 1)) * m->p.width / 2;
  tote_enqueue_map(pipeline, &(tote_map_job){map, &m->map, items, cost, m->p.width});
}

tote_status tote_multiply_jagged(tote_context *context, const tote_jagged_product *product,
                                 const tote_buffer *output) {
  multiplying m;
  TOTE_TRY(tote_begin_call(context));
  TOTE_TRY(read_product(product, &m));
  TOTE_TRY(
      tote_check_result("output", output, m.types, m.outputs, "a row for each segment and head"));
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    m.map.csr_offsets = tote_enqueue_csr_offsets(&pipeline, TOTE_IN_PRODUCT_SEGMENTS, &m.p.segments,
                                                 TOTE_PREFIX, m.rows);
    enqueue_product(&pipeline, &m, TOTE_MAP_product, output);
  }
  return pipeline.status;
}

tote_status tote_multiply_jagged_gradient(tote_context *context, const tote_jagged_product *product,
                                          const tote_view *gradient, const tote_buffer *of_vectors,
                                          const tote_buffer *of_values) {
  multiplying m;
  TOTE_TRY(tote_begin_call(context));
  TOTE_TRY(read_product(product, &m));
  TOTE_REQUIRE_POINTER(gradient);
  TOTE_TRY(tote_check_sized("gradient", *gradient, m.types, m.outputs, "as in the output"));
  if (of_vectors)
    TOTE_TRY(tote_check_result("of_vectors", of_vectors, m.types, m.p.vectors.count,
                               "as in the vectors"));
  if (of_values)
    TOTE_TRY(
        tote_check_result("of_values", of_values, m.types, m.p.values.count, "as in the values"));
  m.map.gradient = *gradient;
  tote_pipeline pipeline = {.context = context};
  while (tote_pipeline_next_pass(&pipeline)) {
    m.map.csr_offsets = tote_enqueue_csr_offsets(&pipeline, TOTE_IN_PRODUCT_SEGMENTS, &m.p.segments,
                                                 TOTE_PREFIX, m.rows);
    enqueue_product(&pipeline, &m, TOTE_MAP_vectors_gradient, of_vectors);
    enqueue_product(&pipeline, &m, TOTE_MAP_values_gradient, of_values);
  }
  return pipeline.status;
}
