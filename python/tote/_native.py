"""Loads libtote through cffi, which releases the GIL in every call. Nothing here is public."""

import os
from collections.abc import Mapping
from typing import Any, TypeVar

from tote import ToteError, library_dir
from tote._prototypes import ffi as _ffi

Value = TypeVar("Value")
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


def choose(argument: str, value: object, choices: Mapping[Any, Value]) -> Value:
    """Returns `choices[value]`, or raises an error that names the argument and the choices."""
    if value not in choices:
        raise ToteError(f"{argument} is {value!r}; use one of {', '.join(map(repr, choices))}")
    return choices[value]


def words(enum: str) -> dict[str, int]:
    """Returns the values of the C enum tote_<enum> by their short names.

    A short name is in lower case, without the prefix that all share: TOTE_POOL_SUM is "sum".
    """
    names = {x: name.lower().split("_") for x, name in ffi.typeof(f"tote_{enum}").elements.items()}
    shared = [len(set(column)) > 1 for column in zip(*names.values(), strict=False)].index(True)
    return {"_".join(names[value][shared:]): value for value in sorted(names)}


def word_for(value: int, choices: Mapping[Any, int]) -> Any:
    """Returns the first of the choices that stands for a value."""
    return next(word for word, each in choices.items() if each == value)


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


def struct_of_numbers(name: str, numbers: Mapping[str, Any]) -> Any:
    """Returns a new tote_<name> with a user's numbers, and refuses one that does not fit."""
    made = struct(name)
    for field, value in numbers.items():
        is_float = isinstance(getattr(made, field), float)
        try:
            setattr(made, field, value if is_float else int(value))
            fits = is_float or getattr(made, field) == value
        except (TypeError, ValueError, OverflowError):
            fits = False
        if not fits:
            found = f"{field} is {value!r}, which is no {'number' if is_float else 'integer'}"
            raise ToteError(f"{found}, or is out of range; pass one that fits")
    return made


def fields_of(info: Any) -> dict[str, int]:
    """Returns all the fields of a struct but its struct_size."""
    return {name: getattr(info, name) for name, _ in ffi.typeof(info).item.fields[1:]}


def address_of(pointer: Any) -> int:
    """Returns a pointer as the integer that the `data` of a tote_view or tote_buffer takes."""
    return int(ffi.cast("uintptr_t", pointer))


def keeping(pointer: Any, *others: Any) -> Any:
    """Returns a copy of a pointer that keeps other objects alive, such as those it leads to."""
    return ffi.gc(pointer, lambda _, kept=others: None)


def new_context(options: Any) -> Any:
    """Returns a new tote_context, which is destroyed when the last reference to it goes."""
    made = ffi.new("tote_context **")
    check(lib.tote_context_create(options, made))
    return ffi.gc(made[0], lib.tote_context_destroy)


def owner_of(tables: Any, context: Any) -> Any:
    """Returns a pointer to tables that `context` has made, which frees them when it goes."""
    free = lib.tote_tables_free
    return ffi.gc(tables, lambda each: free(context, each))
