"""rope and rope_put."""

import ml_dtypes
import numpy as np
import pytest
import torch
from arrays import BF16
from bounds import DTYPES, F32, assert_within_bound, normal, normed

import opdock

FREQUENCIES = (500000.0 ** -np.linspace(0, 1, 32, endpoint=False)).astype(F32)
INTERLEAVED = pytest.mark.parametrize("interleaved", [False, True])


def turned(x, positions, frequencies, interleaved=False, scale=1.0):
    """PyTorch's steps, with the angles in f32."""
    angles = torch.from_numpy(positions.astype(F32)[:, None, None] * frequencies)
    angles = angles.to(torch.promote_types(x.dtype, torch.float32))
    cos, sin = ((each(angles) * scale).to(x.dtype) for each in (torch.cos, torch.sin))
    pairs = len(frequencies)
    first = slice(0, 2 * pairs, 2) if interleaved else slice(pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    out, a, b = x.clone(), x[..., first], x[..., second]
    out[..., first], out[..., second] = a * cos - b * sin, b * cos + a * sin
    return out


@INTERLEAVED
@pytest.mark.parametrize(("tokens", "heads", "pairs"), [(1, 1, 1), (1, 32, 64), (300, 8, 32)])
@pytest.mark.parametrize("index", ["i4", "i8"])
def test_a_position_is_not_rounded_to_bf16(target, interleaved, tokens, heads, pairs, index):
    """bf16 would make it 256, whose cosine is -0.04."""
    spread = np.tile if interleaved else np.repeat
    x = np.tile(spread(np.array([1, 0], BF16), pairs), (tokens, heads, 1))
    right = np.tile(spread(np.array([0.8193, -0.5734], BF16), pairs), (tokens, heads, 1))
    args = x, np.full(tokens, 257, index), np.ones(pairs, F32)
    for name, result in target.results("rope", *args, interleaved=interleaved).items():
        assert (result == right).all(), name


@DTYPES
@INTERLEAVED
@pytest.mark.parametrize("features", [64, 80])
def test_the_error_at_any_position(target, dtype, interleaved, features):
    positions = np.array([0, 1, -7, 4095, 131071, 10**7, 2**31, 2**63 - 1])
    x, options = normal(0, (8, 3, features), dtype), {"interleaved": interleaved, "scale": 1.25}
    results = target.results("rope", x, positions, FREQUENCIES, **options)
    assert_within_bound(results, lambda x: turned(x, positions, FREQUENCIES, **options), x)


def put_by_each(target, *args, **options):
    """By implementation, the tables and q. Each starts from the tables as they are given."""
    sent = {name: target.send(each) for name, each in options.items()}
    candidates = opdock.explain("rope_put", *map(target.send, args), **sent)["candidates"]
    names = [each["name"] for each in candidates if each["verdict"] in ("chosen", "accepts")]
    assert "composite/steps" in names
    for name in names:
        made = opdock.rope_put(*(target.send(x.copy()) for x in args), **sent, impl=name)
        yield name, [x.numpy() for x in made]


@DTYPES
@pytest.mark.parametrize("tokens", [3, 70])
def test_rope_put_normalises_turns_and_stores(target, dtype, tokens):
    q, k, v = (normal(seed, (tokens, heads, 64), dtype) for seed, heads in enumerate((4, 2, 2)))
    weights = {"q_weight": normal(3, 64, dtype), "k_weight": normal(4, 64, dtype)}
    positions, ids = np.arange(tokens) + 1000, np.random.default_rng(5).permutation(80)[:tokens]
    ids[:2] = -1, 80
    table = np.full((80, 2, 64), 7, dtype)
    args = q, k, v, positions, FREQUENCIES, table, table.copy(), ids
    for name, (k_table, v_table, out) in put_by_each(target, *args, **weights, weight_offset=1.0):

        def steps(x, weight):
            return turned(normed(x, weight, 1.0), positions[-len(x) :], FREQUENCIES)

        assert_within_bound({name: out}, steps, q, weights["q_weight"])
        assert_within_bound({name: k_table[ids[2:]]}, steps, k[2:], weights["k_weight"])
        assert (v_table[ids[2:]] == v[2:]).all(), name
        assert (np.delete([k_table, v_table], ids[2:], axis=1) == 7).all(), name


def test_rope_put_scales_and_saturates_for_an_fp8_cache(target):
    x = np.tile(np.array([8, 1000], BF16), (1, 2, 32))
    table, zero = np.zeros((1, 2, 64), ml_dtypes.float8_e4m3fn), np.zeros(1, "i4")
    args = x, x, x, zero, FREQUENCIES, table, table.copy(), zero
    for name, (k_table, v_table, _) in put_by_each(target, *args, k_scale=0.5, v_scale=4.0):
        assert k_table.astype(F32).ravel().tolist() == [16, 448] * 64, name
        assert v_table.astype(F32).ravel().tolist() == [2, 256] * 64, name


X, IDS = np.ones((3, 2, 64), F32), np.arange(3)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"q": X[0]}, ValueError, r"q must be \[T,H,D\], not f32\[2,64\]"),
        ({"k": X[:2]}, ValueError, r"k must be f32\[3,2,64\], not f32\[2,2,64\]"),
        ({"v": X.astype(BF16)}, TypeError, r"v must be f32\[3,2,64\], not bf16"),
        ({"positions": IDS.astype(F32)}, TypeError, "positions must be i32 or i64"),
        ({"positions": IDS[:1]}, ValueError, r"positions must be i64\[3\]"),
        ({"frequencies": FREQUENCIES.astype("f8")}, TypeError, "frequencies must be f32"),
        ({"frequencies": np.ones(64, F32)}, ValueError, "a vector of at most 32"),
        ({"v_table": np.ones((4, 2, 64), F32)}, ValueError, r"v_table must be f32\[9,2,64\]"),
        ({"k_table": np.ones((9, 2, 64), "i1")}, TypeError, "k_table must be floats or fp8"),
        ({"k_weight": FREQUENCIES}, ValueError, r"k_weight must be f32\[64\]"),
        ({"weight_offset": 1.0}, ValueError, "weight_offset needs q_weight"),
        ({"k_scale": 0.0}, ValueError, "the size of k_scale"),
        ({"scale": np.inf}, ValueError, "scale must be finite"),
    ],
)
def test_what_does_not_fit_is_named_and_nothing_is_written(changes, error, message):
    tables = {name: np.zeros((9, 2, 64), F32) for name in ("k_table", "v_table")}
    given = {"q": X, "k": X, "v": X, "positions": IDS, "frequencies": FREQUENCIES, "ids": IDS}
    with pytest.raises(error, match=message):
        opdock.rope_put(**given | tables | changes)
    assert not any(table.any() for table in tables.values())
