"""Declares the softmax of tote/jagged.h, which normalizes each segment of a jagged tensor.

The functions' bodies are fake kernels, as _operator.py explains. The real ones are in csrc/torch.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor

from tote.torch._operator import (
    SymInt,
    attach,
    gradient,
    gradient_operator,
    operator,
)


@operator
def softmax_jagged(
    values: Tensor, segments: Tensor, *, form: str = "offsets", max_length: SymInt = 0
) -> Tensor:
    """Returns the softmax over the rows of each segment, column by column.

    - `values`: the rows of all segments, in the first dimension.
    - `segments`, `form`: the segments, and how they are given.
    - `max_length`: a segment's rows after this many are left out, and get zeros; 0 means no limit.

    Example:

        >>> tote.torch.softmax_jagged(tensor([3.0, 3.0, 9.0]), tensor([0, 2, 3]))
        tensor([0.5000, 0.5000, 1.0000])
    """
    return values.new_empty(values.shape)


@gradient_operator
def softmax_jagged_gradient(
    given: Tensor, output: Tensor, segments: Tensor, form: str, max_length: SymInt
) -> Tensor:
    """Returns the gradient of softmax_jagged()'s values, given its output and that one's."""
    return output.new_empty(output.shape)


def attach_softmax(
    output: Tensor, values: Tensor, segments: Tensor, form: str, max_length: SymInt
) -> Any:
    """Gives the result of softmax_jagged() its history."""
    return attach(output, [values], softmax_jagged_gradient, [output, segments], form, max_length)


@gradient(softmax_jagged)
def _(call: Any, output: Tensor) -> Any:
    return attach_softmax(output, *call)
