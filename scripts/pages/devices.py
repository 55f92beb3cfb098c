"""Rewrites the section of docs/devices.md for each kind of device that this machine has.

PYTHONPATH=scripts python -m pages.devices build/lib/libopdock.so
"""

import ctypes
import json
import sys
from collections.abc import Iterable
from ctypes import byref, c_char_p, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[2] / "docs" / "devices.md"
_GROUPS = {
    "bool": ["bool"],
    "integers": [f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)],
    "floats": ["f16", "bf16", "f32", "f64"],
    "fp8": ["f8e4m3", "f8e5m2"],
}


class _OpInfo(ctypes.Structure):
    _fields_ = (
        ("counts", c_uint32 * 2),
        ("pointers", c_void_p * 4),
        ("class_count", c_uint32),
        ("typical", ctypes.CFUNCTYPE(None, c_uint32, c_char_p, c_char_p, c_size_t)),
    )


class _Case(ctypes.Structure):
    _fields_ = (("size", c_uint32), ("count", c_uint32), ("op", c_void_p), ("args", c_void_p))


class Engine:
    """Through the C API, which can explain a call without its arrays."""

    def __init__(self, library: Path) -> None:
        self._api = ctypes.CDLL(str(library))
        self._api.opdock_last_error.restype = c_char_p
        self._api.opdock_op_describe.restype = ctypes.POINTER(_OpInfo)
        self._context = self._get("open", None)
        self.listing = self._json("list", self._context)

    def _get(self, function: str, *args: Any) -> c_void_p:
        result = c_void_p()
        if self._api[f"opdock_{function}"](*args, byref(result)):
            raise ValueError(self._api.opdock_last_error().decode())
        return result

    def _json(self, function: str, *args: Any) -> Any:
        text = self._get(function, *args)
        parsed = json.loads(ctypes.string_at(text))
        self._api.opdock_text_free(text)
        return parsed

    def explain(self, device: str, op: str, dtype: str) -> Any:
        """A typical call, or None if the op has none of that dtype."""
        handle, text = self._get("op_find", self._context, op.encode()), ctypes.c_buffer(256)
        self._api.opdock_op_describe(handle).contents.typical(0, dtype.encode(), text, len(text))
        try:
            parsed = self._get("case_parse", self._context, op.encode() + b" " + text.value)
        except ValueError:
            return None
        case = ctypes.cast(parsed, ctypes.POINTER(_Case)).contents
        opened = self._get("device_open", self._context, device.encode())
        explained = self._json("explain", opened, handle, c_void_p(case.args), case.count, None)
        self._api.opdock_case_free(parsed)
        return explained


def _code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _table(head: list[str], rows: Iterable[Iterable[str]]) -> str:
    cells = [head, ["---"] * len(head), *rows]
    return "".join(f"| {' | '.join(c.replace('|', '&#124;') for c in row)} |\n" for row in cells)


def _ops(engine: Engine, kind: str) -> str:
    alike: dict[tuple[str, str], list[str]] = {}
    for op in (each["name"] for each in engine.listing["ops"]):
        dtypes, impls = [], set()
        for group, members in _GROUPS.items():
            calls = {dtype: engine.explain(kind, op, dtype) for dtype in members}
            taken = [dtype for dtype, call in calls.items() if call and call["chosen"]]
            dtypes += [group] if taken == members else [f"`{dtype}`" for dtype in taken]
            impls |= {each["name"] for dtype in taken for each in calls[dtype]["candidates"]}
        own = sorted(impl.removeprefix(f"{kind}/") for impl in impls if impl.startswith(f"{kind}/"))
        alike.setdefault((", ".join(dtypes) or "none", _code(own)), []).append(op)
    rows = ((_code(ops), *cells) for cells, ops in alike.items())
    return _table(["ops", "dtypes", "implementations"], rows)


def _spelled(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    large = isinstance(value, int) and value >= 1 << 20 and value.bit_count() == 1
    return f"2^{value.bit_length() - 1}" if large and isinstance(value, int) else str(value)


def _values(flag: dict[str, Any]) -> str:
    if flag["type"] == "int":
        return f"{flag['min']} to {_spelled(flag['max'])}"
    return ", ".join(flag.get("choices", ("false", "true")))


def section(engine: Engine, kind: str) -> str:
    flags = (
        (f"`{flag['name']}`", _spelled(flag["default"]), _values(flag), flag["help"])
        for flag in engine.listing["flags"]
        if flag["name"].startswith(f"{kind}.")
    )
    return f"\n{_ops(engine, kind)}\n{_table(['flag', 'default', 'values', 'is'], flags)}"


def updated(page: str, engine: Engine, kind: str) -> str:
    head = f"{kind}\n"
    parts = page.split("\n## ")
    return "\n## ".join(head + section(engine, kind) if p.startswith(head) else p for p in parts)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    engine, page = Engine(Path(sys.argv[1]).absolute()), PAGE.read_text()
    for kind in {device["name"].partition(":")[0] for device in engine.listing["devices"]}:
        page = updated(page, engine, kind)
    PAGE.write_text(page)


if __name__ == "__main__":
    main()
