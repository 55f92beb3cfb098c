"""PyTorch as an array library. Where a shortcut into its internals is missing, a call is slower."""

import ctypes
import struct
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from ._errors import Traced
from ._library import DTYPE_NAMES, Access, Exported, Library, Memo, first_line

_LIBRARIES = Path(torch.__file__).parent / "lib"
_GETTERS = ("dtype", "device_type", "device_index", "dim", "sizes", "strides", "data_ptr")
# c10::impl::tls_is_dispatch_key_included. To ask in Python would add a tenth to a small call.
_THREAD_HAS_KEY = "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE"


def gradient_fault(tensor: Any) -> str | None:
    if tensor.requires_grad and torch.is_grad_enabled():
        return "requires a gradient, which opdock cannot give; detach() it, or use torch.no_grad()"
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        return "has a forward-mode gradient, which opdock cannot give; detach() it"
    return None


def _is_traced() -> bool:
    key = torch._C._TorchDispatchModeKey.PROXY
    modes = torch._C._get_dispatch_mode(key), torch._ops._get_dispatch_mode_pre_dispatch(key)
    return bool(torch._C._is_tracing() or any(mode is not None for mode in modes))


def _export(tensor: Any) -> Exported:
    if fault := gradient_fault(tensor):
        raise ValueError(fault)
    wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    if wrapped or isinstance(tensor, FakeTensor | FunctionalTensor) or _is_traced():
        raise Traced("is being traced or transformed by PyTorch", ".torch._tracing")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(
            f"is no dense tensor: it is {'nested' if tensor.is_nested else tensor.layout}"
        )
    if str(tensor.dtype).removeprefix("torch.") not in DTYPE_NAMES:
        raise TypeError(f"has the dtype {tensor.dtype}, which opdock lacks")
    if tensor.is_neg():
        raise ValueError("is a lazily negated view; use its resolve_neg()")
    if tensor.device.type not in ("cpu", "cuda"):
        raise ValueError(f"is on the device {tensor.device}, which is neither cpu nor cuda")
    try:
        absent = tensor.numel() > 0 and tensor.untyped_storage().data_ptr() == 0
        capsule = None if absent else torch.utils.dlpack.to_dlpack(tensor.detach())
    except RuntimeError as error:
        raise ValueError(f"has no memory to lend: {first_line(error)}") from error
    if absent:
        raise ValueError("has no memory to lend: its storage is freed, or it wraps other tensors")
    stream = torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0
    return capsule, stream, True


def _allocator(name: str) -> Callable[..., Any]:
    """torch.empty takes as long as a whole small op, so this prefers the allocator that
    torch.compile's code calls. It gives the same tensors, on the current device only."""
    kind = name.partition(":")[0]
    device = torch.device(kind if kind == "cpu" else name)
    guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
    quick: Callable[..., Any] | None = getattr(guards, f"_empty_strided_{kind}", None)
    if quick is not None and (kind == "cpu" or torch.cuda.device_count() == 1):
        return quick

    def allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
        if quick is not None and torch.cuda.current_device() == device.index:
            return quick(shape, strides, dtype)
        return torch.empty(shape, dtype=dtype, device=device)

    return allocate


def _version_bumper() -> Callable[[tuple[Any, ...]], Any]:
    """Autograd must learn of a write to a tensor that it may have saved."""
    try:
        torch._C._increment_version(())
    except (AttributeError, TypeError, RuntimeError):
        return lambda tensors: torch.autograd.graph.increment_version(*tensors)
    quick: Callable[[tuple[Any, ...]], Any] = torch._C._increment_version
    return quick


def _find_stable_getters() -> bytes:
    """The addresses of functions of PyTorch's stable C ABI. Older releases lack the first, and
    their others print a backtrace for a tensor that has no storage, so none is used there."""
    sample = torch.empty(0, device="cpu")
    if ctypes.c_void_p.from_address(id(sample) + object.__basicsize__).value != sample._cdata:
        return b""  # torch.c would not find the tensor that they take
    try:
        library = ctypes.CDLL(str(_LIBRARIES / "libtorch_cpu.so"))
        getters = [library.torch_is_neg, *(library[f"aoti_torch_get_{name}"] for name in _GETTERS)]
    except (AttributeError, OSError):
        return b""
    return struct.pack(
        f"{len(getters)}P", *(ctypes.cast(f, ctypes.c_void_p).value for f in getters)
    )


def _find_tracing_signs() -> tuple[Any, ...] | None:
    """A function that says whether this thread has a dispatch key, the keys that tracers set, and
    the globals that hold the level of forward-mode gradients."""
    try:
        has_key = ctypes.CDLL(str(_LIBRARIES / "libc10.so"))[_THREAD_HAS_KEY]
        keys = [
            int(torch._C._parse_dispatch_key(name)) for name in ("Python", "PreDispatch", "Tracer")
        ]
    except (AttributeError, OSError, TypeError):
        return None
    return ctypes.cast(has_key, ctypes.c_void_p).value, *keys, vars(forward_ad)


PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
PLAIN = Library(
    Access.BY_EXCHANGE,
    dtypes=Memo(lambda index: getattr(torch, DTYPE_NAMES[index])),
    exchange=(
        getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
        torch.is_grad_enabled,
        torch.Tensor.is_neg,
        torch.Tensor.requires_grad,
        _find_stable_getters(),
        _find_tracing_signs(),
    ),
    export=_export,
    allocators=Memo(_allocator),
    wants_strides=True,
    fill=torch.Tensor.fill_,
    written=_version_bumper(),
)
DERIVED = replace(PLAIN, access=Access.BY_CAPSULE, exchange=None)
