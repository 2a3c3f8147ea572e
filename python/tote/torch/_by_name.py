"""Joins the inputs of named features into one batch, and splits its output among them.

Each feature has its own number of bags. A feature without pooling has a bag for each id.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tote import ToteError
from tote.torch._call import Batch
from tote.torch._schema import ResolvedFeature, Schema
from tote.torch._tracing import is_eager


class Input(NamedTuple):
    """Holds one feature's ids, and the shape of its output without the table's width."""

    feature: ResolvedFeature
    ids: Tensor
    shape: Sequence[int]
    bag_length: int  # if all its bags are equally long
    offsets: Tensor | None = None  # if they are not
    nested_offsets: Tensor | None = None  # if its output is to be a nested tensor


def _read_input(feature: ResolvedFeature, given: Any) -> Input:
    """Checks what was given for one feature, and returns it as an Input."""
    pools = feature.pooling != "none"
    if isinstance(given, Tensor) and not given.is_nested:
        if pools and given.dim() > 1:
            return Input(feature, given.reshape(-1), given.shape[:-1], given.shape[-1])
        return Input(feature, given if given.dim() == 1 else given.reshape(-1), given.shape, 1)
    if isinstance(given, Tensor) and given.layout == torch.jagged and given.lengths() is None:
        ids, offsets = given.values(), given.offsets()
    elif isinstance(given, tuple | list) and [isinstance(x, Tensor) for x in given] == [True] * 2:
        ids, offsets = given
    else:
        raise ToteError(
            f"feature {feature.name!r} is given a {type(given).__name__}; pass a tensor of ids, "
            "a pair of ids and offsets, or a contiguous nested tensor of the jagged layout"
        )
    if ids.dim() != 1 or offsets.dim() != 1 or offsets.shape[0] == 0:
        found = f"ids of shape {list(ids.shape)} and offsets of shape {list(offsets.shape)}"
        raise ToteError(f"feature {feature.name!r} has {found}; pass one row of each")
    if pools:
        return Input(feature, ids, (offsets.shape[0] - 1,), 0, offsets)
    return Input(feature, ids, ids.shape, 1, None, offsets if isinstance(given, Tensor) else None)


def read_inputs(schema: Schema, given: Mapping[str, Any]) -> list[Input]:
    """Returns the features that are given, in the schema's order."""
    inputs = [_read_input(x, given[x.name]) for x in schema.features if x.name in given]
    if len(inputs) != len(given) or not inputs:
        names = [feature.name for feature in schema.features]
        unknown = [name for name in given if name not in names]
        raise ToteError(f"the features {unknown} are unknown; give some of {names}")
    return inputs


def _jagged_starts(each: Input, first: int) -> Tensor:
    """Returns where a jagged feature's bags start in the joined ids, of which its first is `first`.

    Its offsets must cover exactly its own ids, or its bags would take in a neighbour's.
    """
    offsets, count = each.offsets, each.ids.shape[0]
    assert offsets is not None
    if not (is_eager(offsets) and offsets.is_cpu):  # The library will refuse an offset of -1.
        covers = (offsets[0] == 0) & (offsets[-1] == count) & (offsets.diff() >= 0).all()
        return torch.where(covers, offsets[:-1] + first, -1)
    if (ends := [int(offsets[0]), int(offsets[-1])]) != [0, count]:
        raise ToteError(
            f"the offsets of feature {each.feature.name!r} go from {ends[0]} to {ends[1]}; "
            f"start them with 0 and end them with the number of ids, {count}",
            "TOTE_INVALID_DATA",
        )
    return offsets[:-1] + first


def _even_starts(bags: int, length: int, first: int, device: torch.device) -> Tensor:
    return torch.arange(bags, device=device) * length + first


def _even_offsets(shapes: Sequence[tuple[int, int]], device: torch.device) -> Tensor:
    starts, first = [], 0
    for bags, length in shapes:
        starts.append(_even_starts(bags, length, first, device))
        first = first + bags * length
    return torch.cat([*starts, torch.full((1,), first, device=device)])


@functools.lru_cache(maxsize=64)
def _remembered_offsets(shapes: tuple[tuple[int, int], ...]) -> Tensor:
    with torch.inference_mode(False):
        return _even_offsets(shapes, torch.device("cpu"))


def even_offsets(shapes: Sequence[tuple[int, int]], ids: Tensor) -> Tensor:
    """Returns the CSR offsets of runs of equal bags, each run given as (count, length)."""
    if is_eager(ids) and ids.is_cpu:
        return _remembered_offsets(tuple(shapes))
    return _even_offsets(shapes, ids.device)


def _join_offsets(inputs: Sequence[Input], ids: Tensor) -> Tensor:
    if all(each.offsets is None for each in inputs):
        return even_offsets([(math.prod(each.shape), each.bag_length) for each in inputs], ids)
    starts, first = [], 0
    for each in inputs:
        if each.offsets is None:
            starts.append(_even_starts(math.prod(each.shape), each.bag_length, first, ids.device))
        else:
            starts.append(_jagged_starts(each, first))
        first = first + each.ids.shape[0]
    return torch.cat([*starts, torch.full((1,), first, device=ids.device)])


def _join_weights(inputs: Sequence[Input], weights: Mapping[str, Tensor]) -> Tensor:
    pooled = [each.feature.name for each in inputs if each.feature.pooling != "none"]
    if not isinstance(weights, Mapping) or any(name not in pooled for name in weights):
        raise ToteError(f"weights must be a dict with some of the pooled features {pooled}")
    parts = []
    for each in inputs:
        given = weights.get(each.feature.name)
        if given is None:
            given = torch.ones_like(each.ids, dtype=torch.float32)
        flat = (given.values() if given.is_nested else given).reshape(-1).float()
        if flat.shape != each.ids.shape:
            found = f"{flat.shape[0]} weights for {each.ids.shape[0]} ids"
            raise ToteError(f"feature {each.feature.name!r} has {found}; give one for each")
        parts.append(flat)
    return torch.cat(parts)


def join(schema: Schema, inputs: Sequence[Input], weights: Mapping[str, Tensor] | None) -> Batch:
    """Returns the batch that holds all the inputs."""
    ids = torch.cat([each.ids for each in inputs]) if len(inputs) > 1 else inputs[0].ids
    joined_weights = _join_weights(inputs, weights) if weights is not None else None
    counts = {each.feature.name: math.prod(each.shape) for each in inputs}
    sizes = [counts.get(feature.name, 0) for feature in schema.features]
    if schema.pooling == "none":  # Each feature is then one bag.
        return Batch(ids, even_offsets([(1, size) for size in sizes], ids))
    return Batch(ids, _join_offsets(inputs, ids), joined_weights, sizes)


def split(inputs: Sequence[Input], output: Tensor) -> dict[str, Tensor]:
    """Returns each feature's part of the output. None overlap, so each may be changed in place."""
    sizes = [math.prod(each.shape) * each.feature.width for each in inputs]
    results = {}
    for each, part in zip(inputs, output.view(-1).unsafe_split_with_sizes(sizes), strict=True):
        rows = part.view(*each.shape, each.feature.width)
        if each.nested_offsets is not None:
            rows = torch.nested.nested_tensor_from_jagged(rows, each.nested_offsets)
        results[each.feature.name] = rows
    return results
