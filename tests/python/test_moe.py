import numpy as np
import pytest
import torch
from arrays import FLOATS, hard_values
from peers.selection import moe_route

import opdock

MODELS = {
    "few": (8, {"k": 2}),
    "odd": (60, {"k": 4, "scale": 0.5}),
    "groups by their best": (160, {"k": 6, "groups": 8, "top_groups": 3}),
    "groups by two": (256, {"k": 8, "scoring": "sigmoid", "groups": 8, "top_groups": 4}),
    "many": (384, {"k": 8, "scoring": "sigmoid", "scale": 2.5}),
    "more than a warp holds": (1200, {"k": 10, "groups": 3, "top_groups": 2}),
}


def routes(backend, logits, bias, **options):
    options["bias"] = None if bias is None else backend.send(bias)
    for impl in backend.takers("moe_route", backend.send(logits), **options):
        weights, ids = opdock.moe_route(backend.send(logits), **options, impl=impl)
        yield impl, backend.fetch(weights), backend.fetch(ids)


@pytest.mark.parametrize("model", MODELS)
def test_the_same_steps_in_pytorch_agree(backend, model):
    experts, options = MODELS[model]
    rng = np.random.default_rng(experts)
    logits = rng.normal(size=(50, experts)).astype("f4")
    bias = rng.normal(0, 0.1, experts).astype("f4") if "scoring" in options else None
    added = None if bias is None else torch.from_numpy(bias)
    right_weights, right_ids = moe_route(torch.from_numpy(logits), bias=added, **options)
    for impl, weights, ids in routes(backend, logits, bias, **options):
        assert (weights.dtype, ids.dtype) == (np.float32, np.int32)
        np.testing.assert_array_equal(ids, right_ids, impl)
        np.testing.assert_allclose(weights, right_weights, rtol=1e-5, err_msg=impl)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_ids_are_distinct_and_in_range_whatever_the_logits(backend, model, dtype):
    if not backend.has(dtype):
        pytest.skip("the library has no bf16")
    experts, options = MODELS[model]
    rng = np.random.default_rng(0)
    logits = hard_values(rng, dtype, 9 * experts).reshape(9, experts)
    logits[:3] = np.array([np.nan, -np.inf, np.inf], dtype)[:, None]
    for bias in (None, hard_values(rng, dtype, experts), np.full(experts, -np.inf, dtype)):
        for impl, _, ids in routes(backend, logits, bias, **options):
            assert ((ids >= 0) & (ids < experts)).all(), impl
            assert (np.diff(np.sort(ids)) > 0).all(), impl


def test_ties_go_to_the_lower_group_and_expert(backend):
    logits = np.zeros((1, 64), "f4")
    logits[0, 50] = 1
    for impl, weights, ids in routes(
        backend, logits, None, k=10, groups=8, top_groups=2, renormalize=False
    ):
        assert ids.tolist() == [[50, 0, 1, 2, 3, 4, 5, 6, 7, 48]], impl
        assert weights[0, 1] == pytest.approx(1 / (63 + np.e))


def test_scores_of_zero_give_weights_of_zero(backend):
    logits = np.full((2, 16), -np.inf, "f4")
    for impl, weights, _ in routes(backend, logits, None, k=3, scoring="sigmoid"):
        assert not weights.any(), impl


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"groups": 5}, ValueError, "groups is 5"),
        ({"scoring": "tanh"}, ValueError, "tanh"),
        ({"bias": np.zeros(12, "i4")}, TypeError, r"i32\[12\]"),
    ],
)
def test_bad_arguments_are_named(options, error, words):
    with pytest.raises(error, match=words):
        opdock.moe_route(np.zeros((2, 12)), 2, **options)
