/* This file has the kernels of FBGEMM's operators on jagged tensors and their dense form. */
#include <math.h>
#include <string.h>

#include "kernels.h"

tensor *fbgemm_jagged_to_padded_dense(call *c, fbgemm_jagged_to_padded_dense_args a) {
  const int type = type_of(a.values->dtype);
  const bool is_float =
      type == TOTE_FP32 || type == TOTE_FP16 || type == TOTE_BF16 || type == TOTE_FP64;
  const double padding = is_float ? a.padding_value : trunc(a.padding_value);
  return op_jagged_to_dense(
      c, (jagged_to_dense_args){a.values, a.offsets, a.max_lengths, .padding = padding});
}

tensor *fbgemm_jagged_2d_to_dense(call *c, fbgemm_jagged_2d_to_dense_args a) {
  return op_jagged_to_dense(
      c, (jagged_to_dense_args){
             a.values, {1, &a.offsets}, INTS(a.max_sequence_length), .form = TOTE_OFFSETS});
}

tensor *fbgemm_jagged_1d_to_dense(call *c, fbgemm_jagged_1d_to_dense_args a) {
  return op_jagged_to_dense(c, (jagged_to_dense_args){a.values,
                                                      {1, &a.offsets},
                                                      INTS(a.max_sequence_length),
                                                      .padding = (double)a.padding_value});
}

tensor *fbgemm_pack_segments(call *c, fbgemm_pack_segments_args a) {
  return op_jagged_to_dense(
      c, (jagged_to_dense_args){a.t_in, {1, &a.lengths}, INTS(a.max_length), .form = TOTE_LENGTHS});
}

/* Returns jagged values together with the offsets that they were made by. */
static tuple with_offsets(call *c, dense_to_jagged_args a) {
  return (tuple){.at = {op_dense_to_jagged(c, a)}, .list = a.levels};
}

tuple fbgemm_dense_to_jagged(call *c, fbgemm_dense_to_jagged_args a) {
  return with_offsets(c, (dense_to_jagged_args){a.dense, a.x_offsets, .total = a.total_L});
}

tensor *fbgemm_jagged_dense_elementwise_add(call *c, fbgemm_jagged_dense_elementwise_add_args a) {
  const ints limits = slice(a.y->shape, 1, a.x_offsets.count + 1);
  return op_jagged_to_dense(
      c, (jagged_to_dense_args){a.x_values, a.x_offsets, limits, .operand = a.y});
}

tuple fbgemm_jagged_dense_elementwise_add_jagged_output(
    call *c, fbgemm_jagged_dense_elementwise_add_jagged_output_args a) {
  return with_offsets(c, (dense_to_jagged_args){a.y, a.x_offsets, .operand = a.x_values});
}

tuple fbgemm_jagged_dense_dense_elementwise_add_jagged_output(
    call *c, fbgemm_jagged_dense_dense_elementwise_add_jagged_output_args a) {
  const dense_to_jagged_args own = {a.y_0, a.x_offsets, .operand = a.x_values};
  /* One pass would round a narrower type once, where the composite rounds it twice. */
  if (a.y_1->dtype == torch.float32 && equal(a.y_0->shape, a.y_1->shape))
    return (tuple){.at = {dense_to_jagged_plus(c, own, a.y_1)}, .list = a.x_offsets};
  tensor *first = op_dense_to_jagged(c, own);
  return with_offsets(c, (dense_to_jagged_args){a.y_1, a.x_offsets, .operand = first});
}

tuple fbgemm_jagged_dense_elementwise_mul(call *c, fbgemm_jagged_dense_elementwise_mul_args a) {
  return with_offsets(
      c, (dense_to_jagged_args){a.y, a.x_offsets, .operand = a.x_values, .multiply = true});
}

tensor *fbgemm_batched_dense_vec_jagged_2d_mul(call *c,
                                               fbgemm_batched_dense_vec_jagged_2d_mul_args a) {
  const int64_t count = segment_count(a.a_offsets, TOTE_OFFSETS), vectors = size(c, a.v, 0);
  const int64_t heads = count && vectors ? vectors / count : 1;
  const int64_t width = size(c, a.a_values, 1) / (heads ? heads : 1);
  const multiply_jagged_args own = {
      reshape(c, a.v, INTS(count, heads, size(c, a.v, 1))),
      reshape(c, a.a_values, INTS(size(c, a.a_values, 0), heads, width)), a.a_offsets,
      TOTE_OFFSETS};
  return reshape(c, op_multiply_jagged(c, own), INTS(vectors, width));
}

tuple fbgemm_pack_segments_v2(call *c, fbgemm_pack_segments_v2_args a) {
  jagged_to_dense_args own = {a.t_in,
                              {1, &a.lengths},
                              INTS(a.max_length),
                              TOTE_LENGTHS,
                              .padding = a.pad_minf ? -INFINITY : 0};
  tensor *dense = op_jagged_to_dense(c, own);
  if (!a.return_presence_mask) return (tuple){.at = {dense}};
  const int64_t rows = size(c, a.t_in, 0);
  own.values =
      from_host(c, torch.boolean, INTS(rows), memset(scratch(c, rows, 1), 1, (size_t)rows));
  own.padding = 0;
  return (tuple){.at = {dense, op_jagged_to_dense(c, own)}};
}

tensors fbgemm_stacked_jagged_2d_to_dense(call *c, fbgemm_stacked_jagged_2d_to_dense_args a) {
  const int64_t keys = a.max_lengths_per_key.count, *starts = a.offset_per_key.at;
  REQUIRE(c,
          a.lengths->shape.count == 2 && size(c, a.lengths, 0) == keys &&
              a.offset_per_key.count == keys + 1,
          "lengths is %s and offset_per_key has %" PRId64 " entries; for %" PRId64
          " keys, make them [%" PRId64 ", batch size] and %" PRId64,
          show(c, a.lengths->shape), a.offset_per_key.count, keys, keys, keys + 1);
  tensor *values = packed(c, a.values), *lengths = packed(c, a.lengths);
  tensor **results = SCRATCH(c, tensor *, keys);
  for (int64_t key = 0; key < keys; key++) {
    tensor *bags = slice_rows(c, lengths, key, key + 1);
    results[key] = op_jagged_to_dense(
        c, (jagged_to_dense_args){slice_rows(c, values, starts[key], starts[key + 1]),
                                  {1, &bags},
                                  slice(a.max_lengths_per_key, key, key + 1),
                                  TOTE_LENGTHS,
                                  .padding = (double)a.padding_value});
  }
  return (tensors){keys, results};
}

tensors fbgemm_stacked_jagged_1d_to_dense(call *c, fbgemm_stacked_jagged_1d_to_dense_args a) {
  return fbgemm_stacked_jagged_2d_to_dense(
      c, (fbgemm_stacked_jagged_2d_to_dense_args){a.values, a.lengths, a.offset_per_key,
                                                  a.max_lengths_per_key, a.padding_value});
}

tuple fbgemm_jagged_softmax(call *c, fbgemm_jagged_softmax_args a) {
  const softmax_jagged_args own = {a.values, a.x_offsets, TOTE_OFFSETS, a.max_L};
  return (tuple){.at = {op_softmax_jagged(c, own), a.x_offsets}};
}

tuple fbgemm_jagged_slice(call *c, fbgemm_jagged_slice_args a) {
  return op_slice_segments(
      c, (slice_segments_args){a.x_values, a.x_lengths, a.slice_length, TOTE_LENGTHS, a.start});
}

tensor *fbgemm_jagged_1d_to_truncated_values(call *c, fbgemm_jagged_1d_to_truncated_values_args a) {
  const slice_segments_args own = {a.values, a.lengths, a.max_truncated_length,
                                   .form = TOTE_LENGTHS};
  return op_slice_segments(c, own).at[0];
}

tuple fbgemm_masked_select_jagged_1d(call *c, fbgemm_masked_select_jagged_1d_args a) {
  return op_mask_segments(c, (mask_segments_args){a.values, a.lengths, a.mask, TOTE_LENGTHS});
}

/* Writes the mask in one pass on the host. It returns NULL if the lengths do not fill it. */
static tensor *source_mask_on_host(call *c, fbgemm_get_source_mask_args a) {
  const tote_view sources = view_of_ints(c, a.num_sources);
  const tote_view targets = view_of_ints(c, a.num_targets);
  if (sources.count != targets.count || a.output_size < 1) return NULL;
  tensor *mask = empty(c, torch.boolean, INTS(a.output_size));
  enum { SHORT_RUN = 64 };
  int64_t left = mask->count;
  for (int64_t i = 0; i < sources.count; i++) {
    const int64_t set = int_at(sources, i), clear = int_at(targets, i);
    if (set < 0 || clear < 0 || set > left - clear) return NULL;
    char *flags = (char *)mask->data + mask->count - left;
    /* Writing too much costs less than a branch on each length. Later runs write over the rest. */
    if (set <= SHORT_RUN && clear <= SHORT_RUN && set + SHORT_RUN <= left) {
      memset(flags, 1, SHORT_RUN);
      memset(flags + set, 0, SHORT_RUN);
    } else {
      memset(flags, 1, (size_t)set);
      memset(flags + set, 0, (size_t)clear);
    }
    left -= set + clear;
  }
  return left ? NULL : mask;
}

/* Each run of sources or of targets is a request, whose flag is copied for each of its items. */
tensor *fbgemm_get_source_mask(call *c, fbgemm_get_source_mask_args a) {
  tensor *mask = c->device.type == torch.cpu ? source_mask_on_host(c, a) : NULL;
  if (mask) return mask;
  tensor *columns[] = {reshape(c, a.num_sources, INTS(a.num_sources->count, 1)),
                       reshape(c, a.num_targets, INTS(a.num_targets->count, 1))};
  tensor *runs = op_merge(c, (merge_args){.matrices = {2, columns}});
  uint8_t *flags = SCRATCH(c, uint8_t, runs->count);
  for (int64_t i = 0; i < runs->count; i++) flags[i] = i % 2 == 0;
  return op_reorder_requests(
      c, (reorder_requests_args){from_host(c, torch.boolean, INTS(runs->count), flags), runs,
                                 a.output_size, a.output_size, TOTE_LENGTHS, .broadcast = true});
}

/* Adds each weight and a count of 1 to a row of `sums`. For rows this narrow, one pass on the host
 * is many times faster than libtote's sums, which sort the indices. */
static tensor *tally_on_host(call *c, tensor *weights, tensor *indices, tensor *sums) {
  const tote_view rows = view_of_ints(c, indices);
  const int64_t row_count = size(c, sums, 0);
  const float *terms = packed(c, weights)->data;
  float(*pairs)[2] = sums->data;
  if (row_count) memset(pairs, 0, (size_t)row_count * sizeof *pairs);
  for (int64_t i = 0; i < rows.count; i++) {
    const int64_t row = int_at(rows, i);
    if (row < 0 || row >= row_count)
      fail(c, TOTE_INVALID_DATA,
           "reverse_indices[%" PRId64 "] is %" PRId64 "; make it at least 0 and below %" PRId64, i,
           row, row_count);
    pairs[row][0] += terms[i];
    pairs[row][1] += 1;
  }
  return sums;
}

tensor *fbgemm_jagged_acc_weights_and_counts(call *c, fbgemm_jagged_acc_weights_and_counts_args a) {
  REQUIRE(c, a.weights->shape.count == 1 && equal(a.weights->shape, a.reverse_indices->shape),
          "weights is %s and reverse_indices %s; give them the same one dimension",
          show(c, a.weights->shape), show(c, a.reverse_indices->shape));
  require_on_device(c, a.reverse_indices);
  tensor *weights = a.weights;
  if (weights->dtype != torch.float32) {
    weights = empty(c, torch.float32, a.weights->shape);
    assign(c, weights, a.weights);
  }
  const ints shape = INTS(a.num_unique_indices, 2), column = INTS(weights->count, 1);
  if (c->device.type == torch.cpu)
    return tally_on_host(c, weights, a.reverse_indices, empty(c, torch.float32, shape));

  float *ones = SCRATCH(c, float, weights->count);
  for (int64_t i = 0; i < weights->count; i++) ones[i] = 1;
  tensor *columns[] = {reshape(c, weights, column), from_host(c, torch.float32, column, ones)};
  tensor *pairs = op_merge(c, (merge_args){.matrices = {2, columns}});
  return op_select_rows_gradient(
      c, (select_rows_gradient_args){pairs, a.reverse_indices, .shape = shape});
}

tensor *fbgemm_bottom_k_per_row(call *c, fbgemm_bottom_k_per_row_args a) {
  REQUIRE(c, a.input->shape.count >= 2, "input is %s; give it two dimensions or more",
          show(c, a.input->shape));
  const ints ends = host_ints(c, a.k_offsets),
             outer = slice(a.input->shape, 0, a.input->shape.count - 1);
  const int64_t rows = product(c, outer), width = size(c, a.input, -1);
  const bool is_fixed = ends.count == 2; /* One k then serves all rows. */
  const int64_t count = is_fixed ? rows : segment_count(a.k_offsets, TOTE_OFFSETS);
  int64_t *lengths = SCRATCH(c, int64_t, count + 1), total = 0;
  for (int64_t i = 0; i + 1 < ends.count; i++)
    REQUIRE(c,
            !__builtin_sub_overflow(ends.at[i + 1], ends.at[i], &lengths[i]) && lengths[i] >= 0 &&
                lengths[i] <= width,
            "k is %" PRId64 "; it can be from 0 to the %" PRId64 " of a row of input", lengths[i],
            width);
  for (int64_t i = 0; i < count; i++) total += lengths[i] = lengths[is_fixed ? 0 : i];
  tensor *bags = tensor_of(c, (ints){count, lengths});
  tensor *taken =
      a.requires_unique
          ? op_first_distinct(c, (first_distinct_args){a.input, bags, TOTE_LENGTHS, some(total)})
          : op_dense_to_jagged(c, (dense_to_jagged_args){reshape(c, a.input, INTS(rows, width)),
                                                         {1, &bags},
                                                         TOTE_LENGTHS,
                                                         .total = some(total)});
  if (!is_fixed) return taken;
  return reshape(c, taken, INTS(outer.at[0], product(c, slice(outer, 1, INT64_MAX)), lengths[0]));
}
