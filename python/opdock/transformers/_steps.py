"""The passes of generation: one for the prompts, and then a step for each token.

A step reads all that varies from a row of the *schedule*, which the host writes many steps ahead:
each sequence's position, slot, length and random number, the banned tokens, and the next row's
index. So one graph serves every step, and none waits for the host."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from typing import Any

import torch

import opdock

from ._cache import PAGE, Batch, PagedCache
from ._layers import embed, logits_of, run_layer
from ._queues import HostQueue, capturing
from ._request import Prompt, Request, Sampling
from ._sampler import Sampler
from ._tape import Tape
from ._weights import Decoder

_ROWS = PAGE  # of the schedule
_SHORT_PROMPT = 512  # tokens, up to which launching a GPU's kernels takes longer than they run
_MOST_TAPED = 16  # sequences, since a tape keeps every layer's activations


def _indices_of(prompt: Prompt) -> Any:
    """Each column's index in its sequence, which has no padding, or else -1."""
    return (prompt.mask.cumsum(1) - 1).masked_fill_(~prompt.mask, -1)


def _passes(request: Request, slots: Any, padding: int) -> list[list[Any]]:
    """The prompts' new tokens run end to end, a bounded number at a time. A pass has its tokens,
    the row of each prompt's last one, and the fields of a Batch."""
    prompt, passes = request.prompt, []
    is_new = prompt.mask.clone()
    is_new[:, : prompt.cached] = False
    counts = is_new.sum(1)
    offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    earlier = prompt.mask.sum(1) - counts
    columns = torch.stack([prompt.tokens, prompt.positions, slots])[:, is_new]
    for start in range(0, columns.shape[1], request.prefill_tokens):
        own = columns[:, start : start + request.prefill_tokens]
        size = own.shape[1]
        is_padded = size <= _SHORT_PROMPT and padding > 1
        tokens, *places = torch.nn.functional.pad(own, (0, -size % padding * is_padded), value=-1)
        lengths = earlier + (start + size - offsets[:-1]).clamp(min=0).minimum(counts)
        starts = [(offsets - start).clamp(0, size)] if is_padded or len(counts) > 1 else []
        passes.append([tokens, offsets[1:] - 1 - start, *places, lengths, *starts])
    return passes


class Steps:
    """It serves any requests that have its Sampling, and keeps none of the model's weights."""

    def __init__(self, decoder: Decoder, sampling: Sampling, dtype: Any, queue: HostQueue) -> None:
        device, batch = decoder.device, sampling.batch
        self.cache = PagedCache(decoder, dtype)
        self.sampler = Sampler(sampling, decoder.head.weight.shape[0], device)
        self._queue = queue
        self._capacity = 0
        widths = [batch] * 4 + [len(sampling.banned), 1]
        self._schedule = torch.zeros((_ROWS, sum(widths)), dtype=torch.int32, device=device)
        self._row, self._index = self._schedule[:1].clone(), self._schedule.new_zeros(1)
        uniform, *of_batch, self._banned, self._next = self._row[0].split(widths)
        self._uniform, self._batch = uniform.view(torch.float32), Batch(*of_batch)
        self._short_prompt = self._schedule.new_empty(3 * (_SHORT_PROMPT + batch) + 1)
        self._history = torch.zeros((_ROWS, batch), dtype=torch.int64, device=device)

    def _plan(self, request: Request, first: int) -> None:
        """Writes the schedule from that step on. Step 0 stands for the prompts' last tokens."""
        prompt, batch = request.prompt, request.sampling.batch
        rows = torch.arange(_ROWS, device="cpu")[:, None]
        steps = (first + rows).clamp(max=request.most_tokens - 1)
        lengths = prompt.mask.sum(1) + steps
        self.cache.reserve(lengths[-1].tolist())
        if self.cache.layout[0] != self._capacity:
            self._capacity = self.cache.layout[0]
            self._queue.forget()
        banned, until = rows.new_tensor(request.sampling.banned), request.banned_steps
        columns = [
            torch.zeros_like(lengths),
            prompt.positions[:, -1] + steps,
            self.cache.slots(lengths.T - 1).T,
            lengths,
            torch.where(steps < rows.new_tensor(until), banned, -1),
            (rows + 1) % _ROWS,
        ]
        self._schedule.copy_(torch.cat(columns, 1).int(), non_blocking=True)
        if request.sampling.temperature:
            with capturing:
                self._schedule[:, :batch].view(torch.float32).uniform_()

    def _layers(self, decoder: Decoder, tokens: Any, batch: Batch, rows: Any, ops: Any) -> Any:
        x = embed(ops, decoder, tokens)
        for index, (layer, rope) in enumerate(zip(decoder.layers, decoder.ropes, strict=True)):
            attend = partial(self.cache.attend, ops, index, layer.attention, rope, batch)
            x = run_layer(ops, layer, x, attend, rows if index == len(decoder.layers) - 1 else None)
        return x

    def _draw(self, decoder: Decoder, x: Any) -> None:
        self.sampler.draw(logits_of(opdock, decoder, x), self._uniform, self._banned)
        opdock.put(self._history, self._index, self.sampler.tokens[None])
        opdock.copy(self._next, self._index)

    def _step(self, decoder: Decoder, layers: Callable[[], Any]) -> None:
        opdock.take(self._schedule, self._index, out=self._row)
        self._draw(decoder, layers())

    def _first_step(self, decoder: Decoder, passes: Iterable[list[Any]]) -> None:
        last = None
        for tokens, ends, *batch in passes:
            x = self._layers(decoder, tokens, Batch(*batch), ends, opdock)
            # A prompt's row is right from the pass that has its end.
            last = x if last is None else torch.where((ends < 0)[:, None], last, x)
        self._index.zero_()
        opdock.take(self._schedule, self._index, out=self._row)
        self._draw(decoder, last)

    def _prefill(self, decoder: Decoder, request: Request) -> None:
        prompt, indices = request.prompt, _indices_of(request.prompt)
        if prompt.cached:
            self.cache.read_from(prompt.cache, indices[:, : prompt.cached])
        passes = _passes(request, self.cache.slots(indices), self._queue.padding)
        sizes = [[len(each) for each in fields] for fields in passes]
        joined = [torch.cat(fields).int() for fields in passes]
        if len(passes) > 1 or sizes[0][0] > _SHORT_PROMPT:
            sent = (each.to(decoder.device, non_blocking=True) for each in joined)
            self._first_step(decoder, map(torch.split, sent, sizes))
        else:
            kept = self._short_prompt[: sum(sizes[0])].copy_(joined[0], non_blocking=True)
            step = partial(self._first_step, decoder, [kept.split(sizes[0])])
            self._queue.run(step, (self.cache.layout, *sizes[0]))

    def run(self, decoder: Decoder, request: Request) -> Iterator[Callable[[], list[int]]]:
        """Queues each pass, and yields the reader of its tokens."""
        self.cache.clear(request.sampling.batch)
        self.sampler.start(request)
        work = partial(self._layers, decoder, self.sampler.tokens, self._batch, None)
        is_taped = decoder.device.type == "cpu" and request.sampling.batch <= _MOST_TAPED
        for step in count():
            if step % _ROWS == 0:
                self._plan(request, step)
                layers = Tape(work) if is_taped else partial(work, opdock)
            if step:
                self._queue.run(partial(self._step, decoder, layers), self.cache.layout)
            else:
                self._prefill(decoder, request)
            yield self._queue.reader(self._history[step % _ROWS])

    def update_cache(self, decoder: Decoder, prompt: Prompt, drawn: int) -> None:
        """transformers' cache gets every token but the last that was drawn."""
        later = prompt.mask.sum(1, keepdim=True) + torch.arange(drawn - 1, device="cpu")
        indices = torch.cat([_indices_of(prompt)[:, prompt.cached :], later], 1)
        self.cache.append_to(prompt.cache, indices, decoder.dtype)
