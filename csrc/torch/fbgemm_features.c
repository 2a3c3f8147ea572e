/* This file has the kernels of FBGEMM's operators on bags of ids: bucketizing, reordering,
 * remapping and calibration. */
#include <string.h>

#include "kernels.h"

/* Joins each feature's bounds on the call's device. They may be on the host. */
static tensor *joined_bounds(call *c, tensors parts) {
  if (!parts.count) return NULL;
  for (int64_t i = 0; i < parts.count; i++) {
    const tensor *given = parts.at[i];
    if (same_device(given->device, c->device) && given->dtype == torch.int64) continue;
    parts.at[i] = empty(c, torch.int64, given->shape);
    assign(c, parts.at[i], given);
  }
  return joined(c, parts);
}

/* Gives the arguments of tote::bucketize from those that all the block forms have. */
#define BLOCK_ARGUMENTS(c, a)                                                                      \
  ((bucketize_args){.ids = (a).indices,                                                            \
                    .bags = (a).lengths,                                                           \
                    .buckets = (a).my_size,                                                        \
                    .form = TOTE_LENGTHS,                                                          \
                    .weights = (a).weights,                                                        \
                    .block_sizes = (a).block_sizes,                                                \
                    .batch_sizes = (a).batch_size_per_feature,                                     \
                    .total_blocks = (a).total_num_blocks,                                          \
                    .bounds = joined_bounds(c, (a).block_bucketize_pos),                           \
                    .keep_ids = (a).keep_orig_idx,                                                 \
                    .keep_ids_by_feature = (a).keep_orig_idx_per_feature,                          \
                    .positions = (a).bucketize_pos,                                                \
                    .places = (a).sequence})

tuple fbgemm_block_bucketize_sparse_features_inference(
    call *c, fbgemm_block_bucketize_sparse_features_inference_args a) {
  bucketize_args own = BLOCK_ARGUMENTS(c, a);
  own.mapping = a.sequence && a.return_bucket_mapping;
  return op_bucketize(c, own);
}

tuple fbgemm_block_bucketize_sparse_features(call *c,
                                             fbgemm_block_bucketize_sparse_features_args a) {
  return op_bucketize(c, BLOCK_ARGUMENTS(c, a));
}

tuple fbgemm_block_bucketize_sparse_features_2d_weights(
    call *c, fbgemm_block_bucketize_sparse_features_2d_weights_args a) {
  a.weights = reshape(c, a.weights, INTS(a.indices->count, a.weights_dim));
  return op_bucketize(c, BLOCK_ARGUMENTS(c, a));
}

tuple fbgemm_bucketize_sparse_features(call *c, fbgemm_bucketize_sparse_features_args a) {
  return op_bucketize(c, (bucketize_args){a.indices, a.lengths, a.my_size, TOTE_LENGTHS, a.weights,
                                          .positions = a.bucketize_pos});
}

tensor *fbgemm_populate_bucketized_permute(call *c, fbgemm_populate_bucketized_permute_args a) {
  return op_bucket_places(
      c, (bucket_places_args){a.bucket_mapping, a.lengths, a.bucketized_lengths, TOTE_LENGTHS});
}

tuple fbgemm_jagged_unique_indices(call *c, fbgemm_jagged_unique_indices_args a) {
  const tuple found = op_unique_ids(c, (unique_ids_args){a.indices, a.offsets, a.hash_size_cumsum,
                                                         TOTE_OFFSETS, a.hash_size_offsets});
  return (tuple){.at = {found.at[2], found.at[3], found.at[0], found.at[1]}};
}

tensor *fbgemm_batched_unary_embeddings(call *c, fbgemm_batched_unary_embeddings_args a) {
  return op_unary_lookup(
      c, (unary_lookup_args){a.weight, a.indices, a.offsets, a.table_offsets, TOTE_OFFSETS});
}

/* Reorders a few lengths on the host, where libtote would take as long to list the copies as to
 * make them. It returns NULL unless the requests are in order, and the lengths fit them. */
static tensor *few_reordered(call *c, fbgemm_reorder_batched_ad_lengths_args a) {
  enum { FEW = 1 << 15 };
  const int64_t count = a.cat_ad_lengths->count, items = a.num_ads_in_batch;
  if (c->device.type != torch.cpu || a.broadcast_lengths || a.max_batch_size > 0 || !count ||
      count > FEW || items < 1 || count % items)
    return NULL;
  const tote_view requests = view(c, a.batch_offsets), from = raw_view(c, a.cat_ad_lengths);
  const bool has_offsets =
      requests.count && (requests.type == TOTE_INT32 || requests.type == TOTE_INT64);
  if (!has_offsets || int_at(requests, 0) || int_at(requests, requests.count - 1) != items)
    return NULL;
  tensor *result = empty(c, a.cat_ad_lengths->dtype, INTS(count));
  const int64_t size = element_size(result->dtype);
  const char *next = from.data;
  for (int64_t r = 0; r + 1 < requests.count; r++) {
    const int64_t first = int_at(requests, r), end = int_at(requests, r + 1);
    if (end < first || end > items) return NULL;
    for (int64_t at = first; at < count && end > first; at += items, next += (end - first) * size)
      memcpy((char *)result->data + at * size, next, (size_t)((end - first) * size));
  }
  return result;
}

tensor *fbgemm_reorder_batched_ad_lengths(call *c, fbgemm_reorder_batched_ad_lengths_args a) {
  tensor *few = few_reordered(c, a);
  if (few) return few;
  const int64_t count = a.cat_ad_lengths->count, items = a.num_ads_in_batch;
  const int64_t each = a.broadcast_lengths ? a.batch_offsets->count - 1 : items;
  const int64_t padded = a.max_batch_size > 0 ? a.max_batch_size : 0;
  const int64_t total = times(c, count / (each > 1 ? each : 1), padded ? padded : items);
  return op_reorder_requests(
      c, (reorder_requests_args){reshape(c, a.cat_ad_lengths, INTS(count)), a.batch_offsets, items,
                                 total, .broadcast = a.broadcast_lengths, .padded = padded});
}

tensor *fbgemm_reorder_batched_ad_indices(call *c, fbgemm_reorder_batched_ad_indices_args a) {
  const int64_t total =
      a.broadcast_indices ? a.num_indices_after_broadcast : size(c, a.cat_ad_indices, 0);
  return op_reorder_requests(
      c, (reorder_requests_args){a.cat_ad_indices, a.batch_offsets, a.num_ads_in_batch, total,
                                 .bags = a.cat_ad_offsets, .broadcast = a.broadcast_indices});
}

/* Copies each feature of each request straight to its place, on the host. It returns NULL unless
 * the offsets that it reads are in order, and each tensor has exactly the ids of one request. */
static tensor *reordered_in_one_copy(call *c, fbgemm_cat_reorder_batched_ad_indices_args a) {
  const ints requests = host_ints(c, a.batch_offsets);
  const tote_view bags = view_of_ints(c, a.cat_ad_offsets);
  const int64_t count = a.cat_ad_indices.count, items = a.num_ads_in_batch;
  if (!count || requests.count != count + 1 || items < 1 || bags.count <= items ||
      (bags.count - 1) % items || requests.at[0] || requests.at[count] != items || int_at(bags, 0))
    return NULL;
  const int64_t features = (bags.count - 1) / items;
  tote_view *parts = SCRATCH(c, tote_view, count);
  int64_t total = 0;
  for (int64_t r = 0; r < count; r++) {
    const int64_t end = requests.at[r + 1];
    parts[r] = raw_view(c, a.cat_ad_indices.at[r]);
    total += parts[r].count;
    if (end < requests.at[r] || end > items || int_at(bags, end * features) != total ||
        a.cat_ad_indices.at[r]->dtype != a.cat_ad_indices.at[0]->dtype)
      return NULL;
  }
  if (total != a.total_num_indices) return NULL;

  enum { FIELDS = 5 }; /* of a block of tote_regroup() */
  const int64_t block_count = times(c, features, count);
  int64_t *blocks = scratch(c, block_count, FIELDS * sizeof *blocks), column = 0;
  for (int64_t i = 0; i < block_count; i++) {
    const int64_t feature = i / count, r = i % count, own = requests.at[r + 1] - requests.at[r];
    const int64_t first = requests.at[r] * features, bag = first + feature * own;
    const int64_t base = int_at(bags, first), start = int_at(bags, bag),
                  end = int_at(bags, bag + own);
    if (start < base || end < start || end - start > total - column) return NULL;
    const int64_t block[FIELDS] = {r, 0, start - base, column, end - start};
    memcpy(blocks + i * FIELDS, block, sizeof block);
    column += end - start;
  }
  const tote_regrouping regrouping = {.struct_size = sizeof regrouping,
                                      .rows = 1,
                                      .blocks = {blocks, block_count * FIELDS, TOTE_INT64}};
  tensor *result = empty(c, a.cat_ad_indices.at[0]->dtype, INTS(total));
  check(c, tote_regroup(context(c), &regrouping, parts, count, RAW_BUFFER(c, result), 1));
  return result;
}

/* Joins the requests' ids, and then reorders them. */
static tensor *joined_and_reordered(call *c, fbgemm_cat_reorder_batched_ad_indices_args a) {
  tensor *ids = joined(c, a.cat_ad_indices);
  /* Spare room in one request's ids would shift those of all later ones. */
  const int64_t covered = total_of(c, a.cat_ad_offsets, TOTE_OFFSETS);
  REQUIRE(c, covered == ids->count,
          "cat_ad_offsets ends at %" PRId64 "; make it cover all %" PRId64 " indices", covered,
          ids->count);
  return op_reorder_requests(
      c, (reorder_requests_args){ids, a.batch_offsets, a.num_ads_in_batch, a.total_num_indices,
                                 .bags = a.cat_ad_offsets, .broadcast = a.broadcast_indices});
}

tensor *fbgemm_cat_reorder_batched_ad_indices(call *c,
                                              fbgemm_cat_reorder_batched_ad_indices_args a) {
  const bool is_plain = c->device.type == torch.cpu && !a.broadcast_indices;
  tensor *result = is_plain ? reordered_in_one_copy(c, a) : NULL;
  if (!result) result = joined_and_reordered(c, a);
  return a.pinned_memory ? pinned_copy_of(c, result) : result;
}

tensor *
fbgemm_reorder_batched_sequence_embeddings(call *c,
                                           fbgemm_reorder_batched_sequence_embeddings_args a) {
  tensor *rows = a.cat_sequence_embeddings;
  return op_reorder_requests(c, (reorder_requests_args){rows, a.batch_offsets, a.num_items_in_batch,
                                                        size(c, rows, 0),
                                                        .bags = a.cat_sequence_embeddings_offsets});
}

tensor *fbgemm_pruned_array_lookup_from_row_idx(call *c,
                                                fbgemm_pruned_array_lookup_from_row_idx_args a) {
  return op_remap_pairs(c, (remap_pairs_args){a.index_remappings, a.update_row_indices,
                                              a.update_table_indices, a.index_remappings_offsets});
}

static tensor *remapped(call *c, tensor *ids, tensor *offsets, tensor *remap, tensor *first_slots) {
  if (!first_slots->count) return copy_of(c, ids); /* as in a module with no pruned table */
  return op_remap_ids(c, (remap_ids_args){remap, ids, offsets, first_slots, .tables = NULL});
}

tensor *fbgemm_pruned_array_lookup(call *c, fbgemm_pruned_array_lookup_args a) {
  tensor *remap = reshape(c, a.index_remappings, INTS(a.index_remappings->count));
  return remapped(c, a.indices, a.offsets, remap, a.index_remappings_offsets);
}

tensor *fbgemm_pruned_hashmap_lookup(call *c, fbgemm_pruned_hashmap_lookup_args a) {
  /* With one dimension it would pass for an array. */
  REQUIRE(c, a.hash_table->shape.count != 1 || !a.hash_table->count,
          "hash_table is %s; make it [slots, 2]", show(c, a.hash_table->shape));
  return remapped(c, a.indices, a.offsets, a.hash_table, a.hash_table_offsets);
}

/* The ids go into a copy, so that a call which fails leaves the table as it was. */
void fbgemm_pruned_hashmap_insert(call *c, fbgemm_pruned_hashmap_insert_args a) {
  assign(c, a.hash_table,
         op_remap_insert(c, (remap_insert_args){a.hash_table, a.indices, a.offsets,
                                                a.hash_table_offsets, .rows = a.dense_indices}));
}

/* Gives the fields of tote::calibrate from the arguments that all forms have, and from those that
 * the forms by feature add. */
#define CALIBRATION(a)                                                                             \
  .logits = (a).logit, .examples = (a).bin_num_examples, .positives = (a).bin_num_positives,       \
  .weight = (a).bin_ctr_weight_value, .trusted_after = (a).bin_ctr_in_use_after,                   \
  .positive_weight = (a).positive_weight
#define BY_FEATURE(a)                                                                              \
  .categories = (a).segment_value, .bags = (a).segment_lengths,                                    \
  .category_count = (a).num_segments, .form = TOTE_LENGTHS

tuple fbgemm_histogram_binning_calibration(call *c, fbgemm_histogram_binning_calibration_args a) {
  return op_calibrate(c, (calibrate_args){CALIBRATION(a), .range = a.upper_bound - a.lower_bound});
}

tuple fbgemm_histogram_binning_calibration_by_feature(
    call *c, fbgemm_histogram_binning_calibration_by_feature_args a) {
  return op_calibrate(c, (calibrate_args){CALIBRATION(a), BY_FEATURE(a), .bins = a.num_bins,
                                          .range = a.upper_bound - a.lower_bound});
}

tuple fbgemm_generic_histogram_binning_calibration_by_feature(
    call *c, fbgemm_generic_histogram_binning_calibration_by_feature_args a) {
  return op_calibrate(c, (calibrate_args){CALIBRATION(a), BY_FEATURE(a),
                                          .bins = a.bin_boundaries->count + 1,
                                          .boundaries = a.bin_boundaries});
}
