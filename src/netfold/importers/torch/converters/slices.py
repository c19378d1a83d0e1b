"""Ops that cut tensors, join them, or replace a part that sizes alone describe."""

from __future__ import annotations

from collections.abc import Sequence

from netfold.errors import UnsupportedError
from netfold.importers.torch.converters.indexing import put
from netfold.importers.torch.converters.operands import (
    axes_of,
    axis_of,
)
from netfold.importers.torch.table import Call, converts
from netfold.ir import Dim, Shape, Value, dims
from netfold.ops import GraphBuilder
from netfold.ops.slicing import clamped_range, split_axis, triangle

_MOST_SLICED_TAPS = 16


def _range(b: GraphBuilder, size: Dim, first: Dim | None, end: Dim | None, step: Dim) -> tuple[Dim, Dim, int]:
    if not isinstance(step, int):
        raise UnsupportedError("the step of a slice must be fixed")
    return clamped_range(b, size, 0 if first is None else first, size if end is None else end, step)


def _place(index: Dim, size: Dim) -> Dim:
    """Counted from the front. Only an index that is read from data may have either sign."""
    if any(symbol.low < 0 for symbol in dims.symbols_of(index)):
        return index + size * dims.minimum(dims.maximum(-index, 0), 1)
    return index + size if index != 0 and dims.provably_at_most(index, 0) else index


def _joined(b: GraphBuilder, parts: Sequence[Value], axis: int) -> Value:
    return b.concat([part for part in parts if part.shape[axis] != 0] or parts[:1], axis)


def _replaced(b: GraphBuilder, x: Value, part: Value, axis: int, start: Dim, count: Dim, step: int = 1) -> Value:
    part = b.broadcast(b.cast(part, x.dtype), dims.with_size(x.shape, axis, count))
    if step != 1:
        return put(b, x, {axis: b.add(b.mul(b.iota(count), step), start)}, part)
    before, _, after = split_axis(b, x, axis, [start, count, x.shape[axis] - start - count])
    return b.assume(_joined(b, [before, part, after], axis), x.shape)


@converts("aten.slice.Tensor")
def slice_(b: GraphBuilder, call: Call, x: Value, axis: int, first: Dim | None, end: Dim | None, step: Dim) -> Value:
    return b.slice_axis(x, axis_of(x, axis), *_range(b, x.shape[axis], first, end, step))


@converts("aten.slice_scatter")
def slice_scatter(
    b: GraphBuilder, call: Call, x: Value, part: Value, axis: int, first: Dim | None, end: Dim | None, step: Dim
) -> Value:
    return _replaced(b, x, part, axis_of(x, axis), *_range(b, x.shape[axis], first, end, step))


@converts("aten.select.int")
def select(b: GraphBuilder, call: Call, x: Value, axis: int, index: Dim) -> Value:
    return b.squeeze(b.slice_axis(x, axis_of(x, axis), _place(index, x.shape[axis]), 1), [axis])


@converts("aten.select_scatter")
def select_scatter(b: GraphBuilder, call: Call, x: Value, part: Value, axis: int, index: Dim) -> Value:
    return _replaced(b, x, b.unsqueeze(part, [axis]), axis_of(x, axis), _place(index, x.shape[axis]), 1)


@converts("aten.split_with_sizes")
def split(b: GraphBuilder, call: Call, x: Value, lengths: Shape, axis: int) -> list[Value]:
    return split_axis(b, x, axis_of(x, axis), lengths)


@converts("aten.cat")
def concat(b: GraphBuilder, call: Call, parts: Sequence[Value], axis: int) -> Value:
    """An empty vector may join tensors of any rank."""
    kept = [b.cast(part, call.dtype) for part in parts if part.shape != (0,)]
    return _joined(b, kept, axis) if kept else b.cast(parts[0], call.dtype)


@converts("aten.flip")
def flip(b: GraphBuilder, call: Call, x: Value, axes: Sequence[int]) -> Value:
    flipped = axes_of(x, axes) if axes else ()
    steps = [-1 if axis in flipped and not dims.provably_at_most(size, 1) else 1 for axis, size in enumerate(x.shape)]
    return b.slice(x, (size - 1 if step < 0 else 0 for size, step in zip(x.shape, steps)), x.shape, steps)


@converts("aten.roll")
def roll(b: GraphBuilder, call: Call, x: Value, shifts: Shape, axes: Sequence[int]) -> Value:
    rolled = x if axes else b.reshape(x, (x.type.size,))
    for shift, axis in zip(shifts, (axis_of(x, axis) for axis in axes or [0])):
        size = rolled.shape[axis]
        moved = dims.minimum(dims.maximum(shift % size if size != 0 else 0, 0), size)
        rolled = _joined(b, split_axis(b, rolled, axis, [size - moved, moved])[::-1], axis)
    return b.reshape(rolled, x.shape)


def _diagonal(x: Value, offset: int, axes: Sequence[int]) -> tuple[list[int], Dim, int, int]:
    """The order that puts the two axes last, and the diagonal's length, first row and first column."""
    rows, columns = (axis_of(x, axis) for axis in axes)
    row, column = max(-offset, 0), max(offset, 0)
    length = dims.maximum(dims.minimum(x.shape[rows] - row, x.shape[columns] - column), 0)
    return [*(axis for axis in range(x.rank) if axis not in (rows, columns)), rows, columns], length, row, column


@converts("aten.diagonal")
def diagonal(b: GraphBuilder, call: Call, x: Value, offset: int, *axes: int) -> Value:
    order, length, row, column = _diagonal(x, offset, axes)
    *others, height, width = (x.shape[axis] for axis in order)
    flat, start = b.reshape(b.transpose(x, order), (*others, height * width)), row * width + column
    if isinstance(width, int) and isinstance(length, int):
        return b.slice_axis(flat, len(others), start if length else 0, length, width + 1 if length > 1 else 1)
    return b.gather(flat, b.add(b.mul(b.iota(length), width + 1), start), -1)


@converts("aten.diagonal_scatter")
def diagonal_scatter(b: GraphBuilder, call: Call, x: Value, part: Value, offset: int, *axes: int) -> Value:
    order, length, *starts = _diagonal(x, offset, axes)
    places = {x.rank - 2 + index: b.add(b.iota(length), start) for index, start in enumerate(starts)}
    return b.transpose(put(b, b.transpose(x, order), places, part), map(order.index, range(x.rank)))


@converts("aten.unfold")
def windows(b: GraphBuilder, call: Call, x: Value, axis: int, taps: int, step: int) -> Value:
    """The windows take the place of the axis, and their taps come last."""
    if x.rank == 0:
        return b.broadcast(x, (taps,))
    axis = axis_of(x, axis)
    count = (x.shape[axis] - taps) // step + 1
    if taps == step:
        cells = b.reshape(b.slice_axis(x, axis, 0, count * taps), dims.with_size(x.shape, axis, count, taps))
    elif 0 < taps <= _MOST_SLICED_TAPS:
        return b.concat([b.unsqueeze(b.slice_axis(x, axis, tap, count, step), [-1]) for tap in range(taps)], -1)
    else:
        cells = b.gather(x, b.add(b.unsqueeze(b.mul(b.iota(count), step), [1]), b.iota(taps)), axis)
    return b.transpose(cells, (*range(axis + 1), *range(axis + 2, cells.rank), axis + 1))


@converts("aten.tril", "aten.triu")
def triangles(b: GraphBuilder, call: Call, x: Value, offset: Dim) -> Value:
    return triangle(b, x, offset, upper=call.op == "triu")
