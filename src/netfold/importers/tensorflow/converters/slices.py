"""Ops that cut, join or pad tensors."""

from __future__ import annotations

from netfold.importers.strided import Masks, strided_slice
from netfold.importers.tensorflow.converters.windows import pairs
from netfold.importers.tensorflow.layer import Layer
from netfold.importers.tensorflow.table import converts
from netfold.ir import Guard, Value, dims, require
from netfold.ops import (
    GraphBuilder,
)
from netfold.ops.builder import positive_axis
from netfold.ops.movement import Padding
from netfold.ops.slicing import pad_with, split_axis


@converts("StridedSlice", structure={"begin": 1, "end": 2, "strides": 3})
def strided(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    masks = Masks(
        *(layer.integer(f"{name}_mask", 0) for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis"))
    )
    begins, ends = layer.measured("begin", signed=True), layer.measured("end", signed=True)
    return strided_slice(b, x, begins, ends, layer.integers("strides"), masks)


@converts("Slice", structure={"begin": 1, "size": 2})
def slice_(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    """A size of -1 reaches the end."""
    starts, sizes = layer.measured("begin"), layer.measured("size", signed=True)
    require(len(starts) == len(sizes) == x.rank, f"{x.type} needs a begin and a size for each axis")
    for size in sizes:
        b.guard(Guard(-1, "<=", size, "the only negative size is -1"))
    axes = zip(x.shape, starts, sizes)
    return b.slice(x, starts, (size + dims.maximum(-size, 0) * (whole - start + 1) for whole, start, size in axes))


@converts("ConcatV2", structure={"axis": -1})
@converts("Concat", structure={"axis": 0})
def concat(b: GraphBuilder, layer: Layer, *parts: Value) -> Value:
    return b.concat(parts, layer.integer("axis"))


@converts("Pack")
def pack(b: GraphBuilder, layer: Layer, *parts: Value) -> Value:
    axis = layer.integer("axis", 0)
    return b.concat([b.unsqueeze(part, [axis]) for part in parts], axis)


@converts("Unpack")
def unpack(b: GraphBuilder, layer: Layer, x: Value) -> list[Value]:
    axis = positive_axis(layer.integer("axis", 0), x.rank)
    return [b.squeeze(part, [axis]) for part in split_axis(b, x, axis, [1] * layer.count("num"))]


@converts("Split", structure={"axis": 0})
def split(b: GraphBuilder, layer: Layer, x: Value) -> list[Value]:
    axis, count = positive_axis(layer.integer("axis"), x.rank), layer.count("num_split")
    require(count > 0, "it needs a part")
    return split_axis(b, x, axis, [x.shape[axis] // count] * count)


@converts("SplitV", structure={"size_splits": 1, "axis": 2})
def split_unevenly(b: GraphBuilder, layer: Layer, x: Value) -> list[Value]:
    """A length of -1 is whatever the others leave."""
    axis, lengths = positive_axis(layer.integer("axis"), x.rank), layer.measured("size_splits")
    rest = x.shape[axis] - sum(length for length in lengths if length != -1)
    return split_axis(b, x, axis, [rest if length == -1 else length for length in lengths])


def _borders(b: GraphBuilder, layer: Layer, x: Value) -> Padding:
    amounts = pairs(layer, "paddings")
    require(len(amounts) == x.rank, f"{x.type} needs two paddings for each axis")
    for pair in amounts:
        for amount in pair:
            b.guard(Guard(0, "<=", amount, "paddings cannot be negative"))
    return amounts


@converts("Pad", "PadV2", structure={"paddings": 1})
def pad(b: GraphBuilder, layer: Layer, x: Value, value: Value | None = None) -> Value:
    amounts = _borders(b, layer, x)
    return b.pad(x, amounts) if value is None else pad_with(b, x, amounts, value)


@converts("MirrorPad", structure={"paddings": 1})
def mirror_pad(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.pad(x, _borders(b, layer, x), layer.choice("mode", "REFLECT", "SYMMETRIC").lower())
