"""Ops that give the same elements another shape or order, or repeat them."""

from __future__ import annotations

from netfold.importers import channels_last, idioms
from netfold.importers.tflite.layer import Layer
from netfold.importers.tflite.table import FIRST, converts
from netfold.ir import Value, dtypes
from netfold.ops import GraphBuilder
from netfold.ops.builder import positive_axis
from netfold.ops.rearranging import reshape_inferring, squeeze_ones, tiled


@converts("RESHAPE", moves=FIRST, limits="a -1 must be a constant")
def reshape(b: GraphBuilder, layer: Layer, x: Value, shape: Value | None = None) -> Value:
    """The option serves where the operand is no int32 vector. In it, old files spell a scalar as [0]."""
    if shape is not None and shape.rank == 1 and shape.dtype == dtypes.INT32:
        asked = layer.sizes(shape, "shape")
    else:
        asked = tuple(map(int, layer.option("newShape", ())))
        asked = () if asked == (0,) else asked
    return reshape_inferring(b, x, asked)


@converts("SQUEEZE", moves=FIRST)
def squeeze(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    axes = list(map(int, layer.option("squeezeDims", ())))
    return b.squeeze(x, axes) if axes else squeeze_ones(b, x, range(x.rank))


@converts("EXPAND_DIMS", moves=FIRST)
def expand_dims(b: GraphBuilder, layer: Layer, x: Value, axis: Value) -> Value:
    return b.unsqueeze(x, [layer.integer(axis, "axis")])


@converts("TRANSPOSE", moves=FIRST)
def transpose(b: GraphBuilder, layer: Layer, x: Value, order: Value) -> Value:
    return b.transpose(x, (positive_axis(axis, x.rank) for axis in layer.integers(order, "permutation", x.rank)))


@converts("BROADCAST_TO", moves=FIRST)
def broadcast(b: GraphBuilder, layer: Layer, x: Value, shape: Value) -> Value:
    return b.broadcast(x, layer.sizes(shape, "shape"))


@converts("TILE", moves=FIRST)
def tile(b: GraphBuilder, layer: Layer, x: Value, repeats: Value) -> Value:
    return tiled(b, x, layer.sizes(repeats, "repeats", x.rank))


@converts("REVERSE_V2", moves=FIRST)
def reverse(b: GraphBuilder, layer: Layer, x: Value, axes: Value) -> Value:
    return idioms.flipped(b, x, layer.integers(axes, "axes"))


@converts("SPACE_TO_DEPTH", moves=FIRST)
def space_to_depth(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return channels_last.space_to_depth(b, x, layer.option("blockSize"))


@converts("DEPTH_TO_SPACE", moves=FIRST)
def depth_to_space(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return channels_last.depth_to_space(b, x, layer.option("blockSize"))


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(b: GraphBuilder, layer: Layer, x: Value, block: Value, amounts: Value) -> Value:
    sides = layer.integers(block, "block shape")
    return channels_last.space_to_batch(b, x, sides, layer.pairs(amounts, "paddings", len(sides)))


@converts("BATCH_TO_SPACE_ND", moves=FIRST)
def batch_to_space(b: GraphBuilder, layer: Layer, x: Value, block: Value, crops: Value) -> Value:
    sides = layer.integers(block, "block shape")
    return channels_last.batch_to_space(b, x, sides, layer.pairs(crops, "crops", len(sides)))
