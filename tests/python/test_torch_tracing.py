"""opdock.OP and opdock.call under torch.compile and export."""

import numpy as np
import pytest
import torch
from conftest import FAKES
from dropin import DEVICES, in_a_process
from test_released import site  # noqa: F401
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim, export
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import opdock
from opdock import _signatures

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="aot_eager"):
    return torch.compile(function, fullgraph=True, dynamic=True, backend=backend)


def rows(count, device="cpu"):
    return torch.randn(count, 64, generator=torch.Generator().manual_seed(count)).to(device)


class Layer(torch.nn.Module):
    """Calls every op that is no collective, but `pack`."""

    def __init__(self, device):
        super().__init__()
        self.weight = opdock.pack(*opdock.quantize(rows(32, device), 4, 32), bits=4)

    def forward(self, x):
        heads = x[None, None]
        gated = opdock.linear(x, self.weight, activation="silu", gated=True, norm_weight=x[0])
        ids, split = opdock.argsort(x[:, 0]), x.view(-1, 2, 32)
        frequencies, stack = x[0, :16], x[:4].expand(3, 4, 64)
        tables = torch.zeros_like(split), torch.zeros_like(split)
        return [
            *opdock.add_rmsnorm(x, opdock.layernorm(opdock.softmax(x), x[0])),
            opdock.put(torch.zeros_like(x), ids, opdock.take(x, ids.flip(0))),
            opdock.linear_qkv(x, stack[0], stack[1, :2], stack[2, 2:], norm_weight=x[0]),
            opdock.rope(split, ids, frequencies),
            *opdock.rope_put(split, split, split, ids, frequencies, *tables, ids),
            opdock.sample(x, x[:, 0].sigmoid(), temperature=x[:, 1].exp(), top_k=9),
            opdock.moe(x, x[:, :1], ids[:, None], stack, stack[:, :2].mT),
            *(opdock.call(name, x, 0.5) for name in ("lt", "le", "gt", "ge", "eq")),
            opdock.ne(1, x),
            opdock.lerp(x, x[0], np.float32(0.25)),
            opdock.copy(x.T, dtype="f16"),
            *opdock.topk(x, x.shape[0] - 1, axis=0, index_dtype=np.int32),
            opdock.partition(x, 0)[:, 0],
            opdock.argpartition(x, 0)[:, 0],
            opdock.sort(x, descending=True),
            opdock.argsort(x, 0, out=None),
            *opdock.moe_route(x, 2),
            opdock.attention(heads, heads, heads, causal="bottom_right"),
            opdock.add(x, opdock.mul(2.0, x)),
            opdock.activate(opdock.rmsnorm(x), "gelu", times=x),
            *opdock.quantize(x, 4, 32),
            gated.view(-1, self.weight.shape[0] // 2),
            opdock.unpack(self.weight, torch.float16),
        ]


@pytest.mark.parametrize("device", DEVICES)
def test_every_op_compiles_into_one_graph_for_any_length(device):
    layer, graphs = Layer(device), []
    run = compiled(layer, lambda graph, _: graphs.append(graph) or graph)
    for count in 5, 9:
        torch.testing.assert_close(run(rows(count, device)), layer(rows(count, device)))
    (graph,) = graphs
    called = {
        str(node.target).split(".")[1]
        for node in graph.graph.nodes
        if "opdock." in str(node.target)
    }
    assert called | {"pack"} == {op.name for op in _signatures.builtin() if not op.collective}


@pytest.mark.parametrize("strict", [False, True])
def test_every_op_exports_for_any_length(strict):
    layer = Layer("cpu")
    program = export(layer, (rows(5),), dynamic_shapes=({0: Dim.DYNAMIC},), strict=strict)
    torch.testing.assert_close(program.module()(rows(9)), layer(rows(9)))


def writes(x, state, weight):
    opdock.linear(x, weight, residual=state, out=state)
    narrow = opdock.copy(x[0] * 1000, x.new_empty(x.shape, dtype=torch.float16))
    values, indices = opdock.topk(
        state, 2, out=(None, state.new_empty(len(x), 2, dtype=torch.long))
    )
    return narrow + 1, values * 2, indices + 1


@pytest.mark.parametrize("device", DEVICES)
def test_inductor_keeps_writes_and_shares_a_graph_between_weights(device):
    run, stance = compiled(writes, "inductor"), "default"
    for count in 5, 9:
        x, weight = rows(count, device), opdock.pack(rows(8, device) * count)
        ours, right = torch.ones(count, 8, device=device), torch.ones(count, 8, device=device)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(run(x, ours, weight), writes(x, right, weight))
        torch.testing.assert_close(ours, right)
        stance = "fail_on_recompile"


def test_a_graph_can_pack():
    def work(weight):
        packed = opdock.pack(*opdock.quantize(weight, 8, 64), bits=8, impl="reference")
        return packed, opdock.linear(weight, packed, impl="reference")

    (packed, product), (right, right_product) = compiled(work)(rows(5)), work(rows(5))
    assert packed.layout == right.layout
    assert torch.equal(
        opdock.unpack(packed, impl="reference"), opdock.unpack(right, impl="reference")
    )
    assert torch.equal(product, right_product)


def test_a_length_may_be_a_fraction_of_a_symbol():
    class Scales(torch.nn.Module):
        def forward(self, x):
            scale = opdock.quantize(x, 4, 16)[1]
            return scale + torch.ones(scale.shape)

    program = export(Scales(), (rows(3),), dynamic_shapes=({1: 16 * Dim("groups", min=2)},))
    wide = rows(6).view(3, 128)
    torch.testing.assert_close(program.module()(wide), Scales()(wide))


@pytest.mark.parametrize(
    ("length", "is_free"),
    [
        (lambda n: n, True),
        (lambda n: 7, True),
        (lambda n: n + 1, False),
        (lambda n: -(-n // 1000), False),
        (lambda n: min(n, 100), False),
        (lambda n: max(n, 3), False),
    ],
    ids=["same", "constant", "one more", "blocks", "at most", "at least"],
)
def test_a_length_that_follows_no_symbol_fixes_it(monkeypatch, length, is_free):
    """`sort` stands for a vendor's op, whose output has that length."""

    def infer(call, values):
        return {"out": ("f32", (length(*values.values()),))}

    monkeypatch.setattr("opdock.torch._shapes._Call.infer", infer)
    x = FakeTensorMode(shape_env=ShapeEnv()).from_tensor(torch.empty(8))
    (traced,) = opdock.sort(x).shape
    assert x.shape[0].node.expr.is_number != is_free
    assert traced == length(8)


def test_a_call_that_cannot_be_traced_runs_outside_the_graph():
    def work(x, array):
        return opdock.lt(array, 1), opdock.Context().sort(x + 1)

    mask, ordered = torch.compile(work, backend="eager")(torch.tensor([2, 1]), np.arange(2))
    assert (type(mask), mask.tolist(), ordered.tolist()) == (np.ndarray, [True, False], [2, 3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: opdock.topk(x, 99), "k is 99"),
        (lambda x: opdock.sort(x, 0, axis=0), "given twice"),
        (lambda x: opdock.sort(x, axis=None), "axis"),
        (lambda x: opdock.sort(x, out=x[1:]), "out must be f32"),
        (lambda x: opdock.copy(x, dtype="f31"), "dtype must name a dtype"),
        (lambda x: opdock.call("nothing", x), "nothing is a collective or no op"),
    ],
)
def test_a_bad_call_is_not_compiled(call, message):
    with pytest.raises(Exception, match=message):
        compiled(call)(rows(3))


def test_a_context_is_refused_by_export():
    class Sort(torch.nn.Module):
        def forward(self, x):
            return opdock.Context().sort(x)

    with pytest.raises(ValueError, match=r"not those of a Context.*OPDOCK_CONFIG"):
        export(Sort(), (rows(3),))


VENDORS = """
import warnings
import opdock
from opdock import call, sort
import torch

@torch.compile(backend="eager")
def first_use_between_graphs(x):
    with opdock.flags({"cpu.threads": 1}):
        return opdock.argsort(x)

with warnings.catch_warnings(record=True) as warned:
    assert first_use_between_graphs(torch.tensor([2, 1])).tolist() == [1, 0]
assert not [each for each in warned if "_tracing" in str(each.message)]

def work(x, table, ids):
    call("stepwise.put", table, ids, x[0, :2])
    _, skipped = call("stepwise.put", table, ids + 1, x[1, :2], return_skipped=True)
    return call("acme.gelu", sort(x)), skipped + 1

def inputs(count):
    x = torch.arange(2.0 * count).view(2, count).cos()
    return x, torch.zeros(3), torch.tensor([0, 2]).int()

run = torch.compile(work, fullgraph=True, dynamic=True, backend="aot_eager")
for count in 4, 7:
    ours, right = inputs(count), inputs(count)
    torch.testing.assert_close((run(*ours), ours), (work(*right), right))
    assert ours[1].all()
    torch.compiler.set_stance("fail_on_recompile")

x, ops = inputs(5)[0], torch.ops.opdock
torch.testing.assert_close(ops.acme_gelu(x), torch.nn.functional.gelu(x))
assert ops.stepwise_median(torch.tensor([5, 1, 3]).int()) == 3
assert ops.stepwise_median(torch.empty(3, device="meta")).shape == ()
assert not hasattr(ops, "acme_nothing")
for overload in ops.acme_gelu.default, ops.stepwise_put.default:
    print(overload._schema)
"""


def test_a_vendors_ops_compile_whatever_is_imported_first(site, tmp_path):  # noqa: F811
    """acme is the example of release 0.1.0."""
    (tmp_path / "stepwise.yaml").write_text(
        'manifest: 1\nname: stepwise\nversion: 1.0.0\nabi: "1.1"\nprovides: [cpu]\n'
        f"library: {FAKES}/stepwise.so"
    )
    (tmp_path / "stepwise.yaml").chmod(0o644)
    printed = in_a_process(VENDORS, OPDOCK_PLUGIN_PATH=f"{site / 'plugins'}:{tmp_path}").stdout
    assert printed.splitlines() == [
        "opdock::acme_gelu(Tensor x, *, str? impl=None) -> Tensor",
        "opdock::stepwise_put(Tensor(a!) table, Tensor ids, Tensor values, *, "
        "str? impl=None) -> ()",
    ]
