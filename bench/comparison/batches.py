"""Seeded batches of ids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from comparison.shapes import Shape, Table

ZIPF_EXPONENT = 1.15
ID_TYPES = {"int64 ids": torch.int64, "int32 ids": torch.int32}


# A call that is ready to run on a batch. It gives the output whole, or in a part for each table.
Prepared = Callable[[], Sequence[torch.Tensor]]


@dataclass(frozen=True)
class Batch:
    ids: torch.Tensor
    offsets: torch.Tensor
    weights: torch.Tensor | None

    def to(self, id_type: torch.dtype) -> "Batch":
        """A copy, so that neither side finds its input warmed by the other."""
        weights = None if self.weights is None else self.weights.clone()
        return Batch(self.ids.to(id_type, copy=True), self.offsets.to(id_type, copy=True), weights)

    def split(self, batch_size: int) -> list["Batch"]:
        """One batch for each table."""
        parts = []
        for first in range(0, len(self.offsets) - 1, batch_size):
            offsets = self.offsets[first : first + batch_size + 1]
            span = slice(int(offsets[0]), int(offsets[-1]))
            weights = None if self.weights is None else self.weights[span]
            parts.append(Batch(self.ids[span], offsets - offsets[0], weights))
        return parts


class _Zipf:
    """A Zipf law over the shuffled rows of one table."""

    def __init__(self, rows: int, random: torch.Generator) -> None:
        ranks = torch.arange(1, rows + 1, dtype=torch.float64)
        self._cumulative = ranks.pow_(-ZIPF_EXPONENT).cumsum(0)
        self._rows = torch.randperm(rows, generator=random)

    def draw(self, count: int, random: torch.Generator) -> torch.Tensor:
        points = torch.rand(count, dtype=torch.float64, generator=random) * self._cumulative[-1]
        return self._rows[torch.searchsorted(self._cumulative, points)]


class Batches:
    """An endless, seeded source of batches."""

    def __init__(self, shape: Shape, seed: int) -> None:
        self._shape = shape
        self._random = torch.Generator().manual_seed(seed)
        self._laws = [_Zipf(t.rows, self._random) if shape.skewed else None for t in shape.tables]

    def _below(self, limit: int, count: int) -> torch.Tensor:
        return torch.randint(limit, (count,), generator=self._random)

    def _lengths(self, table: Table) -> torch.Tensor:
        if self._shape.ragged:
            return self._below(2 * table.bag_size + 1, self._shape.batch_size)
        return torch.full((self._shape.batch_size,), table.bag_size)

    def draw(self) -> Batch:
        random, tables = self._random, self._shape.tables
        lengths = [self._lengths(table) for table in tables]
        counts = [int(bags.sum()) for bags in lengths]
        ids = [
            law.draw(count, random) if law else self._below(table.rows, count)
            for table, law, count in zip(tables, self._laws, counts, strict=True)
        ]
        offsets = torch.cat([torch.tensor([0]), *lengths]).cumsum(0)
        weights = torch.rand(sum(counts), generator=random) + 0.5 if self._shape.weighted else None
        return Batch(torch.cat(ids), offsets, weights)
