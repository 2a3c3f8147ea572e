"""Runs one case on each side in turn, and checks that the sides agree."""

import functools
import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from comparison.agreement import require_close
from comparison.gpu import lookups, transforms
from comparison.gpu.cases import Case, Lookup
from comparison.gpu.clock import Clock
from comparison.gpu.inputs import Inputs
from comparison.gpu.side import Side, UnsupportedError
from comparison.method import WARMUP_CALLS, DisagreementError, Json

_CACHE_WARMUP_CALLS = 20


@dataclass(frozen=True)
class Settings:
    device: torch.device
    sides: Sequence[str]
    samples: int
    profile: bool


def _tolerance(case: Case) -> float:
    """Returns the difference allowed between two sides, as a share of the largest value."""
    if isinstance(case, Lookup):
        return 1e-2 if case.precision == "fp16" else 1e-3
    # A value midway between two codes may get either.
    return {"quantize-8bit": 1 / 250, "quantize-4bit": 1 / 14}.get(case.name, 1e-6)


def measure(case: Case, settings: Settings) -> list[Json]:
    """Returns a row for each of the case's calls."""
    clock, warmups = Clock(settings.device, settings.samples), WARMUP_CALLS
    make_side: Callable[[str], Side]
    inputs: Inputs | transforms.Inputs
    if isinstance(case, Lookup):
        warmups = _CACHE_WARMUP_CALLS if case.placement == "cached" else WARMUP_CALLS
        inputs = batches = Inputs(case, settings.device, warmups + settings.samples)
        make_side = lambda name: lookups.SIDES[name](batches)  # noqa: E731
    else:
        inputs = transforms.Inputs(case, settings.device)
        make_side = inputs.side
    rows: list[Json] = [
        {"name": case.name, "call": call, "bytes": inputs.least_bytes(call), "sides": {}}
        for call in case.calls
    ]
    expected: list[torch.Tensor] = []

    def run(name: str) -> None:
        side = make_side(name)
        results = side.results()
        expected[:] = expected or results
        for number, (ours, theirs) in enumerate(zip(expected, results, strict=True)):
            what = f"table {number - 1}" if number else "the output"
            require_close(what, ours, theirs, _tolerance(case) * ours.abs().max())
        for row in rows:
            prepare = functools.partial(side.prepare, row["call"])
            row["sides"][name] = {"ms": clock.time(prepare, warmups)}
            if settings.profile:
                row["sides"][name]["operations"] = clock.stream_operations(prepare(0))

    for name in settings.sides:
        try:
            run(name)
        except (UnsupportedError, DisagreementError, RuntimeError) as error:
            outcome = "skipped" if isinstance(error, UnsupportedError) else "failed"
            for row in rows:
                row["sides"][name] = {outcome: str(error)}
        gc.collect()  # The next side needs this one's memory.
        torch.cuda.empty_cache()
    return rows
