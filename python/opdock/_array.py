"""Arrays for devices that have no array library."""

from collections.abc import Iterator
from typing import Any

from . import _core, _views
from ._errors import Error
from ._libraries import numpy_library

_HOST, _HOST_PLACE = "cpu:0", (1, 0)


def _copied(array: "Array") -> "Array":
    copy: Array = array._engine.op("copy").function("")(array)
    return copy


def _span_on_host(array: "Array") -> "Array":
    """The same view of a copy of all from its lowest element to its highest."""
    strides = array._memory[1]
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, strides, strict=True)]
    low, high = sum(min(0, each) for each in reaches), sum(max(0, each) for each in reaches)
    span = moved(array._view((high - low + 1,), (1,), low), _HOST)
    return span._view(array.shape, strides, -low)


def moved(array: "Array", device: str) -> "Array":
    """The array itself if it is on that device, and else a copy there."""
    if array.device == device:
        return array
    if _HOST not in (array.device, device):
        array = moved(array, _HOST)
    target = array._engine.empty_like(array, device)
    if not array._contiguous:
        try:
            array = _copied(array)
        except Error:
            if array.device == _HOST:
                raise
            return _copied(_span_on_host(array))  # a device need not implement `copy`
    target._receive(array)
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

    Indexing, `reshape` and `transpose` give views, as in NumPy. Other libraries take it with no
    copy through their `from_dlpack`, or as a copy on the host with `device="cpu"`.
    """

    __module__ = "opdock"
    __slots__ = ()

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Array"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> "Array":
        """A view, by integers, slices, `...` and None."""
        return self._view(*_views.index(self.shape, self._memory[1], index))

    def reshape(self, *shape: Any) -> "Array":
        """A view in that shape, or a copy if the strides allow none. One length may be -1."""
        lengths = _views.resolve_shape(self.shape, _views.integers(shape))
        strides = _views.reshaped_strides(self.shape, self._memory[1], lengths)
        return (
            _copied(self).reshape(lengths) if strides is None else self._view(lengths, strides, 0)
        )

    def transpose(self, *axes: Any) -> "Array":
        """A view with the axes in that order, or with none named, reversed."""
        order, strides = _views.axis_order(self.ndim, axes), self._memory[1]
        return self._view(tuple(self.shape[a] for a in order), tuple(strides[a] for a in order), 0)

    @property
    def T(self) -> "Array":
        """A view with the axes reversed."""
        return self.transpose()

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
        if dl_device is None or tuple(dl_device) == self._place:
            if copy is None and dl_device is not None:  # so it works as on any other device
                copy = any(stride < 0 for stride in self._memory[1])
            array = _copied(self) if copy else self
        elif tuple(dl_device) != _HOST_PLACE:
            raise BufferError(f"the array is on {self.device}; opdock.asarray can move it")
        elif copy is None or copy:
            array = moved(self, _HOST)
        else:
            raise BufferError(f"the array is on {self.device}, so the host needs a copy of it")
        if stream != -1:
            array._wait()
        return array._capsule(
            max_version is not None and bool(max_version[0] >= 1), array is not self
        )

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __repr__(self) -> str:
        return f"<opdock.Array {self.dtype}[{','.join(map(str, self.shape))}] on {self.device}>"
