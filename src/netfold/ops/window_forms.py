"""Convolutions and pools in terms of simpler ones, for a runtime or a kernel that lacks the general form."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import reduce

from netfold.ir import Shape, Value
from netfold.ops.builder import GraphBuilder
from netfold.ops.movement import Pad, Padding, negated
from netfold.ops.slicing import grown_then_cropped
from netfold.ops.windows import Conv, ConvTranspose, Pool


def padded(b: GraphBuilder, x: Value, padding: Padding, value: float = 0) -> Value:
    return b.pad(x, ((0, 0), (0, 0), *padding), value=value)


def conv_with_explicit_padding(b: GraphBuilder, op: Conv | ConvTranspose, x: Value, weights: Value) -> Value:
    bare = replace(op, padding=op.no_padding)
    if isinstance(op, Conv):
        return b.emit(bare, padded(b, x, op.padding), weights)
    whole = grown_then_cropped(b, b.emit(bare, x, weights), Pad(((0, 0), (0, 0), *negated(op.padding))))
    return b.assume(whole, op.infer(x.type, weights.type).shape)


def conv_by_groups(b: GraphBuilder, op: Conv, x: Value, weights: list[Value]) -> Value:
    """Each group has its own `weights`."""
    single, channels = replace(op, groups=1), weights[0].shape[1]
    parts = (b.slice_axis(x, 1, group * channels, channels) for group in range(op.groups))
    return b.concat([b.emit(single, part, own) for part, own in zip(parts, weights)], 1)


def pool_with_explicit_padding(b: GraphBuilder, op: Pool, x: Value, lowest: float) -> Value:
    """A maximum is padded with `lowest`. An average first loses its counted padding, and then the rest."""
    none = op.no_padding
    bare = replace(op, padding=none, counted=none)
    if op.kind == "max":
        return b.emit(bare, padded(b, x, op.padding, lowest))
    if op.counted != none:
        return b.emit(replace(bare, padding=op.uncounted), padded(b, x, op.counted))
    ones = b.full((1, 1, *x.shape[2:]), 1, x.dtype)
    return b.div(*(b.emit(bare, padded(b, cells, op.padding)) for cells in (x, ones)))


def pool_by_slices(b: GraphBuilder, op: Pool, x: Value, shape: Shape, lowest: float) -> Value:
    """Each axis in turn combines a slice for each tap."""

    def combined(x: Value) -> Value:
        for axis, taps, dilation, stride in zip(op.spatial_axes, op.window, op.dilations, op.strides):
            slices = (b.slice_axis(x, axis, tap * dilation, shape[axis], stride) for tap in range(taps))
            x = reduce(b.max if op.kind == "max" else b.add, slices)
        return x

    if op.kind == "max":
        return combined(padded(b, x, op.padding, lowest))
    total = combined(padded(b, x, op.padding))
    if op.counted == op.padding:
        return b.div(total, math.prod(op.window))
    ones = padded(b, b.full((1, 1, *x.shape[2:]), 1, x.dtype), op.counted, 1)
    return b.div(total, combined(padded(b, ones, op.uncounted)))
