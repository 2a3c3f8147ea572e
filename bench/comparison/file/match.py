"""A forward on tables in a file, from a cold page cache, with and without the prefetch call."""

import ctypes
import mmap
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import torch

from comparison.agreement import require_close
from comparison.batches import Batch, Batches
from comparison.limits import loops
from comparison.method import PEER, After, DisagreementError, Match, Tuning
from comparison.row import Sides
from comparison.shapes import Shape

_libc = ctypes.CDLL(None)


class FileMatch(Match):
    settings = ("the same batch",)
    limit_choices = loops.READ

    def __init__(self, shape: Shape, sides: Sides, cleanup: ExitStack) -> None:
        library, seed = sides.library, sides.seed
        self._library, self._batches = library, Batches(shape, seed)
        self._folder = os.environ.get("TMPDIR") or "/var/tmp"  # /tmp is often in memory
        path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=self._folder)), "tables")
        placement = library.lib.TOTE_PLACE_FILE
        tables = [{"rows": t.rows, "width": t.width, "placement": placement} for t in shape.tables]
        self._target = library.create_tables(cleanup, tables, path)
        self._file = cleanup.enter_context(path.open("rb"))
        all_tables = -1
        library.call("tables_randomize", *self._target, all_tables, seed, -1, 1)
        library.call("tables_flush", *self._target)
        self._output = torch.zeros(shape.batch_size, sum(table.width for table in shape.tables))

    def _evict(self) -> None:
        mapping = self._target[2].file
        start = ctypes.c_void_p(int(self._library.ffi.cast("uintptr_t", mapping.data)))
        size = ctypes.c_size_t(mapping.count)
        _libc.madvise(start, size, mmap.MADV_DONTNEED)
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        present = torch.ones(-(-mapping.count // mmap.PAGESIZE), dtype=torch.uint8)
        _libc.mincore(start, size, ctypes.c_void_p(present.data_ptr()))
        if (present & 1).float().mean() > 0.01:
            raise DisagreementError(f"files in {self._folder} stay in memory; set TMPDIR to a disk")

    def _cold(self, batch: Batch, prefetch: bool) -> After:
        library = self._library
        arrays = library.struct(
            "batch", ids=library.array(batch.ids), offsets=library.array(batch.offsets)
        )
        output = library.ffi.new("tote_buffer *", library.array(self._output))

        def run(_keep_alive: object = batch) -> None:
            if prefetch:
                library.call("embedding_prefetch", *self._target, arrays)
            library.call("embedding_forward", *self._target, arrays, output)

        return After(self._evict, run)

    def draw(self, setting: str) -> Callable[[str], After]:
        batch = self._batches.draw()
        return lambda side: self._cold(batch, prefetch=side != PEER)

    def check(self) -> str:
        outputs, batch = [], self._batches.draw()
        self._evict()
        for prefetch in (True, False):
            self._output.zero_()
            self._cold(batch, prefetch)()
            outputs.append(self._output.clone())
        require_close("the output", outputs[0], outputs[1], torch.tensor(0))
        return "outputs"

    def limit(self, setting: str, tuning: Tuning) -> After:
        library, (_, embedding, tables) = self._library, self._target
        weights = tables.far_weights.data
        start = library.ffi.cast("char *", weights) - library.ffi.cast("char *", tables.file.data)
        pages = []
        for index, part in enumerate(self._batches.draw().split(len(self._output))):
            info = library.describe("embedding_describe_table", "table_info", embedding, index)
            places = start + info.weight_offset + part.ids * info.row_stride
            pages += [places // mmap.PAGESIZE, (places + info.row_bytes - 1) // mmap.PAGESIZE]
        read = loops.read(self._file.fileno(), torch.cat(pages).unique())
        return After(self._evict, loops.fenced(tuning, library.threads, read))
