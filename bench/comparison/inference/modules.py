"""Runs an inference task through Tote's Python layers, on a copy of the C side's bytes."""

from collections.abc import Callable
from typing import Any

import torch

import tote.torch
from comparison.batches import Batch, Prepared
from comparison.inference import peers
from comparison.inference.tote_side import ToteSide
from comparison.tasks import Inference
from tote.compat import enums, inference


def _native(task: Inference, source: ToteSide) -> Any:
    dtype = torch.float16 if task.table_type == "FP16" else task.table_type.lower()
    remap, pruned = task.remap.lower(), source.remaps is not None
    module = tote.torch.QuantizedTables(
        [
            tote.torch.Table(
                len(rows), table.width, dtype, remap=remap, id_count=table.rows * pruned
            )
            for rows, table in zip(source.rows, task.shape.tables, strict=True)
        ]
    )
    for index, rows in enumerate(source.rows):
        module.weight(index).view(torch.uint8).copy_(rows)
    for index, rows_of_ids in enumerate(source.remaps or []):
        module.set_ids(index, (rows_of_ids >= 0).nonzero().flatten())
    return module


def _compatible(task: Inference, source: ToteSide) -> Any:
    return peers.create_module(task, source.rows, source.remaps, inference, enums, enums)


def python_caller(task: Inference, layer: str, source: ToteSide) -> Callable[[Batch], Prepared]:
    forward = (_native if layer == "torch" else _compatible)(task, source).forward
    return lambda batch: lambda: [forward(batch.ids, batch.offsets)]
