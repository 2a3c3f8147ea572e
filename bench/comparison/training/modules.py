"""Runs a training task on Tote through each of its Python layers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

import tote.torch
from comparison.batches import Batch, Prepared
from comparison.tasks import Training
from comparison.training.fbgemm_side import ModuleSide, create_module
from comparison.training.side import EPSILON, LEARNING_RATE, Tote
from tote.compat import enums, training


def _native(task: Training) -> ModuleSide:
    epsilon: dict[str, Any] = {} if task.optimizer == "sgd" else {"eps": EPSILON}
    module = tote.torch.EmbeddingTables(
        [
            tote.torch.Table(t.rows, t.width, getattr(torch, task.table_type))
            for t in task.shape.tables
        ],
        optimizer=task.optimizer,
        pooling=task.pooling,
        lr=LEARNING_RATE,
        stochastic_rounding=task.table_type != "float32",
        **epsilon,
    )
    indices = range(len(task.shape.tables))
    return ModuleSide(module, [*map(module.weight, indices)], [*map(module.state, indices)])


def _compatible(task: Training) -> ModuleSide:
    module = create_module(task, training, enums, enums)
    tables = module.split_embedding_weights()
    return ModuleSide(module, tables, module.split_optimizer_states() or [[]] * len(tables))


class _Stepped:
    """Trains ordinary parameters with tote.torch.optim. `clips` adds GradScaler and clipping."""

    def __init__(self, task: Training, clips: bool = False) -> None:
        shapes = [tote.torch.Table(t.rows, t.width) for t in task.shape.tables]
        self._module = tote.torch.EmbeddingTables(shapes, pooling=task.pooling)
        self._optimizer = tote.torch.optim.RowwiseAdagrad(
            self._module.parameters(), LEARNING_RATE, eps=EPSILON
        )
        self._scaler = torch.amp.GradScaler("cpu", enabled=clips)
        self._scale = float(self._scaler.scale(torch.ones(())))
        self.tables = [table.detach() for table in self._module.parameters()]
        self.states = [[torch.zeros(len(table), 1)] for table in self.tables]
        for table, (state,) in zip(self._module.parameters(), self.states, strict=True):
            self._optimizer.state[table]["sum"] = state.view(-1)

    def prepare(self, batch: Batch, gradient: torch.Tensor | None) -> Prepared:
        scaled = gradient if gradient is None or self._scale == 1 else gradient * self._scale

        def run() -> Sequence[torch.Tensor]:
            with torch.set_grad_enabled(scaled is not None):
                output = self._module(batch.ids, batch.offsets, batch.weights)
            if scaled is not None:
                output.backward(scaled)
                if self._scaler.is_enabled():
                    self._scaler.unscale_(self._optimizer)
                    # No gradient reaches this norm, so the update stays that of the peers.
                    torch.nn.utils.clip_grad_norm_(self._module.parameters(), 1e9)
                self._scaler.step(self._optimizer)
                self._scaler.update()
                self._optimizer.zero_grad()
            return [output.detach()]

        return run


LAYERS: dict[str, Callable[[Training], Tote]] = {
    "torch": _native,
    "compat": _compatible,
    "optim": _Stepped,
    "clipped": functools.partial(_Stepped, clips=True),
}
