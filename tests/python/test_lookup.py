import ml_dtypes
import numpy as np
import pytest
import torch
from arrays import DTYPES, FLOATS, Output, bits, shapes, twins, views
from hypothesis import given, settings
from hypothesis import strategies as st

import opdock

ID_SHAPES = st.sampled_from([(), (1,), (9,), (3, 4), (0, 2)])


def draw_call(data, backend, rng):
    """The table's shape, its dtype, and ids that differ, of which some are out of range."""
    dtype = data.draw(st.sampled_from([each for each in DTYPES if backend.has(each)]))
    count, view = data.draw(st.integers(1, 30)), data.draw(views(backend, data.draw(ID_SHAPES)))

    def distinct(rng, dtype, size):
        return (rng.permutation(max(size, count + 4)) - 2)[:size].astype(dtype)

    ids = twins(backend, view, np.dtype(data.draw(st.sampled_from(["i4", "i8"]))), rng, distinct)
    return (count, *data.draw(shapes())), dtype, ids


@settings(max_examples=60)
@given(data=st.data(), seed=st.integers(0, 2**32))
def test_take_is_numpys_indexing_on_any_views(backend, data, seed):
    rng = np.random.default_rng(seed)
    shape, dtype, (ids, sent_ids) = draw_call(data, backend, rng)
    table, sent = twins(backend, data.draw(views(backend, shape)), dtype, rng)
    padded = np.concatenate([bits(table), np.zeros_like(bits(table)[:1])])
    right = padded[np.where((ids >= 0) & (ids < len(table)), ids, -1)]
    view = data.draw(views(backend, ids.shape + shape[1:]))
    for impl in backend.takers("take", sent, sent_ids):
        out = Output(backend, view, dtype)
        opdock.take(sent, sent_ids, out=out.array, impl=impl)
        np.testing.assert_array_equal(bits(out.read()), right, impl)


@settings(max_examples=60)
@given(data=st.data(), seed=st.integers(0, 2**32))
def test_put_writes_its_rows_and_nothing_else_on_any_views(backend, data, seed):
    rng = np.random.default_rng(seed)
    shape, dtype, (ids, sent_ids) = draw_call(data, backend, rng)
    rows, sent = twins(backend, data.draw(views(backend, ids.shape + shape[1:])), dtype, rng)
    view, kept = data.draw(views(backend, shape)), (ids >= 0) & (ids < shape[0])
    right = bits(Output(backend, view, dtype).read()).copy()
    right[ids[kept]] = bits(rows)[kept]
    for impl in backend.takers("put", Output(backend, view, dtype).array, sent_ids, sent):
        table = Output(backend, view, dtype)
        assert opdock.put(table.array, sent_ids, sent, impl=impl) is table.array
        np.testing.assert_array_equal(bits(table.read()), right, impl)


def test_an_fp8_cache_is_scaled_and_saturates(target):
    table = target.send(np.zeros((3, 4), ml_dtypes.float8_e4m3fn))
    ids = target.send(np.int32([2, -1, 3]))
    opdock.put(table, ids, target.send(np.float32([[4, -1e9, 0.53, np.nan]] * 3)), scale=0.5)
    taken = opdock.take(table, target.send(np.int64([2, 0, 2**32 + 2])), dtype="f32")
    np.testing.assert_array_equal(taken.numpy(), [[8, -448, 1, np.nan], [0] * 4, [0] * 4])


@pytest.mark.parametrize("dtype", FLOATS[::2], ids=str)
def test_a_packed_table_gives_the_rows_that_unpack_does(target, dtype):
    weight = np.random.default_rng(0).normal(size=(40, 256)).astype("f2")
    packed = opdock.pack(*opdock.quantize(target.send(weight), 4, 32), bits=4)
    ids = np.int32([[39, 0, 8], [17, 17, 31]])
    taken = opdock.take(packed, target.send(ids), dtype=dtype)
    np.testing.assert_array_equal(taken.numpy(), opdock.unpack(packed, dtype).numpy()[ids])


def test_a_row_may_lie_past_4_gib(backend):
    count = 2**22 + 3
    library = __import__(backend.library)
    place = {"device": backend.device} if backend.library == "torch" else {}
    table = library.empty((count, 1024), dtype=library.uint8, **place)
    ids, rows = np.int32([count - 1, 2]), np.arange(2048).reshape(2, 1024) // 9
    opdock.put(table, backend.send(ids), backend.send(rows.astype("u1")))
    np.testing.assert_array_equal(backend.fetch(table[count - 1]), rows[0])
    np.testing.assert_array_equal(backend.fetch(opdock.take(table, backend.send(ids))), rows)


TABLE, IDS = np.zeros((5, 3), "f4"), np.int32([1, 2])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: opdock.take(TABLE, IDS.astype("u4")), TypeError, "ids must be i32 or i64"),
        (lambda: opdock.take(TABLE[0, 0, ...], IDS), ValueError, "at least 1 axis"),
        (lambda: opdock.take(TABLE, IDS, dtype="i32"), TypeError, "not f32 to i32"),
        (lambda: opdock.take(TABLE, IDS, out=TABLE[:2]), ValueError, "out overlaps table"),
        (lambda: opdock.take(opdock.pack(TABLE[None]), IDS), ValueError, "not a stack"),
        (lambda: opdock.take(opdock.pack(TABLE), IDS, dtype="i8"), TypeError, "not i8"),
        (lambda: opdock.put(TABLE, IDS, np.ones((2, 4))), ValueError, r"must be f64\[2,3\]"),
        (lambda: opdock.put(TABLE, IDS, TABLE[3:]), ValueError, "table overlaps rows"),
        (lambda: opdock.put(TABLE, IDS, np.ones((2, 3)), scale=0), ValueError, "size of scale"),
        (lambda: opdock.put(IDS.copy(), IDS, IDS, scale=2), TypeError, "scale needs floats"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
    assert not TABLE.any()


def test_a_compiled_function_updates_its_table():
    def work(table, ids, rows):
        opdock.put(table, ids, rows, scale=2)
        return opdock.take(table, ids.flip(0), dtype=torch.float64)

    table, rows = torch.zeros(4, 2), torch.tensor([[2.0, 4], [6, 8]])
    got = torch.compile(work, fullgraph=True, backend="aot_eager")(
        table, torch.tensor([3, 0]), rows
    )
    assert got.tolist() == [[3, 4], [1, 2]] and got.dtype == torch.float64
    assert table.tolist() == [[3, 4], [0, 0], [0, 0], [1, 2]]


def test_jax_gets_a_new_table_and_maps_over_ids():
    import jax

    table, ids = jax.numpy.zeros((4, 2)), jax.numpy.int32([3, 0])
    for put in opdock.put, jax.jit(opdock.put):
        updated = put(table, ids, jax.numpy.float32([[1, 2], [3, 4]]))
        assert updated.tolist() == [[3, 4], [0, 0], [0, 0], [1, 2]] and not table.any()
    mapped = jax.jit(jax.vmap(opdock.take, (None, 0)))
    assert mapped(updated, ids).tolist() == [[1, 2], [3, 4]]
    assert "while" not in mapped.lower(updated, ids).as_text()
