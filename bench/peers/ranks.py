"""Times the collectives on GPUs. Ranks are streams, dealt out over the GPUs, and each replays a
graph of 100 calls. NCCL joins in where every rank has a GPU of its own."""

import argparse
import importlib
import math
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import opdock

from . import cases
from .race import OURS, Result, Sampler, race

CALLS, SAMPLES = 100, 7
OPS = ("all_reduce", "all_reduce_rmsnorm", "qk_norm")
_HEAD_START = 4_000_000  # cycles, in which the host queues every rank's graphs
_BARRIER = """
extern "C" __global__ void barrier(const unsigned long long *all, int rank) {
    volatile unsigned *own = (unsigned *)all[rank];
    const unsigned turn = own[32] + 1;
    ((volatile unsigned *)all[threadIdx.x])[rank] = turn;
    for (int tries = 0; own[threadIdx.x] < turn && tries < 1 << 22; tries++) {}
    own[32] = turn;
}"""

# Queues one call of a rank, on one of its sets of inputs, and returns the results.
Work = Callable[[int, list[Any]], Any]


class Ranks:
    def __init__(self, size: int) -> None:
        self.devices = [rank % torch.cuda.device_count() for rank in range(size)]
        self.streams = [torch.cuda.Stream(each) for each in self.devices]
        barrier, offers = threading.Barrier(size), [b""] * size

        def all_gather(rank: int, mine: bytes) -> list[bytes]:
            offers[rank] = mine
            barrier.wait()
            gathered = list(offers)
            barrier.wait()
            return gathered

        def join(rank: int) -> opdock.Comm:
            device = f"cuda:{self.devices[rank]}"
            return opdock.Comm(rank, size, partial(all_gather, rank), device, timeout=10)

        with ThreadPoolExecutor(size) as pool:
            self.comms = list(pool.map(join, range(size)))
        self.nccl: list[Any] = []
        if size <= torch.cuda.device_count():
            nccl = importlib.import_module("cupy.cuda.nccl")
            self.nccl = nccl.NcclCommunicator.initAll(self.devices)

    def each(self, work: Callable[[int], Any]) -> list[Any]:
        results = []
        for rank, stream in enumerate(self.streams):
            with torch.cuda.stream(stream):
                results.append(work(rank))
        return results

    def finish(self) -> None:
        for device, comm in zip(self.devices, self.comms, strict=True):
            torch.cuda.synchronize(device)
            comm.check()

    def capture(self, work: Work, sets: list[list[list[Any]]]) -> tuple[list[Any], list[Any]]:
        """The graphs, and each rank's results for its first set."""
        graphs, firsts = [], []
        for rank, stream in enumerate(self.streams):
            graphs.append(torch.cuda.CUDAGraph())
            results = {}  # kept for a turn, so that outputs rotate too
            with torch.cuda.device(stream.device), torch.cuda.graph(graphs[-1], stream=stream):
                for call in range(CALLS):
                    results[call % len(sets[rank])] = work(rank, sets[rank][call % len(sets[rank])])
            firsts.append(results[0])
        return graphs, firsts

    def sampler(self, graphs: list[Any]) -> Sampler:
        def timed(rank: int) -> list[Any]:
            events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
            for event in events:  # the first replay brings the ranks into step
                graphs[rank].replay()
                event.record()
            return events

        def sample() -> float:
            self.each(lambda _: torch.cuda._sleep(_HEAD_START))
            laps = self.each(timed)
            self.finish()
            return max(float(start.elapsed_time(end)) for start, end in laps) * 1e-3 / CALLS

        return sample


def _barrier(ranks: Ranks) -> Work:
    cupy = importlib.import_module("cupy")
    kernel = cupy.RawKernel(_BARRIER, "barrier")
    flags = [torch.zeros(64, dtype=torch.int32, device=each) for each in ranks.devices]
    tables = [torch.tensor([f.data_ptr() for f in flags], device=each) for each in ranks.devices]

    def work(rank: int, _: list[Any]) -> Any:
        with (
            cupy.cuda.Device(ranks.devices[rank]),
            cupy.cuda.Stream.from_external(ranks.streams[rank]),
        ):
            kernel((1,), (len(flags),), (cupy.uint64(tables[rank].data_ptr()), cupy.int32(rank)))

    return work


def _nccl(ranks: Ranks, rank: int, args: list[Any]) -> Any:
    nccl = importlib.import_module("cupy.cuda.nccl")
    x, out = args[0], torch.empty_like(args[0])
    code = getattr(nccl, "NCCL_" + str(x.dtype).removeprefix("torch.").upper())
    stream = ranks.streams[rank].cuda_stream
    ranks.nccl[rank].allReduce(x.data_ptr(), out.data_ptr(), x.numel(), code, nccl.NCCL_SUM, stream)
    return out


def _add_and_norm(total: Any, residual: Any, weight: Any, eps: float) -> Any:
    r = total + residual
    return functional.rms_norm(r, weight.shape, weight, eps), r


def _squares(q: Any, k: Any) -> Any:
    return torch.stack([q.float().square().sum(-1), k.float().square().sum(-1)], -1)


def _scale(sums: Any, size: int, q: Any, k: Any, q_weight: Any, k_weight: Any, eps: float) -> Any:
    return tuple(
        (rows * (sums[..., i, None] / (size * len(weight)) + eps).rsqrt() * weight).to(rows.dtype)
        for i, (rows, weight) in enumerate([(q, q_weight), (k, k_weight)])
    )


def _steps(op: str, ranks: Ranks, prepare: Callable[[Any], Any], first: list[list[Any]]) -> Work:
    """The op as opdock's all_reduce, with PyTorch around it."""
    add_and_norm, squares, scale = map(prepare, (_add_and_norm, _squares, _scale))

    def steps(all_reduce: Callable[[Any], Any], args: list[Any]) -> Any:
        if op == "qk_norm":
            return scale(all_reduce(squares(*args[:2])), len(ranks.comms), *args)
        return add_and_norm(all_reduce(args[0]), *args[1:])

    ranks.each(lambda rank: steps(torch.clone, first[rank]))  # compiles
    return lambda rank, args: steps(ranks.comms[rank].all_reduce, args)


def _inputs(ranks: Ranks, case: str) -> list[list[list[Any]]]:
    """By rank, set and argument."""

    def one_set(device: int) -> list[Any]:
        return cases.arguments(case, f"cuda:{device}", "normal")[0]

    size = sum(each.nbytes for each in one_set(0) if torch.is_tensor(each)) * ranks.devices.count(0)
    cache = torch.cuda.get_device_properties(0).L2_cache_size
    count = min(CALLS, max(2, math.ceil(2 * cache / max(1, size))))
    return [[one_set(device) for _ in range(count)] for device in ranks.devices]


def _race(ranks: Ranks, case: str) -> Result:
    op, sets = case.partition(" ")[0], _inputs(ranks, case)
    firsts = [each[0] for each in sets]
    expected: list[Any] = []
    works = []  # they hold memory that their graphs use

    def enter(make: Callable[[], Work], checked: bool = True) -> Sampler:
        work = make()
        ranks.finish()
        graphs, results = ranks.capture(work, sets)
        sample = ranks.sampler(graphs)
        sample()
        works.append(work)
        if checked and expected:
            torch.testing.assert_close(results, expected, rtol=0.04, atol=0.04)
        elif checked:
            expected.extend(results)
        return sample

    def ours(rank: int, args: list[Any]) -> Any:
        return getattr(ranks.comms[rank], op)(*args)

    entrants = {OURS: partial(enter, lambda: ours)}
    if op == "all_reduce":
        entrants["a bare barrier"] = partial(enter, partial(_barrier, ranks), False)
        if ranks.nccl:
            entrants["NCCL"] = partial(enter, lambda: partial(_nccl, ranks))
    else:
        torch.compiler.reset()
        compiled = partial(torch.compile, dynamic=False, fullgraph=True)
        for name, prepare in (("eager steps", lambda each: each), ("compiled steps", compiled)):
            entrants[name] = partial(enter, partial(_steps, op, ranks, prepare, firsts))
    return race(Result(case, "kernel", firsts[0][0].nbytes), entrants, SAMPLES)


def main() -> int:
    parser = argparse.ArgumentParser("python -m peers.ranks", description=__doc__)
    parser.add_argument("words", nargs="*", metavar="OP|CASE", default=OPS)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8], choices=range(1, 9))
    options = parser.parse_args()
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # a queue for each stream
    if any(word.partition(" ")[0] not in OPS for word in options.words):
        parser.error(f"the ops are {', '.join(OPS)}")
    if not torch.cuda.is_available():
        parser.error("there is no GPU; for the host, run build/bin/mpi_all_reduce under mpirun")
    spelled = [
        case
        for word in options.words
        for case in (cases.listed("cuda", [word]) if word in OPS else [word])
    ]
    failed = False
    torch.manual_seed(0)
    for size in options.ranks:
        ranks = Ranks(size)
        print(f"{size} ranks on {len(set(ranks.devices))} x {torch.cuda.get_device_name()}")
        for case in spelled:
            result = _race(ranks, case)
            own = result.seconds.pop(OURS, math.nan)
            peers = (
                f"{name} {each * 1e6:.2f} us, {each / own:.2f}x"
                for name, each in result.seconds.items()
            )
            print(f"  {' '.join(case.split()[:2]):34} {own * 1e6:8.2f} us; {'; '.join(peers)}")
            for name, why in result.failures.items():
                print(f"    {name} failed: {why}")
                failed = True
        for comm in ranks.comms:  # or the next ones would have to share the GPU with these
            comm.close()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
