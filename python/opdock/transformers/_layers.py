"""A decoder's arithmetic, on activations [tokens, hidden]."""

from collections.abc import Callable
from typing import Any

import opdock

from ._weights import Attention, Decoder, Experts, Layer, Linear, Mlp, Norm, Rope

# Takes q, k and v as [tokens, heads, head_dim], and gives [tokens, heads * head_dim].
Attend = Callable[[Any, Any, Any], Any]


def _normalised(x: Any, norm: Norm) -> Any:
    return opdock.rmsnorm(x, norm.weight, norm.eps, weight_offset=norm.weight_offset)


def _product(x: Any, linear: Linear, norm: Norm | None = None, **fused: Any) -> Any:
    weight, bias, precision = linear
    if norm:
        fused["norm_weight"], fused["eps"], fused["weight_offset"] = norm
    if isinstance(weight, tuple):
        q, k, v = weight
        return opdock.linear_qkv(x, q, k, v, bias, constant=True, **fused)
    return opdock.linear(x, weight, bias, precision=precision, constant=True, **fused)


def _added(residual: Any, x: Any, linear: Linear, output_norm: Norm | None) -> Any:
    if output_norm:
        return opdock.add(residual, _normalised(_product(x, linear), output_norm))
    return _product(x, linear, residual=residual)


def _gated(x: Any, mlp: Mlp, norm: Norm) -> Any:
    if mlp.up.bias is None:
        return _product(x, mlp.gate, norm, activation=mlp.activation, up=mlp.up.weight)
    times = _product(x, mlp.up, norm)
    return opdock.activate(_product(x, mlp.gate, norm), mlp.activation, times=times)


def _experts(x: Any, experts: Experts) -> Any:
    logits = opdock.linear(x, experts.router, constant=True)
    weights, ids = opdock.moe_route(logits, experts.chosen, renormalize=experts.renormalize)
    gate_up, _, precision = experts.gate_up
    how: dict[str, Any] = {"activation": experts.activation, "precision": precision}
    return opdock.moe(x, weights, ids, gate_up, experts.down.weight, **how)


def turn_and_store(
    attention: Attention, rope: Rope, positions: Any, tables: Any, slots: Any, *qkv: Any
) -> Any:
    """Puts the turned k, and v, into the two tables. Returns the turned q."""
    q, k, v = qkv
    options: dict[str, Any] = {"scale": rope.scale}
    if attention.q_norm and attention.k_norm:
        options["q_weight"], options["eps"], options["weight_offset"] = attention.q_norm
        options["k_weight"] = attention.k_norm.weight
    keys, values = tables
    return opdock.rope_put(q, k, v, positions, rope.frequencies, keys, values, slots, **options)[2]


def run_layer(layer: Layer, x: Any, attend: Attend, rows: Any = None) -> Any:
    """With `rows`, only those tokens go on after attention."""
    attention, mlp = layer.attention, layer.mlp
    qkv = _product(x, attention.qkv, layer.attention_norm)
    heads = qkv.view(len(x), sum(attention.heads), attention.head_dim)
    attended = attend(*heads.split_with_sizes(attention.heads, 1))
    if rows is not None:
        x, attended = opdock.take(x, rows), opdock.take(attended, rows)
    x = _added(x, attended, attention.output, layer.attention_output_norm)
    if isinstance(mlp, Experts):
        return opdock.add(x, _experts(_normalised(x, layer.mlp_norm), mlp))
    return _added(x, _gated(x, mlp, layer.mlp_norm), mlp.down, layer.mlp_output_norm)


def embed(decoder: Decoder, tokens: Any) -> Any:
    x = opdock.take(decoder.embedding, tokens, dtype=decoder.dtype)
    return opdock.mul(x, decoder.embedding_scale, out=x) if decoder.embedding_scale else x


def logits_of(decoder: Decoder, x: Any) -> Any:
    logits = _product(x, decoder.head, decoder.norm)
    if decoder.softcap is None:
        return logits
    wide = opdock.copy(logits, dtype="f32")
    opdock.activate(opdock.mul(wide, 1 / decoder.softcap, out=wide), "tanh", out=wide)
    return opdock.mul(wide, decoder.softcap, out=wide)
