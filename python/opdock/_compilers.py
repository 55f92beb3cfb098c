"""Tells torch.compile and JAX what they must know before they meet opdock, in whichever order the
program imports them. A call under any other tracer finds its own way, by `Traced`."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from ._imports import after_import

_DYNAMO = "torch._dynamo"
_unknown_to_dynamo: list[tuple[Callable[..., Any], str | None]] = []


def _substitute_all() -> None:
    try:
        from .torch import _tracing
    except ImportError:  # a PyTorch that opdock.torch does not support
        return
    with contextlib.suppress(IndexError):
        while True:
            _tracing.substitute(*_unknown_to_dynamo.pop())


def _tell_dynamo() -> None:
    """A compiled function may be running, and torch.compile would then trace this too."""
    sys.modules[_DYNAMO].disable(_substitute_all)()


@functools.cache
def _wait_for_dynamo() -> None:
    after_import(_DYNAMO, _tell_dynamo)


def make_traceable(function: Callable[..., Any], op: str | None) -> None:
    """`function` runs that op, or with None, the op that its first argument names."""
    _unknown_to_dynamo.append((function, op))
    if _DYNAMO in sys.modules:
        _tell_dynamo()
    else:
        _wait_for_dynamo()


def _tell_jax() -> None:
    importlib.import_module("._jax", __package__)


@functools.cache
def make_packed_a_pytree() -> None:
    after_import("jax", _tell_jax)
