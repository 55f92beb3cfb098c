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

from ._packed import Packed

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
    kinds += ["Packed"] * ("packed" in param.takes)
    kinds += [f"Literal{param.choices}"] * bool(param.choices)
    return " | ".join(map(str, kinds + ["None"] * (param.optional and param.default is None)))


def _results(op: Signature, lead: Param | None) -> str:
    if any(param.optional for param in op.outputs):  # their number depends on the call
        return "Any"
    array = "Any" if lead and "tensor" not in lead.takes else "_A"
    kinds = ["Packed" if "packed" in param.takes else array for param in op.outputs]
    return kinds[0] if len(kinds) == 1 else f"tuple[{', '.join(kinds)}]"


def _definition(op: Signature, lead: Param | None) -> str:
    """The results have the type of `lead`, or without one, of `out`."""
    given = f"tuple[{', '.join(['_A | None'] * len(op.out))}]"
    if not [param for param in op.out[1:] if not param.optional]:
        given = f"_A | {given}" if op.out[1:] else "_A"
    out = f"out: {given}" if lead is None else "out: None = None"

    def declared(param: Param) -> str:
        if "comm" in param.takes:
            return "self"
        if param in op.out:
            return out
        before_lead = lead is not None and op.params.index(param) < op.params.index(lead)
        if param is lead and "tensor" in param.takes:
            kind = "_A"
        elif before_lead and {"tensor", "float"} <= set(param.takes):
            kind = "float"
        else:
            kind = _type(param)
        return f"{param.name}: {kind}" + f" = {param.default!r}" * param.optional

    arguments = [*map(declared, op.positional), "*", *map(declared, op.keyword_only)]
    arguments += [out] * (_takes_out(op) and out not in arguments) + ["impl: str | None = None"]
    return f"def {op.name}({', '.join(arguments)}) -> {_results(op, lead)}:\n    {op.help!r}\n"


def _takes_out(op: Signature) -> bool:
    return any("tensor" in param.takes for param in op.out)


def _overloads(op: Signature) -> str:
    """An array may lead if only numbers can stand before it."""
    leads: list[Param | None] = [None] * _takes_out(op)
    for param in (each for each in op.params if each.is_array and each not in op.out):
        leads.append(param)
        if "float" not in param.takes:
            break
    return "".join("@overload\n" * (len(leads) > 1) + _definition(op, lead) for lead in leads)


def main() -> None:
    ops = read(sys.argv[1])
    print(_HEAD)
    print(f"__all__ = {[op.name for op in ops if not op.collective]}\n")
    print("".join(_overloads(op) for op in ops if not op.collective))
    methods = "".join(_overloads(op) for op in ops if op.collective).splitlines()
    print("class Collectives:", *(f"    {line}" for line in methods), sep="\n")


if __name__ == "__main__":
    main()
