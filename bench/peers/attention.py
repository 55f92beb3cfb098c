"""How PyTorch computes attention."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from .cases import Call, empty


def _gathered(pool: Any, page_table: Any) -> Any:
    pages = (
        pool.view(torch.uint8)[page_table].view(pool.dtype)
        if pool.itemsize == 1
        else pool[page_table]
    )
    return pages.transpose(1, 2).flatten(2, 3)


def as_torch_chooses(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    causal: bool | str = False,
    scale: float | None = None,
    kv_len: Any = None,
    window: int | None = None,
    page_table: Any = None,
    out: Any = None,
) -> Any:
    """PyTorch takes no output, and a case's lengths are full. With a transposed v, it has no fused
    kernel. It needs pages gathered, a cache in q's dtype, and a window as a mask."""
    if causal == "bottom_right":
        raise ValueError("PyTorch's is_causal is the top left corner")
    if page_table is not None:
        k, v = _gathered(k, page_table), _gathered(v, page_table)
    if (k.dtype, v.dtype) != (q.dtype, q.dtype):
        k, v = k.to(q.dtype), v.to(q.dtype)
    if window is not None:
        if mask is not None:
            raise ValueError("the window takes the place of PyTorch's mask")
        seen = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device)
        mask, causal = seen.tril().triu(1 - window), False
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
    largest_v = call.args[2].to(ours.dtype).abs().max()
    room = 2 * torch.finfo(ours.dtype).eps * ours.abs().max() + 2e-6 * largest_v
    return bool(((ours - theirs).abs() <= room).all())


def operations(call: Call) -> float:
    """Those of the two products, for the scores that a causal call needs."""
    q, k, v = call.args[:3]
    batch, heads, queries, depth = q.shape
    keys = k.shape[2] * (call.options["page_table"].shape[1] if "page_table" in call.options else 1)
    ends = torch.arange(1, queries + 1)
    firsts = (ends - call.options.get("window", queries)).clamp(0, keys)
    scores = (ends.clamp(max=keys) - firsts).sum() if call.options.get("causal") else queries * keys
    return float(2 * batch * heads * scores * (depth + v.shape[3]))
