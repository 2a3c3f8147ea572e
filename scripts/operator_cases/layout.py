"""Makes the cases for tote/layout.h."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from operator_cases.case import Case, csr

if TYPE_CHECKING:
    from operator_cases.draw import Draw


def permute(d: Draw, repeats: bool) -> Case:
    count, batch = d.size.features, d.size.batch
    widths = d.tensor(d.counts(count, d.size.width), "int64")
    order = d.below(count, count + 1, dtype="int64") if repeats else d.permutation(count, "int64")
    offsets, new_offsets = d.offsets(widths), d.offsets(widths[order])
    matrix = d.values(d.float_type(), batch, int(offsets[-1]))
    output = d.result(matrix, batch, int(new_offsets[-1]))
    name = "permute_duplicate_pooled_embs" if repeats else "permute_pooled_embs"
    name += d.pick("spelling", "", "_auto_grad", "_split", "_auto_grad_split")
    theirs = d.wheel(name, matrix, offsets, order, new_offsets, order.argsort())
    columns = {"rows": batch, "blocks": csr(offsets, "OFFSETS"), "order": order}
    return Case(theirs, d.tote("permute_columns", columns, matrix, output), [output])


def _rank_widths(d: Draw) -> list[int]:
    return d.counts(d.size.ranks, d.size.features * d.size.width // d.size.ranks + 1)


def recat(d: Draw) -> Case:
    widths = _rank_widths(d)
    matrix = d.values(d.pick("type", "float32", "float16"), d.size.batch, sum(widths))
    output = d.result(matrix)
    theirs = d.wheel("recat_embedding_grad_output_mixed_D", matrix, widths)
    columns = {"rows": d.size.batch, "blocks": csr(d.tensor(widths), "LENGTHS"), "stacked": 1}
    return Case(theirs, d.tote("permute_columns", columns, matrix, output), [output])


def regroup(d: Draw, gradient: bool = False) -> Case:
    count, batch, dtype = d.size.features, d.size.batch, d.float_type()
    names, widths = [f"f{i}" for i in range(count)], d.counts(count, d.size.width)
    inputs, outputs = min(count, d.size.ranks), min(count, d.pick("outputs", 2, 1, 3))
    keys, lengths = ([each[i::inputs] for i in range(inputs)] for each in (names, widths))
    order = d.permutation(count).tolist()
    if d.flag("repeats"):
        order += d.below(count, count).tolist()
    if not gradient and d.flag("omissions"):  # The wheel leaves their gradient unwritten.
        order = order[: max(outputs, count // 2)]
    groups = [[names[k] for k in order[i::outputs]] for i in range(outputs)]
    matrices = [d.values(dtype, batch, sum(widths[i::inputs])) for i in range(inputs)]
    plan: Any = d.wheel("kt_regroup_arguments", matrices[0], keys, lengths, groups)()
    if d.flag("by name"):
        theirs = d.wheel("regroup_keyed_tensor", matrices, keys, lengths, groups)
    else:
        theirs = d.wheel("permute_multi_embedding", matrices, *plan)

    regrouping = {"rows": batch, "blocks": plan[0], "block_stride": 6, "backward": gradient}
    if gradient:
        sources = [d.values(dtype, batch, width) for width in plan[3]]
        theirs, results = d.gradient(theirs, matrices, sources), [*map(d.result, matrices)]
    else:
        sources, results = matrices, [d.result(matrices[0], batch, width) for width in plan[3]]
    ours = d.tote("regroup", regrouping, sources, len(sources), results, len(results))
    return Case(theirs, ours, results, roundings=4 * gradient)


def merge(d: Draw) -> Case:
    batch, dtype, dimension = d.size.batch, d.float_type(), d.pick("cat_dim", 1, 0)
    shapes = [(batch, width) if dimension else (width, batch) for width in _rank_widths(d)]
    parts = [d.values(dtype, *shape) for shape in shapes]
    output = d.result(parts[0], sum(part.numel() for part in parts))
    theirs = d.wheel("merge_pooled_embeddings", parts, batch, output.device, dimension)
    regrouping = {"rows": batch if dimension else 1, "merge": "MERGE_JOIN"}
    return Case(theirs, d.tote("regroup", regrouping, parts, len(parts), output, 1), [output])


def add(d: Draw) -> Case:
    batch, dtype, width = d.size.batch, d.float_type(), _rank_widths(d)[0]
    parts = [d.values(dtype, batch, width) for _ in range(d.size.ranks)]
    output = d.result(parts[0])
    ours = d.tote("regroup", {"rows": batch, "merge": "MERGE_ADD"}, parts, len(parts), output, 1)
    return Case(d.wheel("sum_reduce_to_one", parts, output.device), ours, [output], roundings=4)
