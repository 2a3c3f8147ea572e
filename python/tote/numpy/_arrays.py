"""Converts what users pass into the arrays that the C API takes, and its memory into arrays."""

import math
import reprlib
from typing import Any, TypeAlias

import numpy as np

from tote import ToteError
from tote._native import address_of, ffi, keeping, lib

Array: TypeAlias = np.ndarray
ArrayLike: TypeAlias = Any

INTS = {np.dtype(np.int64): lib.TOTE_INT64, np.dtype(np.int32): lib.TOTE_INT32}
_FLOAT32 = np.dtype(np.float32)
FLOATS = {_FLOAT32: lib.TOTE_FP32, np.dtype(np.float16): lib.TOTE_FP16}
_TYPES = INTS | FLOATS | {np.dtype(bool): lib.TOTE_BYTE, np.dtype(np.uint8): lib.TOTE_BYTE}
_CACHE_LINE = 64
_cast, _from_buffer, _ADDRESS = ffi.cast, ffi.from_buffer, ffi.typeof("uintptr_t")


def view(array: Array) -> tuple[Any, int, int]:
    """Returns a contiguous array as a tote_view or a tote_buffer. The caller keeps it alive."""
    return _cast(_ADDRESS, _from_buffer(array)), array.size, _TYPES[array.dtype]


def _as_array(name: str, given: ArrayLike) -> Array:
    try:
        return np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        found = f"{name} is {reprlib.repr(given)}, which NumPy cannot take as one array"
        raise ToteError(f"{found}; pass an array, or lists of equal lengths") from error


def _refusal(name: str, given: ArrayLike, array: Array, wanted: str) -> ToteError:
    return ToteError(f"{name} is {reprlib.repr(given)}, of type {array.dtype}; pass {wanted}")


def _usable(array: Array, dtype: Any) -> Array:
    """Returns an array in a type, contiguous and aligned."""
    return array.astype(dtype, order="C", copy=not array.flags.aligned)


def ints(name: str, given: ArrayLike) -> Array:
    """Returns integers as a contiguous array of int32 or int64, copying them only if it must.

    Unsigned ones of 64 bits keep their bits, so that a hash can be the id in a keyed table.
    """
    if type(given) is np.ndarray and given.dtype in INTS and given.flags.carray:
        return given
    array = _as_array(name, given)
    if array.size and array.dtype.kind not in "iu":
        raise _refusal(name, given, array, "integers of up to 64 bits")
    return _usable(array, array.dtype if array.dtype in INTS else np.int64)


def floats(name: str, given: ArrayLike, allows_half: bool = False) -> Array:
    """Returns numbers as a contiguous array of float32, copying them only if it must.

    Unsigned integers are refused, since they are likely to be the bits that weight() shows.
    """
    if type(given) is np.ndarray and given.dtype is _FLOAT32 and given.flags.carray:
        return given
    array = _as_array(name, given)
    if array.dtype.kind not in "fib" and array.dtype.name != "bfloat16":
        raise _refusal(name, given, array, "floats")
    dtype = array.dtype if allows_half and array.dtype in FLOATS else np.float32
    return _usable(array, dtype)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Returns a new array that starts on a cache line, which a large lookup fills faster."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -address_of(_from_buffer(memory)) % _CACHE_LINE)


def fixed_array(count: int, dtype: Any, value: float) -> Array:
    """Returns a new array that cannot be resized, so that a struct may keep its address."""
    array = np.frombuffer(bytearray(count * np.dtype(dtype).itemsize), dtype)
    array.fill(value)
    return array


def read_only_bytes(address: int, size: int, owner: Any) -> Array:
    """Returns the library's memory as an array that keeps `owner` alive.

    NumPy refuses to make it writable, or any array that is derived from it.
    """
    memory = ffi.buffer(keeping(ffi.cast("char *", address), owner), size) if size else b""
    return np.frombuffer(memoryview(memory).toreadonly(), np.uint8)
