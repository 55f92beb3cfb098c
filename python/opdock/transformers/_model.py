"""accelerate, report and restore."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from transformers import PreTrainedModel
from transformers.generation import GenerateDecoderOnlyOutput

from . import _attention, _generate, _quantize, _refusals
from ._families import UnsupportedError, family_of
from ._forward import FusedHead, FusedLayer, FusedRotary
from ._modes import require_inference
from ._request import read_request
from ._subclasses import Mixin, mix_in, original_class
from ._weights import (
    fingerprint,
    read_decoder,
    read_embedding,
    read_layer,
    read_linear,
    text_model_of,
)

Model = TypeVar("Model")
_CACHE_DTYPES = {None: None, "fp8": torch.float8_e4m3fn}


@dataclass
class _Settings:
    """What an accelerated model keeps, as its attribute `_opdock`."""

    weights: str | None
    kv_cache: str | None
    weight_bytes: int


class _Accelerated(Mixin):
    """For a model of a known family."""

    _opdock: _Settings

    def generate(self, *args: Any, **options: Any) -> Any:
        _refusals.record(self, "generate", "its search is neither greedy nor sampling")
        return super().generate(*args, **options)  # type: ignore[misc]

    def _sample(
        self,
        input_ids: Any,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        synced_gpus: bool = False,
        streamer: Any = None,
        **inputs: Any,
    ) -> Any:
        """`generate` calls this once it has turned its options into processors and criteria."""
        prepared = input_ids, logits_processor, stopping_criteria, generation_config
        request = None
        with _refusals.note(self, "generate"):
            if synced_gpus or torch.compiler.is_compiling():
                raise UnsupportedError("synced_gpus is set, or generate is being compiled")
            decoder = read_decoder(self)
            require_inference(decoder.norm.weight)
            key = fingerprint(decoder, decoder.device)
            request = read_request(decoder, *prepared, inputs)
        if request is None:
            return super()._sample(*prepared, synced_gpus, streamer, **inputs)  # type: ignore[misc]
        sizes = self._opdock.weight_bytes, _CACHE_DTYPES[self._opdock.kv_cache]
        sequences = _generate.generate(self, decoder, key, *sizes, request, streamer)
        if not generation_config.return_dict_in_generate:
            return sequences
        return GenerateDecoderOnlyOutput(sequences, None, None, None, None, request.prompt.cache)

    def _apply(self: Any, change: Callable[[Any], Any], *args: Any, **options: Any) -> Any:
        """`to`, `cuda` and `half` call this."""
        if self._opdock.weights:
            before = next(self.parameters()).new_empty(0)
            after = change(before)
            if (after.dtype, after.device) != (before.dtype, before.device):
                _quantize.refuse("change the device or the dtype")
        _generate.release(self)
        return super()._apply(change, *args, **options)  # type: ignore[misc]

    def save_pretrained(self, *args: Any, **options: Any) -> Any:
        if self._opdock.weights:
            _quantize.refuse("save the model")
        return super().save_pretrained(*args, **options)  # type: ignore[misc]

    def load_state_dict(self, *args: Any, **options: Any) -> Any:
        if self._opdock.weights:
            _quantize.refuse("load a state_dict")
        return super().load_state_dict(*args, **options)  # type: ignore[misc]


def _unwrapped(model: Any) -> Any:
    """An adapter's model, or a compiled one, holds the transformers model."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    if found := next((each for each in modules if isinstance(each, PreTrainedModel)), None):
        return found
    raise TypeError(f"a transformers model is needed, not {type(model).__name__}")


def _why_not(check: Callable[[Any], Any], model: Any) -> str | None:
    try:
        check(model)
    except UnsupportedError as error:
        return str(error)
    return None


def _read_layers(model: Any) -> None:
    family_of(model)
    for layer in text_model_of(model).layers:
        read_layer(layer)


def _require_quantisable(model: Any) -> None:
    _read_layers(model)
    read_linear(model, "lm_head")
    read_embedding(text_model_of(model))


def _mix_into_parts(model: Any, cache_dtype: Any) -> None:
    text = text_model_of(model)
    source = type(model).__module__
    if type(text.rotary_emb).__module__ == source:
        mix_in(text.rotary_emb, FusedRotary)
    for layer in text.layers:
        if not _why_not(family_of, layer):
            mix_in(layer, FusedLayer)
            layer.self_attn.cache_dtype = cache_dtype
    if type(model.lm_head) is torch.nn.Linear:
        mix_in(model.lm_head, FusedHead)
    mix_in(model, _Accelerated)


def accelerate(model: Model, weights: str | None = None, kv_cache: str | None = None) -> Model:
    """Makes the model run on opdock, in place, and returns it.

    `weights` may be "int8", "int4" or "fp8", which replaces them for good. `kv_cache` may be "fp8".
    A model that cannot take either raises a ValueError, and is left as it was.
    """
    inner = _unwrapped(model)
    if weights not in (None, *_quantize.BITS):
        raise ValueError(f"weights must be None, 'int8', 'int4' or 'fp8', not {weights!r}")
    if kv_cache not in tuple(_CACHE_DTYPES):
        raise ValueError(f"kv_cache must be None or 'fp8', not {kv_cache!r}")
    earlier = vars(inner).get("_opdock")
    quantised = earlier and earlier.weights
    if quantised and weights != quantised:
        _quantize.refuse(f"change weights from {quantised!r} to {weights!r}")
    keeps_attention = _why_not(_attention.require_switchable, inner)
    if kv_cache and (why := _why_not(_read_layers, inner) or keeps_attention):
        raise ValueError(f"this model cannot take kv_cache={kv_cache!r}: {why}")
    if weights and not quantised:
        if why := _why_not(_require_quantisable, inner):
            raise ValueError(f"this model cannot take weights={weights!r}: {why}")
        _quantize.quantize(inner, weights)
    _generate.release(inner)
    inner._opdock = _Settings(weights, kv_cache, _quantize.weight_bytes(inner))
    if not _why_not(family_of, inner):
        _mix_into_parts(inner, _CACHE_DTYPES[kv_cache])
    if not keeps_attention:
        _attention.switch(inner)
    return model


def restore(model: Model) -> Model:
    """Undoes `accelerate`, and returns the model. That is impossible once it is quantised."""
    inner = _unwrapped(model)
    if "_opdock" not in vars(inner):
        return model
    if inner._opdock.weights:
        _quantize.refuse("restore the model")
    _attention.switch_back(inner)
    _generate.release(inner)
    _refusals.forget(inner)
    for module in inner.modules():
        if original_class(module) is not type(module):
            mix_in(module, None)
        vars(module).pop("cache_dtype", None)
    del inner._opdock
    return model


def _require_switched(model: Any) -> None:
    if not _attention.is_switched(model):
        _attention.require_switchable(model)
        raise UnsupportedError("another attention implementation has been set since")


def report(model: Any) -> dict[str, Any]:
    """Says what runs on opdock, what does not, and why.

    `attention`, `layers` and `generate` each have `runs_on` and `why`. They tell of the model as it
    is now, and then of that part's latest call.
    """
    inner = _unwrapped(model)
    settings = vars(inner).get("_opdock")
    checks: dict[str, Callable[[Any], Any]] = {
        "attention": _require_switched,
        "layers": _read_layers,
        "generate": read_decoder,
    }
    answer: dict[str, Any] = {
        "model": type(inner).__name__,
        "weights": settings and settings.weights,
        "kv_cache": settings and settings.kv_cache,
        "weight_bytes": _quantize.weight_bytes(inner),
    }
    for part, check in checks.items():
        why = _why_not(check, inner) if settings else "accelerate has not been called"
        why = why or next(filter(None, _refusals.latest(inner, part)), None)
        answer[part] = {"runs_on": "transformers" if why else "opdock", "why": why}
    return answer
