"""Reading and writing at places that a tensor gives."""

from __future__ import annotations

import numpy as np

from netfold.importers.tflite.layer import Layer
from netfold.importers.tflite.table import FIRST, converts
from netfold.ir import Dim, Value, dims, dtypes, require
from netfold.ops import GatherElements, GatherND, GraphBuilder, ScatterND
from netfold.ops.builder import positive_axis
from netfold.ops.lookups import ScatterKind, coordinate_length, counting
from netfold.ops.measuring import measured_size
from netfold.ops.progressions import pick
from netfold.ops.strict_indices import strict, strict_coordinates

_SEGMENTS: dict[str, ScatterKind] = {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}


@converts("GATHER", moves=FIRST)
def gather(b: GraphBuilder, layer: Layer, x: Value, indices: Value) -> Value:
    axis, batch = positive_axis(layer.option("axis"), x.rank), layer.option("batchDims")
    batch += indices.rank if batch < 0 else 0
    require(0 <= batch <= min(axis, indices.rank), f"{x.type} and {indices.type} cannot share {batch} batch axes")
    indices = strict(b, indices, x.shape[axis])
    if not batch:
        return pick(b, x, indices, axis)
    between, picked = list(range(batch, axis)), indices.rank - batch
    x = b.transpose(x, (*range(batch), axis, *between, *range(axis + 1, x.rank)))
    indices = b.assume(indices, x.shape[:batch] + indices.shape[batch:])
    y = b.emit(GatherND(batch), x, b.unsqueeze(indices, [-1]))
    order = (*range(batch), *(place + picked for place in between), *range(batch, batch + picked))
    return b.transpose(y, (*order, *range(len(order), y.rank)))


@converts("GATHER_ND", moves=FIRST)
def gather_nd(b: GraphBuilder, layer: Layer, x: Value, indices: Value) -> Value:
    return b.emit(GatherND(), x, strict_coordinates(b, indices, x.shape))


@converts("EMBEDDING_LOOKUP", moves=slice(1, 2))
def embedding(b: GraphBuilder, layer: Layer, indices: Value, table: Value) -> Value:
    require(table.rank > 0, "its table must have an axis")
    return b.gather(table, strict(b, indices, table.shape[0]), 0)


@converts("REVERSE_SEQUENCE", moves=FIRST)
def reverse_sequence(b: GraphBuilder, layer: Layer, x: Value, lengths: Value) -> Value:
    time, batch = (positive_axis(layer.option(name), x.rank) for name in ("seqDim", "batchDim"))
    require(time != batch, "its sequence and batch axes must differ")
    ends = b.reshape(b.cast(lengths, dtypes.INT64), (x.shape[batch] if axis == batch else 1 for axis in range(x.rank)))
    places = counting(b, x.shape[time], time, x.rank)
    sources = b.select(b.less(places, ends), b.sub(b.sub(ends, 1), places), places)
    return b.emit(GatherElements(time), x, b.broadcast(sources, x.shape))


@converts("SCATTER_ND")
def scatter_nd(b: GraphBuilder, layer: Layer, indices: Value, updates: Value, shape: Value) -> Value:
    zeros = b.full(layer.sizes(shape, "shape"), 0, updates.dtype)
    updates = b.assume(updates, indices.shape[:-1] + zeros.shape[coordinate_length(indices.type) :])
    indices = strict_coordinates(b, indices, zeros.shape)
    return b.emit(ScatterND("max" if updates.dtype == dtypes.BOOL else "add"), zeros, indices, updates)


@converts("SPARSE_TO_DENSE", moves=slice(2, 4))
def sparse_to_dense(b: GraphBuilder, layer: Layer, indices: Value, shape: Value, values: Value, filler: Value) -> Value:
    rows = indices if indices.rank == 2 else b.reshape(indices, (indices.type.size, 1))
    dense = b.broadcast(b.reshape(filler, ()), layer.sizes(shape, "shape"))
    return b.emit(ScatterND(), dense, strict_coordinates(b, rows, dense.shape), b.broadcast(values, rows.shape[:1]))


def _segments(b: GraphBuilder, kind: ScatterKind, x: Value, numbers: Value, count: Dim) -> Value:
    """A negative number drops its slice, which goes to a spare first row. An empty extreme is the finite limit."""
    limits = np.finfo(x.dtype) if dtypes.is_float(x.dtype) else np.iinfo(x.dtype)
    identity = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[kind]
    rest, flat = x.shape[numbers.rank :], dims.product(numbers.shape)
    rows = b.reshape(b.add(b.max(numbers, -1), 1), (flat, 1))
    start = b.broadcast(b.constant(identity, x.dtype), (count + 1, *rest))
    return b.slice_axis(b.emit(ScatterND(kind), start, rows, b.reshape(x, (flat, *rest))), 0, 1, count)


@converts(*(f"UNSORTED_SEGMENT_{name}" for name in _SEGMENTS))
def unsorted_segments(b: GraphBuilder, layer: Layer, x: Value, numbers: Value, count: Value) -> Value:
    require(x.dtype != dtypes.BOOL, "it is not defined for bool")
    return _segments(b, _SEGMENTS[layer.name.rpartition("_")[2]], x, numbers, layer.size(count, "number of segments"))


@converts("SEGMENT_SUM")
def segment_sum(b: GraphBuilder, layer: Layer, x: Value, numbers: Value) -> Value:
    require(x.dtype != dtypes.BOOL, "it is not defined for bool")
    count = b.add(b.max(b.reduce("max", numbers, [0], keep_axes=False), -1), 1)
    return _segments(b, "add", x, numbers, measured_size(b, count, "segments"))
