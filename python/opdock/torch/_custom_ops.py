"""opdock's ops as torch.ops.opdock.*, with schemas and shape functions from their signatures."""

import contextlib
import ctypes
import functools
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame

from .._context import default_context
from .._errors import SettingError
from .._packed import Packed
from .._signatures import Signature, builtin, parse
from .._torch import gradient_fault
from . import _shapes
from ._schemas import Binder, Overload, overloads, torch_name

_MOST_UNDERSCORES = 8  # in a name that may be a vendor's op's
_signatures: dict[str, Signature] = {}  # by their names in PyTorch
_defining = threading.RLock()


def _returned(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


def _shape_function(overload: Overload) -> Callable[..., Any]:
    op, bind = overload.op, Binder(overload)

    def empty_results(*args: Any, **keywords: Any) -> Any:
        tensors = [x for x in (*args, *keywords.values()) if isinstance(x, torch.Tensor)]
        lead = next((x for x in tensors if x.ndim or not x.is_cpu), tensors[0])
        given = bind(args, keywords)
        if op.packs:
            nbytes, _ = _shapes.plan_packed(op.name, lead.device, given)
            return lead.new_empty(nbytes, dtype=torch.uint8)
        given.pop("impl", None)
        outputs = _shapes.infer(op, given)
        made = {
            name: lead.new_empty(shape, dtype=dtype) for name, (dtype, shape) in outputs.items()
        }
        return _returned([made.get(param.name) for param in overload.returned])

    return empty_results


def lasting_library(namespace: str, kind: str) -> Any:
    """PyTorch would remove its ops at exit, ahead of handlers and destructors that may use them."""
    library = torch.library.Library(namespace, kind)
    for reference in weakref.getweakrefs(library):
        reference.__callback__.detach()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    return library


def _hide_from_compiler(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Between two graphs, torch.compile would trace it as if the model had called it."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(kernel.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return kernel


def _is_direct(overload: Overload) -> bool:
    """Whether the op's function takes and returns the same as the overload."""
    op, bind = overload.op, Binder(overload)
    in_order = op.positional[: len(overload.positional)] == overload.positional
    translated = bind.choices or bind.packed or bind.into or op.packs
    return in_order and not translated and not any(p.optional or p.updated for p in op.outputs)


def _kernel(overload: Overload) -> Callable[..., Any]:
    is_finalizing, outliving = sys.is_finalizing, []
    bind = None if _is_direct(overload) else Binder(overload)
    returned = [param.name for param in overload.returned]
    find = functools.cache(lambda: default_context()._find(overload.op.name))

    def run(*args: Any, **options: Any) -> Any:
        op, function = find()
        if bind:
            given = bind(args, options)
            outputs = op.run_by_name(**given)
            made = [None if name in given else outputs[name] for name in returned]
            results = _returned([x.data if type(x) is Packed else x for x in made])
        else:
            results = function(*args, **options)
        if is_finalizing():  # PyTorch's C++ then holds no Python object, and aborts if one dies
            outliving.append(results)
        return results

    return _hide_from_compiler(run)


def _plain_keys(device: str) -> int:
    keys = DispatchKeySet(DispatchKey.ADInplaceOrView) | DispatchKeySet(DispatchKey.BackendSelect)
    bits: int = (
        keys.add(getattr(DispatchKey, f"Autograd{device}"))
        .add(getattr(DispatchKey, device))
        .raw_repr()
    )
    return bits


def _autograd_kernel(name: str, op: Any, run: Callable[..., Any]) -> Callable[..., Any]:
    """Refuses a gradient here, where each level of torch.func shows its own."""
    unusual = ~(_plain_keys("CPU") | _plain_keys("CUDA"))

    def refuse_gradients(keys: Any, *args: Any, **options: Any) -> Any:
        if not keys.raw_repr() & unusual:  # so the direct call sees all there is to refuse
            return run(*args, **options)
        for x in (*args, *options.values()):
            if isinstance(x, torch.Tensor) and (fault := gradient_fault(x)):
                raise ValueError(f"{name}: an input {fault}")
        with torch._C._AutoDispatchBelowAutograd():
            return op.redispatch(keys & torch._C._after_autograd_keyset, *args, **options)

    return _hide_from_compiler(refuse_gradients)


@functools.cache
def _library() -> Any:
    return lasting_library("opdock", "DEF")


def _define(op: Signature) -> None:
    library, packet = _library(), torch_name(op.name)
    if packet in _signatures:
        raise ValueError(f"{op.name} and {_signatures[packet].name} have one name in torch.ops")
    _signatures[packet] = op
    for overload in () if op.collective else overloads(op):
        schema, run = overload.schema, _kernel(overload)
        library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        name = schema.partition("(")[0]
        handle = getattr(getattr(torch.ops.opdock, packet), overload.name)
        library.impl(name, _autograd_kernel(op.name, handle, run), "Autograd", with_keyset=True)
        library.impl(name, run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"opdock::{name}", _shape_function(overload), lib=library)


def find(name: str) -> Signature:
    """Defines a vendor's op at first use, which loads its plugin."""
    with _defining:
        known = _signatures.get(torch_name(name))
        if known is None or known.name != name:
            _define(parse(default_context()._find(name)[0].signature()))
        return _signatures[torch_name(name)]


def _vendors_spellings(packet: str) -> Iterator[str]:
    """One underscore stands for the dot, and each other may stand for a hyphen."""
    first, *rest = packet.split("_")
    for marks in itertools.product("_-", repeat=max(len(rest) - 1, 0)):
        for dot in range(len(rest)):
            separators = (*marks[:dot], ".", *marks[dot:])
            yield first + "".join(map("".join, zip(separators, rest, strict=True)))


def _define_missing(packet: str) -> Any:
    """Python asks this for an attribute that torch.ops.opdock lacks, and then asks PyTorch."""
    with _defining:
        if (
            packet not in _signatures
            and packet.find("_") > 0
            and packet.count("_") <= _MOST_UNDERSCORES
        ):
            default_context()  # so that a wrong config is reported
            for name in _vendors_spellings(packet):
                with contextlib.suppress(SettingError):
                    find(name)
                    break
    raise AttributeError(packet)


def define() -> None:
    for op in builtin():
        _define(op)
    torch.ops.opdock.__getattr__ = _hide_from_compiler(_define_missing)
