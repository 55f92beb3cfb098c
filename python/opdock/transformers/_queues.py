"""How steps run: at once on the host, or on a GPU as graphs that the host only queues."""

import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import torch

# PyTorch's generator may not be used in one thread while another captures.
capturing = threading.Lock()


class HostQueue:
    ahead = 0  # the steps that may be queued before an earlier one's tokens are read
    padding = 1  # A short prompt is padded to a multiple of this, so that few graphs serve all.

    def run(self, step: Callable[[], None], key: Hashable) -> None:
        """Steps with equal keys make the same calls, on the same addresses."""
        step()

    def forget(self) -> None:
        """Those addresses have changed."""

    def reader(self, tokens: Any) -> Callable[[], list[int]]:
        """Its result waits for the work that is queued now, and for no later work."""
        return lambda: list(tokens.tolist())

    def wait(self) -> None:
        pass


@cache
def _stream(device: Any, purpose: str) -> Any:
    return torch.cuda.Stream(device)


class GraphQueue(HostQueue):
    ahead, padding = 1, 32

    def __init__(self, device: Any) -> None:
        self._device = device
        self._graphs: dict[Hashable, Any] = {}
        self._latest: Any = None  # keeps alive the memory that all the graphs share

    def _capture(self, step: Callable[[], None]) -> Any:
        """torch.cuda.graph would also wait for the device, and empty the allocator's cache."""
        graph = torch.cuda.CUDAGraph()
        with capturing, torch.cuda.stream(_stream(self._device, "capture")):
            pool = self._latest.pool() if self._latest else None
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                step()
            finally:
                graph.capture_end()
        self._latest = graph
        return graph

    def run(self, step: Callable[[], None], key: Hashable) -> None:
        if key not in self._graphs:
            self._graphs[key] = None
            return step()  # which also loads the kernels and libraries that it needs
        self._graphs[key] = self._graphs[key] or self._capture(step)
        self._graphs[key].replay()

    def forget(self) -> None:
        self._graphs.clear()

    def reader(self, tokens: Any) -> Callable[[], list[int]]:
        written = torch.cuda.current_stream(self._device).record_event()

        def read() -> list[int]:
            written.synchronize()
            with torch.cuda.stream(_stream(self._device, "read")):
                return list(tokens.tolist())

        return read

    def wait(self) -> None:
        torch.cuda.current_stream(self._device).synchronize()
