"""The array libraries that opdock knows. None is imported before one of its arrays arrives."""

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from . import _core
from ._errors import Traced
from ._library import DTYPE_NAMES, Access, Exported, Library, Memo, first_line
from ._packed import Packed

_CUDA_PLACES = (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged
_DEFAULT_STREAM = 1  # as __dlpack__ spells CUDA's
_NO_WAIT = -1


# ---- NumPy ----


def _numpy_dtype(index: int) -> Any:
    import numpy

    name = DTYPE_NAMES[index]
    if not name.startswith(("bfloat", "float8")):
        return numpy.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        short = _core.TYPES[index]
        raise TypeError(f"NumPy holds {short} only with the package ml_dtypes") from None
    return numpy.dtype(getattr(ml_dtypes, name))


def _numpy_type(dtype: Any) -> int:
    if dtype.name not in DTYPE_NAMES:
        raise TypeError(f"has the dtype {dtype}, which opdock lacks")
    if not dtype.isnative:
        raise TypeError(
            f"has the dtype {dtype}, of the other byte order; use astype({dtype.name!r})"
        )
    return DTYPE_NAMES.index(dtype.name)


@functools.cache
def numpy_library(plain: bool = False) -> Library:
    import numpy

    return Library(
        Access.BY_STRUCT if plain and numpy.__version__[:2] in ("1.", "2.") else Access.BY_DTYPE,
        types=Memo(_numpy_type),
        dtypes=Memo(_numpy_dtype),
        allocators=Memo(lambda _: numpy.empty),
    )


# ---- Any other with DLPack ----


def _capsule_of(array: Any, stream: int | None) -> Any:
    """`stream` is passed on for an array on a GPU."""
    try:
        options = {"stream": stream} if array.__dlpack_device__()[0] in _CUDA_PLACES else {}
        try:
            return array.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # from before DLPack 1
            return array.__dlpack__(**options)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"does not lend its memory: {first_line(error)}") from error


def _adopt_by_namespace(result: Any, like: Any) -> Any:
    if hasattr(like, "__array_namespace__"):
        return like.__array_namespace__().from_dlpack(result)
    return result


_DLPACK = Library(
    Access.BY_CAPSULE,
    export=lambda array: (_capsule_of(array, _DEFAULT_STREAM), None, True),
    adopt=_adopt_by_namespace,
)


def _export_jax(array: Any) -> Exported:
    if array.is_deleted():
        raise ValueError("has been deleted, or donated")
    return _capsule_of(array, _DEFAULT_STREAM), None, False


def _adopt_by_jax(result: Any, like: Any) -> Any:
    """JAX may have several cpu devices, and DLPack's one is its first."""
    import jax

    (device,) = like.devices()
    return jax.dlpack.from_dlpack(result, device=device)


_JAX = replace(_DLPACK, export=_export_jax, adopt=_adopt_by_jax, updater="._jax")


# ---- CuPy ----


@functools.cache
def _cupy_library() -> Library:
    import cupy

    def export(array: Any) -> Exported:
        return _capsule_of(array, _NO_WAIT), cupy.cuda.get_current_stream(array.device.id).ptr, True

    def allocator(name: str) -> Callable[..., Any]:
        ordinal = int(name.partition(":")[2])

        def allocate(shape: tuple[int, ...], dtype: Any) -> Any:
            with cupy.cuda.Device(ordinal):
                return cupy.empty(shape, dtype)

        return allocate

    def fill(array: Any, value: int) -> None:
        with array.device:
            array.fill(value)

    return Library(
        Access.BY_CAPSULE,
        dtypes=Memo(_numpy_dtype),
        export=export,
        allocators=Memo(allocator),
        managing_gpu=lambda array, _: array.device.id,
        fill=fill,
    )


_BUFFER = Library(Access.BY_FORMAT)
_OWN = Library(Access.OWN)


def _derives(kind: type, module: str, name: str) -> bool:
    base = getattr(sys.modules.get(module), name, None)
    return isinstance(base, type) and base in kind.__mro__


def library_of(kind: type, buffered: bool) -> Library:
    """The library of arrays of this type, which have the buffer protocol if `buffered`."""
    if _core.Tensor in kind.__mro__:
        return _OWN
    if Packed in kind.__mro__:
        raise TypeError("cannot be a packed weight; opdock.unpack gives its values")
    if _derives(kind, "numpy.ma", "MaskedArray"):
        raise TypeError("is a masked array, whose mask would be lost; use its filled()")
    if _derives(kind, "numpy", "ndarray") or _derives(kind, "numpy", "generic"):
        return numpy_library(kind is sys.modules["numpy"].ndarray)
    if _derives(kind, "torch", "Tensor"):
        from . import _torch

        return _torch.PLAIN if kind in _torch.PLAIN_TYPES else _torch.DERIVED
    if _derives(kind, "cupy", "ndarray"):
        return _cupy_library()
    if _derives(kind, "jax.core", "Tracer"):
        raise Traced("is being traced by JAX, and has no memory", "._jax")
    if kind.__module__.partition(".")[0] in ("jax", "jaxlib") and hasattr(kind, "__dlpack__"):
        return _JAX
    if hasattr(kind, "__dlpack__"):
        return _DLPACK
    if buffered and bytes not in kind.__mro__:
        return _BUFFER
    raise TypeError(f"is no array: {kind.__name__} has neither DLPack nor a buffer of numbers")
