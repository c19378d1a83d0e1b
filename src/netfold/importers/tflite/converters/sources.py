"""Ops that make a tensor from sizes and numbers."""

from __future__ import annotations

from netfold.importers.tflite.layer import Layer
from netfold.importers.tflite.table import NONE, converts
from netfold.ir import Guard, Value, dims, dtypes, require
from netfold.ops import GraphBuilder
from netfold.ops.builder import broadcast_shapes, positive_axis
from netfold.ops.constants import scalar_constant, size_array
from netfold.ops.lookups import counting
from netfold.ops.measuring import measured_size


@converts("SHAPE", moves=NONE)
def shape(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.sizes(x.shape, layer.outputs[0].dtype)


@converts("RANK", moves=NONE)
def rank(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.sizes(x.rank)


@converts("BROADCAST_ARGS")
def broadcast_sizes(b: GraphBuilder, layer: Layer, first: Value, second: Value) -> Value:
    shapes = layer.sizes(first, "shape"), layer.sizes(second, "shape")
    broadcast_shapes(*shapes)
    left, right = ((1,) * (max(map(len, shapes)) - len(shape)) + shape for shape in shapes)
    sizes = [dims.maximum(one, other) * dims.minimum(dims.minimum(one, other), 1) for one, other in zip(left, right)]
    for one, other in zip(left, right):
        b.guard(Guard((one - 1) * (other - 1) * (one - other), "==", 0, "the shapes must broadcast"))
    simple = (one if other in (1, one) else other if one == 1 else size for one, other, size in zip(left, right, sizes))
    return b.sizes(list(simple), first.dtype)


@converts("ZEROS_LIKE")
def zeros_like(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.full(x.shape, 0, x.dtype)


@converts("FILL", moves=slice(1, 2))
def fill(b: GraphBuilder, layer: Layer, shape: Value, filler: Value) -> Value:
    return b.broadcast(b.reshape(filler, ()), layer.sizes(shape, "shape"))


@converts("RANGE")
def range_(b: GraphBuilder, layer: Layer, first: Value, limit: Value, step: Value) -> Value:
    first, limit, step = (b.reshape(x, ()) for x in (first, limit, step))
    require(first.dtype == limit.dtype == step.dtype, "its start, limit and step must have the same type")
    distance, stride = b.sub(limit, first), scalar_constant(step)
    require(stride != 0, "its step cannot be 0")
    if stride is not None and (known := size_array(distance)) is not None:
        count = dims.ceil_divide(dims.maximum(known.item() * (1 if stride > 0 else -1), 0), abs(int(stride)))
    else:
        dtype = step.dtype if dtypes.is_float(step.dtype) else dtypes.FLOAT64
        steps = b.pointwise("ceil", b.div(b.cast(distance, dtype), b.cast(step, dtype)))
        count = measured_size(b, b.max(steps, 0), "range")
    return b.add(b.mul(b.cast(b.iota(count), step.dtype), step), first)


@converts("ONE_HOT", moves=slice(2, 4))
def one_hot(b: GraphBuilder, layer: Layer, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    axis = positive_axis(layer.option("axis"), indices.rank + 1)
    places = counting(b, layer.size(depth, "depth"), axis, indices.rank + 1)
    chosen = b.pointwise("equal", b.unsqueeze(b.cast(indices, dtypes.INT64), [axis]), places)
    return b.select(chosen, b.reshape(on, ()), b.reshape(off, ()))
