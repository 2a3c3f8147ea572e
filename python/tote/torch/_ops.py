"""The operators on tables, as torch.ops.tote.NAME and as functions of the same names.

They take tensors and scalars and declare what they change, so that compilers can trace them.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tote import ToteError
from tote._native import check, ffi, lib, struct
from tote.torch._call import TYPES, context, view
from tote.torch._plan import BUFFERS, Plan, plan_of

Sizes = Sequence[int] | None

# The fields of tote_step that an operator's `settings` holds, as float64 on the CPU. In a tensor,
# they can change without a new compilation.
SETTINGS = (
    *("learning_rate", "epsilon", "beta1", "beta2", "momentum", "eta", "weight_decay"),
    *("max_gradient", "max_norm", "decay", "rounding", "seed"),
)
_FLOAT_SETTINGS = SETTINGS.index("decay")

BATCH = "Tensor ids, Tensor offsets, Tensor? weights, SymInt[]? batch_sizes"
STEP = "Tensor settings, Tensor? factors, Tensor? frozen"
library = torch.library.Library("tote", "FRAGMENT")


def make_settings(plan: str, **values: float) -> Tensor:
    """The defaults of the plan's optimizer, and these values."""
    step = struct("step")
    check(lib.tote_step_defaults(plan_of(plan).embedding, step))
    merged = {name: getattr(step, name) for name in SETTINGS} | values
    if len(merged) > len(SETTINGS):
        raise ToteError(f"{list(merged)[-1]} is no setting; use one of {', '.join(SETTINGS)}")
    return torch.tensor([float(x) for x in merged.values()], dtype=torch.float64, device="cpu")


def is_plain(tensor: Tensor) -> bool:
    """Whether nothing is tracing, so that a call may spare itself the dispatcher."""
    return (
        not torch.compiler.is_compiling()
        and type(tensor) is Tensor
        and not (tensor.is_meta or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing())
        and not torch._C._are_functorch_transforms_active()
    )


class Call:
    """The arguments of one call into the library. It keeps alive any copies that it makes."""

    __slots__ = ("context", "device", "kept", "plan")

    def __init__(self, plan: str, device: torch.device) -> None:
        self.device = device
        self.context = context(device)
        self.plan: Plan = plan_of(plan, device)
        self.kept: list[Any] = []

    def _elsewhere(self, name: str, tensor: Tensor) -> ToteError:
        return ToteError(f"{name} is on {tensor.device}, but the call on {self.device}; move it")

    def input(self, name: str, tensor: Tensor | None) -> tuple[int, int, int]:
        if tensor is None:
            return 0, 0, 0
        if tensor.device != self.device:
            raise self._elsewhere(name, tensor)
        address = tensor.data_ptr()
        if (
            address
            and tensor.is_contiguous()
            and not (address % tensor.itemsize or tensor.is_neg())
        ):
            kind = TYPES.get(tensor.dtype)
            if kind is not None:
                return address, tensor.numel(), kind
        self.kept.append(tensor.clone(memory_format=torch.contiguous_format))
        return view(self.kept[-1])

    def output(self, name: str, tensor: Tensor) -> tuple[int, int, int]:
        if tensor.device != self.device and not (name.startswith("far") and tensor.is_pinned()):
            raise self._elsewhere(name, tensor)
        return view(tensor)

    def tables(self, tables: Sequence[Tensor]) -> Any:
        if len(tables) == 1:
            return ffi.new(_TABLES, (_TABLES_SIZE, self.output("weights", tables[0])))
        b: list[tuple[int, ...]] = [()] * len(BUFFERS)
        for index, tensor in enumerate(tables):
            if tensor.numel():
                b[index] = self.output(BUFFERS[index], tensor)
        return ffi.new(_TABLES, (_TABLES_SIZE, b[0], b[3:5], b[1], b[2], b[5], b[7:9], b[6]))

    def batch(self, ids: Tensor, offsets: Tensor, weights: Tensor | None, sizes: Sizes) -> Any:
        batch = ffi.new(
            _BATCH, (_BATCH_SIZE, self.input("ids", ids), self.input("offsets", offsets))
        )
        if weights is not None:
            batch.weights = self.input("weights", weights)
        if sizes is not None:
            self.kept.append(ffi.new("int64_t[]", list(sizes)))
            batch.batch_sizes, batch.batch_size_count = self.kept[-1], len(sizes)
        return batch

    def step(self, settings: Tensor | None, factors: Tensor | None, frozen: Tensor | None) -> Any:
        if settings is None:
            return ffi.NULL
        step = ffi.new(_STEP, _step_of(*settings.tolist())[0])
        if factors is not None:
            step.table_factors = self.input("factors", factors)
        if frozen is not None:
            step.frozen = self.input("frozen", frozen)
        return step

    def sparse(self, entries: Sequence[Tensor]) -> Any:
        names = zip(("rows", "values", "count"), entries, strict=True)
        return struct("sparse", **{name: self.output(name, tensor) for name, tensor in names})

    def run(self, function: Callable[..., int], *arguments: Any) -> None:
        check(function(self.context, self.plan.embedding, *arguments))


@functools.lru_cache
def _step_of(*settings: float) -> Any:
    values = *settings[:_FLOAT_SETTINGS], *map(int, settings[_FLOAT_SETTINGS:])
    return struct("step", **dict(zip(SETTINGS, values, strict=True)))


_STEP = ffi.typeof("tote_step *")
_TABLES, _TABLES_SIZE = ffi.typeof("tote_tables *"), ffi.sizeof("tote_tables")
_BATCH, _BATCH_SIZE = ffi.typeof("tote_batch *"), ffi.sizeof("tote_batch")


def lookup(
    plan: str,
    tables: Sequence[Tensor],
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sizes,
    dtype: torch.dtype,
) -> Tensor:
    call = Call(plan, ids.device)
    shape = call.plan.output_shape(ids, offsets, batch_sizes, dtype)
    batch = call.batch(ids, offsets, weights, batch_sizes)
    output = torch.empty(*shape, dtype=dtype, device=call.device)
    if not call.plan.far:  # A lookup reads no state.
        tables = tables[: 2 if call.plan.pruned else 1]
    call.run(lib.tote_embedding_forward, call.tables(tables), batch, [view(output)])
    return output


def _fake_lookup(plan: str, _: Any, ids: Tensor, offsets: Tensor, *rest: Any) -> Tensor:
    _, batch_sizes, dtype = rest
    return ids.new_empty(plan_of(plan).output_shape(ids, offsets, batch_sizes, dtype), dtype=dtype)


def update(
    plan: str,
    tables: Sequence[Tensor],
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sizes,
    gradient: Tensor,
    settings: Tensor,
    factors: Tensor | None,
    frozen: Tensor | None,
) -> None:
    """The fused backward pass."""
    call = Call(plan, ids.device)
    call.run(
        lib.tote_embedding_backward,
        call.tables(tables),
        call.batch(ids, offsets, weights, batch_sizes),
        [call.input("gradient", gradient)],
        call.step(settings, factors, frozen),
    )


def accumulate(
    plan: str,
    entries: Sequence[Tensor],
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sizes,
    gradient: Tensor,
    settings: Tensor,
    frozen: Tensor | None,
) -> None:
    """Appends a batch's gradient to `entries`: the rows, values and count of a tote_sparse."""
    call = Call(plan, ids.device)
    try:
        call.run(
            lib.tote_embedding_gradient,
            call.batch(ids, offsets, weights, batch_sizes),
            [call.input("gradient", gradient)],
            call.step(settings, None, frozen),
            call.sparse(entries),
        )
    except ToteError as error:
        if error.status != "TOTE_TOO_SMALL":
            raise
        advice = "compiled code cannot grow it, so call reserve() with a step's count of ids"
        raise ToteError(f"{error} ({advice})", error.status) from None


def apply(
    plan: str,
    tables: Sequence[Tensor],
    entries: Sequence[Tensor],
    settings: Tensor,
    factors: Tensor | None,
    frozen: Tensor | None,
    loss_scale: Tensor | None,
    skip: Tensor | None,
) -> None:
    call = Call(plan, tables[0].device)
    step = call.step(settings, factors, frozen)
    step.device_loss_scale = call.input("loss_scale", loss_scale)
    step.skip = call.input("skip", skip)
    call.run(lib.tote_embedding_apply, call.tables(tables), call.sparse(entries), step)


def weight_gradient(
    plan: str,
    tables: Sequence[Tensor],
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sizes,
    gradient: Tensor,
    settings: Tensor | None,
    wanted: Tensor | None,
) -> Tensor:
    call = Call(plan, ids.device)
    result = torch.empty(ids.numel(), dtype=torch.float32, device=call.device)
    call.run(
        lib.tote_embedding_weight_gradient,
        call.tables(tables),
        call.batch(ids, offsets, weights, batch_sizes),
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
    gradient: Tensor,
) -> Tensor:
    call = Call(plan, ids.device)
    result = torch.zeros(call.plan.info.dense_count, dtype=torch.float32, device=call.device)
    call.run(
        lib.tote_embedding_dense_gradient,
        call.batch(ids, offsets, weights, batch_sizes),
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
    call = Call(plan, ids.device)
    batch = call.batch(ids, offsets, None, batch_sizes)
    call.run(lib.tote_embedding_prefetch, call.tables(tables), batch)


def flush(plan: str, tables: Sequence[Tensor]) -> None:
    call = Call(plan, tables[0].device)
    call.run(lib.tote_tables_flush, call.tables(tables))


def _define(
    function: Callable[..., Any], arguments: str, fake: Callable[..., Tensor] | None = None
) -> None:
    name = function.__name__
    library.define(
        f"{name}(str plan, {arguments}) -> {'Tensor' if fake else '()'}",
        tags=torch.Tag.pt2_compliant_tag,
    )
    library.impl(name, function, "CompositeExplicitAutograd")
    library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # _autograd.py has those
    torch.library.register_fake(f"tote::{name}", fake or (lambda *_: None), lib=library)


_define(lookup, f"Tensor[] tables, {BATCH}, ScalarType dtype", _fake_lookup)
_define(update, f"Tensor(a!)[] tables, {BATCH}, Tensor gradient, {STEP}")
_define(
    accumulate, f"Tensor(a!)[] entries, {BATCH}, Tensor gradient, Tensor settings, Tensor? frozen"
)
_define(apply, f"Tensor(a!)[] tables, Tensor[] entries, {STEP}, Tensor? loss_scale, Tensor? skip")
_define(
    weight_gradient,
    f"Tensor[] tables, {BATCH}, Tensor gradient, Tensor? settings, Tensor? wanted",
    _fake_weight_gradient,
)
_define(dense_gradient, f"{BATCH}, Tensor gradient", _fake_dense_gradient)
_define(prefetch, "Tensor(a!)[] tables, Tensor ids, Tensor offsets, SymInt[]? batch_sizes")
_define(flush, "Tensor(a!)[] tables")
