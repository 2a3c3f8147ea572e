"""The row, with its floor and goal as ratios to the same lookup without a prefetch."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from comparison.method import Match
from comparison.row import Row
from comparison.shapes import Shape

if TYPE_CHECKING:
    from comparison.library import Library


@dataclass(frozen=True)
class Task:
    shape: Shape

    @property
    def bytes_needed(self) -> int:
        return 4 * sum(table.rows * table.width for table in self.shape.tables)

    def refusal(self, peer: str) -> str | None:
        return None

    def match(self, library: "Library", peer: str, seed: int) -> AbstractContextManager[Match]:
        from comparison.file.match import open_match  # Only workers have PyTorch.

        return open_match(self.shape, library, seed)


_TITLE = "tables in a file, cold page cache, prefetch and forward"
ROWS = [Row("file-cold", _TITLE, Task(Shape()), 2, 5, families=("tote",))]
