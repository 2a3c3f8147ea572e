"""Runs an inference task on each peer, in each way to call it, on a copy of Tote's bytes."""

import functools
import importlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from comparison.batches import Batch, Prepared
from comparison.tasks import Inference

Tensors = Sequence[torch.Tensor]
Ways = dict[str, Callable[[Batch], Prepared]]


def create_module(
    task: Inference,
    tables: Tensors,
    remaps: Tensors | None,
    inference: Any,
    common: Any,
    configs: Any,
) -> Any:
    """Builds the module from these three of FBGEMM's Python modules, or from Tote's stand-ins."""
    types = configs.SparseType
    module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        [
            ("", len(rows), table.width, types[task.table_type], common.EmbeddingLocation.HOST)
            for rows, table in zip(tables, task.shape.tables, strict=True)
        ],
        index_remapping=remaps,
        use_array_for_index_remapping=task.remap != "HASH",
        bounds_check_mode=common.BoundsCheckMode.WARNING,
        output_dtype=types.FP32,
        device="cpu",
    )
    module.initialize_weights()
    for (theirs, _), ours in zip(module.split_embedding_weights(False), tables, strict=True):
        theirs.copy_(ours)
    return module


def fbgemm(task: Inference, tables: Tensors, remaps: Tensors | None) -> Ways:
    stem = "fbgemm_gpu.split_table_batched_embeddings_ops"
    names = f"{stem}_inference", f"{stem}_common", "fbgemm_gpu.split_embedding_configs"
    module = create_module(task, tables, remaps, *map(importlib.import_module, names))
    with warnings.catch_warnings():  # It is deprecated, but servers use it to avoid Python.
        warnings.simplefilter("ignore")
        scripted = torch.jit.script(module)

    def prepare(form: Callable[..., torch.Tensor], batch: Batch) -> Prepared:
        return lambda: [form(batch.ids, batch.offsets)]

    forms = {"eager": module.forward, "TorchScript": scripted.forward}
    return {name: functools.partial(prepare, form) for name, form in forms.items()}


def pytorch_table(kind: str, rows: torch.Tensor) -> torch.Tensor:
    """Moves the scale and bias after the codes, as PyTorch has them: at 8 bits, as FP32."""
    if kind == "FP16":
        return rows.clone().view(torch.float16)
    scaling = rows[:, :4].contiguous()
    if kind == "INT8":
        scaling = scaling.view(torch.float16).float().view(torch.uint8)
    return torch.cat([rows[:, 4:], scaling], 1)


def pytorch(task: Inference, tables: Tensors, remaps: Tensors | None) -> Ways:
    """Spares PyTorch some work: ids come already split by table, and outputs are not joined."""
    kind = task.table_type
    weights = [pytorch_table(kind, rows) for rows in tables]
    name = {"INT8": "byte", "INT4": "4bit", "INT2": "2bit"}.get(kind)
    operator = name and getattr(torch.ops.quantized, f"embedding_bag_{name}_rowwise_offsets")

    def look_up(index: int, part: Batch) -> torch.Tensor:
        arguments = (weights[index], part.ids, part.offsets)
        if not operator:
            return functional.embedding_bag(
                part.ids, weights[index], part.offsets, mode="sum", include_last_offset=True
            )
        remap = None if remaps is None else remaps[index]
        output: torch.Tensor = operator(*arguments, False, 0, remap is not None, None, remap, True)
        return output

    def prepare(batch: Batch) -> Prepared:
        parts = batch.split(task.shape.batch_size)
        return lambda: [look_up(index, part) for index, part in enumerate(parts)]

    return {"eager": prepare}
