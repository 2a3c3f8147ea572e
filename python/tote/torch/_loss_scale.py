"""Tells a fused update of the scale that a GradScaler gave the loss.

A fused update runs within the backward pass, before the scaler speaks to any optimizer, and PyTorch
has no hook for it. So GradScaler.scale is wrapped, once the first fused module has been made.
"""

import functools
import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.amp import GradScaler

from tote import ToteError
from tote.torch._backward_pass import BackwardPass, current_pass
from tote.torch._batch_gradient import BatchGradient


class LossScale(NamedTuple):
    """Records the scale of the loss that a backward pass started from, and who scaled it."""

    scaler: Any
    scale: Tensor
    thread: int


# This has the time at which each scaler last scaled a loss, until the scaler's update().
_scaled_at: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
# This has the scale of each running pass that started from a scaled loss.
_scales_by_pass: weakref.WeakKeyDictionary[BackwardPass, LossScale] = weakref.WeakKeyDictionary()


@functools.cache
def watch_grad_scalers() -> None:
    """Makes each loss that a GradScaler scales record its scale in the backward pass.

    Subclasses such as ShardedGradScaler have methods of their own, so those are wrapped too.
    """

    def watch_new_subclass(kind: Any, /, **options: Any) -> None:
        super(GradScaler, kind).__init_subclass__(**options)
        _watch(kind)

    _watch(GradScaler)
    GradScaler.__init_subclass__ = classmethod(watch_new_subclass)


def _watch(kind: Any) -> None:
    plain_scale, plain_update = vars(kind).get("scale"), vars(kind).get("update")

    def scale(scaler: Any, outputs: Any) -> Any:
        if not scaler.is_enabled():
            return plain_scale(scaler, outputs)
        if not isinstance(outputs, Tensor):
            each = (scale(scaler, output) for output in outputs)
            return type(outputs)(each) if isinstance(outputs, list | tuple) else each
        scaled = plain_scale(scaler, outputs)
        if scaled.requires_grad:
            _scaled_at[scaler] = time.monotonic_ns()
            if (factor := scaler._get_scale_async()) is not None:
                scaled.register_hook(functools.partial(_record_scale, scaler, factor))
        return scaled

    def update(scaler: Any, *arguments: Any, **named: Any) -> Any:
        _scaled_at.pop(scaler, None)
        return plain_update(scaler, *arguments, **named)

    if plain_scale:
        kind.scale = torch._disable_dynamo(functools.wraps(plain_scale)(scale))
    if plain_update:
        kind.update = functools.wraps(plain_update)(update)
    for subclass in kind.__subclasses__():
        _watch(subclass)


def _record_scale(scaler: Any, scale: Tensor, _: Tensor) -> None:
    current_pass().loss_scale = scale
    _scales_by_pass[current_pass()] = LossScale(scaler, scale, threading.get_ident())


def _refuse_unknown_scale(looked_up_at: int) -> None:
    if _scaled_at and max(_scaled_at.values()) > looked_up_at:
        raise ToteError(
            "a GradScaler has scaled a loss since the lookup, but this backward pass does not "
            "start from that, so fused tables cannot tell whether their gradient is scaled; "
            "call backward() on what scaler.scale() returns, or make the tables with no optimizer "
            "setting and use tote.torch.optim"
        )


def loss_scale_of(backward: BackwardPass, gradients: Sequence[BatchGradient]) -> Tensor | None:
    """Returns the scale that a pass's gradients carry, or None. It raises if that is unknown."""
    if backward.loss_scale is None and _scaled_at:
        _refuse_unknown_scale(min(gradient.looked_up_at for gradient in gradients))
    return backward.loss_scale


def running_loss_scale(looked_up_at: int) -> LossScale | None:
    """Does what loss_scale_of() does, for an update that is made within the running pass."""
    if not (_scaled_at or _scales_by_pass) or torch._C._current_graph_task_id() < 0:
        return None
    # Reentrant checkpointing runs a pass of its own on the thread of the outer, scaled one.
    outer = (x for x in list(_scales_by_pass.values()) if x.thread == threading.get_ident())
    loss_scale = _scales_by_pass.get(current_pass()) or next(outer, None)
    if loss_scale is None:
        _refuse_unknown_scale(looked_up_at)
    return loss_scale


def report_overflow(scaler: Any, skipped: Tensor) -> None:
    """Has a scaler's next update() lower the scale if `skipped` is not 0.

    Ranks exchange scaled gradients, so one of several may not change its scale alone.
    """
    if dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
        return
    found = scaler._per_optimizer_states[id(report_overflow)]["found_inf_per_device"]
    found[skipped.device] = skipped.float().sum() + found.get(skipped.device, 0)
