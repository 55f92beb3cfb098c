import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import torch
from arrays import BF16, DTYPES, FLOATS, Output, bits, shapes, twins, views, widened
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import opdock


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@settings(max_examples=20)
@given(data=st.data(), shape=shapes())
def test_any_view_goes_into_any_view_bit_for_bit(backend, dtype, data, shape):
    if not backend.has(dtype):
        pytest.skip("the library has no bf16")
    rng = np.random.default_rng(6)
    source, ours = twins(backend, data.draw(views(backend, shape, broadcast=True)), dtype, rng)
    np.testing.assert_array_equal(bits(backend.fetch(opdock.copy(ours))), bits(source), strict=True)
    view = data.draw(views(backend, shape))
    for impl in backend.takers("copy", ours, out=Output(backend, view, dtype).array):
        out = Output(backend, view, dtype)
        opdock.copy(ours, out=out.array, impl=impl)
        np.testing.assert_array_equal(bits(out.read()), np.broadcast_to(bits(source), shape), impl)


def rounded_once(value, dtype):
    if not value or not math.isfinite(value):
        return value
    info = ml_dtypes.finfo(dtype)
    exponent = abs(value).bit_length() if isinstance(value, int) else math.frexp(value)[1]
    step = Fraction(2) ** (max(exponent - 1, info.minexp) - info.nmant)
    near = abs(round(Fraction(value) / step) * step)
    return math.copysign(math.inf if near > float(info.max) else near, value)


def cast(value, dtype):
    """The contract, on Python's numbers."""
    if dtype.kind == "b":
        return value != 0
    if dtype in FLOATS:
        return rounded_once(value, dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if isinstance(value, int):
        return (value - low) % (high - low + 1) + low
    return 0 if math.isnan(value) else int(min(max(value, low), high))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@settings(max_examples=20)
@given(data=st.data(), shape=shapes(), to=st.sampled_from(DTYPES))
def test_a_cast_rounds_once_saturates_or_wraps(backend, dtype, data, shape, to):
    if not backend.has(dtype):
        pytest.skip("the library has no bf16")
    assume(backend.has(to))
    rng = np.random.default_rng(7)
    source, ours = twins(backend, data.draw(views(backend, shape, broadcast=True)), dtype, rng)
    with np.errstate(invalid="ignore"):
        numbers = np.broadcast_to(source.astype("f8") if dtype in FLOATS else source, shape)
    right = np.array([cast(each, to) for each in numbers.ravel().tolist()], to).reshape(shape)
    view = data.draw(views(backend, shape))
    for impl in backend.takers("copy", ours, out=Output(backend, view, to).array):
        out = Output(backend, view, to)
        opdock.copy(ours, out=out.array, impl=impl)
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(widened(out.read()), widened(right), impl, strict=True)


@pytest.mark.parametrize("half", [np.dtype("f2"), BF16], ids=str)
def test_f64_rounds_once_beside_every_tie_of_a_half(backend, half):
    if not backend.has(half):
        pytest.skip("the library has no bf16")
    below = np.arange(bits(np.array(np.inf, half)), dtype="u2")
    values = below.view(half).astype("f8")
    ties = values + np.diff(values, append=2 * values[-1] - values[-2]) / 2
    source = np.stack([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    right = np.stack([below, below + below % 2, below + 1])
    for sign, sign_bit in ((1, 0), (-1, 0x8000)):
        ours = backend.send(sign * source)
        for impl in backend.takers("copy", ours, dtype=half):
            result = backend.fetch(opdock.copy(ours, dtype=half, impl=impl))
            np.testing.assert_array_equal(bits(result), right | sign_bit, impl)


@pytest.mark.parametrize("dtype", ["bf16", BF16, ml_dtypes.bfloat16, torch.bfloat16], ids=repr)
def test_dtype_is_a_name_or_a_librarys_own(dtype):
    result = opdock.copy(np.array([[1 + 2**-8 + 2**-30, 2], [3, 4]]).T, dtype=dtype)
    assert result.dtype == BF16
    assert result.flags.c_contiguous
    assert result.astype("f4").tolist() == [[1.0078125, 3], [2, 4]]


def test_out_may_come_second_and_must_agree_with_dtype():
    out = np.zeros(2, "i1")
    assert opdock.copy(np.array([300.0, np.nan]), out) is out
    with pytest.raises(TypeError, match="i8"):
        opdock.copy(np.ones(2), out, dtype="f32")
    assert out.tolist() == [127, 0]


def test_a_transpose_in_place_is_refused():
    square = np.arange(9).reshape(3, 3)
    with pytest.raises(ValueError, match="overlap"):
        opdock.copy(square.T, out=square)
    assert square.ravel().tolist() == list(range(9))
