"""The method, which is the same for every kind of row: check, tune the peer, alternate, time."""

import gc
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

WARMUP_CALLS = 2
_TUNING_CALLS = 5
_FEWEST_SAMPLES, _BUDGET_MS = 5, 4000  # for a peer so slow that more samples would tell nothing new

Call = Callable[[], object]
Json = dict[str, Any]


class DisagreementError(Exception):
    """Tote and a peer computed different results."""


@dataclass(frozen=True)
class Sampling:
    """A sample is one percentile of the times of some calls."""

    calls: int = 1
    percentile: int = 50

    def of(self, times: Sequence[float]) -> float:
        return sorted(times)[math.ceil(len(times) * self.percentile / 100) - 1]


@dataclass(frozen=True)
class After:
    """A call that needs something done just before it, outside its time."""

    reset: Call
    call: Call

    def __call__(self) -> object:
        return self.call()


class Match(Protocol):
    """Tote and one peer, holding the same tables."""

    @property
    def settings(self) -> Sequence[str]:
        """The ways of calling the peer that are worth trying."""

    def check(self) -> str:
        """Compares results under every setting and says what it compared."""

    def calls(self, setting: str) -> tuple[Call, Call]:
        """Tote's call and the peer's, ready to run on the same fresh batch."""

    def details(self) -> Json:
        """Further fields for the result."""


def _milliseconds(call: Call) -> float:
    if isinstance(call, After):
        call.reset()
    start = time.perf_counter_ns()
    call()
    return (time.perf_counter_ns() - start) / 1e6


@contextmanager
def _no_collection() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _alternate(match: Match, settings: Sequence[str]) -> list[tuple[float, float]]:
    # Batches are drawn ahead, so that neither side finds the thread pool asleep.
    calls = [match.calls(setting) for setting in settings]
    with _no_collection():
        return [(_milliseconds(ours), _milliseconds(theirs)) for ours, theirs in calls]


def _best_setting(match: Match, calls: int) -> str:
    settings = list(match.settings)
    if len(settings) == 1:
        return settings[0]
    times = [theirs for _, theirs in _alternate(match, settings * calls)]
    medians = [statistics.median(times[i :: len(settings)]) for i in range(len(settings))]
    return settings[medians.index(min(medians))]


def summarize(values: Sequence[float]) -> Json:
    """The median, and the quartiles as the spread."""
    low, median, high = (
        statistics.quantiles(values, method="inclusive") if len(values) > 1 else [values[0]] * 3
    )
    return {"median": median, "p25": low, "p75": high}


def measure(match: Match, iterations: int, sampling: Sampling) -> Json:
    checked, size = match.check(), sampling.calls
    affordable = int(_BUDGET_MS / size / _alternate(match, match.settings[:1])[0][1])
    iterations = min(iterations, max(affordable, _FEWEST_SAMPLES))
    setting = _best_setting(match, size * min(_TUNING_CALLS, math.ceil(iterations / 4)))
    times = _alternate(match, [setting] * (WARMUP_CALLS + size * iterations))[WARMUP_CALLS:]
    groups = (zip(*times[i : i + size], strict=True) for i in range(0, len(times), size))
    pairs = [(sampling.of(ours), sampling.of(theirs)) for ours, theirs in groups]
    return {
        "setting": setting,
        "checked": checked,
        "samples": iterations,
        "tote_ms": summarize([ours for ours, _ in pairs]),
        "peer_ms": summarize([theirs for _, theirs in pairs]),
        "ratio": summarize([theirs / ours for ours, theirs in pairs]),
        **match.details(),
    }
