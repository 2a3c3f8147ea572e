"""Exposes memory that the library owns as tensors."""

import ctypes
import mmap
import os
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from tote._native import c_path, check, ffi, keeping, lib, owner_of, struct
from tote.torch._context import create_context
from tote.torch._plan import BUFFERS, plan_of
from tote.torch._tensors import CPU

_DTYPES = [
    {"updates": torch.int64}.get(name, torch.float32 if "state" in name else torch.uint8)
    for name in BUFFERS
]
# These map a living buffer's address to the tote_tables that owns it. far_memory has only the
# buffers of tables that are placed in host memory or in a file.
_owners: WeakValueDictionary[int, Any] = WeakValueDictionary()
far_memory: WeakValueDictionary[int, Any] = WeakValueDictionary()


def _storage(address: int, size: int, device: torch.device, owner: Any) -> Any:
    """Returns a storage over an address, which keeps `owner` alive.

    It takes the caller's word for the device, as managed memory needs.

    PyTorch refuses DLPack's managed device type.
    """
    storage = torch._C._construct_storage_from_data_pointer(address, device, size)
    storage.tote_owner = owner  # PyTorch keeps this object for as long as it keeps the storage.
    return storage


def keeper_of(tensor: Tensor) -> Any:
    """Returns an object that keeps a tensor's memory alive."""
    whole = tensor.untyped_storage()
    return whole, _owners.get(whole.data_ptr())  # share_memory_() has `whole` let go of its owner.


def alias(tensor: Tensor, device: torch.device, *, alone: bool = False) -> Tensor:
    """Returns a tensor over the same memory, labelled with any device that can address it.

    If `alone`, its storage covers only this tensor's bytes.
    """
    if not tensor.numel() or tensor.is_meta:
        return torch.empty_like(tensor, device=device)
    whole, first = tensor.untyped_storage(), tensor.storage_offset()
    extent = whole.data_ptr(), whole.nbytes()
    if alone and tensor.is_contiguous():
        extent, first = (tensor.data_ptr(), tensor.nbytes), 0
    storage = _storage(*extent, device, keeper_of(tensor))
    made = torch.empty(0, dtype=tensor.dtype, device=device)
    return made.set_(storage, first, tensor.shape, tensor.stride())


def tensor_at(address: int, size: int, owner: Any) -> Tensor:
    """Returns bytes of the host's memory as a tensor, which keeps their owner alive."""
    made = torch.empty(0, dtype=torch.uint8, device=CPU)
    return made.set_(_storage(address, size, CPU, owner)) if size else made


def rows_at(
    address: int,
    shape: tuple[int, int],
    stride: int,
    dtype: torch.dtype,
    device: torch.device,
    owner: Any,
) -> Tensor:
    """Returns rows that start `stride` bytes apart as a tensor, which keeps their owner alive.

    Its storage covers only these rows.
    """
    if 0 in shape:
        return torch.empty(shape, dtype=dtype, device=device)
    storage = _storage(address, shape[0] * stride, device, owner)
    made = torch.empty(0, dtype=dtype, device=device)
    return made.set_(storage, 0, shape, (stride // dtype.itemsize, 1))


def _tensor(buffer: Any, dtype: torch.dtype, device: torch.device, owner: Any) -> Tensor:
    size, nothing = buffer.count * dtype.itemsize, torch.empty(0, dtype=dtype, device=device)
    if not size:
        return nothing
    _owners[buffer.data] = owner
    if device != CPU:
        return nothing.set_(_storage(buffer.data, size, device, owner))
    start = keeping(ffi.cast("char *", buffer.data), owner)
    return torch.frombuffer(ffi.buffer(start, size), dtype=dtype)


def tensors_of(t: Any, device: torch.device, owner: Any) -> list[Tensor]:
    """Returns the BUFFERS of a tote_tables as tensors, each of which keeps `owner` alive."""
    buffers = [t.weights, t.remap, t.updates, *t.state, t.far_weights, t.cache, *t.far_state]
    with torch.inference_mode(False):
        return [_tensor(*each, device, owner) for each in zip(buffers, _DTYPES, strict=True)]


def take_ownership(t: Any, context: Any, device: torch.device) -> tuple[list[Tensor], Any]:
    """Returns the BUFFERS of the tote_tables `t`, which `context` allocated, and their owner.

    The tables are freed when the last of these goes.
    """
    owner = owner_of(t, context)
    far_memory.update({far.data: owner for far in (t.far_weights, *t.far_state) if far.count})
    return tensors_of(t, device, owner), owner


def _create_buffers(
    text: str, device: torch.device, fill: Any, *arguments: Any
) -> tuple[list[Tensor], Any]:
    """Returns the BUFFERS that `fill` provides, and their tote_tables."""
    context, t = (
        create_context(device),
        struct("tables"),
    )  # Any thread may be the one that frees them.
    check(fill(context, plan_of(text, device).embedding, *arguments, t))
    return take_ownership(t, context, device)


def allocate(text: str, device: torch.device) -> list[Tensor]:
    """Returns all of a plan's BUFFERS, zeroed.

    On the CPU they are on huge pages. On a GPU the far ones, which are in host memory, use managed
    memory.
    """
    device = torch.empty(0, device=device).device  # with its index
    if device == CPU or (device.type != "meta" and plan_of(text).far):
        return _create_buffers(text, device, lib.tote_tables_alloc)[0]
    # Only what PyTorch owns can be sent to another process, or resized as TorchRec does.
    counts = zip(
        plan_of(text, CPU if device.type == "meta" else device).counts(), _DTYPES, strict=True
    )
    with torch.inference_mode(False):
        return [torch.zeros(count, dtype=dtype, device=device) for count, dtype in counts]


def open_file(text: str, path: str | os.PathLike[str], mode: int) -> tuple[list[Tensor], Any]:
    """Returns all BUFFERS of the tables in a file, and the tote_tables that a flush needs."""
    return _create_buffers(text, CPU, lib.tote_tables_open, c_path("file", path), mode)


_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_MADV_HUGEPAGE, _MADV_COLLAPSE = 14, 25


def prefer_huge_pages(tensor: Tensor) -> Tensor:
    """Asks Linux to put a large CPU tensor on huge pages, where lookups are faster.

    The tensor keeps its address. A kernel that cannot oblige refuses, which does no harm.
    """
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.is_cpu
    if is_plain and tensor.nbytes >= 4 << 20 and tensor.is_contiguous():
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        size = (tensor.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
        for advice in _MADV_HUGEPAGE, _MADV_COLLAPSE:
            _madvise(tensor.data_ptr() + skipped, size, advice)
    return tensor
