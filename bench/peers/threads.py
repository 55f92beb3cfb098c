"""Times a small threaded call on the cpu: on quiet cores, on busy ones, and beside PyTorch."""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

import opdock

HEADS = ("median", "p90", "1 thread", "p90")


def sample(work: Callable[[], object], before: Callable[[], object], calls: int) -> list[float]:
    """Microseconds for each call of `work`, which follows one of `before`."""
    times = []
    for _ in range(calls):
        before()
        start = time.perf_counter()
        work()
        times.append((time.perf_counter() - start) * 1e6)
    return times


def show(label: str, work: Callable[[], object], before: Callable[[], object], calls: int) -> None:
    cells = []
    for threads in 0, 1:
        with opdock.flags({"cpu.threads": threads}):
            times = sample(work, before, calls)
        cells += [statistics.median(times), statistics.quantiles(times, n=10)[-1]]
    print(f"{label:40}", *(f"{cell:10.0f}" for cell in cells), flush=True)


@contextlib.contextmanager
def busy_cores() -> Iterator[None]:
    words = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    spinners = [subprocess.Popen(words, stdout=subprocess.PIPE) for _ in os.sched_getaffinity(0)]
    try:
        for spinner in spinners:
            assert spinner.stdout
            spinner.stdout.readline()
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.communicate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=301)
    calls = parser.parse_args().calls
    logits = np.random.default_rng(0).random((8, 50257), np.float32)

    def topk() -> None:
        opdock.topk(logits, 50)

    def pause() -> None:
        time.sleep(1e-3)

    print(f"{'topk f32[8,50257] k=50, in us':40}", *(f"{head:>10}" for head in HEADS))
    show("quiet, back to back", topk, lambda: None, calls)
    show("quiet, 1 ms apart", topk, pause, calls)
    show("quiet, 20 ms apart", topk, lambda: time.sleep(20e-3), calls // 4)
    with busy_cores():
        show("a spinning process for each core", topk, pause, calls)

    import torch  # last, since it brings OpenMP into the process

    matrix = torch.rand(256, 256)

    def product() -> None:
        torch.mm(matrix, matrix)

    sample(topk, product, calls)
    show("after a product in PyTorch", topk, product, calls)
    show("that product, after topk", product, topk, calls)
    with busy_cores():
        show("with PyTorch, and spinning processes", topk, pause, calls)


if __name__ == "__main__":
    main()
