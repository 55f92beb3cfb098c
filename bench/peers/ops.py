"""How the peers compute each op. A new family adds its rows here, and its cases in ops/."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy
import torch

from . import attention, selection
from .cases import Call, torch_dtype

Agreement = Callable[[Call, Any, Any], bool]  # of opdock's result and a peer's, as tensors


@dataclass(frozen=True)
class Peer:
    """The function takes the op's arguments and `out=`, and returns its result.

    `library` gives the arrays and the devices: numpy, torch, or on a GPU alone gpu torch,
    compile and cupy.
    """

    name: str
    library: str
    function: Callable[..., Any]
    agree: Agreement
    takes: Callable[[Call], bool] | None = None  # without it, every call


@dataclass(frozen=True)
class Peers:
    all: tuple[Peer, ...]
    small: tuple[str, ...] = ()  # the cases that show what a call costs
    fallback: str | None = None  # an implementation of opdock's to time too, on a GPU
    operations: Callable[[Call], float] | None = None  # where those, and not bytes, are the limit
    twin: Callable[[Call], Call | None] = lambda call: None  # the call in a plain layout, if not
    samples: int = 7

    def of(self, *libraries: str) -> list[Peer]:
        return [peer for peer in self.all if peer.library in libraries]

    def taking(self, call: Call, *libraries: str) -> list[Peer]:
        return [peer for peer in self.of(*libraries) if not peer.takes or peer.takes(call)]


def _numpy_lerp(start: Any, end: Any, weight: Any, out: Any) -> Any:
    """NumPy has no lerp. This is the shortest formula, with no temporary array."""
    numpy.subtract(end, start, out=out)
    numpy.multiply(out, weight, out=out)
    return numpy.add(out, start, out=out)


def _numpy_copy(src: Any, out: Any, dtype: Any = None) -> Any:
    numpy.copyto(out, src, casting="unsafe")
    return out


def _torch_copy(src: Any, out: Any = None, dtype: Any = None) -> Any:
    if out is not None:
        return out.copy_(src)
    return src.to(torch_dtype(dtype or src.dtype), memory_format=torch.contiguous_format, copy=True)


def same(call: Call, ours: Any, theirs: Any) -> bool:
    if isinstance(ours, tuple):
        return all(map(torch.equal, ours, theirs))
    return bool(torch.equal(ours, theirs))


def _close(call: Call, ours: Any, theirs: Any) -> bool:
    """For inputs below 1, and a peer that may round three times."""
    return bool(((ours - theirs).abs() <= 2 * torch.finfo(ours.dtype).eps).all())


def _pointwise(
    of_numpy: Callable[..., Any], of_torch: Callable[..., Any], agree: Agreement, *small: str
) -> Peers:
    return Peers(
        (
            Peer("numpy", "numpy", of_numpy, agree),
            Peer("torch", "torch", of_torch, agree),
            Peer("torch.compile", "compile", of_torch, agree),
        ),
        small,
    )


def _selecting(*peers: tuple[str, str, Callable[..., Any], Agreement]) -> Peers:
    return Peers(tuple(Peer(*peer) for peer in peers), fallback="cuda/sort")


PEERS = {
    "lt": _pointwise(numpy.less, torch.lt, same, "lt f32[8] f32[8]", "lt f32[8] 0.5"),
    "lerp": _pointwise(
        _numpy_lerp, torch.lerp, _close, "lerp f32[8] f32[8] f32[8]", "lerp f32[8] f32[8] 0.3"
    ),
    "copy": _pointwise(_numpy_copy, _torch_copy, same, "copy f32[4,2]@1,0"),
    "topk": _selecting(
        ("numpy.argpartition", "numpy", selection.numpy_topk, selection.picks_the_same),
        ("torch", "torch", torch.topk, selection.first_is_same),
    ),
    "partition": _selecting(
        ("numpy", "numpy", selection.numpy_partition, selection.same_kth),
        ("cupy", "cupy", selection.cupy_partition, selection.same_kth),
        ("torch.sort", "gpu torch", selection.torch_sort, selection.same_kth),
    ),
    "argpartition": _selecting(
        ("numpy", "numpy", selection.argpartition, selection.same_at_kth),
        ("cupy", "cupy", selection.argpartition, selection.same_at_kth),
        ("torch.sort", "gpu torch", selection.torch_argsort, selection.same_at_kth),
    ),
    "sort": _selecting(
        ("numpy", "numpy", selection.numpy_sort, same),
        ("torch", "torch", selection.torch_sort, same),
    ),
    "argsort": _selecting(
        ("numpy", "numpy", selection.numpy_argsort, selection.same_at_indices),
        ("torch", "torch", selection.torch_argsort, selection.same_at_indices),
    ),
    "moe_route": Peers(
        (
            Peer("torch", "torch", selection.moe_route, selection.routes_alike),
            Peer("torch.compile", "compile", selection.moe_route, selection.routes_alike),
        )
    ),
    "attention": Peers(
        tuple(
            Peer(name, library, function, attention.agree, takes)
            for name, library, function, takes in (
                ("torch", "torch", attention.as_torch_chooses, attention.is_worth_trying_as_given),
                ("torch, v copied", "torch", attention.after_copying_v, attention.is_transposed),
                ("cuDNN", "gpu torch", attention.by_cudnn, attention.has_halves),
                (
                    "memory-efficient",
                    "gpu torch",
                    attention.memory_efficient,
                    attention.has_mask_and_no_groups,
                ),
            )
        ),
        operations=attention.operations,
        twin=attention.with_plain_v,
        samples=31,
    ),
}
