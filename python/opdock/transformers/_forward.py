"""The mixins that run `forward` on opdock. transformers still makes the masks, keeps the cache, and
calls each layer, so its hooks on a whole layer and its hidden states work as ever."""

from typing import Any

import torch

import opdock

from ._attention import original_function, require_no_extras
from ._families import UnsupportedError
from ._layers import run_layer, turn_and_store
from ._modes import require_inference, require_plain
from ._refusals import note
from ._subclasses import Mixin
from ._weights import Rope, read_layer, rope_of

# transformers 5.17 has the first name, and 5.27 the second.
CACHE_NAMES = ("past_key_values", "cache")


class _Angles(tuple[Any, Any]):
    """The cosines and sines, with what they were made of."""

    rope: Rope
    positions: Any


class FusedRotary(Mixin):
    def forward(self, x: Any, position_ids: Any, *args: Any, **options: Any) -> Any:
        angles = super().forward(x, position_ids, *args, **options)  # type: ignore[misc]
        if not torch.compiler.is_compiling() and position_ids.dtype in (torch.int32, torch.int64):
            with note(self, "rope"):
                rope = rope_of(self, args[0] if args else options.get("layer_type"))
                angles = _Angles(angles)
                angles.rope, angles.positions = rope, position_ids
        return angles


def _fused_layer(module: Any, x: Any, options: dict[str, Any]) -> Any:
    require_inference(x, module.parameters())
    if module.training and module.gradient_checkpointing:
        raise UnsupportedError("the layer is checkpointed, and its two passes must agree")
    layer, owner = read_layer(module), module.self_attn
    angles, mask = options.pop("position_embeddings", None), options.pop("attention_mask", None)
    cache = next((options.pop(name) for name in CACHE_NAMES if name in options), None)
    require_no_extras(owner, options)
    if not isinstance(angles, _Angles) or angles.positions.device != x.device:
        raise UnsupportedError("its position embeddings do not come from the model's own module")
    if options.get("output_router_logits", vars(owner.config).get("output_router_logits")):
        raise UnsupportedError("output_router_logits is set")
    attention, (batch, length, _) = layer.attention, x.shape
    options |= {"scaling": attention.scale, "sliding_window": attention.window, "dropout": 0.0}
    if attention.softcap is not None:
        options["softcap"] = attention.softcap

    def attend(*qkv: Any) -> Any:
        positions = angles.positions.expand(batch, length).reshape(-1)
        slots = torch.arange(batch * length, device=x.device)
        tables = [each.new_empty(each.shape) for each in qkv[1:]]
        turn_and_store(opdock, attention, angles.rope, positions, tables, slots, *qkv)
        q, k, v = (each.unflatten(0, (batch, length)).transpose(1, 2) for each in (qkv[0], *tables))
        if cache is not None:
            k, v = cache.update(k, v, owner.layer_idx)
        function = original_function(owner.config._attn_implementation, owner)
        return function(owner, q, k, v, mask, **options)[0].reshape(qkv[0].flatten(1).shape)

    return run_layer(opdock, layer, x.flatten(0, 1), attend).view(x.shape)


class FusedLayer(Mixin):
    def forward(self, hidden_states: Any, *args: Any, **options: Any) -> Any:
        if not args and not torch.compiler.is_compiling():
            with note(self, "layers"):
                return _fused_layer(self, hidden_states, dict(options))
        return super().forward(hidden_states, *args, **options)  # type: ignore[misc]


class FusedHead(Mixin):
    def forward(self: Any, input: Any) -> Any:
        if not torch.compiler.is_compiling():
            with note(self, "head"):
                require_inference(input, self.parameters())
                return opdock.linear(input, require_plain(self.weight), self.bias)
        return super().forward(input)  # type: ignore[misc]
