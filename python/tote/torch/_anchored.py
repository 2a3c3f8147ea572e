"""Implements the lookup that hands its tables' gradient to the running BackwardPass.

Compiled code can return only dense gradients, and fused tables return none at all. So this lookup
is differentiated with respect to a one-element tensor, the anchor, in place of the tables. Its
backward pass queues the batch and the output's gradient under the anchor's address. Autograd
computes the anchor's gradient after those of all its lookups, and the anchor's owner then calls
take_gradients().
"""

import itertools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tote import ToteError
from tote.torch._backward_pass import current_pass, is_pending
from tote.torch._batch_gradient import BatchGradient
from tote.torch._call import Batch, Sizes
from tote.torch._ops import BATCH, define, library, lookup, weight_gradient
from tote.torch._tracing import is_eager

_serial_numbers = itertools.count()
_queued = [0]  # how many gradients all threads have queued


def save_batch(ctx: Any, batch: Batch, *tables: Tensor) -> None:
    """Saves a batch, and any tables, for the backward pass of an autograd function."""
    ctx.batch_sizes = None if batch.batch_sizes is None else list(batch.batch_sizes)
    ctx.save_for_backward(batch.ids, batch.offsets, batch.weights, batch.divisors, *tables)


def saved_batch(ctx: Any) -> tuple[Batch, list[Tensor]]:
    """Returns the batch and the tables that save_batch() saved."""
    ids, offsets, weights, divisors, *tables = ctx.saved_tensors
    return Batch(ids, offsets, weights, ctx.batch_sizes, divisors), tables


def save_lookup(ctx: Any, plan: str, tables: Sequence[Tensor], batch: Batch) -> None:
    """Saves what a lookup's backward pass needs. Only the per-id weights' gradient reads tables."""
    ctx.plan = plan
    if batch.weights is not None and batch.weights.requires_grad:
        save_batch(ctx, batch, *tables)
    else:
        save_batch(ctx, batch)


def restore_lookup(
    ctx: Any, gradient: Tensor, settings: Tensor | None = None
) -> tuple[Batch, Tensor | None]:
    """Returns the batch that save_lookup() saved, and any gradient of its per-id weights."""
    batch, tables = saved_batch(ctx)
    if not tables or batch.weights is None:
        return batch, None
    flat = weight_gradient(ctx.plan, tables, *batch, gradient, settings, None)
    return batch, flat.view(batch.weights.shape)


def _note_gradient(
    plan: str,
    anchor: Tensor,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sizes,
    divisors: Tensor | None,
    gradient: Tensor,
    refusal: str,
    training: bool,
    serial_number: int,
) -> Tensor:
    """Implements the operator with which compiled code queues a lookup's gradient.

    It copies the tensors, since compiled code reuses its buffers. It returns a zero, so that the
    compiler does not remove the call. The serial number keeps a compiler from merging two calls
    that have the same tensors.
    """
    batch = Batch(ids, offsets, weights, batch_sizes, divisors)
    return queue_gradient(anchor, BatchGradient.copied(plan, batch, gradient), refusal, training)


def queue_gradient(
    anchor: Tensor,
    gradient: BatchGradient,
    refusal: str,
    training: bool,
    zero: Tensor | None = None,
) -> Tensor:
    """Queues a gradient for take_gradients(), and returns a zero as the anchor's own.

    That is an alias of `zero`, which takes no kernel launch, unless something has written to it.
    """
    if refusal:
        raise ToteError(refusal)
    gradient.from_training = training
    current_pass().pending[anchor.data_ptr()].append(gradient)
    _queued[0] += 1
    return torch.zeros_like(anchor) if zero is None or zero._version else zero.detach()


def take_gradients(anchor: Tensor) -> list[BatchGradient]:
    """Returns the gradients that wait for an anchor in the running pass."""
    return current_pass().pending.pop(anchor.data_ptr(), [])


def drop_anchor_gradient(anchor: Tensor) -> None:
    """Sets an anchor's gradient to None, or to zero if another thread may be adding to it.

    Autograd does that without the GIL, between queue_gradient() and take_gradients().
    """
    # Python may switch threads during is_pending(), but not after it. A lock would stay held after
    # an interrupt or a fork.
    before = _queued[0]
    if not is_pending(anchor.data_ptr()) and _queued[0] == before:
        anchor.grad = None
    elif (grad := anchor.grad) is not None:
        grad.zero_()


class _Arguments(NamedTuple):
    plan: str
    tables: Sequence[Tensor]
    batch: Batch
    dtype: torch.dtype
    settings: Tensor | None
    refusal: str
    training: bool
    zero: Tensor | None = None


class _AnchoredLookup(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, weights: Tensor | None, args: _Arguments) -> Tensor:
        ctx.settings, ctx.refusal, ctx.training = args.settings, args.refusal, args.training
        ctx.looked_up_at, ctx.zero = time.monotonic_ns(), args.zero
        ctx.anchor = anchor  # Only its address matters, so its version must not be checked.
        save_lookup(ctx, args.plan, args.tables, args.batch)
        return lookup(args.plan, args.tables, *args.batch, args.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        if torch.is_grad_enabled():
            raise ToteError("Tote's tables have no second derivative; leave out create_graph")
        batch, grad_weights = restore_lookup(ctx, gradient, ctx.settings)
        if not ctx.needs_input_grad[0]:
            return None, grad_weights, None
        if not is_eager(gradient):
            zero = torch.ops.tote.note_gradient(
                ctx.plan,
                ctx.anchor,
                *batch,
                gradient,
                refusal=ctx.refusal,
                training=ctx.training,
                serial_number=next(_serial_numbers),
            )
        else:
            source = BatchGradient(ctx.plan, batch, gradient)
            source.looked_up_at = ctx.looked_up_at
            zero = queue_gradient(ctx.anchor, source, ctx.refusal, ctx.training, ctx.zero)
        return zero, grad_weights, None


def anchored_lookup(
    plan: str,
    tables: Sequence[Tensor],
    batch: Batch,
    dtype: torch.dtype,
    anchor: Tensor,
    settings: Tensor | None,
    refusal: str,
    training: bool,
    zero: Tensor | None = None,
) -> Tensor:
    """Looks up bags, so that the backward pass queues the tables' gradient for the anchor.

    If `refusal` is not empty, the backward pass raises it as an error instead. `training` tells
    whether the module is in training mode. `zero` is for queue_gradient().
    """
    if not is_eager(batch.ids):
        return torch.ops.tote.anchored_lookup(
            plan, tables, *batch, dtype, anchor, settings, refusal, training
        )
    args = _Arguments(plan, tables, batch, dtype, settings, refusal, training, zero)
    return _AnchoredLookup.apply(anchor, batch.weights, args)


def _anchored_lookup_operator(
    plan: str,
    tables: Sequence[Tensor],
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sizes,
    divisors: Tensor | None,
    dtype: torch.dtype,
    anchor: Tensor,
    settings: Tensor | None,
    refusal: str,
    training: bool,
) -> Tensor:
    batch = Batch(ids, offsets, weights, batch_sizes, divisors)
    return _AnchoredLookup.apply(
        anchor, weights, _Arguments(plan, tables, batch, dtype, settings, refusal, training)
    )


library.define(
    f"anchored_lookup(str plan, Tensor[] tables, {BATCH}, ScalarType dtype, Tensor anchor, "
    "Tensor? settings, str refusal, bool training) -> Tensor"
)
library.impl("anchored_lookup", _anchored_lookup_operator, "CompositeImplicitAutograd")
define(
    f"note_gradient(str plan, Tensor anchor, {BATCH}, Tensor gradient, str refusal, "
    "bool training, int serial_number) -> Tensor",
    _note_gradient,
    lambda _, anchor, *args: torch.empty_like(anchor),
)
