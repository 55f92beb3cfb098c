"""How PyTorch computes attention."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from .cases import Call, empty


def as_torch_chooses(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    causal: bool | str = False,
    scale: float | None = None,
    out: Any = None,
) -> Any:
    """PyTorch takes no output. With a transposed v, it has no fused kernel."""
    if causal == "bottom_right":
        raise ValueError("PyTorch's is_causal is the top left corner")
    grouped = q.shape[1] != k.shape[1]
    return scaled_dot_product_attention(
        q, k, v, mask, is_causal=bool(causal), scale=scale, enable_gqa=grouped
    )


def after_copying_v(q: Any, k: Any, v: Any, *args: Any, **options: Any) -> Any:
    """A contiguous v is not copied."""
    return as_torch_chooses(q, k, v.contiguous(), *args, **options)


def _only(backend: SDPBackend) -> Callable[..., Any]:
    def attend(*args: Any, **options: Any) -> Any:
        with sdpa_kernel(backend):
            return after_copying_v(*args, **options)

    return attend


by_cudnn = _only(SDPBackend.CUDNN_ATTENTION)
memory_efficient = _only(SDPBackend.EFFICIENT_ATTENTION)


def is_transposed(call: Call) -> bool:
    return not call.args[2].is_contiguous()


def with_plain_v(call: Call) -> Call | None:
    if not is_transposed(call):
        return None
    q, k, v, *rest = call.args
    return replace(call, args=(q, k, empty(v.shape, v.dtype, str(v.device)).copy_(v), *rest))


def is_worth_trying_as_given(call: Call) -> bool:
    """On a GPU, PyTorch's way for a transposed v holds every score in memory."""
    return not (is_transposed(call) and call.args[2].is_cuda)


def has_halves(call: Call) -> bool:
    return bool(call.args[0].element_size() == 2)


def has_mask_and_no_groups(call: Call) -> bool:
    return "mask" in call.options and call.args[0].shape[1] == call.args[1].shape[1]


def agree(call: Call, ours: Any, theirs: Any) -> bool:
    room = 2 * torch.finfo(ours.dtype).eps * ours.abs().max() + 2e-6 * call.args[2].abs().max()
    return bool(((ours - theirs).abs() <= room).all())


def operations(call: Call) -> float:
    """Those of the two products, for the scores that a causal call needs."""
    q, k, v = call.args[:3]
    batch, heads, queries, depth = q.shape
    seen = torch.arange(1, queries + 1).clamp(max=k.shape[2]).sum()
    scores = seen if call.options.get("causal") else queries * k.shape[2]
    return float(2 * batch * heads * scores * (depth + v.shape[3]))
