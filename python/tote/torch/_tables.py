"""Implements what both table modules offer: reading, writing, prefetching and saving tables."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor

from tote import ToteError
from tote._files import apply_delta, check_table_file, refuse_incomplete, save_options
from tote._native import c_path, ffi, fields_of, lib, struct
from tote.torch import _by_name
from tote.torch._arrays import allocate_arrays, split_buffers
from tote.torch._call import Batch, Call
from tote.torch._keyed_tables import KeyedTables
from tote.torch._memory import open_file
from tote.torch._plan import plan_of
from tote.torch._results import on_reused_memory
from tote.torch._schema import Schema
from tote.torch._storage import Self, addresses_of
from tote.torch._tensors import CPU, view

if TYPE_CHECKING:  # TorchScript reads these annotations too, and takes only the flat form.
    Ids: TypeAlias = Tensor | Mapping[str, Tensor | tuple[Tensor, Tensor]]
    Tensors: TypeAlias = Tensor | dict[str, Tensor]
else:
    Ids = Tensors = Tensor


def device_from(device: torch.device | str | None) -> torch.device:
    """Returns the device that an argument names, or PyTorch's default one for None."""
    return torch.device(torch.get_default_device() if device is None else device)


class Tables(KeyedTables):
    """Provides the methods that EmbeddingTables and QuantizedTables share."""

    def __init__(self, schema: Schema, plan: str, output_dtype: torch.dtype) -> None:
        super().__init__(schema, plan, output_dtype)
        unpooled = any(feature.pooling == "none" for feature in schema.features)
        self._needs_names = (unpooled and schema.pooling != "none") or schema.lacks_order

    def _allocate(
        self, device: torch.device, file: str | os.PathLike[str] | None, file_mode: str
    ) -> None:
        """Gives the module zeroed buffers, or those of a table file."""
        mode = check_table_file(self._schema, file, file_mode)
        if file is not None and device != CPU:
            raise ToteError(f"file is {file!r} and device {device}; use the CPU for a table file")
        if file is None:
            self._adopt(allocate_arrays(self._plan, device))
            return
        buffers, self._file = open_file(self._plan, file, mode)
        self._is_read_only = file_mode == "read"
        call = Call(self._plan, CPU)
        refuse_incomplete(call.context, call.plan.embedding, self._file, file)
        arrays = split_buffers(plan_of(self._plan), buffers)
        self._file_addresses = addresses_of(arrays)
        self._adopt(arrays)

    def _look_up(self, tensors: Sequence[Tensor], batch: Batch) -> Tensor:
        raise NotImplementedError

    def _forward(self, ids: Any, offsets: Any, weights: Any, sizes: Any, divisors: Any) -> Any:
        """Takes the arguments of forward() in either of their forms."""
        if isinstance(ids, Tensor):
            if self._schema.lacks_order:
                raise ToteError(
                    "these tables come from a file that does not give the order of its features; "
                    "pass a dict with each feature's ids, or give load() the order, as in "
                    f"tables={list(self._schema.names[:8])}"
                )
            if offsets is None or self._needs_names:
                raise ToteError(
                    "pass a dict with each feature's ids, or, unless pooled features are mixed "
                    "with others, all the ids and their offsets"
                )
            weights = None if weights is None else weights.float()
            divisors = None if divisors is None else divisors.detach().float()
            batch = Batch(ids, offsets, weights, sizes, divisors)
            return self._look_up(self._lookup_tensors(), batch)
        if not isinstance(ids, Mapping) or any(x is not None for x in (offsets, sizes, divisors)):
            raise ToteError(
                f"ids is a {type(ids).__name__}; pass a tensor and its offsets, or a dict by "
                "feature with no other argument than weights"
            )
        inputs, tensors = _by_name.read_inputs(self._schema, ids), self._lookup_tensors()
        if len(inputs) < len(self._schema.features) and not torch.compiler.is_compiling():
            read = {each.feature.table for each in inputs}  # The others get no gradient.
            tensors = [x if index in read else x.detach() for index, x in enumerate(tensors)]
        output = self._look_up(tensors, _by_name.join(self._schema, inputs, weights))
        return _by_name.split(inputs, output)

    def weight(self, table: int | str) -> Tensor:
        """Returns a table as `[rows, width]`, or as `[rows, bytes]` if it is quantized.

        That is the parameter itself, or else a view that has no gradient. The view of a cached
        table is current until the next prefetch.

        - `table`: the table's name or position.

        Example:

            >>> EmbeddingTables({"user": Table(99, 8)}).weight("user").shape
            torch.Size([99, 8])
        """
        weight = self._holders[self._index(table)].weight
        self._flush()
        return self._view(weight) if self._are_buffers else weight

    def write(self, table: int | str, values: Tensor, *, rows: Tensor | None = None) -> None:
        """Converts rows of floats to a table's type, and stores them in it.

        - `table`: the table's name or position.
        - `values`: floats of the shape `[count, width]`.
        - `rows`: the row that each goes to; by default from row 0 on.

        Example:

            >>> served = QuantizedTables([Table(99, 8, "int8")])
            >>> served.write(0, torch.rand(2, 8), rows=tensor([5, 70]))
        """
        index, call = self._index(table), self._call()
        width, own = self.tables[index].width, self._holders[index].weight
        if values.dim() != 2 or values.shape[1] != width or not values.is_floating_point():
            found = f"{values.dtype} of shape {list(values.shape)}"
            raise ToteError(f"values is {found}; pass floats of shape [rows, {width}]")
        if 0 <= values.data_ptr() - own.data_ptr() < own.nbytes:
            values = values.clone()  # a view of rows that the call may overwrite
        named = ffi.NULL if rows is None else [call.input("rows", rows)]
        self._run(lib.tote_tables_write, index, 0, named, [call.input("values", values)])
        torch.autograd.graph.increment_version(self._weights()[index])
        self._changes.expect([index])

    def read(self, table: int | str, *, rows: Tensor | None = None) -> Tensor:
        """Returns an FP32 copy of a table's rows, dequantized if need be.

        - `table`: the table's name or position.
        - `rows`: the rows to read; by default all.

        Example:

            >>> QuantizedTables([Table(99, 2, "int8")]).read(0, rows=tensor([5]))
            tensor([[0., 0.]])
        """
        index, call = self._index(table), self._call()
        count = self.tables[index].rows if rows is None else rows.numel()
        shape = count, self.tables[index].width
        values = on_reused_memory(torch.empty(shape, dtype=torch.float32, device=call.device))
        named = ffi.NULL if rows is None else [call.input("rows", rows)]
        self._run(lib.tote_tables_read, index, 0, named, [view(values)])
        return values

    def prefetch(
        self, ids: Ids, offsets: Tensor | None = None, *, batch_sizes: Sequence[int] | None = None
    ) -> None:
        """Brings a coming batch's rows into the cache, or starts to read them from the file.

        - `ids`, `offsets`, `batch_sizes`: the batch, as forward() will get it.

        Example:

            >>> table = Table(9999, 8, placement="cached")
            >>> tables = EmbeddingTables({"user": table}, optimizer="sgd")
            >>> batch = {"user": tensor([1, 2])}
            >>> tables.prefetch(batch)
            >>> output = tables(batch)
        """
        if isinstance(ids, Mapping):
            batch = _by_name.join(self._schema, _by_name.read_inputs(self._schema, ids), None)
        else:
            batch = Batch(ids, offsets, None, batch_sizes)
        if not batch.ids.is_meta:
            call = self._call()
            self._run(lib.tote_embedding_prefetch, call.batch(*batch))

    def flush(self) -> None:
        """Writes the cache back and empties it, or waits for a file's changes to reach the disk.

        Example:

            >>> with QuantizedTables([Table(9, 8, placement="file")], file="a.tables") as served:
            ...     served.write(0, torch.rand(9, 8))
            ...     served.flush()
        """
        if self._file is not None:
            self._run(lib.tote_tables_flush)
        self._flush()

    def close(self) -> None:
        """Flushes and unlocks the tables' file, if they have one, after which they cannot be used.

        Leaving a `with` block on the module does the same.

        Example:

            >>> served = QuantizedTables([Table(9, 8, placement="file")], file="b.tables")
            >>> served.close()
        """
        if self._file is not None:
            self._call().run(lib.tote_tables_close, self._file)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def cache_info(self) -> dict[str, int]:
        """Returns the cache's `capacity` in rows, and its counts over all prefetches so far.

        The keys are the fields of tote_cache_info, such as `hits`, `misses` and `evictions`.

        Example:

            >>> table = Table(9999, 8, placement="cached")
            >>> tables = EmbeddingTables({"user": table}, optimizer="sgd")
            >>> tables.prefetch({"user": tensor([1, 2])})
            >>> tables.cache_info()["misses"]
            2
        """
        info = struct("cache_info")
        self._run(lib.tote_cache_describe, info)
        return fields_of(info)

    def _saved_step(self) -> Any:
        return ffi.NULL

    def _track_changes(self, for_copy: bool = True, for_delta: bool = False) -> None:
        """Brings the record of changed rows up to date, if the module keeps one; see Changes.

        That is `for_copy` if rows are about to leave the module, and not if a delta is to enter it.
        """

    def _write_file(
        self, function: Any, path: str | os.PathLike[str], metadata: Mapping[str, str] | None
    ) -> None:
        """Calls the library's function that saves a checkpoint, or the one that saves a delta."""
        if self._device().type == "meta":
            raise ToteError("the tables are on the meta device; call to_empty() and fill them")
        options = save_options(self._schema, self._saved_step(), self._extras(), metadata)
        with self._between_steps():
            self._changes.prepare_to_save(self)
            self._track_changes(for_delta=function is lib.tote_delta_save)
            self._run(function, c_path("path", path), options)

    def save(
        self, path: str | os.PathLike[str], *, metadata: Mapping[str, str] | None = None
    ) -> None:
        """Writes a checkpoint for tote.torch.load, the C API and the `tote` command.

        It includes the state and the settings of the module's own optimizer, if there is one.

        - `path`: the safetensors file to write.
        - `metadata`: texts of your own, such as a place in the data, for tote.torch.read_metadata.

        Example:

            >>> EmbeddingTables({"user": Table(99, 8)}).save("tables.safetensors")
        """
        self._write_file(lib.tote_checkpoint_save, path, metadata)

    def apply_delta(self, path: str | os.PathLike[str]) -> None:
        """Brings the tables up to date with a file from save_delta(), while other threads serve.

        The module must come from that trainer, by load() or quantize(), and have had its earlier
        deltas. Rows are quantized if need be, and a lookup sees all of the delta or none of it. One
        that is out of order, damaged or from another model is refused, and changes nothing.

        - `path`: the delta.

        Example:

            >>> tables = EmbeddingTables({"user": Table(99, 2)})
            >>> served = tables.quantize("int8")
            >>> tables.write("user", torch.ones(1, 2), rows=tensor([5]))
            >>> tables.save_delta("1.delta")
            >>> served.apply_delta("1.delta")
            >>> served({"user": tensor([5])})["user"]
            tensor([[1., 1.]])
        """
        call = self._call()
        with self._between_steps():
            self._track_changes(for_copy=False)
            with self._replacing_ids(resets_own_state=False):
                apply_delta(call.context, *self._bound(call), path)
            self._note_change(self._weights())
            self._changes.remember(self)

    def extra_repr(self) -> str:
        """Returns the summary that printing the module shows.

        Example:

            >>> EmbeddingTables([Table(99, 8), Table(1, 8)]).extra_repr()
            '2 tables, 100 rows, 2 features'
        """
        rows = sum(table.rows for table in self.tables)
        return f"{len(self.tables)} tables, {rows} rows, {len(self._schema.features)} features"
