"""What runs without the shim: wrappers of torch's and Tensor's topk, sort and argsort, which gain
several times on a large tensor.

They are not in the dispatcher, where a Python kernel would need the GIL on any thread of any
extension. With no measurement to go by, they take only calls far above Python's own cost."""

import functools
import inspect
import types
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.jit._builtins import _register_builtin
from torch.overrides import handle_torch_function, has_torch_function

import opdock

from .._torch import PLAIN_TYPES
from ._setting import RAN, Setting

_LEAST_ON_CPU = 1 << 15
_LEAST_ON_CUDA = 1 << 22  # for topk; its sorts gain less surely
_DTYPES = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_DTYPES |= {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}

_setting = Setting()
_counts: Counter[tuple[str, str]] = Counter()


def _topk(x: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return torch.return_types.topk(opdock.topk(x, k, dim, largest, sorted))


def _argsort(x: Any, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
    order = opdock.argsort(x, dim, descending, out=torch.empty_like(x, dtype=torch.int64))
    return order.data  # which does not count that write


def _sort(x: Any, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
    out = torch.empty_like(x), torch.empty_like(x, dtype=torch.int64)
    values, order = opdock.topk(x, x.size(dim), dim, descending, out=out)
    return torch.return_types.sort((values.data, order.data))


_RUNS: dict[str, Callable[..., Any]] = {"topk": _topk, "sort": _sort, "argsort": _argsort}
OPS = frozenset(_RUNS)


def _may_be_recomputed() -> bool:
    """As in shim/route.h."""
    return not torch.is_inference_mode_enabled() and (
        not torch._C._is_fwd_grad_enabled()
        or torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
        or torch._C._current_graph_task_id() != -1
    )


class _Wrapper:
    """It equals what it wraps, so a table of PyTorch's functions has it under either."""

    def __init__(self, name: str, original: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._name, self._original = name, original
        self._signature = inspect.signature(_RUNS[name])

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __get__(self, tensor: Any, owner: Any = None) -> Any:
        return self if tensor is None else types.MethodType(self, tensor)

    def __reduce__(self) -> Any:
        return self._original.__reduce__()

    def __call__(self, *args: Any, **options: Any) -> Any:
        if is_compiling():
            return self._original(*args, **options)
        if has_torch_function(args):
            return handle_torch_function(self, args, *args, **options)
        if self._name in _setting.ops and args and type(args[0]) in PLAIN_TYPES:
            reason = self._refusal(args[0])
            result = None if reason else self._run(args, options)
            if result is not None:
                _counts[self._name, RAN] += 1
                return result
            _counts[self._name, reason or "opdock does not take its arguments"] += 1
        return self._original(*args, **options)

    def _refusal(self, x: Any) -> str | None:
        least = _LEAST_ON_CUDA if x.is_cuda else _LEAST_ON_CPU
        if not _setting.always and (x.numel() < least or (x.is_cuda and self._name != "topk")):
            return "without the shim, a gain is not sure"
        if x.dtype not in _DTYPES or not x.ndim or any(getattr(x, "names", ())):
            return "its dtype, shape or names"
        if torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active():
            return "a mode or a transform is active"
        if torch._C._is_tracing():
            return "it is being traced"
        if x.requires_grad and torch.is_grad_enabled():
            return "it needs a gradient"
        return "a backward pass may recompute it" if _may_be_recomputed() else None

    def _run(self, args: Any, options: Any) -> Any:
        """None where PyTorch is to run it, or to raise its own error."""
        try:
            _, *given = self._signature.bind(*args, **options).arguments.items()
            types_of = self._signature.parameters
            if all(type(value) is types_of[name].annotation for name, value in given):
                return _RUNS[self._name](*args, **options)
        except (IndexError, TypeError, ValueError, RuntimeError):
            pass
        return None


@functools.cache
def _install() -> None:
    for name in OPS:
        for owner in torch, torch.Tensor:
            setattr(owner, name, _Wrapper(name, getattr(owner, name)))
        _register_builtin(getattr(torch, name), f"aten::{name}")  # for TorchScript


def switch(setting: Setting) -> None:
    global _setting
    if setting.ops:
        _install()
    _setting = setting


def take_counts() -> Counter[tuple[str, str]]:
    """The calls since it was last asked, by op and reason."""
    global _counts
    taken, _counts = _counts, Counter()
    return taken
