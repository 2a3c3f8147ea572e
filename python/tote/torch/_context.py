"""Creates and caches the tote_context that each call into the library needs.

A context holds scratch memory, and must not be used by two threads at once. So each thread has its
own: one for each count of PyTorch's CPU threads, and one for each GPU and stream.
"""

import atexit
import threading
import weakref
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from tote import ToteError
from tote._native import check, ffi, lib, struct
from tote.torch._tensors import CPU

# These tags go on the operators that call the library. They are unsafe for Inductor's CUDA graphs,
# because a context keeps its scratch memory between calls.
TAGS = [
    getattr(torch.Tag, x) for x in ("pt2_compliant_tag", "cudagraph_unsafe") if x in dir(torch.Tag)
]


class _Allocator:
    """Gives a GPU context its memory from PyTorch's pool, on the stream that is current."""

    def __init__(self, device: torch.device) -> None:
        blocks: dict[int, Tensor] = {}

        def allocate(_: Any, size: int) -> Any:
            try:
                block = torch.empty(size, dtype=torch.uint8, device=device)
            except RuntimeError:
                return ffi.NULL
            blocks[block.data_ptr()] = block
            return ffi.cast("void *", block.data_ptr())

        def release(_: Any, data: Any, size: int, cast: Any = ffi.cast) -> None:
            del blocks[int(cast("uintptr_t", data))]

        self.allocate = ffi.callback("void *(void *, int64_t)", allocate)
        self.release = ffi.callback("void(void *, void *, int64_t)", release)


def _create(device: torch.device, setting: int) -> Any:
    """Creates a context. `setting` is the number of threads on the CPU, or the stream on a GPU."""
    allocator = None
    if device.type == "cpu":
        options = struct("context_options", backend=lib.TOTE_BACKEND_CPU, threads=setting)
    elif device.type == "cuda":
        allocator = _Allocator(device)
        options = struct(
            "context_options",
            backend=lib.TOTE_BACKEND_HIP if torch.version.hip else lib.TOTE_BACKEND_CUDA,
            device=device.index,
            stream=setting,
            allocate=allocator.allocate,
            release=allocator.release,
        )
    else:
        raise ToteError(f"a tensor is on {device}; move it to the CPU or a GPU")
    made = ffi.new("tote_context **")
    check(lib.tote_context_create(options, made))
    destroy = lib.tote_context_destroy
    handle = ffi.gc(made[0], lambda pointer, keep=allocator: destroy(pointer))
    if allocator is not None:
        _on_gpus.add(handle)
    return handle


_on_gpus: weakref.WeakSet[Any] = weakref.WeakSet()


@atexit.register
def _report_last_faults() -> None:
    """Raises the fault of a program's last calls on a GPU, which no later call has returned."""
    for handle in list(_on_gpus):
        check(lib.tote_synchronize(handle))


def _context_key(device: torch.device) -> tuple[torch.device, int]:
    """Returns the device, and PyTorch's number of threads or its current stream there."""
    if device.type != "cuda":
        return device, torch.get_num_threads()
    return device, torch._C._cuda_getCurrentRawStream(device.index)


def create_context(device: torch.device) -> Any:
    """Returns a new context that belongs to the caller, and not to any thread's cache."""
    return _create(*_context_key(device))


# The contexts of threads that have ended wait here for new threads, since destroying a GPU's
# context would stall the whole device.
_idle: defaultdict[Any, list[Any]] = defaultdict(list)


class _ThreadContexts(dict[Any, Any]):
    """Holds one thread's contexts, by the number of threads, or by the GPU and its stream."""

    def __init__(self) -> None:
        self.bad_ids_before: dict[Any, int] = {}  # what each had counted for earlier threads
        self._thread = threading.get_ident()

    def __missing__(self, key: Any) -> Any:
        try:
            handle = _idle[key].pop()
            self.bad_ids_before[handle] = _bad_ids(handle)
        except IndexError:
            handle = _create(CPU, key) if type(key) is int else _create(*key)
        return self.setdefault(key, handle)

    def __del__(
        self, idle: Any = _idle, trim: Any = lib.tote_context_trim, ident: Any = threading.get_ident
    ) -> None:
        # At exit the main thread runs this for daemon threads, which may still be in a call.
        for key, handle in self.items() if ident() == self._thread else ():
            trim(handle)
            idle[key].append(handle)


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.made = _ThreadContexts()


_contexts = _Contexts()


def _bad_ids(handle: Any) -> int:
    """Returns the number of bad ids that a context's calls have let through so far."""
    info = struct("context_info")
    check(lib.tote_context_describe(handle, info))
    return int(info.bad_ids)


def context(device: torch.device) -> Any:
    """Returns this thread's context for a device."""
    return _contexts.made[torch.get_num_threads() if device == CPU else _context_key(device)]


def trim_scratch() -> None:
    """Frees the scratch memory of this thread's calls on the CPU."""
    for key, handle in list(_contexts.made.items()):
        if type(key) is int:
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
        made = _contexts.made.items()
        others = [handle for key, handle in made if (CPU if type(key) is int else key[0]) == place]
        for handle in dict.fromkeys([context(place), *others]):
            try:
                check(lib.tote_synchronize(handle))
            except ToteError as fault:
                faults.append(fault)
            counts[handle] = _bad_ids(handle) - _contexts.made.bad_ids_before.get(handle, 0)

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
