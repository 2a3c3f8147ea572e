"""The operators on tables, as torch.ops.tote.NAME and as functions of the same names.

They take tensors and scalars and declare what they change, so that compilers can trace them.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _get_dispatch_mode,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import profiler
from torch.compiler import is_compiling

from tote import ToteError
from tote._native import check, ffi, lib, struct
from tote.torch._binding import Bindings, Bound, FlatBindings
from tote.torch._call import CPU, TAGS, TYPES, context, view
from tote.torch._plan import FLOATS, caches_by_plan, constant_when_compiled, plan_of
from tote.torch._results import fresh
from tote.torch._shortcut import Shortcut

Sizes = Sequence[int] | None
_TRACING_MODE = torch._C._TorchDispatchModeKey.PROXY

# The numbers of tote_step, in the order in which an operator's `settings` holds them as float64 on
# the CPU. In a tensor they can change without a new compilation. Scripted files store such tensors,
# so the first thirteen places are fixed; any other number of tote_step follows them, and is zero
# where a tensor ends before it. The seed takes two places, of 32 bits each.
_FIXED_SETTINGS = (
    *("learning_rate", "epsilon", "beta1", "beta2", "momentum", "eta", "weight_decay"),
    *("max_gradient", "max_norm", "decay", "rounding", "seed_high", "seed"),
)
_NUMBERS = {
    name: float if field.type.cname == "float" else int
    for name, field in ffi.typeof("tote_step").fields[1:]
    if field.type.kind != "struct"
}
SETTINGS = (*_FIXED_SETTINGS, *(name for name in _NUMBERS if name not in _FIXED_SETTINGS))

BATCH = "Tensor ids, Tensor offsets, Tensor? weights, SymInt[]? batch_sizes, Tensor? divisors"
STEP = "Tensor settings, Tensor? factors, Tensor? frozen"
library = torch.library.Library("tote", "FRAGMENT")


def make_settings(plan: str, **values: float) -> Tensor:
    """The defaults of the plan's optimizer, and these values."""
    step = struct("step")
    check(lib.tote_step_defaults(plan_of(plan).embedding, step))
    merged = {name: getattr(step, name) for name in _NUMBERS} | values
    merged["seed_high"], merged["seed"] = divmod(int(merged["seed"]) % 2**64, 2**32)
    numbers = [float(merged[name]) for name in SETTINGS]
    return torch.tensor(numbers, dtype=torch.float64, device="cpu")


def step_of(settings: Sequence[float]) -> Any:
    """Returns the tote_step that the numbers of a `settings` tensor stand for."""
    given = dict(zip(SETTINGS, settings, strict=False))
    given["seed"] = int(given.pop("seed_high")) << 32 | int(given["seed"])
    return struct("step", **{name: _NUMBERS[name](value) for name, value in given.items()})


@constant_when_compiled
def is_exporting() -> bool:
    """Tells torch.export from torch.compile, which PyTorch 2.11 does not do within traced code."""
    return bool(torch.compiler.is_exporting())


def is_eager(tensor: Tensor) -> bool:
    """Tells whether a tensor holds data, and nothing is tracing or transforming the call."""
    return (
        not is_compiling()
        and type(tensor) is Tensor
        and not (tensor.is_meta or _is_tracing() or _are_functorch_transforms_active())
        and not (_len_torch_dispatch_stack() and _get_dispatch_mode(_TRACING_MODE))
    )


def is_plain(tensor: Tensor) -> bool:
    """Tells whether nothing observes operators, so that a call may spare itself the dispatcher."""
    return (
        not is_compiling()
        and type(tensor) is Tensor
        and not (tensor.is_meta or _len_torch_dispatch_stack() or _is_tracing())
        and not (_are_functorch_transforms_active() or profiler._is_profiler_enabled)
    )


def operators(tensor: Tensor) -> Any:
    """Returns this module's functions, or the registered operators where something is tracing."""
    return sys.modules[__name__] if is_plain(tensor) else torch.ops.tote


class _Prepared:
    """What the calls on one plan and device share, since it takes longer than a small lookup."""

    def __init__(self, text: str, device: torch.device) -> None:
        self.device, self.plan = device, plan_of(text, device)
        is_simple = device == CPU and self.plan.pooled and self.plan.widths
        self.shortcut = Shortcut(self.plan) if is_simple else None
        self.bind = (Bindings if self.plan.separate else FlatBindings)(self.plan, device).bind
        self.last_step: tuple[list[float], Any] = [], None  # its settings, and its tote_step


_prepared: dict[tuple[str, torch.device], _Prepared] = {}
caches_by_plan.append(_prepared)


def _prepare(plan: str, device: torch.device) -> _Prepared:
    key = plan, device
    return _prepared.get(key) or _prepared.setdefault(key, _Prepared(plan, device))


class Call:
    """Turns tensors into the arguments of calls on one plan, and keeps what they point to alive.

    Each operation makes its own, so a signal handler may run another in the middle of it.
    """

    __slots__ = ("_kept", "_shared", "bind", "context", "device", "plan")

    def __init__(self, plan: str, device: torch.device) -> None:
        shared = self._shared = _prepare(plan, device)
        self.device, self.plan, self.bind = device, shared.plan, shared.bind
        self.context = context(device)
        self._kept: list[Any] = []

    def keep(self, tensor: Tensor) -> Tensor:
        """Keeps a temporary alive for as long as this object."""
        self._kept.append(tensor)
        return tensor

    def _elsewhere(self, name: str, tensor: Tensor) -> ToteError:
        return ToteError(f"{name} is on {tensor.device}, but the call on {self.device}; move it")

    def input(self, name: str, tensor: Tensor | None) -> tuple[int, int, int]:
        if tensor is None:
            return 0, 0, 0
        if tensor.device != self.device:
            raise self._elsewhere(name, tensor)
        address, kind = tensor.data_ptr(), TYPES.get(tensor.dtype)
        if (
            address
            and kind is not None
            and tensor.is_contiguous()
            and not (address % tensor.itemsize or (kind in FLOATS and tensor.is_neg()))
        ):
            return address, tensor.numel(), kind
        self._kept.append(fresh(tensor.new_empty(tensor.shape)).copy_(tensor))
        return view(self._kept[-1], name)

    def output(self, name: str, tensor: Tensor) -> tuple[int, int, int]:
        if tensor.device != self.device:
            raise self._elsewhere(name, tensor)
        return view(tensor, name)

    def batch(
        self,
        ids: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        sizes: Sizes,
        divisors: Tensor | None,
    ) -> Any:
        batch = _new(_BATCH, (_BATCH_SIZE, self.input("ids", ids), self.input("offsets", offsets)))
        if weights is not None:
            batch.weights = self.input("weights", weights)
        if divisors is not None:
            batch.divisors = self.input("divisors", divisors)
        if sizes is not None:
            self._kept.append(_new("int64_t[]", list(sizes)))
            batch.batch_sizes, batch.batch_size_count = self._kept[-1], len(sizes)
        return batch

    def step(self, settings: Tensor | None, factors: Tensor | None, frozen: Tensor | None) -> Any:
        if settings is None:
            return ffi.NULL
        values, last = settings.tolist(), self._shared.last_step
        if values != last[0]:
            last = self._shared.last_step = values, step_of(values)
        step = _new(_STEP, last[1][0])
        if factors is not None:
            step.table_factors = self.input("factors", factors)
        if frozen is not None:
            step.frozen = self.input("frozen", frozen)
        return step

    def run(self, function: Callable[..., int], *arguments: Any) -> None:
        """Calls a function that takes a context and an embedding, but no tables."""
        check(function(self.context, self.plan.embedding, *arguments))

    def run_on(self, tables: Bound, function: Callable[..., int], *arguments: Any) -> None:
        """Calls a function that takes a context, an embedding and its tables."""
        check(function(self.context, *tables, *arguments))


_new, _STEP = ffi.new, ffi.typeof("tote_step *")
_BATCH, _BATCH_SIZE = ffi.typeof("tote_batch *"), ffi.sizeof("tote_batch")


def call_on(plan: str, tensor: Tensor) -> Call:
    """Starts a call on the tensor's device."""
    return Call(plan, CPU if tensor.is_cpu else tensor.device)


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
    device = CPU if ids.is_cpu else ids.device
    shared = _prepare(plan, device)
    if not (shared.plan.far or shared.plan.separate):  # A lookup reads no state.
        tables = tables[: 2 if shared.plan.pruned else 1]
    bound = shared.bind(tables)
    if weights is batch_sizes is divisors is bad_id_count is None and shared.shortcut:
        output = shared.shortcut.look_up(context(device), bound, ids, offsets, dtype)
        if output is not None:
            return output
    call = Call(plan, device)
    shape = call.plan.output_shape(ids, offsets, batch_sizes, dtype)
    batch = call.batch(ids, offsets, weights, batch_sizes, divisors)
    if bad_id_count is not None:
        batch.bad_id_count = call.output("bad_id_count", bad_id_count)
    if dtype not in TYPES:
        raise ToteError(f"dtype is {dtype}; use float32, float16 or bfloat16")
    output = fresh(ids.new_empty(*shape, dtype=dtype))
    written = output.data_ptr(), output.numel(), TYPES[dtype]
    call.run_on(bound, lib.tote_embedding_forward, batch, [written])
    return output


def fake_lookup(plan: str, _: Any, ids: Tensor, offsets: Tensor, *rest: Any) -> Tensor:
    _, batch_sizes, _, dtype = rest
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
    call = call_on(plan, ids)
    result = ids.new_empty(ids.numel(), dtype=torch.float32)
    call.run_on(
        call.bind(tables),
        lib.tote_embedding_weight_gradient,
        call.batch(ids, offsets, weights, batch_sizes, divisors),
        [call.input("gradient", gradient)],
        call.step(settings, None, None),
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
    call = call_on(plan, ids)
    result = fresh(ids.new_empty(call.plan.info.dense_count, dtype=torch.float32)).zero_()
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
    call = call_on(plan, ids)
    batch = call.batch(ids, offsets, None, batch_sizes, None)
    call.run_on(call.bind(tables), lib.tote_embedding_prefetch, batch)


def flush(plan: str, tables: Sequence[Tensor]) -> None:
    call = call_on(plan, tables[0])
    call.run_on(call.bind(tables), lib.tote_tables_flush)


def cache_info(plan: str, tables: Sequence[Tensor]) -> dict[str, int]:
    """The fields of tote_cache_info. It is no operator, since it waits."""
    call, info = call_on(plan, tables[0]), struct("cache_info")
    call.run_on(call.bind(tables), lib.tote_cache_describe, info)
    return {name: getattr(info, name) for name, _ in ffi.typeof(info).item.fields[1:]}


def define(
    function: Callable[..., Any], arguments: str, fake: Callable[..., Tensor] | None = None
) -> None:
    name = function.__name__
    library.define(
        f"{name}(str plan, {arguments}) -> {'Tensor' if fake else '()'}",
        tags=TAGS,
    )
    library.impl(name, function, "CompositeExplicitAutograd")
    library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # _autograd.py has those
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
