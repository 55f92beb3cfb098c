"""Times attention's serving features on a GPU, each beside its peer in the same run."""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import opdock

from .attention import by_cudnn
from .cuda import timed
from .race import OURS, Result, Sampler, race

Call = dict[str, Any]  # the arguments of `attention`
Entrant = Callable[[Call], Callable[[], Any]]  # sets a call up, and returns what is timed

PAGE = 16
_MOST_SETS = 32
_SAMPLE_SECONDS = 1e-3


@dataclass
class Race:
    case: str
    make: Callable[[], Call]
    ours: Entrant
    peer_name: str
    peer: Entrant
    target: float | None = None  # for the peer's time over ours
    same: bool = True  # both compute one function


def _normal(*shape: int) -> Any:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def square(batch: int, heads: int, length: int, features: int, **options: Any) -> Call:
    return {name: _normal(batch, heads, length, features) for name in "qkv"} | options


def grouped(batch: int, queries: int, keys: int, features: int = 128, cubed: bool = False) -> Call:
    """32 query heads on 8 key heads. Lengths are full, or the cube of a uniform share of `keys`."""
    shares = torch.rand(batch, generator=torch.Generator().manual_seed(0)) ** (3 * cubed)
    return {
        "q": _normal(batch, queries, 32, features).transpose(1, 2),
        "k": _normal(batch, 8, keys, features),
        "v": _normal(batch, 8, keys, features),
        "kv_len": (shares * keys).ceil().int().cuda(),
        "causal": "bottom_right",
    }


def in_pages(call: Call) -> Call:
    batch, _, keys, _ = call["k"].shape
    order = torch.randperm(batch * keys // PAGE, device="cuda")

    def pool(cache: Any) -> Any:
        return cache.unflatten(2, (-1, PAGE)).transpose(1, 2).flatten(0, 1)[order].contiguous()

    table = order.argsort().int().view(batch, -1)
    return call | {"k": pool(call["k"]), "v": pool(call["v"]), "page_table": table}


def _cache_as(dtype: torch.dtype, call: Call) -> Call:
    return call | {name: call[name].to(dtype) for name in "kv"}


def fitting_fp8(make: Callable[[], Call]) -> Call:
    return _cache_as(torch.bfloat16, _cache_as(torch.float8_e4m3fn, make()))


def with_transposed_v(make: Callable[[], Call]) -> Call:
    call = make()
    return call | {"v": call["v"].mT.contiguous().mT}


def plain(call: Call, **options: Any) -> Callable[[], Any]:
    return partial(opdock.attention, **call, **options)


def paged(call: Call) -> Callable[[], Any]:
    return plain(in_pages(call))


def paged_fp8(call: Call) -> Callable[[], Any]:
    return plain(_cache_as(torch.float8_e4m3fn, in_pages(call)))


def cudnn(call: Call) -> Callable[[], Any]:
    return partial(by_cudnn, call["q"], call["k"], call["v"], causal=call.get("causal", False))


def copying_v(call: Call) -> Callable[[], Any]:
    v = torch.empty_like(call["v"], memory_format=torch.contiguous_format)
    return lambda: opdock.attention(**call | {"v": opdock.copy(call["v"], out=v)})


def masking_the_rest(call: Call) -> Callable[[], Any]:
    shown = torch.arange(call["k"].shape[2], device="cuda") < call["kv_len"].view(-1, 1, 1, 1)
    return partial(opdock.attention, call["q"], call["k"], call["v"], mask=shown)


def mostly_empty(batch: int, keys: int, length: int) -> Call:
    call = grouped(batch, 1, keys)
    return call | {"kv_len": call["kv_len"].fill_(length)}


def one_long_entry(keys: int) -> Call:
    call = in_pages(grouped(1, 1, keys))
    lengths = torch.tensor([PAGE] * 63 + [keys], dtype=torch.int32, device="cuda")
    table = call["page_table"].repeat(64, 1)
    return call | {"q": _normal(64, 32, 1, 128), "kv_len": lengths, "page_table": table}


def last_entry(call: Call) -> Callable[[], Any]:
    return plain(call | {name: call[name][-1:] for name in ("q", "kv_len", "page_table")})


def mixed(prompt: int, decodes: int, keys: int) -> Call:
    call = in_pages(grouped(1 + decodes, 1, keys))
    call["kv_len"][0] = prompt
    offsets = torch.tensor([0, *range(prompt, prompt + decodes + 1)], dtype=torch.int32)
    q = _normal(1, prompt + decodes, 32, 128).transpose(1, 2)
    return call | {"q": q, "q_offsets": offsets.cuda()}


def apart(call: Call) -> Callable[[], Any]:
    """The prompt alone has a table of its own length."""
    prompt = int(call["q_offsets"][1])
    q, lengths, table = call["q"], call["kv_len"], call["page_table"]
    out = torch.empty_like(q)
    attend = partial(opdock.attention, k=call["k"], v=call["v"], causal=call["causal"])
    first = {"kv_len": lengths[:1], "page_table": table[:1, : prompt // PAGE]}
    first |= {"q": q[:, :, :prompt], "out": out[:, :, :prompt]}
    rest = {"kv_len": lengths[1:], "page_table": table[1:]}
    rest |= {"q": q[:, :, prompt:].transpose(0, 2), "out": out[:, :, prompt:].transpose(0, 2)}

    def both() -> Any:
        attend(**first)
        attend(**rest)
        return out

    return both


def decoding_races() -> Iterator[Race]:
    for features in (64, 128):
        for keys in (128, 1024):
            make = partial(grouped, 1, 1, keys, features)
            case = f"paged decoding, 1 x {keys}, {features} features"
            yield Race(case, make, paged, "contiguous", plain, 1 / 1.05)
    for batch, keys, cubed in ((1, 32768, 0), (64, 4096, 0), (64, 4096, 1), (256, 512, 1)):
        make = partial(grouped, batch, 1, keys, cubed=bool(cubed))
        case = f"decoding, {batch} x {'up to ' * cubed}{keys}"
        yield Race(f"paged {case}", make, paged, "contiguous", plain, 1 / 1.05)
        target = None if cubed else 1.7
        yield Race(f"fp8 {case}", partial(fitting_fp8, make), paged_fp8, "bf16", paged, target)
    make = partial(mostly_empty, 16, 16384, 256)
    yield Race("decoding, 16 x 256 of 16384 by a mask", make, masking_the_rest, "kv_len", plain)
    case, make = "decoding, 63 x 16 and 1 x 32768", partial(one_long_entry, 32768)
    yield Race(case, make, plain, "the long one alone", last_entry, same=False)
    make = partial(with_transposed_v, partial(grouped, 16, 1, 8191))
    yield Race("decoding, 16 x 8191, transposed V", make, plain, "copying V", copying_v, 1)


def prefill_races() -> Iterator[Race]:
    for keys in (2048, 8192):
        make = partial(grouped, 1, keys, keys)
        yield Race(f"paged prefill, {keys}", make, paged, "contiguous", plain, 1 / 1.1)
    yield Race("fp8 prefill, 8192", partial(fitting_fp8, make), paged_fp8, "bf16", paged)
    windowed = partial(plain, window=1024)
    yield Race("prefill, 8192, window of 1024", make, windowed, "no window", plain, same=False)
    for keys in (2048, 4096):
        case = f"prefill of 2048 and decoding, 63 x {keys}"
        yield Race(case, partial(mixed, 2048, 63, keys), plain, "two calls", apart, 1 / 1.1)
    for features in (128, 256):
        make = partial(square, 4, 2048 // features, 4096, features, causal=True)
        case, capped = f"softcap, {features} features, causal", partial(plain, softcap=50.0)
        yield Race(case, make, capped, "no softcap", plain, 1 / 1.15, same=False)
    make = partial(with_transposed_v, partial(square, 4, 16, 4095, 128))
    yield Race("[4,16,4095,128], transposed V", make, plain, "copying V", copying_v, 1)
    yield Race("[4,16,4095,128], transposed V", make, plain, "copying V, cuDNN", cudnn, 1)
    yield Race("[32,12,197,64]", partial(square, 32, 12, 197, 64), plain, "cuDNN", cudnn, 1)
    for features in (192, 256):
        for causal in (False, True):
            make = partial(square, 4, 8, 4096, features, causal=causal)
            case = f"[4,8,4096,{features}]{', causal' * causal}"
            yield Race(case, make, plain, "cuDNN", cudnn, 1)


def sets_of(make: Callable[[], Call]) -> list[Call]:
    """Enough inputs that a call does not find its own in L2."""
    first = make()
    cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    count = min(_MOST_SETS, math.ceil(3 * cache_bytes / (first["k"].nbytes + first["v"].nbytes)))
    return [first, *(make() for _ in range(count - 1))]


def graph_sampler(calls: list[Callable[[], Any]]) -> Sampler:
    calls[0]()
    repeats = math.ceil(_SAMPLE_SECONDS / timed(lambda: [call() for call in calls], 1)())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls * repeats:
            call()
    return timed(lambda: (calls, graph.replay()), len(calls) * repeats)  # it keeps the inputs


def run(entry: Race, samples: int) -> Result:
    sets = sets_of(entry.make)
    ours, theirs = ([entrant(call) for call in sets] for entrant in (entry.ours, entry.peer))
    if entry.same:
        room = 2 * torch.finfo(torch.bfloat16).eps * float(theirs[0]().abs().max())
        torch.testing.assert_close(ours[0](), theirs[0](), rtol=0, atol=room)
    entrants = {OURS: partial(graph_sampler, ours), entry.peer_name: partial(graph_sampler, theirs)}
    return race(Result(entry.case, "kernel", 0), entrants, samples)


def describe(entry: Race, result: Result) -> str:
    if not result.speedup:
        return f"{entry.case:48} failed: {result.failures}"
    line = f"{entry.case:48}{result.seconds[OURS] * 1e6:9.1f} us {result.speedup:6.2f}x"
    missed = entry.target and result.speedup < entry.target
    return f"{line} {entry.peer_name}{f'; the target is {entry.target:.2f}x' if missed else ''}"


def main() -> int:
    parser = argparse.ArgumentParser("python -m peers.serving", description=__doc__)
    parser.add_argument("text", nargs="?", default="", help="only the cases that contain this")
    parser.add_argument("--samples", type=int, default=15)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("it needs a GPU")
    torch.manual_seed(0)
    failed = False
    for entry in (*decoding_races(), *prefill_races()):
        if options.text in entry.case:
            result = run(entry, options.samples)
            failed |= bool(result.failures)
            print(describe(entry, result), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
