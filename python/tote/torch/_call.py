"""What every call from PyTorch needs: a context, and tensors as the C API's arrays."""

import atexit
import threading
import weakref
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

from tote import ToteError
from tote._native import check, ffi, lib, struct

# A tote_view or tote_buffer, as cffi takes it for a field. `[array]` is a pointer to one.
Array = tuple[int, int, int]

Value = TypeVar("Value")
CPU = torch.device("cpu")
TYPES: dict[torch.dtype, int] = {
    torch.float32: lib.TOTE_FP32,
    torch.float16: lib.TOTE_FP16,
    torch.bfloat16: lib.TOTE_BF16,
    torch.int32: lib.TOTE_INT32,
    torch.int64: lib.TOTE_INT64,
    torch.uint8: lib.TOTE_BYTE,
    torch.bool: lib.TOTE_BYTE,
}

# A context keeps its scratch memory between calls, which Inductor's CUDA graphs do not allow.
TAGS = [
    getattr(torch.Tag, x) for x in ("pt2_compliant_tag", "cudagraph_unsafe") if x in dir(torch.Tag)
]


def choose(argument: str, value: object, choices: Mapping[Any, Value]) -> Value:
    if value not in choices:
        raise ToteError(f"{argument} is {value!r}; use one of {', '.join(map(repr, choices))}")
    return choices[value]


def view(tensor: Tensor | None, name: str = "a tensor") -> Array:
    """A contiguous tensor, which the caller keeps alive. None is an array that is left out."""
    if tensor is None:
        return 0, 0, 0
    if not tensor.is_contiguous():
        raise ToteError(f"{name} has strides {tensor.stride()}; pass it contiguous")
    try:
        return tensor.data_ptr(), tensor.numel(), TYPES[tensor.dtype]
    except KeyError:
        names = "float32, float16 or bfloat16" if tensor.is_floating_point() else "int32 or int64"
        raise ToteError(f"{name} is {tensor.dtype}; convert it to {names}") from None


def device_of(first: Tensor, *others: Tensor | None) -> torch.device:
    """The one device of a call's tensors. The library cannot tell where a pointer leads."""
    device = first.device
    for tensor in others:
        if tensor is not None and tensor.device != device:
            raise ToteError(f"tensors are on {device} and {tensor.device}; move them to one device")
    return device


def is_capturing(tensor: Tensor) -> bool:
    """Tells whether work on a tensor is now being captured into a CUDA graph."""
    return bool(tensor.is_cuda and torch.cuda.is_current_stream_capturing())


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
    own = ffi.gc(made[0], lambda handle, keep=allocator: destroy(handle))
    if allocator is not None:
        _on_gpus.add(own)
    return own


_on_gpus: weakref.WeakSet[Any] = weakref.WeakSet()


@atexit.register
def _report_last_faults() -> None:
    """Raises the fault of a program's last calls on a GPU, which no later call has returned."""
    for own in list(_on_gpus):
        check(lib.tote_synchronize(own))


def _place(device: torch.device) -> tuple[torch.device, int]:
    """A tensor's device, and PyTorch's count of threads or current stream there."""
    if device.type != "cuda":
        return device, torch.get_num_threads()
    return device, torch._C._cuda_getCurrentRawStream(device.index)


def create_context(device: torch.device) -> Any:
    """A context that is no thread's."""
    return _create(*_place(device))


# The contexts of threads that have ended. Destroying a GPU's would stall the whole device.
_idle: defaultdict[Any, list[Any]] = defaultdict(list)


class _ThreadContexts(dict[Any, Any]):
    """One thread's contexts, by the count of threads, or by the GPU and its stream."""

    def __init__(self) -> None:
        self.bad_ids_before: dict[Any, int] = {}  # what each had counted for earlier threads

    def __missing__(self, key: Any) -> Any:
        try:
            own = _idle[key].pop()
            self.bad_ids_before[own] = _bad_ids(own)
        except IndexError:
            own = _create(CPU, key) if type(key) is int else _create(*key)
        return self.setdefault(key, own)

    def __del__(self, idle: Any = _idle, trim: Any = lib.tote_context_trim) -> None:
        for key, own in self.items():
            trim(own)
            idle[key].append(own)


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.made = _ThreadContexts()


_contexts = _Contexts()


def _bad_ids(own: Any) -> int:
    info = struct("context_info")
    check(lib.tote_context_describe(own, info))
    return int(info.bad_ids)


def context(device: torch.device) -> Any:
    """Returns this thread's context for a device."""
    return _contexts.made[torch.get_num_threads() if device == CPU else _place(device)]


def trim_scratch() -> None:
    """Frees the scratch memory of this thread's calls on the CPU."""
    for key, own in list(_contexts.made.items()):
        if type(key) is int:
            lib.tote_context_trim(own)


def synchronize(device: torch.device | str | int) -> int:
    """Waits for the calls on a device, and raises a fault that they found.

    That covers this thread's calls and those of backward passes, on every stream. Returns the count
    of bad ids that a lenient policy has let through in them so far. The CPU never needs it to
    report a fault.
    """
    place, faults, counts = torch.empty(0, device=device).device, [], {}

    def drain(*_: Tensor) -> None:
        # A graph runs on the current stream, but reports to the context that it was captured in.
        made = _contexts.made.items()
        others = [own for key, own in made if (CPU if type(key) is int else key[0]) == place]
        for own in dict.fromkeys([context(place), *others]):
            try:
                check(lib.tote_synchronize(own))
            except ToteError as fault:
                faults.append(fault)
            counts[own] = _bad_ids(own) - _contexts.made.bad_ids_before.get(own, 0)

    drain()
    # A GPU's backward passes run on a thread of PyTorch's, whose context only another can reach.
    with torch.inference_mode(False), torch.enable_grad():
        probe = torch.zeros((), device=place, requires_grad=True).neg()
        probe.register_hook(drain)
        probe.backward()
    if faults:
        raise faults[0]
    return int(sum(counts.values()))
