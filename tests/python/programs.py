"""What the collectives' tests run on each rank. Every rank makes all ranks' inputs from one seed.

As a script under mpirun, it runs the programs that its arguments name."""

import contextlib
import os
import signal
import sys
import threading
import time

import ml_dtypes
import numpy as np
from worlds import Rank

import opdock

FLOATS = [np.dtype(each) for each in ("f2", ml_dtypes.bfloat16, "f4", "f8")]
INTEGERS = [np.dtype(kind + size) for kind in "iu" for size in "1248"]
ENGINES = ("cpu/mpi", "cuda/nccl")  # which add in their own order


def ordered_sum(terms):
    dtype = terms.dtype
    wide = "f4" if dtype in FLOATS[:2] else dtype
    with np.errstate(all="ignore"):
        return sum((term.astype(wide) for term in terms[1:]), terms[0].astype(wide)).astype(dtype)


def assert_same(got, right):
    """The same bits, but for those of a NaN."""
    assert (got.dtype, got.shape) == (right.dtype, right.shape)
    unsigned = f"u{got.itemsize}"
    with np.errstate(all="ignore"):
        wrong = (got.view(unsigned) != right.view(unsigned)) & ~((got != got) & (right != right))
    assert not wrong.any(), f"{got[wrong][:4]} is not {right[wrong][:4]} at {np.argwhere(wrong)[0]}"


def each_sum(rank, terms):
    """Every implementation's name and sum."""
    x = rank.send(terms[rank.comm.rank])
    names = rank.takers("all_reduce", x)
    assert names
    for name in names:
        yield name, rank.fetch(rank.comm.all_reduce(x, impl=name))


def adds_in_rank_order(rank):
    rng = np.random.default_rng(0)
    for count in (1, 5000, 300_001):
        if rank.comm.size == 4:
            terms = np.float32([1e8, 1, -1e8, 1])[:, None].repeat(count, 1)
            assert all(name in ENGINES or (got == 1).all() for name, got in each_sum(rank, terms))
        for dtype in FLOATS:
            terms = rng.normal(0, 100, (rank.comm.size, count)).astype(dtype)
            right = ordered_sum(terms)
            room = len(terms) * float(ml_dtypes.finfo(dtype).eps) * abs(terms.astype("f8")).sum(0)
            for name, got in each_sum(rank, terms):
                if name in ENGINES:
                    assert (abs(got.astype("f8") - right.astype("f8")) <= room).all()
                else:
                    assert_same(got, right)


def no_payload_looks_absent(rank):
    for dtype in FLOATS + INTEGERS:
        sign = 1 << 8 * dtype.itemsize - 1
        patterns = np.array([0, sign, 1, sign + 3, 2 * sign - 1, sign - 1], f"u{dtype.itemsize}")
        for count in (16, 20_000):
            terms = patterns.repeat(count).view(dtype)[None].repeat(rank.comm.size, 0)
            for _, got in each_sum(rank, terms):
                assert_same(got, ordered_sum(terms))


def sizes_alternate_with_a_slow_rank(rank):
    comm, results = rank.comm, []
    for call in range(24):
        count = (3, 700_001, 4096, 90_000)[call % 4]
        x = rank.send(np.full(count, call + comm.rank, "f4"))
        if comm.rank == call % 3 == 1:
            time.sleep(0.005)
        results.append(comm.all_reduce(x))
        rank.context.copy(rank.send(np.full(count, np.nan, "f4")), x)
    for call, got in enumerate(results):
        assert (rank.fetch(got) == comm.size * call + sum(range(comm.size))).all()


def assert_normed(got, rows, weight, eps):
    rows = rows.astype("f8")
    right = rows / np.sqrt((rows**2).mean(-1, keepdims=True) + eps)
    right = right[..., : got.shape[-1]] * weight.astype("f8")
    room = float(ml_dtypes.finfo(got.dtype).eps) * (1 if got.itemsize == 2 else 16)
    np.testing.assert_allclose(got.astype("f8"), right, rtol=room, atol=1e-7)


def rmsnorm_is_its_steps(rank):
    comm, rng = rank.comm, np.random.default_rng(1)
    for dtype in FLOATS:
        for shape in ((1, 4096), (2, 3, 77), (130, 1024), (2, 70_000)):
            terms = (rng.integers(-15, 16, (comm.size, *shape)) / 8).astype(dtype)
            residual, weight = rng.normal(size=shape).astype(dtype), rng.random(shape[-1], "f4")
            right = ordered_sum(np.stack([ordered_sum(terms), residual]))
            for name in rank.takers(
                "all_reduce_rmsnorm", *map(rank.send, (terms[0], residual, weight)), 0.1
            ):
                x, r = rank.send(terms[comm.rank]), rank.send(residual)
                comm.all_reduce_rmsnorm(x, r, rank.send(weight), 0.1, out=(x, r), impl=name)
                assert_same(rank.fetch(r), right)
                assert_normed(rank.fetch(x), right, weight, 0.1)


def qk_norm_is_of_whole_rows(rank):
    comm, rng = rank.comm, np.random.default_rng(2)
    for dtype in FLOATS:
        for tokens, widths in ((1, (768, 128)), (9000, (8, 3)), (3, (20_000, 16))):
            wholes = [rng.normal(size=(tokens, comm.size * each)).astype(dtype) for each in widths]
            wholes = [np.roll(w, -comm.rank * n, 1) for w, n in zip(wholes, widths, strict=True)]
            weights = [rng.random(each).astype(dtype) for each in widths]
            own = [whole[:, :each] for whole, each in zip(wholes, widths, strict=True)]
            args = [*map(rank.send, own + weights), 1e-6]
            for name in rank.takers("qk_norm", *args):
                for i, got in enumerate(comm.qk_norm(*args, impl=name)):
                    assert_normed(rank.fetch(got), wholes[i], weights[i], 1e-6)


def qk_norm_of_zeros_is_zeros(rank):
    for dtype in FLOATS:
        zeros, ones = rank.send(np.zeros((300, 512), dtype)), rank.send(np.ones(512, dtype))
        for eps in (1e-6, 0):
            for got in rank.comm.qk_norm(zeros, zeros, ones, ones, eps):
                assert not rank.fetch(got).any()


CONTRACT = [
    adds_in_rank_order,
    no_payload_looks_absent,
    sizes_alternate_with_a_slow_rank,
    rmsnorm_is_its_steps,
    qk_norm_is_of_whole_rows,
    qk_norm_of_zeros_is_zeros,
]


def whole_contract(rank):
    for program in CONTRACT:
        program(rank)
    return rank.takers("all_reduce", rank.send(np.zeros(8, "f4")))


def through_the_host(rank):
    terms = np.random.default_rng(5).normal(size=(rank.comm.size, 70_001)).astype("f4")
    x = rank.send(terms[rank.comm.rank])
    assert rank.context.explain("all_reduce", rank.comm, x)["on_host"]
    assert_same(rank.fetch(rank.comm.all_reduce(x, out=x)), ordered_sum(terms))
    qk_norm_of_zeros_is_zeros(rank)


# ---- On the host alone ----


def ranks_lie_differently(rank):
    terms = np.random.default_rng(3).normal(size=(rank.comm.size, 301, 170)).astype("f4")
    own = terms[rank.comm.rank]
    views = own.copy(), np.asfortranarray(own), own[::-1].copy()[::-1], own.repeat(2, 1)[:, ::2]
    x = views[rank.comm.rank % len(views)]
    assert_same(rank.comm.all_reduce(x, out=x), ordered_sum(terms))


def a_forked_child_is_refused_and_does_no_harm(rank):
    x = np.ones(4, "f4")
    if child := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        assert (rank.comm.all_reduce(x) == rank.comm.size).all()
        return
    try:
        rank.comm.all_reduce(x)
    except opdock.Error as error:
        os._exit(7 if "does not survive a fork" in str(error) else 1)
    os._exit(1)


def soak(rank, calls=100_000):
    comm = rank.comm
    counts = (2 ** (18 * np.random.default_rng(4).random(calls) ** 3)).astype(int)
    delays = np.random.default_rng(comm.rank).random(calls)
    ramp = np.arange(1 << 18, dtype="i4")
    summed = ramp * comm.size + sum(range(comm.size))
    for call, (count, delay) in enumerate(zip(counts, delays, strict=True)):
        x = ramp[:count] + (call + comm.rank)
        if delay < 0.002:
            time.sleep(delay)
        got = comm.all_reduce(x, out=x if call % 2 else None)
        assert (got - summed[:count] == call * comm.size).all(), call


# ---- Failures. Each returns the message, once it has seen that it sticks. ----


def failure_of(rank, call):
    try:
        rank.fetch(call())
    except opdock.Error as error:
        first = str(error)
    else:
        raise AssertionError("the call did not fail")
    for later in (rank.comm.check, lambda: rank.comm.all_reduce(rank.send(np.zeros(4, "f4")))):
        try:
            later()
        except opdock.Error as error:
            assert first.rpartition(": ")[2] in str(error)
        else:
            raise AssertionError("the failure did not stick")
    return first


def last_rank_is_killed_mid_call(rank):
    comm, x = rank.comm, rank.send(np.zeros(1 << 22, "f4"))
    rank.fetch(comm.all_reduce(x, out=x))
    if comm.rank == comm.size - 1:
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGKILL)).start()

    def until_it_fails():
        while True:
            rank.fetch(comm.all_reduce(x, out=x))

    return failure_of(rank, until_it_fails)


def last_rank_is_late(rank):
    x = rank.send(np.zeros(100, "f4"))
    if rank.comm.rank < rank.comm.size - 1:
        return failure_of(rank, lambda: rank.comm.all_reduce(x))
    time.sleep(float(os.environ.get("LATE_SECONDS", 2.5)))
    return None


def sizes_differ(rank):
    x = rank.send(np.zeros(300_000 if rank.comm.rank else 100, "f4"))
    return failure_of(rank, lambda: rank.comm.all_reduce(x))


def one_rank_is_empty(rank):
    x = rank.send(np.zeros(rank.comm.rank and 100, "f4"))
    return failure_of(rank, lambda: rank.comm.all_reduce(x))


def dtypes_differ(rank):
    x = rank.send(np.zeros(100, "i4" if rank.comm.rank else "f4"))
    return failure_of(rank, lambda: rank.comm.all_reduce(x))


def ops_differ(rank):
    comm, x = rank.comm, rank.send(np.zeros(64, "f4"))
    if comm.rank:
        return failure_of(rank, lambda: comm.all_reduce_rmsnorm(x, x, x, 1)[0])
    return failure_of(rank, lambda: comm.all_reduce(x))


def shapes_differ(rank):
    x = rank.send(np.zeros((3, 2) if rank.comm.rank else (2, 3), "f4"))
    return failure_of(rank, lambda: rank.comm.all_reduce(x))


def leading_axes_differ(rank):
    x = rank.send(np.zeros((3, 2, 8) if rank.comm.rank else (2, 3, 8), "f4"))
    weight = rank.send(np.zeros(8, "f4"))
    return failure_of(rank, lambda: rank.comm.all_reduce_rmsnorm(x, x, weight, 1)[0])


def eps_differs(rank):
    x, eps = rank.send(np.zeros(64, "f4")), 1e-5 if rank.comm.rank else 1e-6
    return failure_of(rank, lambda: rank.comm.all_reduce_rmsnorm(x, x, x, eps)[0])


def qk_eps_differs(rank):
    x, eps = rank.send(np.zeros(64, "f4")), 1e-5 if rank.comm.rank else 1e-6
    return failure_of(rank, lambda: rank.comm.qk_norm(x, x, x, x, eps)[0])


def last_rank_is_refused_a_call(rank):
    """Its next call must not be taken for that one."""
    comm, x, bad = rank.comm, rank.send(np.ones(4, "f4")), rank.send(np.ones(3, "f4"))
    if comm.rank == comm.size - 1:
        with contextlib.suppress(ValueError):
            comm.all_reduce(x, out=bad)
    return failure_of(rank, lambda: comm.all_reduce(x))


def last_rank_forks_and_is_killed(rank):
    if rank.comm.rank == rank.comm.size - 1:
        if not os.fork():
            time.sleep(4)
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)
    return failure_of(rank, lambda: rank.comm.all_reduce(rank.send(np.ones(4, "f4"))))


def ctrl_c_ends_the_first_ranks_wait(rank):
    """The last rank is busy, and the others wait for it. A handler that returns ends nothing."""
    comm, x, handled = rank.comm, rank.send(np.ones(4, "f4")), []
    if comm.rank == comm.size - 1:
        time.sleep(1.5)
        return None
    if comm.rank:
        return failure_of(rank, lambda: comm.all_reduce(x))

    def press_later(*_):
        handled.append(True)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, press_later)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        comm.all_reduce(x)
    except KeyboardInterrupt:
        assert handled
        return failure_of(rank, comm.check)
    raise AssertionError("the call was not interrupted")


def first_rank_aborts_its_own_wait(rank):
    if rank.comm.rank:
        time.sleep(1.5)
        return None
    x = rank.send(np.zeros(100, "f4"))
    threading.Timer(0.2, rank.comm.abort).start()
    return failure_of(rank, lambda: rank.comm.all_reduce(x))


def first_rank_aborts_the_others(rank):
    x = rank.send(np.zeros(100, "f4"))
    if not rank.comm.rank:
        time.sleep(0.2)
        rank.comm.abort()
    return failure_of(rank, lambda: rank.comm.all_reduce(x))


DISAGREEMENTS = [sizes_differ, one_rank_is_empty, dtypes_differ, ops_differ]
DISAGREEMENTS += [shapes_differ, leading_axes_differ, eps_differs, qk_eps_differs]

if __name__ == "__main__":
    from mpi4py import MPI

    for each in sys.argv[2:]:
        context = opdock.Context()
        made = opdock.Comm.from_mpi(MPI.COMM_WORLD, timeout=float(sys.argv[1]), context=context)
        results = MPI.COMM_WORLD.gather(globals()[each](Rank(made, context)))
        if results:
            print(each, results, flush=True)
