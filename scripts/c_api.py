"""Calls Tote's C API on PyTorch tensors, through the package's own cffi binding.

The benchmarks and the peer tests use it, with the package that tote_stage_package lays out.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch  # It loads before libtote, so that both use PyTorch's OpenMP runtime and one pool.

from tote._native import check, ffi, lib, struct, text

__all__ = ["check", "ffi", "lib", "struct", "text"]

TYPES = {
    torch.float32: lib.TOTE_FP32,
    torch.float16: lib.TOTE_FP16,
    torch.bfloat16: lib.TOTE_BF16,
    torch.uint8: lib.TOTE_BYTE,
    torch.bool: lib.TOTE_BYTE,
    torch.int32: lib.TOTE_INT32,
    torch.int64: lib.TOTE_INT64,
}


def call(name: str, *arguments: object) -> None:
    """Calls tote_<name>, and raises ToteError if it fails."""
    check(getattr(lib, f"tote_{name}")(*arguments))


def describe(function: str, kind: str, *arguments: object) -> Any:
    """Returns the tote_<kind> that tote_<function> fills in."""
    info = struct(kind)
    call(function, *arguments, info)
    return info


def array(tensor: torch.Tensor) -> dict[str, int]:
    """Returns the fields of a tote_view or tote_buffer. The caller keeps the tensor alive."""
    assert tensor.is_contiguous()
    return {"data": tensor.data_ptr(), "count": tensor.numel(), "type": TYPES[tensor.dtype]}


def view(tensor: torch.Tensor) -> Any:
    return struct("view", **array(tensor))


def buffer(tensor: torch.Tensor) -> Any:
    return struct("buffer", **array(tensor))


def as_tensor(memory: Any, dtype: torch.dtype) -> torch.Tensor:
    """Returns a tensor over the memory of a tote_buffer."""
    size = memory.count * lib.tote_type_size(memory.type)
    return torch.frombuffer(ffi.buffer(ffi.cast("char *", memory.data), size), dtype=dtype)


def open_context(cleanup: ExitStack, threads: int) -> Any:
    """Returns a CPU context, which is destroyed when `cleanup` closes."""
    context = ffi.new("tote_context **")
    options = struct("context_options", backend=lib.TOTE_BACKEND_CPU, threads=threads)
    call("context_create", options, context)
    cleanup.callback(lib.tote_context_destroy, context[0])
    return context[0]


def create_tables(
    cleanup: ExitStack, threads: int, tables: Sequence[Mapping[str, int]], **options: int
) -> tuple[Any, Any, Any]:
    """Returns a context, an embedding and its zeroed tables, which last until `cleanup` closes."""
    context = open_context(cleanup, threads)
    specs = [struct("table_options", **table) for table in tables]
    packed = ffi.new("tote_table_options[]", [spec[0] for spec in specs])
    plan = struct("embedding_options", tables=packed, table_count=len(specs), **options)
    embedding = ffi.new("tote_embedding **")
    call("embedding_create", context, plan, embedding)
    cleanup.callback(lib.tote_embedding_destroy, embedding[0])
    storage = struct("tables")
    call("tables_alloc", context, embedding[0], storage)
    cleanup.callback(lib.tote_tables_free, context, storage)
    return context, embedding[0], storage
