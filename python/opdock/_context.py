"""A config and its plugins, as an object whose attributes are ops."""

import contextlib
import json
import math
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from . import _core
from ._array import Array, moved
from ._entry_points import on_search_path

_NAME = re.compile(r"[\w.-]+", re.ASCII)


def _spell_flag(name: str, value: object) -> str:
    """As the engine reads it. Neither part can bring in a second setting."""
    if not isinstance(name, str):
        raise TypeError(f"a flag's name must be a str such as 'cpu.threads', not {name!r}")
    if hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    if not isinstance(value, int | float | str):
        raise TypeError(f"the flag {name} takes a bool, an int or a str, not {value!r}")
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if not _NAME.fullmatch(name) or not _NAME.fullmatch(text):
        raise ValueError(f"{name!r}: {value!r} is no flag and value; see opdock.list()['flags']")
    return f"{name}={text}"


def _document(name: str, op: _core.Op) -> str:
    """A docstring, headed by the signature in the form that `inspect` reads."""
    summary, params = op.describe()
    signature = []
    defaults_began = False
    for param, _, by_position, optional, default in params:
        if by_position:
            defaults_began |= optional
            spelled = (
                "..." if isinstance(default, float) and not math.isfinite(default) else default
            )
            signature.append(f"{param}={spelled!r}" if defaults_began else param)
    lines = [f"{param}: {text}".rstrip(": ") for param, text, *_ in params]
    lines.append('impl: the only implementation to use, such as "cpu/avx2"')
    signature += [each for each in ("*", "out=None", "impl=None") if each not in signature]
    head = f"{name.rpartition('.')[2]}({', '.join(signature)})"
    return f"{head}\n--\n\n{summary}\n\n" + "\n".join(lines)


class Context:
    """The plugins and routes of one config. Each op is an attribute: `context.lt(a, b)`.

    `config` is the path of a YAML file; None means $OPDOCK_CONFIG, or else no config. Contexts are
    independent of each other, and any thread may use one. It closes when its last array is gone.
    """

    __module__ = "opdock"

    def __init__(self, config: str | os.PathLike[str] | None = None) -> None:
        self._flags: ContextVar[str | None] = ContextVar("opdock.flags", default=None)
        path = None if config is None else os.fsencode(config)
        with on_search_path():
            self._engine = _core.Engine(path, self._flags.get)
        self._ops: dict[str, tuple[_core.Op, Callable[..., Any]]] = {}

    def _find(self, name: str) -> tuple[_core.Op, Callable[..., Any]]:
        if not isinstance(name, str):
            raise TypeError(f"an op is named by a str such as 'lt', not by {name!r}")
        if name not in self._ops:
            op = self._engine.op(name)
            self._ops[name] = op, op.function(_document(name, op))
        return self._ops[name]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            function = self.__dict__[name] = self._find(name)[1]
        except ValueError as error:
            raise AttributeError(str(error)) from None
        return function

    def call(self, op: str, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the op so named, a vendor's too: `call("acme.gelu", x)`."""
        return self._find(op)[1](*args, **kwargs)

    def explain(self, op: str, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Says who would run `call(op, ...)` and why, as `opdock explain --json` does."""
        explanation: dict[str, Any] = json.loads(self._find(op)[0].explain(*args, **kwargs))
        return explanation

    def list(self) -> dict[str, Any]:
        """Loads every plugin and describes all, as `opdock list --json` does."""
        listing: dict[str, Any] = json.loads(self._engine.list())
        return listing

    def counts(self) -> dict[str, Any]:
        """How many calls each route has had so far, and which implementation ran them."""
        counted: dict[str, Any] = json.loads(self._engine.counts())
        return counted

    @contextlib.contextmanager
    def flags(self, values: Mapping[str, bool | int | str]) -> Iterator[None]:
        """Overrides tuning flags within a `with` block, for this thread or asyncio task only."""
        if not isinstance(values, Mapping):
            raise TypeError(f"flags takes a dict such as {{'cpu.threads': 4}}, not {values!r}")
        outer = self._flags.get()
        merged = (
            {setting.partition("=")[0]: setting for setting in outer.split(",")} if outer else {}
        )
        merged |= {name: _spell_flag(name, value) for name, value in values.items()}
        text = ",".join(merged.values())
        self._engine.check_flags(text)
        token = self._flags.set(text)
        try:
            yield
        finally:
            self._flags.reset(token)

    def asarray(self, array: Any, /, device: str | None = None) -> Array:
        """The array as an opdock.Array on `device`. It is copied only if it is elsewhere.

        With no device named, an array on the host goes to the config's default device, and any
        other stays where it is.
        """
        is_ours = isinstance(array, Array) and array._engine is self._engine
        view: Array = array if is_ours else self._engine.view(array)
        if device is None and view.device != "cpu:0":
            return view
        return moved(view, self._engine.device(device))


_opening = threading.Lock()
_default: Context | None = None


def default_context() -> Context:
    """That of the module's own functions, which opens at first use."""
    global _default
    with _opening:
        _default = _default or Context()
    return _default
