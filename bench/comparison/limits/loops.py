"""bare.c through cffi."""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cffi
import torch

from comparison.batches import Batch
from comparison.method import Call, Choices, Tuning
from comparison.setup import compile_limits

_LINE = 64

# What is tried, in this order. Each setting starts at its first value. 0 threads is all.
_STORES = {"threads": (0, 1), "streaming_stores": (0, 1)}
GATHER: Choices = {**_STORES, "row_cache": (1, 2), "rows_ahead": (32, 0, 8, 16, 64, 128)}
STEP: Choices = {**GATHER, "update_cache": (1, 2), "updates_ahead": (16, 4, 8, 32, 64)}
MOVE: Choices = {**_STORES, "streams": (1, 2, 4), "bytes_ahead": (0, 1024, 4096)}
READ: Choices = {"gap_pages": (128, 0)}

Loop = Callable[[Any], object]  # It is ready to run on a bare_tuning.


@functools.cache
def _load() -> tuple[Any, Any]:
    ffi, header = cffi.FFI(), Path(__file__).with_name("bare.h").read_text()
    ffi.cdef("\n".join(line for line in header.splitlines() if not line.startswith("#")))
    return ffi, ffi.dlopen(str(compile_limits()))


def _address(tensor: torch.Tensor, offset: int = 0) -> Any:
    return _load()[0].cast("void *", tensor.data_ptr() + offset)


def _bind(function: Callable[..., object], *arguments: object, keep: object) -> Loop:
    def loop(tuning: Any, _keep_alive: object = keep) -> object:
        return function(tuning, *arguments)

    return loop


def fenced(tuning: Tuning, threads: int, *loops: Loop) -> Call:
    fields = {"streams": 1, **tuning, "threads": tuning.get("threads") or threads}
    struct = _load()[0].new("bare_tuning *", fields)
    if len(loops) == 1:
        return functools.partial(loops[0], struct)
    return lambda: [loop(struct) for loop in loops]


def _rows(matrix: torch.Tensor) -> dict[str, object]:
    size, width = matrix.element_size(), matrix[0].numel()
    return {"base": _address(matrix), "stride": matrix.stride(0) * size, "bytes": width * size}


class Tables:
    """`arrays` has each table's weights and then its states. Without `output` none is written."""

    def __init__(
        self,
        arrays: Sequence[Sequence[torch.Tensor]],
        output: Sequence[torch.Tensor] = (),
        pooled: bool = True,
    ) -> None:
        self._keep_alive, self._pooled = (arrays, output), pooled
        tables: list[dict[str, object]] = [{"arrays": [*map(_rows, own)]} for own in arrays]
        for table, columns in zip(tables, output, strict=False):
            table["output"] = _rows(columns)
        self._tables = _load()[0].new("bare_table[]", tables)
        self._first_rows = torch.tensor([0, *(len(own[0]) for own in arrays)]).cumsum(0)

    def _loop(self, name: str, batch: Batch) -> Loop:
        (ffi, lib), count = _load(), len(self._tables)
        fields = {key: _address(array) for key, array in vars(batch).items() if array is not None}
        fields.update(tables=self._tables, table_count=count, pooled=self._pooled)
        fields.update(batch_size=len(batch.offsets[1:]) // count, id_bytes=batch.ids.element_size())
        return _bind(getattr(lib, name), ffi.new("bare_batch *", fields), keep=(self, batch))

    def gather(self, batch: Batch) -> Loop:
        return self._loop("bare_gather", batch)

    def update(self, batch: Batch) -> Loop:
        """Of the batch's distinct rows, which are found now."""
        firsts = self._first_rows
        keys = batch.numbered(firsts[:-1])
        keys.numpy().sort()  # Several times faster than PyTorch's.
        keys = keys.unique_consecutive()
        offsets = torch.searchsorted(keys, firsts)
        rows = Batch(keys, offsets, None).numbered(-firsts[:-1])
        return self._loop("bare_update", Batch(rows, offsets, None).to(batch.ids.dtype))


def move(inputs: Sequence[torch.Tensor], output: torch.Tensor | None = None) -> Loop:
    """Reads the inputs, and fills the whole lines of the output."""
    ffi, lib = _load()
    lead = 0 if output is None else -output.data_ptr() % _LINE
    written = 0 if output is None else max(0, output.nbytes - lead) // _LINE
    reads = [-(-each.nbytes // _LINE) for each in inputs]
    cuts = [written * done // max(1, sum(reads)) for done in itertools.accumulate(reads, initial=0)]
    cuts[-1] = written
    spans = [
        {
            "from": _address(each),
            "to": ffi.NULL if output is None else _address(output, lead + first * _LINE),
            "read_lines": lines,
            "written_lines": end - first,
        }
        for each, lines, (first, end) in zip(inputs, reads, itertools.pairwise(cuts), strict=True)
    ]
    return _bind(lib.bare_move, ffi.new("bare_span[]", spans), len(spans), keep=(inputs, output))


def read(file: int, pages: torch.Tensor) -> Loop:
    def run(tuning: Any) -> None:
        if failed := _load()[1].bare_read(tuning, file, _address(pages), len(pages)):
            raise OSError(f"{failed} reads of the tables' file failed")

    return run
