"""Ops that make a tensor from sizes and numbers."""

from __future__ import annotations

from netfold.importers import idioms
from netfold.importers.tflite.layer import Layer
from netfold.importers.tflite.table import NONE, converts
from netfold.ir import Guard, Value, dims, require
from netfold.ops import GraphBuilder
from netfold.ops.builder import broadcast_shapes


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
    require(first.dtype == limit.dtype == step.dtype, "its start, limit and step must have the same type")
    return idioms.arange(b, (first, limit, step), step.dtype, step.dtype)


@converts("ONE_HOT", moves=slice(2, 4))
def one_hot(b: GraphBuilder, layer: Layer, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    return idioms.one_hot(b, indices, layer.size(depth, "depth"), layer.option("axis"), on, off)
