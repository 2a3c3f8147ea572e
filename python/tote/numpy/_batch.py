"""Turns the arguments of a lookup into a tote_batch, and arranges its output and its gradient."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tote import ToteError
from tote._layout import Layout
from tote._native import check, ffi, lib
from tote._schema import BaseSchema, ResolvedFeature
from tote.numpy._arrays import Array, ArrayLike, floats, ints, view

_new, _BATCH, _BATCH_SIZE = ffi.new, ffi.typeof("tote_batch *"), ffi.sizeof("tote_batch")
Shape = tuple[int, ...]


class Batch:
    """Holds a flat batch as a tote_batch, `struct`, and keeps the arrays that it points to."""

    __slots__ = ("_divisors", "_sizes", "_weights", "ids", "offsets", "shape", "struct")

    def __init__(
        self,
        layout: Layout,
        ids: ArrayLike,
        offsets: ArrayLike,
        weights: ArrayLike = None,
        batch_sizes: ArrayLike = None,
        divisors: ArrayLike = None,
    ) -> None:
        self.ids, self.offsets = ids, offsets = ints("ids", ids), ints("offsets", offsets)
        self.struct = batch = _new(_BATCH, (_BATCH_SIZE, view(ids), view(offsets)))
        if weights is not None:
            self._weights = floats("weights", weights)
            batch.weights = view(self._weights)
        if divisors is not None:
            self._divisors = floats("divisors", divisors)
            batch.divisors = view(self._divisors)
        if batch_sizes is None:
            self.shape = layout.shape_for(ids.size, offsets.size, None)
            return
        self._sizes = _new("int64_t[]", ints("batch_sizes", batch_sizes).ravel().tolist())
        batch.batch_sizes, batch.batch_size_count = self._sizes, len(self._sizes)
        self.shape = (self._output_count(layout),)

    def _output_count(self, layout: Layout) -> int:
        """Returns the number of elements in the output, once the library has checked all counts."""
        count = _new("int64_t *")
        check(lib.tote_embedding_output_count(layout.embedding, self.struct, count))
        return int(count[0])

    def with_ids(self, ids: Array, are_rows: bool) -> Any:
        """Returns a copy of the tote_batch with other ids, which the caller keeps alive."""
        batch = _new(_BATCH, self.struct[0])
        batch.ids, batch.ids_are_rows = view(ids), are_rows
        return batch

    def ids_without(self, layout: Layout, tables: Sequence[int]) -> Array:
        """Returns a copy of the ids in which those of some tables are -1."""
        self._output_count(layout)
        ids, offsets, features = self.ids.flatten(), self.offsets.ravel(), len(layout.readers)
        sizes = list(self._sizes) if self.struct.batch_size_count else [self.shape[0]] * features
        if not layout.pooled:
            sizes = [max(len(offsets) - 1, 0) // features] * features
        bags = [0, *itertools.accumulate(sizes)][:: len(sizes) // features]
        for table, (first, end) in zip(layout.readers, itertools.pairwise(bags), strict=True):
            if table in tables and end > first:
                ids[offsets[first] : offsets[end]] = -1
        return ids

    def result(self, output: Array) -> Any:
        """Returns a lookup's output in the form that the user expects."""
        return output

    def gradient(self, given: Any) -> Array:
        """Returns the gradient of such a result in the form that the library expects."""
        return _gradient("gradient", given, self.shape)


def _gradient(name: str, given: ArrayLike, shape: Shape) -> Array:
    values = floats(name, given, allows_half=True)
    if values.shape != shape:
        raise ToteError(f"{name} has the shape {values.shape}; pass one of the output's, {shape}")
    return values


class NamedBatch(Batch):
    """Joins features that are given by name into one batch, in which each has its own size.

    A feature without pooling has a bag for each id.
    """

    __slots__ = ("_shapes",)

    def __init__(
        self, schema: BaseSchema, layout: Layout, given: Mapping[str, Any], weights: Any
    ) -> None:
        self._shapes: dict[str, Shape] = {}  # of each feature's output
        parts, sizes, lengths = {}, [], []
        for feature in schema.features:
            if feature.name not in given:
                sizes.append(0)
                continue
            parts[feature.name], shape, length = _read_feature(feature, given[feature.name])
            self._shapes[feature.name] = (*shape, feature.width)
            sizes.append(math.prod(shape))
            lengths.append((sizes[-1], length))
        if len(parts) != len(given) or not parts:
            names = [feature.name for feature in schema.features]
            found = f"ids has the features {list(given)}"
            raise ToteError(f"{found}, of which some are unknown; give one or more of {names}")
        ids = np.concatenate(list(parts.values()), axis=None)
        factors = None if weights is None else _join_weights(schema, parts, weights)
        if not layout.pooled:  # Each feature is then one bag.
            super().__init__(layout, ids, _even_offsets(tuple((1, size) for size in sizes)))
        elif all(type(length) is int for _, length in lengths):
            super().__init__(layout, ids, _even_offsets(tuple(lengths)), factors, np.array(sizes))
        else:
            super().__init__(layout, ids, _offsets(lengths), factors, np.array(sizes))

    def result(self, output: Array) -> dict[str, Array]:
        """Returns each feature's part of the output."""
        flat, start, results = output.ravel(), 0, {}
        for name, shape in self._shapes.items():
            end = start + math.prod(shape)
            results[name], start = flat[start:end].reshape(shape), end
        return results

    def gradient(self, given: Any) -> Array:
        """Joins the gradients of the features."""
        if not isinstance(given, Mapping) or given.keys() != self._shapes.keys():
            found = list(given) if isinstance(given, Mapping) else f"a {type(given).__name__}"
            wanted = f"a dict with the same keys as the output, {list(self._shapes)}"
            raise ToteError(f"gradient holds {found}; pass {wanted}")
        parts = [_gradient(f"gradient[{k!r}]", given[k], x) for k, x in self._shapes.items()]
        return np.concatenate(parts, axis=None)


def _read_feature(feature: ResolvedFeature, given: Any) -> tuple[Array, Shape, Any]:
    """Returns a feature's ids, the shape of its bags, and their one length or an array of those."""
    name, pools = f"ids[{feature.name!r}]", feature.pooling != "none"
    if type(given) is list and len(given) == 2 and isinstance(given[1], np.ndarray):
        found = f"{name} is a list of two arrays"
        raise ToteError(f"{found}; pass a tuple of ids and offsets, or stack two bags in one array")
    if not isinstance(given, tuple):
        ids = ints(name, given)
        return (
            (ids, ids.shape[:-1], ids.shape[-1]) if pools and ids.ndim > 1 else (ids, ids.shape, 1)
        )
    pair = [ints(name, each) for each in given]
    if [each.ndim for each in pair] != [1, 1]:
        found = f"{name} is a tuple with the shapes {[each.shape for each in pair][:4]}"
        raise ToteError(f"{found}; pass a row of ids and a row of offsets in it, or pass a list")
    ids, offsets = pair
    if not len(offsets) or offsets[0] != 0 or offsets[-1] != len(ids):
        found = f"the offsets of {name} are {np.array2string(offsets, threshold=6)}"
        fix = f"start them with 0 and end them with the number of ids, {len(ids)}"
        raise ToteError(f"{found}; {fix}", "TOTE_INVALID_DATA")
    return (ids, (len(offsets) - 1,), offsets[1:] - offsets[:-1]) if pools else (ids, ids.shape, 1)


def _offsets(runs: Sequence[tuple[int, Any]]) -> Array:
    """Returns the CSR offsets of runs of bags, each given as its count and its bags' lengths."""
    offsets, start = np.zeros(1 + sum(count for count, _ in runs), np.int64), 1
    for count, lengths in runs:
        offsets[start : start + count] = lengths
        start += count
    return offsets.cumsum()


_even_offsets = functools.lru_cache(maxsize=64)(_offsets)


def _join_weights(schema: BaseSchema, ids: Mapping[str, Array], weights: Any) -> Array:
    pooled = [x.name for x in schema.features if x.name in ids and x.pooling != "none"]
    if not isinstance(weights, Mapping) or not weights.keys() <= {*pooled}:
        found = list(weights) if isinstance(weights, Mapping) else f"a {type(weights).__name__}"
        raise ToteError(f"weights holds {found}; pass a dict with some of the features {pooled}")
    parts = []
    for name, own in ids.items():
        given = weights[name] if name in weights else np.ones(own.size, np.float32)
        parts.append(floats(f"weights[{name!r}]", given))
        if parts[-1].shape not in (own.shape, (own.size,)):
            found = f"weights[{name!r}] has the shape {parts[-1].shape}"
            raise ToteError(f"{found}; pass one for each id, in the shape {own.shape}")
    return np.concatenate(parts, axis=None)
