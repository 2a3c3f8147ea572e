#!/usr/bin/env python3
"""Times saving, loading, mapping, converting and deltas, beside the fastest of their peers.

It needs an installed tote.torch and safetensors. Arguments are patterns for the rows to run, such
as 'keyed *'. The sides take turns in a random order, and a time is a median. Files go in the folder
that TMPDIR names; those that are written are synced, and those that are read are in the page cache.
INT4 takes its ranges from the extremes, as its peer does; quantization_error.py times the search.
"""

import fnmatch
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import safetensors.torch  # type: ignore[import-not-found, unused-ignore]
import torch
from torch import Tensor

import tote.torch
from tote.torch import EmbeddingTables, Table

Call = Callable[[], object]
Tensors = dict[str, Tensor]
ROUNDS, OUT, DELTA = 5, Path("out"), Path("delta")
# A shape is a number of tables, their mean rows, their widths, and whether they are keyed.
SHAPES = {
    "large": (4, 80_000, (96, 128, 160), False),
    "small": (400, 1000, (16, 32, 64), False),
    "keyed": (8, 60_000, (32,), True),
}


def synced(write: Callable[[Path], object]) -> Call:
    def call() -> None:
        write(OUT)
        with OUT.open("rb") as file:
            os.fsync(file.fileno())

    return call


def savers(tensors: Callable[[], Tensors]) -> dict[str, Call]:
    return {
        "torch.save": synced(lambda path: torch.save(tensors(), path)),
        "safetensors": synced(lambda path: safetensors.torch.save_file(tensors(), path)),
    }


def rows_of(tables: EmbeddingTables) -> Iterator[tuple[str, Call, Call, dict[str, Call]]]:
    """Yields each row's name, what must precede Tote's call, that call, and those of its peers."""
    weights = {str(t): tables.weight(t).detach().clone() for t in range(len(tables.tables))}
    changed = {t: torch.randperm(len(x))[: len(x) // 50].sort()[0] for t, x in weights.items()}
    tables.save("tote")
    for name, save in savers(lambda: weights).items():
        save()
        OUT.rename(name)
    data, nothing = Path("tote").read_bytes(), lambda: None
    command = [str(Path(tote.__file__).parent / "bin" / "tote"), "quantize", "tote", str(OUT)]
    convert = partial(subprocess.run, command, check=True, capture_output=True)

    def packed(tensors: Tensors, kind: str) -> Tensors:
        pack = getattr(torch.ops.quantized, f"embedding_bag_{kind}_prepack")
        return {t: pack(x) for t, x in tensors.items()}

    def change() -> None:
        for t, rows in changed.items():
            tables.write(int(t), weights[t][rows], rows=rows)

    def delta() -> Tensors:
        values = {t: weights[t].index_select(0, rows) for t, rows in changed.items()}
        return values | {f"{t}.rows": rows for t, rows in changed.items()}

    def apply() -> None:
        saved = safetensors.torch.load_file("peer's delta")
        for t, x in weights.items():
            x.index_copy_(0, saved[f"{t}.rows"], saved[t])

    bare = {"a plain write": synced(lambda path: path.write_bytes(data))}
    yield "save", nothing, lambda: tables.save(OUT), savers(lambda: weights) | bare
    mappers: dict[str, Call] = {
        "torch.load": lambda: torch.load("torch.save", mmap=True),
        "safetensors": lambda: safetensors.torch.load_file("safetensors"),
    }
    loaders: dict[str, Call] = {
        "torch.load": lambda: torch.load("torch.save"),
        "safetensors": lambda: [
            x.clone() for x in safetensors.torch.load_file("safetensors").values()
        ],
        "a plain read": Path("tote").read_bytes,
    }
    yield "load", nothing, lambda: tote.torch.load("tote"), loaders
    yield "map", nothing, lambda: tote.torch.load("tote", mmap=True), mappers
    for kind, theirs in ("int8", "byte"), ("int4", "4bit"):
        quantize = partial(tables.quantize, kind, min_max=True)
        yield f"to {kind}", nothing, quantize, {"prepack": partial(packed, weights, theirs)}
    converters = savers(lambda: packed(safetensors.torch.load_file("safetensors"), "byte"))
    yield "tote quantize", nothing, convert, converters
    tables.save("tote")
    server = tote.torch.load("tote")
    safetensors.torch.save_file(delta(), "peer's delta")

    def next_delta() -> None:
        change()
        tables.save_delta(DELTA)

    yield "apply a delta", next_delta, lambda: server.apply_delta(DELTA), {"safetensors": apply}
    yield "save a delta", change, lambda: tables.save_delta(OUT), savers(delta)


def milliseconds(call: Call) -> float:
    """Returns the time of a call, without that of freeing its result."""
    OUT.unlink(missing_ok=True)
    start = time.perf_counter()
    _result = call()
    return 1000 * (time.perf_counter() - start)


def new_tables(count: int, rows: int, widths: tuple[int, ...], keyed: bool) -> EmbeddingTables:
    sizes = [random.randint(rows * 3 // 4, rows * 5 // 4) for _ in range(count)]
    tables = EmbeddingTables([Table(n, random.choice(widths), keyed=keyed) for n in sizes])
    if keyed:  # A lookup that trains gives its ids rows, and these fill the smallest table.
        tables({str(t): torch.randint(1 << 62, (min(sizes),)) for t in range(count)})
    return tables


def main() -> None:
    print("| Tables | Call | Tote, ms | Fastest peer | Its time over Tote's |\n" + "|---" * 5 + "|")
    for shape, arguments in SHAPES.items():
        for name, prepare, ours, peers in rows_of(new_tables(*arguments)):
            if not any(fnmatch.fnmatch(f"{shape} {name}", x) for x in sys.argv[1:] or ["*"]):
                continue
            times: dict[Call, list[float]] = {call: [] for call in (ours, *peers.values())}
            for _ in range(ROUNDS):
                prepare()
                for call in random.sample([*times], len(times)):  # Each finds what another left.
                    times[call].append(milliseconds(call))
            own, *others = map(statistics.median, times.values())
            best, peer = min(zip(others, peers, strict=True))
            print(f"| {shape} | {name} | {own:.1f} | {peer} | {best / own:.2f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
