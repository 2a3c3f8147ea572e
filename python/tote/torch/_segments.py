"""The operators of tote/segments.h."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from operator import mul
from typing import Any

import torch
from torch import Tensor

from tote import ToteError
from tote._native import check, ffi, lib, struct
from tote.torch._call import Array, context, view
from tote.torch._operator import (
    Gradients,
    SymInt,
    cut,
    form_of,
    gradient,
    is_real,
    last_gradient,
    moved,
    operator,
    segment_count,
    total_of,
    unknown_size,
)
from tote.torch._results import fresh


@operator
def cumsum(values: Tensor, *, form: str = "offsets") -> Tensor:
    """The running sums of integers along the last dimension.

    Lengths 2, 3 give "offsets" 0, 2, 5, "starts" 0, 2 or "ends" 2, 5.
    """
    *outer, length = values.shape or (1,)
    sums = values.new_empty(*outer, length + (form == "offsets"))
    if is_real(sums):
        where = context(sums.device)
        check(lib.tote_cumsum(where, form_of(form), prod(outer), [view(values)], [view(sums)]))
    return sums


def offsets_of(segments: Tensor, form: str, total: int) -> Tensor:
    """Segments of `total` rows in any form, as offsets."""
    flat = segments.flatten()
    if form == "lengths":
        return cumsum(flat)
    first, last = flat.new_zeros(int(form == "ends")), flat.new_full([int(form == "starts")], total)
    return torch.cat([first, flat, last])


@operator
def ranges(segments: Tensor, *, form: str = "offsets", total: SymInt | None = None) -> Tensor:
    """Each row's position in its segment: 0, 1, 0, 1, 2 for the offsets 0, 2, 5.

    `total` is the number of rows; passing it spares a GPU the wait.
    """
    positions = segments.new_empty(total_of(segments, form) if total is None else total)
    if is_real(positions):
        check(lib.tote_ranges(context(segments.device), [cut(segments, form)], [view(positions)]))
    return positions


@operator
def invert_permutation(permutation: Tensor) -> Tensor:
    """The tensor for which `inverse[permutation[i]]` is i."""
    inverse = permutation.new_empty(permutation.shape)
    if is_real(inverse):
        where = context(inverse.device)
        check(lib.tote_invert_permutation(where, [view(permutation)], [view(inverse)]))
    return inverse


@operator
def segment_sums(
    values: Tensor, segments: Tensor, *, form: str = "offsets", width: SymInt = 1
) -> Tensor:
    """For each segment of rows of `width` elements, the sum of them all."""
    sums = values.new_empty(segment_count(segments, form))
    if is_real(sums):
        if not width:
            return sums.zero_()
        where, cuts = context(sums.device), [cut(segments, form)]
        check(lib.tote_segment_sums(where, cuts, width, [view(values)], [view(sums)]))
    return sums


@gradient(segment_sums, "values")
def _(call: Any, given: Tensor) -> Gradients:
    count = call.values.numel()
    offsets = (
        offsets_of(call.segments, call.form, count // torch.sym_max(call.width, 1)).long()
        * call.width
    )
    owners = torch.searchsorted(offsets, torch.arange(count, device=given.device), right=True)
    return {"values": torch.nn.functional.pad(given, (1, 1))[owners].view(call.values)}


# ---- Selecting segments


def _selection(
    segments: Tensor, indices: Tensor, form: str, groups: int, span: int, width: int
) -> Any:
    # A batch of no samples has a span of 0, which the library would read as 1.
    cuts, picks = cut(segments, form), view(indices if groups and span else None)
    return struct("selection", segments=cuts, indices=picks, groups=groups, span=span, width=width)


def _on_host(total: Any) -> Array:
    return int(ffi.cast("uintptr_t", total)), 1, lib.TOTE_INT64


def _measure(selection: Any, values: Any, like: Tensor) -> int:
    where, on_cpu = context(like.device), like.is_cpu
    total = ffi.new("int64_t *") if on_cpu else like.new_empty(1, dtype=torch.int64)
    selected = struct("selected", total=_on_host(total) if on_cpu else view(total))
    check(lib.tote_select_segments(where, selection, values, ffi.NULL, selected))
    if not on_cpu:
        check(lib.tote_synchronize(where))
    return int(total[0])


def _select(selection: Any, values: Any, weights: Any, first: Tensor, /, **results: Any) -> None:
    """The results must be exact, since a total that is too large would leave rows unwritten."""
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
    """Sees the segments as [groups][choices][span], and takes the choices that `indices` names.

    For bags that go feature by feature, `span` = batch size selects features, and `groups` =
    features selects samples. Returns the values, the lengths if `form` is "lengths", and the
    weights if given. `total` is the rows selected; passing it spares a GPU the wait.
    """
    row, real = values.shape[1:], is_real(values)
    if real:
        selection, source = (
            _selection(segments, indices, form, groups, span, prod(row)),
            [moved(values)],
        )
    if total is None:
        total = _measure(selection, source, values) if real else unknown_size()
    new_values = values.new_empty(total, *row)
    lengths = segments.new_empty(groups * indices.numel() * span) if form == "lengths" else None
    new_weights = None if weights is None else weights.new_empty(total, *weights.shape[1:])
    if real:
        if weights is not None and weights.shape[0] != values.shape[0]:
            raise ToteError(f"weights has {len(weights)} rows; give it the values' {len(values)}")
        results = {"values": moved(new_values), "weights": moved(new_weights)}
        _select(selection, source, [moved(weights)], new_values, lengths=view(lengths), **results)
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
    row = given.shape[1:]
    result = given.new_empty(rows, *row)
    if is_real(result):
        selection = _selection(segments, indices, form, groups, span, prod(row))
        where = context(result.device)
        check(
            lib.tote_select_segments_gradient(
                where, selection, [view(given)], [view(fresh(result))]
            )
        )
    return result


@gradient(select_segments_gradient, "given")
def _(call: Any, given: Tensor) -> Gradients:
    how = {"form": call.form, "groups": call.groups, "span": call.span, "total": call.given[0]}
    return {"given": select_segments(given, call.segments, call.indices, **how)[0]}


@gradient(select_segments, "values", "weights")
def _(call: Any, of_values: Tensor, _: Tensor | None, of_weights: Tensor | None) -> Gradients:
    how = call.segments, call.indices, call.form, call.groups, call.span, call.values[0]
    given = {"values": of_values, "weights": of_weights}
    return {name: select_segments_gradient(given[name], *how) for name in sorted(call.needed)}


@operator
def segment_rows(
    segments: Tensor, indices: Tensor, *, form: str = "offsets", total: SymInt | None = None
) -> Tensor:
    """The numbers of the rows in the segments that `indices` names.

    `total` is their count; passing it spares a GPU the wait.
    """
    if not is_real(segments):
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
    array = moved if function is lib.tote_select_rows else view
    check(function(context(result.device), selection, [array(source)], [array(fresh(result))]))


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
    """Gives `values[indices]`.

    With `rows`, `widths` and `counts`, `values` is several matrices laid end to end, and each has
    that many of the indices. The result is then flat: the selections follow each other, or with
    `side_by_side` their rows are joined.
    """
    matrices = rows or [], widths or [], counts or []
    if any(matrices):
        output = values.new_empty(sum(map(mul, *matrices[1:])))
    else:
        output = values.new_empty(indices.numel(), *values.shape[1:])
    if is_real(output) and 0 not in output.shape[1:]:
        _run_rows(lib.tote_select_rows, values, output, indices, matrices, side_by_side)
    return output


@last_gradient
def select_rows_gradient(
    given: Tensor,
    indices: Tensor,
    rows: Sequence[SymInt] | None,
    widths: Sequence[SymInt] | None,
    counts: Sequence[SymInt] | None,
    side_by_side: bool,
    shape: Sequence[SymInt],
) -> Tensor:
    result, matrices = given.new_empty(shape), (rows or [], widths or [], counts or [])
    if is_real(result) and result.numel():
        _run_rows(lib.tote_select_rows_gradient, given, result, indices, matrices, side_by_side)
    return result


@gradient(select_rows, "values")
def _(call: Any, given: Tensor) -> Gradients:
    how = call.indices, call.rows, call.widths, call.counts, call.side_by_side
    return {"values": select_rows_gradient(given, *how, list(call.values))}


def _run_group(
    function: Any, sources: Sequence[Tensor], results: list[Tensor], indices: Sequence[Tensor]
) -> list[Tensor]:
    if is_real(results[0]):
        widths = [prod(each.shape[1:]) for each in results]
        # The library takes no width of 0, so such a matrix is one of no rows.
        picks = [view(each if width else None) for each, width in zip(indices, widths, strict=True)]
        lists = {
            "indices": ffi.new("tote_view[]", picks),
            "widths": ffi.new("int64_t[]", [x or 1 for x in widths]),
        }
        array = moved if function is lib.tote_select_group else view
        arrays = [*map(array, sources)], [array(fresh(each)) for each in results]
        group = struct("row_group", count=len(picks), **lists)
        check(function(context(results[0].device), group, *arrays))
    return results


@operator
def select_group(values: Sequence[Tensor], indices: Sequence[Tensor]) -> list[Tensor]:
    """Gives `values[i][indices[i]]` for each i, in one call.

    Autograd sees one operation: if any of `values` wants a gradient, all float results do, and one
    whose result goes unused gets zeros.
    """
    if not values or len(values) != len(indices):
        raise ToteError(
            f"there are {len(values)} tensors of values and {len(indices)} of indices; "
            "pass at least one, and as many of each"
        )
    pairs = zip(values, indices, strict=True)
    outputs = [each.new_empty(rows.numel(), *each.shape[1:]) for each, rows in pairs]
    return _run_group(lib.tote_select_group, values, outputs, indices)


@last_gradient
def select_group_gradient(
    given: Sequence[Tensor], indices: Sequence[Tensor], rows: Sequence[SymInt]
) -> list[Tensor]:
    results = [each.new_empty(n, *each.shape[1:]) for each, n in zip(given, rows, strict=True)]
    return _run_group(lib.tote_select_group_gradient, given, results, indices)


@gradient(select_group, "values")
def _(call: Any, *given: Tensor) -> Gradients:
    wanted = call.needed["values"]
    lists = [[each[i] for i in wanted] for each in (given, call.indices, call.values)]
    found = select_group_gradient(lists[0], lists[1], [shape[0] for shape in lists[2]])
    by_entry = dict(zip(wanted, found, strict=True))
    return {"values": [by_entry.get(i) for i in range(len(given))]}
