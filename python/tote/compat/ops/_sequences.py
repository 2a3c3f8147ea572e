"""Implements the operators that sequence models call on a jagged tensor of one level."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from tote import ToteError
from tote import torch as native
from tote.compat.ops._define import define
from tote.torch._filters import attach_slices
from tote.torch._operator import SymInt, attach
from tote.torch._segments import select_rows_gradient
from tote.torch._softmax import attach_softmax

_fbgemm = torch.ops.fbgemm


def _attach_softmax(call: Any, results: Any) -> Any:
    return attach_softmax(results[0], call.values, call.x_offsets, "offsets", call.max_L), results[
        1
    ]


@define(rule=_attach_softmax)
def jagged_softmax(values: Tensor, x_offsets: Tensor, max_L: int) -> tuple[Tensor, Tensor]:
    # FBGEMM leaves the rows past max_L unwritten, so a max_L of 0 may as well mean no limit.
    return native.softmax_jagged(values, x_offsets, max_length=max_L), x_offsets


def _padded(name: str, values: Tensor, offsets: Tensor, max_length: int) -> Tensor:
    """Returns a jagged matrix as a batch of dense ones, for PyTorch's batched product."""
    if values.dim() != 2:
        raise ToteError(f"{name} is {list(values.shape)}; give it two dimensions")
    return native.jagged_to_dense(values, [offsets], [max_length])


# Under autocast a product, and so its gradient, has another type than the saved factors.


def _attach_rows(call: Any, rows: Tensor) -> Any:
    """Gives the product of jagged rows with dense matrices its history."""
    needs_x, needs_y, limit = call.x_values.requires_grad, call.y.requires_grad, call.max_L

    def backward(given: Tensor, x: Tensor, y: Tensor, offsets: Tensor) -> Any:
        return (
            _fbgemm.jagged_dense_bmm_forward(given, offsets, y.type_as(given).mT, limit)
            if needs_x
            else None,
            _fbgemm.jagged_jagged_bmm(x.type_as(given), given, offsets, limit) if needs_y else None,
        )

    factors = [call.x_values, call.y]
    return attach(rows, factors, backward, [*factors, call.x_offsets])


def _attach_matrices(call: Any, matrices: Tensor) -> Any:
    """Gives the product of two jagged matrices its history."""
    needs_x, needs_y, limit = call.x_values.requires_grad, call.y_values.requires_grad, call.max_L

    def backward(given: Tensor, x: Tensor, y: Tensor, offsets: Tensor) -> Any:
        times = _fbgemm.jagged_dense_bmm_forward
        return (
            times(y.type_as(given), offsets, given.mT, limit) if needs_x else None,
            times(x.type_as(given), offsets, given, limit) if needs_y else None,
        )

    factors = [call.x_values, call.y_values]
    return attach(matrices, factors, backward, [*factors, call.x_offsets])


@define(rule=_attach_rows)
def jagged_dense_bmm_forward(x_values: Tensor, x_offsets: Tensor, y: Tensor, max_L: int) -> Tensor:
    product = torch.bmm(_padded("x_values", x_values, x_offsets, max_L), y)
    return native.dense_to_jagged(product, [x_offsets], total=x_values.shape[0])


@define(rule=lambda call, results: (_attach_rows(call, results[0]), results[1]))
def jagged_dense_bmm(
    x_values: Tensor, x_offsets: Tensor, y: Tensor, max_L: int
) -> tuple[Tensor, Tensor]:
    return _fbgemm.jagged_dense_bmm_forward(x_values, x_offsets, y, max_L), x_offsets


@define(rule=_attach_matrices)
def jagged_jagged_bmm(x_values: Tensor, y_values: Tensor, x_offsets: Tensor, max_L: int) -> Tensor:
    x = _padded("x_values", x_values, x_offsets, max_L)
    return torch.bmm(x.transpose(1, 2), _padded("y_values", y_values, x_offsets, max_L))


def _attach_slices(call: Any, results: Any) -> Any:
    values, lengths, starts, limit = call
    return attach_slices(results, values, lengths, limit, "lengths", starts)


@define(rule=_attach_slices)
def jagged_slice(
    x_values: Tensor, x_lengths: Tensor, start: Tensor, slice_length: int
) -> tuple[Tensor, Tensor]:
    return native.slice_segments(x_values, x_lengths, slice_length, form="lengths", starts=start)


@define(differentiable=True)
def jagged_1d_to_truncated_values(
    values: Tensor, lengths: Tensor, max_truncated_length: int
) -> Tensor:
    return native.slice_segments(values, lengths, max_truncated_length, form="lengths")[0]


@define(differentiable=True)
def masked_select_jagged_1d(
    values: Tensor, lengths: Tensor, mask: Tensor, check_length: bool | None = False
) -> tuple[Tensor, Tensor]:
    return native.mask_segments(values, lengths, mask, form="lengths")


def _part_sizes(values: Tensor, offset_per_key: list[int]) -> list[int]:
    """Returns the number of rows before the first key's, of each key, and after the last key's."""
    return [end - start for start, end in pairwise([0, *offset_per_key, values.shape[0]])]


def _attach_stacked(call: Any, outputs: list[Tensor]) -> Any:
    if not outputs:
        return outputs
    before, *sizes, after = _part_sizes(call.values, call.offset_per_key)

    def backward(*tensors: Tensor) -> Tensor:
        *given, lengths = tensors
        parts = [
            native.dense_to_jagged(dense, [bags], form="lengths", total=rows)
            for dense, bags, rows in zip(given, lengths.unbind(), sizes, strict=True)
        ]
        if before or after:
            row = parts[0].shape[1:]
            parts = [parts[0].new_zeros(before, *row), *parts, parts[0].new_zeros(after, *row)]
        return torch.cat(parts)

    return attach(outputs, [call.values], backward, [call.lengths])


@define(rule=_attach_stacked)
def stacked_jagged_2d_to_dense(
    values: Tensor,
    lengths: Tensor,
    offset_per_key: list[int],
    max_lengths_per_key: list[int],
    padding_value: int = 0,
) -> list[Tensor]:
    keys = len(max_lengths_per_key)
    if lengths.dim() != 2 or lengths.shape[0] != keys or len(offset_per_key) != keys + 1:
        raise ToteError(
            f"lengths is {list(lengths.shape)} and offset_per_key has {len(offset_per_key)} "
            f"entries; for {keys} keys, make them [{keys}, batch size] and {keys + 1}"
        )
    sizes = _part_sizes(values, offset_per_key)
    parts = zip(values.split(sizes)[1:-1], lengths.unbind(), max_lengths_per_key, strict=True)
    return [
        native.jagged_to_dense(part, [bags], [limit], form="lengths", padding=float(padding_value))
        for part, bags, limit in parts
    ]


@define(differentiable=True)
def stacked_jagged_1d_to_dense(
    values: Tensor,
    lengths: Tensor,
    offset_per_key: list[int],
    max_lengths_per_key: list[int],
    padding_value: int,
) -> list[Tensor]:
    options = offset_per_key, max_lengths_per_key, padding_value
    return stacked_jagged_2d_to_dense(values, lengths, *options)


@define(detached=True)
def repeat_arange(lengths: Tensor) -> Tensor:
    return native.ranges(lengths, form="lengths")


@define(detached=True)
def get_source_mask(num_sources: Tensor, num_targets: Tensor, output_size: SymInt) -> Tensor:
    # Each run of sources or of targets is a request, whose flag is copied for each of its items.
    runs = torch.stack([num_sources.flatten(), num_targets.flatten()], dim=1)
    flags = (torch.arange(2, device=runs.device) == 0).expand_as(runs).flatten()
    sizes = output_size, output_size
    return native.reorder_requests(flags, runs, *sizes, form="lengths", broadcast=True)


@define(detached=True)
def jagged_acc_weights_and_counts(
    weights: Tensor, reverse_indices: Tensor, num_unique_indices: int
) -> Tensor:
    if weights.dim() != 1 or weights.shape != reverse_indices.shape:
        found = (
            f"weights is {list(weights.shape)} and reverse_indices {list(reverse_indices.shape)}"
        )
        raise ToteError(f"{found}; give them the same one dimension")
    terms = weights.detach().float()
    pairs, shape = torch.stack([terms, torch.ones_like(terms)], dim=1), [num_unique_indices, 2]
    return select_rows_gradient(pairs, reverse_indices, None, None, None, False, shape)
