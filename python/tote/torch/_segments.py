"""Wraps the operators of tote/segments.h, which scan, sum and select segments and rows."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from operator import mul
from typing import Any

import torch
from torch import Tensor

from tote import ToteError
from tote._native import check, ffi, lib, struct
from tote.torch._context import context
from tote.torch._operator import (
    Gradients,
    SymInt,
    as_segments,
    form_of,
    gradient,
    gradient_operator,
    has_data,
    operator,
    raw_view,
    segment_count,
    total_of,
    unknown_size,
)
from tote.torch._results import on_reused_memory
from tote.torch._tensors import Array, view


@operator
def cumsum(values: Tensor, *, form: str = "offsets") -> Tensor:
    """Returns the running sums of integers along the last dimension.

    - `values`: the integers, such as the lengths of segments.
    - `form`: "offsets", "starts" or "ends", which is the form that those segments then have.

    Example:

        >>> tote.torch.cumsum(tensor([2, 3]))
        tensor([0, 2, 5])
        >>> tote.torch.cumsum(tensor([2, 3]), form="ends")
        tensor([2, 5])
    """
    *outer, length = values.shape or (1,)
    sums = values.new_empty(*outer, length + (form == "offsets"))
    if has_data(sums):
        call_context = context(sums.device)
        check(
            lib.tote_cumsum(call_context, form_of(form), prod(outer), [view(values)], [view(sums)])
        )
    return sums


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
    positions = segments.new_empty(total_of(segments, form) if total is None else total)
    if has_data(positions):
        check(
            lib.tote_ranges(
                context(segments.device), [as_segments(segments, form)], [view(positions)]
            )
        )
    return positions


@operator
def invert_permutation(permutation: Tensor) -> Tensor:
    """Returns the tensor for which `inverse[permutation[i]]` is i.

    - `permutation`: each of the integers from 0 to n - 1, once.

    Example:

        >>> tote.torch.invert_permutation(tensor([2, 0, 1]))
        tensor([1, 2, 0])
    """
    inverse = permutation.new_empty(permutation.shape)
    if has_data(inverse):
        call_context = context(inverse.device)
        check(lib.tote_invert_permutation(call_context, [view(permutation)], [view(inverse)]))
    return inverse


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
    sums = values.new_empty(segment_count(segments, form))
    if has_data(sums):
        if not width:
            return sums.zero_()
        call_context, c_segments = context(sums.device), [as_segments(segments, form)]
        check(lib.tote_segment_sums(call_context, c_segments, width, [view(values)], [view(sums)]))
    return sums


@gradient(segment_sums, "values")
def _(call: Any, grad_output: Tensor) -> Gradients:
    count = call.values.numel()
    offsets = (
        offsets_of(call.segments, call.form, count // torch.sym_max(call.width, 1)).long()
        * call.width
    )
    segment_of = torch.searchsorted(
        offsets, torch.arange(count, device=grad_output.device), right=True
    )
    return {"values": torch.nn.functional.pad(grad_output, (1, 1))[segment_of].view(call.values)}


# ---- Selecting segments


def _selection(
    segments: Tensor, indices: Tensor, form: str, groups: int, span: int, width: int
) -> Any:
    # A batch of no samples has a span of 0, which the library would read as 1.
    c_segments, c_indices = as_segments(segments, form), view(indices if groups and span else None)
    return struct(
        "selection", segments=c_segments, indices=c_indices, groups=groups, span=span, width=width
    )


def _on_host(total: Any) -> Array:
    return int(ffi.cast("uintptr_t", total)), 1, lib.TOTE_INT64


def _measure(selection: Any, values: Any, like: Tensor) -> int:
    """Returns the number of rows that a selection takes. On a GPU it waits for the device."""
    call_context, on_cpu = context(like.device), like.is_cpu
    total = ffi.new("int64_t *") if on_cpu else like.new_empty(1, dtype=torch.int64)
    selected = struct("selected", total=_on_host(total) if on_cpu else view(total))
    check(lib.tote_select_segments(call_context, selection, values, ffi.NULL, selected))
    if not on_cpu:
        check(lib.tote_synchronize(call_context))
    return int(total[0])


def _select(selection: Any, values: Any, weights: Any, first: Tensor, /, **results: Any) -> None:
    """Runs a selection into results whose size must be exact.

    A total that is too large would leave rows unwritten.
    """
    selected = struct("selected", exact=1, **results)
    check(lib.tote_select_segments(context(first.device), selection, values, weights, selected))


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
    row, real = values.shape[1:], has_data(values)
    if real:
        selection, source = (
            _selection(segments, indices, form, groups, span, prod(row)),
            [raw_view(values)],
        )
    if total is None:
        total = _measure(selection, source, values) if real else unknown_size()
    new_values = values.new_empty(total, *row)
    lengths = segments.new_empty(groups * indices.numel() * span) if form == "lengths" else None
    new_weights = None if weights is None else weights.new_empty(total, *weights.shape[1:])
    if real:
        if weights is not None and weights.shape[0] != values.shape[0]:
            raise ToteError(f"weights has {len(weights)} rows; give it the values' {len(values)}")
        results = {"values": raw_view(new_values), "weights": raw_view(new_weights)}
        _select(
            selection, source, [raw_view(weights)], new_values, lengths=view(lengths), **results
        )
    return new_values, lengths, new_weights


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
    row = given.shape[1:]
    result = given.new_empty(rows, *row)
    if has_data(result):
        selection = _selection(segments, indices, form, groups, span, prod(row))
        call_context = context(result.device)
        check(
            lib.tote_select_segments_gradient(
                call_context, selection, [view(given)], [view(on_reused_memory(result))]
            )
        )
    return result


@gradient(select_segments_gradient, "given")
def _(call: Any, grad_output: Tensor) -> Gradients:
    options = {"form": call.form, "groups": call.groups, "span": call.span, "total": call.given[0]}
    return {"given": select_segments(grad_output, call.segments, call.indices, **options)[0]}


@gradient(select_segments, "values", "weights")
def _(call: Any, grad_values: Tensor, _: Tensor | None, grad_weights: Tensor | None) -> Gradients:
    options = call.segments, call.indices, call.form, call.groups, call.span, call.values[0]
    grad_outputs = {"values": grad_values, "weights": grad_weights}
    return {
        name: select_segments_gradient(grad_outputs[name], *options) for name in sorted(call.needed)
    }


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
    if not has_data(segments):
        return segments.new_empty(unknown_size() if total is None else total)
    selection = _selection(segments, indices, form, 1, 1, 1)
    rows = segments.new_empty(_measure(selection, ffi.NULL, segments) if total is None else total)
    _select(selection, ffi.NULL, ffi.NULL, rows, rows=view(rows))
    return rows


# ---- Selecting rows


def _run_rows(
    function: Any, source: Tensor, result: Tensor, indices: Tensor, matrices: Any, joins: bool
) -> None:
    if not any(matrices):
        selection = struct("row_selection", indices=view(indices), width=prod(result.shape[1:]))
    elif len({len(each) for each in matrices}) > 1:
        sizes = ", ".join(str(len(each)) for each in matrices)
        raise ToteError(f"rows, widths and counts have {sizes} entries; give each one per matrix")
    else:
        rows, widths, counts = (ffi.new("int64_t[]", each) for each in matrices)
        lists = {"rows": rows, "widths": widths, "counts": counts, "matrix_count": len(rows)}
        selection = struct("row_selection", indices=view(indices), side_by_side=joins, **lists)
    array = raw_view if function is lib.tote_select_rows else view
    check(
        function(
            context(result.device), selection, [array(source)], [array(on_reused_memory(result))]
        )
    )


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
    matrices = rows or [], widths or [], counts or []
    if any(matrices):
        output = values.new_empty(sum(map(mul, *matrices[1:])))
    else:
        output = values.new_empty(indices.numel(), *values.shape[1:])
    if has_data(output) and 0 not in output.shape[1:]:
        _run_rows(lib.tote_select_rows, values, output, indices, matrices, side_by_side)
    return output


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
    result, matrices = given.new_empty(shape), (rows or [], widths or [], counts or [])
    if has_data(result) and result.numel():
        _run_rows(lib.tote_select_rows_gradient, given, result, indices, matrices, side_by_side)
    return result


@gradient(select_rows, "values")
def _(call: Any, grad_output: Tensor) -> Gradients:
    options = call.indices, call.rows, call.widths, call.counts, call.side_by_side
    return {"values": select_rows_gradient(grad_output, *options, list(call.values))}


def _run_group(
    function: Any, sources: Sequence[Tensor], results: list[Tensor], indices: Sequence[Tensor]
) -> list[Tensor]:
    if has_data(results[0]):
        widths = [prod(each.shape[1:]) for each in results]
        # The library takes no width of 0, so such a matrix is one of no rows.
        c_indices = [
            view(each if width else None) for each, width in zip(indices, widths, strict=True)
        ]
        lists = {
            "indices": ffi.new("tote_view[]", c_indices),
            "widths": ffi.new("int64_t[]", [x or 1 for x in widths]),
        }
        array = raw_view if function is lib.tote_select_group else view
        arrays = [*map(array, sources)], [array(on_reused_memory(each)) for each in results]
        group = struct("row_group", count=len(c_indices), **lists)
        check(function(context(results[0].device), group, *arrays))
    return results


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
    if not values or len(values) != len(indices):
        raise ToteError(
            f"there are {len(values)} tensors of values and {len(indices)} of indices; "
            "pass at least one, and as many of each"
        )
    pairs = zip(values, indices, strict=True)
    outputs = [each.new_empty(rows.numel(), *each.shape[1:]) for each, rows in pairs]
    return _run_group(lib.tote_select_group, values, outputs, indices)


@gradient_operator
def select_group_gradient(
    given: Sequence[Tensor], indices: Sequence[Tensor], rows: Sequence[SymInt]
) -> list[Tensor]:
    """Does what select_rows_gradient() does for each tensor of select_group()."""
    results = [each.new_empty(n, *each.shape[1:]) for each, n in zip(given, rows, strict=True)]
    return _run_group(lib.tote_select_group_gradient, given, results, indices)


@gradient(select_group, "values")
def _(call: Any, *grad_outputs: Tensor) -> Gradients:
    wanted = call.needed["values"]
    lists = [[each[i] for i in wanted] for each in (grad_outputs, call.indices, call.values)]
    found = select_group_gradient(lists[0], lists[1], [shape[0] for shape in lists[2]])
    by_entry = dict(zip(wanted, found, strict=True))
    return {"values": [by_entry.get(i) for i in range(len(grad_outputs))]}
