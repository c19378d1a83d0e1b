"""Ops that make a tensor from sizes."""

from __future__ import annotations

from netfold.importers.tensorflow.layer import Layer
from netfold.importers.tensorflow.table import converts
from netfold.ir import Dim, Value, dims, dtypes, require
from netfold.ops import (
    GraphBuilder,
)
from netfold.ops.builder import positive_axis
from netfold.ops.constants import scalar_constant, size_array
from netfold.ops.lookups import counting
from netfold.ops.measuring import measured_size


@converts("Fill", structure={"dims": 0})
def fill(b: GraphBuilder, layer: Layer, value: Value) -> Value:
    return b.broadcast(b.reshape(value, ()), layer.measured("dims"))


@converts("ZerosLike", "OnesLike")
def filled_like(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.full(x.shape, int(layer.op_type == "OnesLike"), x.dtype)


def _range_length(b: GraphBuilder, start: Value, limit: Value, delta: Value) -> Dim:
    step = scalar_constant(delta)
    require(step != 0, "its delta cannot be 0")
    first, end = size_array(start), size_array(limit)
    if first is not None and end is not None and isinstance(step, int):
        distance: Dim = end.item() - first.item()
        return dims.maximum(dims.ceil_divide(distance if step > 0 else -distance, abs(step)), 0)
    wide = start.dtype if dtypes.is_float(start.dtype) else dtypes.FLOAT64
    steps = b.div(b.sub(b.cast(limit, wide), b.cast(start, wide)), b.cast(delta, wide))
    return measured_size(b, b.max(b.pointwise("ceil", steps), 0), "range")


@converts("Range")
def range_(b: GraphBuilder, layer: Layer, start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = (b.reshape(value, ()) for value in (start, limit, delta))
    steps = b.cast(b.iota(_range_length(b, start, limit, delta)), start.dtype)
    return b.add(b.mul(steps, delta), start)


@converts("LinSpace", structure={"num": 2})
def lin_space(b: GraphBuilder, layer: Layer, start: Value, stop: Value) -> Value:
    """The last of several numbers is `stop` itself."""
    (count,) = layer.measured("num")
    places, gaps = b.iota(count), dims.maximum(count - 1, 1)
    spaced = b.add(start, b.mul(b.cast(places, start.dtype), b.div(b.sub(stop, start), gaps)))
    return b.select(b.pointwise("equal", places, gaps), stop, spaced)


@converts("OneHot", structure={"depth": 1})
def one_hot(b: GraphBuilder, layer: Layer, indices: Value, on: Value, off: Value) -> Value:
    """An index out of range, or a negative one, turns nothing on."""
    (depth,), axis = layer.measured("depth"), positive_axis(layer.integer("axis", -1), indices.rank + 1)
    places = b.unsqueeze(b.cast(indices, dtypes.INT64), [axis])
    return b.select(b.pointwise("equal", places, counting(b, depth, axis, places.rank)), on, off)
