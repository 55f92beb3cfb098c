"""opdock's ops as torch.ops.opdock.*, with schemas and shape functions from their signatures."""

import ctypes
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame

import opdock

from .._signatures import Param, Signature, builtin
from .._torch import gradient_fault
from . import _shapes


def _is_bool_or_choice(param: Param) -> bool:
    """A schema has no such type, so it is a bool, and a keyword that says which choice is meant."""
    return {"bool", "enum"} <= set(param.takes)


def _declaration(param: Param, or_number: str) -> str:
    if "tensor" in param.takes:
        kind = or_number if "float" in param.takes else "Tensor"
    else:
        kind = next((tag for tag in ("float", "int", "bool") if tag in param.takes), "str")
    if not param.optional:
        return f"{'SymInt' if kind == 'int' else kind} {param.name}"
    return f"{kind}{'?' * (param.default is None)} {param.name}={param.default!r}"


def schemas(op: Signature) -> Iterator[str]:
    """Where the last input may be a number, there is an overload for each form."""
    plain = [param for param in op.inputs if not param.names_dtype]
    last = next((p for p in reversed(plain) if {"tensor", "float"} <= set(p.takes)), None)
    keywords = [f"ScalarType? {param.name}=None" for param in op.inputs if param.names_dtype]
    keywords += [f"str {p.choice_name}={p.choices[0]!r}" for p in plain if _is_bool_or_choice(p)]
    results = ", ".join(["Tensor"] * len(op.outputs))
    for overload in ("Tensor", "Scalar") if last else ("",):
        arguments = [_declaration(p, overload if p is last else "Tensor") for p in plain]
        arguments += ["*", *keywords] if keywords else []
        name = f"{op.name}.{overload}" if last else op.name
        yield f"{name}({', '.join(arguments)}) -> {f'({results})' if op.outputs[1:] else results}"


def _binder(op: Signature) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    """From a schema's arguments to the op's, by name."""
    names = [param.name for param in op.inputs if not param.names_dtype]
    split = [param for param in op.inputs if _is_bool_or_choice(param)]

    def bind(args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        given = dict(zip(names, args, strict=False), **keywords)
        for param in split:
            keyword, choices = param.choice_name, param.choices
            choice = given.pop(keyword, choices[0])
            if choice not in choices:
                raise ValueError(f"{op.name}: {keyword} must be one of {choices}, not {choice!r}")
            if given.get(param.name):
                given[param.name] = choice
            elif choice != choices[0]:
                raise ValueError(f"{op.name}: {keyword}={choice!r} needs {param.name}=True")
        return given

    return bind


def _shape_function(op: Signature) -> Callable[..., Any]:
    bind = _binder(op)

    def empty_results(*args: Any, **keywords: Any) -> Any:
        tensors = [x for x in args if isinstance(x, torch.Tensor)]
        lead = next((x for x in tensors if x.ndim or not x.is_cpu), tensors[0])
        outputs = _shapes.infer(op, bind(args, keywords))
        results = tuple(lead.new_empty(shape, dtype=dtype) for dtype, shape in outputs)
        return results if results[1:] else results[0]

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


def _kernel(op: Signature) -> Callable[..., Any]:
    name, is_finalizing, outliving = op.name, sys.is_finalizing, []
    bind = _binder(op) if any(map(_is_bool_or_choice, op.inputs)) else None

    def run(*args: Any, **options: Any) -> Any:
        function = getattr(opdock, name)
        results = function(**bind(args, options)) if bind else function(*args, **options)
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
        for x in args:
            if isinstance(x, torch.Tensor) and (fault := gradient_fault(x)):
                raise ValueError(f"{name}: an input {fault}")
        with torch._C._AutoDispatchBelowAutograd():
            return op.redispatch(keys & torch._C._after_autograd_keyset, *args, **options)

    return _hide_from_compiler(refuse_gradients)


def define() -> None:
    library = lasting_library("opdock", "DEF")
    for op in (each for each in builtin() if not each.collective):
        run, shapes = _kernel(op), _shape_function(op)
        for schema in schemas(op):
            library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
            name = schema.partition("(")[0]
            overload = getattr(
                getattr(torch.ops.opdock, op.name), name.partition(".")[2] or "default"
            )
            library.impl(
                name, _autograd_kernel(op.name, overload, run), "Autograd", with_keyset=True
            )
            library.impl(name, run, "CompositeExplicitAutograd")
            torch.library.register_fake(f"opdock::{name}", shapes, lib=library)
