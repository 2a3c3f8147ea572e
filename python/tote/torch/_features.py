"""Declares the operators of tote/features.h and tote/calibration.h, which work on bags of ids.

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
    gradient,
    gradient_operator,
    operator,
    segment_count,
    unknown_size,
)
from tote.torch._segments import select_rows


@operator
def bucketize(
    ids: Tensor,
    bags: Tensor,
    buckets: SymInt,
    *,
    form: str = "offsets",
    weights: Tensor | None = None,
    block_sizes: Tensor | None = None,
    batch_sizes: Tensor | None = None,
    total_blocks: Tensor | None = None,
    bounds: Tensor | None = None,
    keep_ids: bool = False,
    keep_ids_by_feature: Tensor | None = None,
    positions: bool = False,
    places: bool = False,
    mapping: bool = False,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None]:
    """Sends each id to a bucket and renumbers it, as before an all-to-all to row-wise shards.

    It returns six values: the bags' lengths, bucket by bucket; the new ids; the weights; and then
    the positions, the places and the mapping. One that was not given or asked for is None.

    - `ids`, `bags`, `form`: the ids, their bags feature by feature, and how those are given.
    - `buckets`: the number of buckets.
    - `weights`: a row for each id, which moves with it.
    - `block_sizes`: for each feature, the number of consecutive ids that a bucket holds. Without
      it, an id goes to bucket `id % buckets`.
    - `batch_sizes`: each feature's number of bags, if they differ.
    - `total_blocks`: each feature's number of blocks; by default `buckets`.
    - `bounds`: for buckets of uneven size, `buckets + 1` ascending ids from 0 for each feature.
    - `keep_ids`, `keep_ids_by_feature`: whether to leave ids as they are, for all features or for
      each.
    - `positions`: asks for each new id's position in its old bag.
    - `places`: asks for each old id's index among the new ones.
    - `mapping`: asks for each old id's bucket.

    Example:

        >>> ids, bags = tensor([7, 2, 9]), tensor([0, 3])
        >>> tote.torch.bucketize(ids, bags, 2, block_sizes=tensor([5]))[:2]
        (tensor([1, 2]), tensor([2, 2, 4]))
    """
    count = ids.numel()
    lengths, new_ids = bags.new_empty(buckets * segment_count(bags, form)), ids.new_empty(count)
    new_weights = None if weights is None else weights.new_empty(weights.shape)
    optional = [ids.new_empty(count) if wanted else None for wanted in (positions, places, mapping)]
    return lengths, new_ids, new_weights, optional[0], optional[1], optional[2]


@gradient(bucketize)
def _(call: Any, results: Any) -> Any:
    buckets, form, names = (
        call.buckets,
        call.form,
        ("block_sizes", "batch_sizes", "total_blocks", "bounds"),
    )

    def backward(given: Tensor, ids: Tensor, bags: Tensor, *blocks: Any) -> Tensor:
        named = dict(zip(names, blocks, strict=True))
        return select_rows(given, bucketize(ids, bags, buckets, form=form, places=True, **named)[4])

    saved = [call.ids, call.bags, *(getattr(call, name) for name in names)]
    return *results[:2], attach(results[2], [call.weights], backward, saved), *results[3:]


@operator
def unique_ids(
    ids: Tensor,
    bags: Tensor,
    first_rows: Tensor,
    *,
    form: str = "offsets",
    tables: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Removes the repeated ids of each table, so that a lookup reads each row once.

    It returns the distinct ids, each old id's index among them, and the lengths and the offsets of
    new bags that share the distinct ids evenly. On a GPU it waits for the device.

    - `ids`, `bags`, `form`: the ids, their bags feature by feature, and how those are given.
    - `first_rows`: the first row of each feature's table when rows are numbered through all tables,
      and then the number of all rows.
    - `tables`: offsets that divide the features into runs that share a table. By default each
      feature has its own.

    Example:

        >>> tote.torch.unique_ids(tensor([7, 2, 7]), tensor([0, 3]), tensor([0, 10]))[:2]
        (tensor([2, 7]), tensor([1, 0, 1]))
    """
    count, inverse = segment_count(bags, form), ids.new_empty(ids.numel(), dtype=torch.int64)
    return ids.new_empty(unknown_size()), inverse, bags.new_empty(count), bags.new_empty(count + 1)


@operator
def remap_ids(
    remap: Tensor,
    ids: Tensor,
    bags: Tensor,
    first_slots: Tensor,
    *,
    form: str = "offsets",
    tables: Tensor | None = None,
) -> Tensor:
    """Returns each id's row in a pruned table, or -1 if the id was pruned.

    QuantizedTables does this by itself. This function is for a remap that is kept apart from any
    module.

    - `remap`: an array with the row of each id, or a hash table of the shape `[slots, 2]` that
      remap_insert() filled.
    - `ids`, `bags`, `form`: the ids, their bags feature by feature, and how those are given.
    - `first_slots`: where the part of each feature's table starts in `remap`, and then the number
      of all slots. A table with no slots keeps its ids.
    - `tables`: offsets that divide the features into runs that share a table. By default each
      feature has its own.

    Example:

        >>> remap = tensor([0, -1, 1])
        >>> tote.torch.remap_ids(remap, tensor([2, 1]), tensor([0, 2]), tensor([0, 3]))
        tensor([ 1, -1])
    """
    return ids.new_empty(ids.shape)


@operator
def remap_insert(
    remap: Tensor,
    ids: Tensor,
    bags: Tensor,
    first_slots: Tensor,
    rows: Tensor,
    *,
    form: str = "offsets",
    tables: Tensor | None = None,
) -> Tensor:
    """Returns a copy of a hash table for remap_ids(), with more ids in it.

    - `remap`: the hash table, of the shape `[slots, 2]`. An empty one is filled with -1.
    - `rows`: the row of each id. An id whose row is -1 is left out.
    - `ids`, `bags`, `first_slots`, `form`, `tables`: as in remap_ids().

    Example:

        >>> ids, bags, slots = tensor([70, 90]), tensor([0, 2]), tensor([0, 8])
        >>> empty = torch.full((8, 2), -1)
        >>> remap = tote.torch.remap_insert(empty, ids, bags, slots, tensor([1, 0]))
        >>> tote.torch.remap_ids(remap, ids, bags, slots)
        tensor([1, 0])
    """
    return remap.new_empty(remap.shape)


@operator
def unary_lookup(
    weights: Tensor, ids: Tensor, bags: Tensor, first_rows: Tensor, *, form: str = "offsets"
) -> Tensor:
    """Sums bags from tables of width 1, for several tasks at once.

    The result has the shape `[tasks, samples, features]`.

    - `weights`: the tables laid end to end, with the shape `[tasks, rows]`.
    - `ids`, `bags`, `form`: the ids, their bags feature by feature, and how those are given.
    - `first_rows`: the first row of each feature's table, and then the number of all rows.

    Example:

        >>> weights = tensor([[1.0, 2.0, 4.0]])
        >>> tote.torch.unary_lookup(weights, tensor([0, 2]), tensor([0, 2]), tensor([0, 3]))
        tensor([[[5.]]])
    """
    features = segment_count(first_rows, "offsets")
    batch = segment_count(bags, form) // torch.sym_max(features, 1)
    return weights.new_empty(weights.shape[0], batch, features)


@gradient_operator
def unary_lookup_gradient(
    given: Tensor, ids: Tensor, bags: Tensor, first_rows: Tensor, form: str, shape: Sequence[SymInt]
) -> Tensor:
    """Returns the gradient of unary_lookup()'s weights, given that of its output."""
    return given.new_empty(shape)


@gradient(unary_lookup)
def _(call: Any, output: Tensor) -> Any:
    saved, shape = [call.ids, call.bags, call.first_rows], list(call.weights.shape)
    return attach(output, [call.weights], unary_lookup_gradient, saved, call.form, shape)


@operator
def reorder_requests(
    values: Tensor,
    requests: Tensor,
    items: SymInt,
    total: SymInt,
    *,
    form: str = "offsets",
    bags: Tensor | None = None,
    broadcast: bool = False,
    padded: SymInt = 0,
) -> Tensor:
    """Reorders a serving batch from request by request to feature by feature.

    Each request has some items to rank. The input goes by request, then feature, then item, and the
    result by feature, then request, then item.

    - `values`: the rows to reorder, in the first dimension.
    - `requests`, `form`: the segments that divide the items among the requests, and how they and
      `bags` are given.
    - `items`: the number of items in all requests.
    - `total`: the number of rows in the result.
    - `bags`: if given, each entry is a bag of rows in place of one row.
    - `broadcast`: whether the input has one entry for each request and feature, which is copied for
      each of the request's items.
    - `padded`: a number of items up to which each feature is filled with zeros.

    Example:

        >>> values = tensor([10, 20, 11, 12, 21, 22])  # two features; requests of 1 and 2 items
        >>> tote.torch.reorder_requests(values, tensor([0, 1, 3]), items=3, total=6)
        tensor([10, 11, 12, 20, 21, 22])
    """
    return values.new_empty(total, *values.shape[1:])


@operator
def combine_inputs(
    ids: Sequence[Tensor],
    bags: Sequence[Tensor],
    *,
    forms: Sequence[str] | None = None,
    weights: Sequence[Tensor] | None = None,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Joins the batches of several features, and returns the ids, the offsets and any weights.

    - `ids`, `bags`: each feature's ids, and its bags.
    - `forms`: how each entry of `bags` is given; by default as "offsets".
    - `weights`: each feature's weights. An empty tensor stands for ones.
    - `dtype`: the type of the joined ids and offsets; by default that of the first ids.

    Example:

        >>> ids, bags = [tensor([1, 2]), tensor([3])], [tensor([0, 2]), tensor([0, 1])]
        >>> tote.torch.combine_inputs(ids, bags)
        (tensor([1, 2, 3]), tensor([0, 2, 3]), None)
    """
    joined = ids[0].new_empty(sum(each.numel() for each in ids), dtype=dtype)
    offsets = joined.new_empty(sum(map(segment_count, bags, forms or ["offsets"] * len(bags))) + 1)
    return joined, offsets, torch.empty_like(joined, dtype=torch.float32) if weights else None


@operator
def calibrate(
    logits: Tensor,
    examples: Tensor,
    positives: Tensor,
    weight: float,
    *,
    trusted_after: SymInt = 0,
    positive_weight: float = 1.0,
    bins: SymInt = 0,
    range: float = 0.0,
    boundaries: Tensor | None = None,
    categories: Tensor | None = None,
    bags: Tensor | None = None,
    category_count: SymInt = 0,
    form: str = "offsets",
) -> tuple[Tensor, Tensor]:
    """Calibrates predictions by histogram binning, and returns the probabilities and their bins.

    A logit's probability p selects a bin, and becomes `weight * positives / examples + (1 - weight)
    * p` with that bin's counts.

    - `logits`: the predictions, before the sigmoid.
    - `examples`, `positives`: the float64 counts of each bin, histogram by histogram.
    - `weight`: the share that the bin's ratio has in the result.
    - `trusted_after`: a bin with no more examples than this leaves p as it is.
    - `positive_weight`: its logarithm is added to each logit.
    - `bins`: the number of bins in a histogram; 0 means that there is one histogram.
    - `range`: the upper end of bins of even size; 0 means 1.
    - `boundaries`: for uneven bins, the `bins - 1` ascending float64 values between them.
    - `categories`, `bags`, `form`, `category_count`: a bag of categories for each logit. If its
      first category c is from 0 to `category_count - 1`, it selects histogram c + 1, and otherwise
      histogram 0.

    Example:

        >>> examples, positives = tensor([8.0, 8.0]).double(), tensor([2.0, 6.0]).double()
        >>> tote.torch.calibrate(tensor([-1.0, 1.0]), examples, positives, 1.0)
        (tensor([0.2500, 0.7500]), tensor([0, 1]))
    """
    return logits.new_empty(logits.shape), logits.new_empty(logits.numel(), dtype=torch.int64)
