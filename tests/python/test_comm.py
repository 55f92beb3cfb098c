"""Creating, using and closing an opdock.Comm, with ranks as threads."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from worlds import in_threads, local_comms

import opdock

X, W = np.ones((2, 4), "f4"), np.ones(4, "f4")


def alone(mine):
    return [mine]


@pytest.fixture
def comm():
    return opdock.Comm(0, 1, alone)


def errors_of(create, size):
    def attempt(rank, gather):
        with pytest.raises((ValueError, opdock.Error)) as caught:
            create(rank, gather)
        return str(caught.value)

    return in_threads(attempt, size)


def test_results_have_the_callers_array_type():
    comms = local_comms(2)
    arrays = torch.ones(3), np.full(3, 2, "f4")
    sums = in_threads(lambda rank, _: comms[rank].all_reduce(arrays[rank]), 2)
    assert [type(each) for each in sums] == [torch.Tensor, np.ndarray]
    assert [each.tolist() for each in sums] == [[3, 3, 3]] * 2
    assert repr(comms[1]) == "<opdock.Comm rank 1 of 2 on cpu:0>"


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((2, 2, alone), ValueError, "no rank 2 of 2"),
        ((0.0, 1, alone), TypeError, "integer"),
        ((0, 1, None), TypeError, "must be a function"),
        ((0, 1, lambda mine: mine), TypeError, "list of bytes"),
        ((0, 2, alone), ValueError, "each of 2 ranks"),
        ((0, 2, lambda mine: [mine, mine]), opdock.Error, "rank 0 of 2 where rank 1 of 2"),
        ((0, 1, lambda mine: 1 / 0), ZeroDivisionError, "division"),
        ((0, 1, alone, "gpu"), opdock.SettingError, "gpu"),
        ((0, 1, alone, "cpu", 0), ValueError, "above 0"),
        ((0, 1, alone, "cpu", float("inf")), ValueError, "at most 1e9"),
    ],
)
def test_a_bad_creation_says_why(arguments, error, words):
    with pytest.raises(error, match=words):
        opdock.Comm(*arguments)


@pytest.mark.parametrize(
    ("op", "arguments", "error", "words"),
    [
        ("all_reduce", (X > 0,), TypeError, "not bool"),
        ("all_reduce_rmsnorm", (X.astype("i4"), X, W, 0), TypeError, "x must be f16"),
        ("all_reduce_rmsnorm", (X, X[:1], W, 0), ValueError, r"f32\[1,4\] and x is f32\[2,4\]"),
        ("all_reduce_rmsnorm", (X, X, W[:3], 0), ValueError, "as long as a row"),
        ("all_reduce_rmsnorm", (X, X, W.astype("f2"), 0), TypeError, "dtype or f32"),
        ("all_reduce_rmsnorm", (X, X, W, -1), ValueError, "eps must"),
        ("qk_norm", (X, X[:1], W, W, 0), ValueError, "same tokens"),
        ("qk_norm", (X, X, W, W, float("nan")), ValueError, "eps must"),
        ("qk_norm", (X[0, 0], X, W, W, 0), ValueError, "as long as a row"),
    ],
)
def test_a_bad_call_says_why_and_does_not_stick_to_a_lone_rank(comm, op, arguments, error, words):
    with pytest.raises(error, match=words):
        getattr(comm, op)(*arguments)
    assert (comm.all_reduce(X) == X).all()


READ_ONLY = np.broadcast_to(X, X.shape)
REFUSALS = {
    "in validation": lambda comm: comm.all_reduce(X, out=W.copy()),
    "in planning the output": lambda comm: comm.all_reduce(X > 0),
    "in routing": lambda comm: comm.all_reduce(X, out=X.copy(), impl="cpu/mpi"),
    "an unknown impl": lambda comm: comm.all_reduce(X, impl="nobody/nothing"),
    "a read-only output": lambda comm: comm.all_reduce(X, out=READ_ONLY),
    "no array": lambda comm: comm.all_reduce("x"),
    "the method's signature": lambda comm: comm.all_reduce(X, output=X),
    "the function's signature": lambda comm: opdock.call("all_reduce", x=X, comm=comm, output=X),
    "arguments out of order": lambda comm: opdock.call("all_reduce", X, comm),
    "another context": lambda comm: opdock.Context().all_reduce(comm, X, out=X.copy()),
}


@pytest.mark.parametrize("refused", REFUSALS.values(), ids=REFUSALS)
def test_a_refused_call_fails_every_rank(refused):
    comms = local_comms(2, timeout=5)
    with pytest.raises((TypeError, ValueError, opdock.Error)) as caught:
        refused(comms[1])
    assert "aborted" not in str(caught.value)
    for comm in comms:
        with pytest.raises(opdock.Error, match="rank 1 aborted"):
            comm.all_reduce(X)


def test_a_question_or_another_ops_mistake_fails_nothing():
    comm, _ = local_comms(2)
    with pytest.raises(TypeError):
        opdock.explain("all_reduce", comm, X > 0)
    with pytest.raises(TypeError):
        opdock.lt(comm, X)
    comm.check()


def test_zeros_of_either_sign_are_one_eps():
    comms = local_comms(2)
    results = in_threads(lambda r, _: comms[r].qk_norm(X, X, W, W, (0.0, -0.0)[r])[0], 2)
    assert (np.array(results) == 1).all()


def test_the_ops_run_on_threads_with_64_kib_of_stack():
    program = """if True:
        import threading, numpy as np
        from worlds import in_threads, local_comms
        comms, x = local_comms(3), np.ones((40, 6000), "f2")[:, ::2]
        def run(comm):
            sums = comm.all_reduce(x), comm.all_reduce_rmsnorm(x, x, x[0], 0)[1]
            return [float(each.max()) for each in (*sums, comm.qk_norm(x, x, x[0], x[0], 0)[0])]
        threading.stack_size(64 << 10)
        print(in_threads(lambda rank, _: run(comms[rank]), 3))"""
    command = [sys.executable, "-c", program]
    printed = subprocess.check_output(command, cwd=os.path.dirname(__file__), text=True)
    assert printed == f"{[[3.0, 4.0, 1.0]] * 3}\n"


@pytest.mark.parametrize(
    ("backends", "has_gpu", "device"),
    [
        ("cpu:gloo,cuda:nccl", True, "cuda:3"),
        ("cuda:nccl", True, "cuda:3"),
        ("cpu:gloo,cuda:nccl", False, "cpu"),
        ("cpu:gloo,cuda:gloo", True, "cpu"),
    ],
)
def test_from_torch_finds_the_device_of_a_default_group(monkeypatch, backends, has_gpu, device):
    class Unopened(opdock.Comm):
        def __init__(self, rank, size, all_gather, device, timeout):
            self.device = device

    torch.distributed.init_process_group(store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        monkeypatch.setattr(torch.distributed, "get_backend_config", lambda group: backends)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
        assert Unopened.from_torch().device == device
    finally:
        monkeypatch.undo()
        torch.distributed.destroy_process_group()


def test_only_the_in_place_forms_may_overlap(comm):
    x, residual = X.copy(), X.copy()
    with pytest.raises(ValueError, match="overlaps"):
        comm.all_reduce_rmsnorm(x, residual, W, 0, out=(residual, x))


def test_a_collective_needs_an_open_communicator_of_its_context(comm):
    with pytest.raises(TypeError, match=r"comm must be an opdock\.Comm, not int"):
        opdock.call("all_reduce", 2, X)
    with pytest.raises(ValueError, match="of another context"):
        opdock.Context().all_reduce(comm, X)
    comm.close()
    with pytest.raises(ValueError, match="comm is closed"):
        comm.all_reduce(X)


def test_a_second_thread_is_refused_while_a_call_waits():
    first, second = local_comms(2)
    errors = errors_of(lambda *_: first.all_reduce(X), 2)
    assert errors.count("all_reduce: another thread is in a call on the communicator") == 1
    with pytest.raises(opdock.Error, match="rank 0 aborted"):
        second.all_reduce(X)


def test_a_rank_that_closes_is_named_and_no_file_stays_open():
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    first, second = local_comms(2)
    second.close()
    with pytest.raises(opdock.Error, match="rank 1 has died, or has left"):
        first.all_reduce(X)
    first.close()
    assert len(os.listdir("/proc/self/fd")) == before


def test_one_ranks_bad_terms_fail_them_all():
    errors = errors_of(lambda r, gather: opdock.Comm(r, 2, gather, workspace=r or 1 << 20), 2)
    assert all("workspace must have" in each for each in errors)
    assert errors[0].startswith("rank 1: ")
    errors = errors_of(lambda r, gather: opdock.Comm(r, 2, gather, workspace=1 << 20 + r), 2)
    assert all("rank 1 on cpu with a workspace of 2097152" in each for each in errors)


def test_ranks_whose_routes_differ_are_refused(tmp_path):
    config = tmp_path / "site.yaml"
    config.write_text("config: 1\nplugins: {deny: [cpu/portable]}")
    contexts = opdock.Context(), opdock.Context(config)
    errors = errors_of(lambda r, gather: opdock.Comm(r, 2, gather, context=contexts[r]), 2)
    assert all(
        "route collectives differently" in each or "lacks cpu/shared" in each for each in errors
    )


def test_with_no_engine_9_ranks_hear_what_each_transport_lacked():
    errors = errors_of(lambda rank, gather: opdock.Comm(rank, 9, gather), 9)
    assert all("no collective can run" in each and "up to 8 ranks" in each for each in errors)


def test_ranks_on_two_nodes_do_not_share_memory():
    with open("/proc/sys/kernel/random/boot_id", "rb") as file:
        node = file.read().strip()

    def create(rank, gather):
        opdock.Comm(rank, 2, lambda mine: gather(mine.replace(node, node[::-1]) if rank else mine))

    assert all("ranks 0 and 1 are on different nodes" in each for each in errors_of(create, 2))


def test_a_device_with_no_collectives_points_to_the_fallback(toy):
    with pytest.raises(opdock.Error, match="fallback: host"):
        opdock.Comm(0, 1, alone, "toy", context=toy)
