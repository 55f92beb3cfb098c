import numpy as np
import pytest
import torch
from arrays import FLOATS, Backend, Output, ordinary_values, twins, views
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

import opdock

# Of an error against f64, for values of about 1.
ROOM = dict(zip(FLOATS, (4e-3, 3e-2, 5e-6, 1e-13), strict=True))


def in_pytorch(q, k, v, mask=None, causal=False, scale=None, kv_len=None):
    """In f64, with all that hides a key as one mask."""
    (batch, _, queries, _), keys = q.shape, k.shape[2]
    valid = np.full(batch, keys) if kv_len is None else kv_len.clip(0, keys)
    valid = valid[:, None, None, None]
    seen = np.arange(keys) < valid
    if causal:
        shift = valid - queries if causal == "bottom_right" else 0
        seen = seen & (np.arange(keys) <= np.arange(queries)[:, None] + shift)
    bias = np.where(seen, 0, -np.inf)
    if mask is not None:
        bias = bias + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype("f8"))
    tensors = (torch.from_numpy(each.astype("f8").copy()) for each in (q, k, v, bias))
    return scaled_dot_product_attention(*tensors, scale=scale, enable_gqa=True).numpy()


def truths(rng, dtype, count):
    return rng.random(count) < 0.7


def lengths(rng, dtype, count):
    return rng.integers(-5, 150, count).astype(dtype)


@settings(max_examples=80)
@given(data=st.data(), seed=st.integers(0, 2**32))
def test_any_views_agree_with_pytorch_in_f64(backend, data, seed):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    def array(shape, dtype, values=ordinary_values, broadcast=False):
        return twins(backend, data.draw(views(backend, shape, broadcast)), dtype, rng, values)

    rng = np.random.default_rng(seed)
    floats = [each for each in FLOATS if backend.has(each)]
    dtype, batch, key_heads, group = pick(*floats), pick(1, 2), pick(1, 2), pick(1, 3)
    queries, keys, depth, wide = pick(1, 2, 13, 50), pick(1, 19, 135), pick(3, 32), pick(5, 40)
    heads = (batch, key_heads * group, queries)
    arrays = {
        "q": array((*heads, depth), dtype),
        "k": array((batch, key_heads, keys, depth), dtype),
        "v": array((batch, key_heads, keys, wide), dtype),
    }
    if masks := pick(None, (np.dtype(bool), truths), (pick(*floats), ordinary_values)):
        arrays["mask"] = array((*heads, keys), *masks, broadcast=True)
    if pick(False, True):
        arrays["kv_len"] = array((batch,), np.dtype(pick("i4", "i8")), lengths)
    options = {"causal": pick(False, True, "bottom_right"), "scale": pick(None, 0.1)}
    right = in_pytorch(**{name: pair[0] for name, pair in arrays.items()}, **options)
    options |= {name: pair[1] for name, pair in arrays.items()}
    view = data.draw(views(backend, (*heads, wide)))
    for impl in backend.takers("attention", **options):
        out = Output(backend, view, dtype)
        opdock.attention(**options, out=out.array, impl=impl)
        np.testing.assert_allclose(out.read().astype("f8"), right, 0, ROOM[dtype], err_msg=impl)


@pytest.mark.parametrize("queries", [1, 12])
def test_a_long_row_keeps_its_precision_as_its_scores_climb(backend, queries):
    rng = np.random.default_rng(queries)
    q = np.ones((1, 1, queries, 4), "f4")
    k = np.linspace(-30, 3, 4 * 70001, dtype="f4").reshape(1, 1, -1, 4)
    v = rng.normal(1, 1, k.shape).astype("f4")
    given = [backend.send(each) for each in (q, k, v)]
    for impl in backend.takers("attention", *given):
        got = backend.fetch(opdock.attention(*given, impl=impl))
        np.testing.assert_allclose(got, in_pytorch(q, k, v), 0, 5e-6, err_msg=impl)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("mask_dtype", [None, torch.bool, torch.float16])
@pytest.mark.parametrize("keys", [1496, 1501])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("queries", "depth"), [(700, 64), (700, 128), (300, 256), (2, 128)])
def test_a_call_that_fills_the_gpu_replays_with_the_same_bits(
    queries, depth, transposed, keys, mask_dtype
):
    def normal(*shape):
        return torch.randn(shape, device="cuda", dtype=torch.float16)

    torch.manual_seed(0)
    q, k, v = normal(6, 24, queries, depth), normal(6, 4, keys, depth), normal(6, 4, keys, depth)
    options = {
        "kv_len": torch.tensor([0, 1, 640, 777, 1400, 9999], device="cuda", dtype=torch.int32),
        "causal": "bottom_right",
        "mask": mask_dtype and normal(6, 1, queries, keys).relu().to(mask_dtype),
    }
    right = opdock.attention(q.double(), k.double(), v.double(), **options)
    v = v.mT.contiguous().mT if transposed else v
    for impl in Backend("torch", "cuda").takers("attention", q, k, v, **options):
        first = opdock.attention(q, k, v, **options, impl=impl)
        assert (first - right).abs().max() < ROOM[np.dtype("f2")], impl
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            again = opdock.attention(q, k, v, **options, impl=impl)
        for _ in range(3):
            again.fill_(1)
            graph.replay()
            assert torch.equal(again, first), impl


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"causal": "top_right"}, ValueError, "top_right"),
        ({"causal": 2}, TypeError, "causal"),
        ({"scale": "auto"}, TypeError, "scale"),
        ({"kv_len": np.array([3.0])}, TypeError, r"i32 or i64, not f64\[1\]"),
        ({"mask": np.ones((3, 4), bool)}, ValueError, r"bool\[3,4\].*bool\[1,2,3,3\]"),
    ],
)
def test_bad_arguments_are_named(options, error, words):
    x = np.zeros((1, 2, 3, 4))
    with pytest.raises(error, match=words):
        opdock.attention(x, x, x, **options)


def test_the_output_may_not_be_an_input():
    x = np.ones((1, 2, 3, 4))
    with pytest.raises(ValueError, match="out overlaps q"):
        opdock.attention(x, x.copy(), x.copy(), out=x)
