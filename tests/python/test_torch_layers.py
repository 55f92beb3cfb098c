"""The drop-in's softmax, layer_norm, rms_norm and linear."""

from functools import partial

import pytest
import torch
import torch.nn.functional as functional
from dropin import DEVICES, assert_alike, enabled, outcome, runs, same_on_and_off

pytestmark = pytest.mark.parametrize("device", DEVICES)

LAYERS = {
    "layernorm": lambda x, weight: functional.layer_norm(x, [40], weight[0], weight[1]),
    "rmsnorm": lambda x, weight: functional.rms_norm(x, [40], weight[0]),
    "linear": lambda x, weight: functional.linear(x, weight, weight[0, :24]),
}


def inputs(device, dtype=torch.float32):
    torch.manual_seed(0)
    return (torch.randn(shape).to(device, dtype) for shape in ((2, 5, 40), (24, 40)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_what_pytorch_does(device, dtype, name):
    """The small row shows the default eps."""
    x, weight = inputs(device, dtype)
    x[0, 0] *= 1e-3
    call, tolerance = partial(LAYERS[name], x, weight), 16 * torch.finfo(dtype).eps
    got, stats = enabled(call)
    assert_alike(got, call(), exact=False, rtol=tolerance, atol=tolerance)
    assert runs(stats) == {name: 1}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_that_needs_a_gradient_stays_with_pytorch(device, name):
    x, weight = inputs(device)
    call = partial(LAYERS[name], x, weight.requires_grad_())
    got, stats = enabled(lambda: torch.autograd.grad(call().square().sum(), weight), only=name)
    assert_alike(got, torch.autograd.grad(call().square().sum(), weight))
    assert stats[name]["why"] == {"it needs a gradient": 1}
    with torch.no_grad():
        assert runs(enabled(call)[1]) == {name: 1}


def test_softmax_keeps_its_gradient_and_the_nan_of_a_hidden_row(device):
    x, _ = inputs(device)
    x[..., 0] = x[0, :3] = -torch.inf
    for dim in 0, 1, -1:
        assert not same_on_and_off(partial(x.softmax, dim))
    x = x[1].requires_grad_()
    ran = same_on_and_off(lambda: torch.autograd.grad(x.softmax(1).square().sum(), x), exact=False)
    assert ran == ({"softmax": 1} if device == "cpu" else {})


def test_what_opdock_would_do_otherwise_stays_with_pytorch(device):
    x, weight = inputs(device)
    for call in (
        lambda: functional.layer_norm(x * 0, [40], eps=0),
        lambda: functional.rms_norm(x * 0, [40], eps=0),
        lambda: functional.layer_norm(x, [5, 40]),
        lambda: functional.layer_norm(x, [39]),
        lambda: functional.rms_norm(x.transpose(0, 1), [40]),
        lambda: functional.rms_norm(x, [40], weight),
        lambda: functional.linear(x, weight.T),
        lambda: functional.linear(x, weight.double()),
        lambda: functional.linear(x, weight[0]),
        lambda: functional.linear(x, weight, weight[0, :1]),
        lambda: functional.linear(x, weight, weight[:, 0]),
        lambda: x.softmax(3),
        lambda: x.int().softmax(0),
    ):
        got, stats = enabled(call, exclude="copy")
        assert_alike(got, outcome(call))
        assert not runs(stats)


def test_autocast_chooses_the_dtypes(device):
    x, weight = inputs(device)
    for name, layer in LAYERS.items():
        with torch.autocast(device, torch.bfloat16):
            got, stats = enabled(partial(layer, x, weight), exclude="copy")
            assert_alike(got, layer(x, weight), exact=False, rtol=0.02, atol=0.02)
        assert runs(stats) == {name: 1}
