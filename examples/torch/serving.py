"""Continuous batching over a paged cache, compared with plain attention on each whole sequence.

Each step takes a fixed budget of tokens from the running requests: one from a request that is
decoding, and as many as fit from a prompt. Two calls of `put` and one of `attention` serve them
all. Every tensor has the same shape at every step, so a CUDA graph could replay the step.

python serving.py [DEVICE]
"""

import itertools
import sys
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

import opdock

VOCABULARY, LAYERS, HEADS, KEY_HEADS, DEPTH = 200, 2, 4, 2, 32
WIDTH = HEADS * DEPTH
PAGES, PAGE, MOST_PAGES = 14, 16, 8  # in the pool; keys in a page; for one request
BATCH, BUDGET = 4, 32  # requests and tokens in a step


@dataclass
class Request:
    tokens: list[int]
    length: int  # of the prompt and the answer together
    cached: int = 0  # tokens whose keys are in the pages
    pages: list[int] = field(default_factory=list)
    logits: list[Tensor] = field(default_factory=list)  # for each token of the answer


class Model:
    def __init__(self, device: str) -> None:
        def weight(rows: int) -> Tensor:
            return torch.randn(rows, WIDTH, device=device) / float(WIDTH**0.5)

        self.embedding = torch.randn(VOCABULARY, WIDTH, device=device)
        self.projections = [weight((HEADS + 2 * KEY_HEADS) * DEPTH) for _ in range(LAYERS)]
        self.head = weight(VOCABULARY)
        # attention never uses what has not been put, so a pool needs no clearing.
        self.pools = torch.full(
            (LAYERS, 2, PAGES, PAGE, KEY_HEADS, DEPTH), torch.nan, device=device
        )

    def project(self, layer: int, x: Tensor) -> tuple[Tensor, ...]:
        """q, k and v, each [tokens, heads, DEPTH]."""
        heads = functional.linear(x, self.projections[layer]).unflatten(1, (-1, DEPTH))
        return tuple(heads.tensor_split((HEADS, HEADS + KEY_HEADS), 1))

    def step(
        self, ids: Tensor, slots: Tensor, offsets: Tensor, lengths: Tensor, table: Tensor
    ) -> Tensor:
        x = opdock.take(self.embedding, ids)
        for layer, (keys, values) in enumerate(self.pools):
            q, k, v = self.project(layer, x)
            opdock.put(keys.flatten(0, 1), slots, k)
            opdock.put(values.flatten(0, 1), slots, v)
            mixed = opdock.attention(
                q.transpose(0, 1)[None],
                keys.transpose(1, 2),
                values.transpose(1, 2),
                causal="bottom_right",
                kv_len=lengths,
                page_table=table,
                q_offsets=offsets,
            )
            x = x + mixed[0].transpose(0, 1).flatten(1)
        return functional.linear(x, self.head)

    def plain(self, tokens: list[int]) -> Tensor:
        """The logits of one whole sequence, by PyTorch alone."""
        x = self.embedding[tokens]
        for layer in range(LAYERS):
            q, k, v = (each.transpose(0, 1) for each in self.project(layer, x))
            mixed = functional.scaled_dot_product_attention(
                q, k, v, is_causal=True, enable_gqa=True
            )
            x = x + mixed.transpose(0, 1).flatten(1)
        return functional.linear(x, self.head)


def padded(values: list[int], length: int, filler: int = -1) -> list[int]:
    """take, put and attention all ignore an id of -1."""
    return values + [filler] * (length - len(values))


def run_step(model: Model, running: list[Request]) -> None:
    ids: list[int] = []
    slots: list[int] = []
    offsets = [0]
    running.sort(key=lambda request: len(request.tokens) - request.cached)  # decoding goes first
    for request in running:
        new = range(request.cached, len(request.tokens))[: BUDGET - len(ids)]
        ids += [request.tokens[at] for at in new]
        slots += [request.pages[at // PAGE] * PAGE + at % PAGE for at in new]
        offsets.append(len(ids))
        request.cached += len(new)
    inputs = (
        padded(ids, BUDGET),
        padded(slots, BUDGET),
        padded(offsets, BATCH + 1, len(ids)),
        padded([request.cached for request in running], BATCH, 0),
        [padded(each.pages, MOST_PAGES) for each in running]
        + [[-1] * MOST_PAGES] * (BATCH - len(running)),
    )
    logits = model.step(*(torch.tensor(each, device=model.head.device) for each in inputs))
    for request, (first, end) in zip(running, itertools.pairwise(offsets), strict=True):
        if end > first and request.cached == len(request.tokens):
            request.logits.append(logits[end - 1])
            request.tokens.append(int(logits[end - 1].argmax()))


def serve(model: Model, requests: list[Request]) -> int:
    """A request starts once there are pages for all of it. Returns the number of steps."""
    waiting, free, steps = list(requests), list(range(PAGES)), 0
    running: list[Request] = []
    while waiting or running:
        while waiting and len(running) < BATCH and waiting[0].length <= len(free) * PAGE:
            request = waiting.pop(0)
            request.pages = [free.pop() for _ in range(0, request.length, PAGE)]
            running.append(request)
        run_step(model, running)
        steps += 1
        free += [page for each in running if len(each.tokens) == each.length for page in each.pages]
        running = [each for each in running if len(each.tokens) < each.length]
    return steps


def main() -> None:
    torch.manual_seed(0)
    model = Model(sys.argv[1] if len(sys.argv) > 1 else "cpu")
    sizes = [(5, 30), (70, 8), (1, 12), (33, 20), (100, 5), (16, 16), (48, 1), (9, 40)]
    requests = [
        Request(torch.randint(VOCABULARY, (prompt,)).tolist(), prompt + answer)
        for prompt, answer in sizes
    ]
    steps = serve(model, requests)
    ours = torch.stack([logits for request in requests for logits in request.logits])
    plain = torch.cat([model.plain(each.tokens[:-1])[-len(each.logits) :] for each in requests])
    torch.testing.assert_close(ours, plain, rtol=0, atol=1e-4)
    print(
        f"{len(requests)} requests, {len(ours)} new tokens in {steps} steps: "
        f"within {(ours - plain).abs().max():.1e} of plain attention"
    )


if __name__ == "__main__":
    main()
