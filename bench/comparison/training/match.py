"""Sets Tote beside a peer for a training task, and checks that they agree."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from comparison.agreement import require_close
from comparison.batches import ID_TYPES, Batch, Batches
from comparison.framework.training import tote_side
from comparison.library import Library
from comparison.method import Call, Json
from comparison.training.fbgemm_side import FbgemmSide, ModuleSide
from comparison.training.pytorch_side import PytorchSide
from comparison.training.side import Side
from comparison.training.task import Task
from comparison.training.tote_side import ToteSide

_SAMPLED_ROWS = 1024
_SCRATCH_BYTES_PER_LOOKUP = 48  # the most that a step may use, beside one copy of the gradient


class TrainingMatch:
    settings = tuple(ID_TYPES)

    def __init__(self, task: Task, tote: ToteSide | ModuleSide, peer: Side, seed: int) -> None:
        self._task, self.tote, self.peer = task, tote, peer
        self._precision = torch.finfo(tote.tables[0].dtype).eps
        self._batches = Batches(task.shape, seed)
        self._random = torch.Generator().manual_seed(seed)
        # One sign for each column keeps sums from cancelling. Near zero, an Adagrad or Adam update
        # turns on the order of summation, and the sides could not be compared.
        self._signs = torch.randint(2, task.output_shape[1:], generator=self._random) * 2.0 - 1
        self._gradient = self._draw_gradient() if task.step else None

    def _draw_gradient(self) -> torch.Tensor:
        sizes = torch.empty(self._task.output_shape).uniform_(0.1, 1, generator=self._random)
        return sizes.mul_(self._signs)

    def _run_both(
        self, batch: Batch, setting: str, gradient: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        ours, theirs = (
            side.prepare(batch.to(ID_TYPES[setting]), gradient)() for side in (self.tote, self.peer)
        )
        return ours[0], torch.cat(list(theirs), self._task.table_axis)

    def _check_outputs(self, batch: Batch, setting: str) -> None:
        ours, theirs = self._run_both(batch, setting, None)
        # PyTorch rounds the output of a 16-bit table to 16 bits.
        relative = max(1e-5, self._precision)
        require_close(f"with {setting}, the output", ours, theirs, relative * theirs.abs().max())

    def _sample_rows(self, batch: Batch) -> list[torch.Tensor]:
        """For each table, rows that the batch names and others, which must stay as they are."""
        parts = batch.split(self._task.shape.batch_size)
        samples = []
        for table, part, margin in zip(
            self.tote.tables, parts, self.peer.unsound_rows, strict=True
        ):
            named = part.ids[:: max(1, len(part.ids) // _SAMPLED_ROWS)]
            others = torch.randint(len(table), (_SAMPLED_ROWS // 4,), generator=self._random)
            rows = torch.cat([named, others])
            samples.append(rows[(rows >= margin) & (rows < len(table) - margin)])
        return samples

    def _check_updates(self, batch: Batch, setting: str) -> None:
        samples = self._sample_rows(batch)

        def read(side: ToteSide | ModuleSide | Side) -> list[torch.Tensor]:
            return [table[rows].float() for table, rows in zip(side.tables, samples, strict=True)]

        before = read(self.tote), read(self.peer)
        self._run_both(batch, setting, self._draw_gradient())
        after = read(self.tote), read(self.peer)
        rounding = 2 * self._precision
        for index in range(len(samples)):
            ours, theirs = (after[side][index] - before[side][index] for side in (0, 1))
            allowed = 1e-3 * theirs.abs() + rounding * (after[1][index].abs() + theirs.abs())
            require_close(f"with {setting}, table {index}'s update", ours, theirs, allowed)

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
        if any(self.peer.unsound_rows):
            return "outputs, and updates away from the rows that it mixes up beyond 4 GiB"
        return "outputs and updates"

    def calls(self, setting: str) -> tuple[Call, Call]:
        batch, id_type = self._batches.draw(), ID_TYPES[setting]
        return (
            self.tote.prepare(batch.to(id_type), self._gradient),
            self.peer.prepare(batch.to(id_type), self._gradient),
        )

    def details(self) -> Json:
        if self._gradient is None or not isinstance(self.tote, ToteSide):
            return {}
        lookups = self._task.shape.lookups
        return {
            "lookups": lookups,
            "scratch_bytes": self.tote.scratch_bytes(),
            "scratch_limit_bytes": _SCRATCH_BYTES_PER_LOOKUP * lookups + self._gradient.nbytes,
        }


@contextmanager
def open_match(task: Task, library: Library, peer: str, seed: int) -> Iterator[TrainingMatch]:
    with ExitStack() as cleanup:
        tote = (
            ToteSide(task, library, seed, cleanup)
            if task.layer == "c"
            else tote_side(task, library, seed)
        )
        side = FbgemmSide if peer == "fbgemm" else PytorchSide
        yield TrainingMatch(task, tote, side(task, tote.tables), seed)
