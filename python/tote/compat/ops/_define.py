"""Registers Python functions as operators in torch.ops.fbgemm.

A function's signature is its operator's schema, so its names, types and defaults are FBGEMM's.
"""

from collections.abc import Callable, Sequence

import torch

from tote.torch._context import TAGS
from tote.torch._operator import F, schema_of

_library = torch.library.Library("fbgemm", "FRAGMENT")


class _Namespace(type(torch.ops.fbgemm)):  # type: ignore[misc]
    """Explains a name that is missing. The error stays one that hasattr() understands."""

    def __getattr__(self, name: str) -> object:
        try:
            return super().__getattr__(name)
        except AttributeError:
            message = f"tote.compat lacks torch.ops.fbgemm.{name}; docs/fbgemm.md lists what it has"
            raise AttributeError(message) from None


torch.ops.fbgemm.__class__ = _Namespace


def define(*names: str) -> Callable[[F], F]:
    """Registers operators that get their gradient and fake kernel from those that they call.

    Without names, the function's own is used.
    """

    def attach(function: F) -> F:
        for name in names or [function.__name__]:
            _library.define(name + schema_of(function), tags=TAGS)
            _library.impl(name, function, "CompositeImplicitAutograd")
        return function

    return attach


def define_opaque(
    fake: Callable[..., object], *mutates: str, names: Sequence[str] = ()
) -> Callable[[F], F]:
    """Registers operators that read data in Python, so that compilers cannot look into them.

    They have no gradient. `fake` is their fake kernel, and `mutates` names the arguments that they
    change.
    """

    def attach(function: F) -> F:
        for name in names or [function.__name__]:
            _library.define(name + schema_of(function, mutates), tags=TAGS)
            _library.impl(name, function, "CompositeExplicitAutograd")
            _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
            torch.library.register_fake(f"fbgemm::{name}", fake, lib=_library)
        return function

    return attach


def constant(values: Sequence[object], like: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Returns these values as a tensor on the device of `like`."""
    return torch.tensor(values, dtype=dtype, device=like.device)
