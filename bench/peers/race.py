"""Times contenders in turns, so that a busy machine slows them alike."""

import random
import statistics
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

import opdock

from .cases import Call, as_tensor, each_of
from .ops import PEERS, Agreement, same

OURS = "opdock"
FALLBACK = "opdock's fallback"
TWIN = "opdock's plain layout"
CALL_SAMPLES = 31  # a small call's time moves more, and costs little to take
_SAMPLE_SECONDS = 0.01

# Takes one sample: the seconds for one call.
Sampler = Callable[[], float]


@dataclass
class Result:
    case: str
    measure: str  # "kernel", or which kind of small call
    bytes: int
    operations: float | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    best_peer: str | None = None
    speedup: float | None = None  # the best peer's time over ours


def kernel_result(case: str, call: Call) -> Result:
    operations = PEERS[call.op].operations
    return Result(case, "kernel", call.bytes, operations(call) if operations else None)


def check(call: Call, run: Callable[[], Any], agree: Agreement = same) -> None:
    """`run` returns its result, which may be the call's own output."""
    expected = opdock.call(call.op, *call.args, **call.options)
    each_of(lambda out: out.fill_(1 if out.dtype == torch.bool else -1), call.out)
    if not agree(call, expected, each_of(as_tensor, run())):
        raise ArithmeticError("its result differs from opdock's")


def repeater(function: Callable[..., Any], call: Call, out: bool = True) -> Callable[[int], float]:
    """Times so many calls, spelled as a user would, with no wrapper around them."""
    names = {f"a{index}": arg for index, arg in enumerate(call.args)}
    keywords = {**call.options, **({"out": call.out} if out else {})}
    statement = f"f({', '.join([*names, *(f'{name}={name}' for name in keywords)])})"
    return timeit.Timer(statement, globals={"f": function, **keywords, **names}).timeit


def host_sampler(
    repeat: Callable[[int], float], before: Callable[[], Any] = lambda: None
) -> Sampler:
    before()
    count = 1
    while repeat(count) < _SAMPLE_SECONDS / 2:
        count *= 2

    def sample() -> float:
        before()
        repeat(max(1, count // 4))  # wakes the threads and fills the caches
        return repeat(count) / count

    return sample


def race(result: Result, entrants: Mapping[str, Callable[[], Sampler]], samples: int) -> Result:
    """An entrant that cannot be set up is reported, and the rest go on."""
    samplers = {}
    for name, enter in entrants.items():
        try:
            samplers[name] = enter()
        except Exception as error:
            result.failures[name] = f"{type(error).__name__}: {error}".partition("\n")[0]
    # A device at its power limit runs slower or faster for what ran just before.
    shuffled = partial(random.Random(0).sample, list(samplers), len(samplers))
    rounds = [{name: samplers[name]() for name in shuffled()} for _ in range(samples)]
    result.seconds = {name: statistics.median(each[name] for each in rounds) for name in samplers}
    peers = {
        name: seconds
        for name, seconds in result.seconds.items()
        if name not in (OURS, FALLBACK, TWIN)
    }
    if peers and OURS in result.seconds:
        result.best_peer = min(peers, key=peers.__getitem__)
        result.speedup = peers[result.best_peer] / result.seconds[OURS]
    return result
