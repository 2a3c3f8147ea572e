"""A row of the comparison."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

from comparison.method import Match, Sampling

if TYPE_CHECKING:
    from comparison.library import Library


Layer = Literal["c", "torch", "compat"]  # through which Tote is called

AVX2 = {
    "TOTE_ISA": "avx2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


class Job(Protocol):
    """What a row computes. Each group of rows has its own kind. A peer is named by its family."""

    @property
    def bytes_needed(self) -> int:
        """Memory for Tote and one peer together."""

    def refusal(self, peer: str) -> str | None:
        """Why the peer cannot run this job, if it cannot."""

    def match(self, library: "Library", peer: str, seed: int) -> AbstractContextManager[Match]:
        """Sets both sides up. Only a worker calls it."""


@dataclass(frozen=True)
class Series:
    """Short rows that run in one worker, and have one goal for their ratios' geometric mean."""

    title: str
    goal: float


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    job: Job
    floor: float | None = None
    goal: float | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    threads: int = 0  # on each side, whatever the command line says
    sampling: Sampling = field(default_factory=Sampling)
    fbgemm_variants: tuple[Mapping[str, str], ...] = ({},)  # variables to try; the fastest counts
    families: tuple[str, ...] = ("fbgemm", "pytorch")  # of its peers
    series: Series | None = None  # its rows have the same environment, threads and variants
