"""What an inference row computes."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from comparison.method import Match
from comparison.row import Layer
from comparison.shapes import Shape

if TYPE_CHECKING:
    from comparison.library import Library


@dataclass(frozen=True)
class Task:
    shape: Shape
    table_type: Literal["FP16", "FP8", "INT8", "INT4", "INT2"] = "INT4"
    remap: Literal["NONE", "ARRAY", "HASH"] = "NONE"  # with one, a random half of the rows is kept
    layer: Layer = "c"

    @property
    def bytes_needed(self) -> int:
        sizes = [table.rows * table.width for table in self.shape.tables]
        return (2 if self.layer == "c" else 3) * 2 * sum(sizes) + 8 * max(sizes)

    def refusal(self, peer: str) -> str | None:
        if peer == "pytorch" and self.table_type == "FP8":
            return "it has no FP8 bags"
        if peer == "pytorch" and self.remap == "HASH":
            return "it remaps by an array only"
        return None

    def match(self, library: "Library", peer: str, seed: int) -> AbstractContextManager[Match]:
        from comparison.inference.match import open_match  # Only workers have PyTorch.

        return open_match(self, library, peer, seed)
