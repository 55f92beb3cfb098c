"""torch.ops.opdock.*, and both those and the drop-in under torch.compile and in CUDA graphs."""

import pytest
import torch
from dropin import DEVICES, assert_alike, enabled, runs
from torch.nn.functional import scaled_dot_product_attention as attend

import opdock.torch

OPS = torch.ops.opdock
X = torch.randn(2, 4, 6, 16, generator=torch.Generator().manual_seed(0))
LENGTHS = torch.tensor([5, 6], dtype=torch.int32)
CALLS = [
    *((f"{name}.Scalar", (X.mT, 0.5), {}) for name in ("lt", "le", "gt", "ge", "eq", "ne")),
    ("lt.Tensor", (X[0, 0, :, :1], X.half()), {}),
    ("lerp.Scalar", (X.half(), X.bfloat16()[0], 0.3), {}),
    ("lerp.Tensor", (X.half(), X.half()[0], X[0, 0, 0, 0]), {}),
    ("copy", (X.mT,), {}),
    ("copy", (X.mT,), {"dtype": torch.int8}),
    ("topk", (X, 2), {}),
    ("topk", (X.mT, 3, 1, False), {"index_dtype": torch.int32}),
    ("partition", (X, 3), {}),
    ("argpartition", (X, 1, 0), {"index_dtype": torch.int32}),
    ("sort", (X.mT, 2, True), {}),
    ("argsort", (X,), {}),
    ("moe_route", (X[0, 0].half(), 2), {}),
    ("moe_route", (X[0, 0], 2, "sigmoid", X[0, 0, 0], 4, 2, False, 2.5), {}),
    ("attention", (X, X[:, :2], X[:, :2, :, :8]), {}),
    ("attention", (X, X, X, X[..., :6] > 0, True, 0.5, LENGTHS), {}),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "args", "options"), CALLS, ids=[call[0] for call in CALLS])
def test_an_op_is_opdocks_and_its_shape_function_agrees(device, name, args, options):
    args = [x.to(device) if isinstance(x, torch.Tensor) else x for x in args]
    name, _, overload = name.partition(".")
    op = getattr(getattr(OPS, name), overload or "default")
    assert_alike(op(*args, **options), opdock.call(name, *args, **options))
    torch.library.opcheck(op, args, options)


def test_the_corner_of_a_causal_mask_is_an_argument_of_its_own():
    q, v = torch.zeros(1, 1, 2, 1), torch.tensor([3.0, 6, 9]).view(1, 1, 3, 1)
    assert OPS.attention(q, v, v, causal=True).flatten().tolist() == [3, 4.5]
    assert OPS.attention(q, v, v, causal=True, corner="bottom_right").flatten().tolist() == [4.5, 6]


def test_no_gradient_is_lost_in_silence():
    x = torch.ones(4, requires_grad=True)
    with pytest.raises(ValueError, match="requires a gradient"):
        OPS.sort(x)
    with pytest.raises(Exception, match="requires a gradient"):
        torch.compile(lambda x: OPS.sort(x), backend="aot_eager", fullgraph=True)(x)
    with torch.no_grad():
        assert not OPS.sort(x).requires_grad


def custom(x):
    weights, ids = OPS.moe_route(x.flatten(0, 2) * 2, 3)
    mixed = OPS.attention(x, x, x, causal=True)
    return weights + 1, ids, OPS.topk(OPS.copy(mixed.mT).exp(), 2)[0], OPS.lt(x, 0.5)


def unchanged(x):
    best = attend(x, x, x, is_causal=True).topk(3).values
    if best.sum() > 0:  # ends a graph
        best = best.mT.contiguous().sort().values
    return best.exp(), x.argsort(stable=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("device", DEVICES)
def test_the_ops_compile_into_one_graph_for_any_length(device):
    compiled = torch.compile(custom, fullgraph=True, dynamic=True)
    compiled(torch.randn(2, 4, 7, 16, device=device))
    x = torch.randn(2, 4, 9, 16, device=device)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_alike(compiled(x), custom(x), exact=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_compiled_code_is_right_with_the_drop_in(device, mode):
    x = X.to(device, copy=True).requires_grad_()

    def work(function):
        with mode():
            best, order = function(x)
            return best, order, *(torch.autograd.grad(best.sum(), x) if best.requires_grad else ())

    torch.compiler.reset()
    got, stats = enabled(lambda: work(torch.compile(unchanged, backend="aot_eager")))
    assert_alike(got, work(unchanged), exact=False, rtol=1e-4, atol=1e-4)
    assert runs(stats).keys() >= {"topk", "sort"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("shim", [False, True])
def test_a_cuda_graph_replays_on_new_data(shim):
    x = torch.randn(2, 4, 512, 64, device="cuda")

    def work():
        rows = x.view(2, -1)
        mixed = attend(x, x, x).mT.contiguous().lerp(x.mT, 0.3)
        return *custom(x), mixed, rows.topk(50).values, rows.sort().values, x < x[0]

    graph = torch.cuda.CUDAGraph()
    with opdock.torch.enable(always=True, shim=shim):
        work()
        opdock.torch.stats(reset=True)
        with torch.cuda.graph(graph):
            results = work()
    assert runs(opdock.torch.stats()).keys() == {"attention", "copy", "lerp", "topk", "sort", "lt"}
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert_alike(results, work(), exact=False, rtol=1e-4, atol=1e-4)
