"""Wraps the operators of tote/jagged.h, which convert and multiply jagged tensors."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from torch import Tensor

from tote import ToteError
from tote._native import check, ffi, lib, struct
from tote.torch._context import context
from tote.torch._operator import (
    Gradients,
    SymInt,
    as_segments,
    gradient,
    gradient_operator,
    has_data,
    operator,
    raw_view,
    segment_count,
    total_of,
)
from tote.torch._results import on_reused_memory
from tote.torch._tensors import TYPES, view


def _convert(
    function: Any,
    source: Tensor,
    result: Tensor,
    dense: Tensor,
    levels: Sequence[Tensor],
    form: str,
    padding: float,
    operand: Tensor | None,
    multiply: bool,
) -> None:
    """Calls the library to convert between the jagged and the dense form, in either direction."""
    if padding and source.dtype not in TYPES:
        raise ToteError(f"padding is {padding}, but {source.dtype} can only be padded with 0")
    if operand is not None and operand.shape != result.shape:
        raise ToteError(f"operand is {list(operand.shape)}; make it {list(result.shape)}")
    count, shape = len(levels), dense.shape
    c_levels = ffi.new("tote_segments[]", [as_segments(each, form) for each in levels])
    limits = ffi.new("int64_t[]", shape[1 : count + 1])
    jagged = struct(
        "jagged",
        levels=c_levels,
        max_lengths=limits,
        level_count=count,
        width=prod(shape[count + 1 :]),
        padding=padding,
        operation=lib.TOTE_MULTIPLY if multiply else lib.TOTE_ADD,
        operand=view(operand),
    )
    if 0 not in shape[count + 1 :]:
        check(function(context(result.device), jagged, [raw_view(source)], [raw_view(result)]))


def _check_levels(levels: Sequence[Tensor], fits: bool, what: str) -> None:
    if not (levels and fits):
        raise ToteError(f"there are {len(levels)} levels; pass one or more, and {what} for each")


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
    _check_levels(levels, len(max_lengths) == len(levels), "one of max_lengths")
    dense = values.new_empty(segment_count(levels[0], form), *max_lengths, *values.shape[1:])
    if has_data(dense):
        options = levels, form, padding, operand, multiply
        _convert(lib.tote_jagged_to_dense, values, on_reused_memory(dense), dense, *options)
    return dense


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
    _check_levels(levels, dense.dim() > len(levels), "a dimension of dense after the first")
    if total is None:
        total = total_of(levels[-1], form) if operand is None else operand.shape[0]
    values = dense.new_empty(total, *dense.shape[len(levels) + 1 :])
    if has_data(values):
        options = levels, form, padding, operand, multiply
        _convert(lib.tote_dense_to_jagged, dense, values, dense, *options)
    return values


@gradient(jagged_to_dense, "values", "operand", unless="multiply")
def _(call: Any, grad_output: Tensor) -> Gradients:
    grad_operand, rows = grad_output, call.values.shape[0] if call.multiply else call.values[0]
    if call.multiply and call.operand is not None:
        options = {
            "form": call.form,
            "padding": call.padding,
            "operand": grad_output,
            "multiply": True,
        }
        grad_operand = jagged_to_dense(call.values, call.levels, call.max_lengths, **options)
        grad_output = grad_output * call.operand
    grad_values = dense_to_jagged(grad_output, call.levels, total=rows, form=call.form)
    return {"values": grad_values, "operand": grad_operand}


@gradient(dense_to_jagged, "dense", "operand", unless="multiply")
def _(call: Any, grad_output: Tensor) -> Gradients:
    grad_operand, shape = grad_output, call.dense.shape if call.multiply else call.dense
    if call.multiply and call.operand is not None:
        options = {
            "form": call.form,
            "padding": call.padding,
            "operand": grad_output,
            "multiply": True,
        }
        grad_operand, grad_output = (
            dense_to_jagged(call.dense, call.levels, **options),
            grad_output * call.operand,
        )
    limits = list(shape[1 : len(call.levels) + 1])
    grad_dense = jagged_to_dense(grad_output, call.levels, limits, form=call.form)
    return {"dense": grad_dense, "operand": grad_operand}


# ---- Products


def _product(vectors: Tensor, values: Tensor, segments: Tensor, form: str) -> Any:
    return struct(
        "jagged_product",
        segments=as_segments(segments, form),
        heads=values.shape[1],
        max_length=vectors.shape[2],
        width=values.shape[2],
        vectors=view(vectors),
        values=view(values),
    )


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
    if vectors.dim() != 3 or values.dim() != 3 or vectors.shape[1] != values.shape[1]:
        raise ToteError(
            f"vectors is {list(vectors.shape)} and values {list(values.shape)}; "
            "give both three dimensions, with the heads in the middle"
        )
    output = values.new_empty(vectors.shape[0], *values.shape[1:])
    if has_data(output) and output.numel():
        product = _product(vectors, values, segments, form)
        check(lib.tote_multiply_jagged(context(output.device), product, [view(output)]))
    return output


@gradient_operator
def multiply_jagged_gradient(
    given: Tensor, vectors: Tensor, values: Tensor, segments: Tensor, form: str
) -> tuple[Tensor, Tensor]:
    """Returns the gradients of multiply_jagged()'s vectors and values, given its output's."""
    if not has_data(given) or not given.numel():
        return vectors.new_zeros(vectors.shape), values.new_zeros(values.shape)
    results = vectors.new_empty(vectors.shape), values.new_empty(values.shape)
    product, arrays = _product(vectors, values, segments, form), (given, *results)
    call_context = context(given.device)
    check(
        lib.tote_multiply_jagged_gradient(call_context, product, *([view(each)] for each in arrays))
    )
    return results


@gradient(multiply_jagged)
def _(call: Any, grad_output: Tensor) -> Gradients:
    found = multiply_jagged_gradient(
        grad_output, call.vectors, call.values, call.segments, call.form
    )
    return {"vectors": found[0], "values": found[1]}
