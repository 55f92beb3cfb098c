"""The shape function of any op, from the op's own `infer`.

That knows only numbers. So a call is inferred at its symbols' example values, and again with each
symbol changed. A length that follows the change is that symbol. A symbol that a result depends on
in any other way, or that cannot be changed, is fixed at its value by a guard."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .. import _core
from .._context import default_context
from .._library import DTYPE_NAMES
from .._signatures import Signature

Values = dict[str, int]  # by a symbol's text
Outputs = list[tuple[str, tuple[int, ...]]]  # their dtypes and shapes

_DTYPES = {
    short: getattr(torch, name)
    for short, name in zip(_core.TYPES, DTYPE_NAMES, strict=True)
    if short != "?"
}
_SHORT_NAMES = {dtype: short for short, dtype in _DTYPES.items()}
_ROUND_LENGTH = 5040  # stands for one that depends on data, as it has many divisors
_MOST_TIED = 4  # the most symbols that are tried together, short of all that are equal


class _Call:
    def __init__(self, op: Signature, arguments: Mapping[str, Any]) -> None:
        self.op = op
        self.arguments = {name: value for name, value in arguments.items() if value is not None}
        integers = [
            each
            for value in self.arguments.values()
            for each in (value.shape if isinstance(value, torch.Tensor) else [value])
        ]
        self.symbols = {str(n): n for n in integers if isinstance(n, torch.SymInt)}
        self.constants = [n for n in integers if type(n) is int]

    def word(self, name: str, value: Any, values: Values) -> str:
        """As a case spells it."""
        if isinstance(value, torch.Tensor):
            lengths = ",".join(self.word(name, length, values) for length in value.shape)
            return f"{self.word(name, value.dtype, values)}[{lengths}]"
        if isinstance(value, torch.dtype):
            if value not in _SHORT_NAMES:
                raise TypeError(f"{self.op.name}: {name} has the dtype {value}, which opdock lacks")
            return _SHORT_NAMES[value]
        if isinstance(value, str):
            (choices,) = (param.choices for param in self.op.params if param.name == name)
            if value not in choices:
                raise ValueError(f"{self.op.name}: {name} must be one of {choices}, not {value!r}")
            return value
        if isinstance(value, torch.SymInt):
            return str(values[str(value)])
        return "1.0" if isinstance(value, torch.SymFloat) else str(value).lower()

    def infer(self, values: Values) -> Outputs:
        words = (f"{name}={self.word(name, each, values)}" for name, each in self.arguments.items())
        parsed = default_context()._engine.parse(" ".join([self.op.name, *words]))
        return [parsed[output.name][:2] for output in self.op.outputs]

    def example(self) -> tuple[Values, Outputs]:
        """Symbols that have no example value get one that makes the call valid."""
        hints = {text: symbol.node.hint for text, symbol in self.symbols.items()}
        others = [n for n in (*hints.values(), *self.constants) if n and n > 0]
        errors = []
        for stand_in in [_ROUND_LENGTH, *others * (None in hints.values())]:
            values = {text: stand_in if n is None else int(n) for text, n in hints.items()}
            try:
                return values, self.infer(values)
            except ValueError as error:
                errors.append(error)
        raise errors[0]

    def changes(self, text: str, values: Values) -> Iterator[tuple[set[str], int, Outputs]]:
        """The valid calls in which the symbol has a new value, with the fewest others first."""
        old = values[text]
        equal = [other for other in values if other != text and values[other] == old]
        sizes = [*range(min(len(equal), _MOST_TIED)), len(equal)]
        for others in (group for size in sizes for group in itertools.combinations(equal, size)):
            for new in (2 * old, old + 1, old - 1, old // 2, 3 * old):
                group = {text, *others}
                with contextlib.suppress(ValueError):
                    if new > 1 and new != old:
                        yield group, new, self.infer(values | dict.fromkeys(group, new))


def _lengths(outputs: Outputs) -> dict[tuple[int, int], int]:
    """By output and axis."""
    return {(i, axis): n for i, (_, shape) in enumerate(outputs) for axis, n in enumerate(shape)}


def infer(op: Signature, arguments: Mapping[str, Any]) -> list[tuple[Any, list[Any]]]:
    """The dtype and the shape of each output."""
    call = _Call(op, arguments)
    values, outputs = call.example()
    lengths = _lengths(outputs)
    followed: dict[tuple[int, int], set[str]] = {}
    for text, symbol in call.symbols.items():
        group, new, changed = next(call.changes(text, values), ({text}, 0, []))
        after = _lengths(changed)
        moved = [place for place, n in lengths.items() if after.get(place) != n]
        if after.keys() != lengths.keys() or any(
            (lengths[p], after[p]) != (values[text], new) for p in moved
        ):
            torch._check(symbol == values[text])
            continue
        for place in moved:
            followed[place] = followed.get(place, group) & group or group
    symbolic = lengths | {place: call.symbols[min(group)] for place, group in followed.items()}
    return [
        (_DTYPES[dtype], [symbolic[i, axis] for axis in range(len(shape))])
        for i, (dtype, shape) in enumerate(outputs)
    ]
