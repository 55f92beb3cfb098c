"""Times a process that opens a context and the cpu device: beside an idle Python, and among more
and more manifests."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

_MANIFEST = """\
manifest: 1
name: vendor{n}
version: 1.0.{n}
library: libopdock_vendor{n}.so
abi: "1.0"
devices: [card{n}]
requires: {{libraries: [libcard{n}.so.1]}}
flags: {{tile: 128}}
rules:
  - {{match: {{op: [lt, le]}}, flags: {{tile: 64}}}}
"""


def _seconds(command: list[str], environment: dict[str, str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def _row(options: argparse.Namespace, plugins: Path) -> str:
    """The two take turns, so that a busy moment of the machine falls on both."""
    environment = os.environ | {"OPDOCK_PLUGIN_PATH": str(plugins)}
    commands = ([options.program], [options.python, "-c", "pass"])
    turns = [[_seconds(each, environment) for each in commands] for _ in range(options.runs)]
    ours, python = map(statistics.median, zip(*turns, strict=True))
    kib = int(subprocess.check_output([options.program], env=environment))
    return f"{ours * 1e3:8.2f} {ours / python:10.2f} {kib:9}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m peers.start", description=__doc__)
    parser.add_argument("--program", default="build/bin/start", help="built from bench/start.c")
    parser.add_argument("--python", default="/usr/bin/python3")
    parser.add_argument("--manifests", type=int, nargs="+", default=[0, 250, 500, 1000, 2000, 4000])
    parser.add_argument("--runs", type=int, default=41)
    options = parser.parse_args()
    if options.runs < 1 or min(options.manifests) < 0:
        parser.error("--runs must be positive, and --manifests not negative")
    for program in (options.program, options.python):
        if not os.access(program, os.X_OK):
            parser.error(f"there is no program {program}")
    print("manifests       ms  of Python  peak KiB")
    for count in options.manifests:
        with tempfile.TemporaryDirectory() as folder:
            for n in range(count):
                manifest = Path(folder, f"vendor{n}.yaml")
                manifest.write_text(_MANIFEST.format(n=n))
                manifest.chmod(0o644)
            print(f"{count:9} {_row(options, Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
