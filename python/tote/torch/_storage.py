"""Holds a table module's tensors, and moves and copies them. _state_dict.py saves them.

Each table has a submodule, so that its tensors lie at the paths that their state-dict keys name.
Ordinary tables are parameters, which PyTorch handles like any others. All other tables are buffers
in memory that Tote lays out, which keep their types and their placement whatever is done to them.
"""

import copy
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from operator import getitem, is_
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn import Module, Parameter

from tote import ToteError
from tote._locks import new_lock
from tote._native import choose, ffi, lib
from tote._schema import changed
from tote.torch._arrays import Arrays, allocate_arrays
from tote.torch._binding import Bound
from tote.torch._call import Call, call_on
from tote.torch._changes import Changes
from tote.torch._memory import alias, prefer_huge_pages
from tote.torch._ops import HeldTensors, hold
from tote.torch._parameters import step_locks
from tote.torch._plan import lease_plans, plan_of
from tote.torch._schema import FLOAT_TYPES, Schema
from tote.torch._tensors import view
from tote.torch._watched_views import WatchedViews

_module_locks: weakref.WeakKeyDictionary[Module, Any] = weakref.WeakKeyDictionary()
Self = TypeVar("Self", bound="TableStorage")
_SHARED_BUFFERS = ("remap", "cache", "updates")
# A table with one of these names, or that of any other attribute, gets an underscore in its path.
_RESERVED = (*_SHARED_BUFFERS, "anchor", "frozen", "lr_factors", "report", "tote_types")
_STATE_NAMES = ("state0", "state1", "state2")
_TENSOR_NAMES = ("weight", "ids", *_STATE_NAMES)


def overflow_message(key: str, to: Tensor, source: Any) -> str:
    """Returns a message if copying would turn a finite value into an infinity, or else ""."""
    narrows = type(source) in (Tensor, Parameter) and source.dtype != to.dtype == torch.float16
    if not narrows or source.is_meta or not source.numel():
        return ""
    for bound in source.detach().aminmax():
        if bound.isfinite() and bound.to(to.dtype).isinf():
            return f"{key} holds {float(bound):g}, which {to.dtype} cannot; use bfloat16 or float32"
    return ""


class TableTensors(Module):  # type: ignore[misc]
    """Holds the tensors of one table. Its parent moves, saves and loads those that are buffers."""

    tote_keys = None  # torch.distributed.checkpoint wants an attribute for each key it saves.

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
        if is_copied and (error := overflow_message(key, self.weight, state_dict.get(key))):
            error_msgs.append(error)
        elif not self._buffers:
            super()._load_from_state_dict(state_dict, prefix, *others)

    def extra_repr(self) -> str:
        weight = getattr(self, "weight", None)
        return "" if weight is None else f"{list(weight.shape)}, {weight.dtype}"


class _BufferList:
    """Fetches some buffers of some modules, faster than their attributes would.

    torch.export replaces a module's own lists and dicts with copies, but leaves this object alone.
    """

    _held: HeldTensors | None = None

    def __init__(self, owners: Sequence[Module] = (), keys: Sequence[str] = ()) -> None:
        self._buffers, self._keys = [owner._buffers for owner in owners], keys

    def __getstate__(self) -> dict[str, Any]:
        return {"_buffers": self._buffers, "_keys": self._keys}

    def hold(self) -> None:
        """Makes calls on the present buffers faster, for as long as none of them is replaced."""
        self._held = hold([*self.tensors()])

    def tensors(self) -> Sequence[Tensor]:
        held, present = self._held, [*map(getitem, self._buffers, self._keys)]
        return held if held and all(map(is_, present, held)) else present


class TableStorage(Module):  # type: ignore[misc]
    """Holds the tensors of a table module, as its lowest base class."""

    compares_rows = True  # See EmbeddingTables.save_delta.

    def __init__(self, schema: Schema, plan: str, output_dtype: torch.dtype) -> None:
        super().__init__()
        choose("output_dtype", output_dtype, FLOAT_TYPES)
        self.tables, self.output_dtype = schema.tables, output_dtype
        self._schema, self._plan = schema, plan
        self._keyed = [index for index, table in enumerate(schema.tables) if table.keyed]
        self._changes = Changes()
        self._are_buffers = False
        self._file: Any = None  # the tote_tables, if they are in a file
        self._is_read_only = False
        self._lease = lease_plans(plan_of(plan).shapes)
        # This counts the indexes, remaps and formats that follow from entries of the state dict.
        self._derived = sum(
            (x.keyed or x.remap != "none") + (x.dtype == "fp8") for x in self.tables
        )
        self._watched = WatchedViews()
        self._earlier_plans: set[str] = set()  # those of the same tables, with other FP8 formats
        self._file_addresses: list[int] = []
        self._needs_shared = bool(plan_of(plan).pruned or plan_of(plan).info.cache_bytes)
        self._scripted_tables: list[Tensor] = []
        self._weight_buffers = _BufferList()
        self._bound_buffers = _BufferList()  # in the order that a binding takes them
        self._holders = [self._add_holder(name) for name in schema.names]
        if len(set(self._holders)) < len(self._holders):
            raise ToteError("two tables' names differ only in a last underscore; rename one")

    def _add_holder(self, name: str) -> Any:
        """Adds the submodule of a table. Dots in its name make a path of several."""
        parent: Any = self
        path = ""
        for part in name.split("."):
            taken = (
                _RESERVED
                if parent is self
                else _TENSOR_NAMES
                if path in self._schema.positions
                else ()
            )
            path = f"{path}.{part}" if parent is not self else part
            while part not in parent._modules and (
                not part or part in taken or hasattr(parent, part)
            ):
                part += "_"
            if part not in parent._modules:
                parent._modules[part] = TableTensors()
            parent = parent._modules[part]
        return parent

    # The tensors

    def _adopt_parameters(self, weights: Sequence[Tensor], shared: Arrays | None = None) -> None:
        """Makes these tensors the module's parameters. Keyed ones need the `shared` buffers too."""
        for holder, weight in zip(self._holders, weights, strict=True):
            holder.weight = Parameter(weight)
        if self._keyed and shared:
            self._adopt_shared(shared)
        self._restored()

    def _adopt_shared(self, arrays: Arrays) -> None:
        """Makes the arrays that belong to no single table the module's buffers."""
        # An exported module must ask for the remap, or loading would leave it stale.
        self.register_buffer("remap", arrays.remap, persistent=bool(arrays.remap.numel()))
        self.register_buffer("cache", arrays.cache, persistent=False)
        self.register_buffer("updates", arrays.updates, persistent=self._saves_updates())

    def _adopt(self, arrays: Arrays) -> None:
        """Makes these arrays the module's buffers."""
        self._are_buffers, self._scripted_tables = True, []
        for holder, weight, own in zip(self._holders, arrays.weights, arrays.states, strict=True):
            holder._parameters.clear()
            holder._buffers["weight"] = weight
            holder._buffers.update(zip(_STATE_NAMES, own, strict=False))
        self._adopt_shared(arrays)
        states = _STATE_NAMES[: plan_of(self._plan).info.states]
        owners = [*self._holders, self, self, *(x for x in self._holders for _ in states)]
        keys = [*["weight"] * len(self._holders), "remap", "cache", *states * len(self._holders)]
        self._weight_buffers = _BufferList(self._holders, keys[: len(self._holders)])
        self._bound_buffers = _BufferList(owners, keys)
        self._hold_buffers()

    def _hold_buffers(self) -> None:
        if self._are_buffers:
            self._weight_buffers.hold()
            self._bound_buffers.hold()

    def _saves_updates(self) -> bool:
        """Tells whether the state dict holds the number of optimizer steps."""
        return False

    def _weights(self) -> Sequence[Tensor]:
        if self._are_buffers:
            if not is_compiling():
                return self._weight_buffers.tensors()
            return [holder._buffers["weight"] for holder in self._holders]
        # A module's attributes are slow to get, but a parametrization leaves no other way.
        found = [(holder._parameters.get("weight"), holder) for holder in self._holders]
        return [holder.weight if weight is None else weight for weight, holder in found]

    def _lookup_tensors(self) -> Sequence[Tensor]:
        """Returns the `tables` argument of a lookup."""
        if self._derived:
            self._catch_up()
        if not self._needs_shared:
            return self._weights()
        return [*self._weights(), self._buffers["remap"], self._buffers["cache"]]

    def _catch_up(self) -> None:
        """Deals with any writes in place into a state dict; see _watched_views.py."""
        if not is_compiling() and self._watched.were_written():
            with self._between_steps():
                if self._watched.were_written():  # Another thread may have been faster.
                    with self._watched.catching_up(completes=True):
                        self._rederive()

    def _rederive(self) -> None:
        """Rebuilds all that the module derives from the entries of its state dict."""

    def _arrays(self) -> Arrays:
        names = _STATE_NAMES[: plan_of(self._plan).info.states]
        states = [[holder._buffers[name] for name in names] for holder in self._holders]
        arrays = Arrays([*self._weights()], states, *(self._buffers[x] for x in _SHARED_BUFFERS))
        if self._file is not None and self._file_addresses != addresses_of(arrays):
            raise ToteError(
                "a tensor of these tables was replaced or moved to shared memory, so it has left "
                "its file; open the file again, and share weight() or state_dict() instead"
            )
        return arrays

    def _index(self, table: int | str) -> int:
        return self._schema.position(table)

    def _current_schema(self) -> Schema:
        """Returns the schema with the types that the tables have now, as after half()."""
        pairs = zip(self.tables, self._weights(), strict=True)
        return self._schema.with_tables(
            [t if t.dtype is x.dtype else changed(t, dtype=x.dtype) for t, x in pairs]
        )

    def _any_tensor(self) -> Tensor:
        if self._are_buffers:
            return self._buffers["updates"]
        return self._holders[0].weight if self._holders else torch.empty(0, device="cpu")

    def _device(self) -> torch.device:
        return self._any_tensor().device

    def _call(self) -> Call:
        if self._derived:
            self._catch_up()
        return call_on(self._plan, self._any_tensor())

    def _bound(self, call: Call) -> Bound:
        """Returns the arguments for a call that may take all that the module holds."""
        return self._completed(call, call.bind(self._bound_tensors()))

    def _bound_tensors(self) -> Sequence[Tensor]:
        """Returns the `tables` argument of such a call, which includes the optimizer's state."""
        if not self._are_buffers:
            return self._lookup_tensors()
        if self._file is not None:
            self._arrays()  # They must still lie in the file.
        return self._bound_buffers.tensors()

    def _completed(self, call: Call, bound: Bound) -> Bound:
        """Adds the count of updates and the record of changes to a binding of these tables."""
        tables = ffi.new("tote_tables *", bound.tables[0])
        tables.updates = view(self._buffers.get("updates"))
        tables.changes = self._changes.marks_on(call.device)
        tables.revision = view(self._changes.revision)
        return Bound(bound.embedding, tables)

    def _run(self, function: Callable[..., int], *arguments: Any) -> None:
        """Calls a function of the library that takes a context, an embedding and its tables."""
        if self._device().type != "meta":
            call = self._call()
            call.run_on(self._bound(call), function, *arguments)

    def _step_locks(self) -> set[Any]:
        """Returns the locks that the optimizers of these tables hold during a step."""
        return {step_locks.get(id(weight)) for weight in self._weights()} - {None}

    @contextmanager
    def _between_steps(self) -> Iterator[None]:
        """Keeps other threads' steps, saves and loads out of work on the whole module.

        The library's own lock lasts for one call, and a step or a load may take several.
        """
        own = _module_locks.get(self) or _module_locks.setdefault(self, new_lock())
        with ExitStack() as held:
            for lock in sorted({own, *self._step_locks()}, key=id):
                held.enter_context(lock)
            yield

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Marks the tables' file during a change. The mark stays if the change is cut short."""
        is_marked = self._file is not None and not self._is_read_only
        if is_marked:
            self._run(lib.tote_tables_mark_changing, 1)
        yield
        if is_marked:
            self._run(lib.tote_tables_mark_changing, 0)

    def _note_change(self, tensors: Sequence[Tensor]) -> None:
        """Tells autograd that a call has changed all tables, and has marked their rows.

        `tensors` starts with their weights, as the `tables` argument of that call does.
        """
        torch.autograd.graph.increment_version(tensors[: len(self._holders)])
        self._changes.expect_all()

    def _flush(self) -> None:
        """Writes the cache back, if there is one."""
        if self._are_buffers and self.cache.numel():
            self._run(lib.tote_tables_flush)

    def _view(self, buffer: Tensor) -> Tensor:
        """Returns a view of a buffer for the user.

        If the view is moved to shared memory, a table in host memory or in a file still stays in
        its place.
        """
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
        self._catch_up()
        self._flush()
        new = allocate_arrays(self._plan, device)
        for to, source in zip(new.contents(), self._arrays().contents(), strict=True):
            if not source.is_meta:
                to.copy_(source)
        return new

    def _move(self, device: torch.device) -> None:
        self._adopt(self._copied_arrays(device))

    def _move_shared(self, device: torch.device) -> None:
        """Moves the buffers of keyed parameters. Those that come from the meta device are zero."""
        for name in _SHARED_BUFFERS:
            old = self._buffers[name]
            with torch.inference_mode(False):
                new = torch.zeros_like(old, device=device) if old.is_meta else old.to(device)
            self._buffers[name] = prefer_huge_pages(new)

    def _apply(self: Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Runs for .to(), .cuda(), .half() and the like. Buffers keep their types."""
        self._catch_up()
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
        elif self._keyed:
            self._move_shared(probe.device)
            kept = [self._buffers[name] for name in _SHARED_BUFFERS]
            for tensor in kept if probe.is_cpu and probe.is_shared() else ():
                tensor.share_memory_()
        self.output_dtype = probe.dtype
        super()._apply(lambda x: x if any(x is y for y in kept) else fn(x), recurse)
        self._prefer_huge_pages()
        if probe.is_cpu and probe.is_shared():  # The memory that they have left can go.
            for tensor in self._arrays().contents() if self._are_buffers else self._weights():
                tensor.untyped_storage().tote_owner = None
        self._restored()
        return self

    def _prefer_huge_pages(self) -> None:
        for weight in () if self._are_buffers else self._weights():
            prefer_huge_pages(weight)

    def __getstate__(self) -> dict[str, Any]:
        self._refuse_file("copied or pickled")
        self._catch_up()
        self._flush()
        return dict(super().__getstate__(), _scripted_tables=[], _changes=self._changes.copy(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._prefer_huge_pages()
        if self._are_buffers:
            updates = self.updates
            misplaced = not updates.is_shared() if updates.is_cpu else plan_of(self._plan).far
            if misplaced:
                self._move(self._device())  # back to huge pages, or to managed memory
        self._hold_buffers()
        self._restored(is_copy=True)

    def __deepcopy__(self: Self, memo: dict[int, Any]) -> Self:
        """Copies the tables once, and never through the memory of a GPU that they do not fit."""
        clone = memo[id(self)] = object.__new__(type(self))
        if self._are_buffers:
            old, new = self._arrays(), self._copied_arrays(self._device())
            pairs = zip([*old.contents(), old.cache], [*new.contents(), new.cache], strict=True)
            memo.update({id(source): to for source, to in pairs})
        Module.__setstate__(clone, copy.deepcopy(self.__getstate__(), memo))
        clone._prefer_huge_pages()
        clone._hold_buffers()
        clone._restored(is_copy=True)
        return clone

    def _restored(self, is_copy: bool = False) -> None:
        """Rebuilds what depends on the tensors, after they were replaced, moved or copied."""


def addresses_of(arrays: Arrays) -> list[int]:
    """Returns where each of the arrays starts, to detect later that one was replaced."""
    return [tensor.data_ptr() for tensor in arrays.contents()]
