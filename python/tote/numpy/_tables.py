"""Implements what both classes of tables offer: looking up, reading, writing and saving."""

from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

import numpy as np

from tote import ToteError
from tote._files import Path, apply_delta, save_options
from tote._locks import new_lock
from tote._native import c_path, check, choose, ffi, fields_of, lib, struct
from tote._schema import BaseTable
from tote.numpy._arrays import FLOATS, Array, ArrayLike, aligned_empty, floats, ints, view
from tote.numpy._batch import Batch
from tote.numpy._schema import type_name
from tote.numpy._storage import Storage, thread

Self = TypeVar("Self", bound="Tables")
_MANY_BAGS = 512  # from which on aligning an output saves more time than it takes
_forward = lib.tote_embedding_forward


class Tables:
    """Provides the methods that EmbeddingTables and QuantizedTables share.

    The library keeps single calls apart, so lookups take no lock here. A change does, since it may
    take several calls, and must not go to a storage that is being replaced.
    """

    def __init__(self, output_dtype: Any) -> None:
        known = {dtype.name: dtype for dtype in FLOATS}
        self.output_dtype = choose("output_dtype", type_name(output_dtype), known)
        self._storage: Storage | None = None
        self._lock = new_lock()

    def _open(self) -> Storage:
        """Returns the storage, which then lasts for as long as the caller keeps it."""
        if (storage := self._storage) is None:
            raise ToteError("the tables have been closed; load them or open their file again")
        return storage

    def _writable(self) -> Storage:
        if (storage := self._open()).file_mode == "read":
            raise ToteError('file_mode is "read", so a change would be lost; pass "update"')
        return storage

    @property
    def tables(self) -> tuple[BaseTable, ...]:
        """Returns the Table that describes each table now.

        Example:

            >>> EmbeddingTables({"user": Table(99, 8)}).tables[0].name
            'user'
        """
        return self._open().schema.tables

    def forward(
        self,
        ids: ArrayLike,
        offsets: ArrayLike = None,
        weights: ArrayLike = None,
        batch_sizes: ArrayLike = None,
        divisors: ArrayLike = None,
    ) -> Any:
        """Looks up features by name, or a flat batch of bags. Calling the object does the same.

        It changes no table, so an id that a keyed table lacks reads as zeros. By name, the result
        is a dict with an array for each feature that was given.

        - `ids`: a dict with any of the features. Each is an array of ids, whose last dimension
          holds a bag if it has several dimensions; or it is a tuple of ids and offsets.
        - `weights`: a dict with a factor for each id of some pooled features.

        For a flat batch, the result has a row for each sample, with the features side by side.

        - `ids`, `offsets`, `weights`, `batch_sizes`, `divisors`: as in
          tote.torch.EmbeddingTables.forward. Bag i is `ids[offsets[i] : offsets[i + 1]]`.

        Example:

            >>> tables = EmbeddingTables({"user": Table(99, 8), "seen": Table(50, 4)})
            >>> tables({"seen": ([3, 4, 5], [0, 2, 3])})["seen"].shape
            (2, 4)
            >>> tables([1, 2, 3, 4, 5], [0, 1, 2, 4, 5]).shape
            (2, 12)
        """
        storage = self._storage or self._open()
        batch = storage.read_batch(ids, offsets, weights, batch_sizes, divisors)
        return self._look_up(storage, batch, batch.struct)

    __call__ = forward

    def _look_up(self, storage: Storage, batch: Batch, arguments: Any) -> Any:
        """Looks up `arguments`, which is a batch's tote_batch, or a copy that has its rows."""
        empty = aligned_empty if batch.offsets.size > _MANY_BAGS else np.empty
        output, embedding = empty(batch.shape, self.output_dtype), storage.layout.embedding
        if status := _forward(thread.context, embedding, storage.tables, arguments, [view(output)]):
            check(status)
        return batch.result(output)

    def prefetch(
        self, ids: ArrayLike, offsets: ArrayLike = None, *, batch_sizes: ArrayLike = None
    ) -> None:
        """Starts to read a coming batch's rows from the disk, if the tables are mapped.

        - `ids`, `offsets`, `batch_sizes`: the batch, as forward() will get it.

        Example:

            >>> EmbeddingTables({"user": Table(99, 8)}).save("model.safetensors")
            >>> tote.numpy.load("model.safetensors", mmap=True).prefetch({"user": [1, 2]})
        """
        storage = self._open()
        batch = storage.read_batch(ids, offsets, None, batch_sizes, None)
        storage.run(lib.tote_embedding_prefetch, batch.struct)

    # Rows

    def weight(self, table: int | str) -> Array:
        """Returns a read-only view of a table, which follows its changes. Use write() to make one.

        That is `[rows, width]`, with the bits of "bfloat16" as uint16, or `[rows, bytes]` if the
        table is quantized. After close() or grow_to() it stays valid, and keeps its last values.

        - `table`: the table's name or position.

        Example:

            >>> EmbeddingTables({"user": Table(99, 8)}).weight("user").shape
            (99, 8)
        """
        storage = self._open()
        return storage.weights(storage.schema.position(table))

    def write(self, table: int | str, values: ArrayLike, *, rows: ArrayLike = None) -> None:
        """Converts rows of floats to a table's type, and stores them in it.

        - `table`: the table's name or position.
        - `values`: floats of the shape `[count, width]`.
        - `rows`: the row that each goes to; by default from row 0 on.

        Example:

            >>> served = QuantizedTables([Table(99, 8, "int8")])
            >>> served.write(0, np.ones((2, 8)), rows=[5, 70])
        """
        values = floats("values", values, allows_half=True)
        rows = None if rows is None else ints("rows", rows)
        with self._lock:
            storage = self._writable()
            index = storage.schema.position(table)
            if values.shape[1:] != (width := storage.layout.tables[index].width,):
                raise ToteError(f"values has the shape {values.shape}; pass (count, {width})")
            if np.may_share_memory(values, storage.weights(index)):
                values = values.copy()
            named = ffi.NULL if rows is None else [view(rows)]
            storage.run(lib.tote_tables_write, index, 0, named, [view(values)])

    def read(self, table: int | str, *, rows: ArrayLike = None) -> Array:
        """Returns a float32 copy of a table's rows, dequantized if need be.

        - `table`: the table's name or position.
        - `rows`: the rows to read; by default all.

        Example:

            >>> QuantizedTables([Table(99, 2, "int8")]).read(0, rows=[5])
            array([[0., 0.]], dtype=float32)
        """
        storage, rows = self._open(), None if rows is None else ints("rows", rows)
        info = storage.layout.tables[index := storage.schema.position(table)]
        values = np.empty((info.rows if rows is None else rows.size, info.width), np.float32)
        named = ffi.NULL if rows is None else [view(rows)]
        storage.run(lib.tote_tables_read, index, 0, named, [view(values)])
        return values

    # Ids

    def find_rows(self, table: int | str, ids: ArrayLike) -> Array:
        """Returns the row that each id has in a keyed table, or -1. It admits nothing.

        - `table`: the table's name or position.
        - `ids`: an array of any shape.

        Example:

            >>> tables = EmbeddingTables({"user": Table(99, 8, keyed=True)}, optimizer="sgd")
            >>> output, finish = tables.begin_step({"user": [10**15]})
            >>> tables.find_rows("user", [7, 10**15])
            array([-1,  0])
        """
        storage, ids = self._open(), ints("ids", ids)
        offsets = np.zeros(len(storage.schema.features) + 1, np.int64)
        offsets[storage.schema.first_reader(table) + 1 :] = ids.size
        batch, rows = Batch(storage.layout, ids, offsets), np.empty(ids.shape, ids.dtype)
        storage.run(lib.tote_embedding_find, batch.struct, [view(rows)])
        return rows

    def stored_ids(self, table: int | str) -> Array:
        """Returns the id of each row of a keyed or pruned table, or -1.

        - `table`: the table's name or position.

        Example:

            >>> tables = EmbeddingTables({"user": Table(3, 8, keyed=True)}, optimizer="sgd")
            >>> output, finish = tables.begin_step({"user": [70, 50]})
            >>> tables.stored_ids("user")
            array([70, 50, -1])
        """
        storage = self._open()
        index = storage.schema.position(table)
        ids = np.empty(storage.layout.tables[index].rows, np.int64)
        storage.run(lib.tote_tables_get_ids, index, ffi.from_buffer("int64_t[]", ids), len(ids))
        return ids

    def key_info(self, table: int | str) -> dict[str, int]:
        """Returns a keyed table's `capacity` and `size`, and its counts of ids so far.

        Those are `admitted`, `evicted`, `erased` and `refused`, as in tote_keys_info.

        - `table`: the table's name or position.

        Example:

            >>> EmbeddingTables({"user": Table(99, 8, keyed=True)}).key_info("user")["capacity"]
            99
        """
        storage, info = self._open(), struct("keys_info")
        storage.run(lib.tote_keys_describe, storage.schema.keyed_position(table), info)
        return fields_of(info)

    # Files

    def _save_options(self, storage: Storage, metadata: Mapping[str, str] | None) -> Any:
        return save_options(storage.schema, ffi.NULL, {}, metadata)

    def _prepare_to_save(self, storage: Storage) -> None:
        """Brings the record of changed rows up to date, if the tables keep one."""

    def _write_file(self, function: Any, path: Path, metadata: Mapping[str, str] | None) -> None:
        with self._lock:
            storage = self._open()
            options = self._save_options(storage, metadata)
            self._prepare_to_save(storage)
            storage.run(function, c_path("path", path), options)

    def save(self, path: Path, *, metadata: Mapping[str, str] | None = None) -> None:
        """Writes a checkpoint for load(), tote.torch.load, the C API and the `tote` command.

        It includes the state and the settings of the optimizer, if there is one.

        - `path`: the safetensors file to write.
        - `metadata`: texts of your own, such as a place in the data, for read_metadata().

        Example:

            >>> EmbeddingTables({"user": Table(99, 8)}).save("tables.safetensors")
        """
        self._write_file(lib.tote_checkpoint_save, path, metadata)

    def apply_delta(self, path: Path) -> None:
        """Brings the tables up to date with a file from save_delta(), while other threads serve.

        A lookup sees all of the delta or none of it. One that is out of order, damaged or from
        another model is refused, and changes nothing.

        - `path`: the delta.

        Example:

            >>> tables = EmbeddingTables({"user": Table(99, 2)})
            >>> served = tables.quantize("int8")
            >>> tables.write("user", [[1, 1]], rows=[5])
            >>> tables.save_delta("1.delta")
            >>> served.apply_delta("1.delta")
            >>> served({"user": [5]})["user"]
            array([[1., 1.]], dtype=float32)
        """
        with self._lock:
            apply_delta(*self._releasing_rows().bound(), path)

    def _releasing_rows(self) -> Storage:
        """Returns the storage for a change that may give rows to other ids."""
        return self._writable()

    def flush(self) -> None:
        """Waits for the changes of tables in a file to reach the disk.

        Example:

            >>> with QuantizedTables([Table(9, 8, placement="file")], file="a.tables") as served:
            ...     served.write(0, np.ones((9, 8)))
            ...     served.flush()
        """
        self._open().run(lib.tote_tables_flush)

    def close(self) -> None:
        """Lets go of the tables, and flushes and unlocks their file if they have one.

        They cannot be used afterwards, and their memory is freed once no view of them is left.
        Leaving a `with` block on the tables does the same.

        Example:

            >>> QuantizedTables([Table(9, 8, placement="file")], file="b.tables").close()
        """
        with self._lock:
            if self._storage is not None and self._storage.file_mode:
                self._storage.run(lib.tote_tables_close)
            self._storage = None

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise ToteError("these tables cannot be copied or pickled; save() them, and load() that")
