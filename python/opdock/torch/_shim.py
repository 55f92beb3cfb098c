"""Builds and loads shim.cpp, against the PyTorch that is installed."""

import ctypes
import functools
import hashlib
import os
import shlex
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import torch

from .. import _core
from .._context import default_context
from .._errors import Error
from ._hook import CASTS, NO_GAIN, RAN, SMALL, Twin
from ._sampling import INVALID

_SOURCES = [Path(__file__).with_name(name) for name in ("shim.cpp", "twins.h")]
_TORCH = Path(torch.__file__).parent
# As it numbers them. These hold for any call of the same shapes.
_VERDICTS: tuple[str | Twin, ...] = (SMALL, NO_GAIN, CASTS, *Twin)


class _Links(ctypes.Structure):
    """That of twins.h."""

    _fields_ = (
        ("call", ctypes.c_void_p),
        ("cuda_stream", ctypes.c_void_p),
        ("topk", ctypes.py_object),
        ("ge", ctypes.py_object),
        ("no_distribution", ctypes.c_char_p),
    )


@functools.cache  # which keeps what they point to
def _links() -> _Links:
    stream = None
    if torch.version.cuda:
        cuda = ctypes.CDLL(str(_TORCH / "lib" / "libtorch_cuda.so"))
        stream = ctypes.cast(cuda.aoti_torch_get_current_cuda_stream, ctypes.c_void_p)
    ops = (default_context()._find(name)[0] for name in ("topk", "ge"))
    return _Links(_core.DIRECT_CALL, stream, *ops, INVALID.encode())


def _command() -> list[str]:
    return [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *("-I", str(Path(_core.__file__).with_name("include"))),
        *("-isystem", str(_TORCH / "include"), str(_SOURCES[0])),
        *("-L", str(_TORCH / "lib"), "-lc10", "-ltorch_cpu"),
    ]


def _built() -> Path:
    command = _command()
    sources = [source.read_bytes() for source in _SOURCES]
    identity = repr((command, torch.__version__, torch.version.git_version, sources))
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
        ("link", None, (_Links,)),
        ("create", pointer, (text, text)),
        ("stand", ctypes.c_bool, (pointer, ctypes.c_int64)),
        ("remember", None, (pointer, ctypes.c_int)),
        ("take_count", ctypes.c_uint64, (pointer, ctypes.c_int)),
        ("destroy", None, (pointer,)),
    ):
        function = getattr(library, f"opdock_gate_{name}")
        function.restype, function.argtypes = result, arguments
    library.opdock_gate_link(_links())
    return library


class Gate:
    """Sends calls that cannot gain to the kernel that the operator has now, and some to twins."""

    def __init__(self, operator: str, key: str) -> None:
        self._problem = f"the shim cannot stand in front of aten::{operator} for {key}"
        self._handle = load().opdock_gate_create(f"aten::{operator}".encode(), key.encode())
        if not self._handle:
            raise Error(self._problem)

    def stand(self, least: int) -> None:
        """From now on. Calls of at least so many elements go to the kernel registered since."""
        if not load().opdock_gate_stand(self._handle, least):
            raise Error(self._problem)

    def remember(self, verdict: str | Twin) -> None:
        """Keeps from Python the later calls that are like the one that this thread is in."""
        if verdict in _VERDICTS:
            load().opdock_gate_remember(self._handle, _VERDICTS.index(verdict))

    def take_counts(self) -> Counter[str]:
        """The calls that it has kept from Python since this was last asked, by reason."""
        counts: Counter[str] = Counter()
        for index, verdict in enumerate(_VERDICTS):
            reason = RAN if isinstance(verdict, Twin) else verdict
            counts[reason] += load().opdock_gate_take_count(self._handle, index)
        return counts

    def remove(self) -> None:
        load().opdock_gate_destroy(self._handle)
