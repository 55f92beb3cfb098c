"""The peers' forms of the selection ops along the last axis, and when their results agree.

Peers order ties as they like, so results are compared by the values that they stand for. A peer
that cannot fill `out` allocates its result.
"""

from typing import Any

import numpy
import torch

from .cases import Call


def numpy_topk(x: Any, k: int, out: Any) -> Any:
    """Less work than topk: the indices alone, in no order."""
    return numpy.argpartition(x, -k)[..., -k:]


def numpy_partition(x: Any, kth: int, out: Any) -> Any:
    numpy.copyto(out, x)
    out.partition(kth)
    return out


def numpy_sort(x: Any, out: Any) -> Any:
    numpy.copyto(out, x)
    out.sort()
    return out


def numpy_argsort(x: Any, out: Any) -> Any:
    return numpy.argsort(x)


def cupy_partition(x: Any, kth: int, out: Any) -> Any:
    out[...] = x
    out.partition(kth)
    return out


def argpartition(x: Any, kth: int, out: Any) -> Any:
    return x.argpartition(kth)


def torch_sort(x: Any, kth: int = 0, out: Any = None) -> Any:
    return torch.sort(x).values


def torch_argsort(x: Any, kth: int = 0, out: Any = None) -> Any:
    return torch.sort(x).indices


def moe_route(
    logits: Any,
    k: int,
    scoring: str = "softmax",
    bias: Any = None,
    groups: int = 1,
    top_groups: int = 1,
    scale: float = 1.0,
    out: Any = None,
) -> Any:
    scores = logits.float().softmax(-1) if scoring == "softmax" else logits.float().sigmoid()
    ranks = scores if bias is None else scores + bias
    if groups > 1:
        grouped = ranks.unflatten(-1, (groups, -1))
        group_ranks = grouped.amax(-1) if bias is None else grouped.topk(2).values.sum(-1)
        best = group_ranks.topk(top_groups, sorted=False).indices
        eligible = torch.zeros_like(group_ranks, dtype=torch.bool).scatter(-1, best, True)
        ranks = grouped.masked_fill(~eligible[..., None], -torch.inf).flatten(-2)
    ids = ranks.topk(k).indices
    weights = scores.gather(-1, ids)
    return weights / (weights.sum(-1, keepdim=True) + 1e-20) * scale, ids.int()


def first_is_same(call: Call, ours: Any, theirs: Any) -> bool:
    return bool(torch.equal(ours[0], theirs[0]))


def picks_the_same(call: Call, ours: Any, theirs: Any) -> bool:
    return bool(torch.equal(ours[0], call.args[0].gather(-1, theirs).sort(descending=True).values))


def same_kth(call: Call, ours: Any, theirs: Any) -> bool:
    return bool(torch.equal(ours[..., call.args[1]], theirs[..., call.args[1]]))


def same_at_kth(call: Call, ours: Any, theirs: Any) -> bool:
    return same_kth(call, call.args[0].gather(-1, ours), call.args[0].gather(-1, theirs))


def same_at_indices(call: Call, ours: Any, theirs: Any) -> bool:
    return bool(torch.equal(call.args[0].gather(-1, ours), call.args[0].gather(-1, theirs)))


def routes_alike(call: Call, ours: Any, theirs: Any) -> bool:
    """A near-tie may fall either way, so one token in a thousand may differ."""
    alike = torch.isclose(ours[0], theirs[0], rtol=1e-4).all(-1)
    return int((~alike).sum()) <= len(alike) // 1000
