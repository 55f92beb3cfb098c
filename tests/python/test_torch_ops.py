"""torch.ops.opdock.*, and both those and the drop-in in CUDA graphs."""

import pytest
import torch
from dropin import DEVICES, assert_alike, needs_gpu, runs
from torch.nn.functional import scaled_dot_product_attention as attend

import opdock.torch

OPS = torch.ops.opdock
X = torch.randn(2, 4, 6, 16, generator=torch.Generator().manual_seed(0))
LENGTHS = torch.tensor([5, 6], dtype=torch.int32)
IDS, FREQUENCIES = torch.tensor([5, 0, -1, 2]), torch.tensor([1, 0.1, 0.01])
PICKS = torch.tensor([[0, 3], [2, 2], [-1, 1], [3, 0], [1, 4], [0, 1]])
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
    ("add.Scalar_Tensor", (2, X.mT), {}),
    ("activate", (X, "silu"), {"times": X[0]}),
    ("quantize", (X, 4, 16), {}),
    ("linear", (X, X[0, 0]), {"gated": True, "norm_weight": X[0, 0, 0], "impl": None}),
    ("linear", (X[0, 0], X[1]), {"ids": PICKS}),
    ("add_rmsnorm", (X, X.flip(0), X[0, 0, 0]), {"weight_offset": 1.0}),
    ("layernorm", (X.mT, None, X[0, 0, :, 0]), {}),
    ("softmax", (X.half(), 1), {}),
    ("rope", (X[0], IDS, FREQUENCIES), {"interleaved": True, "scale": 0.5}),
    (
        "sample.Scalar_Tensor_Scalar_Scalar",
        (X[0, 0], X[0, 0, :, 0].abs() % 1),
        {"top_k": PICKS[:, 1], "top_p": 0.9},
    ),
    ("moe", (X[0, 0], X[1, 0, :, :2], PICKS, X[0], X[1, :, :3].mT), {"activation": "gelu"}),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "args", "options"), CALLS, ids=[call[0] for call in CALLS])
def test_an_op_is_opdocks_and_its_shape_function_agrees(device, name, args, options):
    args = [x.to(device) if isinstance(x, torch.Tensor) else x for x in args]
    options = {key: x.to(device) if torch.is_tensor(x) else x for key, x in options.items()}
    name, _, overload = name.partition(".")
    op = getattr(getattr(OPS, name), overload or "default")
    assert_alike(op(*args, **options), opdock.call(name, *args, **options))
    torch.library.opcheck(op, args, options)


@pytest.mark.parametrize("device", DEVICES)
def test_rope_put_writes_its_tables_and_returns_q(device):
    q, k, v = X[0].to(device), X[1, :, :2].to(device), X[1, :, 2:4].to(device)
    ids, tables = IDS.to(device), torch.zeros(2, 2, 6, 2, 16, device=device)
    ours, direct = ((q, k, v, ids, FREQUENCIES.to(device), *each, ids) for each in tables)
    assert torch.equal(OPS.rope_put(*ours), opdock.rope_put(*direct)[-1])
    assert torch.equal(*tables) and torch.equal(tables[0, 1, 5], v[0])
    apart = (*ours[:5], *(each.clone() for each in tables[0]), ids)
    torch.library.opcheck(OPS.rope_put.default, apart)


def test_the_corner_of_a_causal_mask_is_an_argument_of_its_own():
    q, v = torch.zeros(1, 1, 2, 1), torch.tensor([3.0, 6, 9]).view(1, 1, 3, 1)
    assert OPS.attention(q, v, v, causal=True).flatten().tolist() == [3, 4.5]
    assert OPS.attention(q, v, v, causal=True, corner="bottom_right").flatten().tolist() == [4.5, 6]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_corner_is_never_ignored(compiled):
    attention = torch.compile(OPS.attention, backend="aot_eager") if compiled else OPS.attention
    for causal in False, True:
        with pytest.raises(Exception, match=r"corner must be one of .*, not 'bottom'"):
            attention(X, X, X, causal=causal, corner="bottom")
    with pytest.raises(Exception, match="corner='bottom_right' needs causal=True"):
        attention(X, X, X, corner="bottom_right")


def custom(x):
    weights, ids = OPS.moe_route(x.flatten(0, 2) * 2, 3)
    mixed = OPS.attention(x, x, x, causal=True)
    return weights + 1, ids, OPS.topk(OPS.copy(mixed.mT).exp(), 2)[0], OPS.lt(x, 0.5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("device", DEVICES)
def test_the_ops_compile_into_one_graph_for_any_length(device):
    compiled = torch.compile(custom, fullgraph=True, dynamic=True)
    compiled(torch.randn(2, 4, 7, 16, device=device))
    x = torch.randn(2, 4, 9, 16, device=device)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_alike(compiled(x), custom(x), exact=False)


@needs_gpu
def test_a_cuda_graph_replays_on_new_data():
    x = torch.randn(2, 4, 512, 64, device="cuda")

    def work():
        rows = x.view(2, -1)
        mixed = attend(x, x, x).mT.contiguous().lerp(x.mT, 0.3)
        return *custom(x), mixed, rows.topk(50).values, rows.sort().values, x < x[0]

    graph = torch.cuda.CUDAGraph()
    with opdock.torch.enable(always=True):
        work()
        opdock.torch.stats(reset=True)
        with torch.cuda.graph(graph):
            results = work()
    assert runs(opdock.torch.stats()).keys() == {"attention", "copy", "lerp", "topk", "sort", "lt"}
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert_alike(results, work(), exact=False, rtol=1e-4, atol=1e-4)


@needs_gpu
def test_a_graph_of_a_sampling_step_draws_anew_from_new_data():
    logits, graph = torch.randn(64, 1 << 15, device="cuda"), torch.cuda.CUDAGraph()

    def step():
        values, tokens = logits.topk(50)
        return tokens.gather(1, values.softmax(-1).multinomial(1))

    with opdock.torch.enable():
        step()
        with torch.cuda.graph(graph):
            drawn = step()
    for seed in range(3):
        logits.normal_()
        torch.manual_seed(seed)
        graph.replay()
        torch.manual_seed(seed)
        assert_alike(drawn, step())


@needs_gpu
def test_the_drop_in_runs_on_the_current_stream():
    x, side = torch.zeros(64, 4096, device="cuda"), torch.cuda.Stream()
    with opdock.torch.enable(always=True, only="topk"):
        x.topk(1)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(1 << 26)
            x[:, 7] = 1
            assert x.topk(1).indices.unique().tolist() == [7]
