"""Gives every side of a lookup case the same tables, batches and gradient."""

import functools
from contextlib import ExitStack
from dataclasses import replace

import torch
from torch import Tensor

from comparison.batches import Batches
from comparison.gpu.cases import LookupCase
from comparison.method import Call
from comparison.sides import SIDES
from comparison.sides.c_side import CSide
from comparison.sides.pytorch_side import PytorchSide
from comparison.sides.side import Setup

# Each optimizer has so many floats of state for a column, and for a row.
_STATE_FLOATS = {"sgd": (0, 0), "rowwise_adagrad": (0, 1), "adam": (2, 0)}
_BITS = {"fp32": 32, "fp16": 16, "int8": 8, "int4": 4}
_CHECKED_IDS = 256


class Lookups:
    """Draws a batch for each call, so that none finds its ids or its rows in a cache."""

    def __init__(self, case: LookupCase, device: torch.device, samples: int) -> None:
        self._task, self._device = case.task, device
        self.warmups = 20 if case.task.placement == "cached" else 2
        self.tolerance = 1e-2 if case.task.table_type == "fp16" else 1e-3
        source = Batches(case.task.shape, 0, device)
        self._batches = [source.draw() for _ in range(self.warmups + samples)]
        self._first_ids = [part.ids for part in self._batches[0].split(case.task.shape.batch_size)]
        self._gradient = self._uniform(case.task.output_shape, 0.1, 1, seed=0)

    def _uniform(self, shape: tuple[int, int], low: float, high: float, seed: int) -> Tensor:
        random = torch.Generator(self._device).manual_seed(seed)
        return torch.empty(shape, device=self._device).uniform_(low, high, generator=random)

    def _rows(self, index: int) -> Tensor:
        """Returns a table's first values: as FP32, or when serving as Tote quantizes those."""
        task, table = self._task, self._task.shape.tables[index]
        values = self._uniform((table.rows, table.width), -0.1, 0.1, index + 1)
        if not task.serving:
            return values
        with ExitStack() as cleanup:
            alone = replace(task, shape=replace(task.shape, tables=[table]))
            encoder = CSide(Setup(alone, cleanup, device=self._device))
            encoder.write(0, values)
            return encoder.read(0, torch.arange(table.rows, device=self._device))

    def unsupported_by(self, side: str) -> str | None:
        return self._task.unsupported_by(side, on_cpu=False)

    def open(self, name: str, cleanup: ExitStack) -> list[Tensor]:
        """Makes a side, runs the first batch, and returns the values that all must agree on."""
        make = functools.partial(PytorchSide, stacked=True) if name == "pytorch" else SIDES[name]
        self._side = side = make(Setup(self._task, cleanup, device=self._device))
        cleanup.callback(delattr, self, "_side")
        # FBGEMM's quantized kernels are made for 32-bit ids.
        self._id_type = torch.int32 if name == "fbgemm" and self._task.serving else torch.int64
        for index in range(len(self._first_ids)):
            side.write(index, self._rows(index))
        # There is only one lookup before the update, since FBGEMM's Adam counts each as a step.
        batch = self._batches[0].to(self._id_type)
        torch.set_grad_enabled(self._task.step)
        result = side.forward(batch)()
        output = side.joined(result).detach().to(torch.float32, copy=True)
        if not self._task.step:
            return [output]
        side.backward(batch, self._gradient)(result)
        return [output, *(side.read(t, x[:_CHECKED_IDS]) for t, x in enumerate(self._first_ids))]

    def prepare(self, call: str, number: int) -> Call:
        """Does all that is not timed, and returns the open side's call on this batch."""
        batch, side = self._batches[number].to(self._id_type), self._side
        if call != "backward":
            return side.prepare(batch, self._gradient if call == "step" else None)
        torch.set_grad_enabled(True)
        return functools.partial(side.backward(batch, self._gradient), side.forward(batch)())

    def least_bytes(self, call: str) -> int:
        """Counts the bytes of the batch, the output or its gradient, and each distinct row."""
        if call == "step":
            return self.least_bytes("forward") + self.least_bytes("backward")
        task, arrays = self._task, (*vars(self._batches[0]).values(), self._gradient)
        total: int = sum(array.nbytes for array in arrays if array is not None)
        for table, ids in zip(task.shape.tables, self._first_ids, strict=True):
            row = table.width * _BITS[task.table_type] // 8 + 4 * task.serving
            if call == "backward":
                each_column, each_row = _STATE_FLOATS[task.optimizer]
                row = 2 * (row + 4 * (each_column * table.width + each_row))
            total += len(ids.unique()) * row
        return total
