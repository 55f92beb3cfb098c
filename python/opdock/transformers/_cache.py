"""A paged cache of keys and values. The host hands out pages, and the device looks them up."""

from typing import Any, NamedTuple

import torch

import opdock

from ._layers import turn_and_store
from ._weights import Attention, Decoder, Rope

PAGE = 64
_LEAST_PAGES = 16


class Batch(NamedTuple):
    """The tokens of one pass through the layers."""

    positions: Any
    slots: Any
    lengths: Any  # of each sequence, with these tokens
    offsets: Any = None  # where each one's tokens start, unless all have equally many


def _pages_of(table: Any) -> Any:
    return table.unflatten(0, (-1, PAGE)).transpose(1, 2)


class PagedCache:
    """Each layer has a table [slots, heads, head_dim] of keys, and one of values."""

    def __init__(self, decoder: Decoder, dtype: Any) -> None:
        self._device = decoder.device
        shapes = ((0, each.attention.heads[1], each.attention.head_dim) for each in decoder.layers)
        self._tables = [[torch.empty(n, dtype=dtype, device=self._device)] * 2 for n in shapes]
        self._pools: list[list[Any]] = []  # the same, as attention takes them
        self._capacity = 0
        self._pages: list[list[int]] = []
        self._page_tables: dict[int, Any] = {}  # by width, each at an address that graphs keep
        self._host_table: Any = None
        self._page_table: Any = None

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for pair in self._tables for table in pair)

    @property
    def layout(self) -> tuple[int, int]:
        """The pages that it has room for, and the width of its page table."""
        return self._capacity, self._page_table.shape[1]

    def clear(self, batch: int) -> None:
        self._pages = [[] for _ in range(batch)]

    def _grow(self, pages: int) -> None:
        """The slots start as zeros, since a NaN that a window hides still slows attention."""
        self._capacity, self._pools = max(pages + pages // 4, _LEAST_PAGES), []
        for pair in self._tables:
            for i, old in enumerate(pair):
                pair[i] = old.new_zeros((self._capacity * PAGE, *old.shape[1:]))
                pair[i][: len(old)] = old
        self._pools = [[_pages_of(table) for table in pair] for pair in self._tables]

    def reserve(self, lengths: list[int]) -> None:
        used = sum(map(len, self._pages))
        for pages, length in zip(self._pages, lengths, strict=True):
            more = max(-(-length // PAGE) - len(pages), 0)
            pages += range(used, used := used + more)
        if used > self._capacity:
            self._grow(used)
        width = 1 << (max(2, *map(len, self._pages)) - 1).bit_length()
        rows = [pages + [-1] * (width - len(pages)) for pages in self._pages]
        self._host_table = torch.tensor(rows, dtype=torch.int32, device="cpu")
        if width not in self._page_tables:
            self._page_tables[width] = torch.empty_like(self._host_table, device=self._device)
        self._page_table = self._page_tables[width].copy_(self._host_table, non_blocking=True)

    def slots(self, indices: Any) -> Any:
        """For tokens [batch, any] of each sequence, on the host. The index -1 gives the slot -1."""
        pages = self._host_table.gather(1, indices.clamp(min=0) // PAGE)
        return (pages * PAGE + indices % PAGE).masked_fill_(indices < 0, -1)

    def attend(
        self, ops: Any, index: int, attention: Attention, rope: Rope, batch: Batch, *qkv: Any
    ) -> Any:
        q = qkv[0]
        turn_and_store(
            ops, attention, rope, batch.positions, self._tables[index], batch.slots, *qkv
        )
        sequences = len(batch.lengths) if batch.offsets is None else 1
        out = q.new_empty(q.shape)
        shape = (sequences, -1, *q.shape[1:])
        keys, values = self._pools[index]
        ops.attention(
            q.view(shape).transpose(1, 2),
            keys,
            values,
            causal="bottom_right",
            scale=attention.scale,
            kv_len=batch.lengths,
            window=attention.window,
            softcap=attention.softcap,
            page_table=self._page_table,
            q_offsets=batch.offsets,
            out=out.view(shape).transpose(1, 2),
        )
        return out.flatten(1)

    def read_from(self, cache: Any, indices: Any) -> None:
        """Takes the columns of transformers' cache. A layer with a window has only the last."""
        slots = self.slots(indices).to(self._device)
        for pair, layer in zip(self._tables, cache.layers, strict=True):
            own = slots[:, slots.shape[1] - layer.keys.shape[2] :]
            opdock.put(pair[0], own, layer.keys.transpose(1, 2))
            opdock.put(pair[1], own, layer.values.transpose(1, 2))

    def append_to(self, cache: Any, indices: Any, dtype: Any) -> None:
        """Adds those columns to transformers' cache."""
        slots = self.slots(indices).to(self._device)
        for index, pair in enumerate(self._tables):
            k, v = (opdock.take(table, slots, dtype=dtype).transpose(1, 2) for table in pair)
            cache.update(k, v, index)
