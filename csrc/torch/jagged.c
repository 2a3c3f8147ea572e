/* This file has the kernels of tote/jagged.h, which convert and multiply jagged tensors. The
 * functions of the same names in tote/torch/_jagged.py describe them. */
#include "kernels.h"

/* Converts `source` into `result`. One of them is `a.dense`, and the other is its jagged form.
 * `second` is NULL, or one more term of the source's shape. */
static void convert(call *c, tensor *source, tensor *second, tensor *result,
                    dense_to_jagged_args a) {
  REQUIRE(c, a.padding == 0 || type_of(source->dtype) >= 0,
          "padding is %g, but a tensor that is %s can only be padded with 0", a.padding,
          dtype_name(source->dtype));
  if (a.operand)
    REQUIRE(c, equal(a.operand->shape, result->shape), "%s is %s; make it %s", a.operand->name,
            show(c, a.operand->shape), show(c, result->shape));
  tote_segments *levels = SCRATCH(c, tote_segments, a.levels.count);
  for (int64_t i = 0; i < a.levels.count; i++) levels[i] = segments(c, a.levels.at[i], a.form);
  const tote_jagged jagged = {.struct_size = sizeof jagged,
                              .levels = levels,
                              .max_lengths = a.dense->shape.at + 1,
                              .level_count = (int32_t)a.levels.count,
                              .width =
                                  product(c, slice(a.dense->shape, a.levels.count + 1, INT64_MAX)),
                              .padding = a.padding,
                              .operation = a.multiply ? TOTE_MULTIPLY : TOTE_ADD,
                              .operand = view(c, a.operand),
                              .second = view(c, second)};
  if (jagged.width)
    check(c, (result == a.dense ? tote_jagged_to_dense : tote_dense_to_jagged)(
                 context(c), &jagged, RAW_VIEW(c, source), RAW_BUFFER(c, result)));
}

static void require_levels(call *c, tensors levels, bool fits, const char *what) {
  REQUIRE(c, levels.count && fits,
          "there are %" PRId64 " levels; pass one or more, and %s for each", levels.count, what);
}

tensor *op_jagged_to_dense(call *c, jagged_to_dense_args a) {
  require_levels(c, a.levels, a.max_lengths.count == a.levels.count, "one of max_lengths");
  const ints outer = concat(c, INTS(segment_count(a.levels.at[0], a.form)), a.max_lengths);
  tensor *dense = pooled_empty(c, a.values->dtype, concat(c, outer, row_shape(a.values)));
  convert(c, a.values, NULL, dense,
          (dense_to_jagged_args){dense, a.levels, a.form, .padding = a.padding,
                                 .operand = a.operand, .multiply = a.multiply});
  return dense;
}

tensor *dense_to_jagged_plus(call *c, dense_to_jagged_args a, tensor *second) {
  require_levels(c, a.levels, a.dense->shape.count > a.levels.count,
                 "a dimension of dense after the first");
  const int64_t total = a.total.given ? a.total.value
                        : a.operand   ? size(c, a.operand, 0)
                                      : total_of(c, a.levels.at[a.levels.count - 1], a.form);
  const ints row = slice(a.dense->shape, a.levels.count + 1, INT64_MAX);
  tensor *values = empty(c, a.dense->dtype, concat(c, INTS(total), row));
  convert(c, a.dense, second, values, a);
  return values;
}

tensor *op_dense_to_jagged(call *c, dense_to_jagged_args a) {
  return dense_to_jagged_plus(c, a, NULL);
}

/* ---- Products */

static tote_jagged_product product_of(call *c, multiply_jagged_args a) {
  const ints vectors = a.vectors->shape, values = a.values->shape;
  REQUIRE(c, vectors.count == 3 && values.count == 3 && vectors.at[1] == values.at[1],
          "vectors is %s and values %s; give both three dimensions, with the heads in the middle",
          show(c, vectors), show(c, values));
  return (tote_jagged_product){.struct_size = sizeof(tote_jagged_product),
                               .segments = segments(c, a.segments, a.form),
                               .heads = values.at[1],
                               .max_length = vectors.at[2],
                               .width = values.at[2],
                               .vectors = view(c, a.vectors),
                               .values = view(c, a.values)};
}

tensor *op_multiply_jagged(call *c, multiply_jagged_args a) {
  const tote_jagged_product factors = product_of(c, a);
  tensor *output = empty(c, a.values->dtype, with_rows(c, size(c, a.vectors, 0), a.values));
  if (output->count) check(c, tote_multiply_jagged(context(c), &factors, BUFFER(c, output)));
  return output;
}

tuple op_multiply_jagged_gradient(call *c, multiply_jagged_gradient_args a) {
  const tote_jagged_product factors =
      product_of(c, (multiply_jagged_args){a.vectors, a.values, a.segments, a.form});
  tensor *of_vectors = empty(c, a.vectors->dtype, a.vectors->shape);
  tensor *of_values = empty(c, a.values->dtype, a.values->shape);
  if (!a.given->count) return (tuple){.at = {zeroed(c, of_vectors), zeroed(c, of_values)}};
  check(c, tote_multiply_jagged_gradient(context(c), &factors, VIEW(c, a.given),
                                         BUFFER(c, of_vectors), BUFFER(c, of_values)));
  return (tuple){.at = {of_vectors, of_values}};
}

/* ---- Softmax */

static tote_jagged_softmax softmax_of(call *c, softmax_jagged_args a) {
  return (tote_jagged_softmax){.struct_size = sizeof(tote_jagged_softmax),
                               .segments = segments(c, a.segments, a.form),
                               .max_length = a.max_length,
                               .width = product(c, row_shape(a.values))};
}

tensor *op_softmax_jagged(call *c, softmax_jagged_args a) {
  const tote_jagged_softmax softmax = softmax_of(c, a);
  tensor *output = empty(c, a.values->dtype, a.values->shape);
  if (softmax.width)
    check(c, tote_softmax_jagged(context(c), &softmax, VIEW(c, a.values), BUFFER(c, output)));
  return output;
}

tensor *op_softmax_jagged_gradient(call *c, softmax_jagged_gradient_args a) {
  const tote_jagged_softmax softmax =
      softmax_of(c, (softmax_jagged_args){a.output, a.segments, a.form, a.max_length});
  tensor *result = empty(c, a.output->dtype, a.output->shape);
  if (softmax.width)
    check(c, tote_softmax_jagged_gradient(context(c), &softmax, VIEW(c, a.output), VIEW(c, a.given),
                                          BUFFER(c, result)));
  return result;
}
