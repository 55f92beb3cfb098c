"""Arrays for devices that have no array library."""

from typing import Any

from . import _core
from ._libraries import numpy_library

_HOST = "cpu:0"


def _copied(array: "Array") -> "Array":
    copy: Array = array._engine.op("copy").function("")(array)
    return copy


def moved(array: "Array", device: str) -> "Array":
    """The array itself if it is on that device, and else a copy there."""
    if array.device == device:
        return array
    if _HOST not in (array.device, device):
        array = moved(array, _HOST)
    target = array._engine.empty_like(array, device)
    target._receive(array if array._contiguous else _copied(array))
    return target


class _Bits:
    """Shows NumPy a host array's elements as unsigned integers, and keeps them alive."""

    def __init__(self, array: "Array", size: int) -> None:
        address, strides, read_only = array._memory
        self.array = array
        self.__array_interface__ = {
            "version": 3,
            "shape": array.shape,
            "typestr": f"<u{size}",
            "data": (address, read_only),
            "strides": tuple(stride * size for stride in strides),
        }


class Array(_core.Tensor):
    """An array on any of opdock's devices, made by `asarray` and by ops on such arrays.

    Other libraries take it with no copy through their `from_dlpack`.
    """

    __module__ = "opdock"
    __slots__ = ()

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def numpy(self) -> Any:
        """The elements as a NumPy array, which shares the memory of an array on the host."""
        import numpy

        dtype = numpy_library().dtypes[_core.TYPES.index(self.dtype)]
        return numpy.asarray(_Bits(moved(self, _HOST), dtype.itemsize)).view(dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy

        if self.device != _HOST:
            raise TypeError(f"the array is on {self.device}; its numpy() copies it to the host")
        if copy is None:  # which NumPy 1 would not take
            return numpy.asarray(self.numpy(), dtype)
        return numpy.array(self.numpy(), dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._place

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device is not None and tuple(dl_device) != self._place:
            raise BufferError(f"the array is on {self.device}; opdock.asarray can move it")
        array = _copied(self) if copy else self
        if stream != -1:
            array._wait()
        return array._capsule(max_version is not None and bool(max_version[0] >= 1), bool(copy))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __repr__(self) -> str:
        return f"<opdock.Array {self.dtype}[{','.join(map(str, self.shape))}] on {self.device}>"
