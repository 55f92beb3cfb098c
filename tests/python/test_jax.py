"""Ops under jax.jit and vmap, through XLA's FFI."""

import functools
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import opdock
from opdock import _signatures

jax = pytest.importorskip("jax")
pytest.importorskip("jax.extend")
X = np.random.default_rng(0).normal(size=(2, 4, 6, 32)).astype("f4")
ROWS = X[0, 0]
IDS, FREQUENCIES = np.int32([5, 0, -1, 2]), np.float32([1, 0.1, 0.01])
PICKS = np.int32([[0, 3], [2, 2], [-1, 1], [3, 0], [1, 4], [0, 1]])
CALLS = {
    **{name: (lambda op, x: op(x, 0.5)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "lerp": lambda op, x: op(x, ROWS, 0.25),
    "copy": lambda op, x: op(x, dtype="bf16"),
    "topk": lambda op, x: op(x, 3, largest=False),
    "partition": lambda op, x: op(x, 0)[..., 0],
    "argpartition": lambda op, x: op(x, 0, index_dtype=np.int32)[..., 0],
    "sort": lambda op, x: op(x, 0),
    "argsort": lambda op, x: op(x),
    "moe_route": lambda op, x: op(x[0, 0], 2, "sigmoid", ROWS[0]),
    "attention": lambda op, x: op(x, x, x, causal="bottom_right", kv_len=np.int32([4, 6])),
    "add": lambda op, x: op(2, x),
    "mul": lambda op, x: op(x, x),
    "activate": lambda op, x: op(x, "silu", times=ROWS),
    "rmsnorm": lambda op, x: op(x, ROWS[0], weight_offset=1.0),
    "quantize": lambda op, x: op(x, 4, 32),
    "pack": lambda op, x: opdock.linear(x, op(x[0, 0])),
    "unpack": lambda op, x: op(opdock.pack(x[0]), "f16"),
    "linear": lambda op, x: op(x, ROWS, activation="relu", up=x[1, 1], norm_weight=ROWS[0]),
    "linear_qkv": lambda op, x: op(x[0, 0], ROWS, x[1, 0], x[1, 1, :2], norm_weight=ROWS[0]),
    "take": lambda op, x: op(x[0], IDS),
    "put": lambda op, x: op(x[0, 0] * 1, IDS, x[1, 0, :4]),
    "add_rmsnorm": lambda op, x: op(x, X, ROWS[0]),
    "layernorm": lambda op, x: op(x, ROWS[0], ROWS[1]),
    "softmax": lambda op, x: op(x, 1),
    "rope": lambda op, x: op(x[0], IDS, FREQUENCIES, interleaved=True),
    "rope_put": lambda op, x: op(
        x[0],
        x[1, :, :2],
        x[1, :, 2:4],
        IDS,
        FREQUENCIES,
        *(x[0, :2, :, :].swapaxes(0, 1) * n for n in (1, 2)),
        IDS,
    ),
    "sample": lambda op, x: op(x[0, 0], abs(ROWS[:, 0]) % 1, top_k=PICKS[:, 1], top_p=0.9),
    "moe": lambda op, x: op(x[0, 0], ROWS[:, :2], PICKS, X[0], X[1, :, :3].swapaxes(1, 2)),
}


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    if request.param == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    device = jax.devices(request.param)[0]
    with jax.default_device(device):
        yield lambda array: jax.device_put(array, device)


def assert_same(got, expected):
    """Without x64, JAX narrows indices."""
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for ours, right in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert ours.dtype == jax.dtypes.canonicalize_dtype(right.dtype)
        np.testing.assert_allclose(np.asarray(ours, "f4"), np.asarray(right, "f4"), 1e-4, 1e-5)


@pytest.mark.parametrize("name", [op.name for op in _signatures.builtin() if not op.collective])
def test_every_op_runs_under_jit_and_vmap(place, name):
    def work(x):
        return CALLS[name](getattr(opdock, name), x)

    both = jax.jit(lambda xs: (work(xs[0]), jax.vmap(work)(xs)))(place(np.stack([X, -X])))
    assert_same(both, (work(X), jax.tree.map(lambda *each: np.stack(each), work(X), work(-X))))


def test_vmap_needs_no_jit_and_takes_any_axis(place):
    indices = jax.vmap(jax.vmap(opdock.argsort), in_axes=2)(place(X[0]))
    assert_same(indices, X[0].argsort(1).transpose(2, 0, 1))


def looped(function, axes, *arrays):
    """What vmap stands for, by direct calls."""
    (size,) = {len(x) for x, axis in zip(arrays, axes, strict=True) if axis == 0}
    calls = [
        function(*(x[i] if axis == 0 else x for x, axis in zip(arrays, axes, strict=True)))
        for i in range(size)
    ]
    return jax.tree.map(lambda *each: np.stack(each), *calls)


def attend(q, k, mask):
    return opdock.attention(q, k, k, mask)


HEADS, MASKS = np.stack([X, -X]), X[..., :6] > 0
# A function, the axes to map, its arguments, and whether one call serves the batch.
BATCHES = {
    "lower rank": (opdock.lt, (0, None), (X[:, 0, 0], X), True),
    "numbers": (opdock.lerp, (None, 0, 0), (ROWS, X, np.float32([0.25, 2])), True),
    "cast": (functools.partial(opdock.copy, dtype=np.float16), (0,), (X,), True),
    "times": (lambda x, y: opdock.activate(x, "tanh", times=y), (None, 0), (ROWS, X[1]), True),
    "axis": (lambda x: opdock.topk(x, 2, 0), (0,), (X,), True),
    "no axis": (opdock.sort, (0,), (ROWS[0],), False),
    "rows": (opdock.rmsnorm, (0, None), (ROWS, ROWS[0]), True),
    "weights": (opdock.linear, (0, 0), (X[0], X[1]), False),
    "residual": (
        lambda x, r: opdock.linear(x, ROWS, residual=r),
        (0, None),
        (ROWS, ROWS[0, :6]),
        False,
    ),
    "sums": (opdock.add_rmsnorm, (0, 0), (X[0], X[1]), True),
    "softmax": (lambda x: opdock.softmax(x, 0), (0,), (X,), True),
    "ids": (lambda x: opdock.linear(x, X[1], ids=PICKS), (0,), (X[0],), False),
    "draws": (opdock.sample, (0, 0), (X[0], abs(X[1, ..., 0]) % 1), True),
    "tokens": (lambda x: opdock.moe_route(x, 2), (0,), (X[0],), True),
    "heads": (attend, (0, 0, None), (HEADS, HEADS, MASKS[:1]), True),
    "masks": (attend, (0, 0, None), (HEADS, HEADS, MASKS), False),
    "keys": (attend, (0, None, None), (HEADS, X, MASKS[0]), False),
}


@pytest.mark.parametrize("name", BATCHES)
def test_vmap_makes_one_call_where_the_op_takes_a_batch(place, name):
    function, axes, arrays, at_once = BATCHES[name]
    placed = [*map(place, arrays)]
    lowered = jax.jit(jax.vmap(function, axes)).lower(*placed)
    assert ("stablehlo.while" not in lowered.as_text()) == at_once
    assert_same(lowered.compile()(*placed), looped(function, axes, *arrays))


def test_a_number_acts_the_same_as_an_argument_of_jit(place):
    def work(x, number, two):
        return opdock.eq(x, number), opdock.mul(two, x), opdock.lerp(x, -x, two)

    x = np.array([0.3, 1], jax.numpy.bfloat16)
    results = jax.jit(work)(place(x), 0.3, 2)
    assert results[0].tolist() == [True, False]
    assert_same(results, work(x, 0.3, 2))


def test_a_gradient_may_go_round_a_call(place):
    def best(x):
        return x[opdock.topk(jax.lax.stop_gradient(x), 1)[1][0]]

    assert_same(jax.jit(jax.vmap(jax.grad(best)))(place(ROWS)), np.eye(32)[ROWS.argmax(1)])


def test_indices_are_wide_with_x64(place):
    with jax.enable_x64():
        assert jax.jit(lambda x: opdock.topk(x, 1)[1])(place(ROWS)).dtype == np.int64


def test_calls_that_differ_in_one_option_stay_apart(place):
    def work(x):
        return [opdock.lt(x, bound) for bound in (2**70, -(2**70), 0, 0.5)], opdock.sort(x[:0])

    assert_same(jax.jit(work)(place(ROWS)), work(ROWS))


def test_a_packed_weight_is_an_argument_or_a_constant(place):
    packed, x = opdock.pack(place(ROWS)), place(X)
    assert_same(jax.jit(opdock.linear)(x, packed), X @ ROWS.T)
    assert_same(jax.jit(lambda x: opdock.linear(x, packed))(x), X @ ROWS.T)
    assert_same(opdock.linear(x, jax.jit(opdock.pack)(place(ROWS))), X @ ROWS.T)


def test_a_weight_from_numpy_is_an_argument_too():
    with jax.default_device(jax.devices("cpu")[0]):
        assert_same(jax.jit(opdock.linear)(X, opdock.pack(ROWS)), X @ ROWS.T)


@pytest.fixture
def on_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.mark.usefixtures("on_cpu")
def test_a_vendors_op_gets_scratch_flags_and_its_implementation(toy):
    """See tests/fakes/toy.h."""

    def probe(x):
        return toy.call("toy.probe", x, 100_000, impl="toy/second")[0]

    with jax.enable_x64(), toy.flags({"toy.level": 7}):
        compiled = jax.jit(probe).lower(ROWS).compile()
        impl, level, _, scratch = compiled(ROWS).tolist()[:4]
    assert (impl, level) == (2, 7)
    assert scratch and scratch % 256 == 0
    assert compiled.memory_analysis().temp_size_in_bytes >= 100_000


@pytest.mark.usefixtures("on_cpu")
def test_flags_hold_when_a_traced_function_is_mapped_later():
    with opdock.flags({"cpu.threads": 1}):
        traced = jax.make_jaxpr(opdock.sort)(ROWS)
    mapped = jax.jit(jax.vmap(jax.extend.core.jaxpr_as_fun(traced)))
    assert "cpu.threads=1" in mapped.lower(X[0]).as_text()


def test_only_a_call_that_launches_and_never_waits_may_join_a_graph(with_fake, monkeypatch):
    """The toy device stands for a GPU. It lacks `sort`, and the products among linear's steps."""
    toy = with_fake("toy", "devices: toy\nprovides: [toy, cpu]", "fallback: host")
    monkeypatch.setattr("opdock._jax._device", lambda *_: "toy:0")

    def target_of(function, x=ROWS):
        return re.findall(r"custom_call @(opdock\w*)", jax.jit(function).lower(x).as_text())

    assert target_of(lambda x: toy.call("toy.probe", x, 0)) == ["opdock_graph"]
    assert target_of(lambda x: toy.sort(x)) == ["opdock"]
    assert target_of(lambda x: toy.linear(x, x, activation="relu")) == ["opdock"]
    assert target_of(lambda x: toy.lt(x, 0), ROWS[:0]) == ["opdock"]


@pytest.mark.usefixtures("on_cpu")
def test_an_updated_argument_gives_a_new_array(with_fake):
    put = getattr(with_fake("stepwise", "provides: [cpu]"), "stepwise.put")
    table, ids = jax.numpy.zeros(3), np.int32([[2, 7], [0, 1]])
    for run in put, jax.jit(put):
        assert run(table, ids[0], np.ones(2, "f4")).tolist() == [0, 0, 1]
    tables, skipped = jax.vmap(lambda i: put(table, i, np.ones(2, "f4"), return_skipped=True))(ids)
    assert (tables.tolist(), skipped.tolist()) == ([[0, 0, 1], [1, 1, 0]], [1, 0])
    assert table.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: opdock.topk(x, 99), ValueError, "topk: k is 99"),
        (lambda x: opdock.topk(x, x[0, 0].astype(int)), TypeError, "k must be an integer"),
        (lambda x: opdock.sort(x, out=x), TypeError, "sort: out cannot be given"),
        (lambda x: opdock.sort(x, axis=None), TypeError, "axis cannot be None"),
        (lambda x: opdock.sort(x * 1j), TypeError, "sort: x has the dtype complex64"),
        (lambda x: opdock.lt(x, [1]), TypeError, "lt: b is no array"),
        (lambda x: opdock.explain("sort", x), TypeError, "sort: x is being traced by JAX"),
        (jax.grad(lambda x: opdock.sort(x).sum()), ValueError, "cannot be differentiated"),
        (
            lambda x: opdock.Comm(0, 1, lambda mine: [mine]).all_reduce(x),
            TypeError,
            "all_reduce: a collective cannot be traced",
        ),
    ],
)
def test_a_bad_call_fails_when_it_is_traced(call, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(call, ROWS)


def test_a_bad_value_fails_when_it_runs(place):
    with pytest.raises(Exception, match=r"pack.*does not fit 4"):
        jax.block_until_ready(jax.jit(lambda q: opdock.pack(q, bits=4))(place(np.uint8([[16]]))))


def test_shards_and_a_late_import_of_jax():
    program = """
import numpy, opdock
x = numpy.float32([[3, 1], [2, 4]])
packed = opdock.pack(x)
import jax
assert jax.jit(opdock.unpack)(packed).tolist() == x.tolist()
mesh, rows = jax.make_mesh((2,), ("i",)), jax.P("i")
spread = jax.device_put(x, jax.NamedSharding(mesh, rows))
total = lambda part: jax.lax.psum(opdock.lt(part, x[1]).astype(int), "i")
print(jax.shard_map(total, mesh=mesh, in_specs=rows, out_specs=jax.P())(spread).tolist())
print(jax.jit(lambda whole: opdock.sort(whole, 0))(spread).tolist())
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, env=environment)
    assert printed == "[[0, 1]]\n[[2.0, 1.0], [3.0, 4.0]]\n"


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="JAX has no GPU")
def test_a_command_buffer_replays_on_new_data_after_queued_work():
    def work(x):
        slow = jax.lax.fori_loop(0, 50, lambda _, y: y @ jax.numpy.eye(4096), x)
        return opdock.sort(opdock.topk(slow, 2048)[0])

    options = {"xla_gpu_graph_min_graph_size": 1}
    compiled = jax.jit(work, compiler_options=options)
    assert compiled.lower(np.zeros((64, 4096), "f4")).as_text().count("@opdock_graph") == 2
    for seed in range(3):
        x = np.random.default_rng(seed).integers(0, 200, (64, 4096)).astype("f4")
        assert_same(compiled(x), np.sort(x)[:, 2048:])
