"""Turns a direct call that PyTorch is tracing into a call of torch.ops.opdock.

torch.compile reads the Python of `_call_by_position` in place of the extension's function. So that
uses only what it can follow, and asks the functions in `_CONSTANT` for the rest. Other tracers
reach `call_traced` through the extension."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .. import _core
from .._context import default_context
from .._packed import Packed
from . import _custom_ops, _shapes
from ._schemas import Overload, choice_keyword, extra_outputs, torch_name, without_extras

Names = tuple[str, ...]


def _parameters(op: str) -> tuple[Names, Names, Names] | None:
    """The names of those that go by position, of those in `out`, and of all."""
    try:
        signature = _custom_ops.find(op)
    except (TypeError, ValueError):  # which the direct call will report
        return None
    positional, out, every = (
        tuple(param.name for param in params)
        for params in (signature.positional, signature.out, signature.params)
    )
    return None if signature.collective else (positional, out, every)


def _role(op: str, name: str) -> tuple[str, str]:
    """How a schema takes the parameter, and under which keyword."""
    signature = _custom_ops.find(op)
    (param,) = (each for each in signature.params if each.name == name)
    if param in signature.out:
        return "array", f"into_{name}"
    if param.is_array:
        return "either" if param.may_be_number else "array", name
    if keyword := choice_keyword(param):
        return "choice", keyword
    if name in (f"return_{output}" for output in extra_outputs(signature)):
        return "request", name
    return "dtype" if param.names_dtype else "option", name


def _overload(
    op: str, numbers: Names, into: bool, keywords: Names
) -> tuple[str, str, Names, Names, bool]:
    """Its packet, its name, the outputs that it returns, all outputs, and whether it packs."""
    signature = _custom_ops.find(op)
    extras = extra_outputs(signature)
    asked = any(f"return_{name}" in keywords or f"into_{name}" in keywords for name in extras)
    overload = Overload(signature if asked else without_extras(signature), numbers, into)
    returned, outputs = (
        tuple(param.name for param in params) for params in (overload.returned, overload.op.outputs)
    )
    return torch_name(op), overload.name, returned, outputs, overload.op.packs


def _dtype_name(op: str, name: str, dtype: Any) -> str:
    text = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    for short, own in _shapes.DTYPES.items():
        if f"torch.{text}" == str(own) or text == short:
            return str(own).removeprefix("torch.")
    raise ValueError(f"{op}: {name} must name a dtype that opdock has, not {dtype!r}")


def _layout(op: str, device: Any, arguments: tuple[tuple[str, Any], ...]) -> str:
    layout: str = _shapes.plan_packed(op, device, dict(arguments))[1]
    return layout


_CONSTANT = (_parameters, _role, _overload, _dtype_name, _layout)


def _refuse(error: Exception) -> None:
    """torch.compile then leaves the call to the extension, unless it must make a full graph."""
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break(msg=error.args[0])
    raise error


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, torch.SymInt, torch.SymFloat, torch.SymBool))


def _as_tensor(op: str, name: str, array: Any, leads: bool) -> Any:
    """A NumPy array may follow a tensor, and a NumPy scalar may stand anywhere."""
    if isinstance(array, torch.Tensor):
        return array
    if type(array).__module__ != "numpy" or (leads and array.ndim):
        _refuse(TypeError(f"{op}: {name} must be a tensor, for PyTorch to trace the call"))
    return torch.as_tensor(array)


def _packed(op: str, packet: Any, given: dict[str, Any], keywords: dict[str, Any]) -> Packed:
    """The layout must be known while tracing, so the sources are made contiguous."""
    tensors = {n: x.contiguous() for n, x in keywords.items() if isinstance(x, torch.Tensor)}
    arguments = [(name, value) for name, value in given.items() if name not in tensors]
    for name, x in tensors.items():
        arguments.append((name, (x.dtype, tuple([_shapes.fixed(n) for n in x.shape]))))
    data = packet(**{**keywords, **tensors})
    return Packed(data, _layout(op, data.device, tuple(arguments)))


def _call_by_name(op: str, given: dict[str, Any]) -> Any:
    keywords, numbers, into, leads = {}, [], False, True
    for name, value in given.items():
        role, keyword = ("option", name) if name == "impl" else _role(op, name)
        if role == "dtype":
            keywords[name] = getattr(torch, _dtype_name(op, name, value))
        elif role == "choice" and isinstance(value, str):
            keywords[name], keywords[keyword] = True, value
        elif role == "request":
            if value:
                keywords[name] = value
        elif role in ("choice", "option"):
            keywords[name] = value
        elif role == "either" and _is_number(value):
            keywords[name] = value
            numbers.append(name)
        else:
            if isinstance(value, Packed):
                value, keywords[f"{name}_layout"] = value.data, value.layout
            keywords[keyword] = _as_tensor(op, name, value, leads or keyword != name)
            into, leads = into or keyword != name, leads and not isinstance(value, torch.Tensor)
    packet, overload, returned, outputs, packs = _overload(
        op, tuple(numbers), into, tuple(keywords)
    )
    function = getattr(getattr(torch.ops.opdock, packet), overload)
    if packs:
        return _packed(op, function, given, keywords)
    made = function(**keywords)
    made = [made] if len(returned) == 1 else made
    arrays = {**{name: made[index] for index, name in enumerate(returned)}, **given}
    results = [arrays[name] for name in outputs if arrays.get(name) is not None]
    return results[0] if len(results) == 1 else tuple(results)


def _call_by_position(op: str, /, *args: Any, **keywords: Any) -> Any:
    parameters = _parameters(op)
    if parameters is None:
        return _refuse(TypeError(f"{op} is a collective or no op, so it cannot be traced"))
    positional, out, every = parameters
    pairs = [(positional[i], value) for i, value in enumerate(args[: len(positional)])]
    for name, value in keywords.items():
        if name == "out" and out:
            arrays = value if isinstance(value, tuple) else (value,)
            pairs += [(out[i] if i < len(out) else "", array) for i, array in enumerate(arrays)]
        else:
            pairs.append((name, value))
    pairs = [(name, value) for name, value in pairs if value is not None or name == "axis"]
    given = dict(pairs)
    given = {name: given[name] for name in (*every, "impl") if name in given}
    if len(args) > len(positional) or len(given) != len(pairs):
        _refuse(TypeError(f"{op}: an argument is unknown, given twice or one too many"))
    return _call_by_name(op, given)


def call_traced(op: _core.Op, given: dict[str, Any]) -> Any:
    """`given` holds the arguments by name, and perhaps `impl`."""
    name = op.signature()["name"]
    if op.engine is not default_context()._engine:
        raise ValueError(
            f"{name}: PyTorch can trace the module's own functions, but not those of a Context; "
            "name the config in $OPDOCK_CONFIG"
        )
    if _parameters(name) is None:
        raise ValueError(f"{name}: a collective cannot be traced by PyTorch")
    return _call_by_name(name, given)


@functools.cache
def _mark_constants() -> None:
    for function in _CONSTANT:
        torch.compiler.assume_constant_result(function)


@functools.cache
def substitute(function: Callable[..., Any], op: str | None) -> None:
    """See make_traceable."""

    def traceable(*args: Any, **keywords: Any) -> Any:
        return _call_by_position(*(args if op is None else (op, *args)), **keywords)

    _mark_constants()
    torch.compiler.substitute_in_graph(function, skip_signature_check=True)(traceable)
