"""Packs an optimizer's settings into the tensor that operators take, and unpacks a tote_step."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tote._native import struct
from tote._settings import LEAST_BETA as LEAST_BETA
from tote._settings import STEP_NUMBERS, step_numbers
from tote.torch._library import torch_lib
from tote.torch._plan import plan_of

# An operator's `settings` is a float64 tensor on the CPU that holds the numbers of tote_step in
# this order. Being in a tensor, they can change without a new compilation. Scripted files store
# such tensors, so the first thirteen places are fixed. Any other number of tote_step follows them,
# and is zero if a tensor ends before it. The seed takes two places, of 32 bits each.
# csrc/torch/settings.c reads them.
_FIXED_SETTINGS = (
    *("learning_rate", "epsilon", "beta1", "beta2", "momentum", "eta", "weight_decay"),
    *("max_gradient", "max_norm", "decay", "rounding", "seed_high", "seed"),
)
SETTINGS = (*_FIXED_SETTINGS, *(name for name in STEP_NUMBERS if name not in _FIXED_SETTINGS))


def make_settings(plan: str, **values: float) -> Tensor:
    """Returns a settings tensor with these fields of tote_step, and defaults for the others."""
    merged = step_numbers(plan_of(plan), values)
    merged["seed_high"], merged["seed"] = divmod(int(merged["seed"]), 2**32)
    numbers = [float(merged[name]) for name in SETTINGS]
    return torch.tensor(numbers, dtype=torch.float64, device="cpu")


def step_of(settings: Sequence[float]) -> Any:
    """Returns the tote_step that the numbers of a `settings` tensor stand for."""
    step = struct("step")
    torch_lib.tote_torch_read_step(settings, len(settings), step)
    return step
