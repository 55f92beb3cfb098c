"""The cases of decoder.py: each op's inputs, opdock's call, and PyTorch's ways to its result."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import opdock

from .cases import empty
from .models import SHAPES

HIDDEN, HEADS, KV_HEADS, FEATURES, VOCABULARY = 4096, 32, 8, 128, 128256
Function = Callable[..., Any]


def _close(inputs: Any, ours: Any, theirs: Any) -> bool:
    if isinstance(ours, tuple):
        return all(map(partial(_close, inputs), ours, theirs))
    return bool((ours.float() - theirs.float()).abs().max() <= 0.03 * theirs.abs().max())


@dataclass(frozen=True)
class Case:
    """Every function takes the weights, and then one set of inputs."""

    title: str
    inputs: Callable[[], tuple[Any, ...]]  # makes a new set
    ours: Function
    peers: dict[str, Function]
    read: float  # in bytes
    written: float = 0
    weights: tuple[Any, ...] = ()
    compiles: str | None = "torch's steps"  # the peer that torch.compile also gets
    agree: Callable[[Any, Any, Any], bool] = _close  # given the inputs, our result and a peer's
    least_sets: int = 1
    lay_out: Function = lambda *weights: weights  # for opdock, on its device
    waiting: set[str] = field(default_factory=set)  # the peers that no CUDA graph can hold


@dataclass(frozen=True)
class Maker:
    dtype: Any
    device: str

    def normal(self, *shape: int, spread: float = 1) -> Any:
        return empty(shape, self.dtype, self.device).normal_(std=spread)

    def bytes(self, count: int) -> int:
        return int(count * self.dtype.itemsize)


# ---- Ops on rows ----


def _norm_steps(weight: Any, x: Any) -> Any:
    """As transformers' LlamaRMSNorm."""
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def _add_first(norm: Function, weight: Any, x: Any, residual: Any) -> Any:
    r = x + residual
    return norm(weight, r), r


def _rms_norm(weight: Any, x: Any) -> Any:
    return functional.rms_norm(x, weight.shape, weight, 1e-6)


def on_rows(op: str, make: Maker, tokens: int) -> Iterator[Case]:
    norms: dict[str, Function] = {"torch": _rms_norm, "torch's steps": _norm_steps}
    ways: dict[str, tuple[Function, dict[str, Function]]] = {
        "rmsnorm": (lambda w, x: opdock.rmsnorm(x, w), norms),
        "add_rmsnorm": (
            lambda w, x, residual: opdock.add_rmsnorm(x, residual, w),
            {name: partial(_add_first, norm) for name, norm in norms.items()},
        ),
        "layernorm": (
            lambda w, x: opdock.layernorm(x, w, w),
            {"torch": lambda w, x: functional.layer_norm(x, w.shape, w, w)},
        ),
        "softmax": (lambda _, x: opdock.softmax(x), {"torch": lambda _, x: x.softmax(-1)}),
        "activate": (
            lambda _, x, y: opdock.activate(x, "silu", times=y),
            {"torch's steps": lambda _, x, y: functional.silu(x) * y},
        ),
    }
    ours, peers = ways[op]
    inputs, outputs = 1 + (op in ("add_rmsnorm", "activate")), 1 + (op == "add_rmsnorm")
    for rows, width in (tokens, HIDDEN), (tokens * HEADS, FEATURES):
        if width == HIDDEN or (op in ("rmsnorm", "layernorm", "softmax") and tokens > 1):
            yield Case(
                f"{op} [{rows},{width}]",
                partial(
                    lambda *shape: tuple(make.normal(*shape) for _ in range(inputs)), rows, width
                ),
                ours,
                peers,
                make.bytes(inputs * rows * width),
                make.bytes(outputs * rows * width),
                weights=(make.normal(width),),
                compiles=list(peers)[-1],
            )


# ---- rope ----


def _turn_steps(x: Any, cos: Any, sin: Any) -> Any:
    """As transformers' apply_rotary_pos_emb."""
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


def rope(op: str, make: Maker, tokens: int) -> Iterator[Case]:
    """PyTorch is given its cosines and sines, since a model computes them once for all layers."""
    frequencies = 500000 ** -torch.linspace(0, 1, FEATURES // 2, device=make.device)
    positions = torch.arange(tokens, device=make.device)
    angles = (positions[:, None] * frequencies).repeat(1, 2)[:, None]
    table = angles.cos().to(make.dtype), angles.sin().to(make.dtype)
    heads = (HEADS,) if op == "rope" else (HEADS, KV_HEADS, KV_HEADS)
    size = make.bytes(tokens * sum(heads) * FEATURES)

    def inputs() -> tuple[Any, ...]:
        slots = (*heads, *heads[1:])  # and then the tables
        return tuple(make.normal(tokens, count, FEATURES) for count in slots)

    def ours(weight: Any, positions: Any, frequencies: Any, q: Any, *rest: Any) -> Any:
        if not rest:
            return opdock.rope(q, positions, frequencies)
        args = q, *rest[:2], positions, frequencies, *rest[2:], positions
        return opdock.rope_put(*args, q_weight=weight, k_weight=weight)[-1]

    def steps(weight: Any, positions: Any, _: Any, q: Any, *rest: Any) -> Any:
        if not rest:
            return _turn_steps(q, *table)
        k, v, k_table, v_table = rest
        k_table.index_copy_(0, positions, _turn_steps(_norm_steps(weight, k), *table))
        v_table.index_copy_(0, positions, v)
        return _turn_steps(_norm_steps(weight, q), *table)

    title = f"{op} [{tokens},{'+'.join(map(str, heads))},{FEATURES}]"
    weights = make.normal(FEATURES), positions, frequencies
    yield Case(title, inputs, ours, {"torch's steps": steps}, size, size, weights)


# ---- sample and topk ----


def _nucleus(logits: Any, temperature: float, top_p: float, top_k: int = 0) -> tuple[Any, Any]:
    """The probabilities, best first and 0 where they are dropped, and their ids."""
    values, ids = logits.topk(top_k) if top_k else logits.sort(descending=True)
    shares = (values / temperature).softmax(-1, dtype=torch.float32)
    return shares.masked_fill(shares.cumsum(-1) - shares >= top_p, 0), ids


def _sample_steps(logits: Any, _: Any, **options: Any) -> Any:
    if not options["temperature"]:
        return logits.argmax(-1)
    if "top_p" not in options:
        return (logits / options["temperature"]).softmax(-1).multinomial(1)[:, 0]
    shares, ids = _nucleus(logits, **options)
    return ids.gather(1, shares.multinomial(1))[:, 0]


def _both_are_kept(inputs: Any, *draws: Any, **options: Any) -> bool:
    logits = inputs[0].float()
    least = logits.amin(-1) if options["temperature"] else logits.amax(-1)
    if "top_p" in options:
        shares, ids = _nucleus(logits, **options | {"top_p": options["top_p"] + 0.01})
        least = logits.gather(1, ids).masked_fill(shares == 0, torch.inf).amin(-1)
    return all((logits.gather(1, ids[:, None])[:, 0] >= least).all() for ids in draws)


def sample(op: str, make: Maker, rows: int) -> Iterator[Case]:
    def inputs() -> tuple[Any, ...]:
        return make.normal(rows, VOCABULARY, spread=2), torch.rand(rows, device=make.device)

    warm = {"temperature": 0.7}
    for options in (
        warm | {"top_k": 50, "top_p": 0.9},
        warm | {"top_p": 0.9},
        warm,
        {"temperature": 0},
    ):
        yield Case(
            " ".join([f"{op} [{rows},{VOCABULARY}]", *(f"{k}={v}" for k, v in options.items())]),
            inputs,
            partial(opdock.sample, **options),
            {"torch's steps": partial(_sample_steps, **options)},
            make.bytes(rows * VOCABULARY),
            compiles=None,
            agree=partial(_both_are_kept, **options),
        )


def topk(op: str, make: Maker, rows: int) -> Iterator[Case]:
    for length, k in (16384, 2048), (131072, 50):
        yield Case(
            f"{op} [{rows},{length}] k={k} sorted=False",
            partial(lambda *shape: (make.normal(*shape),), rows, length),
            partial(opdock.topk, k=k, sorted=False),
            {
                "torch": partial(torch.topk, k=k, sorted=False),
                "opdock sorted": partial(opdock.topk, k=k),
            },
            make.bytes(rows * length),
            compiles=None,
            agree=lambda _, *both: torch.equal(*(each[0].sort().values for each in both)),
        )


# ---- moe ----


def _transformers_experts(way: str, gate_up: Any, down: Any) -> Function:
    from transformers import AutoConfig
    from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

    config = AutoConfig.for_model(**SHAPES["MoE"])
    config._experts_implementation = way
    with torch.device("meta"):
        experts = Qwen3MoeExperts(config)
    experts.gate_up_proj, experts.down_proj = (
        torch.nn.Parameter(x, False) for x in (gate_up, down)
    )
    return lambda _, __, x, weights, ids: experts(x, ids, weights)


def _stack(make: Maker, experts: int, rows: int, depth: int) -> Any:
    """Each expert is a window on one pool of random numbers, which is quicker to make."""
    pool = make.normal(rows * depth + experts, spread=depth**-0.5)
    windows = pool.as_strided((experts, rows, depth), (1, depth, 1))
    return empty(windows.shape, make.dtype, make.device).copy_(windows)


def moe(op: str, make: Maker, tokens: int) -> Iterator[Case]:
    """The limit is to read each chosen expert once. The sets of inputs choose different ones."""
    config = SHAPES["MoE"]
    experts, chosen = config["num_experts"], config["num_experts_per_tok"]
    hidden, inner = config["hidden_size"], config["moe_intermediate_size"]
    stacks = _stack(make, experts, 2 * inner, hidden), _stack(make, experts, hidden, inner)
    values = 3 * hidden * inner * experts * (1 - (1 - chosen / experts) ** tokens)

    def inputs() -> tuple[Any, ...]:
        best, ids = torch.randn(tokens, experts, device=make.device).topk(chosen)
        return make.normal(tokens, hidden), best.softmax(-1).to(make.dtype), ids

    def ours(
        gate_up: Any, down: Any, x: Any, weights: Any, ids: Any, precision: Any = "full"
    ) -> Any:
        return opdock.moe(x, weights, ids, gate_up, down, precision=precision)

    # batched_mm copies an expert for each id.
    batches = tokens <= (1 if make.device == "cpu" else 64)
    ways = ["eager", "grouped_mm"] + ["batched_mm"] * batches
    case = partial(Case, inputs=inputs, weights=stacks, least_sets=max(1, 32 // tokens))
    title = f"{op} [{tokens},{hidden}], {chosen} of {experts} experts of {inner}"
    if op == "moe":
        peers = {way: _transformers_experts(way, *stacks) for way in ways}
        read = make.bytes(round(values))
        yield case(title, ours=ours, peers=peers, read=read, compiles=ways[-1], waiting={"eager"})
        return
    yield case(
        title,
        ours=partial(ours, precision="int8"),
        peers={},
        read=values / 2 + make.bytes(round(values / 64)),
        compiles=None,
        lay_out=lambda *both: [opdock.pack(*opdock.quantize(x, 4), bits=4) for x in both],
    )


# Each op's cases, and its numbers of tokens on the host and on a GPU.
_SIZES = [1, 512], [1, 64, 2048, 16384]
OPS: dict[str, tuple[Callable[[str, Maker, int], Iterator[Case]], list[int], list[int]]] = {
    **dict.fromkeys(
        ("rmsnorm", "add_rmsnorm", "layernorm", "softmax", "activate"), (on_rows, *_SIZES)
    ),
    **dict.fromkeys(("rope", "rope_put"), (rope, *_SIZES)),
    "sample": (sample, [1, 64], [1, 64]),
    "topk": (topk, [64], [8, 64, 512]),
    **dict.fromkeys(("moe", "moe-4-bit"), (moe, [1, 64, 512], [1, 64, 4096])),
}
