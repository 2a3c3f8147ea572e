"""The lookups of tote.compat that have a backward pass. Scripted files name their operators."""

import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tote._native import lib
from tote.torch._bad_ids import look_up
from tote.torch._loss_scale import announced_scale, report_overflow, watch_grad_scalers
from tote.torch._ops import BATCH, STEP, Sizes, call_on, define, is_eager, library, operators


def update(
    plan: str,
    tables: Sequence[Tensor],
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sizes,
    divisors: Tensor | None,
    gradient: Tensor,
    settings: Tensor,
    factors: Tensor | None,
    frozen: Tensor | None,
    looked_up_at: int = 0,
) -> None:
    """The fused backward pass. It divides out a GradScaler's scale, and skips an overflow."""
    announced, call = announced_scale(looked_up_at), call_on(plan, ids)
    step = call.step(settings, factors, frozen)
    if announced:
        scale, skipped = announced.scale.to(ids.device), ids.new_zeros(1, dtype=torch.int32)
        step.device_loss_scale = call.input("loss_scale", scale)
        step.skipped = call.output("skipped", skipped)
    call.run_on(
        call.bind(tables),
        lib.tote_embedding_backward,
        call.batch(ids, offsets, weights, batch_sizes, divisors),
        [call.input("gradient", gradient)],
        step,
    )
    if announced:
        report_overflow(announced.scaler, skipped)


class _Train(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, weights: Tensor | None, rest: Any) -> Tensor:
        plan, tables, ids, offsets, sizes, divisors, dtype, ctx.step, bad_id_count = rest
        ctx.looked_up_at = time.monotonic_ns()
        ctx.save_for_backward(ids, offsets, weights, divisors)
        # The tables are not saved: another batch's update may rightly change them first.
        ctx.rest = plan, tables, None if sizes is None else list(sizes)
        return look_up(plan, tables, ids, offsets, weights, sizes, divisors, dtype, bad_id_count)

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
        if ctx.needs_input_grad[0] and is_eager(gradient):
            update(plan, tables, *batch, settings, factors, frozen, ctx.looked_up_at)
        elif ctx.needs_input_grad[0]:
            torch.ops.tote.update(plan, tables, *batch, settings, factors, frozen)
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
    bad_id_count: Tensor | None = None,
) -> Tensor:
    """Looks up bags. If `anchor` requires a gradient, the backward pass updates the tables.

    Scripted files pass an empty list for `unused`.
    """
    watch_grad_scalers()  # A scripted file runs no constructor.
    step = settings, factors, frozen, wanted
    rest = plan, tables, ids, offsets, batch_sizes, divisors, dtype, step, bad_id_count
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


define(update, f"Tensor(a!)[] tables, {BATCH}, Tensor gradient, {STEP}")
library.define(
    f"train(str plan, Tensor[] tables, {BATCH}, ScalarType dtype, Tensor anchor, {STEP}, "
    "Tensor? wanted, Tensor[] entries, Tensor(a!)? bad_id_count=None) -> Tensor"
)
library.impl("train", train, "CompositeImplicitAutograd")
library.define(
    f"dense(str plan, Tensor table, {BATCH}, ScalarType dtype, Tensor? wanted) -> Tensor"
)
library.impl("dense", dense, "CompositeImplicitAutograd")
