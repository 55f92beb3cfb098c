"""What the cuda plugin's transports decide, on the fake GPUs of tests/fakes/gpus.h."""

import gc
import os
import signal
import threading
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from worlds import KILLED, in_processes, in_threads

import opdock

LIBRARY = Path(opdock.__file__).parents[2] / "tests" / "fakes" / "gpus.so"
pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="built without CUDA")
SMALL = 1 << 20
MULTIPROCESSORS = 132


class Gpus:
    def __init__(self, folder, monkeypatch):
        self.config, self._log, self._patch = folder / "site.config", folder / "log", monkeypatch
        (folder / "cuda.yaml").write_text(
            f'manifest: 1\nname: cuda\nversion: 1.0.0\nabi: "1.0"\n'
            f"library: {LIBRARY}\ndevices: cuda"
        )
        (folder / "cuda.yaml").chmod(0o644)
        self.config.write_text("config: 1\nplugins: {paths: [.]}")
        self._log.touch()
        monkeypatch.setenv("FAKE_GPUS_LOG", str(self._log))

    def have(self, traits):
        self._patch.setenv("FAKE_GPUS", traits)

    def logged(self, first=""):
        return [line for line in self._log.read_text().splitlines() if line.startswith(first)]

    def in_processes(self, program, traits="", **options):
        environment = {"FAKE_GPUS": traits, "FAKE_GPUS_LOG": str(self._log)}
        options |= {"device": "cuda:{rank}", "workspace": SMALL}
        return in_processes(program, 2, self.config, environment, **options)

    def ranks(self, traits, tamper=lambda mine: mine, **options):
        """Two communicators, or the messages of their failures."""
        self.have(traits)
        self.context = opdock.Context(self.config)
        options |= {"context": self.context, "workspace": SMALL}

        def create(rank, gather):
            try:
                return opdock.Comm(rank, 2, lambda m: gather(tamper(m)), f"cuda:{rank}", **options)
            except opdock.Error as error:
                return str(error)

        return in_threads(create, 2)

    def array(self, shape=8, dtype="f4"):
        return self.context.asarray(np.zeros(shape, dtype), "cuda:0")


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    gc.collect()
    made = Gpus(tmp_path, monkeypatch)
    yield made
    assert not made.logged("breach")


def reasons(context, comm):
    x = context.asarray(np.zeros(8, "f4"), comm.device)
    explained = context.explain("all_reduce", comm, x)
    return explained["chosen"], {
        each["name"]: each.get("reason") for each in explained["candidates"]
    }


def route(rank):
    return reasons(rank.context, rank.comm)


# ---- Peer memory ----


def test_sound_peer_memory_is_used(gpus):
    assert [chosen for chosen, _ in gpus.in_processes(route)] == ["cuda/push"] * 2


@pytest.mark.parametrize(
    ("traits", "words"),
    [
        ("no_atomics", "has no native atomics"),
        ("hidden", "is not visible here"),
        ("lost_writes", "did not read what rank 1 wrote to rank 0's memory"),
    ],
)
def test_doubtful_peer_memory_routes_to_nccl(gpus, traits, words):
    for chosen, why in gpus.in_processes(route, traits):
        assert chosen == "cuda/nccl"
        assert words in why["cuda/push"]


def mapped():
    return Path("/proc/self/maps").read_text().count("fake_gpu")


def outlive_the_other(rank):
    if rank.comm.rank:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.2)
    before = mapped()
    rank.comm.abort()  # which writes to the other's workspace
    rank.comm.close()
    return before, mapped()


def test_a_dead_ranks_memory_stays_until_the_others_close(gpus):
    assert gpus.in_processes(outlive_the_other, timeout=1000) == [(2, 0), KILLED]


# ---- Multicast ----


def test_every_rank_joins_one_multicast_object_and_wrong_sums_decline_it(gpus):
    for _, why in gpus.in_processes(route, "multicast", open_all=True):
        assert "its test gave wrong sums" in why["cuda/multicast"]
    first, second = gpus.logged("joined")
    assert first == second


def test_multicast_is_not_offered_from_older_ptx(gpus):
    comm, _ = gpus.ranks("multicast old_ptx", open_all=True)
    assert "older code was loaded" in reasons(gpus.context, comm)[1]["cuda/multicast"]
    assert not gpus.logged("joined")


def test_a_descriptor_without_the_secret_is_dropped_and_no_file_stays_open(gpus):
    def spoil_the_secret(mine):
        name = int.from_bytes(mine[12:20], "little")  # of the socket, if this is its round
        is_mailbox = f"opdock-{name:016x}" in Path("/proc/net/unix").read_text()
        return mine[:20] + bytes(8) + mine[28:] if is_mailbox else mine

    before = len(os.listdir("/proc/self/fd"))
    comms = gpus.ranks("multicast", spoil_the_secret, open_all=True)
    assert "did not arrive" in reasons(gpus.context, comms[0])[1]["cuda/multicast"]
    comms.clear()
    assert len(os.listdir("/proc/self/fd")) == before


# ---- Communicators that share a GPU ----


def add_communicator(gpus, comms):
    comms.append(opdock.Comm(0, 1, lambda m: [m], "cuda", workspace=16 << 20, context=gpus.context))


def launches(gpus, call):
    """The most blocks of a launch, and whether the next kernel may come early."""
    before = len(gpus.logged("launch"))
    call()
    lines = [[int(word) for word in line.split()[1:]] for line in gpus.logged("launch")[before:]]
    blocks = [block for first, count, *_ in lines for block in range(first, first + count)]
    assert blocks == list(range(-1, lines[0][2]))
    assert all(first < 0 or first % max(parts, 1) == 0 for first, _, _, parts, _ in lines)
    return max(count for _, count, *_ in lines), any(line[4] for line in lines)


def test_all_communicators_blocks_fit_on_the_gpu_at_once(gpus):
    gpus.context, comms = opdock.Context(gpus.config), []
    x, rows, weight = gpus.array(131 * 4096), gpus.array((8, 8192)), gpus.array(8192)
    for count in range(1, 6):
        add_communicator(gpus, comms)
        for comm in comms:
            most, early = launches(gpus, lambda c=comm: c.all_reduce(x, impl="cuda/pull"))
            assert (most, early) == (MULTIPROCESSORS // count, count == 1)
            most, _ = launches(gpus, lambda c=comm: c.all_reduce_rmsnorm(rows, rows, weight, 0))
            assert most <= MULTIPROCESSORS // count
    for comm in comms[:-1]:
        comm.close()
    assert launches(gpus, lambda: comms[-1].all_reduce(x, impl="cuda/pull")) == (132, True)


def test_graphs_of_younger_communicators_leave_the_oldest_room(gpus):
    gpus.context, comms, captured = opdock.Context(gpus.config), [], []
    gpus.have("capturing")
    x = gpus.array(131 * 4096)
    for _ in range(6):
        add_communicator(gpus, comms)
        captured.append(launches(gpus, lambda: comms[-1].all_reduce(x, impl="cuda/pull"))[0])
    assert captured[:2] == [132, 66]
    assert sum(captured[1:]) <= MULTIPROCESSORS - 16


# ---- NCCL. The fixture fails a test that breaks its rules. ----


def test_nccl_gets_bf16_and_is_flushed_before_it_is_destroyed(gpus):
    comms = gpus.ranks("no_atomics")
    comms[0].all_reduce(gpus.array(8, ml_dtypes.bfloat16))
    comms[0].close()
    assert gpus.logged()[-3:] == ["sum 9", "finalize", "destroy"]


def test_nccl_before_2_14_is_declined(gpus):
    assert all("needs NCCL 2.14 or later" in each for each in gpus.ranks("no_atomics old_nccl"))


@pytest.mark.parametrize("trait", ["init_hangs", "call_hangs", "kernel_hangs"])
def test_nccls_set_up_obeys_the_timeout(gpus, trait):
    assert all("timed out" in each for each in gpus.ranks(f"no_atomics {trait}", timeout=0.2))
    assert gpus.logged("abort") == ["abort"] * 2


def test_a_call_that_nccl_never_queues_times_out(gpus):
    comm, _ = gpus.ranks("no_atomics", timeout=1)
    gpus.have("call_hangs")
    with pytest.raises(opdock.Error, match="timed out"):
        comm.all_reduce(gpus.array())
    comm.close()
    assert gpus.logged("abort")


def test_nccl_is_aborted_only_once_its_caller_has_left(gpus):
    comm, _ = gpus.ranks("no_atomics")
    gpus.have("slow_call")
    threading.Timer(0.1, comm.abort).start()
    with pytest.raises(opdock.Error, match="rank 0 aborted"):
        comm.all_reduce(gpus.array())
    comm.close()
    assert gpus.logged("abort")
