"""Lists every operator that the wheel has on the CPU, by its name there.

A second spelling of the same kernel, such as `_split`, is an option of the first's case.
"""

from collections.abc import Callable
from functools import partial

from operator_cases import features, jagged, layout, segments
from operator_cases.case import Case

Maker = Callable[..., Case]  # It takes a Draw.

OPERATORS: dict[str, Maker] = {
    "asynchronous_complete_cumsum": partial(segments.cumsum, kind="complete"),
    "asynchronous_exclusive_cumsum": partial(segments.cumsum, kind="exclusive"),
    "asynchronous_inclusive_cumsum": partial(segments.cumsum, kind="inclusive"),
    "offsets_range": segments.offsets_range,
    "lengths_range": segments.lengths_range,
    "segment_sum_csr": segments.segment_sum,
    "invert_permute": segments.invert,
    "expand_into_jagged_permute": segments.expand,
    "permute_1D_sparse_data": partial(segments.permute, dimensions=1),
    "permute_2D_sparse_data": partial(segments.permute, dimensions=2),
    "jagged_index_select_2d_forward_v2": segments.jagged_select,
    "jagged_index_add_2d_forward_v2": segments.jagged_select_gradient,
    "index_select_dim0": segments.select_rows,
    "group_index_select_dim0": segments.select_group,
    "batch_index_select_dim0": segments.select_batch,
    "block_bucketize_sparse_features": partial(features.block_bucketize, suffix=""),
    "block_bucketize_sparse_features_inference": partial(
        features.block_bucketize, suffix="_inference"
    ),
    "block_bucketize_sparse_features_2d_weights": partial(
        features.block_bucketize, suffix="_2d_weights"
    ),
    "bucketize_sparse_features": features.cyclic_bucketize,
    "reorder_batched_ad_lengths": features.reorder_lengths,
    "reorder_batched_ad_indices": features.reorder_ids,
    "tbe_input_combine": features.combine,
    "batched_unary_embeddings": features.unary,
    "pruned_array_lookup": features.remap_array,
    "pruned_hashmap_lookup": features.remap_hash,
    "pruned_hashmap_insert": features.remap_insert,
    "histogram_binning_calibration": features.calibrate,
    "histogram_binning_calibration_by_feature": partial(features.calibrate_by_feature, even=True),
    "generic_histogram_binning_calibration_by_feature": partial(
        features.calibrate_by_feature, even=False
    ),
    "permute_pooled_embs": partial(layout.permute, repeats=False),
    "permute_duplicate_pooled_embs": partial(layout.permute, repeats=True),
    "recat_embedding_grad_output_mixed_D": layout.recat,
    "permute_multi_embedding": layout.regroup,
    "merge_pooled_embeddings": layout.merge,
    "sum_reduce_to_one": layout.add,
    "jagged_to_padded_dense": jagged.to_dense,
    "jagged_2d_to_dense": jagged.matrix_to_dense,
    "jagged_1d_to_dense": jagged.vector_to_dense,
    "pack_segments": jagged.pack,
    "dense_to_jagged": jagged.from_dense,
    "jagged_dense_elementwise_add": jagged.add_to_dense,
    "jagged_dense_elementwise_add_jagged_output": partial(jagged.combine, operation="ADD"),
    "jagged_dense_elementwise_mul": partial(jagged.combine, operation="MULTIPLY"),
    "jagged_dense_dense_elementwise_add_jagged_output": jagged.add_two,
    "batched_dense_vec_jagged_2d_mul": jagged.multiply,
}

# These check Tote's C calls for gradients. They are not timed, as tote.compat has no such names.
GRADIENTS: dict[str, Maker] = {
    "index_select_dim0": partial(segments.select_rows, gradient=True),
    "batch_index_select_dim0": partial(segments.select_batch, gradient=True),
    "permute_multi_embedding": partial(layout.regroup, gradient=True),
    "jagged_to_padded_dense": jagged.to_dense_gradient,
    "jagged_dense_elementwise_mul": jagged.product_gradient,
    "batched_dense_vec_jagged_2d_mul": jagged.multiply_gradient,
}
