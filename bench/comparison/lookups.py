"""Sets Tote beside a peer for a lookup or a training step, and checks that they agree."""

import copy
import functools
import importlib.metadata
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

import c_api
from comparison.batches import Batch, Batches
from comparison.limits import loops
from comparison.method import PEER, Benchmark, Call, Config, Json, Tuning
from comparison.sides import SIDES
from comparison.sides.c_side import CSide
from comparison.sides.side import Setup, Side
from comparison.tasks import Lookup
from comparison.values import fill, require_close

_ID_TYPES = {"int64 ids": torch.int64, "int32 ids": torch.int32}
_SAMPLED_ROWS = 1024


class LookupBenchmark(Benchmark):
    def __init__(self, task: Lookup, config: Config, cleanup: ExitStack) -> None:
        cleanup.enter_context(torch.no_grad())  # It undoes what the sides' calls set.
        self._task, self._config = task, config
        self._batches = Batches(task.shape, config.seed)
        self._random = torch.Generator().manual_seed(config.seed)
        pruned = task.remap != "none"
        self._remaps = [self._prune(table.rows) for table in task.shape.tables] if pruned else None
        setup = Setup(task, cleanup, config.threads, remaps=self._remaps)
        # The first side's tables are those of the limit. When serving, all others copy its bytes.
        layers = dict.fromkeys(["c"] * task.serving + [*config.layers])
        self.sides = {name: SIDES[name](setup) for name in layers}
        self._first, peer = self.sides[next(iter(layers))], SIDES[config.peer](setup)
        self.sides[PEER] = peer
        self._fill()

        self._ways: dict[str, tuple[torch.dtype, Side]] = {
            ids + form: (id_type, side)
            for form, side in self._forms(peer).items()
            for ids, id_type in _ID_TYPES.items()
            if id_type == torch.int32 or task.remap != "hash"  # FBGEMM's hash needs int32.
        }
        self.settings = list(self._ways)
        self.limit_choices = loops.STEP if task.step else loops.GATHER
        # One sign for each column keeps sums from cancelling. Near zero, an Adagrad or Adam update
        # turns on the order of summation, and the sides could not be compared.
        self._signs = torch.randint(2, task.output_shape[1:], generator=self._random) * 2.0 - 1
        self._gradient = self._draw_gradient() if task.step else None

    def _prune(self, ids: int) -> Tensor:
        """Keeps a random half of the ids, and returns the row of each id, or -1."""
        kept = torch.randperm(ids, generator=self._random)[: ids // 2].sort().values
        return torch.full((ids,), -1).scatter_(0, kept, torch.arange(len(kept))).int()

    def _fill(self) -> None:
        for side in self.sides.values() if not self._task.serving else ():
            fill(side.tables, self._config.seed, 0.1)
            for index in range(len(side.tables)) if side is not self.sides[PEER] else ():
                for state in side.states(index):  # Touch its pages now, as the peers do.
                    state.zero_()
        for index, rows in enumerate(self._first.tables if self._task.serving else ()):
            values = torch.empty(len(rows), self._task.shape.tables[index].width)
            fill([values], self._config.seed, 1, index)
            for side in self.sides.values():
                side.write(index, values if side is self._first else rows)

    def _forms(self, peer: Any) -> dict[str, Side]:
        """Returns the forms in which a peer is worth calling, by the end of the setting's name."""
        if not self._task.serving or self._config.peer != "fbgemm":
            return {"": peer}
        scripted = copy.copy(peer)
        with warnings.catch_warnings():  # It is deprecated, but servers use it to avoid Python.
            warnings.simplefilter("ignore")
            scripted.module = torch.jit.script(peer.module)
        scripted.call = scripted.module.forward
        return {", eager": peer, ", TorchScript": scripted}

    def _draw_gradient(self) -> Tensor:
        sizes, variant = torch.empty(self._task.output_shape), self._below(2**31, 1).item()
        fill([sizes], self._config.seed, 0.45, variant)
        return sizes.add_(0.55).mul_(self._signs)

    def _below(self, limit: int, count: int) -> Tensor:
        return torch.randint(limit, (count,), generator=self._random)

    def _prepare(self, setting: str, batch: Batch, gradient: Tensor | None, side: str) -> Call:
        id_type, peer = self._ways[setting]
        return (peer if side == PEER else self.sides[side]).prepare(batch.to(id_type), gradient)

    def draw(self, setting: str) -> Callable[[str], Call]:
        return functools.partial(self._prepare, setting, self._batches.draw(), self._gradient)

    def _check_outputs(self, batch: Batch, setting: str) -> None:
        theirs = self.sides[PEER].joined(self._prepare(setting, batch, None, PEER)())
        # PyTorch rounds the output of a 16-bit table to 16 bits.
        allowed = max(1e-5, torch.finfo(theirs.dtype).eps) * theirs.abs().max()
        for name in self._config.layers:
            ours = self._prepare(setting, batch, None, name)()
            require_close(f"{name}: with {setting}, the output", ours, theirs, allowed)

    def _misplaced_rows(self, table: Tensor) -> int:
        """1.8's row-wise Adagrad gives the update of a row beyond 4 GiB to the row 4 GiB before."""
        old = importlib.metadata.version("fbgemm-gpu-cpu").startswith("1.8.")
        wrong = old and (self._config.peer, self._task.optimizer) == ("fbgemm", "rowwise_adagrad")
        return max(0, len(table) - 2**32 // int(table[0].nbytes)) if wrong else 0

    def _check_updates(self, batch: Batch, setting: str) -> None:
        """Compares rows of each table that the batch names, and others that must not change."""
        tables, samples, gradient = self.sides[PEER].tables, [], self._draw_gradient()
        for table, part in zip(tables, batch.split(self._task.shape.batch_size), strict=True):
            named = part.ids[:: max(1, len(part.ids) // _SAMPLED_ROWS)]
            rows = torch.cat([named, self._below(len(table), _SAMPLED_ROWS // 4)])
            margin = self._misplaced_rows(table)
            samples.append(rows[(rows >= margin) & (rows < len(table) - margin)])

        def read(side: str) -> Tensor:
            return torch.cat(
                [self.sides[side].read(*each).flatten() for each in enumerate(samples)]
            )

        def update(side: str) -> Tensor:
            before = read(side)
            self._prepare(setting, batch, gradient, side)()
            return read(side) - before

        theirs, precision = update(PEER), torch.finfo(tables[0].dtype).eps
        allowed = 1e-3 * theirs.abs() + 2 * precision * (read(PEER).abs() + theirs.abs())
        for name in self._config.layers:
            require_close(f"{name}: with {setting}, the update", update(name), theirs, allowed)

    def check(self) -> str:
        task, batch = self._task, self._batches.draw()
        for setting in self.settings:
            self._check_outputs(batch, setting)
        if not task.step:
            return "outputs"
        if task.pooling == "mean" and task.shape.weighted and self._config.peer == "fbgemm":
            return "outputs (its gradient of a weighted mean leaves out the division)"
        if task.table_type == "fp16" and self._config.peer == "pytorch":
            return "outputs (it rounds to FP16 after each lookup's gradient)"
        # The same rows get a second gradient, so that the optimizer's state counts too.
        for setting in self.settings:
            self._check_updates(batch, setting)
        if any(map(self._misplaced_rows, self.sides[PEER].tables)):
            return "outputs, and updates away from the rows that it mixes up beyond 4 GiB"
        return "outputs and updates"

    @functools.cached_property
    def _bare(self) -> loops.Tables:
        task, tote, output = self._task, self._first, torch.zeros(self._task.output_shape)
        arrays = [[table, *tote.states(index)] for index, table in enumerate(tote.tables)]
        if task.pooling == "none":
            return loops.Tables(arrays, [output] * len(arrays), pooled=False)
        return loops.Tables(arrays, output.split([table.width for table in task.shape.tables], 1))

    def limit(self, setting: str, tuning: Tuning) -> Call:
        batch, id_type, parts = self._batches.draw(), self._ways[setting][0], []
        if self._remaps and isinstance(self._first, CSide):
            places = [[self._first.remap_places(index)] for index in range(len(self._remaps))]
            parts.append(loops.Tables(places).gather(batch.to(id_type)))
            pairs = zip(self._remaps, batch.split(self._task.shape.batch_size), strict=True)
            rows = torch.cat([remap[part.ids] for remap, part in pairs])
            kept = torch.cat([torch.tensor([False]), rows >= 0]).cumsum(0)
            batch = Batch(rows[rows >= 0], kept[batch.offsets], None)
        batch = batch.to(id_type)
        parts.append(self._bare.gather(batch))
        if self._gradient is not None:
            parts += [loops.move(self._gradient), self._bare.update(batch)]
        return loops.in_sequence(tuning, self._config.threads, *parts)

    def details(self, layer: str) -> Json:
        side, details = self.sides[layer], {"lookups": self._task.shape.lookups}
        if self._task.step and isinstance(side, CSide):
            info = c_api.describe("context_describe", "context_info", side.target[0])
            details["scratch_bytes"] = info.scratch_bytes
        return details
