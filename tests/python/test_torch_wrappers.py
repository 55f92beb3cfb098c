"""Without the shim, torch's topk, sort and argsort are wrapped. They must pass for its own."""

import pickle
from functools import partial

import pytest
import torch
from dropin import DEVICES, assert_alike, enabled, runs, same_on_and_off
from torch.fx.experimental.proxy_tensor import make_fx

import opdock.torch

X = torch.randperm(1 << 15, generator=torch.Generator().manual_seed(0)).view(64, -1).float()
pytestmark = pytest.mark.usefixtures("unwrapped")


@pytest.mark.parametrize("device", DEVICES)
def test_results_and_errors_are_pytorchs(device):
    same = partial(same_on_and_off, shim=False)
    for x in (X.to(device), X.to(device, torch.int32).T[::2]):
        assert same(lambda x=x: (x.topk(3), torch.topk(x, k=2, dim=0, largest=False))) == {
            "topk": 2
        }
        assert same(lambda x=x: (x.sort(), torch.sort(x, 0, True))) == {"sort": 2}
        assert same(lambda x=x: (x.argsort(), torch.argsort(x, stable=True))) == {"argsort": 2}
    for call in (
        lambda: x.topk(999),
        lambda: x.topk(True),
        lambda: x.topk(2, largest=1),
        lambda: x.topk(2, axis=0),
        lambda: x.sort(5),
        lambda: x.bool().topk(1),
        lambda: x[0, 0].sort(),
        lambda: torch.topk(input=x, k=1),
        lambda: torch.topk(x, 1, out=(x.new_empty(0), x.new_empty(0).long())),
        lambda: torch.sort([1]),
    ):
        assert not same(call)


def test_only_large_calls_of_three_ops_are_taken():
    def work():
        return X.topk(2), X[0].topk(2), X < 0, X.T.contiguous()

    why = {"without the shim, a gain is not sure": 1}
    assert enabled(work, always=False, shim=False)[1] == {
        "topk": {"opdock": 1, "torch": 1, "why": why}
    }


def best(x):
    return torch.topk(x, 2)[0] + x.sort()[0][..., :2]


class Best(torch.nn.Module):
    def forward(self, x):
        return best(x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "transform",
    [
        partial(torch.compile, backend="aot_eager", fullgraph=True),
        torch.jit._script.script,
        torch.fx.symbolic_trace,
        torch.vmap,
        lambda function: torch.jit._trace.trace(function, X),
        lambda function: make_fx(function)(X),
        lambda _: torch.export.export(Best(), (X,)).module(),
        lambda _: torch.export.export(Best(), (X,), strict=True).module(),
    ],
    ids=["compile", "script", "fx", "vmap", "trace", "make_fx", "export", "strict export"],
)
def test_tracers_see_pytorchs_own_ops(transform):
    torch.compiler.reset()
    expected = best(-X)
    assert_alike(enabled(lambda: transform(best)(-X), shim=False)[0], expected)


def test_gradients_are_pytorchs():
    x = X.clone().requires_grad_()
    assert not same_on_and_off(lambda: torch.autograd.grad(best(x).sum(), x), shim=False)


def test_a_subclass_knows_the_functions_whenever_it_looked_them_up():
    class Named(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args, options=None):
            return names[function], function is torch.topk

    for _ in range(2):
        names = {torch.topk: "function", torch.Tensor.topk: "method"}
        with opdock.torch.enable(shim=False):
            x = X.as_subclass(Named)
            assert (torch.topk(x, 1), x.topk(1)) == (("function", True), ("method", False))


def test_a_function_can_be_pickled():
    def work():
        return pickle.loads(pickle.dumps(torch.topk))(X, 1)

    assert_alike(enabled(work, shim=False)[0], X.topk(1))


def test_the_shim_and_the_wrappers_take_turns():
    with opdock.torch.enable(always=True, shim=False):
        assert runs(enabled(lambda: (X.topk(1), X < 0))[1]) == {"topk": 1, "lt": 1}
        assert runs(enabled(lambda: (X.topk(1), X < 0), shim=False)[1]) == {"topk": 1}
