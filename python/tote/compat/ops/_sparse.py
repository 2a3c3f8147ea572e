"""Implements FBGEMM's other forms of permuting, packing and selecting sparse data."""

from __future__ import annotations

from math import inf, prod
from typing import Any

import torch
from torch import Tensor

from tote import torch as native
from tote.compat.ops._define import define, define_fake
from tote.torch._jagged import attach_dense
from tote.torch._operator import (
    SymInt,
    given_or_unknown,
    unknown_size,
)

_fbgemm = torch.ops.fbgemm


@define(differentiable=True)
def permute_sparse_features(
    permute: Tensor, lengths: Tensor, indices: Tensor, weights: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor | None]:
    lengths, indices, weights = _fbgemm.permute_2D_sparse_data(permute, lengths, indices, weights)
    return lengths, indices, weights


@define(differentiable=True)
def permute_sequence_embeddings(
    permute: Tensor, lengths: Tensor, embeddings: Tensor
) -> tuple[Tensor, Tensor]:
    lengths, embeddings, _ = _fbgemm.permute_2D_sparse_data(permute, lengths, embeddings)
    return lengths, embeddings


@define_fake("permute_2D_sparse_preallocated_out")
def _permuted_outputs(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    total: int | None = None,
    new_lengths: Tensor | None = None,
    new_values: Tensor | None = None,
    new_weights: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Returns the results of a permutation, unwritten, and allocates those that were not given."""
    if new_values is None or (weights is not None and new_weights is None):
        total = given_or_unknown(total)
    if new_lengths is None:
        new_lengths = lengths.new_empty(permute.numel(), lengths.shape[1])
    if new_values is None:
        new_values = values.new_empty(total, *values.shape[1:])
    if weights is not None and new_weights is None:
        new_weights = weights.new_empty(total, *weights.shape[1:])
    return new_lengths, new_values, None if weights is None else new_weights


@define(detached=True)
def populate_bucketized_permute(
    lengths: Tensor, bucketized_lengths: Tensor, bucket_mapping: Tensor
) -> Tensor:
    return native.bucket_places(bucket_mapping, lengths, bucketized_lengths, form="lengths")


def _attach_packed(call: Any, results: Any) -> Any:
    return attach_dense(results[0], call.t_in, [call.lengths], "lengths"), results[1]


@define(rule=_attach_packed)
def pack_segments_v2(
    t_in: Tensor,
    lengths: Tensor,
    max_length: SymInt,
    pad_minf: bool = False,
    return_presence_mask: bool = False,
) -> tuple[Tensor, Tensor | None]:
    padding = -inf if pad_minf else 0.0
    packed = native.jagged_to_dense(t_in, [lengths], [max_length], form="lengths", padding=padding)
    if not return_presence_mask:
        return packed, None
    return packed, torch.arange(max_length, device=lengths.device) < lengths.reshape(-1, 1)


@define(differentiable=True)
def batch_index_select_dim0_tensor(
    inputs: Tensor,
    indices: Tensor,
    input_num_indices: Tensor,
    input_rows: Tensor,
    input_columns: Tensor,
    permute_output_dim_0_1: bool = False,
) -> Tensor:
    sizes = (each.tolist() for each in (input_num_indices, input_rows, input_columns))
    return _fbgemm.batch_index_select_dim0(inputs, indices, *sizes, permute_output_dim_0_1)


@define_fake("bottom_k_per_row")
def _fake_bottom_k(input: Tensor, k_offsets: Tensor, _: Any) -> Tensor:
    rows = (input.shape[0], prod(input.shape[1:-1])) if k_offsets.numel() == 2 else ()
    return input.new_empty(*rows, unknown_size())


@define()
def permute102_baddbmm_permute102(bias: Tensor, A: Tensor, B: Tensor) -> Tensor:
    return torch.baddbmm(bias.unsqueeze(1), A.transpose(0, 1), B).transpose(0, 1).contiguous()
