"""Gives both table modules their methods for keyed tables, and puts those in state dicts.

A state dict has the lasting part of each table's dictionary, at `NAME.tote_keys`. The index, which
makes up the rest, is rebuilt from that, by load_state_dict() or after a write in place.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from tote import ToteError
from tote._native import check, ffi, fields_of, lib, struct
from tote.torch._binding import Bound
from tote.torch._call import Batch, Call
from tote.torch._context import context
from tote.torch._imports import when_imported
from tote.torch._memory import prefer_huge_pages
from tote.torch._plan import plan_of
from tote.torch._results import on_reused_memory
from tote.torch._schema import Schema
from tote.torch._state_dict import StateDictTables
from tote.torch._tensors import CPU, view

_KEYS = "tote_keys"
_ROW_TENSORS = "weight", "state0", "state1", "state2"


def as_int64s(ids: Tensor) -> Any:
    """Returns a pointer to the elements of a contiguous int64 tensor on the CPU."""
    return ffi.cast("int64_t *", ids.data_ptr())


def _pointer(tensor: Tensor) -> Any:
    return ffi.cast("void *", tensor.data_ptr())


def rows_of(function: Callable[..., int], call: Call, bound: Bound, batch: Batch) -> Tensor:
    """Calls tote_embedding_admit or tote_embedding_find, and returns the row of each id."""
    arguments = call.batch(batch.ids, batch.offsets, None, batch.batch_sizes, None)
    rows = on_reused_memory(batch.ids.new_empty(batch.ids.numel()), least=1 << 20)
    call.run_on(bound, function, arguments, [view(rows)])
    return rows


class KeyedTables(StateDictTables):
    """Adds keyed tables to StateDictTables."""

    def __init__(self, schema: Schema, plan: str, output_dtype: torch.dtype) -> None:
        super().__init__(schema, plan, output_dtype)
        self._loading: Any = None  # what _finish_loading() has to do
        if self._keyed:
            self.register_load_state_dict_post_hook(_finish_loading)

    def _replacing_ids(self, resets_own_state: bool) -> AbstractContextManager[None]:
        """Surrounds a change that may give any row to another id, other than by admission."""
        return nullcontext()

    def _find(self, batch: Batch) -> Tensor:
        call = self._call()
        return rows_of(lib.tote_embedding_find, call, call.bind(self._lookup_tensors()), batch)

    def find_rows(self, table: int | str, ids: Tensor) -> Tensor:
        """Returns the row that each id has in a keyed table, or -1. It admits nothing.

        - `table`: the table's name or position.
        - `ids`: a tensor of any shape.

        Example:

            >>> tables = EmbeddingTables({"user": Table(99, 8, keyed=True)})
            >>> output = tables({"user": tensor([10**15])})
            >>> tables.find_rows("user", tensor([7, 10**15]))
            tensor([-1,  0])
        """
        reader, features = self._schema.first_reader(table), len(self._schema.features)
        offsets = torch.arange(features + 1, device=ids.device) > reader
        return self._find(Batch(ids, offsets * ids.numel())).view(ids.shape)

    def stored_ids(self, table: int | str) -> Tensor:
        """Returns the id of each row of a keyed or pruned table, or -1, as a tensor on the CPU.

        - `table`: the table's name or position.

        Example:

            >>> tables = EmbeddingTables({"user": Table(3, 8, keyed=True)})
            >>> output = tables({"user": tensor([70, 50])})
            >>> tables.stored_ids("user")
            tensor([70, 50, -1])
        """
        index = self._index(table)
        ids = torch.full((self.tables[index].rows,), -1, dtype=torch.int64, device=CPU)
        self._run(lib.tote_tables_get_ids, index, as_int64s(ids), len(ids))
        return ids

    def key_info(self, table: int | str) -> dict[str, int]:
        """Returns a keyed table's `capacity` and `size`, and its counts of ids so far.

        Those are `admitted`, `evicted`, `erased` and `refused`, as in tote_keys_info.

        - `table`: the table's name or position.

        Example:

            >>> tables = EmbeddingTables({"user": Table(99, 8, keyed=True)})
            >>> output = tables({"user": tensor([70, 50, 70])})
            >>> tables.key_info("user")["size"]
            2
        """
        info = struct("keys_info")
        self._run(lib.tote_keys_describe, self._schema.keyed_position(table), info)
        return fields_of(info)

    # State dicts

    def _key_prefixes(self, prefix: str) -> dict[int, str]:
        """Returns how the state-dict keys of each keyed table start, by its position."""
        paths = {id(module): path for path, module in self.named_modules()}
        names = self._schema.names if self._are_buffers else [paths[id(x)] for x in self._holders]
        return {index: f"{prefix}{names[index]}." for index in self._keyed}

    def _key_range(self, index: int) -> tuple[int, int]:
        """Returns the start and the size of the lasting part of a table's dictionary."""
        info = plan_of(self._plan).tables[index]
        return info.remap_offset, info.key_bytes

    def _rederive(self) -> None:
        if not self._keyed:
            return
        with self._changing(), self._replacing_ids(resets_own_state=False):
            for index in self._keyed if not self.remap.is_meta else ():
                saved = self.remap.narrow(0, *self._key_range(index)).to(CPU, copy=True)
                rows = self.tables[index].rows
                self._run(lib.tote_keys_restore, index, _pointer(saved), saved.nbytes, rows)

    def _key_entries(self, prefix: str) -> dict[str, Tensor]:
        """Returns the entries that the dictionaries have in a state dict."""
        return {
            start + _KEYS: self._watched.of_part(self.remap, *self._key_range(index))
            for index, start in (self._key_prefixes(prefix).items() if self._keyed else ())
        }

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update(self._key_entries(prefix))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        """Sets the dictionaries aside until the weights are loaded, and pads smaller tables."""
        if not self._keyed:
            super()._load_from_state_dict(state_dict, prefix, *others)
            return
        *_, missing_keys, _, error_msgs = others
        built, errors, has_states = {}, len(error_msgs), False
        prefixes = self._key_prefixes(prefix)
        for index, start in prefixes.items():
            keys, weight = state_dict.pop(start + _KEYS, None), state_dict.get(start + "weight")
            own = self._holders[index].weight
            if keys is None:
                missing_keys.append(start + _KEYS)
            if (keys is None) != (weight is None):
                error_msgs.append(
                    f"only one of {start}weight and {start}{_KEYS} is given, but the second says "
                    "which id has each row of the first; load both, or neither"
                )
            elif keys is not None and keys.dtype != torch.uint8:
                error_msgs.append(f"{start}{_KEYS} is {keys.dtype}; leave it as it was saved")
            elif weight is not None and weight.shape[1:] == own.shape[1:]:
                if len(weight) <= len(own):
                    try:
                        built[index] = self._build_keys(index, keys, len(weight))
                    except ToteError as damage:
                        error_msgs.append(f"{start}{_KEYS}: {damage}")
                    _pad_rows(state_dict, start, len(own))
                has_states |= start + "state0" in state_dict
        for start in prefixes.values() if len(error_msgs) > errors else ():
            for name in _ROW_TENSORS:  # The rows must stay with their ids.
                state_dict.pop(start + name, None)
        updates = None if self._are_buffers else state_dict.get(prefix + "updates")
        self._loading = (built, updates, has_states) if len(error_msgs) == errors else None
        super()._load_from_state_dict(state_dict, prefix, *others)
        if len(error_msgs) > errors:
            self._loading = None

    def _load(self, pairs: Sequence[tuple[str, Tensor, Tensor]]) -> None:
        """Loads the dictionaries too, so that no save or crash finds the rows without their ids."""
        super()._load(pairs)
        _finish_loading(self, None)

    def _build_keys(self, index: int, keys: Tensor, rows: int) -> Tensor:
        """Checks the lasting part of a dictionary, and returns the whole that follows from it."""
        if keys.is_meta:
            return keys
        saved, plan = keys.to(CPU).contiguous(), plan_of(self._plan)
        built = torch.empty(plan.tables[index].remap_bytes, dtype=torch.uint8, device=CPU)
        arguments = _pointer(saved), saved.nbytes, rows, _pointer(prefer_huge_pages(built))
        check(lib.tote_keys_build(plan.embedding, index, *arguments, built.nbytes))
        return built

    def _take_keys(self, index: int, built: Tensor) -> None:
        """Replaces a table's dictionary with one from _build_keys()."""
        if not (built.is_meta or self.remap.is_meta):
            self._changes.distrust(index)
            own = self.remap.narrow(0, self._key_range(index)[0], len(built))
            check(lib.tote_copy(context(own.device), _pointer(own), _pointer(built), len(built)))


def _pad_rows(state_dict: dict[str, Tensor], start: str, rows: int) -> None:
    """Gives a table's weights and state in a state dict this many rows, of which new ones are 0."""
    for key in state_dict.keys() & {start + name for name in _ROW_TENSORS}:
        if (old := state_dict[key]).dim() == 2 and len(old) < rows:
            state_dict[key] = torch.nn.functional.pad(old, (0, 0, 0, rows - len(old)))


def _finish_loading(tables: KeyedTables, _: Any) -> None:
    """Loads the dictionaries. Those of parameters wait for the submodules, which load the rows."""
    loading, tables._loading = tables._loading, None
    if loading is None:
        return
    built, updates, has_states = loading
    if not tables._are_buffers:
        tables._move_shared(tables._device())
        tables._restored()
    with tables._between_steps(), tables._watched.catching_up(len(built) == tables._derived):
        if updates is not None and not updates.is_meta:
            tables.updates.copy_(updates)
        with tables._replacing_ids(resets_own_state=not has_states):
            for index, dictionary in built.items():
                tables._take_keys(index, dictionary)


def _wrap_listing(state_dicts: Any) -> None:
    """Has torch.distributed.checkpoint list a module's dictionaries in place of its remap.

    It takes a model's keys to be its parameters and buffers, and adds a wrapper's prefix, such as
    that of DDP, only to those.
    """
    if (plain := getattr(state_dicts, "_iterate_valid_model_state", None)) is None:
        return

    def entries(model: torch.nn.Module, *arguments: Any, **named: Any) -> Iterator[tuple[str, Any]]:
        modules = {f"{path}.".removeprefix("."): x for path, x in model.named_modules()}
        for key, value in plain(model, *arguments, **named):
            prefix = key.removesuffix("remap")
            if prefix != key and isinstance(tables := modules.get(prefix), KeyedTables):
                yield from tables._key_entries(prefix).items()
            else:
                yield key, value

    state_dicts._iterate_valid_model_state = entries


when_imported("torch.distributed.checkpoint.state_dict", _wrap_listing)
