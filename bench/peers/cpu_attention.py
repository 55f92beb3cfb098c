"""Times attention on the cpu: seeded shapes beside PyTorch, or serving's calls beside their plain
equivalents."""

import argparse
import random
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

import opdock

from . import attention, cpu
from .cases import Call, empty, make
from .race import OURS, Result, Sampler, host_sampler, race, repeater
from .unseen import between

_PAGE = 16
_MOST_PRODUCTS = 1 << 29
_MOST_ELEMENTS = 1 << 23  # of q or k
_LEAST_RATIO = 0.95


def seeded_case(rng: random.Random) -> str:
    """Each size is spread evenly over its orders of magnitude."""
    while True:
        batch, key_heads = between(rng, 0.5, 16), between(rng, 0.7, 16)
        heads = key_heads * rng.choice([1, 1, 1, 2, 4, 8])
        queries, keys = between(rng, 0.6, 2048), between(rng, 1, 16384)
        features = rng.choice([16, 32, 40, 64, 64, 80, 96, 128, 128, 256])
        if (
            batch * heads * queries * keys * features <= _MOST_PRODUCTS
            and batch * max(heads * queries, key_heads * keys) * features <= _MOST_ELEMENTS
        ):
            break
    dtype = rng.choice(["f32", "f32", "bf16", "f16"])
    layout = rng.choice(["", "@0,2,1,3"])
    q = f"{dtype}[{batch},{heads},{queries},{features}]{layout}"
    k = f"{dtype}[{batch},{key_heads},{keys},{features}]{layout}"
    masks = [f" mask=bool[{batch},1,1,{keys}]", f" mask={dtype}[{queries},{keys}]"]
    return f"attention {q} {k} {k}{rng.choice(['', '', ' causal=true', *masks])}"


def _beside_pytorch(options: argparse.Namespace) -> None:
    rng = random.Random(options.seed)
    spelled = [seeded_case(rng) for _ in range(options.skip + options.count)][options.skip :]
    ratios = []
    for case in spelled:
        result = cpu.kernel(case, "cpu", None, options.samples)
        if result.failures or not result.speedup:
            sys.exit(f"{case}: {result.failures}")
        ratios.append(result.speedup)
        print(f"{case:120}{result.seconds[OURS] * 1e6:10.1f} us {result.speedup:6.2f}x", flush=True)
    behind = sum(ratio < _LEAST_RATIO for ratio in ratios)
    print(f"least {min(ratios):.2f}x, median {statistics.median(ratios):.2f}x", end="; ")
    print(f"under {_LEAST_RATIO}x: {behind} of {len(ratios)}")


def _plain(q: str, cache: str, options: str = "causal=bottom_right") -> Call:
    return make(f"attention {q} {cache} {cache} {options}", "cpu")


def _with(call: Call, **options: Any) -> Call:
    return replace(call, options={**call.options, **options})


def _with_cache(call: Call, convert: Callable[[Any], Any]) -> Call:
    """The new k and v are in the same kind of memory as the old."""
    q, k, v = call.args
    cache = (empty(each.shape, each.dtype, "cpu").copy_(each) for each in map(convert, (k, v)))
    return replace(call, args=(q, *cache))


def _lengths(*lengths: int) -> Any:
    return torch.tensor(lengths, dtype=torch.int32)


def _paged(call: Call) -> Call:
    """The same keys, in shuffled pages."""
    batch, _, keys, _ = call.args[1].shape
    table = torch.randperm(batch * keys // _PAGE, dtype=torch.int32)

    def pool(cache: Any) -> Any:
        return cache.unflatten(2, (-1, _PAGE)).transpose(1, 2).flatten(0, 1)[table.argsort()]

    lengths = call.options.get("kv_len", _lengths(*[keys] * batch))
    return _with(_with_cache(call, pool), page_table=table.view(batch, -1), kv_len=lengths)


def _part(call: Call, rows: slice, entries: slice, batch: int) -> Call:
    """Some entries of a ragged call, which have equally many queries, as a call of their own."""
    q, out = (
        each[0, :, rows].unflatten(1, (batch, -1)).transpose(0, 1)
        for each in (call.args[0], call.out)
    )
    own = {name: call.options[name][entries] for name in ("page_table", "kv_len")}
    return Call(call.op, (q, *call.args[1:]), {"causal": "bottom_right", **own}, out)


# A name, a call, and the calls that it is compared with.
Pair = tuple[str, Call, list[Call]]


def _pages(dtype: str) -> Iterator[Pair]:
    for q, cache in (
        ("[1,32,1,128]", "[1,8,1024,128]"),
        ("[1,32,1,128]", "[1,8,8192,128]"),
        ("[16,32,1,64]", "[16,8,2048,64]"),
        ("[1,32,4,128]", "[1,8,4096,128]"),
        ("[1,8,1024,64]", "[1,8,1024,64]"),
        ("[1,32,128,128]", "[1,8,2048,128]"),
    ):
        call = _plain(dtype + q, dtype + cache)
        yield f"{q} on {cache}, paged / contiguous", _paged(call), [call]


def _hidden(dtype: str) -> Iterator[Pair]:
    call = _plain(f"{dtype}[1,32,1,128]", f"{dtype}[1,8,16384,128]")
    short = _with(call, kv_len=_lengths(256))
    keys = torch.arange(16384)
    yield "256 of 16,384 keys, mask / kv_len", _with(call, mask=keys < 256), [short]
    ends = _with(call, mask=(keys < 32) | (keys >= 16384 - 224))
    yield "256 of 16,384 keys, at both ends, mask / kv_len", ends, [short]
    yield "256 of 16,384 keys, window / kv_len", _with(call, window=256), [short]
    call = _plain(f"{dtype}[1,8,1024,64]", f"{dtype}[1,8,1024,64]")
    masked = replace(call, options={"mask": torch.ones(1024, 1024, dtype=torch.bool).tril()})
    yield "[1,8,1024,64], triangular mask / causal", masked, [call]
    yield "[1,8,1024,64], window of 128 / causal", _with(call, window=128), [call]
    yield "[1,8,1024,64], softcap / none", _with(call, softcap=50.0), [call]


def _ragged(dtype: str) -> Iterator[Pair]:
    decodes = _paged(_plain(f"{dtype}[32,32,1,64]", f"{dtype}[32,8,1024,64]"))
    prompt = _plain(f"{dtype}[1,32,159,64]@0,2,1,3", f"{dtype}[1,8,1,64]")
    call = replace(decodes, args=(prompt.args[0], *decodes.args[1:]), out=prompt.out)
    call = _with(call, q_offsets=_lengths(0, *range(128, 160)))
    apart = [_part(call, slice(128), slice(1), 1), _part(call, slice(128, None), slice(1, 32), 31)]
    yield "a prefill of 128 and 31 decodes, ragged / apart", call, apart
    call = _plain(f"{dtype}[16,8,1,128]", f"{dtype}[16,1,16384,128]")
    even = _with(call, kv_len=_lengths(*[1084] * 16))
    uneven = _with(call, kv_len=_lengths(*[64] * 15, 16384))
    yield "one entry of 16,384 keys and 15 of 64 / 16 of 1,084", uneven, [even]


def _caches(dtype: str) -> Iterator[Pair]:
    for q in ("[1,32,1,128]", "[1,32,128,128]"):
        keys = 8192 if q == "[1,32,1,128]" else 1024
        call = _plain(dtype + q, f"{dtype}[1,8,{keys},128]")
        for name, narrow in (("f16", torch.float16), ("f8e4m3", torch.float8_e4m3fn)):
            stored = _with_cache(call, partial(torch.Tensor.to, dtype=narrow))
            yield f"{q} on {keys} keys, {name} cache / {dtype}", stored, [call]
        if dtype == "f32":  # as llama.cpp calls it
            mask = torch.full((call.args[0].shape[2], keys), -torch.inf, dtype=torch.float16)
            mask = mask.triu(keys - len(mask) + 1)
            masked = replace(_with_cache(call, torch.Tensor.half), options={"mask": mask})
            yield f"{q} on {keys} keys, f16 cache and mask / f32", masked, [call]
            yield "the same with precision=half", _with(masked, precision="half"), [call]


_GROUPS = {"pages": _pages, "hidden": _hidden, "ragged": _ragged, "caches": _caches}


def _sampler(calls: list[Call]) -> Sampler:
    repeats = [repeater(opdock.attention, call) for call in calls]
    return host_sampler(lambda count: sum(repeat(count) for repeat in repeats))


def _serving(options: argparse.Namespace) -> None:
    for dtype in options.dtypes:
        for name, call, others in _GROUPS[options.group](dtype):
            if options.group == "pages":
                results = (each.by(opdock.attention) for each in (call, *others))
                if not attention.agree(call, *results):
                    sys.exit(f"{name}: the results differ")
            entrants = {OURS: partial(_sampler, [call]), "plain": partial(_sampler, others)}
            result = race(Result(name, "kernel", call.bytes), entrants, options.samples)
            if result.failures:
                sys.exit(f"{name}: {result.failures}")
            ours, plain = result.seconds[OURS] * 1e6, result.seconds["plain"] * 1e6
            print(f"{dtype:5}{name:60}{ours:9.1f} /{plain:9.1f} us {ours / plain:5.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m peers.cpu_attention", description=__doc__)
    parser.add_argument("group", choices=["shapes", *_GROUPS])
    parser.add_argument("--samples", type=int, default=7, help="of each call, for a median")
    parser.add_argument("--seed", type=int, default=0, help="of the shapes")
    parser.add_argument("--count", type=int, default=300, help="of shapes")
    parser.add_argument("--skip", type=int, default=0, help="so many shapes, to run them in pieces")
    parser.add_argument(
        "--dtypes", nargs="+", choices=["f32", "bf16", "f16"], default=["f32", "bf16"]
    )
    options = parser.parse_args()
    if min(options.samples, options.count) < 1 or options.skip < 0:
        parser.error("--samples and --count must be positive, and --skip not negative")
    torch.manual_seed(0)
    (_beside_pytorch if options.group == "shapes" else _serving)(options)


if __name__ == "__main__":
    main()
