"""Declares the operators of tote/jagged.h, which convert and multiply jagged tensors.

The functions' bodies are fake kernels, as _operator.py explains. The real ones are in csrc/torch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from tote.torch._operator import (
    SymInt,
    attach,
    gradient,
    gradient_operator,
    operator,
    segment_count,
    unknown_size,
)


@operator
def jagged_to_dense(
    values: Tensor,
    levels: Sequence[Tensor],
    max_lengths: Sequence[SymInt],
    *,
    form: str = "offsets",
    padding: float = 0.0,
    operand: Tensor | None = None,
    multiply: bool = False,
) -> Tensor:
    """Pads or truncates the segments of a jagged tensor to one length, and returns a dense tensor.

    The result has the shape `[segments, *max_lengths, *values.shape[1:]]`.

    - `values`: the rows of all segments, in the first dimension.
    - `levels`, `form`: the segments of each jagged dimension, and how they are given. Each level
      divides the segments of the next, and the last divides `values`.
    - `max_lengths`: the dense size of each jagged dimension.
    - `padding`: the value that fills up short segments.
    - `operand`, `multiply`: a tensor of the result's shape that is added to it, or multiplies it if
      `multiply` is set.

    Example:

        >>> tote.torch.jagged_to_dense(tensor([1, 2, 3, 4]), [tensor([0, 1, 4])], [2]).tolist()
        [[1, 0], [2, 3]]
    """
    return values.new_empty(segment_count(levels[0], form), *max_lengths, *values.shape[1:])


@operator
def dense_to_jagged(
    dense: Tensor,
    levels: Sequence[Tensor],
    *,
    form: str = "offsets",
    total: SymInt | None = None,
    padding: float = 0.0,
    operand: Tensor | None = None,
    multiply: bool = False,
) -> Tensor:
    """Returns the rows of a dense tensor that lie within segments, undoing jagged_to_dense().

    - `dense`: a tensor of the shape `[segments, *max_lengths, *row_shape]`.
    - `levels`, `form`: as in jagged_to_dense().
    - `total`: the number of rows in the result. Passing it spares a wait for the GPU.
    - `padding`: the value of the rows by which a segment is longer than `dense`.
    - `operand`, `multiply`: a tensor of the result's shape that is added to it, or multiplies it if
      `multiply` is set.

    Example:

        >>> tote.torch.dense_to_jagged(tensor([[1, 0], [2, 3]]), [tensor([0, 1, 3])])
        tensor([1, 2, 3])
    """
    if total is None:
        total = unknown_size() if operand is None else operand.shape[0]
    return dense.new_empty(total, *dense.shape[len(levels) + 1 :])


def attach_dense(
    dense: Tensor,
    values: Tensor,
    levels: Sequence[Tensor],
    form: str = "offsets",
    operand: Tensor | None = None,
) -> Any:
    """Gives the result of jagged_to_dense() its history, if any operand was added."""
    rows, adds = values.shape[0], operand is not None

    def backward(given: Tensor, *levels: Tensor) -> Any:
        found = dense_to_jagged(given, levels, form=form, total=rows)
        return (found, given) if adds else found

    return attach(dense, [values, operand] if adds else [values], backward, levels)


def attach_jagged(
    values: Tensor,
    dense: Tensor,
    levels: Sequence[Tensor],
    form: str = "offsets",
    operand: Tensor | None = None,
) -> Any:
    """Gives the result of dense_to_jagged() its history, if any operand was added."""
    limits, adds = dense.shape[1 : len(levels) + 1], operand is not None

    def backward(given: Tensor, *levels: Tensor) -> Any:
        found = jagged_to_dense(given, levels, limits, form=form)
        return (found, given) if adds else found

    return attach(values, [dense, operand] if adds else [dense], backward, levels)


def attach_jagged_product(
    values: Tensor,
    dense: Tensor,
    levels: Sequence[Tensor],
    operand: Tensor,
    form: str = "offsets",
    padding: float = 0.0,
) -> Any:
    """Gives the result of dense_to_jagged() its history, if the operand was a factor."""

    def backward(given: Tensor, dense: Tensor, operand: Tensor, *levels: Tensor) -> Any:
        limits = dense.shape[1 : len(levels) + 1]
        return (
            jagged_to_dense(given * operand, levels, limits, form=form),
            dense_to_jagged(
                dense, levels, form=form, padding=padding, operand=given, multiply=True
            ),
        )

    return attach(values, [dense, operand], backward, [dense, operand, *levels])


@gradient(jagged_to_dense)
def _(call: Any, dense: Tensor) -> Any:
    if call.operand is None or not call.multiply:
        return attach_dense(dense, call.values, call.levels, call.form, call.operand)
    form, padding = call.form, call.padding

    def backward(given: Tensor, values: Tensor, operand: Tensor, *levels: Tensor) -> Any:
        limits = given.shape[1 : len(levels) + 1]
        return (
            dense_to_jagged(given * operand, levels, form=form, total=values.shape[0]),
            jagged_to_dense(
                values, levels, limits, form=form, padding=padding, operand=given, multiply=True
            ),
        )

    factors = [call.values, call.operand]
    return attach(dense, factors, backward, [*factors, *call.levels])


@gradient(dense_to_jagged)
def _(call: Any, values: Tensor) -> Any:
    if call.operand is None or not call.multiply:
        return attach_jagged(values, call.dense, call.levels, call.form, call.operand)
    return attach_jagged_product(
        values, call.dense, call.levels, call.operand, call.form, call.padding
    )


# ---- Products


@operator
def multiply_jagged(
    vectors: Tensor, values: Tensor, segments: Tensor, *, form: str = "offsets"
) -> Tensor:
    """Returns a weighted sum of each segment's rows for each head, as attention does.

    The result has the shape `[segments, heads, width]`.

    - `vectors`: the weights, with the shape `[segments, heads, max_length]`.
    - `values`: the rows of all segments, with the shape `[rows, heads, width]`.
    - `segments`, `form`: the segments, and how they are given.

    Example:

        >>> vectors, values = tensor([[[1.0, 10.0]]]), tensor([[[1.0, 2.0]], [[3.0, 4.0]]])
        >>> tote.torch.multiply_jagged(vectors, values, tensor([0, 2])).tolist()
        [[[31.0, 42.0]]]
    """
    return values.new_empty(vectors.shape[0], *values.shape[1:])


@gradient_operator
def multiply_jagged_gradient(
    given: Tensor, vectors: Tensor, values: Tensor, segments: Tensor, form: str
) -> tuple[Tensor, Tensor]:
    """Returns the gradients of multiply_jagged()'s vectors and values, given its output's."""
    return vectors.new_empty(vectors.shape), values.new_empty(values.shape)


@gradient(multiply_jagged)
def _(call: Any, output: Tensor) -> Any:
    factors = [call.vectors, call.values]
    return attach(output, factors, multiply_jagged_gradient, [*factors, call.segments], call.form)
