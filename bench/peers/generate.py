"""Times `generate` of whole models, with opdock.transformers and without, and beside the limit: the
time to read once, at the device's ceiling, the weights that a token needs."""

import argparse
import copy
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from opdock.transformers import accelerate, report
from opdock.transformers._quantize import weight_bytes

from . import ceiling, models
from .race import OURS, Result, Sampler, race

_PEERS = ("eager", "compiled")
_WAYS: dict[str, dict[str, str]] = {
    OURS: {},
    **{kind: {"weights": kind} for kind in ("int8", "int4", "fp8")},
    "fp8-cache": {"kv_cache": "fp8"},
}
_PROMPT = " prompt"  # ends the name of an entrant that draws only one token


def _sharing_weights(model: Any) -> Any:
    return copy.deepcopy(model, {id(each): each for each in model.parameters()})


def _bytes_for_a_token(model: Any) -> float:
    unread = 0.0 if model.config.tie_word_embeddings else weight_bytes(model.model.embed_tokens)
    for layer in model.model.layers:
        if hasattr(layer.mlp, "experts"):
            share = 1 - layer.mlp.gate.top_k / layer.mlp.gate.num_experts
            unread += share * weight_bytes(layer.mlp.experts)
    return weight_bytes(model) - unread


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work().cpu()
    return time.perf_counter() - start


def _sampler(model: Any, way: str, tokens: int, options: argparse.Namespace) -> Sampler:
    work = models.generation(model, options.prompt, tokens, options.batch)
    if way == "compiled":  # transformers compiles by itself, on a GPU
        work = partial(work, cache_implementation="static")
        work()
    work()
    if way not in _PEERS and (why := report(model)["generate"]["why"]):
        raise RuntimeError(why)
    return partial(_seconds, work)


def _prepared(base: Any, way: str, options: argparse.Namespace) -> Any:
    model = _sharing_weights(base)
    if way not in _PEERS:
        first = models.generation(model, options.prompt, 1, options.batch)
        seconds = _seconds(lambda: accelerate(model, **_WAYS[way]) and first())
        print(f"    {way:9} has its first token {seconds:.2f} s after accelerate", flush=True)
    return model


def _show(result: Result, way: str, model: Any, options: argparse.Namespace) -> None:
    seconds, count = result.seconds, options.tokens
    whole, prompt = seconds[way], seconds.get(way + _PROMPT)
    words = [f"{whole / count * 1e3:9.3f} ms a token"]
    per_byte = ceiling.seconds_per_byte(result) if options.batch == 1 and count > 1 else None
    limit = per_byte and per_byte * _bytes_for_a_token(model)
    if limit:
        words.append(f"{limit * count / whole:.1%} of the limit")
    words += [f"{seconds[each] / whole:.2f}x {each}" for each in _PEERS if way != each in seconds]
    if way not in (*_PEERS, OURS) and OURS in seconds:
        words.append(f"{seconds[OURS] / whole:.2f}x unquantised")
    if prompt:
        step = (whole - prompt) / (count - 1)
        words.append(f"the prompt takes {prompt * 1e3:.1f} ms and a step {step * 1e3:.3f}")
        words += [f"which is {limit / step:.1%} of the limit"] if limit else []
    print(f"    {way:9} {', '.join(words)}", flush=True)


def time_model(name: str, base: Any, options: argparse.Namespace) -> bool:
    print(f"{name}, {options.batch} x {options.tokens} tokens after {options.prompt}", flush=True)
    by_way = {way: _prepared(base, way, options) for way in options.ways}
    entrants = dict(ceiling.entrants(options.device))
    for way, model in by_way.items():
        entrants[way] = partial(_sampler, model, way, options.tokens, options)
        if options.tokens > 1 and way != "compiled":
            entrants[way + _PROMPT] = partial(_sampler, model, way, 1, options)
    result = race(Result(name, "generate", 0), entrants, options.samples)
    for way, model in by_way.items():
        if way in result.seconds:
            _show(result, way, model, options)
    if per_byte := ceiling.seconds_per_byte(result):
        print(f"    the ceiling is {1e-9 / per_byte:,.1f} GB/s")
    for way, why in result.failures.items():
        print(f"    {way} failed: {why}")
    return not result.failures


def _positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m peers.generate", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", help=f"{', '.join(models.SHAPES)}, or a model on the hub")
    add("--device", default="cpu")
    add("--ways", nargs="+", choices=[*_WAYS, *_PEERS], default=[OURS, "eager"])
    add("--batch", type=_positive, default=1)
    add("--prompt", type=_positive, default=128)
    add("--tokens", type=_positive, default=64)
    add("--samples", type=_positive, default=3)
    return parser.parse_args(words)


def main() -> None:
    options = parse()
    passed = [
        time_model(name, models.load(name, options.device, torch.bfloat16), options)
        for name in options.models
    ]
    raise SystemExit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
