import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch
from arrays import DTYPES, FLOATS, Backend, Output, bits, hard_values, shapes, twins, views, widened
from hypothesis import given, settings
from hypothesis import strategies as st

import opdock

NAN, INF = np.nan, np.inf


def ranks(x):
    """Small integers in the ops' order. NumPy's `unique` has one NaN and one zero too."""
    with np.errstate(invalid="ignore"):
        return np.unique(widened(x), return_inverse=True)[1].reshape(x.shape)


def stable_order(x, axis=-1, descending=False):
    return np.argsort(-ranks(x) if descending else ranks(x), axis, kind="stable")


def assert_bits(got, x, order, axis, impl):
    np.testing.assert_array_equal(bits(got), np.take_along_axis(bits(x), order, axis), impl)


def assert_partition(got, x, kth, axis, impl):
    np.testing.assert_array_equal(np.sort(bits(got), axis), np.sort(bits(x), axis), impl)
    rows = np.moveaxis(ranks(got), axis, -1)
    kth %= rows.shape[-1]
    pivots = np.sort(rows)[..., kth, None]
    assert (rows[..., : kth + 1] <= pivots).all(), impl
    assert (rows[..., kth:] >= pivots).all(), impl


def assert_all_ops(backend, x, given, k, axis=-1, descending=False, reference=True):
    """On every implementation, with k as topk's count and one past the kth."""

    def results(op, *args):
        for impl in backend.takers(op, given, *args):
            if reference or impl != "reference/plain":
                yield impl, opdock.call(op, given, *args, impl=impl)

    order = stable_order(x, axis, descending)
    for impl, got in results("argsort", axis, descending):
        np.testing.assert_array_equal(backend.fetch(got), order, impl)
    for impl, got in results("sort", axis, descending):
        assert_bits(backend.fetch(got), x, order, axis, impl)
    first = np.take(order, range(k), axis)
    for impl, (values, indices) in results("topk", k, axis, descending):
        np.testing.assert_array_equal(backend.fetch(indices), first, impl)
        assert_bits(backend.fetch(values), x, first, axis, impl)
    if not x.size:
        return
    for impl, got in results("partition", k - 1, axis):
        assert_partition(backend.fetch(got), x, k - 1, axis, impl)
    for impl, got in results("argpartition", k - 1, axis):
        indices = backend.fetch(got)
        np.testing.assert_array_equal(np.sort(indices, axis), np.sort(order, axis), impl)
        assert_partition(np.take_along_axis(x, indices, axis), x, k - 1, axis, impl)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@settings(max_examples=10)
@given(
    data=st.data(), shape=shapes().filter(len), descending=st.booleans(), seed=st.integers(0, 99)
)
def test_any_dtype_view_and_axis(backend, dtype, data, shape, descending, seed):
    if not backend.has(dtype):
        pytest.skip("the library has no bf16")
    x, given = twins(backend, data.draw(views(backend, shape)), dtype, np.random.default_rng(seed))
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    assert_all_ops(backend, x, given, data.draw(st.integers(0, shape[axis])), axis, descending)


def _with_masked_tail(rng, shape):
    return np.where(np.arange(shape[1]) < 3, rng.normal(size=shape), -INF)


def _crowded_with_outliers(rng, shape):
    return np.where(rng.random(shape) < 0.01, -1e30, 1 + rng.random(shape) * 1e-5)


KINDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "ties": lambda rng, shape: rng.integers(-2, 3, shape) * rng.choice([1, -1.0], shape),
    "nan": lambda rng, shape: rng.choice([NAN, -NAN, INF, 1], shape),
    "crowded": _crowded_with_outliers,
    "rising": lambda rng, shape: np.sort(rng.normal(size=shape)),
    "equal": lambda rng, shape: np.ones(shape),
    "masked": _with_masked_tail,
}
# Each is the last length of a class, of an implementation or of one of its ways.
BOUNDARIES = [8, 32, 64, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536, 2**17, 2**18]


@pytest.mark.parametrize("kind", KINDS)
def test_lengths_at_each_boundary(backend, kind):
    rng = np.random.default_rng(0)
    for number, length in enumerate(each + by for each in BOUNDARIES for by in (0, 1)):
        dtype = np.dtype(("f4", "f4", "f2", "f4", "f8")[number % 5])
        with np.errstate(over="ignore"):
            x = KINDS[kind](rng, (1 + 4096 // length, length)).astype(dtype)
        k = min(length, (5, 50, 2048, length // 2)[(number + len(kind)) % 4])
        assert_all_ops(backend, x, backend.send(x), k, descending=number % 3 > 0, reference=False)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_pytorchs_stable_sort_agrees(device, dtype, descending):
    backend = Backend("torch", device)
    backend.require()
    x = backend.send(hard_values(np.random.default_rng(1), dtype, 6000).reshape(4, -1))
    right = torch.sort(x.cpu(), stable=True, descending=descending).indices
    assert torch.equal(opdock.argsort(x, descending=descending).cpu(), right)
    assert torch.equal(opdock.topk(x, 70, largest=descending)[1].cpu(), right[:, :70])


def test_a_sample_that_misleads(backend):
    """The cpu samples a long row at these places, and here they all lie on one side."""
    length, samples = 2**19, 1024
    scattered = np.arange(samples, dtype="u8") * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(24)
    places = np.arange(samples) * 512 + (scattered % 512).astype("i8")
    for side in (-1, 1):
        x = np.random.default_rng(2).random(length, "f4")
        x[places] += 2 * side
        assert_all_ops(backend, x, backend.send(x), length // 2, reference=False)


@pytest.mark.parametrize(
    ("op", "values", "dtype", "options", "right"),
    [
        ("argsort", [0.0, -0.0, 0.0, -0.0], "f4", {}, [0, 1, 2, 3]),
        ("argsort", [5, 7, 5, 7], "i8", {"descending": True}, [1, 3, 0, 2]),
        ("argsort", [2147483647, 4, 1], "i4", {}, [2, 1, 0]),
        ("sort", [-NAN, 1, INF], "f4", {}, [1, INF, NAN]),
        ("topk", [2, -INF, -INF, -INF], "f4", {"k": 3}, [0, 1, 2]),
        ("topk", [NAN] * 4, "f2", {"k": 3}, [0, 1, 2]),
        ("topk", [-(2**31)] * 20, "i4", {"k": 20}, list(range(20))),
        ("topk", [1, 2], "f4", {"k": 0}, []),
    ],
)
def test_the_contracts_table(backend, op, values, dtype, options, right):
    x = np.array(values, dtype)
    for impl in backend.takers(op, backend.send(x), **options):
        got = opdock.call(op, backend.send(x), **options, impl=impl)
        np.testing.assert_array_equal(backend.fetch(got[1] if op == "topk" else got), right, impl)
    for repeats in (60, 3000):
        long = np.tile(x, repeats)
        assert_all_ops(backend, long, backend.send(long), 3, descending=op == "topk")


@settings(max_examples=20)
@given(data=st.data(), length=st.sampled_from([9, 300, 5000]))
def test_outputs_may_be_any_views(backend, data, length):
    x = np.random.default_rng(length).normal(size=(3, length, 2)).astype("f4")
    given, order = backend.send(x), stable_order(x, 1, True)[:, :7]
    for impl in backend.takers("topk", given, 7, 1):
        values, indices = (
            Output(backend, data.draw(views(backend, (3, 7, 2))), np.dtype(code))
            for code in ("f4", "i4")
        )
        opdock.topk(given, 7, 1, index_dtype="i32", out=(values.array, indices.array), impl=impl)
        np.testing.assert_array_equal(indices.read(), order, impl)
        assert_bits(values.read(), x, order, 1, impl)


def test_bools_keep_their_bytes(backend):
    x = np.array([2, 0, 1, 255, 0] * 90, "u1")
    for impl in backend.takers("sort", backend.send(x.view("?"))):
        got = backend.fetch(opdock.sort(backend.send(x.view("?")), impl=impl))
        assert got.view("u1").tolist() == [0] * 180 + [2, 1, 255] * 90, impl


def test_a_partition_gives_the_same_bits_every_time(backend):
    x = backend.send(np.random.default_rng(3).integers(0, 50, (40, 9000)).astype("f4"))
    for impl in backend.takers("argpartition", x, 4000):
        first, *later = (opdock.argpartition(x, 4000, impl=impl) for _ in range(3))
        assert all((each == first).all() for each in later), impl


def test_a_0d_array_is_one_row_of_one(backend):
    values, indices = opdock.topk(backend.send(np.array([3], "f4")).reshape(()), 1)
    assert (values.shape, float(values), int(indices)) == ((), 3, 0)


@pytest.mark.parametrize(
    "spelled", ["i32", "int32", np.int32, np.dtype("i4"), torch.int32], ids=repr
)
def test_index_dtype_may_be_a_librarys_own(spelled):
    assert opdock.argsort(np.ones(3), index_dtype=spelled).dtype == np.int32


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: opdock.topk(x, 6), ValueError, "topk: k is 6"),
        (lambda x: opdock.topk(x, 2**70), TypeError, "topk: k"),
        (lambda x: opdock.topk(x, 1.5), TypeError, "topk: k"),
        (lambda x: opdock.partition(x, -6), ValueError, "kth is -6"),
        (lambda x: opdock.sort(x, axis=2), ValueError, "axis is 2"),
        (lambda x: opdock.sort(x, axis=None), TypeError, "axis cannot be None"),
        (lambda x: opdock.sort(x, out=x), ValueError, "overlaps"),
        (lambda x: opdock.argsort(x, index_dtype=np.int16), ValueError, "int16"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call(np.zeros((2, 5)))


def test_the_command_writes_both_outputs(tmp_path):
    np.save(tmp_path / "x.npy", np.array([[5, 1], [7, 9], [7, 3]], ">f4", order="F"))
    words = shlex.split("run topk x.npy k=2 axis=0 index_dtype=i32 -o values.npy -o indices.npy")
    subprocess.run([sys.executable, "-m", "opdock", *words], cwd=tmp_path, check=True)
    assert np.load(tmp_path / "values.npy").tolist() == [[7, 9], [7, 3]]
    indices = np.load(tmp_path / "indices.npy")
    assert (indices.dtype, indices.tolist()) == (np.int32, [[1, 1], [2, 2]])
