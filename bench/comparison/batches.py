"""Draws seeded batches of ids."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from comparison.shapes import Shape

ZIPF_EXPONENT = 1.15
ID_TYPES = {"int64 ids": torch.int64, "int32 ids": torch.int32}


# A prepared call runs on its batch, and returns the output whole or in a part for each table.
Prepared = Callable[[], Sequence[torch.Tensor]]


@dataclass(frozen=True)
class Batch:
    ids: torch.Tensor
    offsets: torch.Tensor
    weights: torch.Tensor | None

    def to(self, id_type: torch.dtype) -> "Batch":
        """Returns a copy, so that neither side finds its input warmed by the other."""
        weights = None if self.weights is None else self.weights.clone()
        return Batch(self.ids.to(id_type, copy=True), self.offsets.to(id_type, copy=True), weights)

    def split(self, batch_size: int) -> list["Batch"]:
        """Returns one batch for each table."""
        offsets = self.offsets.unfold(0, batch_size + 1, batch_size)
        offsets = offsets - offsets[:, :1]
        counts = offsets[:, -1].tolist()
        weights = [None] * len(counts) if self.weights is None else self.weights.split(counts)
        return list(map(Batch, self.ids.split(counts), offsets.contiguous(), weights))

    def numbered(self, first_rows: torch.Tensor) -> torch.Tensor:
        """Returns the ids, each with its table's element of `first_rows` added."""
        counts = self.offsets[:: (len(self.offsets) - 1) // len(first_rows)].diff()
        return self.ids + first_rows.repeat_interleave(counts)


@functools.lru_cache(1)
def _zipf_sums(rows: int) -> torch.Tensor:
    return torch.arange(1, rows + 1, dtype=torch.float64).pow_(-ZIPF_EXPONENT).cumsum(0)


class _Zipf:
    """Draws from a Zipf law over the shuffled rows of one table."""

    def __init__(self, rows: int, random: torch.Generator) -> None:
        self._cumulative = _zipf_sums(rows)
        self._rows = torch.randperm(rows, generator=random, dtype=torch.int32)

    def draw(self, count: int, random: torch.Generator) -> torch.Tensor:
        points = torch.rand(count, dtype=torch.float64, generator=random) * self._cumulative[-1]
        return self._rows[torch.searchsorted(self._cumulative, points)].long()


class Batches:
    """Draws an endless, seeded sequence of batches."""

    def __init__(self, shape: Shape, seed: int) -> None:
        self._shape, tables = shape, shape.tables
        self._random = torch.Generator().manual_seed(seed)
        self._laws = [_Zipf(table.rows, self._random) for table in tables if shape.skewed]
        self._alike = len({table.rows for table in tables}) == 1
        self._bag_sizes = torch.tensor([[table.bag_size] for table in tables])

    def _below(self, limit: int, *shape: int) -> torch.Tensor:
        return torch.randint(limit, shape, generator=self._random)

    def _ids(self, counts: Sequence[int]) -> torch.Tensor:
        tables = self._shape.tables
        if self._laws:
            pairs = zip(self._laws, counts, strict=True)
            return torch.cat([law.draw(count, self._random) for law, count in pairs])
        if self._alike:
            return self._below(tables[0].rows, sum(counts))
        return torch.cat(list(map(self._below, (table.rows for table in tables), counts)))

    def draw(self) -> Batch:
        shape = self._shape
        lengths = self._bag_sizes.expand(-1, shape.batch_size)
        if shape.ragged:
            lengths = self._below(2**31, *lengths.shape) % (2 * lengths + 1)
        ids = self._ids(lengths.sum(1).tolist())
        offsets = torch.cat([lengths.new_zeros(1), lengths.flatten()]).cumsum(0)
        weights = torch.rand(len(ids), generator=self._random) + 0.5 if shape.weighted else None
        return Batch(ids, offsets, weights)
