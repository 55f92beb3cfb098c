"""write_stubs.py OPS.JSON: prints opdock/_ops.pyi, the types of the built-in ops' functions."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opdock._signatures import Param, Signature, read
else:  # the package cannot be imported until its extension is built
    sys.path.append(str(Path(__file__).with_name("opdock")))
    from _signatures import Param, Signature, read

_HEAD = '''"""Generated from the ops' signatures.

A result has the type of `out`, or else of the first array."""

from typing import Any, Literal, Protocol, TypeVar, overload

class _Shaped(Protocol):
    @property
    def shape(self) -> Any: ...

_A = TypeVar("_A", bound=_Shaped)
'''


def _type(param: Param) -> str:
    if param.names_dtype:
        return "object"
    number = next((tag for tag in ("float", "int", "bool") if tag in param.takes), None)
    kinds = ["_Shaped"] * ("tensor" in param.takes) + [number] * bool(number)
    kinds += [f"Literal{param.choices}"] * bool(param.choices)
    return " | ".join(map(str, kinds + ["None"] * (param.optional and param.default is None)))


def _definition(op: Signature, lead: Param | None) -> str:
    """The results have the type of `lead`, or without one, of `out`."""
    count = len(op.outputs)
    given = "_A" if count == 1 else f"tuple[{', '.join(['_A | None'] * count)}]"
    out = f"out: {given}" if lead is None else "out: None = None"
    arguments, before_lead = [], lead is not None
    for param in op.params:
        before_lead &= param is not lead
        if "comm" in param.takes:
            arguments.append("self")
        elif param.output:
            arguments += [out] * (not op.params[-1].output)  # by position, as options follow
        else:
            number = before_lead and "tensor" in param.takes
            kind = "_A" if param is lead else "float" if number else _type(param)
            arguments.append(f"{param.name}: {kind}" + f" = {param.default!r}" * param.optional)
    arguments += ["*", *[out] * (out not in arguments), "impl: str | None = None"]
    results = "_A" if count == 1 else f"tuple[{', '.join(['_A'] * count)}]"
    return f"@overload\ndef {op.name}({', '.join(arguments)}) -> {results}:\n    {op.help!r}\n"


def _overloads(op: Signature) -> str:
    """An array may lead if only numbers can stand before it."""
    leads = []
    for param in (each for each in op.inputs if "tensor" in each.takes):
        leads.append(param)
        if "float" not in param.takes:
            break
    return "".join(_definition(op, lead) for lead in (None, *leads))


def main() -> None:
    ops = read(sys.argv[1])
    print(_HEAD)
    print(f"__all__ = {[op.name for op in ops if not op.collective]}\n")
    print("".join(_overloads(op) for op in ops if not op.collective))
    methods = "".join(_overloads(op) for op in ops if op.collective).splitlines()
    print("class Collectives:", *(f"    {line}" for line in methods), sep="\n")


if __name__ == "__main__":
    main()
