"""Reads a model's modules into plain records. They are read again for each call, so a call uses
the weights and modules that the model has at that time."""

from typing import Any, NamedTuple

import torch
from torch import nn

from .._packed import Packed
from ._families import Family, UnsupportedError, family_of
from ._modes import require_plain
from ._subclasses import original_class

_ACTIVATIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "ReLU": "relu",
}
_ACTIVATION_SOURCES = ("transformers.activations", "torch.nn.modules.activation")
# transformers leaves hooks of its own on a model, which act only where an option asks for outputs.
_RECORDERS = "transformers.utils.output_capturing"
_SCALARS = {type(None), bool, int, float, str}
_OVERRIDES = ("forward", "prepare_inputs_for_generation")


class Norm(NamedTuple):
    weight: Any
    eps: float
    weight_offset: float


class Linear(NamedTuple):
    weight: Any  # a tensor, a Packed, or for q, k and v their three tensors
    bias: Any
    precision: str


class Rope(NamedTuple):
    frequencies: Any
    scale: float


class Attention(NamedTuple):
    qkv: Linear
    output: Linear
    heads: tuple[int, int, int]  # of q, k and v
    head_dim: int
    q_norm: Norm | None
    k_norm: Norm | None
    scale: float
    window: int | None
    softcap: float | None


class Mlp(NamedTuple):
    gate: Linear
    up: Linear
    down: Linear
    activation: str


class Experts(NamedTuple):
    router: Any
    chosen: int
    renormalize: bool
    gate_up: Linear
    down: Linear
    activation: str


class Layer(NamedTuple):
    attention: Attention
    mlp: Mlp | Experts
    attention_norm: Norm
    mlp_norm: Norm
    attention_output_norm: Norm | None = None
    mlp_output_norm: Norm | None = None


class Decoder(NamedTuple):
    embedding: Any
    embedding_scale: float | None
    dtype: Any
    layers: tuple[Layer, ...]
    ropes: tuple[Rope, ...]  # of each layer
    norm: Norm
    head: Linear
    softcap: float | None
    device: Any


def require_unhooked(module: Any) -> Any:
    name = type(module).__name__
    hooks = (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
    if hooks and any(getattr(hook, "__module__", None) != _RECORDERS for hook in hooks):
        raise UnsupportedError(f"a {name} has a hook")
    if not vars(module).keys().isdisjoint(_OVERRIDES):
        raise UnsupportedError(f"a {name} has a method replaced")
    return module


def _part(parent: Any, name: str, kind: type | str) -> Any:
    """A str names the end of a class's name, in the parent's own source file."""
    module = parent._modules.get(name)
    found = original_class(module)
    if isinstance(kind, str):
        known = found.__module__ == type(parent).__module__ and found.__name__.endswith(kind)
    else:
        known = found is kind
    if not known:
        raise UnsupportedError(f"{name} is a {found.__module__}.{found.__name__}")
    return require_unhooked(module)


def _weight(module: Any, name: str = "weight") -> Linear:
    bias = module._parameters.get("bias")
    bias = bias if bias is None else require_plain(bias)
    if quantised := vars(module).get("quantised"):
        return Linear(quantised.weights[name], bias, quantised.precision)
    return Linear(require_plain(module._parameters.get(name)), bias, "full")


def read_linear(parent: Any, name: str) -> Linear:
    return _weight(_part(parent, name, nn.Linear))


def _norm(parent: Any, name: str, family: Family) -> Norm:
    module = _part(parent, name, "RMSNorm")
    eps = vars(module).get("eps", vars(module).get("variance_epsilon"))
    return Norm(require_plain(module._parameters.get("weight")), eps, family.weight_offset)


def activation_of(parent: Any) -> str:
    kind = type(require_unhooked(parent.act_fn))
    if kind.__module__ not in _ACTIVATION_SOURCES or kind.__name__ not in _ACTIVATIONS:
        raise UnsupportedError(f"opdock lacks the activation {kind.__name__}")
    return _ACTIVATIONS[kind.__name__]


def _qkv(modules: list[Any]) -> Linear:
    q, k, v = parts = [_weight(module) for module in modules]
    is_packed = isinstance(q.weight, Packed)
    if not (
        (q.bias is None) == (k.bias is None) == (v.bias is None)
        and (q.weight is k.weight is v.weight if is_packed else q.precision == k.precision)
        and k.precision == v.precision
    ):
        raise UnsupportedError("q_proj, k_proj and v_proj are not alike")
    bias = None if q.bias is None else torch.cat([part.bias for part in parts])
    return Linear(q.weight if is_packed else (q.weight, k.weight, v.weight), bias, q.precision)


def _attention(module: Any, family: Family) -> Attention:
    if module.training and module.attention_dropout:
        raise UnsupportedError("attention has dropout; call eval()")
    projections = [_part(module, name, nn.Linear) for name in ("q_proj", "k_proj", "v_proj")]
    q, k, v = (each.out_features // module.head_dim for each in projections)
    q_norm = k_norm = None
    if "q_norm" in module._modules:
        q_norm, k_norm = _norm(module, "q_norm", family), _norm(module, "k_norm", family)
        if q_norm.eps != k_norm.eps:
            raise UnsupportedError("q_norm and k_norm differ in their eps")
    return Attention(
        _qkv(projections),
        read_linear(module, "o_proj"),
        (q, k, v),
        module.head_dim,
        q_norm,
        k_norm,
        module.scaling,
        vars(module.config if family.window_in_config else module).get("sliding_window"),
        module.attn_logit_softcapping if family.softcaps else None,
    )


def _mlp(layer: Any) -> Mlp | Experts:
    if "experts" not in layer.mlp._modules:
        mlp = _part(layer, "mlp", "MLP")
        gate, up, down = (read_linear(mlp, name) for name in ("gate_proj", "up_proj", "down_proj"))
        return Mlp(gate, up, down, activation_of(mlp))
    block = _part(layer, "mlp", "SparseMoeBlock")
    if block.training and vars(block).get("jitter_noise"):
        raise UnsupportedError("the router has noise; call eval()")
    router, experts = _part(block, "gate", "TopKRouter"), _part(block, "experts", "Experts")
    return Experts(
        require_plain(router.weight),
        router.top_k,
        vars(router).get("norm_topk_prob", True),
        _weight(experts, "gate_up_proj"),
        _weight(experts, "down_proj"),
        activation_of(experts),
    )


def read_layer(layer: Any) -> Layer:
    """The layer's own hooks are its caller's concern."""
    family = family_of(layer)
    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        raise UnsupportedError("every module has a hook")
    attention = _attention(_part(layer, "self_attn", "Attention"), family)
    names = ["input", "post_attention"]
    if "pre_feedforward_layernorm" in layer._modules:
        names = ["input", "pre_feedforward", "post_attention", "post_feedforward"]
    norms = [_norm(layer, f"{name}_layernorm", family) for name in names]
    return Layer(attention, _mlp(layer), *norms)


def rope_of(rotary: Any, layer_type: str | None) -> Rope:
    prefix = f"{layer_type}_" if isinstance(rotary.rope_type, dict) else ""
    frequencies = require_plain(getattr(rotary, f"{prefix}inv_freq"))
    return Rope(frequencies.float(), getattr(rotary, f"{prefix}attention_scaling"))


def _ropes(rotary: Any, layers: list[Any]) -> tuple[Rope, ...]:
    kinds = rotary.rope_type.values() if isinstance(rotary.rope_type, dict) else [rotary.rope_type]
    if varying := [kind for kind in kinds if "dynamic" in kind or kind == "longrope"]:
        raise UnsupportedError(f"the frequencies of {varying[0]} rope change with the length")
    types = [vars(layer.self_attn).get("layer_type") for layer in layers]
    by_type = {each: rope_of(rotary, each) for each in set(types)}
    return tuple(by_type[each] for each in types)


def text_model_of(model: Any) -> Any:
    return model.model._modules.get("language_model", model.model)


def read_embedding(text: Any) -> tuple[Any, float | None, Any]:
    """Returns the table, the scale of its rows, and their dtype."""
    scale = vars(text.embed_tokens).get("scalar_embed_scale")
    module = _part(text, "embed_tokens", "ScaledWordEmbedding" if scale else nn.Embedding)
    if module.max_norm is not None:
        raise UnsupportedError("embed_tokens has a max_norm")
    table = _weight(module).weight
    return table, scale, module.quantised.dtype if isinstance(table, Packed) else table.dtype


def read_decoder(model: Any) -> Decoder:
    family = family_of(require_unhooked(model))
    _part(model, "model", "Model")
    text = require_unhooked(text_model_of(model))
    count = min(len(text.layers), text.config.num_hidden_layers)
    modules = [require_unhooked(layer) for layer in list(text.layers)[:count]]
    layers = tuple(read_layer(module) for module in modules)
    if not modules or not all(module.self_attn.is_causal for module in modules):
        raise UnsupportedError("it has no causal attention")
    norm = _norm(text, "norm", family)
    return Decoder(
        *read_embedding(text),
        layers,
        _ropes(_part(text, "rotary_emb", "RotaryEmbedding"), modules),
        norm,
        read_linear(model, "lm_head"),
        vars(model.config).get("final_logit_softcapping"),
        norm.weight.device,
    )


def fingerprint(value: Any, device: Any) -> Any:
    """All that a captured graph holds of a record. It keeps no tensor alive."""
    if isinstance(value, tuple):
        return [each if type(each) in _SCALARS else fingerprint(each, device) for each in value]
    if isinstance(value, Packed):
        return value.layout, fingerprint(value.data, device)
    if not isinstance(value, torch.Tensor):
        return value
    if value.device != device:
        raise UnsupportedError(f"its weights are on {device} and on {value.device}")
    return value.data_ptr(), value.dtype, value.shape, value.stride()
