"""Gives the operators of csrc/torch their Python function, their fake kernel and their gradient.

An operator is declared by a function with its name, its arguments and its documentation. The body
of that function is only the fake kernel, which makes empty results for compilers and for meta
tensors. A call of the function goes through the dispatcher to the kernel in C.

The stable ABI has no autograd, so an operator's kernel for that is in Python, and converting the
arguments for it can cost more than a small call. A function is in Python already. So in an eager
call it applies the gradient's rule itself, and calls the operator's twin in torch.ops.tote_native,
which has only the kernel in C.
"""

from __future__ import annotations

import functools
import inspect
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _any_requires_grad, _dispatch_call_boxed, _set_grad_enabled
from torch.autograd import forward_ad
from torch.overrides import has_torch_function
from torch.utils._pytree import tree_leaves

from tote import ToteError
from tote.torch._context import TAGS
from tote.torch._library import as_tote_error, define_native, native_schema
from tote.torch._tensors import device_of
from tote.torch._tracing import is_unobserved

F = TypeVar("F", bound=Callable[..., Any])
SymInt = int  # a size that may vary between the calls of a compiled graph
Rule = Callable[[Any, Any], Any]  # See gradient().

_library = torch.library.Library("tote", "FRAGMENT")
_twins = torch.library.Library("tote_native", "FRAGMENT")
_rules: dict[str, tuple[Rule, type]] = {}  # Each operator's rule, and the type of its calls.
# A kernel in Python passes a call on to these dispatch keys. Its lists are its own, so it also
# skips the kernel of spare_callers_lists().
_LATER_KEYS = torch._C._after_autograd_keyset.remove(torch.DispatchKey.BackendSelect)
_KERNEL_KEYS = [
    torch.DispatchKeySet(each) for each in (torch.DispatchKey.CPU, torch.DispatchKey.CUDA)
]


def segment_count(segments: Tensor, form: str) -> int:
    """Returns the number of segments that a tensor of this form describes."""
    count: int = segments.numel()
    return cast(int, torch.sym_max(count - 1, 0)) if form == "offsets" else count


def has_data(tensor: Tensor) -> bool:
    """Tells whether a tensor has memory, unlike a meta tensor or a tracer's fake one."""
    return type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_meta


def unknown_size() -> int:
    """Returns a symbolic size that depends on the data, for use in a fake kernel."""
    context = torch.library.get_ctx()
    if context is None:
        raise ToteError("a result's size depends on data that meta tensors lack; pass the total")
    return cast(int, context.new_dynamic_size())


def given_or_unknown(total: int | None) -> int:
    """Returns a size that the caller may have passed, or else one that depends on the data."""
    return unknown_size() if total is None else total


def _tensors_in(arguments: Sequence[Any]) -> list[Tensor]:
    return [each for each in tree_leaves(arguments) if isinstance(each, Tensor)]


def _redispatcher(library: torch.library.Library, name: str) -> Any:
    """Returns the function in C++ behind an operator's redispatch(), which saves a Python frame."""
    return getattr(getattr(torch.ops, library.ns), name).default._handle.redispatch_boxed


def spare_callers_lists(library: torch.library.Library, name: str) -> None:
    """Keeps a kernel in C from emptying the lists of tensors that TorchScript passes it.

    The stable ABI moves the tensors out of such a list, which a script may use again. A call that
    passes through Python gets a copy. Of the keys that a kernel can have, only BackendSelect is
    also active in inference mode.
    """
    redispatch = _redispatcher(library, name)

    def kernel(keys: torch.DispatchKeySet, *arguments: Any) -> Any:
        return redispatch(keys & _LATER_KEYS, *arguments)

    if "Tensor[]" in native_schema(library, name).partition("->")[0]:
        library.impl(name, kernel, "BackendSelect", with_keyset=True)


def _is_plain(arguments: Sequence[Any]) -> bool:
    """Tells whether a call is eager, and nothing would see that it goes to the operator's twin."""
    first = arguments[0] if arguments else None
    return (
        is_unobserved(first[0] if type(first) is list and first else first)
        and forward_ad._current_level < 0
        and not has_torch_function(arguments)
    )


def operator(fake: F) -> F:
    """Defines torch.ops.tote.<name> from its fake kernel, and returns a function that calls it.

    The operator also takes the function's keyword-only arguments by position. Unless `gradient`
    gives it a rule, PyTorch warns of a backward pass through it.
    """
    name, names = fake.__name__, list(inspect.signature(fake).parameters)

    def run_fake(*arguments: Any) -> Any:
        if tensors := _tensors_in(arguments):
            device_of(*tensors)
        return fake(**dict(zip(names, arguments, strict=False)))

    define_native(_library, name, TAGS)
    spare_callers_lists(_library, name)
    overload = getattr(torch.ops.tote, name).default
    torch.library.register_fake(overload, run_fake, lib=_library)

    define_native(_twins, name, TAGS)
    _twins.impl(name, torch.library.fallthrough_kernel, "Autograd")
    _twins.impl(name, run_fake, "Meta")  # It names a meta tensor that is among real ones.
    twin = getattr(torch.ops.tote_native, name).default._handle

    def call(*arguments: Any, **named: Any) -> Any:
        try:
            if _is_plain(arguments):
                if not (is_grad_enabled() and _any_requires_grad(*arguments, **named)):
                    return _dispatch_call_boxed(twin, *arguments, **named)
                if name in _rules:
                    results = _dispatch_call_boxed(twin, *arguments, **named)
                    rule, call_type = _rules[name]
                    return rule(call_type(*arguments, **named), results)
            return overload(*arguments, **named)
        except RuntimeError as error:
            raise as_tote_error(error) from error.__cause__

    return cast(F, functools.wraps(fake)(call))


# ---- Gradients


def _refuse_tangents(name: str, arguments: Sequence[Any]) -> None:
    """Raises if forward-mode differentiation would take the results for constants."""
    if any(forward_ad.unpack_dual(each).tangent is not None for each in _tensors_in(arguments)):
        raise ToteError(f"{name} has no forward-mode derivative; use a backward pass")


def register_autograd(
    library: torch.library.Library, name: str, record: Callable[..., Any], *keys: str
) -> None:
    """Has `record(active_keys, arguments)` make those calls of an operator that need a gradient."""
    redispatch = _redispatcher(library, name)

    def kernel(active: torch.DispatchKeySet, *arguments: Any) -> Any:
        if forward_ad._current_level >= 0:
            _refuse_tangents(name, arguments)
        if is_grad_enabled() and _any_requires_grad(*arguments):
            return record(active, arguments)
        return redispatch(active & _LATER_KEYS, *arguments)

    for key in keys:
        library.impl(name, kernel, key, with_keyset=True)


def register_rule(
    library: torch.library.Library,
    name: str,
    function: Any,
    rule: Rule,
    *keys: str,
    is_composite: bool = False,
) -> type:
    """Gives an operator a rule, as gradient() explains, and returns the type of the rule's calls.

    `function` has the operator's signature. If it `is_composite`, it takes the calls that would not
    go straight to the kernel in C, so that tracers see its steps.
    """
    redispatch, parameters = _redispatcher(library, name), inspect.signature(function).parameters
    defaults = [each.default for each in parameters.values() if each.default is not each.empty]
    call_type = namedtuple("call_type", parameters, defaults=defaults)  # type: ignore[misc]

    def record(active: torch.DispatchKeySet, arguments: Sequence[Any]) -> Any:
        later = active & _LATER_KEYS
        if is_composite and later not in _KERNEL_KEYS:
            return function(*arguments)
        _set_grad_enabled(False)
        try:
            results = redispatch(later, *arguments)
        finally:
            _set_grad_enabled(True)
        return rule(call_type(*arguments), results)

    register_autograd(library, name, record, *keys)
    return call_type


class _WithGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, attachment: Any, *_: Tensor) -> Any:
        result, ctx.function, saved, ctx.options = attachment
        ctx.save_for_backward(*saved)
        return result

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        found = ctx.function(*given, *ctx.saved_tensors, *ctx.options)
        return (None, found) if isinstance(found, Tensor) else (None, *found)


def attach(
    result: Any,
    inputs: Sequence[Tensor | None],
    backward: Callable[..., Any],
    saved: Sequence[Tensor | None],
    *options: Any,
) -> Any:
    """Returns a result, or a tuple or list of them, with a history that leads to `inputs`.

    Autograd will call `backward(*gradients_of_the_results, *saved, *options)`, which returns the
    gradient of the one input, or a sequence with that of each. It must use no tensor but those in
    `saved`, which autograd frees in time, and checks for changes.
    """
    if type(result) is list:
        return list(attach(tuple(result), inputs, backward, saved, *options))
    return _WithGradient.apply((result, backward, saved, options), *inputs)


def gradient(function: Callable[..., Any]) -> Callable[[Rule], Rule]:
    """Returns a decorator that registers an operator's rule for gradients.

    The rule runs after a call in which some tensor requires a gradient. It takes that call, which
    has each argument as an attribute, and its results. It returns the results, having passed those
    that have a gradient through attach().
    """

    def register(rule: Rule) -> Rule:
        name = function.__name__
        _rules[name] = rule, register_rule(_library, name, function, rule, "Autograd")
        return rule

    return register


def gradient_operator(fake: F) -> F:
    """Defines an operator that computes a gradient, and refuses to be differentiated in turn."""

    def refuse(*_: Tensor) -> None:
        raise ToteError(f"{fake.__name__} has no gradient; differentiate only once")

    function = operator(fake)
    gradient(function)(lambda call, results: attach(results, _tensors_in(call), refuse, []))
    return function
