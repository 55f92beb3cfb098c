"""Stands in for the comparisons, lerp and copies that change a layout."""

import struct
from collections.abc import Callable
from typing import Any

import torch

import opdock

from ._hook import (
    CASTS,
    DTYPES,
    FLOATS,
    HALVES,
    INTEGERS,
    NO_GAIN,
    NUMBERS,
    UNUSUAL,
    Hook,
    as_tensor,
    is_plain,
    lent,
)
from ._strides import pointwise_empty

_MIRRORS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_EXACT = NUMBERS | {torch.bool}
_RANGES = {dtype: range(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1) for dtype in INTEGERS}
_RANGES[torch.bool] = range(2)
_KEEP_ROWS = (None, torch.preserve_format, torch.contiguous_format)
_SINGLE = struct.Struct("<f")
_MOST_SINGLE = torch.finfo(torch.float32).max
_MOST_EXACT_INTEGER = 1 << 24

_LEAST_COMPARED = {"cpu": 1 << 15, "cuda": 1 << 22}
_LEAST_BLENDED = {"cpu": 1 << 18, "cuda": 1 << 22}
_LEAST_COPIED = {"cpu": 1 << 17, "cuda": 1 << 22}
_LEAST_UNCROSSED, _LEAST_UNCROSSED_BLENDED = 1 << 23, 1 << 25  # on cuda
_LEAST_UNCACHED, _CLASHING_BYTES = 1 << 21, 1024  # on the cpu
_LEAST_SIDE = {"cpu": 16, "cuda": 64}


def _streams(out: Any, *operands: Any) -> bool:
    """Whether all lie alike, so that PyTorch's kernel runs at the memory's speed."""
    return all(
        (x.shape, x.dtype) == (out.shape, operands[0].dtype)
        and (x.stride() == out.stride() or (x.is_contiguous() and out.is_contiguous()))
        for x in operands
    )


def _long_inner_axis(x: Any) -> int:
    """Counted from the end, or 0 if its adjacent elements come in short runs."""
    axes = zip(range(-x.ndim, 0), x.shape, x.stride(), strict=True)
    least = _LEAST_SIDE["cuda" if x.is_cuda else "cpu"]
    return next((axis for axis, length, step in axes if step == 1 and length >= least), 0)


def _crosses(out: Any, *operands: Any) -> bool:
    """Whether an operand is transposed, with both sides long enough for tiles."""
    inner = _long_inner_axis(out)
    whole = (x for x in operands if x.shape == out.shape)
    return inner != 0 and any(_long_inner_axis(x) not in (0, inner) for x in whole)


def _gains_on_cuda(out: Any, *operands: Any) -> bool:
    if out.numel() < _LEAST_UNCROSSED:
        return _crosses(out, *operands)
    return not _streams(out, *operands)


def _widen_exactly(a: Any, b: Any) -> bool:
    """PyTorch compares in a common dtype and opdock truly, which differ only if that one rounds."""
    if a.dtype == b.dtype:
        return a.dtype in _EXACT
    alike = {a.dtype, b.dtype} <= FLOATS or {a.dtype, b.dtype} <= _RANGES.keys()
    return alike and bool(torch.result_type(a, b) == torch.promote_types(a.dtype, b.dtype))


def _rounds_to_a_tie(number: float) -> bool:
    """Whether it might, as an f32, lie midway between two halves. Some releases of PyTorch round
    through f32, and then get another half than opdock does."""
    if not abs(number) <= _MOST_SINGLE:
        return False
    single = _SINGLE.pack(number)
    return _SINGLE.unpack(single) != (number,) and int.from_bytes(single, "little") % (1 << 12) == 0


def _as_compared(number: Any, dtype: Any) -> Any:
    """The number that makes opdock compare as PyTorch does, or None."""
    if isinstance(number, int):
        if dtype in FLOATS:
            return int(number) if abs(number) <= _MOST_EXACT_INTEGER else None
        return int(number) if number in _RANGES.get(dtype, ()) else None
    if not isinstance(number, float) or dtype not in FLOATS:
        return None
    return None if dtype in HALVES and _rounds_to_a_tie(number) else number


def _comparison(name: str) -> Callable[..., Any]:
    def compare(choosy: bool, a: Any, b: Any) -> Any:
        tensors = (a, b) if isinstance(b, torch.Tensor) else (a,)
        if not all(map(is_plain, tensors)):
            return UNUSUAL
        other = lent(b) if len(tensors) == 2 else _as_compared(b, a.dtype)
        if other is None or (len(tensors) == 2 and not _widen_exactly(a, b)):
            return DTYPES
        if any(x.device != a.device for x in tensors):
            return UNUSUAL
        out = pointwise_empty((a, b), torch.bool)
        if choosy and a.is_cuda and not _gains_on_cuda(out, *tensors):
            return NO_GAIN
        return getattr(opdock, name)(lent(a), other, out=out)

    return compare


def _comparison_of_numbers(name: str) -> Callable[..., Any]:
    def compare(a: Any, b: Any) -> Any:
        if isinstance(b, torch.Tensor):
            return getattr(torch, _MIRRORS[name])(b, a)
        return getattr(torch, name)(as_tensor(a), b)

    return compare


def _blend_gains(out: Any, operands: tuple[Any, ...]) -> bool:
    """Unless one is transposed, PyTorch's kernel for wider floats keeps up with the memory."""
    if out.dtype in HALVES and out.is_cpu:
        return True
    if out.dtype in HALVES and out.numel() >= _LEAST_UNCROSSED_BLENDED:
        return not _streams(out, *operands)
    return _crosses(out, *operands)


def _blend(choosy: bool, start: Any, end: Any, weight: Any, in_place: bool = False) -> Any:
    tensors = (start, end, weight) if isinstance(weight, torch.Tensor) else (start, end)
    if not all(is_plain(x) and x.device == start.device for x in tensors):
        return UNUSUAL
    if start.dtype not in FLOATS or any(x.dtype != start.dtype for x in tensors):
        return DTYPES
    if len(tensors) == 2 and (isinstance(weight, complex) or abs(weight) > _MOST_SINGLE):
        return DTYPES
    # Autograd has counted this write already, and `data` has a count of its own.
    out = start.data if in_place else pointwise_empty(tensors, start.dtype)
    if choosy and not _blend_gains(out, tensors):
        return NO_GAIN
    opdock.lerp(lent(start), lent(end), lent(weight) if len(tensors) == 3 else weight, out=out)
    return start if in_place else out


def _blend_in_place(choosy: bool, start: Any, end: Any, weight: Any) -> Any:
    return _blend(choosy, start, end, weight, in_place=True)


def _copy_gains_on_cpu(out: Any, x: Any) -> bool:
    """On wide elements PyTorch keeps up while the cache holds them, unless they clash there."""
    if not _crosses(out, x):
        return False
    size = x.element_size()
    clashes = x.stride(_long_inner_axis(out)) * size % _CLASHING_BYTES == 0
    return bool(size < 4 or clashes or x.numel() >= _LEAST_UNCACHED)


def _clone(choosy: bool, x: Any, memory_format: Any = None) -> Any:
    if choosy and memory_format in _KEEP_ROWS and x.is_contiguous():
        return NO_GAIN
    if not is_plain(x) or x.is_neg():
        return UNUSUAL
    if x.dtype not in _EXACT:
        return DTYPES
    out = torch.empty_like(x, memory_format=memory_format or torch.preserve_format)
    if choosy and not (_gains_on_cuda if x.is_cuda else _copy_gains_on_cpu)(out, x):
        return NO_GAIN
    return opdock.copy(lent(x), out)


def _to_copy(choosy: bool, x: Any, memory_format: Any = None, **options: Any) -> Any:
    """PyTorch's casts have rules of their own, so it takes only `x.to(memory_format=...)`."""
    own = {"dtype": x.dtype, "device": x.device, "layout": x.layout, "pin_memory": False}
    if any(options.get(name) not in (None, value) for name, value in own.items()):
        return CASTS
    return _clone(choosy, x, memory_format)


HOOKS = [
    *(
        Hook(
            name,
            f"{name}.{other}",
            _comparison(name),
            _LEAST_COMPARED,
            of_numbers=_comparison_of_numbers(name),
        )
        for name in _MIRRORS
        for other in ("Tensor", "Scalar")
    ),
    *(
        Hook("lerp", f"{operator}.{weight}", attempt, _LEAST_BLENDED)
        for operator, attempt in (("lerp", _blend), ("lerp_", _blend_in_place))
        for weight in ("Tensor", "Scalar")
    ),
    Hook("copy", "clone", _clone, _LEAST_COPIED),
    # PyTorch calls it for every scalar operand.
    Hook("copy", "_to_copy", _to_copy, _LEAST_COPIED, needs_shim=True),
]
