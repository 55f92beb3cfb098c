"""A mixture-of-experts layer that routes with moe_route, compared with one in plain PyTorch.

python experts.py [DEVICE]
"""

import sys
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

import opdock.torch  # noqa: F401  (it defines torch.ops.opdock)

TOKENS, WIDTH, HIDDEN, EXPERTS, CHOSEN = 512, 64, 128, 32, 4
Router = Callable[[Tensor], tuple[Tensor, Tensor]]


def route_in_steps(logits: Tensor) -> tuple[Tensor, Tensor]:
    weights, ids = logits.softmax(-1).topk(CHOSEN)
    return weights / weights.sum(-1, keepdim=True), ids


def route_at_once(logits: Tensor) -> tuple[Tensor, Tensor]:
    weights, ids = torch.ops.opdock.moe_route(logits, CHOSEN)
    return weights, ids.long()


def layer(x: Tensor, gate: Tensor, up: Tensor, down: Tensor, route: Router) -> Tensor:
    """Sorts the tokens by expert, so that each expert multiplies its own in one piece."""
    weights, ids = route(x @ gate)
    order = ids.flatten().argsort(stable=True)
    tokens = order // CHOSEN
    shares = x[tokens].split(ids.flatten().bincount(minlength=EXPERTS).tolist())
    answers = torch.cat(
        [functional.gelu(share @ up[e]) @ down[e] for e, share in enumerate(shares)]
    )
    return torch.zeros_like(x).index_add_(0, tokens, answers * weights.flatten()[order, None])


def main() -> None:
    device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
    torch.manual_seed(0)
    shapes = [(WIDTH, EXPERTS), (EXPERTS, WIDTH, HIDDEN), (EXPERTS, HIDDEN, WIDTH)]
    gate, up, down = (torch.randn(shape).to(device) / shape[-2] ** 0.5 for shape in shapes)
    x = torch.randn(TOKENS, WIDTH).to(device)
    ours, plain = (layer(x, gate, up, down, route) for route in (route_at_once, route_in_steps))
    torch.testing.assert_close(ours, plain)
    print(
        f"{TOKENS} tokens, {CHOSEN} of {EXPERTS} experts: within {(ours - plain).abs().max():.1e}"
    )


if __name__ == "__main__":
    main()
