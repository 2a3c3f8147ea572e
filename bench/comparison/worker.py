"""Times workloads against one peer. It reads JSON, and prints a line of it for each workload."""

import gc
import importlib.metadata
import json
import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

import c_api
from comparison import allocator, tasks
from comparison.inference.benchmark import InferenceBenchmark
from comparison.method import Benchmark, Config, DisagreementError, Json, Pairs, measure
from comparison.operators import OperatorBenchmark
from comparison.quantize import QuantizeBenchmark
from comparison.results import rank
from comparison.row import Row
from comparison.rows import ROWS
from comparison.sweep import POINTS
from comparison.torchrec_example import TorchrecBenchmark
from comparison.training.benchmark import TrainingBenchmark
from tote import ToteError

_DROP_FACTOR = 1.5  # A peer is dropped if every trial's ratio is this many times another peer's.
_HEADROOM = 1.25

# Each sets up both sides of its kind of task, which last until the ExitStack closes.
BENCHMARKS: dict[type, Callable[[Any, Config, ExitStack], Benchmark]] = {
    tasks.Training: TrainingBenchmark,
    tasks.Inference: InferenceBenchmark,
    tasks.Quantize: QuantizeBenchmark,
    tasks.Operator: OperatorBenchmark,
    tasks.TorchrecExample: TorchrecBenchmark,
}


def _cpu() -> Any:
    return c_api.describe("device_describe", "device_info", c_api.lib.TOTE_BACKEND_CPU, 0)


def _machine(threads: int) -> Json:
    with ExitStack() as cleanup:
        context = c_api.open_context(cleanup, threads)
        info, cpu = c_api.describe("context_describe", "context_info", context), _cpu()
    return {
        "tote": c_api.text(c_api.lib.tote_version()),
        "device": c_api.text(cpu.name),
        "isa": c_api.text(c_api.lib.tote_isa_name(info.isa)),
        "threads": info.threads,
        "cache_bytes": cpu.cache_bytes,
    }


def _warn_of_two_pools() -> None:
    maps = Path("/proc/self/maps").read_text(errors="replace")
    if len(set(re.findall(r"/\S*/lib[gi]?omp[^/\s]*", maps))) > 1:
        print(
            "compare: libtote and PyTorch use different OpenMP runtimes, whose idle threads slow "
            "each other down. Build with gcc for sound figures.",
            file=sys.stderr,
        )


def _layers_that_fit(task: tasks.Task, most: int) -> int:
    """Counts the layers that can run together. The need is an estimate, so it leaves room."""
    if _HEADROOM * task.bytes_needed(most) > _cpu().free_bytes:
        allocator.release_freed_memory()
    free: int = _cpu().free_bytes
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
            return {row.name: timing.fields for row in rows}
        known["limit_tuning"] = timing.fields.get("limit_tuning")
        return {
            row.name: timing.result(row.layer, row.sampling) | benchmark.details(row.layer)
            for row in rows
            if row.layer in config.layers
        }


def _run(request: Json, known: Json) -> dict[str, Json]:
    """Times the first layer, and the others only if this peer is the fastest so far."""
    rows = [ROWS.get(name) or POINTS[name].row for name in known["rows"]]
    task, runs = rows[0].task, dict[str, Json]()
    while waiting := [row for row in rows if row.name not in runs]:
        if runs and all(rank(runs[n]) > known["ratios"].get(n, math.inf) for n in runs):
            return runs | {row.name: {"dropped": True} for row in waiting}
        gc.collect()
        layers = list(dict.fromkeys(row.layer for row in waiting))
        most = 1 if known["ratios"] and not runs else len(layers)
        if not (count := _layers_that_fit(task, most)):
            needed, free = task.bytes_needed(1) / 2**30, _cpu().free_bytes / 2**30
            reason = f"it needs {needed:.1f} GiB of memory, and {free:.1f} GiB are free"
            return runs | {row.name: {"skipped": reason} for row in waiting}
        config = Config(layers[:count], request["family"], request["threads"], request["seed"])
        try:
            runs |= _time(config, waiting, request["iters"], known)
        except (ToteError, DisagreementError) as error:
            runs |= {row.name: {"failed": str(error)} for row in waiting}
    return runs


def main(request: Json) -> None:
    allocator.keep_freed_memory()
    machine = _machine(request["threads"])
    request["threads"] = threads = machine["threads"]
    torch.set_num_threads(threads)
    os.environ.setdefault("FBGEMM_TBE_MAX_NUM_THREADS", str(threads))  # It threads INT lookups.
    _warn_of_two_pools()
    if request["family"] == "fbgemm":
        importlib.import_module("fbgemm_gpu")
    gc.freeze()  # A collection then need not walk through PyTorch.
    versions = {name: importlib.metadata.version(name) for name in ("fbgemm-gpu-cpu", "torch")}
    for workload in request["workloads"]:
        runs = _run(request, workload)
        print(json.dumps({"runs": runs, "machine": machine, "versions": versions}), flush=True)


if __name__ == "__main__":
    try:
        main(json.load(sys.stdin))
    except (ToteError, OSError) as error:
        sys.exit(f"compare: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
