"""Where a table module keeps its tensors, and how they are moved, copied, saved and loaded.

Each table has a submodule, so that its tensors lie at the paths that their state-dict keys name.
Ordinary tables are parameters, which PyTorch handles like any others. All other tables are buffers
in memory that Tote lays out, which keep their types and their placement whatever is done to them.
"""

import copy
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from tote import ToteError
from tote._native import lib
from tote.torch import _ops
from tote.torch._arrays import Arrays, allocate_arrays
from tote.torch._binding import Bound, with_updates
from tote.torch._call import choose
from tote.torch._memory import alias, prefer_huge_pages
from tote.torch._optional_keys import allow_missing
from tote.torch._plan import lease_plans, plan_of
from tote.torch._schema import FLOAT_TYPES, Schema

Self = TypeVar("Self", bound="TableStorage")
_SHARED_BUFFERS = ("remap", "cache", "updates")
# A table with one of these names, or that of any other attribute, gets an underscore in its path.
_RESERVED = (*_SHARED_BUFFERS, "anchor", "frozen", "lr_factors", "report", "tote_types")
_TENSOR_NAMES = ("weight", "ids", "state0", "state1", "state2")
# A state dict's notes say what its tensors mean, and how the tables were being trained. A state
# dict may lack any of them.
_NOTES = ("tote_optimizer", "tote_frozen", "tote_lr_factors", "tote_types")
OPTIMIZER_KEY, FROZEN_KEY, LR_FACTORS_KEY, TYPES_KEY = _NOTES
allow_missing(*_NOTES)


def _overflow(key: str, to: Tensor, source: Any) -> str:
    """Returns a message if copying would turn a finite value into an infinity, or else nothing."""
    narrows = type(source) in (Tensor, Parameter) and source.dtype != to.dtype == torch.float16
    if not narrows or source.is_meta or not source.numel():
        return ""
    for bound in source.detach().aminmax():
        if bound.isfinite() and bound.to(to.dtype).isinf():
            return f"{key} holds {float(bound):g}, which {to.dtype} cannot; use bfloat16 or float32"
    return ""


class TableTensors(Module):  # type: ignore[misc]
    """The tensors of one table. Its parent moves, saves and loads those that are buffers."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "TableTensors":
        own = list(self._buffers.values())
        super()._apply(lambda x: x if any(x is y for y in own) else fn(x), recurse)
        return self

    def _save_to_state_dict(self, *arguments: Any) -> None:
        if not self._buffers:
            super()._save_to_state_dict(*arguments)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        key, (local_metadata, *_, error_msgs) = prefix + "weight", others
        is_copied = self._parameters and not local_metadata.get("assign_to_params_buffers")
        if is_copied and (error := _overflow(key, self.weight, state_dict.get(key))):
            error_msgs.append(error)
        elif not self._buffers:
            super()._load_from_state_dict(state_dict, prefix, *others)

    def extra_repr(self) -> str:
        weight = getattr(self, "weight", None)
        return "" if weight is None else f"{list(weight.shape)}, {weight.dtype}"


class TableStorage(Module):  # type: ignore[misc]
    """The base of the table modules that holds their tensors."""

    def __init__(self, schema: Schema, plan: str, output_dtype: torch.dtype) -> None:
        super().__init__()
        choose("output_dtype", output_dtype, FLOAT_TYPES)
        self.tables, self.output_dtype = schema.tables, output_dtype
        self._schema, self._plan = schema, plan
        self._positions = {name: index for index, name in enumerate(schema.names)}
        self._are_buffers = False
        self._file: Any = None  # the tote_tables, if they are in a file
        self._is_read_only = False
        self._lease = lease_plans(plan_of(plan).shapes)
        self._file_addresses: list[int] = []
        self._needs_shared = bool(plan_of(plan).pruned or plan_of(plan).info.cache_bytes)
        self._scripted_tables: list[Tensor] = []
        # The module and the key of each buffer, in the order that a binding takes them.
        self._bound_buffers: tuple[list[dict[str, Tensor]], list[str]] = [], []
        self._holders = [self._add_holder(name) for name in schema.names]
        if len(set(self._holders)) < len(self._holders):
            raise ToteError("two tables' names differ only in a last underscore; rename one")

    def _add_holder(self, name: str) -> Any:
        """Adds the submodule of a table. Dots in its name make a path of several."""
        parent: Any = self
        path = ""
        for part in name.split("."):
            taken = (
                _RESERVED if parent is self else _TENSOR_NAMES if path in self._positions else ()
            )
            path = f"{path}.{part}" if parent is not self else part
            while part not in parent._modules and (
                not part or part in taken or hasattr(parent, part)
            ):
                part += "_"
            parent = parent._modules.setdefault(part, TableTensors())
        return parent

    # The tensors

    def _adopt_parameters(self, weights: Sequence[Tensor]) -> None:
        for holder, weight in zip(self._holders, weights, strict=True):
            holder.weight = Parameter(weight)

    def _adopt(self, arrays: Arrays) -> None:
        """Makes these arrays the module's buffers."""
        self._are_buffers, self._scripted_tables = True, []
        for holder, weight, states in zip(
            self._holders, arrays.weights, arrays.states, strict=True
        ):
            holder._parameters.clear()
            holder._buffers.update(weight=weight, **{f"state{s}": x for s, x in enumerate(states)})
        # An exported module must ask for the remap, or loading would leave it stale.
        self.register_buffer("remap", arrays.remap, persistent=bool(arrays.remap.numel()))
        self.register_buffer("cache", arrays.cache, persistent=False)
        self.register_buffer("updates", arrays.updates, persistent=self._saves_updates())
        if (types := self._notes().get(TYPES_KEY)) is not None:  # An exported module asks for it.
            self.register_buffer(TYPES_KEY, types.to(arrays.updates.device))
        states = [f"state{s}" for s in range(plan_of(self._plan).info.states)]
        owners = [*self._holders, self, self, *(x for x in self._holders for _ in states)]
        keys = [*["weight"] * len(self._holders), "remap", "cache", *states * len(self._holders)]
        self._bound_buffers = [owner._buffers for owner in owners], keys

    def _saves_updates(self) -> bool:
        return False

    def _weights(self) -> list[Tensor]:
        if self._are_buffers:
            return [holder._buffers["weight"] for holder in self._holders]
        return [holder.weight for holder in self._holders]

    def _lookup_tensors(self) -> list[Tensor]:
        weights = self._weights()
        return [*weights, self.remap, self.cache] if self._needs_shared else weights

    def _arrays(self) -> Arrays:
        names = [f"state{s}" for s in range(plan_of(self._plan).info.states)]
        states = [[holder._buffers[name] for name in names] for holder in self._holders]
        arrays = Arrays(self._weights(), states, *(self._buffers[x] for x in _SHARED_BUFFERS))
        if self._file is not None and self._file_addresses != _addresses(arrays):
            raise ToteError(
                "a tensor of these tables was replaced or moved to shared memory, so it has left "
                "its file; open the file again, and share weight() or state_dict() instead"
            )
        return arrays

    def _any_tensor(self) -> Tensor:
        if self._are_buffers:
            return self._buffers["updates"]
        return self._holders[0].weight if self._holders else torch.empty(0, device="cpu")

    def _device(self) -> torch.device:
        return self._any_tensor().device

    def _call(self) -> _ops.Call:
        return _ops.call_on(self._plan, self._any_tensor())

    def _bound(self, call: _ops.Call) -> Bound:
        """Returns the arguments for a call that may take all that the module holds."""
        if not self._are_buffers:
            return call.bind(self._weights())
        if self._file is not None:
            self._arrays()  # They must still lie in the file.
        tensors = [*map(operator.getitem, *self._bound_buffers)]
        return with_updates(call.bind(tensors), self._buffers["updates"])

    def _run(self, function: Callable[..., int], *arguments: Any) -> None:
        if self._device().type != "meta":
            call = self._call()
            call.run_on(self._bound(call), function, *arguments)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Marks the tables' file during a change. The mark stays if the change is cut short."""
        is_marked = self._file is not None and not self._is_read_only
        if is_marked:
            self._run(lib.tote_tables_mark_changing, 1)
        yield
        if is_marked:
            self._run(lib.tote_tables_mark_changing, 0)

    def _flush(self) -> None:
        if self._are_buffers and self.cache.numel():
            self._run(lib.tote_tables_flush)

    def _view(self, buffer: Tensor) -> Tensor:
        """Returns a view whose move to shared memory would leave a far table in its place."""
        view = buffer.detach()
        if plan_of(self._plan).far:
            view.data = alias(buffer, buffer.device)
        return view

    # Moving and copying

    def _refuse_file(self, action: str) -> None:
        if self._file is not None:
            raise ToteError(f"tables in a file cannot be {action}; load their state_dict() instead")

    def _copied_arrays(self, device: torch.device) -> Arrays:
        """Copies the buffers into new memory. Those that come from the meta device are zero."""
        self._refuse_file("moved or copied")
        self._flush()
        new = allocate_arrays(self._plan, device)
        for to, source in zip(new.contents(), self._arrays().contents(), strict=True):
            if not source.is_meta:
                to.copy_(source)
        return new

    def _move(self, device: torch.device) -> None:
        self._adopt(self._copied_arrays(device))

    def _apply(self: Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Runs for .to(), .cuda(), .half() and the like. Buffers keep their types."""
        probe = fn(torch.empty(1, dtype=self.output_dtype, device=self._device()))
        choose("the new dtype", probe.dtype, FLOAT_TYPES)
        kept = []
        if self._are_buffers:
            if probe.device != self._device():
                self._move(probe.device)
            kept = [self._buffers[name] for name in _SHARED_BUFFERS]
            if probe.is_cpu and probe.is_shared():
                self._refuse_file("moved to shared memory")
                for tensor in *self._arrays().contents(), self.cache:
                    tensor.share_memory_()
        self.output_dtype = probe.dtype
        super()._apply(lambda x: x if any(x is y for y in kept) else fn(x), recurse)
        self._settle_parameters()
        if probe.is_cpu and probe.is_shared():  # The memory that they have left can go.
            for tensor in self._arrays().contents() if self._are_buffers else self._weights():
                tensor.untyped_storage().tote_owner = None
        return self

    def _settle_parameters(self) -> None:
        for weight in () if self._are_buffers else self._weights():
            prefer_huge_pages(weight)

    def __getstate__(self) -> dict[str, Any]:
        self._refuse_file("copied or pickled")
        self._flush()
        return dict(super().__getstate__(), _scripted_tables=[])

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._settle_parameters()
        if self._are_buffers:
            updates = self.updates
            misplaced = not updates.is_shared() if updates.is_cpu else plan_of(self._plan).far
            if misplaced:
                self._move(self._device())  # back to huge pages, or to managed memory
        self._restored()

    def __deepcopy__(self: Self, memo: dict[int, Any]) -> Self:
        """Copies the tables once, and never through the memory of a GPU that they do not fit."""
        twin = memo[id(self)] = object.__new__(type(self))
        if self._are_buffers:
            old, new = self._arrays(), self._copied_arrays(self._device())
            pairs = zip([*old.contents(), old.cache], [*new.contents(), new.cache], strict=True)
            memo.update({id(source): to for source, to in pairs})
        Module.__setstate__(twin, copy.deepcopy(self.__getstate__(), memo))
        twin._settle_parameters()
        twin._restored()
        return twin

    def _restored(self) -> None:
        """Rebuilds what a copy or a pickle does not carry."""

    # State dicts

    def _contents(self) -> dict[str, Tensor]:
        """Returns the buffers that a state dict holds, by their keys."""
        self._flush()
        pairs = zip(self._schema.names, self._holders, strict=True)
        found = {f"{name}.{key}": x for name, own in pairs for key, x in own._buffers.items()}
        return found | ({"updates": self.updates} if self._saves_updates() else {})

    def _notes(self) -> dict[str, Tensor]:
        """Returns new tensors for the notes that this module's state dict has."""
        return {}

    def _check_notes(self, notes: Mapping[str, Tensor], has_states: bool) -> str:
        """Returns why a state dict with these notes does not fit the module, or nothing."""
        return ""

    def _load_notes(self, notes: Mapping[str, Tensor]) -> None:
        """Takes on what the notes of a state dict that fits say."""

    def _unsaved_keys(self) -> tuple[str, ...]:
        """Returns the keys of the module's own tensors that no state dict holds."""
        return ("remap",)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for key in self._unsaved_keys():
            destination.pop(prefix + key, None)
        for key, buffer in self._contents().items() if self._are_buffers else ():
            destination[prefix + key] = buffer if keep_vars else self._view(buffer)
        destination.update({prefix + key: note for key, note in self._notes().items()})

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Tensor],
        prefix: str,
        local_metadata: Mapping[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        # This runs the hooks, and loads what a subclass adds. A count of updates is of no use to
        # parameters, but the state dicts of fused tables under SGD load into them.
        own_keys = {prefix + key for key in ("updates", *_NOTES, *self._unsaved_keys())}
        others = {key: x for key, x in state_dict.items() if key not in own_keys}
        missing: list[str] = []
        strangers: list[str] = []
        arguments = local_metadata, strict, missing, strangers, error_msgs
        super()._load_from_state_dict(others, prefix, *arguments)
        missing_keys += [key for key in missing if key not in own_keys]
        if not self._are_buffers:
            unexpected_keys += strangers
            return

        given = {k.removeprefix(prefix): x for k, x in state_dict.items() if k.startswith(prefix)}
        found = [given[k].device for name in self._schema.names if (k := f"{name}.weight") in given]
        if found and local_metadata.get("assign_to_params_buffers"):
            if found[0] != self._device():
                self._move(found[0])
        elif found and found[0].type != "meta" and self.updates.is_meta:
            warnings.warn("tables on the meta device load nothing; pass assign=True", stacklevel=2)
        own, names = self._contents(), set(self._schema.names)
        strangers += [prefix + key for key in given if key.rpartition(".")[0] in names]
        missing_keys += [prefix + key for key in own if key not in given]
        unexpected_keys += [
            k for k in dict.fromkeys(strangers) if k.removeprefix(prefix) not in own
        ]
        pairs = [(key, own[key], given[key]) for key in own if key in given]
        notes = [(key, x, given[key]) for key, x in self._notes().items() if key in given]
        errors = [
            f"{prefix}{key} is {source.dtype} of shape {list(source.shape)}, "
            f"but the module has {to.dtype} of shape {list(to.shape)}"
            for key, to, source in pairs
            if to.shape != source.shape or to.is_floating_point() != source.is_floating_point()
        ]
        errors += filter(None, (_overflow(prefix + key, to, source) for key, to, source in pairs))
        # The notes of a module with another number of tables say nothing of these.
        saved = {key: x for key, to, x in notes if to.shape == x.shape and not x.is_meta}
        if problem := self._check_notes(saved, any(key.endswith(".state0") for key, *_ in pairs)):
            errors.append(f"the state dict {f'of {prefix[:-1]} ' if prefix else ''}{problem}")
        error_msgs += errors
        if not errors:
            self._load_notes(saved)
            with self._changing():
                self._load(pairs)

    def _load(self, pairs: Sequence[tuple[str, Tensor, Tensor]]) -> None:
        for _, to, source in pairs:
            to.copy_(source.detach())


def _addresses(arrays: Arrays) -> list[int]:
    return [tensor.data_ptr() for tensor in arrays.contents()]
