"""Rearrangements that are spelt in reshapes, transposes and broadcasts."""

from __future__ import annotations

from collections.abc import Sequence

from netfold.ir import Dim, Guard, Value, dims, format_shape, require
from netfold.ops.builder import GraphBuilder, positive_axes


def reshape_inferring(b: GraphBuilder, x: Value, asked: Sequence[Dim]) -> Value:
    """A size of -1 is whatever keeps the number of elements."""
    shape = list(asked)
    require(shape.count(-1) <= 1, f"the shape {format_shape(asked)} has more than one -1")
    if -1 in asked:
        others = dims.product(size for size in shape if size != -1)
        b.guard(Guard(1, "<=", others, f"the -1 in {format_shape(asked)} needs the other sizes to be positive"))
        exact = dims.divide_exactly(x.type.size, others)
        shape[asked.index(-1)] = x.type.size // others if exact is None else exact
    return b.reshape(x, shape)


def squeeze_ones(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    """Removes those of `axes` that have size 1. A symbolic size is guarded to be another."""
    for size in (x.shape[axis] for axis in positive_axes(axes, x.rank) if x.shape[axis] != 1):
        reason = f"a squeeze changes the rank if {size} is 1, so that size must be fixed with shapes="
        b.guard(Guard(1, "<=", dims.maximum(size - 1, 1 - size), reason))
    return b.squeeze(x, [axis for axis in axes if x.shape[axis] == 1])


def tiled(b: GraphBuilder, x: Value, repeats: Sequence[Dim]) -> Value:
    single: list[Dim] = []
    repeated: list[Dim] = []
    for size, count in zip(x.shape, repeats):
        single += [size] if count == 1 else [1, size]
        repeated += [size] if count == 1 else [count, size]
    copies = b.broadcast(b.reshape(x, single), repeated)
    return b.reshape(copies, (size * count for size, count in zip(x.shape, repeats)))


def depth_to_space(b: GraphBuilder, x: Value, block: int, cells_first: bool) -> Value:
    """With `cells_first`, the cells of a block are the major part of the channel index."""
    batch, channels, height, width = x.shape
    depth = channels // block**2
    blocks = b.reshape(x, (batch, *((block, block, depth) if cells_first else (depth, block, block)), height, width))
    moved = b.transpose(blocks, (0, 3, 4, 1, 5, 2) if cells_first else (0, 1, 4, 2, 5, 3))
    return b.reshape(moved, (batch, depth, height * block, width * block))


def space_to_depth(b: GraphBuilder, x: Value, block: int, cells_first: bool) -> Value:
    """The inverse of `depth_to_space`."""
    batch, channels, height, width = x.shape
    blocks = b.reshape(x, (batch, channels, height // block, block, width // block, block))
    moved = b.transpose(blocks, (0, 3, 5, 1, 2, 4) if cells_first else (0, 1, 3, 5, 2, 4))
    return b.reshape(moved, (batch, channels * block**2, height // block, width // block))
