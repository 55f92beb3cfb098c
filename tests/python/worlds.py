"""Runs a program on every rank of a new communicator. Nothing here imports PyTorch, so that
processes start quickly."""

import functools
import multiprocessing
import os
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

import opdock

KILLED = "killed"
LONGEST_SECONDS = 300


@dataclass
class Rank:
    """One rank's communicator, and its way between NumPy and the device."""

    comm: opdock.Comm
    context: opdock.Context

    def send(self, array):
        if self.comm.device == "cpu:0":
            return np.array(array)
        return self.context.asarray(array, self.comm.device)

    def fetch(self, array):
        fetched = array if isinstance(array, np.ndarray) else array.numpy()
        self.comm.check()
        return fetched

    def takers(self, op, *args):
        candidates = self.context.explain(op, self.comm, *args)["candidates"]
        return [each["name"] for each in candidates if each["verdict"] in ("chosen", "accepts")]


def _serve(program, rank, queues, results, config, environment, options):
    def all_gather(mine):
        for queue in queues:
            queue[rank].put(mine)
        return [queue.get() for queue in queues[rank]]

    os.environ.update({name: value.format(rank=rank) for name, value in environment.items()})
    options["device"] = options.get("device", "cpu").format(rank=rank)
    try:
        context = opdock.Context(config)
        with opdock.Comm(rank, len(queues), all_gather, context=context, **options) as comm:
            results.send((True, program(Rank(comm, context))))
    except BaseException:
        results.send((False, traceback.format_exc()))


def in_processes(program, size, config=None, environment=None, **options):
    """Each rank's result, or KILLED."""
    starter = multiprocessing.get_context("forkserver")
    starter.set_forkserver_preload(["numpy", "ml_dtypes"])
    queues = [[starter.SimpleQueue() for _ in range(size)] for _ in range(size)]
    running = []
    for rank in range(size):
        ours, theirs = starter.Pipe(duplex=False)
        arguments = program, rank, queues, theirs, config, environment or {}, options
        running.append((starter.Process(target=_serve, args=arguments), ours))
        running[-1][0].start()
        theirs.close()
    try:
        outcomes = [_outcome(*each) for each in running]
    finally:
        for process, _ in running:
            process.kill()
    problems = [result for done, result in outcomes if not done]
    assert not problems, "\n".join(problems)
    return [result for _, result in outcomes]


def _outcome(process, pipe):
    assert pipe.poll(LONGEST_SECONDS), "a rank hangs"
    try:
        outcome, code = pipe.recv(), 0
    except EOFError:
        outcome, code = (True, KILLED), -signal.SIGKILL
    process.join(LONGEST_SECONDS)
    return outcome if process.exitcode == code else (False, f"exit status {process.exitcode}")


def in_threads(function, size):
    """Calls `function(rank, all_gather)` on a thread for each rank."""
    barrier = threading.Barrier(size, timeout=LONGEST_SECONDS)
    offers = [None] * size

    def all_gather(rank, mine):
        offers[rank] = mine
        barrier.wait()
        gathered = list(offers)
        barrier.wait()
        return gathered

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(lambda r: function(r, functools.partial(all_gather, r)), range(size)))


def local_comms(size, **options):
    return in_threads(lambda rank, gather: opdock.Comm(rank, size, gather, **options), size)
