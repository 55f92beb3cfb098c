"""Switches opdock on and off for the whole process, and counts who ran what."""

import itertools
import os
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from .._context import default_context
from .._errors import Error
from . import _inductor, _wrappers
from ._setting import OPS, RAN, Setting, read_names, read_truth
from ._shim import Shim


@dataclass(eq=False)
class _Request:
    """One call of enable() or disable(). It cannot know whether a `with` block will follow."""

    setting: Setting
    handle: "weakref.ref[Switched]"
    thread: int = field(default_factory=threading.get_ident)
    in_block: bool = False

    def is_for_good(self) -> bool:
        return not self.in_block and self.handle() is None


class _Switchboard:
    """The latest request holds. The end of a block withdraws its own, wherever that stands by then,
    so blocks of several threads or tasks may overlap in any way."""

    def __init__(self) -> None:
        self.requests: list[_Request] = []
        self.setting = Setting()
        self.counts: Counter[tuple[str, str]] = Counter()
        self.shim: Shim | None = None
        self.problem: Error | None = None  # that kept the shim from loading
        self.renew_locks()
        os.register_at_fork(after_in_child=self.renew_locks)

    def renew_locks(self) -> None:
        self.lock, self.loading = threading.RLock(), threading.Lock()

    def load_shim(self, required: bool) -> bool:
        with self.loading:
            if self.shim or (self.problem and not required):
                return self.shim is not None
            try:
                self.shim = Shim()
            except Error as error:
                if required:
                    raise
                self.problem = error
                kept = "opdock runs only large calls of topk, sort and argsort"
                warnings.warn(f"{kept}, since {error}", RuntimeWarning, stacklevel=3)
                return False
            _inductor.install(lambda: self.setting.shim and "attention" in self.setting.ops)
            return True

    def add(self, request: _Request) -> None:
        with self.lock:
            earlier = self.requests
            hidden = {
                each
                for each, next_one in itertools.pairwise(earlier)
                if each.is_for_good() and next_one.is_for_good()
            }
            self.apply([each for each in earlier if each not in hidden] + [request])

    def withdraw(self, request: _Request) -> None:
        """With it go the calls that its thread made within the block."""
        with self.lock:
            if request in self.requests:
                place = self.requests.index(request)
                later = self.requests[place + 1 :]
                kept = [each for each in later if each.in_block or each.thread != request.thread]
                self.apply(self.requests[:place] + kept)

    def apply(self, requests: list[_Request]) -> None:
        self.requests = requests
        self.setting = setting = requests[-1].setting if requests else Setting()
        _wrappers.switch(Setting() if setting.shim else setting)
        if self.shim:
            self.shim.switch(setting if setting.shim else Setting())

    def count(self, reset: bool) -> Counter[tuple[str, str]]:
        with self.lock:
            counts = self.counts + _wrappers.take_counts()
            if self.shim:
                counts += self.shim.take_counts()
            self.counts = Counter() if reset else counts
            return counts


_board = _Switchboard()


class Switched:
    """What enable() and disable() return. The end of a `with` block undoes that call."""

    __module__ = "opdock.torch"

    def __init__(self, setting: Setting) -> None:
        self._request = _Request(setting, weakref.ref(self))
        _board.add(self._request)

    def __enter__(self) -> Self:
        with _board.lock:
            self._request.in_block = True
            if self._request not in _board.requests:  # it is used again
                _board.add(self._request)
        return self

    def __exit__(self, *exception: object) -> None:
        _board.withdraw(self._request)

    def __repr__(self) -> str:
        ops = [name for name in OPS if name in _board.setting.ops]
        return f"<opdock.torch runs {', '.join(ops) or 'nothing'}>"


def enable(
    *,
    only: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    always: bool = False,
    shim: bool | None = None,
) -> Switched:
    """Runs PyTorch's ops on opdock where that is faster, in every thread, until disable() or the
    end of a `with` block.

    only, exclude: names from OPS.
    always: also where PyTorch is as fast or faster, so that nothing is measured.
    shim: whether to use the C++ library that is compiled at first use. By default it is used where
        it can be built. Without it, opdock runs only large calls of topk, sort and argsort.
    """
    ops = read_names(OPS if only is None else only, "only") - read_names(exclude or (), "exclude")
    always, required = read_truth(always, "always"), read_truth(shim, "shim")
    default_context()  # so that a wrong config is reported here
    loaded = (shim is None or required) and _board.load_shim(required)
    return Switched(Setting(ops if loaded else ops & _wrappers.OPS, always, loaded))


def disable() -> Switched:
    """Leaves every call to PyTorch, for good or for a `with` block."""
    return Switched(Setting())


def stats(*, reset: bool = False) -> dict[str, dict[str, Any]]:
    """For each op that was called while enabled, who ran it, and why PyTorch did:

    {"topk": {"opdock": 7, "torch": 2, "why": {"PyTorch is as fast on it": 2}}}
    """
    counts = _board.count(reset).most_common()
    counted = {}
    for op in OPS:
        if why := {reason: count for (name, reason), count in counts if name == op}:
            counted[op] = {"opdock": why.pop(RAN, 0), "torch": sum(why.values()), "why": why}
    return counted
