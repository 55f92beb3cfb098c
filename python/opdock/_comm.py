"""The ranks of a collective."""

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, cast

from . import _core
from ._context import Context, default_context

_A = TypeVar("_A")
_Method = TypeVar("_Method", bound=Callable[..., Any])
AllGather = Callable[[bytes], Sequence[bytes]]


def _joining(all_gather: AllGather, size: int) -> Callable[[bytes], bytes]:
    def gather(mine: bytes) -> bytes:
        parts = all_gather(mine)
        if not isinstance(parts, Sequence) or isinstance(parts, bytes | str):
            raise TypeError(f"all_gather must return a list of bytes, not {type(parts).__name__}")
        if len(parts) != size or any(len(part) != len(mine) for part in parts):
            raise ValueError(
                f"all_gather must return the {len(mine)} bytes of each of {size} ranks, "
                f"and returned the lengths {[len(part) for part in parts]}"
            )
        return b"".join(parts)

    return gather


def _collective(method: _Method) -> _Method:
    """A call that does not fit the method's signature is a refused call too."""

    @functools.wraps(method)
    def call(self: "Comm", /, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except TypeError:
            self._refuse()
            raise

    return cast(_Method, call)


class Comm:
    """One of `size` ranks. All create theirs together, and then make the same calls in turn.

    `all_gather(mine)` returns every rank's bytes in rank order, and is used here only. A call waits
    at most `timeout` seconds for another rank. `workspace` is in bytes. With `open_all`, NCCL, MPI
    and multicast are set up even where they are not needed, so that `impl=` can name them. A call
    that raises on one of several ranks fails the communicator on all.
    """

    __module__ = "opdock"

    def __init__(
        self,
        rank: int,
        size: int,
        all_gather: AllGather,
        device: Any = "cpu",
        timeout: float = 60.0,
        *,
        workspace: int = 64 << 20,
        open_all: bool = False,
        context: Context | None = None,
    ) -> None:
        self.rank, self.size = operator.index(rank), operator.index(size)
        if not callable(all_gather):
            raise TypeError(f"all_gather must be a function, not {all_gather!r}")
        if not 0 <= self.rank < self.size < 2**31:
            raise ValueError(f"there is no rank {rank} of {size}; ranks count from 0")
        if not (timeout > 0 and 0 < workspace < 2**63):
            raise ValueError(f"timeout and workspace must be above 0, not {timeout}, {workspace}")
        context = context or default_context()
        self.device: str = context._engine.device(str(device))
        self._all_reduce = context.all_reduce
        self._all_reduce_rmsnorm = context.all_reduce_rmsnorm
        self._qk_norm = context.qk_norm
        gather = _joining(all_gather, self.size)
        self._handle: object = context._engine.comm(
            self.device, self.rank, self.size, gather, timeout, workspace, open_all
        )

    @classmethod
    def from_mpi(
        cls, comm: Any, device: Any = "cpu", timeout: float = 60.0, **options: Any
    ) -> Self:
        """The ranks of an mpi4py communicator."""
        return cls(comm.Get_rank(), comm.Get_size(), comm.allgather, device, timeout, **options)

    @classmethod
    def from_torch(
        cls, group: Any = None, device: Any = None, timeout: float = 60.0, **options: Any
    ) -> Self:
        """The ranks of a torch.distributed group, or of the default one.

        With no device it is cuda for a group that has NCCL, and else cpu. "cuda" with no index is
        PyTorch's current GPU.
        """
        torch = sys.modules.get("torch")
        if torch is None or not torch.distributed.is_initialized():
            raise ValueError("call torch.distributed.init_process_group first")
        ranks = torch.distributed
        size = ranks.get_world_size(group)
        if device is None:
            # get_backend says "undefined" of a group whose backends PyTorch chose.
            has_nccl = "nccl" in ranks.get_backend_config(group)
            device = "cuda" if has_nccl and torch.cuda.is_available() else "cpu"
        if str(device) == "cuda":
            device = f"cuda:{torch.cuda.current_device()}"

        def all_gather(mine: bytes) -> list[bytes]:
            parts = [b""] * size
            ranks.all_gather_object(parts, mine, group)
            return parts

        return cls(ranks.get_rank(group), size, all_gather, device, timeout, **options)

    @_collective
    def all_reduce(self, x: _A, *, out: _A | None = None, impl: str | None = None) -> _A:
        """The sum of x over the ranks. `out=x` is the in-place form."""
        result: _A = self._all_reduce(self, x, out=out, impl=impl)
        return result

    @_collective
    def all_reduce_rmsnorm(
        self,
        x: _A,
        residual: Any,
        weight: Any,
        eps: float,
        *,
        out: tuple[_A | None, _A | None] | None = None,
        impl: str | None = None,
    ) -> tuple[_A, _A]:
        """The RMSNorm of `r = all_reduce(x) + residual`, and r. `out=(x, residual)` is in place."""
        results: tuple[_A, _A] = self._all_reduce_rmsnorm(
            self, x, residual, weight, eps, out=out, impl=impl
        )
        return results

    @_collective
    def qk_norm(
        self,
        q: _A,
        k: _A,
        q_weight: Any,
        k_weight: Any,
        eps: float,
        *,
        out: tuple[_A | None, _A | None] | None = None,
        impl: str | None = None,
    ) -> tuple[_A, _A]:
        """The RMSNorms of rows whose columns are split over the ranks. `out=(q, k)` is in place."""
        results: tuple[_A, _A] = self._qk_norm(
            self, q, k, q_weight, k_weight, eps, out=out, impl=impl
        )
        return results

    def check(self) -> None:
        """Raises the first failure, if any. It does not wait: synchronise a GPU first."""
        if (handle := self._handle) is None:
            raise ValueError("the communicator is closed")
        _core.comm_check(handle)

    def abort(self) -> None:
        """From any thread: fails the communicator, and releases the ranks that wait."""
        if (handle := self._handle) is not None:
            _core.comm_abort(handle)

    def _refuse(self) -> None:
        """After a refused call, which the other ranks may have made."""
        if self.size > 1:
            self.abort()

    def close(self) -> None:
        """Frees the workspace, as dropping the last reference does. No graph may use it after."""
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<opdock.Comm rank {self.rank} of {self.size} on {self.device}>"
