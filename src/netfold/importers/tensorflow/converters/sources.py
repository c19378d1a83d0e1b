"""Ops that make a tensor from sizes."""

from __future__ import annotations

from netfold.importers import idioms
from netfold.importers.tensorflow.layer import Layer
from netfold.importers.tensorflow.table import converts
from netfold.ir import Value, dims, require
from netfold.ops import GraphBuilder


@converts("Fill", structure={"dims": 0})
def fill(b: GraphBuilder, layer: Layer, value: Value) -> Value:
    return b.broadcast(b.reshape(value, ()), layer.measured("dims"))


@converts("ZerosLike", "OnesLike")
def filled_like(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.full(x.shape, int(layer.op_type == "OnesLike"), x.dtype)


@converts("Range")
def range_(b: GraphBuilder, layer: Layer, start: Value, limit: Value, delta: Value) -> Value:
    require(start.dtype == limit.dtype == delta.dtype, "its start, limit and step must have the same type")
    return idioms.arange(b, (start, limit, delta), start.dtype, start.dtype)


@converts("LinSpace", structure={"num": 2})
def lin_space(b: GraphBuilder, layer: Layer, start: Value, stop: Value) -> Value:
    """The last of several numbers is `stop` itself."""
    (count,) = layer.measured("num")
    places, gaps = b.iota(count), dims.maximum(count - 1, 1)
    spaced = b.add(start, b.mul(b.cast(places, start.dtype), b.div(b.sub(stop, start), gaps)))
    return b.select(b.pointwise("equal", places, gaps), stop, spaced)


@converts("OneHot", structure={"depth": 1})
def one_hot(b: GraphBuilder, layer: Layer, indices: Value, on: Value, off: Value) -> Value:
    (depth,) = layer.measured("depth")
    return idioms.one_hot(b, indices, depth, layer.integer("axis", -1), on, off)
