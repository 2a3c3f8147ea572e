"""A row of the comparison."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

from comparison.method import Match, Sampling

if TYPE_CHECKING:
    from comparison.library import Library


# How Tote is called. The last two are tote.torch with ordinary parameters.
Layer = Literal["c", "torch", "compat", "optim", "clipped"]

AVX2 = {
    "TOTE_ISA": "avx2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


@dataclass(frozen=True)
class Sides:
    """Who meets in a match."""

    library: "Library"
    layers: Sequence[Layer]
    peer: str
    seed: int


class Job(Protocol):
    """What a row computes. Each group of rows has its own kind. A peer is named by its family."""

    def bytes_needed(self, layers: int) -> int:
        """Memory for one peer, and for Tote through this many layers."""

    def refusal(self, peer: str) -> str | None:
        """Why the peer cannot run this job, if it cannot."""

    def match(self, sides: Sides, cleanup: ExitStack) -> Match:
        """Sets the sides up, until `cleanup` closes. Only a worker, which has PyTorch, calls it."""


@dataclass(frozen=True)
class Series:
    """Rows that have one goal for their ratios' geometric mean."""

    title: str
    goal: float


@dataclass(frozen=True)
class Row:
    name: str
    title: str  # A report has one line for the rows of a title, and a column for each layer.
    job: Job
    floor: float | None = None
    goal: float | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    threads: int = 0  # on each side, whatever the command line says
    sampling: Sampling = field(default_factory=Sampling)
    layer: Layer = "c"
    fbgemm_variants: tuple[Mapping[str, str], ...] = ({},)  # variables to try; the fastest counts
    peer_variants: bool = True  # False where a peer's own variants change nothing
    families: tuple[str, ...] = ("fbgemm", "pytorch")  # of its peers
    series: Series | None = None
    has_limit: bool = True

    @property
    def workload(self) -> str:
        """Rows with the same one are timed together."""
        return repr((self.job, self.environment, self.threads, self.sampling.calls))
