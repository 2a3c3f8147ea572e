"""Binds a plan to the tensors that hold its tables.

Under a plan that is "separate", the list of tensors has the weights of each table. It may go on
with the remap and the cache, and then with each table's optimizer states.
An empty tensor stands for an array that is not there.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tote import ToteError
from tote._native import check, ffi, lib, struct
from tote.torch._context import context
from tote.torch._plan import BUFFERS, FLOATS, Plan, plan_of, with_types
from tote.torch._tensors import TYPES, view, wrong_device

_address = Tensor.data_ptr
_MAX_TABLES = 4096  # in all the bindings that one plan keeps


class Bound(NamedTuple):
    """Holds the two arguments that follow the context in a call that takes tables."""

    embedding: Any
    tables: Any


class Bindings:
    """Caches the latest bindings of a "separate" plan, by the addresses of their tensors.

    Tensors are checked when they are first seen. An address means the same tensor for as long as
    its storage lives, so a binding is forgotten when any of its storages dies.
    """

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self._plan, self._device = plan, device
        self._known: dict[tuple[Any, ...], tuple[Bound, list[Any]]] = {}
        # A storage may die when GPU memory must not be freed, so its bindings wait here.
        self._dead: list[Bound] = []
        self._captured: dict[Any, Bound] = {}  # A CUDA graph may run these for ever.
        self._is_gpu = device.type == "cuda"

    def bind(self, tensors: Sequence[Tensor]) -> Bound:
        """Returns the binding for these tensors, which the caller keeps alive while it uses it."""
        key = (tensors[0].dtype, tensors[0].shape, *map(_address, tensors)) if tensors else ()
        bound, _ = self._known.get(key) or self._add(key, tensors)
        if self._is_gpu and torch.cuda.is_current_stream_capturing():
            self._captured[bound.embedding] = bound
        return bound

    def _add(self, key: tuple[Any, ...], tensors: Sequence[Tensor]) -> tuple[Bound, list[Any]]:
        known, dead = self._known, self._dead

        def forget(_: object) -> None:
            if entry := known.pop(key, None):
                dead.append(entry[0])

        dead.clear()
        if len(known) > 8 + _MAX_TABLES // (len(self._plan.tables) + 1):
            known.pop(next(iter(known.copy())), None)
        bound = self._make(tensors)
        watchers = [weakref.ref(x.untyped_storage(), forget) for x in tensors if x.numel()]
        return known.setdefault(key, (bound, watchers))

    def _buffer(self, name: str, tensor: Tensor) -> tuple[int, int, int]:
        if not tensor.numel():
            return view(None)
        if tensor.device != self._device:
            raise wrong_device(name, tensor, self._device)
        if not tensor.data_ptr():
            raise ToteError(f"{name} is a {type(tensor).__name__} with no memory; pass a tensor")
        return view(tensor, name)

    def _weights(self, index: int, tensor: Tensor) -> dict[str, Any]:
        """Returns the fields of a tote_table_arrays that describe a table's weights."""
        name, table = f"the weight of table {index}", self._plan.tables[index]
        is_float = table.type in FLOATS
        shape = table.rows, table.width if is_float else table.row_bytes
        types = FLOATS.values() if is_float else [torch.uint8]
        if tensor.shape != (0,) and (tensor.shape != shape or tensor.dtype not in types):
            raise ToteError(
                f"{name} is {tensor.dtype} of shape {list(tensor.shape)}; give it the shape "
                f"{list(shape)} and the type {' or '.join(map(str, types))}"
            )
        if is_float or tensor.is_contiguous() or tensor.stride(1) != 1:
            return {"weights": self._buffer(name, tensor)}
        padded = tensor.as_strided((table.rows, tensor.stride(0)), tensor.stride())
        return {"weights": self._buffer(name, padded), "row_stride": tensor.stride(0)}

    def _make(self, tensors: Sequence[Tensor]) -> Bound:
        plan, count = self._plan, len(self._plan.tables)
        arrays = [struct("table_arrays", **self._weights(*x)) for x in enumerate(tensors[:count])]
        states = [self._buffer("an optimizer's state", x) for x in tensors[count + 2 :]]
        buffers = ffi.new("tote_buffer[]", states)
        for index, each in enumerate(arrays if states else ()):
            each.states = buffers + index * plan.info.states

        # A parameter's type follows .half() and its like, so the plan follows the tensors.
        types = [
            TYPES[tensor.dtype] if table.type in FLOATS and tensor.numel() else table.type
            for table, tensor in zip(plan.tables, tensors, strict=False)
        ]
        if types != [table.type for table in plan.tables]:
            plan = plan_of(with_types(plan.text, types), self._device)

        shared = zip(("remap", "cache"), tensors[count:], strict=False)
        tables = struct("tables", **{name: self._buffer(f"the {name}", x) for name, x in shared})
        array, made = ffi.new("tote_table_arrays[]", [x[0] for x in arrays]), ffi.new(_HANDLE)
        own = context(self._device)
        check(lib.tote_embedding_bind(own, plan.embedding, array, len(arrays), made, tables))
        destroy = lib.tote_embedding_destroy
        return Bound(ffi.gc(made[0], lambda bound, parent=plan: destroy(bound)), tables)


class FlatBindings:
    """Caches the bindings of a plan whose tensors are the flat BUFFERS of _plan.py.

    It keeps the latest one for each length of the list.
    """

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self._plan, self._device = plan, device
        self._known: dict[int, tuple[list[int], Bound]] = {}

    def _buffer(self, name: str, tensor: Tensor) -> tuple[int, int, int]:
        if tensor.device != self._device and not (name.startswith("far") and tensor.is_pinned()):
            raise wrong_device(name, tensor, self._device)
        return view(tensor, name)

    def bind(self, tensors: Sequence[Tensor]) -> Bound:
        """Returns the binding for these tensors, which the caller keeps alive while it uses it."""
        extents: list[int] = []
        for tensor in tensors:
            extents += tensor.data_ptr(), tensor.nbytes
        known = self._known.get(len(tensors))
        if known is None or extents != known[0]:
            b: list[tuple[int, ...]] = [()] * len(BUFFERS)
            for index, tensor in enumerate(tensors):
                if tensor.numel():
                    b[index] = self._buffer(BUFFERS[index], tensor)
            near = {"weights": b[0], "remap": b[1], "updates": b[2], "state": b[3:5]}
            made = struct("tables", **near, far_weights=b[5], cache=b[6], far_state=b[7:9])
            known = self._known[len(tensors)] = extents, Bound(self._plan.embedding, made)
        return known[1]


_HANDLE = ffi.typeof("tote_embedding **")


_TABLES = ffi.typeof("tote_tables *")


def with_updates(bound: Bound, updates: Tensor) -> Bound:
    """Returns a binding that also has the count of updates, which a call reads or raises."""
    tables = ffi.new(_TABLES, bound.tables[0])
    tables.updates = view(updates)
    return Bound(bound.embedding, tables)
