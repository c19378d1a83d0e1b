"""Ops that give the same elements another shape or order, or repeat them."""

from __future__ import annotations

from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.table import converts
from netfold.ir import Guard, Value, dims, format_shape, require
from netfold.ops import GraphBuilder
from netfold.ops.builder import broadcast_shapes, positive_axis
from netfold.ops.rearranging import depth_to_space, reshape_inferring, space_to_depth, squeeze_ones, tiled


@converts("Reshape", structure=["shape"])
def reshape(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    """A symbolic entry is guarded not to be 0 or -1, wherever those would mean something else."""
    asked, zero_copies = layer.sizes("shape"), not layer.attribute("allowzero")
    shape = list(asked)
    for axis, size in enumerate(asked):
        if size == 0 and zero_copies:
            require(axis < x.rank, f"the 0 in {format_shape(asked)} has no axis of {x.type} to copy")
            shape[axis] = x.shape[axis]
        elif size != -1 and x.shape[axis : axis + 1] != (size,):
            b.guard(Guard(int(zero_copies), "<=", size, f"a reshape to {format_shape(asked)} needs positive sizes"))
    return reshape_inferring(b, x, shape)


@converts("Flatten")
def flatten(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    axis = layer.attribute("axis")
    require(-x.rank <= axis <= x.rank, f"the axis {axis} is out of range for rank {x.rank}")
    return b.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@converts("Squeeze", structure=["axes"])
def squeeze(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    axes = layer.integers("axes")
    return b.squeeze(x, axes) if axes else squeeze_ones(b, x, range(x.rank))


@converts("Unsqueeze", structure=["axes"])
def unsqueeze(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.unsqueeze(x, layer.integers("axes"))


@converts("Transpose")
def transpose(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.transpose(x, layer.integers("perm") or reversed(range(x.rank)))


@converts("Expand", structure=["shape"])
def expand(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    asked = layer.sizes("shape")
    shape = broadcast_shapes(x.shape, asked)
    for size, result in zip(reversed(asked), reversed(shape)):
        if size != 1:
            b.guard(Guard(size, "==", result, f"{x.type} must broadcast with {format_shape(asked)}"))
    return b.broadcast(x, shape)


@converts("Tile", structure=["tiles", "axis"], measured=["repeats"])
def tile(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    repeats = list(layer.measured("repeats"))
    if layer.version < 6:
        repeats = [1] * x.rank
        repeats[positive_axis(layer.integers("axis")[0], x.rank)] = layer.sizes("tiles")[0]
    require(len(repeats) == x.rank, f"{x.type} needs a repeat for each axis, not {repeats}")
    return tiled(b, x, repeats)


def _block(layer: Layer, x: Value) -> tuple[int, bool]:
    """The side of a block, and whether its cells are the major part of the channel index."""
    block = layer.attribute("blocksize")
    require(x.rank == 4 and block > 0, f"it needs four axes and a positive blocksize, not {x.type} and {block}")
    return block, layer.choice("mode", "DCR", "CRD") == "DCR"


@converts("DepthToSpace")
def to_space(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return depth_to_space(b, x, *_block(layer, x))


@converts("SpaceToDepth")
def to_depth(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return space_to_depth(b, x, *_block(layer, x))
