"""A bar chart of speed ratios as SVG. It brings its own background, so it reads the same on light and dark pages."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from html import escape

_COLOURS = ("#0b69b7", "#e08a00", "#1a9873", "#b8569a")
_INK, _GRID, _PAPER = "#1f2328", "#d8dee4", "#ffffff"
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 640, 124, 48, 62, 32
_BAR, _GAP = 13, 10
_TITLE = "netfold's speed over that of the fastest correct peer"


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def draw(series: Mapping[str, Mapping[str, float | None]]) -> str:
    """`series` maps each name in the legend to the ratios by row. None is a ratio that could not be measured."""
    rows = list(dict.fromkeys(row for ratios in series.values() for row in ratios))
    largest = max([1, *(ratio for ratios in series.values() for ratio in ratios.values() if ratio)])
    step = 0.5 * math.ceil(largest / 5)
    ticks = math.ceil(largest / step)
    scale = (_WIDTH - _LEFT - _RIGHT) / (ticks * step)
    pitch = _BAR * len(series) + _GAP
    bottom = _TOP + pitch * len(rows)

    shapes, labels = [], [_text(16, 26, _TITLE, 'font-size="15" font-weight="bold"')]
    for tick in range(ticks + 1):
        x = _LEFT + tick * step * scale
        shapes.append(_box(x - 0.5, _TOP, 1, bottom - _TOP, _GRID))
        labels.append(_text(x, bottom + 18, f"{tick * step:g}×", 'text-anchor="middle"'))
    for place, row in enumerate(rows):
        labels.append(_text(_LEFT - 8, _TOP + (place + 0.5) * pitch + 4, row, 'text-anchor="end"'))
    for index, ((name, ratios), colour) in enumerate(zip(series.items(), itertools.cycle(_COLOURS))):
        shapes.append(_box(_LEFT + 100 * index, 40, 11, 11, colour))
        labels.append(_text(_LEFT + 100 * index + 16, 50, name))
        for row, ratio in ratios.items():
            y = _TOP + rows.index(row) * pitch + _GAP / 2 + index * _BAR
            shapes.append(_box(_LEFT, y, (ratio or 0) * scale, _BAR - 1, colour))
            x = _LEFT + max(ratio or 0, 1) * scale + 5  # clear of the line at 1
            labels.append(_text(x, y + _BAR - 3, f"{ratio:.2f}" if ratio else "none", 'font-size="11"'))
    shapes.append(_box(_LEFT + scale - 0.75, _TOP - 3, 1.5, bottom - _TOP + 6, _INK))

    height = bottom + _BOTTOM
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}"'
            f' viewBox="0 0 {_WIDTH} {height}" role="img" font-family="sans-serif" font-size="12" fill="{_INK}">',
            f"<title>{_TITLE}</title>",
            f'<rect width="{_WIDTH}" height="{height}" rx="8" fill="{_PAPER}"/>',
            *shapes,
            *labels,
            "</svg>\n",
        ]
    )
