"""Kinds of pooling that are spelt with the plain pool."""

from __future__ import annotations

from collections.abc import Sequence

from netfold.ir import Value, dims, dtypes
from netfold.ops.builder import GraphBuilder
from netfold.ops.lookups import counting
from netfold.ops.movement import Padding
from netfold.ops.ordering import reaches
from netfold.ops.windows import Pool


def ceil_padding(declared: Padding, strides: Sequence[int], extents: Sequence[int]) -> Padding:
    """`declared`, with the overhang of ceil mode, in which no window may start."""
    return tuple(
        (before, dims.minimum(after + stride - 1, dims.maximum(after, span - 1)))
        for (before, after), stride, span in zip(declared, strides, extents)
    )


def places_of_peaks(b: GraphBuilder, op: Pool, x: Value, peaks: Value) -> Value:
    """Where each window first holds its maximum, as an index into the flattened spatial axes."""
    spatial, rank = x.shape[2:], 2 * x.rank - 2
    cells, places, inside = x, b.scalar(0, dtypes.INT64), b.scalar(True, dtypes.BOOL)
    for index, size in enumerate(spatial):
        axis = 2 + 2 * index  # the window's position, followed by an axis for its taps
        starts = b.mul(counting(b, peaks.shape[2 + index], axis, rank), op.strides[index])
        reach = b.sub(b.mul(counting(b, op.window[index], axis + 1, rank), op.dilations[index]), op.padding[index][0])
        wanted = b.add(starts, reach)
        clamped = b.min(b.max(wanted, 0), size - 1)
        cells = b.gather(cells, b.reshape(clamped, clamped.shape[axis : axis + 2]), axis)
        places = b.add(b.mul(places, size), clamped)
        inside = b.pointwise("and", inside, b.pointwise("equal", wanted, clamped))
    tap_axes, area = range(3, rank, 2), dims.product(spatial)
    found = b.pointwise("and", inside, reaches(b, cells, b.unsqueeze(peaks, tap_axes)))
    return b.reduce("min", b.select(found, places, area - 1), tap_axes, keep_axes=False)
