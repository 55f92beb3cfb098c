"""The schemas of an op in torch.ops.opdock, and how their arguments map to the op's.

An op has an overload for each choice of the inputs that are numbers, and each again with `into`,
which writes to outputs that it is given. A packed weight is its bytes, with a keyword for its
layout. An output NAME that the option `return_NAME` asks for has overloads of its own, since a
schema's number of results is fixed."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._packed import Packed
from .._signatures import Param, Signature

_NUMBER_TAGS = ("float", "int", "bool")


def torch_name(op: str) -> str:
    """Gives acme_gelu for acme.gelu."""
    return re.sub(r"[.-]", "_", op)


def choice_keyword(param: Param) -> str | None:
    """A schema has no type for a bool or a choice. So that is a bool, and a keyword that says which
    choice is meant."""
    if {"bool", "enum"} <= set(param.takes):
        return param.choice_name or f"{param.name}_choice"
    return None


def _declaration(param: Param, kind: str | None, after_default: bool) -> str:
    kind = kind or next((tag for tag in _NUMBER_TAGS if tag in param.takes), "str")
    if not param.optional and not after_default:
        return f"{'SymInt' if kind == 'int' else kind} {param.name}"
    default = param.default
    endless = isinstance(default, float) and not math.isfinite(default)
    if endless or kind.startswith("Tensor") or (kind == "bool" and isinstance(default, str)):
        default = None  # which a schema cannot spell, so the op supplies it
    return f"{kind}{'?' * (default is None)} {param.name}={default!r}"


def extra_outputs(op: Signature) -> list[str]:
    """The outputs that are asked for by a `return_NAME`."""
    names = {param.name for param in op.inputs}
    return [p.name for p in op.outputs if p.conditional and f"return_{p.name}" in names]


def without_extras(op: Signature) -> Signature:
    dropped = [f"{prefix}{name}" for name in extra_outputs(op) for prefix in ("", "return_")]
    return op._replace(params=[param for param in op.params if param.name not in dropped])


class Overload(NamedTuple):
    op: Signature  # with its extra outputs or without
    numbers: tuple[str, ...]  # the inputs that are numbers, and might be tensors
    into: bool

    @property
    def name(self) -> str:
        """The forms of the inputs that may be numbers, or of the last if the rest are tensors."""
        inputs = (param for param in self.op.inputs if param.may_be_number)
        forms = ["Scalar" if param.name in self.numbers else "Tensor" for param in inputs]
        forms = forms if "Scalar" in forms[:-1] else forms[-1:]
        return "_".join(forms + extra_outputs(self.op) + ["into"] * self.into) or "default"

    @property
    def positional(self) -> list[Param]:
        return [p for p in self.op.positional if p not in self.op.out and not p.names_dtype]

    @property
    def returned(self) -> list[Param]:
        """Each is None where it is given or is not made."""
        if self.into and len(self.op.out) == 1:
            return []
        return [param for param in self.op.out if not param.optional or param.conditional]

    def _kind(self, param: Param) -> str | None:
        if param.output:
            return f"Tensor({chr(ord('a') + self.op.outputs.index(param))}!)"
        return "Scalar" if param.name in self.numbers else "Tensor" if param.is_array else None

    def _keywords(self) -> Iterator[str]:
        op = self.op
        for param in op.keyword_only:
            if not param.names_dtype:
                yield _declaration(param, self._kind(param), False)
        yield from (f"ScalarType? {param.name}=None" for param in op.inputs if param.names_dtype)
        for param in op.inputs:
            if keyword := choice_keyword(param):
                yield f"str {keyword}={param.choices[0]!r}"
            if "packed" in param.takes:
                yield f"str? {param.name}_layout=None"
        for param in op.out * self.into:
            name = f"into_{param.name}"
            yield (
                f"{self._kind(param)}? {name}=None" if op.out[1:] else f"{self._kind(param)} {name}"
            )
        yield "str? impl=None"

    @property
    def schema(self) -> str:
        positional = self.positional
        arguments = [
            _declaration(param, self._kind(param), any(p.optional for p in positional[:index]))
            for index, param in enumerate(positional)
        ]
        results = ", ".join(["Tensor"] * len(self.returned))
        name = f"{torch_name(self.op.name)}.{self.name}".removesuffix(".default")
        results = results if len(self.returned) == 1 else f"({results})"
        return f"{name}({', '.join([*arguments, '*', *self._keywords()])}) -> {results}"


def overloads(op: Signature) -> Iterator[Overload]:
    """PyTorch takes the first that fits a call."""
    if extra_outputs(op):
        yield from overloads(without_extras(op))
    either = [param.name for param in op.inputs if param.may_be_number]
    only_those = all(
        param.name in either for param in op.params if param.is_array and param not in op.out
    )
    for into in (False, True) if op.out and not op.packs else (False,):
        for count in range(len(either) + (into or not only_those)):
            for numbers in itertools.combinations(reversed(either), count):
                yield Overload(op, numbers, into)


class Binder:
    """From an overload's arguments to the op's, by name."""

    def __init__(self, overload: Overload) -> None:
        self.op = op = overload.op
        self.positional = [param.name for param in overload.positional]
        self.choices = [(p, keyword) for p in op.inputs if (keyword := choice_keyword(p))]
        self.packed = [param.name for param in op.inputs if "packed" in param.takes]
        self.into = [param.name for param in op.out * overload.into]

    def __call__(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        given = dict(zip(self.positional, args, strict=False), **keywords)
        for param, keyword in self.choices:
            choice = given.pop(keyword, param.choices[0])
            if choice not in param.choices:
                raise ValueError(
                    f"{self.op.name}: {keyword} must be one of {param.choices}, not {choice!r}"
                )
            if given.get(param.name):
                given[param.name] = choice
            elif choice != param.choices[0]:
                raise ValueError(f"{self.op.name}: {keyword}={choice!r} needs {param.name}=True")
        for name in self.packed:
            if (layout := given.pop(f"{name}_layout", None)) is not None:
                given[name] = Packed(given.get(name), layout)
        for name in self.into:
            given[name] = given.pop(f"into_{name}", None)
        return {name: value for name, value in given.items() if value is not None}
