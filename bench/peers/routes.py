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
# Toward the edges of a class the others slow down more than the fallback does, so they must beat it
# by this much in the middle.
_MARGIN = 1.35


def _handicapped(result: dict[str, Any]) -> float:
    """A large topk of k up to 2,048 gives no margin, as it promises less scratch than a sort's."""
    _, rows, length, k = _CASE.findall(result["case"])[0]
    frugal = k and int(k) <= 2048 and int(rows) * int(length) >= 1 << 20
    favoured = result["impl"] == "cuda/sort" and not frugal
    return float(result["seconds"]) / (_MARGIN if favoured else 1)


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
