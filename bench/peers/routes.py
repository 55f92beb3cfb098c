"""Orders the cuda selection implementations in each class, by seeded calls from across the classes.

`measure` prints their times on this GPU. `fit` needs no GPU: it takes such files, and rewrites
plugins/cuda/selection/measured.inc. An order stays as it is unless the times speak against it."""

import argparse
import math
import random
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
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
_DOUBT = 0.5  # the weight of an imagined call in which two ways tie
_MARGIN = 1.02
# The fallback goes first if it leads by more than the first on any call of the class. To pass it,
# a way must lead on all, by the second over all of them together: ties, and the edges of a class,
# slow the others down more than they do the fallback.
_CLOSE, _FALLBACK_MARGIN = 1.05, 2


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
        rows = between(rng, 0.5, _MOST_ELEMENTS // length)
        k = f" k={between(rng, 0.5, min(length, 1 << 14))}" if op == "topk" else ""
        kth = f" kth={rng.randrange(length)}" if "partition" in op else ""
        ways = " ".join(f"cuda/{way}" for way in _ways(op, length))
        yield f"{op} {dtype}[{rows},{length}]{k}{kth}|{ways}"


def _weight(a: Shape, b: Shape) -> float:
    """Also between an op and its arg- twin, which share their kernels."""
    if a.op.removeprefix("arg") != b.op.removeprefix("arg"):
        return 0
    axes = ["rows", "length"] + ["kept"] * (a.op == "topk")
    steps = (math.log2(getattr(a, axis) / getattr(b, axis)) / _REACH[axis] for axis in axes)
    return math.exp(-sum(step * step for step in steps) - (a.op != b.op) / 2)


def ordered(shape: Shape, before: str, calls: Iterable[tuple[Shape, Times]]) -> str:
    """Each call comes with the typical shape of its class."""
    near: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    own: dict[tuple[str, str], list[float]] = defaultdict(list)
    for typical, times in calls:
        if (weight := _weight(shape, typical)) > 0.01:
            for a, b in permutations(times, 2):
                near[a, b].append((weight, math.log(times[b] / times[a])))
                own[a, b] += [times[b] / times[a]] * (typical == shape)

    def beats(a: str, b: str) -> bool:
        ratios, weighted = own.get((a, b), []), near.get((a, b), [])
        if a == "f":  # topk promises less scratch than the fallback may take
            frugal = shape.op == "topk" and shape.kept <= 2048
            frugal &= shape.rows * shape.length > 1 << 16
            return not frugal and max(ratios, default=0) > _CLOSE
        if b == "f":
            return math.prod(ratios) > _FALLBACK_MARGIN and min(ratios) > 1
        # On long rows the ways cross steeply, so neighbours only support what the class has shown.
        if shape.length > _LONGEST_SHORT_ROW and max(ratios, default=0) < _MARGIN:
            return False
        gain = sum(w * each for w, each in weighted) / (sum(w for w, _ in weighted) + _DOUBT)
        return math.exp(gain) > _MARGIN

    left, order = list(dict.fromkeys(before + "".join(sorted({a for a, _ in near})))), ""
    while left:
        leader = left[0]
        for _ in left:
            leader = next((rival for rival in left if beats(rival, leader)), leader)
        order += leader
        left.remove(leader)
    return order


def _survey(options: argparse.Namespace, device: str, dtype: str, lines: Iterable[str]) -> str:
    text = "".join(f"{line}\n" for line in lines)
    return subprocess.check_output([options.survey, device, dtype], input=text, text=True)


def read_calls(options: argparse.Namespace) -> dict[str, list[tuple[Shape, Times]]]:
    """By dtype. They are classed anew, as the classes may have changed since."""
    lines = [line for path in options.times for line in path.read_text().splitlines()]
    classed = _survey(options, "cpu", "f32", (line.partition("|")[0] for line in lines))
    calls = defaultdict(list)
    for line, again in zip(lines, classed.splitlines(), strict=True):
        op, dtype, *_ = _CASE.findall(line)[0]
        found = re.findall(r"cuda/(\w+)=(\S+)", line)
        times = {_LETTERS[way]: float(seconds) for way, seconds in found}
        calls[dtype].append((shape_of(f"{op} {again.split('|')[1]}"), times))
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
