"""Loads libtote through cffi, which releases the GIL in every call. Nothing here is public."""

import os
from typing import Any

from tote import ToteError, library_dir
from tote._prototypes import ffi as _ffi

ffi: Any = _ffi
lib: Any = ffi.dlopen(str(library_dir() / "libtote.so.0"))


def text(pointer: Any) -> str:
    """Returns a C string as a Python one."""
    return str(ffi.string(pointer).decode(errors="replace"))


def c_path(argument: str, path: str | os.PathLike[str]) -> bytes:
    """Encodes a path for the library. It refuses a NUL, which C would take for the path's end."""
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ToteError(f"{argument} is {os.fspath(path)!r}; pass a path with no NUL in it")
    return encoded


def check(status: int) -> None:
    """Raises the calling thread's latest error, unless `status` is TOTE_OK."""
    if status:
        raise ToteError(text(lib.tote_last_error()), ffi.string(ffi.cast("tote_status", status)))


def words(enum: str) -> dict[str, int]:
    """Returns the values of the C enum tote_<enum> by their short names.

    A short name is in lower case, without the prefix that all share: TOTE_POOL_SUM is "sum".
    """
    names = {x: name.lower().split("_") for x, name in ffi.typeof(f"tote_{enum}").elements.items()}
    shared = [len(set(column)) > 1 for column in zip(*names.values(), strict=False)].index(True)
    return {"_".join(names[value][shared:]): value for value in sorted(names)}


_STRUCTS: dict[str, tuple[Any, int]] = {}


def struct(name: str, **fields: Any) -> Any:
    """Returns a new tote_<name> with these fields, and with its struct_size set if it has one.

    The caller keeps alive whatever its fields point to.
    """
    if name not in _STRUCTS:
        kind = ffi.typeof(f"tote_{name} *")
        sized = kind.item.fields[0][0] == "struct_size"
        _STRUCTS[name] = kind, ffi.sizeof(kind.item) if sized else 0
    kind, size = _STRUCTS[name]
    if size:
        fields["struct_size"] = size
    return ffi.new(kind, fields)
