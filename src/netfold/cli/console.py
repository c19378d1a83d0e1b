"""All that the commands print. Reports go to standard output, and notes and errors to standard error."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from netfold.names import printable

_WIDEST_COLUMN = 120  # in a pipe; a longer cell shifts the rest of its own row, and pads no other


def show(text: str = "") -> None:
    print(_printable_lines(text), flush=True)


def note(text: str) -> None:
    print(_printable_lines(f"note: {text}"), file=sys.stderr)


def error(text: str) -> None:
    print(_printable_lines(f"error: {text}"), file=sys.stderr)


def show_json(report: Any) -> None:
    """NaN and the infinities become null, since JSON has no such numbers."""
    print(json.dumps(_finite(report), indent=2))


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose heading starts with `>` is set flush right."""
    headings = [column.removeprefix(">") for column in columns]
    right = [column.startswith(">") for column in columns]
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    if sys.stdout.isatty():
        _show_rich_table(headings, right, cells)
        return
    widths = [max(len(cell) for cell in column if len(cell) <= _WIDEST_COLUMN) for column in zip(headings, *cells)]
    for row in (headings, *cells):
        padded = (cell.rjust(width) if flush else cell.ljust(width) for cell, width, flush in zip(row, widths, right))
        print("  ".join(padded).rstrip())


def show_counts(**columns: Mapping[str, int]) -> None:
    """How many of each op there are in each column, and in all."""
    labels = dict.fromkeys(label for counts in columns.values() for label in counts)
    rows = [(label, *(counts.get(label, 0) for counts in columns.values())) for label in labels]
    totals = ("total", *(sum(counts.values()) for counts in columns.values()))
    show_table(["op", *(f">{heading}" for heading in columns)], [*rows, totals])


def quantity(number: float, unit: str = "") -> str:
    """Three digits with a decimal prefix, as in 8.21 GFLOP."""
    prefixes = ["", "k", "M", "G", "T"]
    while number >= 999.5 and len(prefixes) > 1:
        number, prefixes = number / 1000, prefixes[1:]
    return f"{number:.3g} {prefixes[0]}{unit}".rstrip()


def duration(seconds: float) -> str:
    for unit, length in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= 0.9995 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds * 1e6:.3g} us"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _show_rich_table(headings: list[str], right: list[bool], cells: list[list[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading, flush in zip(headings, right):
        table.add_column(Text(heading), justify="right" if flush else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    Console().print(table)


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _finite(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _finite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_finite(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item
