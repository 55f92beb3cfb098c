"""The shapes and strides of views, by NumPy's rules. Strides and offsets count elements."""

import math
import operator
from collections.abc import Iterable
from typing import Any

Axes = tuple[int, ...]


def integers(given: tuple[Any, ...]) -> Axes:
    """From a method's arguments, which are integers or one sequence of them."""
    if len(given) == 1 and isinstance(given[0], Iterable):
        given = tuple(given[0])
    return tuple(map(operator.index, given))


def _position(item: Any, axis: int, length: int) -> int:
    if isinstance(item, bool) or not hasattr(item, "__index__") or getattr(item, "ndim", 0) > 0:
        kind = type(item).__name__
        raise IndexError(f"an opdock.Array takes integers, slices, ... and None, not {kind}")
    position = operator.index(item)
    if not -length <= position < length:
        raise IndexError(f"index {position} is out of bounds for axis {axis} of length {length}")
    return position % length


def index(shape: Axes, strides: Axes, key: Any) -> tuple[Axes, Axes, int]:
    """The shape, strides and offset of `array[key]`."""
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [place for place, item in enumerate(items) if item is ...]
    count = sum(item is not None and item is not ... for item in items)
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    if count > len(shape):
        raise IndexError(f"too many indices: the array has {len(shape)} axes, and got {count}")
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * (len(shape) - count)
    axes, offset, axis = [], 0, 0
    for item in items:
        if item is None:
            axes.append((1, 0))
            continue
        if isinstance(item, slice):
            picked = range(shape[axis])[item]
            axes.append((len(picked), strides[axis] * picked.step if len(picked) > 1 else 0))
            offset += strides[axis] * picked.start
        else:
            offset += strides[axis] * _position(item, axis, shape[axis])
        axis += 1
    lengths = tuple(length for length, _ in axes)
    return lengths, tuple(stride for _, stride in axes), offset if all(lengths) else 0


def resolve_shape(shape: Axes, wanted: Axes) -> Axes:
    """Fills in a length of -1."""
    count, known = math.prod(shape), math.prod(length for length in wanted if length != -1)
    resolved = tuple(count // known if length == -1 and known else length for length in wanted)
    if wanted.count(-1) > 1 or min(resolved, default=0) < 0 or math.prod(resolved) != count:
        raise ValueError(f"cannot reshape an array of shape {shape} into {wanted}")
    return resolved


def reshaped_strides(shape: Axes, strides: Axes, wanted: Axes) -> Axes | None:
    """None if a new axis would span two old ones that are not evenly spaced."""
    if 0 in shape:
        return (0,) * len(wanted)
    runs: list[tuple[int, int]] = []  # evenly spaced elements: their count and stride
    for length, stride in zip(shape, strides, strict=True):
        if length > 1 and runs and runs[-1][1] == length * stride:
            runs[-1] = runs[-1][0] * length, stride
        elif length > 1:
            runs.append((length, stride))
    found, left, stride = [], 1, 1
    for length in reversed(wanted):
        if left == 1 and runs:
            left, stride = runs.pop()
        if left % length:
            return None
        found.append(stride)
        left, stride = left // length, stride * length
    return tuple(reversed(found))


def axis_order(ndim: int, given: tuple[Any, ...]) -> Axes:
    if not given or (len(given) == 1 and given[0] is None):
        return tuple(reversed(range(ndim)))
    axes = integers(given)
    order = tuple(axis + ndim if axis < 0 else axis for axis in axes)
    if sorted(order) != list(range(ndim)):
        raise ValueError(f"{axes} is no order of the array's {ndim} axes")
    return order
