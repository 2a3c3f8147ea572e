"""Saves a table module's tensors to a state dict, and checks and loads them from one."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.nn import Module

from tote._files import FROZEN_KEY, LR_FACTORS_KEY
from tote.torch._arrays import Arrays
from tote.torch._imports import when_imported
from tote.torch._optional_keys import allow_missing
from tote.torch._storage import TableStorage, overflow_message
from tote.torch._watched_views import watch_lookups

# Besides the tables, a state dict has extra entries that say what its tensors mean and how they
# were being trained. It may lack any of them.
OPTIMIZER_KEY, TYPES_KEY = "tote_optimizer", "tote_types"
_EXTRA_KEYS = OPTIMIZER_KEY, FROZEN_KEY, LR_FACTORS_KEY, TYPES_KEY
allow_missing(*_EXTRA_KEYS)
FP8_FORMAT = "fp8_format"  # the buffer with an FP8 table's exponent bits and bias
_DERIVED_FROM = ".ids", f".{FP8_FORMAT}"  # how the keys end whose writes a module must notice


class StateDictTables(TableStorage):
    """Adds state dicts to TableStorage. Subclasses supply the extra entries."""

    def _adopt(self, arrays: Arrays) -> None:
        super()._adopt(arrays)
        if (types := self._extras().get(TYPES_KEY)) is not None:  # An exported module asks for it.
            self.register_buffer(TYPES_KEY, types.to(arrays.updates.device))

    def _contents(self) -> dict[str, Tensor]:
        """Returns the buffers that a state dict holds, by their keys."""
        self._flush()
        pairs = zip(self._schema.names, self._holders, strict=True)
        found = {f"{name}.{key}": x for name, own in pairs for key, x in own._buffers.items()}
        return found | ({"updates": self.updates} if self._saves_updates() else {})

    def _extras(self) -> dict[str, Tensor]:
        """Returns new tensors for the extra entries that this module's state dict has."""
        return {}

    def _check_extras(self, extras: Mapping[str, Tensor], has_states: bool) -> str:
        """Returns why a state dict with these extra entries does not fit the module, or else ""."""
        return ""

    def _load_extras(self, extras: Mapping[str, Tensor]) -> None:
        """Applies the extra entries of a state dict that fits."""

    def _unsaved_keys(self) -> tuple[str, ...]:
        """Returns the keys of the module's own tensors that no state dict holds."""
        return ("remap",)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for key in self._unsaved_keys():
            destination.pop(prefix + key, None)
        if self._derived:
            watch_lookups(self)
        for key, buffer in self._contents().items() if self._are_buffers else ():
            view = self._watched.of if key.endswith(_DERIVED_FROM) else self._view
            destination[prefix + key] = buffer if keep_vars else view(buffer)
        destination.update({prefix + key: extra for key, extra in self._extras().items()})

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
        own_keys = {prefix + key for key in ("updates", *_EXTRA_KEYS, *self._unsaved_keys())}
        others = {key: x for key, x in state_dict.items() if key not in own_keys}
        missing: list[str] = []
        unexpected: list[str] = []
        arguments = local_metadata, strict, missing, unexpected, error_msgs
        super()._load_from_state_dict(others, prefix, *arguments)
        missing_keys += [key for key in missing if key not in own_keys]
        if not self._are_buffers:
            unexpected_keys += unexpected
            return

        given = {k.removeprefix(prefix): x for k, x in state_dict.items() if k.startswith(prefix)}
        found = [given[k].device for name in self._schema.names if (k := f"{name}.weight") in given]
        if found and local_metadata.get("assign_to_params_buffers"):
            if found[0] != self._device():
                self._move(found[0])
        elif found and found[0].type != "meta" and self.updates.is_meta:
            warnings.warn("tables on the meta device load nothing; pass assign=True", stacklevel=2)
        own, names = self._contents(), set(self._schema.names)
        unexpected += [prefix + key for key in given if key.rpartition(".")[0] in names]
        missing_keys += [prefix + key for key in own if key not in given]
        unexpected_keys += [
            k for k in dict.fromkeys(unexpected) if k.removeprefix(prefix) not in own
        ]
        pairs = [(key, own[key], given[key]) for key in own if key in given]
        extras = [(key, x, given[key]) for key, x in self._extras().items() if key in given]
        errors = [
            f"{prefix}{key} is {source.dtype} of shape {list(source.shape)}, "
            f"but the module has {to.dtype} of shape {list(to.shape)}"
            for key, to, source in pairs
            if to.shape != source.shape or to.is_floating_point() != source.is_floating_point()
        ]
        errors += filter(
            None, (overflow_message(prefix + key, to, source) for key, to, source in pairs)
        )
        # The extras of a module with another number of tables say nothing of these.
        saved = {key: x for key, to, x in extras if to.shape == x.shape and not x.is_meta}
        has_states = any(key.endswith(".state0") for key, *_ in pairs)
        if not has_states and any(key.endswith(".state0") for key in own):
            # The optimizer starts afresh, and Adam's bias correction must too.
            pairs = [pair for pair in pairs if pair[0] != "updates"]
        if problem := self._check_extras(saved, has_states):
            errors.append(f"the state dict {f'of {prefix[:-1]} ' if prefix else ''}{problem}")
        error_msgs += errors
        if not errors:
            self._load_extras(saved)
            with (
                self._between_steps(),
                self._watched.catching_up(completes=False),
                self._changing(),
            ):
                self._load(pairs)

    def _load(self, pairs: Sequence[tuple[str, Tensor, Tensor]]) -> None:
        """Copies each (key, own tensor, saved tensor) that has passed the checks."""
        for _, to, source in pairs:
            to.copy_(source.detach())


def _wrap_loading(state_dicts: Any) -> None:
    """Has torch.distributed.checkpoint load a module that torch.compile or DDP has wrapped.

    It adds the wrapper's prefix to the key of each parameter and buffer, and demands all of those.
    That would leave out the extra entries, and fail for the anchor.
    """
    plain = getattr(state_dicts, "_load_model_state_dict", None)
    if plain is None or (keys_of := getattr(state_dicts, "_get_fqns", None)) is None:
        return

    def prefix_of(model: Module, path: str, **options: bool) -> str:
        (key,) = keys_of(model, f"{path}.training".removeprefix("."), **options)
        return str(key.removesuffix("training"))

    def load(model: Module, state_dict: dict[str, Any], *arguments: Any, **named: Any) -> Any:
        for path, tables in model.named_modules() if state_dict else ():
            if not isinstance(tables, StateDictTables):
                continue
            bare = prefix_of(model, path)
            wrapped = prefix_of(model, path, skip_ddp_prefix=False, skip_compiler_prefix=False)
            if wrapped == bare:
                continue
            for key in _EXTRA_KEYS:
                if key not in tables._buffers and bare + key in state_dict:
                    state_dict[wrapped + key] = state_dict.pop(bare + key)
            for key in tables._parameters.keys() & tables._unsaved_keys():
                state_dict[bare + key] = tables._parameters[key].detach()
        return plain(model, state_dict, *arguments, **named)

    state_dicts._load_model_state_dict = load


when_imported("torch.distributed.checkpoint.state_dict", _wrap_loading)
