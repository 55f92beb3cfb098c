"""Stands in for multinomial, whose time on few probabilities goes to launching its checks of them.

It draws as PyTorch does, and so the same indices from the same seed: those of the greatest ratios
of a probability to an exponential variate."""

import functools
from typing import Any

import torch

import opdock

from ._hook import DTYPES, FLOATS, NO_GAIN, REFUSED, UNUSUAL, Hook, Twin, is_plain, lent

_LEAST = {"cpu": 1 << 62, "cuda": 1}
_MOST_GAINING, _LONGEST_GAINING = 1 << 22, 1 << 18  # beyond them, launches are not the limit
_MOST_CATEGORIES = 1 << 24
INVALID = "multinomial: a probability is negative, infinite or NaN, or a row's are all 0"


def _ratios(p: Any, dtype: Any, generator: Any) -> Any:
    variates = torch.empty_like(p, dtype=dtype).exponential_(generator=generator)
    return torch.div(p, variates, out=variates)


@functools.cache
def _variates_dtype(dtype: Any) -> Any:
    """Releases of PyTorch differ in it, so it is found by a trial. None if they draw otherwise."""
    if dtype not in FLOATS:
        return None
    generator = torch.Generator("cpu")
    p = torch.linspace(1, 2, 1 << 12, dtype=dtype, device="cpu").view(-1, 256)
    drawn = p.new_empty(p.shape, dtype=torch.int64)
    torch.multinomial(p, 256, generator=generator.manual_seed(0), out=drawn)
    for candidate in (torch.promote_types(dtype, torch.float32), dtype):
        ranked = _ratios(p, candidate, generator.manual_seed(0)).gather(1, drawn).tolist()
        if all(row == sorted(row, reverse=True) for row in ranked):
            return candidate
    return None


def _draw(
    choosy: bool, p: Any, count: int, replacement: bool = False, generator: Any = None
) -> Any:
    if not is_plain(p):
        return UNUSUAL
    if (dtype := _variates_dtype(p.dtype)) is None:
        return DTYPES
    if p.ndim not in (1, 2) or not 0 < count <= p.size(-1) <= _MOST_CATEGORIES:
        return REFUSED
    if (replacement and count > 1) or (generator and generator.device.type != p.device.type):
        return REFUSED
    if choosy and (p.numel() > _MOST_GAINING or p.size(-1) > _LONGEST_GAINING):
        return NO_GAIN
    p = lent(p)
    valid = opdock.ge(p.log().softmax(-1), 0).all()  # each fault makes a NaN
    if p.is_cpu and not valid:
        return REFUSED
    torch._assert_async(valid, INVALID)
    return opdock.topk(_ratios(p, dtype, generator), count)[1]


def _twin(p: Any) -> Twin:
    return Twin.DRAW if _variates_dtype(p.dtype) == p.dtype else Twin.DRAW_IN_F32


HOOKS = [Hook("multinomial", "multinomial", _draw, _LEAST, twin=_twin)]
