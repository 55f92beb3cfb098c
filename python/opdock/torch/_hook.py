"""What a replacement for one of PyTorch's operators consists of, and what all of them check."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import torch

from .._torch import PLAIN_TYPES

RAN = ""  # stands among the reasons for a call that opdock ran
# Why a call stays with PyTorch, as stats() shows it.
SMALL = "too small to gain"
NO_GAIN = "PyTorch is as fast on it"
CASTS = "it casts or moves the tensor"
GRADIENT = "it needs a gradient"
DTYPES = "its dtypes or their promotion"
UNUSUAL = "not a plain dense tensor"
REFUSED = "opdock does not take its arguments"

FLOATS = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
HALVES = frozenset({torch.float16, torch.bfloat16})
# PyTorch has few kernels for the wider unsigned types, and its errors are to hold.
INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})
NUMBERS = FLOATS | INTEGERS

_has_names = getattr(torch.Tensor, "has_names", lambda tensor: False)


class Twin(IntEnum):
    """The attempts that the shim has in C++ too, as twins.h numbers them."""

    TOPK = 0
    DRAW = 1
    DRAW_IN_F32 = 2


@dataclass(frozen=True)
class Hook:
    name: str  # as enable() and stats() spell it
    operator: str  # in aten
    # Takes whether to decline what would not gain, then the operator's arguments. Gives its result,
    # or as a str the reason to leave the call to PyTorch.
    attempt: Callable[..., Any]
    # By device, the fewest elements that can gain, as the tensors broadcast.
    least: Mapping[str, int]
    # It is made of other operators, which give its gradient. So it is met above autograd too.
    composite: bool = False
    # It takes calls that only the shim makes cheap enough, and then replaces any earlier hook of
    # the same operator.
    needs_shim: bool = False
    # Given the original kernel's arguments, of which a tensor has reached Python as a number.
    of_numbers: Callable[..., Any] | None = None
    # Given the first argument of a call that opdock ran, what the shim may run the like of it with.
    twin: Callable[[Any], Twin] | None = None


def is_plain(tensor: Any) -> bool:
    return type(tensor) in PLAIN_TYPES and not _has_names(tensor)


def lent(tensor: Any) -> Any:
    """Below autograd, which has already recorded the call, a gradient is no obstacle."""
    return tensor.data if tensor.requires_grad else tensor


def as_tensor(number: Any) -> Any:
    """What PyTorch wraps a Python number in."""
    if isinstance(number, torch.Tensor):
        return number
    dtypes = {float: torch.float64, complex: torch.complex128}
    wide = type(number) is int and number >= 1 << 63
    dtype = torch.uint64 if wide else dtypes.get(type(number))
    return torch.tensor(number, dtype=dtype, device="cpu")
