"""Tote, through its C API."""

from collections.abc import Sequence
from contextlib import ExitStack

import torch

from comparison.batches import Batch, Prepared
from comparison.library import Library
from comparison.training.side import EPSILON, LEARNING_RATE, WEIGHT_RANGE
from comparison.training.task import Task


class ToteSide:
    """Everything it allocates is freed when `cleanup` closes."""

    def __init__(self, task: Task, library: Library, seed: int, cleanup: ExitStack) -> None:
        self._task, self._library = task, library
        self._element: torch.dtype = getattr(torch, task.table_type)
        element = library.type_of(self._element)
        self._context, self._embedding, self._tables = library.create_tables(
            cleanup,
            [{"rows": t.rows, "width": t.width, "type": element} for t in task.shape.tables],
            pooling=getattr(library.lib, f"TOTE_POOL_{task.pooling.upper()}"),
            optimizer=getattr(library.lib, f"TOTE_{task.optimizer.upper()}"),
        )
        self._fill_tables(seed)
        self.tables = [self._table(index) for index in range(len(task.shape.tables))]
        self._create_step()

        # From PyTorch's allocator, as the peers' outputs are.
        self._output = torch.zeros(task.output_shape)

    def _fill_tables(self, seed: int) -> None:
        library = self._library
        target = (self._context, self._embedding, self._tables)
        all_tables = -1
        library.call("tables_randomize", *target, all_tables, seed, -WEIGHT_RANGE, WEIGHT_RANGE)
        for state in self._tables.state:
            if state.count:  # Touch its pages now, as the peers do when they zero theirs.
                library.tensor(state, torch.float32).zero_()

    def _table(self, index: int) -> torch.Tensor:
        library, element = self._library, self._element
        info = library.describe("embedding_describe_table", "table_info", self._embedding, index)
        return library.tensor(self._tables.weights, element).as_strided(
            (info.rows, info.width),
            (info.row_stride // element.itemsize, 1),
            info.weight_offset // element.itemsize,
        )

    def _create_step(self) -> None:
        self._step = self._library.describe("step_defaults", "step", self._embedding)
        self._step.learning_rate = LEARNING_RATE
        if self._task.optimizer != "sgd":
            self._step.epsilon = EPSILON
        if self._element != torch.float32:
            self._step.rounding = self._library.lib.TOTE_ROUND_STOCHASTIC

    def prepare(self, batch: Batch, gradient: torch.Tensor | None) -> Prepared:
        library = self._library
        arrays = {
            name: library.array(array) for name, array in vars(batch).items() if array is not None
        }
        target = (self._context, self._embedding, self._tables, library.struct("batch", **arrays))
        output = library.ffi.new("tote_buffer *", library.array(self._output))
        view = None if gradient is None else library.ffi.new("tote_view *", library.array(gradient))

        def run(_keep_alive: object = (batch, gradient)) -> Sequence[torch.Tensor]:
            library.call("embedding_forward", *target, output)
            if view is not None:
                library.call("embedding_backward", *target, view, self._step)
            return [self._output]

        return run

    def scratch_bytes(self) -> int:
        info = self._library.describe("context_describe", "context_info", self._context)
        return int(info.scratch_bytes)
