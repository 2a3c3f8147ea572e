"""Holds the embedding and the memory of some tables, and gives each thread its context."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tote import ToteError
from tote._files import Checkpoint, Path, check_table_file, refuse_incomplete
from tote._layout import Layout
from tote._native import (
    c_path,
    check,
    choose,
    ffi,
    lib,
    new_context,
    owner_of,
    struct,
    struct_of_numbers,
)
from tote._schema import ALL_TABLES
from tote.numpy._arrays import Array, ArrayLike, floats, ints, read_only_bytes, view
from tote.numpy._batch import Batch, Joiner
from tote.numpy._schema import Schema

# NumPy has no bfloat16, so such weights show as their bits. Quantized rows show as bytes.
_ELEMENTS = {lib.TOTE_FP32: np.float32, lib.TOTE_FP16: np.float16, lib.TOTE_BF16: np.uint16}


def create_context() -> Any:
    """Returns a new context on the CPU."""
    return new_context(struct("context_options", backend=lib.TOTE_BACKEND_CPU))


class _Thread(threading.local):
    def __init__(self) -> None:
        self.context = create_context()


thread = _Thread()


def _array_of(name: str, elements: list[dict[str, Any]]) -> Any:
    return ffi.new(f"tote_{name}[]", [struct_of_numbers(name, each)[0] for each in elements])


def create_layout(schema: Schema, optimizer: int) -> Layout:
    """Checks a schema, and returns its embedding."""
    for index, table in enumerate(schema.tables):
        choose(f"tables[{index}].placement", table.placement, dict.fromkeys(["device", "file"]))
    fields, made = schema.options(optimizer), ffi.new("tote_embedding **")
    tables = _array_of("table_options", fields.pop("tables"))
    features = _array_of("feature_options", fields.pop("features", []))
    readers = ffi.new("int32_t[]", fields.pop("feature_tables") or [])
    options = struct("embedding_options", tables=tables, table_count=len(tables), **fields)
    options.feature_tables, options.feature_count = readers, len(readers)
    options.features = features if len(features) else ffi.NULL
    check(lib.tote_embedding_create(thread.context, options, made))
    return Layout(ffi.gc(made[0], lib.tote_embedding_destroy), readers)


class Storage:
    """Holds a tote_tables with its embedding, which last for as long as any call or view uses them.

    `owner` is a pointer to the tote_tables that keeps their memory alive.
    """

    def __init__(self, schema: Schema, layout: Layout, owner: Any) -> None:
        self.schema, self.layout, self._owner = schema, layout, owner
        self.tables = owner
        self.marks: Array | None = None  # until they are needed, since they slow a step down
        self.file_mode: str | None = None  # if the tables are in a table file
        self._joiner, self._flat_refusal = Joiner(schema, layout), schema.flat_refusal()

    @classmethod
    def allocate(
        cls, schema: Schema, layout: Layout, file: Path | None = None, file_mode: str = "create"
    ) -> "Storage":
        """Returns zeroed tables, or those of a table file."""
        mode, tables = check_table_file(schema, file, file_mode), struct("tables")
        context = create_context()  # Any thread may be the one that frees the tables.
        if file is None:
            check(lib.tote_tables_alloc(context, layout.embedding, tables))
            return cls(schema, layout, owner_of(tables, context))
        check(lib.tote_tables_open(context, layout.embedding, c_path("file", file), mode, tables))
        made = cls(schema, layout, owner_of(tables, context))
        refuse_incomplete(context, layout.embedding, tables, file)
        made.file_mode = file_mode
        return made

    @classmethod
    def read(cls, schema: Schema, layout: Layout, file: Checkpoint, tracks: bool) -> "Storage":
        """Returns new tables with a checkpoint's contents. If it `tracks`, changes are marked."""
        context = create_context()
        marks = np.zeros(layout.info.change_bytes if tracks else 0, np.uint8)
        tables = file.read_new(context, layout.embedding, view(marks))
        made = cls(schema, layout, owner_of(tables, context))
        made.marks = marks if tracks else None
        return made

    def bound(self) -> tuple[Any, Any, Any]:
        """Returns the context, the embedding and the tables with which most calls start."""
        return thread.context, self.layout.embedding, self.tables

    def run(self, function: Callable[..., int], *arguments: Any) -> None:
        """Calls a function of the library that starts with those three."""
        check(function(thread.context, self.layout.embedding, self.tables, *arguments))

    def track_changes(self) -> None:
        """Has calls mark the rows that they change from now on."""
        if self.marks is not None:
            return
        self.marks = np.zeros(self.layout.info.change_bytes, np.uint8)
        tables = ffi.new("tote_tables *", self._owner[0])  # Lookups may be reading the old struct.
        tables.changes = view(self.marks)
        self.tables = tables

    def _revision(self) -> Any:
        """Returns the bytes that place the tables in a chain of deltas."""
        revision = self.tables.revision
        return ffi.buffer(ffi.cast("char *", revision.data), 8 * revision.count)

    def leave_chain(self) -> None:
        """Has the tables refuse every delta."""
        self._revision()[:] = bytes(len(self._revision()))

    def follow_chain(self, source: "Storage") -> None:
        """Goes on with the chain of deltas of the tables that these were copied from."""
        if source.marks is not None:
            self._revision()[:] = source._revision()[:]
            self.track_changes()
            self.run(lib.tote_tables_mark_changed, ALL_TABLES, ffi.NULL)

    def read_batch(
        self,
        ids: Any,
        offsets: ArrayLike,
        weights: Any,
        sizes: ArrayLike,
        divisors: ArrayLike,
        copies: bool = False,
    ) -> Batch:
        """Takes the arguments of forward() in either of their forms.

        If it `copies`, the batch shares no memory with them. One that is joined by name never does.
        """
        is_named = type(ids) is not np.ndarray and isinstance(ids, (dict, Mapping))
        if is_named and offsets is None and sizes is None and divisors is None:
            return self._joiner.join(ids, weights)
        if is_named:
            raise ToteError("ids is a dict by feature; pass no other argument than weights with it")
        if self._flat_refusal:
            raise ToteError(self._flat_refusal)
        if offsets is None:
            raise ToteError("offsets is None; pass the bags' offsets, or a dict of ids by feature")
        if copies:
            ids, offsets = ints("ids", ids).copy(), ints("offsets", offsets).copy()
            weights = None if weights is None else floats("weights", weights).copy()
            divisors = None if divisors is None else floats("divisors", divisors).copy()
        return Batch(self.layout, ids, offsets, weights, sizes, divisors)

    def weights(self, index: int) -> Array:
        """Returns a read-only view of one table."""
        t = self.layout.tables[index]
        start = (self.tables.far_weights if t.placement else self.tables.weights).data
        rows = read_only_bytes(start + t.weight_offset, t.rows * t.row_stride, self._owner)
        rows = rows.reshape(t.rows, t.row_stride)[:, : t.row_bytes]
        return rows.view(_ELEMENTS.get(t.type, np.uint8))

    def states(self, index: int) -> list[Array]:
        """Returns read-only views of one table's optimizer state."""
        rows, views = self.layout.tables[index].rows, []
        for at in self.layout.state_layout(index):
            start = (self.tables.far_state if at.is_far else self.tables.state)[at.buffer].data
            state = read_only_bytes(start + 4 * at.offset, 4 * rows * at.width, self._owner)
            views.append(state.view(np.float32).reshape(rows, at.width))
        return views
