"""The row. Its ratio of times is also that of samples a second."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from comparison.method import Match
from comparison.row import Row

if TYPE_CHECKING:
    from comparison.library import Library


@dataclass(frozen=True)
class Task:
    rows: int = 10240  # of ratings, which one call trains on

    @property
    def bytes_needed(self) -> int:
        return 3 << 30  # four processes with PyTorch

    def refusal(self, peer: str) -> str | None:
        return None

    def match(self, library: "Library", peer: str, seed: int) -> AbstractContextManager[Match]:
        from comparison.distributed.match import open_match  # Only workers have PyTorch.

        return open_match(self.rows, library, seed)


_TITLE = "the TorchRec example in two processes, 10,240 samples"
ROWS = [Row("torchrec-example", _TITLE, Task(), 1, 1.3, threads=1, families=("fbgemm",))]
