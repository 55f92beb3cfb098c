"""`linear` and the ops of its steps: values that other libraries got wrong, and error bounds."""

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as functional
from arrays import BF16
from bounds import DTYPES, F16, F32, assert_within_bound, normal, normed, product_on
from devices import assert_all_equal

import opdock

# Tokens, N and K. The first is a case alone, and the rest reach the kernels for few and for many.
SIZES = pytest.mark.parametrize(
    ("tokens", "rows", "depth"), [(1, 1, 1), (1, 80, 512), (5, 80, 512), (70, 80, 512)]
)
ACTIVATIONS = {
    "none": lambda x: x,
    "relu": functional.relu,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


@SIZES
@pytest.mark.parametrize(("value", "offset", "right"), [(3, 0, 3), (0, -8, -8)])
def test_four_bits_are_scaled_and_then_offset(target, tokens, rows, depth, value, offset, right):
    groups = (rows, max(depth // 32, 1))
    x = np.zeros((tokens, depth), F32)
    x[np.arange(tokens), np.arange(tokens) * 7 % depth] = 1
    weights = target.packed(
        np.full((rows, depth), value, "u1"),
        np.ones(groups, F16),
        np.full(groups, offset, F16),
        bits=4,
    )
    assert_all_equal(target.products(x, weights), right)
    for name, result in target.products(x, weights, precision="int8").items():
        np.testing.assert_allclose(result, right, 2**-10, err_msg=name)


@pytest.mark.parametrize(("tokens", "rows", "depth"), [(1, 1, 32), (1, 80, 512), (70, 80, 512)])
@pytest.mark.parametrize(("dtype", "bits", "offset"), [("i1", 8, 0), ("u1", 4, 0), ("u1", 4, 1)])
def test_a_groups_sum_may_pass_the_range_of_f16(target, tokens, rows, depth, dtype, bits, offset):
    """Each weight is 2^-10, which comes from its value or from its offset."""
    x = np.zeros((tokens, depth), F32)
    x[:, -32:] = 4096
    factors = np.full((rows, depth // 32), 2**-10, F16)
    values = np.full((rows, depth), 1 - offset, dtype)
    weights = target.packed(values, factors, factors if offset else None, bits=bits)
    weights.append(np.full((rows, depth), 2**-10, F16))
    for name, result in target.products(x, weights, precision="int8").items():
        np.testing.assert_allclose(result, 128, 2**-10, err_msg=name)


@pytest.mark.parametrize("tokens", [1, 70])
@pytest.mark.parametrize("group", [16, 32, 64, 128])
@pytest.mark.parametrize("bits", [4, 5, 6, 8])
def test_sums_of_the_largest_bytes_do_not_overflow(target, tokens, group, bits):
    x = np.resize(np.float32([127, -127]), (tokens, 1)).repeat(256, 1)
    values = np.full((32, 256), 2**bits - 1, "u1")
    weights = target.packed(values, np.ones((32, 256 // group), F16), bits=bits)
    for name, result in target.products(x, weights, precision="int8").items():
        np.testing.assert_allclose(result, x @ values.T, 2**-20, err_msg=name)


@pytest.mark.parametrize("tokens", [1, 70])
@pytest.mark.parametrize("group", [16, 32, 64, 128])
def test_an_outlier_coarsens_only_its_own_group_of_x(target, tokens, group):
    """As in ggml, whose perplexity is otherwise missed by 1%. The outlier's own weights are 0."""
    spoilt = max(group, 32)
    x, values = np.ones((tokens, 256), F32), np.ones((32, 256), "i1")
    x[:, 0], values[:, :spoilt] = 1000, 0
    weights = target.packed(values, np.ones((32, 256 // group), F16), bits=4)
    for name, result in target.products(x, weights, precision="int8").items():
        np.testing.assert_allclose(result, 256 - spoilt, 2**-20, err_msg=name)


def forms(target, weight):
    return [weight, *target.packed(weight)]


@pytest.mark.parametrize("tokens", [1, 70])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("exponents", [(-100, -90), (-8, 0), (-30, 60), (100, 110)])
def test_scales_may_have_any_size(target, tokens, bits, exponents):
    """The rows have the two scales in turn."""
    scales = np.ldexp(F32.type(1), np.resize(exponents, (32, 1))).repeat(4, 1)
    weights = target.packed(np.full((32, 512), -3, "i1"), scales.astype(BF16), bits=bits)
    right = np.tile(-3 * 512 * scales[:, 0], (tokens, 1))
    assert_all_equal(target.products(np.ones((tokens, 512), BF16), weights), right)


@pytest.mark.parametrize("tokens", [1, 70])
def test_no_depth_gives_the_bias(target, tokens):
    bias = np.arange(80, dtype=F32)
    weights = forms(target, np.zeros((80, 0), F32))
    results = target.products(np.zeros((tokens, 0), F32), weights, bias)
    assert_all_equal(results, np.tile(bias, (tokens, 1)))


@pytest.mark.parametrize("tokens", [1, 70])
@pytest.mark.parametrize(("rows", "depth"), [(19, 4099), (1, 512)])
def test_odd_lengths_run(target, tokens, rows, depth):
    """Small integers make every sum exact."""
    rng = np.random.default_rng(1)
    x, weight = rng.integers(-3, 4, (tokens, depth)), rng.integers(-3, 4, (rows, depth))
    weights = forms(target, weight.astype(F32)) + target.packed(weight.astype("i1"), bits=4)
    assert_all_equal(target.products(x.astype(F32), weights), x @ weight.T)


@SIZES
@pytest.mark.parametrize("precision", ["full", "int8"])
@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_a_nan_stays_in_its_row(target, tokens, rows, depth, precision, dtype):
    x = normal(2, (tokens + 1, depth), dtype)
    x[0, depth // 2] = np.nan
    weight = normal(3, (rows, depth), dtype)
    quantised = opdock.quantize(weight, 4, min(depth, 32), impl="reference")
    weights = forms(target, weight) + target.packed(*quantised, bits=4)
    for name, result in target.products(x, weights, precision=precision).items():
        nans = np.isnan(result.astype(F32))
        assert nans[0].all() and not nans[1:].any(), name


@pytest.mark.parametrize("shape", [(1, 1), (70, 2048)])
def test_squares_may_pass_the_range_of_f16(target, shape):
    x = np.tile(np.array([8000, -8000], F16), shape)
    assert_all_equal(target.results("rmsnorm", x), np.sign(x))
    picks = np.eye(2, x.shape[1], dtype=F16)
    ones = np.ones(x.shape[1], F16)
    assert_all_equal(target.products(x, forms(target, picks), norm_weight=ones), np.sign(x[:, :2]))


@pytest.mark.parametrize("repeats", [1, 5000])
@DTYPES
def test_gelu_tanh_of_large_values(target, repeats, dtype):
    x = np.tile(np.array([12, -14], dtype), repeats)
    results = target.results("activate", x, "gelu_tanh")
    column = x[:160, None]
    for name, y in target.products(
        column[:1] / 12, forms(target, column), activation="gelu_tanh"
    ).items():
        results[name] = y[0]
    for name, result in results.items():
        assert result[::2].tolist() == [12] * (len(result) // 2), name
        assert (result[1::2] == 0).all() and np.signbit(result[1::2].astype(F32)).all(), name


# ---- The error is at most twice that of PyTorch's steps, plus epsilon times the largest ----


@DTYPES
def test_the_error_of_the_primitives(target, dtype):
    x, y, weight = (
        normal(4, (9, 1031), dtype, 3),
        normal(5, (9, 1031), dtype),
        normal(6, 1031, dtype),
    )
    assert_within_bound(target.results("add", x, weight), torch.add, x, weight)
    assert_within_bound(target.results("mul", x, y), torch.mul, x, y)
    results = target.results("rmsnorm", x, weight, weight_offset=1.0)
    assert_within_bound(results, lambda x, weight: normed(x, weight, 1.0), x, weight)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_error_of_an_activation(target, activation):
    x, y = normal(4, (9, 1031), F32, 3), normal(5, (9, 1031), F32)
    results = target.results("activate", x, activation, times=y)
    assert_within_bound(results, lambda x, y: ACTIVATIONS[activation](x) * y, x, y)


@DTYPES
@pytest.mark.parametrize("tokens", [1, 70])
def test_the_error_of_a_product(target, dtype, tokens):
    x, weight = normal(7, (tokens, 1024), dtype), normal(8, (96, 1024), dtype, 1 / 32)
    bias = normal(9, 96, dtype)
    results = target.products(x, forms(target, weight), bias)
    assert_within_bound(results, product_on(target), x, weight, bias)


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
@pytest.mark.parametrize("tokens", [1, 70])
@pytest.mark.parametrize("gated", [True, False], ids=["gated", "up"])
def test_the_error_of_a_fused_layer(target, dtype, tokens, gated):
    x, weight = normal(7, (tokens, 512), dtype), normal(8, (192, 512), dtype, 1 / 16)
    scale, residual = normal(9, 512, dtype), normal(10, (tokens, 96), dtype)

    def steps(x, weight, scale, residual):
        gate, up = product_on(target)(normed(x, scale), weight).chunk(2, -1)
        return functional.silu(gate) * up + residual

    options = {"activation": "silu", "norm_weight": scale, "residual": residual}
    if gated:
        results = target.products(x, forms(target, weight), gated=True, **options)
    else:
        results = {}
        for gate, up in zip(forms(target, weight[:96]), forms(target, weight[96:]), strict=True):
            results |= target.products(x, [gate], up=up, **options)
    assert_within_bound(results, steps, x, weight, scale, residual)


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
@pytest.mark.parametrize("tokens", [1, 70])
@pytest.mark.parametrize("bits", [4, 8])
def test_the_error_with_a_quantised_weight(target, dtype, tokens, bits):
    """PyTorch's steps are to work out the weight in the dtype of x, and then to multiply."""
    x, weight = normal(7, (tokens, 1024), dtype), normal(8, (96, 1024), dtype, 1 / 32)
    q, scale, offset = opdock.quantize(weight, bits, impl="reference")

    def steps(x, q, scale, offset):
        values = q.view(96, 8, 128) * scale[..., None] + offset[..., None]
        return product_on(target)(x, values.flatten(1))

    weights = target.packed(q, scale, offset, bits=bits)
    assert_within_bound(target.products(x, weights), steps, x, q.astype(dtype), scale, offset)

    # Rounding x to 8 bits moves each value by at most half a step.
    values = opdock.unpack(weights[0]).numpy().astype("f8")
    exact = x.astype("f8") @ values.T
    spread = abs(x.astype("f8")).max() / 254 * np.linalg.norm(values, axis=1).max()
    for name, result in target.products(x, weights, precision="int8").items():
        bound = 4 * spread + 2 * ml_dtypes.finfo(dtype).eps * abs(exact).max()
        assert abs(result.astype("f8") - exact).max() <= bound, name


def test_the_residual_may_be_the_output(target):
    x, weight = target.send(np.ones((3, 64), F32)), target.send(np.ones((5, 64), F32))
    state = target.send(np.ones((3, 5), F32))
    assert opdock.linear(x, opdock.pack(weight), residual=state, out=state) is state
    assert (state.numpy() == 65).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"weight": (5, 63)}, ValueError, r"x is f32\[3,64\], so weight must be \[N,64\]"),
        ({"bias": (4,)}, ValueError, r"bias must be .*\[5\]"),
        ({"up": (6, 64)}, ValueError, "up must have the shape of weight"),
        ({"residual": (3, 4)}, ValueError, r"residual must be f32\[3,5\]"),
        ({"norm_weight": (5,)}, ValueError, r"norm_weight must be .*\[64\]"),
        ({"gated": True}, ValueError, "gated needs an even N"),
        ({"activation": "swish"}, ValueError, "activation must be one of .*'silu'"),
    ],
)
def test_what_does_not_fit_is_named(options, error, message):
    options = {"weight": (5, 64)} | options
    options = {n: np.ones(x, F32) if isinstance(x, tuple) else x for n, x in options.items()}
    for weight in options["weight"], opdock.pack(options["weight"]):
        with pytest.raises(error, match=message):
            opdock.linear(np.ones((3, 64), F32), **options | {"weight": weight})


def test_options_after_the_bias_go_by_name():
    x = np.ones((1, 4), F32)
    with pytest.raises(TypeError, match="linear takes 3 positional arguments, and got 4"):
        opdock.linear(x, x, None, "relu")
