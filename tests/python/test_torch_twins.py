"""The shim runs a topk or multinomial itself, once Python has run one like it."""

import contextvars
import gc
import os
from functools import partial

import pytest
import torch
from dropin import DEVICES, assert_alike, by_twin, outcome, runs

import opdock
from opdock.torch import enable, stats

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
everywhere = pytest.mark.parametrize("device", DEVICES)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@everywhere
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
@pytest.mark.parametrize("largest", [False, True])
def test_topk_gives_what_pytorch_does(device, dtype, largest):
    torch.manual_seed(0)
    x = (torch.randperm(240, device=device) - 120).to(dtype).view(4, 6, 10)
    for view, dim in [(x, -1), (x, 0), (x.permute(2, 0, 1)[1:, :, ::2], 1), (x[1, 2], 0)]:
        call = partial(view.topk, 3, dim, largest)
        assert_alike(by_twin(call), call())


@everywhere
def test_topk_takes_its_scratch_from_pytorch_and_gives_it_back(device):
    x = torch.randn(2, 1 << 20, device=device)
    assert opdock.explain("topk", x, 1 << 12)["scratch_bytes"]
    gc.collect()
    before = torch.cuda.memory_allocated() if x.is_cuda else 0
    assert_alike(by_twin(lambda: x.topk(1 << 12).values), x.topk(1 << 12).values)
    assert not x.is_cuda or torch.cuda.memory_allocated() == before


@everywhere
def test_a_gradient_flows_through_topk(device):
    x = torch.randn(5, 40, device=device, requires_grad=True)

    def gradient():
        return torch.autograd.grad(x.topk(4).values.square().sum(), x)

    assert_alike(by_twin(gradient, only="topk"), gradient())


@everywhere
def test_multinomial_draws_several_under_autocast(device):
    p = torch.rand(4, 30, device=device, dtype=torch.bfloat16).float()

    def draws():
        torch.manual_seed(1)
        with torch.autocast(device):
            return p.multinomial(5), p.bfloat16().multinomial(1)

    assert_alike(by_twin(draws), draws())


@everywhere
def test_a_call_that_differs_is_not_taken_for_the_known_one(device):
    x = torch.rand(6, 20, device=device)
    calls = [partial(x.topk, 21), partial(x.topk, 3, 2), partial(x.bool().topk, 3)]
    calls += [partial(x.multinomial, 21), partial(x.int().multinomial, 3)]
    if x.is_cuda:
        calls.append(partial(x.multinomial, 3, generator=torch.Generator("cpu")))
    with enable(always=True, shim=True):
        x.topk(3), x.multinomial(3)
        got = [outcome(call) for call in calls]
    for each, call in zip(got, calls, strict=True):
        assert isinstance(each, Exception)
        assert_alike(each, outcome(call))


def test_each_call_counts_once_and_a_refused_one_for_pytorch():
    p = torch.rand(6, 20)
    with enable(always=True, shim=True, only="topk multinomial"):
        stats(reset=True)
        for _ in range(3):
            p.topk(2), p.multinomial(1)
        with pytest.raises(RuntimeError, match="probabilit"):
            p.neg().multinomial(1)
    counted = stats(reset=True)
    assert runs(counted) == {"topk": 3, "multinomial": 3}
    assert counted["multinomial"]["torch"] == 1


def test_the_flags_of_a_task_hold():
    """The cpu keeps the workers that a call has asked for."""
    x = torch.randn(256, 1 << 13)

    def threads():
        return set(os.listdir("/proc/self/task"))

    with opdock.flags({"cpu.threads": 2}):
        few = contextvars.copy_context()
    with opdock.flags({"cpu.threads": 40}):
        many = contextvars.copy_context()
    tasks, seen = iter([few, many]), []
    by_twin(lambda: (next(tasks).run(x.topk, 2), seen.append(threads())))
    few.run(opdock.topk, x, 2)
    assert len(seen[1] - seen[0]) > 20


@needs_gpu
def test_it_runs_on_the_current_stream():
    x, side = torch.zeros(64, 4096, device="cuda"), torch.cuda.Stream()

    def late():
        x.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(1 << 26)
            x[:, 7] = 1
            return x.topk(1).indices.unique().tolist()

    assert by_twin(late, only="topk") == [7]


@needs_gpu
def test_a_graph_of_a_sampling_step_draws_anew_from_new_data():
    logits, graph = torch.randn(64, 1 << 15, device="cuda"), torch.cuda.CUDAGraph()

    def step():
        values, tokens = logits.topk(50)
        return tokens.gather(1, values.softmax(-1).multinomial(1))

    with enable(shim=True):
        step()
        with torch.cuda.graph(graph):
            drawn = step()
    for seed in range(3):
        logits.normal_()
        torch.manual_seed(seed)
        graph.replay()
        torch.manual_seed(seed)
        assert_alike(drawn, step())
