"""Sets Tote beside a peer for an inference task, and checks that they agree."""

import functools
from collections.abc import Callable
from contextlib import ExitStack

import torch

from comparison.agreement import require_close
from comparison.batches import ID_TYPES, Batch, Batches, Prepared
from comparison.inference import peers
from comparison.inference.modules import python_caller
from comparison.inference.tote_side import ToteSide
from comparison.limits import loops
from comparison.method import PEER, Benchmark, Call, Config, Json, Tuning
from comparison.tasks import Inference


class InferenceBenchmark(Benchmark):
    limit_choices = loops.GATHER

    def __init__(self, task: Inference, config: Config, cleanup: ExitStack) -> None:
        cleanup.enter_context(torch.no_grad())
        self._shape, self._threads = task.shape, config.threads
        self._batches = Batches(task.shape, config.seed)
        self.tote = tote = ToteSide(task, config.threads, config.seed, cleanup)
        self._layers: peers.Ways = {
            layer: tote.prepare if layer == "c" else python_caller(task, layer, tote)
            for layer in config.layers
        }
        peer = peers.fbgemm if config.peer == "fbgemm" else peers.pytorch
        ways = peer(task, tote.rows, tote.remaps)
        self._choices = {
            f"{ids}, {name}": (id_type, way)
            for ids, id_type in ID_TYPES.items()
            for name, way in ways.items()
            if id_type == torch.int32 or task.remap != "HASH"  # FBGEMM's hash needs int32.
        }
        self.settings = list(self._choices)

    def draw(self, setting: str) -> Callable[[str], Prepared]:
        batch, (id_type, way) = self._batches.draw(), self._choices[setting]
        return lambda side: (way if side == PEER else self._layers[side])(batch.to(id_type))

    def check(self) -> str:
        for setting in self.settings:
            ready = self.draw(setting)
            theirs = torch.cat(list(ready(PEER)()), 1)
            for layer in self._layers:
                (ours,) = ready(layer)()
                # PyTorch rounds the output of a 16-bit table to 16 bits.
                allowed = max(1e-5, torch.finfo(theirs.dtype).eps) * ours.abs().max()
                require_close(f"{layer}: with {setting}, the output", ours, theirs, allowed)
        return "outputs"

    @functools.cached_property
    def _bare(self) -> tuple[loops.Tables, loops.Tables]:
        """Describes the tables and their remaps to the bare loops."""
        widths = [table.width for table in self._shape.tables]
        output = torch.zeros(self._shape.batch_size, sum(widths)).split(widths, 1)
        remaps = loops.Tables([[places] for places in self.tote.remap_places()])
        return loops.Tables([[rows] for rows in self.tote.rows], output), remaps

    def _remapped(self, batch: Batch) -> Batch:
        assert self.tote.remaps
        parts = zip(self.tote.remaps, batch.split(self._shape.batch_size), strict=True)
        rows = torch.cat([remap[part.ids] for remap, part in parts])
        kept = torch.cat([torch.tensor([False]), rows >= 0]).cumsum(0)
        return Batch(rows[rows >= 0], kept[batch.offsets], None)

    def limit(self, setting: str, tuning: Tuning) -> Call:
        batch, (id_type, _) = self._batches.draw(), self._choices[setting]
        (tables, remaps), parts = self._bare, []
        if self.tote.remaps:
            parts.append(remaps.gather(batch.to(id_type)))
            batch = self._remapped(batch)
        return loops.in_sequence(tuning, self._threads, *parts, tables.gather(batch.to(id_type)))

    def details(self, layer: str) -> Json:
        return {"lookups": self._shape.lookups}
