"""Tells a fused update of the scale that a GradScaler gave the loss.

A fused update runs within the backward pass, before the scaler speaks to any optimizer, and PyTorch
has no hook for it. So GradScaler.scale is wrapped, once the first fused module has been made.
"""

import functools
import time
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.amp import GradScaler

from tote import ToteError
from tote.torch._backward_pass import BackwardPass, current_pass
from tote.torch._batch_gradient import BatchGradient

# When each scaler last scaled a loss, until its update().
_scaled_at: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


@functools.cache
def watch_grad_scalers() -> None:
    """Has each loss that a GradScaler scales announce its scale to the backward pass."""
    plain_scale, plain_update = GradScaler.scale, GradScaler.update

    @functools.wraps(plain_scale)
    def scale(scaler: Any, outputs: Any) -> Any:
        if not scaler.is_enabled():
            return plain_scale(scaler, outputs)
        if not isinstance(outputs, Tensor):
            each = (scale(scaler, output) for output in outputs)
            return type(outputs)(each) if isinstance(outputs, list | tuple) else each
        scaled = plain_scale(scaler, outputs)
        if scaled.requires_grad:
            _scaled_at[scaler] = time.monotonic_ns()
            scaled.register_hook(functools.partial(_announce, scaler._get_scale_async()))
        return scaled

    @functools.wraps(plain_update)
    def update(scaler: Any, *arguments: Any, **named: Any) -> None:
        _scaled_at.pop(scaler, None)
        plain_update(scaler, *arguments, **named)

    GradScaler.scale, GradScaler.update = torch._disable_dynamo(scale), update


def _announce(scale: Tensor, _: Tensor) -> None:
    current_pass().loss_scale = scale


def loss_scale_of(backward: BackwardPass, gradients: Sequence[BatchGradient]) -> Tensor | None:
    """Returns the scale that a pass's gradients carry, or None. It raises if that is unknown."""
    if backward.loss_scale is not None or not _scaled_at:
        return backward.loss_scale
    if max(_scaled_at.values()) > min(gradient.looked_up_at for gradient in gradients):
        raise ToteError(
            "a GradScaler has scaled a loss since the lookup, but this backward pass does not "
            "start from that, so fused tables cannot tell whether their gradient is scaled; "
            "call backward() on what scaler.scale() returns, or make the tables with no optimizer "
            "setting and use tote.torch.optim"
        )
    return None
