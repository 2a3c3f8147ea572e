"""Declares the operators of tote/filters.h, which keep a part of each segment or row.

The functions' bodies are fake kernels, as _operator.py explains. The real ones are in csrc/torch.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tote.torch._operator import (
    SymInt,
    attach,
    given_or_unknown,
    gradient,
    gradient_operator,
    operator,
    segment_count,
    unknown_size,
)


@operator
def slice_segments(
    values: Tensor,
    segments: Tensor,
    max_length: SymInt,
    *,
    form: str = "offsets",
    starts: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Keeps some consecutive rows of each segment, and returns them and their lengths.

    On a GPU it waits for the device.

    - `values`: the rows of all segments, in the first dimension.
    - `segments`, `form`: the segments, and how they are given.
    - `max_length`: the most rows to keep of a segment.
    - `starts`: the number of rows to skip first in each segment; by default none.

    Example:

        >>> tote.torch.slice_segments(tensor([1, 2, 3, 4]), tensor([0, 3, 4]), 2)
        (tensor([1, 2, 4]), tensor([2, 1]))
    """
    lengths = segments.new_empty(segment_count(segments, form))
    return values.new_empty(unknown_size(), *values.shape[1:]), lengths


@gradient_operator
def slice_segments_gradient(
    given: Tensor,
    segments: Tensor,
    max_length: SymInt,
    form: str,
    starts: Tensor | None,
    rows: SymInt,
) -> Tensor:
    """Puts the gradient of slices back among `rows` rows, with zeros elsewhere."""
    return given.new_empty(rows, *given.shape[1:])


def attach_slices(
    results: Any,
    values: Tensor,
    segments: Tensor,
    max_length: SymInt,
    form: str,
    starts: Tensor | None,
) -> Any:
    """Gives the results of slice_segments() their history."""
    rows = values.shape[0]

    def backward(given: Tensor, segments: Tensor, starts: Tensor | None) -> Tensor:
        return slice_segments_gradient(given, segments, max_length, form, starts, rows)

    return attach(results[0], [values], backward, [segments, starts]), results[1]


@gradient(slice_segments)
def _(call: Any, results: Any) -> Any:
    return attach_slices(results, *call)


@operator
def mask_segments(
    values: Tensor, segments: Tensor, mask: Tensor, *, form: str = "offsets"
) -> tuple[Tensor, Tensor]:
    """Returns `values[mask]`, and the number of elements that are left in each segment.

    On a GPU it waits for the device.

    - `values`: the elements of all segments, in one dimension.
    - `segments`, `form`: the segments, and how they are given.
    - `mask`: a bool for each element.

    Example:

        >>> ids = tensor([7, -1, 8, -1])
        >>> tote.torch.mask_segments(ids, tensor([0, 3, 4]), ids >= 0)
        (tensor([7, 8]), tensor([2, 0]))
    """
    return values.new_empty(unknown_size()), segments.new_empty(segment_count(segments, form))


def _unmask(given: Tensor, mask: Tensor) -> Tensor:
    """Returns the gradient of mask_segments()'s values."""
    # The mask may be set in a spare tail too, and those elements take the zeros at the end.
    zeros = given.new_zeros(mask.shape)
    return zeros.masked_scatter(mask, torch.cat([given, zeros]))


@gradient(mask_segments)
def _(call: Any, results: Any) -> Any:
    return attach(results[0], [call.values], _unmask, [call.mask]), results[1]


@operator
def first_distinct(
    values: Tensor, segments: Tensor, *, form: str = "offsets", total: SymInt | None = None
) -> Tensor:
    """Turns rows of ids that were drawn with replacement into bags with no repeats.

    Each bag gets the first distinct ids of its row, in ascending order.

    - `values`: the ids, with a row for each bag.
    - `segments`, `form`: the bags of the result, and how they are given.
    - `total`: the length of the result. Passing it spares a wait for the GPU.

    Example:

        >>> tote.torch.first_distinct(tensor([[5, 5, 3, 1], [4, 2, 2, 6]]), tensor([0, 2, 3]))
        tensor([3, 5, 4])
    """
    return values.new_empty(given_or_unknown(total))
