"""Streams, graphs and allocators. Each stream test stalls its stream first, so that work on any
other would run too early."""

import numpy as np
import pytest
import torch
from arrays import Managed

import opdock

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
STALL = 200_000_000  # cycles


@pytest.fixture(autouse=True)
def loaded_kernels():
    """Loading a kernel waits for the GPU, which would hide a wrong stream."""
    ones = torch.ones(1000, device="cuda")
    opdock.gt(ones.fill_(2), 1).all()
    opdock.gt(ones, ones.add_(1)).clone()
    torch.cuda._sleep(1)
    torch.cuda.synchronize()


def test_pytorchs_current_stream_is_used_and_not_waited_for():
    a = torch.zeros(1000, device="cuda")
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        opdock.gt(a, 1)  # so that the stream's pool has a block
        torch.cuda._sleep(STALL)
        mask = opdock.gt(a.fill_(2), 1)
        assert not stream.query()
        assert mask.all()


def test_cupys_current_stream_is_used():
    cupy = pytest.importorskip("cupy")
    a = cupy.zeros(1000, "f4")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        a.fill(1)  # which compiles its kernel
        opdock.gt(a, 1)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(STALL)
        a.fill(2)
        mask = opdock.gt(a, 1)
        assert not stream.done
        assert mask.get().all()


def test_a_second_librarys_stream_is_waited_for():
    cupy = pytest.importorskip("cupy")
    ones, a = cupy.ones(1000, "f4"), torch.zeros(1000, device="cuda")
    opdock.lt(ones, a)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(STALL)
        assert opdock.lt(ones, a.fill_(2)).get().all()


def test_jax_work_that_is_still_queued():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 300, lambda _, y: y @ x, x) * 2)
    eye = jax.numpy.eye(2048)
    assert opdock.gt(slow(eye), 1).sum() == 2048
    assert opdock.gt(slow(-eye), -1).sum() == 2048 * 2047


def test_a_graph_replays_on_new_data(with_fake):
    context = with_fake("detour", "provides: cuda")
    a = torch.zeros(1 << 20, device="cuda")
    graph = torch.cuda.CUDAGraph()
    context.lt(a, 0)
    with torch.cuda.graph(graph):
        blend = context.copy(context.lerp(a, a + 4, np.float32(0.25)), impl="detour")
        mask = context.lt(blend, 3)
    for value in range(4):
        a.fill_(value)
        graph.replay()
        assert (blend == value + 1).all()
        assert (mask == (value < 2)).all()


def test_a_context_may_open_and_close_inside_a_capture():
    a = torch.zeros(8, device="cuda", dtype=torch.int16)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        mask = opdock.Context().lt(a, 1)
    graph.replay()
    assert mask.all()


def test_scratch_comes_from_pytorchs_allocator(with_fake):
    context = with_fake("detour", "provides: cuda")
    a, out = torch.rand(1 << 22, device="cuda"), torch.empty(1 << 22, device="cuda")
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    context.copy(a, out=out, impl="detour")
    assert torch.cuda.max_memory_allocated() - before >= a.nbytes
    assert torch.cuda.memory_allocated() == before
    assert torch.equal(a, out)


def test_inputs_are_not_copied():
    a = torch.rand(1024, 1024, device="cuda")
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    mask = opdock.lt(a.T, a[0])
    assert torch.cuda.max_memory_allocated() - before == mask.nbytes


def test_arrays_on_different_devices():
    a = torch.ones(3, device="cuda")
    with pytest.raises(ValueError, match="a is on cuda:0 and b is on cpu:0"):
        opdock.lt(a, a.cpu())
    with pytest.raises(ValueError, match="out is on cpu:0 and a is on cuda:0"):
        opdock.lt(a[0], 1, out=torch.tensor(True))
    assert opdock.lt(torch.tensor(0.5), a).all()
    assert opdock.lt(a.cpu().pin_memory(), 2).device.type == "cpu"


def test_opdocks_own_arrays():
    a = opdock.asarray(np.arange(6.0).reshape(2, 3).T, device="cuda")
    mask = opdock.lt(a, np.float32(2))
    assert mask.device == "cuda:0"
    assert torch.from_dlpack(mask).tolist() == mask.numpy().tolist() == [[1, 0], [1, 0], [0, 0]]
    tensor = torch.arange(6, device="cuda").view(2, 3).T
    assert torch.from_dlpack(opdock.asarray(tensor)).data_ptr() == tensor.data_ptr()
    assert opdock.asarray(tensor, device="cpu").numpy().tolist() == tensor.tolist()


@pytest.mark.parametrize("impl", ["cuda/block", "cuda/split", "cuda/radix", "cuda/sort"])
def test_a_captured_selection_is_right_on_new_data(impl):
    x = torch.randn(3, 70000, device="cuda")
    opdock.topk(x, 40, impl=impl)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values, _ = opdock.topk(opdock.topk(x, 900, impl=impl)[0], 40, largest=False, impl=impl)
    for _ in range(5):
        x.normal_()
        graph.replay()
        assert torch.equal(values, x.topk(900).values.flip(-1)[:, :40])


def test_managed_memory_runs_on_the_gpu_that_the_driver_names():
    last = f"cuda:{torch.cuda.device_count() - 1}"
    a = torch.arange(3, device=last)
    torch.cuda.synchronize(last)
    result = opdock.lt(Managed(a), 1)
    assert (result.device, result.numpy().tolist()) == (last, [True, False, False])
    with pytest.raises(ValueError, match="claims to be in managed memory"):
        opdock.lt(Managed(np.ones(3)), 1)
