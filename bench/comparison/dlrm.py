"""Times the training of a whole DLRM on each side. The limit is its dense layers alone."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch

from comparison.batches import Batches
from comparison.dlrm_models import DENSE_FEATURES
from comparison.dlrm_rank import Samples
from comparison.jobs import job
from comparison.method import LIMIT, PEER, Benchmark, Call, Config, Json, SelfTimed, Tuning
from comparison.tasks import Dlrm
from comparison.values import require_close

_batches = functools.lru_cache(1)(Batches)  # Shuffling the tables' rows takes seconds.


class DlrmBenchmark(Benchmark):
    settings = ("SGD",)

    def __init__(self, task: Dlrm, config: Config, cleanup: ExitStack) -> None:
        self._task, self._config, self.limit_choices = task, config, {"dense layers": (0,)}
        self._batches = _batches(replace(task.shape, batch_size=task.samples), config.seed)
        self._random = torch.Generator().manual_seed(config.seed)
        for side in *config.layers, PEER, LIMIT:
            self._call(side, "reset", task, config.seed)

    def _call(self, side: str, function: str, *arguments: object) -> Any:
        server = job(side == "compat", self._task.ranks, self._config.threads)
        name = self._config.peer if side == PEER else side
        return server.call(f"dlrm_rank:{function}", name, *arguments)

    def _samples(self) -> Samples:
        count = self._task.samples
        numbers = torch.rand(count, DENSE_FEATURES, generator=self._random)
        clicks = torch.rand(count, generator=self._random) < numbers[:, 0] / 2
        return Samples(self._batches.draw().ids.view(-1, count).T, numbers, clicks.float())

    def draw(self, setting: str) -> Callable[[str], Call]:
        samples = self._samples()
        return lambda side: SelfTimed(functools.partial(self._call, side, "time_steps", samples))

    def limit(self, setting: str, tuning: Tuning) -> Call:
        return self.draw(setting)(LIMIT)

    def check(self) -> str:
        """The losses hardly depend on the tables at first, so their change is compared too."""
        samples = self._samples()
        losses, change = self._call(PEER, "train", samples)
        for layer in self._config.layers:
            own_losses, own_change = self._call(layer, "train", samples)
            require_close(f"{layer}: the loss", own_losses, losses, 1e-4 * losses)
            require_close(f"{layer}: the update", own_change, change, 0.01 * change.abs().max())
        return "losses and updates"

    def details(self, layer: str) -> Json:
        return {"trained_samples": self._task.samples}
