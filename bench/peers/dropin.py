"""Times unchanged PyTorch code with opdock.torch on and off, in turns. Each figure is the median of
the rounds' ratios, of the time with it off to the time with it on. The first call's extra time
includes its trials, if $XDG_CACHE_HOME has no verdicts yet.

On the CPU, MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 keeps page faults out of it."""

import argparse
import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention as attend

import opdock.torch

from . import cases, models, unseen

Work = Callable[[], Any]
Works = Iterator[tuple[str, Work]]
_SWITCHES: dict[str, Callable[[], opdock.torch.Switched]] = {
    "off": opdock.torch.disable,
    "on": partial(opdock.torch.enable, shim=True),
    "always": partial(opdock.torch.enable, shim=True, always=True),
    "attention": partial(opdock.torch.enable, shim=True, always=True, only="attention"),
    "python": partial(opdock.torch.enable, shim=False),
}
_SPELLINGS = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "f32"}


def _seconds(work: Work, count: int, device: str) -> float:
    wait = torch.cuda.synchronize if device == "cuda" else int
    wait()
    start = time.perf_counter()
    for _ in range(count):
        work()
    wait()
    return (time.perf_counter() - start) / count


def _graphed(work: Work) -> Work:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    replay: Work = graph.replay
    return replay


def race(work: Work, options: argparse.Namespace, graph: bool = False) -> list[float]:
    """The seconds with it off, the first mode's extra ones at first use, and each mode's gain."""
    works, firsts = {}, {}
    for mode in ["off", *options.modes]:
        with _SWITCHES[mode]():
            firsts[mode] = _seconds(work, 1, options.device)
            works[mode] = _graphed(work) if graph else work
    count = max(1, round(options.sample / _seconds(works["off"], 1, options.device)))
    shuffle, rounds = random.Random(0).sample, []
    for _ in range(options.rounds):
        times = {}
        for mode in shuffle(list(works), len(works)):
            with _SWITCHES[mode]():
                if count > 1:
                    works[mode]()
                times[mode] = _seconds(works[mode], count, options.device)
        rounds.append(times)
    gains = (statistics.median(t["off"] / t[mode] for t in rounds) for mode in options.modes)
    off, on = (statistics.median(t[mode] for t in rounds) for mode in ("off", options.modes[0]))
    return [off, firsts[options.modes[0]] - on, *gains]


def _models(options: argparse.Namespace, dtype: Any) -> Works:
    for name in options.models:
        model = models.load(name, options.device, dtype)
        for context in options.contexts:
            title = f"{name}, {options.tokens} tokens after {context}"
            yield title, models.generation(model, context, options.tokens)


def _sample(logits: Any) -> Any:
    return torch.multinomial(logits.topk(50).values.softmax(-1), 1)


def _route(logits: Any) -> Any:
    weights, experts = logits.softmax(-1).topk(8)
    return weights / weights.sum(-1, keepdim=True), experts


def _steps(options: argparse.Namespace, dtype: Any) -> Works:
    normal = partial(torch.randn, device=options.device, dtype=dtype)
    yield "sampling from [64,131072]", partial(_sample, normal(64, 131072))
    yield "routing [16384,256]", partial(_route, normal(16384, 256))
    x, weight, functional = normal(512, 4096), normal(4096), torch.nn.functional
    yield "softmax of [512,4096]", partial(x.softmax, -1)
    yield "layer_norm of [512,4096]", partial(functional.layer_norm, x, [4096], weight, weight)
    yield "rms_norm of [512,4096]", partial(functional.rms_norm, x, [4096], weight)
    yield "linear of [8,4096] by [4096,4096]", partial(functional.linear, x[:8], normal(4096, 4096))


def _compiled(options: argparse.Namespace, dtype: Any) -> Works:
    """One graph serves both settings, so it is compiled while opdock is on."""
    q, k, v = torch.randn(3, 1, 6, 1500, 64, device=options.device, dtype=dtype)
    work = partial(torch.compile(lambda *heads: attend(*heads)), q, k, v)
    with _SWITCHES["on"]():
        work()
    yield "attention on [1,6,1500,64], compiled by inductor", work


def _unseen(options: argparse.Namespace, dtype: Any) -> Works:
    """The seeded cases of the ops that PyTorch has, whoever runs them."""
    spelled = unseen.cases(options.seed, 2 * options.count, _SPELLINGS[dtype], options.elements)
    kept = [case for case in spelled if case.split()[0] in opdock.torch.OPS]
    for case in kept[: options.count]:
        op = case.split()[0]
        args, optional = cases.arguments(case, options.device, "normal")
        args += optional.values()  # a mask
        others = {"copy": torch.Tensor.contiguous, "attention": attend}
        yield case, partial(others.get(op) or getattr(torch, op), *args)


_MAKERS = {"models": _models, "steps": _steps, "compiled": _compiled, "unseen": _unseen}


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m peers.dropin", description=__doc__)
    add = parser.add_argument
    add("what", choices=list(_MAKERS))
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--dtypes", nargs="+", choices=list(_SPELLINGS.values()), default=["f32", "bf16"])
    add("--modes", nargs="+", choices=list(_SWITCHES)[1:], default=["on"])
    add(
        "--models",
        nargs="+",
        default=[models.SMALL],
        help=f"{', '.join(models.SHAPES)}, or on the hub",
    )
    add("--contexts", nargs="+", type=int, default=[128], help="the tokens of a prompt")
    add("--tokens", type=int, default=64, help="to generate")
    add("--seed", type=int, default=0, help="for unseen")
    add("--count", type=int, default=250, help="for unseen, of each dtype")
    add("--elements", type=int, default=1 << 23, help="for unseen, at most")
    add("--rounds", type=int, default=15)
    add("--sample", type=float, default=0.02, help="its length in seconds")
    options = parser.parse_args()
    if min(options.rounds, options.tokens, options.count, options.elements, *options.contexts) < 1:
        parser.error("--rounds, --tokens, --count, --elements and --contexts must be positive")
    return options


@torch.no_grad()  # type: ignore[untyped-decorator]
def main() -> None:
    options = _parse()
    graphs = [False] + [True] * (options.device == "cuda" and options.what == "steps")
    print(
        f"{'off, us':>11}{'first, ms':>11}"
        + "".join(f"{mode:>10}" for mode in options.modes)
        + "  taken"
    )
    firsts = []
    for dtype in (dtype for dtype, name in _SPELLINGS.items() if name in options.dtypes):
        for name, work in _MAKERS[options.what](options, dtype):
            for graph in graphs:
                off, first, *gains = race(work, options, graph)
                with _SWITCHES[options.modes[0]]():
                    opdock.torch.stats(reset=True)
                    work()
                taken = sum(each["opdock"] for each in opdock.torch.stats().values())
                figures = f"{off * 1e6:11.1f}{first * 1e3:11.2f}" + "".join(
                    f"{gain:10.3f}" for gain in gains
                )
                title = f"{_SPELLINGS[dtype]} {name}{', in a graph' * graph}"
                print(f"{figures}{taken:7}  {title}", flush=True)
                firsts.append((gains[0], taken))
    if gained := [gain for gain, taken in firsts if taken]:
        print(f"opdock ran {len(gained)} of {len(firsts)}: median {statistics.median(gained):.2f}")
    print(f"the least of all is {min(firsts)[0]:.3f}")


if __name__ == "__main__":
    main()
