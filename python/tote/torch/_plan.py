"""Describes a set of tables as a plan, and finds their layout in memory.

A plan is the options of a tote_embedding as JSON text, since an operator can take a string but not
a handle. csrc/torch/plans.h reads it. plan_of() turns the text into a cached Plan, which holds the
handle that the operators use too. A table or buffer is "far" if it is placed in host memory or in a
file, and not in the device's own memory.
"""

import functools
import json
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tote import ToteError
from tote._layout import Layout
from tote._native import ffi, lib
from tote._native import text as c_text
from tote.torch._context import gpu_index, trim_scratch
from tote.torch._library import torch_lib
from tote.torch._results import drop_spare_memory
from tote.torch._tensors import CPU

# An operator's `tables` are in this order. The list may stop early; an unused tensor is empty.
# A plan that is "separate" takes a tensor for each table instead; see csrc/torch/bindings.h.
BUFFERS = (
    *("weights", "remap", "updates", "state0", "state1"),
    *("far_weights", "cache", "far_state0", "far_state1"),
)
WEIGHTS, REMAP, UPDATES, STATE, FAR_WEIGHTS, CACHE, FAR_STATE = 0, 1, 2, 3, 5, 6, 7
FLOATS = {lib.TOTE_FP32: torch.float32, lib.TOTE_FP16: torch.float16, lib.TOTE_BF16: torch.bfloat16}


def make_plan(tables: Sequence[Mapping[str, int]], **options: Any) -> str:
    """Checks fields of tote_table_options and tote_embedding_options, and gives them as text."""
    whole = {"tables": tables, **options}
    text = json.dumps(whole, separators=(",", ":"), default=lambda scalar: scalar.item())
    plan_of(text)
    return text


@functools.lru_cache(maxsize=1024)
def with_optimizer(plan: str, optimizer: int) -> str:
    """Returns the same plan under another tote_optimizer."""
    return make_plan(**json.loads(plan) | {"optimizer": optimizer})


def held(embedding: Any, entry: Any) -> Any:
    """Returns an embedding that ends the hold on its entry in the kernels' cache when it goes."""
    release = torch_lib.tote_torch_release
    return ffi.gc(embedding, lambda _: release(entry))


def _embedding_of(plan: str, device: torch.device) -> Any:
    entry, found = ffi.new("void **"), ffi.new("tote_embedding **")
    message, gpu = ffi.new("char[1024]"), gpu_index(device)
    status = torch_lib.tote_torch_hold_plan(plan.encode(), gpu, entry, found, message, len(message))
    if status:
        raise ToteError(c_text(message), ffi.string(ffi.cast("tote_status", status)))
    return held(found[0], entry[0])


class Plan(Layout):
    """Holds a tote_embedding on one device, and the layout that the library reports for it."""

    def __init__(self, text: str, device: torch.device) -> None:
        self.text, options = text, json.loads(text)
        features = options.get("feature_tables")
        readers = range(len(options["tables"])) if features is None else features
        super().__init__(_embedding_of(text, device), readers)
        self.far = any(table.placement for table in self.tables)
        self.pruned = any(table.remap for table in self.tables)
        is_strict = not options.get("bad_ids") and not self.pruned
        self.ids_fit_int32: bool = is_strict and self.info.total_rows < 2**31  # if they are valid
        self.shapes = tuple((table.rows, table.width) for table in self.tables)

    def output_shape(
        self, ids: Tensor, offsets: Tensor, batch_sizes: Sequence[int] | None, dtype: torch.dtype
    ) -> tuple[int, ...]:
        """Returns the shape of a lookup's output. The sizes may be symbolic."""
        extra = 8 if dtype is torch.uint8 else 0  # a scale and a bias
        return self.shape_for(ids.numel(), offsets.numel(), batch_sizes, extra)

    def counts(self) -> list[int]:
        """Returns the number of elements in each of the BUFFERS."""
        i = self.info
        near = [i.weight_bytes, i.remap_bytes, 1, *i.state_count]
        return [*near, i.far_weight_bytes, i.cache_bytes, *i.far_state_count]


_plans: dict[tuple[str, torch.device], Plan] = {}
# Other modules add their caches with the same keys here, so that entries go when their plan does.
caches_by_plan: list[dict[tuple[str, torch.device], Any]] = [_plans]


def plan_of(text: str, device: torch.device = CPU) -> Plan:
    """Returns the cached Plan for a plan's text on a device."""
    key = text, device
    return _plans.get(key) or _plans.setdefault(key, Plan(text, device))


class PlanLease:
    """Stands for a module's use of the plans for some table shapes, under any options.

    When the last lease of those shapes goes, so do their plans on the CPU, and the scratch memory
    that their calls have grown. A GPU's plans stay, since a captured graph may still use them.
    """

    def __init__(self, shapes: Iterable[tuple[int, int]]) -> None:
        self._shapes = tuple(shapes)
        weakref.finalize(self, _forget_plans, self._shapes).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return lease_plans, (self._shapes,)


_leases: weakref.WeakValueDictionary[Any, PlanLease] = weakref.WeakValueDictionary()


def lease_plans(shapes: Iterable[tuple[int, int]]) -> PlanLease:
    """Returns the lease for tables with these rows and widths, for a module to keep."""
    key = tuple(shapes)
    return _leases.get(key) or _leases.setdefault(key, PlanLease(key))


def _forget_plans(shapes: tuple[tuple[int, int], ...]) -> None:
    for key in [key for key, plan in _plans.copy().items() if plan.shapes == shapes]:
        for cache in caches_by_plan if key[1] == CPU else ():
            cache.pop(key, None)
    torch_lib.tote_torch_drop_plans()
    trim_scratch()
    drop_spare_memory()
