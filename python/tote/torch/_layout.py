"""Declares the operators of tote/layout.h, which rearrange the columns of pooled outputs.

The functions' bodies are fake kernels, as _operator.py explains. The real ones are in csrc/torch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tote.torch._operator import (
    SymInt,
    attach,
    given_or_unknown,
    gradient,
    operator,
)
from tote.torch._segments import cumsum, offsets_of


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
    return matrix.new_empty(matrix.shape[0], given_or_unknown(total))


def _unpermute(given: Tensor, blocks: Tensor, order: Tensor, form: str, width: SymInt) -> Tensor:
    """Returns the gradient of permute_columns()'s matrix, which is this wide."""
    offsets = offsets_of(blocks, form, width)
    starts, widths = offsets[order], offsets.diff()[order]
    zeros = torch.zeros_like(starts)
    moves = torch.stack([zeros, zeros, starts, cumsum(widths, form="starts"), widths], dim=1)
    return regroup([given], moves, [width], backward=True)[0]


@gradient(permute_columns)
def _(call: Any, output: Tensor) -> Any:
    saved, width = [call.blocks, call.order], call.matrix.shape[1]
    return attach(output, [call.matrix], _unpermute, saved, call.form, width)


@operator
def permute_columns_invertibly(
    matrix: Tensor, offsets: Tensor, order: Tensor, new_offsets: Tensor, inverse: Tensor
) -> Tensor:
    """Does what permute_columns() does, for a true permutation whose inverse is known.

    The gradient is then a single call.
    """
    return matrix.new_empty(matrix.shape)


@gradient(permute_columns_invertibly)
def _(call: Any, output: Tensor) -> Any:
    back = [call.new_offsets, call.inverse, call.offsets, call.order]
    return attach(output, [call.matrix], permute_columns_invertibly, back)


@operator
def stack_columns(matrix: Tensor, blocks: Tensor, *, form: str = "offsets") -> Tensor:
    """Flattens each block of a matrix's columns and joins them, as the input of an all-to-all.

    - `matrix`: a 2-D tensor.
    - `blocks`, `form`: the segments that divide its columns into blocks, and how they are given.

    Example:

        >>> tote.torch.stack_columns(tensor([[1, 2, 3], [4, 5, 6]]), tensor([0, 2, 3]))
        tensor([1, 2, 4, 5, 3, 6])
    """
    return matrix.new_empty(matrix.numel())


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
    return [matrices[0].new_empty(matrices[0].shape[0], width) for width in widths]


def attach_regrouped(
    outputs: list[Tensor], matrices: Sequence[Tensor], blocks: Tensor, backward: bool = False
) -> Any:
    """Gives the results of regroup() their history."""
    widths = [each.shape[1] for each in matrices]

    def reverse(*tensors: Tensor) -> list[Tensor]:
        *given, blocks = tensors
        return regroup(given, blocks, widths, backward=not backward)

    return attach(outputs, matrices, reverse, [blocks])


@gradient(regroup)
def _(call: Any, outputs: list[Tensor]) -> Any:
    return attach_regrouped(outputs, call.matrices, call.blocks, call.backward)


@operator
def merge(matrices: Sequence[Tensor], *, add: bool = False) -> Tensor:
    """Joins matrices side by side, or adds them.

    - `matrices`: 2-D tensors that have the same type and number of rows.
    - `add`: whether to return their sum, for which they also need the same width.

    Example:

        >>> tote.torch.merge([tensor([[1.0, 2.0]]), tensor([[3.0]])])
        tensor([[1., 2., 3.]])
    """
    widths = [each.shape[1] for each in matrices]
    return matrices[0].new_empty(matrices[0].shape[0], widths[0] if add else sum(widths))


@gradient(merge)
def _(call: Any, output: Tensor) -> Any:
    widths = [each.shape[1] for each in call.matrices]
    if call.add:
        return attach(output, call.matrices, lambda given: [given] * len(widths), [])
    return attach(output, call.matrices, lambda given: given.split(widths, dim=1), [])
