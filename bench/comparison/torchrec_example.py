"""Times the TorchRec example as a job of two processes on each library.

The jobs take turns, and the idle one waits on a pipe.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from comparison.method import PEER, Benchmark, Call, Config, DisagreementError, Json
from comparison.setup import ROOT, python_path, run_setup
from comparison.tasks import TorchrecExample

_RANKS = 2


class _Job:
    def __init__(
        self, python: list[str], paths: list[Path], folder: Path, task: list[int], stack: ExitStack
    ) -> None:
        folder.mkdir()
        self._log = folder / "log"
        log = stack.enter_context(self._log.open("w"))
        variables = {
            "OMP_NUM_THREADS": "1",
            "LOCAL_WORLD_SIZE": str(_RANKS),
        }  # torchrun sets these.
        variables |= {"GLOO_SOCKET_IFNAME": "lo", **python_path(*paths)}
        self._ranks = []
        for rank in range(_RANKS):
            arguments = map(str, [folder / "store", rank, _RANKS, *task])
            process = subprocess.Popen(
                [*python, "-m", "comparison.torchrec_rank", *arguments],
                env={**os.environ, **variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )
            self._ranks.append(stack.enter_context(process))
            stack.callback(process.kill)

    def epoch(self) -> tuple[str, float]:
        """Trains for an epoch, and returns the library that ran it and the loss."""
        for process in self._ranks:
            assert process.stdin
            process.stdin.write(b"\n")
        for process in self._ranks:
            assert process.stdout
            while not (line := process.stdout.readline()).startswith(b"epoch "):
                if not line:
                    raise DisagreementError(f"a process ended: {self._log.read_text()[-2000:]}")
        _, library, loss = line.decode().split()
        return library, float(loss)


class TorchrecBenchmark(Benchmark):
    settings = ("a thread in each process",)

    def __init__(self, example: TorchrecExample, config: Config, stack: ExitStack) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        tools = next(run_setup("tote_python_tools").glob("lib/python*/site-packages"))
        paths = [ROOT / "examples/torchrec", tools]
        self._ratings, task = example.rows, [example.rows, config.seed]
        self._ours = _Job([sys.executable, "-m", "tote.compat"], paths, folder / "a", task, stack)
        self._theirs = _Job([sys.executable], paths, folder / "b", task, stack)

    def draw(self, setting: str) -> Callable[[str], Call]:
        return lambda side: (self._theirs if side == PEER else self._ours).epoch

    def check(self) -> str:
        for _ in range(2):
            ours, theirs = self._ours.epoch(), self._theirs.epoch()
            if (ours[0], theirs[0]) != ("tote", "cpu") or not abs(ours[1] - theirs[1]) < 1e-3:
                raise DisagreementError(f"the libraries and losses are {ours} and {theirs}")
        return "the losses of two epochs"

    def details(self, layer: str) -> Json:
        return {"ratings": self._ratings}
