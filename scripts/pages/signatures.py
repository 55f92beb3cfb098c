"""Rewrites the table of signatures in docs/ops.md.

PYTHONPATH=build/python:scripts python -m pages.signatures
"""

from pathlib import Path

from opdock._signatures import Param, Signature, builtin

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"
_HEAD = "| op | inputs and options | outputs | is |\n|---|---|---|---|\n"


def _spelled(param: Param) -> str:
    if not param.optional:
        return param.name
    return f"{param.name}?" if param.default is None else f"{param.name}={param.default}".lower()


def _row(op: Signature) -> str:
    inputs, outputs = (", ".join(map(_spelled, each)) for each in (op.inputs, op.outputs))
    return f"| `{op.name}` | `{inputs}` | `{outputs}` | {op.help.replace('*', '&times;')} |\n"


def updated(page: str) -> str:
    before, _, rest = page.partition(_HEAD)
    return f"{before}{_HEAD}{''.join(map(_row, builtin()))}\n" + rest.partition("\n\n")[2]


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
