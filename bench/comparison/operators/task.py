"""What an operator row computes."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from comparison.method import Match
from comparison.operators.case import Maker, Size

if TYPE_CHECKING:
    from comparison.library import Library


@dataclass(frozen=True)
class Task:
    make: Maker
    size: Size
    bytes_needed: int = 1 << 30

    def refusal(self, peer: str) -> str | None:
        return None if peer == "fbgemm" else "these are FBGEMM's operators"

    def match(self, library: "Library", peer: str, seed: int) -> AbstractContextManager[Match]:
        from comparison.operators.match import open_match  # Only workers have PyTorch.

        return open_match(self, library, seed)
