"""The lookups of tote.compat that have a backward pass. Scripted files name their operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tote.torch._ops import BATCH, STEP, Sizes, library, operators


class _Train(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, weights: Tensor | None, rest: Any) -> Tensor:
        plan, tables, ids, offsets, sizes, divisors, dtype, ctx.step = rest
        ctx.save_for_backward(ids, offsets, weights, divisors)
        # The tables are not saved: another batch's update may rightly change them first.
        ctx.rest = plan, tables, None if sizes is None else list(sizes)
        return operators(ids).lookup(plan, tables, ids, offsets, weights, sizes, divisors, dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        if torch.is_grad_enabled():
            raise RuntimeError("Tote's tables have no second derivative; leave out create_graph")
        plan, tables, sizes = ctx.rest
        settings, factors, frozen, wanted = ctx.step
        ids, offsets, weights, divisors = ctx.saved_tensors
        batch, ops = (ids, offsets, weights, sizes, divisors, gradient), operators(gradient)
        of_weights = None
        if weights is not None and ctx.needs_input_grad[1]:
            of_weights = ops.weight_gradient(plan, tables, *batch, settings, wanted)
            of_weights = of_weights.view(weights.shape)
        if ctx.needs_input_grad[0]:
            ops.update(plan, tables, *batch, settings, factors, frozen)
        return None, of_weights, None


def train(
    plan: str,
    tables: Sequence[Tensor],
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sizes,
    divisors: Tensor | None,
    dtype: torch.dtype,
    anchor: Tensor,
    settings: Tensor,
    factors: Tensor | None,
    frozen: Tensor | None,
    wanted: Tensor | None,
    unused: Sequence[Tensor],
) -> Tensor:
    """Looks up bags. If `anchor` requires a gradient, the backward pass updates the tables.

    Scripted files pass an empty list for the last argument.
    """
    step = settings, factors, frozen, wanted
    rest = plan, tables, ids, offsets, batch_sizes, divisors, dtype, step
    return _Train.apply(anchor, weights, rest)


class _Dense(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, table: Tensor, weights: Tensor | None, rest: Any) -> Tensor:
        ctx.plan, ids, offsets, ctx.batch_sizes, divisors, dtype, ctx.wanted = rest
        ctx.save_for_backward(table, ids, offsets, weights, divisors)
        batch = ids, offsets, weights, ctx.batch_sizes, divisors
        return operators(ids).lookup(ctx.plan, [table], *batch, dtype)

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        table, ids, offsets, weights, divisors = ctx.saved_tensors
        batch, ops = (
            (ids, offsets, weights, ctx.batch_sizes, divisors, gradient),
            operators(gradient),
        )
        of_table = of_weights = None
        if ctx.needs_input_grad[0]:
            of_table = ops.dense_gradient(ctx.plan, *batch).view(table.shape).to(table.dtype)
        if weights is not None and ctx.needs_input_grad[1]:
            of_weights = ops.weight_gradient(ctx.plan, [table], *batch, None, ctx.wanted)
            of_weights = of_weights.view(weights.shape)
        return of_table, of_weights, None


def dense(
    plan: str,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sizes,
    divisors: Tensor | None,
    dtype: torch.dtype,
    wanted: Tensor | None,
) -> Tensor:
    """A lookup in tables that lie in one tensor with no gaps, which gets a dense gradient."""
    return _Dense.apply(table, weights, (plan, ids, offsets, batch_sizes, divisors, dtype, wanted))


library.define(
    f"train(str plan, Tensor[] tables, {BATCH}, ScalarType dtype, Tensor anchor, {STEP}, "
    "Tensor? wanted, Tensor[] entries) -> Tensor"
)
library.impl("train", train, "CompositeImplicitAutograd")
library.define(
    f"dense(str plan, Tensor table, {BATCH}, ScalarType dtype, Tensor? wanted) -> Tensor"
)
library.impl("dense", dense, "CompositeImplicitAutograd")
