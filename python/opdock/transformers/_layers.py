"""A decoder's arithmetic, on activations [tokens, hidden]. `ops` is opdock, or a recorder of it."""

from collections.abc import Callable
from typing import Any

from ._weights import Attention, Decoder, Experts, Layer, Linear, Mlp, Norm, Rope

# Takes q, k and v as [tokens, heads, head_dim], and gives [tokens, heads * head_dim].
Attend = Callable[[Any, Any, Any], Any]


def _normalised(ops: Any, x: Any, norm: Norm) -> Any:
    return ops.rmsnorm(x, norm.weight, norm.eps, weight_offset=norm.weight_offset)


def _product(ops: Any, x: Any, linear: Linear, norm: Norm | None = None, **fused: Any) -> Any:
    weight, bias, precision = linear
    if norm:
        fused["norm_weight"], fused["eps"], fused["weight_offset"] = norm
    if isinstance(weight, tuple):
        q, k, v = weight
        return ops.linear_qkv(x, q, k, v, bias, constant=True, **fused)
    return ops.linear(x, weight, bias, precision=precision, constant=True, **fused)


def _added(ops: Any, residual: Any, x: Any, linear: Linear, output_norm: Norm | None) -> Any:
    if output_norm:
        return ops.add(residual, _normalised(ops, _product(ops, x, linear), output_norm))
    return _product(ops, x, linear, residual=residual)


def _gated(ops: Any, x: Any, mlp: Mlp, norm: Norm) -> Any:
    if mlp.up.bias is None:
        return _product(ops, x, mlp.gate, norm, activation=mlp.activation, up=mlp.up.weight)
    times = _product(ops, x, mlp.up, norm)
    return ops.activate(_product(ops, x, mlp.gate, norm), mlp.activation, times=times)


def _experts(ops: Any, x: Any, experts: Experts) -> Any:
    logits = ops.linear(x, experts.router, constant=True)
    weights, ids = ops.moe_route(logits, experts.chosen, renormalize=experts.renormalize)
    gate_up, _, precision = experts.gate_up
    how: dict[str, Any] = {"activation": experts.activation, "precision": precision}
    return ops.moe(x, weights, ids, gate_up, experts.down.weight, **how)


def turn_and_store(
    ops: Any, attention: Attention, rope: Rope, positions: Any, tables: Any, slots: Any, *qkv: Any
) -> None:
    """Turns q in place, and puts the turned k, and v, into the two tables."""
    q, k, v = qkv
    options: dict[str, Any] = {"scale": rope.scale, "out": q}
    if attention.q_norm and attention.k_norm:
        options["q_weight"], options["eps"], options["weight_offset"] = attention.q_norm
        options["k_weight"] = attention.k_norm.weight
    keys, values = tables
    ops.rope_put(q, k, v, positions, rope.frequencies, keys, values, slots, **options)


def run_layer(ops: Any, layer: Layer, x: Any, attend: Attend, rows: Any = None) -> Any:
    """With `rows`, only those tokens go on after attention."""
    attention, mlp = layer.attention, layer.mlp
    qkv = _product(ops, x, attention.qkv, layer.attention_norm)
    heads = qkv.view(len(x), sum(attention.heads), attention.head_dim)
    attended = attend(*heads.split_with_sizes(attention.heads, 1))
    if rows is not None:
        x, attended = ops.take(x, rows), ops.take(attended, rows)
    x = _added(ops, x, attended, attention.output, layer.attention_output_norm)
    if isinstance(mlp, Experts):
        return ops.add(x, _experts(ops, _normalised(ops, x, layer.mlp_norm), mlp))
    return _added(ops, x, _gated(ops, x, mlp, layer.mlp_norm), mlp.down, layer.mlp_output_norm)


def embed(ops: Any, decoder: Decoder, tokens: Any) -> Any:
    x = ops.take(decoder.embedding, tokens, dtype=decoder.dtype)
    return ops.mul(x, decoder.embedding_scale, out=x) if decoder.embedding_scale else x


def logits_of(ops: Any, decoder: Decoder, x: Any) -> Any:
    logits = _product(ops, x, decoder.head, decoder.norm)
    if decoder.softcap is None:
        return logits
    wide = ops.copy(logits, dtype="f32")
    ops.activate(ops.mul(wide, 1 / decoder.softcap, out=wide), "tanh", out=wide)
    return ops.mul(wide, decoder.softcap, out=wide)
