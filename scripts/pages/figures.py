"""Writes the measurements of docs/figures.yaml into the manual: each page's tables, the README's
ranges, and its charts.

PYTHONPATH=scripts python -m pages.figures
"""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]

from . import chart

ROOT = Path(__file__).parents[2]
DATA = ROOT / "docs" / "figures.yaml"
_BLOCK = re.compile(r"^(<!-- figures: (\S+) -->\n).*?^(<!-- end -->)$", re.MULTILINE | re.DOTALL)
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_LINE_WIDTH = 110


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.split("|")]


def _markdown(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (
        "|".join(["", *(f" {c} " if c else " " for c in row), "\n"]) for row in (columns, *rows)
    )
    return "".join([head, "|---" * len(columns) + "|\n", *body])


def _value(number: str) -> float:
    return float(number.replace(",", ""))


@dataclass(frozen=True)
class Table:
    caption: str
    columns: list[str]
    rows: list[list[str]]
    notes: str

    @classmethod
    def parse(cls, name: str, entry: Mapping[str, Any], hardware: Mapping[str, str]) -> "Table":
        if unknown := entry.keys() - {"hardware", "command", "runs", "columns", "rows", "notes"}:
            raise ValueError(f"{name}: unknown keys {sorted(unknown)}")
        columns = _cells(entry["columns"])
        rows = [_cells(line) for line in entry["rows"].splitlines()]
        for row in rows:
            if len(row) != len(columns):
                raise ValueError(f"{name}: row {row[0]} has {len(row)} cells, not {len(columns)}")
        commands = [entry["command"]] if isinstance(entry["command"], str) else entry["command"]
        # No-break spaces keep each command on one line while the caption is wrapped.
        quoted = " and ".join(f"`{command}`".replace(" ", "\xa0") for command in commands)
        caption = f"Measured on {hardware[entry['hardware']]} by {quoted}. {entry.get('runs', '')}"
        caption = textwrap.fill(caption, _LINE_WIDTH, break_on_hyphens=False).replace("\xa0", " ")
        return cls(caption, columns, rows, entry.get("notes", "").strip())

    def markdown(self) -> str:
        notes = f"\n{self.notes}\n" if self.notes else ""
        return f"{_markdown(self.columns, self.rows)}\n{self.caption}\n{notes}"


def _figures(table: Table, source: Mapping[str, Any]) -> list[str]:
    """The numbers in the cells that one source of a range selects, as the table spells them."""
    if missing := set(source["columns"]) - set(table.columns):
        raise ValueError(f"{source['table']}: no columns {sorted(missing)}")
    found: list[str] = []
    for row in table.rows:
        if re.search(source.get("rows", ""), " | ".join(row)):
            cells = " ".join(row[table.columns.index(column)] for column in source["columns"])
            numbers = _NUMBER.findall(re.sub(r"\(.*?\)", "", cells))
            found += sorted(numbers, key=_value)[:1] if source.get("fastest_peer") else numbers
    if not found:
        raise ValueError(f"{source['table']}: a range selects no figure: {source}")
    return found


def span(tables: Mapping[str, Table], sources: Iterable[Mapping[str, Any]]) -> tuple[str, str]:
    """The lowest and the highest figure of a range."""
    found = [number for source in sources for number in _figures(tables[source["table"]], source)]
    return min(found, key=_value), max(found, key=_value)


def _dashed(lowest: str, highest: str) -> str:
    return lowest if lowest == highest else f"{lowest}\N{EN DASH}{highest}"


def generate() -> dict[Path, str]:
    """What each page, and each chart, should hold."""
    data = yaml.safe_load(DATA.read_text())
    tables = {
        name: Table.parse(name, entry, data["hardware"]) for name, entry in data["tables"].items()
    }
    bars, models = (
        [chart.Bar(x["op"], x["device"], x["peer"], *span(tables, x["range"])) for x in data[key]]
        for key in ("headlines", "models")
    )
    ranges = {name: _dashed(*span(tables, of)) for name, of in data["summary"]["ranges"].items()}

    blocks = {name: table.markdown() for name, table in tables.items()}
    blocks["headlines"] = _markdown(
        ["op", "device", "peer", "ratio"],
        ([bar.op, bar.device, bar.peer, _dashed(bar.lowest, bar.highest)] for bar in bars),
    )
    blocks["summary"] = data["summary"]["text"].format_map(ranges)

    pages = {path: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
    uses = Counter(match[2] for text in pages.values() for match in _BLOCK.finditer(text))
    if unknown := uses.keys() - blocks.keys():
        raise ValueError(f"the pages name tables that {DATA.name} lacks: {sorted(unknown)}")
    if misplaced := [name for name in blocks if uses[name] != 1]:
        raise ValueError(f"each table must stand in the pages exactly once: {misplaced}")
    files = {
        path: _BLOCK.sub(lambda match: f"{match[1]}\n{blocks[match[2]]}\n{match[3]}", text)
        for path, text in pages.items()
    }
    charts = {
        "speed.svg": chart.draw("Times faster than the peer, slowest to fastest case", bars),
        "models.svg": chart.draw("Times faster than llama.cpp, or transformers in bf16", models),
    }
    return files | {ROOT / "docs" / name: text for name, text in charts.items()}


def main() -> None:
    for path, text in generate().items():
        if not path.exists() or text != path.read_text():
            path.write_text(text)
            print(f"wrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
