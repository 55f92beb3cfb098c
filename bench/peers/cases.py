"""The cases that `opdock bench` lists, as random arrays."""

import json
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy
import torch

import opdock

_DTYPES = {"bool": "bool", "f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
_TENSOR = re.compile(r"(\w+)\[([\d^,]*)\](?:@([\d,]+))?")


def listed(device: str, ops: list[str]) -> list[str]:
    command = [sys.executable, "-m", "opdock", "bench", "--list", "--json", "--device", device]
    ended = subprocess.run([*command, *ops], stdout=subprocess.PIPE, check=False)
    if ended.returncode:  # it has said why
        sys.exit(ended.returncode)
    return list(json.loads(ended.stdout)["cases"])


def torch_dtype(dtype: Any) -> Any:
    """A dtype of PyTorch's, or one as a case spells it."""
    return getattr(torch, _DTYPES[dtype]) if dtype in _DTYPES else dtype


def _length(text: str) -> int:
    return 1 << int(text[2:]) if text.startswith("2^") else int(text)


def as_numpy(value: Any) -> Any:
    """A host tensor's own memory. A number stays as it is."""
    if not torch.is_tensor(value):
        return value
    if value.dtype == torch.bfloat16:
        return value.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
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


def argument(word: str, device: str, inputs: str) -> Any:
    match = _TENSOR.fullmatch(word)
    if not match or match[1] not in _DTYPES:
        try:
            return float(word)
        except ValueError:
            raise ValueError(f"{word} is neither a number nor a dense tensor of floats") from None
    shape = [_length(length) for length in match[2].split(",") if length]
    order = [int(axis) for axis in match[3].split(",")] if match[3] else list(range(len(shape)))
    stored = empty(tuple(shape[axis] for axis in order), torch_dtype(match[1]), device)
    tensor = stored.permute([order.index(axis) for axis in range(len(shape))])
    return tensor.bernoulli_(0.875) if tensor.dtype == torch.bool else INPUTS[inputs](tensor)


def _option(word: str, device: str) -> Any:
    if re.fullmatch(r"-?\d+", word):
        return int(word)
    if word in ("true", "false"):
        return word == "true"
    return word if word.isidentifier() else argument(word, device, "uniform")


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
    op, *words = case.split()
    inputs = inputs or ("uniform" if op in ("lt", "lerp") else "normal")
    args = [argument(word, device, inputs) for word in words if "=" not in word]
    named = (word.partition("=") for word in words if "=" in word)
    options = {name: _option(word, device) for name, _, word in named}
    args += [options.pop(name) for name in ("k", "kth") if name in options]
    results = opdock.call(op, *args, **options)
    out = each_of(lambda result: empty(tuple(result.shape), result.dtype, device), results)
    return Call(op, tuple(args), options, out)
