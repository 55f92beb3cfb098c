"""moe, and linear with ids."""

import numpy as np
import pytest
import torch
import torch.nn.functional as functional
from arrays import BF16
from bounds import DTYPES, F16, F32, assert_within_bound, normal, product_on
from devices import assert_all_equal
from dropin import needs_gpu

import opdock

EXPERTS, HIDDEN, INNER = 12, 256, 128
TOKENS = pytest.mark.parametrize("tokens", [1, 300])


def stacks(dtype):
    gate_up = normal(0, (EXPERTS, 2 * INNER, HIDDEN), dtype, HIDDEN**-0.5)
    return gate_up, normal(1, (EXPERTS, HIDDEN, INNER), dtype, INNER**-0.5)


def mixtures(target, x, weights, ids, forms):
    """`forms` has pairs of gate_up and down."""
    return {
        f"{name} on {getattr(pair[0], 'format', 'tensors')}": result
        for pair in forms
        for name, result in target.results("moe", x, weights, ids, *pair).items()
    }


def forms_of(target, *both):
    return [both, *zip(*map(target.packed, both), strict=True)]


def steps_for(target, ids):
    def steps(x, weights, gate_up, down):
        out, product = torch.zeros_like(x), product_on(target)
        for expert in np.unique(ids[(ids >= 0) & (ids < EXPERTS)]):
            tokens, slots = map(torch.from_numpy, np.nonzero(ids == expert))
            gate, up = product(x[tokens], gate_up[expert]).chunk(2, -1)
            y = product(functional.silu(gate) * up, down[expert]) * weights[tokens, slots, None]
            out.index_add_(0, tokens, y.to(x.dtype))
        return out

    return steps


@TOKENS
@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_ids_may_repeat_and_be_out_of_range(target, tokens, dtype):
    """Expert 2 gives 64 * 128 / 8. The others, and the weight of the id -1, must not matter."""
    gate_up, down = (np.full_like(stack, np.nan) for stack in stacks(dtype))
    gate_up[2, :INNER], gate_up[2, INNER:], down[2] = 1 / 4, 1 / 256, 1 / 8
    x, forms = np.ones((tokens, HIDDEN), dtype), forms_of(target, gate_up, down)
    for last, weight in (-1, 0.25), (2**32 + 2, np.nan):
        ids, weights = np.tile([2, 2, last], (tokens, 1)), np.tile([0.5, 0.25, weight], (tokens, 1))
        assert_all_equal(mixtures(target, x, weights.astype(F32), ids, forms), 0.75 * 1024)


@TOKENS
def test_a_token_with_no_expert_is_0_and_a_nan_stays_in_its_token(target, tokens):
    x, ids = normal(2, (tokens + 2, HIDDEN), BF16), np.ones((tokens + 2, 1), "i4")
    x[:2, 5], ids[0] = np.nan, EXPERTS
    results = mixtures(target, x, np.ones(ids.shape, F32), ids, forms_of(target, *stacks(BF16)))
    for name, result in results.items():
        result = result.astype(F32)
        assert not result[0].any() and np.isnan(result[1]).all(), name
        assert np.isfinite(result[2:]).all(), name


@DTYPES
@pytest.mark.parametrize("tokens", [1, 70])
def test_the_error_of_moe(target, dtype, tokens):
    x, (gate_up, down) = normal(3, (tokens, HIDDEN), dtype), stacks(dtype)
    weights, ids = opdock.moe_route(normal(4, (tokens, EXPERTS), F32), 3)
    results = mixtures(target, x, weights, ids, forms_of(target, gate_up, down))
    apart = target.results("moe", x, weights, ids, gate_up[:, :INNER], down, up=gate_up[:, INNER:])
    assert_within_bound(results | apart, steps_for(target, ids), x, weights, gate_up, down)


@pytest.mark.parametrize("tokens", [1, 70])
def test_the_error_with_quantised_experts(target, tokens):
    x = normal(3, (tokens, HIDDEN), BF16)
    weights, ids = opdock.moe_route(normal(4, (tokens, EXPERTS), F32), 3)
    packed = [target.packed(*opdock.quantize(stack, 4), bits=4) for stack in stacks(BF16)]
    values = [opdock.unpack(forms[0]).numpy() for forms in packed]

    def steps(x, weights, *both):
        return steps_for(target, ids)(x, weights, *(stack.to(x.dtype) for stack in both))

    results = mixtures(target, x, weights, ids, zip(*packed, strict=True))
    assert_within_bound(results, steps, x, weights, *values)


@TOKENS
@pytest.mark.parametrize("each_slot", [False, True])
def test_linear_uses_the_matrix_and_the_bias_that_an_id_names(target, tokens, each_slot):
    """Small integers make every sum exact."""
    rng = np.random.default_rng(5)
    x = rng.integers(-3, 4, (tokens, 3, 128) if each_slot else (tokens, 128))
    stack, bias = rng.integers(-3, 4, (EXPERTS, 40, 128)), rng.integers(-9, 9, (EXPERTS, 40))
    ids = rng.integers(0, EXPERTS, (tokens, 3))
    right = (stack[ids] @ x.reshape(tokens, -1, 128, 1))[..., 0] + bias[ids]
    ids[::2, 1], right[::2, 1] = EXPERTS, 0
    forms = [stack.astype(F16), *target.packed(stack.astype("i1"), bits=4)]
    assert_all_equal(target.products(x.astype(F16), forms, bias.astype(F16), ids=ids), right)


@TOKENS
def test_an_id_out_of_range_gives_0_before_the_residual(target, tokens):
    x, stack = np.full((tokens, 64), np.nan, F32), np.ones((EXPERTS, 16, 64), F32)
    options = {"ids": np.full((tokens, 2), -1), "activation": "sigmoid"}
    assert_all_equal(target.products(x, [stack], **options), 0)
    residual = normal(6, (tokens, 2, 16), F32)
    assert_all_equal(target.products(x, [stack], **options, residual=residual), residual)


@pytest.mark.parametrize(("tokens", "slots"), [(0, 2), (3, 0)])
def test_no_tokens_or_no_slots(target, tokens, slots):
    x, ids = np.ones((tokens, HIDDEN), F32), np.zeros((tokens, slots), "i4")
    assert_all_equal(mixtures(target, x, ids.astype(F32), ids, [stacks(F32)]), np.zeros_like(x))


@pytest.mark.parametrize("impl", [None, "composite/steps"])
def test_more_tokens_than_one_pass_takes(impl):
    """The cpu's passes take 4,096 ids here, and the steps' chunks 8,192 tokens."""
    x, ids = normal(7, (9000, 4), F32), np.random.default_rng(8).integers(-1, 4, (9000, 2))
    stack = normal(9, (4, 2048, 4), F32)
    right = np.einsum("tknd,td->tkn", stack[:, :8][ids], x) * (ids >= 0)[..., None]
    np.testing.assert_allclose(
        opdock.linear(x, stack, ids=ids, impl=impl)[..., :8], right, atol=1e-5
    )
    args = x, normal(10, ids.shape, F32), ids, stack[:, :8], stack[:, 8:12]
    right = opdock.moe(*args, impl="reference")
    np.testing.assert_allclose(opdock.moe(*args, impl=impl), right, 1e-4, 1e-4)


@needs_gpu
@pytest.mark.parametrize("tokens", [1, 16, 300])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("impl", [None, "composite/steps"])
def test_a_cuda_graph_follows_ids_that_change(tokens, packed, impl):
    torch.manual_seed(0)
    x = torch.randn(tokens, HIDDEN, device="cuda").bfloat16()
    both = [torch.from_numpy(stack).cuda().bfloat16() for stack in stacks(F32)]
    both = [opdock.pack(*opdock.quantize(stack, 4), bits=4) for stack in both] if packed else both
    weights, ids = opdock.moe_route(torch.randn(tokens, EXPERTS, device="cuda"), 3)

    def work():
        mixed = opdock.moe(x, weights, ids, *both, impl=impl)
        return mixed, opdock.linear(x, both[0], ids=ids, impl=impl)

    earlier, graph = work(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = work()
    for least, most in (-1, EXPERTS + 1), (5, 6), (-1, 0):
        ids.random_(least, most)
        graph.replay()
        direct = work()
        assert all(map(torch.equal, replayed, direct))
        assert not any(map(torch.equal, earlier, direct))


X, IDS = np.ones((3, 8), F32), np.zeros((3, 2), "i4")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": (1, 3, 8)}, ValueError, r"x must be \[T,H\] and ids \[T,k\]"),
        ({"ids": (3, 2)}, TypeError, "ids must be i32 or i64"),
        ({"weights": (3, 1)}, ValueError, r"weights must be f32\[3,2\]"),
        ({"down": (5, 4, 8)}, ValueError, r"x is f32\[3,8\], so down must be \[E,8,I\]"),
        ({"gate_up": (5, 4, 8)}, ValueError, r"so gate_up must be \[5,8,8\], not f32\[5,4,8\]"),
        ({"up": (5, 4, 8)}, ValueError, r"so gate_up must be \[5,4,8\]"),
        ({"gate_up": (5, 4, 8), "up": (4, 8)}, ValueError, r"so up must be \[5,4,8\]"),
    ],
)
def test_what_does_not_fit_moe_is_named(changes, error, message):
    shapes = {"weights": (3, 2), "gate_up": (5, 8, 8), "down": (5, 8, 4)} | changes
    with pytest.raises(error, match=message):
        opdock.moe(**{"x": X, "ids": IDS} | {name: np.ones(x, F32) for name, x in shapes.items()})


@pytest.mark.parametrize(
    ("shapes", "ids", "message"),
    [
        ([(3, 8), (5, 4, 8)], None, "a stack needs ids"),
        ([(3, 8), (4, 8)], IDS, r"weight must be \[E,N,8\]"),
        ([(3, 1, 8), (5, 4, 8)], IDS, r"ids must be \[T,k\], and x then \[T,K\] or \[T,k,K\]"),
        ([(3, 8), (5, 4, 8), (4,)], IDS, r"bias must be f32\[5,4\]"),
    ],
)
def test_what_does_not_fit_linears_ids_is_named(shapes, ids, message):
    with pytest.raises(ValueError, match=message):
        opdock.linear(*(np.ones(shape, F32) for shape in shapes), ids=ids)
