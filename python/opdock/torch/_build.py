"""Compiles the shim against the PyTorch that is installed, and keeps it in the user's cache."""

import contextlib
import ctypes
import fcntl
import hashlib
import os
import platform
import shlex
import stat
import subprocess
import tempfile
from pathlib import Path

import torch

from .. import _core
from .._errors import Error

_SOURCES = Path(__file__).with_name("shim")
_HEADERS = Path(_core.__file__).with_name("include")
_TORCH = Path(torch.__file__).parent
_CUDA = torch.version.cuda is not None
_OPTIONS = (
    *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden"),
    f"-DSHIM_CUDA={int(_CUDA)}",
    f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
)
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_SEAL_BYTES = 32


def cache_folder() -> Path | None:
    """None where there is none that this user alone can write."""
    try:
        cache = Path(os.environ.get("XDG_CACHE_HOME", ""))
        folder = (cache if cache.is_absolute() else Path.home() / ".cache") / "opdock"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid != os.geteuid():
            return None
        if status.st_mode & _OTHERS_WRITE:
            folder.chmod(0o700)
    except (OSError, RuntimeError):  # the second for a user with no home
        return None
    return folder


def identity() -> str:
    """A hash of all that the shim is built from."""
    files = sorted([*_SOURCES.iterdir(), *_HEADERS.glob("opdock/*.h")])
    versions = torch.__version__, torch.version.git_version, torch.version.cuda
    system = platform.machine(), platform.libc_ver(), os.environ.get("CXX")
    parts = versions, system, _OPTIONS, [file.read_bytes() for file in files]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _seal(name: str, code: bytes) -> bytes:
    """It follows the library in its file, where the loader does not look."""
    return hashlib.sha256(name.encode() + code).digest()


def _is_sound(path: Path) -> bool:
    try:
        status = path.lstat()
        own = status.st_uid == os.geteuid() and not status.st_mode & _OTHERS_WRITE
        whole = path.read_bytes() if own and stat.S_ISREG(status.st_mode) else b""
    except OSError:
        return False
    return whole[-_SEAL_BYTES:] == _seal(path.name, whole[:-_SEAL_BYTES])


def _compile(path: Path) -> None:
    libraries = ["-lc10", "-ltorch_cpu"] + ["-ltorch_cuda"] * _CUDA
    with tempfile.TemporaryDirectory(dir=path.parent) as work:
        fresh = Path(work) / path.name
        try:
            command = [*shlex.split(os.environ.get("CXX") or "c++"), *_OPTIONS, "-o", str(fresh)]
            command += ["-I", str(_HEADERS), "-isystem", str(_TORCH / "include")]
            command += [str(_SOURCES / "shim.cpp"), "-L", str(_TORCH / "lib"), *libraries]
            subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
            code = fresh.read_bytes()
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            told = getattr(error, "stderr", "")[-2000:].strip() or error
            raise Error(f"the shim needs a C++20 compiler (c++, or $CXX): {told}") from error
        fresh.write_bytes(code + _seal(path.name, code))
        fresh.chmod(0o700)
        fresh.replace(path)


def _load_from(folder: Path, name: str) -> ctypes.CDLL:
    path = folder / name
    if not _is_sound(path):
        lock = os.open(folder, os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):  # it only spares the ranks of a job a build each
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_sound(path):
                _compile(path)
        finally:
            with contextlib.suppress(OSError):  # a child that was forked meanwhile shares it
                fcntl.flock(lock, fcntl.LOCK_UN)
            os.close(lock)
    return ctypes.CDLL(str(path))


def load(folder: Path | None, name: str) -> ctypes.CDLL:
    """Where the cache will not do, being full or read-only, it is built for this process alone."""
    if folder:
        with contextlib.suppress(OSError):
            return _load_from(folder, name)
    try:
        with tempfile.TemporaryDirectory() as temporary:
            return _load_from(Path(temporary), name)
    except OSError as error:
        raise Error(f"the shim cannot be loaded: {error}") from error
