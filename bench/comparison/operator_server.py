"""Times torch.ops.fbgemm for operators.py, on whichever library `import fbgemm_gpu` gives.

It reads pickled calls of Server's methods from its input, and writes their pickled results.
"""

import ctypes
import gc
import io
import itertools
import os
import pickle
import signal
import statistics
import sys

import torch

from comparison.allocator import keep_freed_memory
from comparison.method import time_calls
from comparison.tasks import Operator
from operator_cases.case import Case
from operator_cases.draw import Draw, expected_results
from operator_cases.table import OPERATORS

_BATCHES = 3  # Calls take these in turn, so that none reads what the last has just cached.
_FEWEST_CALLS, _MOST_CALLS, _SAMPLE_MS = 3, 60, 1


class Server:
    def __init__(self) -> None:
        self._cases: dict[str, list[Case]] = {}

    def library(self) -> str:
        """Returns "tote" under tote.compat, and "cpu" under the wheel."""
        return str(sys.modules["fbgemm_gpu"].__variant__)

    def load(
        self, task: Operator, integers: str, seed: int
    ) -> tuple[list[tuple[torch.dtype, bytes]], int]:
        """Makes the inputs. Returns the first one's results, and the roundings allowed in them."""
        seeds = range(seed * _BATCHES, (seed + 1) * _BATCHES)
        draws = [Draw(task.size, integers, each, varied=False) for each in seeds]
        cases = self._cases[integers] = list(map(OPERATORS[task.name], draws))
        results = [
            (each.dtype, each.view(torch.uint8).numpy().tobytes())
            for each in expected_results(cases[0])
        ]
        return results, cases[0].roundings

    def sample(self, integers: str) -> float:
        """Returns the median milliseconds of some calls, after others that wake the threads."""
        calls = itertools.cycle(case.theirs for case in self._cases[integers])
        warm = min(time_calls([next(calls) for _ in range(_BATCHES)]))
        count = min(max(int(_SAMPLE_MS / warm), _FEWEST_CALLS), _MOST_CALLS)
        return statistics.median(time_calls([next(calls) for _ in range(count)]))


def main(threads: int) -> None:
    # The parent stops this process between calls, so only a signal can end it if the parent dies.
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not mix with the replies.
    keep_freed_memory()
    torch.set_num_threads(threads)
    gc.freeze()
    server = Server()
    requests = io.BufferedReader(io.FileIO(0))
    while requests.peek():
        method, *arguments = pickle.load(requests)
        pickle.dump(getattr(server, method)(*arguments), replies)
        replies.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]))
