"""Wraps the operators of tote/layout.h, which rearrange the columns of pooled outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tote import ToteError
from tote._native import check, lib, struct
from tote.torch._context import context
from tote.torch._operator import (
    Gradients,
    SymInt,
    as_segments,
    gradient,
    has_data,
    operator,
    raw_view,
    unknown_size,
)
from tote.torch._results import on_reused_memory
from tote.torch._segments import cumsum, offsets_of, select_rows
from tote.torch._tensors import view


def _rows_of(matrices: Sequence[Tensor]) -> int:
    """Checks that matrices have the same type and number of rows, and returns that number.

    The library sees only element counts, so it would accept any shapes that the rows divide.
    """
    if not matrices:
        raise ToteError("there are no matrices; pass at least one")
    first = matrices[0]
    for each in matrices:
        if each.dim() != 2 or each.shape[0] != first.shape[0] or each.dtype != first.dtype:
            raise ToteError(
                f"a matrix is {each.dtype} {list(each.shape)}, and the first {first.dtype} "
                f"{list(first.shape)}; give all two dimensions, the same rows and the same type"
            )
    rows: int = first.shape[0]
    return rows


def _permute(matrix: Tensor, output: Tensor, **fields: Any) -> None:
    order = struct("column_order", rows=matrix.shape[0], **fields)
    check(
        lib.tote_permute_columns(
            context(matrix.device), order, [raw_view(matrix)], [raw_view(on_reused_memory(output))]
        )
    )


@operator
def permute_columns(
    matrix: Tensor,
    blocks: Tensor,
    order: Tensor,
    *,
    form: str = "offsets",
    total: SymInt | None = None,
) -> Tensor:
    """Returns a matrix with its blocks of columns in another order.

    - `matrix`: a 2-D tensor, such as the pooled output of several features.
    - `blocks`, `form`: the segments that divide its columns into blocks, and how they are given.
    - `order`: the blocks of the result. It may repeat and omit blocks.
    - `total`: the number of columns in the result. Passing it spares a wait for the GPU.

    Example:

        >>> tote.torch.permute_columns(tensor([[1, 2, 3]]), tensor([0, 2, 3]), tensor([1, 0]))
        tensor([[3, 1, 2]])
    """
    rows = _rows_of([matrix])
    if total is None and has_data(matrix):
        total = int(select_rows(offsets_of(blocks, form, matrix.shape[1]).diff(), order).sum())
    output = matrix.new_empty(rows, unknown_size() if total is None else total)
    if has_data(output) and order.numel():
        _permute(matrix, output, blocks=as_segments(blocks, form), order=view(order))
    elif has_data(output) and total:
        raise ToteError(f"total is {total}, but order is empty; pass 0")
    return output


@gradient(permute_columns, "matrix")
def _(call: Any, grad_output: Tensor) -> Gradients:
    offsets = offsets_of(call.blocks, call.form, call.matrix[1])
    starts, widths = offsets[call.order], offsets.diff()[call.order]
    zeros = torch.zeros_like(starts)
    blocks = torch.stack([zeros, zeros, starts, cumsum(widths, form="starts"), widths], dim=1)
    return {"matrix": regroup([grad_output], blocks, [call.matrix[1]], backward=True)[0]}


@operator
def permute_columns_invertibly(
    matrix: Tensor, offsets: Tensor, order: Tensor, new_offsets: Tensor, inverse: Tensor
) -> Tensor:
    """Does what permute_columns() does, for a true permutation whose inverse is known.

    The gradient is then a single call.
    """
    output = matrix.new_empty(_rows_of([matrix]), matrix.shape[1])
    if has_data(output):
        _permute(matrix, output, blocks=as_segments(offsets, "offsets"), order=view(order))
    return output


@gradient(permute_columns_invertibly, "matrix")
def _(call: Any, grad_output: Tensor) -> Gradients:
    back = call.new_offsets, call.inverse, call.offsets, call.order
    return {"matrix": permute_columns_invertibly(grad_output, *back)}


@operator
def stack_columns(matrix: Tensor, blocks: Tensor, *, form: str = "offsets") -> Tensor:
    """Flattens each block of a matrix's columns and joins them, as the input of an all-to-all.

    - `matrix`: a 2-D tensor.
    - `blocks`, `form`: the segments that divide its columns into blocks, and how they are given.

    Example:

        >>> tote.torch.stack_columns(tensor([[1, 2, 3], [4, 5, 6]]), tensor([0, 2, 3]))
        tensor([1, 2, 4, 5, 3, 6])
    """
    output = matrix.new_empty(_rows_of([matrix]) * matrix.shape[1])
    if has_data(output):
        _permute(matrix, output, blocks=as_segments(blocks, form), stacked=1)
    return output


def _regroup(inputs: Sequence[Tensor], outputs: Sequence[Tensor], **fields: Any) -> None:
    options, call_context = (
        struct("regrouping", rows=len(inputs[0]), **fields),
        context(inputs[0].device),
    )
    sources, results = (
        [*map(raw_view, inputs)],
        [raw_view(on_reused_memory(each)) for each in outputs],
    )
    check(lib.tote_regroup(call_context, options, sources, len(sources), results, len(results)))


@operator
def regroup(
    matrices: Sequence[Tensor], blocks: Tensor, widths: Sequence[SymInt], *, backward: bool = False
) -> list[Tensor]:
    """Copies blocks of columns from some matrices into new ones, and returns those.

    Blocks with the same destination are added, and columns that no block reaches are zero.

    - `matrices`: the inputs, which have the same type and number of rows.
    - `blocks`: a row of integers for each block. Its first five are the input's index, the output's
      index, the first column in the input, the first column in the output, and the width.
    - `widths`: the number of columns of each output.
    - `backward`: swaps the roles of input and output in `blocks`, as the gradient needs.

    Example:

        >>> blocks = tensor([[0, 0, 2, 0, 1], [0, 1, 0, 0, 2]])
        >>> tote.torch.regroup([tensor([[1.0, 2.0, 3.0]])], blocks, [1, 2])
        [tensor([[3.]]), tensor([[1., 2.]])]
    """
    rows, first = _rows_of(matrices), matrices[0]
    outputs = [first.new_empty(rows, width) for width in widths]
    if has_data(first):
        stride = blocks.shape[-1]
        _regroup(matrices, outputs, blocks=view(blocks), block_stride=stride, backward=backward)
    return outputs


@gradient(regroup, "matrices")
def _(call: Any, *grad_outputs: Tensor) -> Gradients:
    widths = [shape[1] for shape in call.matrices]
    return {
        "matrices": regroup(list(grad_outputs), call.blocks, widths, backward=not call.backward)
    }


@operator
def merge(matrices: Sequence[Tensor], *, add: bool = False) -> Tensor:
    """Joins matrices side by side, or adds them.

    - `matrices`: 2-D tensors that have the same type and number of rows.
    - `add`: whether to return their sum, for which they also need the same width.

    Example:

        >>> tote.torch.merge([tensor([[1.0, 2.0]]), tensor([[3.0]])])
        tensor([[1., 2., 3.]])
    """
    rows, widths = _rows_of(matrices), [each.shape[1] for each in matrices]
    output = matrices[0].new_empty((rows, widths[0] if add else sum(widths)))
    if has_data(output):
        _regroup(matrices, [output], merge=lib.TOTE_MERGE_ADD if add else lib.TOTE_MERGE_JOIN)
    return output


@gradient(merge, "matrices")
def _(call: Any, grad_output: Tensor) -> Gradients:
    widths = [shape[1] for shape in call.matrices]
    return {
        "matrices": [grad_output] * len(widths)
        if call.add
        else list(grad_output.split(widths, dim=1))
    }
