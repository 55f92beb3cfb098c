"""No gradient and no trace is wrong in silence: a call gives the true value, or is refused."""

import contextlib
from functools import partial

import pytest
import torch
from dropin import DEVICES, assert_alike, enabled, runs
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import scaled_dot_product_attention as attend
from torch.utils.checkpoint import checkpoint

import opdock.torch

X = torch.tensor([1.0, 3.0, 2.0])
pytestmark = pytest.mark.filterwarnings("ignore")


def by_dual(function):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(X, X))).tangent


def by_backward(function):
    x = X.clone().requires_grad_()
    return torch.autograd.grad(function(x), x)


DERIVATIVES = {
    "backward": by_backward,
    "compiled": lambda f: by_backward(torch.compile(f, backend="aot_eager")),
    "dual": by_dual,
    "dual under no_grad": torch.no_grad()(by_dual),
    "grad": lambda f: torch.func.grad(f)(X),
    "jvp": lambda f: torch.func.jvp(f, (X,), (X,)),
    "grad of vmap": lambda f: torch.func.grad(lambda x: torch.vmap(f)(x[None]).sum())(X),
    "outer grad": lambda f: torch.func.grad(lambda x: torch.func.grad(lambda y: y * f(x))(X[0]))(X),
    "outer jvp": lambda f: torch.func.jvp(
        lambda x: torch.func.grad(lambda y: y * f(x))(X[0]), (X,), (X,)
    ),
}


@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("sort", [torch.ops.opdock.sort, opdock.sort], ids=["torch.ops", "direct"])
def test_opdocks_own_ops_refuse_a_gradient(derivative, sort):
    torch.compiler.reset()
    with pytest.raises(Exception, match=r"sort: .*gradient, which opdock cannot give"):
        DERIVATIVES[derivative](lambda x: sort(x)[0] + x.sum())


@pytest.mark.parametrize("derivative", DERIVATIVES)
def test_the_drop_in_gives_pytorchs_gradient(derivative):
    def loss(x):
        return x.lerp(x * x, 0.25).topk(2).values.sum() * x.sort().values[0] + x[x.argsort()[0]]

    call = partial(DERIVATIVES[derivative], loss)
    torch.testing.assert_close(enabled(call)[0], call(), rtol=0, atol=0)


def test_what_needs_no_gradient_is_not_refused():
    sort, x = torch.ops.opdock.sort, X.clone().requires_grad_()
    with torch.no_grad():
        assert sort(x).tolist() == opdock.sort(x).tolist() == [1, 2, 3]
    assert torch.func.grad(lambda x: (x * sort(x.detach())).sum())(X).tolist() == [1, 2, 3]
    assert by_dual(lambda x: x * opdock.sort(X)).tolist() == [1, 6, 6]
    for each in sort, opdock.sort:
        assert torch.vmap(each)(torch.stack([X, -X])).tolist() == [[1, 2, 3], [-3, -2, -1]]
    with torch.device("cpu"):  # a mode that traces nothing
        assert opdock.sort(X).tolist() == [1, 2, 3]


def test_a_write_to_a_tensor_with_a_tangent_is_refused():
    with pytest.raises(ValueError, match="sort: out has a forward-mode gradient"):
        by_dual(lambda x: opdock.sort(X, out=x * 1))


@pytest.mark.parametrize(
    "trace",
    [
        lambda f: make_fx(f)(X),
        lambda f: make_fx(f, pre_dispatch=True)(X),
        lambda f: torch.jit._trace.trace(f, X),
    ],
    ids=["make_fx", "pre_dispatch", "jit"],
)
def test_a_trace_holds_the_op(trace):
    assert trace(lambda x: torch.ops.opdock.sort(x))(-X).tolist() == [-3, -2, -1]
    assert trace(lambda x: opdock.sort(x))(-X).tolist() == [-3, -2, -1]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("frozen", [False, True], ids=["trained", "frozen"])
@pytest.mark.parametrize("backward_within", [True, False], ids=["within", "after"])
@pytest.mark.parametrize("shim", [True, False])
@pytest.mark.usefixtures("unwrapped")
def test_no_token_changes_experts_between_a_checkpoints_passes(
    device, reentrant, frozen, backward_within, shim
):
    """In bf16, a last bit or the order of a tie is enough to change one."""
    torch.manual_seed(0)
    tokens = torch.randn(1, 2, 256, 64, device=device, dtype=torch.bfloat16)
    gate = torch.randn(64, 256, device=device, dtype=torch.bfloat16, requires_grad=True)
    chosen = []

    def layer(x, gate):
        scores = attend(x, x, x.flip(2)) @ gate
        chosen.append(scores.detach().topk(8).indices)
        return scores.gather(-1, chosen[-1]).square().sum()

    def gradient(switch):
        gate.grad = None
        with switch():
            loss = checkpoint(
                layer, tokens.requires_grad_(not frozen), gate, use_reentrant=reentrant
            )
            if backward_within:
                loss.backward()
        if not backward_within:
            loss.backward()
        return gate.grad

    got = gradient(partial(opdock.torch.enable, always=True, shim=shim))
    assert len(chosen) == 2
    assert (chosen[0] != chosen[1]).sum() == 0
    assert_alike(got, gradient(contextlib.nullcontext))


def test_inference_within_a_checkpoint_is_taken_in_both_passes():
    def layer(x):
        with torch.inference_mode():
            order = x.argsort()
        return x[order.clone()].square().sum()

    x = X.clone().requires_grad_()
    _, stats = enabled(lambda: checkpoint(layer, x, use_reentrant=True).backward(), only="argsort")
    assert (runs(stats), x.grad.tolist()) == ({"argsort": 2}, [2, 6, 4])
