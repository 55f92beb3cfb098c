"""Times a decoder's norms, rope, sampling and experts beside PyTorch's ways, and beside the limit:
the time that the device's ceiling takes for the same bytes. Everyone allocates their own result.

On cuda a sample is one CUDA graph over inputs that exceed the cache, and torch.compile races too.
A device that PyTorch does not know races opdock on cuda if there is a GPU, and both are then called
from the host."""

import argparse
import itertools
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import opdock

from . import ceiling, cuda
from .cases import torch_dtype
from .decoder_cases import OPS, Case, Function, Maker
from .race import OURS, Result, Sampler, host_sampler, race

Sets = list[tuple[Any, ...]]
_LEAST_GRAPH_CALLS, _MOST_SETS = 12, 64


def _from_host(function: Function, sets: Sets, wait: Callable[[], Any] = lambda: None) -> Sampler:
    turns = itertools.cycle(sets)

    def repeat(count: int) -> float:
        start = time.perf_counter()
        for inputs in itertools.islice(turns, count):
            function(*inputs)
        wait()
        return time.perf_counter() - start

    return host_sampler(repeat)


def _in_graph(function: Function, sets: Sets) -> Sampler:
    """Results are kept for a whole turn, so that they rotate too."""
    turns, graph = math.ceil(_LEAST_GRAPH_CALLS / len(sets)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(turns):
            results = [function(*inputs) for inputs in sets]
            results.clear()
    return cuda.timed(graph.replay, turns * len(sets))


def _fetched(result: Any, device: str) -> Any:
    if isinstance(result, tuple):
        return tuple(_fetched(each, device) for each in result)
    if torch.is_tensor(result):
        return result
    return torch.from_dlpack(opdock.asarray(result, "cpu")).to(device)


def _sets_for(case: Case, device: str) -> Sets:
    count = case.least_sets
    if device != "cpu":
        cache_bytes = torch.cuda.get_device_properties(device).L2_cache_size
        count = max(count, min(_MOST_SETS, math.ceil(4 * cache_bytes / (case.read + case.written))))
    return [case.inputs() for _ in range(count)]


def _entrants(case: Case, options: argparse.Namespace) -> dict[str, Callable[[], Sampler]]:
    """The first call of each checks that it agrees with opdock's."""
    known = options.device == options.of_torch

    def send(tensors: tuple[Any, ...]) -> tuple[Any, ...]:
        return tensors if known else tuple(opdock.asarray(x.cpu(), options.device) for x in tensors)

    sets = _sets_for(case, options.of_torch)
    ours, our_sets = partial(case.ours, *case.lay_out(*send(case.weights))), [*map(send, sets)]
    result = _fetched(ours(*our_sets[0]), options.of_torch)

    def enter(name: str, function: Function, given: Sets) -> Sampler:
        if name != OURS and not case.agree(sets[0], result, function(*sets[0])):
            raise ArithmeticError("its result differs from opdock's")
        if not known and name == OURS:
            return _from_host(function, given, send((torch.zeros(1),))[0].numpy)
        if options.of_torch == "cpu":
            return _from_host(function, given)
        if not known or name in case.waiting:
            return _from_host(function, given, torch.cuda.synchronize)
        return _in_graph(function, given)

    peers = {name: partial(peer, *case.weights) for name, peer in case.peers.items()}
    if not known:
        peers = {f"opdock on {options.of_torch}": partial(case.ours, *case.lay_out(*case.weights))}
    elif case.compiles and options.compile:
        torch.compiler.reset()
        compiled = torch.compile(case.peers[case.compiles], dynamic=False, fullgraph=True)
        peers["torch.compile"] = partial(compiled, *case.weights)
    entrants = {name: partial(enter, name, peer, sets) for name, peer in peers.items()}
    return {OURS: partial(enter, OURS, ours, our_sets), **entrants}


def _time(case: Case, dtype: str, options: argparse.Namespace) -> bool:
    entrants = _entrants(case, options)
    beyond_caches = case.read * case.least_sets >= options.limit_bytes
    ceilings = ceiling.entrants(options.device, case.written / case.read) if beyond_caches else {}
    result = race(Result(case.title, "kernel", 0), entrants | ceilings, options.samples)
    seconds, words = result.seconds, []
    if OURS in seconds:
        words = [f"{seconds[OURS] * 1e6:10.1f} us"]
        if per_byte := ceiling.seconds_per_byte(result):
            words.append(f"{per_byte * case.read / seconds[OURS]:.1%} of the limit")
        peers = (name for name in entrants if name in seconds and name != OURS)
        words += [f"{seconds[name] / seconds[OURS]:.2f}x {name}" for name in peers]
    print(f"{f'{dtype} {case.title}':66}{', '.join(words)}", flush=True)
    for name, why in result.failures.items():
        print(f"    {name} failed: {why}")
    return not result.failures


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m peers.decoder", description=__doc__)
    add = parser.add_argument
    add("ops", nargs="*", default=list(OPS), metavar="OP", help=f"some of {', '.join(OPS)}")
    add("--device", default="cpu")
    add("--dtypes", nargs="+", choices=["bf16", "f16", "f32"], default=["bf16"])
    add("--tokens", nargs="+", type=int, help="in place of each op's own numbers")
    add("--compile", action=argparse.BooleanOptionalAction, help="by default, on cuda")
    add(
        "--limit-bytes",
        type=int,
        default=1 << 26,
        help="the least reading that is set beside the limit",
    )
    add("--samples", type=int, default=9)
    options = parser.parse_args()
    if unknown := set(options.ops) - set(OPS):
        parser.error(f"no op {min(unknown)!r}; there are {', '.join(OPS)}")
    if min(options.samples, *options.tokens or [1]) < 1:
        parser.error("--tokens and --samples must be positive")
    try:
        opdock.asarray(torch.zeros(1), options.device)
    except (opdock.Error, ValueError) as error:
        parser.error(str(error))
    if options.device.startswith("cuda"):
        options.of_torch = options.device
    elif options.device.startswith("cpu"):
        options.of_torch = options.device = "cpu"
    else:
        options.of_torch = "cuda" if torch.cuda.is_available() else "cpu"
    if options.compile is None:
        options.compile = options.of_torch != "cpu"
    return options


def main() -> None:
    options, passed = _parse(), True
    torch.manual_seed(0)
    if options.of_torch != "cpu":
        torch.cuda.set_device(torch.device(options.of_torch).index or 0)
    for op, dtype in itertools.product(options.ops, options.dtypes):
        cases, on_host, on_gpu = OPS[op]
        for tokens in options.tokens or (on_host if options.of_torch == "cpu" else on_gpu):
            for case in cases(op, Maker(torch_dtype(dtype), options.of_torch), tokens):
                passed &= _time(case, dtype, options)
    raise SystemExit(0 if passed else 1)


if __name__ == "__main__":
    main()
