"""Runs a training task on the fbgemm-gpu-cpu wheel, through its training module."""

import importlib.metadata
from collections.abc import Sequence
from typing import Any

import torch

from comparison.batches import Batch, Prepared
from comparison.tasks import Training
from comparison.training.side import EPSILON, LEARNING_RATE

_OPTIMIZERS = {
    "sgd": "EXACT_SGD",
    "adagrad": "EXACT_ADAGRAD",
    "rowwise_adagrad": "EXACT_ROWWISE_ADAGRAD",
    "adam": "ADAM",
}


def create_module(task: Training, training: Any, common: Any, configs: Any) -> Any:
    """Builds the module from these three of FBGEMM's Python modules, or from Tote's stand-ins."""
    place = (common.EmbeddingLocation.HOST, training.ComputeDevice.CPU)
    return training.SplitTableBatchedEmbeddingBagsCodegen(
        [(table.rows, table.width, *place) for table in task.shape.tables],
        weights_precision=configs.SparseType.from_dtype(getattr(torch, task.table_type)),
        optimizer=configs.EmbOptimType[_OPTIMIZERS[task.optimizer]],
        pooling_mode=common.PoolingMode[task.pooling.upper()],
        bounds_check_mode=common.BoundsCheckMode.WARNING,
        stochastic_rounding=True,
        learning_rate=LEARNING_RATE,
        eps=EPSILON,
        device=torch.device("cpu"),
    )


def _misplaced_rows(task: Training, table: torch.Tensor) -> int:
    """1.8's row-wise Adagrad gives the update of a row beyond 4 GiB to the row 4 GiB before it."""
    old = importlib.metadata.version("fbgemm-gpu-cpu").startswith("1.8.")
    beyond = len(table) - 2**32 // (table.shape[1] * table.element_size())
    return max(0, beyond) if old and task.optimizer == "rowwise_adagrad" else 0


class ModuleSide:
    """Wraps a module whose backward pass updates its tables."""

    def __init__(
        self, module: Any, tables: list[torch.Tensor], states: Sequence[Sequence[torch.Tensor]] = ()
    ) -> None:
        self._module, self.tables, self.states = module, tables, states

    def prepare(self, batch: Batch, gradient: torch.Tensor | None) -> Prepared:
        def run() -> Sequence[torch.Tensor]:
            with torch.set_grad_enabled(gradient is not None):
                output = self._module(batch.ids, batch.offsets, batch.weights)
            if gradient is not None:
                output.backward(gradient)
            return [output.detach()]

        return run


class FbgemmSide(ModuleSide):
    def __init__(self, task: Training) -> None:
        # The wheel has no types, and importing it takes a second that other peers need not wait.
        stem = "fbgemm_gpu.split_table_batched_embeddings_ops"
        names = f"{stem}_training", f"{stem}_common", "fbgemm_gpu.split_embedding_configs"
        module = create_module(task, *map(importlib.import_module, names))
        super().__init__(module, module.split_embedding_weights())
        self.misplaced_rows = [_misplaced_rows(task, table) for table in self.tables]
