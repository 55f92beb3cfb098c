"""Stands in for scaled_dot_product_attention, where no gradient is asked for."""

from typing import Any

import torch
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend

import opdock

from ._hook import (
    DTYPES,
    FLOATS,
    GRADIENT,
    HALVES,
    NO_GAIN,
    REFUSED,
    SMALL,
    UNUSUAL,
    Hook,
    is_plain,
)
from ._strides import dense

_MATH, _EFFICIENT = int(SDPBackend.MATH), int(SDPBackend.EFFICIENT_ATTENTION)
_LEAST = {"cpu": 1 << 16, "cuda": 1 << 16}
_LEAST_PRODUCTS = {"cpu": 1 << 22, "cuda": 1 << 34}
# On the cpu. One row only streams the keys, as PyTorch does. A few more are too many to take by
# turns and too few to fill the vectors, and a few keys do not repay turning the rows into lanes.
_LEAST_PRODUCTS_OF_ONE_ROW, _AWKWARD_ROWS, _FEATURES_TO_A_KEY = 1 << 24, range(9, 25), 4
_FEW_HEADS, _FEW_QUERIES, _MANY_KEYS = 32, 16, 1024
_MOST_FEATURES = 128  # on cuda; cuDNN is faster with more


def _loss_on_cpu(q: Any, k: Any) -> str | None:
    """By the products of two features. Reading a key's takes as long as eight."""
    _, key_heads, keys, features = k.shape
    rows = q.shape[1] * q.shape[2] // max(key_heads, 1)
    least = _LEAST_PRODUCTS_OF_ONE_ROW if rows == 1 else _LEAST_PRODUCTS["cpu"]
    if q.numel() * keys + 8 * k.numel() < least:
        return SMALL
    if keys * _FEATURES_TO_A_KEY <= features or (
        q.dtype == torch.float32 and rows in _AWKWARD_ROWS
    ):
        return NO_GAIN
    return None


def _gains_on_cuda(q: Any, k: Any, mask: Any) -> bool:
    """PyTorch spends several launches on a bool mask, and in f32 does not share a head's keys out
    among blocks. Otherwise cuDNN is as fast, until the tensor cores are kept busy for long."""
    batch, heads, queries, _ = q.shape
    keys: int = k.shape[2]
    if q.dtype not in HALVES:
        few = batch * heads <= _FEW_HEADS and queries <= _FEW_QUERIES
        return bool(q.dtype == torch.float32 and few and keys >= _MANY_KEYS)
    if mask is not None:
        return bool(mask.dtype == torch.bool)
    return bool(q.numel() * keys >= _LEAST_PRODUCTS["cuda"])


def _loads_fast(q: Any, k: Any, v: Any) -> bool:
    """Whether the kernels that use tensor cores can load its rows whole."""
    if max(q.shape[3], v.shape[3]) > _MOST_FEATURES:
        return False
    for x in (q, k, v):
        batch, head, row, feature = x.stride()
        pitch = row if feature == 1 else feature if row == 1 and x is v else 1
        if x.data_ptr() % 16 or (batch | head | pitch) % 8:
            return False
    return True


def _empty_result(backend: int, q: Any, features: int) -> Any:
    """Each of PyTorch's backends lays its result out in its own way."""
    shape = (*q.shape[:3], features)
    if backend == _MATH:
        return q.new_empty(shape)
    if backend == _EFFICIENT:
        return q.new_empty_strided(shape, dense(shape, (3, 1, 2, 0)))
    if features == q.shape[3]:
        return torch.empty_like(q)
    return q.new_empty_strided(shape, dense(shape, sorted((3, 2, 1, 0), key=q.stride)))


def _attend(
    choosy: bool,
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if choosy and q.is_cuda and q.ndim == k.ndim == 4 and not _gains_on_cuda(q, k, mask):
        return NO_GAIN
    if choosy and q.is_cpu and q.ndim == k.ndim == 4 and (loss := _loss_on_cpu(q, k)):
        return loss
    tensors = (q, k, v) if mask is None else (q, k, v, mask)
    if not all(map(is_plain, tensors)):
        return UNUSUAL
    if forward_ad._current_level >= 0 or (
        torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    ):
        return GRADIENT
    if dropout_p:
        return "it has dropout"
    if not q.ndim == k.ndim == v.ndim == 4 or not (q.numel() and v.numel()):
        return REFUSED
    if choosy and q.is_cuda and not _loads_fast(q, k, v):
        return NO_GAIN
    if q.shape[1] != k.shape[1] and not enable_gqa:
        return REFUSED
    if q.is_cuda and (q.shape[3] | v.shape[3]) % 8:  # PyTorch pads these, and slices its result
        return REFUSED
    if mask is not None and (is_causal or mask.ndim < 2 or mask.device != q.device):
        return REFUSED
    if q.dtype not in FLOATS or (mask is not None and mask.dtype not in (torch.bool, q.dtype)):
        return DTYPES
    backend = torch._fused_sdp_choice(
        q, k, v, mask, 0.0, is_causal, scale=scale, enable_gqa=enable_gqa
    )
    if backend == _MATH and not torch.backends.cuda.flash_sdp_enabled():
        return "the math backend was asked for"
    out = _empty_result(backend, q, v.shape[3])
    return opdock.attention(q, k, v, mask, is_causal, scale, out=out)


HOOKS = [Hook("attention", "scaled_dot_product_attention", _attend, _LEAST, composite=True)]
