"""Repeats a pass on the host without its Python, its views and its allocations. Each of those is
slow once the weights have swept the caches."""

from collections.abc import Callable
from functools import partial
from typing import Any

import opdock


class _Recorder:
    """Stands in for the module opdock."""

    def __init__(self) -> None:
        self.calls: list[Callable[[], Any]] = []

    def _call(self, op: Callable[..., Any], *args: Any, **options: Any) -> Any:
        result = op(*args, **options)
        self.calls.append(partial(op, *args, **{"out": result} | options))
        return result

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._call, getattr(opdock, name))


class Tape:
    """`work` takes the ops, and must write memory by nothing else. Its first run is recorded, and
    later ones write the same tensors again."""

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self._work, self._recorder, self._result = work, _Recorder(), None

    def __call__(self) -> Any:
        for call in self._recorder.calls:
            call()
        if self._result is None:
            self._result = self._work(self._recorder)
        return self._result
