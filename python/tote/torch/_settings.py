"""Checks an optimizer's settings for a plan. tote/_settings.py says what they mean."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from tote._settings import read_settings, validate_step
from tote._settings import settings_in as settings_in
from tote.torch._context import context
from tote.torch._plan import plan_of
from tote.torch._step_tensor import make_settings, step_of
from tote.torch._tensors import CPU


def checked(plan: str, settings: Mapping[str, Any]) -> tuple[dict[str, Any], Tensor]:
    """Returns the settings as plain numbers, and as the tensor that the operators take."""
    plain, values = read_settings(settings)
    tensor = make_settings(plan, **values)
    check_step(plan, step_of(tensor.tolist()))
    return plain, tensor


def check_step(plan: str, step: Any) -> None:
    """Has the library validate a tote_step."""
    validate_step(context(CPU), plan_of(plan), step)
