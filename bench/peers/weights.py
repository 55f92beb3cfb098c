"""Random weights for `linear`, in each layout that is timed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import opdock

from .cases import torch_dtype

Sources = dict[str, Any]  # the arguments of `pack`

TENSORS = ("bf16", "f16", "f32")


def normal(rows: int, depth: int, dtype: str, device: str) -> Any:
    """Its product is about as large as x, so a chain neither overflows nor fades."""
    weight = torch.empty((rows, depth), dtype=torch_dtype(dtype), device=device)
    return weight.normal_(std=depth**-0.5)


def _rounded(weight: Any, bits: int) -> Sources:
    q, scale, offset = opdock.quantize(weight, bits)
    return {"weight": q, "scale": scale, "offset": offset, "bits": bits}


def _fp8(weight: Any) -> Sources:
    q, scale, _ = opdock.quantize(weight, dtype="f8e4m3")
    return {"weight": q, "scale": scale}


def _integers(like: Any, least: int, most: int, group: int = 1) -> Any:
    shape = (like.shape[0], like.shape[1] // group)
    dtype = torch.int8 if least < 0 else torch.uint8
    return torch.randint(least, most + 1, shape, dtype=dtype, device=like.device)


def _step(like: Any, spread: float, group: int) -> Any:
    """The scales that give integers of that spread the size of a normal weight."""
    rows, depth = like.shape
    return like.new_full((rows, depth // group), depth**-0.5 / spread, dtype=torch.float16)


def _q_0(like: Any, bits: int) -> Sources:
    most = 2 ** (bits - 1) - 1
    scale = _step(like, most / 3**0.5, 32)
    return {"weight": _integers(like, -most, most), "scale": scale, "bits": bits}


def _q4_k(like: Any) -> Sources:
    scale, step = _integers(like, 32, 63, 32), _step(like, 4.6 * 48.4, 256)
    supers = {"super_scale": step, "super_offset": -7.5 * step}
    return {"weight": _integers(like, 0, 15), "scale": scale, "offset": scale, "bits": 4, **supers}


def _q6_k(like: Any) -> Sources:
    scales = {"scale": _integers(like, -31, 31, 16), "super_scale": _step(like, 18.2**2, 256)}
    return {"weight": _integers(like, -31, 31), "bits": 6, **scales}


# Each takes a normal weight. GGUF's layouts take only its shape and device.
PACKED: dict[str, Callable[[Any], Sources]] = {
    "packed": lambda weight: {"weight": weight},
    "fp8": _fp8,
    "8-bit": partial(_rounded, bits=8),
    "4-bit": partial(_rounded, bits=4),
    "Q8_0": partial(_q_0, bits=8),
    "Q4_0": partial(_q_0, bits=4),
    "Q4_K": _q4_k,
    "Q6_K": _q6_k,
}
