"""One bar for each race: how many times faster opdock is than the best peer."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from .race import Result

_AHEAD, _BEHIND = "#2a7ab9", "#d1603d"


def draw(results: list[Result], title: str, path: Path) -> None:
    figure = Figure(figsize=(10, 1.2 + 0.24 * len(results)), layout="constrained")
    axes = figure.subplots()
    for row, result in enumerate(results):
        speedup = result.speedup or 1
        axes.barh(row, speedup - 1, left=1, color=_AHEAD if speedup >= 1 else _BEHIND)
        note = f"{speedup:.2f}x {result.best_peer}" if result.speedup else "no figure"
        note += "".join(f"; {name} failed" for name in result.failures)
        axes.text(max(speedup, 1), row, f" {note}", va="center", fontsize=8)
    labels = [
        result.case + ("" if result.measure == "kernel" else f" ({result.measure})")
        for result in results
    ]
    axes.set_yticks(range(len(results)), labels, fontsize=8, parse_math=False)
    axes.set_ylim(len(results) - 0.4, -0.6)
    speedups = [result.speedup or 1 for result in results]
    low, high = min(*speedups, 1) / 1.1, max(*speedups, 1.5) ** 1.35
    ticks = [tick for tick in (2.0**n for n in range(-2, 10)) if low <= tick <= high]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlim(low, high)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("the best peer's time over opdock's")
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
