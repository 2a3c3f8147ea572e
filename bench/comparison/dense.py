"""Sets the dense module of tote.compat beside FBGEMM's, for a forward and a backward pass."""

import importlib
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from comparison.batches import Batch, Batches
from comparison.method import PEER, Benchmark, Call, Config
from comparison.tasks import DenseGradient
from comparison.values import fill, require_close

_ID_TYPES = {"int64 ids": torch.int64, "int32 ids": torch.int32}
_LIBRARIES = {
    "compat": "tote.compat.dense",
    PEER: "fbgemm_gpu.split_table_batched_embeddings_ops_training",
}


class DenseBenchmark(Benchmark):
    settings = tuple(_ID_TYPES)

    def __init__(self, task: DenseGradient, config: Config, cleanup: ExitStack) -> None:
        cleanup.enter_context(torch.enable_grad())
        warnings.filterwarnings("ignore", ".*an autograd kernel was not registered")
        specs = [(table.rows, table.width) for table in task.shape.tables]
        self._batches, self.modules = Batches(task.shape, config.seed), {}
        for side, name in _LIBRARIES.items():
            kind = importlib.import_module(name).DenseTableBatchedEmbeddingBagsCodegen
            self.modules[side] = kind(specs, use_cpu=True)
            fill([self.modules[side].weights.detach()], config.seed, 0.1)
        self._gradient = torch.empty(task.shape.batch_size, sum(width for _, width in specs))
        fill([self._gradient], config.seed, 1)

    def _step(self, side: str, batch: Batch) -> Tensor:
        """Drops the gradient first, as zero_grad() does."""
        module = self.modules[side]
        module.weights.grad = None
        output = module(batch.ids, batch.offsets)
        output.backward(self._gradient)
        return output

    def draw(self, setting: str) -> Callable[[str], Call]:
        batch = self._batches.draw()
        return lambda side: partial(self._step, side, batch.to(_ID_TYPES[setting]))

    def check(self) -> str:
        for setting in self.settings:
            ready = self.draw(setting)
            outputs: list[Any] = [ready(side)() for side in self.modules]
            gradients = [module.weights.grad for module in self.modules.values()]
            for what, (ours, theirs) in ("output", outputs), ("gradient", gradients):
                allowed = 1e-5 * theirs.abs().max()
                require_close(f"with {setting}, the {what}", ours, theirs, allowed)
        return "outputs and gradients"
