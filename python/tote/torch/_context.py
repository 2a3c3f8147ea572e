"""Gives the tote_context that each call into the library needs.

csrc/torch/contexts.h caches them, so Python and the native kernels share each thread's contexts.
"""

import atexit
from collections.abc import Iterator
from itertools import count
from typing import Any

import torch
from torch import Tensor

from tote import ToteError
from tote._native import check, ffi, lib, new_context, struct
from tote.torch._library import torch_lib
from tote.torch._tensors import CPU

# These tags go on the operators that call the library. They are unsafe for Inductor's CUDA graphs,
# because a context keeps its scratch memory between calls.
TAGS = [torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe]

# This raises the fault of a program's last calls on a GPU, which no later call has returned.
atexit.register(lambda: check(torch_lib.tote_torch_synchronize_gpus()))


def gpu_index(device: torch.device) -> int:
    """Returns the index of a GPU, or -1 for the CPU."""
    if device == CPU:
        return -1
    if device.type not in ("cpu", "cuda"):
        raise ToteError(f"a tensor is on {device}; move it to the CPU or a GPU")
    return int(device.index) if device.type == "cuda" else -1


def context(device: torch.device) -> Any:
    """Returns this thread's context for a device."""
    found = ffi.new("tote_context **")
    check(torch_lib.tote_torch_context(gpu_index(device), found))
    return found[0]


def create_context(device: torch.device) -> Any:
    """Returns a new context that belongs to the caller, and not to any thread's cache."""
    options = struct("context_options")
    torch_lib.tote_torch_context_options(gpu_index(device), options)
    return new_context(options)


def _own_contexts(device: torch.device) -> Iterator[tuple[Any, int]]:
    """Yields this thread's contexts for a device, each with the bad ids of earlier threads."""
    before = ffi.new("int64_t *")
    for position in count():
        if not (handle := torch_lib.tote_torch_context_at(gpu_index(device), position, before)):
            return
        yield handle, before[0]


def _bad_ids(handle: Any) -> int:
    """Returns the number of bad ids that a context's calls have let through so far."""
    info = struct("context_info")
    check(lib.tote_context_describe(handle, info))
    return int(info.bad_ids)


def trim_scratch() -> None:
    """Frees the scratch memory of this thread's calls on the CPU."""
    for handle, _ in _own_contexts(CPU):
        lib.tote_context_trim(handle)


def synchronize(device: torch.device | str | int) -> int:
    """Waits for Tote's calls on a device, and raises any fault that they found.

    That covers this thread's calls and those of backward passes, on every stream. The CPU reports a
    fault from the call itself, so it needs this only for the result: the number of bad ids that
    `bad_ids="skip"` or `"row_zero"` has let through in those calls so far.

    - `device`: the device to wait for, in any form that torch.device takes.

    Example:

        >>> tables = EmbeddingTables([Table(10, 4)], bad_ids="skip")
        >>> before = tote.torch.synchronize("cpu")
        >>> output = tables(tensor([3, 99]), tensor([0, 2]))
        >>> tote.torch.synchronize("cpu") - before
        1
    """
    place, faults, counts = torch.empty(0, device=device).device, [], {}

    def drain(*_: Tensor) -> None:
        # A graph runs on the current stream, but reports to the context that it was captured in.
        current = context(place)
        for handle, before in sorted(_own_contexts(place), key=lambda each: each[0] != current):
            try:
                check(lib.tote_synchronize(handle))
            except ToteError as fault:
                faults.append(fault)
            counts[handle] = _bad_ids(handle) - before

    drain()
    # A GPU's backward passes run on one of PyTorch's own threads. The only way to reach that
    # thread's contexts is to run another backward pass.
    with torch.inference_mode(False), torch.enable_grad():
        probe = torch.zeros((), device=place, requires_grad=True).neg()
        probe.register_hook(drain)
        probe.backward()
    if faults:
        raise faults[0]
    return int(sum(counts.values()))
