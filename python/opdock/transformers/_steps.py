"""The passes of generation: one for the prompts, and then a step for each token.

A step reads all that varies from a row of the *schedule*, which the host writes many steps ahead:
each sequence's position, slot, length and random number, the banned tokens, and the next row's
index. So one graph serves every step, and none waits for the host."""

from collections.abc import Callable, Iterator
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
from ._weights import Decoder

_ROWS = PAGE  # of the schedule


def _indices_of(prompt: Prompt) -> Any:
    """Each column's index in its sequence, which has no padding, or else -1."""
    return (prompt.mask.cumsum(1) - 1).masked_fill_(~prompt.mask, -1)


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

    def _layers(self, decoder: Decoder, tokens: Any, batch: Batch, rows: Any = None) -> Any:
        x = embed(decoder, tokens)
        for index, (layer, rope) in enumerate(zip(decoder.layers, decoder.ropes, strict=True)):
            attend = partial(self.cache.attend, index, layer.attention, rope, batch)
            x = run_layer(layer, x, attend, rows if index == len(decoder.layers) - 1 else None)
        return x

    def _draw(self, decoder: Decoder, x: Any) -> None:
        self.sampler.draw(logits_of(decoder, x), self._uniform, self._banned)
        opdock.put(self._history, self._index, self.sampler.tokens[None])
        opdock.copy(self._next, self._index)

    def _step(self, decoder: Decoder) -> None:
        opdock.take(self._schedule, self._index, out=self._row)
        self._draw(decoder, self._layers(decoder, self.sampler.tokens, self._batch))

    def _prefill(self, decoder: Decoder, request: Request) -> None:
        """The prompts' tokens run end to end without their padding, a bounded number at a time."""
        prompt, indices = request.prompt, _indices_of(request.prompt)
        if prompt.cached:
            self.cache.read_from(prompt.cache, indices[:, : prompt.cached])
        is_new = prompt.mask.clone()
        is_new[:, : prompt.cached] = False
        counts = is_new.sum(1)
        offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        earlier = prompt.mask.sum(1) - counts
        fields = prompt.tokens, prompt.positions, self.cache.slots(indices)
        columns, last = torch.stack(fields)[:, is_new], None
        for start in range(0, int(offsets[-1]), request.prefill_tokens):
            own = columns[:, start : start + request.prefill_tokens]
            lengths = earlier + (start + own.shape[1] - offsets[:-1]).clamp(min=0).minimum(counts)
            parts = [
                *own,
                lengths,
                (offsets - start).clamp(0, own.shape[1]),
                offsets[1:] - 1 - start,
            ]
            sent = torch.cat(parts).int().to(decoder.device, non_blocking=True)
            tokens, positions, slots, lengths, starts, ends = sent.split([*map(len, parts)])
            batch = Batch(positions, slots, lengths, starts if len(counts) > 1 else None)
            x = self._layers(decoder, tokens, batch, ends)
            # A prompt's row is right from the pass that has its end.
            last = x if last is None else torch.where((ends < 0)[:, None], last, x)
        self._index.zero_()
        opdock.take(self._schedule, self._index, out=self._row)
        self._draw(decoder, last)

    def run(self, decoder: Decoder, request: Request) -> Iterator[Callable[[], list[int]]]:
        """Queues each pass, and yields the reader of its tokens."""
        self.cache.clear(request.sampling.batch)
        self.sampler.start(request)
        for step in count():
            if step % _ROWS == 0:
                self._plan(request, step)
            if step:
                self._queue.run(partial(self._step, decoder), self.cache.layout)
            else:
                self._prefill(decoder, request)
            yield self._queue.reader(self._history[step % _ROWS])

    def update_cache(self, decoder: Decoder, prompt: Prompt, drawn: int) -> None:
        """transformers' cache gets every token but the last that was drawn."""
        later = prompt.mask.sum(1, keepdim=True) + torch.arange(drawn - 1, device="cpu")
        indices = torch.cat([_indices_of(prompt)[:, prompt.cached :], later], 1)
        self.cache.append_to(prompt.cache, indices, decoder.dtype)
