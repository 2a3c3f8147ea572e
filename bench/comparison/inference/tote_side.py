"""Runs an inference task on Tote through its C API."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch

import c_api
from comparison.batches import Batch, Prepared
from comparison.shapes import Table
from comparison.tasks import Inference
from comparison.values import fill


class ToteSide:
    """Quantizes random tables, whose bytes the peer copies. `cleanup` frees them."""

    def __init__(self, task: Inference, threads: int, seed: int, cleanup: ExitStack) -> None:
        self._task = task
        self._random = torch.Generator().manual_seed(seed)
        tables = task.shape.tables
        self._target = c_api.create_tables(
            cleanup, threads, [self._options(table) for table in tables]
        )
        self.rows = [self._fill(index, seed) for index in range(len(tables))]
        self.remaps = None
        if task.remap != "NONE":
            self.remaps = [self._prune(index, table) for index, table in enumerate(tables)]
        self._output = torch.zeros(task.shape.batch_size, sum(table.width for table in tables))

    def _options(self, table: Table) -> dict[str, int]:
        task, lib = self._task, c_api.lib
        options = {"width": table.width, "type": getattr(lib, f"TOTE_{task.table_type}")}
        if task.remap == "NONE":
            return {**options, "rows": table.rows}
        remap = getattr(lib, f"TOTE_REMAP_{task.remap}")
        return {**options, "rows": table.rows // 2, "remap": remap, "id_count": table.rows}

    def _describe(self, table: int) -> Any:
        call = "embedding_describe_table"
        return c_api.describe(call, "table_info", self._target[1], table)

    def _fill(self, index: int, seed: int) -> torch.Tensor:
        """Returns the table's bytes, as [row][byte]."""
        tables, info = self._target[2], self._describe(index)
        values = torch.empty(info.rows, info.width)
        fill([values], seed, 1, index)
        c_api.call("tables_write", *self._target, index, 0, c_api.ffi.NULL, c_api.view(values))
        return c_api.as_tensor(tables.weights, torch.uint8).as_strided(
            (info.rows, info.row_bytes), (info.row_stride, 1), info.weight_offset
        )

    def _prune(self, index: int, table: Table) -> torch.Tensor:
        """Returns the row of each id, or -1."""
        kept = torch.randperm(table.rows, generator=self._random)[: table.rows // 2].sort().values
        ids = c_api.ffi.cast("int64_t *", kept.data_ptr())
        c_api.call("tables_set_ids", *self._target, index, ids, len(kept))
        return torch.full((table.rows,), -1).scatter_(0, kept, torch.arange(len(kept))).int()

    def remap_places(self) -> list[torch.Tensor]:
        """Returns a byte of each pruned table's remap for each id, spread evenly over it."""
        infos = map(self._describe, range(len(self.remaps or [])))
        return [
            c_api.as_tensor(self._target[2].remap, torch.uint8).as_strided(
                (info.id_count, 1), (info.remap_bytes // info.id_count, 1), info.remap_offset
            )
            for info in infos
        ]

    def prepare(self, batch: Batch) -> Prepared:
        arrays = {"ids": c_api.array(batch.ids), "offsets": c_api.array(batch.offsets)}
        output = c_api.buffer(self._output)
        arguments = (*self._target, c_api.struct("batch", **arrays), output)

        def run(_keep_alive: object = batch) -> Sequence[torch.Tensor]:
            c_api.call("embedding_forward", *arguments)
            return [self._output]

        return run
