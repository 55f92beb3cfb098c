"""Stands in for topk, sort and argsort. PyTorch leaves the order of ties open unless it is asked
for a stable sort, which is the one order that opdock has."""

from functools import partial
from typing import Any

import torch

import opdock

from ._hook import DTYPES, NO_GAIN, NUMBERS, SMALL, UNUSUAL, Hook, Twin, is_plain, lent

_LEAST_SELECTED = {"cpu": 1 << 14, "cuda": 1 << 12}
_LEAST_ORDERED = {"cpu": 1 << 11, "cuda": 1 << 12}
_LEAST_SORTED = {"cpu": 1 << 11, "cuda": 1 << 15}
# On cuda. With short rows and few of them, PyTorch's topk is over before Python has been entered.
# If it has nothing to sort, it makes one launch, and even a twin is no quicker.
_LONGEST_SHORT_ROW, _LONGEST_SHORT_UNSORTED, _LEAST_IN_SHORT_ROWS = 1 << 10, 1 << 12, 1 << 17
# On cuda. To gather a sort's values from farther apart costs more than is gained.
_LONGEST_ORDERED, _FARTHEST_GATHERED = 1 << 24, 1 << 22


def _fault(x: Any) -> str | None:
    if not is_plain(x) or not x.ndim:
        return UNUSUAL
    return None if x.dtype in NUMBERS else DTYPES


def _is_cuda_axis(x: Any, dim: int) -> bool:
    return bool(x.is_cuda and -x.ndim <= dim < x.ndim)


def _topk(
    short: int,
    choosy: bool,
    x: Any,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
) -> Any:
    few = choosy and x.numel() < _LEAST_IN_SHORT_ROWS and _is_cuda_axis(x, dim)
    if few and x.shape[dim] <= (short if sorted and k > 1 else _LONGEST_SHORT_UNSORTED):
        return SMALL
    return _fault(x) or opdock.topk(lent(x), k, dim, largest, sorted)


def _argsort(
    choosy: bool, x: Any, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> Any:
    if choosy and _is_cuda_axis(x, dim) and x.shape[dim] > _LONGEST_ORDERED:
        return NO_GAIN
    return _fault(x) or opdock.argsort(
        lent(x), dim, descending, out=torch.empty_like(x, dtype=torch.int64)
    )


def _sort(
    choosy: bool, x: Any, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> Any:
    if choosy and _is_cuda_axis(x, dim) and x.shape[dim] * x.stride(dim) > _FARTHEST_GATHERED:
        return NO_GAIN
    indices = _argsort(choosy, x, dim, descending)
    if isinstance(indices, str):
        return indices
    return torch.gather(lent(x), dim, indices, out=torch.empty_like(x)), indices


HOOKS = [
    Hook("topk", "topk", partial(_topk, _LONGEST_SHORT_ROW), _LEAST_SELECTED),
    Hook(
        "topk",
        "topk",
        partial(_topk, 0),
        _LEAST_SELECTED | {"cuda": 1},
        needs_shim=True,
        twin=lambda x: Twin.TOPK,
    ),
    Hook("sort", "sort.stable", _sort, _LEAST_SORTED),
    Hook("argsort", "argsort", _argsort, _LEAST_ORDERED, composite=True),
    Hook("argsort", "argsort.stable", _argsort, _LEAST_ORDERED, composite=True),
]
