"""add_rmsnorm, layernorm and softmax: values that other libraries got wrong, and error bounds."""

import numpy as np
import pytest
import torch
from arrays import BF16
from bounds import DTYPES, F16, F32, assert_within_bound, normal, normed
from devices import assert_all_equal

import opdock

# Rows, and repeats along each. The first is a case alone, and the rest reach the fast paths.
TILES = pytest.mark.parametrize("tiles", [(1, 1), (1, 1024), (70, 32), (70, 1024), (2, 10001)])


@TILES
def test_layernorm_far_from_zero(target, tiles):
    x = np.tile(np.arange(50000, 50004, dtype=F32), tiles)
    right = np.tile([-1.3416, -0.4472, 0.4472, 1.3416], tiles)
    for name, result in target.results("layernorm", x).items():
        np.testing.assert_allclose(result, right, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("width", [64, 4096])
def test_layernorm_of_a_row_that_starts_with_an_outlier(target, width):
    x = normal(0, (3, width), F32) + 1000
    x[:, :16] += np.array([[0], [50], [-1000]], F32)
    assert_within_bound(target.results("layernorm", x), lambda x: torch.layer_norm(x, [width]), x)


def test_layernorm_in_bf16_of_long_rows_whose_first_element_stands_out(target):
    x = normal(0, (8, 8192), F32)
    x[:, 0] += [0, 3, 30, 100, 300, -1000, 1e4, 1e9]
    x = x.astype(BF16)
    exact = torch.layer_norm(torch.from_numpy(x.astype("f8")), [8192]).numpy()
    for name, result in target.results("layernorm", x).items():
        np.testing.assert_allclose(result.astype("f8"), exact, 2**-7, 1e-4, err_msg=name)


@TILES
@pytest.mark.parametrize("eps", [0.0, 1e-5])
def test_layernorm_of_equal_elements_is_the_bias(target, tiles, eps):
    x = np.tile(np.full(4, 3, F16), tiles)
    bias = normal(1, x.shape[1], F16)
    assert_all_equal(target.results("layernorm", x, None, bias, eps), np.tile(bias, (len(x), 1)))


@TILES
def test_the_squares_of_a_sum_may_pass_the_range_of_f16(target, tiles):
    x = np.tile(np.array([4000, -4000], F16), tiles)
    for name, (out, r) in target.results("add_rmsnorm", x, x).items():
        assert (out == np.sign(x)).all() and (r == 2 * x).all(), name


@DTYPES
def test_the_error_of_the_norms(target, dtype):
    x, residual = normal(2, (9, 1031), dtype, 3), normal(3, (9, 1031), dtype)
    weight, bias = normal(4, 1031, dtype), normal(5, 1031, dtype)
    results = target.results("add_rmsnorm", x, residual, weight, weight_offset=1.0)
    assert_all_equal({name: r for name, (_, r) in results.items()}, x + residual)
    outs = {name: out for name, (out, _) in results.items()}
    assert_within_bound(outs, lambda x, y, w: normed(x + y, w, 1.0), x, residual, weight)
    results = target.results("layernorm", x, weight, bias)
    assert_within_bound(
        results, lambda x, *rest: torch.layer_norm(x, [1031], *rest), x, weight, bias
    )


@DTYPES
@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_the_error_of_softmax(target, dtype, axis):
    x = normal(6, (5, 37, 1031), dtype, 4)
    assert_within_bound(target.results("softmax", x, axis), lambda x: x.softmax(axis), x)


@TILES
@pytest.mark.parametrize("axis", [-1, 0])
def test_softmax_of_what_is_hidden_huge_or_nan(target, tiles, axis):
    rows = [
        [-np.inf, -np.inf],
        [-np.inf, 5],
        [3e38, -3e38],
        [-3e38, -3e38],
        [0, np.nan],
        [0, np.inf],
    ]
    right = (
        np.tile([[0, 0], [0, 1], [1, 0], [0.5, 0.5], [np.nan] * 2, [np.nan] * 2], tiles) / tiles[1]
    )
    x = np.tile(np.array(rows, F32), tiles)
    for name, result in target.results("softmax", x if axis else x.T.copy(), axis).items():
        np.testing.assert_allclose(result if axis else result.T, right, 1e-6, err_msg=name)


@pytest.mark.parametrize("op", ["layernorm", "softmax"])
def test_a_nan_stays_in_its_row(target, op):
    x = normal(7, (70, 2048), BF16)
    x[3, 1000] = np.nan
    for name, result in target.results(op, x).items():
        nans = np.isnan(result.astype(F32))
        assert nans[3].all() and nans.sum() == 2048, name


def test_add_rmsnorm_in_place(target):
    x, residual = (target.send(np.full((3, 64), value, F32)) for value in (1, -5))
    out, r = opdock.add_rmsnorm(x, residual, eps=0.0, out=(x, residual))
    assert out is x and r is residual
    assert (x.numpy() == -1).all() and (residual.numpy() == -4).all()


X = np.ones((3, 8), F32)


@pytest.mark.parametrize(
    ("op", "args", "error", "message"),
    [
        ("add_rmsnorm", (X, X[0]), ValueError, r"residual must be f32\[3,8\], not f32\[8\]"),
        ("add_rmsnorm", (X, X.astype(F16)), TypeError, r"residual must be f32\[3,8\], not f16"),
        ("add_rmsnorm", (X, X, X[:, 0]), ValueError, r"weight must be f32\[8\]"),
        ("layernorm", (X, None, X), ValueError, r"bias must be f32\[8\]"),
        ("layernorm", (X, None, None, -1.0), ValueError, "eps must be finite and not negative"),
        ("layernorm", (X.astype("i4"),), TypeError, "x must be f16, bf16, f32 or f64"),
        ("softmax", (X, 2), ValueError, "axis is 2; it must be from -2 to 1"),
    ],
)
def test_what_does_not_fit_is_named(op, args, error, message):
    with pytest.raises(error, match=message):
        opdock.call(op, *args)
