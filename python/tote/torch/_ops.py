"""Defines the operators on tables, as torch.ops.tote.NAME and as functions of the same names.

They take only tensors and scalars, and declare what they change, so that compilers can trace them.
Each takes a plan (see _plan.py), and most take the tables' tensors and the fields of a Batch. They
have no gradients: _parameters.py, _anchored.py and _autograd.py add those.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tote import ToteError
from tote._native import ffi, lib, struct
from tote.torch._call import Call, Sizes, call_on, prepare
from tote.torch._context import TAGS, context
from tote.torch._plan import plan_of
from tote.torch._results import on_reused_memory
from tote.torch._tensors import CPU, TYPES, view
from tote.torch._tracing import can_skip_dispatcher

# Operators' schemas share these runs of arguments.
BATCH = "Tensor ids, Tensor offsets, Tensor? weights, SymInt[]? batch_sizes, Tensor? divisors"
STEP = "Tensor settings, Tensor? factors, Tensor? frozen"
library = torch.library.Library("tote", "FRAGMENT")


def operators(tensor: Tensor) -> Any:
    """Returns this module's functions, or the registered operators where something is tracing."""
    return sys.modules[__name__] if can_skip_dispatcher(tensor) else torch.ops.tote


def lookup(
    plan: str,
    tables: Sequence[Tensor],
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sizes,
    divisors: Tensor | None,
    dtype: torch.dtype,
    bad_id_count: Tensor | None = None,
) -> Tensor:
    """Looks up each bag's rows, and returns them pooled as the plan says."""
    device = CPU if ids.is_cpu else ids.device
    prepared = prepare(plan, device)
    if not (prepared.plan.far or prepared.plan.separate):  # A lookup reads no state.
        tables = tables[: 2 if prepared.plan.pruned else 1]
    bound = prepared.bind(tables)
    if weights is batch_sizes is divisors is bad_id_count is None and prepared.fast_lookup:
        output = prepared.fast_lookup.look_up(context(device), bound, ids, offsets, dtype)
        if output is not None:
            return output
    call = Call(plan, device)
    shape = call.plan.output_shape(ids, offsets, batch_sizes, dtype)
    batch = call.batch(ids, offsets, weights, batch_sizes, divisors)
    if bad_id_count is not None:
        batch.bad_id_count = call.output("bad_id_count", bad_id_count)
    if dtype not in TYPES:
        raise ToteError(f"dtype is {dtype}; use float32, float16 or bfloat16")
    output = on_reused_memory(ids.new_empty(*shape, dtype=dtype))
    written = output.data_ptr(), output.numel(), TYPES[dtype]
    call.run_on(bound, lib.tote_embedding_forward, batch, [written])
    return output


def fake_lookup(
    plan: str,
    tables: Sequence[Tensor],
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sizes,
    divisors: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    """Returns an unwritten tensor like the result of lookup(), for a tracer."""
    return ids.new_empty(plan_of(plan).output_shape(ids, offsets, batch_sizes, dtype), dtype=dtype)


def weight_gradient(
    plan: str,
    tables: Sequence[Tensor],
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sizes,
    divisors: Tensor | None,
    gradient: Tensor,
    settings: Tensor | None,
    wanted: Tensor | None,
) -> Tensor:
    """Returns the gradient of each id's weight, for the features that `wanted` flags or for all."""
    call = call_on(plan, ids)
    result = ids.new_empty(ids.numel(), dtype=torch.float32)
    call.run_on(
        call.bind(tables),
        lib.tote_embedding_weight_gradient,
        call.batch(ids, offsets, weights, batch_sizes, divisors),
        [call.input("gradient", gradient)],
        call.step(settings),
        ffi.NULL if wanted is None else [call.input("wanted", wanted)],
        [view(result)],
    )
    return result


def _fake_weight_gradient(plan: str, tables: Any, ids: Tensor, *_: Any) -> Tensor:
    return ids.new_empty(ids.numel(), dtype=torch.float32)


def dense_gradient(
    plan: str,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sizes,
    divisors: Tensor | None,
    gradient: Tensor,
) -> Tensor:
    """Returns the FP32 gradient of all tables, laid end to end in one flat tensor."""
    call = call_on(plan, ids)
    result = on_reused_memory(
        ids.new_empty(call.plan.info.dense_count, dtype=torch.float32)
    ).zero_()
    call.run(
        lib.tote_embedding_dense_gradient,
        call.batch(ids, offsets, weights, batch_sizes, divisors),
        [call.input("gradient", gradient)],
        ffi.NULL,
        [view(result)],
    )
    return result


def _fake_dense_gradient(plan: str, ids: Tensor, *_: Any) -> Tensor:
    return ids.new_empty(plan_of(plan).info.dense_count, dtype=torch.float32)


def prefetch(
    plan: str, tables: Sequence[Tensor], ids: Tensor, offsets: Tensor, batch_sizes: Sizes
) -> None:
    """Brings a batch's rows into the cache."""
    call = call_on(plan, ids)
    batch = call.batch(ids, offsets, weights=None, batch_sizes=batch_sizes, divisors=None)
    call.run_on(call.bind(tables), lib.tote_embedding_prefetch, batch)


def flush(plan: str, tables: Sequence[Tensor]) -> None:
    """Writes the cache back to the tables."""
    call = call_on(plan, tables[0])
    call.run_on(call.bind(tables), lib.tote_tables_flush)


def cache_info(plan: str, tables: Sequence[Tensor]) -> dict[str, int]:
    """Returns the fields of tote_cache_info. It waits for the device, so it is not an operator."""
    call, info = call_on(plan, tables[0]), struct("cache_info")
    call.run_on(call.bind(tables), lib.tote_cache_describe, info)
    return {name: getattr(info, name) for name, _ in ffi.typeof(info).item.fields[1:]}


def define(
    function: Callable[..., Any], arguments: str, fake: Callable[..., Tensor] | None = None
) -> None:
    """Registers a function as torch.ops.tote.<name>, with no gradient.

    `arguments` is its schema after `str plan`. It returns a tensor if it has a `fake` kernel, and
    otherwise nothing.
    """
    name = function.__name__
    library.define(
        f"{name}(str plan, {arguments}) -> {'Tensor' if fake else '()'}",
        tags=TAGS,
    )
    library.impl(name, function, "CompositeExplicitAutograd")
    library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"tote::{name}", fake or (lambda *_: None), lib=library)


define(lookup, f"Tensor[] tables, {BATCH}, ScalarType dtype", fake_lookup)
define(
    weight_gradient,
    f"Tensor[] tables, {BATCH}, Tensor gradient, Tensor? settings, Tensor? wanted",
    _fake_weight_gradient,
)
define(dense_gradient, f"{BATCH}, Tensor gradient", _fake_dense_gradient)
define(prefetch, "Tensor(a!)[] tables, Tensor ids, Tensor offsets, SymInt[]? batch_sizes")
define(flush, "Tensor(a!)[] tables")

# TorchScript takes the dtype in Tensor.view(dtype) for a size.
library.define("view_as_type(Tensor(a) tensor, ScalarType dtype) -> Tensor(a)")
library.impl("view_as_type", lambda tensor, dtype: tensor.view(dtype), "CompositeImplicitAutograd")
