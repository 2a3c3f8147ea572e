"""Makes the cases for tote/segments.h."""

from __future__ import annotations

from operator import mul
from typing import TYPE_CHECKING

from operator_cases.case import Call, Case, Tensor, csr

if TYPE_CHECKING:
    from operator_cases.draw import Draw


def cumsum(d: Draw, kind: str) -> Case:
    rows = d.pick("rows", 1, d.size.features) if kind == "complete" else 1
    count = d.size.features * d.size.batch
    values = d.lengths(rows, count) if rows > 1 else d.lengths(count)
    form = {"complete": "OFFSETS", "exclusive": "STARTS", "inclusive": "ENDS"}[kind]
    sums = d.result(values, rows, count + (kind == "complete"))
    theirs = d.wheel(f"asynchronous_{kind}_cumsum", values)
    return Case(theirs, d.tote("cumsum", form, rows, values, sums), [sums])


def offsets_range(d: Draw) -> Case:
    offsets = d.offsets(d.lengths(d.size.features, d.size.batch))
    starts, total = offsets[:-1], int(offsets[-1])
    positions = d.result(starts, total)
    ours = d.tote("ranges", csr(starts, "STARTS"), positions)
    return Case(d.wheel("offsets_range", starts, total), ours, [positions])


def lengths_range(d: Draw) -> Case:
    lengths = d.lengths(d.size.features * d.size.batch)
    total = int(lengths.sum())
    positions = d.result(lengths, total)
    theirs = d.wheel("lengths_range", lengths, d.pick("shape", [total], None))
    return Case(theirs, d.tote("ranges", csr(lengths, "LENGTHS"), positions), [positions])


def segment_sum(d: Draw) -> Case:
    offsets = d.offsets(d.lengths(d.size.features, d.size.batch))
    width, dtype = d.pick("batch_size", 1, 3), d.pick("type", "float32", "int32", "int64")
    values = d.values(dtype, int(offsets[-1]) * width)
    sums = d.result(values, len(offsets) - 1)
    ours = d.tote("segment_sums", csr(offsets, "OFFSETS"), width, values, sums)
    return Case(d.wheel("segment_sum_csr", width, offsets, values), ours, [sums], roundings=8)


def invert(d: Draw) -> Case:
    order = d.permutation(d.size.features * d.size.batch * d.size.bag)
    inverse = d.result(order)
    ours = d.tote("invert_permutation", order, inverse)
    return Case(d.wheel("invert_permute", order), ours, [inverse])


def expand(d: Draw) -> Case:
    lengths = d.tensor(d.counts(d.size.features * d.size.ranks, d.size.batch))
    order, offsets, total = d.permutation(len(lengths)), d.offsets(lengths), int(lengths.sum())
    rows = d.result(offsets, total)
    theirs = d.wheel("expand_into_jagged_permute", order, offsets, d.offsets(lengths[order]), total)
    selection = {"segments": csr(offsets, "OFFSETS"), "indices": order}
    return Case(theirs, d.tote("select_segments", selection, None, None, {"rows": rows}), [rows])


def permute(d: Draw, dimensions: int) -> Case:
    span = d.size.batch if dimensions == 2 else 1
    lengths = d.lengths(d.size.features * d.size.batch // span, span)
    count, flat = len(lengths), lengths.flatten()
    order = d.permutation(count, "int32")
    if d.flag("repeats"):
        order = d.below(count, d.counts(1, count)[0], dtype="int32")
    dtype = d.pick("type", d.integers, "int32", "int64", "float32", "float16", "bfloat16")
    values, total = d.values(dtype, int(lengths.sum())), int(lengths[order].sum())
    weights = d.values("float32", len(values)) if d.flag("weights") else None

    rest = weights, d.pick("hint", total, None)
    if dimensions == 1:
        theirs = d.wheel("permute_1D_sparse_data", order, flat, values, *rest)
    elif d.flag("input1D"):
        theirs = d.wheel("permute_2D_sparse_data_input1D", order, flat, values, span, *rest)
    else:
        theirs = d.wheel("permute_2D_sparse_data", order, lengths, values, *rest)
    selected = {
        "lengths": d.result(lengths, len(order), span),
        "values": d.result(values, total),
        "weights": None if weights is None else d.result(weights, total),
    }
    selection = {"segments": csr(lengths, "LENGTHS"), "indices": order, "span": span}
    ours = d.tote("select_segments", selection, values, weights, selected)
    return Case(theirs, ours, [*selected.values()])


def _jagged_selection(d: Draw) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Draws lengths, indices, and the ends of the segments before and after."""
    lengths, indices = d.lengths(d.size.batch), d.below(d.size.batch, d.size.batch)
    return lengths, indices, lengths.cumsum(0), lengths[indices].cumsum(0)


def jagged_select(d: Draw) -> Case:
    lengths, indices, ends, new_ends = _jagged_selection(d)
    width, total = d.size.width, int(new_ends[-1])
    dtype = d.pick("type", "float32", "float16", "bfloat16", "int32", "int64")
    values = d.values(dtype, int(ends[-1]), width)
    selected = {"values": d.result(values, total, width)}
    if d.flag("lengths"):
        theirs = d.wheel("jagged_index_select", values, lengths, indices, total)
        segments, selected["lengths"] = csr(lengths, "LENGTHS"), d.result(lengths)
    else:
        name, segments = "jagged_index_select_2d_forward_v2", csr(ends, "ENDS")
        theirs = d.wheel(name, values, indices, ends, new_ends, total)
    selection = {"segments": segments, "indices": indices, "width": width}
    ours = d.tote("select_segments", selection, values, None, selected)
    return Case(theirs, ours, [*selected.values()])


def jagged_select_gradient(d: Draw) -> Case:
    _, indices, ends, new_ends = _jagged_selection(d)
    width, rows, total = d.size.width, int(ends[-1]), int(new_ends[-1])
    gradient = d.values(d.float_type(), total, width)
    result = d.result(gradient, rows, width)
    name = "jagged_index_add_2d_forward_v2"
    theirs = d.wheel(name, gradient, indices, new_ends, ends, rows, total)
    selection = {"segments": csr(ends, "ENDS"), "indices": indices, "width": width}
    ours = d.tote("select_segments_gradient", selection, gradient, result)
    return Case(theirs, ours, [result], roundings=4)


def _rows_case(
    d: Draw, theirs: Call, selection: object, values: Tensor, count: int, gradient: bool
) -> Case:
    if not gradient:
        output = d.result(values, count)
        return Case(theirs, d.tote("select_rows", selection, values, output), [output])
    given, result = d.values("float32", count).to(values.dtype), d.result(values)
    ours = d.tote("select_rows_gradient", selection, given, result)
    return Case(d.gradient(theirs, [values], [given]), ours, [result], roundings=4)


def select_rows(d: Draw, gradient: bool = False) -> Case:
    count, width = d.size.batch * d.size.bag, d.size.width
    values, indices = d.values(d.float_type(), count + 1, width), d.below(count + 1, count)
    theirs = d.wheel("index_select_dim0", values, indices)
    selection = {"indices": indices, "width": width}
    return _rows_case(d, theirs, selection, values, count * width, gradient)


def select_group(d: Draw) -> Case:
    batch, dtype = d.size.batch, d.float_type()
    widths = d.counts(d.size.features, d.size.width)
    matrices = [d.values(dtype, batch, width) for width in widths]
    indices = [d.below(batch, batch) for _ in widths]
    outputs = [d.result(matrix) for matrix in matrices]
    theirs = d.wheel("group_index_select_dim0", matrices, indices)
    group = {"count": len(widths), "indices": indices, "widths": widths}
    return Case(theirs, d.tote("select_group", group, matrices, outputs), outputs)


def select_batch(d: Draw, gradient: bool = False) -> Case:
    matrices, joined = d.size.features, d.flag("permute_output_dim_0_1")
    rows, widths = d.counts(matrices, d.size.batch), d.counts(matrices, d.size.width)
    counts = [d.size.batch] * matrices if joined else d.counts(matrices, d.size.batch)
    values = d.values(d.float_type(), sum(map(mul, rows, widths)))
    indices = d.join([d.below(limit, count) for limit, count in zip(rows, counts, strict=True)])
    theirs = d.wheel("batch_index_select_dim0", values, indices, counts, rows, widths, joined)
    selection = {"indices": indices, "rows": rows, "widths": widths, "counts": counts}
    selection |= {"matrix_count": matrices, "side_by_side": joined}
    return _rows_case(d, theirs, selection, values, sum(map(mul, counts, widths)), gradient)
