"""Implements FBGEMM's scans, ranges, permutations and selections."""

from __future__ import annotations

from math import prod
from typing import Any

from torch import Tensor, sym_max

from tote import ToteError
from tote import torch as native
from tote.compat.ops._define import define
from tote.torch._operator import SymInt
from tote.torch._segments import attach_rows, attach_selected, select_segments_gradient


@define()
def asynchronous_complete_cumsum(t_in: Tensor) -> Tensor:
    return native.cumsum(t_in)


@define()
def asynchronous_batched_complete_cumsum(values: Tensor) -> Tensor:
    return native.cumsum(values)


def _flat_cumsum(values: Tensor, form: str) -> Tensor:
    if values.dim() == 1:
        return native.cumsum(values, form=form)
    return native.cumsum(values.flatten(), form=form).view(values.shape)


@define()
def asynchronous_exclusive_cumsum(t_in: Tensor) -> Tensor:
    return _flat_cumsum(t_in, "starts")


@define()
def asynchronous_inclusive_cumsum(t_in: Tensor) -> Tensor:
    return _flat_cumsum(t_in, "ends")


@define(detached=True)
def offsets_range(offsets: Tensor, range_size: SymInt) -> Tensor:
    return native.ranges(offsets, form="starts", total=range_size)


@define(detached=True)
def lengths_range(t_in: Tensor, shape: list[SymInt] | None = None) -> Tensor:
    return native.ranges(t_in, form="lengths", total=None if shape is None else prod(shape))


@define(differentiable=True)
def segment_sum_csr(batch_size: SymInt, csr_seg: Tensor, values: Tensor) -> Tensor:
    return native.segment_sums(values, csr_seg, width=batch_size)


@define(detached=True)
def invert_permute(permute: Tensor) -> Tensor:
    return native.invert_permutation(permute)


@define(detached=True)
def expand_into_jagged_permute(
    permute: Tensor, input_offset: Tensor, output_offset: Tensor, output_size: SymInt
) -> Tensor:
    return native.segment_rows(input_offset, permute, total=output_size)


def _select(
    values: Tensor,
    lengths: Tensor,
    indices: Tensor,
    weights: Tensor | None,
    groups: int,
    span: int,
    total: int | None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    values, lengths, weights = native.select_segments(
        values,
        lengths,
        indices,
        form="lengths",
        weights=weights,
        groups=groups,
        span=span,
        total=total,
    )
    return lengths, values, weights


@define(differentiable=True)
def permute_1D_sparse_data(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: SymInt | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    return _select(values, lengths, permute, weights, 1, 1, permuted_lengths_sum)


@define("permute_2D_sparse_data", "permute_sparse_data", differentiable=True)
def permute_2D_sparse_data(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: SymInt | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    if lengths.dim() != 2:
        raise ToteError(f"lengths is {list(lengths.shape)}; make it [features, batch size]")
    batch, total = lengths.shape[1], permuted_lengths_sum
    lengths, values, weights = _select(values, lengths, permute, weights, 1, batch, total)
    return lengths.view(permute.numel(), batch), values, weights


@define(differentiable=True)
def permute_2D_sparse_data_input1D(
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    stride: SymInt,
    weights: Tensor | None = None,
    permuted_lengths_sum: SymInt | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    return _select(values, lengths, permute, weights, 1, stride, permuted_lengths_sum)


@define(differentiable=True)
def keyed_jagged_index_select_dim1(
    values: Tensor,
    lengths: Tensor,
    offsets: Tensor,
    indices: Tensor,
    batch_size: SymInt,
    weights: Tensor | None = None,
    selected_lengths_sum: SymInt | None = None,
) -> list[Tensor]:
    keys, total = lengths.numel() // sym_max(batch_size, 1), selected_lengths_sum
    lengths, values, weights = _select(values, lengths, indices, weights, keys, 1, total)
    return [values, lengths] if weights is None else [values, lengths, weights]


def _attach_selected(call: Any, results: list[Tensor]) -> Any:
    values, lengths = results
    return [attach_selected(values, call.values, call.lengths, call.indices, "lengths"), lengths]


@define(rule=_attach_selected)
def jagged_index_select(
    values: Tensor, lengths: Tensor, indices: Tensor, num_dense_output_rows: int | None = None
) -> list[Tensor]:
    lengths, values, _ = _select(values, lengths, indices, None, 1, 1, num_dense_output_rows)
    return [values, lengths]


@define(differentiable=True)
def jagged_index_select_2d_forward_v2(
    values: Tensor,
    indices: Tensor,
    input_offsets: Tensor,
    output_offsets: Tensor,
    num_dense_output_rows: int | None = None,
) -> Tensor:
    total = num_dense_output_rows
    return native.select_segments(values, input_offsets, indices, form="ends", total=total)[0]


@define(differentiable=True)
def jagged_index_add_2d_forward_v2(
    values: Tensor,
    indices: Tensor,
    input_offsets: Tensor,
    output_offsets: Tensor,
    num_output_rows: SymInt,
    num_dense_input_rows: SymInt,
) -> Tensor:
    return select_segments_gradient(values, output_offsets, indices, "ends", 1, 1, num_output_rows)


@define(rule=lambda call, selected: attach_rows(selected, call.input, call.indices))
def index_select_dim0(
    input: Tensor,
    indices: Tensor,
    consecutive_range_start: SymInt | None = 0,
    consecutive_range_length: SymInt | None = 0,
    skip_indices_sorting_fwd: bool | None = None,
) -> Tensor:
    return native.select_rows(input, indices)


@define(differentiable=True)
def group_index_select_dim0(input_group: list[Tensor], indices_group: list[Tensor]) -> list[Tensor]:
    return native.select_group(input_group, indices_group) if input_group or indices_group else []


@define(differentiable=True)
def batch_index_select_dim0(
    inputs: Tensor,
    indices: Tensor,
    input_num_indices: list[SymInt],
    input_rows: list[SymInt],
    input_columns: list[SymInt],
    permute_output_dim_0_1: bool = False,
) -> Tensor:
    if inputs.numel() == 0:
        return inputs.flatten().clone()
    matrices = {"rows": input_rows, "widths": input_columns, "counts": input_num_indices}
    return native.select_rows(inputs, indices, **matrices, side_by_side=permute_output_dim_0_1)
