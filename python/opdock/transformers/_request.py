"""Reads what `generate` has prepared into a request for opdock's loop, or says why that loop cannot
serve it. Only what is known here passes, so no option is ignored."""

import math
import sys
from typing import Any, NamedTuple

import torch
import transformers
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from ._families import UnsupportedError
from ._forward import CACHE_NAMES
from ._weights import Decoder

_PREFILL_TOKENS = 4096  # at a time, which bounds the activations
_OUTPUTS = ("output_scores", "output_logits", "output_attentions", "output_hidden_states")
# In the order in which the sampler applies them. A warper's attribute is an option of `sample`.
_PROCESSORS = {
    transformers.RepetitionPenaltyLogitsProcessor: "penalty",
    transformers.MinLengthLogitsProcessor: "min_length",
    transformers.MinNewTokensLengthLogitsProcessor: "min_new_tokens",
    transformers.TemperatureLogitsWarper: "temperature",
    transformers.TopKLogitsWarper: "top_k",
    transformers.TopPLogitsWarper: "top_p",
    transformers.MinPLogitsWarper: "min_p",
}


class Sampling(NamedTuple):
    """All of a request that a captured step depends on."""

    batch: int
    ends: tuple[int, ...]
    pad: int | None  # what a finished row goes on with
    banned: tuple[int, ...]  # for the first steps
    penalty: float = 1.0
    temperature: float = 1.0  # 0 is greedy
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0


class Prompt(NamedTuple):
    """The tensors are [batch, columns], on the host."""

    tokens: Any
    mask: Any
    positions: Any
    cached: int  # the columns that transformers' cache has
    cache: Any


class Request(NamedTuple):
    input_ids: Any
    prompt: Prompt
    sampling: Sampling
    most_tokens: int
    banned_steps: list[int]  # for each banned token
    penalizer: Any  # the processor, or None
    criteria: Any  # for stopping, other than the length and the end tokens
    returns_cache: bool
    prefill_tokens: int


def _cached_columns(cache: Any, batch: int, decoder: Decoder) -> int:
    if cache is None:
        raise UnsupportedError("use_cache is off")
    if type(cache) is not transformers.DynamicCache or cache.offloading:
        raise UnsupportedError(f"the cache is a {type(cache).__name__}, or is offloaded")
    count: int = cache.get_seq_length()
    if count and len(cache.layers) != len(decoder.layers):
        raise UnsupportedError("the cache has another number of layers")
    for layer in cache.layers:
        if type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer):
            raise UnsupportedError(f"the cache has a {type(layer).__name__}")
        if count and (len(layer.keys) != batch or layer.get_seq_length() != count):
            raise UnsupportedError("the cache does not fit the batch")
    return count


def _prompt(input_ids: Any, config: Any, inputs: dict[str, Any], decoder: Decoder) -> Prompt:
    tokens, (batch, columns) = input_ids.cpu(), input_ids.shape
    cache = next((inputs.pop(name) for name in CACHE_NAMES if name in inputs), None)
    mask, positions = inputs.pop("attention_mask", None), inputs.pop("position_ids", None)
    if (types := inputs.get("token_type_ids")) is not None and not types.any():
        del inputs["token_type_ids"]
    for name, value in inputs.items():
        is_set = torch.is_tensor(value) or value not in (None, False, {})
        if is_set and name not in ("use_cache", "logits_to_keep", "tokenizer"):
            raise UnsupportedError(f"the model is given {name}")
    cached = _cached_columns(cache if config.use_cache else None, batch, decoder)
    if mask is None:  # which is how transformers 5.27 passes one of all ones
        mask = torch.ones(batch, getattr(config, "_mask_length", columns), device="cpu")
    if mask.shape != tokens.shape or cached >= columns or not batch:
        raise UnsupportedError("input_ids must cover the mask, and go beyond the cache")
    if positions is None or positions.shape not in ((1, columns), (batch, columns)):
        raise UnsupportedError("position_ids do not match input_ids")
    if tokens.is_floating_point() or positions.is_floating_point():
        raise UnsupportedError("input_ids or position_ids are not integers")
    if tokens.min() < 0 or tokens.max() >= decoder.embedding.shape[0]:
        raise UnsupportedError("a token is outside the vocabulary")
    mask = mask.cpu().bool()
    if not mask[:, -1].all():
        raise UnsupportedError("the prompts are padded on the right")
    has_windows = any(layer.attention.window for layer in decoder.layers)
    if has_windows and (mask[:, :-1] > mask[:, 1:]).any():
        raise UnsupportedError("padding within a prompt counts towards a sliding window")
    return Prompt(tokens, mask, positions.cpu().expand(batch, columns), cached, cache)


def _processors_by_name(processors: Any) -> dict[str, Any]:
    remaining = iter(_PROCESSORS)
    for each in processors:
        if (
            type(each) not in remaining
            or getattr(each, "filter_value", -math.inf) != -math.inf
            or getattr(each, "min_tokens_to_keep", 1) != 1
        ):
            raise UnsupportedError(f"the logits go through a {type(each).__name__}")
    return {_PROCESSORS[type(each)]: each for each in processors}


def _banned_steps(processors: dict[str, Any], columns: int) -> dict[int, int]:
    """Takes those that ban end tokens out of the processors."""
    steps: dict[int, int] = {}
    for name in ("min_length", "min_new_tokens"):
        if each := processors.pop(name, None):
            count = getattr(each, name) + getattr(each, "prompt_length_to_skip", 0) - columns
            for token in each.eos_token_id.flatten().tolist():
                steps[token] = max(count, steps.get(token, 0))
    return {token: count for token, count in steps.items() if count}


def read_request(
    decoder: Decoder,
    input_ids: Any,
    processors: Any,
    criteria: Any,
    config: Any,
    inputs: dict[str, Any],
) -> Request:
    if asked := [name for name in (*_OUTPUTS, "is_assistant") if getattr(config, name)]:
        raise UnsupportedError(f"{asked[0]} is set")
    prompt = _prompt(input_ids, config, dict(inputs), decoder)
    batch, columns = input_ids.shape
    by_name = _processors_by_name(processors)
    banned, penalizer = _banned_steps(by_name, columns), by_name.get("penalty")
    ignored = penalizer and penalizer.prompt_ignore_length
    if ignored is not None and torch.as_tensor(ignored).max() > columns:
        raise UnsupportedError("the repetition penalty skips some of the new tokens")
    options = {name: getattr(each, name) for name, each in by_name.items()}
    if not config.do_sample:
        options = {"temperature": 0.0, "penalty": options.get("penalty", 1.0)}

    most_tokens, ends, others = sys.maxsize, [], transformers.StoppingCriteriaList()
    for each in criteria:
        if type(each) is transformers.MaxLengthCriteria:
            most_tokens = min(most_tokens, max(each.max_length - columns, 1))
        elif type(each) is transformers.EosTokenCriteria:
            ends += each.eos_token_id.flatten().tolist()
        else:
            others.append(each)
    pads = batch > 1 and any(hasattr(each, "eos_token_id") for each in criteria)
    if pads and config._pad_token_tensor is None:
        raise UnsupportedError("there is no pad token")
    pad = int(config._pad_token_tensor) if pads else None
    return Request(
        input_ids,
        prompt,
        Sampling(batch, tuple(ends), pad, tuple(banned), **options),
        most_tokens,
        list(banned.values()),
        penalizer,
        others,
        bool(config.return_dict_in_generate or getattr(prompt.cache, "_is_user_defined", False)),
        batch * config.prefill_chunk_size if config.prefill_chunk_size else _PREFILL_TOKENS,
    )
