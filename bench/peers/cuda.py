"""The races on a GPU."""

import importlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

import opdock

from .cases import Call, make
from .ops import PEERS, Agreement, Peer, same
from .race import (
    CALL_SAMPLES,
    FALLBACK,
    OURS,
    TWIN,
    Result,
    Sampler,
    check,
    kernel_result,
    race,
    repeater,
)

_LEAST_GRAPH_CALLS = 12
_MOST_SETS = 64
_QUEUED_CALLS = 200  # too few to fill the queue, which would time the GPU instead of the host


def timed(work: Callable[[], Any], calls: int) -> Sampler:
    def sample() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        work()
        start.record()
        work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e-3 / calls

    return sample


def _graph_sampler(run: Callable[[Call], Any], agree: Agreement, sets: list[Call]) -> Sampler:
    check(sets[0], lambda: run(sets[0]), agree)
    calls = sets * math.ceil(_LEAST_GRAPH_CALLS / len(sets))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        # Results are kept for a whole turn, so that a peer that allocates rotates its outputs too.
        results = {}
        for call in calls:
            results[id(call)] = run(call)
    return timed(graph.replay, len(calls))


def _enter(peer: Peer, sets: list[Call]) -> Sampler:
    if peer.library.endswith("torch"):
        return _graph_sampler(lambda call: call.by(peer.function), peer.agree, sets)
    if peer.library == "compile":
        torch.compiler.reset()
        compiled = torch.compile(
            lambda args, options: peer.function(*args, **options), dynamic=False, fullgraph=True
        )
        return _graph_sampler(lambda call: compiled(call.args, call.options), peer.agree, sets)
    # CuPy's sorts wait for the device, which no graph can hold. They take far longer than a launch.
    cupy = importlib.import_module("cupy")
    given = [call.converted(cupy.from_dlpack) for call in sets[:2]]
    check(sets[0], lambda: given[0].by(peer.function), peer.agree)
    return timed(lambda: [call.by(peer.function) for call in given], len(given))


def kernel(case: str, device: str, inputs: str | None) -> Result:
    sets = [make(case, device, inputs)]
    cache_bytes = torch.cuda.get_device_properties(device).L2_cache_size
    count = min(_MOST_SETS, max(2, math.ceil(4 * cache_bytes / max(1, sets[0].bytes))))
    sets += [make(case, device, inputs) for _ in range(count - 1)]
    ours, peers = getattr(opdock, sets[0].op), PEERS[sets[0].op]
    racers = [
        Peer(OURS, "torch", ours, same),
        *peers.taking(sets[0], "torch", "gpu torch", "compile", "cupy"),
    ]
    if peers.fallback:
        fallback = partial(ours, impl=peers.fallback)
        agree = peers.of("cupy")[0].agree if peers.of("cupy") else same
        racers.append(Peer(FALLBACK, "torch", fallback, agree))
    entrants = {peer.name: partial(_enter, peer, sets) for peer in racers}
    if twins := [twin for call in sets if (twin := peers.twin(call))]:
        entrants[TWIN] = partial(_enter, racers[0], twins)
    with torch.cuda.device(device):
        return race(kernel_result(case, sets[0]), entrants, peers.samples)


def _entrant(peer: Peer, call: Call, out: bool) -> Callable[[], Sampler]:
    repeat = repeater(peer.function, call, out)

    def sample() -> float:
        repeat(_QUEUED_CALLS)
        torch.cuda.synchronize(call.out.device)
        return repeat(_QUEUED_CALLS) / _QUEUED_CALLS

    def enter() -> Sampler:
        check(call, lambda: call.by(peer.function), peer.agree)
        return sample

    return enter


def small_calls(case: str, device: str) -> Iterator[Result]:
    call = make(case, device)
    for out in (True, False):
        entrants = {
            OURS: _entrant(Peer(OURS, "torch", getattr(opdock, call.op), same), call, out),
            "torch": _entrant(PEERS[call.op].of("torch")[0], call, out),
        }
        yield race(Result(case, "tensors" + ", out=" * out, call.bytes), entrants, CALL_SAMPLES)
