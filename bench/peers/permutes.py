"""Times copies of seeded random permutes, and prints each one's share of the device's ceiling."""

import argparse
import json
import random
import statistics
import subprocess
import sys

_SIZES = {"u8": 1, "f16": 2, "f32": 4, "f64": 8}


def _case(rng: random.Random, rank: int, dtype: str, tensor_bytes: float) -> str:
    """The lengths are any whole numbers from 2 on, so most are odd or not aligned."""
    left = tensor_bytes / _SIZES[dtype]
    weights = [rng.uniform(0.25, 1) for _ in range(rank)]
    shape = []
    for axis in range(rank):
        shape.append(max(2, round(left ** (weights[axis] / sum(weights[axis:])))))
        left /= shape[-1]
    order = list(range(rank))
    while order == sorted(order):
        rng.shuffle(order)
    return f"copy {dtype}[{','.join(map(str, shape))}]@{','.join(map(str, order))}"


def cases(seed: int, count: int, dtypes: list[str], tensor_bytes: float) -> list[str]:
    rng = random.Random(seed)
    return [_case(rng, 2 + i % 5, rng.choice(dtypes), tensor_bytes) for i in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m peers.permutes", description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--dtypes", nargs="+", choices=_SIZES, default=["f16", "f32"])
    parser.add_argument("--megabytes", type=float, default=200, help="of each tensor")
    options = parser.parse_args()
    if options.count < 1 or not options.megabytes > 0:
        parser.error("--count and --megabytes must be positive")
    command = [sys.executable, "-m", "opdock", "bench", "--json", "--device", options.device]
    command += cases(options.seed, options.count, options.dtypes, options.megabytes * 1e6)
    ended = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if ended.returncode:  # it has said why
        sys.exit(ended.returncode)
    results = [each for each in json.loads(ended.stdout)["results"] if each["routed"]]
    for result in results:
        print(f"{result['case']:52} {result['impl']:14} {result['share']:6.1%}")
    shares = [result["share"] for result in results]
    print(f"median {statistics.median(shares):.1%}, least {min(shares):.1%}")


if __name__ == "__main__":
    main()
