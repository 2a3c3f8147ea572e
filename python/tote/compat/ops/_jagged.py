"""Implements FBGEMM's operators on jagged tensors and their dense form."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tote import torch as native
from tote.compat.ops._define import define
from tote.torch._jagged import (
    attach_dense,
    attach_jagged,
    attach_jagged_product,
    multiply_jagged_gradient,
)
from tote.torch._operator import SymInt, attach


@define(
    "jagged_to_padded_dense",
    "jagged_to_padded_dense_forward",
    rule=lambda call, dense: attach_dense(dense, call.values, call.offsets),
)
def jagged_to_padded_dense(
    values: Tensor, offsets: list[Tensor], max_lengths: list[SymInt], padding_value: float = 0.0
) -> Tensor:
    padding = padding_value if values.is_floating_point() else float(int(padding_value))
    return native.jagged_to_dense(values, offsets, max_lengths, padding=padding)


@define(rule=lambda call, dense: attach_dense(dense, call.values, [call.offsets]))
def jagged_2d_to_dense(values: Tensor, offsets: Tensor, max_sequence_length: SymInt) -> Tensor:
    return native.jagged_to_dense(values, [offsets], [max_sequence_length])


@define(differentiable=True)
def jagged_1d_to_dense(
    values: Tensor, offsets: Tensor, max_sequence_length: SymInt, padding_value: int
) -> Tensor:
    return jagged_to_padded_dense(values, [offsets], [max_sequence_length], float(padding_value))


@define(rule=lambda call, dense: attach_dense(dense, call.t_in, [call.lengths], "lengths"))
def pack_segments(t_in: Tensor, lengths: Tensor, max_length: SymInt) -> Tensor:
    return native.jagged_to_dense(t_in, [lengths], [max_length], form="lengths")


@define(rule=lambda call, found: (attach_jagged(found[0], call.dense, call.x_offsets), found[1]))
def dense_to_jagged(
    dense: Tensor, x_offsets: list[Tensor], total_L: SymInt | None = None
) -> tuple[Tensor, list[Tensor]]:
    return native.dense_to_jagged(dense, x_offsets, total=total_L), x_offsets


@define(rule=lambda call, dense: attach_dense(dense, call.x_values, call.x_offsets, operand=call.y))
def jagged_dense_elementwise_add(x_values: Tensor, x_offsets: list[Tensor], y: Tensor) -> Tensor:
    limits = list(y.shape[1 : len(x_offsets) + 1])
    return native.jagged_to_dense(x_values, x_offsets, limits, operand=y)


def _attach_sum(call: Any, results: Any) -> Any:
    return attach_jagged(results[0], call.y, call.x_offsets, operand=call.x_values), results[1]


@define(rule=_attach_sum)
def jagged_dense_elementwise_add_jagged_output(
    x_values: Tensor, x_offsets: list[Tensor], y: Tensor
) -> tuple[Tensor, list[Tensor]]:
    return native.dense_to_jagged(y, x_offsets, operand=x_values), x_offsets


def _attach_sum_of_three(call: Any, results: Any) -> Any:
    first, second = (each.shape[1 : len(call.x_offsets) + 1] for each in (call.y_0, call.y_1))

    def backward(given: Tensor, *offsets: Tensor) -> Any:
        dense = native.jagged_to_dense(given, offsets, first)
        return (
            given,
            dense,
            dense if first == second else native.jagged_to_dense(given, offsets, second),
        )

    terms = [call.x_values, call.y_0, call.y_1]
    return attach(results[0], terms, backward, call.x_offsets), results[1]


@define(rule=_attach_sum_of_three)
def jagged_dense_dense_elementwise_add_jagged_output(
    x_values: Tensor, x_offsets: list[Tensor], y_0: Tensor, y_1: Tensor
) -> tuple[Tensor, list[Tensor]]:
    first = native.dense_to_jagged(y_0, x_offsets, operand=x_values)
    return native.dense_to_jagged(y_1, x_offsets, operand=first), x_offsets


def _attach_product(call: Any, results: Any) -> Any:
    return attach_jagged_product(results[0], call.y, call.x_offsets, call.x_values), results[1]


@define(rule=_attach_product)
def jagged_dense_elementwise_mul(
    x_values: Tensor, x_offsets: list[Tensor], y: Tensor
) -> tuple[Tensor, list[Tensor]]:
    return native.dense_to_jagged(y, x_offsets, operand=x_values, multiply=True), x_offsets


def _by_head(v: Tensor, a_values: Tensor, a_offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the arguments of multiply_jagged(), in which the heads are a dimension."""
    count = a_offsets.numel() - 1
    heads = v.shape[0] // count if count else 1
    return (
        torch.unflatten(v, 0, (count, heads)),
        torch.unflatten(a_values, 1, (heads, -1)),
        a_offsets,
    )


def _gradients_by_head(given: Tensor, *arguments: Tensor) -> tuple[Tensor, Tensor]:
    of_v, of_values = multiply_jagged_gradient(given, *_by_head(*arguments), "offsets")
    return of_v.flatten(0, 1), of_values.flatten(1)


@define(rule=lambda call, output: attach(output, call[:2], _gradients_by_head, call))
def batched_dense_vec_jagged_2d_mul(v: Tensor, a_values: Tensor, a_offsets: Tensor) -> Tensor:
    return native.multiply_jagged(*_by_head(v, a_values, a_offsets)).flatten(0, 1)
