"""Times `linear` beside PyTorch's, and beside the limit: the time to read the weights once at the
device's ceiling. A model's name stands for the chain of all its linears, each fed by the one
before. On cuda a sample is one CUDA graph."""

import argparse
import math
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

import opdock

from . import ceiling, cuda, weights
from .cases import empty, torch_dtype
from .models import SHAPES
from .race import Result, Sampler, race

Shape = tuple[int, int]  # N and K
_HEADS = 32
_MODELS = [name for name, config in SHAPES.items() if "intermediate_size" in config]
_COLD_BYTES = 1 << 28  # copies of a lone weight take so much, so that no cache holds them
_HOST_OPERATIONS = 2e10  # unless they would make a sample on the host longer than this
_MOST_COPIES = 256


def _chain_of(model: str, layers: int | None) -> list[Shape]:
    """Each layer's q, k and v as one weight, its output, its gate and up as one, and its down."""
    config = SHAPES[model]
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    qkv = hidden + 2 * config["num_key_value_heads"] * hidden // _HEADS
    layer = [(qkv, hidden), (hidden, hidden), (2 * inner, hidden), (hidden, inner)]
    if layers:
        return layer * layers
    return [*layer * int(config["num_hidden_layers"]), (config["vocab_size"], hidden)]


@dataclass(frozen=True)
class Device:
    name: str

    @property
    def of_torch(self) -> str:
        """Where PyTorch makes the inputs. It runs no peer on a device that it does not know."""
        return self.name if self.name.startswith("cuda") else "cpu"

    @property
    def has_peer(self) -> bool:
        return self.name.startswith(self.of_torch)

    def copy(self, tensor: Any) -> Any:
        if not self.has_peer:
            return opdock.asarray(tensor, self.name)
        return empty(tensor.shape, tensor.dtype, self.of_torch).copy_(tensor)

    def fetch(self, array: Any) -> Any:
        return array if self.has_peer else torch.from_dlpack(opdock.asarray(array, "cpu"))

    def sampler(self, work: Callable[[], Any]) -> Sampler:
        work()
        if self.of_torch == "cpu":
            # Like the ceiling's, a sample's first run wakes the threads.
            return lambda: timeit.repeat(lambda: self.fetch(work()), number=1, repeat=2)[1]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        return cuda.timed(lambda: (work, graph.replay()), 1)  # `work` keeps the graph's tensors


@dataclass(frozen=True)
class Layout:
    """One layout's weights for every step. Steps of one shape have copies of one weight."""

    name: str
    dtype: str  # of x
    weights: list[Any]
    packing_seconds: float = 0


def _lay_out(name: str, steps: list[Shape], options: argparse.Namespace) -> Layout:
    device, dtype = options.device, name if name in weights.TENSORS else options.dtype
    normal = {shape: weights.normal(*shape, dtype, device.of_torch) for shape in set(steps)}
    if name in weights.TENSORS:
        return Layout(name, dtype, [device.copy(normal[shape]) for shape in steps])
    sources = {
        shape: {
            key: device.copy(value) if torch.is_tensor(value) else value
            for key, value in weights.PACKED[name](weight).items()
        }
        for shape, weight in normal.items()
    }
    how = {"tokens": options.tokens[0], "impl": options.impl}
    start = timeit.default_timer()
    packed = [opdock.pack(**sources[shape], **how) for shape in steps]
    if device.of_torch != "cpu":
        torch.cuda.synchronize()
    return Layout(name, dtype, packed, timeit.default_timer() - start)


def _bytes_of(layout: Layout) -> int:
    size = torch_dtype(layout.dtype).itemsize
    if layout.name in weights.TENSORS:
        return int(sum(math.prod(weight.shape) * size for weight in layout.weights))
    return sum(weight.nbytes for weight in layout.weights)


def _check(linear: Callable[..., Any], layout: Layout, tokens: int, device: Device) -> None:
    """Rounding x to bytes moves a result by about 1% of the results' spread."""
    for weight in {tuple(each.shape): each for each in layout.weights}.values():
        x = torch.randn((tokens, weight.shape[1]), device=device.of_torch)
        x = x.to(torch_dtype(layout.dtype))
        is_tensor = layout.name in weights.TENSORS
        dense = device.fetch(weight if is_tensor else opdock.unpack(weight, dtype=layout.dtype))
        right = torch.nn.functional.linear(x, dense).float()
        error = device.fetch(linear(device.copy(x), weight)).float() - right
        if not error.abs().max() <= 0.03 * right.abs().max():
            raise ArithmeticError("its result differs from PyTorch's")


def _runner(
    linear: Callable[..., Any], layout: Layout, tokens: int, chained: bool, device: Device
) -> Callable[[], Any]:
    """Inputs and outputs are made beforehand. A step takes the first columns of a wider result."""

    @cache
    def array(columns: int, role: Any) -> Any:
        normal = torch.randn((tokens, columns), device=device.of_torch)
        return device.copy(normal.to(torch_dtype(layout.dtype)))

    steps = []
    x = first = array(layout.weights[0].shape[1], "x")
    for index, weight in enumerate(layout.weights):
        rows, depth = weight.shape
        out = array(rows, index % 2)
        steps.append((x[:, :depth], weight, out))
        x = out if chained else first

    def run() -> Any:
        for x, weight, out in steps:
            linear(x, weight, out=out)
        return steps[-1][-1]

    return run


def _race(
    layouts: list[Layout], tokens: int, chained: bool, options: argparse.Namespace
) -> tuple[Result, float | None]:
    """Also returns the limit's seconds for one byte, if the device has a ceiling."""
    ours = partial(opdock.linear, constant=True, impl=options.impl)

    device: Device = options.device

    def enter(layout: Layout) -> Sampler:
        is_dense = layout.name in (*weights.TENSORS, "packed")
        linear = partial(ours, precision="full" if is_dense else options.precision)
        _check(linear, layout, tokens, device)
        return device.sampler(_runner(linear, layout, tokens, chained, device))

    entrants = {each.name: partial(enter, each) for each in layouts}
    for each in layouts:
        if each.name in weights.TENSORS and device.has_peer:
            peer = _runner(torch.nn.functional.linear, each, tokens, chained, device)
            entrants[f"torch {each.name}"] = partial(device.sampler, peer)
    everyone = entrants | ceiling.entrants(device.name)
    result = race(Result("linear", "kernel", 0), everyone, options.samples)
    return result, ceiling.seconds_per_byte(result)


def _show(layouts: list[Layout], result: Result, limit: float | None, calls: int) -> None:
    seconds = result.seconds
    for layout in layouts:
        if layout.name not in seconds:
            continue
        own = seconds[layout.name]
        line = f"    {layout.name:7} {own / calls * 1e6:11.1f} us"
        if limit:
            line += f" {limit * _bytes_of(layout) / own:7.1%} of the limit"
        for peer in (f"torch {layout.dtype}", layout.dtype):
            if peer in seconds and peer != layout.name:
                line += f" {seconds[peer] / own:6.2f}x {peer}"
        print(line, flush=True)
    for name, why in result.failures.items():
        print(f"    {name} failed: {why}")


def _steps_of(word: str, options: argparse.Namespace) -> list[Shape]:
    if word in _MODELS:
        return _chain_of(word, options.layers)
    rows, depth = map(int, word.split(","))
    copies = 2 * _COLD_BYTES / (rows * depth)  # at 4 bits
    if options.device.name.startswith("cpu"):
        copies = min(copies, _HOST_OPERATIONS / (2 * min(options.tokens) * rows * depth))
    return [(rows, depth)] * min(_MOST_COPIES, math.ceil(copies))


def _time(word: str, options: argparse.Namespace) -> bool:
    steps, chained, passed = _steps_of(word, options), word in _MODELS, True
    layouts = [_lay_out(name, steps, options) for name in dict.fromkeys(options.weights)]
    for layout in layouts:
        if chained and layout.packing_seconds:
            size = f"{_bytes_of(layout) * 1e-9:.3f} GB"
            print(f"{word}: {layout.name} packs to {size} in {layout.packing_seconds:.2f} s")
    for tokens in options.tokens:
        result, limit = _race(layouts, tokens, chained, options)
        rate = f"; the ceiling is {1e-9 / limit:,.1f} GB/s" if limit else ""
        print(f"{word if chained else f'[{word}]'}, tokens: {tokens}{rate}")
        _show(layouts, result, limit, 1 if chained else len(steps))
        passed &= not result.failures
    return passed


def _numbers(text: str) -> list[int]:
    numbers = [int(each) for each in text.split(",")]
    if min(numbers) < 1:
        raise ValueError(text)
    return numbers


def _subject(word: str) -> str:
    if word not in _MODELS and len(_numbers(word)) != 2:
        raise ValueError(word)
    return word


def main() -> None:
    layouts = (*weights.TENSORS, *weights.PACKED)
    parser = argparse.ArgumentParser("python -m peers.linear", description=__doc__)
    add = parser.add_argument
    add("subjects", nargs="+", type=_subject, metavar="|".join([*_MODELS, "N,K"]))
    add("--device", type=Device, default=Device("cpu"))
    add(
        "--tokens",
        type=_numbers,
        default=[1],
        help="such as 1,16; weights are packed for the first",
    )
    add(
        "--weights",
        type=lambda text: text.split(","),
        default=["bf16", "8-bit", "4-bit"],
        help=f"some of {','.join(layouts)}. PyTorch takes the first three",
    )
    add("--dtype", choices=weights.TENSORS, default="bf16", help="of x beside a packed weight")
    add(
        "--precision", choices=["full", "half", "int8"], default="full", help="of quantised weights"
    )
    add("--impl", help="in place of the route")
    add("--layers", type=int, help="only so many of a model's, without its head")
    add("--samples", type=int, default=15)
    options = parser.parse_args()
    if unknown := set(options.weights) - set(layouts):
        parser.error(f"no layout {min(unknown)!r}; there are {', '.join(layouts)}")
    if min(options.samples, 1 if options.layers is None else options.layers) < 1:
        parser.error("--layers and --samples must be positive")
    torch.manual_seed(0)
    try:
        if options.device.of_torch != "cpu":
            torch.cuda.set_device(torch.device(options.device.name).index or 0)
        passed = [_time(word, options) for word in options.subjects]
    except (opdock.Error, ValueError) as error:
        parser.error(str(error))
    parser.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
