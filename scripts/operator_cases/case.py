"""Defines a case: one input to an operator, and the calls on it for both libraries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Tensor = Any  # This module and the table of cases load without PyTorch.
Call = Callable[[], object]
CCalls = list[tuple[str, tuple[object, ...]]]  # Each is a function's name and its arguments.


@dataclass(frozen=True)
class Size:
    features: int
    batch: int
    bag: int  # Lengths go from 0 to twice this.
    width: int
    ranks: int


@dataclass(frozen=True)
class Case:
    theirs: Call  # It calls torch.ops.fbgemm, on whichever library has registered that.
    ours: CCalls  # They do the same through Tote's C API.
    results: Sequence[Tensor | None]  # `ours` writes these, in the order that `theirs` returns.
    # Where the order of arithmetic is free, so many roundings of the largest result are allowed.
    roundings: int = 0
    changed: Sequence[Tensor] = ()  # `theirs` writes these in place.


def csr(array: Tensor, form: str) -> dict[str, object]:
    """Returns the fields of a tote_segments."""
    return {"array": array, "form": form}
