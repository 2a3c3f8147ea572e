"""Measures every kind of row in one way: it checks results, tunes the peer, and alternates."""

import gc
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

WARMUP_CALLS = 2
_FEWEST_SAMPLES, _BUDGET_S = 5, 4  # A slow peer gets only the samples that fit in the budget.
_QUICK_MS = 25  # A peer that is quicker than this runs again after each other side's call.
_TRIALS = 3  # Each way to call a peer or the limit is tried this often.

PEER, LIMIT = "peer", "limit"  # The other sides are Tote's layers.

Call = Callable[[], object]
Json = dict[str, Any]
Tuning = Mapping[str, int]
Choices = Mapping[str, Sequence[int]]
Pairs = list[tuple[float, float]]  # A pair is a side's time and that of the peer's next call.


class DisagreementError(Exception):
    """Tote and a peer computed different results."""


@dataclass(frozen=True)
class Sampling:
    """A sample is one percentile of the times of some calls."""

    calls: int = 1
    percentile: int = 50

    def of(self, times: Sequence[float]) -> float:
        return sorted(times)[math.ceil(len(times) * self.percentile / 100) - 1]

    def samples(self, pairs: Pairs) -> Pairs:
        starts = range(0, len(pairs), self.calls)
        groups = (zip(*pairs[i : i + self.calls], strict=True) for i in starts)
        return [(self.of(ours), self.of(theirs)) for ours, theirs in groups]


@dataclass(frozen=True)
class SelfTimed:
    """Wraps a call that runs in another process, and returns its own milliseconds."""

    call: Callable[[], float]

    def __call__(self) -> float:
        return self.call()


@dataclass(frozen=True)
class Config:
    """Says who meets in a benchmark: Tote's layers, and a family of peers."""

    layers: Sequence[str]
    peer: str
    threads: int
    seed: int


class Benchmark:
    """Holds the same tables in one peer and in Tote, through one or more layers."""

    settings: Sequence[str]  # These are the ways to call the peer that are worth trying.
    limit_choices: Choices | None = None  # It is None if the row has no limit.

    def check(self) -> str:
        """Compares results under every setting and says what it compared."""
        raise NotImplementedError

    def draw(self, setting: str) -> Callable[[str], Call]:
        """Draws a fresh batch. The result readies the call of a layer or of PEER on it."""
        raise NotImplementedError

    def limit(self, setting: str, tuning: Tuning) -> Call:
        """Readies bare loops to run on Tote's tables and a fresh batch of their own."""
        raise NotImplementedError

    def details(self, layer: str) -> Json:
        """Returns further fields for the result."""
        return {}


def _milliseconds(call: Call) -> float:
    if isinstance(call, SelfTimed):
        return call()
    start = time.perf_counter_ns()
    call()
    return (time.perf_counter_ns() - start) / 1e6


def time_calls(calls: Sequence[Call]) -> list[float]:
    """Times calls that are all ready, so that none finds the thread pool asleep."""
    gc.disable()
    try:
        return [_milliseconds(call) for call in calls]
    finally:
        gc.enable()


def _alternate(
    benchmark: Benchmark, setting: str, turns: Sequence[Sequence[str]], tuning: Tuning | None = None
) -> dict[str, Pairs]:
    """In each turn some sides run on a fresh batch, and then the peer does."""
    calls = []
    for sides in turns:
        ready = benchmark.draw(setting)
        calls += [benchmark.limit(setting, tuning or {}) if s == LIMIT else ready(s) for s in sides]
        calls.append(ready(PEER))
    times, pairs = iter(time_calls(calls)), defaultdict(list)
    for sides in turns:
        ours, theirs = [next(times) for _ in sides], next(times)
        for side, own in zip(sides, ours, strict=True):
            pairs[side].append((own, theirs))
    return pairs


def _peer_ms(pairs: Pairs) -> float:
    return statistics.median(theirs for _, theirs in pairs)


def _best_setting(
    benchmark: Benchmark, layer: str, calls: int, too_slow: Callable[[Pairs], bool]
) -> tuple[str, Pairs]:
    """Gives up on a setting that falls far behind the others, and on a peer that is too slow."""
    tried: dict[str, Pairs] = {setting: [] for setting in benchmark.settings}
    for trial in range(1, _TRIALS + 2):
        for setting, pairs in tried.items():
            pairs += _alternate(benchmark, setting, [[layer]] * calls)[layer]
        if trial > 1:
            times = {s: min(_peer_ms(p[:calls]), _peer_ms(p[calls:])) for s, p in tried.items()}
            tried = {s: p for s, p in tried.items() if times[s] < 1.3 * min(times.values())}
        elif len(tried) == 1 and _peer_ms(pairs) > 1000 * _BUDGET_S / _FEWEST_SAMPLES:
            break
        if trial > 1 and (len(tried) == 1 or all(map(too_slow, tried.values()))):
            break
    return min(tried.items(), key=lambda item: _peer_ms(item[1]))


def _tune_limit(benchmark: Benchmark, setting: str, quick: bool, calls: int) -> Tuning:
    """Tries the values of one choice after another, keeping the fastest of each."""
    choices = benchmark.limit_choices or {}
    tuning = {name: values[0] for name, values in choices.items()}
    for name, values in choices.items():
        plan, other = [], benchmark.draw(setting)
        for value in [*values] * min(_TRIALS * calls, 30):
            plan += [
                other(PEER) if quick else tuple,
                benchmark.limit(setting, {**tuning, name: value}),
            ]
        times = time_calls(plan)[1::2]
        medians = [statistics.median(times[i :: len(values)]) for i in range(len(values))]
        tuning[name] = values[medians.index(min(medians))]
    return tuning


def summarize(values: Sequence[float]) -> Json:
    """Returns the median and the quartiles."""
    low, median, high = (
        statistics.quantiles(values, method="inclusive") if len(values) > 1 else [values[0]] * 3
    )
    return {"median": median, "p25": low, "p75": high}


@dataclass(frozen=True)
class Timing:
    fields: Json
    pairs: Mapping[str, Pairs]  # It has each side's pairs, or none if the peer was dropped.

    def result(self, layer: str, sampling: Sampling) -> Json:
        samples = sampling.samples(self.pairs[layer])
        result = {
            **self.fields,
            "samples": len(samples),
            "tote_ms": summarize([ours for ours, _ in samples]),
            "peer_ms": summarize([theirs for _, theirs in samples]),
            "ratio": summarize([theirs / ours for ours, theirs in samples]),
        }
        if LIMIT in self.pairs:
            limits = [bare for bare, _ in sampling.samples(self.pairs[LIMIT])]
            shares = [bare / ours for bare, (ours, _) in zip(limits, samples, strict=True)]
            result.update(limit_ms=summarize(limits), limit_share=summarize(shares))
        return result


def measure(
    benchmark: Benchmark,
    layers: Sequence[str],
    iterations: int,
    calls: int = 1,
    too_slow: Callable[[Pairs], bool] = lambda _: False,
    limit: Tuning | bool = True,
) -> Timing:
    """Takes samples of `calls` calls. `limit` is whether to time the limit, or else its tuning."""
    fields: Json = {"checked": benchmark.check()}
    start = time.perf_counter()
    setting, trials = _best_setting(benchmark, layers[0], calls, too_slow)
    seconds_per_pair = (time.perf_counter() - start) / len(trials) / len(benchmark.settings)
    fields["setting"] = setting
    if too_slow(trials):
        fields.update(dropped=True, peer_ms=summarize([theirs for _, theirs in trials]))
        return Timing(fields, {})

    quick, sides, tuning = _peer_ms(trials) < _QUICK_MS, list(layers), None
    if limit and benchmark.limit_choices:
        tuning = _tune_limit(benchmark, setting, quick, calls) if limit is True else limit
        fields["limit_tuning"] = tuning
        sides.insert(1, LIMIT)
    turns = [[side] for side in sides] if quick else [sides]
    affordable = int(_BUDGET_S / calls / seconds_per_pair)
    rounds = calls * min(iterations, max(affordable, _FEWEST_SAMPLES))
    warmup = WARMUP_CALLS if quick else int(affordable > 1)
    pairs = _alternate(benchmark, setting, turns * (warmup + rounds), tuning)
    return Timing(fields, {side: each[warmup:] for side, each in pairs.items()})
