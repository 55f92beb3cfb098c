"""Fits the order of the cuda selection implementations in each class to measured times.

`measure` times seeded calls on this GPU, and writes plugins/cuda/selection/timings.tsv.gz. `fit`
needs no GPU: it reads such files, and rewrites routes.tsv in that folder. A class keeps its order
if no timed call is near it, and a new class starts from the order of the nearest old one."""

import argparse
import gzip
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

TABLE = Path(__file__).parents[2] / "plugins" / "cuda" / "selection" / "routes.tsv"
_TIMINGS_NAME = "timings.tsv.gz"  # beside the table
_OPS = ("topk", "partition", "argpartition", "sort", "argsort")  # as the SDK numbers them
_DTYPES = ("bf16", "f32")  # which stand for the table's 16-bit and 32-bit orders
_IMPLS = ("warp", "network", "block", "split", "radix", "sort")
_FALLBACK = "sort"
_CASE = re.compile(r"(\w+) (\w+)\[(\d+),(\d+)\](?: k=(\d+))?")
_MAX_ELEMENTS = 1 << 25
_MAX_SHORT_ROW = 512

# A call also counts for nearby classes, with a Gaussian weight. These are its widths, in doublings:
# the number of rows affects the order least.
_WEIGHT_WIDTHS = {"rows": 2.5, "length": 1.0, "kept": 1.5}
_MAX_NEIGHBOUR_WEIGHT = 0.03
# A call's loss is the logarithm of its slowdown, plus a penalty each for not being within
# _TOLERANCE of the fastest implementation and of the fallback.
_TOLERANCE = 1.05
_NOT_FASTEST_PENALTY, _BEHIND_FALLBACK_PENALTY = 0.3, 5
_TIE_SLOWDOWN = 1.4  # assumed for block and split on 16 bits and a large k, as ties slow them most
_RUNNER_UP_WEIGHT = 0.01  # of the order that is left when a config denies its first implementation


class Shape(NamedTuple):
    op: str
    rows: int
    length: int
    kept: int


Times = dict[str, float]  # seconds, by implementation
Timings = list[tuple[str, Times]]  # each call's case and times
Order = tuple[str, ...]  # implementations, fastest first
Table = dict[Shape, list[Order]]  # an order for each of _DTYPES


def shape_of(case: str) -> Shape:
    op, _, rows, length, k = _CASE.findall(case)[0]
    return Shape(op, int(rows), int(length), int(k or length))


def _candidates(op: str, length: int) -> list[str]:
    """The implementations to time. Those with many launches never win on short rows, and can take
    seconds there."""
    if length <= _MAX_SHORT_ROW:
        return ["block", "network"] + ["warp"] * (op == "topk")
    radix = "sort" not in op and length > 4096
    return ["block", "sort"] + ["split"] * (op == "topk") + ["radix"] * radix


def drawn(seed: int, count: int, dtype: str) -> Iterator[str]:
    """Seeded input lines for bench/survey.c. Half are topk, which has the most classes."""
    rng = random.Random(f"{seed} {dtype}")
    for _ in range(count):
        op = rng.choice(_OPS[1:]) if rng.random() < 0.5 else "topk"
        length = between(rng, 2, 1 << (15 if "sort" in op else rng.choice([15, 24])))
        if rng.random() < 0.25:  # powers of two are common, and are the last length of a class
            length = 1 << (length - 1).bit_length()
        rows = between(rng, 0.5, _MAX_ELEMENTS // length)
        k = f" k={between(rng, 0.5, min(length, 1 << 14))}" if op == "topk" else ""
        kth = f" kth={rng.randrange(length)}" if "partition" in op else ""
        impls = " ".join(f"cuda/{impl}" for impl in _candidates(op, length))
        yield f"{op} {dtype}[{rows},{length}]{k}{kth}|{impls}"


def _weight(a: Shape, b: Shape) -> float:
    """How alike two classes are, from 0 to 1. An op and its arg- form share their kernels."""
    if a.op.removeprefix("arg") != b.op.removeprefix("arg"):
        return 0
    if (a.length > _MAX_SHORT_ROW) != (b.length > _MAX_SHORT_ROW):
        return 0
    axes = ["rows", "length"] + ["kept"] * (a.op == "topk")
    steps = (math.log2(getattr(a, axis) / getattr(b, axis)) / _WEIGHT_WIDTHS[axis] for axis in axes)
    return math.exp(-sum(step * step for step in steps) - (a.op != b.op) / 2)


def _loss(order: Order, times: Times) -> float:
    seconds = next((times[impl] for impl in order if impl in times), max(times.values()))
    ratio = seconds / min(times.values())
    not_fastest = min(1, (ratio - 1) / (_TOLERANCE - 1)) ** 2
    behind = seconds > _TOLERANCE * times.get(_FALLBACK, math.inf)
    return math.log(ratio) + _NOT_FASTEST_PENALTY * not_fastest + _BEHIND_FALLBACK_PENALTY * behind


def ordered(shape: Shape, before: Order, classes: Mapping[Shape, list[Times]]) -> Order:
    """The order that loses least on the calls of the class and of its neighbours. Implementations
    that the class has no time for go last."""
    weights = {other: _weight(shape, other) for other in classes}
    calls = [
        (1 if other == shape else _MAX_NEIGHBOUR_WEIGHT * weight, times)
        for other, weight in weights.items()
        for times in classes[other]
        if weight > 0.02
    ]
    timed = {impl for times in classes.get(shape) or [x for _, x in calls] for impl in times}
    impls = dict.fromkeys([*before, *sorted(timed)])
    orders = list(permutations(impl for impl in impls if impl in timed))
    if shape.op == "topk" and shape.kept <= 2048 and shape.rows * shape.length > 1 << 16:
        # Here topk promises less scratch than the fallback may take.
        orders = [order for order in orders if _FALLBACK not in order[:-1]]

    def cost(order: Order) -> float:
        return sum(
            w * (_loss(order, x) + _RUNNER_UP_WEIGHT * _loss(order[1:], x)) for w, x in calls
        )

    return min(orders, key=cost) + tuple(impl for impl in before if impl not in timed)


def _survey(options: argparse.Namespace, device: str, dtype: str, lines: Iterable[str]) -> str:
    text = "".join(f"{line}\n" for line in lines)
    return subprocess.check_output([options.survey, device, dtype], input=text, text=True)


def write_timings(path: Path, timings: Timings, note: str) -> None:
    lines = [
        f"# {note}",
        "# Microseconds for a call; - where an implementation was not timed or refused the call.",
        "\t".join(["# case", *_IMPLS]),
    ]
    for case, times in timings:
        cells = (f"{times[impl] * 1e6:.4g}" if impl in times else "-" for impl in _IMPLS)
        lines.append("\t".join([case, *cells]))
    text = "".join(f"{line}\n" for line in lines).encode()
    path.write_bytes(gzip.compress(text, mtime=0) if path.suffix == ".gz" else text)


def _data_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The number and columns of each line that is not blank or a comment."""
    data = path.read_bytes()
    text = (gzip.decompress(data) if path.suffix == ".gz" else data).decode()
    for number, line in enumerate(text.splitlines(), 1):
        if line and not line.startswith("#"):
            yield number, line.split("\t")


def read_timings(path: Path) -> Timings:
    timings = []
    for number, (case, *cells) in _data_lines(path):
        try:
            pairs = zip(_IMPLS, cells, strict=True)
            times = {impl: float(cell) / 1e6 for impl, cell in pairs if cell != "-"}
        except ValueError:
            sys.exit(f"{path}:{number}: expected a case and {len(_IMPLS)} times, between tabs")
        match = _CASE.match(case)
        if not match or match[1] not in _OPS or match[2] not in _DTYPES:
            sys.exit(f"{path}:{number}: `{case}` is not a 2-D selection case in bf16 or f32")
        if not all(0 < seconds < math.inf for seconds in times.values()):
            sys.exit(f"{path}:{number}: a time must be positive and finite")
        timings.append((case, times))
    return timings


def _classify(
    options: argparse.Namespace, timings: Timings
) -> Mapping[str, Mapping[Shape, list[Times]]]:
    """Groups the times by dtype and by today's classes, which may be newer than the timings."""
    surveyed = _survey(options, "cpu", "f32", (case for case, _ in timings))
    calls: dict[str, dict[Shape, list[Times]]] = {dtype: defaultdict(list) for dtype in _DTYPES}
    for (case, times), line in zip(timings, surveyed.splitlines(), strict=True):
        op, dtype, *_ = _CASE.findall(case)[0]
        typical = shape_of(f"{op} {line.split('|')[1]}")
        if op == "topk" and dtype == "bf16" and typical.kept > 4096:
            slowed = times.keys() & {"block", "split"}
            times = times | {impl: times[impl] * _TIE_SLOWDOWN for impl in slowed}
        if times:
            calls[dtype][typical].append(times)
    return calls


def typical_shapes() -> list[Shape]:
    """The typical case of every class, in the order of the table."""
    command = [sys.executable, "-m", "opdock", "bench", "--list", "--classes", "f32", *_OPS]
    shapes = map(shape_of, subprocess.check_output(command, text=True).splitlines())
    return sorted(shapes, key=lambda shape: (_OPS.index(shape.op), shape))


def read_table() -> Table:
    table = {}
    for number, columns in _data_lines(TABLE):
        try:
            op, rows, length, k, narrow, wide = columns
            shape = Shape(op, int(rows), int(length), int(length if k == "-" else k))
        except ValueError:
            sys.exit(f"{TABLE}:{number}: expected an op, rows, length, k and two orders")
        table[shape] = [tuple(order.split(",")) for order in (narrow, wide)]
    return table


def write_table(table: Table) -> None:
    """Replaces the classes, and keeps the file's comments as its header."""
    lines = [line for line in TABLE.read_text().splitlines() if line.startswith("#")]
    for (op, rows, length, kept), orders in table.items():
        k = kept if op == "topk" else "-"
        lines.append("\t".join([op, str(rows), str(length), str(k), *map(",".join, orders)]))
    TABLE.write_text("".join(f"{line}\n" for line in lines))


def _measure(options: argparse.Namespace) -> None:
    timings = []
    for dtype in _DTYPES:
        cases = drawn(options.seed, options.count, dtype)
        for line in _survey(options, "cuda", dtype, cases).splitlines():
            case, _, results = line.split("|")
            found = re.findall(r"cuda/(\w+)=(\S+)", results)
            timings.append((case, {impl: float(seconds) for impl, seconds in found}))
    command = f"python -m peers.routes measure --seed {options.seed} --count {options.count}"
    write_timings(options.output, timings, f"From `{command}`. {options.note}".strip())


def _fit(options: argparse.Namespace) -> None:
    paths, default = options.timings, TABLE.with_name(_TIMINGS_NAME)
    if not paths and default.exists():
        paths = [default]
    elif not paths:
        print(f"{default} is missing, so only the list of classes changes", file=sys.stderr)
    calls = _classify(options, [call for path in paths for call in read_timings(path)])
    before, table = read_table(), {}
    for shape in typical_shapes():
        known = before.get(shape) or before[max(before, key=lambda old: _weight(shape, old))]
        table[shape] = [ordered(shape, known[i], calls[dtype]) for i, dtype in enumerate(_DTYPES)]
    write_table(table)


def main() -> None:
    parser = argparse.ArgumentParser("python -m peers.routes", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    measure = commands.add_parser("measure", help="time seeded calls on this GPU")
    measure.add_argument("-o", "--output", type=Path, default=TABLE.with_name(_TIMINGS_NAME))
    measure.add_argument("--seed", type=int, default=0)
    measure.add_argument("--count", type=int, default=8000, help="calls of each dtype")
    measure.add_argument("--note", default="", help="for the file's header, such as the GPU")
    fit = commands.add_parser("fit", help="rewrite the table from timings")
    fit.add_argument("timings", nargs="*", type=Path, help=f"by default, {_TIMINGS_NAME}")
    for command, run in ((measure, _measure), (fit, _fit)):
        command.add_argument("--survey", default="build/bin/survey", help="the program that times")
        command.set_defaults(run=run)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
