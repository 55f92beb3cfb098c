"""Puts opdock's kernels into PyTorch's dispatcher, and takes them out."""

import difflib
import threading
import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import torch

from .._context import default_context
from . import _attention, _pointwise, _sampling, _selection, _shim
from ._hook import RAN, Hook
from ._kernel import make_kernel

_HOOKS = (*_pointwise.HOOKS, *_selection.HOOKS, *_sampling.HOOKS, *_attention.HOOKS)
OPS = tuple(dict.fromkeys(hook.name for hook in _HOOKS))
_ALIASES = {"scaled_dot_product_attention": "attention", "clone": "copy", "contiguous": "copy"}


@dataclass(frozen=True)
class _Setting:
    ops: frozenset[str] = frozenset()
    always: bool = False
    shim: bool = False


class _Dispatcher:
    """There is one, as PyTorch's is one for the whole process."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.setting = _Setting()
        self.undo = ExitStack()
        self.gates: list[tuple[str, _shim.Gate]] = []
        self.tallies: dict[str, Counter[str]] = {name: Counter() for name in OPS}

    def collect(self) -> None:
        for name, gate in self.gates:
            self.tallies[name].update(gate.take_counts())

    def clear(self) -> None:
        self.collect()
        self.gates.clear()
        self.undo.close()
        self.setting = _Setting()

    def install(self, hook: Hook, key: str, least: int) -> None:
        gate = _shim.Gate(hook.operator, key) if self.setting.shim else None
        library = torch.library.Library("aten", "IMPL")
        self.undo.callback(library._destroy)
        choosy = not self.setting.always
        kernel = make_kernel(hook, key, least, choosy, self.tallies[hook.name], gate)
        library.impl(hook.operator, kernel, key, with_keyset=True)
        if gate:
            self.undo.callback(gate.remove)
            gate.stand(least)
            self.gates.append((hook.name, gate))

    def apply(self, setting: _Setting) -> _Setting:
        """Returns the one that it replaces."""
        with self.lock, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Warning only once for all operators")
            before = self.setting
            self.clear()
            self.setting = setting
            hooks = {hook.operator: hook for hook in _HOOKS if setting.shim or not hook.needs_shim}
            try:
                for hook in hooks.values():
                    if hook.name in setting.ops:
                        self.install_everywhere(hook)
            except BaseException:
                self.clear()
                raise
            return before

    def install_everywhere(self, hook: Hook) -> None:
        for device in ("cpu", "cuda") if torch.version.cuda else ("cpu",):
            # A composite serves the autograd key only until the device has a kernel of its own.
            for prefix in ("Autograd", "") if hook.composite else ("",):
                least = 1 if self.setting.always else hook.least[device]
                self.install(hook, prefix + device.upper(), least)


_dispatcher = _Dispatcher()


class Switched:
    """What enable() and disable() return. The end of a `with` block restores what was before."""

    __module__ = "opdock.torch"

    def __init__(self, before: _Setting) -> None:
        self._before = before

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        _dispatcher.apply(self._before)

    def __repr__(self) -> str:
        ops = [name for name in OPS if name in _dispatcher.setting.ops]
        return f"<opdock.torch runs {', '.join(ops) or 'nothing'}>"


def _names(given: str | Iterable[str], argument: str) -> set[str]:
    if isinstance(given, str):
        given = given.replace(",", " ").split()
    elif not isinstance(given, Iterable):
        raise TypeError(f"{argument} takes names such as ['topk', 'sort'], not {given!r}")
    names = set()
    for name in given:
        if not isinstance(name, str):
            raise TypeError(f"{argument} takes names such as 'topk', not {name!r}")
        if name not in OPS and name not in _ALIASES:
            near = difflib.get_close_matches(name.lower(), [*OPS, *_ALIASES], 1)
            hint = f"did you mean {near[0]!r}?" if near else f"they are {', '.join(OPS)}"
            raise ValueError(f"{argument}: {name!r} is no op that opdock replaces; {hint}")
        names.add(_ALIASES.get(name, name))
    return names


def enable(
    *,
    only: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    always: bool = False,
    shim: bool = False,
) -> Switched:
    """Runs PyTorch's ops on opdock, in every thread, until disable() or the end of a `with` block.

    only, exclude: names from OPS.
    always: also where PyTorch is as fast or faster, as on small tensors. For testing.
    shim: keep small calls out of Python, by a library that is compiled at first use.

    No other thread may be running PyTorch's ops meanwhile.
    """
    ops = _names(OPS if only is None else only, "only") - _names(exclude or (), "exclude")
    default_context()  # so that a wrong config is reported here
    if shim:
        _shim.load()
    return Switched(_dispatcher.apply(_Setting(frozenset(ops), bool(always), bool(shim))))


def disable() -> Switched:
    """Gives PyTorch its own kernels back, for good or for a `with` block."""
    return Switched(_dispatcher.apply(_Setting()))


def stats(*, reset: bool = False) -> dict[str, dict[str, Any]]:
    """For each op that was called while enabled, who ran it, and why PyTorch did:

    {"topk": {"opdock": 7, "torch": 2, "why": {"too small to gain": 2}}}
    """
    counted = {}
    with _dispatcher.lock:
        _dispatcher.collect()
        for name, tally in _dispatcher.tallies.items():
            why = {reason: count for reason, count in tally.copy().most_common() if count}
            if why:
                counted[name] = {"opdock": why.pop(RAN, 0), "torch": sum(why.values()), "why": why}
            if reset:
                tally.clear()
    return counted
