"""Indices that only count, and so pick what a slice does."""

from __future__ import annotations

import numpy as np

from netfold.ir import Dim, Value, dims, dtypes
from netfold.ops.builder import GraphBuilder
from netfold.ops.constants import Iota, constant_array, size_array, unbroadcast
from netfold.ops.movement import Reshape
from netfold.ops.pointwise import Pointwise


def progression(indices: Value, size: Dim) -> tuple[Dim, Dim, int] | None:
    """The start, count and step of the slice of an axis of `size` that `indices` pick, in row-major order."""
    if (array := constant_array(indices)) is not None:
        places = array.ravel().astype(np.int64)
        step = int(places[1] - places[0]) if len(places) > 1 else 1
        if not len(places) or step == 0 or (np.diff(places) != step).any() or places.min() < 0 <= places.max():
            return None
        return int(places[0]) + (size if places[0] < 0 else 0), len(places), step
    start: Dim = 0
    while not isinstance(indices.op, Iota):
        if indices.op == Pointwise("add") and indices.dtype == dtypes.INT64:
            offset = unbroadcast(indices.operands[1])
            if offset.type.size != 1 or (sizes := size_array(offset)) is None:
                return None
            start += sizes.item()
        elif not isinstance(indices.op, Reshape):
            return None
        indices = indices.operands[0]
    return (start, indices.shape[0], 1) if dims.provably_at_most(0, start) else None


def pick(b: GraphBuilder, x: Value, indices: Value, axis: int) -> Value:
    """A gather, or a slice where that does the same."""
    found = progression(indices, x.shape[axis])
    if found is None:
        return b.gather(x, indices, axis)
    return b.reshape(b.slice_axis(x, axis, *found), x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
