"""Allocates a module's weights, optimizer state and cache, each as a tensor with its own
storage.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tote.torch._memory import alias, allocate, keeper_of, rows_at
from tote.torch._plan import (
    CACHE,
    FAR_STATE,
    FAR_WEIGHTS,
    FLOATS,
    REMAP,
    STATE,
    UPDATES,
    WEIGHTS,
    Plan,
    plan_of,
)
from tote.torch._tensors import CPU


class Arrays(NamedTuple):
    """Holds all the tensors of a module whose memory Tote lays out."""

    weights: list[Tensor]
    states: list[list[Tensor]]  # for each table
    remap: Tensor
    cache: Tensor
    updates: Tensor  # the number of optimizer steps so far

    def contents(self) -> list[Tensor]:
        """Returns all that a copy needs, once the cache has been written back."""
        return [*self.weights, self.remap, self.updates, *(x for own in self.states for x in own)]


def weights_at(start: int, table: Any, device: torch.device, owner: Any) -> Tensor:
    """Returns the weights of a tote_table_info, in a buffer that starts at an address."""
    dtype = FLOATS.get(table.type, torch.uint8)
    shape = table.rows, table.row_bytes // dtype.itemsize
    return rows_at(start + table.weight_offset, shape, table.row_stride, dtype, device, owner)


def state_at(start: int, rows: int, state: Any, device: torch.device, owner: Any) -> Tensor:
    """Returns the values of a tote_state_info, in a buffer that starts at an address."""
    shape, stride = (rows, state.width), 4 * state.width
    return rows_at(start + 4 * state.offset, shape, stride, torch.float32, device, owner)


def split_buffers(plan: Plan, buffers: Sequence[Tensor]) -> Arrays:
    """Returns the arrays that lie in a plan's flat buffers.

    They share that memory but are not views, because torch.save writes a view's whole storage, and
    refuses views of two types.
    """
    device, weights = buffers[UPDATES].device, []
    starts, keepers = [x.data_ptr() for x in buffers], [keeper_of(x) for x in buffers]
    states: list[list[Tensor]] = [[] for _ in plan.tables]
    with torch.inference_mode(False):
        for index, table in enumerate(plan.tables):
            at = FAR_WEIGHTS if table.placement else WEIGHTS
            weights.append(weights_at(starts[at], table, device, keepers[at]))
            for state in plan.state_layout(index):
                at = (FAR_STATE if state.is_far else STATE) + state.buffer
                states[index].append(state_at(starts[at], table.rows, state, device, keepers[at]))
        shared = (alias(buffers[at], device, alone=True) for at in (REMAP, CACHE, UPDATES))
        return Arrays(weights, states, *shared)


def allocate_arrays(text: str, device: torch.device) -> Arrays:
    """Returns zeroed arrays for a plan.

    On the CPU they are on huge pages. On a GPU, tables that are placed in host memory use managed
    memory.
    """
    device = torch.empty(0, device=device).device  # with its index
    plan = plan_of(text, CPU if device.type == "meta" else device)
    if device == CPU or (plan.far and device.type != "meta"):
        return split_buffers(plan, allocate(text, device))

    def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=device)

    # Only what PyTorch owns can be sent to another process.
    with torch.inference_mode(False):
        weights = [
            zeros(t.rows, t.width, dtype=FLOATS[t.type])
            if t.type in FLOATS
            else zeros(t.rows, t.row_bytes, dtype=torch.uint8)
            for t in plan.tables
        ]
        states = [
            [zeros(t.rows, state.width) for state in plan.state_layout(index)]
            for index, t in enumerate(plan.tables)
        ]
        remap = zeros(plan.info.remap_bytes, dtype=torch.uint8)
        cache = zeros(plan.info.cache_bytes, dtype=torch.uint8)
        return Arrays(weights, states, remap, cache, zeros(1, dtype=torch.int64))
