"""The shape function of any op, from the op's own `infer`.

That knows only numbers. So a call is inferred at its symbols' example values, and again with each
symbol changed to several others, near and far. A length that follows every change is that symbol,
or an exact fraction of it. A symbol that a result depends on in any other way, or that cannot be
changed, is fixed at its value by a guard."""

import contextlib
import itertools
import operator
from collections.abc import Mapping
from typing import Any

import torch

from .. import _core
from .._context import default_context
from .._library import DTYPE_NAMES
from .._packed import Packed, origin_of
from .._signatures import Signature

Values = dict[str, int]  # by a symbol's text
Outputs = dict[str, tuple[str, tuple[int, ...]]]  # the dtypes and shapes of those that are made
Place = tuple[str, int]  # an output and an axis
Lengths = dict[Place, int]

DTYPES = {
    short: getattr(torch, name)
    for short, name in zip(_core.TYPES, DTYPE_NAMES, strict=True)
    if short != "?"
}
_SHORT_NAMES = {dtype: short for short, dtype in DTYPES.items()}
_ROUND_LENGTH = 5040  # stands for one that depends on data, as it has many divisors
_FAR = 1 << 16  # a factor that shows a length which changes only now and then
_MOST_TIED = 4  # the most symbols that are tried together, short of all that are equal


def _short_name(op: str, name: str, dtype: Any) -> str:
    if dtype not in _SHORT_NAMES:
        raise TypeError(f"{op}: {name} has the dtype {dtype}, which opdock lacks")
    return _SHORT_NAMES[dtype]


class _Call:
    def __init__(self, op: Signature, arguments: Mapping[str, Any]) -> None:
        self.op = op
        self.symbols: dict[str, Any] = {}
        self.constants: list[int] = []
        self.given = {name for name, value in arguments.items() if value is not None}
        # The case is written once, since a guard may later turn a symbol's text into a number.
        words = (f"{n}={self.word(n, x)}" for n, x in arguments.items() if n in self.given)
        self.template = " ".join([op.name, *words])

    def word(self, name: str, value: Any) -> str:
        """As a case spells it, with a field for each symbol."""
        if isinstance(value, Packed):
            return origin_of(value.layout)
        if isinstance(value, torch.Tensor):
            lengths = ",".join(self.word(name, length) for length in value.shape)
            return f"{self.word(name, value.dtype)}[{lengths}]"
        if isinstance(value, torch.dtype):
            return _short_name(self.op.name, name, value)
        if isinstance(value, str):
            (choices,) = (param.choices for param in self.op.params if param.name == name)
            if value not in choices:
                raise ValueError(f"{self.op.name}: {name} must be one of {choices}, not {value!r}")
            return value
        if isinstance(value, torch.SymInt):
            self.symbols.setdefault(str(value), value)
            return f"{{{list(self.symbols).index(str(value))}}}"
        self.constants += [value] * (type(value) is int)
        return "1.0" if isinstance(value, torch.SymFloat) else str(value).lower()

    def infer(self, values: Values) -> Outputs:
        case = self.template.format(*(values[text] for text in self.symbols))
        parsed = default_context()._engine.parse(case)
        made = (param.name for param in self.op.outputs if param.name not in self.given)
        return {name: parsed[name][:2] for name in made if parsed[name]}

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

    def changes(self, text: str, values: Values) -> tuple[set[str], dict[int, Outputs]]:
        """The fewest symbols that must change with this one, and the outputs by their new value."""
        old = values[text]
        near = (2 * old, old + 1, old - 1, old // 2, 3 * old)
        equal = [other for other in values if other != text and values[other] == old]
        sizes = [*range(min(len(equal), _MOST_TIED)), len(equal)]
        for others in (group for size in sizes for group in itertools.combinations(equal, size)):
            group, found = {text, *others}, {}
            for new in (*near, 2, 64 * old, _FAR * old):
                with contextlib.suppress(ValueError):
                    if new > 1 and new != old:
                        found[new] = self.infer(values | dict.fromkeys(group, new))
            if found:
                return group, found
        return {text}, {}


def _lengths(outputs: Outputs) -> Lengths:
    return {(name, axis): n for name, (_, shape) in outputs.items() for axis, n in enumerate(shape)}


def _followers(old: int, lengths: Lengths, changed: dict[int, Outputs]) -> set[Place] | None:
    """The lengths that are a symbol or an exact fraction of it. None if another depends on it."""
    after = {new: _lengths(outputs) for new, outputs in changed.items()}
    if not after or any(each.keys() != lengths.keys() for each in after.values()):
        return None
    moved = {place for each in after.values() for place, n in lengths.items() if each[place] != n}
    for place in moved:
        divisor = old // lengths[place] if lengths[place] else 1
        if not divisor or lengths[place] * divisor != old:
            return None
        multiples = [new for new in after if new % divisor == 0]  # a guard keeps the others out
        if not multiples or any(after[new][place] * divisor != new for new in multiples):
            return None
    return moved


def infer(op: Signature, arguments: Mapping[str, Any]) -> dict[str, tuple[Any, list[Any]]]:
    """The dtype and the shape of each output that the call makes."""
    call = _Call(op, arguments)
    values, outputs = call.example()
    lengths = _lengths(outputs)
    followed: dict[Place, set[str]] = {}
    for text, symbol in call.symbols.items() if outputs else ():
        group, changed = call.changes(text, values)
        moved = _followers(values[text], lengths, changed)
        if moved is None:
            torch._check(symbol == values[text])
            continue
        for place in moved:
            followed[place] = followed.get(place, group) & group or group
    symbolic = dict(lengths)
    for place, group in followed.items():
        symbol, divisor = call.symbols[min(group)], values[min(group)] // (lengths[place] or 1)
        if divisor > 1:
            torch._check(symbol % divisor == 0)
        symbolic[place] = symbol // divisor if divisor > 1 else symbol
    return {
        name: (DTYPES[dtype], [symbolic[name, axis] for axis in range(len(shape))])
        for name, (dtype, shape) in outputs.items()
    }


def fixed(length: Any) -> int:
    """A symbol's value, with a guard."""
    return operator.index(length)


def plan_packed(op: str, device: Any, arguments: Mapping[str, Any]) -> tuple[int, Any]:
    """The size and layout of what a call packs, which depend on the device. A tensor may be given
    as its dtype and shape."""
    context, given = default_context(), dict(arguments)
    for name, value in arguments.items():
        value = (value.dtype, value.shape) if isinstance(value, torch.Tensor) else value
        if isinstance(value, tuple):
            dtype, shape = _short_name(op, name, value[0]), tuple(map(fixed, value[1]))
            given[name] = context._engine.placeholder(dtype, shape, str(device))
    ((_, _, (nbytes,), layout),), _ = context._find(op)[0].plan(**given)
    return nbytes, layout
