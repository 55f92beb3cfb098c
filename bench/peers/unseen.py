"""Times every candidate on seeded shapes that tuning never saw, and says how often the routed one
is the best."""

import argparse
import json
import math
import random
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_CLOSE = 1.05
# What takes every call of an op. The first of these among a case's candidates is its fallback.
_FALLBACKS = ("portable", "strided", "sort", "merge", "general", "block", "local", "tiled")


def between(rng: random.Random, least: float, most: float) -> int:
    """Evenly over the orders of magnitude."""
    return max(1, round(math.exp(rng.uniform(math.log(least), math.log(max(least, most))))))


def _matrix(rng: random.Random, elements: int) -> tuple[int, int]:
    length = between(rng, 4, elements)
    return max(1, elements // length), length


def _pointwise(rng: random.Random, dtype: str, elements: int) -> str:
    rows, length = _matrix(rng, elements)
    whole = f"{dtype}[{rows},{length}]"
    other = rng.choice([whole, f"{whole}@1,0", f"{dtype}[{length}]", f"{dtype}[{rows},1]"])
    if rng.random() < 0.5:
        return f"lerp {whole} {other} {rng.choice([whole, '0.3'])}"
    return f"{rng.choice(['lt', 'ge', 'eq'])} {whole} {rng.choice([other, '0.5'])}"


def _copy(rng: random.Random, dtype: str, elements: int) -> str:
    rows, length = _matrix(rng, elements)
    outer = between(rng, 1, rows)
    order = ",".join(map(str, rng.sample(range(3), 3)))
    return f"copy {dtype}[{outer},{rows // outer},{length}]@{order}"


def _topk(rng: random.Random, dtype: str, elements: int) -> str:
    rows, length = _matrix(rng, elements)
    return f"topk {dtype}[{rows},{length}] k={between(rng, 1, min(length, 4096))}"


def _order(rng: random.Random, dtype: str, elements: int) -> str:
    rows, length = _matrix(rng, elements)
    op = rng.choice(["sort", "argsort", "partition", "argpartition"])
    kth = f" kth={rng.randrange(length)}" if "partition" in op else ""
    return f"{op} {dtype}[{rows},{length}]{kth}"


def _moe_route(rng: random.Random, dtype: str, elements: int) -> str:
    experts = between(rng, 8, 512)
    return f"moe_route {dtype}[{max(1, elements // experts)},{experts}] k={rng.randint(1, 8)}"


def _attention(rng: random.Random, dtype: str, elements: int) -> str:
    """`elements` counts the scores."""
    heads = rng.choice([2, 8, 12])
    keys = between(rng, 16, min(elements / heads, 16384))
    queries = rng.choice([1, max(1, elements // heads // keys)])
    features = rng.choice([32, 64, 80, 128])
    q, k = (f"{dtype}[1,{heads},{length},{features}]" for length in (queries, keys))
    return f"attention {q} {k} {k}{rng.choice(['', f' mask=bool[{queries},{keys}]'])}"


_MAKERS: tuple[Callable[[random.Random, str, int], str], ...] = (
    *(_pointwise, _topk, _order, _copy) * 2,
    _moe_route,
    _attention,
)


def cases(seed: int, count: int, dtype: str, most_elements: int) -> list[str]:
    rng = random.Random(seed)
    makers = (_MAKERS[i % len(_MAKERS)] for i in range(count))
    return [make(rng, dtype, between(rng, 1000, most_elements)) for make in makers]


@dataclass(frozen=True)
class Outcome:
    routed: str
    best: str
    over_best: float
    over_fallback: float


def judge(runs: list[list[dict[str, Any]]]) -> Outcome:
    """Each run holds the results of one case. Times are compared within a run."""
    (routed,) = {each["impl"] for run in runs for each in run if each["routed"]}
    times = [{each["impl"]: each["seconds"] for each in run} for run in runs]
    over = {impl: statistics.median(run[routed] / run[impl] for run in times) for impl in times[0]}
    best = max(over, key=lambda impl: over[impl])
    general = (impl for name in _FALLBACKS for impl in over if impl.endswith(f"/{name}"))
    return Outcome(routed, best, over[best], over[next(general, routed)])


def _measure(options: argparse.Namespace, spelled: list[str]) -> dict[str, list[dict[str, Any]]]:
    """The results of each case, from one process."""
    command = [sys.executable, "-m", "opdock", "bench", "--json", "--quick", *spelled]
    command += ["--device", options.device]
    command += ["--config", options.config] if options.config else []
    ended = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if ended.returncode:  # it has said why
        sys.exit(ended.returncode)
    results = defaultdict(list)
    for result in json.loads(ended.stdout)["results"]:
        results[result["case"]].append(result)
    return results


def main() -> None:
    parser = argparse.ArgumentParser("python -m peers.unseen", description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--config", help="one that names the profile")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--dtype", choices=["f16", "bf16", "f32"], default="f32")
    parser.add_argument("--elements", type=int, default=1 << 24, help="of a case, at most")
    parser.add_argument("--runs", type=int, default=3, help="of each case, for a median")
    options = parser.parse_args()
    if min(options.count, options.elements, options.runs) < 1:
        parser.error("--count, --elements and --runs must be positive")
    spelled = cases(options.seed, options.count, options.dtype, options.elements)
    runs = [_measure(options, spelled) for _ in range(options.runs)]
    outcomes = []
    for case in spelled:
        outcome = judge([run[case] for run in runs])
        outcomes.append(outcome)
        miss = f" {outcome.over_best:.2f} of {outcome.best}" if outcome.over_best > _CLOSE else ""
        print(f"{case:76} {outcome.routed}{miss}")
    close = sum(outcome.over_best <= _CLOSE for outcome in outcomes)
    print(f"within 5% of the best: {close} of {len(outcomes)}")
    print(f"at most {max(each.over_fallback for each in outcomes):.2f} of the fallback's time")


if __name__ == "__main__":
    main()
