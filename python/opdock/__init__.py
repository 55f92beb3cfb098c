"""Tensor ops on NumPy, PyTorch, CuPy and JAX arrays, run by the best kernel for each device.

    mask = opdock.lt(a, 0.5)
    opdock.lerp(start, end, 0.1, out=start)

Arrays are never copied, and results have the caller's array type and device. The functions here
are those of one Context, which opens at first use with the config that $OPDOCK_CONFIG names.
"""

import copyreg
import importlib
from collections.abc import Callable
from typing import Any

from . import _compilers, _core, _signatures
from ._array import Array
from ._comm import Comm
from ._context import Context, default_context
from ._errors import Error, SettingError
from ._libraries import library_of
from ._packed import Packed

_core.link(Array, Packed, library_of)

__version__ = _core.VERSION
_OF_CONTEXT = ("asarray", "call", "counts", "explain", "flags", "list")
_OPS = tuple(op.name for op in _signatures.builtin() if not op.collective)
__all__ = ["Array", "Comm", "Context", "Error", "Packed", "SettingError"]
__all__ += [name for name in _OF_CONTEXT + _OPS if name != "list"]  # which would hide the built-in


def _call_by_name() -> Callable[..., Any]:
    """A function, since torch.compile cannot be told to replace a bound method."""
    find = default_context()._find

    def call(op: str, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the op so named, a vendor's too: `call("acme.gelu", x)`."""
        return find(op)[1](*args, **kwargs)

    call.__qualname__ = "call"
    return call


def __getattr__(name: str) -> Any:
    if name in ("torch", "transformers"):
        return importlib.import_module(f".{name}", __name__)
    if name not in _OF_CONTEXT + _OPS:
        raise AttributeError(f"module 'opdock' has no attribute {name!r}")
    found = _call_by_name() if name == "call" else getattr(default_context(), name)
    found = globals().setdefault(name, found)
    if name in ("call", *_OPS):
        _compilers.make_traceable(found, None if name == "call" else name)
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *_OF_CONTEXT, *_OPS})


def _pickle_op(op: _core.Op) -> tuple[Any, ...]:
    """A built-in function is pickled as an attribute of its op, for which this module stands in."""
    if all(op is not default_context()._find(name)[0] for name in _OPS):
        raise TypeError("an op of a Context cannot be pickled; open one in each process")
    return importlib.import_module, (__name__,)


copyreg.pickle(_core.Op, _pickle_op)
