"""Sets Tote beside a peer for an inference task, and checks that they agree."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch

from comparison.agreement import require_close
from comparison.batches import ID_TYPES, Batch, Batches, Prepared
from comparison.framework.inference import tote_way
from comparison.inference import peers
from comparison.inference.task import Task
from comparison.inference.tote_side import ToteSide
from comparison.library import Library
from comparison.method import Json


class InferenceMatch:
    def __init__(
        self,
        task: Task,
        tote: ToteSide,
        ours: Callable[[Batch], Prepared],
        ways: peers.Ways,
        seed: int,
    ) -> None:
        self.tote, self._ours, self._batches = tote, ours, Batches(task.shape, seed)
        self._choices = {
            f"{ids}, {name}": (id_type, way)
            for ids, id_type in ID_TYPES.items()
            for name, way in ways.items()
            if id_type == torch.int32 or task.remap != "HASH"  # as FBGEMM's hash table requires
        }
        self.settings = list(self._choices)

    def calls(self, setting: str) -> tuple[Prepared, Prepared]:
        batch, (id_type, way) = self._batches.draw(), self._choices[setting]
        return self._ours(batch.to(id_type)), way(batch.to(id_type))

    def check(self) -> str:
        for setting in self.settings:
            ours, theirs = (torch.cat(list(call()), 1) for call in self.calls(setting))
            # PyTorch rounds the output of a 16-bit table to 16 bits.
            allowed = max(1e-5, torch.finfo(theirs.dtype).eps) * ours.abs().max()
            require_close(f"with {setting}, the output", ours, theirs, allowed)
        return "outputs"

    def details(self) -> Json:
        return {}


@contextmanager
def open_match(task: Task, library: Library, peer: str, seed: int) -> Iterator[InferenceMatch]:
    with ExitStack() as cleanup, torch.no_grad():
        tote = ToteSide(task, library, seed, cleanup)
        ours = tote.prepare if task.layer == "c" else tote_way(task, library, tote)
        side = peers.fbgemm if peer == "fbgemm" else peers.pytorch
        yield InferenceMatch(task, tote, ours, side(task, tote.rows, tote.remaps), seed)
