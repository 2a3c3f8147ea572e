"""Runs a callback when the program imports a module that is optional or slow to import."""

import sys
from collections.abc import Callable
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from typing import Any

_waiting: dict[str, list[Callable[[Any], None]]] = {}


class _Watcher(MetaPathFinder):
    def find_spec(self, fullname: str, *arguments: Any, **named: Any) -> ModuleSpec | None:
        if fullname not in _waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(
            filter(None, (x.find_spec(fullname, *arguments, **named) for x in others)), None
        )
        if spec is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_act(module: Any) -> None:
            execute(module)
            for action in _waiting.pop(module.__name__, ()):
                action(module)

        loader.exec_module = execute_and_act
        return spec


_watcher = _Watcher()


def when_imported(name: str, action: Callable[[Any], None]) -> None:
    """Calls action(module) when a module has been imported, which may be now."""
    if name in sys.modules:
        action(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(action)
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
