"""Times opdock beside NumPy and PyTorch, and writes the figures as JSON and as a chart."""

import argparse
import dataclasses
import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy
import torch

import opdock

from . import cases, chart, cpu, cuda
from .ops import PEERS
from .race import OURS, Result


def _show(result: Result) -> None:
    line = f"{result.case:56} {result.measure:19}"
    if result.speedup and result.best_peer:
        line += f"{result.seconds[OURS] * 1e6:10.3f} us {result.speedup:6.2f}x {result.best_peer}"
        others = (name for name in result.seconds if name not in (OURS, result.best_peer))
        line += "".join(
            f", {result.seconds[name] / result.seconds[OURS]:.2f}x {name}" for name in others
        )
        if result.operations:
            line += f"; {result.operations / result.seconds[OURS] * 1e-12:.3g} TFLOP/s"
    print(
        line, *(f"\n    {name} failed: {why}" for name, why in result.failures.items()), flush=True
    )


def _run(device: str, words: list[str], inputs: str | None) -> Iterator[Result]:
    races = cpu if device == "cpu" else cuda
    ops = [word for word in words if word in PEERS] if words else list(PEERS)
    for case in (cases.listed(device, ops) if ops else []) + [w for w in words if w not in PEERS]:
        yield races.kernel(case, device, inputs)
    for op in ops:
        for case in PEERS[op].small:
            yield from races.small_calls(case, device)


def _report(device: str, model: str, options: argparse.Namespace) -> bool:
    print(f"{device} ({model})")
    results = []
    for result in _run(device, options.words, options.inputs):
        _show(result)
        results.append(result)
    speedups = [each.speedup for each in results if each.speedup and each.measure == "kernel"]
    mean = statistics.geometric_mean(speedups) if speedups else None
    if mean:
        print(f"kernels: geometric mean {mean:.2f}x, least {min(speedups):.2f}x")
    report = {
        "device": device,
        "model": model,
        "inputs": options.inputs,
        "threads": cpu.MOST_THREADS,
        "versions": {each.__name__: each.__version__ for each in (opdock, numpy, torch)},
        "geometric_mean": mean,
        "results": [dataclasses.asdict(each) for each in results],
    }
    stem = options.output / device.replace(":", "")
    stem.with_suffix(".json").write_text(json.dumps(report, indent=1) + "\n")
    chart.draw(results, f"opdock on {model}", stem.with_suffix(".svg"))
    print(f"wrote {stem}.json and {stem}.svg\n")
    return not any(each.failures for each in results)


def main() -> int:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument(
        "words", nargs="*", metavar="OP|CASE", help="such as lt, or 'lt f32[2^20] 0.5'"
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:N; without it, cpu and any cuda:0")
    parser.add_argument("-o", "--output", type=Path, default=Path("build/bench"), metavar="FOLDER")
    parser.add_argument("--inputs", choices=cases.INPUTS, help="in place of the op's random ones")
    options = parser.parse_args()
    for word in options.words:
        if word.partition(" ")[0] not in PEERS:
            parser.error(f"no peers for {word!r}; there are for {', '.join(PEERS)}")
    models = {each["name"]: each["model"] for each in opdock.list()["devices"]}
    names = [name for name in ("cpu:0", "cuda:0") if name in models]
    if options.device:
        names = [options.device if ":" in options.device else f"{options.device}:0"]
    if names[0] not in models or not names[0].startswith(("cpu:", "cuda:")):
        parser.error(f"no cpu or cuda device {options.device!r} here; see opdock list")
    torch.manual_seed(0)
    try:
        options.output.mkdir(parents=True, exist_ok=True)
        passed = [_report(name.replace("cpu:0", "cpu"), models[name], options) for name in names]
    except (OSError, TypeError, ValueError) as error:
        parser.error(str(error))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
