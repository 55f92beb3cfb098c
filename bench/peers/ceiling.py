"""The device's ceiling, as entrants of a race."""

import ctypes
from collections.abc import Callable
from functools import cache, partial

from . import cpu
from .race import Result, Sampler

_BYTES, _HOST_BYTES = 1 << 31, 1 << 30  # read, and half as many by a loop that also writes
_NAME = "ceiling "


@cache
def entrants(device: str, written_share: float = 0) -> dict[str, Callable[[], Sampler]]:
    """Each of the device's loops, which give the seconds for one byte read and that share of one
    written."""
    library = cpu.helpers()
    library.ceiling_prepare.restype = ctypes.c_void_p
    library.ceiling_seconds.restype = ctypes.c_double
    size = _HOST_BYTES if device.startswith("cpu") else _BYTES
    size //= 2 if written_share > 0.1 else 1
    sizes = map(ctypes.c_uint64, (size, max(int(size * written_share), size // 8192)))
    subject = ctypes.c_void_p(library.ceiling_prepare(device.encode(), *sizes))
    if not subject:
        raise MemoryError

    def enter(loop: int) -> Sampler:
        return lambda: float(library.ceiling_seconds(subject, loop)) / size

    return {f"{_NAME}{i}": partial(enter, i) for i in range(library.ceiling_loops(subject))}


def seconds_per_byte(result: Result) -> float | None:
    """Of the fastest loop, if any ran."""
    loops = (seconds for name, seconds in result.seconds.items() if name.startswith(_NAME))
    return min(loops, default=None)
