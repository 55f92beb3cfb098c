"""opdock's loop for greedy and sampled generation."""

import contextlib
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from .._context import default_context
from ._queues import GraphQueue, HostQueue
from ._request import Request
from ._steps import Steps
from ._weights import Decoder

_KEPT_SHARE = 1 / 8  # A cache outlives its call if it is no larger than this share of the weights.
_KEPT_BYTES = 16 << 20  # or than this


class _Kept(NamedTuple):
    key: Any
    steps: Steps | None
    queue: HostQueue
    device: Any


# A call takes its model's entry out, so calls in other threads make their own.
_kept: WeakKeyDictionary[Any, _Kept] = WeakKeyDictionary()


def release(model: Any) -> None:
    _kept.pop(model, None)


def _with(input_ids: Any, drawn: list[list[int]]) -> Any:
    return torch.cat([input_ids, torch.tensor(drawn, device=input_ids.device).T], 1)


def _loop(steps: Steps, ahead: int, decoder: Decoder, request: Request, streamer: Any) -> Any:
    """The device pads finished rows by itself, so the host may learn of an end one step late."""
    passes = islice(steps.run(decoder, request), request.most_tokens)
    readers: deque[Callable[[], list[int]]] = deque(islice(passes, ahead))
    ends, finished = set(request.sampling.ends), [False] * request.sampling.batch
    drawn: list[list[int]] = []
    sequences = request.input_ids
    while not all(finished) and len(drawn) < request.most_tokens:
        readers.extend(islice(passes, 1))
        tokens = readers.popleft()()
        drawn.append(tokens)
        if streamer is not None:
            streamer.put(torch.tensor(tokens, device="cpu"))
        finished = [was or token in ends for was, token in zip(finished, tokens, strict=True)]
        if request.criteria:
            sequences = _with(sequences, [tokens])
            stopped = request.criteria(sequences, None)
            steps.sampler.finished |= stopped.to(decoder.device)
            finished = [was or now for was, now in zip(finished, stopped.tolist(), strict=True)]
    if request.returns_cache:
        steps.update_cache(decoder, request.prompt, len(drawn))
    return _with(request.input_ids, drawn)


def generate(
    model: Any,
    decoder: Decoder,
    weights_key: Any,
    weight_bytes: int,
    cache_dtype: Any,
    request: Request,
    streamer: Any,
) -> Any:
    """Returns the sequences. After an error, nothing is kept."""
    device, dtype = decoder.device, cache_dtype or decoder.dtype
    key = weights_key, dtype, request.sampling, default_context()._flags.get()
    kept_key, steps, queue, kept_device = _kept.pop(model, (None,) * 4)
    if queue is None or kept_device != device:
        queue = GraphQueue(device) if device.type == "cuda" else HostQueue()
    on_device = torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()
    # What is kept must serve later calls, in inference mode or not.
    with on_device, torch.inference_mode(False), torch.no_grad():
        if steps is None or kept_key != key:
            steps = None  # frees its cache first
            steps = Steps(decoder, request.sampling, dtype, queue)
        try:
            sequences = _loop(
                steps, 0 if request.criteria else queue.ahead, decoder, request, streamer
            )
        finally:
            queue.wait()
    is_small = steps.cache.nbytes <= max(_KEPT_SHARE * weight_bytes, _KEPT_BYTES)
    _kept[model] = _Kept(key, steps if is_small else None, queue, device)
    if streamer is not None:
        streamer.end()
    return sequences
