"""Holds the gradient of tables in its two sparse forms.

A BatchGradient is a batch with the gradient of its output, from which the fused kernel can update
the tables directly. RowGradients lists rows with their gradients, and can accumulate batches.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tote import ToteError
from tote._native import check, ffi, lib, struct
from tote.torch._binding import Bound
from tote.torch._call import Batch, Call, call_on
from tote.torch._plan import make_plan, plan_of
from tote.torch._results import on_reused_memory
from tote.torch._tensors import is_capturing, view

_LARGE_COPY = 1 << 20  # bytes
_WIDE = 64  # columns; narrower features take longer to rearrange than that saves the step


def _new_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Allocates the memory of a copy.

    A step's copies are freed together, and malloc would then unmap even fairly small ones, so
    memory is reused from a lower size than for results.
    """
    return on_reused_memory(tensor.new_empty(tensor.shape, dtype=dtype), least=_LARGE_COPY)


def _own_copy(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Returns a contiguous copy. A small one takes a single operator."""
    plain = tensor.detach() if tensor.requires_grad else tensor
    if plain.nbytes < _LARGE_COPY:
        return plain.to(dtype=dtype, copy=True, memory_format=torch.contiguous_format)
    return _new_like(plain, dtype).copy_(plain)


def _copy_by_feature(plan: str, gradient: Tensor) -> Tensor:
    """Copies [sample][feature][column] to [feature][sample][column].

    The CPU's backward pass would otherwise make this very copy, so it costs a step nothing.
    """
    call, copy = call_on(plan, gradient), _new_like(gradient)
    widths = torch.tensor(call.plan.widths, device=call.device)
    blocks = view(widths), lib.TOTE_LENGTHS
    order = struct("column_order", rows=len(gradient), blocks=blocks, stacked=1)
    check(lib.tote_permute_columns(call.context, order, [view(gradient)], [view(copy)]))
    return copy.view(-1)


@functools.lru_cache(maxsize=1024)
def _plan_for_lists(table_rows: tuple[int, ...], width: int) -> str:
    """Returns the plan of tables without pooling, whose batch is a list of rows for each."""
    tables = [{"rows": rows, "width": width} for rows in table_rows]
    return make_plan(tables, pooling=lib.TOTE_POOL_NONE, separate=True)


def plan_for_rows(rows: int, width: int) -> str:
    """Returns such a plan for one table."""
    return _plan_for_lists((rows,), width)


class BatchGradient:
    """Stands for the gradient of a plan's tables, as a batch and its output's gradient.

    It never changes, so it remembers what has been worked out from it.
    """

    from_training = True  # whether its module was in training mode at the lookup
    looked_up_at = 0  # by time.monotonic_ns(), where that is known
    # For keyed tables: the ids whose rows the batch has, and when those were found; see Admission.
    origin: tuple[Tensor, int] | None = None

    def __init__(self, plan: str, batch: Batch, gradient: Tensor) -> None:
        self.plan, self.batch, self.gradient = plan, batch, gradient

    @classmethod
    def copied(cls, plan: str, batch: Batch, gradient: Tensor) -> "BatchGradient":
        """Makes one from copies, so that the caller may later reuse the tensors that it passed."""
        # On the CPU the lookup has refused bad ids by now, so narrowing them to int32 is safe.
        layout, ids = plan_of(plan), batch.ids
        own_ids = _own_copy(ids, torch.int32 if ids.is_cpu and layout.ids_fit_int32 else None)
        weights = None if batch.weights is None else _own_copy(batch.weights)
        divisors = None if batch.divisors is None else _own_copy(batch.divisors)
        own = Batch(own_ids, _own_copy(batch.offsets), weights, batch.batch_sizes, divisors)
        is_by_sample = layout.pooled and batch.batch_sizes is None
        is_plain = gradient.is_cpu and gradient.is_contiguous() and not gradient.is_neg()
        is_wide = layout.info.total_width >= _WIDE * len(layout.widths)
        if is_by_sample and is_plain and is_wide and gradient.nbytes >= _LARGE_COPY:
            sizes = [len(gradient)] * len(layout.widths)
            return cls(plan, own._replace(batch_sizes=sizes), _copy_by_feature(plan, gradient))
        return cls(plan, own, _own_copy(gradient))

    @classmethod
    def of_rows(cls, table_rows: int, rows: Tensor, values: Tensor) -> "BatchGradient":
        """Makes the gradient of one table from some rows' gradients. A row of -1 is left out."""
        offsets = torch.arange(2, device=rows.device) * len(rows)
        return cls(plan_for_rows(table_rows, values.shape[1]), Batch(rows, offsets), values)

    @classmethod
    def of_lists(
        cls, table_rows: Sequence[int], counts: Sequence[int], rows: Tensor, values: Tensor
    ) -> "BatchGradient":
        """Does the same for several tables of one width. `counts` says how many rows each has."""
        offsets = rows.new_tensor([0, *itertools.accumulate(counts)])
        plan = _plan_for_lists(tuple(table_rows), values.shape[1])
        return cls(plan, Batch(rows, offsets), values)

    def arguments(self, call: Call) -> tuple[Any, Any]:
        """Returns the `batch` and `gradient` arguments of a call."""
        return call.batch(*self.batch), [call.input("gradient", self.gradient)]

    @functools.cached_property
    def overflow_probe(self) -> Tensor:
        """Returns zero, or NaN if the gradient or a per-id weight is not finite."""
        total = self.gradient.sum(dtype=torch.float32)
        return (total if self.batch.weights is None else total + self.batch.weights.sum()) * 0

    @functools.cached_property
    def norms(self) -> Sequence[Tensor]:
        """Returns the L2 norm of each table's gradient."""
        call = call_on(self.plan, self.gradient)
        norms = self.gradient.new_empty(len(call.plan.tables), dtype=torch.float32)
        result = [call.output("norms", norms)]
        call.run(lib.tote_embedding_gradient_norms, *self.arguments(call), ffi.NULL, result)
        return list(norms.unbind())

    @functools.cached_property
    def rows(self) -> Sequence[tuple[Tensor, Tensor]]:
        """Returns each table's distinct rows and their FP32 gradients. It waits for the device."""
        found = RowGradients(self.plan, self.gradient.device)
        found.add(self)
        rows, values = found.in_use()
        shapes, widest = plan_of(self.plan).shapes, values.shape[1]
        bounds = rows.new_tensor([0, *itertools.accumulate(count for count, _ in shapes)])
        counts = torch.searchsorted(rows, bounds).diff()
        local = rows - bounds[:-1].repeat_interleave(counts, output_size=len(rows))
        sizes = counts.tolist()
        parts = zip(shapes, local.split(sizes), values.split(sizes), strict=True)
        return [(r, v if width == widest else v[:, :width]) for (_, width), r, v in parts]

    def put_in(self, dense: Tensor, table: int, adds: bool) -> None:
        """Adds one table's gradient to an FP32 tensor of its shape, or else overwrites that."""
        call = call_on(self.plan, self.gradient)
        if len(call.plan.tables) > 1:
            (dense if adds else dense.zero_()).index_add_(0, *self.rows[table])
            return
        put = lib.tote_embedding_dense_gradient if adds else lib.tote_embedding_write_dense_gradient
        call.run(put, *self.arguments(call), ffi.NULL, [call.output("dense", dense)])


class RowGradients:
    """Holds a tote_sparse: rows, numbered through all of a plan's tables, and their gradients.

    It grows without waiting for the device.
    """

    def __init__(self, plan: str, device: torch.device, capacity: int = 0) -> None:
        self._plan = plan
        self._max_entries = 0  # an upper bound on the device's count, so growing needs no sync
        self._is_captured = False
        with torch.inference_mode(False):
            self._count = torch.zeros(1, dtype=torch.int64, device=device)
        self._rows, self._values = self._allocate(capacity)

    def _allocate(self, capacity: int) -> tuple[Tensor, Tensor]:
        width = plan_of(self._plan).info.max_width
        with torch.inference_mode(False):
            values = self._count.new_empty(capacity, width, dtype=torch.float32)
            return self._count.new_empty(capacity), on_reused_memory(values)

    def _struct(self, call: Call) -> Any:
        self._is_captured |= is_capturing(self._count)
        arrays = {"rows": self._rows, "values": self._values, "count": self._count}
        return struct("sparse", **{name: call.output(name, x) for name, x in arrays.items()})

    def may_have_entries(self) -> bool:
        """Tells, without waiting for the device, whether anything was added since clear()."""
        return self._max_entries > 0

    def is_empty(self) -> Tensor:
        """Returns a flag on the device that is set if there are no entries."""
        return self._count == 0

    def in_use(self) -> tuple[Tensor, Tensor]:
        """Returns views of the entries. It waits for the device."""
        count = int(self._count)
        return self._rows[:count], self._values[:count]

    def clear(self) -> None:
        """Drops the entries, and keeps their memory."""
        self._count.zero_()
        self._max_entries = 0

    def drop(self, rows: Tensor) -> None:
        """Removes the entries of some rows. It waits for the device."""
        kept = ~torch.isin(self.in_use()[0], rows)
        entries = [each[kept] for each in self.in_use()]
        self._count.fill_(len(entries[0]))
        for own, rest in zip(self.in_use(), entries, strict=True):
            own.copy_(rest)

    def move(self, device: torch.device) -> None:
        """Moves the entries to a device."""
        self._rows, self._values = self._rows.to(device), self._values.to(device)
        self._count = self._count.to(device)

    def reserve(self, capacity: int) -> None:
        """Grows the memory, if need be, to hold this many entries."""
        held = len(self._rows)
        if capacity > held and self._is_captured:
            raise ToteError(
                f"the gradient may need {capacity} rows, but a captured graph uses its room for "
                f"{held}; call reserve() with the most ids of any step before the capture"
            )
        if capacity > held:
            rows, values = self._allocate(max(capacity, held * 3 // 2))
            rows[:held], values[:held] = self._rows, self._values
            self._rows, self._values = rows, values

    def add(self, source: BatchGradient, step: Any = ffi.NULL) -> None:
        """Appends an entry for each distinct row of a batch. `step` may clamp and freeze."""
        call = call_on(source.plan, self._count)
        self._max_entries += min(source.batch.ids.numel(), call.plan.info.total_rows)
        self.reserve(self._max_entries)
        call.run(lib.tote_embedding_gradient, *source.arguments(call), step, self._struct(call))

    def coalesce(self) -> None:
        """Replaces the entries of each row by their sum, in place. It waits for the device."""
        call = call_on(self._plan, self._count)
        summed = RowGradients(self._plan, self._count.device, self._max_entries)
        call.run(lib.tote_embedding_coalesce, self._struct(call), summed._struct(call))
        self._count.copy_(summed._count)
        for own, result in zip(self.in_use(), summed.in_use(), strict=True):
            own.copy_(result)

    def apply(self, call: Call, tables: Bound, step: Any) -> None:
        """Updates each distinct row once, with the sum of its entries, and drops the entries.

        No Python bytecode runs between the two calls, so an interrupt cannot leave behind a
        gradient that has already been applied.
        """
        sparse = self._struct(call)
        calls = (
            functools.partial(lib.tote_embedding_apply, call.context, *tables, sparse, step),
            functools.partial(lib.tote_zero, call.context, ffi.addressof(sparse, "count")),
        )
        check(next(filter(None, map(functools.partial.__call__, calls)), 0))
