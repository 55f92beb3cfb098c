"""opdock's ops as torch.ops.opdock.*, with their own rules and with shape functions."""

import ctypes
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame

import opdock

from .._torch import gradient_fault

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


def _causal(causal: bool, corner: str) -> Any:
    """A schema has no type for a bool or a name, so `causal` is two arguments."""
    if corner not in ("top_left", "bottom_right"):
        raise ValueError(f"attention: corner must be 'top_left' or 'bottom_right', not {corner!r}")
    if corner != "top_left" and not causal:
        raise ValueError(f"attention: corner={corner!r} needs causal=True")
    return causal and corner


def _attended(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    causal: bool = False,
    *args: Any,
    corner: str = "top_left",
) -> Any:
    _causal(causal, corner)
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
    corner: str = "top_left",
) -> Any:
    return opdock.attention(q, k, v, mask, _causal(causal, corner), scale, kv_len)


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


def lasting_library(namespace: str, kind: str) -> Any:
    """PyTorch would remove its ops at exit, ahead of handlers and destructors that may use them."""
    library = torch.library.Library(namespace, kind)
    for reference in weakref.getweakrefs(library):
        reference.__callback__.detach()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    return library


def _hide_from_compiler(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Between two graphs, torch.compile would trace it as if the model had called it."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(kernel.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return kernel


def _kernel(name: str) -> Callable[..., Any]:
    is_finalizing, outliving = sys.is_finalizing, []

    def run(*args: Any, **options: Any) -> Any:
        results = (_attention if name == "attention" else getattr(opdock, name))(*args, **options)
        if is_finalizing():  # PyTorch's C++ then holds no Python object, and aborts if one dies
            outliving.append(results)
        return results

    return _hide_from_compiler(run)


def _plain_keys(device: str) -> int:
    keys = DispatchKeySet(DispatchKey.ADInplaceOrView) | DispatchKeySet(DispatchKey.BackendSelect)
    bits: int = (
        keys.add(getattr(DispatchKey, f"Autograd{device}"))
        .add(getattr(DispatchKey, device))
        .raw_repr()
    )
    return bits


def _autograd_kernel(name: str, op: Any, run: Callable[..., Any]) -> Callable[..., Any]:
    """Refuses a gradient here, where each level of torch.func shows its own."""
    unusual = ~(_plain_keys("CPU") | _plain_keys("CUDA"))

    def refuse_gradients(keys: Any, *args: Any, **options: Any) -> Any:
        if not keys.raw_repr() & unusual:  # so the direct call sees all there is to refuse
            return run(*args, **options)
        for x in args:
            if isinstance(x, torch.Tensor) and (fault := gradient_fault(x)):
                raise ValueError(f"{name}: an input {fault}")
        with torch._C._AutoDispatchBelowAutograd():
            return op.redispatch(keys & torch._C._after_autograd_keyset, *args, **options)

    return _hide_from_compiler(refuse_gradients)


def define() -> None:
    library = lasting_library("opdock", "DEF")
    for schema, shapes in _SCHEMAS.items():
        name = library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        operator = schema.partition("(")[0]
        op = getattr(getattr(torch.ops.opdock, name), operator.partition(".")[2] or "default")
        run = _kernel(name)
        library.impl(operator, _autograd_kernel(name, op, run), "Autograd", with_keyset=True)
        library.impl(operator, run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"opdock::{operator}", shapes, lib=library)
