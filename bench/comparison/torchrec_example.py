"""Times the TorchRec example as a job of two processes on each library. The jobs take turns."""

import functools
from collections.abc import Callable
from contextlib import ExitStack

from comparison.jobs import job
from comparison.method import PEER, Benchmark, Call, Config, DisagreementError, Json
from comparison.tasks import TorchrecExample

_RANKS = 2


class TorchrecBenchmark(Benchmark):
    settings = ("a thread in each process",)

    def __init__(self, example: TorchrecExample, config: Config, cleanup: ExitStack) -> None:
        self._ratings = example.rows
        arguments = "torchrec_rank:epoch", example.rows, config.seed
        jobs = job(True, _RANKS, threads=1), job(False, _RANKS, threads=1)
        self._epochs = [functools.partial(each.call, *arguments) for each in jobs]

    def draw(self, setting: str) -> Callable[[str], Call]:
        return lambda side: self._epochs[side == PEER]

    def check(self) -> str:
        for _ in range(2):
            ours, theirs = (epoch() for epoch in self._epochs)
            if (ours[0], theirs[0]) != ("tote", "cpu") or not abs(ours[1] - theirs[1]) < 1e-3:
                raise DisagreementError(f"the libraries and losses are {ours} and {theirs}")
        return "the losses of two epochs"

    def details(self, layer: str) -> Json:
        return {"ratings": self._ratings}
