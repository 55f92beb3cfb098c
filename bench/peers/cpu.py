"""The races on the host."""

import ctypes
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import opdock

from .cases import Call, as_numpy, make
from .ops import PEERS, Peer, same
from .race import (
    CALL_SAMPLES,
    OURS,
    TWIN,
    Result,
    Sampler,
    check,
    host_sampler,
    kernel_result,
    race,
    repeater,
)

MOST_THREADS = torch.get_num_threads()


def _entrant(
    peer: Peer, call: Call, out: bool = True, threads: int = MOST_THREADS
) -> Callable[[], Sampler]:
    given = call.converted(as_numpy) if peer.library == "numpy" else call

    def enter() -> Sampler:
        check(call, lambda: given.by(peer.function), peer.agree)
        repeat = repeater(peer.function, given, out)
        return host_sampler(repeat, lambda: torch.set_num_threads(threads))

    return enter


def _ours(op: str, library: str) -> Peer:
    return Peer(OURS, library, getattr(opdock, op), same)


def kernel(case: str, device: str, inputs: str | None, samples: int | None = None) -> Result:
    """opdock has its default threads, which are PyTorch's; PyTorch tries each power of two."""
    call = make(case, device, inputs)
    peers = PEERS[call.op]
    entrants = {
        peer.name: _entrant(peer, call) for peer in (_ours(call.op, "numpy"), *peers.of("numpy"))
    }
    for threads in sorted({MOST_THREADS, *(1 << n for n in range(MOST_THREADS.bit_length()))}):
        for peer in peers.taking(call, "torch"):
            entrants[f"{peer.name} x{threads}"] = _entrant(peer, call, threads=threads)
    if twin := peers.twin(call):
        entrants[TWIN] = _entrant(_ours(call.op, "numpy"), twin)
    return race(kernel_result(case, call), entrants, samples or peers.samples)


def helpers() -> ctypes.CDLL:
    """The functions of bench/repeat.c and bench/ceiling.c."""
    return ctypes.CDLL(str(Path(opdock.__file__).parents[2] / "lib" / "libopdock_repeat.so"))


def _enter_from_c(case: str) -> Sampler:
    library = helpers()
    library.repeat_prepare.restype = ctypes.c_void_p
    subject = ctypes.c_void_p(library.repeat_prepare(case.encode()))
    if not subject:
        raise MemoryError

    def repeat(count: int) -> float:
        start = time.perf_counter()
        library.repeat_call(subject, ctypes.c_int64(count))
        return time.perf_counter() - start

    return host_sampler(repeat)


def small_calls(case: str, device: str) -> Iterator[Result]:
    call = make(case, device)
    (of_numpy,), (of_torch,) = PEERS[call.op].of("numpy"), PEERS[call.op].of("torch")
    entrants = {OURS: lambda: _enter_from_c(case), "numpy": _entrant(of_numpy, call)}
    yield race(Result(case, "C call", call.bytes), entrants, CALL_SAMPLES)
    for name, library in (("NumPy arrays", "numpy"), ("tensors", "torch")):
        for out in (True, False):
            entrants = {
                OURS: _entrant(_ours(call.op, library), call, out),
                "torch": _entrant(of_torch, call, out),
            }
            yield race(Result(case, name + ", out=" * out, call.bytes), entrants, CALL_SAMPLES)
