"""Why each module's latest call was left to transformers, for `report`."""

from types import TracebackType
from typing import Any
from weakref import WeakKeyDictionary

from ._families import UnsupportedError

_latest: WeakKeyDictionary[Any, tuple[str, str | None]] = WeakKeyDictionary()


def record(module: Any, part: str, why: str | None) -> None:
    _latest[module] = part, why


class note:
    """A block that tries to run a module on opdock. An UnsupportedError ends it, and is noted."""

    def __init__(self, module: Any, part: str) -> None:
        self._module, self._part = module, part

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        refused = isinstance(error, UnsupportedError)
        record(self._module, self._part, str(error) if refused else None)
        return refused


def latest(model: Any, part: str) -> list[str | None]:
    """For each module of that part that has been called: the reason, or None if opdock ran it."""
    notes = (_latest[module] for module in model.modules() if module in _latest)
    return [why for noted, why in notes if noted == part]


def forget(model: Any) -> None:
    for module in model.modules():
        _latest.pop(module, None)
