"""Sets Tote beside an operator of the wheel, and checks that they agree."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from comparison.agreement import require_close
from comparison.library import Library
from comparison.method import Call, DisagreementError, Json
from comparison.operators.case import Case
from comparison.operators.draw import Draw, tensors_in
from comparison.operators.task import Task

_BATCHES = 3  # Odd, so that each side meets every one.


def check_case(case: Case) -> None:
    results = [result for result in case.results if result is not None]
    for result in results:  # So that what Tote fails to write is wrong.
        result.view(torch.uint8).fill_(0xFF)
    case.ours()
    expected = [tensor.detach().flatten() for tensor in tensors_in(case.theirs())]
    kinds = [[(each.dtype, each.numel()) for each in side] for side in (results, expected)]
    if kinds[0] != kinds[1]:
        raise DisagreementError(f"Tote's results are {kinds[0]} and the peer's {kinds[1]}")
    for i, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        allowed = torch.tensor(0)
        if case.roundings and theirs.is_floating_point() and theirs.numel():
            largest = theirs.abs().max().clamp(min=1)
            allowed = case.roundings * torch.finfo(theirs.dtype).eps * largest
        require_close(f"result {i}", ours, theirs, allowed)


class OperatorMatch:
    """Each call takes the next batch: given the same, the peer would find it in the cache."""

    settings = ("int32", "int64")

    def __init__(self, task: Task, library: Library, context: object, seed: int) -> None:
        self.cases = {
            integers: [
                task.make(Draw(library, context, task.size, integers, seed * _BATCHES + i, False))
                for i in range(_BATCHES)
            ]
            for integers in self.settings
        }
        self._turns = {integers: itertools.cycle(each) for integers, each in self.cases.items()}

    def calls(self, setting: str) -> tuple[Call, Call]:
        turns = self._turns[setting]
        return next(turns).ours, next(turns).theirs

    def check(self) -> str:
        for cases in self.cases.values():
            check_case(cases[0])
        return "every result"

    def details(self) -> Json:
        return {}


@contextmanager
def open_match(task: Task, library: Library, seed: int) -> Iterator[OperatorMatch]:
    context = library.create_context()
    try:
        yield OperatorMatch(task, library, context, seed)
    finally:
        library.lib.tote_context_destroy(context)
