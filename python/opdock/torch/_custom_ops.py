"""opdock's ops as torch.ops.opdock.*, with their own rules and with shape functions."""

from collections.abc import Callable
from typing import Any

import torch

import opdock

from .._torch import NO_GRADIENT
from ._kernel import hide_from_compiler

_LIBRARY = torch.library.Library("opdock", "DEF")
_INDEX = "ScalarType? index_dtype=None"


def _broadcast_empty(dtype: Any, *operands: Any) -> Any:
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    lead = next((x for x in tensors if x.ndim or not x.is_cpu), tensors[0])
    return lead.new_empty(torch.broadcast_shapes(*(x.shape for x in tensors)), dtype=dtype)


def _compared(a: Any, b: Any) -> Any:
    return _broadcast_empty(torch.bool, a, b)


def _blended(start: Any, end: Any, weight: Any) -> Any:
    return _broadcast_empty(torch.promote_types(start.dtype, end.dtype), start, end, weight)


def _copied(src: Any, dtype: Any = None) -> Any:
    return src.new_empty(src.shape, dtype=dtype)


def _reordered(x: Any, *args: Any, **options: Any) -> Any:
    return x.new_empty(x.shape)


def _indices(x: Any, *args: Any, index_dtype: Any = None) -> Any:
    return x.new_empty(x.shape, dtype=index_dtype or torch.int64)


def _top(x: Any, k: int, axis: int = -1, *args: Any, index_dtype: Any = None) -> Any:
    shape = list(x.shape)
    if shape:
        shape[axis] = k
    return x.new_empty(shape), x.new_empty(shape, dtype=index_dtype or torch.int64)


def _routed(logits: Any, k: int, *args: Any) -> Any:
    shape = (logits.shape[0], k)
    return logits.new_empty(shape, dtype=torch.float32), logits.new_empty(shape, dtype=torch.int32)


def _attended(q: Any, k: Any, v: Any, *args: Any, **options: Any) -> Any:
    return q.new_empty((*q.shape[:3], v.shape[3]))


def _attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    causal: bool = False,
    scale: float | None = None,
    kv_len: Any = None,
    *,
    corner: Any = "top_left",
) -> Any:
    """A schema has no type for a bool or a name, so `causal` is two arguments."""
    return opdock.attention(q, k, v, mask, causal and corner, scale, kv_len)


_SCHEMAS: dict[str, Callable[..., Any]] = {
    **{
        f"{name}.{other}(Tensor a, {other} b) -> Tensor": _compared
        for name in ("lt", "le", "gt", "ge", "eq", "ne")
        for other in ("Tensor", "Scalar")
    },
    "lerp.Tensor(Tensor start, Tensor end, Tensor weight) -> Tensor": _blended,
    "lerp.Scalar(Tensor start, Tensor end, Scalar weight) -> Tensor": _blended,
    "copy(Tensor src, *, ScalarType? dtype=None) -> Tensor": _copied,
    "topk(Tensor x, SymInt k, int axis=-1, bool largest=True, bool sorted=True, "
    f"*, {_INDEX}) -> (Tensor, Tensor)": _top,
    "partition(Tensor x, SymInt kth, int axis=-1) -> Tensor": _reordered,
    f"argpartition(Tensor x, SymInt kth, int axis=-1, *, {_INDEX}) -> Tensor": _indices,
    "sort(Tensor x, int axis=-1, bool descending=False) -> Tensor": _reordered,
    f"argsort(Tensor x, int axis=-1, bool descending=False, *, {_INDEX}) -> Tensor": _indices,
    "moe_route(Tensor logits, SymInt k, str scoring='softmax', Tensor? bias=None, int groups=1, "
    "int top_groups=1, bool renormalize=True, float scale=1.0) -> (Tensor, Tensor)": _routed,
    "attention(Tensor q, Tensor k, Tensor v, Tensor? mask=None, bool causal=False, "
    "float? scale=None, Tensor? kv_len=None, *, str corner='top_left') -> Tensor": _attended,
}


def _kernel(name: str) -> Callable[..., Any]:
    def run(*args: Any, **options: Any) -> Any:
        return getattr(opdock, name)(*args, **options)

    return hide_from_compiler(_attention if name == "attention" else run)


def _shape_function(name: str, shapes: Callable[..., Any]) -> Callable[..., Any]:
    def infer(*args: Any, **options: Any) -> Any:
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in args):
            raise ValueError(f"{name}: an input {NO_GRADIENT}")
        return shapes(*args, **options)

    return infer


def define() -> None:
    for schema, shapes in _SCHEMAS.items():
        name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        operator = schema.partition("(")[0]
        # Autograd stands aside, so that the op sees an input that needs a gradient, and refuses it.
        _LIBRARY.impl(operator, torch.library.fallthrough_kernel, "Autograd")
        _LIBRARY.impl(operator, _kernel(name), "CompositeExplicitAutograd")
        torch.library.register_fake(
            f"opdock::{operator}", _shape_function(name, shapes), lib=_LIBRARY
        )
