"""Turns an annotated function into a custom operator, with its fake kernel and its gradient.

The function gets contiguous tensors on one device. It makes its results, and fills them if they
are real, so it serves as its own fake kernel.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.compiler import is_compiling

from tote import ToteError
from tote._native import lib
from tote.torch._call import TYPES, Array, choose, device_of, view

F = TypeVar("F", bound=Callable[..., Any])
SymInt = int  # a size that may vary between the calls of a compiled graph
Gradients = dict[str, Any]  # by the name of the argument

_library = torch.library.Library("tote", "FRAGMENT")
_FORMS = {
    name: getattr(lib, f"TOTE_{name.upper()}") for name in ("offsets", "lengths", "starts", "ends")
}
_SAME_SIZE = {1: lib.TOTE_BYTE, 2: lib.TOTE_FP16, 4: lib.TOTE_INT32, 8: lib.TOTE_INT64}


def form_of(form: str) -> int:
    return choose("form", form, _FORMS)


def cut(segments: Tensor | None, form: str) -> tuple[Array, int]:
    """A tote_segments."""
    return view(segments), form_of(form)


def segment_count(segments: Tensor, form: str) -> int:
    count: int = segments.numel()
    return cast(int, torch.sym_max(count - 1, 0)) if form == "offsets" else count


def moved(tensor: Tensor | None) -> Array:
    """An array that is only copied, so that any type of the same size stands for its own."""
    if tensor is None or tensor.dtype in TYPES or tensor.element_size() not in _SAME_SIZE:
        return view(tensor)
    return tensor.data_ptr(), tensor.numel(), _SAME_SIZE[tensor.element_size()]


def is_real(tensor: Tensor) -> bool:
    return type(tensor) in _PLAIN and not tensor.is_meta


def unknown_size() -> int:
    """In a fake kernel, a size that depends on the data."""
    context = torch.library.get_ctx()
    if context is None:
        raise ToteError("a result's size depends on data that meta tensors lack; pass the total")
    return cast(int, context.new_dynamic_size())


def total_of(segments: Tensor, form: str) -> int:
    """The rows that segments cover. On a GPU this waits."""
    if form == "starts":
        raise ToteError("form is 'starts', which gives the last segment no end; pass the total")
    if not is_real(segments):
        return unknown_size()
    return max(int((segments if form == "lengths" else segments.view(-1)[-1:]).sum()), 0)


# ---- Schemas


def _schema_type(annotation: str) -> str:
    annotation = annotation.replace(" | None", "?").replace("None", "()")
    annotation = annotation.replace("torch.dtype", "ScalarType").replace("torch.device", "Device")
    for _ in range(annotation.count("[")):
        annotation = re.sub(r"(?:list|Sequence)\[(\w+(?:\[\])*)\]", r"\1[]", annotation)
    return re.sub(r"^tuple\[(.*)\]$", r"(\1)", annotation)


def schema_of(function: Callable[..., Any], mutates: Sequence[str] = ()) -> str:
    """The part after the name. The function's module must keep its annotations as text."""
    signature, arguments = inspect.signature(function), []
    for name, parameter in signature.parameters.items():
        kind = _schema_type(parameter.annotation)
        if name in mutates:
            kind = kind.replace("Tensor", f"Tensor({'abcd'[mutates.index(name)]}!)")
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        arguments.append(f"{kind} {name}{default}")
    return f"({', '.join(arguments)}) -> {_schema_type(signature.return_annotation)}"


# ---- Calls

_PLAIN = frozenset({Tensor, torch.nn.Parameter})
_SCALARS = frozenset({int, float, bool, str, type(None), torch.dtype})
_OBSERVERS = (
    torch._C._len_torch_dispatch_stack,
    torch._C._is_torch_function_mode_enabled,
    torch._C._is_tracing,
    torch._C._are_functorch_transforms_active,
)


def _is_direct(arguments: list[Any]) -> bool:
    """Whether the dispatcher, which costs more than a small kernel, would have nothing to do."""
    device = None
    for each in arguments:
        kind = type(each)
        if kind in _SCALARS:
            continue
        if kind is list or kind is tuple:
            arguments += each
            continue
        if kind not in _PLAIN or not each.is_contiguous():
            return False
        if each.requires_grad and torch.is_grad_enabled():
            return False
        if device is None:
            device = each.device
        elif device != each.device:
            return False
    modes, function_modes, traces, transforms = _OBSERVERS
    return not (modes() or function_modes() or traces() or transforms())


def _map(change: Callable[[Any], Any], argument: Any, kind: type = Tensor) -> Any:
    if type(argument) is list:
        return [change(each) if isinstance(each, kind) else each for each in argument]
    return change(argument) if isinstance(argument, kind) else argument


def _tensors(arguments: Iterable[Any]) -> list[Tensor]:
    found: list[Tensor] = []
    for argument in arguments:
        _map(found.append, argument)
    return found


def operator(kernel: F) -> F:
    """Defines torch.ops.tote.<name>. Its results have no gradient until `gradient` gives one."""
    name = kernel.__name__
    _library.define(name + schema_of(kernel), tags=[torch.Tag.pt2_compliant_tag])
    overload = getattr(torch.ops.tote, name).default

    def run(*arguments: Any) -> Any:
        if tensors := _tensors(arguments):
            device_of(*tensors)
        return kernel(*[_map(Tensor.contiguous, each) for each in arguments])

    def call(*arguments: Any, **named: Any) -> Any:
        if not is_compiling() and _is_direct([*arguments, *named.values()]):
            return kernel(*arguments, **named)
        return overload(*arguments, **named)

    def with_autograd(*arguments: Any) -> Any:
        rule = _rules.get(name)
        if rule and torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
            return rule.record(call, arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return overload(*arguments)

    _library.impl(name, run, "CompositeExplicitAutograd")
    _library.impl(name, with_autograd, "Autograd")
    torch.library.register_fake(overload, run, lib=_library)
    return cast(F, functools.wraps(kernel)(call))


# ---- Gradients


class _Rule:
    def __init__(
        self, function: Any, backward: Callable[..., Gradients], shapes: Sequence[str], unless: str
    ) -> None:
        parameters = inspect.signature(function).parameters
        self.defaults = {name: each.default for name, each in parameters.items()}
        self.backward, self.shapes, self.unless = backward, shapes, unless
        self.gives_list = function.__annotations__["return"].startswith("list")

    def record(self, call: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        # The dispatcher leaves out the last arguments if they have their defaults.
        named = self.defaults | dict(zip(self.defaults, arguments, strict=False))
        results = _Recorded.apply(self, call, named, *_tensors(arguments))
        return list(results) if self.gives_list else results


class _Saved(int):
    """A tensor's place among those saved."""


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, rule: _Rule, call: Callable[..., Any], named: Any, *_: Tensor) -> Any:
        saved: list[Tensor] = []

        def save(tensor: Tensor) -> _Saved:
            saved.append(tensor)
            return _Saved(len(saved) - 1)

        ctx.rule, ctx.named, ctx.inputs = rule, {}, []
        shapes = () if named.get(rule.unless) else rule.shapes
        for name, argument in named.items():
            ctx.named[name] = _map(Tensor.size if name in shapes else save, argument)
            ctx.inputs += [(name, i) for i in range(len(_tensors([argument])))]
        ctx.save_for_backward(*saved)
        results = call(*named.values())
        return tuple(results) if rule.gives_list else results

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        load = ctx.saved_tensors.__getitem__
        named = {name: _map(load, each, _Saved) for name, each in ctx.named.items()}
        needs = zip(ctx.inputs, ctx.needs_input_grad[3:], strict=True)
        needed = {name for (name, _), wanted in needs if wanted}
        found = ctx.rule.backward(SimpleNamespace(**named, needed=needed), *given)
        gradients = [(found.get(name), i) for name, i in ctx.inputs]
        return None, None, None, *(each[i] if type(each) is list else each for each, i in gradients)


_rules: dict[str, _Rule] = {}


def gradient(function: Callable[..., Any], *shapes: str, unless: str = "") -> Callable[[F], F]:
    """Gives an operator its gradient: a function of the call, then of the results' gradients.

    The call has the arguments by name, but only the shapes of those in `shapes`, unless the flag
    that `unless` names is set. Its `needed` has the names of those that want a gradient.
    """

    def attach(backward: F) -> F:
        _rules[function.__name__] = _Rule(function, backward, shapes, unless)
        return backward

    return attach


def last_gradient(kernel: F) -> F:
    """An operator that computes a gradient, and refuses to be differentiated in turn."""

    def refuse(*_: Any) -> Gradients:
        raise ToteError(f"{kernel.__name__} has no gradient; differentiate only once")

    function = operator(kernel)
    gradient(function)(refuse)
    return function
