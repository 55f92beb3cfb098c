"""The collectives on a GPU: ranks as streams, as processes, and through NCCL."""

import functools
import gc
import random
import time

import numpy as np
import programs
import pytest
import torch
from arrays import Backend
from worlds import KILLED, Rank, in_processes, in_threads, local_comms

import opdock

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
TORCH = Backend("torch", "cuda")
OWN = ["cuda/push", "cuda/pull", "cuda/two_shot"]


class StreamRank(Rank):
    """A copy of pageable memory that waits behind a collective holds up the other ranks' copies."""

    def send(self, array):
        torch.cuda.current_stream().synchronize()
        return TORCH.send(array)

    def fetch(self, array):
        torch.cuda.current_stream().synchronize()
        return super().fetch(TORCH.fetch(array))


def on_streams(program, size, **options):
    """To allocate, or to launch a kernel for the first time, may wait for the GPU too."""
    gc.collect()
    context, streams = opdock.Context(), [torch.cuda.Stream() for _ in range(size)]
    comms = local_comms(size, device="cuda", context=context, **{"timeout": 20} | options)
    for count in (3, 700_001, 4096, 90_000):
        context.copy(torch.zeros(count, device="cuda"))
    for stream in streams:
        with torch.cuda.stream(stream):
            [torch.empty(each, device="cuda") for each in [1 << 25] + [1 << 17] * 64]

    def serve(rank, _):
        with torch.cuda.stream(streams[rank]):
            return program(StreamRank(comms[rank], context))

    return in_threads(serve, size)


@pytest.mark.parametrize(("size", "workspace"), [(2, 64), (3, 1), (4, 64), (8, 64)])
def test_the_contract_holds_on_streams(size, workspace):
    assert on_streams(programs.whole_contract, size, workspace=workspace << 20) == [OWN] * size


def test_the_contract_holds_between_processes():
    assert in_processes(programs.whole_contract, 2, device="cuda") == [OWN] * 2


@pytest.mark.parametrize("program", programs.DISAGREEMENTS)
def test_streams_that_disagree_all_fail(program):
    assert all("disagree" in each for each in on_streams(program, 3))


def test_a_call_that_one_stream_refuses_fails_on_all():
    failures = on_streams(programs.last_rank_is_refused_a_call, 3)
    assert all("rank 2 aborted" in each for each in failures)


def outlive_the_other(rank):
    """The kernel writes to the workspace of a rank that has closed, and whose process lives on."""
    x = rank.send(np.zeros(1 << 16, "f4"))
    rank.fetch(rank.comm.all_reduce(x))
    if rank.comm.rank:
        rank.comm.close()
        canary = torch.zeros(1 << 25, device="cuda")
        time.sleep(4)
        return int(canary.count_nonzero())
    time.sleep(2)
    x = rank.send(np.ones(1 << 16, "f4"))
    return programs.failure_of(rank, lambda: rank.comm.all_reduce(x))


def test_a_process_may_close_while_another_still_writes_to_it():
    failure, spoiled = in_processes(outlive_the_other, 2, device="cuda", timeout=1)
    assert "timed out waiting for rank 1" in failure
    assert spoiled == 0


def from_a_default_group(_):
    torch.distributed.init_process_group(store=torch.distributed.HashStore(), rank=0, world_size=1)
    device = opdock.Comm.from_torch().device
    torch.distributed.destroy_process_group()
    return device


def test_from_torch_picks_the_gpu_for_a_default_group():
    assert in_processes(from_a_default_group, 1) == ["cuda:0"]


def test_a_late_stream_is_named():
    *others, _ = on_streams(programs.last_rank_is_late, 3, timeout=0.5)
    assert all("timed out waiting for rank 2" in each for each in others)


def test_an_abort_releases_waiters():
    assert "rank 0 aborted" in on_streams(programs.first_rank_aborts_its_own_wait, 2)[0]
    (first, second), x = local_comms(2, device="cuda", timeout=20), torch.ones(8, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        second.all_reduce(x, out=x)
    first.abort()
    torch.cuda.synchronize()
    with pytest.raises(opdock.Error, match="rank 0 aborted"):
        second.check()


def test_a_process_killed_mid_call_is_named():
    first, last = in_processes(programs.last_rank_is_killed_mid_call, 2, device="cuda", timeout=2)
    assert last == KILLED
    assert "timed out waiting for rank 1" in first


def test_multicast_is_declined_on_one_gpu():
    comms = local_comms(2, device="cuda", open_all=True)
    candidates = opdock.explain("all_reduce", comms[0], torch.ones(8, device="cuda"))["candidates"]
    (reason,) = (each["reason"] for each in candidates if each["name"] == "cuda/multicast")
    assert "reports no multicast" in reason or "a GPU of its own" in reason


# ---- One thread queues every rank's work ----


class Streams:
    def __init__(self, size, **options):
        gc.collect()  # an earlier test's communicators would share the GPU, and close at any time
        self.comms = local_comms(size, device="cuda", **{"timeout": 20} | options)
        self.streams = [torch.cuda.Stream() for _ in self.comms]

    def __iter__(self):
        for comm, stream in zip(self.comms, self.streams, strict=True):
            with torch.cuda.stream(stream):
                yield comm

    def capture(self, work):
        graphs = []
        for comm, stream in zip(self.comms, self.streams, strict=True):
            graphs.append(torch.cuda.CUDAGraph())
            with torch.cuda.graph(graphs[-1], stream=stream):
                work(comm)
        return graphs

    def finish(self):
        torch.cuda.synchronize()
        for comm in self.comms:
            comm.check()


@pytest.mark.parametrize("size", [2, 4, 8])
def test_a_graph_replayed_1000_times_is_right_on_new_data(size):
    streams, weight = Streams(size), torch.ones(1024, device="cuda")
    xs, zeros = torch.zeros(size, 64, 1024, device="cuda"), torch.zeros(64, 1024, device="cuda")
    outs = torch.zeros(size, 7, 64, 1024, device="cuda")

    def work(comm):  # an odd number of calls, so that replays start on both parities
        x, out = xs[comm.rank], outs[comm.rank]
        for i, name in enumerate(OWN):
            comm.all_reduce(x, out=out[i], impl=name)
        comm.all_reduce_rmsnorm(x, zeros, weight, 0, out=(out[4], out[3]))
        comm.qk_norm(x, x, weight, weight, 0, out=(out[5], out[6]))

    graphs = streams.capture(work)
    for _ in range(1000):
        xs.random_(1, 1000)
        torch.cuda.synchronize()
        for comm in streams:
            graphs[comm.rank].replay()
        streams.finish()
        total = xs.sum(0)
        normed = (total * total.square().mean(-1, True).rsqrt()).expand_as(xs)
        split = xs * xs.square().mean((0, 2), True).rsqrt()
        assert (outs[:, :4] == total).all()
        assert torch.allclose(outs[:, 4:], torch.stack([normed, split, split], 1), rtol=1e-5)


@pytest.mark.parametrize("size", [2, 8])
def test_100000_calls_of_mixed_sizes_with_random_delays(size):
    """Each graph has 499 calls. The data change at each, and one rank's are strided."""
    streams, rng, longest = Streams(size), random.Random(0), 1 << 18
    plan = [(4 * int(2 ** (16 * rng.random() ** 2)), rng.choice(OWN)) for _ in range(499)]
    ramp = (torch.arange(longest, device="cuda") % 1000).float()
    xs = [
        (ramp + rank).repeat_interleave(1 + (rank == 1))[:: 1 + (rank == 1)] for rank in range(size)
    ]
    outs, rights = torch.zeros(size, longest, device="cuda"), sum(xs).repeat(size, 1)
    errors = torch.zeros(size, longest, device="cuda")

    def work(comm):
        x, out, right, error = (each[comm.rank] for each in (xs, outs, rights, errors))
        for count, name in plan:
            if rng.random() < 0.05:
                torch.cuda._sleep(rng.randrange(50_000))
            comm.all_reduce(x[:count], out=out[:count], impl=name)
            x[:count].add_(1)
            error[:count].add_(out[:count].ne_(right[:count]))
            right[:count].add_(size)

    graphs = streams.capture(work)
    for _ in range(201):
        for comm in streams:
            graphs[comm.rank].replay()
        streams.finish()
    assert rights[0, 0] > 100_000 * size
    assert not errors.any()


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("name", OWN)
def test_two_communicators_may_run_in_different_orders(name, captured):
    """Rank 0 of one and rank 1 of the other come first, with grids that would fill the GPU. Each
    graph is captured as soon as its communicator exists. The kernels for bf16 take the most
    registers, and so leave no room beside the one warp of a sync block."""
    x = torch.ones(1 << 23, device="cuda", dtype=torch.bfloat16)
    outs = x.new_zeros(2, 2, len(x))
    pairs, starts = [], []
    for out in outs:
        pairs.append(Streams(2, timeout=5))

        def work(comm, out=out):
            for _ in range(3):
                comm.all_reduce(x, out=out[comm.rank], impl=name)

        if captured:
            starts.append([graph.replay for graph in pairs[-1].capture(work)])
        else:
            starts.append([functools.partial(work, comm) for comm in pairs[-1].comms])
    torch.cuda.synchronize()
    for pair, rank in ((0, 0), (1, 1), (1, 0), (0, 1)):
        with torch.cuda.stream(pairs[pair].streams[rank]):
            starts[pair][rank]()
        time.sleep(0.02)
    for pair in pairs:
        pair.finish()
    assert (outs == 2).all()


@pytest.mark.parametrize("size", [2, 8])
def test_the_contract_holds_on_a_share_of_the_gpu(size):
    others = local_comms(3, device="cuda")
    assert on_streams(programs.whole_contract, size) == [OWN] * size
    del others


def test_after_a_failure_replays_leave_at_once():
    streams, x = Streams(2, timeout=0.2), torch.ones(1 << 20, device="cuda")
    outs = torch.zeros(2, 1 << 20, device="cuda")
    graph, _ = streams.capture(lambda comm: comm.all_reduce(x, out=outs[comm.rank]))
    graph.replay()
    with pytest.raises(opdock.Error, match="timed out waiting for rank 1"):
        streams.finish()
    outs.fill_(7)
    for _ in range(100):
        graph.replay()
    assert (outs == 7).all()


# ---- NCCL, whose ranks share a GPU if they seem to be on different hosts ----


def through_nccl(tmp_path, program, **options):
    config = tmp_path / "site.yaml"
    config.write_text("config: 1\nrules: [{match: {device: cuda}, prefer: cuda/nccl}]")
    environment = {"NCCL_HOSTID": "host{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"}
    environment |= {"NCCL_IB_DISABLE": "1", "NCCL_NVLS_ENABLE": "0", "LATE_SECONDS": "12"}
    return in_processes(
        program, 2, config, environment, device="cuda", workspace=1 << 20, **options
    )


def test_the_contract_holds_through_nccl(tmp_path):
    assert through_nccl(tmp_path, programs.whole_contract) == [["cuda/nccl", *OWN]] * 2


def on_the_threads_own_stream(rank):
    with torch.cuda.stream(torch.cuda.ExternalStream(2)):  # cudaStreamPerThread
        x = torch.zeros(1000, device="cuda")
        torch.cuda._sleep(20_000_000)
        return rank.comm.all_reduce(x.add_(1)).add_(1).unique().tolist()


def test_nccl_keeps_to_the_per_thread_stream(tmp_path):
    assert through_nccl(tmp_path, on_the_threads_own_stream) == [[3]] * 2


def test_nccl_takes_views_and_graphs(tmp_path):
    assert "timed out" in through_nccl(tmp_path, views_and_graphs, timeout=8)[0]


def views_and_graphs(rank):
    comm, whole = rank.comm, torch.zeros(601, 700, device="cuda")
    x = whole.T if comm.rank else whole.view(700, 601)
    out, graph = torch.empty(700, 601, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        comm.all_reduce(x, out=out)
    for turn in range(20):
        values = torch.arange(x.numel(), device="cuda").view(700, 601) + turn
        x.copy_(values)
        graph.replay()
        assert (out == 2 * values).all()
    if comm.rank:
        time.sleep(12)
        return None
    for _ in range(3):
        graph.replay()
    torch.cuda.synchronize()
    return programs.failure_of(rank, comm.check)


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (programs.sizes_differ, "disagree"),
        (programs.shapes_differ, "disagree"),
        (programs.eps_differs, "disagree"),
        (programs.qk_eps_differs, "disagree"),
        (programs.last_rank_is_refused_a_call, "another rank"),
        (programs.last_rank_is_late, "timed out"),
        (programs.last_rank_is_killed_mid_call, "another rank"),
        (programs.first_rank_aborts_its_own_wait, "rank 0 aborted"),
    ],
)
def test_failures_through_nccl_are_errors_too(tmp_path, program, words):
    assert words in through_nccl(tmp_path, program, timeout=8)[0]
