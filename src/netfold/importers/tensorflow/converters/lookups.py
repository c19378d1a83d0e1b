"""Gathers and scatters."""

from __future__ import annotations

from typing import Any

import numpy as np

from netfold.importers.tensorflow.layer import Layer
from netfold.importers.tensorflow.table import converts
from netfold.ir import Value, dtypes, require
from netfold.ops import (
    GatherND,
    GraphBuilder,
    ScatterND,
)
from netfold.ops.builder import positive_axis
from netfold.ops.lookups import ScatterKind, coordinate_length
from netfold.ops.strict_indices import strict, strict_coordinates

_SCATTERS: dict[str, ScatterKind] = {
    "TensorScatterUpdate": "none",
    "TensorScatterAdd": "add",
    "TensorScatterSub": "add",
    "TensorScatterMax": "max",
    "TensorScatterMin": "min",
}
_SEGMENTS: dict[str, ScatterKind] = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}


@converts("Gather", "GatherV2", structure={"axis": 2})
def gather(b: GraphBuilder, layer: Layer, x: Value, indices: Value) -> Value:
    axis, batch = positive_axis(layer.integer("axis", 0), x.rank), layer.integer("batch_dims", 0)
    batch += indices.rank * (batch < 0)
    indices = strict(b, indices, x.shape[axis])
    if batch == 0:
        return b.gather(x, indices, axis)
    require(0 < batch <= min(axis, indices.rank), f"it cannot have {batch} batch axes and gather along axis {axis}")
    indices = b.assume(indices, x.shape[:batch] + indices.shape[batch:])
    x = b.transpose(x, (*range(batch), axis, *range(batch, axis), *range(axis + 1, x.rank)))
    picked = b.emit(GatherND(batch), x, b.unsqueeze(indices, [-1]))
    end = indices.rank + axis - batch  # the axes that were passed over follow those of the indices
    order = (*range(batch), *range(indices.rank, end), *range(batch, indices.rank), *range(end, picked.rank))
    return b.transpose(picked, order)


@converts("GatherNd")
def gather_nd(b: GraphBuilder, layer: Layer, x: Value, indices: Value) -> Value:
    if coordinate_length(indices.type) == 0:
        return b.broadcast(x, indices.shape[:-1] + x.shape)
    return b.emit(GatherND(), x, strict_coordinates(b, indices, x.shape))


def _scattered(b: GraphBuilder, kind: ScatterKind, x: Value, indices: Value, updates: Value) -> Value:
    """A vector of indices holds one coordinate for each update."""
    indices = b.unsqueeze(indices, [1]) if indices.rank == 1 else indices
    shape = indices.shape[:-1] + x.shape[coordinate_length(indices.type) :]
    return b.emit(ScatterND(kind), x, strict_coordinates(b, indices, x.shape), b.assume(updates, shape))


@converts("ScatterNd", structure={"shape": 2})
def scatter_nd(b: GraphBuilder, layer: Layer, indices: Value, updates: Value) -> Value:
    zeros = b.full(layer.measured("shape"), 0, updates.dtype)
    return _scattered(b, "max" if updates.dtype == dtypes.BOOL else "add", zeros, indices, updates)


@converts(*_SCATTERS)
def tensor_scatter(b: GraphBuilder, layer: Layer, x: Value, indices: Value, updates: Value) -> Value:
    signed = b.pointwise("neg", updates) if layer.op_type == "TensorScatterSub" else updates
    return _scattered(b, _SCATTERS[layer.op_type], x, indices, signed)


@converts(*(f"UnsortedSegment{name}" for name in _SEGMENTS), structure={"num_segments": 2}, limits="no bfloat16")
def unsorted_segments(b: GraphBuilder, layer: Layer, x: Value, segments: Value) -> Value:
    """An empty segment has the finite identity. Rows with a negative number go to a spare segment, which is cut off."""
    kind, (count,) = _SEGMENTS[layer.op_type.removeprefix("UnsortedSegment")], layer.measured("num_segments")
    limits: Any = np.finfo(x.dtype) if dtypes.is_float(x.dtype) else np.iinfo(x.dtype)
    identity = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[kind]
    totals = b.full((count + 1, *x.shape[segments.rank :]), identity, x.dtype)
    places = b.unsqueeze(b.max(segments, -1), [-1])
    totals = b.emit(ScatterND(kind), totals, places, b.assume(x, segments.shape + x.shape[segments.rank :]))
    return b.slice_axis(totals, 0, 0, count)
