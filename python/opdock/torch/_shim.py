"""Python's side of shim/shim.cpp."""

import contextlib
import ctypes
import hashlib
import itertools
import os
from collections import Counter
from pathlib import Path

from .. import _core
from .._context import default_context
from .._errors import Error
from . import _build
from ._setting import OPS, Setting


class _Links(ctypes.Structure):
    """That of shim/engine.h."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("api", "context", "call", "engine")),
        ("verdicts_prefix", ctypes.c_char_p),
    )


def _verdicts_name(built_from: str) -> str:
    """Verdicts hold for one build of the shim, and for one version and deployment of opdock."""
    config = b""
    with contextlib.suppress(OSError):
        path = Path(os.environ.get("OPDOCK_CONFIG", ""))
        config = path.read_bytes() if path.is_file() else b""
    variables = [os.environ.get(name) for name in ("OPDOCK_FLAGS", "OPDOCK_PLUGIN_PATH")]
    parts = built_from, _core.VERSION, config, variables
    return f"torch-verdicts-{hashlib.sha256(repr(parts).encode()).hexdigest()[:16]}"


class Shim:
    """Making it installs its kernels, switched off. They cannot be removed, so there is one."""

    def __init__(self) -> None:
        folder, identity = _build.cache_folder(), _build.identity()
        self._library = library = _build.load(folder, f"torch-shim-{identity}.so")
        library.opdock_shim_install.restype = library.opdock_shim_reason.restype = ctypes.c_char_p
        prefix = bytes(folder / _verdicts_name(identity)) if folder else b""
        links = _Links(*default_context()._engine.lend(), prefix)
        if problem := library.opdock_shim_install(ctypes.byref(links)):
            raise Error(f"the shim cannot be installed: {problem.decode(errors='replace')}")

    def switch(self, setting: Setting) -> None:
        bits = [name in setting.ops for name in OPS] + [setting.always]
        self._library.opdock_shim_switch(sum(bit << place for place, bit in enumerate(bits)))

    def take_counts(self) -> Counter[tuple[str, str]]:
        """The calls since it was last asked, by op and reason."""
        texts = itertools.takewhile(
            lambda text: text is not None, map(self._library.opdock_shim_reason, itertools.count())
        )
        keys = list(itertools.product(OPS, [text.decode(errors="replace") for text in texts]))
        counts = (ctypes.c_uint64 * len(keys))()
        self._library.opdock_shim_take_counts(counts)
        return Counter(dict(zip(keys, counts, strict=True)))
