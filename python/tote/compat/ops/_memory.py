"""Implements FBGEMM's operators on managed memory, which lies on the host for a GPU to read."""

from __future__ import annotations

from math import prod

import torch
from torch import Tensor

from tote import ToteError
from tote._native import lib
from tote.compat.ops._define import define, define_opaque
from tote.torch._memory import alias, allocate, far_memory
from tote.torch._operator import has_data
from tote.torch._plan import BUFFERS, make_plan
from tote.torch._tensors import CPU


@define_opaque(
    lambda self, sizes: self.new_empty(sizes),
    names=("new_managed_tensor", "new_vanilla_managed_tensor", "new_host_mapped_tensor"),
)
def _new_managed(self: Tensor, sizes: list[int]) -> Tensor:
    """Allocates managed memory as a table of one column, the only way that the library has."""
    if min(sizes, default=1) <= 0:
        return self.new_empty(sizes)
    size = prod(sizes) * self.element_size()
    table = {"rows": -(-size // 4), "width": 1, "placement": lib.TOTE_PLACE_MANAGED}
    memory = allocate(make_plan([table]), self.device)[BUFFERS.index("far_weights")]
    return memory.view(torch.uint8)[:size].view(self.dtype).view(sizes).detach()


@define()
def new_unified_tensor(self: Tensor, sizes: list[int], is_host_mapped: bool) -> Tensor:
    return self.new_empty(0) if self.is_cpu else torch.ops.fbgemm.new_managed_tensor(self, sizes)


@define()
def uvm_storage(t: Tensor) -> bool:
    return has_data(t) and t.untyped_storage().data_ptr() in far_memory


@define()
def is_uvm_tensor(t: Tensor) -> bool:
    return not t.is_cpu and uvm_storage(t)


def _require_managed(t: Tensor) -> None:
    if not uvm_storage(t):
        raise ToteError("t is not in managed memory; make it with new_managed_tensor")


@define()
def uvm_to_cpu(t: Tensor) -> Tensor:
    _require_managed(t)
    return alias(t, CPU)


@define()
def uvm_to_device(self: Tensor, prototype: Tensor) -> Tensor:
    _require_managed(self)
    return alias(self, prototype.device)


@define()
def uvm_to_cpu_clone(t: Tensor) -> Tensor:
    _require_managed(t)
    return t.to("cpu", copy=True)


# These two are hints, which change no result. Tote keeps managed memory on the host.
@define()
def cuda_mem_advise(t: Tensor, advice: int) -> None:
    _require_managed(t)


@define()
def cuda_mem_prefetch_async(t: Tensor, device_t: Tensor | None) -> None:
    _require_managed(t)
