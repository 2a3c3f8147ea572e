"""Lets torch.distributed.checkpoint load a checkpoint that lacks some of Tote's keys.

A module's load_state_dict can forgive a missing key by itself. torch.distributed.checkpoint raises
before it asks any module, and its only switch forgives every key. So its planning is wrapped.
"""

import functools
import importlib.util
import sys
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from typing import Any

_PLANNERS = "torch.distributed.checkpoint.default_planner"
_suffixes: set[str] = set()


def allow_missing(*suffixes: str) -> None:
    """Has a load leave an entry as it is if the checkpoint lacks it and its key ends so.

    A suffix is one or more whole parts of a dotted key.
    """
    if suffixes and not _suffixes:
        if _PLANNERS in sys.modules:
            _wrap_planning(sys.modules[_PLANNERS])
        else:
            sys.meta_path.insert(0, _WrapOnImport())
    _suffixes.update(f".{suffix}" for suffix in suffixes)


class _WrapOnImport(MetaPathFinder):
    """Waits for the program to import the planners, since importing them takes seconds."""

    def find_spec(self, fullname: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if fullname != _PLANNERS:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(fullname)
        execute = spec.loader.exec_module

        def execute_and_wrap(module: Any) -> None:
            execute(module)
            _wrap_planning(module)

        spec.loader.exec_module = execute_and_wrap
        return spec  # type: ignore[no-any-return]


def _wrap_planning(planners: Any) -> None:
    plain = planners.create_default_local_load_plan

    @functools.wraps(plain)
    def plan(state_dict: dict[str, Any], metadata: Any, *arguments: Any, **named: Any) -> Any:
        saved, optional = metadata.state_dict_metadata, tuple(_suffixes)
        wanted = {
            key: value
            for key, value in state_dict.items()
            if key in saved or not f".{key}".endswith(optional)
        }
        return plain(wanted, metadata, *arguments, **named)

    planners.create_default_local_load_plan = plan
