"""Defines a DLRM as facebookresearch/dlrm trains it on Criteo Kaggle, over each side's tables."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import tote.torch
from comparison.shapes import Table
from comparison.values import fill

DENSE_FEATURES, LEARNING_RATE = 13, 0.1
_BOTTOM, _TOP = (512, 256, 64), (512, 256)  # the widths of the hidden layers


def _mlp(*widths: int) -> list[nn.Module]:
    """Returns linear layers with a ReLU after each, and the published initial weights."""
    layers = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [linear := nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        nn.init.normal_(linear.weight, std=(2 / (inputs + outputs)) ** 0.5)
        nn.init.normal_(linear.bias, std=outputs**-0.5)
    return layers


class DenseLayers(nn.Module):  # type: ignore[misc]
    """Has all that follows the lookup: the bottom MLP, the dot interaction and the top MLP."""

    def __init__(self, tables: int, width: int) -> None:
        super().__init__()
        rows, columns = torch.tril_indices(tables + 1, tables + 1, -1)
        self.pairs = rows * (tables + 1) + columns
        self.bottom = nn.Sequential(*_mlp(DENSE_FEATURES, *_BOTTOM, width))
        self.top = nn.Sequential(*_mlp(width + len(self.pairs), *_TOP, 1)[:-1])

    def forward(self, vectors: Tensor, numbers: Tensor, labels: Tensor) -> Tensor:
        """Returns the loss, given each sample's vectors side by side."""
        own = self.bottom(numbers)
        every = torch.cat([own, vectors], 1).view(len(own), -1, own.shape[1])
        dots = (every @ every.mT).flatten(1).index_select(1, self.pairs)
        logits = self.top(torch.cat([own, dots], 1))
        return nn.functional.binary_cross_entropy_with_logits(logits[:, 0], labels)


class Model(nn.Module):  # type: ignore[misc]
    """Has the dense layers alone, on fixed vectors. Each subclass adds one side's tables."""

    optimizer_class: Any = torch.optim.SGD

    def __init__(self, tables: Sequence[Table]) -> None:
        super().__init__()
        self.specs, self.dense = tables, DenseLayers(len(tables), tables[0].width)

    def local_tables(self) -> Mapping[int, Tensor]:
        """Returns the weights of the tables that this rank holds, by their positions."""
        return {}

    def reset(self, seed: int) -> None:
        torch.manual_seed(seed)
        self.dense.load_state_dict(DenseLayers(len(self.specs), self.specs[0].width).state_dict())
        for index, weight in self.local_tables().items():
            fill([weight.detach()], seed, 0.1, index)

    def distribute(self) -> tuple[nn.Module, torch.optim.Optimizer]:
        """Returns the module that a training loop calls, and its optimizer."""
        optimizer = self.optimizer_class(self.parameters(), LEARNING_RATE)
        if dist.get_world_size() == 1:
            return self, optimizer
        # reset() gives all ranks the same weights, and a broadcast would copy the whole table.
        wrapper = DistributedDataParallel(self, init_sync=False, gradient_as_bucket_view=True)
        return wrapper, optimizer

    def prepare(self, ids: Tensor) -> Any:
        """Turns ids, as [sample][table], into the input of look_up(). This is not timed."""
        shape = len(ids), sum(table.width for table in self.specs)
        return torch.empty(shape).uniform_(-0.1, 0.1).requires_grad_()

    def look_up(self, prepared: Any) -> Tensor:
        return prepared

    def forward(self, prepared: Any, numbers: Tensor, labels: Tensor) -> Tensor:
        return self.dense(self.look_up(prepared), numbers, labels)


class PytorchModel(Model):
    """Joins all tables into one nn.Embedding, which is faster than a module for each."""

    def __init__(self, tables: Sequence[Table]) -> None:
        super().__init__(tables)
        self.rows = [table.rows for table in tables]
        weight = torch.zeros(sum(self.rows), tables[0].width)
        self.table = nn.Embedding.from_pretrained(weight, freeze=False, sparse=True)
        self.first_rows = torch.tensor([0, *itertools.accumulate(self.rows[:-1])])

    def local_tables(self) -> Mapping[int, Tensor]:
        return dict(enumerate(self.table.weight.detach().split(self.rows)))

    def prepare(self, ids: Tensor) -> Tensor:
        return (ids + self.first_rows).contiguous()

    def look_up(self, prepared: Tensor) -> Tensor:
        return self.table(prepared).flatten(1)


class ToteModel(Model):
    """Has fused tables in one process. DDP needs them to be ordinary parameters."""

    def __init__(self, tables: Sequence[Table]) -> None:
        super().__init__(tables)
        options: dict[str, Any] = {"optimizer": "sgd", "lr": LEARNING_RATE}
        if dist.get_world_size() > 1:
            options, self.optimizer_class = {}, tote.torch.optim.SGD
        specs = [tote.torch.Table(table.rows, table.width) for table in tables]
        self.tables = tote.torch.EmbeddingTables(specs, **options)

    def local_tables(self) -> Mapping[int, Tensor]:
        return {index: self.tables.weight(index) for index in range(len(self.specs))}

    def prepare(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        return ids.T.flatten().clone(), torch.arange(ids.numel() + 1)

    def look_up(self, prepared: tuple[Tensor, Tensor]) -> Tensor:
        return self.tables(*prepared)
