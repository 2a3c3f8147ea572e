"""Defines what each way to run a case provides."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

Call = Callable[[], object]


class UnsupportedError(Exception):
    """A peer has no way to run the case."""


class Side(Protocol):
    def prepare(self, call: str, number: int) -> Call:
        """Does all that is not timed, and returns the call on the input of this number."""

    def results(self) -> Sequence[Tensor]:
        """Runs the first input, and returns the values that all sides must agree on."""
