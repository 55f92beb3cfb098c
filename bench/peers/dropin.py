"""Times unchanged PyTorch code with opdock.torch on and off, in turns. Each figure is the median of
the rounds' ratios, of the time with it off to the time with it on.

On the CPU, MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 keeps page faults out of it."""

import argparse
import random
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention as attend

import opdock.torch

from . import cases, unseen

Work = Callable[[], Any]
_SWITCHES: dict[str, Callable[[], opdock.torch.Switched]] = {
    "off": opdock.torch.disable,
    "on": opdock.torch.enable,
    "shim": partial(opdock.torch.enable, shim=True),
    "always": partial(opdock.torch.enable, always=True),
}
_NEW_TOKENS = 16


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


def race(work: Work, modes: list[str], options: argparse.Namespace, graph: bool = False) -> str:
    works = {}
    for mode in ["off", *modes]:
        with _SWITCHES[mode]():
            work()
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
    ratios = (statistics.median(each["off"] / each[mode] for each in rounds) for mode in modes)
    off = statistics.median(each["off"] for each in rounds)
    return f"{off * 1e6:11.1f}" + "".join(f"{ratio:8.3f}" for ratio in ratios)


def _models(device: str, dtype: Any) -> Iterator[tuple[str, Work]]:
    """distilgpt2's shape, with random weights."""
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=6)).to(device, dtype).eval()
    for batch, length in [(1, 128)] + [(8, 1024)] * (device == "cuda"):
        tokens = torch.randint(50257, (batch, length), device=device)
        yield f"forward on [{batch},{length}] tokens", partial(model, tokens)
    prompt = torch.randint(50257, (1, 32), device=device)
    generate = partial(
        model.generate,
        prompt,
        attention_mask=torch.ones_like(prompt),
        min_new_tokens=_NEW_TOKENS,
        max_new_tokens=_NEW_TOKENS,
        pad_token_id=0,
    )
    yield f"{_NEW_TOKENS} greedy tokens", partial(generate, do_sample=False)
    yield f"{_NEW_TOKENS} tokens from the top 50", partial(generate, do_sample=True, top_k=50)


def _sample(logits: Any) -> Any:
    return torch.multinomial(logits.topk(50).values.softmax(-1), 1)


def _route(logits: Any) -> Any:
    weights, experts = logits.softmax(-1).topk(8)
    return weights / weights.sum(-1, keepdim=True), experts


def _steps(device: str, dtype: Any) -> Iterator[tuple[str, Work]]:
    normal = partial(torch.randn, device=device, dtype=dtype)
    yield "sampling from [64,131072]", partial(_sample, normal(64, 131072))
    yield "routing [16384,256]", partial(_route, normal(16384, 256))


def _calls(x: Any) -> Mapping[str, Work]:
    y, turned, flat = torch.randn_like(x), torch.randn_like(x.T.contiguous()).T, x.view(1, -1)
    heads = x.view(1, 4, -1, 64)
    weights = x.abs()
    query, short = heads[:, :, :1], heads[:, :, :4096]
    return {
        "x < 0.5": lambda: x < 0.5,
        "x < a row": lambda: x < y[0],
        "x < a transpose": lambda: x < turned,
        "lerp by 0.3": lambda: x.lerp(y, 0.3),
        "lerp by a column": lambda: x.lerp(y, y[:, :1]),
        "lerp to a transpose": lambda: x.lerp(turned, 0.3),
        "contiguous, of a transpose": turned.contiguous,
        "contiguous, of swapped rows": heads.transpose(1, 2).contiguous,
        "topk 8": lambda: x.topk(8),
        "topk 50, of one row": lambda: flat.topk(50),
        "multinomial": lambda: weights.multinomial(1),
        "multinomial, of one row": lambda: weights.view(1, -1).multinomial(1),
        "sort": x.sort,
        "sort, of one row": flat.sort,
        "sort, of columns": lambda: x.sort(0),
        "argsort, of one row": flat.argsort,
        "attention, causal": lambda: attend(short, short, short, is_causal=True),
        "attention, one query": lambda: attend(query, heads, heads),
    }


def _sizes(powers: list[int], device: str, dtype: Any) -> Iterator[tuple[str, Work]]:
    xs = [torch.randn(1 << power >> 8, 256, device=device, dtype=dtype) for power in powers]
    calls = [_calls(x) for x in xs]
    for name in calls[0]:
        for power, works in zip(powers, calls, strict=True):
            yield f"{name}, 2^{power}", works[name]


def _unseen(options: argparse.Namespace, device: str, dtype: Any) -> Iterator[tuple[str, Work]]:
    """Those of the seeded cases that opdock takes."""
    spelled = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float64: "f64"}.get(dtype, "f32")
    for case in unseen.cases(options.seed, options.count, spelled, 1 << max(options.powers)):
        op, *words = case.split()
        if op in ("partition", "argpartition", "moe_route"):
            continue
        values = (word.rpartition("=")[2] for word in words)
        args = [int(v) if v.isdigit() else cases.argument(v, device, "normal") for v in values]
        others = {"copy": torch.Tensor.contiguous, "attention": attend}
        work = partial(others.get(op) or getattr(torch, op), *args)
        with opdock.torch.enable():
            opdock.torch.stats(reset=True)
            work()
        if any(each["opdock"] for each in opdock.torch.stats().values()):
            yield case, work


def main() -> None:
    parser = argparse.ArgumentParser("python -m peers.dropin", description=__doc__)
    parser.add_argument("what", choices=["model", "steps", "sizes", "unseen"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--modes", nargs="+", choices=list(_SWITCHES)[1:], default=["on", "shim"])
    parser.add_argument(
        "--powers", nargs="+", type=int, default=range(8, 25, 2), help="of elements"
    )
    parser.add_argument("--seed", type=int, default=0, help="for unseen")
    parser.add_argument("--count", type=int, default=200, help="for unseen")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--sample", type=float, default=0.02, help="its length in seconds")
    options = parser.parse_args()
    if options.rounds < 1 or min(options.powers) < 8:
        parser.error("--rounds must be positive, and --powers at least 8")
    makers: dict[str, Callable[[str, Any], Iterator[tuple[str, Work]]]]
    makers = {"model": _models, "steps": _steps, "sizes": partial(_sizes, options.powers)}
    makers["unseen"] = partial(_unseen, options)
    graphs = [False] + [True] * (options.device == "cuda" and options.what == "steps")
    print(f"{'off, us':>11}" + "".join(f"{mode:>8}" for mode in options.modes))
    with torch.no_grad():
        for dtype in options.dtypes:
            for name, work in makers[options.what](options.device, getattr(torch, dtype)):
                for graph in graphs:
                    title = f"{dtype} {name}{', in a graph' * graph}"
                    print(f"{race(work, options.modes, options, graph)}  {title}", flush=True)


if __name__ == "__main__":
    main()
