"""Builds and loads shim.cpp, against the PyTorch that is installed."""

import ctypes
import functools
import hashlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import torch

from .._errors import Error
from ._hook import CASTS, NO_GAIN, SMALL

_SOURCE = Path(__file__).with_name("shim.cpp")
_REASONS = (SMALL, NO_GAIN, CASTS)  # as it numbers them; these hold for any call of the same shapes


def _command() -> list[str]:
    home = Path(torch.__file__).parent
    return [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *("-isystem", str(home / "include"), str(_SOURCE)),
        *("-L", str(home / "lib"), "-lc10", "-ltorch_cpu"),
    ]


def _built() -> Path:
    command = _command()
    identity = repr((command, torch.__version__, torch.version.git_version, _SOURCE.read_bytes()))
    cache = Path(os.environ.get("XDG_CACHE_HOME", ""))
    folder = (cache if cache.is_absolute() else Path.home() / ".cache") / "opdock"
    path = folder / f"torch-shim-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.so"
    if not path.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as work:
            fresh = Path(work) / path.name
            subprocess.run([*command, "-o", fresh], check=True, capture_output=True, text=True)
            fresh.replace(path)
    return path


@functools.cache
def load() -> ctypes.PyDLL:
    """Calls keep the GIL, since removing a gate may release a Python kernel."""
    try:
        library = ctypes.PyDLL(str(_built()))
    except (OSError, subprocess.CalledProcessError) as error:
        told = f"{error}\n{getattr(error, 'stderr', '')}".strip()
        raise Error(
            f"the shim needs a C++20 compiler (c++, or $CXX) and a cache folder: {told}"
        ) from error
    pointer, text = ctypes.c_void_p, ctypes.c_char_p
    for name, result, arguments in (
        ("create", pointer, (text, text)),
        ("stand", ctypes.c_bool, (pointer, ctypes.c_int64)),
        ("remember", None, (pointer, ctypes.c_int)),
        ("take_count", ctypes.c_uint64, (pointer, ctypes.c_int)),
        ("destroy", None, (pointer,)),
    ):
        function = getattr(library, f"opdock_gate_{name}")
        function.restype, function.argtypes = result, arguments
    return library


class Gate:
    """Sends calls that cannot gain to the kernel that the operator has now."""

    def __init__(self, operator: str, key: str) -> None:
        self._problem = f"the shim cannot stand in front of aten::{operator} for {key}"
        self._handle = load().opdock_gate_create(f"aten::{operator}".encode(), key.encode())
        if not self._handle:
            raise Error(self._problem)

    def stand(self, least: int) -> None:
        """From now on. Calls of at least so many elements go to the kernel registered since."""
        if not load().opdock_gate_stand(self._handle, least):
            raise Error(self._problem)

    def remember(self, reason: str) -> None:
        """Keeps from Python the later calls that are like the one that this thread is in."""
        if reason in _REASONS:
            load().opdock_gate_remember(self._handle, _REASONS.index(reason))

    def take_counts(self) -> dict[str, int]:
        """The calls that it has kept from Python since this was last asked, by reason."""
        take = load().opdock_gate_take_count
        return {reason: take(self._handle, index) for index, reason in enumerate(_REASONS)}

    def remove(self) -> None:
        load().opdock_gate_destroy(self._handle)
