"""Trains each side's DLRM as one rank of a job, in a server process of dlrm.py."""

import functools
import gc
import pkgutil
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from comparison.dlrm_models import Model
from comparison.method import LIMIT, time_calls
from comparison.shapes import Table
from comparison.tasks import Dlrm

# TorchRec takes seconds to import, so a model's module is loaded only when it is needed.
_MODELS = {
    "torch": "dlrm_models:ToteModel",
    "compat": "dlrm_torchrec:TorchrecModel",
    "fbgemm": "dlrm_torchrec:TorchrecModel",
    "pytorch": "dlrm_models:PytorchModel",
    LIMIT: "dlrm_models:Model",
}
_LIBRARIES = {"compat": "tote", "fbgemm": "cpu"}  # the builds of fbgemm_gpu that sides must get


class Samples(NamedTuple):
    """Holds the samples of some steps. Each tensor has a row for each sample."""

    ids: Tensor  # one for each table
    numbers: Tensor
    labels: Tensor


class _Trainer:
    """Holds one side's model, and takes steps on this rank's share of each batch."""

    batch_size: int

    def __init__(self, side: str, tables: Sequence[Table]) -> None:
        self.model: Model = pkgutil.resolve_name(f"comparison.{_MODELS[side]}")(tables)
        if side in _LIBRARIES and sys.modules["fbgemm_gpu"].__variant__ != _LIBRARIES[side]:
            sys.exit(f"compare: the side {side} has the wrong build of fbgemm_gpu")
        self._module, self._optimizer = self.model.distribute()
        gc.freeze()

    def batches(self, samples: Samples) -> list[tuple[Any, Tensor, Tensor]]:
        """Returns the model's inputs for each step."""
        ranks, rank = dist.get_world_size(), dist.get_rank()
        shares = (each.split(self.batch_size // ranks)[rank::ranks] for each in samples)
        return [(self.model.prepare(ids), x, y) for ids, x, y in zip(*shares, strict=True)]

    def step(self, inputs: Sequence[Any]) -> Tensor:
        self._optimizer.zero_grad()
        loss = self._module(*inputs)
        loss.backward()
        self._optimizer.step()
        return loss.detach()

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def vectors(self, samples: Samples) -> Tensor:
        return torch.cat([self.model.look_up(ids) for ids, _, _ in self.batches(samples)])


_trainer = functools.cache(_Trainer)  # Rows that differ only in their batch size share a model.
_trainers: dict[str, _Trainer] = {}  # those of the latest row, by side


def reset(side: str, task: Dlrm, seed: int) -> None:
    """Readies a side for a row, with the same weights as every other side."""
    trainer = _trainers[side] = _trainer(side, task.shape.tables)
    trainer.batch_size = task.shape.batch_size
    trainer.model.reset(seed)


def train(side: str, samples: Samples) -> tuple[Tensor, Tensor]:
    """Returns the loss of each step, and how the steps have changed the samples' vectors."""
    trainer = _trainers[side]
    before = trainer.vectors(samples)
    losses = [
        trainer.step(inputs) for inputs in trainer.batches(samples) + trainer.batches(samples)
    ]
    return torch.stack(losses), trainer.vectors(samples) - before


def time_steps(side: str, samples: Samples) -> float:
    """Returns the milliseconds that training on the samples takes."""
    trainer = _trainers[side]
    steps = [functools.partial(trainer.step, inputs) for inputs in trainer.batches(samples)]
    dist.barrier()
    return sum(time_calls(steps))
