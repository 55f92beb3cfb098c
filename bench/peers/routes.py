"""Prints plugins/cuda/selection/measured.inc: the order of the cuda selection implementations in a
typical case of each class, as `opdock bench` times them on this GPU."""

import json
import re
import subprocess
import sys
from typing import Any

_OPS = ("topk", "partition", "argpartition", "sort", "argsort")
_LETTERS = {"warp": "w", "network": "n", "block": "b", "split": "s", "radix": "r", "sort": "f"}
_CASE = re.compile(r"(\w+) \w+\[(\d+),(\d+)\](?: k=(\d+))?.*")


def _margin(case: str) -> float:
    """By how much the others must beat the fallback in a typical case. Toward the edges of its
    class they slow down more than it does, and most with a large k."""
    _, rows, length, k = _CASE.findall(case)[0]
    elements = int(rows) * int(length)
    if k and int(k) <= 2048 and elements > 400_000:
        return 1  # here topk promises less scratch than the fallback takes
    return 2 if k and int(k) > 2048 and elements < 1 << 23 else 1.35


def _handicapped(result: dict[str, Any]) -> float:
    return float(result["seconds"]) / (
        _margin(result["case"]) if result["impl"] == "cuda/sort" else 1
    )


def orders(results: list[dict[str, Any]]) -> dict[str, str]:
    """For each case, the first fields of its entry, and its letters."""
    letters: dict[str, str] = {}
    for result in sorted(results, key=_handicapped):
        op, rows, length, k = _CASE.findall(result["case"])[0]
        fields = f"OPDOCK_{op.upper()}, {rows}, {length}, {k or length}"
        letters[fields] = letters.get(fields, "") + _LETTERS[result["impl"].removeprefix("cuda/")]
    return letters


def _measure(dtype: str) -> Any:
    command = [sys.executable, "-m", "opdock", "bench", "--json", "--quick", "--device", "cuda"]
    command += ["--impl", "cuda", "--classes", dtype, *_OPS]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    reports = [_measure(dtype) for dtype in ("bf16", "f32")]
    narrow, wide = (orders(report["results"]) for report in reports)
    print(
        f"/* Written by `python -m peers.routes` on an {reports[0]['model']}. See priorities.c. */"
    )
    for fields in sorted(wide, key=lambda text: [word.zfill(20) for word in text.split(", ")]):
        print(f'{{{fields}, "{narrow[fields]}", "{wide[fields]}"}},')


if __name__ == "__main__":
    main()
