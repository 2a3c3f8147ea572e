"""Registers the operators in torch.ops.fbgemm.

Those that codegen/torch_schemas lists have a kernel in C, which runs on real tensors. Python then
supplies only what compilers and autograd need. For the others a function's signature is the schema,
so its names, types and defaults are FBGEMM's.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tote.torch._context import TAGS
from tote.torch._library import define_native, native_schema
from tote.torch._operator import F, Rule, register_autograd, register_rule, spare_callers_lists

_library = torch.library.Library("fbgemm", "FRAGMENT")
_AUTOGRAD_KEYS = "AutogradCPU", "AutogradCUDA"


class _Namespace(type(torch.ops.fbgemm)):  # type: ignore[misc]
    """Explains a name that is missing. The error stays one that hasattr() understands."""

    def __getattr__(self, name: str) -> object:
        try:
            return super().__getattr__(name)
        except AttributeError:
            message = f"tote.compat lacks torch.ops.fbgemm.{name}; docs/fbgemm.md lists what it has"
            raise AttributeError(message) from None


torch.ops.fbgemm.__class__ = _Namespace


def _schema_type(annotation: str) -> str:
    annotation = annotation.replace(" | None", "?").replace("None", "()")
    annotation = annotation.replace("torch.dtype", "ScalarType").replace("torch.device", "Device")
    for _ in range(annotation.count("[")):
        annotation = re.sub(r"(?:list|Sequence)\[(\w+(?:\[\])*)\]", r"\1[]", annotation)
    return re.sub(r"^tuple\[(.*)\]$", r"(\1)", annotation)


def _schema_of(function: Callable[..., Any]) -> str:
    """Returns a function's operator schema, without the name.

    The function's module must keep its annotations as text.
    """
    signature, arguments = inspect.signature(function), []
    for name, parameter in signature.parameters.items():
        kind = _schema_type(parameter.annotation)
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        arguments.append(f"{kind} {name}{default}")
    return f"({', '.join(arguments)}) -> {_schema_type(signature.return_annotation)}"


def _define_schema(name: str, function: Callable[..., Any]) -> None:
    if native_schema(_library, name):
        define_native(_library, name, TAGS)
        spare_callers_lists(_library, name)
    else:
        _library.define(name + _schema_of(function), tags=TAGS)


def define(
    *names: str, differentiable: bool = False, rule: Rule | None = None, detached: bool = False
) -> Callable[[F], F]:
    """Registers a composite of other operators, under these names or else its own.

    Compilers trace the composite. If the operator has a kernel in C, real tensors go to that, and
    PyTorch warns of a backward pass through it unless it is `differentiable`. Then the calls that
    need a gradient run the composite, and the others pay a few microseconds for that choice.
    With a `rule` instead, as in gradient() of tote.torch, such calls on real tensors run the kernel
    in C and then the rule, which costs less.

    Autograd skips an operator that is `detached`, which suits one that returns only integers.
    """

    def attach(function: F) -> F:
        def record(_: object, arguments: Sequence[Any]) -> Any:
            return function(*arguments)

        for name in names or [function.__name__]:
            _define_schema(name, function)
            _library.impl(name, function, "CompositeImplicitAutograd")
            if native_schema(_library, name):
                # Compilers would otherwise keep the operator whole, and not see that some results
                # are its own arguments.
                _library.impl(name, function, "Functionalize")
            if differentiable:
                register_autograd(_library, name, record, *_AUTOGRAD_KEYS)
            if rule:
                register_rule(_library, name, function, rule, *_AUTOGRAD_KEYS, is_composite=True)
            if detached:
                for key in _AUTOGRAD_KEYS:
                    _library.impl(name, torch.library.fallthrough_kernel, key)
        return function

    return attach


def _register_fake(name: str, fake: Callable[..., object]) -> None:
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"fbgemm::{name}", fake, lib=_library)


def define_fake(name: str) -> Callable[[F], F]:
    """Registers the fake kernel of an operator in C that is no composite, and has no gradient."""

    def attach(fake: F) -> F:
        _define_schema(name, fake)
        _register_fake(name, fake)
        return fake

    return attach


def define_opaque(fake: Callable[..., object], names: Sequence[str] = ()) -> Callable[[F], F]:
    """Registers a kernel that reads data in Python, so that compilers cannot look into it.

    It has no gradient. `fake` is its fake kernel.
    """

    def attach(function: F) -> F:
        for name in names or [function.__name__]:
            _define_schema(name, function)
            _library.impl(name, function, "CompositeExplicitAutograd")
            _register_fake(name, fake)
        return function

    return attach


def constant(values: Sequence[object], like: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Returns these values as a tensor on the device of `like`."""
    return torch.tensor(values, dtype=dtype, device=like.device)
