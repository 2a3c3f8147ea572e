"""Sets Tote beside a peer for a training task, and checks that they agree."""

import functools
import itertools
from collections.abc import Callable
from contextlib import ExitStack

import torch

from comparison.agreement import require_close
from comparison.batches import ID_TYPES, Batch, Batches, Prepared
from comparison.limits import loops
from comparison.method import PEER, Benchmark, Call, Config, Json, Tuning
from comparison.tasks import Training
from comparison.training.fbgemm_side import FbgemmSide
from comparison.training.modules import LAYERS
from comparison.training.pytorch_side import PytorchSide
from comparison.training.side import WEIGHT_RANGE, Peer, Side, Tote
from comparison.training.tote_side import ToteSide
from comparison.values import fill

_SAMPLED_ROWS = 1024


class TrainingBenchmark(Benchmark):
    settings = tuple(ID_TYPES)

    def __init__(self, task: Training, config: Config, cleanup: ExitStack) -> None:
        threads, seed = config.threads, config.seed
        self._task, self._threads, self._seed = task, threads, seed
        self._layers: dict[str, Tote] = {}
        for name in config.layers:
            layer = ToteSide(task, threads, cleanup) if name == "c" else LAYERS[name](task)
            fill(layer.tables, seed, WEIGHT_RANGE)
            for state in itertools.chain(*layer.states):  # Touch its pages now, as the peers do.
                state.zero_()
            self._layers[name] = layer
        self.peer: Peer = FbgemmSide(task) if config.peer == "fbgemm" else PytorchSide(task)
        fill(self.peer.tables, seed, WEIGHT_RANGE)
        self.sides: dict[str, Side] = {**self._layers, PEER: self.peer}

        self._precision = torch.finfo(self.peer.tables[0].dtype).eps
        self._batches = Batches(task.shape, seed)
        self._random = torch.Generator().manual_seed(seed)
        # One sign for each column keeps sums from cancelling. Near zero, an Adagrad or Adam update
        # turns on the order of summation, and the sides could not be compared.
        self._signs = torch.randint(2, task.output_shape[1:], generator=self._random) * 2.0 - 1
        self._gradient = self._draw_gradient() if task.step else None
        self.limit_choices = loops.STEP if task.step else loops.GATHER

    def _draw_gradient(self) -> torch.Tensor:
        sizes = torch.empty(self._task.output_shape)
        fill([sizes], self._seed, 0.45, int(torch.randint(2**31, (), generator=self._random)))
        return sizes.add_(0.55).mul_(self._signs)

    def _check_outputs(self, batch: Batch, setting: str) -> None:
        def output(side: Side) -> torch.Tensor:
            parts = side.prepare(batch.to(ID_TYPES[setting]), None)()
            return parts[0] if len(parts) == 1 else torch.cat(list(parts), self._task.table_axis)

        theirs = output(self.peer)
        # PyTorch rounds the output of a 16-bit table to 16 bits.
        allowed = max(1e-5, self._precision) * theirs.abs().max()
        for name, layer in self._layers.items():
            require_close(f"{name}: with {setting}, the output", output(layer), theirs, allowed)

    def _sample_rows(self, batch: Batch) -> list[torch.Tensor]:
        """Picks rows of each table that the batch names, and others that must not change."""
        parts = batch.split(self._task.shape.batch_size)
        samples = []
        for table, part, margin in zip(
            self.peer.tables, parts, self.peer.misplaced_rows, strict=True
        ):
            named = part.ids[:: max(1, len(part.ids) // _SAMPLED_ROWS)]
            others = torch.randint(len(table), (_SAMPLED_ROWS // 4,), generator=self._random)
            rows = torch.cat([named, others])
            samples.append(rows[(rows >= margin) & (rows < len(table) - margin)])
        return samples

    def _check_updates(self, batch: Batch, setting: str) -> None:
        samples, gradient = self._sample_rows(batch), self._draw_gradient()

        def read(side: Side) -> torch.Tensor:
            pairs = zip(side.tables, samples, strict=True)
            return torch.cat([table[rows].flatten() for table, rows in pairs]).float()

        def update(side: Side) -> torch.Tensor:
            before = read(side)
            side.prepare(batch.to(ID_TYPES[setting]), gradient)()
            return read(side) - before

        theirs = update(self.peer)
        allowed = 1e-3 * theirs.abs() + 2 * self._precision * (read(self.peer).abs() + theirs.abs())
        for name, layer in self._layers.items():
            require_close(f"{name}: with {setting}, the update", update(layer), theirs, allowed)

    def check(self) -> str:
        batch = self._batches.draw()
        for setting in self.settings:
            self._check_outputs(batch, setting)
        if not self._task.step:
            return "outputs"
        weighted_mean = self._task.pooling == "mean" and self._task.shape.weighted
        if weighted_mean and isinstance(self.peer, FbgemmSide):
            return "outputs (its gradient of a weighted mean leaves out the division)"
        # The same rows get a second gradient, so that the optimizer's state counts too.
        for setting in self.settings:
            self._check_updates(batch, setting)
        if any(self.peer.misplaced_rows):
            return "outputs, and updates away from the rows that it mixes up beyond 4 GiB"
        return "outputs and updates"

    def draw(self, setting: str) -> Callable[[str], Prepared]:
        batch = self._batches.draw()
        return lambda side: self.sides[side].prepare(batch.to(ID_TYPES[setting]), self._gradient)

    @functools.cached_property
    def _bare(self) -> loops.Tables:
        tote, output = next(iter(self._layers.values())), torch.zeros(self._task.output_shape)
        arrays = [[table, *own] for table, own in zip(tote.tables, tote.states, strict=True)]
        if self._task.pooling == "none":
            return loops.Tables(arrays, [output] * len(arrays), pooled=False)
        return loops.Tables(arrays, output.split([table.shape[1] for table in tote.tables], 1))

    def limit(self, setting: str, tuning: Tuning) -> Call:
        batch = self._batches.draw().to(ID_TYPES[setting])
        parts = [self._bare.gather(batch)]
        if self._gradient is not None:
            parts += [loops.move([self._gradient]), self._bare.update(batch)]
        return loops.in_sequence(tuning, self._threads, *parts)

    def details(self, layer: str) -> Json:
        tote, lookups = self._layers[layer], self._task.shape.lookups
        if self._gradient is None or not isinstance(tote, ToteSide):
            return {"lookups": lookups}
        return {"lookups": lookups, "scratch_bytes": tote.scratch_bytes()}
