"""Looks up bags in a module that trains and has keyed tables, and routes their gradient.

In training, one call admits the ids and gives their rows, and the lookup and its gradient then
treat the tables as ordinary ones. Any other lookup is a single call on the ids, so that a delta
cannot come between finding a row and reading it.

The operators here take the module's handle, and do not declare what they change: a compiler would
otherwise copy the tables. The rows that admission returns keep it ahead of the lookup.
"""

import itertools
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.compiler import is_compiling
from torch.nn import Parameter

from tote import ToteError
from tote.torch._admission import NOT_HELD, module_of
from tote.torch._anchored import anchored_lookup, queue_gradient, restore_lookup, save_lookup
from tote.torch._batch_gradient import BatchGradient
from tote.torch._call import Batch, Sizes
from tote.torch._ops import BATCH, define, fake_lookup, library, lookup
from tote.torch._parameters import HAVE_GROWN, compiled_anchor, gradient_for
from tote.torch._sparse_grad import Term
from tote.torch._tensors import CPU
from tote.torch._tracing import is_eager, is_exporting, is_unobserved

if TYPE_CHECKING:
    from tote.torch._training import EmbeddingTables

_serial_numbers = itertools.count()  # They keep a compiler from merging two calls.
_REFUSAL = (
    "keyed tables cannot be trained in an exported or traced program, under FSDP or torch.func, or "
    "with other tensors in place of their parameters; freeze them, or call the module itself"
)


def _is_recomputing() -> bool:
    """Tells whether a lookup runs within a backward pass, as activation checkpointing has it."""
    return bool(torch._C._current_graph_task_id() != -1)


def _awaits_recomputing() -> bool:
    """Tells the first pass of reentrant checkpointing, which has gradients off, from no_grad()."""
    if torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled() or _is_recomputing():
        return False
    frame: Any = sys._getframe()  # The forward() of an autograd function is among the callers.
    while frame := frame.f_back:
        code = frame.f_code
        if code.co_name == "forward" and code.co_argcount:
            context = frame.f_locals.get(code.co_varnames[0])
            if isinstance(context, BackwardCFunction) and context.next_functions:
                # Within a compiled graph, only no_grad() turns gradients off.
                return type(context).__name__ != "CompiledFunctionBackward"
    return False


def _admit(
    handle: Tensor, ids: Tensor, offsets: Tensor, batch_sizes: Sizes, serial_number: int
) -> tuple[Tensor, Tensor]:
    """Admits a batch's ids, unless they were admitted before, and returns their rows and stamp."""
    tables, batch = module_of(handle), Batch(ids, offsets, None, batch_sizes)
    if _is_recomputing():
        rows, stamp = tables._find(batch), NOT_HELD
    else:
        rows, stamp = tables._admission.admit(tables, batch)
    return rows, torch.tensor(stamp, device=CPU)


def _look_up_without_gradient(
    handle: Tensor, plan: str, tensors: Sequence[Tensor], *batch_and_dtype: Any
) -> Tensor:
    """Looks up bags in training mode while gradients are off."""
    tables, batch = module_of(handle), Batch(*batch_and_dtype[:-1])
    tables._catch_up()
    if _awaits_recomputing():
        tables._admission.admit(tables, batch)
    return lookup(plan, tensors, *batch_and_dtype)


def _gradient_of(
    tables: "EmbeddingTables",
    batch: Batch,
    rows: Tensor | None,
    stamp: Tensor | None,
    gradient: Tensor,
    copies: bool,
) -> BatchGradient:
    """Returns a lookup's gradient, for the rows that its ids have now."""
    when = NOT_HELD if stamp is None else int(stamp)
    on_rows = batch._replace(ids=tables._admission.rows_now(tables, batch, rows, when))
    source = (BatchGradient.copied if copies else BatchGradient)(
        tables._rows_plan, on_rows, gradient
    )
    if tables._are_buffers:
        source.origin = batch.ids.clone() if copies else batch.ids, when
    return source


def _note_keyed_gradient(
    handle: Tensor,
    anchor: Tensor,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sizes,
    divisors: Tensor | None,
    rows: Tensor | None,
    stamp: Tensor | None,
    gradient: Tensor,
    training: bool,
    serial_number: int,
) -> Tensor:
    """Queues the gradient of a compiled lookup for its anchor, as note_gradient does."""
    batch = Batch(ids, offsets, weights, batch_sizes, divisors)
    source = _gradient_of(module_of(handle), batch, rows, stamp, gradient, copies=True)
    return queue_gradient(anchor, source, "", training)


class _Arguments(NamedTuple):
    handle: Tensor
    plan: str
    rows_plan: str
    tensors: Sequence[Tensor]
    batch: Batch
    dtype: torch.dtype
    anchor: Tensor | None  # without which the tables get their gradients directly
    settings: Tensor | None
    admits: bool
    training: bool
    module: Any = None  # It is only kept alive.


class _KeyedLookup(torch.autograd.Function):  # type: ignore[misc]
    """Looks up bags, and is differentiated with respect to an anchor or to the tables."""

    @staticmethod
    def forward(ctx: Any, args: _Arguments, weights: Tensor | None, *targets: Tensor) -> Tensor:
        batch = args.batch
        ctx.args, ctx.looked_up_at = args._replace(batch=None), time.monotonic_ns()  # type: ignore[arg-type]
        ctx.rows = ctx.stamp = None
        save_lookup(ctx, args.plan, args.tensors, batch)
        if not args.admits:
            return lookup(args.plan, args.tensors, *batch, args.dtype)
        admit = _admit if is_unobserved(batch.ids) else torch.ops.tote.admit
        ctx.rows, ctx.stamp = admit(
            args.handle, batch.ids, batch.offsets, batch.batch_sizes, next(_serial_numbers)
        )
        return lookup(args.rows_plan, args.tensors, ctx.rows, *batch[1:], args.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise ToteError("Tote's tables have no second derivative; leave out create_graph")
        args, wanted = ctx.args, ctx.needs_input_grad[2:]
        batch, grad_weights = restore_lookup(ctx, gradient, args.settings)
        if not any(wanted):
            return None, grad_weights, *(None for _ in wanted)
        if not is_eager(gradient):
            found = ctx.rows, ctx.stamp
            zero = torch.ops.tote.note_keyed_gradient(
                args.handle,
                args.anchor,
                *batch,
                *found,
                gradient,
                args.training,
                next(_serial_numbers),
            )
            return None, grad_weights, zero
        tables = module_of(args.handle)
        if args.anchor is None and args.plan != tables._plan:
            raise ToteError(HAVE_GROWN)
        source = _gradient_of(tables, batch, ctx.rows, ctx.stamp, gradient, not tables._are_buffers)
        if args.anchor is not None:
            source.looked_up_at = ctx.looked_up_at
            return None, grad_weights, queue_gradient(args.anchor, source, "", args.training)
        grads = [
            gradient_for(args.tensors[index], [Term(source, index)], False) if is_wanted else None
            for index, is_wanted in enumerate(wanted)
        ]
        return None, grad_weights, *grads


def _keyed_lookup(handle: Tensor, plan: str, rows_plan: str, tensors: Any, *others: Any) -> Tensor:
    args = _Arguments(handle, plan, rows_plan, tensors, Batch(*others[:5]), *others[5:])
    return _KeyedLookup.apply(args, args.batch.weights, args.anchor)


def look_up_keyed(tables: "EmbeddingTables", tensors: Sequence[Tensor], batch: Batch) -> Tensor:
    """Looks up bags in the way that suits the module's mode, and whatever runs or traces it."""
    plan, dtype, handle = tables._plan, tables.output_dtype, tables._admission.handle
    eager = is_eager(batch.ids)
    is_live = eager or (is_compiling() and not is_exporting())
    if not torch.is_grad_enabled():
        if not (tables.training and is_live):
            return lookup(plan, tensors, *batch, dtype)
        run = _look_up_without_gradient if eager else torch.ops.tote.keyed_lookup_without_gradient
        return run(handle, plan, tensors, *batch, dtype)

    own, weights = tables._optimizer, tables._weights()
    if own is not None:
        anchor, settings, refusal = tables._parameters["anchor"], own.tensor, own.refusal(tables)
        trained = [anchor] if anchor.requires_grad else []
    else:
        trained, settings = [weight for weight in weights if weight.requires_grad], None
        is_own = all(isinstance(weight, Parameter) for weight in weights)
        is_own = is_own and not getattr(tables, "_is_fsdp_managed_module", False)
        anchor = None if eager else compiled_anchor(weights, tables._compiled_gradients, False)
        refusal = "" if is_own and (eager or anchor is not None) else _REFUSAL
    if refusal or not is_live:
        anchor = anchor if own is not None else (trained or weights)[0]
        return anchored_lookup(
            plan, tensors, batch, dtype, anchor, settings, refusal or _REFUSAL, True
        )

    options = dtype, anchor, settings, tables.training and len(trained) > 0, tables.training
    if not eager:
        return torch.ops.tote.keyed_lookup(
            handle, plan, tables._rows_plan, tensors, *batch, *options
        )
    args = _Arguments(handle, plan, tables._rows_plan, tensors, batch, *options, tables)
    targets = tensors[: len(weights)] if anchor is None else [anchor]
    return _KeyedLookup.apply(args, batch.weights, *targets)


define(
    "admit(Tensor handle, Tensor ids, Tensor offsets, SymInt[]? batch_sizes, int serial_number) "
    "-> (Tensor, Tensor)",
    _admit,
    lambda handle, ids, *_: (ids.new_empty(ids.numel()), torch.empty_like(handle)),
)
define(
    f"keyed_lookup_without_gradient(Tensor handle, str plan, Tensor[] tables, {BATCH}, "
    "ScalarType dtype) -> Tensor",
    _look_up_without_gradient,
    lambda _, *arguments: fake_lookup(*arguments),
)
define(
    f"note_keyed_gradient(Tensor handle, Tensor anchor, {BATCH}, Tensor? rows, Tensor? stamp, "
    "Tensor gradient, bool training, int serial_number) -> Tensor",
    _note_keyed_gradient,
    lambda _, anchor, *__: torch.empty_like(anchor),
)
library.define(
    f"keyed_lookup(Tensor handle, str plan, str rows_plan, Tensor[] tables, {BATCH}, "
    "ScalarType dtype, Tensor anchor, Tensor? settings, bool admits, bool training) -> Tensor"
)
library.impl("keyed_lookup", _keyed_lookup, "CompositeImplicitAutograd")
