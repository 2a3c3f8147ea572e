"""Runs a training task on Tote through its C API."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch

import c_api
from comparison.batches import Batch, Prepared
from comparison.tasks import Training
from comparison.training.side import EPSILON, LEARNING_RATE


class ToteSide:
    """Owns the tables and the output. They are freed when `cleanup` closes."""

    def __init__(self, task: Training, threads: int, cleanup: ExitStack) -> None:
        self._task = task
        self._element: torch.dtype = getattr(torch, task.table_type)
        element = c_api.TYPES[self._element]
        self._context, self._embedding, self._tables = c_api.create_tables(
            cleanup,
            threads,
            [{"rows": t.rows, "width": t.width, "type": element} for t in task.shape.tables],
            pooling=getattr(c_api.lib, f"TOTE_POOL_{task.pooling.upper()}"),
            optimizer=getattr(c_api.lib, f"TOTE_{task.optimizer.upper()}"),
        )
        infos = [self._describe(index) for index in range(len(task.shape.tables))]
        self.tables = [self._weights(info) for info in infos]
        self.states = [self._states(info) for info in infos]
        self._create_step()
        # The output comes from PyTorch's allocator, as the peers' do.
        self._output = torch.zeros(task.output_shape)

    def _describe(self, table: int) -> Any:
        call = "embedding_describe_table"
        return c_api.describe(call, "table_info", self._embedding, table)

    def _weights(self, info: Any) -> torch.Tensor:
        size = self._element.itemsize
        return c_api.as_tensor(self._tables.weights, self._element).as_strided(
            (info.rows, info.width), (info.row_stride // size, 1), info.weight_offset // size
        )

    def _states(self, info: Any) -> list[torch.Tensor]:
        return [
            c_api.as_tensor(state, torch.float32).as_strided((info.rows, n), (n, 1), offset)
            for state, n, offset in zip(
                self._tables.state, info.state_width, info.state_offset, strict=True
            )
            if n
        ]

    def _create_step(self) -> None:
        self._step = c_api.describe("step_defaults", "step", self._embedding)
        self._step.learning_rate = LEARNING_RATE
        if self._task.optimizer != "sgd":
            self._step.epsilon = EPSILON
        if self._element != torch.float32:
            self._step.rounding = c_api.lib.TOTE_ROUND_STOCHASTIC

    def prepare(self, batch: Batch, gradient: torch.Tensor | None) -> Prepared:
        arrays = {
            name: c_api.array(array) for name, array in vars(batch).items() if array is not None
        }
        target = (self._context, self._embedding, self._tables, c_api.struct("batch", **arrays))
        output = c_api.buffer(self._output)
        view = None if gradient is None else c_api.view(gradient)

        def run(_keep_alive: object = (batch, gradient)) -> Sequence[torch.Tensor]:
            c_api.call("embedding_forward", *target, output)
            if view is not None:
                c_api.call("embedding_backward", *target, view, self._step)
            return [self._output]

        return run

    def scratch_bytes(self) -> int:
        info = c_api.describe("context_describe", "context_info", self._context)
        return int(info.scratch_bytes)
