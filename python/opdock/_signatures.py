"""The built-in ops' signatures, from the build's ops.json. Reading them opens no context."""

import functools
import json
import os
from typing import NamedTuple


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
    def collective(self) -> bool:
        return any("comm" in param.takes for param in self.params)


def read(path: str) -> list[Signature]:
    with open(path, encoding="utf-8") as file:
        ops = json.load(file)
    return [Signature(op["name"], op["help"], [Param(**p) for p in op["params"]]) for op in ops]


@functools.cache
def builtin() -> list[Signature]:
    return read(os.path.join(os.path.dirname(__file__), "ops.json"))
