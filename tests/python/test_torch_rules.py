"""With opdock.torch on, PyTorch's own promotion, errors, strides and gradients hold."""

import contextlib
import gc
import itertools
import math
import subprocess
import sys
from functools import partial

import pytest
import torch
from dropin import DEVICES, assert_alike, enabled, outcome, runs, same_on_and_off
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attend

import opdock

pytestmark = pytest.mark.parametrize("device", DEVICES)

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.uint16, *FLOATS]
DTYPES += [torch.complex64]
# Around where a promotion or a second rounding changes the answer.
EDGES = [0, 1, -1, 0.1, 0.3, 2.5, 255, 300, 2049, 65519.999, 2**24, 2**24 + 1, 2**53 + 1]
EDGES += [1 + 2**-11 + 2**-30, 1 + 2**-10, 1 + 2**-8 + 2**-30, 1 + 2**-7, 1e-40, 1e300]
SPECIAL = [math.inf, math.nan, True, 2**63, 1j]


def edges(dtype, device):
    if dtype.is_floating_point:
        return torch.tensor([*EDGES, math.inf, math.nan], dtype=torch.float64).to(dtype).to(device)
    return torch.tensor([n for n in EDGES if isinstance(n, int)]).to(dtype).to(device)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_number_is_compared_as_pytorch_does(device, dtype):
    x, ran = edges(dtype, device), 0
    for op, number in itertools.product((torch.lt, torch.eq), EDGES + SPECIAL):
        ran += len(same_on_and_off(partial(op, x, number)))
    assert bool(ran) == (dtype not in (torch.uint16, torch.complex64))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_two_dtypes_are_promoted_as_pytorch_does(device, dtype):
    x, ran = edges(dtype, device)[:, None], 0
    for op, other in itertools.product((torch.ge, torch.ne), DTYPES):
        y = edges(other, device)
        for operand in (y, y[3], y[-3], y[-3].cpu()):
            ran += len(same_on_and_off(partial(op, x, operand)))
    assert bool(ran) == (dtype not in (torch.uint16, torch.complex64))


def test_lerp_mixes_no_more_dtypes_than_pytorch(device):
    for a, b, w in itertools.product([torch.int32, torch.float16, torch.float32], repeat=3):
        start, end, weight = (torch.ones(4, dtype=each, device=device) for each in (a, b, w))
        ran = same_on_and_off(partial(torch.lerp, start, end * 3, weight))
        assert bool(ran) == (a == b == w != torch.int32)
        for scalar in (weight[0], 0.25, 1j, 1e300, True):
            same_on_and_off(partial(torch.lerp, start, end * 3, scalar))


@st.composite
def views(draw, shape, broadcasts=True, features=None):
    """How to make a permuted, sliced or expanded tensor that broadcasts to the shape. `features`
    adds a last axis whose elements are adjacent."""
    if broadcasts and draw(st.booleans()):
        shape = [
            draw(st.sampled_from([n, n, 1])) for n in shape[draw(st.integers(0, len(shape))) :]
        ]
    strides, step = [0] * len(shape), features or 1
    gaps = draw(st.sampled_from([[1], [1], [1, 1, 2, 0]]))
    for axis in draw(st.permutations(range(len(shape)))):
        strides[axis] = step * draw(st.sampled_from(gaps))
        step = max(step, strides[axis] * shape[axis])
    if features:
        shape, strides = [*shape, features], [*strides, 1]
    return lambda *to: torch.randn(step).to(*to).as_strided(shape, strides)


SHAPES = st.lists(st.sampled_from([1, 2, 3, 3]), max_size=5)


@settings(max_examples=400)
@given(SHAPES.flatmap(lambda shape: st.tuples(*[views(shape)] * 3)))
def test_pointwise_results_have_pytorchs_strides(device, makers):
    a, b, c = (make(device) for make in makers)
    assert same_on_and_off(lambda: (a < b, a < 0)) == {"lt": 2}
    wide, narrow = makers[0](device, torch.float64), makers[1](device, torch.float16)
    if wide.ndim and narrow.ndim and a.ndim:  # or PyTorch would round one
        assert same_on_and_off(lambda: (wide < narrow, narrow < a)) == {"lt": 2}
    assert same_on_and_off(lambda: (a.lerp(b, c), a.lerp(b, 0.3)), exact=False) == {"lerp": 2}


@settings(max_examples=150)
@given(SHAPES.filter(len).flatmap(lambda shape: views(shape, broadcasts=False)), st.integers(-3, 2))
def test_sorts_and_copies_have_pytorchs_strides_and_errors(device, make, dim):
    x = make(device)
    valid = -x.ndim <= dim < x.ndim
    assert bool(same_on_and_off(lambda: x.sort(dim=dim, stable=True, descending=True))) == valid
    assert bool(same_on_and_off(lambda: x.argsort(dim=dim, stable=True))) == valid
    same_on_and_off(lambda: x.topk(2, dim).values)
    assert same_on_and_off(x.clone) == {"copy": 1}
    for form in (torch.contiguous_format, torch.channels_last, torch.channels_last_3d):
        same_on_and_off(partial(x.clone, memory_format=form))
        same_on_and_off(partial(x.to, memory_format=form, copy=True))
    assert same_on_and_off(lambda: x.to(copy=True)) == {"copy": 1}
    assert not same_on_and_off(lambda: (x.half(), x * 2, x.to("meta").stride()))


@pytest.mark.parametrize("dtype", [*FLOATS, *DTYPES[1:5], torch.int16], ids=str)
@pytest.mark.parametrize("largest", [False, True])
def test_topk_gives_what_pytorch_does(device, dtype, largest):
    torch.manual_seed(0)
    x = (torch.randperm(240, device=device) - 120).to(dtype).view(4, 6, 10)
    for view, dim in [(x, -1), (x, 0), (x.permute(2, 0, 1)[1:, :, ::2], 1), (x[1, 2], 0)]:
        assert same_on_and_off(partial(view.topk, 3, dim, largest)) == {"topk": 1}


def test_scratch_comes_from_pytorch_and_goes_back(device):
    x = torch.randn(2, 1 << 20, device=device)
    assert opdock.explain("topk", x, 1 << 12)["scratch_bytes"]
    gc.collect()
    before = torch.cuda.memory_allocated() if x.is_cuda else 0
    assert same_on_and_off(lambda: x.topk(1 << 12).values) == {"topk": 1}
    assert not x.is_cuda or torch.cuda.memory_allocated() == before


def test_bad_calls_raise_pytorchs_errors(device):
    x = torch.randn(2, 2, 4, 8, device=device)
    for call in (
        lambda: x < x[..., :3],
        lambda: x[0].clone().lerp_(x, 0.5),
        lambda: x[:1].expand_as(x).lerp_(x, 0.5),
        lambda: x.flatten()[1:].lerp_(x.flatten()[:-1], 0.5),
        lambda: x.topk(9),
        lambda: x.topk(-1),
        lambda: x.topk(1, 4),
        lambda: x.bool().topk(1),
        lambda: x[0, 0].abs().multinomial(9),
        lambda: x[0, 0].int().multinomial(1),
        lambda: x.contiguous(memory_format=torch.channels_last_3d),
        lambda: attend(x, x.double(), x),
        lambda: attend(x, x[:, :, :, :4], x),
        lambda: attend(x.repeat(1, 2, 1, 1), x, x),
        lambda: attend(x, x, x, x[0, 0, :, :4].int()),
        lambda: attend(x, x, x, x[0, 0, :, :3]),
    ):
        expected, (got, stats) = outcome(call), enabled(call, exclude="copy")
        assert isinstance(expected, Exception)
        assert_alike(got, expected)
        assert not runs(stats)


def test_unusual_tensors_stay_with_pytorch(device):
    class Tagged(torch.Tensor):
        pass

    x = torch.randn(4, 4, device=device)
    zeros = torch._efficientzerotensor(4, 4, device=device)
    tagged, negated, sparse = x.as_subclass(Tagged), x._neg_view(), x.to_sparse()
    assert same_on_and_off(lambda: tagged < 0) == {"lt": 1}  # after its __torch_function__
    assert not same_on_and_off(lambda: zeros.clone() + 0)
    assert not same_on_and_off(negated.T.contiguous)
    same_on_and_off(lambda: sparse.clone().to_dense())
    same_on_and_off(lambda: (negated < 0, x[:0] < 0, x[:0].sort(), x[0, 0].topk(1)))


def test_lerp_in_place_is_one_write_to_the_same_tensor(device):
    x, y = torch.zeros(4, device=device), torch.full((4,), 8.0, device=device)
    got, stats = enabled(lambda: x.lerp_(y, 0.25))
    assert (got is x, x.tolist(), x._version, runs(stats)) == (True, [2] * 4, 1, {"lerp": 1})


def test_lerp_in_place_leaves_a_lazy_clone_alone(device):
    x = torch.zeros(4, device=device)
    shared = x._lazy_clone()
    assert runs(enabled(lambda: x.lerp_(torch.ones_like(x), 0.5))[1]) == {"lerp": 1}
    assert (x.tolist(), shared.tolist()) == ([0.5] * 4, [0] * 4)


def test_gradients_flow_through_what_opdock_ran(device):
    torch.manual_seed(0)
    x, y = (torch.randn(2, 2, 4, 8, device=device, requires_grad=True) for _ in range(2))

    def gradients():
        mixed = (x * 1).lerp_(y, y.sigmoid()).mT.contiguous().mT
        best = attend(mixed, y, y).topk(3).values * mixed.sort().values[..., :3]
        # These compare with a wrapped number on the way back.
        rest = torch.xlogy(x, 2.0) + torch.xlogy(2, y.abs()) + 2**x + torch.copysign(x, -1)
        return torch.autograd.grad(best.square().sum() + rest.sum(), (x, y))

    got, stats = enabled(gradients)
    assert_alike(got, gradients(), exact=False, rtol=1e-4, atol=1e-4)
    assert runs(stats).keys() >= {"lerp", "copy", "topk", "sort"}
    assert stats["attention"] == {"opdock": 0, "torch": 1, "why": {"it needs a gradient": 1}}


@pytest.mark.filterwarnings("ignore")
def test_transforms_see_through_attention(device):
    x = torch.randn(1, 2, 4, 8, device=device, dtype=torch.float64)

    def total(q):
        return attend(q, x, x).square().sum()

    def tangent():
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(x, x)
            return torch.autograd.forward_ad.unpack_dual(total(dual)).tangent

    for call in (lambda: torch.func.grad(total)(x), lambda: torch.vmap(total)(x[None]), tangent):
        assert "attention" not in same_on_and_off(call, exact=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_attention_has_the_strides_of_pytorchs_backend(device, dtype, mode):
    def heads(count, length, features, order):
        shape = [(2, count, length, features)[axis] for axis in order]
        stored = torch.randn(shape, device=device, dtype=dtype)
        return stored.permute(torch.tensor(order).argsort().tolist())

    keep = torch.rand(24, 40, device=device) < 0.8
    added = torch.randn(2, 1, 24, 40, device=device, dtype=dtype)
    variants = [{}, {"is_causal": True, "scale": 0.2}, {"attn_mask": keep}, {"attn_mask": added}]
    orders = [(0, 1, 2, 3), (0, 2, 1, 3), (2, 0, 1, 3), (0, 1, 3, 2)]
    for order, options, (key_heads, features) in itertools.product(
        orders, variants, [(4, 32), (2, 32), (4, 16)]
    ):
        q, k = heads(4, 24, 32, order), heads(key_heads, 40, 32, order)
        v = heads(key_heads, 40, features, order)
        call = partial(attend, q, k, v, enable_gqa=key_heads < 4, **options)
        with mode():
            got, stats = enabled(call)
            tolerance = 32 * torch.finfo(dtype).eps if dtype.itemsize > 2 else 0.03
            assert_alike(got, call(), exact=False, rtol=tolerance, atol=tolerance)
        assert runs(stats) == {"attention": 1}


def attention_shapes(sizes):
    batch, heads, queries, keys, wide = sizes
    shapes = [batch, heads, queries, 8], [batch, heads, keys, 8], [batch, heads, keys, wide]
    return st.tuples(*(views(shape[:3], broadcasts=False, features=shape[3]) for shape in shapes))


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=200)
@given(
    st.tuples(*[st.sampled_from([1, 2, 3])] * 4, st.sampled_from([8, 8, 16])).flatmap(
        attention_shapes
    ),
    st.sampled_from([torch.float32, torch.bfloat16]),
    st.sampled_from([None, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]),
)
def test_attention_on_any_view_has_pytorchs_strides(device, makers, dtype, backend):
    q, k, v = (make(device, dtype) for make in makers)
    call = partial(attend, q, k, v)
    with sdpa_kernel([backend, SDPBackend.MATH]) if backend else contextlib.nullcontext():
        got, stats = enabled(call)
        assert_alike(got, outcome(call), exact=False, rtol=0.03, atol=0.03)
    if q.is_cpu:
        assert ("attention" in runs(stats)) == (backend != SDPBackend.EFFICIENT_ATTENTION)
    else:
        assert ("attention" in runs(stats)) == (all(q.stride()) or q.size(3) == v.size(3))


def test_attention_keeps_to_what_was_asked_for(device):
    x = torch.randn(1, 2, 4, 8, device=device)
    with sdpa_kernel(SDPBackend.MATH):
        assert "attention" not in same_on_and_off(lambda: attend(x, x, x), exclude="softmax")
    _, stats = enabled(lambda: attend(x, x, x, dropout_p=0.5))
    assert stats["attention"]["why"] == {"it has dropout": 1}
    with torch.autocast(device, torch.bfloat16):
        got, stats = enabled(lambda: attend(x, x, x))
    assert (got.dtype, runs(stats)) == (torch.bfloat16, {"attention": 1})


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("own_generator", [False, True])
def test_multinomial_draws_what_pytorch_does_from_the_same_seed(device, dtype, own_generator):
    torch.manual_seed(0)
    p = torch.rand(3000, 50, device=device, dtype=dtype).sub(0.2).relu()
    generator = torch.Generator(device) if own_generator else None

    def draws():
        generator.manual_seed(1) if generator else torch.manual_seed(1)
        drawn = [torch.multinomial(x, 1, generator=generator) for x in (p, p.T, p[0], p[:, ::2])]
        return *drawn, torch.rand(3, device=device, generator=generator)

    assert same_on_and_off(draws)["multinomial"] == 4
    p.requires_grad_()
    assert same_on_and_off(draws)["multinomial"] == 4


def test_multinomial_draws_several_under_autocast(device):
    p = torch.rand(4, 30, device=device, dtype=torch.bfloat16).float()

    def draws():
        torch.manual_seed(1)
        with torch.autocast(device):
            return p.multinomial(5), p.bfloat16().multinomial(1)

    assert same_on_and_off(draws) == {"multinomial": 2}


@pytest.mark.parametrize("row", ["1, -1e-30", "1, torch.inf", "1, torch.nan", "0., 0."])
def test_multinomial_fails_on_what_is_no_distribution(device, row):
    """On CUDA, that ends the use of the device."""
    program = f"""
import opdock.torch, torch
opdock.torch.enable(always=True)
extremes = torch.tensor([[-0.0, 1e-40], [3e38, 0]], device="{device}")
assert extremes.multinomial(1).tolist() == [[1], [0]]
print(opdock.torch.stats()["multinomial"]["opdock"], flush=True)
torch.tensor([[1, 1], [{row}]], device="{device}").multinomial(1).tolist()
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.stdout.startswith("1\n")
    assert ended.returncode
    assert "probabilit" in ended.stderr
