"""What a quantize row computes."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from comparison.method import Match

if TYPE_CHECKING:
    from comparison.library import Library


@dataclass(frozen=True)
class Task:
    bits: Literal[8, 4]
    decode: bool
    rows: int = 1_000_000
    width: int = 128

    @property
    def bytes_needed(self) -> int:
        return 6 * 4 * self.rows * self.width

    def refusal(self, peer: str) -> str | None:
        return None

    def match(self, library: "Library", peer: str, seed: int) -> AbstractContextManager[Match]:
        from comparison.quantize.match import open_match  # Only workers have PyTorch.

        return open_match(self, library, peer, seed)
