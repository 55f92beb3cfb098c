"""What the extension needs to know of an array library.

It reads a Library once, and calls back only for what is slow anyway. Messages lack their subject,
since it puts the op and the parameter before them.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import _core

_LONG_NAMES = {"i": "int", "u": "uint", "f": "float", "bf": "bfloat"}
_IRREGULAR_NAMES = {"bool": "bool", "?": "?", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}
# "float32" and so on, in the order of opdock's types. "?" fills the number that stands for none.
DTYPE_NAMES = [
    _IRREGULAR_NAMES.get(name) or _LONG_NAMES[name.rstrip("123468")] + name.lstrip("iufb")
    for name in _core.TYPES
]
_DEVICE_ORDINAL = 9  # CUDA's CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL

# A capsule; the stream that the library works on, or None if unknown; whether it may be written.
Exported = tuple[Any, int | None, bool]


class Access(enum.IntEnum):
    """How the extension reaches an array's memory."""

    BY_FORMAT = 0  # the buffer protocol
    BY_DTYPE = 1  # the buffer protocol, with the type from `types`
    BY_STRUCT = 2  # the struct of a plain NumPy array, and else BY_DTYPE
    BY_EXCHANGE = 3  # DLPack's C exchange API for a plain PyTorch tensor, and else `export`
    BY_CAPSULE = 4  # `export`
    OWN = 5


class Memo(dict[Any, Any]):
    """A dict that fills itself, so that a hit runs no Python."""

    def __init__(self, compute: Callable[[Any], Any] | None = None) -> None:
        self.compute = compute

    def __missing__(self, key: Any) -> Any:
        if self.compute is None:
            raise KeyError(key)
        value = self[key] = self.compute(key)
        return value


def _ask_driver(_array: Any, address: int) -> int:
    """The GPU that was current when the managed memory was allocated."""
    import ctypes

    ordinal = ctypes.c_int(0)
    try:
        query = ctypes.CDLL("libcuda.so.1").cuPointerGetAttribute
    except OSError as error:
        raise ValueError(f"is in CUDA's managed memory, and there is no driver: {error}") from None
    if address and query(ctypes.byref(ordinal), _DEVICE_ORDINAL, ctypes.c_uint64(address)):
        raise ValueError("claims to be in managed memory, which CUDA's driver does not know")
    return ordinal.value


@dataclass(frozen=True)
class Library:
    access: Access
    # From the library's dtypes to the indices of opdock's, and back.
    types: Memo = field(default_factory=Memo)
    dtypes: Memo = field(default_factory=Memo)
    # What torch_new in torch.c reads, starting with the exchange API's capsule.
    exchange: tuple[Any, ...] | None = None
    export: Callable[[Any], Exported] | None = None
    # By device name, a function of (shape, dtype), or of (shape, strides, dtype). Without them,
    # results are opdock.Arrays, which adopt(result, an input) turns into the library's own.
    allocators: Memo | None = None
    wants_strides: bool = False
    adopt: Callable[[Any, Any], Any] | None = None
    # The ordinal of the GPU that an array in managed memory, at that address, belongs to.
    managing_gpu: Callable[[Any, int], int] = _ask_driver
    # Sets a 0-d i64 array on a GPU to an integer.
    fill: Callable[[Any, int], Any] | None = None
    # Is told of a tuple of arrays that were written in place.
    written: Callable[[tuple[Any, ...]], Any] | None = None
    # Where arrays never change: the module that runs an op on a copy of what it updates.
    updater: str | None = None


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
