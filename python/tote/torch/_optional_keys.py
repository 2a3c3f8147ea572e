"""Lets torch.distributed.checkpoint load a checkpoint that lacks some of Tote's keys.

A module's load_state_dict can forgive a missing key by itself. torch.distributed.checkpoint raises
before it asks any module, and its only switch forgives every key. So its planning is wrapped.
"""

import functools
from typing import Any

from tote.torch._imports import when_imported

_suffixes: set[str] = set()


def allow_missing(*suffixes: str) -> None:
    """Has a load leave an entry as it is if the checkpoint lacks it and its key ends so.

    A suffix is one or more whole parts of a dotted key.
    """
    if suffixes and not _suffixes:
        when_imported("torch.distributed.checkpoint.default_planner", _wrap_planning)
    _suffixes.update(f".{suffix}" for suffix in suffixes)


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
