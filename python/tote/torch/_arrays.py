"""Allocates a module's weights, optimizer state and cache, each as a tensor with its own
storage.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tote.torch._memory import alias, allocate
from tote.torch._plan import CACHE, FLOATS, REMAP, UPDATES, Plan, plan_of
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


def split_buffers(plan: Plan, buffers: Sequence[Tensor]) -> Arrays:
    """Returns the arrays that lie in a plan's flat buffers.

    They share that memory but are not views, because torch.save writes a view's whole storage, and
    refuses views of two types.
    """
    device, tables = buffers[UPDATES].device, range(len(plan.tables))
    with torch.inference_mode(False):
        return Arrays(
            [alias(plan.weights(buffers, t), device, alone=True) for t in tables],
            [[alias(x, device, alone=True) for x in plan.states(buffers, t)] for t in tables],
            *(alias(buffers[index], device, alone=True) for index in (REMAP, CACHE, UPDATES)),
        )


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
