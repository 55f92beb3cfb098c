"""Replaces a model's weights by quantised ones, and runs the modules that had them."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import torch

import opdock

from .._packed import Packed
from ._modes import needs_gradient
from ._subclasses import Mixin, mix_in, original_class
from ._weights import activation_of, text_model_of

BITS = {"int8": 8, "int4": 4, "fp8": None}
_GROUPS = (128, 64, 32, 16)


class Quantised(NamedTuple):
    """What a module keeps, as its attribute `quantised`."""

    weights: dict[str, Packed]  # by the name of the parameter that each replaces
    precision: str
    dtype: Any
    rows: slice  # its own, where q, k and v share one packed weight


def refuse(what: str) -> NoReturn:
    raise RuntimeError(
        f"cannot {what}: opdock has quantised the weights, and the originals are gone; "
        "load the model again"
    )


class _QuantisedModule(Mixin):
    quantised: Quantised

    def __getattr__(self, name: str) -> Any:
        if "quantised" in vars(self) and name in self.quantised.weights:
            raise AttributeError(f"{name} is gone, since opdock has quantised it")
        return super().__getattr__(name)  # type: ignore[misc]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.quantised.weights:
            refuse(f"set {name}")
        super().__setattr__(name, value)

    def _save_to_state_dict(self, *_: Any) -> None:
        refuse("make a state_dict")

    def _load_from_state_dict(self, *_: Any) -> None:
        refuse("load a state_dict")

    def _unpacked(self) -> Any:
        """A module of the original class with the same values, which PyTorch can differentiate."""
        weights, _, dtype, rows = self.quantised
        plain: Any = copy.copy(self)
        plain.__class__ = original_class(self)
        for name, packed in weights.items():
            vars(plain)[name] = opdock.unpack(packed, dtype=dtype)[rows]
        return plain


class _QuantisedLinear(_QuantisedModule):
    def forward(self: Any, input: Any) -> Any:
        if needs_gradient([input, *self.parameters()]):
            return self._unpacked().forward(input)
        weights, precision, _, rows = self.quantised
        y = opdock.linear(input, weights["weight"], precision=precision)[..., rows]
        return y.contiguous() if self.bias is None else y + self.bias.to(y.dtype)


class _QuantisedEmbedding(_QuantisedModule):
    def forward(self: Any, input_ids: Any) -> Any:
        table = self.quantised.weights["weight"]
        inside = ((input_ids >= 0) & (input_ids < table.shape[0])).all()
        torch._assert_async(inside, "a token is outside the vocabulary")
        x = opdock.take(table, input_ids, dtype=self.quantised.dtype)
        scale = vars(self).get("scalar_embed_scale")
        return opdock.mul(x, scale) if scale else x


class _QuantisedExperts(_QuantisedModule):
    def forward(self: Any, hidden_states: Any, top_k_index: Any, top_k_weights: Any) -> Any:
        if needs_gradient([hidden_states, top_k_weights]):
            return self._unpacked().forward(hidden_states, top_k_index, top_k_weights)
        gate_up, down = self.quantised.weights.values()
        how: dict[str, Any] = {"precision": self.quantised.precision}
        how["activation"] = activation_of(self)
        return opdock.moe(hidden_states, top_k_weights, top_k_index, gate_up, down, **how)


def _pack(weight: Any, bits: int | None) -> Packed:
    depth = weight.shape[-1]
    group = next((each for each in _GROUPS if depth % each == 0), depth)
    if bits is None:
        q, scale, _ = opdock.quantize(weight, group=group, dtype="f8e4m3")
        return opdock.pack(q, scale)
    return opdock.pack(*opdock.quantize(weight, bits, group), bits=bits)


def _packed_modules(model: Any, bits: int | None) -> Iterator[tuple[Any, type[Mixin], Quantised]]:
    precision = "half" if bits is None else "int8"

    def whole(module: Any, *names: str) -> Quantised:
        packed = {name: _pack(getattr(module, name), bits) for name in names}
        return Quantised(packed, precision, getattr(module, names[0]).dtype, slice(None))

    text, head = text_model_of(model), whole(model.lm_head, "weight")
    yield model.lm_head, _QuantisedLinear, head
    if text.embed_tokens.weight is model.lm_head.weight:
        yield text.embed_tokens, _QuantisedEmbedding, head
    for layer in text.layers:
        attention, mlp, start = layer.self_attn, layer.mlp, 0
        qkv = attention.q_proj, attention.k_proj, attention.v_proj
        joined = {"weight": _pack(torch.cat([each.weight for each in qkv]), bits)}
        for each in qkv:
            rows = slice(start, start := start + each.out_features)
            yield each, _QuantisedLinear, Quantised(joined, precision, each.weight.dtype, rows)
        others = [attention.o_proj]
        if hasattr(mlp, "experts"):
            yield mlp.experts, _QuantisedExperts, whole(mlp.experts, "gate_up_proj", "down_proj")
        else:
            others += [mlp.gate_proj, mlp.up_proj, mlp.down_proj]
        for each in others:
            yield each, _QuantisedLinear, whole(each, "weight")


def quantize(model: Any, kind: str) -> None:
    """Nothing changes until every weight is packed, so a failure leaves the model as it was."""
    with torch.no_grad():
        packed = {each[0]: each for each in _packed_modules(model, BITS[kind])}
    for module, mixin, quantised in packed.values():
        for name in quantised.weights:
            del module._parameters[name]
        module.quantised = quantised
        mix_in(module, mixin)
    model.requires_grad_(False)


def weight_bytes(model: Any) -> int:
    kept = (vars(module).get("quantised") for module in model.modules())
    packed = {weight for each in kept if each for weight in each.weights.values()}
    return sum(each.nbytes for each in (*packed, *model.parameters()))
