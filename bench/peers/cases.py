"""The cases that `opdock bench` lists, as random arrays."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy
import torch

import opdock
from opdock import _core, _signatures
from opdock._context import default_context
from opdock._library import DTYPE_NAMES

_DTYPES = dict(zip(_core.TYPES, DTYPE_NAMES, strict=True))


def listed(device: str, ops: list[str]) -> list[str]:
    command = [sys.executable, "-m", "opdock", "bench", "--list", "--json", "--device", device]
    ended = subprocess.run([*command, *ops], stdout=subprocess.PIPE, check=False)
    if ended.returncode:  # it has said why
        sys.exit(ended.returncode)
    return list(json.loads(ended.stdout)["cases"])


def torch_dtype(dtype: Any) -> Any:
    """A dtype of PyTorch's, or one as a case spells it."""
    return getattr(torch, _DTYPES[dtype]) if dtype in _DTYPES else dtype


def as_numpy(value: Any) -> Any:
    """A host tensor's own memory. A number stays as it is."""
    if not torch.is_tensor(value):
        return value
    if value.dtype == torch.bfloat16:
        return value.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    if value.is_floating_point() and value.itemsize == 1:
        name = str(value.dtype).removeprefix("torch.")
        return value.view(torch.uint8).numpy().view(getattr(ml_dtypes, name))
    return value.numpy()


def as_tensor(value: Any) -> Any:
    if isinstance(value, numpy.ndarray) and value.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(value.view(numpy.int16)).view(torch.bfloat16)
    return value if torch.is_tensor(value) else torch.from_dlpack(value)


def each_of(function: Callable[[Any], Any], results: Any) -> Any:
    """Applies the function to one result, or to each of a tuple."""
    return tuple(map(function, results)) if isinstance(results, tuple) else function(results)


def empty(shape: tuple[int, ...], dtype: Any, device: str) -> Any:
    """On the host it is NumPy's memory, which has huge pages, for all contenders alike."""
    if device != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.from_numpy(numpy.ones(shape, f"i{dtype.itemsize}")).view(dtype)


# Each fills a tensor in place.
INPUTS: dict[str, Callable[[Any], Any]] = {
    "uniform": lambda x: x.uniform_(),
    "normal": lambda x: x.normal_(),
    "sorted": lambda x: x.copy_(x.normal_().sort().values),
    "reversed": lambda x: x.copy_(x.normal_().sort(descending=True).values),
    "equal": lambda x: x.fill_(0.5),
    "narrow": lambda x: x.uniform_(1, 1 + min(0.125, 1024 * torch.finfo(x.dtype).eps)),
}


def _tensor(layout: tuple[Any, ...], device: str, inputs: str) -> Any:
    dtype, shape, strides, offset = layout
    if min(strides, default=0) < 0:
        raise ValueError("PyTorch has no negative strides")
    last = offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    memory = empty((last + 1 if all(shape) else 0,), torch_dtype(dtype), device)
    tensor = memory.as_strided(shape, strides, offset)
    if tensor.is_floating_point() and tensor.itemsize == 1:  # PyTorch draws no fp8
        return tensor.copy_(INPUTS[inputs](torch.empty(shape, dtype=torch.half, device=device)))
    if tensor.is_floating_point():
        return INPUTS[inputs](tensor)
    return tensor.bernoulli_(0.875) if dtype == "bool" else tensor.random_()


def _fit_indices(k: Any, options: dict[str, Any]) -> None:
    """Gives attention full lengths and shuffled pages."""
    keys = k.shape[2]
    if (table := options.get("page_table")) is not None:
        table.copy_(
            torch.randperm(max(len(k), table.numel()))[: table.numel()].view_as(table) % len(k)
        )
        keys *= table.shape[1]
    if "kv_len" in options:
        options["kv_len"].fill_(keys)


def arguments(case: str, device: str, inputs: str) -> tuple[list[Any], dict[str, Any]]:
    """The required arguments in order, and by name the options that differ from their defaults."""
    parsed = default_context()._engine.parse(case)
    (op,) = (each for each in _signatures.builtin() if each.name == case.split()[0])
    required, options = [], {}
    for param in op.inputs[op.collective :]:
        value = parsed[param.name]
        value = _tensor(value, device, inputs) if isinstance(value, tuple) else value
        if not param.optional:
            required.append(value)
        elif torch.is_tensor(value) or value not in (None, param.default):
            options[param.name] = value
    if op.name == "attention":
        _fit_indices(required[1], options)
    return required, options


@dataclass(frozen=True)
class Call:
    """A case with PyTorch tensors for its inputs and its output, which may be a tuple."""

    op: str
    args: tuple[Any, ...]
    options: dict[str, Any]
    out: Any

    @property
    def bytes(self) -> int:
        outputs = self.out if isinstance(self.out, tuple) else (self.out,)
        return sum(each.nbytes for each in (*self.args, *outputs) if torch.is_tensor(each))

    def converted(self, convert: Callable[[Any], Any]) -> "Call":
        """The same memory in another library's arrays."""

        def each(value: Any) -> Any:
            return convert(value) if torch.is_tensor(value) else value

        options = {name: each(value) for name, value in self.options.items()}
        return Call(self.op, tuple(map(each, self.args)), options, each_of(each, self.out))

    def by(self, function: Callable[..., Any]) -> Any:
        return function(*self.args, **self.options, out=self.out)


def make(case: str, device: str, inputs: str | None = None) -> Call:
    """Without `inputs`, they are normal for the ops that rank them, and else uniform."""
    op = case.split()[0]
    args, options = arguments(
        case, device, inputs or ("uniform" if op in ("lt", "lerp") else "normal")
    )
    results = opdock.call(op, *args, **options)
    out = each_of(lambda result: empty(tuple(result.shape), result.dtype, device), results)
    return Call(op, tuple(args), options, out)
