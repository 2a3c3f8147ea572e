"""Sets Tote beside an operator of the wheel, and checks that they agree."""

import itertools
from collections.abc import Callable
from contextlib import ExitStack

import torch

from comparison.agreement import require_close
from comparison.limits import loops
from comparison.method import PEER, Call, DisagreementError, Match, Tuning
from comparison.operators.case import Case
from comparison.operators.draw import Draw, tensors_in
from comparison.operators.task import Task
from comparison.row import Sides

_BATCHES = 3  # A round has two or four calls, so each side meets every one.


def check_case(case: Case) -> None:
    results = [result for result in case.results if result is not None]
    for result in results:  # So that what Tote fails to write is wrong.
        result.view(torch.uint8).fill_(0xFF)
    case.ours()
    expected = [each.detach().flatten() for each in (*tensors_in(case.theirs()), *case.changed)]
    kinds = [[(each.dtype, each.numel()) for each in side] for side in (results, expected)]
    if kinds[0] != kinds[1]:
        raise DisagreementError(f"Tote's results are {kinds[0]} and the peer's {kinds[1]}")
    for i, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        allowed = torch.tensor(0)
        if case.roundings and theirs.is_floating_point() and theirs.numel():
            largest = theirs.abs().max().clamp(min=1)
            allowed = case.roundings * torch.finfo(theirs.dtype).eps * largest
        require_close(f"result {i}", ours, theirs, allowed)


class OperatorMatch(Match):
    """Each call takes the next batch: given the same, the peer would find it in the cache."""

    settings = ("int32", "int64")
    limit_choices = loops.MOVE

    def __init__(self, task: Task, sides: Sides, cleanup: ExitStack) -> None:
        library, first = sides.library, sides.seed * _BATCHES
        context, self._threads = library.open_context(cleanup), library.threads
        self._draws = {
            integers: [
                Draw(library, context, task.size, integers, first + i, varied=False)
                for i in range(_BATCHES)
            ]
            for integers in self.settings
        }
        self.cases = {integers: [*map(task.make, each)] for integers, each in self._draws.items()}
        self._turns = itertools.cycle(range(_BATCHES))

    def draw(self, setting: str) -> Callable[[str], Call]:
        def ready(side: str) -> Call:
            case = self.cases[setting][next(self._turns)]
            return case.theirs if side == PEER else case.ours

        return ready

    def check(self) -> str:
        for cases in self.cases.values():
            check_case(cases[0])
        return "every result"

    def limit(self, setting: str, tuning: Tuning) -> Call:
        draw = self._draws[setting][next(self._turns)]
        return loops.fenced(tuning, self._threads, loops.move(draw.inputs, draw.results()))
