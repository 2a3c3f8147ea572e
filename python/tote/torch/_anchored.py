"""A lookup whose backward pass leaves the tables' gradient with the running BackwardPass.

Compiled code can return only dense tensors, and fused tables return no gradient at all. So these
lookups differentiate a one-element tensor, the anchor, in place of the tables. Whoever owns the
anchor hears of its gradient, after that of every such lookup, and takes the batches from the pass.
"""

import itertools
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tote import ToteError
from tote.torch._backward_pass import current_pass
from tote.torch._batch_gradient import Batch, BatchGradient
from tote.torch._call import TAGS
from tote.torch._ops import BATCH, Sizes, is_eager, library, operators

_serial_numbers = itertools.count()


def save_lookup(ctx: Any, plan: str, tables: Sequence[Tensor], batch: Batch) -> None:
    """Keeps what the backward pass of a lookup needs. Only the ids' weights need the tables."""
    ids, offsets, weights, sizes, divisors = batch
    ctx.plan, ctx.batch_sizes = plan, None if sizes is None else list(sizes)
    read_again = tables if weights is not None and weights.requires_grad else ()
    ctx.save_for_backward(ids, offsets, weights, divisors, *read_again)


def restore_lookup(
    ctx: Any, gradient: Tensor, settings: Tensor | None = None
) -> tuple[Batch, Tensor | None]:
    """Returns the batch that save_lookup kept, and any gradient of its weights."""
    ids, offsets, weights, divisors, *tables = ctx.saved_tensors
    batch = Batch(ids, offsets, weights, ctx.batch_sizes, divisors)
    if not tables:
        return batch, None
    flat = operators(gradient).weight_gradient(ctx.plan, tables, *batch, gradient, settings, None)
    return batch, flat.view(weights.shape)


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
    """The operator for compiled code, which reuses its buffers. Its result keeps it in the graph.

    The serial number keeps a compiler from merging two calls that have the same tensors.
    """
    batch = Batch(ids, offsets, weights, batch_sizes, divisors)
    return _note(anchor, BatchGradient.copied(plan, batch, gradient), refusal, training)


def _note(anchor: Tensor, gradient: BatchGradient, refusal: str, training: bool) -> Tensor:
    if refusal:
        raise ToteError(refusal)
    gradient.from_training = training
    current_pass().noted[anchor.data_ptr()].append(gradient)
    return torch.zeros_like(anchor)


def take_gradients(anchor: Tensor) -> list[BatchGradient]:
    """Returns the gradients that wait for an anchor in the running pass."""
    return current_pass().noted.pop(anchor.data_ptr(), [])


class _AnchoredLookup(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, weights: Tensor | None, arguments: Any) -> Tensor:
        plan, tables, batch, dtype, ctx.settings, *ctx.marks = arguments
        ctx.looked_up_at = time.monotonic_ns()
        ctx.anchor = anchor  # Only its address matters, so its version must not be checked.
        save_lookup(ctx, plan, tables, batch)
        return operators(batch.ids).lookup(plan, tables, *batch, dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        if torch.is_grad_enabled():
            raise ToteError("Tote's tables have no second derivative; leave out create_graph")
        batch, grad_weights = restore_lookup(ctx, gradient, ctx.settings)
        if not ctx.needs_input_grad[0]:
            return None, grad_weights, None
        if not is_eager(gradient):
            marks = *ctx.marks, next(_serial_numbers)
            zero = torch.ops.tote.note_gradient(ctx.plan, ctx.anchor, *batch, gradient, *marks)
        else:
            source = BatchGradient(ctx.plan, batch, gradient)
            source.looked_up_at = ctx.looked_up_at
            zero = _note(ctx.anchor, source, *ctx.marks)
        return zero, grad_weights, None


def anchored_lookup(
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
    """Looks up bags. A `refusal` that is not empty is raised if the anchor gets a gradient."""
    batch = Batch(ids, offsets, weights, batch_sizes, divisors)
    return _AnchoredLookup.apply(
        anchor, weights, (plan, tables, batch, dtype, settings, refusal, training)
    )


library.define(
    f"anchored_lookup(str plan, Tensor[] tables, {BATCH}, ScalarType dtype, Tensor anchor, "
    "Tensor? settings, str refusal, bool training) -> Tensor"
)
library.impl("anchored_lookup", anchored_lookup, "CompositeImplicitAutograd")
library.define(
    f"note_gradient(str plan, Tensor anchor, {BATCH}, Tensor gradient, str refusal, "
    "bool training, int serial_number) -> Tensor",
    tags=TAGS,
)
library.impl("note_gradient", _note_gradient, "CompositeExplicitAutograd")
library.impl("note_gradient", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake(
    "tote::note_gradient", lambda _, anchor, *rest: torch.empty_like(anchor), lib=library
)
