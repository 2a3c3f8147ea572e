"""Turns an optimizer's settings, which have the names that PyTorch uses, into a tote_step."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from tote import ToteError
from tote._layout import Layout
from tote._native import address_of, check, choose, ffi, lib, struct, words

# This maps each setting to its fields in tote_step.
FIELDS = {
    "lr": ("learning_rate",),
    "eps": ("epsilon",),
    "betas": ("beta1", "beta2"),
    "l2_decay": ("decay",),
    "lr_decay": ("learning_rate_decay",),
    "initial_accumulator_value": ("initial_accumulator",),
    "stochastic_rounding": ("rounding",),
    **{name: (name,) for name in ("momentum", "dampening", "nesterov", "eta", "weight_decay")},
    **{name: (name,) for name in ("max_gradient", "max_norm", "seed")},
    **{name: (name,) for name in ("counter_halflife", "clip_ratio", "clip_floor", "lazy_decay")},
    **{name: (name,) for name in ("counter_rate", "counter_strength", "counter_threshold")},
    **{name: (name,) for name in ("counter_start", "max_counter")},
}
# Every optimizer takes 0 for these, so they are listed from the start.
_OFF_AT_FIRST = (
    *("weight_decay", "l2_decay", "max_gradient", "max_norm"),
    *("stochastic_rounding", "seed"),
)
# The library takes a beta2 of 0 for a field that was never set. Here it was chosen, and this value
# gives the same steps.
LEAST_BETA = 1e-30
STEP_NUMBERS = [name for name, x in ffi.typeof("tote_step").fields[1:] if x.type.kind != "struct"]


def choose_optimizer(name: str | None, settings: Mapping[str, Any]) -> tuple[int, dict[str, Any]]:
    """Returns the tote_optimizer that a name and its settings call for, and those settings."""
    known = words("optimizer") | {"adamw": lib.TOTE_ADAM}
    optimizer = choose("optimizer", "sgd" if name is None else name, known)
    if optimizer == lib.TOTE_SGD and settings.get("momentum"):
        optimizer = lib.TOTE_MOMENTUM_SGD
    return optimizer, ({"weight_decay": 0.01} if name == "adamw" else {}) | dict(settings)


def settings_in(step: Any) -> dict[str, Any]:
    """Returns the settings that a tote_step holds. Those that are off may be left out."""
    found: dict[str, Any] = {}
    for name, fields in FIELDS.items():
        values = tuple(_shortest(getattr(step, field)) for field in fields)
        if any(values) or name in _OFF_AT_FIRST:
            found[name] = values if len(values) > 1 else values[0] or 0
    return found


def _shortest(value: float) -> float:
    """Returns 0.9 for the FP32 number 0.89999998."""
    if isinstance(value, int):
        return value
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return next(x for x in rounded if float(ffi.cast("float", x)) == value)


def default_step(layout: Layout) -> Any:
    """Returns a tote_step with the defaults of an embedding's optimizer."""
    step = struct("step")
    check(lib.tote_step_defaults(layout.embedding, step))
    return step


def read_settings(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, float]]:
    """Returns the settings as plain numbers, and those numbers by their fields in tote_step."""
    plain: dict[str, Any] = {}
    values: dict[str, float] = {}
    for name, value in settings.items():
        fields = choose("a setting's name", name, FIELDS)
        try:  # A tensor or an array could be changed in place, unseen.
            given = value if len(fields) > 1 else [value]
            numbers = tuple(int(x) if isinstance(x, Integral) else float(x) for x in given)
            values.update(zip(fields, numbers, strict=True))
        except (TypeError, ValueError):
            wanted = "two numbers" if len(fields) > 1 else "a number"
            raise ToteError(f"{name} is {value!r}; pass {wanted}") from None
        plain[name] = numbers if len(fields) > 1 else numbers[0]
    return plain, values


def step_numbers(layout: Layout, values: Mapping[str, float]) -> dict[str, float]:
    """Returns all the numbers of a tote_step, with defaults for those that are not given."""
    defaults = default_step(layout)
    numbers = {name: getattr(defaults, name) for name in STEP_NUMBERS} | dict(values)
    if defaults.beta2 and numbers["beta2"] == 0:
        numbers["beta2"] = LEAST_BETA
    return numbers | {"seed": int(numbers["seed"]) % 2**64}


def validate_step(context: Any, layout: Layout, step: Any) -> None:
    """Has the library validate a tote_step, by asking for the gradient of an empty batch."""
    count = len(layout.tables)
    offsets, norms = ffi.new("int64_t[1]"), ffi.new("float[]", count)
    batch = struct("batch", offsets=(address_of(offsets), 1, lib.TOTE_INT64), ids_are_rows=1)
    nothing, result = [(0, 0, lib.TOTE_FP32)], [(address_of(norms), count, lib.TOTE_FP32)]
    check(
        lib.tote_embedding_gradient_norms(context, layout.embedding, batch, nothing, step, result)
    )
