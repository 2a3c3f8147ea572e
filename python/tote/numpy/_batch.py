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
        self._set_sizes(_new("int64_t[]", ints("batch_sizes", batch_sizes).ravel().tolist()))
        self.shape = (self._output_count(layout),)

    def _set_sizes(self, sizes: Any) -> None:
        self._sizes = self.struct.batch_sizes = sizes
        self.struct.batch_size_count = len(sizes)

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
        even = [max(len(offsets) - 1, 0) // features] * features
        sizes = list(self._sizes) if self.struct.batch_size_count else even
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
    # A read-only array may be a view of the very weights or state that the step will change.
    return values if values.flags.writeable else values.copy()


class _Form:
    """Holds all that follows from the shapes of the features in a batch by name.

    `shapes` has, for each feature, None if it is left out, the number of its bags if they are
    jagged, and else the shape of its ids.
    """

    def __init__(self, schema: BaseSchema, shapes: Sequence[Shape | int | None]) -> None:
        self.outputs: list[tuple[str, slice, Shape]] = []  # each one's place in the flat output
        self.count, sizes, lengths = 0, [], []
        for feature, given in zip(schema.features, shapes, strict=True):
            bags, length = _bags(feature, given)
            sizes.append(math.prod(bags))
            lengths.append(length)
            if given is not None:
                start, self.count = self.count, self.count + sizes[-1] * feature.width
                self.outputs.append(
                    (feature.name, slice(start, self.count), (*bags, feature.width))
                )
        self.sizes, self._first_bags = _new("int64_t[]", sizes), [0, *itertools.accumulate(sizes)]
        self._lengths = np.array(sizes) if schema.pooling == "none" else np.repeat(lengths, sizes)
        self._even_offsets = _offsets(self._lengths)

    def offsets(self, jagged: Mapping[int, Array]) -> Array:
        """Returns the batch's offsets, given those of its jagged features by their positions."""
        if not jagged:
            return self._even_offsets
        lengths = self._lengths.copy()
        for index, own in jagged.items():
            lengths[self._first_bags[index] : self._first_bags[index + 1]] = own[1:] - own[:-1]
        return _offsets(lengths)


def _bags(feature: ResolvedFeature, given: Shape | int | None) -> tuple[Shape, int]:
    """Returns the shape of a feature's bags and their length, which is 0 if they are jagged."""
    if not isinstance(given, tuple):
        return (given or 0,), 0
    return (given[:-1], given[-1]) if feature.pooling != "none" and len(given) > 1 else (given, 1)


def _offsets(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


class Joiner:
    """Joins features that are given by name into one batch, in which each has its own size.

    In a batch that pools, a feature without pooling has a bag for each id. In any other, each
    feature is one bag.
    """

    def __init__(self, schema: BaseSchema, layout: Layout) -> None:
        self._schema, self._layout = schema, layout
        self._features = [(x.name, f"ids[{x.name!r}]", x.pooling) for x in schema.features]
        self._form_of = functools.lru_cache(maxsize=64)(functools.partial(_Form, schema))

    def join(self, given: Mapping[str, Any], weights: Any) -> Batch:
        """Checks the ids and the weights of some features, and returns them as one batch."""
        parts, jagged = {}, {}
        shapes: list[Shape | int | None] = []
        for name, label, pooling in self._features:
            if name not in given:
                shapes.append(None)
            elif type(own := given[name]) is np.ndarray or not _is_pair(label, own):
                parts[name] = ids = ints(label, own)
                shapes.append(ids.shape)
            else:
                parts[name], offsets = _read_pair(label, own)
                if pooling != "none":
                    jagged[len(shapes)] = offsets
                shapes.append(parts[name].shape if pooling == "none" else len(offsets) - 1)
        if len(parts) != len(given) or not parts:
            found, known = f"ids has the features {list(given)}", [x[0] for x in self._features]
            raise ToteError(f"{found}; give one or more of {known}, and none that is unknown")
        form, ids = self._form_of(tuple(shapes)), np.concatenate([*parts.values()], axis=None)
        factors = None if weights is None else _join_weights(self._schema, parts, weights)
        return _NamedBatch(self._layout, ids, form.offsets(jagged), factors, form)


class _NamedBatch(Batch):
    """Holds a batch whose output and gradient are dicts by feature."""

    __slots__ = ("_outputs",)

    def __init__(
        self, layout: Layout, ids: Array, offsets: Array, weights: Array | None, form: _Form
    ) -> None:
        super().__init__(layout, ids, offsets, weights)
        self.shape, self._outputs = (form.count,), form.outputs
        if layout.pooled:
            self._set_sizes(form.sizes)

    def result(self, output: Array) -> dict[str, Array]:
        """Returns each feature's part of the output."""
        return {name: output[place].reshape(shape) for name, place, shape in self._outputs}

    def gradient(self, given: Any) -> Array:
        """Joins the gradients of the features."""
        names = [name for name, *_ in self._outputs]
        if not isinstance(given, Mapping) or given.keys() != {*names}:
            found = list(given) if isinstance(given, Mapping) else f"a {type(given).__name__}"
            raise ToteError(f"gradient holds {found}; pass a dict with the output's keys, {names}")
        parts = [_gradient(f"gradient[{k!r}]", given[k], shape) for k, _, shape in self._outputs]
        return np.concatenate(parts, axis=None)


def _is_pair(name: str, given: Any) -> bool:
    """Tells ids and their offsets from ids alone, and refuses what could be either."""
    if type(given) is list and len(given) == 2 and isinstance(given[1], np.ndarray):
        found = f"{name} is a list of two arrays"
        raise ToteError(f"{found}; pass a tuple of ids and offsets, or stack two bags in one array")
    return isinstance(given, tuple)


def _read_pair(name: str, given: tuple[ArrayLike, ...]) -> tuple[Array, Array]:
    """Checks a feature's ids and its offsets, which must not take in a neighbour's ids."""
    pair = [ints(name, each) for each in given]
    if len(pair) != 2 or pair[0].ndim != 1 or pair[1].ndim != 1:
        found = f"{name} is a tuple with the shapes {[each.shape for each in pair][:4]}"
        raise ToteError(f"{found}; pass a row of ids and a row of offsets in it, or pass a list")
    ids, offsets = pair
    if not len(offsets) or offsets[0] != 0 or offsets[-1] != len(ids):
        found = f"the offsets of {name} are {np.array2string(offsets, threshold=6)}"
        fix = f"start them with 0 and end them with the number of ids, {len(ids)}"
        raise ToteError(f"{found}; {fix}", "TOTE_INVALID_DATA")
    return ids, offsets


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
