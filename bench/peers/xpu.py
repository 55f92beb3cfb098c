"""Times the xpu plugin beside the cuda plugin and PyTorch on a GPU, or its flags on any device."""

import argparse
import json
import statistics
import subprocess
import sys
from typing import Any

import opdock

from . import cases, cuda

_FLAGS = ("compare_fusion", "fp16_fast")
_SETTINGS = {"neither": (), **{flag: (flag,) for flag in _FLAGS}, "both": _FLAGS}
_ROUNDS = 3


def _command(*words: str) -> Any:
    command = [sys.executable, "-m", "opdock", *words, "--json"]
    ended = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if ended.returncode:  # it has said why
        sys.exit(ended.returncode)
    return json.loads(ended.stdout)


def _routed(device: str, words: list[str], *options: str) -> dict[str, Any]:
    results = _command("bench", "--device", device, *options, *words)["results"]
    return {each["case"]: each for each in results if each["routed"]}


def _beside_peers(device: str, words: list[str]) -> None:
    theirs, ours = _routed("cuda", words), _routed(device, words)
    for case, result in ours.items():
        seconds = result["seconds"]
        line = f"{case:56} {result['impl']:12} {seconds * 1e6:8.1f} us"
        line += f" {theirs[case]['seconds'] / seconds:5.2f}x cuda"
        if case.startswith(("topk", "sort")):
            line += f" {cuda.kernel(case, 'cuda:0', None).seconds['torch'] / seconds:5.2f}x torch"
        print(line, flush=True)


def _with_flags(device: str, words: list[str]) -> None:
    """The settings take turns. Each gain is over the time with neither flag."""

    def run(on: tuple[str, ...]) -> dict[str, Any]:
        flags = ",".join(f"xpu.{flag}={int(flag in on)}" for flag in _FLAGS)
        return _routed(device, words, "--quick", "--flag", flags)

    rounds = [{name: run(on) for name, on in _SETTINGS.items()} for _ in range(_ROUNDS)]
    for case in rounds[0]["neither"]:
        seconds = {
            name: statistics.median(each[name][case]["seconds"] for each in rounds)
            for name in _SETTINGS
        }
        neither = seconds.pop("neither")
        gains = (f"{name} {neither / own:.2f}x" for name, own in seconds.items())
        print(f"{case:44} neither {neither * 1e6:.1f} us", *gains, sep=", ")


def main() -> None:
    parser = argparse.ArgumentParser("python -m peers.xpu", description=__doc__)
    parser.add_argument("words", nargs="*", metavar="OP|CASE")
    parser.add_argument("--device", default="xpu")
    parser.add_argument("--flags", action="store_true", help="time each flag on and off")
    options = parser.parse_args()
    has_gpu = any(each["name"] == "cuda:0" for each in opdock.list()["devices"])
    if not has_gpu and not options.flags:
        parser.error("there is no cuda device to compare with; --flags needs none")
    words = options.words or (["lt"] if options.flags else ["lt", "lerp", "copy", "topk"])
    ops = [word for word in words if " " not in word]
    spelled = cases.listed("cuda" if has_gpu else "cpu", ops) if ops else []
    spelled += [word for word in words if word not in ops]
    (_with_flags if options.flags else _beside_peers)(options.device, spelled)


if __name__ == "__main__":
    main()
