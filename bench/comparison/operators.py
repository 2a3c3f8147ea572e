"""Compares an operator through torch.ops.fbgemm on both sides, each allocating its result.

Only one library can register those names in a process, so each side has a server process. The idle
one is stopped, since its OpenMP threads would otherwise spin on the cores that the other needs.
"""

import atexit
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from comparison.method import PEER, Benchmark, Call, Config, DisagreementError, SelfTimed
from comparison.tasks import Operator
from operator_cases.draw import result_difference


class Server:
    """Runs operator_server.py on one library."""

    def __init__(self, launcher: list[str], threads: int) -> None:
        command = [sys.executable, *launcher, "-m", "comparison.operator_server", str(threads)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        atexit.register(self.close)

    def call(self, *request: object) -> Any:
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            reply = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            raise DisagreementError(f"its server ended with status {self.process.wait()}") from None
        self.process.send_signal(signal.SIGSTOP)
        return reply

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


_servers: list[Server] = []


def _running_servers(threads: int) -> list[Server]:
    """Returns Tote's server and FBGEMM's. They serve every row, unless one has died."""
    if not _servers or any(server.process.poll() is not None for server in _servers):
        _servers[:] = Server(["-m", "tote.compat"], threads), Server([], threads)
    if (libraries := [server.call("library") for server in _servers]) != ["tote", "cpu"]:
        raise DisagreementError(f"the two sides' builds of fbgemm_gpu are {libraries}")
    return _servers


class OperatorBenchmark(Benchmark):
    settings = ("int32", "int64")

    def __init__(self, task: Operator, config: Config, cleanup: ExitStack) -> None:
        self._ours, self._theirs = _running_servers(config.threads)
        self.results = {
            integers: [
                self._load(x, task, integers, config.seed) for x in (self._ours, self._theirs)
            ]
            for integers in self.settings
        }

    @staticmethod
    def _load(server: Server, *request: object) -> tuple[list[torch.Tensor], int]:
        results, roundings = server.call("load", *request)
        return [
            torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)
            for dtype, data in results
        ], roundings

    def draw(self, setting: str) -> Callable[[str], Call]:
        def ready(side: str) -> Call:
            server = self._theirs if side == PEER else self._ours
            return SelfTimed(partial(server.call, "sample", setting))

        return ready

    def check(self) -> str:
        for (ours, roundings), (theirs, _) in self.results.values():
            if difference := result_difference(ours, theirs, roundings):
                raise DisagreementError(difference)
        return "every result"
