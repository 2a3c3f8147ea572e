"""Converts tensors into the arrays that the C API takes."""

import torch
from torch import Tensor

from tote import ToteError
from tote._native import lib

# The fields of a tote_view or tote_buffer: address, element count and tote_type. cffi takes such a
# tuple for a struct's field, and the list `[array]` for a pointer to one.
Array = tuple[int, int, int]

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


def view(tensor: Tensor | None, name: str = "a tensor") -> Array:
    """Returns a contiguous tensor as a tote_view.

    The caller must keep the tensor alive. None gives the empty view, which stands for an array that
    is left out.
    """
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
    """Returns the device that all of a call's tensors are on, and raises if they differ.

    The library cannot check this, since it sees only pointers.
    """
    device = first.device
    for tensor in others:
        if tensor is not None and tensor.device != device:
            raise ToteError(f"tensors are on {device} and {tensor.device}; move them to one device")
    return device


def is_capturing(tensor: Tensor) -> bool:
    """Tells whether work on a tensor is now being captured into a CUDA graph."""
    return bool(tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def wrong_device(name: str, tensor: Tensor, device: torch.device) -> ToteError:
    """Returns the error for a tensor that is not on the device of its call."""
    return ToteError(f"{name} is on {tensor.device}, but the call on {device}; move it")
