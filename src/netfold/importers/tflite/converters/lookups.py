"""Reading and writing at places that a tensor gives."""

from __future__ import annotations

from netfold.importers import idioms
from netfold.importers.tflite.layer import Layer
from netfold.importers.tflite.table import FIRST, converts
from netfold.ir import Value, require
from netfold.ops import GatherND, GraphBuilder, ScatterND
from netfold.ops.measuring import measured_size
from netfold.ops.strict_indices import strict, strict_coordinates


@converts("GATHER", moves=FIRST)
def gather(b: GraphBuilder, layer: Layer, x: Value, indices: Value) -> Value:
    return idioms.gather(b, x, indices, layer.option("axis"), layer.option("batchDims"))


@converts("GATHER_ND", moves=FIRST)
def gather_nd(b: GraphBuilder, layer: Layer, x: Value, indices: Value) -> Value:
    return b.emit(GatherND(), x, strict_coordinates(b, indices, x.shape))


@converts("EMBEDDING_LOOKUP", moves=slice(1, 2))
def embedding(b: GraphBuilder, layer: Layer, indices: Value, table: Value) -> Value:
    require(table.rank > 0, "its table must have an axis")
    return b.gather(table, strict(b, indices, table.shape[0]), 0)


@converts("REVERSE_SEQUENCE", moves=FIRST)
def reverse_sequence(b: GraphBuilder, layer: Layer, x: Value, lengths: Value) -> Value:
    return idioms.reverse_sequence(b, x, lengths, layer.option("seqDim"), layer.option("batchDim"))


@converts("SCATTER_ND")
def scatter_nd(b: GraphBuilder, layer: Layer, indices: Value, updates: Value, shape: Value) -> Value:
    return idioms.scattered(b, "add", b.full(layer.sizes(shape, "shape"), 0, updates.dtype), indices, updates)


@converts("SPARSE_TO_DENSE", moves=slice(2, 4))
def sparse_to_dense(b: GraphBuilder, layer: Layer, indices: Value, shape: Value, values: Value, filler: Value) -> Value:
    rows = indices if indices.rank == 2 else b.reshape(indices, (indices.type.size, 1))
    dense = b.broadcast(b.reshape(filler, ()), layer.sizes(shape, "shape"))
    return b.emit(ScatterND(), dense, strict_coordinates(b, rows, dense.shape), b.broadcast(values, rows.shape[:1]))


@converts(*(f"UNSORTED_SEGMENT_{name.upper()}" for name in idioms.SEGMENTS))
def unsorted_segments(b: GraphBuilder, layer: Layer, x: Value, numbers: Value, count: Value) -> Value:
    reduction = layer.name.rpartition("_")[2].lower()
    return idioms.segments(b, reduction, x, numbers, layer.size(count, "number of segments"))


@converts("SEGMENT_SUM")
def segment_sum(b: GraphBuilder, layer: Layer, x: Value, numbers: Value) -> Value:
    count = b.add(b.max(b.reduce("max", numbers, [0], keep_axes=False), -1), 1)
    return idioms.segments(b, "sum", x, numbers, measured_size(b, count, "segments"))
