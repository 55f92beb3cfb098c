"""The layouts that PyTorch gives to results."""

import functools
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import torch

Axes = tuple[int, ...]
_CHANNELS_LAST = (1, 3, 2, 0)


@functools.lru_cache(maxsize=1024)
def broadcast(*shapes: Axes) -> Axes:
    """It does not check that they fit."""
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(min(lengths) and max(lengths) for lengths in columns)[::-1]


def dense(shape: Sequence[int], inner_first: Iterable[int]) -> Axes:
    strides = [0] * len(shape)
    step = 1
    for axis in inner_first:
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def _is_dense(shape: Axes, strides: Axes, inner_first: Iterable[int]) -> bool:
    wanted = dense(shape, inner_first)
    return all(n == 1 or a == b for n, a, b in zip(shape, strides, wanted, strict=True))


def _shared_strides(shape: Axes, all_strides: list[Axes]) -> Axes | None:
    """Of operands that have one shape, and lie alike with no gaps."""
    axes = range(len(shape))
    for order in [axes[::-1], _CHANNELS_LAST][: 1 + (len(shape) == 4)]:
        if all(_is_dense(shape, strides, order) for strides in all_strides):
            return dense(shape, order)
    first = all_strides[0]
    alike = all(strides == first for strides in all_strides)
    return first if alike and _is_dense(shape, first, sorted(axes, key=first.__getitem__)) else None


def _voted_order(shape: Axes, all_strides: list[Axes]) -> list[int]:
    """Of two axes, the first operand that moves along both says which is the inner. That is no
    total order, so the result depends on this being an insertion sort from the last axis."""

    def is_outside(axis: int, other: int) -> bool | None:
        for strides in all_strides:
            if strides[axis] and strides[other]:
                if strides[axis] != strides[other]:
                    return strides[axis] > strides[other]
                if shape[axis] > shape[other]:
                    return True
        return None

    order = list(range(len(shape)))[::-1]
    for start in range(1, len(order)):
        moving = start
        for place in reversed(range(start)):
            verdict = is_outside(order[place], order[moving])
            if verdict is False:
                break
            if verdict:
                order[place], order[moving] = order[moving], order[place]
                moving = place
    return order


@functools.lru_cache(maxsize=1024)
def _pointwise_layout(layouts: tuple[tuple[Axes, Axes], ...]) -> tuple[Axes, Axes]:
    shape = broadcast(*(own for own, _ in layouts))
    if all(own == shape for own, _ in layouts):
        shared = _shared_strides(shape, [strides for _, strides in layouts])
        if shared is not None:
            return shape, shared
    all_strides = []
    for own, strides in layouts:
        missing = len(shape) - len(own)
        kept = (step * (n == m) for step, n, m in zip(strides, own, shape[missing:], strict=True))
        all_strides.append((0,) * missing + tuple(kept))
    return shape, dense(shape, _voted_order(shape, all_strides))


def pointwise_empty(operands: Sequence[Any], dtype: Any) -> Any:
    """An operand may be a number, which counts as a 0-d tensor."""
    shape, strides = _pointwise_layout(
        tuple((x.shape, x.stride()) if isinstance(x, torch.Tensor) else ((), ()) for x in operands)
    )
    return torch.empty_strided(shape, strides, dtype=dtype, device=operands[0].device)
