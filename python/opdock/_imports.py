"""Runs a function once the program has imported a module that takes long to import."""

import sys
from collections.abc import Callable
from typing import Any


class _Watcher:
    """A finder for sys.meta_path, which leaves the finding to the others."""

    def __init__(self, name: str, then: Callable[[], None]) -> None:
        self.name, self.then, self.searching = name, then, False

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != self.name or self.searching:
            return None
        import importlib.util

        self.searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then(module: Any) -> None:
            execute(module)
            if module.__name__ == name:  # a loader may serve many
                self.then()

        spec.loader.exec_module = execute_then
        return spec


def after_import(name: str, then: Callable[[], None]) -> None:
    """Calls `then` at once if the module has been imported."""
    if sys.modules.get(name) is not None:
        then()
    else:
        sys.meta_path.insert(0, _Watcher(name, then))
