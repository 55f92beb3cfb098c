import ctypes
import gc
import weakref

import numpy as np
import pytest
import torch
from arrays import DTYPES, bits, hard_values
from hypothesis import given, settings
from hypothesis import strategies as st

import opdock

SEEN_DEVICE = 4


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_round_trip_through_two_devices_keeps_the_bits(toy, dtype):
    a = hard_values(np.random.default_rng(7), dtype, 24).reshape(4, 6)[::-1].T
    there = toy.asarray(toy.asarray(a, device="toy"), device="toy:1")
    assert (there.device, there.shape, there.ndim) == ("toy:1", (6, 4), 2)
    assert there.numpy().dtype == dtype
    np.testing.assert_array_equal(bits(there.numpy()), bits(a), strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_arrays_with_no_axes_or_no_elements(toy, shape):
    for device in ("toy", "cpu"):
        np.testing.assert_array_equal(
            toy.asarray(np.ones(shape), device=device).numpy(), np.ones(shape), strict=True
        )


def test_ops_on_a_device_with_no_library_give_arrays_there(toy):
    seen, size = toy.call("toy.probe", toy.asarray(np.ones(5), device="toy:1"))
    assert repr(seen) == "<opdock.Array i64[6] on toy:1>"
    assert (seen.numpy()[SEEN_DEVICE], size.numpy()) == (1, 5)
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(seen)
    with pytest.raises(opdock.Error, match="toy:1"):
        toy.lt(seen, 1)


def test_the_config_names_the_default_device(with_fake):
    context = with_fake("toy", "devices: toy", "device: [toy, cpu]")
    assert context.asarray(np.ones(1)).device == "toy:0"
    assert context.asarray(context.asarray(np.ones(1), device="toy:1")).device == "toy:1"


def test_on_its_own_device_an_array_is_shared_and_kept_alive():
    a = np.arange(6.0)
    alive = weakref.ref(a)
    view = opdock.asarray(a[::2])
    opdock.lerp(view, np.zeros(3), 1.0, out=view)
    assert a.tolist() == [0, 1, 0, 3, 0, 5]
    tensor = torch.from_dlpack(view)
    assert tensor.data_ptr() == np.from_dlpack(view).ctypes.data == a.ctypes.data
    del a, view
    assert alive() is not None
    del tensor
    assert alive() is None


def test_a_read_only_array_stays_so():
    view = opdock.asarray(np.broadcast_to(1.0, 3))
    assert not view.numpy().flags.writeable
    assert not np.from_dlpack(view).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        view.__dlpack__()
    with pytest.raises(ValueError, match="out is read-only"):
        opdock.copy(np.ones(3), out=view)


def test_negative_strides_are_never_exported():
    view = opdock.asarray(np.arange(3)[::-1])
    with pytest.raises(BufferError, match="negative stride"):
        torch.from_dlpack(view)
    assert np.from_dlpack(view, copy=True).tolist() == view.numpy().tolist() == [2, 1, 0]


def flags_of(capsule):
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    managed = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return ctypes.c_uint64.from_address(managed + 24).value


@pytest.mark.parametrize(("copy", "flags"), [(None, 1), (False, 1), (True, 2)])
def test_a_capsule_says_whether_it_is_read_only_or_a_copy(copy, flags):
    view = opdock.asarray(np.broadcast_to(1.0, 3))
    assert flags_of(view.__dlpack__(max_version=(1, 0), copy=copy)) == flags


def test_numpy_gets_a_copy_only_where_it_allows_one():
    a = np.ones(3)
    assert np.shares_memory(np.asarray(opdock.asarray(a), copy=False), a)
    assert not np.shares_memory(np.asarray(opdock.asarray(a), copy=True), a)
    with pytest.raises(ValueError, match="avoid copy"):
        np.asarray(opdock.asarray(a), np.float32, copy=False)


def test_an_array_outlives_its_context():
    result = opdock.Context().lt(opdock.asarray(np.arange(2)), 1)
    gc.collect()
    assert opdock.eq(result, False).numpy().tolist() == [False, True]


def test_truth_is_that_of_the_one_element():
    assert not opdock.asarray(np.zeros(1))
    with pytest.raises(ValueError, match="ambiguous"):
        bool(opdock.asarray(np.zeros(2)))


SLICES = st.builds(slice, *[st.none() | st.integers(-6, 6)] * 2, st.sampled_from([None, 2, -1, -3]))
KEYS = st.lists(SLICES | st.integers(-4, 4) | st.sampled_from([None, ...]), max_size=4).map(tuple)


@settings(max_examples=200)
@given(key=KEYS, data=st.data())
def test_views_are_numpys(key, data):
    a = np.arange(4 * 6 * 2).reshape(4, 6, 2)
    ours = opdock.asarray(a)
    try:
        right = a[key if ... in key else (*key, ...)]
    except IndexError:
        with pytest.raises(IndexError):
            ours[key]
        return
    order = data.draw(st.permutations(range(right.ndim)))
    ours, right = ours[key].transpose(order), right.transpose(order)
    np.testing.assert_array_equal(ours.numpy(), right, strict=True)
    factors = [n for n in range(1, 49) if right.size % n == 0]
    shape = data.draw(st.permutations([data.draw(st.sampled_from(factors)), 1, -1]))
    ours, right = ours.reshape(*shape).numpy(), right.reshape(shape)
    np.testing.assert_array_equal(ours, right, strict=True)
    assert np.shares_memory(ours, a) == np.shares_memory(right, a)


def test_a_view_keeps_its_memory_and_can_be_written():
    a = np.zeros((2, 3))
    alive, column = weakref.ref(a), opdock.asarray(a).T[1]
    opdock.copy(np.ones(2), out=column)
    assert a.tolist() == [[0, 1, 0]] * 2
    del a
    assert torch.from_dlpack(column[1:]).tolist() == [1] and alive() is not None
    del column
    assert alive() is None
    with pytest.raises(ValueError, match="out is read-only"):
        opdock.copy(np.ones(2), out=opdock.asarray(np.broadcast_to(1.0, 3))[1:])


def test_a_view_comes_to_the_host_from_a_device_that_cannot_copy(toy):
    a = np.arange(24.0).reshape(4, 6)
    there = toy.asarray(a, device="toy")
    assert [row.numpy().tolist() for row in there] == a.tolist()
    assert np.from_dlpack(there[::-2, 1:4].T, device="cpu").tolist() == a[::-2, 1:4].T.tolist()
    assert np.from_dlpack(toy.asarray(a, "cpu")[::-1], device="cpu").tolist() == a[::-1].tolist()
    with pytest.raises(BufferError, match="needs a copy"):
        np.from_dlpack(there, device="cpu", copy=False)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda a: a[[0, 1]], IndexError),
        (lambda a: a[True], IndexError),
        (lambda a: a[np.arange(1)], IndexError),
        (lambda a: a[::0], ValueError),
        (lambda a: a[(None,) * 64], ValueError),
        (lambda a: a.reshape(4, -1), ValueError),
        (lambda a: a.reshape(-2, -3), ValueError),
        (lambda a: a.transpose(0, 0), ValueError),
        (lambda a: len(a[0, 0]), TypeError),
    ],
)
def test_a_bad_view_is_refused(call, error):
    with pytest.raises(error):
        call(opdock.asarray(np.zeros((2, 3))))
