"""StridedSlice, which is how TensorFlow and TFLite spell a NumPy subscript."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from netfold.ir import Dim, Value, dims, require
from netfold.ops import GraphBuilder
from netfold.ops.slicing import clamped_range


@dataclass(frozen=True)
class Masks:
    """Bit `i` of each belongs to entry `i` of the subscript. An ellipsis overrides a new axis, and that a shrink."""

    begin: int = 0
    end: int = 0
    ellipsis: int = 0
    new_axis: int = 0
    shrink_axis: int = 0


def _range(b: GraphBuilder, size: Dim, first: Dim | None, end: Dim | None, step: int) -> tuple[Dim, Dim, int]:
    """The start, count and step of Python's `first:end:step`."""
    if step > 0:
        return clamped_range(b, size, 0 if first is None else first, size if end is None else end, step)
    first = -1 if first is None else first
    start, count, step = clamped_range(b, size, first, -size - 1 if end is None else end, step)
    count = dims.minimum(count, dims.maximum(first + size + 1, 0))  # nothing lies before a start below the axis
    return (0, 0, 1) if count == 0 else (start, count, step)


def strided_slice(
    b: GraphBuilder, x: Value, begins: Sequence[Dim], ends: Sequence[Dim], strides: Sequence[int], masks: Masks
) -> Value:
    entries = len(begins)
    require(entries == len(ends) == len(strides), "its begin, end and strides differ in length")
    ellipses = [entry for entry in range(entries) if masks.ellipsis >> entry & 1]
    require(len(ellipses) <= 1, "a subscript can have only one ellipsis")
    indexed = sum(not (masks.ellipsis | masks.new_axis) >> entry & 1 for entry in range(entries))
    require(indexed <= x.rank, f"{x.type} has no {indexed} axes to slice")
    starts: list[Dim] = [0] * x.rank
    counts, steps = list(x.shape), [1] * x.rank
    shape: list[Dim] = []
    axis = 0
    for entry, (first, end, step) in enumerate(zip(begins, ends, strides)):
        if entry in ellipses:
            shape += x.shape[axis : axis + x.rank - indexed]
            axis += x.rank - indexed
            continue
        if masks.new_axis >> entry & 1:
            shape.append(1)
            continue
        require(step != 0, "a stride cannot be 0")
        if masks.shrink_axis >> entry & 1:
            from_end = dims.minimum(dims.maximum(-first, 0), 1)
            starts[axis], counts[axis] = first + from_end * x.shape[axis], 1
        else:
            bounds = None if masks.begin >> entry & 1 else first, None if masks.end >> entry & 1 else end
            starts[axis], counts[axis], steps[axis] = _range(b, x.shape[axis], *bounds, step)
            shape.append(counts[axis])
        axis += 1
    return b.reshape(b.slice(x, starts, counts, steps), (*shape, *x.shape[axis:]))
