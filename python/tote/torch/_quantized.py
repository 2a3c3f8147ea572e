"""Provides the module of tables for serving, and the conversion that makes one."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor

from tote import ToteError
from tote._conversion import DEFAULT_FP8_FORMAT, Conversion, QuantizationReport
from tote._conversion import for_each_table as for_each_table
from tote._native import lib
from tote._schema import BaseTable, FeatureSpecs
from tote.torch._arrays import Arrays, split_buffers
from tote.torch._call import Batch
from tote.torch._context import create_context
from tote.torch._keyed_tables import as_int64s
from tote.torch._memory import take_ownership
from tote.torch._ops import lookup
from tote.torch._optional_keys import allow_missing
from tote.torch._plan import CACHE, plan_of
from tote.torch._schema import TABLE_TYPES, Schema, TableSpecs, resolve
from tote.torch._state_dict import FP8_FORMAT, TYPES_KEY
from tote.torch._tables import Ids, Tables, Tensors, device_from

Self = TypeVar("Self", bound="QuantizedTables")
DType: TypeAlias = torch.dtype | str
allow_missing(FP8_FORMAT)


def _fp8_format(table: BaseTable) -> tuple[int, int]:
    given = table.exponent_bits, table.exponent_bias
    return given if any(given) else DEFAULT_FP8_FORMAT


class QuantizedTables(Tables):
    """Holds tables for serving, which may be quantized or pruned and get no gradients.

    Get them from EmbeddingTables.quantize() or tote.torch.load(), or make them and write() their
    rows, which start at zero. After quantize(), `report` has a QuantizationReport for each table,
    by name.

    - `tables`: a dict of Table by name, or a list. They may have any dtype and remap.
    - `features`, `feature_tables`, `pooling`, `bad_ids`, `output_dtype`, `cache`, `file`,
      `file_mode`, `device`: as in EmbeddingTables.

    Example:

        >>> served = QuantizedTables({"user": Table(99, 8, "int4")})
        >>> served.write("user", torch.rand(99, 8))
    """

    _biases_are_from_data = False

    def __init__(
        self,
        tables: TableSpecs,
        *,
        features: FeatureSpecs | None = None,
        feature_tables: Sequence[int] | None = None,
        pooling: str = "sum",
        bad_ids: str = "fail",
        output_dtype: torch.dtype = torch.float32,
        cache: Mapping[str, Any] | None = None,
        file: str | os.PathLike[str] | None = None,
        file_mode: str = "create",
        device: torch.device | str | None = None,
    ) -> None:
        schema = resolve(tables, features, feature_tables, pooling, bad_ids, cache)
        super().__init__(schema, schema.plan(), output_dtype)
        self.report: dict[str, QuantizationReport] = {}
        self._allocate(device_from(device), file, file_mode)
        if file is not None and file_mode != "create":
            self._read_ids()
        for index in self._pruned() if file is None or file_mode == "create" else ():
            self.set_ids(index, torch.arange(self.tables[index].rows, device="cpu"))

    @classmethod
    def _without_arrays(cls: type[Self], schema: Schema, output_dtype: torch.dtype) -> Self:
        """Makes a module that has yet to adopt its arrays, and then to read their ids."""
        made = cls.__new__(cls)
        Tables.__init__(made, schema, schema.plan(), output_dtype)
        made.report, made._biases_are_from_data = {}, True
        return made

    # The exponent bias of an FP8 table may come from its values, so a state dict holds it too.

    def _adopt(self, arrays: Arrays) -> None:
        super()._adopt(arrays)
        for holder, table in zip(self._holders, self.tables, strict=True):
            if table.dtype == "fp8":
                with torch.inference_mode(False):
                    holder._buffers[FP8_FORMAT] = torch.tensor(_fp8_format(table), device="cpu")

    def _load_from_state_dict(
        self, state_dict: Mapping[str, Tensor], prefix: str, *arguments: Any
    ) -> None:
        """Fills in the FP8 format of each table for which the state dict has none.

        That is the constructor's format, or the default one if the module was converted or loaded.
        """
        assumed = {}
        for name, holder in zip(self._schema.names, self._holders, strict=True):
            key, own = f"{prefix}{name}.{FP8_FORMAT}", holder._buffers.get(FP8_FORMAT)
            if own is None or f"{prefix}{name}.weight" not in state_dict:
                continue
            if key not in state_dict:
                default = torch.tensor(DEFAULT_FP8_FORMAT, device="cpu")
                assumed[key] = default if self._biases_are_from_data else own
            elif self._file is not None and state_dict[key].tolist() != own.tolist():
                raise ToteError(
                    f"{key} is {state_dict[key].tolist()}, but the table file has {own.tolist()}; "
                    "create one with that exponent_bits and exponent_bias"
                )
        super()._load_from_state_dict({**state_dict, **assumed}, prefix, *arguments)

    def _take_fp8_formats(self, entries: Iterable[tuple[str, Tensor]]) -> None:
        """Gives the FP8 tables the formats that are among some entries of a state dict."""
        tables = list(self.tables)
        for key, source in entries:
            name, _, kind = key.rpartition(".")
            if kind != FP8_FORMAT or source.is_meta:
                continue
            index, (bits, bias) = self._index(name), source.tolist()
            if (bits, bias) != _fp8_format(tables[index]):
                changes = {"exponent_bits": bits, "exponent_bias": bias}
                tables[index] = dataclasses.replace(tables[index], **changes)
        if tables != list(self.tables):
            if self._file is not None:
                raise ToteError(
                    f"another {FP8_FORMAT} was written into the state dict of tables in a file; "
                    "create one with that exponent_bits and exponent_bias"
                )
            schema = self._schema.with_tables(tables)
            self._earlier_plans.add(self._plan)
            self._plan, self._schema, self.tables = schema.plan(), schema, schema.tables

    # A state dict holds the id of each row of a pruned table, and not the remap that they make.

    def _pruned(self) -> list[int]:
        return [index for index, table in enumerate(self.tables) if table.remap != "none"]

    def _read_ids(self) -> None:
        for index in self._pruned():
            self._keep_ids(index, self.stored_ids(index))

    def _move(self, device: torch.device) -> None:
        was_meta = self.updates.is_meta
        super()._move(device)
        for index in self._pruned() if was_meta else ():
            self.set_ids(index, self._holders[index].ids)

    def set_ids(self, table: int | str, ids: Tensor) -> None:
        """Sets which id each row of a pruned or keyed table belongs to.

        At first row i of a pruned table has id i, and a keyed table is empty.

        - `table`: the table's name or position.
        - `ids`: the id of each row, or -1 for a row that is not used.

        Example:

            >>> served = QuantizedTables([Table(2, 8, "int8", remap="hash", id_count=1000)])
            >>> served.set_ids(0, tensor([17, 940]))
        """
        index = self._index(table)
        if ids.is_floating_point() or ids.dim() != 1:
            raise ToteError(
                f"ids is {ids.dtype} of shape {list(ids.shape)}; pass a row of integers"
            )
        ids = ids.to("cpu", torch.int64, copy=True, memory_format=torch.contiguous_format)
        self._run(lib.tote_tables_set_ids, index, as_int64s(ids), len(ids))
        if index in self._keyed:
            self._changes.revision.zero_()  # A delta takes each id to be in the trainer's row.
        else:
            self._keep_ids(index, ids)

    def _keep_ids(self, index: int, ids: Tensor) -> None:
        """Records a pruned table's ids, in the one tensor that all its state dicts show."""
        buffers = self._holders[index]._buffers
        with torch.inference_mode("ids" in buffers and buffers["ids"].is_inference()):
            if "ids" in buffers:
                buffers["ids"].copy_(ids)
            else:
                buffers["ids"] = ids.clone()

    def _rederive(self) -> None:
        super()._rederive()
        self._take_derived(list(self._contents().items()))

    def _take_derived(self, entries: Sequence[tuple[str, Tensor]]) -> None:
        """Makes the plan and the remaps follow some entries of a state dict."""
        self._changes.revision.zero_()  # No delta fits what the tables now hold.
        self._take_fp8_formats(entries)
        for key, source in entries:
            if key.endswith(".ids"):
                self.set_ids(key.removesuffix(".ids"), source)

    def _load(self, pairs: Sequence[tuple[str, Tensor, Tensor]]) -> None:
        self._take_derived([(key, source) for key, _, source in pairs])
        super()._load([pair for pair in pairs if not pair[0].endswith(".ids")])

    def _extras(self) -> dict[str, Tensor]:
        """Returns each table's type, since rows of two types may have as many bytes."""
        types = [TABLE_TYPES[table.dtype] for table in self.tables]
        is_needed = any(isinstance(table.dtype, str) for table in self.tables)
        return {TYPES_KEY: torch.tensor(types, device="cpu")} if is_needed else {}

    def _check_extras(self, extras: Mapping[str, Tensor], has_states: bool) -> str:
        names = {kind: name for name, kind in TABLE_TYPES.items()}
        saved = extras[TYPES_KEY].tolist() if TYPES_KEY in extras else []
        for name, table, kind in zip(self._schema.names, self.tables, saved, strict=False):
            if isinstance(table.dtype, str) and kind != TABLE_TYPES[table.dtype]:
                found = names.get(kind, kind)
                return (
                    f"has table {name!r} in {found}, but the module in {table.dtype}; use {found}"
                )
        return ""

    def _look_up(self, tensors: Sequence[Tensor], batch: Batch) -> Tensor:
        if batch.weights is not None:
            batch = Batch(
                batch.ids, batch.offsets, batch.weights.detach(), batch.batch_sizes, batch.divisors
            )
        return lookup(self._plan, tensors, *batch, self.output_dtype)

    def __prepare_scriptable__(self: Self) -> Self:
        if self._needs_names:
            raise ToteError("TorchScript cannot pass features by name; use torch.export")
        self._scripted_tables = [*self._lookup_tensors()]
        return self

    def forward(
        self,
        ids: Ids,
        offsets: Tensor | None = None,
        weights: Tensors | None = None,
        batch_sizes: list[int] | None = None,
        divisors: Tensor | None = None,
    ) -> Tensors:
        """Looks up features by name, or a flat batch of bags.

        - `ids`, `offsets`, `weights`, `batch_sizes`, `divisors`: as in EmbeddingTables.forward.
          TorchScript takes only a flat batch.

        Example:

            >>> served = QuantizedTables([Table(99, 8, "int4")])
            >>> served(tensor([1, 2, 3]), tensor([0, 2, 3])).shape
            torch.Size([2, 8])
        """
        if not torch.jit.is_scripting():
            is_simple = offsets is not None and weights is None and divisors is None
            # A small request takes microseconds, so it skips the general path's layers.
            if is_simple and isinstance(ids, Tensor) and not self._needs_names:
                tables, dtype = self._lookup_tensors(), self.output_dtype
                return lookup(self._plan, tables, ids, offsets, None, batch_sizes, None, dtype)
            return self._forward(ids, offsets, weights, batch_sizes, divisors)
        assert offsets is not None
        if weights is not None:
            weights = weights.detach().float()  # type: ignore[union-attr]
        if divisors is not None:
            divisors = divisors.detach().float()
        tables, dtype = self._scripted_tables, self.output_dtype
        return torch.ops.tote.lookup(
            self._plan, tables, ids, offsets, weights, batch_sizes, divisors, dtype
        )


def quantize_tables(
    source: Tables,
    kind: type[Self],
    dtype: Any,
    keep: Any,
    remap: str,
    exponent_bias: int | None = None,
    min_max: bool = False,
) -> Self:
    """Converts a module's tables for serving. EmbeddingTables.quantize has the arguments."""
    schema, device = source._current_schema(), source._device()
    conversion = Conversion(schema, dtype, keep, remap, exponent_bias, min_max)
    if device.type == "meta":
        raise ToteError("the tables are on the meta device; call to_empty() and fill them")
    own = create_context(device)
    with source._between_steps():
        source._track_changes()
        _, tables = conversion.run(own, *source._bound(source._call()))

    buffers, _ = take_ownership(tables, own, device)
    served = kind._without_arrays(conversion.schema, source.output_dtype)
    plan = plan_of(served._plan, device)
    buffers[CACHE] = torch.zeros(plan.info.cache_bytes, dtype=torch.uint8, device=device)
    served._adopt(split_buffers(plan, buffers))
    served._changes.take_revision(tables)
    served._read_ids()
    served.report = conversion.report
    return served
