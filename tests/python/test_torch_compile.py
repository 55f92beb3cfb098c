"""The drop-in under torch.compile and torch.export."""

import json
from functools import partial

import pytest
import torch
from dropin import DEVICES, enabled, in_a_process, needs_gpu, runs
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attend

import opdock.torch

X = torch.randn(2, 4, 6, 16, generator=torch.Generator().manual_seed(0))
pytestmark = pytest.mark.filterwarnings("ignore")
assert_close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4, check_stride=True)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def with_a_break(x):
    best = attend(x, x, x, is_causal=True).topk(3).values
    if best.sum() > 0:  # ends a graph
        best = best.mT.contiguous().sort().values
    return best.exp(), x.argsort(stable=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_compiled_code_is_right_within_a_block_and_after_it(device, mode):
    x = X.to(device, copy=True).requires_grad_()

    def work(function):
        with mode():
            best, order = function(x)
            return best, order, *(torch.autograd.grad(best.sum(), x) if best.requires_grad else ())

    got, stats = enabled(lambda: work(torch.compile(with_a_break, backend="aot_eager")))
    assert_close(got, work(with_a_break))
    assert mode is torch.enable_grad or runs(stats).keys() >= {"topk", "sort"}
    torch.compiler.reset()
    assert_close(work(torch.compile(with_a_break, backend="aot_eager")), got)


def test_an_exported_graph_is_the_same_as_without_opdock():
    program = """
import torch, opdock
class Model(torch.nn.Module):
    def forward(self, x):
        attended = torch.nn.functional.scaled_dot_product_attention(x, x, x)
        ordered = x.argsort(), x.argsort(stable=True), x.topk(2)
        return attended.mT.contiguous().half(), ordered, x < 1
def graphs():
    exported = torch.export.export(Model(), (torch.randn(1, 2, 8, 4),))
    return exported.graph_module.code, exported.run_decompositions().graph_module.code
before = graphs()
with opdock.torch.enable(always=True):
    within = graphs()
print(before == within == graphs(), "argsort" in before[0], "argsort" in before[1])
"""
    assert in_a_process(program).stdout == "True True False\n"


def layer(q, k, mask):
    mixed = attend(q.transpose(1, 2), k, k, mask, is_causal=mask is None, scale=0.2)
    return mixed, mixed.flatten(1).topk(3).values, mixed.flatten(1).sort().values


@pytest.mark.parametrize(
    ("device", "backend", "masked"),
    [
        ("cpu", SDPBackend.FLASH_ATTENTION, False),
        ("cpu", SDPBackend.FLASH_ATTENTION, True),
        pytest.param("cuda", SDPBackend.FLASH_ATTENTION, False, marks=needs_gpu),
        pytest.param("cuda", SDPBackend.EFFICIENT_ATTENTION, True, marks=needs_gpu),
        pytest.param("cuda", SDPBackend.CUDNN_ATTENTION, True, marks=needs_gpu),
    ],
)
def test_inductors_graph_runs_on_opdock_at_any_length_until_it_is_off(device, backend, masked):
    dtype, tolerance = (torch.float32, 1e-4) if device == "cpu" else (torch.float16, 1e-2)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    for length in (24, 41):
        q, k = torch.randn(2, 2, length, 3, 32, device=device, dtype=dtype)
        mask = torch.rand(length, length, device=device) < 0.9 if masked else None
        args = q.clone(), k.transpose(1, 2).contiguous(), mask
        with sdpa_kernel(backend):
            got, stats = enabled(partial(compiled, *args), exclude="copy")
            assert_close(got, layer(*args), rtol=tolerance, atol=tolerance)
            assert_close(compiled(*args), got, rtol=tolerance, atol=tolerance)
        assert runs(stats) == {"attention": 1, "topk": 1, "sort": 1}
        assert not opdock.torch.stats()


@pytest.mark.parametrize("device", DEVICES)
def test_inductor_keeps_attention_whose_log_sum_exp_is_needed(device):
    x = X.to(device, copy=True).requires_grad_()

    def gradient(function):
        return torch.autograd.grad(function(x, x, x).sum(), x)

    got, stats = enabled(lambda: gradient(torch.compile(lambda *args: attend(*args))))
    assert_close(got, gradient(attend))
    assert "attention" not in runs(stats)


def test_inductor_gains_on_any_thread_beside_a_users_pass_and_its_cache_tells_on_from_off():
    program = """
import json, sys, torch, opdock
from concurrent.futures import ThreadPoolExecutor
opdock.torch.enable(always=True)
late = "torch._dynamo" not in sys.modules
from torch._inductor.custom_graph_pass import CustomGraphPass
class Own(CustomGraphPass):
    __call__ = lambda self, graph: None
    uuid = lambda self: "own"
x, seen = torch.randn(1, 2, 8, 16), []
def work(switch):
    torch.compiler.reset()
    torch._inductor.config.post_grad_custom_post_pass = Own()
    compiled = torch.compile(lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x))
    with switch():
        compiled(x)
    opdock.torch.stats(reset=True), compiled(x)
    seen.append("attention" in opdock.torch.stats())
with ThreadPoolExecutor(1) as pool:
    list(pool.map(work, [opdock.torch.disable, opdock.torch.enable, opdock.torch.disable]))
print(json.dumps([late, seen]))
"""
    assert json.loads(in_a_process(program).stdout) == [True, [False, True, False]]
