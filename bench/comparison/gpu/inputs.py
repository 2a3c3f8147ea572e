"""Makes the tables, batches and gradients that every side of a lookup case starts from."""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from comparison.batches import Batch
from comparison.gpu.cases import Lookup

# Each optimizer has so many floats of state for a column, and for a row.
_STATE_FLOATS = {"sgd": (0, 0), "rowwise_adagrad": (0, 1), "adam": (2, 0)}
_BITS = {"fp32": 32, "fp16": 16, "int8": 8, "int4": 4}
_CHECKED_IDS = 256


@dataclass
class Inputs:
    case: Lookup
    device: torch.device
    batch_count: int

    def _generator(self, seed: int) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(seed)

    def weights(self, index: int) -> Tensor:
        """Returns a table's first values, as FP32."""
        table = self.case.tables[index]
        values = torch.empty(table.rows, table.width, device=self.device)
        return values.uniform_(-0.1, 0.1, generator=self._generator(index + 1))

    def _ids(self, rows: int, count: int, random: torch.Generator) -> Tensor:
        if not self.case.exponent:
            return torch.randint(rows, (count,), generator=random, device=self.device)
        if math.isinf(self.case.exponent):
            return torch.full((count,), rows // 2, device=self.device)
        ranks = torch.arange(1, rows + 1, dtype=torch.float64, device=self.device)
        sums = ranks.pow_(-self.case.exponent).cumsum(0)
        points = sums.new_empty(count).uniform_(generator=random) * sums[-1]
        shuffled = torch.randperm(rows, generator=random, device=self.device)
        return shuffled[torch.searchsorted(sums, points)]

    @functools.cached_property
    def batches(self) -> list[Batch]:
        """Draws a batch for each call, so that none finds its ids or its rows in a cache."""
        case, random = self.case, self._generator(0)
        sizes = torch.tensor([[table.bag_size] for table in case.tables], device=self.device)
        lengths = sizes.expand(self.batch_count, -1, case.batch_size)
        if case.ragged:
            draws = torch.randint(2**31, lengths.shape, generator=random, device=self.device)
            lengths = draws % (2 * lengths + 1)
        parts = [
            self._ids(table.rows, sum(counts), random).split(counts)
            for table, counts in zip(case.tables, lengths.sum(2).T.tolist(), strict=True)
        ]
        offsets = torch.nn.functional.pad(lengths.flatten(1).cumsum(1), (1, 0))
        batches = []
        for own_parts, own_offsets in zip(zip(*parts, strict=True), offsets, strict=True):
            ids = torch.cat(own_parts)
            factors = torch.empty_like(ids, dtype=torch.float32).uniform_(0.5, 1, generator=random)
            batches.append(Batch(ids, own_offsets.clone(), factors if case.weighted else None))
        return batches

    @functools.cached_property
    def gradient(self) -> Tensor:
        """Draws the gradient of the output. Without pooling, all batches have as many ids."""
        case = self.case
        shape = case.batch_size, sum(table.width for table in case.tables)
        if case.pooling == "none":
            shape = len(self.batches[0].ids), case.tables[0].width
        return torch.empty(shape, device=self.device).uniform_(0.1, 1, generator=self._generator(0))

    @functools.cached_property
    def _first_ids(self) -> list[Tensor]:
        return [part.ids for part in self.batches[0].split(self.case.batch_size)]

    def checked_rows(self, index: int) -> Tensor:
        """Picks some rows of a table that the first batch names."""
        return self._first_ids[index][:_CHECKED_IDS]

    def least_bytes(self, call: str) -> int:
        """Counts the bytes of the batch, the output or its gradient, and each distinct row."""
        if call == "step":
            return self.least_bytes("forward") + self.least_bytes("backward")
        case, batch = self.case, self.batches[0]
        arrays = batch.ids, batch.offsets, batch.weights, self.gradient
        total: int = sum(array.nbytes for array in arrays if array is not None)
        for table, ids in zip(case.tables, self._first_ids, strict=True):
            row = table.width * _BITS[case.precision] // 8 + 4 * case.quantized
            if call == "backward":
                each_column, each_row = _STATE_FLOATS[case.optimizer]
                row = 2 * (row + 4 * (each_column * table.width + each_row))
            total += len(ids.unique()) * row
        return total
