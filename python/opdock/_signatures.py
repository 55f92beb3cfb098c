"""The built-in ops' signatures, from the build's ops.json. Reading them opens no context."""

import functools
import itertools
import json
import os
from typing import Any, NamedTuple

_UPDATED, _CONDITIONAL, _KEYWORD = 1, 2, 8  # of a parameter's traits


class Param(NamedTuple):
    name: str
    output: bool
    help: str
    takes: list[str]  # of "absent", "tensor", "bool", "int", "float", "enum", "comm" and "packed"
    default: bool | int | float | str | None
    traits: int  # the bits that opdock/types.h gives
    choices: list[str]
    choice_name: str  # of their enum, if it has one

    @property
    def optional(self) -> bool:
        return "absent" in self.takes

    @property
    def names_dtype(self) -> bool:
        return "i64" in self.choices

    @property
    def is_array(self) -> bool:
        """Whether it may be a tensor or a packed weight."""
        return "tensor" in self.takes or "packed" in self.takes

    @property
    def may_be_number(self) -> bool:
        """Whether it takes a number in place of a tensor."""
        return "tensor" in self.takes and any(tag in self.takes for tag in ("float", "int", "bool"))

    @property
    def updated(self) -> bool:
        return bool(self.traits & _UPDATED)

    @property
    def conditional(self) -> bool:
        return bool(self.traits & _CONDITIONAL)


class Signature(NamedTuple):
    name: str
    help: str
    params: list[Param]

    @property
    def inputs(self) -> list[Param]:
        """And options."""
        return [param for param in self.params if not param.output]

    @property
    def outputs(self) -> list[Param]:
        return [param for param in self.params if param.output]

    @property
    def out(self) -> list[Param]:
        """The outputs that `out` holds."""
        return [param for param in self.outputs if not param.updated]

    @property
    def positional(self) -> list[Param]:
        """The parameters that may go by position, as op.c finds them."""
        found = []
        for param, following in itertools.zip_longest(self.params, self.params[1:]):
            if param.traits & _KEYWORD:
                break
            before_option = following and not following.output and not following.is_array
            if not param.output or param.updated or (param.name == "out" and before_option):
                found.append(param)
        return found

    @property
    def keyword_only(self) -> list[Param]:
        """The parameters that go by name, apart from those in `out`."""
        others = self.positional + self.out
        return [param for param in self.params if param not in others]

    @property
    def packs(self) -> bool:
        return any("packed" in param.takes for param in self.outputs)

    @property
    def collective(self) -> bool:
        return any("comm" in param.takes for param in self.params)


def parse(op: dict[str, Any]) -> Signature:
    """From an entry of ops.json, or from `Op.signature`."""
    return Signature(op["name"], op["help"], [Param(**param) for param in op["params"]])


def read(path: str) -> list[Signature]:
    with open(path, encoding="utf-8") as file:
        return [parse(op) for op in json.load(file)]


@functools.cache
def builtin() -> list[Signature]:
    return read(os.path.join(os.path.dirname(__file__), "ops.json"))
