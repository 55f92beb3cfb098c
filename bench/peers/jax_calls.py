"""Times jitted calls of opdock beside JAX's own: python -m peers.jax_calls [--device cuda]"""

import argparse
import functools
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy

import opdock

Function = Callable[[Any], Any]
# The shape, then opdock's function and JAX's.
_CASES: dict[str, tuple[tuple[int, ...], Function, Function]] = {
    "topk 50": ((64, 131072), lambda x: opdock.topk(x, 50), lambda x: jax.lax.top_k(x, 50)),
    "topk 50 under vmap": (
        (64, 131072),
        jax.vmap(lambda x: opdock.topk(x, 50)),
        jax.vmap(lambda x: jax.lax.top_k(x, 50)),
    ),
    "topk 8": ((16384, 256), lambda x: opdock.topk(x, 8), lambda x: jax.lax.top_k(x, 8)),
    "sort": ((64, 4096), lambda x: opdock.sort(x), jax.numpy.sort),
    "lt": ((8,), lambda x: opdock.lt(x, 0.5), lambda x: x < 0.5),
}


def _seconds(function: Function, x: Any, calls: int) -> float:
    """For one call, of so many that are queued together."""
    start = time.perf_counter()
    for _ in range(calls):
        results = function(x)
    jax.block_until_ready(results)
    return (time.perf_counter() - start) / calls


def _race(contenders: list[Function], x: Any, rounds: int, sample: float) -> list[float]:
    """The median time of each. They take turns, so that a busy machine slows them alike."""
    samplers = [
        functools.partial(_seconds, each, x, 1 + int(sample / _seconds(each, x, 2)))
        for each in contenders
    ]
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for index in random.sample(range(len(contenders)), len(contenders)):
            times[index].append(samplers[index]())
    return [statistics.median(each) for each in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--sample", type=float, default=0.03, help="seconds for one timing")
    options = parser.parse_args()
    print(f"{'opdock ms':>10} {'JAX ms':>10} {'ratio':>6}  case, in f32")
    with jax.default_device(jax.devices(options.device)[0]):
        for name, (shape, ours, theirs) in _CASES.items():
            x = jax.numpy.asarray(numpy.random.default_rng(0).standard_normal(shape, "f4"))
            contenders = [jax.jit(ours), jax.jit(theirs)]
            values, right = (jax.tree.leaves(each(x))[0] for each in contenders)
            numpy.testing.assert_array_equal(values, right, name)
            own, peers = _race(contenders, x, options.rounds, options.sample)
            print(f"{own * 1e3:10.4f} {peers * 1e3:10.4f} {peers / own:6.2f}  {name} {list(shape)}")


if __name__ == "__main__":
    main()
