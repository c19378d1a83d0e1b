"""Places boxes in rows, from the inputs down.

All the long edges that leave a box share one trunk, which takes room in each row that it passes. So no edge runs behind
a box, and a mask that every block reads costs one line.
"""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from netfold.page.contents import Box, Place

_TRUNK_WIDTH = 0.09  # in columns
_TRUNK_WEIGHT = 1e-4  # against a box's 1, so that trunks give way


class _Item(NamedTuple):
    wanted: float
    is_trunk: bool
    box: int


def lay_out(boxes: Sequence[Box]) -> list[Place]:
    rows = _rows(boxes)
    last_read = list(rows)
    by_row: list[list[int]] = [[] for _ in range(max(rows, default=-1) + 1)]
    for index, box in enumerate(boxes):
        by_row[rows[index]].append(index)
        for source in box.reads:
            last_read[source] = max(last_read[source], rows[index])

    places = [Place(0, row) for row in rows]
    above: dict[int, float] = {}  # the column of each box or trunk in the row before
    for row, members in enumerate(by_row):
        items = [_Item(column, True, box) for box, column in above.items() if last_read[box] > row]
        middle = fmean(above.values()) if above else 0
        for index in members:
            # Between its incoming edges, as near to the axis as can be, so that block after block does not drift.
            incoming = [above[source] for source in boxes[index].reads] or [middle]
            items.append(_Item(min(max(0, min(incoming)), max(incoming)), False, index))
        items.sort()
        columns = {item.box: round(column, 2) for item, column in zip(items, _spread(items))}
        for _, is_trunk, index in items:
            if not is_trunk:
                places[index].column = columns[index]
            elif columns[index] != above[index]:
                places[index].trunk.append((row, columns[index]))
        above = columns
    return places


def _rows(boxes: Sequence[Box]) -> list[int]:
    """As early as can be. Then a box moves down to its first reader, unless that would lengthen its own edges."""
    rows: list[int] = []
    readers: list[list[int]] = [[] for _ in boxes]
    is_side: list[bool] = []  # whether it and all before it form a chain from a box that reads nothing
    for index, box in enumerate(boxes):
        rows.append(1 + max((rows[source] for source in box.reads), default=-1))
        for source in box.reads:
            readers[source].append(index)
    for box in boxes:
        is_side.append(all(is_side[source] and len(readers[source]) == 1 for source in box.reads))
    for index in reversed(range(len(boxes))):
        if is_side[index] and readers[index]:
            rows[index] = min(rows[reader] for reader in readers[index]) - 1
    return rows


def _spread(items: Sequence[_Item]) -> list[float]:
    """The nearest columns, by weighted squares, that keep the order and do not overlap: neighbours that would, pool."""
    offsets, edge = [], 0.0
    pools: list[tuple[float, float, int]] = []  # the shift of its items, their weight, and their number
    for item in items:
        width, weight = (_TRUNK_WIDTH, _TRUNK_WEIGHT) if item.is_trunk else (1.0, 1.0)
        offsets.append(edge + width / 2)
        edge += width
        shift, count = item.wanted - offsets[-1], 1
        while pools and pools[-1][0] > shift:
            other_shift, other_weight, other_count = pools.pop()
            shift = (shift * weight + other_shift * other_weight) / (weight + other_weight)
            weight, count = weight + other_weight, count + other_count
        pools.append((shift, weight, count))
    shifts = (shift for shift, _, count in pools for _ in range(count))
    return [offset + shift for offset, shift in zip(offsets, shifts)]
