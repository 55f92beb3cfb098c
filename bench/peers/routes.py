"""Orders the cuda selection implementations in each class, by seeded calls from across the classes.

`measure` prints their times on this GPU. `fit` needs no GPU: it takes such files, and rewrites
plugins/cuda/selection/measured.inc. An order stays as it is where no call is near its class."""

import argparse
import math
import random
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from .unseen import between

TABLE = Path(__file__).parents[2] / "plugins" / "cuda" / "selection" / "measured.inc"
_OPS = ("topk", "partition", "argpartition", "sort", "argsort")  # as the SDK numbers them
_DTYPES = ("bf16", "f32")
_LETTERS = {"warp": "w", "network": "n", "block": "b", "split": "s", "radix": "r", "sort": "f"}
_CASE = re.compile(r"(\w+) (\w+)\[(\d+),(\d+)\](?: k=(\d+))?")
_ENTRY = re.compile(r'OPDOCK_(\w+), (\d+), (\d+), (\d+)}, "(\w*)", "(\w*)"')
_MOST_ELEMENTS = 1 << 25
_LONGEST_SHORT_ROW = 512
# A call counts for a class by its distance in doublings. Of these the ways feel the rows least.
_REACH = {"rows": 2.5, "length": 1.0, "kept": 1.5}
_NEIGHBOURLY = 0.03  # the most that it counts for another class than its own
_CLOSE = 1.05
# Beside the logarithm of the time lost: what it costs to be not close to the best way, and to the
# fallback.
_MISS, _BLUNDER = 0.3, 5
_TIES = 1.4  # a handicap for block and split on 16 bits and a large k, as ties slow them most
_RUNNER_UP = 0.01  # how much the order counts that is left when its leader is denied


class Shape(NamedTuple):
    op: str
    rows: int
    length: int
    kept: int


Times = dict[str, float]  # by letter
Table = dict[Shape, list[str]]  # an order of letters for each of _DTYPES


def shape_of(case: str) -> Shape:
    op, _, rows, length, k = _CASE.findall(case)[0]
    return Shape(op, int(rows), int(length), int(k or length))


def _ways(op: str, length: int) -> list[str]:
    """Those that make many launches can take seconds on short rows, and never win there."""
    if length <= _LONGEST_SHORT_ROW:
        return ["block", "network"] + ["warp"] * (op == "topk")
    radix = "sort" not in op and length > 4096
    return ["block", "sort"] + ["split"] * (op == "topk") + ["radix"] * radix


def drawn(seed: int, count: int, dtype: str) -> Iterator[str]:
    """Lines for the survey. Half are of topk, which has the most classes."""
    rng = random.Random(f"{seed} {dtype}")
    for _ in range(count):
        op = rng.choice(_OPS[1:]) if rng.random() < 0.5 else "topk"
        length = between(rng, 2, 1 << (15 if "sort" in op else rng.choice([15, 24])))
        if rng.random() < 0.25:  # real rows are often so, and these end a class
            length = 1 << (length - 1).bit_length()
        rows = between(rng, 0.5, _MOST_ELEMENTS // length)
        k = f" k={between(rng, 0.5, min(length, 1 << 14))}" if op == "topk" else ""
        kth = f" kth={rng.randrange(length)}" if "partition" in op else ""
        ways = " ".join(f"cuda/{way}" for way in _ways(op, length))
        yield f"{op} {dtype}[{rows},{length}]{k}{kth}|{ways}"


def _weight(a: Shape, b: Shape) -> float:
    """Also between an op and its arg- twin, which share their kernels."""
    if a.op.removeprefix("arg") != b.op.removeprefix("arg"):
        return 0
    if (a.length > _LONGEST_SHORT_ROW) != (b.length > _LONGEST_SHORT_ROW):
        return 0
    axes = ["rows", "length"] + ["kept"] * (a.op == "topk")
    steps = (math.log2(getattr(a, axis) / getattr(b, axis)) / _REACH[axis] for axis in axes)
    return math.exp(-sum(step * step for step in steps) - (a.op != b.op) / 2)


def _loss(order: str, times: Times) -> float:
    seconds = next((times[way] for way in order if way in times), max(times.values()))
    ratio = seconds / min(times.values())
    blunder = seconds > _CLOSE * times.get("f", math.inf)
    return math.log(ratio) + _MISS * min(1, (ratio - 1) / (_CLOSE - 1)) ** 2 + _BLUNDER * blunder


def ordered(shape: Shape, before: str, classes: Mapping[Shape, list[Times]]) -> str:
    """The order that loses least on the calls of the class and of its neighbours. A way that the
    class has no time for goes last."""
    weights = {other: _weight(shape, other) for other in classes}
    calls = [
        (1 if other == shape else _NEIGHBOURLY * weight, times)
        for other, weight in weights.items()
        for times in classes[other]
        if weight > 0.02
    ]
    timed = {way for times in classes.get(shape) or [x for _, x in calls] for way in times}
    ways = dict.fromkeys(before + "".join(sorted(timed)))
    orders = ["".join(order) for order in permutations(way for way in ways if way in timed)]
    if shape.op == "topk" and shape.kept <= 2048 and shape.rows * shape.length > 1 << 16:
        # It promises less scratch than the fallback may take.
        orders = [order for order in orders if "f" not in order[:-1]]

    def cost(order: str) -> float:
        return sum(w * (_loss(order, x) + _RUNNER_UP * _loss(order[1:], x)) for w, x in calls)

    return min(orders, key=cost) + "".join(way for way in before if way not in timed)


def _survey(options: argparse.Namespace, device: str, dtype: str, lines: Iterable[str]) -> str:
    text = "".join(f"{line}\n" for line in lines)
    return subprocess.check_output([options.survey, device, dtype], input=text, text=True)


def read_calls(options: argparse.Namespace) -> Mapping[str, Mapping[Shape, list[Times]]]:
    """By dtype and class. They are classed anew, as the classes may have changed since."""
    lines = [line for path in options.times for line in path.read_text().splitlines()]
    classed = _survey(options, "cpu", "f32", (line.partition("|")[0] for line in lines))
    calls: dict[str, dict[Shape, list[Times]]] = {dtype: defaultdict(list) for dtype in _DTYPES}
    for line, again in zip(lines, classed.splitlines(), strict=True):
        op, dtype, *_ = _CASE.findall(line)[0]
        found = re.findall(r"cuda/(\w+)=(\S+)", line)
        times = {_LETTERS[way]: float(seconds) for way, seconds in found}
        typical = shape_of(f"{op} {again.split('|')[1]}")
        if op == "topk" and dtype == "bf16" and typical.kept > 4096:
            times |= {way: times[way] * _TIES for way in "bs" if way in times}
        if times:
            calls[dtype][typical].append(times)
    return calls


def typical_shapes() -> list[Shape]:
    """In the order of the table."""
    command = [sys.executable, "-m", "opdock", "bench", "--list", "--classes", "f32", *_OPS]
    shapes = map(shape_of, subprocess.check_output(command, text=True).splitlines())
    return sorted(shapes, key=lambda shape: (_OPS.index(shape.op), shape))


def read_table() -> Table:
    entries = _ENTRY.findall(TABLE.read_text())
    return {Shape(op.lower(), *map(int, sizes)): [a, b] for op, *sizes, a, b in entries}


def write_table(table: Table) -> None:
    entries = [
        f'{{{{OPDOCK_{op.upper()}, {rows}, {length}, {kept}}}, "{narrow}", "{wide}"}},'
        for (op, rows, length, kept), (narrow, wide) in table.items()
    ]
    pairs = (" ".join(entries[at : at + 2]) for at in range(0, len(entries), 2))
    head = "/* Written by `python -m peers.routes`, from times on an H100. See priorities.c. */"
    TABLE.write_text("\n".join([head, *pairs, ""]))


def _fit(options: argparse.Namespace) -> None:
    calls, before, table = read_calls(options), read_table(), {}
    for shape in typical_shapes():
        known = before.get(shape) or before[max(before, key=lambda old: _weight(shape, old))]
        table[shape] = [ordered(shape, known[i], calls[dtype]) for i, dtype in enumerate(_DTYPES)]
    write_table(table)


def main() -> None:
    parser = argparse.ArgumentParser("python -m peers.routes", description=__doc__)
    parser.add_argument("what", choices=["measure", "fit"])
    parser.add_argument("times", nargs="*", type=Path, help="for fit: what measure printed")
    parser.add_argument("--survey", default="build/bin/survey", help="the program that times")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=8000, help="calls of each dtype")
    options = parser.parse_args()
    if options.what == "fit":
        return _fit(options)
    for dtype in _DTYPES:
        print(_survey(options, "cuda", dtype, drawn(options.seed, options.count, dtype)), end="")


if __name__ == "__main__":
    main()
