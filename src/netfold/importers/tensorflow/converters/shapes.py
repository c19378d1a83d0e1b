"""Ops that read shapes, or give the same elements another shape or order."""

from __future__ import annotations

from netfold.importers import idioms
from netfold.importers.tensorflow.layer import Layer
from netfold.importers.tensorflow.table import converts
from netfold.ir import Guard, Value, dims, dtypes, require
from netfold.ops import (
    GraphBuilder,
    ScatterND,
)
from netfold.ops.builder import broadcast_shapes, positive_axis
from netfold.ops.rearranging import reshape_inferring, squeeze_ones, tiled
from netfold.ops.slicing import split_axis


@converts("Shape", "ShapeN")
def shape(b: GraphBuilder, layer: Layer, *operands: Value) -> list[Value]:
    return [b.sizes(x.shape, layer.dtype("out_type", dtypes.INT32)) for x in operands]


@converts("Size")
def size(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.sizes(x.type.size, layer.dtype("out_type", dtypes.INT32))


@converts("Rank")
def rank(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.constant(x.rank, dtypes.INT32)


@converts("EnsureShape")
def ensure_shape(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    if (stated := layer.shape("shape")) is None:
        return x
    require(len(stated) == x.rank, f"{x.type} must have {len(stated)} axes")
    return b.assume(x, (own if size is None else size for own, size in zip(x.shape, stated)))


@converts("Reshape", structure={"shape": 1})
def reshape(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    """Sizes of 0 take no part in finding the -1, as long as the input is empty too."""
    asked = layer.measured("shape")
    if 0 in asked and -1 in asked:
        held, others = (dims.product(size for size in sizes if size not in (0, -1)) for sizes in (x.shape, asked))
        asked = tuple(held // others if size == -1 else size for size in asked)
    return reshape_inferring(b, x, asked)


@converts("Squeeze")
def squeeze(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    axes = layer.integers("squeeze_dims", ())
    return b.squeeze(x, axes) if axes else squeeze_ones(b, x, range(x.rank))


@converts("ExpandDims", structure={"dim": 1})
def expand_dims(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.unsqueeze(x, [layer.integer("dim")])


@converts("Transpose", "ConjugateTranspose", structure={"perm": 1})
def transpose(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.transpose(x, (positive_axis(axis, x.rank) for axis in layer.integers("perm")))


@converts("InvertPermutation")
def invert_permutation(b: GraphBuilder, layer: Layer, order: Value) -> Value:
    require(order.rank == 1, f"{order.type} is no vector")
    places = b.cast(b.iota(order.shape[0]), order.dtype)
    return b.emit(ScatterND(), places, b.unsqueeze(order, [1]), places)


@converts("BroadcastTo", structure={"shape": 1})
def broadcast_to(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.broadcast(x, layer.measured("shape"))


@converts("BroadcastArgs", structure={"s0": 0, "s1": 1})
def broadcast_sizes(b: GraphBuilder, layer: Layer) -> Value:
    shapes = layer.measured("s0"), layer.measured("s1")
    broadcast_shapes(*shapes)
    left, right = ((1,) * (max(map(len, shapes)) - len(shape)) + shape for shape in shapes)
    sizes = [dims.maximum(one, other) * dims.minimum(dims.minimum(one, other), 1) for one, other in zip(left, right)]
    for one, other in zip(left, right):
        b.guard(Guard((one - 1) * (other - 1) * (one - other), "==", 0, "the shapes must broadcast"))
    simple = (one if other in (1, one) else other if one == 1 else size for one, other, size in zip(left, right, sizes))
    return b.sizes(list(simple), layer.value("s0").dtype)


@converts("Tile", structure={"multiples": 1})
def tile(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    repeats = layer.measured("multiples")
    require(len(repeats) == x.rank, f"{x.type} needs a multiple for each axis, not {list(repeats)}")
    return tiled(b, x, repeats)


@converts("ReverseV2", structure={"axis": 1})
def reverse(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return idioms.flipped(b, x, layer.integers("axis"))


@converts("ReverseSequence")
def reverse_sequence(b: GraphBuilder, layer: Layer, x: Value, lengths: Value) -> Value:
    return idioms.reverse_sequence(b, x, lengths, layer.integer("seq_dim"), layer.integer("batch_dim", 0))


@converts("Roll", structure={"shift": 1, "axis": 2})
def roll(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    shifts, axes = layer.measured("shift", signed=True), layer.integers("axis")
    require(len(shifts) == len(axes), "it needs a shift for each of its axes")
    for shift, axis in zip(shifts, (positive_axis(axis, x.rank) for axis in axes)):
        moved = shift % dims.maximum(x.shape[axis], 1)
        x = b.concat(split_axis(b, x, axis, (x.shape[axis] - moved, moved))[::-1], axis)
    return x
