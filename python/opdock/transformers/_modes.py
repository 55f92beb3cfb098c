"""The modes of PyTorch under which its own ops must run."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.autograd import forward_ad

from ._families import UnsupportedError

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def require_plain(tensor: Any) -> Any:
    if type(tensor) not in PLAIN_TYPES or tensor.dtype not in FLOATS:
        kind = f"{type(tensor).__name__} of {getattr(tensor, 'dtype', 'no dtype')}"
        raise UnsupportedError(f"a {kind} is not a plain tensor of floats")
    if not (tensor.is_cuda or tensor.is_cpu):
        raise UnsupportedError(f"a tensor is on {tensor.device}, which is neither cpu nor cuda")
    return tensor


def needs_gradient(tensors: Iterable[Any]) -> bool:
    if forward_ad._current_level >= 0:
        return True
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)


def require_inference(x: Any, others: Iterable[Any] = ()) -> None:
    """`others` is read only where gradients are on."""
    if torch.jit.is_tracing() or torch._C._functorch.peek_interpreter_stack() is not None:
        raise UnsupportedError("PyTorch is tracing or transforming the call")
    require_plain(x)
    if needs_gradient([x]) or needs_gradient(others):
        raise UnsupportedError("the call needs gradients; use torch.no_grad()")
    if torch.is_autocast_enabled(x.device.type):
        raise UnsupportedError("autocast is on")
