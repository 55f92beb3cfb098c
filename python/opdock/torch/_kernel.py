"""What PyTorch's dispatcher calls: it tries opdock, and else the kernel that it replaced."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame

import opdock

from ._hook import RAN, REFUSED, SMALL, UNUSUAL, Hook, as_tensor
from ._shim import Gate
from ._strides import broadcast


def hide_from_compiler(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Between two graphs, torch.compile would trace it as if the model had called it."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(kernel.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return kernel


def _foreign_keys(key: str) -> int:
    """All but those of a plain tensor. Any other means a mode, a transform or a subclass, which is
    to see the operators that a composite is made of."""
    device = key.removeprefix("Autograd")
    plain = DispatchKeySet(DispatchKey.BackendSelect)
    for name in (device, f"Autograd{device}", "ADInplaceOrView"):
        plain = plain.add(getattr(DispatchKey, name))
    foreign: int = ~plain.raw_repr()
    return foreign


def _elements(first: Any, rest: tuple[Any, ...]) -> int:
    shape = first.shape
    for other in rest:
        if isinstance(other, Tensor):
            shape = broadcast(shape, other.shape)
    return math.prod(shape)


def make_kernel(
    hook: Hook, key: str, least: int, choosy: bool, tally: Counter[str], gate: Gate | None
) -> Callable[..., Any]:
    """To be made before it is registered, while the dispatcher still has the original."""
    original = torch.library.get_kernel(f"aten::{hook.operator}", key).call_boxed
    attempt = hook.attempt
    foreign = _foreign_keys(key) if hook.composite else 0
    name, _, overload = hook.operator.partition(".")
    schema = getattr(getattr(torch.ops.aten, name), overload or "default")._schema
    tensors = sum(str(argument.type) == "Tensor" for argument in schema.arguments)

    def with_numbers(keys: Any, *args: Any, **options: Any) -> Any:
        """A tensor that wraps a Python number reaches Python as that number, and cannot return."""
        if hook.of_numbers:
            return hook.of_numbers(*args)
        return original(keys, *map(as_tensor, args[:tensors]), *args[tensors:], **options)

    def kernel(keys: Any, first: Any, *rest: Any, **options: Any) -> Any:
        if not isinstance(first, Tensor) or (tensors > 1 and not isinstance(rest[0], Tensor)):
            return with_numbers(keys, first, *rest, **options)
        if foreign and keys.raw_repr() & foreign:
            reason = UNUSUAL
        elif (first.numel() if tensors == 1 else _elements(first, rest)) < least:
            reason = SMALL
        else:
            try:
                reason = attempt(choosy, first, *rest, **options)
            except opdock.SettingError as error:
                reason = str(error)
            except (TypeError, ValueError, opdock.Error):  # PyTorch's own error is to be raised
                reason = REFUSED
            if type(reason) is not str:
                tally[RAN] += 1
                if gate and hook.twin:
                    gate.remember(hook.twin(first))
                return reason
        tally[reason] += 1
        if gate:
            gate.remember(reason)
        return original(keys, first, *rest, **options)

    return hide_from_compiler(kernel)
