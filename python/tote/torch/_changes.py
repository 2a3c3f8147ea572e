"""Records which rows of a module have changed since its last delta.

The library marks the rows that its own calls change. Anything else can change a tensor too, and
that is found in two ways before the marks are used. A table whose version or address has changed is
marked whole. A write through `.data` or NumPy changes neither, and Tote cannot tell that such an
alias was taken. So the library also compares each row with its checksum. A server cannot read all
its rows for each delta, and so compares only a sample of them.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor

from tote._native import ffi, lib, struct
from tote._schema import ALL_TABLES
from tote.torch._memory import prefer_huge_pages
from tote.torch._plan import plan_of
from tote.torch._tensors import CPU, Array, view

if TYPE_CHECKING:
    from tote.torch._storage import TableStorage

_REVISION_COUNT = 8  # TOTE_REVISION_COUNT, which is a macro
_MODEL = 0  # the element of a revision that tells one chain of deltas from another
_SAMPLE_ROWS = 64
Originals: TypeAlias = Callable[[], list[Tensor]]


@dataclass
class _Remembered:
    """Holds what a table was like, in enough detail to notice a change that PyTorch has made."""

    place: tuple[Any, ...]
    version: int  # less the changes to all tables that were marked
    counts_versions: bool


def _remember(module: "TableStorage", marked: int) -> dict[int, _Remembered]:
    found = {}
    for index, weight in enumerate(module._weights()):
        place, counts = (weight.data_ptr(), weight.shape, weight.dtype), not weight.is_inference()
        found[index] = _Remembered(place, weight._version - marked if counts else 0, counts)
    return found


@functools.lru_cache(maxsize=4096)
def _sample_rows(rows: int, device: torch.device) -> Tensor:
    """Returns the numbers of some rows from all over a table.

    They lie closer together at its start, where a keyed table that is nearly empty has its ids.
    """
    count = min(rows, _SAMPLE_ROWS)
    numbers = torch.arange(count, device=CPU)
    return (numbers + numbers**3 * (rows - count) // _SAMPLE_ROWS**3).to(device)


def _sample(weight: Tensor) -> Tensor:
    """Returns a copy of the bytes of those rows."""
    rows = _sample_rows(weight.shape[0], weight.device)
    return weight.detach().index_select(0, rows).view(torch.uint8)


class Changes:
    """Holds the buffers `changes` and `revision` of a module's tote_tables."""

    def __init__(self, revision: Sequence[int] = (0,) * _REVISION_COUNT) -> None:
        with torch.inference_mode(False):
            self.revision = torch.tensor(revision, dtype=torch.int64, device=CPU)
        self.marks: Tensor | None = None  # until they are needed, since they slow a step down
        self._tables: dict[int, _Remembered] = {}  # by position; any other counts as changed
        self._marked = 0  # how often a marked change has raised the versions of all tables
        self._checksums: Tensor | None = None  # of each row, when it was last compared
        # of each table, for as long as there are no checksums; or what gives the tables to sample
        self._samples: list[Tensor] | Originals = []
        self._unchecked_chain = 0  # one that had begun before there were any checksums
        # Tables that load() gave more rows. A server ignores those, and a trainer has to save them.
        self._grown: list[int] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """Passes numbers, since a tensor would have to live until a spawned process has it."""
        return Changes, (self.revision.tolist(),)

    def marks_on(self, device: torch.device) -> Array:
        """Returns the marks as a tote_buffer, which is empty unless they are on this device."""
        marks = self.marks
        return view(marks if marks is not None and marks.device == device else None)

    def take_revision(self, tables: Any) -> None:
        """Copies the revision of a tote_tables that the library has filled in."""
        ffi.memmove(
            ffi.cast("void *", self.revision.data_ptr()),
            ffi.cast("void *", tables.revision.data),
            self.revision.nbytes,
        )

    def copy(self, module: "TableStorage") -> "Changes":
        """Returns the record for a copy of the module, to which its next delta can be applied."""
        made = Changes()
        if self.marks is None:
            made.revision.copy_(self.revision)
        elif self.revision.any() and module._device().type != "meta":
            with module._between_steps():
                self.catch_up(module)
                self.compare_rows(module)
                copy = struct("tables", revision=view(made.revision))
                module._run(lib.tote_tables_copy_revision, copy)
        return made

    def allocate(self, module: "TableStorage", device: torch.device | None = None) -> None:
        """Makes marks that suit the module's size and device, unless it has them.

        `device` is for a module that has no tables yet.
        """
        size, device = plan_of(module._plan).info.change_bytes, device or module._device()
        if self.marks is None or (len(self.marks), self.marks.device) != (size, device):
            with torch.inference_mode(False):
                self.marks = torch.zeros(size, dtype=torch.uint8, device=device)
            self._tables, self._checksums, self._samples = {}, None, []

    def remember(self, module: "TableStorage", originals: Originals | None = None) -> None:
        """Notes what the tables are like now, when all their changes are marked.

        It takes samples in place of the checksums, which a delta leaves out of date. If `originals`
        can return the present weights at any later time, those are sampled only when needed.
        """
        if self.marks is not None:
            self._tables = _remember(module, self._marked)
            self._checksums, self._samples = None, originals or [*map(_sample, module._weights())]

    def expect(self, indices: Iterable[int]) -> None:
        """Notes that the versions of some tables have risen for a change that is marked."""
        for index in indices if self._tables else ():
            if known := self._tables.get(index):
                known.version += known.counts_versions

    def expect_all(self) -> None:
        """Does the same for all tables."""
        self._marked += 1

    def distrust(self, index: int) -> None:
        """Has a table count as changed in every row."""
        self._tables.pop(index, None)

    def defer_growth(self, indices: Iterable[int]) -> None:
        """Takes the marks off tables that were just loaded with more rows, until they are saved."""
        if self.marks is not None:
            self.marks.zero_()
        self._grown = list(indices)

    def prepare_to_save(self, module: "TableStorage") -> None:
        """Distrusts the tables that have grown, and those that another process may have changed."""
        for index, weight in enumerate(module._weights()):
            if index in self._grown or (weight.is_cpu and weight.untyped_storage().is_shared()):
                self.distrust(index)
        self._grown = []

    def catch_up(self, module: "TableStorage") -> None:
        """Marks all rows of each table that PyTorch has changed."""
        self.allocate(module)
        now = _remember(module, self._marked)
        for index, new in now.items() if self.revision.any() else ():
            if new != self._tables.get(index):
                module._run(lib.tote_tables_mark_changed, index, ffi.NULL)
        self._tables = now

    def take_checksums(self, module: "TableStorage") -> None:
        """Computes the checksums of rows that are just as their marks say."""
        call, rows = module._call(), plan_of(module._plan).info.total_rows
        with torch.inference_mode(False):
            checksums = prefer_huge_pages(torch.empty(rows, dtype=torch.int64, device=call.device))
        unmarked = call.bind(module._lookup_tensors())
        call.run_on(unmarked, lib.tote_tables_find_changes, [view(checksums.zero_())])
        self._checksums, self._samples, self._unchecked_chain = checksums, [], 0

    def find_writes(self, module: "TableStorage") -> None:
        """Marks the rows that differ from their checksums, or else the tables whose samples do."""
        if not module.compares_rows:
            return
        if self._checksums is not None:
            module._run(lib.tote_tables_find_changes, [view(self._checksums)])
        if callable(self._samples):
            self._samples = [*map(_sample, self._samples())]
        for index, (old, weight) in enumerate(zip(self._samples, module._weights(), strict=False)):
            if not old.equal(_sample(weight)):
                module._run(lib.tote_tables_mark_changed, index, ffi.NULL)

    def compare_rows(self, module: "TableStorage", for_delta: bool = False) -> None:
        """Marks the rows that have changed in any way since they were last compared.

        If they never were, any may have, and the chain's next delta gets them all. They are marked
        only then, since a server with marked rows would leave its chain.
        """
        if not module.compares_rows:
            self._checksums, self._samples = None, []
            return
        self.find_writes(module)
        chain = int(self.revision[_MODEL])
        if self._checksums is None:
            self.take_checksums(module)
            self._unchecked_chain = chain
        if for_delta and chain and chain == self._unchecked_chain:
            module._run(lib.tote_tables_mark_changed, ALL_TABLES, ffi.NULL)
            self._unchecked_chain = 0
