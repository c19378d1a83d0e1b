"""Gains, shifts and norms for each channel of [batch, channels, *spatial]."""

from __future__ import annotations

from functools import reduce

from netfold import limits
from netfold.ir import Dim, Guard, Value, require
from netfold.ops.builder import GraphBuilder
from netfold.ops.norms import LayerNorm
from netfold.ops.operands import placed, precise


def with_channels(b: GraphBuilder, x: Value, channels: Dim) -> Value:
    return x if isinstance(x.shape[1], int) else b.assume(x, (x.shape[0], channels, *x.shape[2:]))


def per_channel(b: GraphBuilder, x: Value, gain: Value | None, shift: Value | None) -> Value:
    axis = min(1, x.rank - 1)  # a vector is a batch with one channel
    scaled = x if gain is None else b.mul(x, placed(b, gain, axis, x))
    return scaled if shift is None else b.add(scaled, placed(b, shift, axis, x))


def standardised(
    b: GraphBuilder, x: Value, mean: Value, variance: Value, epsilon: float, gain: Value | None, shift: Value | None
) -> Value:
    """A batch norm with stored statistics, as one mul and one add."""
    wide = precise(b, x)
    deviation = b.pointwise("sqrt", b.add(b.cast(variance, wide.dtype), epsilon))
    factor = b.div(1 if gain is None else b.cast(gain, wide.dtype), deviation)
    offset = b.sub(0 if shift is None else b.cast(shift, wide.dtype), b.mul(b.cast(mean, wide.dtype), factor))
    return b.cast(per_channel(b, wide, factor, offset), x.dtype)


def normalised_groups(b: GraphBuilder, x: Value, groups: int, epsilon: float) -> Value:
    """A group norm, in the shape [batch, groups, channels / groups, *spatial]."""
    require(x.rank >= 2 and groups > 0, f"{x.type} cannot be cut into {groups} groups of channels")
    b.guard(Guard(x.shape[1] % groups, "==", 0, f"the {groups} groups must divide the channels of {x.type}"))
    grouped = b.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return b.emit(LayerNorm(tuple(range(2, grouped.rank)), epsilon), grouped)


def response_normalised(b: GraphBuilder, x: Value, size: int, bias: float, scale: float, power: float) -> Value:
    """x / (bias + scale * energy) ** power, where the energy is the sum of the squares of `size` nearby channels."""
    limits.PARTS.require(size, "its window of channels")
    wide = precise(b, x)
    amounts: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    amounts[1] = ((size - 1) // 2, size // 2)
    squares = b.pad(b.mul(wide, wide), amounts)
    energy = reduce(b.add, (b.slice_axis(squares, 1, start, x.shape[1]) for start in range(size)))
    return b.cast(b.div(wide, b.pointwise("pow", b.add(b.mul(energy, scale), bias), power)), x.dtype)
