"""What ABI 1.1 looks like in Python: opdock.Packed, fp8 arrays, updated and conditional outputs."""

import copy
import gc
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch

import opdock

WEIGHT = np.arange(6 * 64, dtype="f4").reshape(6, 64) % 7
X = np.ones((2, 64), "f4")
PRODUCT = (X @ WEIGHT.T).tolist()


def test_a_packed_weight_lives_in_its_librarys_memory(backend):
    source = backend.send(WEIGHT)
    alive, packed = weakref.ref(source), opdock.pack(source)
    assert type(packed.data) is type(opdock.unpack(packed)) is type(source)
    source[...] = 0
    del source
    assert alive() is None
    assert opdock.linear(backend.send(X), packed).tolist() == PRODUCT


def test_it_describes_itself():
    packed = opdock.pack(np.zeros((6, 64), "u1"), np.ones((6, 2), "f2"), bits=4, impl="reference")
    assert (packed.shape, packed.device, packed.format) == ((6, 64), "cpu:0", "reference/plain")
    assert packed.nbytes == packed.data.nbytes >= 6 * 32
    shown = "<opdock.Packed pack(u8[6,64] f16[6,2] bits=4) as reference/plain on cpu:0>"
    assert repr(packed) == shown
    explained = opdock.explain("linear", X, packed, impl="reference")
    assert explained["chosen"] == "reference/plain"


def test_numpys_memory_is_aligned_for_it():
    kept = [opdock.pack(WEIGHT[:rows]) for rows in range(1, 7) for _ in range(4)]
    assert {packed.data.ctypes.data % 64 for packed in kept} == {0}


def test_a_copy_is_the_same_weight_and_a_pickle_is_refused():
    packed = opdock.pack(WEIGHT)
    assert opdock.linear(X, copy.deepcopy({"w": packed})["w"]).tolist() == PRODUCT
    with pytest.raises(TypeError, match=r"cannot be pickled.*store what it was packed from"):
        pickle.dumps(packed)


def test_a_weight_of_another_context_is_refused():
    packed = opdock.Context().pack(WEIGHT)
    gc.collect()
    opdock.pack(WEIGHT)
    with pytest.raises(ValueError, match="linear: weight was packed in another context"):
        opdock.linear(X, packed)


def test_a_weight_of_another_device_is_refused(toy):
    packed, x = toy.pack(WEIGHT), toy.asarray(X, "toy")
    with pytest.raises(ValueError, match="x is on toy:0 and weight is on cpu:0"):
        toy.linear(x, packed)
    with pytest.raises(ValueError, match="weight was packed for another device"):
        toy.linear(x, opdock.Packed(toy.asarray(packed.data, "toy"), packed.layout))


def test_it_is_refused_where_it_does_not_belong():
    packed = opdock.pack(WEIGHT)
    with pytest.raises(TypeError, match="lt: a cannot be a packed weight"):
        opdock.lt(packed, 1)
    with pytest.raises(TypeError, match="pack: out cannot be given"):
        opdock.pack(WEIGHT, out=packed)
    for data in packed.data[:-1], packed.data[::-1], packed.data.view("i1"):
        with pytest.raises(
            ValueError, match=r"weight must have a contiguous u8\[\d+\] as its data"
        ):
            opdock.linear(X, opdock.Packed(data, packed.layout))


def test_a_case_gives_the_call_that_packs():
    parse = opdock._context.default_context()._engine.parse
    maker = parse("linear f32[1,64] pack(u8[4,64] f16[4,2] bits=4)")["weight"]
    assert (maker["op"], maker["bits"], maker["scale"]) == ("pack", 4, ("f16", (4, 2), (2, 1), 0))


@pytest.mark.parametrize(
    ("name", "short"), [("float8_e4m3fn", "f8e4m3"), ("float8_e5m2", "f8e5m2")]
)
def test_each_library_has_fp8(name, short):
    jax = pytest.importorskip("jax")
    values = np.array([0.5, -3, 448], "f4")
    for array, dtype in [
        (values, getattr(ml_dtypes, name)),
        (torch.from_numpy(values), getattr(torch, name)),
        (jax.device_put(values, jax.devices("cpu")[0]), getattr(jax.numpy, name)),
        (opdock.asarray(values), short),
    ]:
        narrow = opdock.copy(array, dtype=dtype)
        assert (type(narrow), narrow.dtype) == (type(array), dtype)
        assert opdock.asarray(narrow).numpy().astype("f4").tolist() == values.tolist()


def test_an_op_that_does_not_declare_fp8_refuses_it():
    with pytest.raises(TypeError, match="sort: x cannot be f8e5m2"):
        opdock.sort(np.zeros(3, ml_dtypes.float8_e5m2))


@pytest.fixture
def put(with_fake):
    """See tests/fakes/stepwise.c."""
    return getattr(with_fake("stepwise", "provides: [cpu]"), "stepwise.put")


def test_an_updated_argument_is_written_and_returned(put):
    table, ids, values = np.zeros(3), np.int32([2, 7]), np.ones(2)
    assert put(table, ids, values) is table
    assert table.tolist() == [0, 0, 1]
    with pytest.raises(TypeError, match="table is missing"):
        put(ids=ids, values=values)
    with pytest.raises(ValueError, match="table is read-only"):
        put(np.broadcast_to(0.0, 3), ids, values)


def test_a_conditional_output_is_returned_only_if_it_is_made(put):
    table, ids, values, count = np.zeros(3), np.int32([2, 7]), np.ones(2), np.array(0)
    same, skipped = put(table, ids, values, return_skipped=True)
    assert same is table and skipped == 1
    assert put(table, ids, values, out=count)[1] is count and count == 1
    with pytest.raises(TypeError, match="takes 3 positional arguments"):
        put(table, ids, values, True)
