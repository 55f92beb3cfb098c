"""Turns logits into the next tokens, on the device."""

import math
from typing import Any

import torch

import opdock

from ._request import Request, Sampling


class Sampler:
    """Its tensors keep their addresses from one request to the next."""

    def __init__(self, sampling: Sampling, vocabulary: int, device: Any) -> None:
        self._sampling = sampling
        batch = sampling.batch
        self.tokens = torch.zeros(batch, dtype=torch.int64, device=device)
        self.finished = torch.zeros(batch, dtype=torch.bool, device=device)
        ends = torch.tensor(sampling.ends, dtype=torch.int64, device=device)
        self._is_end = torch.isin(torch.arange(vocabulary, device=device), ends)
        never = torch.full((), -math.inf, dtype=torch.float32, device=device)
        self._never = never.expand(len(sampling.banned), batch)
        # What multiplies the size of a logit that is positive, and of one that is negative.
        shape = (2, batch, vocabulary if sampling.penalty != 1 else 0)
        self._factors = torch.empty(shape, dtype=torch.float32, device=device)

    def start(self, request: Request) -> None:
        self.finished.zero_()
        if self._sampling.penalty != 1:
            seen = request.input_ids.to(self.tokens.device, torch.int64)
            for factors, sign in zip(self._factors, (1, -1), strict=True):
                factors.copy_(request.penalizer(seen, factors.fill_(sign)))

    def _penalised(self, logits: Any) -> Any:
        above = opdock.copy(logits, dtype="f32")
        below = opdock.mul(above, -1)
        opdock.activate(above, "relu", times=self._factors[0], out=above)
        opdock.activate(below, "relu", times=self._factors[1], out=below)
        return opdock.add(above, below, out=above)

    def draw(self, logits: Any, uniform: Any, banned: Any) -> None:
        """Writes `tokens`. `banned` has -1 for a token that is allowed by now."""
        sampling, tokens = self._sampling, self.tokens
        if sampling.penalty != 1:
            logits = self._penalised(logits)
        if sampling.banned:
            opdock.put(logits.T, banned, self._never)
        opdock.sample(
            logits,
            uniform,
            temperature=sampling.temperature,
            top_k=sampling.top_k,
            top_p=sampling.top_p,
            min_p=sampling.min_p,
            out=tokens,
        )
        if sampling.penalty != 1:
            self._factors[0].scatter_(1, tokens[:, None], 1 / sampling.penalty)
            self._factors[1].scatter_(1, tokens[:, None], -sampling.penalty)
        if sampling.pad is not None:
            tokens.masked_fill_(self.finished, sampling.pad)
            self.finished |= opdock.take(self._is_end, tokens)
