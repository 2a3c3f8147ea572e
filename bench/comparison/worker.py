"""Times workloads against one peer, in a server process that has the peer's Python."""

import functools
import gc
import importlib.metadata
import math
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import c_api
from comparison import tasks
from comparison.dense import DenseBenchmark
from comparison.dlrm import DlrmBenchmark
from comparison.keyed import KeyedBenchmark
from comparison.lookups import LookupBenchmark
from comparison.machine import describe_machine
from comparison.method import Benchmark, Config, DisagreementError, Json, Pairs, measure
from comparison.operators import OperatorBenchmark
from comparison.quantize import QuantizeBenchmark
from comparison.results import rank
from comparison.row import Row
from comparison.server import LIBC
from comparison.torchrec_example import TorchrecBenchmark
from tote import ToteError

_DROP_FACTOR = 1.5  # A peer is dropped if every trial's ratio is this many times another peer's.
_HEADROOM = 1.25

# Each sets up both sides of its kind of task, which last until the ExitStack closes.
BENCHMARKS: dict[type, Callable[[Any, Config, ExitStack], Benchmark]] = {
    tasks.Lookup: LookupBenchmark,
    tasks.Keyed: KeyedBenchmark,
    tasks.Quantize: QuantizeBenchmark,
    tasks.Operator: OperatorBenchmark,
    tasks.TorchrecExample: TorchrecBenchmark,
    tasks.Dlrm: DlrmBenchmark,
    tasks.DenseGradient: DenseBenchmark,
}


def _free_bytes() -> int:
    cpu = c_api.describe("device_describe", "device_info", c_api.lib.TOTE_BACKEND_CPU, 0)
    return int(cpu.free_bytes)


_first_free_bytes = functools.cache(_free_bytes)


@functools.cache
def _start(threads: int) -> Json:
    """Sets up the process, and returns what every run records of it."""
    with ExitStack() as cleanup:
        machine = describe_machine(c_api.open_context(cleanup, threads))
    torch.set_num_threads(threads := machine["threads"])
    os.environ.setdefault("FBGEMM_TBE_MAX_NUM_THREADS", str(threads))  # It threads INT lookups.
    maps = Path("/proc/self/maps").read_text(errors="replace")
    if len(set(re.findall(r"/\S*/lib[gi]?omp[^/\s]*", maps))) > 1:
        print(
            "compare: libtote and PyTorch use different OpenMP runtimes, whose idle threads slow "
            "each other down. Build with gcc for sound figures.",
            file=sys.stderr,
        )
    gc.freeze()  # A collection then need not walk through PyTorch.
    versions = {name: importlib.metadata.version(name) for name in ("fbgemm-gpu-cpu", "torch")}
    return {"machine": machine, "versions": versions}


def _layers_that_fit(task: tasks.Task, most: int) -> int:
    """Counts the layers that can run together. The need is an estimate, so it leaves room."""
    if _HEADROOM * task.bytes_needed(most) > _free_bytes():
        LIBC.malloc_trim(0)
    free = _first_free_bytes() if task.keeps_memory else _free_bytes()
    more = sum(_HEADROOM * task.bytes_needed(count) <= free for count in range(2, most + 1))
    return more + (task.bytes_needed(1) <= free)


def _time(config: Config, rows: Sequence[Row], iterations: int, known: Json) -> dict[str, Json]:
    """Times rows together. `known` has each row's lowest ratio, and the limit's tuning."""

    def too_slow(pairs: Pairs) -> bool:
        return all(
            theirs / ours > _DROP_FACTOR * known["ratios"].get(row.name, math.inf)
            for row in rows
            if row.layer == config.layers[0]
            for ours, theirs in row.sampling.samples(pairs)
        )

    first = rows[0]
    limit = first.has_limit and (known["limit_tuning"] or True)
    with ExitStack() as cleanup:
        benchmark = BENCHMARKS[type(first.task)](first.task, config, cleanup)
        timing = measure(
            benchmark, config.layers, iterations, first.sampling.calls, too_slow, limit
        )
        if not timing.pairs:
            return {row.name: timing.fields | benchmark.details(config.layers[0]) for row in rows}
        known["limit_tuning"] = timing.fields.get("limit_tuning")
        return {
            row.name: timing.result(row.layer, row.sampling) | benchmark.details(row.layer)
            for row in rows
            if row.layer in config.layers
        }


def run(
    rows: Sequence[Row], config: Config, iterations: int, earlier: Mapping[str, Sequence[Json]]
) -> dict[str, Json]:
    """Times the first layer, and the others only if this peer beats each row's `earlier` runs."""
    process: Json = _start(config.threads) | {"seed": config.seed}
    timed = {name: [run for run in own if "ratio" in run] for name, own in earlier.items()}
    ratios = {name: min(map(rank, own)) for name, own in timed.items() if own}
    tuning = next((run.get("limit_tuning") for own in timed.values() for run in own), None)
    task, known, runs = rows[0].task, {"ratios": ratios, "limit_tuning": tuning}, dict[str, Json]()
    while waiting := [row for row in rows if row.name not in runs]:
        if runs and all(rank(runs[name]) > ratios.get(name, math.inf) for name in runs):
            return runs | {row.name: {"dropped": True} for row in waiting}
        gc.collect()
        layers = list(dict.fromkeys(row.layer for row in waiting))
        if not (count := _layers_that_fit(task, 1 if ratios and not runs else len(layers))):
            needed, free = task.bytes_needed(1) / 2**30, _free_bytes() / 2**30
            reason = f"it needs {needed:.1f} GiB of memory, and {free:.1f} GiB are free"
            return runs | {row.name: {"skipped": reason} for row in waiting}
        config = replace(config, layers=layers[:count], threads=process["machine"]["threads"])
        try:
            new = _time(config, waiting, iterations, known)
            runs |= {name: run | process for name, run in new.items()}
        except (ToteError, DisagreementError) as error:
            runs |= {row.name: {"failed": str(error)} for row in waiting}
    return runs
