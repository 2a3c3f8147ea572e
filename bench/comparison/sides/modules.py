"""Runs a lookup through the modules of tote.torch, of tote.compat, or of the FBGEMM wheel."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import tote.torch
from comparison.batches import Batch
from comparison.sides.side import FLOATS, LEARNING_RATE, Setup, Side
from tote.compat import enums, inference, training


class TorchSide(Side):
    """Calls tote.torch. Unless `fused` is false, its backward pass updates the tables."""

    def __init__(self, setup: Setup, fused: bool = True, **table_options: object) -> None:
        super().__init__(setup)
        task = self.task
        kind = {"dtype": FLOATS.get(task.table_type, task.table_type), "remap": task.remap}
        specs: list[dict[str, Any]] = [
            task.sizes(table) | kind | table_options for table in task.shape.tables
        ]
        tables = [tote.torch.Table(**spec, placement=task.placement) for spec in specs]
        options: dict[str, Any] = {"pooling": task.pooling, "device": self.device}
        if fused and not task.serving:
            options |= {"optimizer": task.optimizer, "lr": LEARNING_RATE}
        module = tote.torch.QuantizedTables if task.serving else tote.torch.EmbeddingTables
        self.module: Any = module(tables, **options)
        for index, remap in enumerate(setup.remaps or ()):
            self.module.set_ids(index, (remap >= 0).nonzero().flatten())
        self.call = self.module.forward if task.serving else self.module
        if task.placement == "cached":
            self.call = self._prefetch_and_look_up

    def _prefetch_and_look_up(self, ids: Tensor, offsets: Tensor, weights: Tensor | None) -> Tensor:
        self.module.prefetch(ids, offsets)
        return self.module(ids, offsets, weights)

    def table(self, index: int) -> Tensor:
        rows = self.module.weight(index).detach()
        return rows.view(torch.uint8) if self.task.serving else rows

    def states(self, index: int) -> Sequence[Tensor]:
        return list(self.module.state(index))


class SteppedSide(TorchSide):
    """Trains ordinary parameters with tote.torch.optim. `clips` adds GradScaler and clipping."""

    def __init__(self, setup: Setup, clips: bool = False) -> None:
        super().__init__(setup, fused=False)
        self._optimizer = tote.torch.optim.RowwiseAdagrad(
            self.module.parameters(), LEARNING_RATE, eps=1e-8
        )
        self._scaler = torch.amp.GradScaler("cpu", enabled=clips)
        self._scale = float(self._scaler.scale(torch.ones(())))
        for table in self.module.parameters():
            self._optimizer.state[table]["sum"] = torch.zeros(len(table))

    def states(self, index: int) -> Sequence[Tensor]:
        return [self._optimizer.state[self.module.weight(index)]["sum"][:, None]]

    def backward(self, batch: Batch, gradient: Tensor) -> Callable[[Any], object]:
        scaled = gradient if self._scale == 1 else gradient * self._scale

        def run(output: Tensor) -> None:
            output.backward(scaled)
            if self._scaler.is_enabled():
                self._scaler.unscale_(self._optimizer)
                # No gradient reaches this norm, so the update stays that of the peers.
                torch.nn.utils.clip_grad_norm_(self.module.parameters(), 1e9)
            self._scaler.step(self._optimizer)
            self._scaler.update()
            self._optimizer.zero_grad()

        return run


def _library(compat: bool, serving: bool) -> Sequence[Any]:
    """Returns three of FBGEMM's Python modules, or Tote's stand-ins for them."""
    if compat:
        return inference if serving else training, enums, enums
    # Importing the wheel takes a second, which other peers need not wait.
    stem = "fbgemm_gpu.split_table_batched_embeddings_ops"
    names = f"{stem}_{'inference' if serving else 'training'}", f"{stem}_common"
    return [*map(importlib.import_module, (*names, "fbgemm_gpu.split_embedding_configs"))]


class FbgemmSide(Side):
    """Calls the wheel's modules, or with `compat` Tote's of the same names. Both check ids."""

    def __init__(self, setup: Setup, compat: bool = False) -> None:
        super().__init__(setup)
        task, on_cpu = self.task, self.device.type == "cpu"
        ops, common, configs = _library(compat, task.serving)
        place = "HOST" if on_cpu else task.placement.replace("cached", "managed_caching").upper()
        location, kind = (
            common.EmbeddingLocation[place],
            configs.SparseType[task.table_type.upper()],
        )
        shapes = [(task.sizes(table)["rows"], table.width) for table in task.shape.tables]
        options = {
            "pooling_mode": common.PoolingMode[task.pooling.upper()],
            "bounds_check_mode": common.BoundsCheckMode.WARNING,
            "output_dtype": configs.SparseType.FP32,
            "device": self.device,
        }
        if task.serving:
            self.module = ops.IntNBitTableBatchedEmbeddingBagsCodegen(
                [("", *shape, kind, location) for shape in shapes],
                index_remapping=setup.remaps,
                use_array_for_index_remapping=task.remap != "hash",
                **options,
            )
            self.module.initialize_weights()
            self._tables = [rows for rows, _ in self.module.split_embedding_weights(False)]
        else:
            compute = ops.ComputeDevice[self.device.type.upper()]
            optimizer = task.optimizer if task.optimizer == "adam" else f"exact_{task.optimizer}"
            self.module = ops.SplitTableBatchedEmbeddingBagsCodegen(
                [(*shape, location, compute) for shape in shapes],
                weights_precision=kind,
                optimizer=configs.EmbOptimType[optimizer.upper()],
                learning_rate=LEARNING_RATE,
                stochastic_rounding=on_cpu,  # Tote always does; a GPU's peer is spared it.
                **options,
            )
            self._tables = self.module.split_embedding_weights()
        self.call = self.module.forward if task.serving else self.module

    def write(self, index: int, rows: Tensor) -> None:
        """On a GPU, FBGEMM pads quantized rows to 16 bytes."""
        self.table(index)[:, : rows.shape[1]].copy_(rows)

    def table(self, index: int) -> Tensor:
        if self.task.placement == "cached":
            self.module.flush()
        return self._tables[index]

    def states(self, index: int) -> Sequence[Tensor]:
        states = self.module.split_optimizer_states()
        return list(states[index]) if states else []
