"""A function's signature is its operator's schema, so names, types and defaults are FBGEMM's."""

from collections.abc import Callable, Sequence

import torch

from tote.torch._operator import F, schema_of

_library = torch.library.Library("fbgemm", "FRAGMENT")
_TAGS = [torch.Tag.pt2_compliant_tag]


def define(*names: str) -> Callable[[F], F]:
    """Operators that get their gradient and their fake kernel from those that they call.

    Without names, the function's own is used.
    """

    def attach(function: F) -> F:
        for name in names or [function.__name__]:
            _library.define(name + schema_of(function), tags=_TAGS)
            _library.impl(name, function, "CompositeImplicitAutograd")
        return function

    return attach


def define_opaque(
    fake: Callable[..., object], *mutates: str, names: Sequence[str] = ()
) -> Callable[[F], F]:
    """Operators with no gradient that compilers cannot look into, as they read data in Python."""

    def attach(function: F) -> F:
        for name in names or [function.__name__]:
            _library.define(name + schema_of(function, mutates), tags=_TAGS)
            _library.impl(name, function, "CompositeExplicitAutograd")
            _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
            torch.library.register_fake(f"fbgemm::{name}", fake, lib=_library)
        return function

    return attach


def constant(values: Sequence[object], like: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return torch.tensor(values, dtype=dtype, device=like.device)
