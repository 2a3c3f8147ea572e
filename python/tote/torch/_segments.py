"""Declares the operators of tote/segments.h, which scan, sum and select segments and rows.

The functions' bodies are fake kernels, as _operator.py explains. The real ones are in csrc/torch.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import mul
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
)


@operator
def cumsum(values: Tensor, *, form: str = "offsets") -> Tensor:
    """Returns the running sums along the last dimension.

    - `values`: integers, such as the lengths of segments, or floats.
    - `form`: "offsets", "starts" or "ends", which is the form that those segments then have.

    Example:

        >>> tote.torch.cumsum(tensor([2, 3]))
        tensor([0, 2, 5])
        >>> tote.torch.cumsum(tensor([2, 3]), form="ends")
        tensor([2, 5])
    """
    *outer, length = values.shape or (1,)
    return values.new_empty(*outer, length + (form == "offsets"))


def offsets_of(segments: Tensor, form: str, total: int) -> Tensor:
    """Returns segments of any form, which cover `total` rows, as CSR offsets."""
    flat = segments.flatten()
    if form == "lengths":
        return cumsum(flat)
    first, last = flat.new_zeros(int(form == "ends")), flat.new_full([int(form == "starts")], total)
    return torch.cat([first, flat, last])


@operator
def ranges(segments: Tensor, *, form: str = "offsets", total: SymInt | None = None) -> Tensor:
    """Returns each row's position within its segment.

    - `segments`, `form`: the segments, and how they are given.
    - `total`: the number of rows. Passing it spares a wait for the GPU, and "starts" needs it.

    Example:

        >>> tote.torch.ranges(tensor([0, 2, 5]))
        tensor([0, 1, 0, 1, 2])
    """
    return segments.new_empty(given_or_unknown(total))


@operator
def invert_permutation(permutation: Tensor) -> Tensor:
    """Returns the tensor for which `inverse[permutation[i]]` is i.

    - `permutation`: each of the integers from 0 to n - 1, once.

    Example:

        >>> tote.torch.invert_permutation(tensor([2, 0, 1]))
        tensor([1, 2, 0])
    """
    return permutation.new_empty(permutation.shape)


@operator
def segment_sums(
    values: Tensor, segments: Tensor, *, form: str = "offsets", width: SymInt = 1
) -> Tensor:
    """Returns one number for each segment: the sum of all its elements.

    - `values`: the elements to add.
    - `segments`, `form`: the segments, counted in rows, and how they are given.
    - `width`: the number of elements in a row.

    Example:

        >>> tote.torch.segment_sums(tensor([1.0, 2.0, 3.0, 4.0, 5.0]), tensor([0, 2, 5])).tolist()
        [3.0, 12.0]
    """
    return values.new_empty(segment_count(segments, form))


def _spread(given: Tensor, segments: Tensor, form: str, width: SymInt, shape: torch.Size) -> Tensor:
    """Returns the gradient of segment_sums()'s values, which have this shape."""
    count = shape.numel()
    offsets = offsets_of(segments, form, count // torch.sym_max(width, 1)).long() * width
    segment_of = torch.searchsorted(offsets, torch.arange(count, device=given.device), right=True)
    return torch.nn.functional.pad(given, (1, 1))[segment_of].view(shape)


@gradient(segment_sums)
def _(call: Any, sums: Tensor) -> Any:
    options = call.form, call.width, call.values.shape
    return attach(sums, [call.values], _spread, [call.segments], *options)


# ---- Selecting segments


@operator
def select_segments(
    values: Tensor,
    segments: Tensor,
    indices: Tensor,
    *,
    form: str = "offsets",
    weights: Tensor | None = None,
    groups: SymInt = 1,
    span: SymInt = 1,
    total: SymInt | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Gathers whole segments, as for permuting features or selecting samples of a batch.

    It returns the selected values, their lengths if `form` is "lengths", and their weights if there
    are any. A result that does not apply is None.

    - `values`: the rows of all segments, in the first dimension.
    - `segments`, `form`: the segments, and how they are given.
    - `indices`: the choices to take, which may repeat.
    - `weights`: a second tensor with as many rows, which is selected in the same way.
    - `groups`, `span`: the segments are viewed with the shape `[groups, choices, span]`. For bags
      that go feature by feature, `span=batch_size` selects features, and `groups=features` selects
      samples.
    - `total`: the number of rows selected. Passing it spares a wait for the GPU.

    Example:

        >>> values, lengths = tensor([10, 11, 20, 21, 22]), tensor([2, 3])
        >>> tote.torch.select_segments(values, lengths, tensor([1, 0]), form="lengths")
        (tensor([20, 21, 22, 10, 11]), tensor([3, 2]), None)
    """
    total = given_or_unknown(total)
    lengths = segments.new_empty(groups * indices.numel() * span) if form == "lengths" else None
    new_weights = None if weights is None else weights.new_empty(total, *weights.shape[1:])
    return values.new_empty(total, *values.shape[1:]), lengths, new_weights


@operator
def select_segments_gradient(
    given: Tensor,
    segments: Tensor,
    indices: Tensor,
    form: str,
    groups: SymInt,
    span: SymInt,
    rows: SymInt,
) -> Tensor:
    """Adds up the gradient of selected segments into that of all `rows` rows."""
    return given.new_empty(rows, *given.shape[1:])


@gradient(select_segments_gradient)
def _(call: Any, result: Tensor) -> Any:
    named = {
        "form": call.form,
        "groups": call.groups,
        "span": call.span,
        "total": call.given.shape[0],
    }
    saved = [call.segments, call.indices]
    return attach(result, [call.given], lambda *x: select_segments(*x, **named)[0], saved)


def attach_selected(
    selected: Tensor | None,
    source: Tensor | None,
    segments: Tensor,
    indices: Tensor,
    form: str,
    groups: SymInt = 1,
    span: SymInt = 1,
) -> Any:
    """Gives the values or weights that select_segments() took from `source` their history."""
    if source is None or not source.requires_grad:
        return selected
    options = form, groups, span, source.shape[0]
    return attach(selected, [source], select_segments_gradient, [segments, indices], *options)


@gradient(select_segments)
def _(call: Any, results: Any) -> Any:
    choice = call.segments, call.indices, call.form, call.groups, call.span
    values = attach_selected(results[0], call.values, *choice)
    return values, results[1], attach_selected(results[2], call.weights, *choice)


@operator
def segment_rows(
    segments: Tensor, indices: Tensor, *, form: str = "offsets", total: SymInt | None = None
) -> Tensor:
    """Returns the numbers of the rows that some segments cover.

    - `segments`, `form`: all the segments, and how they are given.
    - `indices`: the segments to list, in order.
    - `total`: the length of the result. Passing it spares a wait for the GPU.

    Example:

        >>> tote.torch.segment_rows(tensor([0, 2, 5]), tensor([1, 0]))
        tensor([2, 3, 4, 0, 1])
    """
    return segments.new_empty(given_or_unknown(total))


# ---- Selecting rows


@operator
def select_rows(
    values: Tensor,
    indices: Tensor,
    *,
    rows: Sequence[SymInt] | None = None,
    widths: Sequence[SymInt] | None = None,
    counts: Sequence[SymInt] | None = None,
    side_by_side: bool = False,
) -> Tensor:
    """Returns `values[indices]`, from one matrix or from several in one call.

    - `values`, `indices`: the rows to select from, and the numbers of those to take.
    - `rows`, `widths`, `counts`: if given, `values` is several flattened matrices laid end to end.
      These lists have each matrix's shape and how many of the indices are its own. The result is
      then flat, with one matrix's selection after another.
    - `side_by_side`: with several matrices, joins their selected rows into wider ones instead.

    Example:

        >>> tote.torch.select_rows(tensor([[1, 2], [3, 4], [5, 6]]), tensor([2, 0])).tolist()
        [[5, 6], [1, 2]]
    """
    if rows:
        return values.new_empty(sum(map(mul, widths or [], counts or [])))
    return values.new_empty(indices.numel(), *values.shape[1:])


@gradient_operator
def select_rows_gradient(
    given: Tensor,
    indices: Tensor,
    rows: Sequence[SymInt] | None,
    widths: Sequence[SymInt] | None,
    counts: Sequence[SymInt] | None,
    side_by_side: bool,
    shape: Sequence[SymInt],
) -> Tensor:
    """Adds up the gradient of selected rows into that of a tensor of this shape."""
    return given.new_empty(shape)


def attach_rows(
    selected: Tensor,
    values: Tensor,
    indices: Tensor,
    rows: Sequence[SymInt] | None = None,
    widths: Sequence[SymInt] | None = None,
    counts: Sequence[SymInt] | None = None,
    side_by_side: bool = False,
) -> Any:
    """Gives the result of select_rows() its history."""
    lists = [
        each and list(each) for each in (rows, widths, counts)
    ]  # The caller may change its own.
    return attach(
        selected,
        [values],
        select_rows_gradient,
        [indices],
        *lists,
        side_by_side,
        list(values.shape),
    )


@gradient(select_rows)
def _(call: Any, selected: Tensor) -> Any:
    return attach_rows(selected, *call)


@operator
def select_group(values: Sequence[Tensor], indices: Sequence[Tensor]) -> list[Tensor]:
    """Returns `values[i][indices[i]]` for each i, in one call.

    Autograd sees one operation: if any of `values` requires a gradient, all float results do, and
    one whose result goes unused gets a gradient of zeros.

    - `values`: the tensors to select rows from.
    - `indices`: for each of them, the numbers of the rows to take.

    Example:

        >>> values = [tensor([10, 11, 12]), tensor([20, 21])]
        >>> tote.torch.select_group(values, [tensor([2, 0]), tensor([1])])
        [tensor([12, 10]), tensor([21])]
    """
    pairs = zip(values, indices, strict=True)
    return [each.new_empty(rows.numel(), *each.shape[1:]) for each, rows in pairs]


@gradient_operator
def select_group_gradient(
    given: Sequence[Tensor], indices: Sequence[Tensor], rows: Sequence[SymInt]
) -> list[Tensor]:
    """Does what select_rows_gradient() does for each tensor of select_group()."""
    return [each.new_empty(n, *each.shape[1:]) for each, n in zip(given, rows, strict=True)]


@gradient(select_group)
def _(call: Any, selected: list[Tensor]) -> Any:
    wanted = [i for i, each in enumerate(call.values) if each.requires_grad]
    inputs, count = [call.values[i] for i in wanted], len(selected)
    rows = [each.shape[0] for each in inputs]

    def backward(*tensors: Tensor) -> list[Tensor]:
        return select_group_gradient([tensors[i] for i in wanted], tensors[count:], rows)

    return attach(selected, inputs, backward, [call.indices[i] for i in wanted])
