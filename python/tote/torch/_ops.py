"""Defines the operators on tables, as torch.ops.tote.NAME and as functions that raise ToteError.

They take only tensors and scalars, and declare what they change, so that compilers can trace them.
Each takes a plan (see _plan.py), and most take the tables' tensors and the fields of a Batch. Their
schemas are in codegen/torch_schemas/tote_lookups.txt, and their kernels in csrc/torch/lookups.c.
They have no gradients: _parameters.py, _anchored.py and _autograd.py add those.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _dispatch_call_boxed

from tote.torch._context import TAGS
from tote.torch._library import as_tote_error, define_native, native_schema
from tote.torch._plan import plan_of
from tote.torch._tensors import wrong_device
from tote.torch._tracing import is_eager, is_unobserved
from tote.torch._watched_views import current_plan

# Operators' schemas share these runs of arguments.
BATCH = "Tensor ids, Tensor offsets, Tensor? weights, SymInt[]? batch_sizes, Tensor? divisors"
STEP = "Tensor settings, Tensor? factors, Tensor? frozen"
library = torch.library.Library("tote", "FRAGMENT")
Function = Callable[..., Any]


def _no_result(*_: Any) -> None:
    """Serves as the fake kernel of an operator that returns nothing."""


def _finish(name: str, fake: Function | None) -> Function:
    """Gives an operator its fake kernel and no gradient, and returns a function that calls it."""
    library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    if fake:
        torch.library.register_fake(f"tote::{name}", fake, lib=library)
    overload = getattr(torch.ops.tote, name).default

    def call(*arguments: Any) -> Any:
        try:
            return overload(*arguments)
        except RuntimeError as error:
            raise as_tote_error(error) from error.__cause__

    return call


def define(schema: str, kernel: Function, fake: Function = _no_result) -> Function:
    """Defines an operator with a kernel in Python, and returns a function that calls it."""
    name = library.define(schema, tags=TAGS)
    library.impl(name, kernel, "CompositeExplicitAutograd")
    return _finish(name, fake)


def _native(name: str, fake: Function | None = None) -> Function:
    """Defines an operator with a kernel in C, and returns a function that calls it."""
    define_native(library, name, TAGS)
    return _finish(name, fake)


def _untraced(name: str, fake: Function | None = None) -> Function:
    """Does the same for an operator that no tracer meets, so that its function can be faster.

    It enters the dispatcher without searching the arguments for a __torch_function__.
    """
    _native(name, fake)
    handle = getattr(torch.ops.tote, name).default._handle

    def call(*arguments: Any) -> Any:
        try:
            return _dispatch_call_boxed(handle, *arguments)
        except RuntimeError as error:
            raise as_tote_error(error) from error.__cause__

    return call


def _scriptable(name: str, fake: Function = _no_result) -> tuple[Function, Function]:
    """Defines an operator that TorchScript may call, and returns it and its native twin.

    PyTorch moves the tensors out of a list that it gives to a kernel in C, and a scripted module
    needs its list of tables again. A kernel in Python gets a copy of the list, and passes that on.
    Traced code runs none of a module's own, so this kernel also has the module catch up.
    """
    twin = _untraced(f"native_{name}", fake)

    def kernel(plan: str, tables: Sequence[Tensor], *others: Any) -> Any:
        return twin(current_plan(plan, tables), tables, *others)

    return define(native_schema(library, name), kernel, fake), twin


def fake_lookup(
    plan: str,
    tables: Sequence[Tensor],
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    batch_sizes: Sequence[int] | None,
    divisors: Tensor | None,
    dtype: torch.dtype,
    bad_id_count: Tensor | None = None,
) -> Tensor:
    """Returns an unwritten tensor like the result of a lookup, for a tracer or the meta device."""
    # One meta tensor sends a call here, and its result must not then pass for a real one.
    for each in () if ids.is_meta else (*tables, offsets, weights, divisors, bad_id_count):
        if each is not None and each.is_meta:
            raise wrong_device("a table or another argument", each, ids.device)
    return ids.new_empty(plan_of(plan).output_shape(ids, offsets, batch_sizes, dtype), dtype=dtype)


def _fake_weight_gradient(plan: str, tables: Any, ids: Tensor, *_: Any) -> Tensor:
    return ids.new_empty(ids.numel(), dtype=torch.float32)


def _fake_dense_gradient(plan: str, ids: Tensor, *_: Any) -> Tensor:
    return ids.new_empty(plan_of(plan).info.dense_count, dtype=torch.float32)


# Looks up each bag's rows, and returns them pooled as the plan says.
_observed_lookup, _native_lookup = _scriptable("lookup", fake_lookup)
# Does the same, and writes the number of bad ids that the plan has let through.
lookup_and_count = _untraced("lookup_and_count", fake_lookup)
# Returns the gradient of each id's weight, for the features that `wanted` flags or for all.
weight_gradient = _native("weight_gradient", _fake_weight_gradient)
# Returns the FP32 gradient of all tables, laid end to end in one flat tensor.
dense_gradient = _native("dense_gradient", _fake_dense_gradient)
# Runs the fused backward pass, which updates the tables. Given `skipped`, it sets that and skips a
# step whose gradient is not finite. `rate` replaces the learning rate of the settings, and
# `holder` replaces the tables.
apply_gradient = _untraced("apply_gradient")
# Brings a batch's rows into the cache.
prefetch, _ = _scriptable("prefetch")
# Writes the cache back to the tables.
flush, _ = _scriptable("flush")
# Returns the addresses of a binding, for _binding.py.
bind = _untraced("bind")
# Returns a holder, which is one tensor that stands for a list of them; see csrc/torch/held.h.
_hold = _untraced("hold")
# Does what `lookup` does, in the tables of a holder.
_held_lookup = _untraced("held_lookup", lambda plan, _, *others: fake_lookup(plan, (), *others))


class HeldTensors(tuple[Tensor, ...]):
    """Lists tensors that an eager call can pass to its kernel as one, which is much faster."""

    holder: Tensor


def hold(tensors: Sequence[Tensor]) -> HeldTensors | None:
    """Returns these tensors with a holder, or None if a kernel could not take them."""
    if not all(map(is_eager, tensors)):
        return None
    held = HeldTensors(tensors)
    with torch._C._DisableTorchDispatch():  # A mode would take this for a part of the model.
        held.holder = _hold(tensors)
    return held


def lookup(plan: str, tables: Sequence[Tensor], ids: Tensor, *others: Any) -> Tensor:
    """Calls torch.ops.tote.lookup, or a faster twin if nothing would see the difference."""
    if not is_unobserved(ids):
        return _observed_lookup(plan, tables, ids, *others)
    if type(tables) is HeldTensors:
        return _held_lookup(plan, tables.holder, ids, *others)
    return _native_lookup(plan, tables, ids, *others)
