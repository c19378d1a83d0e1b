"""Ops that give the same elements another shape or order, or repeat them."""

from __future__ import annotations

from collections.abc import Sequence

from netfold.importers.torch.converters.operands import (
    aten,
    axis_of,
    typed,
)
from netfold.importers.torch.table import Call, converts
from netfold.ir import Shape, Value, dims
from netfold.ops import GraphBuilder
from netfold.ops.builder import Operand
from netfold.ops.rearranging import depth_to_space, reshape_inferring, space_to_depth, squeeze_ones, tiled


@converts(*aten("alias", "clone", "contiguous", "detach", "lift_fresh_copy"))
def identity(b: GraphBuilder, call: Call, x: Value) -> Value:
    return x


@converts("aten.copy")
def copy(b: GraphBuilder, call: Call, x: Value, source: Operand) -> Value:
    return b.broadcast(typed(b, source, x.dtype), x.shape)


@converts("aten.view.default", "aten.reshape", "aten._unsafe_view")
def view(b: GraphBuilder, call: Call, x: Value, shape: Shape) -> Value:
    return reshape_inferring(b, x, shape)


@converts("aten.flatten.using_ints")
def flatten(b: GraphBuilder, call: Call, x: Value, first: int, last: int) -> Value:
    start, end = axis_of(x, first), axis_of(x, last) + 1
    return b.reshape(x, (*x.shape[:start], dims.product(x.shape[start:end]), *x.shape[end:]))


@converts("aten.squeeze")
def squeeze(b: GraphBuilder, call: Call, x: Value, axes: int | Sequence[int] | None = None) -> Value:
    listed = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    return squeeze_ones(b, x, listed) if x.rank else x


@converts("aten.unsqueeze")
def unsqueeze(b: GraphBuilder, call: Call, x: Value, axis: int) -> Value:
    return b.unsqueeze(x, [axis])


@converts("aten.permute")
def permute(b: GraphBuilder, call: Call, x: Value, order: Sequence[int]) -> Value:
    return b.transpose(x, (axis_of(x, axis) for axis in order))


@converts("aten.transpose.int")
def transpose(b: GraphBuilder, call: Call, x: Value, first: int, second: int) -> Value:
    swapped = {axis_of(x, first): axis_of(x, second), axis_of(x, second): axis_of(x, first)}
    return b.transpose(x, (swapped.get(axis, axis) for axis in range(x.rank)))


@converts("aten.expand")
def expand(b: GraphBuilder, call: Call, x: Value, shape: Shape, *, implicit: bool) -> Value:
    x = b.unsqueeze(x, range(len(shape) - x.rank))
    return b.broadcast(x, (own if size == -1 else size for own, size in zip(x.shape, shape)))


@converts("aten.repeat")
def repeat(b: GraphBuilder, call: Call, x: Value, repeats: Shape) -> Value:
    return tiled(b, b.unsqueeze(x, range(len(repeats) - x.rank)), repeats)


@converts("aten.pixel_shuffle", "aten.pixel_unshuffle")
def pixel_shuffle(b: GraphBuilder, call: Call, x: Value, block: int) -> Value:
    images = b.reshape(x, (dims.product(x.shape[:-3]), *x.shape[-3:]))
    moved = (depth_to_space if call.op == "pixel_shuffle" else space_to_depth)(b, images, block, cells_first=False)
    return b.reshape(moved, x.shape[:-3] + moved.shape[1:])
