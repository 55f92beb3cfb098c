"""opdock's attention as one of transformers' attention implementations.

There is one for each implementation that it may stand in for. It takes that one's masks, and hands
it the calls that opdock cannot run."""

import inspect
import re
import sys
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

import opdock

from ._families import UnsupportedError
from ._modes import require_inference
from ._refusals import note

_REPLACED = ("sdpa", "eager")
_PREFIX = "opdock_"
# The tensors that a model may pass to attention, and that a mask has accounted for.
_UNUSED = ("position_ids", "cache_position", "num_items_in_batch")


def original_function(name: str, module: Any) -> Any:
    source = sys.modules[type(module).__module__]
    return source.eager_attention_forward if name == "eager" else AttentionInterface()[name]


def require_no_extras(module: Any, options: dict[str, Any]) -> None:
    for name, value in options.items():
        if torch.is_tensor(value) and name not in _UNUSED:
            raise UnsupportedError(f"attention is given {name}")
    config = getattr(module, "config", None)
    if options.get("output_attentions", getattr(config, "output_attentions", False)):
        raise UnsupportedError("output_attentions is set")


def _run(replaced: str, module: Any, *tensors: Any, **options: Any) -> Any:
    q, k, v, mask = tensors
    sinks = options.pop("s_aux", None)
    require_inference(q, (each for each in (k, v, mask, sinks) if torch.is_tensor(each)))
    require_no_extras(module, options)
    if options.get("dropout"):
        raise UnsupportedError("attention has dropout; call eval()")
    causal = options.get("is_causal")
    causal = getattr(module, "is_causal", True) if causal is None else causal
    try:
        out = q.new_empty((len(q), q.shape[2], q.shape[1], v.shape[3]))
        opdock.attention(
            q,
            k,
            v,
            mask,
            causal=bool(replaced == "sdpa" and causal and mask is None and q.shape[2] > 1),
            scale=options.get("scaling"),
            softcap=options.get("softcap"),
            sinks=sinks,
            out=out.transpose(1, 2),
        )
    except (IndexError, TypeError, ValueError, opdock.Error) as error:
        raise UnsupportedError(str(error)) from None
    return out


def _as_stored(x: Any, dtype: Any) -> Any:
    """Rounds as a cache of that dtype would, and lets a gradient through."""
    most = torch.finfo(dtype).max
    return x.detach().clamp(-most, most).to(dtype).to(x.dtype) + (x - x.detach())


def _attention(
    replaced: str,
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    attention_mask: Any = None,
    **options: Any,
) -> tuple[Any, Any]:
    if dtype := vars(module).get("cache_dtype"):
        key, value = _as_stored(key, dtype), _as_stored(value, dtype)
    tensors = query, key, value, attention_mask
    if not torch.compiler.is_compiling():
        with note(module, "attention"):
            return _run(replaced, module, *tensors, **options), None
    result: tuple[Any, Any] = original_function(replaced, module)(module, *tensors, **options)
    return result


for _name in _REPLACED:
    AttentionInterface.register(_PREFIX + _name, partial(_attention, _name))
    AttentionMaskInterface.register(_PREFIX + _name, AttentionMaskInterface()[_name])


def _implementation_of(model: Any) -> str:
    name: str = model.config.get_text_config()._attn_implementation
    return name


def _set(model: Any, name: str) -> None:
    """A model of several parts changes only that for text."""
    model.set_attn_implementation({"text_config": name} if model.config.sub_configs else name)


def is_switched(model: Any) -> bool:
    return _implementation_of(model).startswith(_PREFIX)


def require_switchable(model: Any) -> None:
    name = _implementation_of(model).removeprefix(_PREFIX)
    if name not in _REPLACED:
        raise UnsupportedError(f"it was loaded with {name}")
    if model.config.sub_configs and "text_config" not in model.config.sub_configs:
        raise UnsupportedError("it has several parts, and none is its text model")
    if not model._can_set_attn_implementation() or not (
        model._supports_sdpa or model._supports_attention_backend
    ):
        raise UnsupportedError("its attention cannot be replaced")
    if model.config.output_attentions:
        raise UnsupportedError("its config has output_attentions")
    source = sys.modules[type(model).__module__]
    if name == "eager" and not hasattr(source, "eager_attention_forward"):
        raise UnsupportedError("its eager attention cannot be found")
    if re.search(
        rf'\._attn_implementation (==|!=|in|not in) .*"{name}"', inspect.getsource(source)
    ):
        raise UnsupportedError(f"its code behaves differently under any name but {name}")


def switch(model: Any) -> None:
    _set(model, _PREFIX + _implementation_of(model).removeprefix(_PREFIX))


def switch_back(model: Any) -> None:
    if is_switched(model):
        _set(model, _implementation_of(model).removeprefix(_PREFIX))
