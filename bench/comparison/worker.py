"""Times rows against one peer. Its argument is JSON, and it prints a line of JSON for each row."""

import ctypes
import importlib.metadata
import json
import os
import re
import sys
from pathlib import Path

import torch

from comparison.library import Library, ToteError
from comparison.method import DisagreementError, Json, measure
from comparison.row import Row
from comparison.rows import ROWS


def _keep_freed_memory() -> None:
    """Spares the peers page faults on their outputs and temporaries, as Tote reuses its own."""
    trim_threshold, mmap_max = -1, -4  # mallopt's parameters
    libc = ctypes.CDLL(None)
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, -1)


def _warn_of_two_pools() -> None:
    maps = Path("/proc/self/maps").read_text(errors="replace")
    if len(set(re.findall(r"/\S*/lib[gi]?omp[^/\s]*", maps))) > 1:
        print(
            "compare: libtote and PyTorch use different OpenMP runtimes, whose idle threads slow "
            "each other down. Build with gcc for sound figures.",
            file=sys.stderr,
        )


def _run(library: Library, row: Row, request: Json) -> Json:
    threads, isa = library.threading()
    job, cpu = row.job, library.describe_cpu()
    if job.bytes_needed > cpu.free_bytes:
        needed, free = job.bytes_needed / 2**30, cpu.free_bytes / 2**30
        return {"skipped": f"it needs {needed:.1f} GiB of memory, and {free:.1f} GiB are free"}
    with job.match(library, request["family"], request["seed"]) as match:
        result = measure(match, request["iters"], row.sampling)
    result["versions"] = {
        name: importlib.metadata.version(name) for name in ("fbgemm-gpu-cpu", "torch")
    }
    result["machine"] = {
        "tote": library.text(library.lib.tote_version()),
        "device": library.text(cpu.name),
        "isa": isa,
        "threads": threads,
        "cache_bytes": cpu.cache_bytes,
    }
    return result


def main(request: Json) -> None:
    _keep_freed_memory()
    rows = [ROWS[name] for name in request["rows"]]
    library = Library(Path(request["library"]), rows[0].threads or request["threads"])
    threads, _ = library.threading()
    torch.set_num_threads(threads)
    os.environ.setdefault("FBGEMM_TBE_MAX_NUM_THREADS", str(threads))  # for quantized lookups
    _warn_of_two_pools()
    for row in rows:
        try:
            result = _run(library, row, request)
        except (ToteError, DisagreementError) as error:
            result = {"failed": str(error)}
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]))
    except (ToteError, OSError) as error:
        sys.exit(f"compare: {error}")
