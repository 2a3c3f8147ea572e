"""Makes the cases for tote/features.h and tote/calibration.h."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from operator_cases.case import Call, Case, Tensor, csr

if TYPE_CHECKING:
    from operator_cases.draw import Draw


_ROWS = 100_000  # Each table has this many.


def _negate_some(ids: Tensor) -> None:
    """Makes a third of the ids negative, but never -1, which Tote keeps and the wheel does not."""
    ids[::3] = (-ids[::3]).clamp(max=-2)


def _bucketed(
    d: Draw, lengths: Tensor, ids: Tensor, weights: Tensor | None, **wanted: bool
) -> dict[str, Tensor | None]:
    return {
        "lengths": d.result(lengths, d.size.ranks, len(lengths)),
        "ids": d.result(ids),
        "weights": None if weights is None else d.result(weights),
        **{name: d.result(ids) for name in wanted if wanted[name]},
    }


def _blocks(d: Draw) -> tuple[Tensor, Tensor | None, list[Tensor] | None]:
    """Draws each feature's block size, and perhaps its total blocks and its bounds."""
    features, ranks = d.size.features, d.size.ranks
    totals = ranks * (1 + d.below(3, features)) if d.flag("total_num_blocks") else None
    sizes = d.tensor([_ROWS] * features) // (ranks if totals is None else totals) + 1
    if d.flag("zero block sizes") and totals is not None:
        sizes[::2] = 0
    if not d.flag("uneven"):
        return sizes, totals, None
    bounds = [d.offsets(d.tensor(d.counts(ranks, _ROWS // ranks))) for _ in range(features)]
    return sizes, totals, bounds


def block_bucketize(d: Draw, suffix: str) -> Case:
    features, ranks, inference = d.size.features, d.size.ranks, suffix == "_inference"
    batches = d.tensor(d.counts(features, d.size.batch)) if d.flag("variable batch") else None
    lengths = d.lengths(features * d.size.batch if batches is None else int(batches.sum()))
    ids = d.below(d.pick("ids below", _ROWS, 2 * _ROWS, 2**31), int(lengths.sum()))
    if d.flag("negative ids"):
        _negate_some(ids)
    sizes, totals, bounds = _blocks(d)
    keep, positions = d.flag("keep_orig_idx"), d.flag("bucketize_pos")
    keeps = d.below(2, features, dtype="bool") if d.flag("keep_orig_idx_per_feature") else None
    sequence = d.pick("sequence", inference, not inference)

    more: dict[str, object] = {}
    if suffix == "_2d_weights":
        more["weights_dim"] = width = d.pick("weights_dim", 4, 1, 17)
        weights = d.values("float32", len(ids), width)
    else:
        weights = d.values("float32", len(ids)) if d.flag("weights") else None
    if inference:
        more["return_bucket_mapping"] = sequence
    theirs = d.wheel(
        f"block_bucketize_sparse_features{suffix}",
        *(lengths, ids, positions, sequence, sizes, ranks, weights),
        batch_size_per_feature=batches,
        block_bucketize_pos=bounds,
        keep_orig_idx=keep,
        total_num_blocks=totals,
        keep_orig_idx_per_feature=keeps,
        **more,
    )
    bucketing = {
        "buckets": ranks,
        "bags": csr(lengths, "LENGTHS"),
        "ids": ids,
        "weights": weights,
        "keep_ids": keep,
        "block_sizes": sizes,
        "batch_sizes": batches,
        "total_blocks": totals,
        "bounds": bounds and d.join(bounds),
        "keeps_ids": keeps,
    }
    wanted = {"positions": positions, "places": sequence, "buckets": inference and sequence}
    bucketed = _bucketed(d, lengths, ids, weights, **wanted)
    return Case(theirs, d.tote("bucketize", bucketing, bucketed), [*bucketed.values()])


def cyclic_bucketize(d: Draw) -> Case:
    lengths, ranks = d.lengths(d.size.features * d.size.batch), d.size.ranks
    ids, positions = d.below(_ROWS, int(lengths.sum())), d.flag("bucketize_pos")
    if d.flag("negative ids"):
        _negate_some(ids)
    weights = d.values("float32", len(ids)) if d.flag("weights") else None
    theirs = d.wheel("bucketize_sparse_features", lengths, ids, positions, ranks, weights)
    bucketing = {"buckets": ranks, "bags": csr(lengths, "LENGTHS"), "ids": ids, "weights": weights}
    bucketed = _bucketed(d, lengths, ids, weights, positions=positions)
    return Case(theirs, d.tote("bucketize", bucketing, bucketed), [*bucketed.values()])


def _requests(d: Draw) -> tuple[Tensor, int, bool, Tensor]:
    """Draws the requests' offsets, their items, whether to broadcast, and the lengths."""
    count, broadcast = d.size.ranks, d.flag("broadcast")
    offsets = d.offsets(d.tensor(d.counts(count, d.size.batch // count + 1), "int32"))
    items = int(offsets[-1])
    return offsets, items, broadcast, d.lengths(d.size.features * (count if broadcast else items))


def reorder_lengths(d: Draw) -> Case:
    offsets, items, broadcast, lengths = _requests(d)
    padded = 0 if broadcast else d.pick("max_batch_size", 0, items, items + 5)
    output = d.result(lengths, d.size.features, padded or items)
    theirs = d.wheel("reorder_batched_ad_lengths", lengths, offsets, items, broadcast, padded)
    requests = {"requests": csr(offsets, "OFFSETS"), "items": items, "broadcast": broadcast}
    ours = d.tote("reorder_requests", requests | {"padded": padded}, lengths, output)
    return Case(theirs, ours, [output])


def reorder_ids(d: Draw) -> Case:
    offsets, items, broadcast, lengths = _requests(d)
    bags = d.offsets(lengths)
    new_bags = d.offsets(
        d.wheel("reorder_batched_ad_lengths", lengths, offsets, items, broadcast)()
    )
    ids = d.values(d.pick("type", d.integers, "int32", "int64", "float32"), int(bags[-1]))
    output = d.result(ids, int(new_bags[-1]))
    name = "reorder_batched_ad_indices"
    theirs = d.wheel(name, bags, ids, new_bags, offsets, items, broadcast, len(output))
    requests = {"requests": csr(offsets, "OFFSETS"), "items": items, "broadcast": broadcast}
    ours = d.tote("reorder_requests", requests | {"bags": csr(bags, "OFFSETS")}, ids, output)
    return Case(theirs, ours, [output])


def combine(d: Draw) -> Case:
    ids, offsets, weights, complete, weighted = [], [], [], [], d.flag("weights")
    for i in range(d.size.features):
        integers = d.pick(f"type {i}", d.integers, "int32", "int64")
        bags = d.offsets(d.lengths(d.size.batch, dtype=integers))
        ids.append(d.below(_ROWS, int(bags[-1]), dtype=integers))
        complete.append(d.pick(f"last offset {i}", True, False))
        offsets.append(bags if complete[i] else bags[:-1])
        weights.append(d.values("float32", len(ids[i]) * (weighted and d.flag(f"weights {i}"))))
    theirs = d.wheel("tbe_input_combine", ids, offsets, weights, d.tensor(complete, "bool"))

    weighted, total, int32 = any(map(len, weights)), sum(map(len, ids)), d.tensor([], "int32")
    bounds = [csr(each, "OFFSETS" if complete[i] else "STARTS") for i, each in enumerate(offsets)]
    inputs = {
        "count": len(ids),
        "ids": ids,
        "bags": bounds,
        "weights": weights if weighted else None,
    }
    results = [d.result(int32, total), d.result(int32, len(ids) * d.size.batch + 1)]
    joined = d.result(weights[0], total * weighted)
    ours = d.tote("combine_inputs", inputs, *results, joined if weighted else None)
    return Case(theirs, ours, [*results, joined])


def unary(d: Draw) -> Case:
    features, tasks = d.size.features, d.pick("tasks", 2, 1, 5)
    rows, lengths = d.counts(features, 20 * d.size.batch), d.lengths(features, d.size.batch)
    ids = d.join([d.below(rows[i], int(lengths[i].sum())) for i in range(features)])
    firsts, offsets = d.offsets(d.tensor(rows)), d.offsets(lengths)
    weights = d.values("float32", tasks, sum(rows), 1)
    output = d.result(weights, tasks, lengths.numel())
    theirs = d.wheel("batched_unary_embeddings", weights, firsts, offsets, ids)
    batch = {"bags": csr(offsets, "OFFSETS"), "ids": ids, "first_rows": firsts}
    return Case(theirs, d.tote("unary_lookup", batch, tasks, weights, output), [output], 8)


def _pruned_ids(d: Draw, slots: Tensor, limit: int) -> tuple[Tensor, Tensor, dict[str, object]]:
    """Draws ids and their offsets, and the same as a batch for tables of so many slots."""
    offsets = d.offsets(d.lengths(d.size.features, d.size.batch))
    ids = d.below(limit, int(offsets[-1]))
    return ids, offsets, {"bags": csr(offsets, "OFFSETS"), "ids": ids, "first_rows": slots}


def _first_slots(d: Draw, each: int) -> Tensor:
    sizes = [each * d.pick(f"table {i} is pruned", 1, 0) for i in range(d.size.features)]
    return d.offsets(d.tensor(sizes, "int64"))


def remap_array(d: Draw) -> Case:
    limit = 100 * d.size.batch
    slots = _first_slots(d, limit)
    remap = (d.below(limit, int(slots[-1])) - limit // 2).clamp(min=-1)
    ids, offsets, batch = _pruned_ids(d, slots, limit)
    theirs, rows = d.wheel("pruned_array_lookup", ids, offsets, remap, slots), d.result(ids)
    return Case(theirs, d.tote("remap_ids", batch, "REMAP_ARRAY", remap, rows), [rows])


def _hash(d: Draw, limit: int) -> tuple[tuple[Tensor, ...], dict[str, object]]:
    """Returns the wheel's arguments that put half the ids in a hash, and Tote's batch."""
    features, slots = d.size.features, _first_slots(d, limit)
    ids = d.join([d.tensor(range(limit))] * features)
    rows = d.join([d.permutation(limit) - limit // 2 for _ in range(features)]).clamp(min=-1)
    offsets = d.offsets(d.tensor([limit] * features))
    table = ids.new_full((int(slots[-1]), 2), -1)
    batch = {"bags": csr(offsets, "OFFSETS"), "ids": ids, "first_rows": slots}
    return (ids, rows, offsets, table, slots), batch


def remap_hash(d: Draw) -> Case:
    limit = 100 * d.size.batch
    filling, _ = _hash(d, limit)
    d.wheel("pruned_hashmap_insert", *filling)()
    table, slots = filling[3:]
    ids, offsets, batch = _pruned_ids(d, slots, limit)
    theirs, rows = d.wheel("pruned_hashmap_lookup", ids, offsets, table, slots), d.result(ids)
    return Case(theirs, d.tote("remap_ids", batch, "REMAP_HASH", table, rows), [rows])


def remap_insert(d: Draw) -> Case:
    """After their first call, both sides find each id there already."""
    filling, batch = _hash(d, 20 * d.size.batch)
    rows, table, ours = filling[1], filling[3], filling[3].clone()
    theirs = d.wheel("pruned_hashmap_insert", *filling)
    return Case(
        theirs, d.tote("remap_insert", batch, rows, ours), [ours.flatten()], changed=[table]
    )


def _calibration(d: Draw, bins: int, histograms: int) -> tuple[Tensor, dict[str, Any]]:
    """Draws logits, and the fields that every calibration has."""
    examples = 1 + d.below(1000, bins * histograms, dtype="float64")
    return d.values("float32", d.size.features * d.size.batch), {
        "examples": examples,
        "positives": d.below(1000, len(examples), dtype="float64") % examples,
        "count": len(examples),
        "bins": bins,
        "positive_weight": d.pick("positive_weight", 0.4, 1.0, 2.5),
        "trusted_after": d.pick("bin_ctr_in_use_after", 100, 0, 900),
        "weight": d.pick("bin_ctr_weight_value", 0.9995, 1.0, 0.3),
    }


def _calibrated(d: Draw, theirs: Call, logits: Tensor, fields: object) -> Case:
    values, bins = d.result(logits), d.result(d.tensor([], "int64"), len(logits))
    return Case(theirs, d.tote("calibrate", fields, logits, values, bins), [values, bins], 4)


def calibrate(d: Draw) -> Case:
    logits, c = _calibration(d, d.pick("bins", 5000, 1, 7), 1)
    lower, upper = d.pick("bounds", (0.0, 1.0), (0.25, 1.5))
    theirs = d.wheel(
        "histogram_binning_calibration",
        *(logits, c["examples"], c["positives"], c["positive_weight"]),
        *(lower, upper, c["trusted_after"], c["weight"]),
    )
    return _calibrated(d, theirs, logits, c | {"range": upper - lower})


def calibrate_by_feature(d: Draw, even: bool) -> Case:
    bins, count = d.pick("bins", 5000, 2, 7), d.size.ranks
    logits, c = _calibration(d, bins, count + 1)
    lengths = d.below(2, len(logits))
    categories = d.below(count + d.pick("unknown categories", 0, 2), int(lengths.sum()))
    first = logits, categories, lengths, count, c["examples"], c["positives"]
    name, last = "histogram_binning_calibration_by_feature", (c["trusted_after"], c["weight"])
    if even:
        theirs = d.wheel(name, *first, bins, c["positive_weight"], 0.0, 1.0, *last)
    else:
        c["boundaries"] = d.values("float64", bins - 1).sigmoid().sort().values
        theirs = d.wheel(f"generic_{name}", *first, c["boundaries"], c["positive_weight"], *last)
    c |= {"bags": csr(lengths, "LENGTHS"), "categories": categories, "category_count": count}
    return _calibrated(d, theirs, logits, c)
