"""The ranks of a collective."""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from . import _core, _signatures
from ._context import Context, default_context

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


def _method(op: _signatures.Signature) -> Callable[..., Any]:
    name = op.name

    def method(self: "Comm", /, *args: Any, **kwargs: Any) -> Any:
        return self._functions[name](self, *args, **kwargs)

    method.__name__, method.__qualname__ = name, f"Comm.{name}"
    arguments = ", ".join(param.name for param in op.inputs[1:])
    params = (f"{param.name}: {param.help}" for param in op.params[1:])
    method.__doc__ = "\n".join(
        [f"{name}({arguments}, *, out=None, impl=None)\n", op.help, "", *params]
    )
    return method


_METHODS = {op.name: _method(op) for op in _signatures.builtin() if op.collective}
if TYPE_CHECKING:
    from ._ops import Collectives
else:
    Collectives = type("Collectives", (), _METHODS)


class Comm(Collectives):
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
        self._functions = {name: getattr(context, name) for name in _METHODS}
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
