"""Draws the README's charts from ranges of ratios, which `pages.figures` computes."""

import math
import re
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

_COLORS = ("#2a7ab9", "#c8742b")  # by device
_WIDTH, _TOP, _PITCH = 900, 52, 22
_LABELS_END, _ONE, _DOUBLING = 300, 340, 72


class Bar(NamedTuple):
    op: str
    device: str
    peer: str
    lowest: str
    highest: str


def _x(ratio: float) -> float:
    return round(_ONE + _DOUBLING * math.log2(ratio), 1)


def _text(x: float, y: float, words: str, more: str = "") -> str:
    plain = re.sub(r"\[|\]\([^)]*\)|`", "", words)
    return f'<text x="{x}" y="{y}"{more}>{escape(plain)}</text>'


def draw(title: str, rows: Sequence[Bar]) -> str:
    """A single figure is drawn as a bar from 1."""
    devices = list(dict.fromkeys(row.device for row in rows))
    bottom = _TOP + _PITCH * (len(rows) + len(devices) - 1)
    parts = [_text(_ONE, 22, title)]
    for ratio in (1, 2, 4, 8, 16, 32):
        shade = "#444" if ratio == 1 else "#e2e2e2"
        parts.append(f'<path d="M{_x(ratio)} {_TOP - 18}V{bottom - 8}" stroke="{shade}"/>')
        parts.append(_text(_x(ratio), bottom + 8, f"{ratio}x", ' text-anchor="middle"'))
    for index, (op, device, peer, least, most) in enumerate(rows):
        group = devices.index(device)
        y, color = _TOP + _PITCH * (index + group), _COLORS[group % len(_COLORS)]
        if not index or rows[index - 1].device != device:
            parts.append(_text(12, y, device, f' font-weight="bold" fill="{color}"'))
        start, label = (1, most) if least == most else (float(least), f"{least} to {most}")
        start, end = _x(start), _x(float(most))
        parts.append(_text(_LABELS_END, y, op, ' text-anchor="end"'))
        parts.append(f'<path d="M{start} {y - 4}H{end}" stroke="{color}" stroke-width="12"/>')
        parts.append(_text(round(end + 6, 1), y, f"{label}, {peer}", ' fill="#555"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + 20}" '
            'font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
